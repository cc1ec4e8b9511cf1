"""The measurements of a series as table rows."""

from collections.abc import Iterator
from dataclasses import replace

from ..core.anatomy import MEASURED_REGIONS, format_title
from ..core.flags import FlagCode
from .dynamic_schema import (
    CurveStatistics,
    DynamicClosure,
    DynamicMeasurements,
    MotionClass,
    find_extreme_frame,
)
from .rows import Row, RowGroup, get_confidence_codes, get_flag_codes, get_level_rows, get_unit
from .schema import STORED_DECIMALS

#: If a site is unresolved for a larger fraction of the time, closures may have been missed, so its
#: time closed is a lower bound, and its count of closures and its motion class are suspect.
MAX_UNRESOLVED_FRACTION = 0.1
MOTION_TITLES: dict[str | None, str] = {
    MotionClass.STEADILY_OPEN: "steadily open",
    MotionClass.MOVING_OPEN: "moving but open",
    MotionClass.INTERMITTENTLY_CLOSED: "intermittently closed",
    MotionClass.STEADILY_CLOSED: "steadily closed",
}
_CURVE_DEFINITIONS = {
    "area_mm2": "the airway's area in the slice",
    "volume_ml": "the airway's volume",
    "retropalatal_gap_mm": "the minimum distance from the posterior wall to the soft palate",
    "retroglossal_gap_mm": "the minimum distance from the posterior wall to the tongue",
    "epiglottic_gap_mm": "the minimum distance from the posterior wall to the epiglottis",
    "retropalatal_min_area_mm2": "the minimum area behind the soft palate",
    "retroglossal_min_area_mm2": "the minimum area behind the tongue",
    "epiglottic_min_area_mm2": "the minimum area behind the epiglottis",
}
#: Each statistic's definition. The field is the curve's.
_STATISTIC_DEFINITIONS = {
    "mean": "The mean, over the frames, of {}.",
    "min": "The smallest value, over the frames, of {}.",
    "max": "The largest value, over the frames, of {}.",
    "median": "The median, over the frames, of {}.",
    "coefficient_of_variation": "The standard deviation divided by the mean of {}.",
    "collapsibility": "(Maximum - minimum) / maximum of {}; one closure makes it 1.",
    "robust_collapsibility": "(90th - 10th percentile) / 90th percentile of {}.",
    "closures": "The number of runs of consecutive frames in which {} is zero.",
    "closed_s": "The total time for which {} is zero.",
    "closed_fraction": "The fraction of the time for which {} is zero.",
    "unresolved_fraction": "The fraction of the time for which {} is under half a pixel, not zero.",
    "motion_class": (
        "By {}: 1 steadily open, 2 moving but open, 3 intermittently closed, 4 steadily closed."
    ),
}
#: A few uncertain frames hardly affect these.
_ROBUST_STATISTICS = ("mean", "median", "robust_collapsibility")
_HEADLINE_STATISTICS = ("median", "closed_fraction")


def format_percentage(fraction: float) -> str:
    """Return ``fraction`` in whole percent, never rounded to 0% or to 100%."""
    percentage = round(100 * fraction)
    if percentage == 0 and fraction > 0:
        return "under 1%"
    return "over 99%" if percentage == 100 and fraction < 1 else f"{percentage}%"


def get_curve_title(curve_key: str) -> str:
    """Return the display name of ``curve_key``: ``"area_mm2"`` gives ``"Area"``."""
    return format_title(curve_key.rpartition("_")[0])


def get_dynamic_rows(measurements: DynamicMeasurements) -> list[Row]:
    """Return the rows of a series' ``measurements``."""
    rows = []
    for range_name, curve_key, statistics in _iter_statistics(measurements):
        rows += _get_curve_rows(measurements, curve_key, statistics, range_name)
    if measurements["mode"] != "axial-cine":
        rows += get_level_rows(measurements)
        pitch_row = Row(
            key="head_pitch_deg",
            title="Head pitch",
            value=measurements["head_pose"]["pitch_deg"],
            unit="\u00b0",
            flag_codes=get_confidence_codes(measurements),
            group=RowGroup.HEAD_POSE.value,
            definition="The head's rotation about the scanner's R axis; positive raises the chin.",
        )
        rows.append(pitch_row)
    confidence_row = Row(
        key="confidence",
        title="Confidence",
        value=measurements["confidence"],
        unit="",
        group=RowGroup.QUALITY.value,
        definition="The mean, over the frames, of the networks' expected Dice for the airway.",
    )
    rows.append(confidence_row)
    return rows


def find_row_frame(measurements: DynamicMeasurements, row_key: str) -> tuple[str, int] | None:
    """Return the curve key of the row ``row_key``, and the frame that illustrates the row.

    That is the frame of a maximum, and otherwise that of the curve's minimum, among the row's own
    frames. The result is None if the row belongs to no curve, or the curve has no values.
    """
    for range_name, curve_key, statistics in _iter_statistics(measurements):
        rows = _get_curve_rows(measurements, curve_key, statistics, range_name)
        if any(row.key == row_key for row in rows):
            is_maximum = row_key.rpartition("_")[0].endswith("_max")
            frame_index = find_extreme_frame(
                measurements, curve_key, is_maximum=is_maximum, range_name=range_name
            )
            return None if frame_index is None else (curve_key, frame_index)
    return None


def _iter_statistics(
    measurements: DynamicMeasurements,
) -> Iterator[tuple[str | None, str, CurveStatistics]]:
    """Yield each curve's range name, key and statistics, starting with those of all frames."""
    for curve_key, statistics in measurements["curves"].items():
        yield None, curve_key, statistics
    for range_name, frame_range in measurements["ranges"].items():
        for curve_key, statistics in frame_range["curves"].items():
            yield range_name, curve_key, statistics


def _get_curve_rows(
    measurements: DynamicMeasurements,
    curve_key: str,
    statistics: CurveStatistics,
    range_name: str | None = None,
) -> list[Row]:
    curve_name, _, unit_suffix = curve_key.rpartition("_")
    curve_unit = get_unit(curve_key)
    key_prefix, title_prefix = curve_name, get_curve_title(curve_key)
    group = title_prefix
    if range_name is not None:
        group = f"Range {range_name}"
        # The fixed first word prevents a spreadsheet from evaluating a range name as a formula.
        key_prefix = f"range_{range_name}_{key_prefix}"
        title_prefix = f"Range {range_name}: {title_prefix}"
    region_structures = [
        structure for region, structure in MEASURED_REGIONS.items() if curve_key.startswith(region)
    ]
    subjects = [curve_key, "airway", *region_structures]
    flag_codes = get_flag_codes(measurements, subjects, {FlagCode.UNRESOLVED})
    robust_codes = tuple(code for code in flag_codes if code != FlagCode.UNCERTAIN_FRAMES)
    curve_definition = _CURVE_DEFINITIONS.get(curve_key, _CURVE_DEFINITIONS["area_mm2"])
    is_headline_curve = range_name is None and "closures" in statistics

    def create_row(key: str, value: float | None, unit: str = "", title: str = "") -> Row:
        return Row(
            key=f"{key_prefix}_{key}_{unit_suffix}"
            if unit == curve_unit
            else f"{key_prefix}_{key}",
            title=f"{title_prefix}, {title or key.replace('_', ' ')}",
            value=value,
            unit=unit,
            flag_codes=robust_codes if key in _ROBUST_STATISTICS else flag_codes,
            is_additive=curve_key in ("area_mm2", "volume_ml") and unit == curve_unit,
            group=group,
            definition=_STATISTIC_DEFINITIONS[key].format(curve_definition),
            is_headline=is_headline_curve and key in _HEADLINE_STATISTICS,
        )

    rows = [
        create_row("mean", statistics["mean"], curve_unit),
        create_row("min", statistics["min"], curve_unit),
        create_row("max", statistics["max"], curve_unit),
        create_row("median", statistics["median"], curve_unit),
        create_row("coefficient_of_variation", statistics["coefficient_of_variation"]),
        create_row("collapsibility", statistics["collapsibility"]),
        create_row("robust_collapsibility", statistics["robust_collapsibility"]),
    ]
    if "closures" not in statistics:
        return rows

    closures, motion_class = statistics["closures"], statistics["motion_class"]
    class_number = (
        None if motion_class is None else 1 + list(MotionClass).index(MotionClass(motion_class))
    )
    counts = [
        create_row("closures", None if closures is None else len(closures)),
        create_row("motion_class", class_number, title="motion class (1 to 4)"),
    ]
    totals = [
        create_row("closed_s", _sum_durations_s(closures), "s", "closure duration"),
        create_row("closed_fraction", statistics["closed_fraction"], title="fraction closed"),
    ]
    unresolved_fraction = statistics["unresolved_fraction"]
    if (unresolved_fraction or 0) > MAX_UNRESOLVED_FRACTION:
        codes = (*flag_codes, FlagCode.UNRESOLVED.value, FlagCode.INCOMPLETE.value)
        counts = [replace(row, flag_codes=codes) for row in counts]
        totals = [replace(row, flag_codes=codes, is_additive=True) for row in totals]
    unresolved = create_row("unresolved_fraction", unresolved_fraction, title="fraction unresolved")
    return [*rows, counts[0], *totals, unresolved, counts[1]]


def _sum_durations_s(closures: list[DynamicClosure] | None) -> float | None:
    if closures is None:
        return None
    durations_s = [
        closure["duration_s"] for closure in closures if closure["duration_s"] is not None
    ]
    if len(durations_s) < len(closures):
        return None
    return round(float(sum(durations_s)), STORED_DECIMALS)
