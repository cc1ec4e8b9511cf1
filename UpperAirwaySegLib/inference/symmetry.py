"""Finding the midsagittal plane, as the plane about which the face is most nearly symmetric."""

import numpy as np
import torch
from torch import Tensor

from ..core.geometry import Grid
from ..core.head_pose import HeadPose
from ..core.types import Array
from .bias_correction import BiasCorrectedImage
from .resampling import (
    OUT_OF_VIEW_INTENSITY,
    compute_voxel_centers,
    create_gaussian_matrices,
    find_voxels_in_view,
    resample_volumes,
    transform_axes,
)

SPACING_MM = 4.0
#: The comparison is weighted by a Gaussian around this point, relative to the hard palate. It
#: covers the face and the skull base, and little of the neck, which turns independently.
CENTER_MM = np.array([0.0, -5.0, 5.0])
SIGMA_MM = 40.0
VOXEL_COUNT = 36
SMOOTHING_SIGMA_MM = 3.2
ASYMMETRY_VOXEL_COUNT = 10
#: Differences of bias-corrected intensity beyond about this are asymmetries, and count less.
OUTLIER_SCALE = 0.3
MAX_ITERATION_COUNT = 15
CONVERGENCE_TOLERANCE_MM = 0.02


def find_midsagittal_plane(image: BiasCorrectedImage, device: str = "cpu") -> Array:
    """Correct an estimate of the head's frame by Gauss-Newton iteration on the mirror difference.

    Parameters
    ----------
    image
        The scan in that estimate, which must be within about 15 degrees of the truth.
    device
        The torch device of the computation.

    Returns
    -------
    The 4 x 4 rigid transform from the corrected frame, in which the plane is x = 0, to the
    estimate. It has only roll, yaw and a lateral shift.
    """
    origin_mm = CENTER_MM - (VOXEL_COUNT - 1) / 2 * SPACING_MM
    grid = Grid.create_axis_aligned(origin_mm, [VOXEL_COUNT] * 3, SPACING_MM)
    intensities = image.resample(grid, SPACING_MM, device)
    is_in_view = (intensities != OUT_OF_VIEW_INTENSITY).float()
    # Smoothing widens the basin of convergence. The coverage normalizes it at the edges.
    matrices = create_gaussian_matrices(grid, SMOOTHING_SIGMA_MM)
    coverage = transform_axes(is_in_view, matrices)
    smoothed = transform_axes(intensities * is_in_view, matrices) / coverage.clamp(min=1e-3)
    volumes = torch.stack([smoothed, coverage])
    points_mm = compute_voxel_centers(grid, device)
    squared_distances_mm2 = (points_mm - points_mm.new_tensor(CENTER_MM)).square().sum(-1)
    weights = torch.exp(-squared_distances_mm2 / (2 * SIGMA_MM**2))

    correction = np.eye(4)
    for _ in range(MAX_ITERATION_COUNT):
        moved_grid = grid.transform(correction)
        values, coverage = resample_volumes(volumes, grid, moved_grid)
        is_inside = find_voxels_in_view(grid, moved_grid, device)
        reliability = (10 * coverage - 9).clamp(min=0) * is_inside
        shift_mm, roll_mm, yaw_mm = _solve_step(values, weights * reliability, points_mm)
        roll_deg, yaw_deg = np.degrees([roll_mm / SIGMA_MM, yaw_mm / SIGMA_MM])
        step = HeadPose(roll_deg=roll_deg, yaw_deg=yaw_deg).head_to_ras
        step[0, 3] = shift_mm
        correction = correction @ step
        if np.abs([shift_mm, roll_mm, yaw_mm]).max() < CONVERGENCE_TOLERANCE_MM:
            break
    return correction


def measure_asymmetry(image: BiasCorrectedImage, center_mm: Array) -> float:
    """Return how much brighter ``image`` is to the right of ``center_mm`` (3,) than to its left.

    Only the sign is meaningful. It depends on the surroundings of that point alone, so that
    cropping the scan seldom changes it.
    """
    size_ras = np.array([ASYMMETRY_VOXEL_COUNT] * 3)
    origin_mm = center_mm - (size_ras - 1) / 2 * SPACING_MM
    grid = Grid.create_axis_aligned(origin_mm, size_ras, SPACING_MM)
    values = image.resample(grid, SPACING_MM).numpy()
    mirrored = values[..., ::-1]
    differences = (values - mirrored) * (np.minimum(values, mirrored) != OUT_OF_VIEW_INTENSITY)
    return float(differences[..., ASYMMETRY_VOXEL_COUNT // 2 :].sum())


def _solve_step(values: Tensor, weights: Tensor, points_mm: Tensor) -> Array:
    """Return the lateral shift, roll and yaw (3,). Angles are arc lengths at ``SIGMA_MM``."""
    # The mirror difference is antisymmetric, so its left half is enough. Under the reflection,
    # the x coordinate and the x derivative change sign.
    half = VOXEL_COUNT // 2
    left, right = values[..., : half + 1], values[..., half - 1 :].flip(-1)
    residuals = (left - right)[..., :half]
    gradient_z, gradient_y, gradient_x = [
        gradient[..., :half] for gradient in torch.gradient(left + right, spacing=SPACING_MM)
    ]
    x, y, z = (points_mm[:, :, :half] / SIGMA_MM).unbind(-1)
    jacobian = torch.stack(
        [gradient_x, gradient_x * z - gradient_z * x, gradient_y * x - gradient_x * y, residuals]
    ).flatten(1)
    pair_weights = (weights[..., :half] * weights[..., half:].flip(-1)).sqrt()
    robust_weights = pair_weights / (1 + (residuals / OUTLIER_SCALE) ** 2)
    # The first three columns are the Hessian, and the last is the gradient.
    system = (
        ((jacobian[:3] * robust_weights.flatten()).double() @ jacobian.double().T).cpu().numpy()
    )
    # The damping leaves the estimate unchanged where too little is in view on both sides.
    return np.asarray(-np.linalg.solve(system[:, :3] + 0.005 * np.eye(3), system[:, 3]))
