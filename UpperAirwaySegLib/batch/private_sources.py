"""The private file of a cohort: a table that maps each case to its sources and its patient."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..datasets.case import Case
from ..datasets.covariates import find_patient_headers
from ..datasets.privacy import PRIVATE_FILE, write_private_table
from ..errors import ScanError
from ..io.ownership import OutputDirectory

_PATH_COLUMNS = ("scan", "labels", "fat", "water")
_KEYWORD_BY_COLUMN = {
    "patient_name": "PatientName",
    "patient_id": "PatientID",
    "study_date": "StudyDate",
}
_FIRST_FILE_COLUMN = "first_file"
_PATIENT_COLUMNS = (*_KEYWORD_BY_COLUMN, _FIRST_FILE_COLUMN)
_HEADER = ("case", "folder", *_PATIENT_COLUMNS, "series", *_PATH_COLUMNS, "message", "record")
#: Only the last cells of a row are read back. They start with this, and hold the case as JSON.
_RECORD_PREFIX = "json:"
#: A spreadsheet's cell holds at most 32,767 characters.
_MAX_RECORD_CELL_LENGTH = 30_000


def add_patient(case: Case) -> Case:
    """Return ``case`` with its ``patient``, if its scan is readable DICOM."""
    if not case.scan.is_dicom:
        return case
    # pydicom is slow to import
    from ..io.dicom.frames import get_text, read_dicom_header, suppress_pydicom_warnings

    with suppress(OSError, ScanError), suppress_pydicom_warnings():
        path = min(case.scan.find_dicom_files())
        header = read_dicom_header(path)
        patient = {column: get_text(header, name) for column, name in _KEYWORD_BY_COLUMN.items()}
        return replace(case, patient=patient | {_FIRST_FILE_COLUMN: path.name})
    return case


def remove_patient_columns(cases: list[Case]) -> tuple[list[Case], list[str]]:
    """Remove each covariate that repeats the name or ID of the ``patient`` of one of ``cases``.

    Returns
    -------
    The cases, and the headers that were removed.
    """
    headers = {
        header
        for case in cases
        for header in find_patient_headers(
            case.covariates,
            case.patient.get("patient_name", ""),
            case.patient.get("patient_id", ""),
        )
    }
    cases = [
        replace(
            case,
            covariates={key: text for key, text in case.covariates.items() if key not in headers},
        )
        for case in cases
    ]
    return cases, sorted(headers)


def write_private_sources(output_directory: Path, cases: list[Case]) -> None:
    """Replace the private file of ``output_directory``, backing it up if it was edited."""
    with OutputDirectory(output_directory).stage(back_up_conflicts=True) as staging_directory:
        write_private_table(staging_directory / PRIVATE_FILE, [_HEADER, *map(_iter_cells, cases)])


def read_private_sources(output_directory: Path) -> dict[str, Case]:
    """Return the cases in the private file of ``output_directory``, by directory name.

    A missing file has none, and a row whose record was damaged is omitted.
    """
    cases = {}
    path = output_directory / PRIVATE_FILE
    # The records are ASCII, so they survive a spreadsheet that saves in another encoding.
    with suppress(OSError, csv.Error), path.open(encoding="latin-1", newline="") as file:
        for cells in csv.reader(file):
            parts = [cell.partition(_RECORD_PREFIX) for cell in cells]
            text = "".join(part for start, _, part in parts if not start)
            with suppress(ValueError, LookupError, TypeError):
                case = Case.from_dict(json.loads(text))
                cases[case.directory_name] = case
    return cases


def _iter_cells(case: Case) -> Iterator[str]:
    """Yield the cells of ``_HEADER``. A long record continues in further cells."""
    sources = case.get_sources()
    yield from (case.name, case.directory_name)
    yield from (case.patient.get(column, "") for column in _PATIENT_COLUMNS)
    yield case.scan.series_title
    yield from (sources[column].path if column in sources else "" for column in _PATH_COLUMNS)
    yield case.error_message
    record = json.dumps(case.to_dict())
    for start in range(0, len(record), _MAX_RECORD_CELL_LENGTH):
        yield _RECORD_PREFIX + record[start : start + _MAX_RECORD_CELL_LENGTH]
