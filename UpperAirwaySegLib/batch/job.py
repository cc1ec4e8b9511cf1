"""Processing one case from its input files to its result files, in whichever process runs it."""

import json
import traceback
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypedDict

from ..core.enums import Mode
from ..core.options import InferenceOptions
from ..core.prediction import Prediction, StaticPrediction
from ..datasets.case import Case, CaseDict
from ..errors import OUT_OF_MEMORY_MESSAGE, InputError, ModelError, Parameter, is_out_of_memory
from ..export.result_directory import check_inputs_preserved
from ..pipeline.base import Pipeline
from ..pipeline.factory import AnyPipeline, create_pipeline
from ..pipeline.results import Result, SeriesResult
from .case_state import PREDICTION_FILE, THUMBNAIL_FILE, CaseDirectory
from .fingerprints import MODELS_KEY, compute_models_checksum

#: In a batch's only process, one case is read or written while the networks process another.
CONCURRENT_JOBS_PER_PROCESS = 2
THUMBNAIL_PIXELS = 160
THUMBNAIL_JPEG_QUALITY = 85

#: All jobs of a process run the networks on this one thread, so only one case occupies them.
_NETWORK_EXECUTOR = ThreadPoolExecutor(1)


class JobDict(TypedDict):
    """A ``Job`` as it is sent to a worker."""

    case: CaseDict
    output_directory: str
    device: str
    model_directory: str | None
    parameter_names: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Job:
    """A fingerprinted case, with its cohort's ``output_directory`` and where the networks run.

    Its error message refers to options by their ``parameter_names``.
    """

    case: Case
    output_directory: Path
    inference_options: InferenceOptions = field(default_factory=InferenceOptions)
    parameter_names: Mapping[Parameter, str] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: JobDict) -> "Job":
        """Restore a job from the output of ``to_dict``."""
        return cls(
            case=Case.from_dict(data["case"]),
            output_directory=Path(data["output_directory"]),
            inference_options=InferenceOptions.create(data["device"], data["model_directory"]),
            parameter_names={Parameter(key): name for key, name in data["parameter_names"].items()},
        )

    def to_dict(self) -> JobDict:
        """Return the job as JSON-compatible values."""
        model_directory = self.inference_options.model_directory
        return {
            "case": self.case.to_dict(),
            "output_directory": str(self.output_directory),
            "device": self.inference_options.device.value,
            "model_directory": None if model_directory is None else str(model_directory),
            "parameter_names": {key.value: name for key, name in self.parameter_names.items()},
        }

    @property
    def case_directory(self) -> CaseDirectory:
        """The directory of the case's results."""
        return CaseDirectory(self.output_directory / self.case.directory_name)


def run_job(job_dict: JobDict) -> str | None:
    """Process the case of ``job_dict``, unless its results are current. It is idempotent.

    Returns
    -------
    The error message if the case failed, and otherwise None.
    """
    job = Job.from_dict(job_dict)
    try:
        if not job.case_directory.is_current(job.case):
            _process_case(job)
    except Exception as error:  # the failure of one case must not stop the others
        return _describe_failure(error, job.parameter_names)
    return None


def create_case_pipeline(
    case: Case, inference_options: InferenceOptions | None = None
) -> AnyPipeline:
    """Read the images of ``case``, and return their pipeline with ``inference_options``.

    Raises
    ------
    InputError
        If an image cannot be read, or the case's settings do not fit it.
    """
    return create_pipeline(
        case.scan.read_image(case.settings.mode),
        case.settings.mode,
        inference_options=inference_options,
        measurement_options=case.settings.measurement_options,
        fat=case.fat.read_image() if case.fat else None,
        water=case.water.read_image() if case.water else None,
        ignore_inapplicable_options=True,
    )


def write_case_results(
    job: Job,
    result: Result | SeriesResult,
    prediction: Prediction,
    *,
    is_edit: bool = False,
    exported_checksums: dict[str, str] | None = None,
) -> None:
    """Replace the files in the directory of the case of ``job``.

    Parameters
    ----------
    result
        The measured ``prediction``.
    prediction
        It is stored so that a reviewer can move the levels without running the networks.
    is_edit, exported_checksums
        As for ``CaseDirectory.replace_results``.
    """
    from ..export.flow_domain import FlowDomainError  # vtk is slow to import

    case = job.case
    export_options = case.settings.export_options
    if export_options.title:
        title = export_options.title.replace("{case}", case.name)
        export_options = replace(export_options, title=title)

    def write_files(directory: Path) -> str:
        note = ""
        try:
            result.export(directory, export_options)
        except FlowDomainError as error:  # all other files have been written
            note = error.format_message(job.parameter_names)
        if case.settings.export_dicom and case.scan.is_dicom and result.mode == Mode.STATIC:
            # Its directory may also hold other patients' series of the same number.
            pattern = f":{case.scan.subseries}" if case.scan.subseries else None
            result.save_dicom(
                directory,
                case.scan.find_dicom_files(),
                pattern,
                pdf=export_options.pdf,
                title=export_options.title,
            )
        thumbnail = result.thumbnail(THUMBNAIL_PIXELS)
        thumbnail.save(directory / THUMBNAIL_FILE, quality=THUMBNAIL_JPEG_QUALITY)
        (directory / PREDICTION_FILE).write_text(json.dumps(prediction.to_dict()), encoding="utf-8")
        return note

    job.case_directory.replace_results(
        case, write_files, is_edit=is_edit, exported_checksums=exported_checksums
    )


def _process_case(job: Job) -> None:
    case, directory = job.case, job.case_directory.path
    models_checksum = compute_models_checksum(job.inference_options.model_directory)
    if models_checksum != case.fingerprint[MODELS_KEY]:
        raise ModelError(
            "The worker's models or version differ from those that the batch started with. "
            "Install the same on all machines, and run the batch again."
        )
    input_paths = [Path(source.path) for source in case.get_sources().values()]
    if inputs_in_output := [path for path in input_paths if path.is_relative_to(directory)]:
        check_inputs_preserved(directory, inputs_in_output)

    pipeline = create_case_pipeline(case, job.inference_options)
    if pipeline.mode != Mode.STATIC:
        replace(case.settings.export_options, cfd=False).check_mode(pipeline.mode)
    if job.case_directory.needs_only_export(case) and _export_stored_prediction(job, pipeline):
        return
    prediction = _NETWORK_EXECUTOR.submit(_create_prediction, pipeline, case).result()
    result = pipeline.measure(prediction)
    if isinstance(prediction, StaticPrediction) and not prediction.has_landmarks:
        # Without the locator's proposals a reviewer cannot move the levels, so none is stored.
        prediction = replace(
            StaticPrediction.from_segmentation(prediction.segmentation),
            head_pose=prediction.head_pose,
            plane_orientation=prediction.plane_orientation,
        )
    write_case_results(job, result, prediction)


def _export_stored_prediction(job: Job, pipeline: AnyPipeline) -> bool:
    """Rewrite the case's files without the networks. Return False if they are needed."""
    directory = job.case_directory
    checksums = directory.read_checksums()
    stored = json.loads((directory.path / PREDICTION_FILE).read_bytes())
    prediction: Prediction = pipeline.restore_prediction(stored)
    lacks_levels = isinstance(prediction, StaticPrediction) and not prediction.has_landmarks
    if lacks_levels and not directory.read_state().has_reviewer_edits:
        return False
    write_case_results(job, pipeline.measure(prediction), prediction, exported_checksums=checksums)
    return True


def _create_prediction(pipeline: Pipeline[Any, Prediction], case: Case) -> Prediction:
    settings = case.settings
    if case.labels is None:
        return pipeline.predict(settings.levels)
    return pipeline.load_labels(case.labels.path, settings.levels, settings.label_map)


def _describe_failure(error: Exception, parameter_names: Mapping[Parameter, str]) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if isinstance(error, InputError):
        return error.format_message(parameter_names)
    if isinstance(error, OSError):
        return str(error) or type(error).__name__
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).name}:{frame.lineno}: {error}"
