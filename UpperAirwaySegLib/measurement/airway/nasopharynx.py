"""The cross-sections of the nasopharynx, from the choanae to the hard palate level.

The air turns by a right angle there, and axial sections shrink to nothing under the roof. The
sections therefore form a fan about a lateral hinge in the palate, from coronal at the choanae to
axial at the hard palate level. Each one separates the nose from the rest of the pharynx.

Coordinates are in the head's frame unless their name ends in ``_ras``.
"""

from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
from scipy import ndimage

from ...core.anatomy import PHARYNX_LUMEN, AirwayRegion
from ...core.flags import Flag, FlagCode
from ...core.geometry import Grid, transform_points
from ...core.segmentation import Mask, Segmentation, merge_masks
from ...core.types import Array
from ..box_filters import dilate_mask
from ..sampling import compute_voxel_extent_mm, sample_occupancy, sample_points_ras
from ..schema import NasopharynxMeasurements, round_geometry
from ..unmeasured import create_unmeasured_nasopharynx
from .cross_section import CrossSection, SectionSamples, compute_plane_axes
from .lumen_topology import FULL_CONNECTIVITY
from .profile import INFERIOR_DIRECTION, ArcInterval, ProfileSample
from .static_caliber import (
    average_areas_mm2,
    find_narrowest_sample,
    get_ambiguity_flags,
    serialize_sample,
    serialize_section,
)

#: The fan has a section every 5 degrees, and parallel sections are at most this far apart.
FAN_SECTION_COUNT = 19
MAX_SECTION_SPACING_MM = 1.5
SAMPLE_STEP_MM = 0.5
#: A section covers this many of the nasopharynx's voxels, with a margin of one voxel plus this.
EXTENT_SAMPLE_COUNT = 2000
SECTION_MARGIN_MM = 1.0
#: Nasal cavity within this distance of the nasopharynx's bounding box is its inlet, even across a
#: gap, which is then a closure.
MAX_INLET_GAP_MM = 15.0
#: The hinge lies at least this far anterior to the lumen at the hard palate level.
MIN_HINGE_CLEARANCE_MM = 1.0
#: Without a nasal cavity, a flat top is the inlet: its layer of voxels has this fraction of the
#: mean area of the next two.
MIN_FLAT_TOP_FRACTION = 0.9
#: The labels' top is not flat, but may seem so, if they have fewer layers than this.
MIN_FLAT_TOP_LAYER_COUNT = 4


class SectionPlane(NamedTuple):
    """A section's ``origin`` (3,) and unit ``normal`` (3,), which points towards the larynx."""

    origin: Array
    normal: Array


def measure_nasopharynx(
    segmentation: Segmentation, head_to_ras: Array
) -> tuple[NasopharynxMeasurements, list[Flag]]:
    """Measure the nasopharynx's profile and its minimum.

    Parameters
    ----------
    segmentation
        The labels, which have a nasopharynx.
    head_to_ras
        The 4 x 4 rotation that orients the sections.

    Returns
    -------
    The measurements, and flags for a closure or an ambiguous minimum. Nothing is measured if the
    labels do not show where air enters.
    """
    mask = segmentation.masks["nasopharynx"]
    grid = segmentation.grid.transform(head_to_ras.T)
    box = grid.get_covering_box(grid.crop(mask.box).corners_ras, MAX_INLET_GAP_MM)
    nasal_mask = segmentation.get_cropped_union(["nasal_cavity"], box)
    lower_mask = segmentation.get_cropped_union(set(PHARYNX_LUMEN) - {"nasopharynx"}, box)
    planes = create_section_planes(mask, nasal_mask, lower_mask, grid)
    if not planes:
        return create_unmeasured_nasopharynx(), []
    lumen = cast(Mask, merge_masks([mask, nasal_mask, lower_mask]))
    points = sample_points_ras(mask, grid, EXTENT_SAMPLE_COUNT)
    sections = [_measure_section(lumen, grid, plane, points) for plane in planes]
    if not any(section.area_mm2 for section in sections):
        return create_unmeasured_nasopharynx(), []
    samples = _create_samples(sections, head_to_ras)

    minimum = find_narrowest_sample(samples)
    index = next(index for index, sample in enumerate(samples) if sample is minimum)
    flags = []
    if not (minimum.section.area_mm2 and _is_patent(lumen, mask, nasal_mask, lower_mask)):
        closed_section = CrossSection(center_ras=minimum.section.center_ras)
        samples[index] = minimum = replace(minimum, section=closed_section)
        message = "Nasopharynx: no air connects the nasal cavity to the hard palate level."
        flags.append(Flag(FlagCode.CLOSURE, message, "nasopharynx"))
    flags += get_ambiguity_flags(samples, "nasopharynx")
    extent = ArcInterval(0.0, samples[-1].distance_mm)
    part = AirwayRegion.NASOPHARYNGEAL.value
    measurements = NasopharynxMeasurements(
        length_mm=round_geometry(extent.length_mm),
        mean_area_mm2=round_geometry(average_areas_mm2(samples, extent)),
        min_area_mm2=round_geometry(minimum.section.area_mm2),
        min_area_ap_mm=round_geometry(minimum.section.anteroposterior_mm),
        min_area_lateral_mm=round_geometry(minimum.section.lateral_mm),
        min_section=serialize_section(minimum, planes[index].normal, head_to_ras),
        profile=[serialize_sample(sample, extent.end_mm, part) for sample in samples],
    )
    return measurements, flags


def create_section_planes(
    mask: Mask, nasal_mask: Mask | None, lower_mask: Mask | None, grid: Grid
) -> list[SectionPlane]:
    """Return the sections' planes from the inlet to the outlet, or none without an inlet."""
    points = _get_points(mask, grid)
    layer_mm = compute_voxel_extent_mm(grid, 2)
    if outlet := _find_interface(mask, lower_mask, grid):
        outlet_points, outlet_mm = outlet[0], _get_interface_center(outlet)[2]
    else:
        outlet_points = points[points[:, 2] < points[:, 2].min() + 0.999 * layer_mm]
        outlet_mm = outlet_points[:, 2].max()

    if nasal_mask is None:
        depths = ((points[:, 2].max() - points[:, 2]) / (0.999 * layer_mm)).astype(int)
        counts = np.bincount(depths)
        if len(counts) < MIN_FLAT_TOP_LAYER_COUNT:
            return []
        if counts[0] < MIN_FLAT_TOP_FRACTION * counts[1:3].mean():
            return []
        return _create_parallel_planes(points, points[depths == 0, 2].min(), outlet_mm)
    if inlet := _find_interface(mask, nasal_mask, grid):
        inlet_center = _get_interface_center(inlet)
    else:
        nasal_points = _get_points(nasal_mask, grid)
        gaps_mm = np.linalg.norm(nasal_points - points.mean(axis=0), axis=1)
        inlet_center = nasal_points[gaps_mm.argmin()]
    if inlet_center[2] <= outlet_mm:
        return []
    # An inlet that is above the outlet's centre, rather than in front, makes a straight airway.
    outlet_center, outlet_front_mm = outlet_points.mean(axis=0), outlet_points[:, 1].max()
    if inlet_center[1] < (outlet_center[1] + outlet_front_mm) / 2:
        return _create_parallel_planes(points, inlet_center[2], outlet_mm)

    clearance_mm = MIN_HINGE_CLEARANCE_MM + compute_voxel_extent_mm(grid, 1) / 2
    hinge_mm = max(inlet_center[1], outlet_front_mm + clearance_mm)
    hinge = np.array([points[:, 0].mean(), hinge_mm, outlet_mm])
    inlet_angle = np.arctan2(inlet_center[2] - outlet_mm, hinge_mm - inlet_center[1])
    return [
        SectionPlane(hinge, np.array([0, -np.sin(angle), -np.cos(angle)]))
        for angle in np.linspace(inlet_angle, 0, FAN_SECTION_COUNT)
    ]


def _create_parallel_planes(points: Array, top_mm: float, bottom_mm: float) -> list[SectionPlane]:
    """Return axial planes whose origins are anterior to all of ``points`` (n, 3)."""
    section_count = 2 + int(abs(top_mm - bottom_mm) / MAX_SECTION_SPACING_MM)
    front_mm = points[:, 1].max() + MAX_INLET_GAP_MM
    return [
        SectionPlane(
            np.array([points[:, 0].mean(), front_mm, height_mm]), np.array(INFERIOR_DIRECTION)
        )
        for height_mm in np.linspace(top_mm, bottom_mm, section_count)
    ]


def _get_points(mask: Mask, grid: Grid) -> Array:
    return grid.crop(mask.box).get_points_ras(mask.voxels)


def _find_interface(mask: Mask, other: Mask | None, grid: Grid) -> tuple[Array, Array] | None:
    """Return the voxel centres (n, 3) of each mask that touch the other, or None if none does."""
    if other is None:
        return None
    box = tuple(slice(extent.start - 1, extent.stop + 1) for extent in mask.box)
    voxels, other_voxels = mask.to_array(box), other.to_array(box)
    is_touching = voxels & dilate_mask(other_voxels, (3, 3, 3))
    if not is_touching.any():
        return None
    box_grid = grid.crop(box)
    is_touched = other_voxels & dilate_mask(is_touching, (3, 3, 3))
    return box_grid.get_points_ras(is_touching), box_grid.get_points_ras(is_touched)


def _get_interface_center(interface: tuple[Array, Array]) -> Array:
    return np.asarray((interface[0].mean(axis=0) + interface[1].mean(axis=0)) / 2)


def _measure_section(lumen: Mask, grid: Grid, plane: SectionPlane, points: Array) -> CrossSection:
    """Measure ``lumen`` around ``points`` (n, 3), in the half of ``plane`` behind its origin."""
    axes = np.array(compute_plane_axes(plane.normal))
    offsets_mm = axes @ (points - plane.origin).T
    margin_mm = grid.spacing_mm.max() + SECTION_MARGIN_MM
    starts_mm = np.maximum(offsets_mm.min(axis=1) - margin_mm, (-np.inf, 0))
    stops_mm = np.maximum(offsets_mm.max(axis=1), starts_mm) + margin_mm
    lateral_mm, radial_mm = (
        SAMPLE_STEP_MM * (np.arange(start_mm // SAMPLE_STEP_MM, stop_mm / SAMPLE_STEP_MM) + 0.5)
        for start_mm, stop_mm in zip(starts_mm, stops_mm, strict=True)
    )
    lattice = plane.origin + np.stack(np.meshgrid(lateral_mm, radial_mm), axis=-1) @ axes
    samples = SectionSamples(
        normal=plane.normal,
        lateral_mm=lateral_mm,
        anteroposterior_mm=radial_mm,
        step_mm=SAMPLE_STEP_MM,
        occupancy=sample_occupancy(lumen, grid, lattice),
    )
    section = samples.summarize(plane.origin)
    if not section.area_mm2:
        return section
    # The profile's point is the centroid, so the samples' origin moves there.
    shifts_mm = axes @ (section.center_ras - plane.origin)
    centered = replace(
        samples, lateral_mm=lateral_mm - shifts_mm[0], anteroposterior_mm=radial_mm - shifts_mm[1]
    )
    return replace(section, samples=centered)


def _create_samples(sections: list[CrossSection], head_to_ras: Array) -> list[ProfileSample]:
    """Return ``sections`` along the line through their centroids, straight across closed ones."""
    open_indices = [index for index, section in enumerate(sections) if section.area_mm2]
    open_centers = np.array([sections[index].center_ras for index in open_indices])
    centers = np.column_stack(
        [np.interp(range(len(sections)), open_indices, column) for column in open_centers.T]
    )
    # A lateral shift between the two choanae is no progress along the airway.
    steps_mm = np.linalg.norm(np.diff(centers[:, 1:], axis=0), axis=1)
    distances_mm = np.concatenate([[0], np.cumsum(steps_mm)])
    points_ras = transform_points(head_to_ras, centers)
    return list(map(ProfileSample, distances_mm.tolist(), points_ras, sections))


def _is_patent(lumen: Mask, mask: Mask, nasal_mask: Mask | None, lower_mask: Mask | None) -> bool:
    """Return whether ``lumen`` connects the nasal cavity to the lowest part of ``mask``."""
    labels, component_count = ndimage.label(lumen.voxels, FULL_CONNECTIVITY)
    if component_count == 1 or nasal_mask is None:
        return True

    def find_components(other: Mask | None) -> set[int]:
        return set(np.unique(labels[other.to_array(lumen.box)]).tolist()) if other else set()

    components = find_components(mask)
    # Without an outlet, a closure lies below the hard palate, and belongs to that region.
    outlet_components = components & find_components(lower_mask) or components
    return not outlet_components.isdisjoint(find_components(nasal_mask))
