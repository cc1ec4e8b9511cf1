"""One measurement as a table row, and the rows and flags that scans and series share."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from ..core.anatomy import LEVEL_DESCRIPTIONS, SUPERIOR_LEVEL_DESCRIPTIONS, Boundary, format_title
from ..core.enums import Mode
from ..core.flags import FlagCode
from .quality import Quality, assess_quality, is_flag_on
from .schema import Measurements

_UNIT_BY_KEY_SUFFIX = {"mm": "mm", "mm2": "mm\u00b2", "ml": "mL"}
_DECIMALS_BY_UNIT = {"": 3, "s": 2}
_DEFAULT_DECIMALS = 1
QUALITY_PREFIXES = {Quality.LOWER_BOUND: "\u2265 ", Quality.SUSPECT: "? "}


class RowGroup(StrEnum):
    """The headings of a static scan's rows, in order."""

    VOLUMES = "Volumes"
    CUSTOM_STRUCTURES = "Custom structures"
    AIRWAY = "Airway"
    NASOPHARYNX = "Nasopharynx"
    RETROPALATAL = "Retropalatal airway"
    RETROGLOSSAL = "Retroglossal airway"
    TENTHS = "Area along the airway"
    DIMENSIONS = "Tissue dimensions"
    TONGUE_FAT = "Tongue fat"
    LEVELS = "Levels"
    HEAD_POSE = "Head pose"
    QUALITY = "Quality"


@dataclass(frozen=True, kw_only=True)
class Row:
    """One measurement.

    Attributes
    ----------
    key
        Its stable name in the CSV files, which ends in its unit.
    title, unit
        Display text. A ratio or a count has an empty unit.
    value
        None if it could not be measured. A count is an int.
    flag_codes
        The ``FlagCode`` values that apply to it.
    is_additive
        Whether it can only grow with more of the anatomy in view, as a volume or a length does.
    structure
        The standard structure that it describes, if there is exactly one.
    point_ras, line_ras
        Where it was measured: a point to go to, and the two ends of a dimension's line.
    group, definition
        Its heading in a table, and one sentence that defines it.
    is_headline
        Whether a summary shows it first, if it is valid.
    """

    key: str
    title: str
    value: float | None
    unit: str
    flag_codes: tuple[str, ...] = ()
    is_additive: bool = False
    structure: str | None = None
    point_ras: list[float] | None = None
    line_ras: list[list[float]] | None = None
    group: str = ""
    definition: str = ""
    is_headline: bool = False

    @property
    def quality(self) -> Quality:
        """Whether the value can be used."""
        return assess_quality(self.value, self.flag_codes, is_additive=self.is_additive)

    @property
    def qualified_text(self) -> str:
        """``value_text``, marked if the value is a lower bound or is suspect."""
        return QUALITY_PREFIXES.get(self.quality, "") + self.value_text

    @property
    def value_text(self) -> str:
        """The value at the display precision of its unit, or ``not measured``."""
        if self.value is None:
            return "not measured"
        if isinstance(self.value, int):
            return str(self.value)
        return f"{self.value:z.{_DECIMALS_BY_UNIT.get(self.unit, _DEFAULT_DECIMALS)}f}"

    @property
    def flags_text(self) -> str:
        """The flag codes separated by spaces, as in ``measurements.csv``."""
        return " ".join(self.flag_codes)


def get_level_rows(measurements: Measurements) -> list[Row]:
    """Return a row for the height of each level in ``measurements``."""
    codes_by_level = {flag.get("level"): (flag["code"],) for flag in measurements["flags"]}
    return [
        Row(
            key=f"{level}_level_mm",
            title=f"{format_title(level)} level",
            group=RowGroup.LEVELS.value,
            definition=_define_level(Boundary(level), measurements["mode"]),
            value=height_mm,
            unit="mm",
            flag_codes=codes_by_level.get(level, ()) + get_confidence_codes(measurements),
        )
        for level, height_mm in measurements["levels_mm"].items()
    ]


def _define_level(level: Boundary, mode: str) -> str:
    landmark = LEVEL_DESCRIPTIONS[level]
    if level == Boundary.SUPERIOR:
        landmark = SUPERIOR_LEVEL_DESCRIPTIONS.get(Mode(mode), landmark)
    return f"The scanner's S coordinate of the level that is proposed at {landmark}."


def get_unit(key: str) -> str:
    """Return the display unit of a ``key`` that ends in ``_mm``, ``_mm2`` or ``_ml``."""
    return _UNIT_BY_KEY_SUFFIX[key.rpartition("_")[2]]


def get_flag_codes(
    measurements: Measurements, subjects: Collection[str], excluded: Collection[FlagCode] = ()
) -> tuple[str, ...]:
    """Return the distinct codes that flag any structure or curve in ``subjects``, in order."""
    codes = (flag["code"] for flag in measurements["flags"] if is_flag_on(flag, subjects))
    excluded_codes = {*excluded, FlagCode.AMBIGUOUS_MINIMUM}
    return tuple(code for code in dict.fromkeys(codes) if code not in excluded_codes)


def get_confidence_codes(measurements: Measurements) -> tuple[str, ...]:
    """Return ``low_confidence`` if it is flagged, since the landmarks may then be wrong too."""
    if any(flag["code"] == FlagCode.LOW_CONFIDENCE for flag in measurements["flags"]):
        return (FlagCode.LOW_CONFIDENCE.value,)
    return ()
