"""The figures of two static results, each pair on one scale. Sizes are in CSS pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import numpy as np
from markupsafe import Markup
from PIL import Image, ImageChops

from ..core.anatomy import PHARYNX_LUMEN
from ..core.geometry import Grid, transform_points
from ..core.types import Array
from ..measurement.quality import Quality
from ..pipeline.results import Result
from ..report.figures import (
    FIGURE_GAP_PIXELS,
    PAGE_WIDTH_PIXELS,
    LevelLine,
    SliceFigure,
    SurfaceFigure,
    render_surface_figure,
)
from ..visualization.colors import BLUE, ORANGE
from ..visualization.midline import MIDLINE_PIXEL_MM, MidlineImage
from ..visualization.plots import PlotAxis, Trace, render_plot
from ..visualization.surface_rendering import create_render_grid
from ..visualization.view_geometry import ViewPlane, ViewRegion
from .alignment import SkullAlignment, compute_depths_mm
from .changes import VISIT_TITLES

VISIT_COLORS = (BLUE, ORANGE)
OVERLAP_COLOR = "#c5ced6"
#: A pixel of a surface view is background if all of its channels reach this level.
MAX_SILHOUETTE_LEVEL = 215
#: The width of both midline images, which leaves room for the table of head poses.
MAX_MIDLINES_WIDTH_PIXELS = 490
MAX_MIDLINE_HEIGHT_PIXELS = 310
MAX_SURFACE_HEIGHT_PIXELS = 230
PROFILE_SIZE_PIXELS = (PAGE_WIDTH_PIXELS // 2 - 10, 250)

_PROFILE_TITLES: dict[Literal["axial", "perpendicular"], str] = {
    "axial": "Axial cross-sectional area (mm\u00b2)",
    "perpendicular": "Area across the centreline (mm\u00b2)",
}


@dataclass(frozen=True, kw_only=True)
class ComparisonFigures:
    """The figures of the page. A list is empty if a visit lacks what it shows.

    Attributes
    ----------
    surfaces
        By caption: each visit's airway, and both superimposed.
    """

    midlines: list[SliceFigure]
    surfaces: dict[str, SurfaceFigure]
    profile_plots: list[Markup]


def render_comparison_figures(
    before: Result, after: Result, alignment: SkullAlignment
) -> ComparisonFigures:
    """Render the figures of ``before`` and ``after`` in the coordinates of ``alignment``."""
    results, affines = (before, after), alignment.affines
    is_aligned = alignment.is_on_skull
    return ComparisonFigures(
        midlines=_render_midlines(results, affines, is_aligned=is_aligned),
        surfaces=_render_surfaces(results, affines) if is_aligned else {},
        profile_plots=_render_profile_plots(results, affines, alignment.depth_title),
    )


def _render_midlines(
    results: Sequence[Result], affines: Sequence[Array], *, is_aligned: bool
) -> list[SliceFigure]:
    midlines, captions = [], []
    for result, affine, title in zip(results, affines, VISIT_TITLES, strict=True):
        stored = result.get_midline_image()
        midline = stored or MidlineImage.render(None, result.segmentation)
        if midline is None:
            return []
        midlines.append(replace(midline, grid=midline.grid.transform(affine)))
        captions.append(title if stored else f"{title}: outlines only, as no image was saved")
    if is_aligned:
        grid = _create_common_grid([midline.grid for midline in midlines])
        midlines = [MidlineImage(midline.resample(grid), grid) for midline in midlines]

    scale = min(
        MAX_MIDLINES_WIDTH_PIXELS / sum(midline.image.width for midline in midlines),
        MAX_MIDLINE_HEIGHT_PIXELS / max(midline.image.height for midline in midlines),
    )

    def get_y(grid: Grid, point: Array) -> float:
        return float((transform_points(grid.ras_to_ijk, point)[1] + 0.5) * scale)

    figures = []
    for midline, caption, result, affine in zip(midlines, captions, results, affines, strict=True):
        row = next(row for row in result.get_rows() if row.key == "airway_min_area_mm2")
        marker_y = None
        if row.point_ras and row.quality == Quality.VALID:
            marker_y = get_y(midline.grid, transform_points(affine, row.point_ras))
        palate_y = get_y(midline.grid, np.zeros(3))
        palate_line = LevelLine(title="Hard palate", left_y=palate_y, right_y=palate_y)
        figures.append(
            SliceFigure(
                image=midline.image,
                caption=caption,
                width=midline.image.width * scale,
                height=midline.image.height * scale,
                pixels_per_mm=scale / MIDLINE_PIXEL_MM,
                orientation_labels=("A", "P"),
                marker_y=marker_y,
                level_lines=[palate_line] if is_aligned else [],
            )
        )
    return figures


def _create_common_grid(grids: Sequence[Grid]) -> Grid:
    """Return the sagittal slice grid that covers ``grids``."""
    corners_mm = np.concatenate([grid.corners_ras for grid in grids])
    region = ViewRegion(
        to_ras=np.eye(4),
        lower_mm=corners_mm.min(axis=0),
        upper_mm=corners_mm.max(axis=0),
        center_mm=corners_mm.mean(axis=0),
    )
    return region.create_slice_grid(ViewPlane.SAGITTAL, MIDLINE_PIXEL_MM)


def _render_surfaces(
    results: Sequence[Result], affines: Sequence[Array]
) -> dict[str, SurfaceFigure]:
    segmentations = [
        replace(
            result.segmentation,
            grid=result.segmentation.grid.transform(affine),
            masks={
                name: mask
                for name, mask in result.segmentation.masks.items()
                if name in PHARYNX_LUMEN
            },
        )
        for result, affine in zip(results, affines, strict=True)
    ]
    render_grid = create_render_grid(segmentations, np.array([0.0, 1.0, 0.0]))
    if render_grid is None or not all(segmentation.masks for segmentation in segmentations):
        return {}
    before, after = (
        render_surface_figure(
            segmentation,
            render_grid,
            max_width=(PAGE_WIDTH_PIXELS - 1 - 2 * FIGURE_GAP_PIXELS) / 3,
            max_height=MAX_SURFACE_HEIGHT_PIXELS,
        )
        for segmentation in segmentations
    )
    superimposed = replace(
        before,
        left_image=_superimpose_views(before.left_image, after.left_image),
        posterior_image=_superimpose_views(before.posterior_image, after.posterior_image),
    )
    return dict(zip((*VISIT_TITLES, "Superimposed"), (before, after, superimposed), strict=True))


def _superimpose_views(before: Image.Image, after: Image.Image) -> Image.Image:
    """Fill the silhouettes of two views on white: with a visit's colour, or grey where both are."""
    first, second = (
        Image.fromarray(np.asarray(view).min(axis=2) < MAX_SILHOUETTE_LEVEL)
        for view in (before, after)
    )
    image = Image.new("RGB", before.size, "white")
    silhouettes = (first, second, ImageChops.logical_and(first, second))
    for color, silhouette in zip((*VISIT_COLORS, OVERLAP_COLOR), silhouettes, strict=True):
        image.paste(color, mask=silhouette)
    return image


def _render_profile_plots(
    results: Sequence[Result], affines: Sequence[Array], depth_title: str
) -> list[Markup]:
    plots = []
    for kind, area_title in _PROFILE_TITLES.items():
        traces = [
            trace
            for result, affine, title, color in zip(
                results, affines, VISIT_TITLES, VISIT_COLORS, strict=True
            )
            for trace in _create_profile_traces(result, affine, kind, title, color)
        ]
        if traces:
            plots.append(
                render_plot(
                    traces,
                    PlotAxis(label=depth_title),
                    PlotAxis(label=area_title, includes_zero=True),
                    figure_id=f"{kind}-profiles",
                    size=PROFILE_SIZE_PIXELS,
                )
            )
    return plots


def _create_profile_traces(
    result: Result, affine: Array, kind: Literal["axial", "perpendicular"], title: str, color: str
) -> list[Trace]:
    """Return a visit's profile, which is dashed in each part whose minimum is not valid."""
    profile = result.measurements["profile"]
    entries = profile[kind] if profile else []
    valid_keys = {row.key for row in result.get_rows() if row.quality == Quality.VALID}
    traces, previous = [], entries[:0]
    for is_valid, group in groupby(
        entries, key=lambda entry: f"{entry['part']}_min_area_mm2" in valid_keys
    ):
        run = [*previous, *group]
        traces.append(
            Trace(
                x=compute_depths_mm(run, affine),
                y=[entry["area_mm2"] for entry in run],
                label="" if previous else title,
                color=color,
                style="solid" if is_valid else "dashed",
            )
        )
        previous = run[-1:]
    return traces
