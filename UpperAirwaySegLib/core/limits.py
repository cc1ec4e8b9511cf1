"""Limits on an image's size and geometry. Readers check a header against them before allocating."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ScanError

SPACING_LIMITS_MM = (0.05, 15.0)
#: The slices of a multi-slice cine can lie much further apart than those of a volume.
SERIES_SPACING_LIMITS_MM = (0.05, 100.0)
#: A whole head at 0.3 mm has about 400 million voxels.
MAX_VOLUME_VOXELS = 500_000_000
MAX_SERIES_VOXELS = 2_000_000_000
#: The limit of NIfTI-1, the format in which labels are written.
MAX_AXIS_LENGTH = 32_767
#: About twice a whole body. The networks' memory use grows with the physical extent.
MAX_EXTENT_MM = 2500.0
MAX_FIELD_OF_VIEW_LITERS = 1000.0
#: Beyond this offset, float32 positions are too coarse for the networks.
MAX_ORIGIN_MM = 1e6


def check_size(shape: Sequence[int], image_name: str = "The image") -> None:
    """Raise ``ScanError`` if a shape (k, j, i) or (t, k, j, i) exceeds the voxel limits."""
    sizes = [int(size) for size in shape]
    if (
        max(sizes) > MAX_AXIS_LENGTH
        or math.prod(sizes[-3:]) > MAX_VOLUME_VOXELS
        or math.prod(sizes) > MAX_SERIES_VOXELS
    ):
        raise ScanError(
            f"{image_name} has {' x '.join(map(str, sizes[::-1]))} voxels, which exceeds the limit "
            f"of {MAX_VOLUME_VOXELS:,} in a volume, {MAX_SERIES_VOXELS:,} in a series or "
            f"{MAX_AXIS_LENGTH:,} along an axis. Crop or split it or, if the header is wrong, "
            "export it again."
        )


def check_spacing(
    spacing_mm: ArrayLike, limits_mm: tuple[float, float] = SPACING_LIMITS_MM
) -> None:
    """Raise ``ScanError`` if a voxel size in ``spacing_mm`` is outside ``limits_mm``."""
    sizes_mm = np.asarray(spacing_mm)
    min_mm, max_mm = limits_mm
    if not np.all((sizes_mm >= min_mm) & (sizes_mm <= max_mm)):
        spacing_text = " x ".join(f"{size:g}" for size in sizes_mm)
        raise ScanError(
            f"The voxel spacing is {spacing_text} mm, outside {min_mm:g} to {max_mm:g} mm. "
            "Correct the spacing or its unit in the header."
        )


def check_origin(origin_mm: ArrayLike) -> None:
    """Raise ``ScanError`` if the first voxel's position is not finite or exceeds the limit."""
    coordinates_mm = np.asarray(origin_mm)
    if not np.all(np.abs(coordinates_mm) <= MAX_ORIGIN_MM):
        origin_text = ", ".join(f"{coordinate:g}" for coordinate in coordinates_mm)
        raise ScanError(
            f"The image origin ({origin_text}) mm is not finite or exceeds {MAX_ORIGIN_MM:g} mm. "
            "Correct the origin in the header."
        )


def check_field_of_view(corners_ras: ArrayLike) -> None:
    """Raise ``ScanError`` if the box around ``corners_ras`` (n, 3) is larger than any patient."""
    extent_mm = np.ptp(np.asarray(corners_ras), axis=0)
    if extent_mm.max() > MAX_EXTENT_MM or extent_mm.prod() / 1e6 > MAX_FIELD_OF_VIEW_LITERS:
        extent_text = " x ".join(f"{length_mm:.0f}" for length_mm in extent_mm)
        raise ScanError(
            f"The field of view is {extent_text} mm, which exceeds the limit of "
            f"{MAX_EXTENT_MM:.0f} mm or {MAX_FIELD_OF_VIEW_LITERS:.0f} litres. "
            "Correct the spacing or its unit in the header, or crop the image."
        )
