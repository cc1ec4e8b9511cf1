"""The files of a result directory, of which only UpperAirwaySeg's own are ever replaced."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..core.anatomy import STRUCTURES
from ..core.options import ExportOptions
from ..errors import InputError, OutputConflictError
from ..io.atomic import compute_file_checksum, has_interrupted_commit
from ..io.ownership import OutputDirectory, check_writable_directory
from ..io.writers import write_csv
from ..measurement.dynamic_schema import DynamicMeasurements
from ..measurement.migration import migrate_measurements
from ..measurement.schema import Measurements
from ..measurement.tables import get_rows
from ..visualization.midline import MidlineImage
from .flow_domain import FlowDomain
from .verification import find_verified_structures, has_html_generator, has_only_rows, has_prefix

SURFACES_DIRECTORY = "surfaces"
PHARYNX_FILE = f"{SURFACES_DIRECTORY}/pharynx.stl"
CFD_DIRECTORY = "cfd"
CFD_FILES = tuple(f"{CFD_DIRECTORY}/{name}.stl" for name in FlowDomain._fields)
LABELS_FILE = "labels.nii.gz"
SEGMENTATION_FILE = "segmentation.seg.nrrd"
FRAMES_FILE = "frames.csv"
MOVIE_FILE = "movie.gif"
MIDLINE_FILE = "midline.png"
REPORT_FILE = "report.html"
PDF_FILE = "report.pdf"
MEASUREMENTS_CSV_FILE = "measurements.csv"
MEASUREMENTS_FILE = "measurements.json"
#: In the order in which they are moved, so that ``measurements.json`` marks a complete result.
RESULT_FILES = (
    *(f"{SURFACES_DIRECTORY}/{name}.stl" for name in STRUCTURES),
    PHARYNX_FILE,
    *CFD_FILES,
    LABELS_FILE,
    SEGMENTATION_FILE,
    FRAMES_FILE,
    MOVIE_FILE,
    MIDLINE_FILE,
    REPORT_FILE,
    PDF_FILE,
    MEASUREMENTS_CSV_FILE,
    MEASUREMENTS_FILE,
)
#: Written only on request, since they identify the patient.
DICOM_FILES = ("segmentation.dcm", "measurements.dcm")
DICOM_PDF_FILE = "report.dcm"
#: A result directory that holds this file belongs to a batch.
CASE_STATE_FILE = "case.json"

#: The generator that an HTML page's head, an STL header and a DICOM preamble name.
GENERATOR_NAME = "UpperAirwaySeg"
DICOM_PREAMBLE_BYTES = 128

#: The top-level keys by which a ``measurements.json`` of any mode and version is recognised.
_MEASUREMENTS_KEYS = frozenset({"format", "mode", "provenance"})
#: The files that a result of any mode has.
_COMMON_FILES = (LABELS_FILE, REPORT_FILE, MEASUREMENTS_CSV_FILE, MEASUREMENTS_FILE)
#: The files that only an option writes.
_OPTIONAL_FILES = (MOVIE_FILE, PDF_FILE, *CFD_FILES)
_ALL_DICOM_FILES = (*DICOM_FILES, DICOM_PDF_FILE)


def get_optional_files(options: ExportOptions) -> list[str]:
    """Return the names of the files that ``options`` add to a result."""
    is_requested = {MOVIE_FILE: options.movie is not None, PDF_FILE: options.pdf}
    is_requested |= dict.fromkeys(CFD_FILES, options.cfd)
    return [name for name in _OPTIONAL_FILES if is_requested[name]]


def check_output_directory(
    directory: Path, input_paths: Iterable[Path] = (), extra_names: Iterable[str] = ()
) -> None:
    """Check, before any slow work, that a result can be written to ``directory``.

    Parameters
    ----------
    input_paths
        As for ``check_inputs_preserved``.
    extra_names
        Optional files that will be written too, from ``get_optional_files``.

    Raises
    ------
    InputError
        If the directory is not writable.
    OutputConflictError
        If it belongs to a batch, or the result would replace an input, an edit or a user's file.
    """
    check_inputs_preserved(directory, input_paths)
    _check_single_result_directory(directory)
    if not _has_unrecorded_result(directory):
        output = OutputDirectory(directory)
        rewritten_names = [name for name in RESULT_FILES if name not in _OPTIONAL_FILES]
        recorded_names = output.read_checksums().keys() & rewritten_names
        output.check_replaceable([*_COMMON_FILES, *sorted(recorded_names), *extra_names])


def check_inputs_preserved(directory: Path, input_paths: Iterable[Path]) -> None:
    """Raise ``OutputConflictError`` if one of ``input_paths`` is a result file in ``directory``."""
    existing_paths = [directory / name for name in RESULT_FILES if (directory / name).exists()]
    for input_path in input_paths:
        if input_path.exists() and any(input_path.samefile(path) for path in existing_paths):
            raise OutputConflictError(
                f"The results would replace the input {input_path}. Choose another output."
            )


def check_replaceable_files(directory: Path, names: Iterable[str]) -> None:
    """Check that the DICOM files in ``names`` can be written to ``directory``.

    Raises
    ------
    InputError
        If the directory is not writable.
    OutputConflictError
        If it belongs to a batch, or one of the files is edited or has another generator.
    """
    _check_single_result_directory(directory)
    _open_output_directory(directory).check_replaceable(names)


def is_result_directory(directory: Path) -> bool:
    """Return whether ``directory`` holds a ``measurements.json`` that UpperAirwaySeg wrote."""
    return _read_json_keys(directory / MEASUREMENTS_FILE) >= _MEASUREMENTS_KEYS


def make_dicom_preamble(measurements: Measurements) -> bytes:
    """Return the preamble that identifies a DICOM file as the export of ``measurements``."""
    checksum = hashlib.sha256(json.dumps(measurements).encode()).hexdigest()
    return f"{GENERATOR_NAME} {checksum}".encode().ljust(DICOM_PREAMBLE_BYTES, b"\0")


@contextmanager
def stage_result_files(directory: Path, names: Iterable[str]) -> Iterator[Path]:
    """Yield a staging directory for files that are added to a result, as ``OutputDirectory.stage``.

    Parameters
    ----------
    directory
        The result directory. Its other files are not touched.
    names
        The files that will be staged, such as the ``DICOM_FILES``.
    """
    back_up_conflicts = _has_unrecorded_result(directory)
    output = _open_output_directory(directory)
    with output.stage(names, back_up_conflicts=back_up_conflicts) as staging_directory:
        yield staging_directory


def replace_result_files(
    directory: Path, write_files: Callable[[Path], None], measurements: Measurements
) -> None:
    """Stage a result, then replace the owned files of the earlier result with it.

    The earlier DICOM export is deleted too, unless its measurements are the same. If the earlier
    result has no ownership record, its files that cannot be verified are backed up.

    Parameters
    ----------
    directory
        The result directory, already checked by ``check_output_directory``.
    write_files
        Writes the other files into the staging directory that it receives.
    measurements
        The content of ``measurements.json`` and ``measurements.csv``.

    Raises
    ------
    OutputConflictError
        If a new file would replace an edit or a user's file.
    """
    preamble = make_dicom_preamble(measurements)
    names = [name for name in _ALL_DICOM_FILES if not has_prefix(directory / name, preamble)]
    # The surfaces of the user's own structures have no fixed names.
    recorded_names = OutputDirectory(directory).read_checksums().keys() - RESULT_FILES
    names += sorted(name for name in recorded_names if name.startswith(f"{SURFACES_DIRECTORY}/"))
    names += RESULT_FILES
    back_up_conflicts = _has_unrecorded_result(directory)
    verified_names = _find_verified_files(directory) if back_up_conflicts else []
    output = _open_output_directory(directory, verified_names)
    with output.stage(names, back_up_conflicts=back_up_conflicts) as staging_directory:
        write_files(staging_directory)
        write_csv(staging_directory / MEASUREMENTS_CSV_FILE, _get_measurement_table(measurements))
        text = json.dumps(measurements, indent=2, allow_nan=False)
        (staging_directory / MEASUREMENTS_FILE).write_text(text + "\n", encoding="utf-8")


def get_frame_table(measurements: DynamicMeasurements) -> list[Iterable[object]]:
    """Return the header and the rows of ``frames.csv``."""
    frames = measurements["frames"]
    return [frames[0].keys(), *(frame.values() for frame in frames)]


def _get_measurement_table(measurements: Measurements) -> list[Iterable[object]]:
    rows = [(row.key, row.value, row.flags_text, row.quality) for row in get_rows(measurements)]
    return [("measure", "value", "flags", "quality"), *rows]


def _check_single_result_directory(directory: Path) -> None:
    check_writable_directory(directory)
    if _read_json_keys(directory / CASE_STATE_FILE) >= {"format", "fingerprint"}:
        raise OutputConflictError(
            f"{directory} holds a case of a batch, with its review and edits. "
            "Choose another output."
        )


def _read_json_keys(path: Path) -> set[str]:
    """Return the top-level keys of a JSON object, or none for a missing or different file."""
    with suppress(OSError, ValueError, RecursionError, AttributeError):
        return set(json.loads(path.read_bytes()).keys())
    return set()


def _has_unrecorded_result(directory: Path) -> bool:
    """Return whether ``directory`` holds a result, or the rest of one, that has no record."""
    if OutputDirectory(directory).read_checksums().keys() & set(_COMMON_FILES):
        return False
    return is_result_directory(directory) or has_interrupted_commit(directory)


def _open_output_directory(directory: Path, verified_names: Iterable[str] = ()) -> OutputDirectory:
    """Return ``directory``, adopting ``verified_names`` and any DICOM export by its preamble."""
    marker = GENERATOR_NAME.encode()
    dicom_names = [name for name in _ALL_DICOM_FILES if has_prefix(directory / name, marker)]
    names = [*verified_names, *dicom_names]
    return OutputDirectory(
        directory, {name: compute_file_checksum(directory / name) for name in names}
    )


def _find_verified_files(directory: Path) -> list[str]:
    """Return the files of an unrecorded result that agree with its ``measurements.json``.

    Nothing verifies the labels and the movie of a series.
    """
    verified = {REPORT_FILE: has_html_generator(directory / REPORT_FILE, GENERATOR_NAME)}
    # The file may be missing or edited. Whatever depends on it is then not verified.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, InputError):
        data = json.loads((directory / MEASUREMENTS_FILE).read_bytes())
        measurements = migrate_measurements(data)
        # Migration changes the tables of an earlier format, so those files are backed up.
        if measurements is data:
            table = _get_measurement_table(measurements)
            is_unedited = has_only_rows(directory / MEASUREMENTS_CSV_FILE, table)
            verified[MEASUREMENTS_CSV_FILE] = verified[MEASUREMENTS_FILE] = is_unedited
        if measurements["mode"] == "static":
            structure_names = find_verified_structures(
                directory / LABELS_FILE, directory / SEGMENTATION_FILE, measurements
            )
            verified[LABELS_FILE] = verified[SEGMENTATION_FILE] = bool(structure_names)
            verified[MIDLINE_FILE] = MidlineImage.read(directory / MIDLINE_FILE) is not None
            names = [f"{SURFACES_DIRECTORY}/{name}.stl" for name in structure_names]
            for name in [*names, PHARYNX_FILE, *CFD_FILES] if names else []:
                verified[name] = has_prefix(directory / name, GENERATOR_NAME.encode())
        else:
            table = get_frame_table(measurements)
            verified[FRAMES_FILE] = has_only_rows(directory / FRAMES_FILE, table)
    return [name for name, is_verified in verified.items() if is_verified]
