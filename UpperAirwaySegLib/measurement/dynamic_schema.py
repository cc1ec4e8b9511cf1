"""The content of a series' ``measurements.json``, which ``docs/dynamic.md`` defines."""

from enum import StrEnum
from typing import Literal, NotRequired, TypedDict

from ..core.flags import FlagDict
from ..core.frame_sets import select_frames
from ..core.head_pose import HeadPoseDict
from ..core.levels import LevelsDict
from .common_schema import LevelHeights, MeasurementProvenance, QualityEntry


class CaliberState(StrEnum):
    """The state of one site in one frame."""

    OPEN = "open"
    NARROW = "narrow"
    #: There is some air, but too little for the pixels to distinguish narrow from closed.
    UNRESOLVED = "unresolved"
    CLOSED = "closed"


class MotionClass(StrEnum):
    """The behaviour of one site over a set of frames, in order of severity."""

    STEADILY_OPEN = "steadily_open"
    MOVING_OPEN = "moving_open"
    INTERMITTENTLY_CLOSED = "intermittently_closed"
    STEADILY_CLOSED = "steadily_closed"


class DynamicClosure(TypedDict):
    """A run of consecutive closed frames. ``frames`` is their count.

    The position and the length are those of the frame that has the longest contact.
    """

    start_frame: int
    frames: int
    start_s: float | None
    duration_s: float | None
    site: str | None
    position_mm: float | None
    length_mm: float | None


class CurveStatistics(TypedDict):
    """One curve's statistics over a set of frames. Only a calibre curve has the last four."""

    mean: float | None
    min: float | None
    max: float | None
    coefficient_of_variation: float | None
    collapsibility: float | None
    median: float | None
    robust_collapsibility: float | None
    closures: NotRequired[list[DynamicClosure] | None]
    closed_fraction: NotRequired[float | None]
    unresolved_fraction: NotRequired[float | None]
    motion_class: NotRequired[str | None]


class RangeMeasurements(TypedDict):
    """A named range: its frames, as text such as ``"0-99"``, and its statistics by curve."""

    frames: str
    curves: dict[str, CurveStatistics]


class SliceEntry(TypedDict):
    """One slice of an axial cine. ``part`` is the region that it crosses, if any."""

    curve: str
    height_mm: float
    part: str | None
    position_mm: float | None


class CaliberMapEntry(TypedDict):
    """The gap or area in each frame (outer list) at each distance below the hard palate."""

    positions_mm: list[float]
    calibers: list[list[float | None]]


#: One frame: ``frame`` (an int), ``time_s``, each curve's value by key, ``excluded`` (a bool), and
#: then each calibre's state (text) and other per-frame values. The keys depend on the mode and the
#: slice count, so this cannot be a ``TypedDict``.
type FrameEntry = dict[str, float | str | None]
#: The two ends of a gap, of a minimum area seen from the side, or of a contact; None if unknown.
type GapLine = list[list[float]] | None
type DynamicModeName = Literal["sagittal-cine", "axial-cine", "dynamic-3d"]


class DynamicMeasurements(TypedDict):
    """The measurements of a series. Only an axial cine has ``slices``.

    ``gap_lines_ras`` holds each frame's line by curve key. An axial cine has none, and a migrated
    result lacks ``level_planes``.
    """

    format: int
    mode: DynamicModeName
    confidence: float | None
    head_pose: HeadPoseDict
    levels_mm: LevelHeights
    level_planes: NotRequired[LevelsDict]
    slices: NotRequired[list[SliceEntry]]
    curves: dict[str, CurveStatistics]
    ranges: dict[str, RangeMeasurements]
    excluded_frames: str
    uncertain_frames: str
    frames: list[FrameEntry]
    caliber_map: CaliberMapEntry | None
    gap_lines_ras: dict[str, list[GapLine]]
    quality: dict[str, QualityEntry]
    flags: list[FlagDict]
    provenance: MeasurementProvenance


def get_state_key(curve_key: str) -> str:
    """Return the key of a calibre's state in a frame: ``"area_mm2"`` gives ``"area_state"``."""
    return f"{curve_key.rpartition('_')[0]}_state"


def get_position_key(curve_key: str) -> str:
    """Return the key, in a frame, of the position at which ``curve_key`` was measured."""
    return f"{curve_key.rpartition('_')[0]}_position_mm"


def get_frame_values(measurements: DynamicMeasurements, key: str) -> list[float | None]:
    """Return the number ``key`` of each frame of ``measurements``, or None where there is none."""
    values = (frame.get(key) for frame in measurements["frames"])
    return [None if isinstance(value, str) else value for value in values]


def get_caliber_keys(measurements: DynamicMeasurements) -> list[str]:
    """Return the keys of the curves in ``measurements`` that are zero at a closure."""
    return [key for key, statistics in measurements["curves"].items() if "closures" in statistics]


def find_extreme_frame(
    measurements: DynamicMeasurements,
    curve_key: str,
    *,
    is_maximum: bool,
    range_name: str | None = None,
) -> int | None:
    """Return a frame at the extremum of a curve's statistics, or None if there is none.

    That is the middle of the longest closure, or else the first such frame that is not excluded.

    Parameters
    ----------
    measurements, curve_key, is_maximum
        The curve, and which of its extrema.
    range_name
        The named range to search, or None for all frames.
    """
    values = get_frame_values(measurements, curve_key)
    is_selected = ~select_frames(measurements["excluded_frames"], len(values))
    curves = measurements["curves"]
    if range_name is not None:
        curves = measurements["ranges"][range_name]["curves"]
        is_selected &= select_frames(measurements["ranges"][range_name]["frames"], len(values))
    if curve_key not in curves:
        return None
    extremum = curves[curve_key]["max"] if is_maximum else curves[curve_key]["min"]
    if extremum is None:
        return None
    if extremum == 0 and (closures := curves[curve_key].get("closures")):
        longest = max(closures, key=lambda closure: closure["frames"])
        return longest["start_frame"] + (longest["frames"] - 1) // 2
    return min(
        (index for index, value in enumerate(values) if value is not None and is_selected[index]),
        key=lambda index: abs((values[index] or 0) - extremum),
    )
