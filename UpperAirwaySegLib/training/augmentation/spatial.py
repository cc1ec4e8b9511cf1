"""Random changes of pose, size and shape.

Each transform is a backward mapping: it gives the position in a case from which each voxel of a
patch is sampled. Positions are in millimetres, with shape (..., 3).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.types import Array
from .filters import sample_smooth_noise

#: The standard deviations of the head's pitch, roll and yaw.
ROTATION_SIGMAS_DEG = (11.0, 5.0, 6.0)
#: The distribution of head sizes, from a small child to a large adult, as quantiles.
SCALE_QUANTILES = (0.65, 1.0, 1.1, 1.3)
SCALE_PROBABILITIES = (0, 0.4, 0.8, 1)


@dataclass(frozen=True)
class Pose:
    """An affine from millimetres about a patch's centre to RAS in a case.

    Attributes
    ----------
    matrix
        The linear part (3, 3).
    center_ras
        The position of the patch's centre in the case.
    """

    matrix: Array
    center_ras: Array

    @property
    def is_mirrored(self) -> bool:
        """Whether the pose reverses handedness."""
        return bool(np.linalg.det(self.matrix) < 0)

    def to_case(self, patch_mm: Tensor) -> Tensor:
        """Convert the positions ``patch_mm`` to RAS in the case."""
        return functional.linear(
            patch_mm, patch_mm.new_tensor(self.matrix), patch_mm.new_tensor(self.center_ras)
        )

    def to_patch(self, points_ras: Array) -> Array:
        """Convert the case's ``points_ras`` to millimetres about the patch's centre."""
        return np.asarray((points_ras - self.center_ras) @ np.linalg.inv(self.matrix).T)


def sample_pose(center_ras: Array, rng: np.random.Generator) -> Pose:
    """Sample a rotation, a scale and a left-right mirroring about ``center_ras``."""
    sigma_factor = 2 if rng.random() < 0.25 else 1
    pitch, roll, yaw = np.radians(rng.normal(0, ROTATION_SIGMAS_DEG) * sigma_factor)
    generator = torch.tensor([[0, -yaw, roll], [yaw, 0, -pitch], [-roll, pitch, 0]])
    rotation = torch.matrix_exp(generator).numpy()
    scale = _sample_scale(rng)
    scale[0] *= rng.choice((-1, 1))
    return Pose(rotation / scale, center_ras)


def sample_in_plane_pose(
    center_mm: Array, rng: np.random.Generator, *, allow_mirroring: bool
) -> Pose:
    """Sample a rotation about the normal of a cine's plane, and a scale.

    Parameters
    ----------
    center_mm
        The patch's centre (2,), in the coordinates of the plane.
    allow_mirroring
        Whether the plane's first axis may be reversed.
    """
    angle = np.radians(rng.normal(0, ROTATION_SIGMAS_DEG[0]))
    cosine, sine = np.cos(angle), np.sin(angle)
    scale = _sample_scale(rng)
    if allow_mirroring:
        scale[0] *= rng.choice((-1, 1))
    rotation = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    return Pose(rotation / scale, np.array([*center_mm, 0]))


def _sample_scale(rng: np.random.Generator) -> Array:
    head_scale = np.interp(rng.random(), SCALE_PROBABILITIES, SCALE_QUANTILES)
    return head_scale * rng.uniform(0.92, 1.08, 3)


def permute_axes(pose: Pose, rng: np.random.Generator) -> Pose:
    """Permute and flip the axes of ``pose`` at random, so that A or S is not preserved."""
    while True:
        axes = np.eye(3)[rng.permutation(3)] * rng.choice((-1, 1), 3)
        if min(axes[1, 1], axes[2, 2]) < 1:
            return Pose(pose.matrix @ axes, pose.center_ras)


def sample_displacement_field(
    shape: tuple[int, ...], cell_voxels: float, rng: np.random.Generator
) -> Tensor:
    """Sample smooth displacements (*shape, 3) of about 1 mm, which vary over ``cell_voxels``."""
    return sample_smooth_noise(shape, cell_voxels, rng, channel_count=3).movedim(0, -1)


def apply_local_compression(patch_mm: Tensor, center_mm: Array, rng: np.random.Generator) -> Tensor:
    """Move the positions ``patch_mm`` away from ``center_mm``, which narrows the lumen there.

    The narrowing is lateral, anteroposterior or both, to as little as a fifth of the width.
    """
    offset_mm = patch_mm - patch_mm.new_tensor(center_mm)
    radii_mm = patch_mm.new_tensor(rng.uniform((22, 16, 10), (32, 26, 28)))
    envelope = torch.exp(-((offset_mm / radii_mm) ** 2) @ torch.ones(3))
    amplitude_mm = rng.uniform(0, (10, 6, 0)) * (rng.random(3) < (0.6, 0.8, 0))
    core_radii_mm = patch_mm.new_tensor((*rng.uniform((3, 1.5), (7, 4)), 1))
    displacement_mm = patch_mm.new_tensor(amplitude_mm) * torch.tanh(offset_mm / core_radii_mm)
    return patch_mm + displacement_mm * envelope[..., None]


def apply_local_expansion(
    points_mm: Tensor, center_mm: Array, radius_mm: float, fraction: float
) -> Tensor:
    """Move ``points_mm`` towards ``center_mm``, which enlarges the anatomy there.

    Parameters
    ----------
    radius_mm
        The distance at which the effect has decayed to 1/e.
    fraction
        Near the centre, each point moves by this fraction of its distance.
    """
    offset_mm = points_mm - points_mm.new_tensor(center_mm)
    envelope = torch.exp(-(offset_mm**2) @ torch.full((3,), radius_mm**-2))
    return points_mm - offset_mm * fraction * envelope[..., None]


def apply_jaw_opening(points_ras: Tensor, hard_palate_ras: Array, opening_mm: float) -> Tensor:
    """Move ``points_ras`` so that the mouth opens by ``opening_mm``.

    The anatomy that is lowered lies below the occlusal plane and anterior to the pharynx, both
    estimated from ``hard_palate_ras``.
    """
    _, anterior_mm, superior_mm = (points_ras - points_ras.new_tensor(hard_palate_ras)).unbind(-1)
    drop_mm = opening_mm * ((anterior_mm + 20) / 70).clamp(0, 1)
    shift_mm = drop_mm * ((-14 - superior_mm) / (1.3 * drop_mm + 2)).clamp(0, 1)
    return points_ras + shift_mm[..., None] * torch.tensor([0, 0, 1])
