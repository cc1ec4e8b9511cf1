"""The cross-section at each region's minimum area, with its diameters. Sizes are in CSS pixels."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.anatomy import LUMEN, MEASURED_REGIONS, STRUCTURES
from ..core.geometry import Grid, transform_points
from ..core.image import Scan
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..measurement.schema import SectionGeometry, StaticMeasurements, get_region_caliber
from ..visualization.view_geometry import ViewPlane
from .figures import SliceFigure, SliceSpec, compute_row_height, render_slice_figure

SECTION_PIXEL_MM = 0.25
#: The width and height of a section's image. It is too small to reach the face.
SECTION_SIZE_MM = (60.0, 36.0)
MAX_SECTION_HEIGHT_PIXELS = 140


@dataclass(frozen=True, kw_only=True)
class SectionFigure:
    """One region's narrowest cross-section.

    Attributes
    ----------
    row_prefix
        The first word of the keys of its rows.
    ap_lines, lateral_lines
        The lumen on the line of each diameter, as (x1, y1, x2, y2) in ``slice_figure``.
    """

    row_prefix: str
    slice_figure: SliceFigure
    ap_lines: list[list[float]]
    lateral_lines: list[list[float]]


def render_section_figures(
    scan: Scan, segmentation: Segmentation, measurements: StaticMeasurements
) -> list[SectionFigure]:
    """Render the minimum of each region that has one, or of an undivided airway, at one scale."""
    airway = measurements["airway"]
    sections = {
        region.value: get_region_caliber(airway, region)["min_section"]
        for region in MEASURED_REGIONS
    }
    if not any(sections.values()):
        sections = {"airway": airway["min_section"]}
    sections = {"nasopharynx": airway["nasopharynx"]["min_section"]} | sections
    # A section may lie between two parts, so the lumen has one outline, in the region's colour.
    lumen = segmentation.get_union(LUMEN)
    figures = []
    for row_prefix, section in sections.items():
        if section is None:
            continue
        grid = _create_section_grid(section)
        structure = row_prefix if row_prefix in STRUCTURES else f"{row_prefix}_airway"
        spec = SliceSpec(
            voxels=scan.voxels,
            segmentation=replace(segmentation, masks={structure: lumen} if lumen else {}),
            plane=ViewPlane.AXIAL,
            slice_grid=grid,
            caption=f"{row_prefix.capitalize()} minimum",
        )
        height = compute_row_height([grid] * len(sections), MAX_SECTION_HEIGHT_PIXELS)
        figure = render_slice_figure(spec, height)
        figures.append(
            SectionFigure(
                row_prefix=row_prefix,
                slice_figure=figure,
                ap_lines=_project_segments(section["ap_segments_ras"], grid, figure),
                lateral_lines=_project_segments(section["lateral_segments_ras"], grid, figure),
            )
        )
    return figures


def _create_section_grid(section: SectionGeometry) -> Grid:
    """Return pixels in the plane of ``section``: the patient's right is left, and anterior up."""
    right_ras, anterior_ras = (
        np.array(section["lateral_axis_ras"]),
        np.array(section["ap_axis_ras"]),
    )
    axes = np.column_stack([right_ras, anterior_ras, np.cross(right_ras, anterior_ras)])
    column_count, row_count = (round(size_mm / SECTION_PIXEL_MM) for size_mm in SECTION_SIZE_MM)
    affine = np.eye(4)
    affine[:3, :3] = -SECTION_PIXEL_MM * axes
    center_ijk = ((column_count - 1) / 2, (row_count - 1) / 2, 0)
    affine[:3, 3] = section["point_ras"] - transform_points(affine, center_ijk)
    return Grid((1, row_count, column_count), affine)


def _project_segments(
    segments_ras: list[list[list[float]]], grid: Grid, figure: SliceFigure
) -> list[list[float]]:
    ends_ijk = transform_points(grid.ras_to_ijk, np.reshape(segments_ras, (-1, 3)))
    ends: Array = (ends_ijk[:, :2] + 0.5) * figure.pixels_per_mm * SECTION_PIXEL_MM
    return list(ends.reshape(-1, 4).round(2).tolist())
