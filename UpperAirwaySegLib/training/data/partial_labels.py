"""Completing partial annotations, so that what they omit is not trained as background.

``labels`` are standard label values in RAS voxel order.
"""

from collections.abc import Collection

import numpy as np

from ...baselines.preprocessing import get_slice_heights_mm
from ...baselines.xie import extract_nasal_cavity
from ...core.anatomy import (
    LATERAL_WALLS,
    LUMEN,
    MIN_NASOPHARYNX_HEIGHT_MM,
    PHARYNX_LUMEN,
    STRUCTURES,
    Landmark,
)
from ...core.geometry import Grid
from ...core.image import Scan
from ...core.levels import LandmarkPoints
from ...core.types import Array
from ...inference.probability_map import ProbabilityMap
from .prepared import UNDIVIDED_WALLS

#: The walls are extended this far beyond their ends, so that the levels cut them, not the network.
WALL_EXTENSION_MM = 6.0
#: The walls end at the outermost slices that have more than this fraction of their maximum area.
MIN_WALL_AREA_FRACTION = 0.4
#: An undivided airway includes the nasal cavity if it has this volume there.
MIN_NASAL_CAVITY_ML = 3.0


def is_any_structure(values: Array, names: Collection[str]) -> Array:
    """Return the mask of the label ``values`` that belong to a structure in ``names``."""
    return np.isin(values, [STRUCTURES[name].value for name in names])


def is_outside_extent(is_labeled: Array) -> Array:
    """Return which indices lie before the first or after the last True of ``is_labeled`` (n,)."""
    is_after_first = np.maximum.accumulate(is_labeled)
    is_before_last = np.maximum.accumulate(is_labeled[::-1])[::-1]
    return np.asarray(~(is_after_first & is_before_last))


def resample_label_values(values: Array, source: Grid, target: Grid) -> Array:
    """Return the nearest of ``values``, which are on ``source``, for each voxel of ``target``."""
    # train_prepared imports this module on machines that lack SimpleITK.
    from ...io.label_resampling import resample_nearest

    return resample_nearest(np.ascontiguousarray(values), source, target)


def separate_nasal_cavity(labels: Scan, landmarks_ras: LandmarkPoints) -> Scan:
    """Relabel the nasal part of an undivided airway in ``labels``, found by ``landmarks_ras``.

    Xie's undivided airway includes the nasal cavity, whereas that of the networks does not.
    """
    if is_any_structure(labels.voxels, ["nasal_cavity"]).any():
        return labels
    airway = is_any_structure(labels.voxels, ["airway"])
    nasal_cavity = extract_nasal_cavity(airway, labels.grid, landmarks_ras)
    if nasal_cavity.sum() * labels.grid.voxel_volume_ml < MIN_NASAL_CAVITY_ML:
        return labels
    value = np.uint8(STRUCTURES["nasal_cavity"].value)
    return Scan(np.where(nasal_cavity, value, labels.voxels), labels.ijk_to_ras)


def extend_lateral_walls(labels: Scan) -> Scan:
    """Return ``labels`` with the end slices of the walls repeated for ``WALL_EXTENSION_MM``."""
    walls = is_any_structure(labels.voxels, LATERAL_WALLS)
    areas = walls.sum(axis=(1, 2))
    if not areas.any():
        return labels
    first, last = np.flatnonzero(areas > MIN_WALL_AREA_FRACTION * areas.max())[[0, -1]]
    slice_count = round(WALL_EXTENSION_MM / labels.grid.spacing_mm[2])
    values = labels.voxels.copy()
    for end_index, extension in (
        (first, values[max(first - slice_count, 0) : first]),
        (last, values[last : last + slice_count + 1]),
    ):
        extension[(extension == 0) & walls[end_index]] = STRUCTURES[UNDIVIDED_WALLS].value
    return Scan(values, labels.ijk_to_ras)


def find_unannotated_airway_slices(
    labels: Scan, landmarks_ras: LandmarkPoints, structures: Collection[str] = LUMEN
) -> Array:
    """Return which axial slices (k,) of ``labels`` lie beyond the ends of ``structures``.

    If the labels reach the roof of the nasopharynx, as estimated from ``landmarks_ras``, the slices
    above them are annotated: the airway ends there.
    """
    is_labeled = is_any_structure(labels.voxels, structures).any(axis=(1, 2))
    is_unannotated = is_outside_extent(is_labeled)
    heights_mm = get_slice_heights_mm(labels.grid, landmarks_ras[Landmark.HARD_PALATE])
    is_above_roof = heights_mm > MIN_NASOPHARYNX_HEIGHT_MM
    if (is_labeled & is_above_roof).any():
        is_unannotated &= ~is_above_roof
    return is_unannotated


def fill_with_pseudo_labels(
    labels: Scan,
    landmarks_ras: LandmarkPoints,
    teacher_map: ProbabilityMap,
    *,
    case_outputs: Collection[str],
    dataset_outputs: Collection[str],
) -> Scan:
    """Fill the background of ``labels`` from a teacher's prediction, where it is unannotated.

    That is everywhere for an output that no case labels, and beyond the ends of the case's own
    airway and walls.

    Parameters
    ----------
    teacher_map
        The teacher's probabilities for the case.
    case_outputs, dataset_outputs
        The outputs that this case labels, and that any training case labels.
    """
    probabilities = teacher_map.probabilities
    max_probability, channel = probabilities.max(0)
    is_foreground = max_probability > 1 - probabilities.sum(0)
    classes = ((channel + 1) * is_foreground).byte().cpu().numpy()
    classes = resample_label_values(classes, teacher_map.grid, labels.grid)

    has_walls = is_any_structure(labels.voxels, LATERAL_WALLS).any(axis=(1, 2))
    unannotated_slices = {
        "airway": find_unannotated_airway_slices(labels, landmarks_ras, PHARYNX_LUMEN),
        UNDIVIDED_WALLS: is_outside_extent(has_walls),
    }
    values = labels.voxels.copy()
    for class_index, name in enumerate(teacher_map.labels, 1):
        is_filled = (classes == class_index) & (values == 0)
        if name in case_outputs and name in unannotated_slices:
            is_filled &= unannotated_slices[name][:, None, None]
        elif name in case_outputs or name in dataset_outputs:
            continue
        values[is_filled] = STRUCTURES[name].value
    return Scan(values, labels.ijk_to_ras)
