"""Operations on stacks of slices, which the baseline methods use in training and inference."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.geometry import Grid, transform_points
from ..core.image import Scan
from ..core.types import Array

#: The percentiles of the foreground that follow the minimum as Nyul's intensity landmarks.
FOREGROUND_PERCENTILES = (*range(10, 100, 10), 99.8)
#: Both networks downsample a slice four times, so this must divide its size.
SIZE_MULTIPLE_PIXELS = 16


def to_finite_float32(voxels: Array) -> Array:
    """Return a C-ordered float32 copy of ``voxels``, with zero for non-finite values."""
    return np.nan_to_num(np.array(voxels, np.float32, order="C"), copy=False, posinf=0, neginf=0)


def compute_intensity_landmarks(voxels: Array) -> Array:
    """Return the minimum of ``voxels``, followed by the ``FOREGROUND_PERCENTILES``.

    As in Nyul and Udupa, the foreground is what is at least as bright as the mean.
    """
    values = to_finite_float32(voxels)
    # Rounding can put the mean of a constant image above its maximum.
    foreground = values[values >= min(values.mean(), values.max())]
    return np.array([values.min(), *np.percentile(foreground, FOREGROUND_PERCENTILES)])


def resample_slices(values: Array, grid: Grid, spacing_mm: float) -> Scan:
    """Resize each slice of ``values`` (k, j, i), on ``grid``, to pixels of about ``spacing_mm``."""
    size_ij = np.maximum(grid.size_ijk[:2] * grid.spacing_mm[:2] / spacing_mm, 1).round()
    factors_ijk = np.array([*(grid.size_ijk[:2] / size_ij), 1])
    images = resize_slices(torch.from_numpy(values), (int(size_ij[1]), int(size_ij[0])))
    return Scan(images.numpy(), grid.downsample(factors_ijk).ijk_to_ras)


def resize_slices(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resize ``images`` (n, row, column) bilinearly to ``shape`` (row, column)."""
    if images.shape[1:] == shape:
        return images
    is_shrinking = shape[0] < images.shape[1]
    resized = functional.interpolate(
        images[:, None], shape, mode="bilinear", antialias=is_shrinking
    )
    return resized[:, 0]


def get_crop_start(
    center_fractions: tuple[float, ...], size: tuple[int, ...], shape: tuple[int, ...]
) -> Array:
    """Return the first row and column of a crop, which may be negative.

    Parameters
    ----------
    center_fractions
        The crop's centre, as fractions of ``shape``.
    size, shape
        The rows and columns of the crop, and of the slice.
    """
    return np.asarray(np.round(np.multiply(center_fractions, shape) - np.divide(size, 2)), int)


def crop_slices(
    images: Tensor, start: Array, size: tuple[int, ...], fill_value: float = 0
) -> Tensor:
    """Crop ``images`` (n, row, column) to ``size`` from ``start``, padding with ``fill_value``."""
    top, left = start.tolist()
    bottom_padding, right_padding = (start + size - images.shape[1:]).tolist()
    return functional.pad(images, (-left, right_padding, -top, bottom_padding), value=fill_value)


def normalize_min_max(images: Tensor) -> Tensor:
    """Scale each of ``images`` (n, row, column) to the range 0 to 1: Xie's equation 1."""
    minima = images.amin((1, 2), keepdim=True)
    maxima = images.amax((1, 2), keepdim=True)
    return (images - minima) / (maxima - minima).clamp(min=1e-6)


def get_slice_heights_mm(grid: Grid, point_ras: Array) -> Array:
    """Return the height (k,) above ``point_ras`` of each slice of a ``grid`` in RAS voxel order."""
    point_k = transform_points(grid.ras_to_ijk, point_ras)[2]
    return np.asarray((np.arange(grid.shape[0]) - point_k) * grid.spacing_mm[2])
