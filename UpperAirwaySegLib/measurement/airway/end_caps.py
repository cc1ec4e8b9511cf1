"""The ends of a lumen segment, which may be planar at any angle, rounded, or tapered."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.geometry import Grid, transform_points
from ...core.types import Array
from .cross_section import compute_plane_axes

#: The (maximum tilt, step) of the coarse and of the fine search for a planar end's normal.
NORMAL_SEARCH_DEGREES = ((54.0, 6.0), (6.0, 1.0))
#: The search uses at most about this many voxels.
NORMAL_SEARCH_VOXEL_COUNT = 4000
#: An end face is a whole number of voxels thick, and at least this.
MIN_FACE_THICKNESS_MM = 1.5
#: An end is parallel to the slices if its last slice has this fraction of the next one's area.
MIN_FULL_SLICE_FRACTION = 0.98
#: An end is planar if its face has this fraction of the next slab's area. Otherwise it is rounded.
MIN_PLANAR_FACE_FRACTION = 0.75
#: The lumen's direction at an end is its chord between these two distances from that end.
CHORD_START_MM = 8.0
CHORD_END_MM = 22.0


@dataclass(frozen=True)
class EndCap:
    """One end of a lumen segment.

    Attributes
    ----------
    face_ras
        The centres (n, 3) of the end's voxels. A section through any of them is incomplete.
    outward_normal, tip_ras
        The unit normal (3,) of the plane at which the lumen ends, and a point (3,) on it.
    """

    face_ras: Array
    outward_normal: Array
    tip_ras: Array


class SegmentEnds(NamedTuple):
    """The two ends of a lumen segment."""

    superior: EndCap
    inferior: EndCap


def find_segment_ends(voxels_ijk: Array, centers_ijk: Array, grid: Grid) -> SegmentEnds:
    """Locate both ends of a lumen segment.

    Parameters
    ----------
    voxels_ijk
        The segment's voxels (n, 3).
    centers_ijk
        The centroid (slices, 3) of each of its slices, from inferior to superior.
    grid
        The geometry, in RAS order.

    Returns
    -------
    The superior and the inferior end.
    """
    slice_normal = grid.ijk_to_ras[:3, 2] / grid.spacing_mm[2]
    return SegmentEnds(
        superior=_find_end_cap(voxels_ijk, centers_ijk[::-1], slice_normal, grid),
        inferior=_find_end_cap(voxels_ijk, centers_ijk, -slice_normal, grid),
    )


def _find_end_cap(voxels_ijk: Array, centers_ijk: Array, slice_normal: Array, grid: Grid) -> EndCap:
    """Locate the end at ``centers_ijk[0]``, at which ``slice_normal`` points out of the lumen."""
    slice_spacing_mm = grid.spacing_mm[2]
    slice_depths = np.abs(voxels_ijk[:, 2] - round(centers_ijk[0, 2]))
    if np.sum(slice_depths == 0) >= MIN_FULL_SLICE_FRACTION * np.sum(slice_depths == 1):
        face_ras = transform_points(grid.ijk_to_ras, voxels_ijk[slice_depths == 0])
        return _create_planar_cap(face_ras, slice_normal, slice_spacing_mm)

    chord_start = min(round(CHORD_START_MM / slice_spacing_mm), len(centers_ijk) - 1)
    chord_end = min(round(CHORD_END_MM / slice_spacing_mm), len(centers_ijk) - 1)
    chord_ras = grid.ijk_to_ras[:3, :3] @ (centers_ijk[chord_start] - centers_ijk[chord_end])
    has_chord = chord_end - chord_start > 1
    direction = chord_ras / np.linalg.norm(chord_ras) if has_chord else slice_normal
    points_ras = transform_points(grid.ijk_to_ras, voxels_ijk[slice_depths <= chord_end])

    # Just under a whole number of voxels, so that rounding never adds a layer to a slab.
    voxel_mm = grid.spacing_mm.max()
    slab_mm = 0.999 * voxel_mm * np.ceil(MIN_FACE_THICKNESS_MM / voxel_mm - 0.01)
    face_normal = _find_face_normal(points_ras, direction, slab_mm)
    slab_indices = (_compute_depths_mm(points_ras, face_normal) / slab_mm).astype(int)
    slab_counts = np.bincount(slab_indices)[: 2 + int(CHORD_START_MM / slab_mm)]
    if slab_counts[0] >= MIN_PLANAR_FACE_FRACTION * slab_counts[:2].max():
        return _create_planar_cap(points_ras[slab_indices == 0], face_normal, slab_mm)

    # A rounded end is taken to be as deep as the radius of the lumen next to it.
    radius_mm = np.sqrt(slab_counts.max() * 1000 * grid.voxel_volume_ml / slab_mm / np.pi)
    depths_mm = _compute_depths_mm(points_ras, direction)
    is_in_cap = depths_mm < radius_mm
    face_ras = points_ras[is_in_cap]
    tip_offset_mm = depths_mm[is_in_cap].mean() + slice_spacing_mm / 2
    return EndCap(face_ras, direction, face_ras.mean(axis=0) + direction * tip_offset_mm)


def _compute_depths_mm(points_ras: Array, direction: Array) -> Array:
    """Return each point's distance behind the point that is furthest along ``direction``."""
    projections_mm = points_ras @ direction
    return np.asarray(projections_mm.max() - projections_mm)


def _create_planar_cap(face_ras: Array, outward_normal: Array, thickness_mm: float) -> EndCap:
    tip_ras = face_ras.mean(axis=0) + outward_normal * thickness_mm / 2
    return EndCap(face_ras, outward_normal, tip_ras)


def _find_face_normal(points_ras: Array, direction: Array, slab_mm: float) -> Array:
    """Return the unit vector near ``direction`` whose outermost slab holds the most points."""
    stride = 1 + len(points_ras) // NORMAL_SEARCH_VOXEL_COUNT
    offsets_ras = (points_ras[::stride] - points_ras[0]).T.astype(np.float32)
    normal = direction
    for max_tilt, tilt_step in np.radians(NORMAL_SEARCH_DEGREES):
        step_count = round(max_tilt / tilt_step)
        axis_tilts = tilt_step * np.arange(-step_count, step_count + 1)
        tilts_x, tilts_y = np.reshape(np.meshgrid(axis_tilts, axis_tilts), (2, -1))
        tilts = np.hypot(tilts_x, tilts_y)
        scales = np.sinc(tilts / np.pi)
        local_candidates = np.column_stack([tilts_x * scales, tilts_y * scales, np.cos(tilts)])
        basis = np.array([*compute_plane_axes(normal), normal])
        candidates = local_candidates[tilts <= max_tilt] @ basis
        projections_mm = candidates.astype(np.float32) @ offsets_ras
        is_in_slab = projections_mm > projections_mm.max(axis=1, keepdims=True) - slab_mm
        counts = is_in_slab.sum(axis=1)
        normal = candidates[counts == counts.max()].mean(axis=0)
        normal /= np.linalg.norm(normal)
    return normal
