"""The measurements as table rows, which the CSV files, the report, the CLI and Slicer share."""

from ..core.flags import FlagKind
from .common_schema import QualityEntry
from .definitions import CALIBER_DESCRIPTIONS
from .dynamic_tables import get_dynamic_rows
from .rows import QUALITY_PREFIXES, Row
from .schema import Measurements
from .static_tables import get_grouped_rows

__all__ = [
    "CALIBER_TITLES",
    "format_summary",
    "get_grouped_rows",
    "get_rows",
    "serialize_qualities",
]

#: The calibre rows of the airway and of each measured region, in order.
CALIBER_TITLES = {key: description.title for key, description in CALIBER_DESCRIPTIONS.items()}


def get_rows(measurements: Measurements) -> list[Row]:
    """Return the rows of ``measurements``. Static ones differ only in the custom structures."""
    if measurements["mode"] == "static":
        return [row for rows in get_grouped_rows(measurements).values() for row in rows]
    return get_dynamic_rows(measurements)


def serialize_qualities(measurements: Measurements) -> dict[str, QualityEntry]:
    """Return the quality of each row of ``measurements``, by its key."""
    return {
        row.key: {"quality": row.quality.value, "flags": list(row.flag_codes)}
        for row in get_rows(measurements)
    }


def format_summary(measurements: Measurements) -> str:
    """Return the rows and the flag messages of ``measurements`` as aligned plain text."""
    lines = []
    if measurements["mode"] != "static":
        lines.append(f"{measurements['mode']}, {len(measurements['frames'])} frames")
    rows = get_rows(measurements)
    title_width = max(len(row.title) for row in rows) + 2
    for row in rows:
        unit = "" if row.value is None else row.unit
        line = f"{row.title:<{title_width}}{row.value_text:>8} {unit:<3}"
        if row.quality in QUALITY_PREFIXES:
            line += f"  {row.quality.replace('_', ' ')}"
        lines.append(line.rstrip())
    for kind, prefix in ((FlagKind.COVERAGE, "Note:"), (FlagKind.CHECK, "!")):
        flags = [flag for flag in measurements["flags"] if flag["kind"] == kind]
        lines += dict.fromkeys(f"{prefix} {flag['message']}" for flag in flags)
    return "\n".join(lines)
