"""Training models without some of the cases, and evaluating each model on those cases."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..baselines.registry import BASELINES
from ..core.anatomy import IGNORE_LABEL, LEVELS, LUMEN, PHARYNX_PARTS
from ..core.enums import Mode
from ..core.image import Scan
from ..core.options import InferenceOptions
from ..datasets.case import METADATA_COLUMNS
from ..errors import InputError, OutputConflictError
from ..evaluation import Evaluation, evaluate
from ..evaluation.structures import SCORED_STRUCTURES, STRUCTURE_GROUPS
from ..export.result_directory import MEASUREMENTS_FILE
from ..inference.model_io import CONFIG_FILE_NAME, load_model
from ..io.labels import LabelMap
from ..io.writers import write_csv, write_scan
from ..pipeline.factory import create_pipeline
from .comparison import StructureScore, compare_with_shipped_model
from .data.cases import TrainingCase
from .data.inspection import InspectedCase
from .data.loading import iter_annotated_volumes, read_case_image
from .data.prepared import Split
from .planning import TrainingOptions, select_cases_by_role, train_model
from .run_report import report_run
from .splits import TestSets, assign_splits

#: This file holds the fingerprint of the run that an output directory belongs to.
RUN_FILE = "run.txt"
PREDICTIONS_DIRECTORY = "found"
EVALUATION_DIRECTORY = "evaluation"

_logger = logging.getLogger(__name__)


def cross_validate(
    cases: Sequence[InspectedCase],
    test_sets: TestSets,
    output_directory: Path,
    options: TrainingOptions,
) -> tuple[Evaluation, list[StructureScore]]:
    """Train a model without each of ``test_sets``, and evaluate the pooled predictions.

    Parameters
    ----------
    output_directory
        It gets a directory for each model, the test cases' results, and the evaluation. Repeating
        the call with the same ``cases`` and ``options`` resumes it.

    Returns
    -------
    The evaluation, and the scores of each model in turn beside the shipped model's.

    Raises
    ------
    InputError
        If a model would have no training case, or ``output_directory`` holds anything else.
    """
    cases_by_model = {name: _hold_out_cases(cases, indices) for name, indices in test_sets.items()}
    for model_cases in cases_by_model.values():  # validate every model before training the first
        split_cases = assign_splits(model_cases, options.validation_fraction, options.seed)
        select_cases_by_role(split_cases, options)
    _claim_output_directory(output_directory, list(cases_by_model.values()), options)

    prediction_rows: list[tuple[object, ...]] = [("case", "labels")]
    reference_rows = []
    scores = []
    predicted_structures: set[str] = set()
    for name, indices in test_sets.items():
        _logger.info("%s: holding out %s", name, ", ".join(cases[index].name for index in indices))
        model_directory = output_directory / name
        train_model(cases_by_model[name], model_directory, options)
        model_scores = compare_with_shipped_model(cases_by_model[name], model_directory, options)
        report_run(model_scores, model_directory)
        scores += model_scores
        predicted_structures |= _get_predicted_structures(model_directory, options)
        inference_options = InferenceOptions(device=options.device, model_directory=model_directory)
        for index in indices:
            case = cases[index].source
            result_directory = output_directory / PREDICTIONS_DIRECTORY / f"{name}-{index + 1:03}"
            _segment_case(case, inference_options, result_directory)
            prediction_rows.append((case.name, result_directory.absolute()))
            ignore_mask_path = _export_ignore_mask(case, result_directory, options.label_map)
            reference_rows.append(_create_reference_row(case, ignore_mask_path))

    labeled_structures = {name for case in cases for name in case.structures}
    if "airway" not in labeled_structures and not predicted_structures.issuperset(LUMEN):
        predicted_structures.discard("airway")  # the shipped networks predict a part of that total
    with TemporaryDirectory() as table_directory:
        prediction_table = Path(table_directory, "found.csv")
        reference_table = Path(table_directory, "reference.csv")
        write_csv(prediction_table, prediction_rows)
        write_csv(reference_table, [reference_rows[0], *(row.values() for row in reference_rows)])
        evaluation = evaluate(
            prediction_table,
            reference_table,
            output_directory / EVALUATION_DIRECTORY,
            label_map=options.label_map,
            structures=[
                name
                for name in SCORED_STRUCTURES
                if predicted_structures.issuperset(STRUCTURE_GROUPS.get(name, [name]))
            ],
            airway_parts=None if "nasal_cavity" in labeled_structures else PHARYNX_PARTS,
        )
    return evaluation, scores


def _hold_out_cases(cases: Sequence[InspectedCase], test_indices: list[int]) -> list[InspectedCase]:
    """Return ``cases`` with exactly those at ``test_indices`` in the test split."""
    split_cases = [case.replace_split(None) if case.split == Split.TEST else case for case in cases]
    for index in test_indices:
        split_cases[index] = cases[index].replace_split(Split.TEST)
    return split_cases


def _claim_output_directory(
    directory: Path, case_lists: list[list[InspectedCase]], options: TrainingOptions
) -> None:
    """Reject another run's directory, whose models may have been trained on the test cases."""
    # The fingerprint is stored, so a change to its format prevents resuming.
    splits = [[(case.checksum, str(case.split or "")) for case in cases] for cases in case_lists]
    settings = (
        options.method,
        [str(role) for role in options.roles] or (),
        options.start_directory,
        options.validation_fraction,
        options.seed,
    )
    fingerprint = hashlib.sha256(repr((splits, settings)).encode()).hexdigest()
    run_path = directory / RUN_FILE
    has_content = any(path != run_path for path in directory.glob("*"))
    if has_content and not (run_path.exists() and run_path.read_text() == fingerprint):
        raise OutputConflictError(
            f"{directory} holds other files, or another run. Choose an empty directory."
        )
    directory.mkdir(parents=True, exist_ok=True)
    run_path.write_text(fingerprint)


def _get_predicted_structures(model_directory: Path, options: TrainingOptions) -> set[str]:
    """Return the structures that the trained networks predict, as opposed to the shipped ones."""
    structures = set()
    for role, recipe in options.method.family.recipes.items():
        if (model_directory / role / CONFIG_FILE_NAME).exists():
            config = load_model(model_directory / role, BASELINES).config
            structures |= recipe.get_predicted_structures(config)
    return structures


def _segment_case(case: TrainingCase, options: InferenceOptions, result_directory: Path) -> None:
    """Write the case's result, unless it exists. The evaluation reports a case that fails."""
    if (result_directory / MEASUREMENTS_FILE).exists():
        return
    try:
        image = case.scan.read_image(case.mode)
        pipeline = create_pipeline(image, case.mode, inference_options=options)
        pipeline.measure(pipeline.predict(case.levels)).save(result_directory)
    except InputError as error:
        _logger.warning("%s failed: %s", case.name, error)


def _export_ignore_mask(
    case: TrainingCase, result_directory: Path, label_map: LabelMap
) -> Path | None:
    """Return the case's ignore mask. That of a sparse annotation is written beside its result."""
    if case.ignore_mask_path is not None or case.mode != Mode.STATIC:
        return case.ignore_mask_path
    _, image = read_case_image(case)
    [(_, _, labels)] = iter_annotated_volumes(case, image, label_map)
    ignore_mask = labels.voxels == IGNORE_LABEL
    if not ignore_mask.any():
        return None
    path = result_directory.with_suffix(".unlabelled.nii.gz")
    path.parent.mkdir(exist_ok=True)
    write_scan(Scan(ignore_mask.astype(np.uint8), labels.ijk_to_ras), path)
    return path


def _create_reference_row(case: TrainingCase, ignore_mask_path: Path | None) -> dict[str, object]:
    return {
        "case": case.name,
        "labels": case.label_path,
        "scan": case.scan.path,
        "series": case.series_pattern,
        **{column: case.metadata.get(column, "") for column in METADATA_COLUMNS},
        "mode": case.mode,
        **{level: getattr(case.levels, level) for level in LEVELS},
        "unlabelled": None if ignore_mask_path is None else ignore_mask_path.absolute(),
    }
