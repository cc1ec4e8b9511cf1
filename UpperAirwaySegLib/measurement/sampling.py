"""Sampling a mask at points or on a lattice that is not aligned with its voxels."""

import numpy as np
from scipy import ndimage

from ..core.geometry import Grid, transform_points
from ..core.segmentation import Mask
from ..core.types import Array

#: A point is inside a mask if its interpolated occupancy is at least this.
MIN_INSIDE_OCCUPANCY = 0.5


def sample_occupancy(mask: Mask, grid: Grid, points_ras: Array) -> Array:
    """Interpolate ``mask``, on ``grid``, linearly at ``points_ras`` (..., 3). Outside it is 0."""
    points_ijk = transform_points(grid.crop(mask.box).ras_to_ijk, points_ras)
    coordinates = np.moveaxis(points_ijk, -1, 0)[::-1]
    return np.asarray(
        ndimage.map_coordinates(
            mask.voxels.view(np.uint8), coordinates, float, order=1, mode="grid-constant"
        )
    )


def resample_isotropic(mask: Mask, grid: Grid, spacing_mm: float) -> tuple[Array, Grid]:
    """Return the nearest voxels of ``mask`` on an axis-aligned grid that covers it, and that grid.

    ``grid`` is the geometry of ``mask``, and ``spacing_mm`` that of the new grid.
    """
    source = grid.crop(mask.box)
    corners_ras = source.corners_ras
    # The odd offset keeps the samples off the faces of aligned voxels, where rounding would decide.
    origin_ras = corners_ras.min(axis=0) + 0.43 * spacing_mm
    size_ras = np.ceil(np.ptp(corners_ras, axis=0) / spacing_mm)
    target = Grid.create_axis_aligned(origin_ras, size_ras, spacing_mm)
    to_source = (source.ras_to_ijk @ target.ijk_to_ras)[2::-1]
    # The empty margin gives the outermost voxels their whole extent.
    voxels = ndimage.affine_transform(
        np.pad(mask.voxels, 1), to_source[:, 2::-1], to_source[:, 3] + 1, target.shape, order=0
    )
    return np.asarray(voxels), target


def compute_voxel_extent_mm(grid: Grid, axis: int) -> float:
    """Return the largest step between adjacent voxels of ``grid`` along RAS ``axis`` (0 is R)."""
    return float(np.abs(grid.ijk_to_ras[axis, :3]).max())


def sample_points_ras(mask: Mask, grid: Grid, max_count: int) -> Array:
    """Return the centres (n, 3) of at most ``max_count`` evenly strided voxels of ``mask``.

    The sample does not depend on the voxel order of ``grid``.
    """
    voxels, ras_grid = grid.crop(mask.box).to_ras_order(mask.voxels)
    indices = np.flatnonzero(voxels)
    indices_kji = np.unravel_index(indices[:: 1 + len(indices) // max_count], voxels.shape)
    return transform_points(ras_grid.ijk_to_ras, np.column_stack(indices_kji[::-1]))
