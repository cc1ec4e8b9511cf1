"""Sampling batches of augmented patches from prepared volumes.

A batch depends only on the state of ``rng``, so the order of the draws determines the weights that
a seed gives.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ...core.anatomy import IGNORE_LABEL, MEASURED_REGIONS, STRUCTURES, Landmark
from ...core.flags import FlagCode
from ...core.geometry import Grid
from ...core.types import Array
from ...inference.model import ModelConfig
from ...inference.resampling import (
    OUT_OF_VIEW_INTENSITY,
    compute_voxel_centers,
    is_in_view,
    normalize_points,
    sample_nearest,
    sample_trilinear,
)
from ...inference.roi import VolumeRoi
from ..augmentation import artifacts, childhood, intensity, pathology, spatial
from ..augmentation.spatial import Pose
from .prepared import UNDIVIDED_WALLS, PreparedCase, create_class_table

#: A locator's cells vote if they lie this close to the polyline through the landmarks.
VOTING_RADIUS_MM = 42.0
#: With light augmentation, this fraction of the patches keep their intensities. The rest get the
#: full augmentation, so that fine-tuning does not lose the robustness to other protocols.
SPATIAL_ONLY_FRACTION = 0.7
#: With full augmentation, this fraction of the patches get a child's proportions.
CHILD_FRACTION = 0.25
#: Simulated motion wraps around a patch's edges, which would reveal it, so they are cropped.
ARTIFACT_MARGIN_VOXELS = 4
#: The probabilities of no artefact, and of metal, motion and defacing.
ARTIFACT_CLASS_PROBABILITIES = (0.35, 0.25, 0.22, 0.18)

_TONGUE_VALUE = STRUCTURES["tongue"].value
_SOFT_PALATE_VALUE = STRUCTURES["soft_palate"].value
_WALL_VALUE = STRUCTURES[UNDIVIDED_WALLS].value
_OROPHARYNX_VALUES = [STRUCTURES[name].value for name in (*MEASURED_REGIONS.values(), "airway")]

#: A network's input images, followed by the targets of its loss.
type Batch = list[Tensor]


class Sampler(ABC):
    """A source of random batches for one network.

    Parameters
    ----------
    case_weights
        The relative probability of each of ``cases``.
    """

    def __init__(
        self,
        cases: Sequence[PreparedCase],
        case_weights: Sequence[float],
        config: ModelConfig,
        batch_size: int,
    ) -> None:
        weights = np.array(case_weights)
        self._cases = cases
        self._probabilities = weights / weights.sum()
        self._config = config
        self._batch_size = batch_size
        self._class_table = torch.from_numpy(create_class_table(config.labels))

    def sample_batch(self, rng: np.random.Generator) -> Batch:
        """Draw a batch from ``rng``.

        Returns
        -------
        The images and the targets. If a sampled case has unannotated outputs, the last tensor marks
        them, as booleans (batch, class).
        """
        indices = rng.choice(len(self._cases), self._batch_size, p=self._probabilities)
        cases = [self._cases[index] for index in indices.tolist()]
        samples = [self._sample_case(case, rng) for case in cases]
        batch = [torch.stack(tensors) for tensors in zip(*samples, strict=True)]
        is_unannotated = torch.tensor(
            [
                [False, *(name in case.unannotated_outputs for name in self._config.labels)]
                for case in cases
            ]
        )
        if is_unannotated.any():
            batch.append(is_unannotated)
        return batch

    @abstractmethod
    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        """Return one image of ``case``, followed by its targets."""


@dataclass(frozen=True, kw_only=True)
class PatchOptions:
    """What a ``PatchSampler`` draws.

    Attributes
    ----------
    shape
        The voxel counts along S, A and R; for a cine, of frames, rows and columns.
    slice_step
        A 2D network is supervised on every n-th slice of a patch.
    augment, light_augmentation
        Whether a ``VolumeSegmentationSampler`` augments at all, and whether mostly spatially. The
        other samplers always apply their full augmentation.
    """

    shape: tuple[int, int, int]
    batch_size: int
    slice_step: int = 1
    augment: bool = True
    light_augmentation: bool = False


class PatchSampler(Sampler):
    """Samples patches that are resampled from ``cases`` at random poses."""

    def __init__(
        self, cases: Sequence[PreparedCase], config: ModelConfig, options: PatchOptions
    ) -> None:
        super().__init__(cases, [case.weight for case in cases], config, options.batch_size)
        self._options = options
        self._spacing_mm = config.spacing_mm
        size_ras = np.array(options.shape[::-1])
        origin_mm = (1 - size_ras) / 2 * self._spacing_mm
        grid = Grid.create_axis_aligned(origin_mm, size_ras, self._spacing_mm)
        #: Each voxel's offset (k, j, i, 3) from the patch's centre.
        self._patch_mm = compute_voxel_centers(grid)


class _VolumeSampler(PatchSampler):
    """The steps that the samplers of volumes share."""

    def _sample_center_in_roi(self, case: PreparedCase, rng: np.random.Generator) -> Array:
        min_ras, max_ras = self._config.get_roi(VolumeRoi).get_bounds_ras(case.landmarks)
        corners_ras = case.image.grid.corners_ras
        min_ras = np.maximum(min_ras, corners_ras.min(axis=0))
        max_ras = np.minimum(max_ras, corners_ras.max(axis=0))
        patch_size_mm = np.array(self._options.shape[::-1]) * self._spacing_mm
        jitter_mm = np.maximum(max_ras - min_ras - 0.8 * patch_size_mm, 16) / 2
        # Where the ROI is larger than a patch, its centre is sampled more often.
        offsets = rng.uniform(-1, 1, 3) * rng.choice((0.6, 1.0))
        return np.asarray((min_ras + max_ras) / 2 + offsets * jitter_mm)

    def _sample_slab_mask(self, rng: np.random.Generator) -> Tensor:
        """Return a narrower field of view: usually an axial slab, else a sagittal or coronal."""
        normal = np.eye(3)[rng.choice(3, p=(0.2, 0.1, 0.7))] + rng.normal(0, 0.08, 3)
        distance_mm = self._patch_mm @ torch.from_numpy(normal).float()
        half_thickness_mm = rng.uniform(25, 80)
        return (distance_mm - rng.uniform(-1, 1) * half_thickness_mm).abs() < half_thickness_mm

    def _sample_view_mask(self, rng: np.random.Generator) -> Tensor:
        """Return one slab, or the intersection of two, as in a crop that was padded with zeros."""
        mask = self._sample_slab_mask(rng)
        if rng.random() < 0.3:
            mask &= self._sample_slab_mask(rng)
        return mask

    def _randomize_contrast(
        self, image: Tensor, labels: Tensor, synthesis_probability: float, rng: np.random.Generator
    ) -> Tensor:
        if rng.random() < synthesis_probability:
            return intensity.synthesize_contrast(image, labels, self._spacing_mm, rng)
        if rng.random() < 0.12:
            image = intensity.simulate_opposed_phase(image, self._spacing_mm, rng)
        if rng.random() < 0.2:
            image = intensity.reduce_fat_contrast(image, rng)
        return intensity.perturb_contrast(image, labels, rng)


class VolumeSegmentationSampler(_VolumeSampler):
    """Samples patches within a network's ROI. The target is the class index of each voxel."""

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        options = self._options
        if not options.augment:
            pose = Pose(np.eye(3), self._sample_center_in_roi(case, rng))
            image, labels, in_view = resample_case(case, pose.to_case(self._patch_mm))
        elif options.light_augmentation and rng.random() < SPATIAL_ONLY_FRACTION:
            pose = spatial.sample_pose(self._sample_center_in_roi(case, rng), rng)
            image, labels, in_view = resample_case(case, pose.to_case(self._deform_patch(rng)))
        else:
            image, labels, in_view = self._sample_with_full_augmentation(case, rng)

        classes = self._class_table[labels.long()].where(in_view, IGNORE_LABEL)
        context = self._config.context_slices
        predicted_slices = slice(context, len(classes) - context, options.slice_step)
        return [image.where(in_view, OUT_OF_VIEW_INTENSITY), classes[predicted_slices]]

    def _sample_with_full_augmentation(
        self, case: PreparedCase, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        pose = spatial.sample_pose(self._sample_center_in_roi(case, rng), rng)
        pharynx_ras = _sample_pharynx_point(case, pose, rng)
        points_ras = self._deform_anatomy(case, pose, pharynx_ras, rng)
        hard_palate_ras = case.landmarks[Landmark.HARD_PALATE]
        is_child = rng.random() < CHILD_FRACTION
        if is_child:
            immaturity = rng.uniform(0.3, 1)
            points_ras = childhood.apply_child_proportions(points_ras, hard_palate_ras, immaturity)
        is_mouth_open = rng.random() <= 0.1
        if is_mouth_open:
            points_ras = spatial.apply_jaw_opening(points_ras, hard_palate_ras, rng.uniform(4, 22))
        image, labels, in_view = resample_case(case, points_ras)
        if is_mouth_open or rng.random() < 0.15:
            image, labels = _lower_tongue(case, points_ras, image, labels, rng)
        image, labels = self._add_obstructions(case, points_ras, image, labels, is_child, rng)

        spacing_mm = self._spacing_mm
        from_pharynx_mm = points_ras - points_ras.new_tensor(pharynx_ras)
        from_palate_mm = _get_offsets_mm(points_ras, case, Landmark.HARD_PALATE)
        if spacing_mm < 1.5 and rng.random() < 0.25:
            image = intensity.sharpen_lumen_boundary(image, labels, rng)
        image = self._randomize_contrast(image, labels, 0.4, rng)
        if is_child and rng.random() < 0.7:
            image = childhood.simulate_immature_mandible(image, labels, spacing_mm, rng)
        if rng.random() < 0.25:
            image = intensity.add_vessels(image, labels, from_pharynx_mm[..., :2], rng)
        if rng.random() < 0.1:
            image = artifacts.add_saturation_band(image, from_pharynx_mm, rng)
        if rng.random() < 0.12:
            image, _ = artifacts.add_metal_artifact(image, from_palate_mm, spacing_mm, rng)
        if rng.random() < 0.2:
            image = artifacts.add_ghosting(image, rng)
        image = intensity.simulate_acquisition(image, spacing_mm, rng)
        if rng.random() < 0.25:
            in_view &= self._sample_view_mask(rng)
        return image, labels, in_view

    def _deform_patch(self, rng: np.random.Generator) -> Tensor:
        field = spatial.sample_displacement_field(self._options.shape, 25 / self._spacing_mm, rng)
        return self._patch_mm + field * rng.uniform(0, 2.5)

    def _deform_anatomy(
        self, case: PreparedCase, pose: Pose, pharynx_ras: Array, rng: np.random.Generator
    ) -> Tensor:
        """Return the RAS position in ``case`` of each voxel of the patch."""
        patch_mm = self._deform_patch(rng)
        if rng.random() < 0.35:
            patch_mm = spatial.apply_local_compression(patch_mm, pose.to_patch(pharynx_ras), rng)
        points_ras = pose.to_case(patch_mm)
        hard_palate_ras = case.landmarks[Landmark.HARD_PALATE]
        if rng.random() < 0.2:
            tongue_ras = hard_palate_ras + (0, 8, -38)
            fraction = rng.uniform(0, 0.25)
            points_ras = spatial.apply_local_expansion(points_ras, tongue_ras, 45, fraction)
        if rng.random() < 0.25:
            fraction = rng.uniform(0, 0.5)
            for side in (-1, 1):
                fat_pad_ras = hard_palate_ras + (23 * side, -20, -12)
                points_ras = spatial.apply_local_expansion(points_ras, fat_pad_ras, 16, fraction)
        return points_ras

    def _add_obstructions(
        self,
        case: PreparedCase,
        points_ras: Tensor,
        image: Tensor,
        labels: Tensor,
        is_child: bool,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        hypertrophy_probability = 0.3 if is_child else 0.08
        for probability, sample_mask, origin, label_value in (
            (0.1, pathology.sample_closure_mask, Landmark.HARD_PALATE, _WALL_VALUE),
            (
                hypertrophy_probability,
                pathology.sample_tonsil_mask,
                Landmark.PALATE_TIP,
                _WALL_VALUE,
            ),
            (hypertrophy_probability, pathology.sample_adenoid_mask, Landmark.HARD_PALATE, 0),
        ):
            if rng.random() < probability:
                mask = sample_mask(_get_offsets_mm(points_ras, case, origin), rng)
                image, labels = pathology.fill_lumen(
                    image, labels, mask, label_value, self._spacing_mm, rng
                )
        return image, labels


class VolumeLocatorSampler(_VolumeSampler):
    """Samples patches anywhere in a scan.

    The targets are whether each output cell votes, and its offset to each landmark.
    """

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        center_ras = case.landmarks[Landmark.PALATE_TIP] + (0, 15, 12) + rng.normal(0, 16, 3)
        if rng.random() < 0.2:
            # The brain, the spine and the shoulders are negative examples.
            corners_ras = case.image.grid.corners_ras
            center_ras = rng.uniform(corners_ras.min(axis=0), corners_ras.max(axis=0))
        pose = spatial.sample_pose(center_ras, rng)
        # So is a head whose header has the wrong orientation.
        is_misoriented = rng.random() < 0.2
        if is_misoriented:
            pose = spatial.permute_axes(pose, rng)

        hard_palate_ras = case.landmarks[Landmark.HARD_PALATE]
        immaturity = rng.uniform(0.3, 1) if rng.random() < CHILD_FRACTION else 0.0
        points_ras = pose.to_case(self._patch_mm)
        points_ras = childhood.apply_child_proportions(points_ras, hard_palate_ras, immaturity)
        image, labels, in_view = resample_case(case, points_ras)
        image = self._randomize_contrast(image, labels, 0.4, rng)
        from_palate_mm = _get_offsets_mm(points_ras, case, Landmark.HARD_PALATE)
        if rng.random() < 0.12:
            image, _ = artifacts.add_metal_artifact(image, from_palate_mm, self._spacing_mm, rng)
        if rng.random() < 0.05:
            image = image * ~artifacts.sample_defacing_mask(from_palate_mm, rng)
        image = intensity.simulate_acquisition(image, self._spacing_mm, rng)
        if rng.random() < 0.45:
            in_view &= self._sample_view_mask(rng)
        # Resampled scans are padded with zeros, which the network must not mistake for anatomy.
        image = image.where(in_view, OUT_OF_VIEW_INTENSITY if rng.random() < 0.85 else 0)

        landmarks_ras = dict(case.landmarks)
        if pose.is_mirrored:
            landmarks_ras[Landmark.RIGHT_GLOBE] = case.landmarks[Landmark.LEFT_GLOBE]
            landmarks_ras[Landmark.LEFT_GLOBE] = case.landmarks[Landmark.RIGHT_GLOBE]
        ordered_ras = np.array([landmarks_ras[landmark] for landmark in Landmark])
        ordered_ras = childhood.invert_child_proportions(ordered_ras, hard_palate_ras, immaturity)
        landmarks_mm = torch.from_numpy(pose.to_patch(ordered_ras)).float()
        right_globe_mm, left_globe_mm, *midline_mm = landmarks_mm
        cells = (slice(None, None, self._config.architecture.output_stride),) * 3
        cells_mm = self._patch_mm[cells]
        is_voting = is_near_polyline(cells_mm, [(right_globe_mm + left_globe_mm) / 2, *midline_mm])
        is_voting &= in_view[cells] & (not is_misoriented)
        return [image, is_voting, landmarks_mm - cells_mm[..., None, :]]


class ArtifactSampler(_VolumeSampler):
    """Samples patches of clean scans and corrupts them. The target is each cell's artefact."""

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        spacing_mm = self._spacing_mm
        pose = spatial.sample_pose(self._sample_center_in_roi(case, rng), rng)
        points_ras = pose.to_case(self._patch_mm)
        image, labels, in_view = resample_case(case, points_ras)
        from_palate_mm = _get_offsets_mm(points_ras, case, Landmark.HARD_PALATE)
        head_mask = (image > 0.5) | (labels > 0)
        image = self._randomize_contrast(image, labels, 0.3, rng)
        if rng.random() < 0.1:
            image = artifacts.add_saturation_band(image, from_palate_mm, rng)

        class_names = (None, *self._config.labels)
        class_index = int(rng.choice(len(class_names), p=ARTIFACT_CLASS_PROBABILITIES))
        artifact = class_names[class_index]
        mask = torch.zeros_like(head_mask)
        if artifact == FlagCode.METAL:
            image, mask = artifacts.add_metal_artifact(image, from_palate_mm, spacing_mm, rng)
        elif artifact == FlagCode.MOTION:
            image = artifacts.add_motion_artifact(image, rng.uniform(1.5, 5) / spacing_mm, rng)
            mask = head_mask
        elif rng.random() < 0.2:  # slight motion is not an artefact
            image = artifacts.add_motion_artifact(image, rng.uniform(0, 0.5) / spacing_mm, rng)
        image = intensity.simulate_acquisition(image, spacing_mm, rng)
        if artifact == FlagCode.DEFACED:
            face_mask = artifacts.sample_defacing_mask(from_palate_mm, rng)
            image = image * ~face_mask
            mask = face_mask & head_mask
        if rng.random() < 0.3:
            in_view &= self._sample_slab_mask(rng)

        classes = (mask * class_index).byte().where(in_view, IGNORE_LABEL)
        margin = ARTIFACT_MARGIN_VOXELS
        interior = (slice(margin, -margin),) * 3
        cells = (slice(margin, -margin, self._config.architecture.output_stride),) * 3
        return [image.where(in_view, OUT_OF_VIEW_INTENSITY)[interior], classes[cells]]


def resample_case(case: PreparedCase, points_ras: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the intensities, labels and in-view mask of ``case`` at ``points_ras`` (..., 3)."""
    normalized_points = normalize_points(case.image.grid, points_ras)
    image = sample_trilinear(torch.from_numpy(case.image.voxels)[None], normalized_points)[0]
    return image, _resample_labels(case, points_ras), is_in_view(normalized_points)


def is_near_polyline(points_mm: Tensor, vertices_mm: Sequence[Tensor]) -> Tensor:
    """Return which ``points_mm`` (..., 3) are within voting range of the line ``vertices_mm``."""
    fractions = torch.linspace(0, 1, 4)[:, None]
    segments_mm = [start + (end - start) * fractions for start, end in pairwise(vertices_mm)]
    return torch.cdist(points_mm, torch.cat(segments_mm)).amin(-1) < VOTING_RADIUS_MM


def _resample_labels(case: PreparedCase, points_ras: Tensor) -> Tensor:
    return sample_nearest(torch.from_numpy(case.labels.voxels), case.labels.grid, points_ras)


def _get_offsets_mm(points_ras: Tensor, case: PreparedCase, origin: Landmark) -> Tensor:
    return points_ras - points_ras.new_tensor(case.landmarks[origin])


def _lower_tongue(
    case: PreparedCase, points_ras: Tensor, image: Tensor, labels: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Replace the top of the tongue with air, which is oral cavity and therefore background."""
    shift_mm = [0, -rng.uniform(0, 3), rng.uniform(2, 10)]
    labels_above = _resample_labels(case, points_ras + points_ras.new_tensor(shift_mm))
    is_at_surface = (labels_above == 0) | (labels_above == _SOFT_PALATE_VALUE)
    is_high = points_ras[..., 2] > case.landmarks[Landmark.PALATE_TIP][2] - rng.uniform(0, 6)
    is_air = (labels == _TONGUE_VALUE) & is_at_surface & is_high
    return image.where(~is_air, 0.1 * image), labels.where(~is_air, 0)


def _sample_pharynx_point(case: PreparedCase, pose: Pose, rng: np.random.Generator) -> Array:
    """Return the centroid of the oropharyngeal lumen at a height near the patch's centre."""
    tip_ras = case.landmarks[Landmark.PALATE_TIP]
    height_mm = np.clip(
        pose.center_ras[2] + rng.normal(0, 10),
        case.landmarks[Landmark.EPIGLOTTIS_BASE][2],
        case.landmarks[Landmark.HARD_PALATE][2],
    )
    grid = case.labels.grid
    search_offsets_mm = [(-12, -20, 0), (12, 12, 0), (0, 0, height_mm - tip_ras[2])]
    box = grid.get_covering_box(tip_ras + search_offsets_mm)
    lumen_ras = grid.crop(box).get_points_ras(np.isin(case.labels.voxels[box], _OROPHARYNX_VALUES))
    lumen_ras = lumen_ras[np.abs(lumen_ras[:, 2] - height_mm) < 2]
    if not len(lumen_ras):
        return np.array([*tip_ras[:2], height_mm])
    return np.asarray(lumen_ras.mean(axis=0))
