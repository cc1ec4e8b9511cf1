"""The parts of ``measurements.json`` that static scans and series share."""

from typing import TypedDict

from ..core.levels import LevelsDict
from ..core.provenance import ProvenanceDict

#: The S coordinate at which each level crosses the airway, by level name.
type LevelHeights = dict[str, float | None]


class QualityEntry(TypedDict):
    """A measurement's ``Quality``, and the codes of the flags that apply to it."""

    quality: str
    flags: list[str]


class MeasurementProvenance(ProvenanceDict):
    """The prediction's provenance, with the product's version and the user's levels."""

    version: str
    levels_set_by_user: LevelsDict
