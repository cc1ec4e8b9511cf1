"""The part of a scan that holds signal.

Padding, reslicing, registration and defacing fill voxels with a constant. Those voxels are out of
view for the networks and for the measurements, as if the array ended there.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from .geometry import Grid, transform_points
from .image import Scan
from .segmentation import Mask, find_bounding_box
from .types import Array, Box

#: A constant region is filler if a cube of this size fits in it, counting the space beyond the
#: array. No lumen is that wide, so air that a noise filter has set to zero stays in view.
MIN_FILLER_SIZE_MM = 32.0
#: The cube is fitted on blocks of about this size.
BLOCK_SIZE_MM = 4.0
#: Filler extends this far into constant recesses that are two blocks wide, as defacing leaves.
MAX_RECESS_DEPTH_MM = 20.0
#: An image with fewer distinct intensities is a phantom, whose constant background is air.
MIN_DISTINCT_INTENSITIES = 16


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """The voxels of a scan that hold signal.

    Attributes
    ----------
    grid
        The scan's geometry.
    box
        The bounding box of those voxels.
    is_filler
        Booleans (k, j, i) over ``box`` that mark its other voxels, or None if it has none.
    """

    grid: Grid
    box: Box
    is_filler: Array | None = None

    @classmethod
    def from_grid(cls, grid: Grid) -> "FieldOfView":
        """Create the field of view that covers all of ``grid``."""
        return cls(grid, tuple(slice(0, size) for size in grid.shape))

    @classmethod
    def detect(cls, scan: Scan) -> "FieldOfView":
        """Find the voxels of ``scan`` that are not filler."""
        is_constant = _find_fill_value(scan.voxels)
        box = None if is_constant is None else find_bounding_box(~is_constant)
        if is_constant is None or box is None or _is_phantom(scan.voxels[box]):
            return cls.from_grid(scan.grid)
        # In RAS order, so that the blocks do not depend on how the scan is stored.
        box_grid = scan.grid.crop(box)
        is_filler = np.zeros(box_grid.shape, bool)
        filler_view, ras_grid = box_grid.to_ras_order(is_filler)
        constant_view, _ = box_grid.to_ras_order(is_constant[box])
        filler_view[...] = _select_large_regions(constant_view, ras_grid.spacing_mm[::-1])
        return cls(scan.grid, box, is_filler if is_filler.any() else None)

    @property
    def box_grid(self) -> Grid:
        """The geometry of ``box``."""
        return self.grid.crop(self.box)

    def contains(self, points_ras: ArrayLike) -> Array:
        """Return whether each of ``points_ras`` (..., 3) is in view."""
        box_grid = self.box_grid
        is_inside = box_grid.contains(points_ras)
        if self.is_filler is None:
            return is_inside
        ijk = transform_points(box_grid.ras_to_ijk, points_ras).round().astype(int)
        i, j, k = np.moveaxis(ijk.clip(0, box_grid.size_ijk - 1), -1, 0)
        return np.asarray(is_inside & ~self.is_filler[k, j, i])

    def is_near_edge(self, mask: Mask, margin_mm: float = 0.0) -> bool:
        """Return whether ``mask`` touches the edge, or comes within ``margin_mm`` of it."""
        margins = 1 + (margin_mm // self.grid.spacing_mm[::-1]).astype(int)
        extended_box = tuple(
            slice(extent.start - margin, extent.stop + margin)
            for extent, margin in zip(mask.box, margins.tolist(), strict=True)
        )
        local_box = []
        for extent, limit in zip(extended_box, self.box, strict=True):
            if extent.start < limit.start or extent.stop > limit.stop:
                return True
            local_box.append(slice(extent.start - limit.start, extent.stop - limit.start))
        if self.is_filler is None or not (is_filler := self.is_filler[tuple(local_box)]).any():
            return False
        dilated = ndimage.maximum_filter(mask.to_array(extended_box), 2 * margins + 1)
        return bool((dilated & is_filler).any())


def _find_fill_value(voxels: Array) -> Array | None:
    """Return which ``voxels`` have the constant that fills the corners, or None if none does.

    Filler is zero, not a number, or the image's minimum, which is where rescaling moves a zero.
    """
    steps = [max(size - 1, 1) for size in voxels.shape]
    corners = voxels[:: steps[0], :: steps[1], :: steps[2]]
    faces = [np.take(voxels, [0, -1], axis).ravel() for axis in range(3)]
    border = np.concatenate(faces)
    if not np.isfinite(border).all():
        return np.asarray(~np.isfinite(voxels) | (voxels == 0))
    value = 0 if (corners == 0).any() else border.min()
    if np.count_nonzero(border == value) < 0.01 * border.size:
        return None
    return np.asarray(voxels == value)


def _is_phantom(voxels: Array) -> bool:
    step = max(int((voxels.size / 50_000) ** (1 / 3)), 1)
    return len(np.unique(voxels[::step, ::step, ::step])) < MIN_DISTINCT_INTENSITIES


def _select_large_regions(is_constant: Array, spacing_mm: Array) -> Array:
    """Return the morphological opening of ``is_constant`` by a cube of ``MIN_FILLER_SIZE_MM``.

    ``spacing_mm`` is in the order of the array's axes.
    """
    factors = np.maximum(BLOCK_SIZE_MM // spacing_mm, 1).astype(int)
    blocks = is_constant
    for axis, factor in enumerate(factors):
        blocks = np.logical_and.reduceat(blocks, np.arange(0, blocks.shape[axis], factor), axis)
    radii = np.ceil(MIN_FILLER_SIZE_MM / 2 / (spacing_mm * factors)).astype(int)
    padded = np.pad(blocks, [(radius, radius) for radius in radii], constant_values=True)
    eroded = ndimage.minimum_filter(padded, 2 * radii + 1, mode="constant", cval=True)
    interior = tuple(slice(radius, -radius) for radius in radii)
    opened = ndimage.maximum_filter(eroded, 2 * radii + 1)[interior]
    if not opened.any():
        return np.zeros_like(is_constant)
    wide_blocks = ndimage.binary_opening(blocks, np.ones((2, 2, 2)))
    recess_depth = round(MAX_RECESS_DEPTH_MM / BLOCK_SIZE_MM)
    opened = ndimage.binary_dilation(opened, iterations=recess_depth, mask=wide_blocks)
    # One more block on each side reaches the constant voxels of the blocks at the region's edge.
    selected = ndimage.maximum_filter(opened, 3)
    for axis, factor in enumerate(factors):
        selected = np.repeat(selected, factor, axis)
    return np.asarray(selected[tuple(map(slice, is_constant.shape))] & is_constant)
