"""The conditions under which two valid values of one measure are not the same quantity."""

import math

import numpy as np

from ..core.enums import PlaneOrientation
from ..core.flags import FlagCode
from ..core.frame_sets import select_frames
from ..core.head_pose import PoseSource
from ..measurement.dimensions import DimensionKey
from ..measurement.dynamic_schema import DynamicMeasurements, SliceEntry
from ..measurement.protocol import find_protocol_differences
from ..measurement.schema import Measurements, StaticMeasurements
from ..measurement.tongue_fat.measures import DEFAULT_FAT_THRESHOLD

#: V2 varies inversely with the ratio of fat to muscle, which differs by 2.6% in a rescan. A larger
#: relative difference than this is taken as another protocol, whatever the attributes state.
MAX_CONTRAST_DIFFERENCE = 0.15
#: Counts and total durations are compared only if the recordings differ by at most this fraction.
MAX_DURATION_DIFFERENCE = 0.1
#: Two axial slices show the same site if they are within about one slice thickness.
MAX_SLICE_OFFSET_MM = 5.0

#: The versions that wrote format 1. A migrated axial cine has no other trace of its format.
_FORMAT_1_VERSION_PREFIX = "0.1."
_T1_FAT_PREFIX = "tongue_fat_"
_DIXON_PREFIX = "dixon_"
_POSE_PREFIX = "head_"
_THRESHOLD_KEYS = ("tongue_fat_v1", "tongue_fat_v2")
#: The rows of the structures that no level cuts.
_UNCUT_PREFIXES = (
    "custom_",
    "epiglottis_",
    "fat_pads_",
    _POSE_PREFIX,
    "mandible_",
    "other_tongue_",
    "soft_palate_",
    "tongue_",
    "whole_tongue_",
)
_CUMULATIVE_SUFFIXES = ("_closures", "_closed_s")


def describe_result_mismatch(before: Measurements, after: Measurements) -> str:
    """Return why no measure of ``before`` can be compared with ``after``, or an empty string."""
    if before["mode"] != after["mode"]:
        return f"the modes differ ({before['mode']} and {after['mode']})"
    is_format_1 = [
        measurements["provenance"]["version"].startswith(_FORMAT_1_VERSION_PREFIX)
        or any(flag["code"] == FlagCode.OUTDATED_RESULT for flag in measurements["flags"])
        for measurements in (before, after)
    ]
    if any(is_format_1) and (before["mode"] == "static" or not all(is_format_1)):
        return "an earlier version measured a visit by other definitions; segment it again"
    return ""


def describe_measure_mismatch(key: str, before: Measurements, after: Measurements) -> str:
    """Return why the row ``key`` is another quantity in ``after``, or an empty string."""
    if before["mode"] == "static" and after["mode"] == "static":
        if key.startswith(_T1_FAT_PREFIX):
            return _describe_t1_fat_mismatch(key, before, after)
        if key.startswith(_DIXON_PREFIX):
            return _describe_protocol_mismatch(before, after, is_dixon=True)
        return _describe_plane_mismatch(key, before, after)
    if before["mode"] != "static" and after["mode"] != "static":
        return _describe_series_mismatch(key, before, after)
    return describe_result_mismatch(before, after)


def has_head_pose(measurements: StaticMeasurements) -> bool:
    """Return whether the head's frame of ``measurements`` was estimated."""
    return measurements["head_pose"]["source"] != PoseSource.SCANNER


def has_other_pose_source(before: Measurements, after: Measurements) -> bool:
    """Return whether one head's frame rests on the skull, and the other's on the pharynx."""
    sources = {before["head_pose"]["source"], after["head_pose"]["source"]}
    return len(sources - {PoseSource.SCANNER}) > 1


def _describe_t1_fat_mismatch(
    key: str, before: StaticMeasurements, after: StaticMeasurements
) -> str:
    if mismatch := _describe_protocol_mismatch(before, after, is_dixon=False):
        return mismatch
    first, second = (
        (measurements["tongue_fat"]["fat_to_muscle"] or 0) if measurements["tongue_fat"] else 0
        for measurements in (before, after)
    )
    if not math.isclose(first, second, rel_tol=MAX_CONTRAST_DIFFERENCE):
        return f"the protocols differ in contrast (fat to muscle {first:.1f} and {second:.1f})"
    if key in _THRESHOLD_KEYS and _get_fat_threshold(before) != _get_fat_threshold(after):
        return "the fat thresholds differ"
    return ""


def _get_fat_threshold(measurements: StaticMeasurements) -> float:
    threshold = measurements["provenance"]["settings"]["fat_threshold"]
    return DEFAULT_FAT_THRESHOLD if threshold is None else threshold


def _describe_protocol_mismatch(
    before: StaticMeasurements, after: StaticMeasurements, *, is_dixon: bool
) -> str:
    first, second = (
        provenance.get("dixon_protocol") if is_dixon else provenance.get("protocol")
        for provenance in (before["provenance"], after["provenance"])
    )
    if first is None or second is None:
        return "a visit's protocol was not recorded; segment it again"
    if titles := find_protocol_differences(first, second):
        return f"the protocols differ in {', '.join(titles)}"
    return ""


def _describe_plane_mismatch(
    key: str, before: StaticMeasurements, after: StaticMeasurements
) -> str:
    if key.startswith(_POSE_PREFIX) and has_other_pose_source(before, after):
        return "the pose was estimated from other landmarks at each visit"
    if key.startswith(_UNCUT_PREFIXES):
        if key in DimensionKey and has_head_pose(before) != has_head_pose(after):
            return "only one visit was measured in the head's frame"
        return ""
    if _has_anatomical_planes(before) != _has_anatomical_planes(after):
        return "the planes follow the head at one visit and the scanner at the other"
    if ("airway" in before["structures"]) != ("airway" in after["structures"]):
        return "the airway is undivided at only one visit"
    return ""


def _has_anatomical_planes(measurements: StaticMeasurements) -> bool:
    planes = measurements["provenance"]["settings"]["planes"]
    return planes == PlaneOrientation.ANATOMICAL and has_head_pose(measurements)


def _describe_series_mismatch(
    key: str, before: DynamicMeasurements, after: DynamicMeasurements
) -> str:
    first, second = _find_slice(key, before), _find_slice(key, after)
    if first and second:
        if first["part"] != second["part"]:
            return "the slices cross different parts of the airway"
        first_mm, second_mm = first["position_mm"], second["position_mm"]
        if first_mm is not None and second_mm is not None:
            offset_mm = abs(first_mm - second_mm)
            if offset_mm > MAX_SLICE_OFFSET_MM:
                return f"the slices' positions below the hard palate differ by {offset_mm:.0f} mm"
    if key.endswith(_CUMULATIVE_SUFFIXES):
        first_unit, first_duration = _compute_duration(key, before)
        second_unit, second_duration = _compute_duration(key, after)
        is_equal = math.isclose(first_duration, second_duration, rel_tol=MAX_DURATION_DIFFERENCE)
        if first_unit != second_unit or not is_equal:
            return (
                f"the durations differ ({first_duration:.4g} {first_unit} and "
                f"{second_duration:.4g} {second_unit})"
            )
    return ""


def _find_range_name(key: str, measurements: DynamicMeasurements) -> str | None:
    names = [name for name in measurements["ranges"] if key.startswith(f"range_{name}_")]
    return max(names, key=len, default=None)


def _find_slice(key: str, measurements: DynamicMeasurements) -> SliceEntry | None:
    """Return the slice of an axial cine that the row ``key`` describes."""
    key = key.removeprefix(f"range_{_find_range_name(key, measurements)}_")
    for entry in measurements.get("slices", []):
        if key.startswith(entry["curve"].removesuffix("mm2")):
            return entry
    return None


def _compute_duration(key: str, measurements: DynamicMeasurements) -> tuple[str, float]:
    """Return the unit, ``s`` or ``frames``, and the duration of the row ``key``'s frames."""
    frames = measurements["frames"]
    is_included = np.array([not frame["excluded"] for frame in frames])
    if (name := _find_range_name(key, measurements)) is not None:
        is_included &= select_frames(measurements["ranges"][name]["frames"], len(frames))
    frame_count = int(is_included.sum())
    if last_time_s := frames[-1]["time_s"]:
        return "s", frame_count * float(last_time_s) / (len(frames) - 1)
    return "frames", frame_count
