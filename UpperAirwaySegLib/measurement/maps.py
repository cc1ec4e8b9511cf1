"""Measurements at each vertex or voxel, for colouring a surface or an overlay."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.image import Scan
from ..core.segmentation import Segmentation
from ..core.types import Array
from .dixon import DixonImages
from .schema import ProfileEntry
from .tongue_fat.measures import TongueFat, measure_tongue_fat
from .tongue_fat.parts import DEFAULT_ANTERIOR_RAS

#: The profile is interpolated at this many points from each cross-section to the next.
PROFILE_UPSAMPLING_FACTOR = 3


def compute_area_map(points_ras: Array, entries: list[ProfileEntry]) -> Array:
    """Look up the cross-sectional area at the centreline point nearest to each point.

    Parameters
    ----------
    points_ras
        The points (n, 3), such as a surface's vertices.
    entries
        The ``perpendicular`` profile of static measurements.

    Returns
    -------
    The areas (n,) in square millimetres.
    """
    indices = np.arange(len(entries))
    positions = (
        np.arange(PROFILE_UPSAMPLING_FACTOR * (len(entries) - 1) + 1) / PROFILE_UPSAMPLING_FACTOR
    )
    areas_mm2 = np.interp(positions, indices, [entry["area_mm2"] for entry in entries])
    coordinates_mm = np.transpose([entry["point_ras"] for entry in entries])
    centerline_ras = np.array([np.interp(positions, indices, row) for row in coordinates_mm])
    # Maximizing p.c - |c|^2 / 2 over c minimizes the distance |p - c|.
    scores = points_ras @ centerline_ras - np.square(centerline_ras).sum(axis=0) / 2
    return np.asarray(areas_mm2[scores.argmax(axis=1)])


def compute_tongue_fat_map(
    scan: Scan,
    segmentation: Segmentation,
    fat_threshold: float | None,
    dixon: DixonImages | None,
    anterior_ras: ArrayLike = DEFAULT_ANTERIOR_RAS,
) -> Array | None:
    """Compute each tongue voxel's Dixon fat fraction or, without ``dixon``, its estimated one.

    Parameters
    ----------
    scan, segmentation, fat_threshold, anterior_ras
        As for ``measure_tongue_fat``.

    Returns
    -------
    An array (k, j, i) over the tongue's bounding box that is NaN where there is no value, or None
    if no voxel has one. It holds the values that the measured fraction averages, limited to [0, 1]
    for display.
    """
    tongue = segmentation.masks.get("tongue")
    if tongue is None:
        return None
    values = np.full(tongue.voxels.shape, np.nan)
    if dixon is not None:
        values[tongue.voxels] = dixon.compute_fat_fractions(segmentation.get_points_ras(tongue))
    else:
        tongue_fat = measure_tongue_fat(scan, segmentation, fat_threshold, anterior_ras)
        if isinstance(tongue_fat, TongueFat):
            values[tongue.voxels] = tongue_fat.voxel_fractions.clip(0, 1)
    return values if np.isfinite(values).any() else None
