"""The frames of a series that its report displays: the most open and the narrowest."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.anatomy import LEVELS, Boundary
from ..core.enums import Mode
from ..core.geometry import Grid, transform_points
from ..core.image import Series
from ..core.levels import BoundaryPlanes, Plane
from ..core.segmentation import FrameMasks, Mask, Segmentation, merge_masks
from ..core.types import Array
from ..measurement.airway.dynamic_sites import Site
from ..measurement.dynamic_schema import DynamicMeasurements, find_extreme_frame, get_frame_values
from ..visualization.gap_lines import draw_gap_lines, get_gap_annotations
from ..visualization.surface_rendering import create_render_grid
from ..visualization.thumbnails import find_max_lumen_frame
from ..visualization.view_geometry import ViewPlane, ViewRegion
from .figures import (
    FIGURE_GAP_PIXELS,
    PAGE_WIDTH_PIXELS,
    SLICE_PIXEL_MM,
    SliceFigure,
    SliceSpec,
    SurfaceFigure,
    compute_row_height,
    render_slice_figure,
    render_surface_figure,
)

MAX_SLICES_PER_ROW = 6
MAX_SLICE_HEIGHT_PIXELS = 260
MAX_SURFACE_HEIGHT_PIXELS = 180
MAX_SURFACE_WIDTH_PIXELS = PAGE_WIDTH_PIXELS / 3 - FIGURE_GAP_PIXELS


@dataclass(frozen=True, kw_only=True)
class KeyFrameFigures:
    """The key frames as ``slices`` and, for 3D+time, as ``surfaces`` by caption."""

    slices: list[SliceFigure] = field(default_factory=list)
    surfaces: dict[str, SurfaceFigure] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class _KeySlice:
    """A slice of one frame, through ``point_ras`` or by default through the pharynx's centre."""

    frame_index: int
    plane: ViewPlane
    caption: str
    point_ras: Array | None = None


def render_key_frames(
    series: Series, masks: FrameMasks, measurements: DynamicMeasurements
) -> KeyFrameFigures:
    """Select the key frames of ``series`` by its ``measurements``, and render them with ``masks``.

    An excluded frame is never selected. There are no figures if no frame has any lumen, because
    only the lumen locates the face.
    """
    if Mode(measurements["mode"]) == Mode.AXIAL_CINE:
        key_slices = _select_axial_slices(series.grid, measurements)
    else:
        key_slices = _select_midline_slices(measurements)
    if not key_slices or not any(masks):
        return KeyFrameFigures()

    frame_indices = [key_slice.frame_index for key_slice in key_slices]
    lumen = merge_masks(masks[index] for index in (*frame_indices, find_max_lumen_frame(masks)))
    region = ViewRegion.from_segmentation(_create_airway(lumen, series.grid), is_series=True)
    if Mode(measurements["mode"]) != Mode.DYNAMIC_3D:
        return KeyFrameFigures(
            slices=_render_slices(key_slices, series, masks, region, measurements)
        )
    all_slices = key_slices + _select_min_area_slices(region, measurements)
    return KeyFrameFigures(
        slices=_render_slices(all_slices, series, masks, region, measurements),
        surfaces=_render_surfaces(key_slices, series.grid, masks),
    )


def _get_level_planes(measurements: DynamicMeasurements) -> BoundaryPlanes:
    """Return the levels in view that the user set, and the proposed ones that are informative."""
    # Each frame has its own palate tip, and a cine's superior level would hide the hard palate's.
    omitted_levels = {Boundary.PALATE_TIP}
    if Mode(measurements["mode"]) == Mode.SAGITTAL_CINE:
        omitted_levels.add(Boundary.SUPERIOR)
    user_planes = measurements["provenance"]["levels_set_by_user"]
    stored_planes = measurements.get("level_planes", user_planes)
    return {
        level: Plane.from_dict(stored_planes[level])
        if level in stored_planes
        else Plane.from_height(height_mm)
        for level in LEVELS
        if (height_mm := measurements["levels_mm"].get(level)) is not None
        and (level not in omitted_levels or level in user_planes)
    }


def _create_airway(mask: Mask | None, grid: Grid) -> Segmentation:
    return Segmentation.from_masks([("airway", mask)], grid)


def _format_caption(measurements: DynamicMeasurements, frame_index: int, description: str) -> str:
    if len(measurements["frames"]) == 1:
        return description if len(measurements.get("slices", [])) > 1 else "The only frame"
    caption = f"{description}: frame\u00a0{frame_index}"
    if (time_s := measurements["frames"][frame_index]["time_s"]) is not None:
        caption += f",\u00a0{time_s:.2f}\u00a0s"
    return caption


def _select_midline_slices(measurements: DynamicMeasurements) -> list[_KeySlice]:
    """Select the most open frame and each site's narrowest."""
    if Mode(measurements["mode"]) == Mode.DYNAMIC_3D:
        criteria = [("most open", "volume_ml", True)]
        caliber_suffix = "min_area_mm2"
    else:
        criteria = [("most open", "area_mm2", True)]
        caliber_suffix = "gap_mm"
    criteria += [(f"narrowest {site}", f"{site}_{caliber_suffix}", False) for site in Site]

    descriptions_by_frame: dict[int, list[str]] = {}
    for description, curve_key, is_maximum in criteria:
        frame_index = find_extreme_frame(measurements, curve_key, is_maximum=is_maximum)
        if frame_index is not None:
            descriptions_by_frame.setdefault(frame_index, []).append(description)
    return [
        _KeySlice(
            frame_index=frame_index,
            plane=ViewPlane.SAGITTAL,
            caption=_format_caption(
                measurements, frame_index, ", ".join(descriptions).capitalize()
            ),
        )
        for frame_index, descriptions in descriptions_by_frame.items()
    ]


def _select_min_area_slices(
    view_region: ViewRegion, measurements: DynamicMeasurements
) -> list[_KeySlice]:
    """Select a coronal and an axial slice through the narrowest cross-section of all frames."""
    minima = []
    for site in Site:
        curve_key = f"{site}_min_area_mm2"
        frame_index = find_extreme_frame(measurements, curve_key, is_maximum=False)
        if frame_index is not None:
            area_mm2 = get_frame_values(measurements, curve_key)[frame_index]
            level_mm = get_frame_values(measurements, f"{site}_min_level_mm")[frame_index]
            if level_mm is not None:
                minima.append((area_mm2, frame_index, level_mm))
    if not minima:
        return []
    _, frame_index, level_mm = min(minima)
    point_ras = transform_points(view_region.to_ras, view_region.center_mm)
    point_ras[2] = level_mm
    return [
        _KeySlice(
            frame_index=frame_index,
            plane=plane,
            caption=_format_caption(measurements, frame_index, f"{plane.capitalize()}, narrowest"),
            point_ras=point_ras,
        )
        for plane in (ViewPlane.CORONAL, ViewPlane.AXIAL)
    ]


def _select_axial_slices(grid: Grid, measurements: DynamicMeasurements) -> list[_KeySlice]:
    """Select the widest and the narrowest frame of each slice of an axial cine."""
    key_slices = []
    entries = measurements["slices"]
    for slice_index, entry in enumerate(entries):
        point_ras = transform_points(grid.ijk_to_ras, slice_index * np.eye(3)[grid.slice_axis])
        for extremum, is_maximum in (("widest", True), ("narrowest", False)):
            frame_index = find_extreme_frame(measurements, entry["curve"], is_maximum=is_maximum)
            if frame_index is None:
                continue
            description = f"Slice {slice_index}, {extremum}" if len(entries) > 1 else extremum
            key_slices.append(
                _KeySlice(
                    frame_index=frame_index,
                    plane=ViewPlane.AXIAL,
                    caption=_format_caption(measurements, frame_index, description.capitalize()),
                    point_ras=point_ras,
                )
            )
    return key_slices


def _render_slices(
    key_slices: list[_KeySlice],
    series: Series,
    masks: FrameMasks,
    region: ViewRegion,
    measurements: DynamicMeasurements,
) -> list[SliceFigure]:
    level_planes = _get_level_planes(measurements)
    slice_grids = [
        region.create_slice_grid(key_slice.plane, SLICE_PIXEL_MM, key_slice.point_ras)
        for key_slice in key_slices
    ]
    height = compute_row_height(slice_grids[:MAX_SLICES_PER_ROW], MAX_SLICE_HEIGHT_PIXELS)
    figures = []
    for key_slice, slice_grid in zip(key_slices, slice_grids, strict=True):
        spec = SliceSpec(
            voxels=series.frames[key_slice.frame_index],
            segmentation=_create_airway(masks[key_slice.frame_index], series.grid),
            plane=key_slice.plane,
            slice_grid=slice_grid,
            caption=key_slice.caption,
            level_planes=level_planes,
        )
        figure = render_slice_figure(spec, height)
        if key_slice.plane == ViewPlane.SAGITTAL:
            annotations = get_gap_annotations(measurements, key_slice.frame_index)
            draw_gap_lines(figure.image, slice_grid, annotations)
            values = [f"{item.name} {item.text.replace(' ', '\u00a0')}" for item in annotations]
            figure = replace(figure, caption=f"{figure.caption}. {'; '.join(values).capitalize()}")
        figures.append(figure)
    return figures


def _render_surfaces(
    key_slices: list[_KeySlice], grid: Grid, masks: FrameMasks
) -> dict[str, SurfaceFigure]:
    airways = {
        key_slice.caption: _create_airway(masks[key_slice.frame_index], grid)
        for key_slice in key_slices
    }
    render_grid = create_render_grid(list(airways.values()), anterior_ras=np.array([0, 1, 0]))
    if render_grid is None:
        return {}
    return {
        caption: render_surface_figure(
            airway,
            render_grid,
            max_width=MAX_SURFACE_WIDTH_PIXELS,
            max_height=MAX_SURFACE_HEIGHT_PIXELS,
        )
        for caption, airway in airways.items()
    }
