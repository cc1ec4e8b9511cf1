"""The default networks' input: a scan divided by its local tissue mean, on any grid."""

from collections.abc import Sequence
from copy import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..core.geometry import Grid
from ..core.image import Scan
from ..core.intensity import check_not_ct, check_not_noise
from ..core.limits import check_field_of_view
from ..core.types import Array, Box
from ..errors import ScanError
from .resampling import (
    MAX_INTENSITY,
    OUT_OF_VIEW_INTENSITY,
    create_gaussian_matrices,
    dilate_mask,
    find_voxels_in_view,
    get_downsampling_factors,
    resample_volumes,
    stack_on_device,
    transform_axes,
    upsample_parallel_grid,
)

FIELD_SPACING_MM = 4.0
FIELD_SIGMA_MM = 22.0
#: A voxel is tissue if it exceeds this fraction of the bias field.
MIN_TISSUE_FRACTION = 0.35
#: The lower limit of the bias field, relative to the image's 99th percentile.
MIN_RELATIVE_FIELD = 0.08
BLANK_IMAGE_MESSAGE = "The image is blank. Provide an MRI of the head or neck."


class BiasCorrectedImage:
    """A scan and its bias field. Resampling it gives intensities of about one in tissue.

    Parameters
    ----------
    scan
        An image in any voxel order.
    device
        The torch device on which the scan is downsampled to estimate the field.
    is_filler
        Booleans shaped like the scan that mark voxels that are out of view, if there are any.

    Attributes
    ----------
    scan
        The uncorrected image, in RAS voxel order.
    lattice_origin_ras
        A point on the lattice of the networks' grids. It is the first voxel, so that a scan that
        already has a network's spacing is not blurred.

    Raises
    ------
    ScanError
        If the image is blank, noise or a CT, or its field of view exceeds the limit.
    """

    def __init__(self, scan: Scan, device: str = "cpu", is_filler: Array | None = None) -> None:
        self.scan = scan.to_ras_order()
        self.lattice_origin_ras = self.scan.ijk_to_ras[:3, 3]
        self._is_filler: Tensor | None = None
        if is_filler is not None:
            # The voxels next to the filler are interpolated with it, so they are out of view too.
            reordered = np.ascontiguousarray(scan.grid.to_ras_order(is_filler)[0])
            self._is_filler = dilate_mask(torch.from_numpy(reordered), 1)
        check_field_of_view(self.scan.grid.corners_ras)
        check_not_ct(self.scan.voxels)
        check_not_noise(self.scan.voxels)
        factors = get_downsampling_factors(self.scan.grid, FIELD_SPACING_MM)
        volume = _stack_finite_values([self.scan.voxels], device)
        # A GPU keeps the scan, since a transfer takes longer than all of its resampling.
        self._gpu_volume = volume if volume.is_cuda else None
        downsampled = _average_blocks(volume, factors)
        self._field_grid = self.scan.grid.downsample(factors)
        # The locator usually needs the same downsampling, so it is cached. These tensors stay on
        # the CPU, because they could not be read back from a GPU that has failed.
        self._downsampled: Tensor | None = downsampled.cpu()
        low, high = np.percentile(self._downsampled.numpy(), [1, 99]).tolist()
        if high <= low:
            raise ScanError(BLANK_IMAGE_MESSAGE)
        # Air is zero in a magnitude image, and negative in a standardized one.
        self._background = min(low, 0.0)
        relative = (downsampled[0] - self._background) / (high - self._background)
        field = _estimate_local_tissue_mean(relative.clamp_(0, 1), self._field_grid)
        self._field = (field * (high - self._background)).cpu()

    def replace_scan(self, scan: Scan) -> "BiasCorrectedImage":
        """Return ``scan``, such as a frame of the same series, with this image's bias field."""
        image = copy(self)
        image.scan = scan.to_ras_order()
        image.lattice_origin_ras = image.scan.ijk_to_ras[:3, 3]
        image._downsampled = image._gpu_volume = None
        return image

    def transform(self, ras_to_frame: Array) -> "BiasCorrectedImage":
        """Return the image in the coordinates of a 4 x 4 similarity transform. No voxel is copied.

        The networks' lattice then passes through the origin, so it moves with the anatomy.
        """
        image = copy(self)
        image.scan = Scan(self.scan.voxels, ras_to_frame @ self.scan.ijk_to_ras)
        image.lattice_origin_ras = np.zeros(3)
        image._field_grid = self._field_grid.transform(ras_to_frame)
        return image

    def ignore_filler(self) -> "BiasCorrectedImage":
        """Return the image with its filler in view."""
        image = copy(self)
        image._is_filler = None
        return image

    def resample(self, grid: Grid, spacing_mm: float, device: str = "cpu") -> Tensor:
        """Like ``resample_frames``, for ``scan`` itself. The result has shape (k, j, i)."""
        return self.resample_frames([self.scan.voxels], grid, spacing_mm, device)[0]

    def resample_frames(
        self, frames: Sequence[Array], grid: Grid, spacing_mm: float, device: str
    ) -> Tensor:
        """Correct volumes by the bias field, and interpolate them onto a grid.

        Parameters
        ----------
        frames
            Uncorrected volumes (k, j, i) on the grid of ``scan``.
        grid
            The target grid.
        spacing_mm
            Voxels are first averaged in blocks of up to this size, to prevent aliasing.
        device
            The torch device of the computation and of the result.

        Returns
        -------
        Intensities (frame, k, j, i), with ``OUT_OF_VIEW_INTENSITY`` outside the scan.
        """
        box = self.scan.grid.get_covering_box(grid.corners_ras, spacing_mm)
        cropped_grid = self.scan.grid.crop(box)
        if 0 in cropped_grid.shape:
            return torch.full((len(frames), *grid.shape), OUT_OF_VIEW_INTENSITY, device=device)
        factors = get_downsampling_factors(cropped_grid, spacing_mm)
        voxels, source_grid = self._downsample_frames(frames, box, factors, device)
        field = upsample_parallel_grid(self._field.to(device), self._field_grid, source_grid)
        corrected = (voxels - self._background).div_(field).clamp_(0, MAX_INTENSITY)
        values = resample_volumes(corrected, source_grid, grid)
        is_outside = find_voxels_in_view(self.scan.grid, grid, device).logical_not_()
        if self._is_filler is not None and self._is_filler[box].any():
            filler = self._is_filler[box].to(device).float()[None]
            is_outside |= resample_volumes(filler, cropped_grid, grid, "nearest")[0] > 0
        return values.masked_fill_(is_outside, OUT_OF_VIEW_INTENSITY)

    def _downsample_frames(
        self, frames: Sequence[Array], box: Box, factors_ijk: Array, device: str
    ) -> tuple[Tensor, Grid]:
        """Return the block means (frame, k, j, i) of at least ``box``, and their grid."""
        is_scan = len(frames) == 1 and frames[0] is self.scan.voxels
        is_field_grid = self.scan.grid.downsample(factors_ijk).matches(self._field_grid)
        if is_scan and is_field_grid and self._downsampled is not None:
            return self._downsampled.to(device), self._field_grid
        if is_scan and device == "cuda" and self._gpu_volume is not None:
            voxels = self._gpu_volume[:, *box]
        else:
            voxels = _stack_finite_values([frame[box] for frame in frames], device)
        return _average_blocks(voxels, factors_ijk), self.scan.grid.crop(box).downsample(
            factors_ijk
        )


def _stack_finite_values(volumes: Sequence[Array], device: str) -> Tensor:
    values = stack_on_device(volumes, device)
    return values.nan_to_num_(0, 0, 0) if volumes[0].dtype.kind == "f" else values


def _average_blocks(volumes: Tensor, factors_ijk: Array) -> Tensor:
    if factors_ijk.max() == 1:
        return volumes
    return functional.avg_pool3d(volumes, factors_ijk[::-1].tolist(), ceil_mode=True)


def _estimate_local_tissue_mean(image: Tensor, grid: Grid) -> Tensor:
    """Return the Gaussian-weighted mean of the non-air voxels of ``image``, scaled from 0 to 1."""
    matrices = create_gaussian_matrices(grid, FIELD_SIGMA_MM, mode="constant", truncate=3)
    field = torch.full_like(image, 0.3)
    # The second iteration includes the tissue that is dark only because it is far from a coil.
    for _ in range(2):
        tissue = (image > MIN_TISSUE_FRACTION * field).float()
        # The small terms make the field tend to its initial value where there is no tissue.
        total = transform_axes(image * tissue, matrices) + 0.3e-3
        field = (total / (transform_axes(tissue, matrices) + 1e-3)).clamp_(min=MIN_RELATIVE_FIELD)
    return field
