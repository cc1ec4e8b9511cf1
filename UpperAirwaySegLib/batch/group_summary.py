"""Descriptive statistics of a cohort's covariates and valid measures, by group and visit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..comparison.repeatability import is_compared_measure
from ..core.enums import Mode
from ..datasets.case_table import is_missing_value
from ..measurement.rows import Row, RowGroup
from ..measurement.schema import round_measurement
from .case_columns import CohortRow, collect_measures
from .case_state import ReviewStatus
from .entries import CaseEntry
from .visits import is_date, normalize_label

#: A text column with more distinct values, such as notes, is not summarised.
MAX_CATEGORY_COUNT = 6
COVARIATE_HEADING = "Input table"

#: The columns of ``cohort_summary.csv`` in order, and their meanings.
SUMMARY_COLUMNS: Mapping[str, str] = {
    "mode": "Static scans and each type of series are summarised apart.",
    "group": "The group; empty for the cases without one.",
    "visit": "The visit. Visits that are dates are numbered for each subject.",
    "measure": "A measure or an input column of cohort.csv.",
    "category": "For a column of text or of classes, the value that n counts.",
    "unit": "The unit of the statistics.",
    "case_count": "The cases of this mode, group and visit, without the failed and the excluded.",
    "n": "Those with a valid value.",
    "mean": "The mean of the valid values.",
    "sd": "Their sample standard deviation; empty for one value.",
    "min": "Their minimum.",
    "q1": "Their lower quartile, interpolated linearly.",
    "median": "Their median.",
    "q3": "Their upper quartile, interpolated linearly.",
    "max": "Their maximum.",
}

_PERCENTILES = {"min": 0, "q1": 25, "median": 50, "q3": 75, "max": 100}
#: Ends the key of a measure whose numbers stand for classes.
_CLASS_KEY_SUFFIX = "_motion_class"


class Variable(NamedTuple):
    """A column of ``cohort.csv`` as a ``row`` without a value, and its ``categories`` if any."""

    row: Row
    categories: list[str | float]


@dataclass(frozen=True, kw_only=True)
class Stratum:
    """The ``rows`` of ``cohort.csv`` that have one ``group`` and one ``visit``."""

    group: str
    visit: str
    rows: list[CohortRow]

    def get_values(self, key: str) -> dict[str, float]:
        """Return the numbers in the column ``key``, by case name."""
        cells = ((str(row["case"]), row[key]) for row in self.rows)
        return {name: value for name, value in cells if isinstance(value, int | float)}

    def compute_statistics(self, variable: Variable) -> list[CohortRow]:
        """Return the statistics of ``variable``: one row, or one for each of its categories."""
        if variable.categories:
            counts = Counter(row[variable.row.key] for row in self.rows)
            return [{"category": value, "n": counts[value]} for value in variable.categories]
        values = np.array(list(self.get_values(variable.row.key).values()), float)
        if not len(values):
            return [{"n": 0}]
        percentiles = np.percentile(values, list(_PERCENTILES.values()))
        statistics = {"mean": values.mean(), **dict(zip(_PERCENTILES, percentiles, strict=True))}
        if len(values) > 1:
            statistics["sd"] = values.std(ddof=1)
        rounded = {name: round_measurement(value) for name, value in statistics.items()}
        return [{"n": len(values), **rounded}]


@dataclass(frozen=True, kw_only=True)
class ModeSummary:
    """The ``strata`` of the cases of one ``mode``, and the ``variables`` that describe them."""

    mode: Mode
    strata: list[Stratum]
    variables: list[Variable]

    @cached_property
    def statistics(self) -> dict[str, list[list[CohortRow]]]:
        """``Stratum.compute_statistics`` by the variable's key, for each of ``strata``."""
        return {
            variable.row.key: [stratum.compute_statistics(variable) for stratum in self.strata]
            for variable in self.variables
        }

    def iter_records(self) -> Iterator[CohortRow]:
        """Yield the rows of ``cohort_summary.csv``."""
        for row, _ in self.variables:
            for stratum, records in zip(self.strata, self.statistics[row.key], strict=True):
                cells: CohortRow = dict.fromkeys(SUMMARY_COLUMNS) | {
                    "mode": self.mode.value,
                    "group": stratum.group,
                    "visit": stratum.visit,
                    "measure": row.key,
                    "unit": row.unit,
                    "case_count": len(stratum.rows),
                }
                yield from (cells | record for record in records)


def summarize_groups(
    entries: Sequence[CaseEntry],
    rows: Sequence[CohortRow],
    covariate_columns: Sequence[str],
    visits: Sequence[str],
) -> list[ModeSummary]:
    """Summarise each mode's cases, except those that failed or that a reviewer excluded.

    Parameters
    ----------
    entries, rows
        The finished cases, and their rows of ``cohort.csv``.
    covariate_columns
        The columns of ``rows`` that come from the input table.
    visits
        From ``sort_visits``.
    """
    visit_keys = _get_visit_keys(entries, visits)
    group_keys: dict[str, tuple[int, str]] = {}
    rows_by_mode: dict[Mode, dict[tuple[tuple[int, str], ...], list[CohortRow]]] = {}
    for entry, row, visit_key in zip(entries, rows, visit_keys, strict=True):
        if entry.mode is None or entry.state.review_status == ReviewStatus.EXCLUDED:
            continue
        group = entry.case.metadata.get("group", "")
        # "None" can name a group, such as that without a treatment.
        group = "" if is_missing_value(group) and group.lower() != "none" else group
        group_key = group_keys.setdefault(normalize_label(group), (len(group_keys), group))
        rows_by_mode.setdefault(entry.mode, defaultdict(list))[group_key, visit_key].append(row)

    covariates = [
        Row(key=column, title=column, value=None, unit="", group=COVARIATE_HEADING)
        for column in covariate_columns
    ]
    summaries = []
    for mode, rows_by_key in sorted(rows_by_mode.items(), key=lambda item: item[0] != Mode.STATIC):
        strata = [
            Stratum(group=key[0][1], visit=key[1][1], rows=rows_by_key[key])
            for key in sorted(rows_by_key)
        ]
        measures = collect_measures(entry for entry in entries if entry.mode == mode).values()
        candidates = [*covariates, *(row for row in measures if is_compared_measure(row.key))]
        variables = [variable for row in candidates if (variable := _create_variable(row, strata))]
        summaries.append(ModeSummary(mode=mode, strata=strata, variables=variables))
    return summaries


def is_plotted(variable: Variable) -> bool:
    """Return whether the summary page plots ``variable``."""
    row = variable.row
    is_main = row.is_headline or row.group in (COVARIATE_HEADING, RowGroup.CUSTOM_STRUCTURES)
    is_fat = row.key in ("tongue_fat_v2", "dixon_tongue_fat_fraction")
    return (is_main or is_fat) and not variable.categories


def _create_variable(row: Row, strata: Sequence[Stratum]) -> Variable | None:
    values = {case_row[row.key] for stratum in strata for case_row in stratum.rows}
    present = [value for value in values if value is not None]
    if row.key.endswith(_CLASS_KEY_SUFFIX) or any(isinstance(value, str) for value in present):
        case_count = sum(len(stratum.rows) for stratum in strata)
        is_categorical = len(present) <= min(MAX_CATEGORY_COUNT, max(case_count - 1, 1))
        return Variable(row, sorted(present, key=str)) if is_categorical else None
    return Variable(row, [])


def _get_visit_keys(entries: Sequence[CaseEntry], visits: Sequence[str]) -> list[tuple[int, str]]:
    """Return the position and the label of each entry's visit. Dates become a subject's numbers."""
    index_by_visit = {visit: index for index, visit in enumerate([*visits, ""])}
    indices = [index_by_visit[normalize_label(entry.case.visit)] for entry in entries]
    if not all(map(is_date, visits)):
        labels: dict[int, str] = {}
        return [
            (index, labels.setdefault(index, entry.case.visit))
            for index, entry in zip(indices, entries, strict=True)
        ]
    subjects = [normalize_label(entry.case.metadata.get("subject", "")) for entry in entries]
    indices_by_subject = defaultdict(set)
    for subject, index in zip(subjects, indices, strict=True):
        indices_by_subject[subject].add(index)
    numbers = [
        sorted(indices_by_subject[subject]).index(index) + 1
        for subject, index in zip(subjects, indices, strict=True)
    ]
    return [
        (number, f"visit {number}") if entry.case.visit else (len(visits) + 1, "")
        for number, entry in zip(numbers, entries, strict=True)
    ]
