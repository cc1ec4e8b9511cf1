"""Simulated artefacts: dental metal, ghosting, motion, saturation bands and defacing.

``from_palate_mm`` and ``from_pharynx_mm`` are each voxel's RAS offset (..., 3) from the hard
palate and from the pharynx.
"""

import numpy as np
import torch
from torch import Tensor

from ...core.types import Array
from .filters import sample_smooth_noise


def add_metal_artifact(
    image: Tensor, from_palate_mm: Tensor, spacing_mm: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Add one to three signal voids on the dental arch, with pile-up at their rims.

    Returns
    -------
    The image, and the mask of the voids.
    """
    void_weight = torch.zeros_like(image)
    roughness = 1 + 0.12 * sample_smooth_noise(image.shape, 10 / spacing_mm, rng)[0]
    for _ in range(rng.integers(1, 4)):
        angle = rng.uniform(-1.7, 1.7)
        tooth_mm = rng.normal((26 * np.sin(angle), 18 + 30 * np.cos(angle), -22), (3, 4, 6))
        radii_mm = rng.uniform(9, 24) * rng.uniform(0.8, 1.2, 3)
        offsets = (from_palate_mm - image.new_tensor(tooth_mm)) / image.new_tensor(radii_mm)
        logits = (1 - offsets.norm(dim=-1) * roughness) * rng.uniform(7, 20)
        void_weight = torch.maximum(void_weight, torch.sigmoid(logits))
    pile_up = sample_smooth_noise(image.shape, 18 / spacing_mm, rng)[0].clamp(min=0)
    rim_gain = 4 * void_weight * (1 - void_weight) * pile_up * max(rng.uniform(-2, 3), 0)
    return image * (1 - void_weight) * (1 + rim_gain), void_weight > 0.5


def add_ghosting(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Add faint shifted copies of ``image``, as swallowing and pulsation cause in the lumen."""
    axis = int(rng.integers(1, 3))
    ghosts = torch.zeros_like(image)
    for _ in range(2):
        shift_voxels = int(rng.integers(2, image.shape[axis] - 2))
        ghosts += rng.normal(0, 0.1) * image.roll(shift_voxels, axis).clamp(max=2)
    return (image + ghosts).abs()


def add_motion_artifact(image: Tensor, sigma_voxels: float, rng: np.random.Generator) -> Tensor:
    """Translate the head several times while k-space is filled along a random axis of ``image``.

    Parameters
    ----------
    sigma_voxels
        The standard deviation of the head's position along each axis.
    """
    phase_axis = int(rng.integers(3))
    line_count = image.shape[phase_axis]
    motion_lines = np.sort(rng.integers(0, line_count, rng.integers(6, 30)))
    positions = rng.normal(0, sigma_voxels, (len(motion_lines) + 1, 3))
    line_positions = positions[np.searchsorted(motion_lines, np.arange(line_count))]
    shifts = np.fft.ifftshift(line_positions, axes=0)
    # The centre of k-space determines where the anatomy appears, which must match the labels.
    shifts -= shifts[:2].mean(axis=0)

    phase_cycles = torch.zeros(())
    for axis, size in enumerate(image.shape):
        frequencies = _align_with_axis(np.fft.fftfreq(size), axis)
        phase_cycles = phase_cycles + _align_with_axis(shifts[:, axis], phase_axis) * frequencies
    spectrum = torch.fft.fftn(image) * torch.exp(2j * torch.pi * phase_cycles)
    complex_image: Tensor = torch.fft.ifftn(spectrum)
    return complex_image.abs()


def _align_with_axis(values: Array, axis: int) -> Tensor:
    """Reshape the vector ``values`` so that it varies along ``axis`` of a patch."""
    shape = [1, 1, 1]
    shape[axis] = -1
    return torch.from_numpy(values).float().reshape(shape)


def add_saturation_band(image: Tensor, from_pharynx_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Attenuate a coronal slab of ``image`` anterior to the spine, as spine protocols do."""
    anterior_mm = from_pharynx_mm @ image.new_tensor([0, 1, rng.normal(0, 0.3)])
    half_width_mm = rng.uniform(15, 40)
    depth_mm = half_width_mm - (anterior_mm - half_width_mm - rng.uniform(-15, 40)).abs()
    return image * (1 - rng.uniform(0.3, 0.75) * torch.sigmoid(depth_mm / 2))


def sample_defacing_mask(from_palate_mm: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the voxels that a defacing tool removes.

    They are anterior to an oblique plane and, half of the time, also inferior to the eyes.
    """
    _, anterior_mm, superior_mm = from_palate_mm.unbind(-1)
    mask = anterior_mm > rng.uniform(12, 52) + rng.uniform(0, 0.7) * superior_mm
    if rng.random() < 0.5:
        mask &= superior_mm < rng.uniform(20, 60)
    return mask
