"""Proposing a static scan's boundaries from its landmarks and its class probabilities.

The locator's landmarks lean towards an adult's mean proportions, so the three lower levels are
taken from the structures that define them. All positions are in the ``HeadFrame``.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..core.anatomy import MIN_NASOPHARYNX_HEIGHT_MM, Boundary, Landmark
from ..core.geometry import Grid
from ..core.levels import BoundaryPoints, propose_level_points
from ..core.types import Array
from .fusion import StaticProbabilities
from .model import NetworkRole
from .resampling import compute_voxel_centers

#: The uvula's tip is searched this close to the midline, which excludes the palatal arches.
UVULA_SEARCH_RADIUS_MM = 8.0
#: A smaller soft palate does not locate its tip, nor a smaller epiglottis its base.
MIN_SOFT_PALATE_VOLUME_ML = 0.15
MIN_EPIGLOTTIS_VOLUME_ML = 0.15
#: The mean heights of the vallecula's floor above the epiglottis's centroid, and of the vocal
#: folds below that floor and below the lower end of the piriform sinuses, in outlined scans.
EPIGLOTTIS_BASE_OFFSET_MM = 1.2
LARYNX_HEIGHT_MM = 33.0
PIRIFORM_OFFSET_MM = 12.0
#: The lumen is widest, across the piriform sinuses, within this distance below the vallecula.
PIRIFORM_SEARCH_DEPTH_MM = 25
#: A landmark is observed only if the image extends this far beyond it.
VISIBILITY_MARGIN_MM = 4.0

#: Takes points (n, 3), and returns whether each is in view.
type VisibilityTest = Callable[[Array], Array]


@dataclass(frozen=True)
class BoundaryProposal:
    """The proposed ``points_mm``, and the ``guessed_levels``, which the image does not show."""

    points_mm: BoundaryPoints
    guessed_levels: frozenset[Boundary]


def propose_boundaries(
    probabilities: StaticProbabilities, lumen_end_mm: float, is_in_view: VisibilityTest
) -> BoundaryProposal:
    """Propose all boundaries.

    Parameters
    ----------
    probabilities
        The networks' outputs, with the landmarks.
    lumen_end_mm
        The height down to which the lumen was segmented.
    is_in_view
        Tests points against the scan's field of view.
    """
    landmarks_mm = probabilities.landmarks_mm
    points_mm = propose_level_points(landmarks_mm)
    guessed_levels = set()

    def refine_level(level: Boundary, height_mm: float | None, margin_mm: float) -> None:
        if height_mm is not None:
            points_mm[level] = np.array([*points_mm[level][:2], height_mm])
        probes_mm = points_mm[level] + np.outer([-margin_mm, VISIBILITY_MARGIN_MM], (0, 0, 1))
        if height_mm is None or not is_in_view(probes_mm).all():
            guessed_levels.add(level)

    globes_mm = np.array([landmarks_mm[Landmark.RIGHT_GLOBE], landmarks_mm[Landmark.LEFT_GLOBE]])
    if not is_in_view(globes_mm).any():
        guessed_levels.add(Boundary.SUPERIOR)
    tip_mm = _find_palate_tip_mm(probabilities)
    hard_palate_mm = None if tip_mm is None else points_mm[Boundary.HARD_PALATE][2]
    refine_level(Boundary.HARD_PALATE, hard_palate_mm, VISIBILITY_MARGIN_MM)
    refine_level(Boundary.PALATE_TIP, tip_mm, VISIBILITY_MARGIN_MM)
    # The centroid needs the part of the epiglottis that lies below the vallecula.
    base_mm = _find_epiglottis_base_mm(probabilities)
    refine_level(Boundary.EPIGLOTTIS_BASE, base_mm, 2 * VISIBILITY_MARGIN_MM)
    vocal_folds_mm = _find_vocal_folds_mm(probabilities, points_mm[Boundary.EPIGLOTTIS_BASE])
    refine_level(Boundary.INFERIOR, vocal_folds_mm, 0)

    roof_offset_mm = (0, 0, MIN_NASOPHARYNX_HEIGHT_MM)
    points_mm[Boundary.PHARYNX_ROOF] = points_mm[Boundary.HARD_PALATE] + roof_offset_mm
    points_mm[Boundary.LUMEN_END] = np.array([*points_mm[Boundary.INFERIOR][:2], lumen_end_mm])
    return BoundaryProposal(points_mm, frozenset(guessed_levels))


def _get_midline_probabilities(
    probabilities: StaticProbabilities, name: str, half_width_mm: float
) -> tuple[Array, Array]:
    """Return a tissue's probabilities (S, A, R) near the midline, and each slice's height."""
    tissues = probabilities.maps[NetworkRole.TISSUES]
    grid = tissues.grid
    (min_right_mm, _, min_height_mm), spacing_mm = grid.ijk_to_ras[:3, 3], grid.spacing_mm[0]
    heights_mm = min_height_mm + spacing_mm * np.arange(grid.shape[0])
    if name not in tissues.labels:
        return np.zeros(grid.shape), heights_mm
    midline_mm = probabilities.landmarks_mm[Landmark.PALATE_TIP][0]
    lateral_mm = min_right_mm + spacing_mm * np.arange(grid.shape[2]) - midline_mm
    values = tissues.get_channel(name).cpu().numpy()
    return values[..., np.abs(lateral_mm) < half_width_mm], heights_mm


def _compute_volume_ml(values: Array, probabilities: StaticProbabilities) -> float:
    """Return the volume in which a tissue's probabilities, ``values``, exceed one half."""
    voxel_volume_ml = probabilities.maps[NetworkRole.TISSUES].grid.voxel_volume_ml
    return float(np.count_nonzero(values > 0.5) * voxel_volume_ml)


def _find_palate_tip_mm(probabilities: StaticProbabilities) -> float | None:
    """Return the height at which the soft palate's peak probability falls to one half."""
    values, heights_mm = _get_midline_probabilities(
        probabilities, "soft_palate", UVULA_SEARCH_RADIUS_MM
    )
    peaks = values.max(axis=(1, 2), initial=0)
    lowest = int(np.argmax(peaks > 0.5))
    if lowest == 0 or _compute_volume_ml(values, probabilities) < MIN_SOFT_PALATE_VOLUME_ML:
        return None
    return float(
        np.interp(0.5, peaks[lowest - 1 : lowest + 1], heights_mm[lowest - 1 : lowest + 1])
    )


def _find_epiglottis_base_mm(probabilities: StaticProbabilities) -> float | None:
    values, heights_mm = _get_midline_probabilities(probabilities, "epiglottis", np.inf)
    if _compute_volume_ml(values, probabilities) < MIN_EPIGLOTTIS_VOLUME_ML:
        return None
    weights = (values * (values > 0.25)).sum(axis=(1, 2))
    return float(np.average(heights_mm, weights=weights)) + EPIGLOTTIS_BASE_OFFSET_MM


def _find_vocal_folds_mm(probabilities: StaticProbabilities, base_mm: Array) -> float | None:
    """Return the folds' height, from where the lumen below ``base_mm`` (3,) halves in width."""
    size_ras = np.array([51, 61, 2 * PIRIFORM_SEARCH_DEPTH_MM])
    grid = Grid.create_axis_aligned(base_mm - size_ras * (0.5, 0.5, 1), size_ras, 1.0)
    pharynx = probabilities.fuse_pharynx(compute_voxel_centers(grid).reshape(-1, 3)).fused
    # Index n is n + 1 millimetres below the vallecula.
    widths_mm = pharynx.reshape(grid.shape).amax(1).sum(1).cpu().numpy()[::-1]
    widest = int(widths_mm[:PIRIFORM_SEARCH_DEPTH_MM].argmax())
    half_width_mm = widths_mm[widest] / 2
    narrow = widest + int(np.argmax(widths_mm[widest:] < half_width_mm))
    if narrow == widest:
        return None
    depth_mm = np.interp(half_width_mm, widths_mm[[narrow, narrow - 1]], [narrow + 1, narrow])
    return float(base_mm[2] - (depth_mm + PIRIFORM_OFFSET_MM + LARYNX_HEIGHT_MM) / 2)
