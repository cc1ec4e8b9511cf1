"""Random changes of tissue contrast and of image quality.

``image`` and ``labels`` are a patch's intensities and its standard label values, and
``spacing_mm`` is its isotropic voxel size. Each function returns the new intensities.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from ...core.anatomy import IGNORE_LABEL, LATERAL_WALLS, LUMEN, STRUCTURES
from ...inference.resampling import MAX_INTENSITY
from .filters import apply_gaussian_blur, average_along_axis, sample_smooth_noise, select_structures

#: The input intensities at which a tone curve is defined. 1.0 is typical tissue.
_CURVE_KNOTS = np.array([0, 0.3, 0.7, 1.0, 1.4, 2.0, MAX_INTENSITY])
_CURVE_TABLE_SIZE = 1024
_TONGUE_MUSCLES = ("tongue", "other_tongue")
#: These labels end within a uniform tissue, where a change of gain would reveal their boundary.
_UNIT_GAIN_VALUES = [
    0,
    IGNORE_LABEL,
    *(STRUCTURES[name].value for name in (*LUMEN, *LATERAL_WALLS)),
]


def perturb_contrast(image: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
    """Apply a random tone curve to ``image``, and a random gain to each structure in ``labels``.

    Air stays dark. Tissues may change their order of brightness, as with fat suppression.
    """
    if rng.random() < 0.6:
        gamma = np.exp(rng.normal(0.05, 0.3))
        knot_values = _CURVE_KNOTS**gamma * np.exp(rng.normal(0, 0.15, len(_CURVE_KNOTS)))
        if rng.random() < 0.25:
            knot_values[4:] = knot_values[3] * rng.uniform(0.35, 1.1, 3)
        image = _apply_tone_curve(image, knot_values)
    if rng.random() < 0.35:
        gains = np.exp(rng.normal(0, 0.22, IGNORE_LABEL + 1)).astype(np.float32)
        gains[_UNIT_GAIN_VALUES] = 1
        gains[STRUCTURES["fat_pads"].value] = rng.uniform(0.8, 1.6)
        image = image * apply_gaussian_blur(torch.from_numpy(gains)[labels.int()], (0.7,) * 3)
    return image


def synthesize_contrast(
    image: Tensor, labels: Tensor, spacing_mm: float, rng: np.random.Generator
) -> Tensor:
    """Simulate a spin echo of a lean or obese neck, with or without fat suppression.

    Muscle, fat, marrow, mucosa and fluid are placed from ``image`` and ``labels``, and each gets
    a random intensity.
    """

    def blur_mask(mask: Tensor, sigma_mm: float) -> Tensor:
        return apply_gaussian_blur(mask.float(), (sigma_mm / spacing_mm,) * 3)

    def sample_noise(cell_mm: float) -> Tensor:
        return sample_smooth_noise(image.shape, cell_mm / spacing_mm, rng)[0]

    is_air = select_structures(labels, LUMEN)
    air_density = blur_mask(is_air, 1.8)
    bone_density = blur_mask(select_structures(labels, ["mandible"]), 1.8)
    muscle = rng.uniform(0.3, 0.9)
    tissue = rng.uniform(0.6, 1.3)
    fat = rng.uniform(1.4, 3.2) if rng.random() < 0.7 else muscle * rng.uniform(0.4, 1.4)
    brightest = fat if rng.random() < 0.6 else rng.uniform(0.1, 1.5)
    output = _apply_tone_curve(
        image, [0, 0.3 * muscle, 0.8 * muscle, (muscle + tissue) / 2, tissue * 1.2, fat, brightest]
    )

    tissue_weight = ((image - 0.35) * 3).clamp(0, 1)
    unlabeled_weight = (labels == 0) * tissue_weight * (1 - 12 * air_density).clamp(min=0)
    # Sheets of fat lie between muscles, and thicken with obesity.
    fat_sheets = (2 - sample_noise(rng.uniform(10, 22)).abs() / rng.uniform(0.02, 0.16)).clamp(0, 1)
    tongue_density = blur_mask(select_structures(labels, _TONGUE_MUSCLES), 2.0)
    fascial_planes = (1 - 5 * (tongue_density - 0.2).abs()).clamp(min=0)
    fat_fraction = unlabeled_weight * torch.maximum(
        fat_sheets, fascial_planes * sample_noise(18).clamp(0, 1)
    )
    muscle_weight = select_structures(labels, ["tongue", "soft_palate"]) * tissue_weight
    infiltration = sample_noise(rng.uniform(2, 5)) * 0.5 + sample_noise(20) * 0.5 + 0.4
    fat_fraction += muscle_weight * infiltration.clamp(0, 1) * rng.uniform(0, 0.5)
    fat_fraction += select_structures(labels, ["fat_pads"]) * rng.uniform(0.5, 1)
    marrow = ((bone_density - rng.uniform(0.72, 0.9)) * 10).clamp(0, 1) * rng.uniform(0, 1.3)
    fat_fraction += marrow.clamp(max=1) * (1 - 0.3 * sample_noise(6).abs()).clamp(min=0)
    output = output.lerp(output.new_tensor(fat), blur_mask(fat_fraction.clamp(max=1), 0.5))

    if rng.random() < 0.5:
        mucosa = (rng.uniform(2, 8) * air_density).clamp(max=1) * ~is_air * tissue_weight
        mucosa *= (1 + 0.4 * sample_noise(12)).clamp(0, 1.5)
        palate_density = blur_mask(select_structures(labels, ["soft_palate"]), 1.0)
        glands = palate_density * tissue_weight * rng.uniform(0, 0.8)
        output = output + torch.maximum(mucosa, glands) * rng.uniform(0.2, 1.5)
    if rng.random() < 0.4:
        # Fluid is dark on T1, like air and bone, and bright on T2.
        distant_weight = (1 - 40 * (air_density + bone_density)).clamp(min=0) * (labels == 0)
        fluid = ((0.6 - image) * 4).clamp(0, 1) * (4 * sample_noise(30) - 1).clamp(0, 1)
        output = output + fluid * distant_weight * rng.uniform(1, 3)
    return output * (1 + rng.uniform(0, 0.12) * sample_noise(2.5))


def _apply_tone_curve(image: Tensor, knot_values: ArrayLike) -> Tensor:
    """Map ``_CURVE_KNOTS`` to ``knot_values``, piecewise linearly."""
    inputs = np.linspace(0, MAX_INTENSITY, _CURVE_TABLE_SIZE)
    table = np.interp(inputs, _CURVE_KNOTS, np.asarray(knot_values))
    last_index = _CURVE_TABLE_SIZE - 1
    indices = (image * (last_index / MAX_INTENSITY)).int().clamp(0, last_index)
    return torch.from_numpy(table.astype(np.float32))[indices]


def reduce_fat_contrast(image: Tensor, rng: np.random.Generator) -> Tensor:
    """Compress the intensities of ``image`` above typical tissue, as some T1 sequences do."""
    return image - (image - rng.uniform(0.9, 1.2)).clamp(min=0) * rng.uniform(0.5, 0.95)


def simulate_opposed_phase(image: Tensor, spacing_mm: float, rng: np.random.Generator) -> Tensor:
    """Cancel the signal where ``image`` changes from water to fat, which outlines fat in black."""
    is_fat = image > rng.uniform(1.15, 1.5)
    fat_fraction = apply_gaussian_blur(is_fat.float(), (max(0.8 / spacing_mm, 0.55),) * 3)
    return image * (1 - rng.uniform(0.4, 0.9) * (1 - (1 - 2 * fat_fraction).abs()))


def sharpen_lumen_boundary(image: Tensor, labels: Tensor, rng: np.random.Generator) -> Tensor:
    """Give the lumen in ``labels`` the edge that ``image`` would have at a higher resolution."""
    air = select_structures(labels, LUMEN).float()
    rim_weight = (2.5 * apply_gaussian_blur(air, (1.2,) * 3)).clamp(max=1)
    wall = torch.maximum(image, image.new_tensor(rng.uniform(0.6, 1.2)))
    air = apply_gaussian_blur(air, (rng.uniform(0.3, 0.6),) * 3)
    return torch.lerp(image, wall, rim_weight) * (1 - air * rng.uniform(0.85, 1))


def add_vessels(
    image: Tensor, labels: Tensor, from_pharynx_mm: Tensor, rng: np.random.Generator
) -> Tensor:
    """Add vertical vessels beside the pharynx: bright, or flow voids that resemble air.

    Parameters
    ----------
    from_pharynx_mm
        Each voxel's R and A offsets (..., 2) from the pharynx.
    """
    vessel_weight = torch.zeros_like(image)
    for side in (-1, 1, -1, 1):
        center_mm = image.new_tensor(rng.uniform((14, -22), (42, 4)) * (side, 1))
        radius_mm = rng.uniform(2, 6.5)
        vessel_weight += (radius_mm - (from_pharynx_mm - center_mm).norm(dim=-1) + 0.5).clamp(0, 1)
    blood = rng.uniform(0, 0.2) if rng.random() < 0.75 else rng.uniform(1.5, 3.5)
    return image.lerp(image.new_tensor(blood), vessel_weight.clamp(max=1) * (labels == 0))


def add_rician_noise(image: Tensor, sigma: float, rng: np.random.Generator) -> Tensor:
    """Return the magnitude of ``image`` plus complex noise of standard deviation ``sigma``."""
    generator = torch.Generator().manual_seed(int(rng.integers(2**31)))
    noise = sigma * torch.randn(2, *image.shape, generator=generator)
    return torch.hypot(image + noise[0], noise[1])


def simulate_acquisition(image: Tensor, spacing_mm: float, rng: np.random.Generator) -> Tensor:
    """Apply a bias field, blurring or sharpening, noise, and thick slices in any plane."""
    log_bias = sample_smooth_noise(image.shape, 50 / spacing_mm, rng)[0] * rng.uniform(0, 0.25)
    image = image * torch.exp(log_bias + rng.normal(0, 0.15))
    if rng.random() < 0.3:
        image = apply_gaussian_blur(image, (rng.uniform(0.4, 1.0) / spacing_mm,) * 3)
    elif rng.random() < 0.3:
        image = image + rng.uniform(0.3, 1.2) * (image - apply_gaussian_blur(image, (1.0,) * 3))
    if rng.random() < 0.7:
        sigma = rng.uniform(0, 0.2 if rng.random() < 0.8 else 0.35) / max(spacing_mm, 1.5)
        image = add_rician_noise(image, sigma, rng)
        if rng.random() < 0.3:  # scanners interpolate, which correlates the noise
            image = apply_gaussian_blur(image, (0.6 / spacing_mm,) * 3)
    thickness_voxels = rng.triangular(2.5, 3, 6.5) / spacing_mm
    if thickness_voxels > 1 and rng.random() < 0.35:
        image = _simulate_thick_slices(image, thickness_voxels, rng)
    return image.clamp(0, MAX_INTENSITY)


def _simulate_thick_slices(
    image: Tensor, thickness_voxels: float, rng: np.random.Generator
) -> Tensor:
    """Average ``image`` into slices along a random axis, and interpolate it back linearly."""
    axis = int(rng.choice(3, p=(0.65, 0.1, 0.25)))
    indices = torch.arange(image.shape[axis])
    slice_centers = torch.arange(
        -rng.random() * thickness_voxels, len(indices) + thickness_voxels, thickness_voxels
    )
    distances = (indices[:, None] - slice_centers).abs() / thickness_voxels
    slice_profiles = functional.normalize(torch.sigmoid((0.5 - distances.T) * 12), p=1)
    return average_along_axis(image, axis, (1 - distances).clamp(min=0) @ slice_profiles)


def simulate_cine_acquisition(
    frames: Tensor, spacing_mm: float, rng: np.random.Generator
) -> Tensor:
    """Apply a constant bias field, flicker, blurring or sharpening, and noise.

    No intensity is mixed between the ``frames`` (t, rows, columns).
    """
    log_bias = sample_smooth_noise((1, *frames.shape[1:]), 40 / spacing_mm, rng)[0]
    log_flicker = torch.from_numpy(rng.normal(rng.normal(0, 0.15), 0.03, (len(frames), 1, 1)))
    frames = frames * torch.exp(log_bias * rng.uniform(0, 0.25) + log_flicker.float())
    sigma_voxels = rng.uniform(0.5, 1.3) / spacing_mm
    if rng.random() < 0.25:
        frames = apply_gaussian_blur(frames, (0, sigma_voxels, sigma_voxels))
    elif rng.random() < 0.35:
        frames = frames + rng.uniform(0.3, 1.5) * (frames - apply_gaussian_blur(frames, (0, 1, 1)))
    if rng.random() < 0.5:
        frames = add_rician_noise(frames, rng.uniform(0, 0.12), rng)
    return frames.clamp(0, MAX_INTENSITY)
