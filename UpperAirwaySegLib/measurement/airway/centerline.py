"""The smoothed centreline of a static scan's pharynx, which runs straight across closures."""

from dataclasses import dataclass

import numpy as np

from ...core.geometry import Grid, find_voxels_ijk, transform_points
from ...core.types import Array
from .cross_section import CrossSectionSampler
from .end_caps import EndCap, SegmentEnds, find_segment_ends
from .lumen_topology import LumenTopology

#: The scale of the centreline's smoothing.
SMOOTHING_SIGMA_MM = 6.0
#: The centreline has a point on each slice, and between slices that are further apart than this.
MAX_POINT_SPACING_MM = 1.6
#: A section whose centroid is further than this from the initial centreline cuts a side cavity.
MAX_KNOT_SHIFT_MM = 2.0
#: A section may intersect an end cap by this much and still be complete.
END_CAP_TOLERANCE_MM = 0.15
#: An end cap affects only sections within this arc length of it, however the centreline curves.
MAX_END_CAP_EXTENT_MM = 25.0
#: Limits the extrapolation to an end plane that is nearly parallel to the centreline.
MIN_END_PLANE_COSINE = 0.5


@dataclass(frozen=True, kw_only=True)
class Centerline:
    """A polyline from superior to inferior.

    Attributes
    ----------
    points_ras
        Its points (n, 3).
    slice_coordinates
        Each point's fractional slice index (n,).
    distances_mm
        Each point's arc length (n,) from the first.
    tangents
        The unit tangents (n, 3), which point inferiorly.
    segment_ends
        The ends of each patent segment, from superior to inferior.
    """

    points_ras: Array
    slice_coordinates: Array
    distances_mm: Array
    tangents: Array
    segment_ends: list[SegmentEnds]

    def get_distance_at_slice(self, slice_coordinate: float) -> float:
        """Return the arc length in millimetres at a fractional ``slice_coordinate``."""
        return float(np.interp(-slice_coordinate, -self.slice_coordinates, self.distances_mm))

    def get_distance_at_height(self, height_mm: float) -> float:
        """Return the arc length in millimetres at which the line descends to ``height_mm``."""
        descending_mm = np.minimum.accumulate(self.points_ras[:, 2])
        return float(np.interp(-height_mm, -descending_mm, self.distances_mm))

    def get_distance_at_end(self, end: EndCap) -> float:
        """Return the arc length in millimetres at which the line crosses the plane of ``end``."""
        index = np.linalg.norm(self.points_ras - end.tip_ras, axis=1).argmin()
        cosine = self.tangents[index] @ end.outward_normal
        limited_cosine = np.copysign(max(abs(cosine), MIN_END_PLANE_COSINE), cosine)
        offset_mm = (end.tip_ras - self.points_ras[index]) @ end.outward_normal
        return float(self.distances_mm[index] + offset_mm / limited_cosine)

    def interpolate_point(self, distance_mm: float) -> Array:
        """Return the RAS point (3,) at the arc length ``distance_mm``."""
        return np.array(
            [np.interp(distance_mm, self.distances_mm, column) for column in self.points_ras.T]
        )

    def find_complete_sections(self, ends: SegmentEnds, normals: Array) -> Array:
        """Return whether the section at each point (n,) intersects neither of ``ends``.

        ``normals`` (n, 3) are the sections' unit normals, which point inferiorly.
        """
        is_complete = np.ones(len(normals), bool)
        plane_offsets_mm = np.sum(normals * self.points_ras, axis=1, keepdims=True)
        for end, sign in ((ends.superior, -1), (ends.inferior, 1)):
            arc_offsets_mm = np.abs(self.distances_mm - self.get_distance_at_end(end))
            is_near = arc_offsets_mm < MAX_END_CAP_EXTENT_MM
            face_offsets_mm = normals[is_near] @ end.face_ras.T - plane_offsets_mm[is_near]
            is_complete[is_near] &= (sign * face_offsets_mm).min(axis=1) > -END_CAP_TOLERANCE_MM
        return is_complete


def trace_centerline(
    topology: LumenTopology, sampler: CrossSectionSampler, required_heights_mm: list[float]
) -> Centerline:
    """Fit a centreline through the patent lumen.

    Parameters
    ----------
    topology
        The lumen.
    sampler
        Measures the union of its patent segments.
    required_heights_mm
        S coordinates that the line must reach. Beyond the lumen, it is extended vertically.

    Returns
    -------
    The centreline, with the ends of each patent segment.
    """
    grid = topology.grid
    segment_ends = []
    end_knots_ijk: list[Array] = []
    slice_knots_ijk: list[Array] = []
    for segment in topology.patent_segments:
        voxels_ijk = find_voxels_ijk(segment)
        slices, starts, counts = np.unique(voxels_ijk[:, 2], return_index=True, return_counts=True)
        centers_ijk = np.add.reduceat(voxels_ijk, starts) / counts[:, None]
        ends = find_segment_ends(voxels_ijk, centers_ijk, grid)
        segment_ends.append(ends)
        # The centroid of a slice through an oblique end is off axis, so the end's own replaces it.
        top_ijk = transform_points(grid.ras_to_ijk, ends.superior.face_ras)
        bottom_ijk = transform_points(grid.ras_to_ijk, ends.inferior.face_ras)
        end_knots_ijk += [top_ijk.mean(axis=0), bottom_ijk.mean(axis=0)]
        is_between = (slices < top_ijk[:, 2].min() - 0.5) & (slices > bottom_ijk[:, 2].max() + 0.5)
        slice_knots_ijk.extend(centers_ijk[is_between])

    # A slice's centroid is also off axis where an oblique airway widens. The centroid of the
    # section orthogonal to an initial centreline is not.
    initial = _fit_centerline(slice_knots_ijk + end_knots_ijk, grid, segment_ends, [])
    is_complete = np.logical_and.reduce(
        [initial.find_complete_sections(ends, initial.tangents) for ends in segment_ends]
    )
    for knot_index, knot_ijk in enumerate(slice_knots_ijk):
        index = np.abs(initial.slice_coordinates - knot_ijk[2]).argmin()
        if not is_complete[index]:
            continue
        point_ras, tangent = initial.points_ras[index], initial.tangents[index]
        center_ras = sampler.measure_section(point_ras, tangent, tangent).center_ras
        if np.linalg.norm(center_ras - point_ras) < MAX_KNOT_SHIFT_MM:
            slice_knots_ijk[knot_index] = transform_points(grid.ras_to_ijk, center_ras)
    return _fit_centerline(slice_knots_ijk + end_knots_ijk, grid, segment_ends, required_heights_mm)


def smooth_centers(
    source_slices: Array,
    centers_ij: Array,
    target_slices: Array,
    slice_spacing_mm: float,
    degree: int,
) -> Array:
    """Smooth in-plane centres along the slice axis by Gaussian-weighted local regression.

    Unlike a convolution, a local polynomial keeps the direction of the line at its ends.

    Parameters
    ----------
    source_slices, centers_ij
        Fractional slice indices (n,), and the centre (n, 2) on each.
    target_slices
        The fractional slice indices (m,) at which to evaluate the line.
    slice_spacing_mm
        The distance between slices.
    degree
        The degree of the polynomial.

    Returns
    -------
    The smoothed centres (m, 2).
    """
    offsets = (source_slices - target_slices[:, None]) * slice_spacing_mm / SMOOTHING_SIGMA_MM
    weights = np.exp(-0.25 * offsets**2) + 1e-6
    terms = offsets[..., None] ** np.arange(min(degree + 1, len(source_slices)))
    return np.asarray((np.linalg.pinv(terms * weights[..., None])[:, 0] * weights) @ centers_ij)


def _fit_centerline(
    knots_ijk: list[Array],
    grid: Grid,
    segment_ends: list[SegmentEnds],
    required_heights_mm: list[float],
) -> Centerline:
    slice_spacing_mm = grid.spacing_mm[2]
    knots_i, knots_j, knots_k = np.array(sorted(knots_ijk, key=lambda knot: knot[2])).T
    source_slices = np.linspace(knots_k[0], knots_k[-1], 1 + round(np.ptp(knots_k)))
    centers_ij = np.column_stack(
        [np.interp(source_slices, knots_k, knots_i), np.interp(source_slices, knots_k, knots_j)]
    )

    # The line extends about one slice beyond both ends.
    top_k = transform_points(grid.ras_to_ijk, segment_ends[0].superior.tip_ras)[2]
    bottom_k = transform_points(grid.ras_to_ijk, segment_ends[-1].inferior.tip_ras)[2]
    first_slice = round(min(bottom_k, knots_k[0]) - 1.1)
    last_slice = round(max(top_k, knots_k[-1]) + 1.1)
    points_per_slice = int(np.ceil(slice_spacing_mm / MAX_POINT_SPACING_MM))
    target_slices = (
        np.arange(last_slice * points_per_slice, first_slice * points_per_slice - 1, -1)
        / points_per_slice
    )
    line_ij = smooth_centers(source_slices, centers_ij, target_slices, slice_spacing_mm, degree=2)
    points_ras = _extend_vertically(
        transform_points(grid.ijk_to_ras, np.column_stack([line_ij, target_slices])),
        required_heights_mm,
        slice_spacing_mm / points_per_slice,
    )

    steps_mm = np.linalg.norm(np.diff(points_ras, axis=0), axis=1)
    gradients = np.gradient(points_ras, axis=0)
    return Centerline(
        points_ras=points_ras,
        slice_coordinates=transform_points(grid.ras_to_ijk, points_ras)[:, 2],
        distances_mm=np.concatenate([[0], np.cumsum(steps_mm)]),
        tangents=gradients / np.linalg.norm(gradients, axis=1, keepdims=True),
        segment_ends=segment_ends,
    )


def _extend_vertically(points_ras: Array, heights_mm: list[float], step_mm: float) -> Array:
    """Add points every ``step_mm`` above and below a line until it spans all ``heights_mm``."""

    def create_offsets_ras(length_mm: float) -> Array:
        return np.outer(np.arange(step_mm, length_mm + step_mm, step_mm), (0, 0, 1))

    top_ras, bottom_ras = points_ras[0], points_ras[-1]
    upward_ras = create_offsets_ras(max(heights_mm, default=top_ras[2]) - top_ras[2])
    downward_ras = create_offsets_ras(bottom_ras[2] - min(heights_mm, default=bottom_ras[2]))
    return np.vstack([top_ras + upward_ras[::-1], points_ras, bottom_ras - downward_ras])
