"""The lengths, thicknesses and enclosed volume of the soft palate, tongue, walls and mandible.

Each private function takes a mask with its grid in the head's frame, where x is to the right, y
anterior and z superior, and returns coordinates in that frame.
"""

from enum import StrEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ..core.anatomy import LATERAL_WALLS
from ..core.geometry import Grid, transform_points
from ..core.prediction import StaticPrediction
from ..core.segmentation import Mask, find_bounding_box
from ..core.types import Array
from .box_filters import sum_windows
from .cache import MeasurementCache
from .sampling import (
    MIN_INSIDE_OCCUPANCY,
    compute_voxel_extent_mm,
    resample_isotropic,
    sample_occupancy,
)
from .schema import SectionGeometry, round_geometry, round_point

#: The sampling steps in the midsagittal plane, on a line through a wall, and in the mandible.
PALATE_STEP_MM = 0.25
TONGUE_STEP_MM = 0.5
WALL_STEP_MM = 0.1
MANDIBLE_STEP_MM = 1.0
#: A connected component under this fraction of a structure is a stray label, and is ignored.
MIN_SECTION_COMPONENT_FRACTION = 0.05
MIN_MANDIBLE_COMPONENT_FRACTION = 0.005
#: A lateral wall lies within this distance of the airway's centre.
MAX_WALL_DISTANCE_MM = 50.0


class DimensionKey(StrEnum):
    """The key of a dimension in ``measurements.json`` and in the tables."""

    SOFT_PALATE_LENGTH = "soft_palate_length_mm"
    SOFT_PALATE_THICKNESS = "soft_palate_thickness_mm"
    TONGUE_LENGTH = "tongue_length_mm"
    TONGUE_HEIGHT = "tongue_height_mm"
    LEFT_WALL_THICKNESS = "lateral_wall_left_thickness_mm"
    RIGHT_WALL_THICKNESS = "lateral_wall_right_thickness_mm"
    MANDIBLE_LENGTH = "mandible_length_mm"
    MANDIBLE_WIDTH = "mandible_width_mm"
    MANDIBLE_ENCLOSED_VOLUME = "mandible_enclosed_volume_ml"


class Dimension(NamedTuple):
    """A ``value`` in its key's unit, and the ends (2, 3) of the line that shows it, if any."""

    value: float
    line_mm: Array | None = None


type Dimensions = dict[DimensionKey, Dimension]


def measure_dimensions(
    prediction: StaticPrediction, wall_section: SectionGeometry | None, cache: MeasurementCache
) -> tuple[dict[str, float | None], dict[str, list[list[float]]]]:
    """Measure the tissues of ``prediction``.

    Parameters
    ----------
    wall_section
        The retropalatal axial minimum, at which the walls are measured, if there is one.
    cache
        Holds the dimensions that no level affects.

    Returns
    -------
    The value of every ``DimensionKey``, and the ends of the lines that were measured, in RAS.
    """
    segmentation = prediction.segmentation
    values: dict[str, float | None] = {key.value: None for key in DimensionKey}
    lines_ras = {}

    def store_dimensions(dimensions: Dimensions, head_to_ras: Array) -> None:
        for key, (value, line_mm) in dimensions.items():
            values[key.value] = round_geometry(value)
            if line_mm is not None:
                lines_ras[key.value] = list(
                    map(round_point, transform_points(head_to_ras, line_mm))
                )

    pose = prediction.head_pose
    grid = segmentation.grid.transform(pose.head_to_ras.T)
    for name, measure_structure in (
        ("soft_palate", _measure_soft_palate),
        ("tongue", _measure_tongue),
        ("mandible", _measure_mandible),
    ):
        if mask := segmentation.masks.get(name):
            compute = partial(measure_structure, mask, grid)
            store_dimensions(cache.get_or_compute(name, [mask], pose, compute), pose.head_to_ras)

    if wall_section and (walls := segmentation.get_union(LATERAL_WALLS)):
        section_to_ras = prediction.section_pose.head_to_ras
        center_mm = transform_points(section_to_ras.T, wall_section["point_ras"])
        grid = segmentation.grid.transform(section_to_ras.T)
        store_dimensions(_measure_lateral_walls(walls, grid, center_mm), section_to_ras)
    return values, lines_ras


def _measure_soft_palate(mask: Mask, grid: Grid) -> Dimensions:
    """Measure the midsagittal section's extent along its principal axis, and its thickness.

    The thickness is the diameter of the largest circle that fits in the section.
    """
    section, section_grid = _extract_midsagittal_section(mask, grid, PALATE_STEP_MM)
    points_mm = section_grid.get_points_ras(section)
    if not len(points_mm):
        return {}
    offsets_mm = points_mm - points_mm.mean(axis=0)
    long_axis = np.linalg.eigh(offsets_mm.T @ offsets_mm)[1][:, -1]

    radii, nearest_indices = ndimage.distance_transform_edt(section[..., 0], return_indices=True)
    center_kj = np.unravel_index(radii.argmax(), radii.shape)
    center_mm, outside_mm = transform_points(
        section_grid.ijk_to_ras,
        [(0, j, k) for k, j in (center_kj, nearest_indices[:, *center_kj])],
    )
    # The border lies between the nearest outside sample and its inside neighbour.
    radius_mm = (outside_mm - center_mm) * (1 - 0.25 / radii.max())
    return {
        DimensionKey.SOFT_PALATE_LENGTH: _measure_extent(points_mm, long_axis, PALATE_STEP_MM),
        DimensionKey.SOFT_PALATE_THICKNESS: _create_length(
            center_mm + radius_mm, center_mm - radius_mm
        ),
    }


def _measure_tongue(mask: Mask, grid: Grid) -> Dimensions:
    """Measure the midsagittal section's anteroposterior and its vertical extent."""
    section, section_grid = _extract_midsagittal_section(mask, grid, TONGUE_STEP_MM)
    points_mm = section_grid.get_points_ras(section)
    if not len(points_mm):
        return {}
    _, anterior, superior = np.eye(3)
    return {
        DimensionKey.TONGUE_LENGTH: _measure_extent(points_mm, anterior, TONGUE_STEP_MM),
        DimensionKey.TONGUE_HEIGHT: _measure_extent(points_mm, superior, TONGUE_STEP_MM),
    }


def _measure_lateral_walls(mask: Mask, grid: Grid, center_mm: Array) -> Dimensions:
    """Measure the length of wall on each side, on the lateral line through ``center_mm`` (3,).

    A side where the line meets no wall is omitted.
    """
    distances_mm = np.arange(WALL_STEP_MM / 2, MAX_WALL_DISTANCE_MM, WALL_STEP_MM)
    dimensions = {}
    for key, sign in (
        (DimensionKey.LEFT_WALL_THICKNESS, -1),
        (DimensionKey.RIGHT_WALL_THICKNESS, 1),
    ):
        points_mm = center_mm + np.outer(distances_mm, (sign, 0, 0))
        inside_mm = points_mm[sample_occupancy(mask, grid, points_mm) >= MIN_INSIDE_OCCUPANCY]
        if len(inside_mm):
            dimensions[key] = Dimension(len(inside_mm) * WALL_STEP_MM, inside_mm[[0, -1]])
    return dimensions


def _measure_mandible(mask: Mask, grid: Grid) -> Dimensions:
    """Measure the anteroposterior and lateral extents, and the space between the two sides.

    That space has bone to its left and to its right, and is not bone itself.
    """
    bone, bone_grid = resample_isotropic(mask, grid, MANDIBLE_STEP_MM)
    # A majority vote over about one voxel removes the steps that oblique slices add to extents.
    window_size = 2 * int(grid.spacing_mm.max() / MANDIBLE_STEP_MM / 2 + 0.3) + 1
    bone = 2 * sum_windows(bone.astype(np.uint16), [window_size] * 3) > window_size**3
    bone = _remove_small_components(bone, MIN_MANDIBLE_COMPONENT_FRACTION)
    if (box := find_bounding_box(bone)) is None:
        return {}
    bone, bone_grid = bone[box], bone_grid.crop(box)
    is_right_of_bone = np.logical_or.accumulate(bone, axis=2)
    is_left_of_bone = np.logical_or.accumulate(bone[..., ::-1], axis=2)[..., ::-1]
    enclosed_count = np.count_nonzero(is_right_of_bone & is_left_of_bone & ~bone)
    points_mm = bone_grid.get_points_ras(bone)
    right, anterior, _ = np.eye(3)
    return {
        DimensionKey.MANDIBLE_LENGTH: _measure_extent(points_mm, anterior, MANDIBLE_STEP_MM),
        DimensionKey.MANDIBLE_WIDTH: _measure_extent(points_mm, right, MANDIBLE_STEP_MM),
        DimensionKey.MANDIBLE_ENCLOSED_VOLUME: Dimension(
            enclosed_count * bone_grid.voxel_volume_ml
        ),
    }


def _extract_midsagittal_section(mask: Mask, grid: Grid, step_mm: float) -> tuple[Array, Grid]:
    """Return the sagittal section (k, j, 1) through the centroid of ``mask``, and its grid."""
    box_grid = grid.crop(mask.box)
    centroid_mm = transform_points(box_grid.ijk_to_ras, mask.compute_centroid_ijk())
    corners_mm = box_grid.corners_ras
    # An empty margin bounds the distance transform.
    margin_mm = max(compute_voxel_extent_mm(grid, axis) for axis in (1, 2)) + step_mm / 2
    origin_mm = corners_mm.min(axis=0) - margin_mm
    size = np.ceil((np.ptp(corners_mm, axis=0) + 2 * margin_mm) / step_mm)
    origin_mm[0], size[0] = centroid_mm[0], 1
    section_grid = Grid.create_axis_aligned(origin_mm, size, step_mm)
    points_mm = section_grid.get_points_ras(np.ones(section_grid.shape, bool))
    section = sample_occupancy(mask, grid, points_mm) >= MIN_INSIDE_OCCUPANCY
    section = section.reshape(section_grid.shape)
    return _remove_small_components(section, MIN_SECTION_COMPONENT_FRACTION), section_grid


def _remove_small_components(voxels: Array, min_fraction: float) -> Array:
    labels, component_count = ndimage.label(voxels, np.ones((3, 3, 3)))
    if component_count < 2:
        return voxels
    counts = np.bincount(labels[voxels])
    return np.asarray((counts >= min_fraction * counts.sum())[labels])


def _measure_extent(points_mm: Array, direction: Array, step_mm: float) -> Dimension:
    """Return the extent along a unit ``direction`` of samples (n, 3) that are ``step_mm`` apart.

    Its line is parallel to ``direction``, halfway between the two extreme points.
    """
    positions_mm = points_mm @ direction
    start_mm, end_mm = positions_mm.min(), positions_mm.max()
    extremes_mm = [
        points_mm[np.abs(positions_mm - limit_mm) < step_mm / 2].mean(axis=0)
        for limit_mm in (start_mm, end_mm)
    ]
    center_mm = np.mean(extremes_mm, axis=0)
    half_extent_mm = direction * (end_mm - start_mm + step_mm) / 2
    return _create_length(center_mm - half_extent_mm, center_mm + half_extent_mm)


def _create_length(start_mm: Array, end_mm: Array) -> Dimension:
    return Dimension(float(np.linalg.norm(end_mm - start_mm)), np.array([start_mm, end_mm]))
