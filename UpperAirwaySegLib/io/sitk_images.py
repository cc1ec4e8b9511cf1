"""Conversions to and from SimpleITK images."""

__lazy_modules__ = ["SimpleITK"]  # it is slow to import, and few runs need it

import numpy as np
import SimpleITK as sitk

from ..core.geometry import RAS_TO_LPS, Grid
from ..core.types import Array


def to_sitk_geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """Return the origin, spacing and flattened direction matrix of ``grid``, in ITK's LPS."""
    ijk_to_lps = RAS_TO_LPS @ grid.ijk_to_ras
    direction = ijk_to_lps[:3, :3] / grid.spacing_mm
    return ijk_to_lps[:3, 3].tolist(), grid.spacing_mm.tolist(), direction.ravel().tolist()


def to_sitk_image(voxels: Array, grid: Grid) -> sitk.Image:
    """Copy ``voxels``, shaped (k, j, i) or (k, j, i, component), into an image on ``grid``."""
    image = sitk.GetImageFromArray(voxels, isVector=voxels.ndim == 4)
    origin, spacing, direction = to_sitk_geometry(grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


def get_sitk_grid(image: sitk.Image) -> Grid:
    """Return the grid of the first three axes of ``image``."""
    dimension = image.GetDimension()
    direction = np.reshape(image.GetDirection(), (dimension, dimension))
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3, :3] = (direction * image.GetSpacing())[:3, :3]
    ijk_to_lps[:3, 3] = image.GetOrigin()[:3]
    return Grid(image.GetSize()[2::-1], RAS_TO_LPS @ ijk_to_lps)
