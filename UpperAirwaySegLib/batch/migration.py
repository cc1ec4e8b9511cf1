"""Converting the files of a format 1 cohort, which hold source paths and no ownership record."""

import csv
import json
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import cast

from ..datasets.case import METADATA_COLUMNS, Case
from ..datasets.case_table import escape_cell
from ..datasets.image_discovery import COHORT_MANIFEST_FILE, COHORT_TABLE_FILE
from ..datasets.privacy import PRIVATE_FILE
from ..export.result_directory import (
    CASE_STATE_FILE,
    GENERATOR_NAME,
    MEASUREMENTS_CSV_FILE,
    MEASUREMENTS_FILE,
)
from ..export.verification import has_html_generator
from .case_state import CaseDirectory, CaseStatus
from .manifest import REVIEW_PAGE_FILE, SKIPPED_TABLE_FILE, Manifest, ManifestDict
from .private_sources import add_patient
from .state_files import read_state_file

#: Starts the name of a format 1 file that may hold notes. It still holds source paths too.
PRIVATE_BACKUP_PREFIX = "private_backup_"

_FAILURE_MESSAGE = f"It failed in an earlier version. The cause is in {PRIVATE_FILE}."


def migrate_cohort(output_directory: Path, manifest: Manifest) -> Manifest:
    """Move the sources of a format 1 cohort into the private file, and return the new manifest.

    The caller must write the summary files next. Each is deleted if it has only what a batch wrote,
    and is otherwise renamed. No result file changes, and an interrupted call can be repeated.

    Parameters
    ----------
    manifest
        As read from ``output_directory``.
    """
    data = cast(ManifestDict, read_state_file(output_directory / COHORT_MANIFEST_FILE))
    stored_cases = [Case.from_dict(case) for case in data["cases"]]
    skipped_rows = [["path", "reason"], *data["skipped"]]
    is_unedited_by_name = {
        COHORT_TABLE_FILE: _is_unedited_table(output_directory, stored_cases),
        SKIPPED_TABLE_FILE: _read_rows(output_directory / SKIPPED_TABLE_FILE)
        == [list(map(escape_cell, row)) for row in skipped_rows],
        REVIEW_PAGE_FILE: has_html_generator(output_directory / REVIEW_PAGE_FILE, GENERATOR_NAME),
    }
    for name, is_unedited in is_unedited_by_name.items():
        path = output_directory / name
        if is_unedited:
            path.unlink()
        elif path.exists():
            paths = (path.with_name(f"{PRIVATE_BACKUP_PREFIX}{n}_{name}") for n in count(1))
            path.rename(next(new_path for new_path in paths if not new_path.exists()))

    def add_private_details(case: Case) -> Case:
        state = CaseDirectory(output_directory / case.directory_name).read_state()
        return replace(add_patient(case), error_message=state.error_message or case.error_message)

    manifest = Manifest(
        cases=list(map(add_private_details, manifest.cases)),
        skipped=manifest.skipped,
        removed_cases=list(map(add_private_details, manifest.removed_cases)),
    )
    for case in (*manifest.cases, *manifest.removed_cases):
        directory = CaseDirectory(output_directory / case.directory_name)
        if (directory.path / CASE_STATE_FILE).is_file():
            state = directory.read_state()
            message = _FAILURE_MESSAGE if state.error_message else ""
            directory.write_state(replace(state, error_message=message))
    manifest.write(output_directory)
    return manifest


def _read_rows(path: Path) -> list[list[str]]:
    """Return the rows of a CSV file, or none if it is missing or is not UTF-8."""
    with suppress(OSError, ValueError, csv.Error), path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))
    return []


def _is_unedited_table(output_directory: Path, cases: list[Case]) -> bool:
    """Return whether each cell of ``cohort.csv`` follows from the files of ``cases``."""
    try:
        header, *rows = _read_rows(output_directory / COHORT_TABLE_FILE)
        expected_rows = [_restore_row(output_directory, case) for case in cases]
        return set(header) <= {column for row in expected_rows for column in row} and rows == [
            [row.get(column, "") for column in header] for row in expected_rows
        ]
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _restore_row(output_directory: Path, case: Case) -> dict[str, object]:
    """Return the row that format 1 has for ``case``, unless it has a flag about an edit."""
    directory = CaseDirectory(output_directory / case.directory_name)
    state = directory.read_state()
    mode, flag_codes, measure_rows = "", [], []
    if state.status == CaseStatus.DONE:
        measurements = json.loads((directory.path / MEASUREMENTS_FILE).read_bytes())
        mode, flag_codes = measurements["mode"], [flag["code"] for flag in measurements["flags"]]
        _, *measure_rows = _read_rows(directory.path / MEASUREMENTS_CSV_FILE)
    texts = {
        "case": case.name,
        "status": state.status.value,
        "message": state.error_message,
        "reviewed": state.review_status.value,
        "edited": "yes" if state.is_edited else "",
        "flags": " ".join(dict.fromkeys(flag_codes)),
        "flagged_measures": " ".join(key for key, value, flags in measure_rows if value and flags),
        **{column: case.metadata.get(column, "") for column in METADATA_COLUMNS},
        "scan": case.scan.path,
        "series": case.scan.series_title,
        "folder": case.directory_name,
        "mode": mode,
    }
    cells = {column: escape_cell(text) for column, text in texts.items()}
    return cells | {key: value for key, value, _ in measure_rows}
