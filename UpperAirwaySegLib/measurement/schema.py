"""The content of ``measurements.json``. ``docs/outputs.md`` defines that of a static scan.

At run time the measurements are plain dicts and lists of JSON types, which are never modified once
built. A value that could not be measured is None.
"""

import math
from collections.abc import Iterable
from typing import Literal, NotRequired, SupportsFloat, TypedDict

from ..core.anatomy import AirwayRegion
from ..core.flags import FlagDict
from ..core.head_pose import HeadPoseDict
from ..core.levels import LevelsDict
from .common_schema import LevelHeights, MeasurementProvenance, QualityEntry
from .dynamic_schema import DynamicMeasurements
from .protocol import ProtocolDict

MEASUREMENTS_FORMAT = 2
STORED_DECIMALS = 4
#: The decimals of lengths, areas and coordinates.
GEOMETRY_DECIMALS = 2
#: The positions at which the area is reported, in percent of the length from the hard palate.
LENGTH_PERCENTAGES = tuple(range(0, 101, 10))


class StructureVolume(TypedDict):
    """One structure's volume: None if it was not segmented, and zero if it is closed lumen."""

    volume_ml: float | None


class StaticClosure(TypedDict):
    """An interval of the centreline that no air crosses."""

    top_level_mm: float
    bottom_level_mm: float
    length_mm: float


class CustomStructureEntry(TypedDict):
    """A user's structure: its name as typed, and its volume and a voxel's centre unless empty."""

    title: str
    volume_ml: float | None
    point_ras: list[float] | None


class SectionGeometry(TypedDict):
    """A cross-section's plane, and where its diameters lie.

    The axes are unit vectors in the plane, to the right and anterior. Each list of segments has
    the start and the end of every run of lumen on the diameter's line, and is empty if closed.
    """

    point_ras: list[float]
    normal_ras: list[float]
    lateral_axis_ras: list[float]
    ap_axis_ras: list[float]
    ap_segments_ras: list[list[list[float]]]
    lateral_segments_ras: list[list[list[float]]]


class LengthFractionEntry(TypedDict):
    """The perpendicular cross-section at a percentage of the length from the hard palate."""

    percent: int
    area_mm2: float | None
    point_ras: list[float] | None


class NasopharynxMeasurements(TypedDict):
    """The nasopharynx's cross-sections. Their distances are negative, up to 0 at the palate."""

    length_mm: float | None
    mean_area_mm2: float | None
    min_area_mm2: float | None
    min_area_ap_mm: float | None
    min_area_lateral_mm: float | None
    min_section: SectionGeometry | None
    profile: "list[ProfileEntry] | None"


class CaliberMeasurements(TypedDict):
    """The length, and the mean and the narrowest section, of one or both measured regions."""

    length_mm: float | None
    min_area_mm2: float | None
    min_area_level_mm: float | None
    min_area_ap_mm: float | None
    min_area_lateral_mm: float | None
    closure_length_mm: float | None
    min_axial_area_mm2: float | None
    min_axial_area_level_mm: float | None
    min_area_point_ras: list[float] | None
    closures: list[StaticClosure] | None
    mean_area_mm2: float | None
    mean_axial_area_mm2: float | None
    min_area_below_palate_mm: float | None
    min_axial_area_ap_mm: float | None
    min_axial_area_lateral_mm: float | None
    #: Whether axial sections of other shapes are almost as narrow.
    is_axial_minimum_ambiguous: bool | None
    min_section: SectionGeometry | None
    min_axial_section: SectionGeometry | None


class AirwayMeasurements(CaliberMeasurements):
    """The lumen's volumes, and the calibre of both measured regions together and of each."""

    volume_ml: float | None
    pharynx_volume_ml: float | None
    oropharynx_volume_ml: float | None
    nasopharynx: NasopharynxMeasurements
    retropalatal: CaliberMeasurements
    retroglossal: CaliberMeasurements
    tenths: list[LengthFractionEntry]


class ProfileEntry(TypedDict):
    """One cross-section. ``part`` is a measured region, or ``airway`` for undivided lumen."""

    distance_mm: float
    level_mm: float
    area_mm2: float
    point_ras: list[float]
    part: str


class ProfileMeasurements(TypedDict):
    """The cross-sections from superior to inferior: orthogonal to the centreline, and axial."""

    perpendicular: list[ProfileEntry]
    axial: list[ProfileEntry]


class TongueFatMeasurements(TypedDict):
    """Bommineni's ratios and the estimated fat fractions, from an unenhanced T1-weighted scan."""

    v1: float | None
    v2: float | None
    estimated_fraction: float | None
    estimated_fraction_front: float | None
    estimated_fraction_base: float | None
    fat_volume_ml: float | None
    fat_to_muscle: float | None


class DixonMeasurements(TypedDict):
    """Signal fat fractions, from 0 to 1, and the fraction of the tongue that has signal."""

    tongue_fat_fraction: float
    tongue_front_fat_fraction: float | None
    tongue_base_fat_fraction: float | None
    tongue_fat_volume_ml: float
    tongue_coverage: float
    other_tongue_fat_fraction: float | None
    soft_palate_fat_fraction: float | None
    fat_pads_fat_fraction: float | None


class MeasurementSettings(TypedDict):
    """The options that affect static measurements."""

    fat_threshold: float | None
    planes: str


class StaticProvenance(MeasurementProvenance):
    """The provenance of static measurements."""

    settings: MeasurementSettings
    #: The scan's, and that of any Dixon images. A migrated result lacks both.
    protocol: NotRequired[ProtocolDict]
    dixon_protocol: NotRequired[ProtocolDict | None]


class StaticMeasurements(TypedDict):
    """The measurements of a static scan."""

    format: int
    mode: Literal["static"]
    confidence: float | None
    head_pose: HeadPoseDict
    levels_mm: LevelHeights
    #: The plane of each level that is in view. A migrated result lacks it.
    level_planes: NotRequired[LevelsDict]
    structures: dict[str, StructureVolume]
    custom_structures: dict[str, CustomStructureEntry]
    soft_tissue_volume_ml: float | None
    lateral_walls_volume_ml: float | None
    whole_tongue_volume_ml: float | None
    #: By ``DimensionKey``.
    dimensions: dict[str, float | None]
    #: The start and the end of each of those dimensions that is measured along a line.
    dimension_lines_ras: dict[str, list[list[float]]]
    airway: AirwayMeasurements
    tongue_fat: TongueFatMeasurements | None
    #: Only in a migrated result: ratios by an earlier definition, which no table shows.
    tongue_fat_format_1: NotRequired[dict[str, float | None] | None]
    dixon: DixonMeasurements | None
    profile: ProfileMeasurements | None
    quality: dict[str, QualityEntry]
    flags: list[FlagDict]
    provenance: StaticProvenance


#: ``measurements["mode"] == "static"`` narrows this union.
type Measurements = StaticMeasurements | DynamicMeasurements


def get_region_caliber(airway: AirwayMeasurements, region: AirwayRegion) -> CaliberMeasurements:
    """Return the entry of ``airway`` for ``region``, which is one of the ``MEASURED_REGIONS``."""
    if region == AirwayRegion.RETROPALATAL:
        return airway["retropalatal"]
    return airway["retroglossal"]


def round_geometry(value: SupportsFloat) -> float:
    """Return a length, an area or a coordinate as a Python float with ``GEOMETRY_DECIMALS``."""
    return round(float(value), GEOMETRY_DECIMALS) + 0.0  # adding zero converts -0.0 to 0.0


def round_point(point_ras: Iterable[float]) -> list[float]:
    """Return the coordinates of ``point_ras`` as by ``round_geometry``."""
    return [round_geometry(coordinate_mm) for coordinate_mm in point_ras]


def round_measurement(value: float | None) -> float | None:
    """Return ``value`` as a Python float with ``STORED_DECIMALS``, or None if it is None or NaN."""
    if value is None or math.isnan(value):
        return None
    return round(float(value), STORED_DECIMALS)
