"""The conditions under which intensity measures fat: unenhanced T1, and a sound reference.

Each ``find_*_problem`` function returns the reason for which a scan is unsuitable, or None.
"""

import math

import numpy as np

from ...core.acquisition import Acquisition
from ...core.anatomy import LUMEN, PHARYNX_LUMEN
from ...core.geometry import find_voxels_ijk, transform_points
from ...core.image import Scan
from ...core.segmentation import Segmentation
from ...core.types import Array
from ..box_filters import dilate_mask
from .calibration import Calibration
from .region import TongueRegion

#: A smaller structure counts as missing. Smaller fat pads hold too little pure fat.
MIN_VOLUMES_ML = {"tongue": 0.3, "fat_pads": 1.0, "other_tongue": 0.3}
#: In thicker slices, no voxel of the fat pads is pure fat.
MAX_SPACING_MM = 6.0
#: The fat pads are truncated if more than this area of them borders the field of view.
MAX_CUT_AREA_MM2 = 10.0

#: Longer echo times give T2 or T2* weighting.
MAX_SPIN_ECHO_TIME_MS = 40.0
MAX_GRADIENT_ECHO_TIME_MS = 11.0
#: A gradient echo with a longer repetition time has a preparation pulse, even if none is stated.
MAX_SPOILED_REPETITION_TIME_MS = 1000.0
#: A sequence is T1-weighted if saturation makes fat this many times as bright as muscle.
MIN_SATURATION_RATIO = 1.35
FAT_T1_MS = 350.0
MUSCLE_T1_MS = 1200.0

#: Partial volume lowers this ratio to about 1.4 in T1 at 2 mm. Suppressed fat gives about 1.
MIN_FAT_TO_MUSCLE_RATIO = 1.3
#: The fat pads are clipped if this fraction of their voxels, and this number, have their maximum.
MIN_CLIPPED_FRACTION = 0.01
MIN_CLIPPED_COUNT = 4
#: A clipped maximum is this many times as frequent as each of the next three lower levels.
MIN_CLIPPED_EXCESS = 3
#: Intensities within this fraction of fat's are one level, which allows for rounding.
LEVEL_WIDTH_FRACTION = 0.001

#: The box that holds the spinal canal, from the fat pads: posterior, lateral and along the spine.
CANAL_EXTENTS_MM = ((20, 52), (-9, 9), (-12, 12))
CANAL_SAMPLE_SPACING_MM = 1.5
#: Limits the upper quartile of that box, as a fraction of fat. Fluid is dark only with T1.
MAX_CANAL_TO_FAT_RATIO = 0.85
#: Mucosa is the tissue within half this width of the lumen.
MUCOSA_WINDOW_MM = 7.0
MIN_MUCOSA_VOLUME_ML = 1.0
#: Limits mucosa's upper quartile. It is about as bright as muscle only with unenhanced T1.
MAX_MUCOSA_TO_MUSCLE_RATIO = 1.6


def find_sequence_problem(acquisition: Acquisition) -> str | None:
    """Return how the stated ``acquisition`` differs from unenhanced T1 with bright fat."""
    for is_stated, description in (
        (acquisition.is_contrast_enhanced, "is contrast-enhanced"),
        (acquisition.is_fat_suppressed, "is fat-suppressed"),
        (acquisition.has_magnetization_transfer, "has magnetization transfer"),
        (acquisition.is_steady_state_free_precession, "is a steady-state free precession"),
    ):
        if is_stated:
            return f"the scan {description}"
    echo_time_ms = acquisition.echo_time_ms
    max_echo_time_ms = (
        MAX_GRADIENT_ECHO_TIME_MS if acquisition.is_gradient_echo else MAX_SPIN_ECHO_TIME_MS
    )
    if echo_time_ms is not None and echo_time_ms > max_echo_time_ms:
        return f"the echo time of {echo_time_ms:g} ms gives T2 or T2* weighting"
    saturation_ratio = _compute_saturation_ratio(acquisition)
    if saturation_ratio is not None and saturation_ratio < MIN_SATURATION_RATIO:
        return (
            f"the repetition time of {acquisition.repetition_time_ms:g} ms gives proton-density "
            "weighting at this flip angle"
        )
    return None


def _compute_saturation_ratio(acquisition: Acquisition) -> float | None:
    """Return fat's spoiled steady-state signal over muscle's, or None if that does not apply."""
    repetition_time_ms, flip_angle_deg = acquisition.repetition_time_ms, acquisition.flip_angle_deg
    if repetition_time_ms is None or acquisition.inversion_time_ms is not None:
        return None
    # A spin echo's stated angle is often that of its refocusing pulses.
    if acquisition.is_gradient_echo is False or (flip_angle_deg or 0) >= 90:
        flip_angle_deg = 90
    elif flip_angle_deg is None or repetition_time_ms > MAX_SPOILED_REPETITION_TIME_MS:
        return None

    def compute_signal(t1_ms: float) -> float:
        decay = math.exp(-repetition_time_ms / t1_ms)
        return (1 - decay) / (1 - decay * math.cos(math.radians(flip_angle_deg)))

    return compute_signal(FAT_T1_MS) / compute_signal(MUSCLE_T1_MS)


def find_label_problem(segmentation: Segmentation) -> str | None:
    """Return which required structure ``segmentation`` lacks, or that its voxels are too large."""
    for name, min_volume_ml in MIN_VOLUMES_ML.items():
        if segmentation.compute_volume_ml(segmentation.masks.get(name)) < min_volume_ml:
            return f"the {name.replace('_', ' ')} label is missing or under {min_volume_ml:g} mL"
    spacing_mm = round(float(segmentation.grid.spacing_mm.max()), 2)
    if spacing_mm > MAX_SPACING_MM:
        return f"the slices are {spacing_mm:g} mm apart, and the limit is {MAX_SPACING_MM:g} mm"
    return None


def find_coverage_problem(region: TongueRegion) -> str | None:
    """Return which required structure has too little signal in ``region``."""
    for name, min_volume_ml in MIN_VOLUMES_ML.items():
        if np.count_nonzero(region.get_union([name])) * region.grid.voxel_volume_ml < min_volume_ml:
            return f"under {min_volume_ml:g} mL of the {name.replace('_', ' ')} label has signal"
    return None


def find_truncation_problem(region: TongueRegion) -> str | None:
    """Return whether the array's edge or padding cuts the fat pads of ``region``."""
    fat_pads = np.pad(region.get_union(["fat_pads"]), 1)
    is_padding = ~region.has_intensity & (not region.is_noiseless)
    is_out_of_view = np.pad(is_padding, 1, constant_values=True)
    indices_kji = find_voxels_ijk(fat_pads)[:, ::-1]
    face_areas_mm2 = region.grid.spacing_mm.prod() / region.grid.spacing_mm[::-1]
    cut_area_mm2 = surface_area_mm2 = 0.0
    for step, face_area_mm2 in zip(np.eye(3, dtype=int), face_areas_mm2, strict=True):
        neighbors = tuple(np.concatenate([indices_kji - step, indices_kji + step]).T)
        cut_area_mm2 += is_out_of_view[neighbors].sum() * face_area_mm2
        surface_area_mm2 += np.count_nonzero(~fat_pads[neighbors]) * face_area_mm2
    # A constant on most sides of the pads is a masked image's background, which cuts nothing.
    if MAX_CUT_AREA_MM2 < cut_area_mm2 < surface_area_mm2 / 2:
        return "the fat pads, which are the reference for fat, are partly outside the scan"
    return None


def find_contrast_problem(calibration: Calibration) -> str | None:
    """Return whether fat is dark or clipped in the image of ``calibration``."""
    if not calibration.fat >= MIN_FAT_TO_MUSCLE_RATIO * calibration.muscle > 0:
        return f"the fat pads are under {MIN_FAT_TO_MUSCLE_RATIO:g} times as bright as muscle"
    region = calibration.region
    values = region.voxels[region.get_union(["fat_pads"])]
    levels = np.round((values.max() - values) / (LEVEL_WIDTH_FRACTION * calibration.fat))
    max_count, *lower_counts = np.unique(levels, return_counts=True)[1][:4]
    min_count = max(
        MIN_CLIPPED_FRACTION * len(values),
        MIN_CLIPPED_COUNT,
        MIN_CLIPPED_EXCESS * max(lower_counts, default=0),
    )
    if max_count >= min_count and not region.is_noiseless:
        return f"{max_count / len(values):.0%} of the fat pads' intensities are clipped"
    return None


def find_weighting_problem(scan: Scan, calibration: Calibration, anterior_ras: Array) -> str | None:
    """Return whether fluid or mucosa is bright in ``scan``. What is out of view is not judged.

    Parameters
    ----------
    calibration
        The scale of ``scan``, in which muscle and fat are positive.
    anterior_ras
        The head's anterior direction, as a unit vector.
    """
    acquisition = scan.acquisition or Acquisition()
    # ``find_sequence_problem`` has accepted the timing, if enough of it is stated.
    is_stated_t1 = acquisition.echo_time_ms is not None and (
        _compute_saturation_ratio(acquisition) is not None
    )
    if not is_stated_t1:
        ratio = _compute_canal_to_fat_ratio(scan, calibration, anterior_ras)
        if ratio > MAX_CANAL_TO_FAT_RATIO:
            return (
                f"the spinal canal is {ratio:.1f} times as bright as fat, as with T2, T2* or "
                "proton-density weighting"
            )
    if not (is_stated_t1 and acquisition.is_contrast_enhanced is False):
        for lumen_names in (PHARYNX_LUMEN, ("nasal_cavity",)):
            ratio = _compute_mucosa_to_muscle_ratio(calibration, lumen_names)
            if ratio > MAX_MUCOSA_TO_MUSCLE_RATIO:
                return (
                    f"the mucosa is {ratio:.1f} times as bright as muscle, as with T2 weighting or "
                    "a contrast agent"
                )
    return None


def _compute_canal_to_fat_ratio(scan: Scan, calibration: Calibration, anterior_ras: Array) -> float:
    """Return the upper quartile around the spinal canal over fat. Out of view counts as air."""
    region = calibration.region
    pads_ras = region.grid.get_points_ras(region.masks["fat_pads"])
    center_ras = pads_ras.mean(axis=0)
    offsets_ras = pads_ras - center_ras
    offsets_ras -= np.outer(offsets_ras @ anterior_ras, anterior_ras)
    lateral_ras = np.linalg.eigh(offsets_ras.T @ offsets_ras)[1][:, -1]
    # The midline is halfway between the pads, even if one is larger.
    center_ras += lateral_ras * np.percentile(offsets_ras @ lateral_ras, (5, 95)).mean()
    axes_ras = np.array([-anterior_ras, lateral_ras, np.cross(anterior_ras, lateral_ras)])
    positions_mm = [
        np.arange(start, stop + 1, CANAL_SAMPLE_SPACING_MM) for start, stop in CANAL_EXTENTS_MM
    ]
    points_ras = center_ras + np.stack(np.meshgrid(*positions_mm), -1).reshape(-1, 3) @ axes_ras

    is_in_view = scan.grid.contains(points_ras)
    indices_ijk = np.round(transform_points(scan.grid.ras_to_ijk, points_ras[is_in_view]))
    indices_ijk = indices_ijk.astype(int).clip(0, scan.grid.size_ijk - 1)
    values = scan.voxels[tuple(indices_ijk.T[::-1])].astype(float)
    values[np.isin(values, region.padding_values) | ~np.isfinite(values)] = calibration.air
    signal = np.zeros(len(points_ras))
    signal[is_in_view] = values - calibration.air
    # The field is not extrapolated to the canal. That of the pads is the nearest known gain.
    gain = calibration.bias_field.evaluate(pads_ras).mean()
    return float(np.percentile(signal, 75) / gain / calibration.fat)


def _compute_mucosa_to_muscle_ratio(
    calibration: Calibration, lumen_names: tuple[str, ...]
) -> float:
    """Return the upper quartile around a lumen over lean muscle, or zero if too little is seen."""
    region = calibration.region
    window_shape = np.maximum(region.get_window_shape(MUCOSA_WINDOW_MM), 3)
    mucosa = dilate_mask(region.get_union(lumen_names), window_shape)
    # The tongue and the soft palate are excluded because their fat is bright on T1 too.
    mucosa &= ~region.get_union((*LUMEN, "tongue", "soft_palate", "fat_pads"))
    mucosa &= region.has_intensity
    if np.count_nonzero(mucosa) * region.grid.voxel_volume_ml < MIN_MUCOSA_VOLUME_ML:
        return 0.0
    return float(np.percentile(calibration.correct(mucosa), 75) / calibration.muscle)
