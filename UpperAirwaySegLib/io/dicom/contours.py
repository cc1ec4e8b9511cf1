"""Rasterising the planar contours of an RT Structure Set on a scan's grid."""

from collections import defaultdict

import numpy as np

from ...core.geometry import Grid, transform_points
from ...core.segmentation import Mask
from ...core.types import Array
from ...errors import LabelsError

#: A contour may deviate from the centre plane of its slice by this fraction of the slice spacing.
MAX_PLANE_ERROR_FRACTION = 0.25

#: Vertices are rounded to this many decimals of a voxel, so that the rounding of ContourData does
#: not decide on which side of an edge a voxel centre lies.
_VERTEX_DECIMALS = 2


def rasterize_contours(contours_ras: list[Array], grid: Grid) -> Mask | None:
    """Return the voxels whose centres are inside an odd number of their slice's contours.

    A contour inside another is therefore a hole, as is a keyhole in a single contour.

    Parameters
    ----------
    contours_ras
        The vertices (n, 3) of each closed contour of one structure.
    grid
        The scan's grid, in any voxel order.

    Returns
    -------
    The mask, or None if the contours enclose no voxel centre.

    Raises
    ------
    LabelsError
        If the contours within ``grid`` are not in the planes of its slices, or skip slices
        regularly.
    """
    contours_kji = [
        transform_points(grid.ras_to_ijk, points_ras)[:, ::-1]
        for points_ras in contours_ras
        if len(points_ras) > 2
    ]
    upper_edges = np.array(grid.shape) - 0.5
    contours_kji = [
        points
        for points in contours_kji
        if np.all((points.max(axis=0) > -0.5) & (points.min(axis=0) < upper_edges))
    ]
    if not contours_kji:
        return None
    slice_axis = int(np.max([np.ptp(points, axis=0) for points in contours_kji], axis=0).argmin())
    polygons_by_slice = defaultdict(list)
    for points in contours_kji:
        slice_index = round(points[:, slice_axis].mean())
        if np.abs(points[:, slice_axis] - slice_index).max() > MAX_PLANE_ERROR_FRACTION:
            raise LabelsError(
                "The contours do not lie in the scan's slices. "
                "Provide the series on which they were drawn."
            )
        polygon = np.delete(points, slice_axis, axis=1).round(_VERTEX_DECIMALS)
        polygons_by_slice[slice_index].append(polygon)
    slice_steps = np.diff(sorted(polygons_by_slice))
    if len(slice_steps) > 1 and slice_steps.min() > 1:
        raise LabelsError(
            f"The contours of a structure are at least {slice_steps.min()} slices apart. Provide "
            "the series on which they were drawn, or interpolate them in the editor."
        )
    voxels = np.zeros(grid.shape, bool)
    slices = np.moveaxis(voxels, slice_axis, 0)
    for slice_index, polygons in polygons_by_slice.items():
        slices[slice_index] = _fill_polygons(polygons, slices.shape[1:])
    return Mask.from_array(voxels)


def _fill_polygons(polygons: list[Array], shape: tuple[int, ...]) -> Array:
    """Apply the even-odd rule to ``polygons`` of (row, column) vertices, on pixels of ``shape``.

    A pixel centre on an edge is inside on one side of the polygon only, so areas are unbiased.
    """
    row_count, column_count = shape
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    row_ranges = np.ceil(np.sort([starts[:, 0], ends[:, 0]], axis=0)).clip(0, row_count)
    first_rows, stop_rows = row_ranges.astype(int)
    crossing_counts = stop_rows - first_rows
    edge_indices = np.repeat(np.arange(len(starts)), crossing_counts)
    rows = stop_rows[edge_indices] - (
        crossing_counts.cumsum()[edge_indices] - np.arange(len(edge_indices))
    )
    starts, directions = starts[edge_indices], (ends - starts)[edge_indices]
    columns = starts[:, 1] + (rows - starts[:, 0]) * directions[:, 1] / directions[:, 0]
    # Rounding makes the two coincident edges of a keyhole cross at the same column.
    first_columns = np.ceil(columns.round(6)).clip(0, column_count).astype(int)
    crossings = np.zeros((row_count, column_count + 1), int)
    np.add.at(crossings, (rows, first_columns), 1)
    return np.asarray(crossings.cumsum(axis=1)[:, :-1] % 2 == 1)
