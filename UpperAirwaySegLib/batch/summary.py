"""A cohort as a whole, and its summary files: the tables and the pages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path

from ..datasets.case import METADATA_COLUMNS
from ..datasets.case_table import escape_cell
from ..datasets.covariates import is_number
from ..datasets.image_discovery import COHORT_MANIFEST_FILE, COHORT_TABLE_FILE
from ..datasets.privacy import HIDDEN_PATH_TEXT, PRIVATE_FILE
from ..errors import InputError
from ..io.ownership import BACKUP_PREFIX, OutputDirectory
from ..io.writers import write_csv
from ..measurement.quality import Quality
from ..measurement.rows import Row
from ..report.notebook import render_notebook_view
from . import case_columns
from .case_columns import CASE_COLUMNS, DICTIONARY_COLUMNS, LONG_COLUMNS, CohortRow
from .case_state import CaseStatus, ReviewStatus
from .changes import COHORT_CHANGE_COLUMNS, has_visits, iter_changes
from .entries import CaseEntry, read_entries
from .group_summary import SUMMARY_COLUMNS, ModeSummary, summarize_groups
from .manifest import (
    REVIEW_PAGE_FILE,
    SKIPPED_TABLE_FILE,
    SUMMARY_PAGE_FILE,
    Manifest,
    has_named_cases,
)
from .migration import PRIVATE_BACKUP_PREFIX, migrate_cohort
from .ranking import RankedCase, rank_cases
from .review_page import write_review_page
from .state_files import STATE_FORMAT
from .visits import sort_visits

LONG_TABLE_FILE = "cohort_long.csv"
SUMMARY_TABLE_FILE = "cohort_summary.csv"
CHANGES_FILE = "changes.csv"
DICTIONARY_FILE = "data_dictionary.csv"
#: The files that a batch writes beside the case directories.
COHORT_FILES = (
    COHORT_MANIFEST_FILE,
    COHORT_TABLE_FILE,
    LONG_TABLE_FILE,
    SUMMARY_TABLE_FILE,
    CHANGES_FILE,
    DICTIONARY_FILE,
    SKIPPED_TABLE_FILE,
    REVIEW_PAGE_FILE,
    SUMMARY_PAGE_FILE,
    PRIVATE_FILE,
)
MAX_LISTED_BACKUPS = 5
MAX_NOTEBOOK_CASES = 100

_SKIPPED_COLUMNS = {"path": "What was not processed or copied.", "reason": "Why."}


@dataclass(frozen=True, repr=False)
class Cohort:
    """A snapshot of a batch's output directory.

    Attributes
    ----------
    entries
        The cases of ``manifest`` that are done or have failed.
    """

    output_directory: Path
    manifest: Manifest
    entries: list[CaseEntry]

    @classmethod
    def read(cls, folder: str | Path) -> "Cohort":
        """Read the output directory ``folder``. Raise ``InputError`` if no batch wrote it."""
        manifest = Manifest.read(Path(folder))
        if manifest is None:
            raise InputError(
                f"{folder} holds no results of a batch. Provide a batch's output directory."
            )
        return cls.from_manifest(Path(folder), manifest)

    @classmethod
    def from_manifest(cls, output_directory: Path, manifest: Manifest) -> "Cohort":
        """Read the results of the cases in ``manifest`` from ``output_directory``."""
        return cls(output_directory, manifest, read_entries(output_directory, manifest.cases))

    def __repr__(self) -> str:
        return f"<Cohort: {self._format_case_counts().removesuffix('.')}>"

    def _repr_html_(self) -> str:
        rows = self.rows[:MAX_NOTEBOOK_CASES]
        headline_keys = [key for key, row in self._measures.items() if row.is_headline]
        columns = ["case", "status", "reviewed", "subject", "group", "visit"]
        columns += [*self._header_by_covariate, *headline_keys]
        columns = [name for name in columns if any(row[name] not in ("", None) for row in rows)]
        return render_notebook_view(
            self._format_case_counts(),
            columns,
            [[row[name] for name in columns] for row in rows],
            [f"The main columns of {len(rows)} of {len(self.entries)} rows; to_records() has all."],
        )

    @property
    def rows(self) -> list[CohortRow]:
        """The rows of ``cohort.csv``. Each has every column; a measure is None unless valid.

        A column of the input table holds numbers if all of its cells do, and otherwise text.
        """
        covariates = case_columns.parse_covariates(self.manifest.cases, self._header_by_covariate)
        empty_cells = dict.fromkeys(self._measures)
        is_path_hidden = has_named_cases(self.manifest.cases)
        return [
            {
                **_get_case_cells(entry, is_path_hidden=is_path_hidden),
                **covariates[entry.case.directory_name],
                **empty_cells,
                **{row.key: row.value for row in entry.rows if row.quality == Quality.VALID},
            }
            for entry in self.entries
        ]

    def to_records(self) -> list[CohortRow]:
        """Return ``rows``, as in ``pandas.DataFrame(cohort.to_records())``."""
        return self.rows

    @property
    def long_rows(self) -> list[CohortRow]:
        """The rows of ``cohort_long.csv``: each measure of each case, whatever its quality."""
        return list(self._iter_long_rows())

    @property
    def changes(self) -> list[CohortRow]:
        """The rows of ``changes.csv``. There are none without subjects and visits."""
        return list(iter_changes(self.output_directory, self.manifest.cases, self.entries))

    @property
    def group_summary(self) -> list[CohortRow]:
        """The rows of ``cohort_summary.csv``: the statistics of each measure, group and visit."""
        return [row for summary in self._mode_summaries for row in summary.iter_records()]

    @property
    def data_dictionary(self) -> list[CohortRow]:
        """The rows of ``data_dictionary.csv``: the unit and definition of each table's columns."""
        rows = [
            *case_columns.describe_columns(COHORT_TABLE_FILE, CASE_COLUMNS),
            *case_columns.describe_covariates(COHORT_TABLE_FILE, self._header_by_covariate),
            *case_columns.describe_measures(COHORT_TABLE_FILE, self._measures.values()),
            *case_columns.describe_columns(LONG_TABLE_FILE, LONG_COLUMNS),
            *case_columns.describe_columns(SUMMARY_TABLE_FILE, SUMMARY_COLUMNS),
            *case_columns.describe_columns(SKIPPED_TABLE_FILE, _SKIPPED_COLUMNS),
        ]
        if has_visits(self.manifest.cases):
            rows += case_columns.describe_columns(CHANGES_FILE, COHORT_CHANGE_COLUMNS)
        return rows

    def rank_cases(self) -> list[RankedCase]:
        """Return the cases in the order of ``review.html``: the most likely to be wrong first."""
        return list(self._ranked_cases)

    @property
    def failed(self) -> dict[str, str]:
        """The error message of each failed case, by case name."""
        return {
            entry.case.name: entry.message
            for entry in self.entries
            if entry.status == CaseStatus.FAILED
        }

    @property
    def skipped(self) -> list[list[str]]:
        """The rows of ``skipped.csv``: each skipped path, and the reason."""
        return [[str(path), reason] for path, reason in self.manifest.skipped]

    def summary(self) -> str:
        """Return the number of cases in each state and of skipped paths, and the newest backups."""
        sentences = [self._format_case_counts()]
        if self.manifest.skipped:
            sentences.append(f"{len(self.manifest.skipped)} skipped.")
        if backup_paths := self.find_backups()[:MAX_LISTED_BACKUPS]:
            names = [path.relative_to(self.output_directory).as_posix() for path in backup_paths]
            sentences.append(f"Files that may hold your edits were set aside: {', '.join(names)}.")
        return " ".join(sentences)

    def find_backups(self) -> list[Path]:
        """Return where edited files were moved instead of being replaced, the newest first."""
        patterns = (f"{BACKUP_PREFIX}*", f"*/{BACKUP_PREFIX}*", f"{PRIVATE_BACKUP_PREFIX}*")
        paths = [path for pattern in patterns for path in self.output_directory.glob(pattern)]
        return sorted(paths, key=lambda path: path.lstat().st_ctime_ns, reverse=True)

    def write_summary_files(self) -> None:
        """Replace the pages and the tables, and migrate a cohort of an earlier format.

        A file that was edited is moved to one of ``find_backups``.

        Raises
        ------
        OSError
            If a file cannot be replaced, as on Windows while a spreadsheet has it open.
        """
        output = OutputDirectory(self.output_directory)
        try:
            cohort = self
            if self.manifest.stored_format < STATE_FORMAT:
                cohort = Cohort.read(output.path)  # it may have been migrated since it was read
            if cohort.manifest.stored_format < STATE_FORMAT:
                manifest = migrate_cohort(output.path, cohort.manifest)
                cohort = Cohort.from_manifest(output.path, manifest)
            with output.stage([CHANGES_FILE], back_up_conflicts=True) as staging_directory:
                cohort._write_tables(staging_directory)
                cohort._write_pages(staging_directory)
        except PermissionError as error:
            raise OSError(
                f"{error.filename} cannot be replaced. Close it in other programs, and try again; "
                "no case is lost."
            ) from error

    @cached_property
    def _ranked_cases(self) -> list[RankedCase]:
        return rank_cases(self.entries)

    @cached_property
    def _measures(self) -> dict[str, Row]:
        return case_columns.collect_measures(self.entries)

    @cached_property
    def _header_by_covariate(self) -> dict[str, str]:
        return case_columns.name_covariates(self.manifest.cases, self._measures)

    @cached_property
    def _mode_summaries(self) -> list[ModeSummary]:
        visits = sort_visits(self.manifest.cases)
        return summarize_groups(self.entries, self.rows, list(self._header_by_covariate), visits)

    def _iter_long_rows(self) -> Iterator[CohortRow]:
        for entry in self.entries:
            for row in entry.rows:
                yield {
                    "case": entry.case.name,
                    "measure": row.key,
                    "value": row.value,
                    "unit": row.unit,
                    "quality": row.quality.value,
                    "reasons": row.flags_text,
                    "reviewed": entry.state.review_status.value,
                }

    def _write_tables(self, directory: Path) -> None:
        self._write_cohort_table(directory / COHORT_TABLE_FILE)
        _write_table(directory / LONG_TABLE_FILE, LONG_COLUMNS, self._iter_long_rows())
        _write_table(directory / SUMMARY_TABLE_FILE, SUMMARY_COLUMNS, self.group_summary)
        _write_table(directory / DICTIONARY_FILE, DICTIONARY_COLUMNS, self.data_dictionary)
        skipped_rows = (dict(zip(_SKIPPED_COLUMNS, row, strict=True)) for row in self.skipped)
        _write_table(directory / SKIPPED_TABLE_FILE, _SKIPPED_COLUMNS, skipped_rows)
        if has_visits(self.manifest.cases):
            changes = iter_changes(self.output_directory, self.manifest.cases, self.entries)
            _write_table(directory / CHANGES_FILE, COHORT_CHANGE_COLUMNS, changes)

    def _write_cohort_table(self, path: Path) -> None:
        """A covariate keeps its text, such as ``1.50``. A number's sign is not escaped."""
        header = [*CASE_COLUMNS, *self._header_by_covariate, *self._measures]
        lines: list[Iterable[object]] = [map(escape_cell, header)]
        for entry, row in zip(self.entries, self.rows, strict=True):
            cells = {column: escape_cell(value) for column, value in row.items()}
            for column, input_header in self._header_by_covariate.items():
                text = entry.case.covariates.get(input_header, "")
                cells[column] = text if is_number(text) else escape_cell(text)
            lines.append(cells.values())
        write_csv(path, lines)

    def _write_pages(self, directory: Path) -> None:
        from .summary_page import write_summary_page  # Slicer does not bundle markupsafe

        case_counts = self._format_case_counts()
        write_review_page(
            directory / REVIEW_PAGE_FILE,
            self.output_directory,
            self._ranked_cases,
            case_counts=case_counts,
            skipped=self.skipped,
            cohort_table_file=COHORT_TABLE_FILE,
            long_table_file=LONG_TABLE_FILE,
            skipped_table_file=SKIPPED_TABLE_FILE,
        )
        write_summary_page(
            directory / SUMMARY_PAGE_FILE,
            self._mode_summaries,
            case_counts=case_counts,
            unreviewed_count=self._count_cases_to_check(),
            summary_table_file=SUMMARY_TABLE_FILE,
            dictionary_file=DICTIONARY_FILE,
            review_page_file=REVIEW_PAGE_FILE,
        )

    def _count_cases_to_check(self) -> int:
        """Count the cases that are done and need a check, and that nobody has reviewed."""
        entries = [case.entry for case in self._ranked_cases if case.needs_check]
        return sum(entry.mode is not None and not entry.state.review_status for entry in entries)

    def _format_case_counts(self) -> str:
        case_count = len(self.manifest.cases)
        statuses = Counter(entry.status for entry in self.entries)
        review_statuses = Counter(entry.state.review_status for entry in self.entries)
        counts = {
            "done": statuses[CaseStatus.DONE],
            "to check": self._count_cases_to_check(),
            "failed": statuses[CaseStatus.FAILED],
            "waiting": case_count - len(self.entries),
            "accepted": review_statuses[ReviewStatus.ACCEPTED],
            "excluded": review_statuses[ReviewStatus.EXCLUDED],
        }
        details = ", ".join(f"{count} {name}" for name, count in counts.items() if count)
        noun = "case" if case_count == 1 else "cases"
        return f"{case_count} {noun}: {details}."


def _get_case_cells(entry: CaseEntry, *, is_path_hidden: bool) -> dict[str, str]:
    """Return the cells of ``CASE_COLUMNS``."""
    case = entry.case
    flagged_keys = [row.key for row in entry.rows if row.flag_codes and row.value is not None]
    return {
        "case": case.name,
        "status": entry.status.value,
        "message": entry.message,
        "reviewed": entry.state.review_status.value,
        "edited": "yes" if entry.state.is_edited else "",
        "flags": " ".join(entry.flag_codes),
        "flagged_measures": " ".join(flagged_keys),
        **{column: case.metadata.get(column, "") for column in METADATA_COLUMNS},
        "scan": HIDDEN_PATH_TEXT if is_path_hidden else case.scan.path,
        "series": case.scan.series_title,
        "folder": case.directory_name,
        "mode": "" if entry.mode is None else entry.mode.value,
        "visit": case.visit,
    }


def _write_table(path: Path, columns: Iterable[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write ``rows``, whose keys are ``columns`` in the same order."""
    write_csv(path, chain([columns], (map(escape_cell, row.values()) for row in rows)))
