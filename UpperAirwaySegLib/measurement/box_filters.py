"""Filters with a box-shaped window, as whole-array operations on shifted views.

For windows of a few voxels these are several times faster than ``scipy.ndimage``, which converts
every line to floats. Each ``window_shape`` has an odd voxel count for each axis.
"""

from collections.abc import Iterable

import numpy as np

from ..core.segmentation import find_bounding_box
from ..core.types import Array, Box


def sum_windows(values: Array, window_shape: Iterable[int]) -> Array:
    """Return the sum of ``values`` in a window around each voxel, with zeros beyond the array."""
    return _reduce_windows(np.add, values, window_shape)


def sum_lattice_windows(values: Array, window_shape: Iterable[int], lattice: Box) -> Array:
    """Return ``sum_windows(values, window_shape)[lattice]``. Each start is less than its step."""
    for axis, (size, extent) in enumerate(zip(window_shape, lattice, strict=True)):
        source = np.moveaxis(values, axis, 0)
        sums = source[extent].copy(order="K")
        for shift in range(1, size // 2 + 1):
            following = source[extent.start + shift :: extent.step]
            sums[: len(following)] += following
            first_step, start = divmod(extent.start - shift, extent.step)
            preceding = source[start :: extent.step]
            targets = sums[-first_step:]
            targets += preceding[: len(targets)]
        values = np.moveaxis(sums, 0, axis)
    return values


def dilate_mask(mask: Array, window_shape: Iterable[int]) -> Array:
    """Return whether the window around each voxel holds any of ``mask`` (k, j, i)."""
    sizes = list(window_shape)
    dilated = np.zeros(mask.shape, bool)
    if bounding_box := find_bounding_box(mask):
        box = tuple(
            slice(max(extent.start - size // 2, 0), extent.stop + size // 2)
            for extent, size in zip(bounding_box, sizes, strict=True)
        )
        dilated[box] = _reduce_windows(np.logical_or, mask[box], sizes)
    return dilated


def erode_mask(mask: Array, window_shape: Iterable[int]) -> Array:
    """Return whether all of the window around each voxel is ``mask``, or is beyond the array."""
    return _reduce_windows(np.logical_and, mask, window_shape)


def _reduce_windows(operation: np.ufunc, values: Array, window_shape: Iterable[int]) -> Array:
    result = values
    for axis, size in enumerate(window_shape):
        if size > 1:
            source, result = result, result.copy()
            source_view, result_view = np.moveaxis(source, axis, 0), np.moveaxis(result, axis, 0)
            for shift in range(1, size // 2 + 1):
                operation(result_view[shift:], source_view[:-shift], out=result_view[shift:])
                operation(result_view[:-shift], source_view[shift:], out=result_view[:-shift])
    return values.copy() if result is values else result
