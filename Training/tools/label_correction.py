"""Learning the systematic differences between a model's predictions and the outlines.

A multilayer perceptron, the corrector, maps the networks' probabilities, the local intensities and
the position in the head to corrected probabilities. It is trained on the outlined planes of all
scans, and transfers what they show, such as the border of bright fat, to every other slice.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from UpperAirwaySegLib.baselines.registry import BASELINES
from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.core.enums import Device
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.inference.probability_map import ProbabilityMap
from UpperAirwaySegLib.inference.resampling import (
    compute_voxel_centers,
    normalize_points,
    sample_trilinear,
)
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.training.augmentation.filters import apply_gaussian_blur

from .annotation import AnnotatedPlane, read_scan_annotation
from .metrics import compute_dice
from .sources import OutlineSet, Source, SourceSplit, find_outlined_sources
from .tables import print_table

#: The tissue network's channels in order, under their names in the outlines. Among the corrector's
#: classes, they follow the background.
FOREGROUND_CLASSES = (
    "airway",
    "mandible",
    "tongue",
    "other_tongue",
    "soft_palate",
    "epiglottis",
    "fat_pads",
    "lateral_walls",
)
CLASS_COUNT = 1 + len(FOREGROUND_CLASSES)
LABEL_SPACING_MM = 1.0
#: The scales at which the image is smoothed for the intensity features.
IMAGE_SIGMAS_MM = (0.5, 1.2, 3.0)
#: The mean intensities of these structures describe a scan's contrast to the corrector.
CONTRAST_REFERENCE_CLASSES = ("airway", "tongue", "fat_pads")
STEP_COUNT = 4000
BATCH_SIZE = 1024
MAX_LEARNING_RATE = 4e-3

#: The unit vectors (6, 3) to a point's neighbours.
_NEIGHBOR_DIRECTIONS = torch.cat([torch.eye(3), -torch.eye(3)])


class InitialPrediction:
    """The networks' uncorrected output for a scan, which can be sampled at any points.

    Parameters
    ----------
    scan
        A training MRI.
    model_directory
        Models that replace the shipped ones, or None.

    Attributes
    ----------
    probabilities, landmarks_ras
        The outputs of the segmentation networks and of the locator.
    grid
        The axis-aligned grid of the labels to fit, which covers the structures and the nose.
    image
        The bias-corrected intensities on ``grid``; negative outside the field of view.
    """

    def __init__(self, scan: Scan, model_directory: Path | None) -> None:
        # The pipeline returns only masks, and the corrector needs probabilities.
        options = InferenceOptions(device=Device.CPU, model_directory=model_directory)
        predictor = StaticPredictor(scan, options, BASELINES, align_head=False)
        self.probabilities = predictor.compute_probabilities()
        self.landmarks_ras = predictor.landmarks_ras
        tissues = self.probabilities.maps[NetworkRole.TISSUES]
        self._lightly_blurred_tissues = _blur_probabilities(tissues, 1.2)
        self._heavily_blurred_tissues = _blur_probabilities(tissues, 2.5)
        self.grid = self._create_label_grid(tissues, scan.grid)
        self.image = BiasCorrectedImage(scan).resample(self.grid, LABEL_SPACING_MM)
        self._blurred_images = torch.stack(
            [_blur_within_view(self.image, sigma_mm) for sigma_mm in IMAGE_SIGMAS_MM]
        )
        self._reference_intensities = self._compute_reference_intensities(tissues)

    def is_near_foreground(self, points_ras: Tensor) -> Tensor:
        """Return whether each of ``points_ras`` (..., 3) is near any predicted structure."""
        probabilities = self._heavily_blurred_tissues.sample_points(points_ras)
        airway = probabilities[FOREGROUND_CLASSES.index("airway")]
        return (probabilities.sum(0) > 0.03) | (airway > 0.004)

    def extract_features(self, points_ras: Tensor) -> Tensor:
        """Return the corrector's input (point, feature) at ``points_ras`` (point, 3).

        The first ``CLASS_COUNT`` features are the log probabilities. All are invariant to a
        reflection in the midline.
        """
        offsets_mm = points_ras - points_ras.new_tensor(self.landmarks_ras[Landmark.PALATE_TIP])
        reflection = torch.ones_like(offsets_mm)
        reflection[:, 0] = offsets_mm[:, 0].sign()
        directions = _NEIGHBOR_DIRECTIONS[:, None] * reflection
        neighbor_tissues = self._lightly_blurred_tissues.sample_points(points_ras + 3 * directions)
        intensities = self._sample_images(self._blurred_images, points_ras)
        neighbors_ras = points_ras + 2.5 * directions
        neighbor_intensities = self._sample_images(self._blurred_images[1:2], neighbors_ras)[0]
        heights_mm = [
            points_ras[:, 2] - self.landmarks_ras[landmark][2]
            for landmark in (Landmark.HARD_PALATE, Landmark.VOCAL_FOLDS)
        ]
        # Each group is scaled to about unit range.
        feature_groups = [
            (self._sample_class_probabilities(points_ras) + 2e-3).log(),
            3 * self._heavily_blurred_tissues.sample_points(points_ras),
            3 * neighbor_tissues.flatten(0, 1),
            2 * intensities - 2,
            2 * neighbor_intensities - 2,
            2 * self._reference_intensities[:, None].expand(-1, len(points_ras)) - 2,
            (offsets_mm * reflection).T / 20,
            torch.stack(heights_mm).float() / 30,
        ]
        return torch.cat(feature_groups).T

    def _create_label_grid(self, tissues: ProbabilityMap, scan_grid: Grid) -> Grid:
        is_foreground = tissues.probabilities.sum(0) > 0.5
        points_ras = compute_voxel_centers(tissues.grid)[is_foreground].numpy()
        min_ras, max_ras = np.round(points_ras.min(axis=0) - 10), points_ras.max(axis=0) + 10
        max_ras[2] = max(max_ras[2], self.landmarks_ras[Landmark.RIGHT_GLOBE][2] + 10)
        max_ras[1] = max(max_ras[1], self.landmarks_ras[Landmark.HARD_PALATE][1] + 85)
        corners_ras = scan_grid.corners_ras
        min_ras = np.maximum(min_ras, np.floor(corners_ras.min(axis=0)))
        size_ras = np.ceil(np.minimum(max_ras, corners_ras.max(axis=0)) - min_ras) + 1
        return Grid.create_axis_aligned(min_ras, size_ras, LABEL_SPACING_MM)

    def _compute_reference_intensities(self, tissues: ProbabilityMap) -> Tensor:
        """Return the mean intensity of each of the ``CONTRAST_REFERENCE_CLASSES``."""
        points_ras = compute_voxel_centers(tissues.grid)
        intensities = self._sample_images(self._blurred_images[:1], points_ras)
        weights = tissues.probabilities**2
        means = (weights * intensities).sum((1, 2, 3)) / weights.sum((1, 2, 3)).clamp(1e-3)
        return means[[FOREGROUND_CLASSES.index(name) for name in CONTRAST_REFERENCE_CLASSES]]

    def _sample_images(self, images: Tensor, points_ras: Tensor) -> Tensor:
        return sample_trilinear(images, normalize_points(self.grid, points_ras))

    def _sample_class_probabilities(self, points_ras: Tensor) -> Tensor:
        """Return probabilities (class, point), with the fused pharynx as the airway."""
        fused = self.probabilities.fuse_at_points(points_ras)
        # The background replaces the tissue network's coarse airway, which is its first channel.
        non_airway = torch.stack(list(fused.tissues.values()))
        non_airway[0] = (1 - non_airway.sum(0)).clamp(min=1e-4)
        non_airway *= (1 - fused.pharynx) / non_airway.sum(0)
        return torch.cat([non_airway[:1], fused.pharynx[None], non_airway[1:]])


def _blur_probabilities(probability_map: ProbabilityMap, sigma_voxels: float) -> ProbabilityMap:
    blurred = apply_gaussian_blur(probability_map.probabilities, (sigma_voxels,) * 3)
    return replace(probability_map, probabilities=blurred)


def _blur_within_view(image: Tensor, sigma_voxels: float) -> Tensor:
    """Apply a normalized convolution that excludes the voxels outside the field of view."""
    weights, sigmas = (image >= 0).float(), (sigma_voxels,) * 3
    total_weights = apply_gaussian_blur(weights, sigmas).clamp(1e-3)
    return apply_gaussian_blur(image * weights, sigmas) / total_weights


@dataclass(frozen=True)
class OutlinedCase:
    """A training MRI's initial prediction and outlined planes."""

    source: Source
    prediction: InitialPrediction
    planes: list[AnnotatedPlane]


def load_outlined_cases(scans_directory: Path, model_directory: Path | None) -> list[OutlinedCase]:
    """Run the networks on each training MRI of ``sources.csv`` that has outlines.

    Parameters
    ----------
    scans_directory
        The directory that directly contains each ``NAME.nii.gz``.
    model_directory
        Models that replace the shipped ones, or None.

    Returns
    -------
    The cases, sorted by the name of their outline files.
    """
    sources = find_outlined_sources(SourceSplit.TRAIN, OutlineSet.TRAIN)
    cases = []
    for source in sorted(sources, key=lambda source: source.get_outline_path(OutlineSet.TRAIN)):
        scan = read_volume(scans_directory / source.relative_path.name)
        outline_path = source.get_outline_path(OutlineSet.TRAIN)
        planes = read_scan_annotation(outline_path, scan.grid, LABEL_SPACING_MM).planes
        cases.append(OutlinedCase(source, InitialPrediction(scan, model_directory), planes))
    return cases


def get_partial_labels(planes: Sequence[AnnotatedPlane]) -> tuple[Tensor, Tensor]:
    """Return the points (point, 3) of ``planes``, and each one's candidate classes (point, class).

    A point inside an outline has one candidate. Any other point may be background, or a class that
    is not annotated on its plane.
    """
    candidates = []
    for plane in planes:
        empty_mask = np.zeros(len(plane.points_ras), bool)
        masks = [plane.masks.get(name, empty_mask) for name in FOREGROUND_CLASSES]
        is_inside = np.stack([empty_mask, *masks], axis=1)
        is_unannotated = np.array([True, *(name not in plane.masks for name in FOREGROUND_CLASSES)])
        candidates.append(np.where(is_inside.any(axis=1, keepdims=True), is_inside, is_unannotated))
    points_ras = torch.from_numpy(np.concatenate([plane.points_ras for plane in planes])).float()
    return points_ras, torch.from_numpy(np.concatenate(candidates))


def extract_training_samples(cases: Sequence[OutlinedCase]) -> tuple[Tensor, Tensor]:
    """Return the features and candidate classes of the outlined points of ``cases``.

    Points far from any predicted structure, and those that exclude no class, are omitted.
    """
    features, candidates = [], []
    for case in cases:
        points_ras, is_candidate = get_partial_labels(case.planes)
        is_informative = case.prediction.is_near_foreground(points_ras) & ~is_candidate.all(1)
        features.append(case.prediction.extract_features(points_ras[is_informative]))
        candidates.append(is_candidate[is_informative])
    return torch.cat(features), torch.cat(candidates)


class Corrector(nn.Module):
    """Adds a learned residual to the log probabilities among ``feature_count`` features."""

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            nn.Linear(feature_count, 96),
            nn.ReLU(),
            nn.Linear(96, 64),
            nn.ReLU(),
            nn.Linear(64, CLASS_COUNT),
        )

    def forward(self, features: Tensor) -> Tensor:
        """Return log probabilities (point, class) for ``features`` (point, feature)."""
        log_probabilities, context = features.tensor_split([CLASS_COUNT], dim=1)
        residual = self.residual(torch.cat([log_probabilities / 3 + 1, context], 1))
        return torch.log_softmax(log_probabilities + residual, 1)


def train_corrector(features: Tensor, is_candidate: Tensor) -> Corrector:
    """Train a corrector on ``features`` (point, feature) and ``is_candidate`` (point, class)."""
    torch.manual_seed(0)
    corrector = Corrector(features.shape[1])
    optimizer = torch.optim.AdamW(corrector.parameters(), weight_decay=0.1)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, MAX_LEARNING_RATE, total_steps=STEP_COUNT
    )
    for _ in range(STEP_COUNT):
        indices = torch.randint(len(features), (BATCH_SIZE,))
        log_probabilities, batch_candidates = corrector(features[indices]), is_candidate[indices]
        # The second term preserves the networks' odds among a point's candidate classes.
        prior = features[indices, :CLASS_COUNT].where(batch_candidates, -torch.inf).softmax(1)
        log_likelihood = log_probabilities.where(batch_candidates, -torch.inf).logsumexp(1)
        loss = -(0.9 * log_likelihood + 0.1 * (prior * log_probabilities).sum(1)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        scheduler.step()
    return corrector.requires_grad_(False)


def print_corrector_scores(scans_directory: Path, model_directory: Path | None) -> None:
    """Train the corrector, and print each class's Dice on its training points without and with it.

    The parameters are those of ``load_outlined_cases``.
    """
    cases = load_outlined_cases(scans_directory, model_directory)
    features, is_candidate = extract_training_samples(cases)
    corrector = train_corrector(features, is_candidate)
    predictions = [features[:, :CLASS_COUNT].argmax(1), corrector(features).argmax(1)]
    is_unambiguous = is_candidate.sum(1) == 1
    rows = []
    for class_index, name in enumerate(FOREGROUND_CLASSES, start=1):
        is_annotated = is_unambiguous | ~is_candidate[:, class_index]
        reference = is_candidate[is_annotated, class_index].numpy()
        if reference.any():
            masks = [(classes[is_annotated] == class_index).numpy() for classes in predictions]
            rows.append([name, *(compute_dice(mask, reference) for mask in masks)])
    print_table("Dice on the training points", ["Structure", "Networks", "Corrected"], rows)
