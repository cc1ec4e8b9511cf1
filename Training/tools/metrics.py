"""Dice between masks, between labels and outlines, and between two readers' outlines."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array

from .annotation import OUTLINED_STRUCTURES, AnnotatedPlane, get_label_values

#: Outlines are rasterized at this spacing for scoring.
SCORING_SPACING_MM = 0.5
#: The dot product with this vector is a distinct key for each sample point of a plane.
_POINT_KEY_WEIGHTS = (1, 1e3 * np.pi, 1e6)


def compute_dice(prediction: Array, reference: Array) -> float:
    """Return the Dice of boolean ``prediction`` and ``reference``, or NaN if both are empty."""
    return float(2 * (prediction & reference).sum() / (prediction.sum() + reference.sum()))


def compute_in_plane_dice(
    labels: Scan, planes: Sequence[AnnotatedPlane], names: Sequence[str] = OUTLINED_STRUCTURES
) -> dict[str, float]:
    """Score a label image on outlined planes.

    Parameters
    ----------
    labels
        The standard label values. Each structure's mask is interpolated linearly at the planes.
    planes
        The reference. A structure's points are pooled over the planes that annotate it.
    names
        The outlined structures to score.

    Returns
    -------
    The Dice of each structure in ``names`` that has an outline on any plane.
    """
    scores = {}
    for name in names:
        annotated_planes = [plane for plane in planes if name in plane.masks]
        if not any(plane.masks[name].any() for plane in annotated_planes):
            continue
        reference = np.concatenate([plane.masks[name] for plane in annotated_planes])
        points_ras = np.concatenate([plane.points_ras for plane in annotated_planes])
        points_ijk = transform_points(labels.grid.ras_to_ijk, points_ras)
        is_in_view = np.all((points_ijk > -1) & (points_ijk < labels.grid.size_ijk), axis=1)
        mask = np.isin(labels.voxels, get_label_values(name)).astype(np.float32)
        samples = ndimage.map_coordinates(mask, points_ijk.T[::-1], order=1, mode="nearest")
        scores[name] = compute_dice((samples > 0.5) & is_in_view, reference)
    return scores


def compute_inter_reader_dice(
    reference_planes: Sequence[AnnotatedPlane], second_planes: Sequence[AnnotatedPlane]
) -> dict[str, float]:
    """Score a second reading of the same planes, where both readers annotated.

    Parameters
    ----------
    reference_planes, second_planes
        The two readings, in the same order and rasterized at the same points.

    Returns
    -------
    The Dice of each structure that the reference outlines, pooled over the planes.
    """
    mask_pairs: dict[str, list[Array]] = defaultdict(list)
    for reference, second in zip(reference_planes, second_planes, strict=True):
        _, reference_indices, second_indices = np.intersect1d(
            reference.points_ras @ _POINT_KEY_WEIGHTS,
            second.points_ras @ _POINT_KEY_WEIGHTS,
            return_indices=True,
        )
        for name in reference.masks.keys() & second.masks.keys():
            pair = [reference.masks[name][reference_indices], second.masks[name][second_indices]]
            mask_pairs[name].append(np.array(pair))
    scores = {}
    for name, pairs in mask_pairs.items():
        reference_mask, second_mask = np.concatenate(pairs, axis=1)
        if reference_mask.any():
            scores[name] = compute_dice(second_mask, reference_mask)
    return scores
