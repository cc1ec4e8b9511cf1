"""Converting stored measurements of an earlier format to the current one."""

from copy import deepcopy
from typing import Any, cast

from ..core.anatomy import LEVELS, MEASURED_REGIONS, AirwayRegion
from ..core.enums import PlaneOrientation
from ..core.flags import Flag, FlagCode
from ..core.head_pose import HeadPose
from ..errors import InputError
from .schema import MEASUREMENTS_FORMAT, Measurements
from .tables import serialize_qualities
from .unmeasured import add_missing_measures

_OUTDATED_FLAG = Flag(
    FlagCode.OUTDATED_RESULT,
    "This result was measured by an earlier version, on horizontal planes and without the checks "
    "of coverage, and its tongue-fat ratios had another definition. Segment the scan again.",
)
_OUTDATED_SERIES_FLAG = Flag(
    FlagCode.OUTDATED_RESULT,
    "This series was measured by an earlier version, whose retroglossal calibre could be the "
    "uvula's or the epiglottis's. Segment it again.",
    MEASURED_REGIONS[AirwayRegion.RETROGLOSSAL],
)


def migrate_measurements(data: dict[str, Any]) -> Measurements:
    """Return ``data``, the content of a ``measurements.json`` of any format, in the current one.

    A static result of format 1 keeps its numbers, but they are suspect, so that they are never
    pooled with current ones. Its tongue-fat values move to ``tongue_fat_format_1``. Of a series,
    only the retroglossal calibre is suspect, and the measures that format 1 lacks are None.

    Raises
    ------
    InputError
        If ``data`` has a newer format.
    """
    if data["format"] > MEASUREMENTS_FORMAT:
        raise InputError(
            f"The stored result has format {data['format']}, from a newer UpperAirwaySeg. "
            "Update UpperAirwaySeg."
        )
    if data["format"] == MEASUREMENTS_FORMAT:
        return cast(Measurements, data)

    data = deepcopy(data)
    data["format"] = MEASUREMENTS_FORMAT
    data["levels_mm"] = {level.value: data["levels_mm"].get(level) for level in LEVELS}
    for flag in data["flags"]:
        flag["kind"] = FlagCode(flag["code"]).kind.value
        if flag["code"] == FlagCode.LEVEL_OUT_OF_VIEW:  # format 1 reported the scan's edge
            data["levels_mm"][flag["level"]] = None
    if data["mode"] == "static":
        data["head_pose"] = HeadPose().to_dict()
        data["provenance"]["settings"]["planes"] = PlaneOrientation.SCANNER.value
        data["tongue_fat_format_1"], data["tongue_fat"] = data["tongue_fat"], None
        data["flags"].append(_OUTDATED_FLAG.to_dict())
    else:
        _migrate_series(data)
    measurements = cast(Measurements, data)
    if measurements["mode"] == "static":
        measurements = add_missing_measures(measurements)
    measurements["quality"] = serialize_qualities(measurements)
    return measurements


def _migrate_series(data: dict[str, Any]) -> None:
    data.update(
        confidence=None,
        head_pose=HeadPose().to_dict(),
        uncertain_frames="",
        caliber_map=None,
        gap_lines_ras={},
    )
    sites = {entry["curve"]: entry["part"] for entry in data.get("slices", [])}
    for entry in data.get("slices", []):
        entry["position_mm"] = None
    for frame_set in (data, *data["ranges"].values()):
        for key, statistics in frame_set["curves"].items():
            statistics.update(median=None, robust_collapsibility=None)
            if "closures" in statistics:
                statistics.update(closed_fraction=None, unresolved_fraction=None, motion_class=None)
                site = sites.get(key, key.partition("_")[0])
                for closure in statistics["closures"] or []:
                    closure.update(site=site, position_mm=None, length_mm=None)
    if not sites:
        data["flags"].append(_OUTDATED_SERIES_FLAG.to_dict())
