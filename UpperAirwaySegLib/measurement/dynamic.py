"""The measurements of a cine or a 3D+time series."""

from typing import Any, cast

import numpy as np

from ..core.anatomy import MEASURED_REGIONS, Boundary
from ..core.enums import Mode
from ..core.field_of_view import FieldOfView
from ..core.flags import Flag, FlagCode
from ..core.frame_sets import find_intervals, format_intervals, select_frames
from ..core.geometry import Grid, transform_points
from ..core.image import Series
from ..core.options import MeasurementOptions
from ..core.prediction import DynamicPrediction
from ..core.types import Array
from .airway.dynamic_caliber import CaliberMap
from .airway.dynamic_sites import Site
from .checks import (
    get_device_flags,
    get_lumen_end_flags,
    measure_levels,
    serialize_plane,
    serialize_provenance,
)
from .common_schema import LevelHeights
from .curve_statistics import compute_curve_statistics
from .curves import Curves, get_slice_curve_keys, measure_curves
from .dynamic_schema import (
    CaliberMapEntry,
    CurveStatistics,
    DynamicMeasurements,
    DynamicModeName,
    FrameEntry,
    GapLine,
    RangeMeasurements,
    SliceEntry,
    get_position_key,
    get_state_key,
)
from .dynamic_tables import format_percentage, get_curve_title
from .schema import MEASUREMENTS_FORMAT, STORED_DECIMALS, round_measurement
from .tables import serialize_qualities

#: The locator's own error varies the head's position by less than this between frames.
MAX_DRIFT_MM = 6.0
#: A frame whose confidence is lower is uncertain.
MIN_FRAME_CONFIDENCE = 0.7
#: If a larger fraction of the frames is uncertain, all statistics are suspect.
MAX_UNCERTAIN_FRAME_FRACTION = 0.2
#: A curve's extremes and closures are suspect if uncertain frames extend its range by more than
#: this fraction of its maximum, or if closures of only such frames make up more of its time closed.
MAX_UNCERTAIN_EFFECT = 0.1
#: A sagittal slice is thickened by this factor to test whether a level is in view, because a
#: level's point may lie beside an oblique slice.
SLICE_THICKENING_FACTOR = 100
#: The precision of the calibre map and of the gap lines, which are for display.
DISPLAY_DECIMALS = 2


def measure_dynamic(
    series: Series, prediction: DynamicPrediction, options: MeasurementOptions
) -> DynamicMeasurements:
    """Measure each frame's airway, and compute statistics over the frames.

    Parameters
    ----------
    series
        Supplies the frame times, with any override applied, and its flags. No frame is read.
    prediction
        The masks, which are measured as they are.
    options
        The named ranges and the excluded frames.

    Returns
    -------
    The content of ``measurements.json``.

    Raises
    ------
    InputError
        If the frame sets do not fit the series, or a sagittal cine has lumen on several slices.
    """
    frame_count, times_s = len(series), series.times_s
    options.check_frame_count(frame_count)
    is_excluded = select_frames(options.exclude, frame_count)

    curves = measure_curves(prediction)
    is_blank = np.zeros(frame_count, bool)
    for frame_index in prediction.metadata.blank_frames:
        is_blank[frame_index] = prediction.masks[frame_index] is None  # an edit can fill it
    curves.clear_frames(is_blank)
    details = prediction.get_details()
    confidences = np.array([detail.confidence for detail in details], float)
    confidences[is_blank] = np.nan
    shifts_ras = np.array([detail.head_shift_ras or (np.nan,) * 3 for detail in details], float)
    is_uncertain = (confidences < MIN_FRAME_CONFIDENCE) & ~is_excluded
    is_included = ~is_excluded & ~is_blank
    frame_sets = [is_included]

    ranges: dict[str, RangeMeasurements] = {}
    for name, frames in options.ranges.items():
        is_in_range = select_frames(frames, frame_count)
        frame_sets.append(is_in_range & is_included)
        ranges[name] = {
            "frames": _format_frames(is_in_range),
            "curves": _compute_statistics(curves, frame_sets[-1], times_s),
        }
    statistics = _compute_statistics(curves, is_included, times_s)

    levels_mm, level_flags = _measure_series_levels(prediction, size_key=next(iter(curves.values)))
    flags = [
        *level_flags,
        *curves.flags,
        *_get_frame_flags(times_s, is_blank),
        *_get_confidence_flags(curves, is_uncertain, frame_sets),
        *_get_motion_flags(prediction, shifts_ras[is_included & ~is_uncertain]),
        *_get_slice_flags(prediction, curves),
        *_get_always_closed_flags(curves),
        *_get_unresolved_flags(statistics),
        *_get_truncation_flags(prediction),
        *get_device_flags(prediction.provenance),
        *series.flags,
        *prediction.label_flags,
    ]
    known_confidences = confidences[is_included & np.isfinite(confidences)]
    frame_columns = _get_frame_columns(prediction.mode, curves, times_s, is_excluded) | {
        "confidence": _serialize_values(confidences),
        "head_shift_mm": _serialize_values(np.linalg.norm(shifts_ras, axis=1)),
    }
    measurements: DynamicMeasurements = {
        "format": MEASUREMENTS_FORMAT,
        "mode": cast(DynamicModeName, prediction.mode.value),
        "confidence": round_measurement(
            known_confidences.mean() if known_confidences.size else None
        ),
        "head_pose": prediction.head_pose.to_dict(),
        "levels_mm": levels_mm,
        "level_planes": {
            level.value: serialize_plane(plane)
            for level, plane in prediction.boundary_planes.items()
            if levels_mm.get(level) is not None
        },
        "slices": _serialize_slices(prediction) if prediction.mode == Mode.AXIAL_CINE else [],
        "curves": statistics,
        "ranges": ranges,
        "excluded_frames": _format_frames(is_excluded),
        "uncertain_frames": _format_frames(is_uncertain),
        "frames": _transpose_columns(frame_columns),
        "caliber_map": _serialize_map(curves.caliber_map),
        "gap_lines_ras": {} if prediction.mode == Mode.AXIAL_CINE else _serialize_gap_lines(curves),
        "quality": {},
        "flags": [flag.to_dict() for flag in flags],
        "provenance": serialize_provenance(prediction),
    }
    if prediction.mode != Mode.AXIAL_CINE:
        del measurements["slices"]
    measurements["quality"] = serialize_qualities(measurements)
    return measurements


def _format_frames(is_selected: Array) -> str:
    return format_intervals(find_intervals(is_selected))


def _compute_statistics(
    curves: Curves, is_selected: Array, times_s: Array | None
) -> dict[str, CurveStatistics]:
    return {
        key: compute_curve_statistics(values, is_selected, times_s, curves.calibers.get(key))
        for key, values in curves.values.items()
    }


def _serialize_values(values: Array, decimals: int = STORED_DECIMALS) -> list[Any]:
    """Return ``values`` as nested lists of rounded floats, with None for NaN."""
    numbers = (values.round(decimals) + 0.0).astype(object)  # never -0.0
    numbers[np.isnan(values)] = None
    return cast(list[Any], numbers.tolist())


def _get_frame_columns(
    mode: Mode, curves: Curves, times_s: Array | None, is_excluded: Array
) -> dict[str, list[Any]]:
    """Return the columns of ``frames.csv``. Those of format 1 come first, in their order."""
    frame_count = len(is_excluded)
    numbers = {
        "time_s": np.full(frame_count, np.nan) if times_s is None else times_s,
        **curves.sizes,
    }
    added_numbers: dict[str, Array] = {}
    states = {}
    for key, caliber in curves.calibers.items():
        is_added = caliber.site == Site.EPIGLOTTIC
        columns = added_numbers if is_added else numbers
        columns[key] = caliber.curves.calibers
        if mode == Mode.DYNAMIC_3D:
            columns[f"{caliber.site}_min_level_mm"] = caliber.curves.heights_mm
        states[get_state_key(key)] = caliber.classify_frames().tolist()
    positions_mm = {}
    if mode != Mode.AXIAL_CINE:
        for key, caliber in curves.calibers.items():
            positions_mm[get_position_key(key)] = caliber.curves.positions_mm
        positions_mm["palate_tip_position_mm"] = curves.palate_tip_positions_mm

    def serialize_columns(columns: dict[str, Array]) -> dict[str, list[Any]]:
        return {
            key: _serialize_values(np.asarray(values, float)) for key, values in columns.items()
        }

    return {
        "frame": list(range(frame_count)),
        **serialize_columns(numbers),
        "excluded": is_excluded.tolist(),
        **serialize_columns(added_numbers),
        **states,
        **serialize_columns(positions_mm),
    }


def _transpose_columns(columns: dict[str, list[Any]]) -> list[FrameEntry]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _serialize_map(caliber_map: CaliberMap | None) -> CaliberMapEntry | None:
    if caliber_map is None:
        return None
    return {
        "positions_mm": _serialize_values(caliber_map.positions_mm, DISPLAY_DECIMALS),
        "calibers": _serialize_values(caliber_map.calibers, DISPLAY_DECIMALS),
    }


def _serialize_gap_lines(curves: Curves) -> dict[str, list[GapLine]]:
    return {
        key: [
            None if line[0][0] is None else line
            for line in _serialize_values(caliber.curves.lines_ras, DISPLAY_DECIMALS)
        ]
        for key, caliber in curves.calibers.items()
    }


def _serialize_slices(prediction: DynamicPrediction) -> list[SliceEntry]:
    grid = prediction.grid
    keys = get_slice_curve_keys(grid)
    centers_ijk = np.tile((grid.size_ijk - 1) / 2, (len(keys), 1))
    centers_ijk[:, grid.slice_axis] = range(len(keys))
    heights_mm = transform_points(grid.ijk_to_ras, centers_ijk)[:, 2].tolist()
    regions = prediction.metadata.slice_regions
    positions_mm = prediction.metadata.slice_positions_mm or [None] * len(keys)
    return [
        {
            "curve": key,
            "height_mm": round(height_mm, STORED_DECIMALS),
            "part": None if region is None else region.value,
            "position_mm": round_measurement(position_mm),
        }
        for key, height_mm, region, position_mm in zip(
            keys, heights_mm, regions, positions_mm, strict=True
        )
    ]


def _measure_series_levels(
    prediction: DynamicPrediction, size_key: str
) -> tuple[LevelHeights, list[Flag]]:
    grid, boundaries_ras = prediction.grid, prediction.boundaries_ras
    if prediction.mode == Mode.SAGITTAL_CINE:
        affine = grid.ijk_to_ras.copy()
        affine[:, grid.slice_axis] *= SLICE_THICKENING_FACTOR
        grid = Grid(grid.shape, affine)
    levels_mm, flags = measure_levels(boundaries_ras, FieldOfView.from_grid(grid))
    if any(flag.level in (Boundary.SUPERIOR, Boundary.INFERIOR) for flag in flags):
        message = "The image does not show the whole airway, so its size is underestimated."
        flags.append(Flag(FlagCode.TRUNCATED, message, size_key))
    return levels_mm, flags + get_lumen_end_flags(boundaries_ras, grid, "airway")


def _get_frame_flags(times_s: Array | None, is_blank: Array) -> list[Flag]:
    flags = []
    if times_s is None and len(is_blank) > 1:
        message = "The frame times are unknown, so closures are in frames. Set the frame time."
        flags.append(Flag(FlagCode.NO_FRAME_TIMES, message))
    if is_blank.any():
        message = f"Frames {_format_frames(is_blank)} are blank or unlabelled, and not measured."
        flags.append(Flag(FlagCode.BLANK_FRAMES, message))
    return flags


def _get_confidence_flags(
    curves: Curves, is_uncertain: Array, frame_sets: list[Array]
) -> list[Flag]:
    """Flag the uncertain frames, and the curves that rest on them in any of ``frame_sets``.

    The first set holds all included frames.
    """
    if not is_uncertain.any():
        return []
    message = (
        f"The confidence in the airway is below {MIN_FRAME_CONFIDENCE} in frames "
        f"{_format_frames(is_uncertain)}. Correct or exclude them."
    )
    if any(
        (is_uncertain & is_selected).sum() > MAX_UNCERTAIN_FRAME_FRACTION * is_selected.sum()
        for is_selected in frame_sets
    ):
        return [Flag(FlagCode.LOW_CONFIDENCE, message)]
    affected_keys = [
        key
        for key, values in curves.values.items()
        if any(
            _has_uncertain_extremes(values, is_selected, is_uncertain) for is_selected in frame_sets
        )
    ]
    flags = [Flag(FlagCode.UNCERTAIN_FRAMES, message, key) for key in affected_keys]
    return flags or [Flag(FlagCode.UNCERTAIN_FRAMES, message)]


def _has_uncertain_extremes(values: Array, is_selected: Array, is_uncertain: Array) -> bool:
    """Return whether the range or the closures of the selected ``values`` are uncertain."""
    is_valid = is_selected & np.isfinite(values)
    certain_values = values[is_valid & ~is_uncertain]
    if not certain_values.size:
        return bool(is_valid.any())
    is_closed = is_valid & (values == 0)
    uncertain_closed_count = sum(
        last - first + 1
        for first, last in find_intervals(is_closed)
        if is_uncertain[first : last + 1].all()
    )
    extension = np.ptp(values[is_valid]) - np.ptp(certain_values)
    return bool(
        uncertain_closed_count > MAX_UNCERTAIN_EFFECT * is_closed.sum()
        or extension > MAX_UNCERTAIN_EFFECT * certain_values.max()
    )


def _get_motion_flags(prediction: DynamicPrediction, shifts_ras: Array) -> list[Flag]:
    """Flag a head whose ``shifts_ras`` (n, 3), or else whose sampled positions, differ too much."""
    drift_mm = prediction.metadata.drift_mm
    if len(known_shifts_ras := shifts_ras[np.isfinite(shifts_ras[:, 0])]):
        drift_mm = float(np.linalg.norm(np.ptp(known_shifts_ras, axis=0)))
    if drift_mm <= MAX_DRIFT_MM:
        return []
    message = (
        f"The head moves by about {drift_mm:.0f} mm, so the frames do not show the same part of "
        "the airway. Exclude the moved frames, or segment each head position separately."
    )
    return [Flag(FlagCode.HEAD_MOVED, message, "airway")]


def _get_unresolved_flags(statistics: dict[str, CurveStatistics]) -> list[Flag]:
    flags = []
    for key, curve in statistics.items():
        if fraction := curve.get("unresolved_fraction"):
            message = (
                f"{get_curve_title(key)}: for {format_percentage(fraction)} of the time, the "
                "pixels are too coarse to distinguish narrow from closed. Those frames count as no "
                "closure."
            )
            flags.append(Flag(FlagCode.UNRESOLVED, message, key))
    return flags


def _get_slice_flags(prediction: DynamicPrediction, curves: Curves) -> list[Flag]:
    metadata = prediction.metadata
    flags = []
    if metadata.selected_slice is not None:
        message = f"Only slice {metadata.selected_slice}, which shows the most lumen, is measured."
        flags.append(Flag(FlagCode.ONE_SLICE_USED, message))
    for index, region in enumerate(metadata.slice_regions):
        if region is not None and region not in MEASURED_REGIONS:
            message = f"Slice {index} appears to lie in the {region} airway. Check its level."
            flags.append(Flag(FlagCode.UNUSUAL_LEVEL, message, list(curves.calibers)[index]))
    return flags


def _get_always_closed_flags(curves: Curves) -> list[Flag]:
    flags = []
    for key in curves.calibers:
        known_values = curves.values[key][np.isfinite(curves.values[key])]
        if len(known_values) > 1 and not known_values.any():
            message = f"{key} is zero in every frame. Check that the slice intersects the airway."
            flags.append(Flag(FlagCode.ALWAYS_CLOSED, message, key))
    return flags


def _get_truncation_flags(prediction: DynamicPrediction) -> list[Flag]:
    """Return a flag if any frame's lumen touches an anteroposterior or a lateral image edge."""
    grid = prediction.grid
    lateral_axis, anteroposterior_axis, _ = grid.ras_axes
    axes = [anteroposterior_axis]
    if prediction.mode != Mode.SAGITTAL_CINE:
        axes.append(lateral_axis)
    touches_edge = any(
        mask.box[2 - axis].start == 0 or mask.box[2 - axis].stop == grid.size_ijk[axis]
        for mask in prediction.masks
        if mask
        for axis in axes
    )
    if not touches_edge:
        return []
    message = "The airway reaches the edge of the image, so its size may be underestimated."
    return [Flag(FlagCode.TRUNCATED, message, "airway")]
