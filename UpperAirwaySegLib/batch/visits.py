"""Putting a cohort's visits in chronological order, from their names."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from ..datasets.case import Case

#: Tried on the fields of a date, joined by hyphens, with a month's name cut to three letters.
_DATE_FORMATS = (
    *("%Y-%m-%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%m-%Y", "%Y-%m"),
    *("%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%d-%y", "%Y-%b-%d", "%b-%Y", "%b-%y", "%Y-%b"),
)
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_FIELD = rf"(\d{{1,4}}|{_MONTH})(?:st|nd|rd|th)?"
#: Two or three fields, after any BIDS prefix and before any time of day.
_DATE_PATTERN = re.compile(
    rf"(?:ses-)?{_DATE_FIELD}[-./, ]+{_DATE_FIELD}(?:[-./, ]+{_DATE_FIELD})?(?:[ t]\d+:.*)?"
)
_NUMBER_PATTERN = re.compile(r"(?:(?<![^\s(])-)?\d+(?:[.,]\d+)?")
_YEAR_PATTERN = re.compile(r"\d{4}|\d[-./]\d+[-./]\d")
#: The words that place a visit before or after all that are only numbered.
_PHASE_BY_PATTERN = {
    "screen(ing)?": -2,
    "base(line)?|bl|pre(?!s).*|before|initial|first|start": -1,
    "final|last|end|exit": 1,
}
_LATER_PATTERN = re.compile("post.*|after|follow(up)?|fu")
_DAYS_BY_UNIT_PATTERN = {
    "d|days?": 1,
    "w|wks?|weeks?": 7,
    "m|mos?|mths?|months?": 30.44,
    "y|yrs?|years?": 365.25,
}


def normalize_label(text: str) -> str:
    """Return the form in which two spellings of one subject, visit or group are equal."""
    return " ".join(text.casefold().split())


def is_date(visit: str) -> bool:
    """Return whether the normalised ``visit`` is a calendar date."""
    return _split_date(visit) is not None


def sort_visits(cases: Sequence[Case]) -> list[str]:
    """Return the distinct normalised visits of ``cases``, the earliest first.

    Dates, numbers, durations and words such as "baseline" decide. Where they do not, visits keep
    the order in which the table lists them for each subject.
    """
    visits = _merge_listed_orders(cases)
    if dates := _parse_dates(visits):
        return sorted(visits, key=dates.__getitem__)
    visits_by_phase = defaultdict(list)
    for visit in visits:
        visits_by_phase[_get_phase(visit)].append(visit)
    return [
        visit
        for phase in sorted(visits_by_phase)
        for visit in _sort_by_number(visits_by_phase[phase])
    ]


def _merge_listed_orders(cases: Iterable[Case]) -> list[str]:
    """A visit that earlier subjects lack is inserted before the one that follows it."""
    visits_by_subject: dict[str, dict[str, None]] = defaultdict(dict)
    for case in cases:
        if case.visit:
            subject = normalize_label(case.metadata.get("subject", ""))
            visits_by_subject[subject][normalize_label(case.visit)] = None
    merged: list[str] = []
    for visits in visits_by_subject.values():
        index = len(merged)
        for visit in reversed(visits):
            if visit in merged:
                index = merged.index(visit)
            else:
                merged.insert(index, visit)
    return merged


def _split_date(visit: str) -> tuple[str, ...] | None:
    """Return the fields of a date, or None. Two short numbers, such as 1.5, are not one."""
    match = _DATE_PATTERN.fullmatch(visit)
    fields = [field for field in match.groups() if field] if match else []
    if len(fields) < 3 and all(field.isdigit() and len(field) < 4 for field in fields):
        return None
    return tuple(field if field.isdigit() else field[:3] for field in fields)


def _parse_dates(visits: list[str]) -> dict[str, datetime]:
    """Return the date of each of ``visits``, or none unless their order is unambiguous."""
    dates_by_order = {}
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            dates = {
                visit: datetime.strptime("-".join(_split_date(visit) or ()), date_format)
                for visit in visits
            }
            dates_by_order[tuple(sorted(visits, key=dates.__getitem__))] = dates
    return dates_by_order.popitem()[1] if len(dates_by_order) == 1 else {}


def _split_words(visit: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", visit)


def _get_phase(visit: str) -> int:
    words = _split_words(visit)
    if any(map(_LATER_PATTERN.fullmatch, words)):
        return 0
    phases = (
        phase
        for pattern, phase in _PHASE_BY_PATTERN.items()
        if any(re.fullmatch(pattern, word) for word in words)
    )
    return next(phases, 0)


def _sort_by_number(visits: list[str]) -> list[str]:
    """Sort the numbered ``visits`` among their positions, if all or none of them have a unit."""
    if any(map(_YEAR_PATTERN.search, visits)) and any(
        len(_NUMBER_PATTERN.findall(visit)) > 1 or is_date(visit) for visit in visits
    ):
        return visits  # the first number of a date that was not parsed may be its day
    numbers = {}
    has_units = set()
    for visit in visits:
        if (match := _NUMBER_PATTERN.search(visit)) and not is_date(visit):
            number = float(match.group().replace(",", "."))
            # The unit follows the number, as in "6 weeks", or precedes it, as in "month 6".
            words = (
                _split_words(visit[match.end() :])[:1] + _split_words(visit[: match.start()])[-1:]
            )
            units = [
                days
                for word in words
                for pattern, days in _DAYS_BY_UNIT_PATTERN.items()
                if re.fullmatch(pattern, word)
            ]
            numbers[visit] = number * (units[0] if units else 1)
            if number:
                has_units.add(bool(units))
    if len(has_units) > 1:
        return visits
    numbered = iter(sorted(numbers, key=numbers.__getitem__))
    return [next(numbered) if visit in numbers else visit for visit in visits]
