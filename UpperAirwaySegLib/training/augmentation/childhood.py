"""Simulated anatomy of infants and children, which the training scans of adults lack.

``immaturity`` runs from 0 for an adult to 1 for an infant. The head's overall size is part of the
pose.
"""

import numpy as np
import torch
from torch import Tensor

from ...core.types import Array
from .filters import apply_gaussian_blur, sample_smooth_noise, select_structures

#: Heights are compressed down to this depth below an adult's hard palate, near the vocal folds.
COMPRESSED_DEPTH_MM = 55.0
#: How much deeper an adult's mouth, pharynx and face are than an infant's, in heads of equal size.
MOUTH_HEIGHT_EXCESS = 0.25
PHARYNX_HEIGHT_EXCESS = 0.65
FACE_LENGTH_EXCESS = 0.2
INVERSION_ITERATIONS = 16


def apply_child_proportions(
    points_ras: Tensor, hard_palate_ras: Array, immaturity: float
) -> Tensor:
    """Map a child's ``points_ras`` (..., 3) to an adult whose hard palate is ``hard_palate_ras``.

    The child has a shorter face, and a larynx that is high relative to the tongue and the jaw.
    """
    _, anterior_mm, superior_mm = (points_ras - points_ras.new_tensor(hard_palate_ras)).unbind(-1)
    pharynx_weight = torch.sigmoid((12 - anterior_mm) / 12)
    # The soft palate keeps its length, so the epiglottis approaches it.
    drop_mm = MOUTH_HEIGHT_EXCESS * (-superior_mm).clamp(0, COMPRESSED_DEPTH_MM)
    pharynx_depth_mm = (-superior_mm - 12).clamp(0, COMPRESSED_DEPTH_MM - 12)
    drop_mm += (PHARYNX_HEIGHT_EXCESS - MOUTH_HEIGHT_EXCESS) * pharynx_weight * pharynx_depth_mm
    rise_mm = MOUTH_HEIGHT_EXCESS * superior_mm.clamp(0, 35)
    advance_mm = FACE_LENGTH_EXCESS * anterior_mm.clamp(0, 70)
    shift_mm = torch.stack([torch.zeros_like(drop_mm), advance_mm, rise_mm - drop_mm], -1)
    return points_ras + immaturity * shift_mm


def invert_child_proportions(adult_ras: Array, hard_palate_ras: Array, immaturity: float) -> Array:
    """Return the child's points that ``apply_child_proportions`` maps to ``adult_ras`` (n, 3)."""
    child_ras = target_ras = torch.from_numpy(adult_ras)
    for _ in range(INVERSION_ITERATIONS):
        error_mm = apply_child_proportions(child_ras, hard_palate_ras, immaturity) - target_ras
        child_ras = child_ras - 0.7 * error_mm
    return child_ras.numpy()


def simulate_immature_mandible(
    image: Tensor, labels: Tensor, spacing_mm: float, rng: np.random.Generator
) -> Tensor:
    """Fill the mandible in ``labels`` with red marrow, and with unerupted teeth in their follicles.

    Red marrow is as dark as muscle. A tooth has no signal, and its follicle may be bright.
    """
    mandible = select_structures(labels, ["mandible"]).float()
    density = apply_gaussian_blur(mandible, (1.5 / spacing_mm,) * 3)
    interior_weight = ((density - rng.uniform(0.55, 0.75)) * 8).clamp(0, 1)
    noise = sample_smooth_noise(image.shape, rng.uniform(5, 9) / spacing_mm, rng)[0]
    noise = noise - rng.uniform(0, 0.8)
    marrow = image.new_tensor(rng.uniform(0.5, 1.1))
    follicles = marrow.lerp(image.new_tensor(rng.uniform(0.6, 2.0)), (6 * noise + 1).clamp(0, 1))
    return image.lerp(follicles * (1 - (6 * noise - 2).clamp(0, 0.9)), interior_weight)
