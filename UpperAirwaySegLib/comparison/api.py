"""``compare`` and the ``Comparison`` that it returns."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ..core.anatomy import LEVELS, format_title
from ..core.enums import Mode
from ..errors import InputError, OutputConflictError
from ..io.ownership import OutputDirectory
from ..io.writers import write_csv
from ..measurement.schema import Measurements
from ..pipeline.results import Result, SeriesResult
from ..pipeline.saved_results import load_result
from ..report.notebook import render_notebook_view
from .alignment import SkullAlignment
from .changes import CHANGE_COLUMNS, CHANGE_HEADINGS, Change, ChangeRecord, compare_measurements
from .comparability import describe_result_mismatch, has_other_pose_source

CHANGES_FILE = "changes.csv"
PAGE_FILE = "comparison.html"
#: A larger difference in an angle of the head gets a note. It is a prompt, not a measured limit.
MAX_UNNOTED_POSE_CHANGE_DEG = 5.0

#: A result, or its directory.
type ResultInput = str | Path | Result | SeriesResult


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison:
    """The results ``before`` and ``after`` of one person, and the ``changes`` between them.

    Attributes
    ----------
    alignment
        None for series.
    """

    before: Result | SeriesResult
    after: Result | SeriesResult
    changes: list[Change]
    alignment: SkullAlignment | None

    @property
    def finding(self) -> str:
        """One sentence that counts the changes."""
        compared = [change for change in self.changes if change.change is not None]
        verdicts = [change.exceeds_limit for change in compared if change.exceeds_limit is not None]
        if not compared:
            mismatch = describe_result_mismatch(self.before.measurements, self.after.measurements)
            return f"No measure can be compared: {mismatch or 'none is valid at both visits'}."
        if not verdicts:
            return f"Measures compared: {len(compared)}. None has a measured repeatability limit."
        return (
            f"{sum(verdicts) or 'None'} of the {len(verdicts)} measures with a repeatability limit "
            "changed by more than that limit."
        )

    @property
    def notes(self) -> list[str]:
        """The differences between the visits, other than anatomy, that may explain a change."""
        before, after = self.before.measurements, self.after.measurements
        notes = [
            f"{change.title} differs by {abs(change.change):.0f}\u00b0. If the neck moved with the "
            "head, that alone changes the airway."
            for change in self.changes
            if change.key.endswith("_deg") and change.change is not None
            if abs(change.change) > MAX_UNNOTED_POSE_CHANGE_DEG
        ]
        if has_other_pose_source(before, after):
            notes.append(
                "The head's frame rests on the skull at one visit and on the pharynx at the other, "
                "so the planes that divide the airway may be tilted differently."
            )
        if _get_label_origin(before) != _get_label_origin(after):
            notes.append(
                "The visits were not labelled in the same way: by other networks, by a person, "
                "or with edits at only one visit."
            )
        first, second = (visit["provenance"]["levels_set_by_user"] for visit in (before, after))
        notes += [
            f"The {format_title(level).lower()} level was set by the user at only one visit."
            for level in LEVELS
            if (level in first) != (level in second)
        ]
        return notes

    def to_records(self) -> list[ChangeRecord]:
        """Return the rows of ``changes.csv`` as dicts, as ``pandas.DataFrame`` takes them."""
        return [change.to_record() for change in self.changes]

    def get_displayed_changes(self) -> list[Change]:
        """Return the changes of the measures that have a value at either visit."""
        return [
            change
            for change in self.changes
            if change.before_row.value is not None or change.after_row.value is not None
        ]

    def summary(self) -> str:
        """Return the changes, the finding and the notes as aligned plain text."""
        rows = [CHANGE_HEADINGS, *(change.cells for change in self.get_displayed_changes())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                [title.ljust(widths[0]), unit.ljust(widths[1])]
                + [*map(str.rjust, numbers, widths[2:]), assessment]
            )
            for title, unit, *numbers, assessment in rows
        ]
        return "\n".join([*lines, self.finding, *(f"! {note}" for note in self.notes)])

    def save(self, folder: str | Path, *, title: str | None = None) -> None:
        """Write ``changes.csv`` and ``comparison.html``.

        Parameters
        ----------
        folder
            The output directory, which is created if needed.
        title
            The heading of the page, which otherwise identifies nobody.

        Raises
        ------
        InputError
            If the directory is not writable, or writing would replace an edit, a user's file or
            a batch's table.
        """
        from .page import write_comparison_page  # Slicer does not bundle jinja2

        output, names = OutputDirectory(Path(folder)), (PAGE_FILE, CHANGES_FILE)
        if output.read_checksums().keys() & names == {CHANGES_FILE}:
            raise OutputConflictError(
                f"{folder} holds a batch, which has its own {CHANGES_FILE}. Choose another output."
            )
        output.check_replaceable(names)
        with output.stage(names) as staging_directory:
            records = (record.values() for record in self.to_records())
            write_csv(staging_directory / CHANGES_FILE, [CHANGE_COLUMNS, *records])
            write_comparison_page(
                staging_directory / PAGE_FILE,
                (self.before, self.after),
                self.get_displayed_changes(),
                self.alignment,
                title=title,
                finding=self.finding,
                notes=self.notes,
            )

    def __repr__(self) -> str:
        compared_count = sum(change.change is not None for change in self.changes)
        exceeding_count = sum(bool(change.exceeds_limit) for change in self.changes)
        return (
            f"<Comparison: {self.before.mode}, {compared_count} of {len(self.changes)} measures "
            f"compared, {exceeding_count} over the limit>"
        )

    def _repr_html_(self) -> str:
        rows = [change.cells for change in self.get_displayed_changes()]
        return render_notebook_view(self.finding, CHANGE_HEADINGS, rows, self.notes)


def compare(before: ResultInput, after: ResultInput) -> Comparison:
    """Compare two visits of one person. No network runs.

    Parameters
    ----------
    before, after
        Each is a result, or a directory as for ``load_result``.

    Raises
    ------
    InputError
        If a result cannot be read, or the two have different modes.
    """
    first, second = _resolve_result(before, "before"), _resolve_result(after, "after")
    check_equal_modes(first.mode, second.mode)
    alignment = None
    if isinstance(first, Result) and isinstance(second, Result):
        alignment = SkullAlignment.from_results(first, second)
    changes = compare_measurements(first.measurements, second.measurements)
    return Comparison(before=first, after=second, changes=changes, alignment=alignment)


def check_equal_modes(before_mode: Mode, after_mode: Mode) -> None:
    """Raise ``InputError`` if ``before_mode`` and ``after_mode`` differ."""
    if before_mode != after_mode:
        raise InputError(
            f"The modes differ ({before_mode} before, {after_mode} after), so no measure is the "
            "same quantity. Compare two results of one mode."
        )


def _resolve_result(source: ResultInput, parameter_name: str) -> Result | SeriesResult:
    if isinstance(source, str | PathLike):
        return load_result(source)
    if not isinstance(source, Result | SeriesResult):
        raise InputError(
            f"{parameter_name} is of type {type(source).__name__}. "
            "Provide a result, or the directory of a saved one."
        )
    return source


def _get_label_origin(measurements: Measurements) -> tuple[object, bool]:
    provenance = measurements["provenance"]
    return provenance.get("models"), provenance.get("edited", False)
