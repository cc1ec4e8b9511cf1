"""Figures for outlining scans and cines, and for comparing predictions with the outlines.

Positions are RAS millimetres. A plane's horizontal and vertical coordinates are (A, S) if it is
sagittal, (R, S) if coronal and (R, A) if axial.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator
from scipy import ndimage

from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.errors import InputError
from UpperAirwaySegLib.io.readers import read_volume

from .annotation import (
    IGNORE_KEY,
    OUTLINED_STRUCTURES,
    PLANE_AXES,
    CineOutlinesDict,
    PlaneOutlinesDict,
    PolygonsByStructure,
    get_label_values,
    read_cine_outlines,
    read_scan_annotation,
    read_scan_outlines,
)
from .metrics import SCORING_SPACING_MM, compute_in_plane_dice
from .pipelines import predict_scan, to_label_image
from .sources import OutlineSet, get_outline_path, get_scan_name

OUTLINE_COLORS = {
    "airway": "cyan",
    "tongue": "red",
    "soft_palate": "lime",
    "mandible": "yellow",
    "fat_pads": "magenta",
    "epiglottis": "orange",
    "lateral_walls": "violet",
    "other_tongue": "sandybrown",
    "nasal_cavity": "dodgerblue",
    IGNORE_KEY: "white",
}
OUT_OF_VIEW_RGBA = (0, 0, 0.5, 1)
#: A plane is resampled to this many pixels along each side.
PLANE_PIXEL_COUNT = 160
PLANE_VIEW_MM = 130
OVERVIEW_MM = 260
#: The width of a comparison's view, which is small enough to exclude the face.
COMPARISON_VIEW_MM = 100.0
COMPARISON_PLANE_COUNT = 3
MAX_SHEET_COLUMNS = 3
BIAS_FIELD_SIGMA_MM = 18.0
FIGURE_DPI = 100

_RAS_TO_LPS_DIRECTIONS = RAS_TO_LPS[:3, :3]


def parse_plane(text: str) -> PlaneOutlinesDict:
    """Convert ``text`` such as ``axial=-40`` to a plane without outlines.

    Raises
    ------
    ValueError
        If the orientation or the position is invalid.
    """
    orientation, _, position = text.partition("=")
    if orientation not in PLANE_AXES:
        raise ValueError(f"The orientation {orientation!r} is not one of {', '.join(PLANE_AXES)}.")
    return _create_plane(orientation, float(position))


def draw_scan(
    scan_path: Path,
    output_prefix: str,
    *,
    planes: Sequence[PlaneOutlinesDict] = (),
    outline_path: Path | None = None,
    center_ras: Sequence[float] | None = None,
    view_mm: float | None = None,
    as_sheet: bool = False,
) -> list[Path]:
    """Draw planes of a static scan under a millimetre grid.

    Parameters
    ----------
    output_prefix
        The figures are written to ``<output_prefix>-<index>.png``.
    planes
        The planes to draw. If there are none, one sheet gives an overview.
    outline_path
        An outline file, whose planes and outlines are drawn instead of ``planes``.
    center_ras, view_mm
        The centre of the view, by default the scan's, and its width.
    as_sheet
        Whether all planes share one figure.

    Returns
    -------
    The paths of the figures.
    """
    image = sitk.ReadImage(scan_path, sitk.sitkFloat32)
    if center_ras is None:
        center_ijk = [size / 2 for size in image.GetSize()]
        center_lps = image.TransformContinuousIndexToPhysicalPoint(center_ijk)
        view_center_ras = np.round(_RAS_TO_LPS_DIRECTIONS @ center_lps)
    else:
        view_center_ras = np.array(center_ras)
    if outline_path is not None:
        planes = read_scan_outlines(outline_path)["planes"]
    width_mm = view_mm or (PLANE_VIEW_MM if planes else OVERVIEW_MM)
    if not planes:
        planes, as_sheet = _create_overview_planes(view_center_ras), True

    def draw_panel(axes: Axes, plane: PlaneOutlinesDict) -> None:
        _draw_image_plane(axes, image, plane, view_center_ras, width_mm)
        _draw_outlines(axes, plane["structures"])

    return _write_figures(planes, draw_panel, output_prefix, as_sheet=as_sheet)


def draw_cine(
    cine_path: Path,
    output_prefix: str,
    *,
    frame_indices: Sequence[int] = (),
    outline_path: Path | None = None,
    center_as: Sequence[float],
    view_mm: float,
    as_sheet: bool = False,
) -> list[Path]:
    """Draw bias-corrected frames of a sagittal cine's middle slice, like ``draw_scan``.

    Parameters
    ----------
    frame_indices
        The frames to draw; by default the outlined ones or, without outlines, the mean frame.
    outline_path
        An outline file, whose outlines and landmarks are drawn too.
    center_as
        The A and S coordinates of the view's centre.

    Returns
    -------
    The paths of the figures.
    """
    cine = sitk.ReadImage(cine_path, sitk.sitkFloat32)
    outlines = CineOutlinesDict(landmarks_as={}, frames={})
    if outline_path is not None:
        outlines = read_cine_outlines(outline_path)
    frame_indices = frame_indices or [int(key) for key in outlines["frames"]]
    center_lps = cine.TransformContinuousIndexToPhysicalPoint(
        [(size - 1) / 2 for size in cine.GetSize()]
    )
    midline_mm = -center_lps[0]
    plane, center_ras = _create_plane("sagittal", midline_mm), np.array([midline_mm, *center_as])

    def draw_panel(axes: Axes, frame_index: int | None) -> None:
        _draw_image_plane(axes, _extract_frame(cine, frame_index), plane, center_ras, view_mm)
        title = "mean" if frame_index is None else str(frame_index)
        axes.set_title(f"{title}   points are [A, S]", size=10)
        _draw_outlines(axes, outlines["frames"].get(str(frame_index), {}))
        for point_as in outlines["landmarks_as"].values():
            if point_as:
                axes.plot(*point_as, "+", color="yellow")

    panels: Sequence[int | None] = frame_indices or [None]
    return _write_figures(panels, draw_panel, output_prefix, as_sheet=as_sheet)


def draw_comparison_sheet(
    scan_paths: Sequence[Path], output_path: Path, model_directory: Path | None
) -> None:
    """Draw the filled prediction under the outlines, in one row for each scan.

    Parameters
    ----------
    scan_paths
        Training or held-out scans.
    output_path
        The image file to write.
    model_directory
        Models that replace the shipped ones, or None.

    Raises
    ------
    InputError
        If a scan has no outlines.
    """
    figure = Figure((3.2 * COMPARISON_PLANE_COUNT, 3.4 * len(scan_paths)), layout="tight")
    rows = figure.subplots(len(scan_paths), COMPARISON_PLANE_COUNT, squeeze=False)
    for scan_path, row in zip(scan_paths, rows, strict=True):
        _draw_comparison_row(list(row), scan_path, model_directory)
    figure.savefig(output_path, dpi=FIGURE_DPI)


def _create_plane(orientation: str, position_mm: float) -> PlaneOutlinesDict:
    return {"plane": orientation, "at_mm": position_mm, "structures": {}}


def _create_overview_planes(center_ras: Array) -> list[PlaneOutlinesDict]:
    right_mm, anterior_mm, superior_mm = center_ras.tolist()
    return [
        _create_plane("sagittal", right_mm),
        *(_create_plane("coronal", anterior_mm + offset_mm) for offset_mm in (20, 60)),
        *(_create_plane("axial", superior_mm + offset_mm) for offset_mm in (-20, -50, -80)),
    ]


def _write_figures[Panel](
    panels: Sequence[Panel],
    draw_panel: Callable[[Axes, Panel], None],
    output_prefix: str,
    *,
    as_sheet: bool,
) -> list[Path]:
    groups = [panels] if as_sheet else [[panel] for panel in panels]
    panel_inches = 4.8 if as_sheet else 10
    paths = []
    for figure_index, group in enumerate(groups):
        column_count = min(len(group), MAX_SHEET_COLUMNS)
        row_count = math.ceil(len(group) / column_count)
        figure = Figure((panel_inches * column_count, panel_inches * row_count), layout="tight")
        for panel_number, panel in enumerate(group, start=1):
            draw_panel(figure.add_subplot(row_count, column_count, panel_number), panel)
        paths.append(Path(f"{output_prefix}-{figure_index}.png"))
        figure.savefig(paths[-1], dpi=FIGURE_DPI)
    return paths


def _draw_image_plane(
    axes: Axes, image: sitk.Image, plane: PlaneOutlinesDict, center_ras: Array, view_mm: float
) -> None:
    """Draw a square, sinc-interpolated view of ``plane``, in blue where it is outside ``image``."""
    horizontal_axis, vertical_axis, normal_axis = ras_axes = list(PLANE_AXES[plane["plane"]])
    origin_ras = center_ras - view_mm / 2
    origin_ras[normal_axis] = plane["at_mm"]
    pixel_mm = view_mm / (PLANE_PIXEL_COUNT - 1)
    resampled = sitk.Resample(
        image,
        size=[PLANE_PIXEL_COUNT, PLANE_PIXEL_COUNT, 1],
        interpolator=sitk.sitkHammingWindowedSinc,
        outputOrigin=(_RAS_TO_LPS_DIRECTIONS @ origin_ras).tolist(),
        outputSpacing=[pixel_mm] * 3,
        outputDirection=_RAS_TO_LPS_DIRECTIONS[:, ras_axes].ravel().tolist(),
        defaultPixelValue=np.nan,
    )
    pixels = sitk.GetArrayFromImage(resampled)[0]
    gray_levels = np.clip(pixels / np.nanpercentile(pixels, 99.7), 0, 1) ** 0.85
    left_mm, bottom_mm = origin_ras[[horizontal_axis, vertical_axis]] - pixel_mm / 2
    side_mm = PLANE_PIXEL_COUNT * pixel_mm
    extent = (left_mm, left_mm + side_mm, bottom_mm, bottom_mm + side_mm)
    # Interpolating NaN would erase the scan's outermost millimetres, so the blue is an overlay.
    overlay = np.isnan(gray_levels)[..., None] * OUT_OF_VIEW_RGBA
    axes.imshow(
        np.nan_to_num(gray_levels), "gray", interpolation="lanczos", origin="lower", extent=extent
    )
    axes.imshow(overlay, interpolation="nearest", origin="lower", extent=extent)

    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MultipleLocator(10 if view_mm <= 180 else 20))
    axes.tick_params(labelsize=8, top=True, right=True, labeltop=True, labelright=True)
    axes.grid(color="deepskyblue", alpha=0.25, linewidth=0.5)
    position = f"{'RAS'[normal_axis]}={plane['at_mm']:g}"
    coordinates = f"[{'RAS'[horizontal_axis]}, {'RAS'[vertical_axis]}]"
    axes.set_title(f"{plane['plane']} {position}   points are {coordinates}", size=10)


def _draw_outlines(axes: Axes, polygons: PolygonsByStructure, line_width: float = 0.9) -> None:
    for name, structure_polygons in polygons.items():
        color = OUTLINE_COLORS[name]
        for polygon in structure_polygons:
            axes.fill(*np.transpose(polygon), fill=False, edgecolor=color, linewidth=line_width)


def _extract_frame(cine: sitk.Image, frame_index: int | None) -> sitk.Image:
    """Return one frame, or the mean frame for None, with most of the bias field removed."""
    frames = sitk.GetArrayFromImage(cine).reshape(-1, *cine.GetSize()[2::-1])
    mean_frame = frames.mean(axis=0)
    bias_field = ndimage.gaussian_filter(mean_frame, BIAS_FIELD_SIGMA_MM / cine.GetSpacing()[0])
    frame = mean_frame if frame_index is None else frames[frame_index]
    pixels = frame / (bias_field + 0.08 * bias_field.max())
    image = sitk.GetImageFromArray(pixels.astype(np.float32))
    image.CopyInformation(cine if cine.GetDimension() == 3 else cine[:, :, :, 0])
    return image


def _find_outline_path(scan_name: str) -> Path:
    for outline_set in (OutlineSet.HELD_OUT, OutlineSet.TRAIN):
        path = get_outline_path(scan_name, outline_set)
        if path.exists():
            return path
    raise InputError(f"The scan {scan_name} has no outlines. Choose a training or held-out scan.")


def _draw_comparison_row(row: list[Axes], scan_path: Path, model_directory: Path | None) -> None:
    name = get_scan_name(scan_path)
    outline_path, scan = _find_outline_path(name), read_volume(scan_path)
    prediction = predict_scan(scan, model_directory)
    labels = to_label_image(prediction.segmentation)
    center_ras = prediction.boundaries_ras[Boundary.PALATE_TIP] + (0, 12, -8)
    image = sitk.ReadImage(scan_path, sitk.sitkFloat32)
    for axes, plane in zip(row, read_scan_outlines(outline_path)["planes"], strict=False):
        _draw_image_plane(axes, image, plane, center_ras, COMPARISON_VIEW_MM)
        axes.set(title="", xlim=axes.get_xlim(), ylim=axes.get_ylim())
        axes.axis("off")
        _draw_label_comparison(axes, labels, plane, center_ras)
    planes = read_scan_annotation(outline_path, scan.grid, SCORING_SPACING_MM).planes
    dice = compute_in_plane_dice(labels, planes, ["airway"])["airway"]
    row[0].set_title(f"{name}: airway Dice {dice:.2f}", loc="left", size=11)


def _draw_label_comparison(
    axes: Axes, labels: Scan, plane: PlaneOutlinesDict, center_ras: Array
) -> None:
    horizontal_axis, vertical_axis, _ = PLANE_AXES[plane["plane"]]
    offsets_mm = np.linspace(-COMPARISON_VIEW_MM / 2, COMPARISON_VIEW_MM / 2, 200)
    points_ras = np.full((len(offsets_mm), len(offsets_mm), 3), float(plane["at_mm"]))
    points_ras[..., horizontal_axis] = center_ras[horizontal_axis] + offsets_mm
    points_ras[..., vertical_axis] = center_ras[vertical_axis] + offsets_mm[:, None]
    points_kji = np.moveaxis(transform_points(labels.grid.ras_to_ijk, points_ras), -1, 0)[::-1]
    x_mm, y_mm = points_ras[..., horizontal_axis], points_ras[..., vertical_axis]
    for name in OUTLINED_STRUCTURES:
        mask = np.isin(labels.voxels, get_label_values(name)).astype(np.float32)
        samples = ndimage.map_coordinates(mask, points_kji, order=1)
        axes.contourf(x_mm, y_mm, samples, [0.5, 2], colors=OUTLINE_COLORS[name], alpha=0.3)
        _draw_outlines(axes, {name: plane["structures"].get(name, [])}, line_width=0.8)
