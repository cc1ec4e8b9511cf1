"""The changes between the visits of each subject of a cohort."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from ..comparison.changes import CHANGE_COLUMNS, ChangeRecord, compare_measurements
from ..core.enums import Mode
from ..datasets.case import Case
from ..datasets.case_table import is_missing_value
from .case_state import ReviewStatus
from .entries import CaseEntry, read_measurements
from .visits import normalize_label, sort_visits

#: The columns of a cohort's ``changes.csv`` in order, and their meanings.
COHORT_CHANGE_COLUMNS: Mapping[str, str] = {
    "subject": "The person.",
    "group": "The person's group at the earlier visit.",
    "before_visit": "The earlier visit.",
    "after_visit": "The later visit.",
    "before_case": "The earlier visit's case in cohort.csv.",
    "after_case": "The later visit's case in cohort.csv.",
    **CHANGE_COLUMNS,
}


def has_visits(cases: list[Case]) -> bool:
    """Return whether one of ``cases`` has both a subject and a visit."""
    return any(case.visit and _get_subject(case) for case in cases)


def iter_changes(
    output_directory: Path, cases: list[Case], entries: list[CaseEntry]
) -> Iterator[ChangeRecord]:
    """Compare each visit with the subject's first, and with the one before it.

    Parameters
    ----------
    output_directory, cases, entries
        The cohort's directory, all of its cases, and those that have finished.

    Yields
    ------
    A row for each pair of visits and each measure. Where visits cannot be compared, one row without
    a measure gives the reason. Static scans and each mode of series are paired separately.
    """
    if not has_visits(cases):
        return
    visits = sort_visits(cases)
    entries_by_subject = defaultdict(list)
    for entry in entries:
        if entry.case.visit and (subject := _get_subject(entry.case)):
            entries_by_subject[subject].append(entry)
        else:
            yield _create_record([entry], []) | {"reason": "the case has no subject or no visit"}
    for subject_entries in entries_by_subject.values():
        subject_entries.sort(key=lambda entry: visits.index(normalize_label(entry.case.visit)))
        modes: list[Mode | None] = [entry.mode for entry in subject_entries if entry.mode]
        for mode in dict.fromkeys(modes or [None]):
            entries_by_visit = defaultdict(list)
            for entry in subject_entries:
                if entry.mode in (mode, None):  # the mode of a failed case is unknown
                    entries_by_visit[normalize_label(entry.case.visit)].append(entry)
            yield from _compare_visits(output_directory, list(entries_by_visit.values()))


def _get_subject(case: Case) -> str:
    subject = case.metadata.get("subject", "")
    return "" if is_missing_value(subject) else normalize_label(subject)


def _compare_visits(
    output_directory: Path, visits: list[list[CaseEntry]]
) -> Iterator[ChangeRecord]:
    """Compare one subject's ``visits``, which are in order and each hold one or more cases."""
    if len(visits) == 1:
        reason = "the subject has no other visit of this mode"
        yield _create_record(visits[0], []) | {"reason": reason}
        return
    visits = [list(filter(_is_usable, entries)) or entries for entries in visits]
    pairs = [(visits[0], later) for later in visits[1:]] + list(pairwise(visits[1:]))
    for before, after in pairs:
        record = _create_record(before, after)
        if reason := "; ".join(filter(None, map(_describe_unusable_visit, (before, after)))):
            yield record | {"reason": reason}
            continue
        changes = compare_measurements(
            read_measurements(output_directory / before[0].case.directory_name),
            read_measurements(output_directory / after[0].case.directory_name),
            before_rows=before[0].rows,
            after_rows=after[0].rows,
        )
        yield from (record | change.to_record() for change in changes)


def _is_usable(entry: CaseEntry) -> bool:
    return entry.mode is not None and entry.state.review_status != ReviewStatus.EXCLUDED


def _describe_unusable_visit(entries: list[CaseEntry]) -> str:
    first = entries[0]
    if not _is_usable(first):
        return f"case {first.case.name} {'was excluded' if first.mode else 'failed'}"
    if len(entries) > 1:
        return f"visit {first.case.visit} has {len(entries)} cases, so exclude all but one"
    return ""


def _create_record(before: list[CaseEntry], after: list[CaseEntry]) -> ChangeRecord:
    """Return a row that names the cases of two visits, and has no other value."""
    case = before[0].case
    return dict.fromkeys(COHORT_CHANGE_COLUMNS) | {
        "subject": case.metadata.get("subject", ""),
        "group": case.metadata.get("group", ""),
        "before_visit": case.visit,
        "after_visit": after[0].case.visit if after else "",
        "before_case": "; ".join(entry.case.name for entry in before),
        "after_case": "; ".join(entry.case.name for entry in after),
    }
