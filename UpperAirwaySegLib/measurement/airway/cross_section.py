"""Cross-sections of a lumen at any angle, with sub-voxel outlines."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core.geometry import Grid, find_voxels_ijk, transform_points
from ...core.types import Array

#: A section is sampled at the in-plane voxel spacing, clipped to these limits.
SAMPLE_SPACING_LIMITS_MM = (0.25, 0.5)
#: Lumen further than this from the centreline belongs to another part of a curved airway.
MAX_SECTION_RADIUS_MM = 40.0
#: The lumen is followed between slices up to an obliquity of 65 degrees, whose cosine this is.
MIN_OBLIQUITY_COSINE = 0.42
#: Lines whose lumen is within this fraction of the longest are equally long.
DIAMETER_TIE_TOLERANCE = 1e-3


@dataclass(frozen=True, kw_only=True)
class SectionSamples:
    """The lumen on a square lattice in a plane, relative to a point of that plane.

    Attributes
    ----------
    normal
        The plane's unit normal (3,). ``compute_plane_axes`` gives the lattice's axes.
    lateral_mm, anteroposterior_mm
        The positions of the columns (n,) and of the rows (m,), which are ``step_mm`` apart.
    occupancy
        The fraction (m, n) of each sample that is lumen.
    """

    normal: Array
    lateral_mm: Array
    anteroposterior_mm: Array
    step_mm: float
    occupancy: Array

    def summarize(self, point_ras: Array) -> "CrossSection":
        """Return the section's area, diameters and centroid, if the origin is ``point_ras``."""
        lateral_axis, anteroposterior_axis = compute_plane_axes(self.normal)
        lengths_mm = self.occupancy * self.step_mm
        depths_mm, widths_mm = lengths_mm.sum(axis=0), lengths_mm.sum(axis=1)
        total_mm = float(depths_mm.sum())
        if not total_mm:
            return CrossSection(center_ras=point_ras)
        moment_ras = (
            depths_mm @ self.lateral_mm * lateral_axis
            + widths_mm @ self.anteroposterior_mm * anteroposterior_axis
        )
        return CrossSection(
            center_ras=point_ras + moment_ras / total_mm,
            area_mm2=total_mm * self.step_mm,
            anteroposterior_mm=float(depths_mm.max()),
            lateral_mm=float(widths_mm.max()),
            samples=self,
        )

    def locate_diameters(self) -> tuple[Array, Array]:
        """Return the lumen on the anteroposterior and on the lateral diameter's line.

        Each array (run, 2, 3) has the start and the end of each run, relative to the origin.
        """
        lateral_axis, anteroposterior_axis = compute_plane_axes(self.normal)
        columns = np.outer(self.lateral_mm, lateral_axis)
        rows = np.outer(self.anteroposterior_mm, anteroposterior_axis)
        return (
            _locate_longest_line(self.occupancy.T, columns, rows),
            _locate_longest_line(self.occupancy, rows, columns),
        )


def _locate_longest_line(occupancy: Array, line_offsets: Array, sample_offsets: Array) -> Array:
    """Return the runs (run, 2, 3) of the row of ``occupancy`` (line, sample) that has most lumen.

    Of rows that tie, the middle one is used. Each run is as long as its lumen.
    """
    totals = occupancy.sum(axis=1)
    tied_indices = np.flatnonzero(totals >= totals.max() * (1 - DIAMETER_TIE_TOLERANCE))
    line_index = tied_indices[len(tied_indices) // 2]
    line = occupancy[line_index]
    step = sample_offsets[1] - sample_offsets[0]
    runs = []
    for (extent,) in ndimage.find_objects(ndimage.label(line > 0)[0]):
        weights = line[extent]
        center = line_offsets[line_index] + weights @ sample_offsets[extent] / weights.sum()
        runs.append(center + np.outer((-0.5, 0.5), step * weights.sum()))
    return np.array(runs)


@dataclass(frozen=True, kw_only=True)
class CrossSection:
    """The lumen in one plane. The defaults describe a closed section.

    Attributes
    ----------
    center_ras
        The centroid (3,), or the point of the centreline if the section is closed.
    anteroposterior_mm, lateral_mm
        The greatest total length of lumen on any one line in that direction.
    samples
        The lumen from which those were measured.
    """

    center_ras: Array
    area_mm2: float = 0.0
    anteroposterior_mm: float = 0.0
    lateral_mm: float = 0.0
    samples: SectionSamples | None = None


def compute_plane_axes(normal: Array) -> tuple[Array, Array]:
    """Return the lateral and the anteroposterior unit vector in the plane of a unit ``normal``."""
    x, y, z = normal
    length = np.hypot(y, z)
    return np.array([length**2, -x * y, -x * z]) / length, np.array([0, z, -y]) / length


class CrossSectionSampler:
    """Measures cross-sections of one lumen.

    Parameters
    ----------
    lumen
        A boolean array (k, j, i) in RAS order, with a margin of empty voxels.
    grid
        Its geometry.
    """

    def __init__(self, lumen: Array, grid: Grid) -> None:
        self._occupancy = lumen.astype(np.float32)
        self._ras_to_ijk = grid.ras_to_ijk
        self._spacing_mm = grid.spacing_mm
        self._step_mm = float(np.clip(self._spacing_mm[:2].min(), *SAMPLE_SPACING_LIMITS_MM))
        is_interior = (
            lumen[:, :-2, 1:-1] & lumen[:, 2:, 1:-1] & lumen[:, 1:-1, :-2] & lumen[:, 1:-1, 2:]
        )
        border_ijk = find_voxels_ijk(lumen & ~np.pad(is_interior, ((0, 0), (1, 1), (1, 1))))
        self._border_ras = np.ascontiguousarray(transform_points(grid.ijk_to_ras, border_ijk).T)

    def measure_section(self, point_ras: Array, normal: Array, tangent: Array) -> CrossSection:
        """Measure the lumen in a plane through the centreline.

        Parameters
        ----------
        point_ras
            The point (3,) of the centreline.
        normal, tangent
            The plane's unit normal (3,), and the centreline's unit tangent (3,) at that point.

        Returns
        -------
        The section, which has zero area if the plane misses the lumen.
        """
        lateral_axis, anteroposterior_axis = compute_plane_axes(normal)
        step_per_slice_ijk = self._compute_step_per_slice(tangent)

        # The samples cover the border voxels that lie within one slice of the plane.
        pixel_mm = self._spacing_mm[:2].max()
        max_distance_mm = np.linalg.norm(step_per_slice_ijk * self._spacing_mm) + pixel_mm
        distances_mm = np.abs(normal @ self._border_ras - normal @ point_ras)
        offsets_ras = self._border_ras[:, distances_mm < max_distance_mm] - point_ras[:, None]
        offsets_mm = np.array([lateral_axis, anteroposterior_axis]) @ offsets_ras
        offsets_mm = offsets_mm[:, np.hypot(*offsets_mm) < MAX_SECTION_RADIUS_MM]
        if not offsets_mm.size:
            return CrossSection(center_ras=point_ras)
        margin_mm = pixel_mm + max_distance_mm * np.sqrt(max(1 - (normal @ tangent) ** 2, 0))
        lateral_mm = self._get_sample_positions_mm(offsets_mm[0], margin_mm)
        anteroposterior_mm = self._get_sample_positions_mm(offsets_mm[1], margin_mm)

        lateral_ijk = self._ras_to_ijk[:3, :3] @ lateral_axis
        anteroposterior_ijk = self._ras_to_ijk[:3, :3] @ anteroposterior_axis
        samples_ijk = transform_points(self._ras_to_ijk, point_ras)[:, None, None] + (
            lateral_ijk[:, None, None] * lateral_mm
            + anteroposterior_ijk[:, None, None] * anteroposterior_mm[:, None]
        )
        return SectionSamples(
            normal=normal,
            lateral_mm=lateral_mm,
            anteroposterior_mm=anteroposterior_mm,
            step_mm=self._step_mm,
            occupancy=self._sample_occupancy(samples_ijk, step_per_slice_ijk),
        ).summarize(point_ras)

    def _compute_step_per_slice(self, tangent: Array) -> Array:
        """Return the displacement (i, j, 1) along ``tangent`` from one slice to the next."""
        step_ijk = np.asarray(self._ras_to_ijk[:3, :3] @ tangent)
        min_step_k = MIN_OBLIQUITY_COSINE / self._spacing_mm[2]
        step_ijk /= np.copysign(max(abs(step_ijk[2]), min_step_k), step_ijk[2])
        step_ijk[2] = 1
        return step_ijk

    def _get_sample_positions_mm(self, offsets_mm: Array, margin_mm: float) -> Array:
        """Return the multiples of the sampling step that cover ``offsets_mm`` with a margin."""
        start = (offsets_mm.min() - margin_mm) // self._step_mm
        stop = (offsets_mm.max() + margin_mm) // self._step_mm + 2
        return np.asarray(self._step_mm * np.arange(start, stop))

    def _sample_occupancy(self, samples_ijk: Array, step_per_slice_ijk: Array) -> Array:
        """Return each sample's lumen fraction, interpolated within the nearest slice.

        A sample is projected onto that slice along the centreline, because a vertical projection
        would give an oblique tube stair-step artefacts.
        """
        offsets_k = np.round(samples_ijk[2]) - samples_ijk[2]
        projected_ijk = samples_ijk + step_per_slice_ijk[:, None, None] * offsets_k
        return np.asarray(
            ndimage.map_coordinates(self._occupancy, projected_ijk[::-1], float, order=1)
        )
