"""Overlap and distances between two masks on one voxel lattice. None stands for an empty mask."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..core.geometry import Grid
from ..core.segmentation import Mask
from ..core.types import Array, Box
from .schema import Metrics

ALL_AXES = (0, 1, 2)
HAUSDORFF_QUANTILE = 0.95
#: For fewer points than this, starting threads takes longer than finding their nearest neighbours.
MIN_PARALLEL_POINT_COUNT = 2000
#: A header stores its spacing as float32, so a distance can exceed an equal tolerance by rounding.
SPACING_ROUNDING_MM = 1e-3
#: By dimension count: the fraction of a cell's face that is inside a mask, indexed by the number
#: of the face's corners that are.
_FACE_COVERAGE = {2: np.array([0, 1 / 2, 1]), 3: np.array([0, 1 / 8, 1 / 2, 7 / 8, 1])}


@dataclass(frozen=True, kw_only=True)
class MetricDomain:
    """The voxels over which masks are compared.

    Attributes
    ----------
    grid
        The masks' lattice. Their boxes may extend beyond it.
    voxel_count
        The size of the annotated field of view, for the false-positive rate.
    surface_axes
        The array axes (0 is k) along which a mask has a surface: all three, or a cine's two.
    ignore_mask
        The unannotated voxels. A mask's boundary with them is not part of its surface.
    """

    grid: Grid
    voxel_count: float
    surface_axes: tuple[int, ...] = ALL_AXES
    ignore_mask: Mask | None = None

    @property
    def spacing_kji_mm(self) -> Array:
        """The voxel size along each array axis."""
        return self.grid.spacing_mm[::-1]


@dataclass(frozen=True)
class _Surface:
    """Surface elements: their positions (n, 3), and their areas (n,), which are lengths in 2D."""

    points_mm: Array
    areas: Array


def count_voxels(mask: Mask | None) -> int:
    """Return the number of voxels in ``mask``."""
    return 0 if mask is None else int(np.count_nonzero(mask.voxels))


def count_overlap(first: Mask | None, second: Mask | None) -> int:
    """Return the number of voxels that are in both ``first`` and ``second``."""
    if first is None:
        return 0
    return int(np.count_nonzero(first.voxels & _crop_to_box(second, first.box)))


def subtract_mask(mask: Mask | None, other: Mask | None) -> Mask | None:
    """Return the voxels of ``mask`` that are not in ``other``."""
    if mask is None or other is None:
        return mask
    return Mask.from_array(mask.voxels & ~_crop_to_box(other, mask.box), mask.box)


def compute_dice(first: Mask | None, second: Mask | None) -> float | None:
    """Return the Dice coefficient of ``first`` and ``second``, or None if both are empty."""
    return _divide(2 * count_overlap(first, second), count_voxels(first) + count_voxels(second))


def compute_metrics(
    prediction: Mask | None, reference: Mask | None, domain: MetricDomain, tolerance_mm: float
) -> Metrics | None:
    """Compare ``prediction`` with ``reference``, both on the lattice of ``domain``.

    Parameters
    ----------
    tolerance_mm
        The distance threshold of surface Dice.

    Returns
    -------
    The metrics, or None if both masks are empty. If one is, Dice and surface Dice are zero and the
    distances are None.
    """
    dice = compute_dice(prediction, reference)
    if dice is None:
        return None
    modified_hausdorff_mm = hd95_mm = None
    surface_dice: float | None = 0.0
    if prediction and reference:
        modified_hausdorff_mm = max(
            _compute_mean_distance_mm(prediction, reference, domain),
            _compute_mean_distance_mm(reference, prediction, domain),
        )
        hd95_mm, surface_dice = _compute_surface_metrics(
            _extract_surface_elements(prediction, domain),
            _extract_surface_elements(reference, domain),
            tolerance_mm,
        )
    overlap_count = count_overlap(prediction, reference)
    prediction_count, reference_count = count_voxels(prediction), count_voxels(reference)
    return {
        "dice": dice,
        "modified_hausdorff_mm": modified_hausdorff_mm,
        "hd95_mm": hd95_mm,
        "surface_dice": surface_dice,
        "true_positive_rate": _divide(overlap_count, reference_count),
        "false_positive_rate": _divide(
            prediction_count - overlap_count, domain.voxel_count - reference_count
        ),
        "precision": _divide(overlap_count, prediction_count),
    }


def _divide(numerator: float, denominator: float) -> float | None:
    return numerator / denominator if denominator > 0 else None


def _crop_to_box(mask: Mask | None, box: Box) -> Array:
    """Return ``mask`` as a boolean array over ``box``, which need not contain it."""
    voxels = np.zeros([extent.stop - extent.start for extent in box], bool)
    if mask is None:
        return voxels
    target_box, source_box = [], []
    for extent, mask_extent in zip(box, mask.box, strict=True):
        start = max(extent.start, mask_extent.start)
        stop = max(min(extent.stop, mask_extent.stop), start)
        target_box.append(slice(start - extent.start, stop - extent.start))
        source_box.append(slice(start - mask_extent.start, stop - mask_extent.start))
    voxels[tuple(target_box)] = mask.voxels[tuple(source_box)]
    return voxels


def _get_points_mm(is_selected: Array, box: Box, domain: MetricDomain) -> Array:
    """Return the positions (n, 3), along the array axes, of a selection that starts at ``box``."""
    indices = np.argwhere(is_selected) + [extent.start for extent in box]
    return np.asarray(indices * domain.spacing_kji_mm)


def _find_nearest_distances_mm(points_mm: Array, targets_mm: Array) -> Array:
    tree = KDTree(targets_mm, leafsize=32, compact_nodes=False, balanced_tree=False)
    workers = -1 if len(points_mm) > MIN_PARALLEL_POINT_COUNT else 1
    return np.asarray(tree.query(points_mm, workers=workers)[0])


def _compute_mean_distance_mm(source: Mask, target: Mask, domain: MetricDomain) -> float:
    """Return the mean distance from all voxels of ``source`` to their nearest in ``target``."""
    # A voxel inside the target contributes zero, and any other is nearest to a boundary voxel.
    is_outside = source.voxels & ~_crop_to_box(target, source.box)
    if not is_outside.any():
        return 0.0
    is_boundary = target.voxels & ~ndimage.binary_erosion(target.voxels)
    distances_mm = _find_nearest_distances_mm(
        _get_points_mm(is_outside, source.box, domain),
        _get_points_mm(is_boundary, target.box, domain),
    )
    return float(distances_mm.sum()) / count_voxels(source)


def _extract_surface_elements(mask: Mask, domain: MetricDomain) -> _Surface:
    """Return an element for each cell of adjacent voxel centres that the boundary crosses.

    An element's area is that of a planar cut which covers the cell's faces as the mask does, so
    that oblique surfaces are not overweighted.
    """
    margins = [int(axis in domain.surface_axes) for axis in ALL_AXES]
    padded_box = tuple(
        slice(extent.start - margin, extent.stop + margin)
        for extent, margin in zip(mask.box, margins, strict=True)
    )

    def get_cell_corners(source: Mask) -> list[Array]:
        """Return, for each corner of a cell, whether it is in ``source`` in every cell."""
        padded = _crop_to_box(source, padded_box)
        k_count, j_count, i_count = np.subtract(padded.shape, margins)
        offsets = product(*(range(margin + 1) for margin in margins))
        return [padded[k : k + k_count, j : j + j_count, i : i + i_count] for k, j, i in offsets]

    corners = get_cell_corners(mask)
    is_surface = np.logical_or.reduce(corners) & ~np.logical_and.reduce(corners)
    if domain.ignore_mask:
        is_surface &= ~np.logical_or.reduce(get_cell_corners(domain.ignore_mask))

    dimension_count = len(domain.surface_axes)
    spacing_mm = domain.spacing_kji_mm[list(domain.surface_axes)]
    cell_shape = (2,) * dimension_count
    cells = np.reshape([corner[is_surface] for corner in corners], (*cell_shape, is_surface.sum()))
    area_vector = []
    for axis, step_mm in enumerate(spacing_mm):
        face_axes = tuple(other for other in range(dimension_count) if other != axis)
        near_coverage, far_coverage = _FACE_COVERAGE[dimension_count][cells.sum(axis=face_axes)]
        area_vector.append((far_coverage - near_coverage) * spacing_mm.prod() / step_mm)
    points_mm = _get_points_mm(is_surface, mask.box, domain)
    return _Surface(points_mm, np.linalg.norm(area_vector, axis=0))


def _compute_surface_metrics(
    first: _Surface, second: _Surface, tolerance_mm: float
) -> tuple[float | None, float | None]:
    """Return the area-weighted HD95 and surface Dice, which are None if a surface is empty."""
    if not (first.areas.any() and second.areas.any()):
        return None, None
    percentiles_mm = []
    area_within_tolerance = 0.0
    for source, target in (first, second), (second, first):
        distances_mm = _find_nearest_distances_mm(source.points_mm, target.points_mm)
        order = distances_mm.argsort()
        cumulative_areas = source.areas[order].cumsum()
        rank = cumulative_areas.searchsorted(HAUSDORFF_QUANTILE * cumulative_areas[-1])
        percentiles_mm.append(float(distances_mm[order[rank]]))
        is_within_tolerance = distances_mm <= tolerance_mm + SPACING_ROUNDING_MM
        area_within_tolerance += source.areas[is_within_tolerance].sum()
    total_area = first.areas.sum() + second.areas.sum()
    return max(percentiles_mm), float(area_within_tolerance / total_area)
