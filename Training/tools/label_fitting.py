"""Making dense 3D labels from a model's predictions and a few outlined planes.

The predictions pass through the corrector, which is shared by all scans. They are then warped, and
corrected locally, to agree with the scan's own outlines. The labels are on a 1 mm grid. The pharynx
is undivided, and ends at the vocal folds.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from UpperAirwaySegLib.core.anatomy import STRUCTURES, Landmark
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.resampling import (
    compute_voxel_centers,
    normalize_points,
    sample_trilinear,
)
from UpperAirwaySegLib.io.sitk_images import to_sitk_image
from UpperAirwaySegLib.training.augmentation.filters import apply_gaussian_blur

from .annotation import AnnotatedPlane, get_label_values
from .label_correction import (
    CLASS_COUNT,
    FOREGROUND_CLASSES,
    Corrector,
    InitialPrediction,
    extract_training_samples,
    get_partial_labels,
    load_outlined_cases,
    train_corrector,
)
from .metrics import compute_in_plane_dice
from .tables import print_score_table

#: The label value of each of the corrector's classes.
CLASS_VALUES = np.array([0, *(get_label_values(name)[0] for name in FOREGROUND_CLASSES)], np.uint8)
CORRECTOR_BATCH_SIZE = 20000
CONTROL_POINT_SPACING_MM = 6.0
WARP_STEP_COUNT = 40
WARP_LEARNING_RATE = 0.12
#: The weight of the displacement's squared gradient, relative to the disagreement with outlines.
SMOOTHNESS_WEIGHT = 3.0
#: The disagreement that remains after warping is corrected within about this distance of a plane.
RESIDUAL_SIGMA_MM = 2.0
#: Smaller connected components are removed, so that the networks do not learn to produce them.
MIN_COMPONENT_MM3 = 30
MIN_NASAL_COMPONENT_MM3 = 200
NASAL_CAVITY_THRESHOLD = 0.35


def fit_training_labels(scans_directory: Path, model_directory: Path | None) -> None:
    """Replace the 3D labels of all outlined training MRIs, and print their in-plane Dice.

    The parameters are those of ``load_outlined_cases``.
    """
    cases = load_outlined_cases(scans_directory, model_directory)
    corrector = train_corrector(*extract_training_samples(cases))
    scores = {}
    for case in cases:
        labels = fit_labels(case.prediction, corrector, case.planes)
        sitk.WriteImage(to_sitk_image(labels.voxels, labels.grid), case.source.label_path)
        print(case.source.label_path, flush=True)
        scores[case.source.name] = compute_in_plane_dice(labels, case.planes)
    print_score_table("Fitted labels against their own outlines", scores)


def fit_labels(
    prediction: InitialPrediction, corrector: Corrector, planes: Sequence[AnnotatedPlane]
) -> Scan:
    """Return the label image of ``prediction`` after ``corrector`` and a fit to ``planes``."""
    grid, centers_ras = prediction.grid, compute_voxel_centers(prediction.grid)
    # Only the voxels near a predicted structure are processed. The rest stay background.
    coarse_mask = prediction.is_near_foreground(centers_ras[::2, ::2, ::2])
    is_active = functional.interpolate(coarse_mask[None, None].byte(), grid.shape)[0, 0] > 0
    active_ras = centers_ras[is_active]
    probabilities = torch.zeros(CLASS_COUNT, *grid.shape)
    probabilities[0] = 1
    batches = [
        corrector(prediction.extract_features(batch_ras)).exp()
        for batch_ras in active_ras.split(CORRECTOR_BATCH_SIZE)
    ]
    probabilities[:, is_active] = torch.cat(batches).T

    points_ras, is_candidate = get_partial_labels(planes)
    is_relevant = prediction.is_near_foreground(points_ras) | ~is_candidate[:, 0]
    is_relevant &= torch.from_numpy(grid.contains(points_ras))
    points_ras, is_candidate = points_ras[is_relevant], is_candidate[is_relevant]

    control_grid = _create_control_grid(grid)
    displacements_mm = _fit_displacements(
        probabilities, grid, points_ras, is_candidate, control_grid
    )
    shifts_mm = sample_trilinear(displacements_mm, normalize_points(control_grid, active_ras)).T
    warped_points = normalize_points(grid, active_ras + shifts_mm)
    probabilities[:, is_active] = sample_trilinear(probabilities, warped_points)
    probabilities = _correct_residuals(probabilities, grid, points_ras, is_candidate)

    labels = CLASS_VALUES[probabilities.max(0).indices.numpy()]
    _postprocess_labels(labels, prediction, centers_ras)
    return Scan(labels, grid.ijk_to_ras)


def _create_control_grid(grid: Grid) -> Grid:
    min_ras, max_ras = grid.corners_ras.min(axis=0), grid.corners_ras.max(axis=0)
    size_ras = np.ceil((max_ras - min_ras) / CONTROL_POINT_SPACING_MM) + 1
    return Grid.create_axis_aligned(min_ras, size_ras, CONTROL_POINT_SPACING_MM)


def _fit_displacements(
    probabilities: Tensor, grid: Grid, points_ras: Tensor, is_candidate: Tensor, control_grid: Grid
) -> Tensor:
    """Return a smooth backward warp (3, *control_grid.shape), in RAS millimetres.

    It minimizes the probability of the classes that are not candidates at ``points_ras``.
    """
    control_coordinates = normalize_points(control_grid, points_ras)
    blurred = apply_gaussian_blur(probabilities, (1.2,) * 3)
    # The coarse level propagates each update quickly into the space between the planes.
    fine = torch.zeros(3, *control_grid.shape, requires_grad=True)
    coarse = torch.zeros(1, 3, *(size // 3 for size in control_grid.shape), requires_grad=True)
    optimizer = torch.optim.Adam([fine, coarse], WARP_LEARNING_RATE)
    for _ in range(WARP_STEP_COUNT):
        upsampled = functional.interpolate(coarse, control_grid.shape, mode="trilinear")[0]
        displacements_mm = fine + upsampled
        warped_ras = points_ras + sample_trilinear(displacements_mm, control_coordinates).T
        sharpened = (6 * sample_trilinear(blurred, normalize_points(grid, warped_ras))).softmax(0)
        data_term = (sharpened * ~is_candidate.T).sum(0).square().sum()
        gradient_term = sum(displacements_mm.diff(dim=axis).square().sum() for axis in (1, 2, 3))
        loss = (
            data_term
            + SMOOTHNESS_WEIGHT / CONTROL_POINT_SPACING_MM**2 * gradient_term
            + 1e-3 * displacements_mm.square().sum()
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return displacements_mm.detach()


def _correct_residuals(
    probabilities: Tensor, grid: Grid, points_ras: Tensor, is_candidate: Tensor
) -> Tensor:
    """Add the blurred errors at ``points_ras`` to ``probabilities``. Thin errors are attenuated."""
    predicted = sample_trilinear(probabilities, normalize_points(grid, points_ras))
    target = functional.normalize((predicted + 1e-4) * is_candidate.T, p=1, dim=0)
    points_ijk = transform_points(grid.ras_to_ijk, points_ras)
    i, j, k = points_ijk.round().clip(0, grid.size_ijk - 1).astype(int).T
    residuals = torch.zeros_like(probabilities)
    residuals[:, k, j, i] = target - predicted
    # Blurring divides the values of a single plane by this factor.
    attenuation = (2 * np.pi) ** 0.5 * RESIDUAL_SIGMA_MM
    blurred = apply_gaussian_blur(residuals, (RESIDUAL_SIGMA_MM,) * 3)
    return probabilities.add(blurred, alpha=1.3 * attenuation)


def _postprocess_labels(labels: Array, prediction: InitialPrediction, centers_ras: Tensor) -> None:
    """Trim the lateral walls, remove small components and add the nasal cavity, in place."""
    landmarks_ras = prediction.landmarks_ras
    offsets_mm = centers_ras.numpy() - landmarks_ras[Landmark.HARD_PALATE].astype(np.float32)
    right_mm, anterior_mm, superior_mm = np.moveaxis(offsets_mm, -1, 0)
    is_below_epiglottis = centers_ras[..., 2].numpy() < landmarks_ras[Landmark.EPIGLOTTIS_BASE][2]
    is_wall = np.isin(labels, get_label_values("lateral_walls"))
    labels[is_wall & ((superior_mm > 0) | is_below_epiglottis)] = 0

    for name in ("airway", "fat_pads"):
        mask = labels == STRUCTURES[name].value
        labels[mask & ~_remove_small_components(mask, MIN_COMPONENT_MM3)] = 0

    is_nasal = (np.abs(right_mm) < 24) & (anterior_mm > -8) & (superior_mm > -8) & (labels == 0)
    fused = prediction.probabilities.fuse_at_points(centers_ras[is_nasal])
    is_nasal[is_nasal] = fused.nasal_cavity.numpy() > NASAL_CAVITY_THRESHOLD
    is_nasal = _remove_small_components(is_nasal, MIN_NASAL_COMPONENT_MM3)
    labels[is_nasal] = STRUCTURES["nasal_cavity"].value
    labels[prediction.image < 0] = 0


def _remove_small_components(mask: Array, min_voxel_count: int) -> Array:
    components, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    return np.asarray(mask & (np.bincount(components.ravel()) >= min_voxel_count)[components])
