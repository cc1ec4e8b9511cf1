"""The report of a series: its finding, calibre map, curves, closures and ranges."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
from markupsafe import Markup
from PIL import Image

from ..core.anatomy import format_title
from ..core.frame_sets import FrameInterval, find_intervals, parse_frame_set
from ..core.image import Series
from ..core.segmentation import FrameMasks
from ..core.types import Array
from ..measurement.airway.dynamic_sites import Site
from ..measurement.curves import NARROW_AREA_MM2, NARROW_GAP_MM
from ..measurement.dynamic_finding import describe_series_finding
from ..measurement.dynamic_schema import (
    CurveStatistics,
    DynamicClosure,
    DynamicMeasurements,
    SliceEntry,
    get_frame_values,
)
from ..measurement.dynamic_tables import MOTION_TITLES, format_percentage, get_curve_title
from ..measurement.quality import Quality
from ..measurement.rows import Row, get_unit
from ..measurement.tables import get_rows
from ..visualization.caliber_map import CLASS_COLORS, ClassifiedMap, compute_frame_edges
from ..visualization.colors import GRAY, GREEN, ORANGE, RED
from ..visualization.gap_lines import CONTACT_COLOR_RGB, SITE_COLORS_RGB
from ..visualization.plots import (
    DEFAULT_MARGINS,
    Band,
    Bracket,
    Limits,
    PlotAxis,
    Trace,
    render_plot,
)
from .figures import PAGE_WIDTH_PIXELS
from .key_frames import render_key_frames
from .result_page import write_result_page

#: The report lists the longest closures up to this count. ``measurements.json`` lists all.
MAX_LISTED_CLOSURES = 24
#: The tiles at the top of the report describe this many calibre curves.
MAX_HEADLINE_CURVES = 3
CURVE_HEIGHT_PIXELS = 110
MAP_HEIGHT_PIXELS = 210
RANGE_COLORS = (GREEN, ORANGE)


@dataclass(frozen=True, kw_only=True)
class StatisticRows:
    """One curve's statistics over one set of frames. Only a calibre has those on closure."""

    mean: Row
    minimum: Row
    maximum: Row
    median: Row
    variation: Row
    collapsibility: Row
    robust_collapsibility: Row
    closure_count: Row | None
    closed_duration: Row | None
    closed_fraction: Row | None
    unresolved_fraction: Row | None
    motion_class: Row | None
    motion_title: str


@dataclass(frozen=True, kw_only=True)
class CurveSummary:
    """One curve, as the template displays it.

    Attributes
    ----------
    location
        The region or slice that it measures, as display text; empty if there is only one.
    statistics, statistics_by_range
        Over all included frames, and over each named range.
    """

    title: str
    unit: str
    location: str
    statistics: StatisticRows
    statistics_by_range: dict[str, StatisticRows]


@dataclass(frozen=True, kw_only=True)
class MapFigure:
    """The calibre map.

    Attributes
    ----------
    axes
        An empty plot of ``size``, on which ``image`` covers ``image_box``: x, y, width and height.
    tip_path
        The SVG path of the soft palate's tip.
    legend
        The colour of each class, by its label.
    """

    axes: Markup
    size: tuple[float, float]
    image: Image.Image
    image_box: tuple[float, float, float, float]
    tip_path: str
    legend: dict[str, str]


def write_dynamic_report(
    path: Path,
    series: Series,
    masks: FrameMasks,
    measurements: DynamicMeasurements,
    title: str | None,
) -> None:
    """Write a self-contained HTML report.

    Parameters
    ----------
    path
        The output file.
    series, masks, measurements
        The result.
    title
        The user's heading, if any. Apart from the ranges' names, it is the only user text.
    """
    curve_keys = _sort_curve_keys(measurements)
    range_intervals = _parse_ranges(measurements)
    rows = {row.key: row for row in get_rows(measurements)}
    curves = [_summarize_curve(measurements, key, rows, range_intervals) for key in curve_keys]
    closures = [
        (curve.location or format_title(closure["site"] or "airway"), closure)
        for key, curve in zip(curve_keys, curves, strict=True)
        for closure in _get_closures(measurements, key)
    ]
    longest_closures = sorted(closures, key=lambda entry: -entry[1]["frames"])[:MAX_LISTED_CLOSURES]
    write_result_page(
        path,
        "dynamic.html.j2",
        measurements,
        series.grid,
        title,
        finding=describe_series_finding(measurements),
        caliber_map=_render_map(measurements, range_intervals),
        gap_colors={
            format_title(name): "#" + bytes(color_rgb).hex()
            for name, color_rgb in (SITE_COLORS_RGB | {"contact": CONTACT_COLOR_RGB}).items()
        },
        narrow_limit=f"{NARROW_GAP_MM:g} mm"
        if measurements["mode"] == "sagittal-cine"
        else f"{NARROW_AREA_MM2:g} mm\u00b2",
        format_percentage=format_percentage,
        summary_rows=[rows[key] for key in ("head_pitch_deg", "confidence") if key in rows],
        curves=curves,
        headline_curves=_select_headline_curves(curves),
        key_frames=render_key_frames(series, masks, measurements),
        plots=_render_curve_plots(measurements, curve_keys, range_intervals),
        closure_count=len(closures),
        listed_closures=sorted(longest_closures, key=lambda entry: entry[1]["start_frame"]),
    )


def _sort_curve_keys(measurements: DynamicMeasurements) -> list[str]:
    """Order the curves by slice, or else as the whole airway and then each site."""
    if "slices" in measurements:
        return [entry["curve"] for entry in measurements["slices"]]
    site_ranks = {site.value: rank for rank, site in enumerate(Site)}
    return sorted(measurements["curves"], key=lambda key: site_ranks.get(key.partition("_")[0], -1))


def _parse_ranges(measurements: DynamicMeasurements) -> dict[str, list[FrameInterval]]:
    """Return the intervals of each named range, in chronological order."""
    ranges = [
        (parse_frame_set(frame_range["frames"]), name)
        for name, frame_range in measurements["ranges"].items()
    ]
    return {name: intervals for intervals, name in sorted(ranges)}


def _get_closures(measurements: DynamicMeasurements, curve_key: str) -> list[DynamicClosure]:
    return measurements["curves"][curve_key].get("closures") or []


def _summarize_curve(
    measurements: DynamicMeasurements,
    curve_key: str,
    rows: Mapping[str, Row],
    range_names: Iterable[str],
) -> CurveSummary:
    curve_name, _, unit_suffix = curve_key.rpartition("_")

    def get_statistic_rows(prefix: str, statistics: CurveStatistics) -> StatisticRows:
        return StatisticRows(
            mean=rows[f"{prefix}_mean_{unit_suffix}"],
            minimum=rows[f"{prefix}_min_{unit_suffix}"],
            maximum=rows[f"{prefix}_max_{unit_suffix}"],
            median=rows[f"{prefix}_median_{unit_suffix}"],
            robust_collapsibility=rows[f"{prefix}_robust_collapsibility"],
            closed_fraction=rows.get(f"{prefix}_closed_fraction"),
            unresolved_fraction=rows.get(f"{prefix}_unresolved_fraction"),
            motion_class=rows.get(f"{prefix}_motion_class"),
            motion_title=MOTION_TITLES.get(statistics.get("motion_class"), ""),
            variation=rows[f"{prefix}_coefficient_of_variation"],
            collapsibility=rows[f"{prefix}_collapsibility"],
            closure_count=rows.get(f"{prefix}_closures"),
            closed_duration=rows.get(f"{prefix}_closed_s"),
        )

    title = get_curve_title(curve_key)
    location = title.removesuffix(" gap").removesuffix(" min area").removesuffix(" area")
    return CurveSummary(
        title=title,
        unit=get_unit(curve_key),
        location="" if location == title else location,
        statistics=get_statistic_rows(curve_name, measurements["curves"][curve_key]),
        statistics_by_range={
            name: get_statistic_rows(
                f"range_{name}_{curve_name}", measurements["ranges"][name]["curves"][curve_key]
            )
            for name in range_names
        },
    )


def _select_headline_curves(curves: list[CurveSummary]) -> list[CurveSummary]:
    """Return the valid calibre curves that have the lowest minima, in their original order."""
    calibers = [
        curve
        for curve in curves
        if curve.statistics.closure_count and curve.statistics.minimum.quality == Quality.VALID
    ]
    narrowest = sorted(calibers, key=lambda curve: curve.statistics.minimum.value or 0)[
        :MAX_HEADLINE_CURVES
    ]
    return [curve for curve in calibers if curve in narrowest]


def _convert_to_axis(intervals: Iterable[FrameInterval], edges: Array) -> list[Limits]:
    return [(edges[first], edges[last + 1]) for first, last in intervals]


def _create_brackets(
    range_intervals: Mapping[str, list[FrameInterval]], edges: Array
) -> list[Bracket]:
    return [
        Bracket(intervals=_convert_to_axis(intervals, edges), label=name, color=color)
        for (name, intervals), color in zip(range_intervals.items(), cycle(RANGE_COLORS))
    ]


def _render_map(
    measurements: DynamicMeasurements, range_intervals: Mapping[str, list[FrameInterval]]
) -> MapFigure | None:
    classified = ClassifiedMap.from_measurements(measurements)
    if classified is None or len(measurements["frames"]) == 1:
        return None
    edges, x_label = compute_frame_edges(measurements)
    top_mm, bottom_mm = classified.position_limits_mm
    size = (PAGE_WIDTH_PIXELS, MAP_HEIGHT_PIXELS)
    left, top, right, bottom = DEFAULT_MARGINS
    width, height = size[0] - left - right, size[1] - top - bottom

    tips_mm = np.array(get_frame_values(measurements, "palate_tip_position_mm"), float)
    xs = np.interp((edges[:-1] + edges[1:]) / 2, edges[[0, -1]], (left, left + width))
    ys = np.interp(tips_mm, (top_mm, bottom_mm), (top, top + height))
    tip_path = "".join(
        "M" + " ".join(f"{xs[index]:.1f},{ys[index]:.1f}" for index in range(first, last + 1))
        for first, last in find_intervals(np.isfinite(tips_mm))
    )
    return MapFigure(
        axes=render_plot(
            [],
            PlotAxis(label=x_label, limits=(edges[0], edges[-1])),
            PlotAxis(label="mm below the hard palate", limits=(bottom_mm, top_mm)),
            figure_id="caliber_map",
            size=size,
            brackets=_create_brackets(range_intervals, edges),
        ),
        size=size,
        image=classified.render_image(edges, (2 * round(width), 2 * round(height))),
        image_box=(left, top, width, height),
        tip_path=tip_path,
        legend=dict(zip(classified.labels, CLASS_COLORS, strict=True)),
    )


def _render_curve_plots(
    measurements: DynamicMeasurements,
    curve_keys: list[str],
    range_intervals: Mapping[str, list[FrameInterval]],
) -> list[Markup]:
    if len(measurements["frames"]) == 1:
        return []
    edges, x_label = compute_frame_edges(measurements)
    omitted_intervals = parse_frame_set(
        f"{measurements['excluded_frames']},{measurements['uncertain_frames']}"
    )
    excluded_band = Band(axis="x", intervals=_convert_to_axis(omitted_intervals, edges), color=GRAY)
    brackets = _create_brackets(range_intervals, edges)
    slice_titles = {
        entry["curve"]: _format_slice_title(entry) for entry in measurements.get("slices", [])
    }
    plots = []
    for curve_key in curve_keys:
        values = get_frame_values(measurements, curve_key)
        if all(value is None for value in values):
            continue
        closed_intervals = [
            (closure["start_frame"], closure["start_frame"] + closure["frames"] - 1)
            for closure in _get_closures(measurements, curve_key)
        ]
        closed_band = Band(axis="x", intervals=_convert_to_axis(closed_intervals, edges), color=RED)
        plot = render_plot(
            [Trace(x=edges[:-1], y=values)],
            PlotAxis(label=x_label, limits=(edges[0], edges[-1])),
            PlotAxis(label=get_unit(curve_key), includes_zero=True),
            figure_id=curve_key,
            size=(PAGE_WIDTH_PIXELS, CURVE_HEIGHT_PIXELS),
            title=slice_titles.get(curve_key, get_curve_title(curve_key)),
            bands=[excluded_band, closed_band],
            brackets=brackets,
        )
        plots.append(plot)
    return plots


def _format_slice_title(entry: SliceEntry) -> str:
    region = f", {entry['part']}" if entry["part"] else ""
    return f"{get_curve_title(entry['curve'])} (level {entry['height_mm']:.1f} mm{region})"
