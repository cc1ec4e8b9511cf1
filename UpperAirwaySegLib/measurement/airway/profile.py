"""The cross-sectional area along a static scan's retropalatal and retroglossal regions."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...core.anatomy import DIVISIONS, MEASURED_REGIONS, PHARYNX_PARTS, AirwayRegion, Boundary
from ...core.geometry import transform_points
from ...core.levels import BoundaryPoints
from ...core.segmentation import Segmentation
from ...core.types import Array
from ..coverage import Coverage
from ..volumes import is_unlocated
from .centerline import Centerline, trace_centerline
from .cross_section import CrossSection, CrossSectionSampler
from .end_caps import SegmentEnds
from .lumen_topology import (
    BOUNDARY_TOLERANCE_MM,
    VALLECULA_DEPTH_MM,
    LumenTopology,
    analyze_lumen,
    find_occupied_slices,
)

#: Zero area means a closure, so a smaller section, which misses a sub-voxel lumen, is omitted.
MIN_SECTION_AREA_MM2 = 0.01

INFERIOR_DIRECTION = (0.0, 0.0, -1.0)


class ArcInterval(NamedTuple):
    """An interval of the centreline, as the arc lengths of its superior and its inferior end."""

    start_mm: float
    end_mm: float

    @property
    def length_mm(self) -> float:
        """The arc length between the ends, which is negative if the interval is empty."""
        return self.end_mm - self.start_mm

    @property
    def center_mm(self) -> float:
        """The arc length of the midpoint."""
        return (self.start_mm + self.end_mm) / 2

    def contains(self, distance_mm: float) -> bool:
        """Return whether the arc length ``distance_mm`` is in the interval, ends included."""
        return self.start_mm <= distance_mm <= self.end_mm

    def intersect(self, other: "ArcInterval") -> "ArcInterval":
        """Return the part of this interval that lies in ``other``."""
        return ArcInterval(max(self.start_mm, other.start_mm), min(self.end_mm, other.end_mm))


@dataclass(frozen=True)
class ProfileSample:
    """A cross-section, with its arc length and its point (3,) on the centreline."""

    distance_mm: float
    point_ras: Array
    section: CrossSection

    @classmethod
    def create_closed(cls, centerline: Centerline, distance_mm: float) -> "ProfileSample":
        """Create a sample of zero area at the arc length ``distance_mm`` of ``centerline``."""
        point_ras = centerline.interpolate_point(distance_mm)
        return cls(distance_mm, point_ras, CrossSection(center_ras=point_ras))

    def interpolate(self, other: "ProfileSample", distance_mm: float) -> "ProfileSample":
        """Return the sample at ``distance_mm``, linearly between this one and ``other``."""
        weight = (distance_mm - self.distance_mm) / (other.distance_mm - self.distance_mm)
        point_ras = self.point_ras + weight * (other.point_ras - self.point_ras)
        first, second = self.section, other.section

        def blend_values(start: float, end: float) -> float:
            return start + weight * (end - start)

        section = CrossSection(
            center_ras=point_ras,
            area_mm2=blend_values(first.area_mm2, second.area_mm2),
            anteroposterior_mm=blend_values(first.anteroposterior_mm, second.anteroposterior_mm),
            lateral_mm=blend_values(first.lateral_mm, second.lateral_mm),
            samples=first.samples if weight < 0.5 else second.samples,
        )
        return ProfileSample(distance_mm, point_ras, section)


@dataclass(frozen=True, kw_only=True)
class AreaProfile:
    """The cross-sections and the closures of the measured regions.

    Attributes
    ----------
    regions
        The extent of each measured region that is present, by name, from superior to inferior.
        Undivided lumen has the one name ``airway``.
    closures
        The intervals that no air crosses.
    perpendicular, axial
        The samples by increasing arc length: orthogonal to the centreline, and axial. They extend
        up to a slice beyond the regions, so that the area can be interpolated at their ends.
    slice_spacing_mm
        The distance between the scan's most nearly axial slices.
    head_to_ras
        The 4 x 4 rotation to RAS from the frame of the sections and of the centreline's tangents.
    has_palate_level
        Whether the first region starts at the hard palate.
    """

    centerline: Centerline
    regions: dict[str, ArcInterval]
    closures: list[ArcInterval]
    perpendicular: list[ProfileSample]
    axial: list[ProfileSample]
    slice_spacing_mm: float
    head_to_ras: Array
    has_palate_level: bool

    @property
    def extent(self) -> ArcInterval:
        """The interval that spans all ``regions``."""
        return _get_enclosing_interval(self.regions.values())


def measure_profile(coverage: Coverage) -> AreaProfile | None:
    """Measure the cross-sections of the retropalatal and retroglossal regions.

    Parameters
    ----------
    coverage
        The prediction, and what its scan shows. "Axial", "anteroposterior" and "lateral" refer to
        the prediction's ``section_pose``.

    Returns
    -------
    The profile, with its points in RAS, or None if neither region is present.
    """
    head_to_ras = coverage.prediction.section_pose.head_to_ras
    profile = _measure_aligned_profile(coverage, head_to_ras.T)
    if profile is None:
        return None

    def transform_samples(samples: list[ProfileSample]) -> list[ProfileSample]:
        return [
            replace(sample, point_ras=transform_points(head_to_ras, sample.point_ras))
            for sample in samples
        ]

    centerline_ras = transform_points(head_to_ras, profile.centerline.points_ras)
    return replace(
        profile,
        centerline=replace(profile.centerline, points_ras=centerline_ras),
        perpendicular=transform_samples(profile.perpendicular),
        axial=transform_samples(profile.axial),
    )


def _measure_aligned_profile(coverage: Coverage, ras_to_head: Array) -> AreaProfile | None:
    """Measure the profile of the masks as rotated by ``ras_to_head``, in those coordinates."""
    segmentation = coverage.prediction.segmentation
    topology = analyze_lumen(
        Segmentation(segmentation.grid.transform(ras_to_head), segmentation.masks),
        coverage.field_of_view.box_grid.transform(ras_to_head),
    )
    if topology is None:
        return None
    boundaries_mm = {
        boundary: transform_points(ras_to_head, point_ras)
        for boundary, point_ras in coverage.boundaries_ras.items()
    }
    visible_divisions_mm = _find_visible_divisions(coverage, boundaries_mm)
    patent_lumen = np.logical_or.reduce(topology.patent_segments)
    patent_sampler = CrossSectionSampler(patent_lumen, topology.grid)
    centerline = trace_centerline(topology, patent_sampler, list(visible_divisions_mm.values()))
    segments = [
        _get_segment_interval(segment, ends, centerline)
        for segment, ends in zip(topology.patent_segments, centerline.segment_ends, strict=True)
    ]
    lumen_extent = ArcInterval(segments[0].start_mm, segments[-1].end_mm)
    regions = _locate_regions(
        topology, centerline, lumen_extent, boundaries_mm, visible_divisions_mm
    )
    for region, structure in MEASURED_REGIONS.items():
        if is_unlocated(structure, coverage):
            regions.pop(region, None)
    if not regions:
        return None

    extent = _get_enclosing_interval(regions.values())
    slice_spacing_mm = float(topology.grid.spacing_mm[2])
    closures = _find_closures(segments, extent, slice_spacing_mm)
    distances_mm = centerline.distances_mm
    is_open = np.abs(distances_mm - extent.center_mm) <= extent.length_mm / 2 + slice_spacing_mm
    closed_samples = []
    for closure in closures:
        is_open &= (distances_mm < closure.start_mm) | (distances_mm > closure.end_mm)
        sample_count = 2 + round(closure.length_mm / slice_spacing_mm)
        closed_samples += [
            ProfileSample.create_closed(centerline, distance_mm)
            for distance_mm in np.linspace(closure.start_mm, closure.end_mm, sample_count)
        ]

    perpendicular = _sample_sections(centerline, patent_sampler, is_open, centerline.tangents)
    slice_coordinates = centerline.slice_coordinates
    is_on_slice = np.abs(slice_coordinates - np.round(slice_coordinates)) < 1e-3
    axial = _sample_sections(
        centerline,
        CrossSectionSampler(topology.lumen, topology.grid),
        is_open & is_on_slice,
        np.broadcast_to(INFERIOR_DIRECTION, centerline.tangents.shape),
    )
    if not closed_samples and not (perpendicular and axial):
        return None
    return AreaProfile(
        centerline=centerline,
        regions=regions,
        closures=closures,
        perpendicular=sorted(perpendicular + closed_samples, key=lambda sample: sample.distance_mm),
        axial=sorted(axial + closed_samples, key=lambda sample: sample.distance_mm),
        slice_spacing_mm=slice_spacing_mm,
        head_to_ras=ras_to_head.T,
        has_palate_level=AirwayRegion.RETROPALATAL in regions
        or ("airway" in regions and Boundary.HARD_PALATE in boundaries_mm),
    )


def _sample_sections(
    centerline: Centerline, sampler: CrossSectionSampler, is_selected: Array, normals: Array
) -> list[ProfileSample]:
    """Measure the selected points' sections, omitting those through an end if others remain."""
    ends = SegmentEnds(centerline.segment_ends[0].superior, centerline.segment_ends[-1].inferior)
    is_complete = is_selected & centerline.find_complete_sections(ends, normals)
    samples = []
    for index in np.flatnonzero(is_complete if is_complete.any() else is_selected):
        point_ras = centerline.points_ras[index]
        section = sampler.measure_section(point_ras, normals[index], centerline.tangents[index])
        if section.area_mm2 >= MIN_SECTION_AREA_MM2:
            samples.append(ProfileSample(centerline.distances_mm[index], point_ras, section))
    return samples


def _get_enclosing_interval(intervals: Collection[ArcInterval]) -> ArcInterval:
    return ArcInterval(
        min(interval.start_mm for interval in intervals),
        max(interval.end_mm for interval in intervals),
    )


def _get_segment_interval(segment: Array, ends: SegmentEnds, centerline: Centerline) -> ArcInterval:
    """Return the interval between a segment's ``ends``, clipped to the slices that it occupies."""
    occupied = find_occupied_slices(segment)
    start_mm, end_mm = np.clip(
        [centerline.get_distance_at_end(end) for end in ends],
        centerline.get_distance_at_slice(occupied[-1] + 0.5),
        centerline.get_distance_at_slice(occupied[0] - 0.5),
    )
    return ArcInterval(float(start_mm), float(end_mm))


def _find_visible_divisions(
    coverage: Coverage, boundaries_mm: BoundaryPoints
) -> dict[Boundary, float]:
    """Return the heights of the divisions at which the scan would show any lumen.

    Lumen that ends short of one of these is closed. That holds only if the networks searched for
    it, so labels without landmarks have none.
    """
    if not coverage.prediction.has_landmarks:
        return {}
    masks = coverage.prediction.segmentation.masks
    limits_mm = boundaries_mm[Boundary.INFERIOR][2], boundaries_mm[Boundary.HARD_PALATE][2]
    heights_mm = {}
    for division, adjacent_parts in zip(DIVISIONS, pairwise(PHARYNX_PARTS), strict=True):
        adjacent_masks = [masks[part] for part in adjacent_parts if part in masks]
        is_lumen_truncated = len(adjacent_masks) == 1 and coverage.is_truncated(adjacent_masks[0])
        if not (coverage.is_unobserved(division) or is_lumen_truncated):
            heights_mm[division] = float(np.clip(boundaries_mm[division][2], *limits_mm))
    return heights_mm


def _locate_regions(
    topology: LumenTopology,
    centerline: Centerline,
    lumen_extent: ArcInterval,
    boundaries_ras: BoundaryPoints,
    visible_divisions_mm: dict[Boundary, float],
) -> dict[str, ArcInterval]:
    """Return the extent of each measured region that is longer than half a slice.

    The labels position each division, so that edits take effect. Within a gap between two labels,
    the division's plane positions it.
    """
    has_lumen = {
        region: bool(topology.part_counts[:, PHARYNX_PARTS.index(structure)].any())
        for region, structure in MEASURED_REGIONS.items()
    }
    if topology.has_undivided_lumen and not any(has_lumen.values()):
        start_mm, end_mm = lumen_extent
        if Boundary.HARD_PALATE in boundaries_ras:
            palate_height_mm = boundaries_ras[Boundary.HARD_PALATE][2]
            start_mm = max(start_mm, centerline.get_distance_at_height(palate_height_mm))
        return {"airway": ArcInterval(start_mm, end_mm)} if start_mm < end_mm else {}

    # A division without a plane lies at this fraction of its gap, from the top. That assigns the
    # gap to the measured regions, and a gap between those two to the one without lumen, if any.
    imbalance = int(has_lumen[AirwayRegion.RETROGLOSSAL]) - int(
        has_lumen[AirwayRegion.RETROPALATAL]
    )
    gap_fractions = {
        Boundary.HARD_PALATE: 0.0,
        Boundary.PALATE_TIP: (1 + imbalance) / 2,
        Boundary.EPIGLOTTIS_BASE: 1.0,
    }
    min_open_mm = lumen_extent.start_mm - BOUNDARY_TOLERANCE_MM
    max_open_mm = lumen_extent.end_mm + BOUNDARY_TOLERANCE_MM
    distances_mm = []
    for upper_part_count, division in enumerate(DIVISIONS, start=1):
        gap = _find_label_gap(topology, centerline, lumen_extent, upper_part_count)
        distance_mm = gap.start_mm + gap_fractions[division] * gap.length_mm
        if division in boundaries_ras:
            plane_mm = centerline.get_distance_at_height(boundaries_ras[division][2])
            distance_mm = np.clip(plane_mm, *gap)
        if division in visible_divisions_mm:
            plane_mm = centerline.get_distance_at_height(visible_divisions_mm[division])
            if not min_open_mm < plane_mm < max_open_mm:  # the lumen ends in a closure
                distance_mm = plane_mm
        distances_mm.append(float(distance_mm))

    palate_mm, tip_mm, base_mm = distances_mm
    regions = {
        AirwayRegion.RETROPALATAL.value: ArcInterval(min(palate_mm, tip_mm), tip_mm),
        AirwayRegion.RETROGLOSSAL.value: ArcInterval(tip_mm, max(tip_mm, base_mm)),
    }
    min_length_mm = topology.grid.spacing_mm[2] / 2
    return {name: extent for name, extent in regions.items() if extent.length_mm > min_length_mm}


def _find_label_gap(
    topology: LumenTopology,
    centerline: Centerline,
    lumen_extent: ArcInterval,
    upper_part_count: int,
) -> ArcInterval:
    """Return the interval between the first ``upper_part_count`` ``PHARYNX_PARTS`` and the rest.

    It has zero length where they adjoin. A slice that holds both is split by their voxel counts.
    """
    counts = topology.part_counts
    lower_counts = counts[:, upper_part_count:]
    if not topology.has_undivided_lumen:
        if not lower_counts.any():
            return ArcInterval(lumen_extent.end_mm, lumen_extent.end_mm)
        if not counts[:, :upper_part_count].any():
            return ArcInterval(lumen_extent.start_mm, lumen_extent.start_mm)

    occupied = np.flatnonzero(counts.any(axis=1))
    lower_slice_count = float(np.sum(lower_counts[occupied].sum(1) / counts[occupied].sum(1)))
    # Among the occupied slices: the lowest that has upper parts, and the highest with lower parts.
    positions = np.clip(
        [np.floor(lower_slice_count), np.ceil(lower_slice_count) - 1], 0, len(occupied) - 1
    ).astype(int)
    distances_mm = [
        centerline.get_distance_at_slice(occupied[position] - 0.5 + lower_slice_count - position)
        for position in positions
    ]
    return ArcInterval(*np.clip(distances_mm, *lumen_extent))


def _find_closures(
    segments: list[ArcInterval], extent: ArcInterval, slice_spacing_mm: float
) -> list[ArcInterval]:
    """Return the gaps between and beyond the patent ``segments``, clipped to ``extent``."""
    outer_gaps = (
        ArcInterval(extent.start_mm, segments[0].start_mm),
        ArcInterval(segments[-1].end_mm, extent.end_mm),
    )
    gaps = [gap for gap in outer_gaps if gap.start_mm < gap.end_mm]
    for upper, lower in pairwise(segments):
        # Segments that overlap in height without touching are closed for one slice.
        gap = ArcInterval(upper.end_mm, lower.start_mm)
        half_length_mm = max(gap.length_mm, slice_spacing_mm) / 2
        start_mm, end_mm = gap.center_mm - half_length_mm, gap.center_mm + half_length_mm
        if extent.end_mm - slice_spacing_mm / 2 < start_mm < extent.end_mm + VALLECULA_DEPTH_MM:
            # The lumen above this gap ends blindly, so the region's last slice counts as closed.
            start_mm = extent.end_mm - slice_spacing_mm
        gap = ArcInterval(start_mm, end_mm).intersect(extent)
        if gap.length_mm >= slice_spacing_mm / 2:
            gaps.append(gap)

    merged: list[ArcInterval] = []
    for gap in sorted(gaps):
        if merged and gap.start_mm <= merged[-1].end_mm:
            merged[-1] = ArcInterval(merged[-1].start_mm, max(gap.end_mm, merged[-1].end_mm))
        else:
            merged.append(gap)
    return merged
