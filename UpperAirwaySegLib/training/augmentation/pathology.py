"""Simulated obstructions, which scans of healthy adults lack: closures, tonsils and adenoids.

``from_palate_mm`` is each voxel's RAS offset (..., 3) from the hard palate.
"""

import numpy as np
import torch
from torch import Tensor

from ...core.anatomy import PHARYNX_LUMEN
from ...core.types import Array
from .filters import apply_gaussian_blur, sample_smooth_noise, select_structures


def fill_lumen(
    image: Tensor,
    labels: Tensor,
    mask: Tensor,
    label_value: int,
    spacing_mm: float,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Fill the pharyngeal lumen within ``mask`` with tissue that resembles its wall.

    Parameters
    ----------
    label_value
        The label that the filled voxels get.

    Returns
    -------
    The image and the labels. They are unchanged if the patch shows no pharyngeal wall.
    """
    is_air = select_structures(labels, PHARYNX_LUMEN)
    air_density = apply_gaussian_blur(is_air.float(), (1.8 / spacing_mm,) * 3)
    wall_intensities = image[(air_density > 0.01) & (air_density < 0.1) & ~is_air]
    if not len(wall_intensities):
        return image, labels
    texture = 1 + rng.uniform(0.03, 0.15) * sample_smooth_noise(image.shape, 3 / spacing_mm, rng)[0]
    tissue = torch.maximum(image, wall_intensities.median() * rng.uniform(0.85, 1.2) * texture)
    lumen_weight = (8 * air_density).clamp(max=1).where(~is_air, 1)
    fill_weight = lumen_weight * apply_gaussian_blur(mask.float(), (0.7 / spacing_mm,) * 3)
    return image.lerp(tissue, fill_weight), labels.where(~(is_air & mask), label_value)


def sample_closure_mask(from_palate_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the mask of an axial slab at a retropalatal or retroglossal height."""
    return (from_palate_mm[..., 2] + rng.uniform(5, 50)).abs() < rng.uniform(3, 22)


def sample_tonsil_mask(from_uvula_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the mask of two ellipsoids on either side of the uvula, which may touch.

    Parameters
    ----------
    from_uvula_mm
        Each voxel's RAS offset (..., 3) from the tip of the uvula.
    """
    mask = torch.zeros(from_uvula_mm.shape[:-1], dtype=torch.bool)
    for side in (-1, 1):
        radii_mm = rng.uniform((8, 6, 10), (13, 12, 18))
        center_mm = rng.normal((side * (radii_mm[0] + 2), 0, -4), (2.5, 2, 3))
        mask |= _is_inside_ellipsoid(from_uvula_mm, center_mm, radii_mm)
    return mask


def sample_adenoid_mask(from_palate_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the mask of an ellipsoid on the roof and posterior wall of the nasopharynx."""
    center_mm = rng.normal((0, -28, 15), (1.5, 3, 3))
    return _is_inside_ellipsoid(from_palate_mm, center_mm, rng.uniform((13, 12, 12), (20, 22, 22)))


def _is_inside_ellipsoid(points_mm: Tensor, center_mm: Array, radii_mm: Array) -> Tensor:
    offsets = (points_mm - points_mm.new_tensor(center_mm)) / points_mm.new_tensor(radii_mm)
    return offsets.square() @ torch.ones(3) < 1
