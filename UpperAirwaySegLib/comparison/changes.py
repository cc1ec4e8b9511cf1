"""The change of each measure between two visits. It needs their measurements, and no image."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from ..measurement.quality import Quality
from ..measurement.rows import Row
from ..measurement.schema import Measurements, round_measurement
from ..measurement.tables import get_rows
from .comparability import describe_measure_mismatch, describe_result_mismatch
from .repeatability import has_relative_change, is_compared_measure, read_limits_percent

PERCENT_DECIMALS = 2

#: The columns of ``changes.csv`` in order, and their meanings.
CHANGE_COLUMNS: Mapping[str, str] = {
    "measure": "The measure's name, as in measurements.csv.",
    "before": "Its value at the earlier visit; empty unless it is valid.",
    "after": "Its value at the later visit; empty unless it is valid.",
    "change": "after - before; empty unless both are valid and comparable.",
    "percent_change": "The change in percent of before; empty for an angle, a position or zero.",
    "repeatability_limit": "The largest change that is taken as noise, in the measure's unit; "
    "empty if none was measured.",
    "exceeds_limit": "Whether the absolute change is over that limit.",
    "unit": "The unit of before, after, change and repeatability_limit.",
    "repeatability_limit_percent": "The limit in percent of before, or of after if before is zero.",
    "before_quality": "The measure's quality at the earlier visit.",
    "after_quality": "The measure's quality at the later visit.",
    "reason": "Why there is no change.",
}
VISIT_TITLES = ("Before", "After")
#: The headings of ``Change.cells``.
CHANGE_HEADINGS = ("Measure", "Unit", *VISIT_TITLES, "Change", "%", "Limit", "Assessment")

type ChangeRecord = dict[str, str | float | bool | None]


@dataclass(frozen=True, kw_only=True)
class Change:
    """One measure at two visits. ``CHANGE_COLUMNS`` defines the attributes that are not listed.

    Attributes
    ----------
    before_row, after_row
        The measure at each visit, whatever its quality.
    """

    before_row: Row
    after_row: Row
    reason: str = ""
    repeatability_limit_percent: float | None = None

    @property
    def key(self) -> str:
        """The ``measure`` column."""
        return self.before_row.key

    @property
    def title(self) -> str:
        """The measure's display name."""
        return self.before_row.title

    @property
    def unit(self) -> str:
        """The measure's display unit."""
        return self.before_row.unit

    @property
    def before(self) -> float | None:
        """The earlier value, if it is valid."""
        return _get_valid_value(self.before_row)

    @property
    def after(self) -> float | None:
        """The later value, if it is valid."""
        return _get_valid_value(self.after_row)

    @property
    def change(self) -> float | None:
        """``after`` minus ``before``, or None if there is a ``reason``."""
        if self.reason or self.before is None or self.after is None:
            return None
        difference = self.after - self.before
        return difference if isinstance(difference, int) else round_measurement(difference)

    @property
    def percent_change(self) -> float | None:
        """The change in percent of ``before``."""
        if self.change is None or not self.before or not has_relative_change(self.key):
            return None
        return round(100 * self.change / self.before, PERCENT_DECIMALS)

    @property
    def repeatability_limit(self) -> float | None:
        """The limit in ``unit``, if there is a change."""
        if self.change is None or self.repeatability_limit_percent is None:
            return None
        reference = self.before or self.after or 0
        return round_measurement(abs(reference) * self.repeatability_limit_percent / 100)

    @property
    def exceeds_limit(self) -> bool | None:
        """Whether the absolute change is over the limit, or None without either."""
        if self.change is None or self.repeatability_limit is None:
            return None
        return abs(self.change) > self.repeatability_limit

    @property
    def assessment(self) -> str:
        """``exceeds_limit`` in words, or the ``reason``."""
        if self.reason:
            return f"Not compared: {self.reason}"
        if self.exceeds_limit is None:
            return "No measured limit"
        return "Exceeds the limit" if self.exceeds_limit else "Within the limit"

    @property
    def cells(self) -> tuple[str, ...]:
        """The display text under ``CHANGE_HEADINGS``. A value that is not valid is marked."""
        return (
            self.title,
            self.unit,
            self.before_row.qualified_text,
            self.after_row.qualified_text,
            self.change_text,
            "" if self.percent_change is None else _add_sign(f"{self.percent_change:.1f}"),
            self.limit_text,
            self.assessment,
        )

    @property
    def change_text(self) -> str:
        """The signed change at the display precision of its unit, or an empty string."""
        if self.change is None:
            return ""
        return _add_sign(replace(self.before_row, value=self.change).value_text)

    @property
    def limit_text(self) -> str:
        """The limit at the display precision of its unit and in percent, or an empty string."""
        if self.repeatability_limit is None:
            return ""
        text = replace(self.before_row, value=self.repeatability_limit).value_text
        return f"\u00b1{text} ({self.repeatability_limit_percent:g}%)"

    def to_record(self) -> ChangeRecord:
        """Return the row of ``changes.csv``."""
        return {
            "measure": self.key,
            "before": self.before,
            "after": self.after,
            "change": self.change,
            "percent_change": self.percent_change,
            "repeatability_limit": self.repeatability_limit,
            "exceeds_limit": self.exceeds_limit,
            "unit": self.unit,
            "repeatability_limit_percent": self.repeatability_limit_percent,
            "before_quality": self.before_row.quality.value,
            "after_quality": self.after_row.quality.value,
            "reason": self.reason,
        }


def compare_measurements(
    before: Measurements,
    after: Measurements,
    *,
    before_rows: Iterable[Row] | None = None,
    after_rows: Iterable[Row] | None = None,
) -> list[Change]:
    """Compare two visits of one person.

    Parameters
    ----------
    before, after
        The content of each visit's ``measurements.json``, in the current format.
    before_rows, after_rows
        Their rows, if the caller has added flags to them.

    Returns
    -------
    A change for each measure of either visit, except the heights in the scanner and the confidence.
    """
    earlier = {row.key: row for row in (get_rows(before) if before_rows is None else before_rows)}
    later = {row.key: row for row in (get_rows(after) if after_rows is None else after_rows)}
    result_mismatch = describe_result_mismatch(before, after)
    limits_percent = read_limits_percent() if before["mode"] == "static" else {}
    changes = []
    for key, row in (earlier | later).items():
        if not is_compared_measure(key):
            continue
        absent_row = replace(row, value=None, flag_codes=())
        before_row, after_row = earlier.get(key, absent_row), later.get(key, absent_row)
        reason = (
            result_mismatch
            or _describe_qualities(before_row, after_row)
            or describe_measure_mismatch(key, before, after)
        )
        changes.append(
            Change(
                before_row=before_row,
                after_row=after_row,
                reason=reason,
                repeatability_limit_percent=limits_percent.get(key),
            )
        )
    return changes


def _get_valid_value(row: Row) -> float | None:
    return row.value if row.quality == Quality.VALID else None


def _describe_qualities(before_row: Row, after_row: Row) -> str:
    """Return the qualities other than valid with their flags, or an empty string."""
    before_text, after_text = (_describe_quality(row) for row in (before_row, after_row))
    if before_text == after_text:
        return f"{before_text} at both visits" if before_text else ""
    texts = ((before_text, "before"), (after_text, "after"))
    return "; ".join(f"{text} {visit}" for text, visit in texts if text)


def _describe_quality(row: Row) -> str:
    if row.quality == Quality.VALID:
        return ""
    codes = f" ({', '.join(row.flag_codes)})" if row.flag_codes else ""
    return f"{row.quality}{codes}".replace("_", " ")


def _add_sign(number_text: str) -> str:
    """Prefix a positive number with a plus, and remove the minus of one that rounds to zero."""
    if float(number_text) == 0:
        return number_text.removeprefix("-")
    return number_text if number_text.startswith("-") else f"+{number_text}"
