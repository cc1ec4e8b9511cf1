"""Bommineni's tongue-fat ratios, and the fat fraction estimated between lean muscle and fat."""

from dataclasses import dataclass, field
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from ...core.acquisition import Acquisition
from ...core.anatomy import LATERAL_WALLS, PHARYNX_LUMEN, STRUCTURES
from ...core.flags import Flag, FlagCode
from ...core.image import Scan
from ...core.segmentation import Mask, Segmentation, find_bounding_box
from ...core.types import Array, Box
from ..box_filters import dilate_mask, erode_mask
from ..schema import TongueFatMeasurements, round_measurement
from . import suitability
from .calibration import MAX_VOID_TO_MUSCLE_RATIO, Calibration
from .parts import DEFAULT_ANTERIOR_RAS, compute_part_means
from .region import REQUIRED_STRUCTURES, TongueRegion, compute_local_means, find_region_box

#: For V1 and V2, a voxel under this fraction of the fat pads' mean counts as zero. It is below
#: muscle in any T1 contrast, because a threshold within the tongue's range amplifies rescan errors.
DEFAULT_FAT_THRESHOLD = 0.1
#: Voids are detected in the mean over this width, so that noise is not taken for one.
VOID_WINDOW_MM = 3.0
#: Nothing is measured if less than this fraction of the tongue in view is free of voids.
MIN_SIGNAL_COVERAGE = 0.5
#: Voids in more of the tongue than this fraction bias the measures. Clean scans have under 0.005.
MAX_VOID_FRACTION = 0.02
#: Along an axis with a larger spacing, the tongue's outermost voxels have partial volume.
MAX_THIN_SPACING_MM = 2.5


@dataclass(frozen=True, kw_only=True)
class TongueFat:
    """The tongue fat of a T1-weighted scan.

    Attributes
    ----------
    v1, v2
        The tongue's mean of min(intensity / reference, 1), with the fat pads' maximum or 99th
        percentile as reference.
    estimated_fraction, estimated_fraction_front, estimated_fraction_base
        The mean of ``voxel_fractions`` in the tongue and in each part, limited to [0, 1]. A part
        without signal has None.
    fat_volume_ml
        ``estimated_fraction`` times the tongue's volume.
    fat_to_muscle
        The intensity of pure fat over that of lean muscle.
    voxel_fractions
        The unclipped fat fraction (n,) of each tongue voxel, in array order; NaN without signal.
    """

    v1: float
    v2: float
    estimated_fraction: float
    estimated_fraction_front: float | None
    estimated_fraction_base: float | None
    fat_volume_ml: float
    fat_to_muscle: float
    voxel_fractions: Array = field(repr=False)

    def get_flags(self) -> list[Flag]:
        """Return a flag if signal voids hide enough of the tongue to bias the measures."""
        void_fraction = np.isnan(self.voxel_fractions).mean()
        if void_fraction <= MAX_VOID_FRACTION:
            return []
        message = f"{void_fraction:.0%} of the tongue has no signal, which biases its fat measures."
        return [Flag(FlagCode.TONGUE_VOID, message, "tongue")]

    def to_dict(self) -> TongueFatMeasurements:
        """Return the rounded measures, without the voxels, as JSON-compatible values."""
        return {
            "v1": round_measurement(self.v1),
            "v2": round_measurement(self.v2),
            "estimated_fraction": round_measurement(self.estimated_fraction),
            "estimated_fraction_front": round_measurement(self.estimated_fraction_front),
            "estimated_fraction_base": round_measurement(self.estimated_fraction_base),
            "fat_volume_ml": round_measurement(self.fat_volume_ml),
            "fat_to_muscle": round_measurement(self.fat_to_muscle),
        }


def measure_tongue_fat(
    scan: Scan,
    segmentation: Segmentation,
    fat_threshold: float | None = None,
    anterior_ras: ArrayLike = DEFAULT_ANTERIOR_RAS,
) -> TongueFat | Flag:
    """Measure tongue fat, after removing the intensity offset and the bias field.

    Parameters
    ----------
    scan
        The image as it was read, with its ``acquisition``.
    segmentation
        The masks on its grid.
    fat_threshold
        For V1 and V2, the fraction of the fat pads' mean under which a voxel counts as zero, or
        None for ``DEFAULT_FAT_THRESHOLD``.
    anterior_ras
        The head's anterior direction.

    Returns
    -------
    The measures, or a flag that says why there are none.
    """
    anterior_ras = np.asarray(anterior_ras, float) / np.linalg.norm(np.asarray(anterior_ras))
    calibration = _calibrate(scan, segmentation, anterior_ras)
    if isinstance(calibration, Flag):
        return calibration
    region = calibration.region
    intensities = _get_tongue_intensities(calibration)
    signal = intensities[~np.isnan(intensities)]
    coverage = len(signal) / np.count_nonzero(region.get_union(["tongue"]))
    if coverage < MIN_SIGNAL_COVERAGE:
        return _create_reference_flag(f"only {coverage:.0%} of the tongue has signal")

    fat_pads = calibration.correct(region.get_union(["fat_pads"]))
    if fat_threshold is None:
        fat_threshold = DEFAULT_FAT_THRESHOLD
    thresholded = np.where(signal < fat_threshold * fat_pads.mean(), 0, signal)

    tongue = segmentation.masks["tongue"]
    voxel_fractions = calibration.unmix(intensities)
    # Only the mean is limited to [0, 1]. Clipping each voxel would turn noise into fat.
    fraction = float(np.clip(np.nanmean(voxel_fractions), 0, 1))
    front_fraction, base_fraction = compute_part_means(
        voxel_fractions, segmentation.get_points_ras(tongue), anterior_ras
    )
    return TongueFat(
        v1=float(np.minimum(thresholded / fat_pads.max(), 1).mean()),
        v2=float(np.minimum(thresholded / np.percentile(fat_pads, 99), 1).mean()),
        estimated_fraction=fraction,
        estimated_fraction_front=front_fraction,
        estimated_fraction_base=base_fraction,
        fat_volume_ml=fraction * segmentation.compute_volume_ml(tongue),
        fat_to_muscle=calibration.fat / calibration.muscle,
        voxel_fractions=voxel_fractions,
    )


def get_tongue_fat_inputs(segmentation: Segmentation) -> list[Mask | None]:
    """Return the masks of ``segmentation`` on which ``measure_tongue_fat`` depends.

    It reads the walls and the pharynx only as wholes, and only around the tongue.
    """
    if not segmentation.masks.keys() >= set(REQUIRED_STRUCTURES):
        return [segmentation.masks.get(name) for name in REQUIRED_STRUCTURES]
    groups = [LATERAL_WALLS, PHARYNX_LUMEN]
    single_names = [name for name in STRUCTURES if not any(name in group for group in groups)]
    box = find_region_box(segmentation)
    return [
        segmentation.get_cropped_union(names, box)
        for names in (*groups, *([name] for name in single_names))
    ]


def _calibrate(scan: Scan, segmentation: Segmentation, anterior_ras: Array) -> Calibration | Flag:
    """Return the intensity scale of ``scan``, or the first reason for which it is unsuitable."""
    if problem := suitability.find_sequence_problem(scan.acquisition or Acquisition()):
        return _create_contrast_flag(problem)
    if problem := suitability.find_label_problem(segmentation):
        return _create_reference_flag(problem)
    region = TongueRegion.extract(scan, segmentation)
    if problem := suitability.find_coverage_problem(region):
        return _create_reference_flag(problem)
    calibration = Calibration.estimate(region)
    if problem := suitability.find_contrast_problem(calibration):
        return _create_contrast_flag(problem)
    if problem := suitability.find_weighting_problem(scan, calibration, anterior_ras):
        return _create_contrast_flag(problem)
    if problem := suitability.find_truncation_problem(region):
        return _create_reference_flag(problem)
    return calibration


def _create_reference_flag(problem: str) -> Flag:
    return Flag(FlagCode.NO_TONGUE_FAT, f"No tongue fat: {problem}.", "tongue")


def _create_contrast_flag(problem: str) -> Flag:
    message = (
        f"No tongue fat: {problem}. "
        "It requires an unenhanced T1-weighted scan with bright, unclipped fat."
    )
    return Flag(FlagCode.NO_FAT_CONTRAST, message, "tongue")


def _get_tongue_intensities(calibration: Calibration) -> Array:
    """Return the tongue's corrected intensities (n,) in array order, with NaN in voids.

    A voxel that has partial volume, next to a void or at the end of a thick stack, takes the mean
    of its neighbours that have none.
    """
    region = calibration.region
    unit_window = np.full(3, 3)
    surroundings = dilate_mask(region.masks["tongue"], unit_window)
    box = cast(Box, find_bounding_box(surroundings))
    surroundings &= region.has_intensity
    corrected = calibration.correct(surroundings)
    tongue, surroundings = region.masks["tongue"][box], surroundings[box]
    intensities = np.full(tongue.shape, np.nan)
    intensities[surroundings] = corrected
    window_shape = region.get_window_shape(VOID_WINDOW_MM)
    # The outside is averaged separately, because the tongue's signal would hide adjacent air.
    has_signal = np.zeros(tongue.shape, bool)
    for part in (surroundings & tongue, surroundings & ~tongue):
        local_means = compute_local_means(intensities, part, window_shape)
        has_signal[part] = local_means >= MAX_VOID_TO_MUSCLE_RATIO * calibration.muscle

    is_thick = region.grid.spacing_mm[::-1] > MAX_THIN_SPACING_MM
    is_pure = erode_mask(has_signal, unit_window) & erode_mask(tongue, np.where(is_thick, 3, 1))
    neighbor_means = compute_local_means(intensities, is_pure, unit_window, tongue)
    is_kept = is_pure[tongue] | np.isnan(neighbor_means)
    values = np.where(is_kept, intensities[tongue], neighbor_means)
    return np.asarray(np.where(has_signal[tongue], values, np.nan))
