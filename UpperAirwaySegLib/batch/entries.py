"""The finished cases of a cohort, as its table, its review page and the reviewer show them."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.enums import Mode
from ..core.flags import Flag, FlagCode, FlagDict, FlagKind
from ..datasets.case import Case
from ..errors import InputError
from ..export.result_directory import LABELS_FILE, MEASUREMENTS_FILE, SEGMENTATION_FILE
from ..measurement.migration import migrate_measurements
from ..measurement.rows import Row
from ..measurement.schema import Measurements
from ..measurement.tables import get_rows
from .case_state import CaseDirectory, CaseState, CaseStatus, ReviewStatus
from .fingerprints import find_changed_keys


@dataclass(frozen=True, kw_only=True)
class CaseEntry:
    """A case with its stored results.

    Attributes
    ----------
    status
        ``DONE`` or ``FAILED``. For an edited or a corrupt case it can differ from ``state.status``.
    message
        Why the case failed, why its results may be out of date, or why they lack a file.
    mode, flags, rows
        Those of the measurements. A failed case has none.
    """

    case: Case
    state: CaseState
    status: CaseStatus
    message: str
    mode: Mode | None = None
    flags: list[FlagDict] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    @property
    def flag_codes(self) -> list[str]:
        """The distinct codes of ``flags``, in order."""
        return list(dict.fromkeys(flag["code"] for flag in self.flags))

    def get_flags(self, kind: FlagKind) -> list[FlagDict]:
        """Return those of ``flags`` that are of ``kind``."""
        return [flag for flag in self.flags if flag["kind"] == kind]


def read_entries(output_directory: Path, cases: list[Case]) -> list[CaseEntry]:
    """Read the results of ``cases`` from ``output_directory``, omitting those that must be run."""
    entries = (_read_entry(output_directory / case.directory_name, case) for case in cases)
    return [entry for entry in entries if entry is not None]


def read_measurements(case_directory: Path) -> Measurements:
    """Read the measurements in ``case_directory``, and migrate them to the current format."""
    return migrate_measurements(json.loads((case_directory / MEASUREMENTS_FILE).read_bytes()))


def _read_entry(path: Path, case: Case) -> CaseEntry | None:
    state = CaseDirectory(path).read_state()
    if not state.is_edited:
        is_finished = state.status in (CaseStatus.DONE, CaseStatus.FAILED)
        if state.fingerprint != case.fingerprint or not is_finished:
            return None
        if state.status == CaseStatus.FAILED:
            if state.review_status == ReviewStatus.ACCEPTED:
                # The acceptance stays on disk, and applies again if a later run succeeds.
                state = replace(state, review_status=ReviewStatus.UNREVIEWED)
            return CaseEntry(
                case=case, state=state, status=state.status, message=state.error_message
            )
    try:
        measurements = read_measurements(path)
        # If the flag names a structure, the rows of that structure already have it.
        is_outdated = any(
            flag["code"] == FlagCode.OUTDATED_RESULT and flag["structure"] is None
            for flag in measurements["flags"]
        )
        if is_outdated and measurements["mode"] == "static":
            measurements["dixon"] = None  # no fat value of format 1 enters a table
        mode, rows = Mode(measurements["mode"]), get_rows(measurements)
        measurement_flags = measurements["flags"]
    except InputError as error:
        return CaseEntry(case=case, state=state, status=CaseStatus.FAILED, message=str(error))
    except (OSError, KeyError, TypeError, ValueError):
        message = (
            f"{MEASUREMENTS_FILE} is missing or corrupt. Move the case's directory away to redo it."
        )
        return CaseEntry(case=case, state=state, status=CaseStatus.FAILED, message=message)
    if is_outdated:
        rows = _add_flag_code(rows, FlagCode.OUTDATED_RESULT)
    has_changed_labels = not {LABELS_FILE, SEGMENTATION_FILE}.isdisjoint(state.changed_files)
    if has_changed_labels or state.status == CaseStatus.WRITING:
        rows = _add_flag_code(rows, FlagCode.EDITED_ELSEWHERE)
    edit_flags = _get_edit_flags(case, state)
    return CaseEntry(
        case=case,
        state=state,
        status=CaseStatus.DONE,
        message=" ".join([*(flag.message for flag in edit_flags), state.note]).strip(),
        mode=mode,
        flags=[flag.to_dict() for flag in edit_flags] + measurement_flags,
        rows=rows,
    )


def _add_flag_code(rows: list[Row], code: FlagCode) -> list[Row]:
    """Apply ``code`` to all ``rows``, which makes their values suspect."""
    return [
        row if code in row.flag_codes else replace(row, flag_codes=(*row.flag_codes, code.value))
        for row in rows
    ]


def _get_edit_flags(case: Case, state: CaseState) -> list[Flag]:
    """Return why the results of an edited case may be inconsistent with the rest of the cohort."""
    flags = []
    if state.changed_files or state.status == CaseStatus.WRITING:
        file_names = ", ".join(state.changed_files) or "The files"
        message = (
            f"{file_names} changed outside the reviewer, so the measurements may be older than "
            "the labels. Open and accept the case in Slicer."
        )
        flags.append(Flag(FlagCode.EDITED_ELSEWHERE, message))
    if changed_keys := find_changed_keys(state.fingerprint, case.fingerprint):
        message = (
            f"Not redone, because it was edited. Changed since: {', '.join(changed_keys)}. "
            "Move the case's directory away to redo it."
        )
        flags.append(Flag(FlagCode.KEPT_EDIT, message))
    return flags
