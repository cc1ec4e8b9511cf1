"""The locator's targets: the annotated landmarks, with those out of view imputed."""

from collections.abc import Iterable

import numpy as np

from UpperAirwaySegLib.core.anatomy import Boundary, Landmark
from UpperAirwaySegLib.core.levels import BoundaryPoints, LandmarkPoints
from UpperAirwaySegLib.core.types import Array

from .annotation import parse_landmarks, read_scan_outlines
from .sources import OutlineSet, Source, SourceSplit, read_sources

#: The landmarks of an outline file, from superior to inferior.
ANNOTATED_LANDMARKS = (
    Boundary.SUPERIOR,
    Boundary.HARD_PALATE,
    Boundary.PALATE_TIP,
    Boundary.EPIGLOTTIS_BASE,
    Boundary.INFERIOR,
)
#: The distance from the midline to a globe, where it cannot be derived from the annotation.
DEFAULT_GLOBE_OFFSET_MM = 31.0


def read_annotated_landmarks() -> dict[Source, BoundaryPoints]:
    """Return the landmarks that are in view, for each training MRI that has 3D labels."""
    return {
        source: parse_landmarks(
            read_scan_outlines(source.get_outline_path(OutlineSet.TRAIN))["landmarks_ras"]
        )
        for source in read_sources(SourceSplit.TRAIN)
        if source.label_path.exists()
    }


def read_training_landmarks() -> dict[Source, LandmarkPoints]:
    """Return all six landmarks for each training MRI that has 3D labels, in table order."""
    annotations = read_annotated_landmarks()
    offsets_mm = compute_median_offsets(annotations.values())
    return {source: impute_landmarks(points, offsets_mm) for source, points in annotations.items()}


def compute_median_offsets(annotations: Iterable[BoundaryPoints]) -> Array:
    """Return the median RAS offsets (4, 3) in mm between successive ``ANNOTATED_LANDMARKS``.

    The median is over those of ``annotations`` that have both landmarks. The R component is zero.
    """
    offsets_mm = np.diff([_stack_points(points_ras) for points_ras in annotations], axis=1)
    return np.asarray(np.nanmedian(offsets_mm, axis=0) * (0, 1, 1))


def impute_landmarks(annotated_ras: BoundaryPoints, offsets_mm: Array) -> LandmarkPoints:
    """Complete a scan's landmarks.

    Parameters
    ----------
    annotated_ras
        One or more of the ``ANNOTATED_LANDMARKS``.
    offsets_mm
        The result of ``compute_median_offsets``. A missing landmark is at this offset from its
        superior neighbour or, failing that, from its inferior neighbour.

    Returns
    -------
    All landmarks. The two globes are symmetric about the hard palate.
    """
    points_ras = _stack_points(annotated_ras)
    for index, offset_mm in enumerate(offsets_mm):
        if np.isnan(points_ras[index + 1, 0]):
            points_ras[index + 1] = points_ras[index] + offset_mm
    for index in reversed(range(len(offsets_mm))):
        if np.isnan(points_ras[index, 0]):
            points_ras[index] = points_ras[index + 1] - offsets_mm[index]
    globe_ras, hard_palate_ras, palate_tip_ras, epiglottis_base_ras, vocal_folds_ras = points_ras

    globe_offset_mm = DEFAULT_GLOBE_OFFSET_MM
    if Boundary.SUPERIOR in annotated_ras and Boundary.HARD_PALATE in annotated_ras:
        globe_offset_mm = abs(globe_ras[0] - hard_palate_ras[0])
    return {
        Landmark.RIGHT_GLOBE: np.array([hard_palate_ras[0] + globe_offset_mm, *globe_ras[1:]]),
        Landmark.LEFT_GLOBE: np.array([hard_palate_ras[0] - globe_offset_mm, *globe_ras[1:]]),
        Landmark.HARD_PALATE: hard_palate_ras,
        Landmark.PALATE_TIP: palate_tip_ras,
        Landmark.EPIGLOTTIS_BASE: epiglottis_base_ras,
        Landmark.VOCAL_FOLDS: vocal_folds_ras,
    }


def _stack_points(points_ras: BoundaryPoints) -> Array:
    """Return the ``ANNOTATED_LANDMARKS`` as an array (5, 3), with NaN for a missing one."""
    return np.array([points_ras.get(name, np.full(3, np.nan)) for name in ANNOTATED_LANDMARKS])
