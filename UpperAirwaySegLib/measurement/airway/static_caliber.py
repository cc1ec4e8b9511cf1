"""The stored summary of an ``AreaProfile``: lengths, minimum areas, closures and their flags."""

from itertools import pairwise

import numpy as np

from ...core.anatomy import MEASURED_REGIONS, AirwayRegion, format_title
from ...core.flags import Flag, FlagCode
from ...core.types import Array
from ..schema import (
    CaliberMeasurements,
    LengthFractionEntry,
    ProfileEntry,
    ProfileMeasurements,
    SectionGeometry,
    StaticClosure,
    round_geometry,
    round_point,
)
from ..unmeasured import create_unmeasured_caliber, create_unmeasured_tenths
from .cross_section import compute_plane_axes
from .profile import INFERIOR_DIRECTION, ArcInterval, AreaProfile, ProfileSample

MEAN_AREA_STEP_COUNT = 500
DIRECTION_DECIMALS = 4
#: No area is reported further than this, plus one slice, beyond the first or the last section.
MAX_EXTRAPOLATION_MM = 2.0
#: Areas within this relative tolerance of the minimum are ties, and the middle one is reported.
AREA_TIE_TOLERANCE = 1e-4
#: A closure counts for a region if this length of it, or half of it, lies in that region. A shorter
#: overlap is within the error of its end.
MIN_CLOSURE_OVERLAP_MM = 0.5
#: A rescan can move the minimum to any section whose area is within this fraction of it.
NEAR_MINIMUM_AREA_TOLERANCE = 0.1
#: The minimum is ambiguous if a diameter of such a section differs by more than this fraction.
MAX_DIAMETER_DEVIATION = 0.15


def measure_caliber(
    profile: AreaProfile | None, region: AirwayRegion | None = None
) -> CaliberMeasurements:
    """Summarize a profile.

    Parameters
    ----------
    profile
        None if no measured region is present.
    region
        One of the ``MEASURED_REGIONS``, or None for the whole profile.

    Returns
    -------
    The length, means, minima and closures. All are None if the region is absent.
    """
    caliber = create_unmeasured_caliber()
    if profile is None:
        return caliber
    extent = profile.extent if region is None else profile.regions.get(region)
    if extent is None:
        return caliber

    closures = _clip_closures(profile, extent)
    caliber["length_mm"] = round_geometry(extent.length_mm)
    caliber["closure_length_mm"] = round_geometry(sum(closure.length_mm for closure in closures))
    caliber["closures"] = [_serialize_closure(profile, closure) for closure in closures]
    if candidates := _select_candidates(profile, profile.perpendicular, extent):
        minimum = find_narrowest_sample(candidates)
        caliber["mean_area_mm2"] = round_geometry(average_areas_mm2(profile.perpendicular, extent))
        caliber["min_area_mm2"] = round_geometry(minimum.section.area_mm2)
        caliber["min_area_level_mm"] = round_geometry(minimum.point_ras[2])
        caliber["min_area_ap_mm"] = round_geometry(minimum.section.anteroposterior_mm)
        caliber["min_area_lateral_mm"] = round_geometry(minimum.section.lateral_mm)
        caliber["min_area_point_ras"] = round_point(minimum.point_ras)
        centerline = profile.centerline
        tangent = centerline.tangents[
            np.abs(centerline.distances_mm - minimum.distance_mm).argmin()
        ]
        caliber["min_section"] = serialize_section(minimum, tangent, profile.head_to_ras)
        if profile.has_palate_level:
            offset_ras = centerline.interpolate_point(profile.extent.start_mm) - minimum.point_ras
            depth_mm = offset_ras @ profile.head_to_ras[:3, 2]
            caliber["min_area_below_palate_mm"] = round_geometry(depth_mm)
    if candidates := _select_candidates(profile, profile.axial, extent):
        minimum = find_narrowest_sample(candidates)
        caliber["mean_axial_area_mm2"] = round_geometry(average_areas_mm2(profile.axial, extent))
        caliber["is_axial_minimum_ambiguous"] = _is_minimum_ambiguous(candidates)
        caliber["min_axial_area_mm2"] = round_geometry(minimum.section.area_mm2)
        caliber["min_axial_area_level_mm"] = round_geometry(minimum.point_ras[2])
        caliber["min_axial_area_ap_mm"] = round_geometry(minimum.section.anteroposterior_mm)
        caliber["min_axial_area_lateral_mm"] = round_geometry(minimum.section.lateral_mm)
        normal = np.array(INFERIOR_DIRECTION)
        caliber["min_axial_section"] = serialize_section(minimum, normal, profile.head_to_ras)
    return caliber


def measure_tenths(profile: AreaProfile | None) -> list[LengthFractionEntry]:
    """Return the perpendicular area of ``profile`` at each of the ``LENGTH_PERCENTAGES``."""
    entries = create_unmeasured_tenths()
    if profile is None or not profile.perpendicular:
        return entries
    samples, extent = profile.perpendicular, profile.extent
    margin_mm = MAX_EXTRAPOLATION_MM + profile.slice_spacing_mm
    sampled = ArcInterval(samples[0].distance_mm - margin_mm, samples[-1].distance_mm + margin_mm)
    for entry in entries:
        distance_mm = extent.start_mm + extent.length_mm * entry["percent"] / 100
        if sampled.contains(distance_mm):
            entry["area_mm2"] = round_geometry(_interpolate_areas_mm2(samples, distance_mm))
            entry["point_ras"] = round_point(profile.centerline.interpolate_point(distance_mm))
    return entries


def serialize_section(sample: ProfileSample, normal: Array, head_to_ras: Array) -> SectionGeometry:
    """Return the plane and the diameters of ``sample`` in RAS.

    Parameters
    ----------
    sample
        A section, whose point is in RAS.
    normal
        The plane's unit normal (3,) in the head's frame, which is used if the section is closed.
    head_to_ras
        The 4 x 4 rotation of that frame.
    """
    rotation = head_to_ras[:3, :3]
    samples = sample.section.samples
    diameters = samples.locate_diameters() if samples else (np.zeros((0, 2, 3)),) * 2
    normal = samples.normal if samples else normal
    lateral_axis, posterior_axis = compute_plane_axes(normal)
    ap_segments, lateral_segments = (
        [[round_point(sample.point_ras + rotation @ end) for end in run] for run in runs]
        for runs in diameters
    )

    def serialize_direction(direction: Array) -> list[float]:
        return [round(float(value), DIRECTION_DECIMALS) + 0.0 for value in rotation @ direction]

    return {
        "point_ras": round_point(sample.point_ras),
        "normal_ras": serialize_direction(normal),
        "lateral_axis_ras": serialize_direction(lateral_axis),
        "ap_axis_ras": serialize_direction(-posterior_axis),
        "ap_segments_ras": ap_segments,
        "lateral_segments_ras": lateral_segments,
    }


def serialize_sample(sample: ProfileSample, origin_mm: float, part: str) -> ProfileEntry:
    """Return ``sample``, which lies in ``part``, with its distance from ``origin_mm``."""
    return {
        "distance_mm": round_geometry(sample.distance_mm - origin_mm),
        "level_mm": round_geometry(sample.point_ras[2]),
        "area_mm2": round_geometry(sample.section.area_mm2),
        "point_ras": round_point(sample.point_ras),
        "part": part,
    }


def average_areas_mm2(samples: list[ProfileSample], extent: ArcInterval) -> float:
    """Return the mean over ``extent`` of the area, which is linear between ``samples``."""
    edges_mm = np.linspace(*extent, MEAN_AREA_STEP_COUNT + 1)
    return float(_interpolate_areas_mm2(samples, (edges_mm[1:] + edges_mm[:-1]) / 2).mean())


def serialize_profile(profile: AreaProfile) -> ProfileMeasurements:
    """Return the samples of ``profile``, with distances from the top of its first region."""

    def find_region(sample: ProfileSample) -> str:
        started_regions = [
            name
            for name, extent in profile.regions.items()
            if extent.start_mm <= sample.distance_mm
        ]
        return started_regions[-1]

    def serialize_samples(samples: list[ProfileSample]) -> list[ProfileEntry]:
        # These are the sections among which the minimum is sought, and the closed ones.
        selected = _select_open_samples(profile, samples, profile.extent)
        selected += [sample for sample in samples if not sample.section.area_mm2]
        selected.sort(key=lambda sample: sample.distance_mm)
        return [
            serialize_sample(sample, profile.extent.start_mm, find_region(sample))
            for sample in selected
            if profile.extent.contains(sample.distance_mm)
        ]

    return {
        "perpendicular": serialize_samples(profile.perpendicular),
        "axial": serialize_samples(profile.axial),
    }


def get_profile_flags(profile: AreaProfile) -> list[Flag]:
    """Return flags where the lumen of ``profile`` is undivided, closed or ambiguous."""
    flags = []
    if "airway" in profile.regions:
        message = (
            "The airway label is undivided, so its length and minimum area cover all of it below "
            "the hard palate level, if that is set."
        )
        flags.append(Flag(FlagCode.UNDIVIDED, message, "airway"))
    for name, extent in profile.regions.items():
        structure = name if name == "airway" else MEASURED_REGIONS[AirwayRegion(name)]
        for interval in _clip_closures(profile, extent):
            closure = _serialize_closure(profile, interval)
            message = (
                f"{format_title(structure)}: closed for {closure['length_mm']:.1f} mm, from level "
                f"{closure['top_level_mm']:.1f} down to {closure['bottom_level_mm']:.1f} mm."
            )
            flags.append(Flag(FlagCode.CLOSURE, message, structure))
        if structure != "airway":
            candidates = _select_candidates(profile, profile.perpendicular, extent)
            flags += get_ambiguity_flags(candidates, structure)
    candidates = _select_candidates(profile, profile.perpendicular, profile.extent)
    return flags + get_ambiguity_flags(candidates, "airway")


def get_ambiguity_flags(samples: list[ProfileSample], structure: str) -> list[Flag]:
    """Flag ``structure`` if ``samples`` of different shapes have almost its minimum area."""
    if not _is_minimum_ambiguous(samples):
        return []
    message = (
        f"{format_title(structure)}: sections of different shapes are almost equally narrow, so "
        "the diameters at the minimum are not repeatable."
    )
    return [Flag(FlagCode.AMBIGUOUS_MINIMUM, message, structure)]


def find_narrowest_sample(samples: list[ProfileSample]) -> ProfileSample:
    """Return the smallest of one or more ``samples``, or the middle one of several."""
    areas_mm2 = np.array([sample.section.area_mm2 for sample in samples])
    tied_indices = np.flatnonzero(areas_mm2 <= areas_mm2.min() * (1 + AREA_TIE_TOLERANCE))
    return samples[int(tied_indices[len(tied_indices) // 2])]


def _is_minimum_ambiguous(samples: list[ProfileSample]) -> bool:
    if not samples:
        return False
    minimum = find_narrowest_sample(samples).section
    diameters_mm = [
        (sample.section.anteroposterior_mm, sample.section.lateral_mm)
        for sample in samples
        if sample.section.area_mm2 <= minimum.area_mm2 * (1 + NEAR_MINIMUM_AREA_TOLERANCE)
    ]
    minimum_diameters_mm = minimum.anteroposterior_mm, minimum.lateral_mm
    return not np.allclose(diameters_mm, minimum_diameters_mm, rtol=MAX_DIAMETER_DEVIATION)


def _select_candidates(
    profile: AreaProfile, samples: list[ProfileSample], extent: ArcInterval
) -> list[ProfileSample]:
    """Return the sections among which the minimum of ``extent`` is sought. A closure is alone."""
    if closures := _clip_closures(profile, extent):
        longest = max(closures, key=lambda closure: closure.length_mm)
        return [ProfileSample.create_closed(profile.centerline, longest.center_mm)]
    return _select_open_samples(profile, samples, extent)


def _interpolate_areas_mm2(samples: list[ProfileSample], distances_mm: Array | float) -> Array:
    sample_distances_mm = [sample.distance_mm for sample in samples]
    areas_mm2 = [sample.section.area_mm2 for sample in samples]
    return np.asarray(np.interp(distances_mm, sample_distances_mm, areas_mm2))


def _select_open_samples(
    profile: AreaProfile, samples: list[ProfileSample], extent: ArcInterval
) -> list[ProfileSample]:
    """Return the open sections of ``extent``, the first and the last interpolated.

    Those two lie half a slice inside its ends, on the outer slices if it covers whole slices. The
    minimum therefore changes smoothly as a level moves.
    """
    inset_mm = min(profile.slice_spacing_mm, extent.length_mm) / 2
    start_mm, end_mm = extent.start_mm + inset_mm, extent.end_mm - inset_mm
    selected = [sample for sample in samples if start_mm <= sample.distance_mm <= end_mm]
    for upper, lower in pairwise(samples):
        if upper.section.area_mm2 and lower.section.area_mm2:
            selected += [
                upper.interpolate(lower, distance_mm)
                for distance_mm in (start_mm, end_mm)
                if upper.distance_mm < distance_mm < lower.distance_mm
            ]
    selected = selected or [sample for sample in samples if extent.contains(sample.distance_mm)]
    selected.sort(key=lambda sample: sample.distance_mm)
    return [sample for sample in selected if sample.section.area_mm2]


def _clip_closures(profile: AreaProfile, extent: ArcInterval) -> list[ArcInterval]:
    overlaps = []
    for closure in profile.closures:
        overlap = closure.intersect(extent)
        if overlap.length_mm >= min(MIN_CLOSURE_OVERLAP_MM, closure.length_mm / 2):
            overlaps.append(overlap)
    return overlaps


def _serialize_closure(profile: AreaProfile, closure: ArcInterval) -> StaticClosure:
    return {
        "top_level_mm": round_geometry(profile.centerline.interpolate_point(closure.start_mm)[2]),
        "bottom_level_mm": round_geometry(profile.centerline.interpolate_point(closure.end_mm)[2]),
        "length_mm": round_geometry(closure.length_mm),
    }
