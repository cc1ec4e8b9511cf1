"""The deformations of a static scan's pharynx: narrowing, hinged tissues and rigid head motion.

Heights are S coordinates in millimetres. An array over heights has one entry for each axial slice
of the lumen mask. An in-plane axis is 0 for R or 1 for A. A flap is the soft palate or the free
part of the epiglottis: it is displaced separately, so that narrowing never removes it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import LandmarkPoints
from UpperAirwaySegLib.core.types import Array

#: Walls in contact overlap by this much each, which removes their partial-volume edges.
CONTACT_OVERLAP_MM = 2.0
#: The overlap grows from zero at this narrowing to its full value at a narrowing of one.
OVERLAP_START_NARROWING = 0.9
FLAP_OVERLAP_MM = 1.5
FLAP_HALF_WIDTH_MM = 12.0
#: The distance over which the displacement decays along its direction. The spine is rigid, so it
#: is shorter posteriorly.
DECAY_MM = 32.0
POSTERIOR_DECAY_MM = 12.0
#: The distance over which it decays perpendicular to its direction, along R and along A.
TRANSVERSE_DECAY_MM = (34, 24)
#: The distance along R, A and S over which the displacement of the palate's tip decays.
PALATE_DECAY_MM = (18, 14, 16)
#: A flap retroflexes fully from this fraction of the way from its hinge to its tip.
FULL_RETROFLEXION_FRACTION = 0.65
#: The length of an epiglottis that has no label.
DEFAULT_EPIGLOTTIS_LENGTH_MM = 12.0


@dataclass(frozen=True, kw_only=True)
class WallMotion:
    """How the walls approach each other throughout a series.

    Attributes
    ----------
    contact_fraction
        Where the anterior and posterior walls meet, from 0 at the posterior wall to 1 at the
        anterior wall. The lateral walls meet midway.
    is_scaled
        Whether the lumen is scaled towards the contact surface, which keeps its shape. Otherwise a
        slab of it is removed there.
    tilt, curvature
        The odd and even change of ``contact_fraction`` from the midline to the lateral walls.
    """

    contact_fraction: float
    is_scaled: bool = False
    tilt: float = 0.0
    curvature: float = 0.0


@dataclass(frozen=True, kw_only=True)
class MotionState:
    """The deformation of one frame.

    Attributes
    ----------
    narrowing
        The fraction (axis, height) of the lumen's diameter that is lost. One is closed, and a
        negative value widens it.
    retroflexion
        By flap, the fraction of its distance from the posterior wall that it closes by itself.
    palate_shift_mm
        The RAS displacement of the palate's tip, as when it hangs in sleep.
    larynx_elevation_mm
        The upward displacement of the larynx.
    translation_ras, pitch_degrees
        The rigid transform from the frame to the static scan, about the hard palate.
    """

    narrowing: Array
    walls: WallMotion
    retroflexion: Mapping[str, float] = field(default_factory=dict)
    palate_shift_mm: Array = field(default_factory=lambda: np.zeros(3))
    larynx_elevation_mm: float = 0.0
    translation_ras: Array = field(default_factory=lambda: np.zeros(3))
    pitch_degrees: float = 0.0


@dataclass(frozen=True)
class _Flap:
    """A flap's posterior surface and the wall behind it, as A coordinates (height, R).

    ``mobility`` (height,) rises from zero at the hinge to one near the tip.
    """

    surface_mm: Tensor
    wall_mm: Tensor
    mobility: Tensor


class PharynxModel:
    """The smoothed extent of the lumen at each height, and the deformations that narrow it.

    Parameters
    ----------
    lumen
        A boolean mask on an axis-aligned, isotropic RAS grid.
    landmarks_ras
        The scan's landmarks.
    flap_masks
        The non-empty masks of ``soft_palate`` and ``epiglottis``, if any, on the same grid.

    Attributes
    ----------
    heights_mm
        The height of each slice of ``lumen``.
    walls_mm
        The lumen's limits (axis, minimum or maximum, height).
    epiglottis_tip_mm
        The height of the epiglottis's tip.
    """

    def __init__(
        self, lumen: Scan, landmarks_ras: LandmarkPoints, flap_masks: Mapping[str, Array]
    ) -> None:
        self.landmarks_ras = landmarks_ras
        self._origin_ras = lumen.ijk_to_ras[:3, 3]
        self._spacing_mm = float(lumen.grid.spacing_mm[2])
        self._shape = lumen.grid.shape
        self.heights_mm = self._origin_ras[2] + self._spacing_mm * np.arange(len(lumen.voxels))
        self.walls_mm = np.array([self._locate_walls(lumen.voxels, axis) for axis in range(2)])

        base_mm = landmarks_ras[Landmark.EPIGLOTTIS_BASE][2]
        self.epiglottis_tip_mm = base_mm + DEFAULT_EPIGLOTTIS_LENGTH_MM
        if "epiglottis" in flap_masks:
            is_occupied = flap_masks["epiglottis"].any(axis=(1, 2))
            self.epiglottis_tip_mm = max(self.heights_mm[is_occupied].max(), base_mm + 4)
        hinge_and_tip_mm = {
            "soft_palate": [
                landmarks_ras[name][2] for name in (Landmark.HARD_PALATE, Landmark.PALATE_TIP)
            ],
            "epiglottis": [base_mm, self.epiglottis_tip_mm],
        }
        self._flaps = {
            name: self._create_flap(mask, lumen.voxels, *hinge_and_tip_mm[name])
            for name, mask in flap_masks.items()
        }

    def get_center_ras(self, height_mm: float) -> Array:
        """Return the RAS point midway between the walls at ``height_mm``."""
        center_ra = [
            np.interp(height_mm, self.heights_mm, walls_mm.mean(axis=0))
            for walls_mm in self.walls_mm
        ]
        return np.array([*center_ra, height_mm])

    def map_to_static(
        self, points_ras: Tensor, state: MotionState
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Apply the backward warp of ``state`` to a frame's ``points_ras`` (..., 3).

        Returns
        -------
        The corresponding points (..., 3) in the static scan, and those for each flap.
        """
        points_ras = self._displace_palate(self._apply_head_motion(points_ras, state), state)
        right_mm, anterior_mm, superior_mm = points_ras.movedim(-1, 0).contiguous()
        if state.larynx_elevation_mm:
            base_ras = self.landmarks_ras[Landmark.EPIGLOTTIS_BASE]
            inferior_weight = torch.sigmoid((base_ras[2] + 15 - superior_mm) / 9)
            anterior_weight = torch.sigmoid((anterior_mm - base_ras[1] + 22) / 4)
            superior_mm = (
                superior_mm - state.larynx_elevation_mm * inferior_weight * anterior_weight
            )

        slice_indices = self._get_indices(superior_mm, 2)
        lateral = self._compute_wall_motion(0, (right_mm, anterior_mm), slice_indices, state)
        sagittal = self._compute_wall_motion(1, (right_mm, anterior_mm), slice_indices, state)
        static_right_mm = right_mm + lateral.displacement_mm
        static_anterior_mm = anterior_mm + sagittal.displacement_mm

        # Lateral narrowing compresses a flap, and leaves its midline in place.
        midline_weight = torch.tanh((right_mm - lateral.contact_mm).abs() / FLAP_HALF_WIDTH_MM)
        flap_right_mm = right_mm + lateral.displacement_mm * midline_weight
        flap_indices = slice_indices * self._shape[2] + self._get_indices(flap_right_mm, 0)
        flap_points_ras = {}
        for name, flap in self._flaps.items():
            # The anterior wall pushes the flap, which stops at the displaced posterior wall.
            wall_mm = flap.wall_mm.take(flap_indices)
            wall_mm = sagittal.contact_mm.clamp(wall_mm, wall_mm + sagittal.low_shift_mm.relu())
            travel_mm = (flap.surface_mm.take(flap_indices) - wall_mm).clamp(
                min=0
            ) + FLAP_OVERLAP_MM
            pushed_mm = sagittal.high_shift_mm.minimum(travel_mm)
            pushed_mm = pushed_mm.where(sagittal.high_shift_mm > 0, sagittal.displacement_mm)
            fraction = state.retroflexion.get(name, 0.0) * flap.mobility.take(slice_indices)
            flap_anterior_mm = anterior_mm + pushed_mm.lerp(travel_mm, fraction)
            flap_points_ras[name] = torch.stack([flap_right_mm, flap_anterior_mm, superior_mm], -1)
        return torch.stack([static_right_mm, static_anterior_mm, superior_mm], -1), flap_points_ras

    def _get_indices(self, coordinates_mm: Tensor, ras_axis: int) -> Tensor:
        indices: Tensor = ((coordinates_mm - self._origin_ras[ras_axis]) / self._spacing_mm).round()
        return indices.long().clamp(0, self._shape[2 - ras_axis] - 1)

    def _locate_walls(self, lumen: Array, axis: int) -> Array:
        """Return the limits (2, height) along ``axis``, interpolated over empty slices."""
        slice_indices = np.flatnonzero(lumen.any(axis=(1, 2)))
        extents = [np.flatnonzero(lumen[k].any(axis=axis))[[0, -1]] for k in slice_indices]
        edges = np.transpose(extents) + [[-0.5], [0.5]]
        edges_mm = self._origin_ras[axis] + self._spacing_mm * edges
        min_mm = np.interp(self.heights_mm, self.heights_mm[slice_indices], edges_mm[0])
        max_mm = np.interp(self.heights_mm, self.heights_mm[slice_indices], edges_mm[1])
        envelope_mm = [ndimage.minimum_filter1d(min_mm, 5), ndimage.maximum_filter1d(max_mm, 5)]
        return np.asarray(ndimage.gaussian_filter1d(envelope_mm, 2.5))

    def _create_flap(self, mask: Array, lumen: Array, hinge_mm: float, tip_mm: float) -> _Flap:
        surface_rows = mask.argmax(axis=1)
        wall_rows = np.where(lumen.any(axis=1), lumen.argmax(axis=1), surface_rows)
        nearest_indices = ndimage.distance_transform_edt(
            ~mask.any(axis=1), return_distances=False, return_indices=True
        )

        def convert_to_smooth_mm(rows: Array) -> Tensor:
            smooth_rows = ndimage.gaussian_filter(rows[tuple(nearest_indices)] - 0.5, 1.5)
            return torch.from_numpy(self._origin_ras[1] + self._spacing_mm * smooth_rows).float()

        fractions = (self.heights_mm - hinge_mm) / (tip_mm - hinge_mm) / FULL_RETROFLEXION_FRACTION
        return _Flap(
            convert_to_smooth_mm(surface_rows),
            convert_to_smooth_mm(np.minimum(wall_rows, surface_rows)),
            torch.from_numpy(np.sin(np.pi / 2 * fractions.clip(0, 1)) ** 2).float(),
        )

    def _apply_head_motion(self, points_ras: Tensor, state: MotionState) -> Tensor:
        pivot_ras = points_ras.new_tensor(self.landmarks_ras[Landmark.HARD_PALATE])
        pitch = np.radians(state.pitch_degrees)
        cosine, sine = np.cos(pitch), np.sin(pitch)
        rotation = points_ras.new_tensor([[1, 0, 0], [0, cosine, sine], [0, -sine, cosine]])
        translation_ras = points_ras.new_tensor(state.translation_ras)
        return (points_ras - pivot_ras) @ rotation + pivot_ras + translation_ras

    def _displace_palate(self, points_ras: Tensor, state: MotionState) -> Tensor:
        shift_mm = points_ras.new_tensor(state.palate_shift_mm)
        tip_ras = points_ras.new_tensor(self.landmarks_ras[Landmark.PALATE_TIP]) + shift_mm
        offsets = (points_ras - tip_ras) / points_ras.new_tensor(PALATE_DECAY_MM)
        exponent = (offsets.square() @ torch.ones(3)).clamp(max=20)
        return points_ras - torch.exp(-exponent)[..., None] * shift_mm

    def _compute_wall_motion(
        self,
        axis: int,
        coordinates_mm: tuple[Tensor, Tensor],
        slice_indices: Tensor,
        state: MotionState,
    ) -> "_WallDisplacement":
        """Evaluate the narrowing along ``axis`` at the R and A ``coordinates_mm``."""

        def sample_profile(values_by_height: Array) -> Tensor:
            return torch.from_numpy(values_by_height).float().take(slice_indices)

        other_axis, walls = 1 - axis, state.walls
        center_mm = sample_profile(self.walls_mm[other_axis].mean(axis=0))
        transverse_mm = coordinates_mm[other_axis] - center_mm
        fraction: Tensor | float = 0.5
        if axis == 1:
            lateral = torch.tanh(transverse_mm / 10)
            fraction = walls.contact_fraction + walls.tilt * lateral + walls.curvature * lateral**2
            fraction = fraction.clamp(0.05, 0.95)
        min_mm, max_mm = self.walls_mm[axis]
        diameter_mm = sample_profile(max_mm - min_mm)
        narrowing = sample_profile(state.narrowing[axis])
        low_mm = fraction * diameter_mm
        high_mm = diameter_mm - low_mm
        contact_mm = sample_profile(min_mm) + low_mm
        offsets_mm = coordinates_mm[axis] - contact_mm
        is_high = offsets_mm > 0

        closure_fraction = (narrowing - OVERLAP_START_NARROWING) / (1 - OVERLAP_START_NARROWING)
        overlap_mm = CONTACT_OVERLAP_MM * closure_fraction.clamp(0, 1)
        decay_mm = torch.where(is_high | (axis == 0), DECAY_MM, POSTERIOR_DECAY_MM)
        transverse = transverse_mm / TRANSVERSE_DECAY_MM[other_axis]
        exponent = (offsets_mm / decay_mm).square() + transverse.square().square()
        weight = torch.exp(-exponent.clamp(max=20))
        high_shift_mm = (narrowing * high_mm + overlap_mm) * weight
        low_shift_mm = (narrowing * low_mm + overlap_mm) * weight

        # Widening must scale the lumen: a slab of negative thickness would duplicate tissue.
        remaining_mm = (1 - narrowing) * high_mm.where(is_high, low_mm)
        ramp = (offsets_mm.abs() / (remaining_mm + 1e-3)).clamp(max=1)
        ramp = ramp.where((narrowing < 0) | walls.is_scaled, 1)
        return _WallDisplacement(
            displacement_mm=high_shift_mm.where(is_high, -low_shift_mm) * ramp,
            contact_mm=contact_mm,
            low_shift_mm=low_shift_mm,
            high_shift_mm=high_shift_mm,
        )


@dataclass(frozen=True, kw_only=True)
class _WallDisplacement:
    """The narrowing along one axis, at each point of a frame.

    Attributes
    ----------
    displacement_mm
        The backward displacement of the point.
    contact_mm
        The coordinate at which the walls would meet.
    low_shift_mm, high_shift_mm
        How far the walls with the lower and the higher coordinate have moved towards it.
    """

    displacement_mm: Tensor
    contact_mm: Tensor
    low_shift_mm: Tensor
    high_shift_mm: Tensor
