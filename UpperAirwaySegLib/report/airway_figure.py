"""The airway and its tissues in 3D, beside the area profile. Sizes are in CSS pixels."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from ..core.anatomy import MEASURED_REGIONS, format_title
from ..core.enums import PlaneOrientation
from ..core.head_pose import HeadPose
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..measurement.rows import Row
from ..measurement.schema import ProfileEntry, ProfileMeasurements, StaticMeasurements
from ..visualization.colors import BLUE, GRAY, RED, get_structure_color
from ..visualization.plots import DEFAULT_MARGINS, Band, Limits, PlotAxis, Trace, render_plot
from ..visualization.surface_rendering import create_render_grid
from ..visualization.view_geometry import ViewRegion
from .figures import FIGURE_GAP_PIXELS, PAGE_WIDTH_PIXELS, SurfaceFigure, render_surface_figure

PROFILE_HEIGHT_PIXELS = 265
MAX_SURFACE_WIDTH_PIXELS = 0.58 * PAGE_WIDTH_PIXELS


@dataclass(frozen=True, kw_only=True)
class AirwayFigure:
    """The surface views beside the area profile, on one vertical scale.

    Attributes
    ----------
    surface_y
        The distance from the figure's top to the surface views.
    min_area_y
        The distance from the figure's top to the level of the minimum area, if it is known.
    profile_plot
        None if the profile could not be measured.
    """

    surface: SurfaceFigure
    height: float
    surface_y: float
    min_area_y: float | None
    profile_plot: Markup | None


@dataclass(frozen=True, kw_only=True)
class _VerticalAxis:
    """The profile's coordinate: a point's dot product with ``direction_ras``, less an origin."""

    label: str
    direction_ras: Array
    origin_mm: float = 0.0

    def compute_positions_mm(self, points_ras: list[list[float]] | Array) -> Array:
        return np.asarray(np.reshape(points_ras, (-1, 3)) @ self.direction_ras - self.origin_mm)

    def locate_entries_mm(self, entries: list[ProfileEntry]) -> Array:
        return self.compute_positions_mm([entry["point_ras"] for entry in entries])


def render_airway_figure(
    segmentation: Segmentation, region: ViewRegion, measurements: StaticMeasurements, minimum: Row
) -> AirwayFigure | None:
    """Render ``segmentation``, facing as in ``region``, and mark the area ``minimum``.

    Returns
    -------
    None if there is no lumen.
    """
    superior_ras, axis = _create_vertical_axis(measurements)
    render_grid = create_render_grid(
        [segmentation], region.to_ras[:3, 1], superior_ras, includes_tissues=True
    )
    if render_grid is None:
        return None
    axes_height = PROFILE_HEIGHT_PIXELS - DEFAULT_MARGINS.top - DEFAULT_MARGINS.bottom
    surface = render_surface_figure(
        segmentation,
        render_grid,
        max_width=MAX_SURFACE_WIDTH_PIXELS,
        max_height=axes_height,
        includes_tissues=True,
    )
    # If the width limits the views, they are centred vertically beside a plot of full height.
    half_height_ras = superior_ras * axes_height / surface.pixels_per_mm / 2
    center_ras = render_grid.corners_ras.mean(axis=0)
    ends_ras = np.array([center_ras - half_height_ras, center_ras + half_height_ras])
    bottom_mm, top_mm = axis.compute_positions_mm(ends_ras).tolist()

    min_area_y = None
    if minimum.point_ras:
        distance_mm = abs(axis.compute_positions_mm([minimum.point_ras]).item() - top_mm)
        min_area_y = DEFAULT_MARGINS.top + surface.pixels_per_mm * distance_mm
    profile_plot = None
    if profile := measurements.get("profile"):
        nasopharynx = measurements["airway"]["nasopharynx"]["profile"] or []
        width = int(PAGE_WIDTH_PIXELS - surface.width) - FIGURE_GAP_PIXELS - 2
        profile_plot = _render_profile_plot(
            profile, nasopharynx, minimum, axis, (bottom_mm, top_mm), width
        )
    return AirwayFigure(
        surface=surface,
        height=PROFILE_HEIGHT_PIXELS,
        surface_y=DEFAULT_MARGINS.top + (axes_height - surface.height) / 2,
        min_area_y=min_area_y,
        profile_plot=profile_plot,
    )


def _create_vertical_axis(measurements: StaticMeasurements) -> tuple[Array, _VerticalAxis]:
    """Return the views' upward direction (3,), and the axis: below the hard palate, if known."""
    airway = measurements["airway"]
    point_ras, depth_mm = airway["min_area_point_ras"], airway["min_area_below_palate_mm"]
    superior_ras = HeadPose().superior_ras
    if point_ras is None or depth_mm is None:
        return superior_ras, _VerticalAxis(label="Level (mm)", direction_ras=superior_ras)
    if measurements["provenance"]["settings"]["planes"] == PlaneOrientation.ANATOMICAL:
        superior_ras = HeadPose.from_dict(measurements["head_pose"]).superior_ras
    return superior_ras, _VerticalAxis(
        label="Below the hard palate (mm)",
        direction_ras=-superior_ras,
        origin_mm=float(-superior_ras @ point_ras - depth_mm),
    )


def _render_profile_plot(
    profile: ProfileMeasurements,
    nasopharynx: list[ProfileEntry],
    minimum: Row,
    axis: _VerticalAxis,
    limits_mm: Limits,
    width: int,
) -> Markup:
    axial, perpendicular = profile["axial"], profile["perpendicular"]
    traces = [
        Trace(
            x=[entry["area_mm2"] for entry in axial],
            y=axis.locate_entries_mm(axial),
            label="Axial",
            color=GRAY,
            style="dashed",
        ),
        Trace(
            x=[entry["area_mm2"] for entry in nasopharynx + perpendicular],
            y=axis.locate_entries_mm(nasopharynx + perpendicular),
            label="Perpendicular",
            color=BLUE,
        ),
    ]
    if minimum.point_ras:
        x, y = [minimum.value], axis.compute_positions_mm([minimum.point_ras])
        traces.append(Trace(x=x, y=y, label="Minimum", color=RED, style="points"))
    return render_plot(
        traces,
        PlotAxis(label="Cross-sectional area (mm\u00b2)", includes_zero=True),
        PlotAxis(label=axis.label, limits=limits_mm),
        figure_id="profile",
        size=(width, PROFILE_HEIGHT_PIXELS),
        bands=_create_region_bands(perpendicular, axis),
    )


def _create_region_bands(entries: list[ProfileEntry], axis: _VerticalAxis) -> list[Band]:
    """Return a band for each region in ``entries``, which extends down to the next region."""
    positions_mm = axis.locate_entries_mm(entries).tolist()
    parts = [entry["part"] for entry in entries]
    bands = []
    stop_index = len(entries) - 1
    for region, structure in reversed(MEASURED_REGIONS.items()):
        if region in parts:
            start_index = parts.index(region)
            bands.append(
                Band(
                    axis="y",
                    intervals=[(positions_mm[start_index], positions_mm[stop_index])],
                    label=format_title(region),
                    color=get_structure_color(structure),
                )
            )
            stop_index = start_index
    return bands
