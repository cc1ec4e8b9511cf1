"""Sampling tensors at points in patient space.

Normalized coordinates are those of ``grid_sample``: (i, j, k), scaled so that a grid's field of
view runs from -1 to 1.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ..core.geometry import Grid
from ..core.types import Array

#: The networks' input outside the field of view, which distinguishes it from air.
OUT_OF_VIEW_INTENSITY = -1.0
#: Bias-corrected intensities are about one in tissue, and are clipped at this value.
MAX_INTENSITY = 4.0
#: Fewer points than this are interpolated by one thread.
MIN_PARALLEL_POINT_COUNT = 10_000


def stack_on_device(arrays: Sequence[Array], device: str) -> Tensor:
    """Stack ``arrays`` of one shape and any type into a float32 tensor on ``device``.

    For CUDA, the staging buffer is pinned so that the transfer is asynchronous, and 16-bit
    integers are converted after it.
    """
    is_cuda = device == "cuda"
    is_int16 = all(array.dtype == np.int16 for array in arrays)
    dtype = torch.int16 if is_cuda and is_int16 else torch.float32
    values = torch.empty((len(arrays), *arrays[0].shape), dtype=dtype, pin_memory=is_cuda)
    np.stack(arrays, out=values.numpy(), casting="unsafe")
    return values.to(device, non_blocking=True).float()


def compute_voxel_centers(grid: Grid, device: str | torch.device = "cpu") -> Tensor:
    """Return the RAS position (k, j, i, 3) of every voxel of ``grid``, on ``device``."""
    affine = torch.tensor(grid.ijk_to_ras[:3].T, dtype=torch.float32, device=device)
    step_i, step_j, step_k, origin = affine
    k, j, i = [torch.arange(size, device=device)[:, None] for size in grid.shape]
    points: Tensor = (origin + k * step_k)[:, None, None] + (j * step_j)[:, None] + i * step_i
    return points


def normalize_points(grid: Grid, points_ras: Tensor) -> Tensor:
    """Convert ``points_ras`` (..., 3) to the normalized coordinates of ``grid``."""
    affine = points_ras.new_tensor(_get_ras_to_normalized(grid)[:3])
    return functional.linear(points_ras, affine[:, :3], affine[:, 3])


def _get_ras_to_normalized(grid: Grid) -> Array:
    ijk_to_normalized = np.diag([*(2 / grid.size_ijk), 1.0])
    ijk_to_normalized[:3, 3] = 1 / grid.size_ijk - 1
    return np.asarray(ijk_to_normalized @ grid.ras_to_ijk)


def is_in_view(normalized_points: Tensor) -> Tensor:
    """Return whether each of ``normalized_points`` (..., 3) is inside the field of view."""
    is_i_inside, is_j_inside, is_k_inside = (normalized_points.abs() <= 1).unbind(-1)
    return is_i_inside & is_j_inside & is_k_inside


def sample_trilinear(volumes: Tensor, normalized_points: Tensor) -> Tensor:
    """Interpolate ``volumes`` (channel, k, j, i) at ``normalized_points`` (..., 3).

    Returns
    -------
    The values (channel, ...). A point outside the volume gets the value at the border.
    """
    # On the CPU, grid_sample gives each batch element to one thread.
    points = normalized_points.reshape(-1, 3)
    batch_size = torch.get_num_threads() if len(points) > MIN_PARALLEL_POINT_COUNT else 1
    padded = functional.pad(points, (0, 0, 0, -len(points) % batch_size))
    values = functional.grid_sample(
        volumes.expand(batch_size, *volumes.shape),
        padded.view(batch_size, 1, 1, len(padded) // batch_size, 3),
        padding_mode="border",
        align_corners=False,
    )
    channels = values.transpose(0, 1).flatten(1)[:, : len(points)]
    return channels.reshape(len(volumes), *normalized_points.shape[:-1])


def resample_volumes(volumes: Tensor, source: Grid, target: Grid, mode: str = "bilinear") -> Tensor:
    """Interpolate ``volumes`` (channel, k, j, i) on ``source`` at the voxel centres of ``target``.

    Each line of ``target`` along k is intersected with the slices of ``source``, and interpolated
    between those intersections. Both passes use the vectorized 2D kernel, so this is several times
    faster than ``sample_trilinear``. If those lines are normal to the slices, the two are equal.

    Parameters
    ----------
    mode
        ``bilinear`` or ``nearest``.

    Returns
    -------
    The values (channel, k, j, i). A point outside ``source`` gets a value from its border.
    """

    def sample_planes(images: Tensor, affine: Array, shape: tuple[int, ...]) -> Tensor:
        # Channel-last coordinates would be computed two at a time, without vectorization.
        batch, row, column = [np.arange(size)[:, None] for size in shape]
        rows = affine[:, 3] + (batch * affine[:, 2])[:, None] + row * affine[:, 1]
        columns = images.new_tensor(column * affine[:, 0])
        points = images.new_tensor(rows).movedim(-1, 1)[..., None] + columns.T[:, None]
        return functional.grid_sample(
            images, points.movedim(1, -1), mode, padding_mode="border", align_corners=False
        )

    affine = _get_ras_to_normalized(source) @ target.ijk_to_ras
    normal_axis = int(np.abs(affine[:3, 2] * source.size_ijk * source.spacing_mm).argmax())
    plane_axes = [axis for axis in range(3) if axis != normal_axis]
    slices = volumes.movedim(3 - normal_axis, 0)
    slice_count, (_, row_count, column_count) = len(slices), target.shape

    # From (i, j, source slice) to the normalized coordinates within that slice.
    to_target = np.eye(4)
    to_target[2] = (0, 0, 2 / slice_count, 1 / slice_count - 1) - affine[normal_axis] * (1, 1, 0, 1)
    to_target[2] /= affine[normal_axis, 2]
    intersections = sample_planes(
        slices, affine[plane_axes] @ to_target, (slice_count, row_count, column_count)
    )
    # From (i, k, j) to the normalized coordinates within the image (source slice, i) of row j.
    identity = (2 / column_count, 0, 0, 1 / column_count - 1)
    values = sample_planes(
        intersections.transpose(0, 2),
        np.array([identity, affine[normal_axis, [0, 2, 1, 3]]]),
        (row_count, target.shape[0], column_count),
    )
    return values.permute(1, 2, 0, 3).contiguous()


def transform_axes(volume: Tensor, matrices_ijk: Sequence[Array]) -> Tensor:
    """Apply a separable filter to ``volume`` (k, j, i), as one matrix (new, old) for each axis."""
    along_i, along_j, along_k = map(volume.new_tensor, matrices_ijk)
    filtered: Tensor = torch.tensordot(along_k, along_j @ (volume @ along_i.T), 1)
    return filtered


def create_gaussian_matrices(
    grid: Grid, sigma_mm: float, *, mode: str = "reflect", truncate: float = 4
) -> list[Array]:
    """Return the matrices of ``ndimage.gaussian_filter`` on ``grid``, for ``transform_axes``."""
    return [
        ndimage.gaussian_filter1d(np.eye(size), sigma_mm / step_mm, 0, mode=mode, truncate=truncate)
        for size, step_mm in zip(grid.size_ijk, grid.spacing_mm, strict=True)
    ]


def upsample_parallel_grid(volume: Tensor, source: Grid, target: Grid) -> Tensor:
    """Interpolate ``volume`` (k, j, i) onto a ``target`` whose axes are those of ``source``."""
    affine = source.ras_to_ijk @ target.ijk_to_ras
    matrices = []
    for axis, size in enumerate(source.size_ijk):
        positions = affine[axis, 3] + affine[axis, axis] * np.arange(target.size_ijk[axis])
        distances = positions.clip(0, size - 1)[:, None] - np.arange(size)
        matrices.append(np.maximum(1 - np.abs(distances), 0))
    return transform_axes(volume, matrices)


def find_voxels_in_view(source: Grid, target: Grid, device: str | torch.device) -> Tensor:
    """Return whether each voxel centre (k, j, i) of ``target`` is inside ``source``."""
    # The field of view is convex, so it contains one interval of each row.
    step_i, step_j, step_k, origin = (_get_ras_to_normalized(source) @ target.ijk_to_ras)[:3].T
    k, j, i = [np.arange(size) for size in target.shape]
    row_starts = (
        origin[:, None, None] + np.outer(step_k, k)[..., None] + np.outer(step_j, j)[:, None]
    )
    step_i = np.copysign(np.maximum(np.abs(step_i), 1e-12), step_i)[:, None, None]
    centers, half_lengths = -row_starts / step_i, 1 / np.abs(step_i)
    limits = [np.ceil((centers - half_lengths).max(0)), np.floor((centers + half_lengths).min(0))]
    first, last = torch.tensor(np.clip(limits, -1, len(i)), dtype=torch.int16, device=device)
    indices = torch.arange(len(i), dtype=torch.int16, device=device)
    mask: Tensor = (indices >= first[..., None]) & (indices <= last[..., None])
    return mask


def sample_nearest(volume: Tensor, grid: Grid, points_ras: Tensor) -> Tensor:
    """Return the voxel of ``volume`` at each of ``points_ras`` (..., 3); zero outside ``grid``."""
    normalized_points = normalize_points(grid, points_ras)
    size_ijk = normalized_points.new_tensor(grid.size_ijk)
    i, j, k = ((normalized_points.clamp(-1, 0.99999) + 1) * (size_ijk / 2)).long().unbind(-1)
    flat_indices = (k * grid.shape[1] + j) * grid.shape[2] + i
    return volume.take(flat_indices) * is_in_view(normalized_points)


def dilate_mask(mask: Tensor, radius_voxels: int) -> Tensor:
    """Dilate a boolean ``mask`` (k, j, i) by a cube that extends ``radius_voxels`` each way."""
    for _ in range(radius_voxels):
        for axis in range(3):
            previous, mask = mask, mask.clone()
            length = mask.shape[axis] - 1
            mask.narrow(axis, 1, length).logical_or_(previous.narrow(axis, 0, length))
            mask.narrow(axis, 0, length).logical_or_(previous.narrow(axis, 1, length))
    return mask


def get_downsampling_factors(grid: Grid, spacing_mm: float) -> Array:
    """Return how many voxels of ``grid`` to average along i, j and k to approach ``spacing_mm``."""
    # A block may exceed the spacing by 10%, so that 0.508 mm pixels are paired for a 1 mm grid.
    return np.asarray(np.clip(1.1 * spacing_mm // grid.spacing_mm, 1, grid.size_ijk), int)
