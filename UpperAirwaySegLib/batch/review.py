"""Loading a case's results for a reviewer, and saving the reviewer's edits."""

import json
from dataclasses import replace
from pathlib import Path

from ..core.enums import Mode
from ..core.prediction import Prediction, PredictionDict, StaticPrediction
from ..core.segmentation import Segmentation
from ..datasets.case import Case
from ..datasets.privacy import PRIVATE_FILE
from ..errors import InputError, ScanError
from ..export.result_directory import LABELS_FILE, SEGMENTATION_FILE
from ..io.archives import find_containing_file
from ..pipeline.factory import AnyPipeline
from .case_state import PREDICTION_FILE, CaseDirectory
from .entries import CaseEntry
from .fingerprints import SCAN_KEY, compute_source_checksum
from .job import Job, create_case_pipeline, write_case_results


def restore_processed_case(entry: CaseEntry) -> Case:
    """Return the case of ``entry`` with the settings and fingerprint of its stored results.

    They differ from the cohort's current ones if the case was edited, and therefore not redone.
    """
    state = entry.state
    if state.settings is None:
        return entry.case
    return replace(entry.case, settings=state.settings, fingerprint=state.fingerprint)


def open_case_pipeline(case: Case) -> AnyPipeline:
    """Read the images of a processed ``case``, and return their pipeline.

    Raises
    ------
    InputError
        If the case has no readable scan, or the scan is not the one that its labels were made on.
    """
    if not (case.scan.path or case.error_message):
        raise InputError(
            f"The source of {case.name} is unknown, because {PRIVATE_FILE} is missing or was "
            "changed. Restore it, or run the batch again."
        )
    if SCAN_KEY not in case.fingerprint:
        raise InputError(case.error_message)
    if not find_containing_file(Path(case.scan.path)).exists():
        raise ScanError(
            f"{case.scan.path} no longer exists. Run the batch again on its new location."
        )
    if compute_source_checksum(case.scan) != case.fingerprint[SCAN_KEY]:
        raise ScanError(
            f"The scan of {case.name} has changed since it was segmented. Run the batch again; "
            "if the case was edited, move its directory away first."
        )
    return create_case_pipeline(case)


def read_prediction(directory: CaseDirectory, pipeline: AnyPipeline) -> Prediction:
    """Read the prediction in ``directory``, with any label file that another program changed.

    Parameters
    ----------
    pipeline
        The case's pipeline, from ``open_case_pipeline``.
    """
    prediction_path = directory.path / PREDICTION_FILE
    prediction: Prediction
    if pipeline.mode == Mode.STATIC and not prediction_path.is_file():
        prediction = StaticPrediction.from_segmentation(Segmentation(pipeline.grid, {}))
    else:
        prediction = pipeline.restore_prediction(json.loads(prediction_path.read_bytes()))
    changed_files = directory.find_changed_files()
    for name in (SEGMENTATION_FILE, LABELS_FILE):
        if name in changed_files:
            prediction = pipeline.apply_edited_labels(prediction, directory.path / name)
            break
    return prediction


def save_edits(job: Job, prediction_dict: PredictionDict) -> None:
    """Measure an edited ``prediction_dict``, and replace the results of the case of ``job``.

    No batch redoes the case afterwards. The errors are those of ``open_case_pipeline``.
    """
    pipeline = open_case_pipeline(job.case)
    prediction = pipeline.restore_prediction(prediction_dict)
    write_case_results(job, pipeline.measure(prediction), prediction, is_edit=True)
