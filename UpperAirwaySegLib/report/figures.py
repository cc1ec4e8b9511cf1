"""The images of a report and their layout, in CSS pixels. ``result_macros.html.j2`` draws them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from ..core.anatomy import format_title
from ..core.geometry import Grid, transform_points
from ..core.levels import BoundaryPlanes
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..visualization.overlays import render_overlay
from ..visualization.surface_rendering import RENDER_SPACING_MM, render_surface_views
from ..visualization.view_geometry import ViewPlane

#: The width of the text on a printed page.
PAGE_WIDTH_PIXELS = 700
#: The distance between adjacent figures. ``result.css`` has the same value.
FIGURE_GAP_PIXELS = 6
#: The resolution at which slices are rendered.
SLICE_PIXEL_MM = 0.3

#: The anatomical directions at the left and the right edge of a slice.
_ORIENTATION_LABELS = {
    ViewPlane.SAGITTAL: ("A", "P"),
    ViewPlane.CORONAL: ("R", "L"),
    ViewPlane.AXIAL: ("R", "L"),
}


@dataclass(frozen=True, kw_only=True)
class SliceSpec:
    """The content of one slice figure.

    Attributes
    ----------
    voxels
        The intensities (k, j, i) on the grid of ``segmentation``.
    slice_grid
        The pixels to render, in the orientation ``plane``.
    marker_ras
        A point (3,) whose height arrows mark, if any.
    level_planes
        The levels to draw. They are drawn only on a sagittal slice.
    """

    voxels: Array
    segmentation: Segmentation
    plane: ViewPlane
    slice_grid: Grid
    caption: str
    marker_ras: Array | None = None
    level_planes: BoundaryPlanes = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class LevelLine:
    """A level on a slice figure, as distances from the top at the left and the right edge."""

    title: str
    left_y: float
    right_y: float


@dataclass(frozen=True, kw_only=True)
class SliceFigure:
    """A rendered slice and the geometry of its annotations.

    Attributes
    ----------
    orientation_labels
        The letters at its left and its right edge.
    marker_y
        The arrows' distance from its top, or None for no arrows.
    """

    image: Image.Image
    caption: str
    width: float
    height: float
    pixels_per_mm: float
    orientation_labels: tuple[str, str]
    marker_y: float | None
    level_lines: list[LevelLine]


@dataclass(frozen=True, kw_only=True)
class SurfaceFigure:
    """The airway's surface from the left and from posterior, side by side at one scale."""

    left_image: Image.Image
    posterior_image: Image.Image
    left_width: float
    posterior_width: float
    height: float
    pixels_per_mm: float

    @property
    def width(self) -> float:
        """The width of both views."""
        return self.left_width + self.posterior_width


def compute_row_height(slice_grids: Sequence[Grid], max_height: float) -> float:
    """Return the height, up to ``max_height``, at which ``slice_grids`` fit across the page."""
    total_aspect_ratio = sum(grid.shape[2] / grid.shape[1] for grid in slice_grids)
    # One spare pixel keeps rounding in the browser from wrapping the row.
    available_width = PAGE_WIDTH_PIXELS - 1 - FIGURE_GAP_PIXELS * (len(slice_grids) - 1)
    return min(available_width / total_aspect_ratio, max_height)


def render_slice_figure(spec: SliceSpec, height: float) -> SliceFigure:
    """Render ``spec`` for display at ``height``."""
    grid = spec.slice_grid
    _, row_count, column_count = grid.shape
    scale = height / row_count
    marker_y = None
    if spec.marker_ras is not None:
        marker_row = transform_points(grid.ras_to_ijk, spec.marker_ras)[1]
        marker_y = float((marker_row + 0.5) * scale)
    return SliceFigure(
        image=render_overlay(spec.voxels, spec.segmentation, grid),
        caption=spec.caption,
        width=column_count * scale,
        height=height,
        pixels_per_mm=float(scale / grid.spacing_mm[1]),
        orientation_labels=_ORIENTATION_LABELS[spec.plane],
        marker_y=marker_y,
        level_lines=_compute_level_lines(spec, height) if spec.plane == ViewPlane.SAGITTAL else [],
    )


def _compute_level_lines(spec: SliceSpec, height: float) -> list[LevelLine]:
    """Intersect the levels of ``spec`` with its slice, and omit those that pass outside it."""
    _, row_count, column_count = spec.slice_grid.shape
    corners_ijk = [(i - 0.5, j - 0.5, 0) for j in (0, row_count) for i in (0, column_count)]
    corners_ras = transform_points(spec.slice_grid.ijk_to_ras, np.array(corners_ijk))
    lines = []
    for level, plane in spec.level_planes.items():
        top_mm, bottom_mm = (corners_ras[:, 2] - plane.get_height_mm(corners_ras)).reshape(2, 2)
        left_y, right_y = (height * top_mm / (top_mm - bottom_mm)).tolist()
        if max(left_y, right_y) > 0 and min(left_y, right_y) < height:
            lines.append(LevelLine(title=format_title(level), left_y=left_y, right_y=right_y))
    return lines


def render_surface_figure(
    segmentation: Segmentation,
    render_grid: Grid,
    *,
    max_width: float,
    max_height: float,
    includes_tissues: bool = False,
) -> SurfaceFigure:
    """Render ``segmentation`` on ``render_grid``, scaled to fit ``max_width`` by ``max_height``."""
    width_mm, depth_mm, height_mm = (render_grid.size_ijk * RENDER_SPACING_MM).tolist()
    pixels_per_mm = min(max_height / height_mm, max_width / (width_mm + depth_mm))
    views = render_surface_views(segmentation, render_grid, includes_tissues=includes_tissues)
    return SurfaceFigure(
        left_image=views.left,
        posterior_image=views.posterior,
        left_width=pixels_per_mm * depth_mm,
        posterior_width=pixels_per_mm * width_mm,
        height=pixels_per_mm * height_mm,
        pixels_per_mm=pixels_per_mm,
    )
