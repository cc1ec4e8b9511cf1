"""The columns of a cohort's tables of cases, and the data dictionary that describes them."""

from collections.abc import Iterable, Mapping, Sequence

from ..core.enums import Mode
from ..datasets.case import Case
from ..datasets.covariates import make_unique_header, parse_column
from ..measurement.rows import Row
from .entries import CaseEntry

#: Follows the header of a covariate if a column of ours has the same.
COVARIATE_SUFFIX = "_input"

#: The columns of ``cohort.csv`` before the covariates and the measures, and their meanings.
CASE_COLUMNS: Mapping[str, str] = {
    "case": "The case's name.",
    "status": "done or failed.",
    "message": "Why the case failed, was not reprocessed, or lacks a requested file.",
    "reviewed": "accepted, excluded, or empty. An excluded case keeps its measures.",
    "edited": "yes if a person or another program changed the results.",
    "flags": "The codes of the case's flags, separated by spaces.",
    "flagged_measures": "The measures that those flags affect.",
    "subject": "The person, from the input table or the BIDS name.",
    "study": "From the input table, or the BIDS session.",
    "group": "From the input table.",
    "scan": "The scan's path, or private if the input table names any case.",
    "series": "The number and the masked description of its series.",
    "folder": "The case's result directory.",
    "mode": "static, or the type of series.",
    "visit": "From the input table, or the BIDS session.",
}
#: The columns of ``cohort_long.csv``, and their meanings.
LONG_COLUMNS: Mapping[str, str] = {
    "case": CASE_COLUMNS["case"],
    "measure": "The measure's column in cohort.csv.",
    "value": "Its value, whatever its quality.",
    "unit": "The unit of value; empty for a ratio or a count.",
    "quality": "valid, lower_bound, suspect or not_measured.",
    "reasons": "The codes of the flags that affect it, separated by spaces.",
    "reviewed": CASE_COLUMNS["reviewed"],
}
DICTIONARY_COLUMNS = ("file", "column", "source", "title", "unit", "definition")

#: A row of one of a cohort's tables, by column.
type CohortRow = dict[str, str | float | None]


def collect_measures(entries: Iterable[CaseEntry]) -> dict[str, Row]:
    """Return one row for each measure of ``entries``, by key, in the order of the columns."""
    measures: dict[str, Row] = {}
    for entry in sorted(entries, key=lambda entry: entry.mode != Mode.STATIC):
        for row in entry.rows:
            measures.setdefault(row.key, row)
    return measures


def name_covariates(cases: Sequence[Case], measure_keys: Iterable[str]) -> dict[str, str]:
    """Return the input header of each covariate of ``cases``, by its column in ``cohort.csv``."""
    own_columns = {*CASE_COLUMNS, *measure_keys}
    headers = dict.fromkeys(header for case in cases for header in case.covariates)
    return {
        make_unique_header(header + COVARIATE_SUFFIX, {*own_columns, *headers})
        if header in own_columns
        else header: header
        for header in headers
    }


def parse_covariates(
    cases: Sequence[Case], header_by_column: Mapping[str, str]
) -> dict[str, CohortRow]:
    """Return the values of the covariates from ``name_covariates``, by directory and column."""
    rows: dict[str, CohortRow] = {case.directory_name: {} for case in cases}
    for column, header in header_by_column.items():
        values = parse_column([case.covariates.get(header, "") for case in cases])
        for case, value in zip(cases, values, strict=True):
            rows[case.directory_name][column] = value
    return rows


def describe_columns(file_name: str, definitions: Mapping[str, str]) -> list[CohortRow]:
    """Return the dictionary's rows for the fixed columns of ``file_name``."""
    return [
        _create_dictionary_row(file_name, column, "batch", column, "", definition)
        for column, definition in definitions.items()
    ]


def describe_covariates(file_name: str, header_by_column: Mapping[str, str]) -> list[CohortRow]:
    """Return the dictionary's rows for the covariates from ``name_covariates``."""
    definition = "Copied from the input table."
    return [
        _create_dictionary_row(file_name, column, "input table", header, "", definition)
        for column, header in header_by_column.items()
    ]


def describe_measures(file_name: str, measures: Iterable[Row]) -> list[CohortRow]:
    """Return the dictionary's rows for ``measures``, which are columns of ``file_name``."""
    return [
        _create_dictionary_row(file_name, row.key, "measure", row.title, row.unit, row.definition)
        for row in measures
    ]


def _create_dictionary_row(*cells: str) -> CohortRow:
    return dict(zip(DICTIONARY_COLUMNS, cells, strict=True))
