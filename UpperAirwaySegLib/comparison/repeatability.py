"""The repeatability limits of static measures, which ``Training/repeatability.py`` writes."""

import csv
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

LIMITS_PATH = Path(__file__).with_name("repeatability.csv")

#: A height in the scanner depends on the table's position, and ``confidence`` is not anatomy.
_UNCOMPARED_PATTERN = re.compile(r"_level_mm$|^confidence$")
#: Angles, positions and classes, whose zero is a convention.
_INTERVAL_SCALE_SUFFIXES = ("_deg", "_below_palate_mm", "_position_mm", "_motion_class")


@cache
def read_limits_percent() -> Mapping[str, float]:
    """Return the limit of each measure that has one, in percent of its value, by row key."""
    with LIMITS_PATH.open(encoding="utf-8", newline="") as file:
        return {
            row["measure"]: float(row["limit_percent"])
            for row in csv.DictReader(file)
            if row["limit_percent"]
        }


def is_compared_measure(key: str) -> bool:
    """Return whether the row ``key`` has the same meaning at another visit."""
    return not _UNCOMPARED_PATTERN.search(key)


def has_relative_change(key: str) -> bool:
    """Return whether a change of the row ``key`` can be stated in percent."""
    return is_compared_measure(key) and not key.endswith(_INTERVAL_SCALE_SUFFIXES)
