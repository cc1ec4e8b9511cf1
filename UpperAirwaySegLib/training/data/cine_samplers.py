"""Sampling augmented frames from prepared cines and 3D+time series.

A prepared cine is a stack of frames in the coordinates of its ``SlicePlane``. A lumen network's
targets are each voxel's class index and its air fraction.
"""

import numpy as np
import torch
from torch import Tensor

from ...core.anatomy import CINE_LANDMARKS, IGNORE_LABEL, Landmark
from ...core.enums import Mode
from ...core.types import Array
from ...inference.model import CINE_ROLES, ModelConfig
from ...inference.resampling import OUT_OF_VIEW_INTENSITY, normalize_points, sample_trilinear
from ...inference.roi import CineRoi
from ..augmentation.filters import apply_gaussian_blur, sample_smooth_noise
from ..augmentation.intensity import (
    add_rician_noise,
    perturb_contrast,
    simulate_acquisition,
    simulate_cine_acquisition,
)
from ..augmentation.spatial import (
    Pose,
    sample_displacement_field,
    sample_in_plane_pose,
    sample_pose,
)
from .prepared import PreparedCase
from .samplers import PatchSampler, VolumeSegmentationSampler, is_near_polyline, resample_case

#: The fraction of a locator's patches that show noise, or an image with a wrong orientation.
NEGATIVE_EXAMPLE_FRACTION = 0.18
#: The fraction of a lumen network's patches that are degraded until the lumen is hard to see, so
#: that the network learns to be uncertain about such frames.
DEGRADED_FRACTION = 0.04
#: A tone curve distorts the relation between intensity and air fraction, so it is applied to only
#: this fraction of the patches.
CONTRAST_CHANGE_FRACTION = 0.6

_FIRST_AXIS_FLIP = ((-1, 0), (0, 1))
_SECOND_AXIS_FLIP = ((1, 0), (0, -1))
_HALF_TURN = ((-1, 0), (0, -1))
_AXIS_SWAPS = [((0, first), (second, 0)) for first in (-1, 1) for second in (-1, 1)]
#: Wrong in-plane orientations, repeated in proportion to their probability. An axial image whose
#: first axis is flipped has left and right swapped, which cannot be detected.
_SAGITTAL_MISORIENTATIONS = (
    [_FIRST_AXIS_FLIP] * 3 + [_SECOND_AXIS_FLIP] * 2 + [_HALF_TURN] + _AXIS_SWAPS
)
_AXIAL_MISORIENTATIONS = [_SECOND_AXIS_FLIP] * 3 + _AXIS_SWAPS


class _CineSampler(PatchSampler):
    """The steps that the samplers of cines share."""

    @property
    def _is_axial(self) -> bool:
        return self._config.role in CINE_ROLES[Mode.AXIAL_CINE]

    def _sample_pose(self, center_mm: Array, rng: np.random.Generator) -> Pose:
        return sample_in_plane_pose(center_mm, rng, allow_mirroring=self._is_axial)

    def _sample_frames(
        self, case: PreparedCase, points_mm: Tensor, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Resample an annotated frame and its context frames at the in-plane ``points_mm``.

        The step between the frames is random, and may be negative or zero. The time coordinate of
        ``points_mm`` is overwritten. The result is that of ``resample_case``.
        """
        context = self._config.context_slices
        step = rng.choice((0, 1, 2, 4), p=(0.12, 0.62, 0.16, 0.1)) * rng.choice((-1, 1))
        frame_indices = rng.choice(case.annotated_slices) + step * np.arange(-context, context + 1)
        frame_indices = frame_indices.clip(0, len(case.image.voxels) - 1)
        points_mm[..., 2] = torch.tensor(frame_indices * self._spacing_mm)[:, None, None]
        image, labels, in_view = resample_case(case, points_mm)
        if rng.random() < CONTRAST_CHANGE_FRACTION:
            image = perturb_contrast(image, torch.zeros_like(labels), rng)
        if rng.random() < 0.2:  # truncate the field of view on one side
            offset_mm = self._patch_mm[..., rng.integers(2)]
            in_view &= offset_mm * rng.choice((-1, 1)) < rng.uniform(0.3, 1) * offset_mm.max()
        image = simulate_cine_acquisition(image, self._spacing_mm, rng)
        fill_value = OUT_OF_VIEW_INTENSITY if rng.random() < 0.9 else 0
        return image.where(in_view, fill_value), labels, in_view


class CineSegmentationSampler(_CineSampler):
    """Samples frames within a network's ROI. The targets are those of the middle frame."""

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        _, row_count, column_count = self._options.shape
        min_mm, max_mm = self._config.get_roi(CineRoi).get_bounds_mm(case.landmarks)
        patch_size_mm = np.array([column_count, row_count]) * self._spacing_mm
        jitter_mm = np.maximum(max_mm - min_mm - patch_size_mm, 20) / 2
        center_mm = (min_mm + max_mm) / 2 + rng.uniform(-1, 1, 2) * jitter_mm
        field = sample_displacement_field((1, row_count, column_count), 22 / self._spacing_mm, rng)
        pose = self._sample_pose(center_mm, rng)
        points_mm = pose.to_case(self._patch_mm + field * rng.uniform(0, 3))
        image, labels, in_view = self._sample_frames(case, points_mm, rng)
        middle = slice(len(labels) // 2, len(labels) // 2 + 1)
        classes = self._class_table[labels[middle].long()].where(in_view[middle], IGNORE_LABEL)
        air_fractions = _sample_air_fractions(case, points_mm[middle], classes, self._config)
        return [_degrade_rarely(image, self._spacing_mm, rng), classes, air_fractions]


class VolumeFrameSampler(VolumeSegmentationSampler):
    """Samples patches of a 3D+time series' frames within a network's ROI.

    A simulated frame already has its pathology and artefacts, and only it has air fractions. Any
    other case is augmented like a static scan.
    """

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        if case.air_fractions is None:
            image, classes = super()._sample_case(case, rng)
            return [image, classes, _select_lumen(classes, self._config)]
        pose = sample_pose(self._sample_center_in_roi(case, rng), rng)
        points_ras = pose.to_case(self._deform_patch(rng))
        image, labels, in_view = resample_case(case, points_ras)
        if rng.random() < CONTRAST_CHANGE_FRACTION:
            image = perturb_contrast(image, torch.zeros_like(labels), rng)
        if rng.random() < 0.5:
            image = simulate_acquisition(image, self._spacing_mm, rng)
        image = _degrade_rarely(image.where(in_view, OUT_OF_VIEW_INTENSITY), self._spacing_mm, rng)
        classes = self._class_table[labels.long()].where(in_view, IGNORE_LABEL)
        return [image, classes, _sample_air_fractions(case, points_ras, classes, self._config)]


class CineLocatorSampler(_CineSampler):
    """Samples single frames anywhere in a cine, with the targets of ``VolumeLocatorSampler``."""

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        center_mm = case.landmarks[Landmark.PALATE_TIP][:2] + rng.normal(0, 20, 2)
        if rng.random() < 0.15:
            corners_mm = case.image.grid.corners_ras[:, :2]
            center_mm = rng.uniform(corners_mm.min(axis=0), corners_mm.max(axis=0))
        pose = self._sample_pose(center_mm, rng)
        is_negative = rng.random() < NEGATIVE_EXAMPLE_FRACTION
        if is_negative:
            pose = self._misorient_pose(pose, rng)
        image, _, in_view = self._sample_frames(case, pose.to_case(self._patch_mm), rng)
        if is_negative and rng.random() < 0.2:
            noise = sample_smooth_noise(image.shape, rng.uniform(0.7, 4), rng)[0]
            image = (1 + rng.uniform(0.1, 0.7) * noise).abs().where(in_view, image)

        ordered_mm = np.array([case.landmarks[landmark] for landmark in CINE_LANDMARKS])
        landmarks_mm = torch.from_numpy(pose.to_patch(ordered_mm)).float()
        stride = self._config.architecture.output_stride
        cells_mm = self._patch_mm[:, ::stride, ::stride]
        is_voting = is_near_polyline(cells_mm, list(landmarks_mm))
        is_voting &= in_view[:, ::stride, ::stride] & (not is_negative)
        return [image, is_voting, landmarks_mm - cells_mm[..., None, :]]

    def _misorient_pose(self, pose: Pose, rng: np.random.Generator) -> Pose:
        misorientations = _AXIAL_MISORIENTATIONS if self._is_axial else _SAGITTAL_MISORIENTATIONS
        matrix = np.eye(3)
        matrix[:2, :2] = misorientations[rng.integers(len(misorientations))]
        return Pose(pose.matrix @ matrix, pose.center_ras)


def _select_lumen(classes: Tensor, config: ModelConfig) -> Tensor:
    return (classes == 1 + config.labels.index("airway")).float()


def _sample_air_fractions(
    case: PreparedCase, points_mm: Tensor, classes: Tensor, config: ModelConfig
) -> Tensor:
    """Interpolate the air fractions of ``case`` at ``points_mm``, or else use ``classes``."""
    if case.air_fractions is None:
        return _select_lumen(classes, config)
    fractions = torch.from_numpy(case.air_fractions).float()[None]
    return sample_trilinear(fractions, normalize_points(case.labels.grid, points_mm))[0] / 255


def _degrade_rarely(image: Tensor, spacing_mm: float, rng: np.random.Generator) -> Tensor:
    """Return ``image``, with strong blur and noise for a ``DEGRADED_FRACTION`` of the calls."""
    if rng.random() >= DEGRADED_FRACTION:
        return image
    blurred = apply_gaussian_blur(image.clamp(min=0), (rng.uniform(0, 6) / spacing_mm,) * 2)
    noisy = add_rician_noise(blurred * rng.uniform(0.2, 1), rng.uniform(0.1, 0.8), rng)
    degraded = apply_gaussian_blur(noisy, (rng.uniform(0, 1.5) / spacing_mm,) * 2)
    return degraded.where(image != OUT_OF_VIEW_INTENSITY, image)
