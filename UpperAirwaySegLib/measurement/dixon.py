"""The signal fat fraction, from Dixon fat and water images on any grids."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from ..core.flags import Flag, FlagCode
from ..core.geometry import Grid, transform_points
from ..core.image import Scan, Series
from ..core.intensity import BACKGROUND_PERCENTILE, SAMPLE_COUNT
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..errors import InputError, Parameter, ScanError
from .schema import STORED_DECIMALS, DixonMeasurements, round_measurement
from .tongue_fat.parts import DEFAULT_ANTERIOR_RAS, compute_mean_fraction, compute_part_means

#: Below this fraction of a structure's median signal, a voxel is air or a signal void.
MIN_SIGNAL_FRACTION = 0.15
#: The result is flagged if less than this fraction of the tongue has signal in both images.
MIN_TONGUE_COVERAGE = 0.95
#: The structures whose fat fractions are measured.
DIXON_STRUCTURES = ("tongue", "other_tongue", "soft_palate", "fat_pads")
#: A higher fat fraction in the tongue suggests that the fat and water images are swapped.
MAX_TONGUE_FAT_FRACTION = 0.6
#: The result is flagged if the tongue's fraction exceeds that of the fat pads by more than this.
MAX_EXCESS_OVER_FAT_PADS = 0.05
#: An in-phase image gives fractions above this everywhere as fat, and below it everywhere as water.
IN_PHASE_LIMIT = 0.5
#: With an in-phase image as water, the fat pads' fraction is at least this.
MIN_IN_PHASE_PAD_FRACTION = 0.4
#: This percentile of the tongue's fractions is its lean muscle.
LEAN_PERCENTILE = 5

#: This percentile of an image is its purest tissue.
BRIGHT_PERCENTILE = 99.5
#: A standardized image has a background below zero by more than this fraction of that percentile.
MAX_NEGATIVE_FRACTION = 0.1
#: Each image's bright percentile is at least this fraction of the other's. T1 favours fat.
MIN_BRIGHTNESS_RATIOS = {Parameter.FAT: 0.3, Parameter.WATER: 0.1}
#: The full scale of a fraction map, as a ratio or in per cent.
FRACTION_MAP_SCALES = (1, 100)
#: A map's maximum lies between these multiples of its full scale, and the other image exceeds it.
MIN_MAP_PEAK = 0.8
MAX_MAP_PEAK = 1.1
MAX_OTHER_SIGNAL = 1.3


@dataclass(frozen=True)
class DixonImages:
    """The fat-only and water-only images of one examination, with the same intensity scale."""

    fat: Scan
    water: Scan

    @classmethod
    def create(
        cls, scan: Scan, fat: Scan | Series | None, water: Scan | Series | None
    ) -> "DixonImages | None":
        """Validate the ``fat`` and ``water`` images that accompany ``scan``.

        Returns
        -------
        The pair, or None if neither image is given.

        Raises
        ------
        InputError
            If only one is given, one is not a 3D volume that overlaps ``scan``, they are equal, or
            they are not signal magnitudes on one scale.
        """
        if fat is None and water is None:
            return None
        if fat is None or water is None:
            parameter = Parameter.FAT if fat is None else Parameter.WATER
            raise InputError(
                f"The Dixon {parameter} image is missing.",
                parameter=parameter,
                remedy="Set {parameter} too, or omit both images.",
            )
        images = cls(
            _validate_image(fat, scan, Parameter.FAT), _validate_image(water, scan, Parameter.WATER)
        )
        if np.array_equal(images.fat.voxels, images.water.voxels):
            raise InputError("The Dixon fat and water images are the same. Provide one of each.")
        _check_intensity_scales(images)
        return images

    @property
    def flags(self) -> list[Flag]:
        """The warnings from reading both images, each prefixed with its image's name."""
        return [
            replace(flag, message=f"Dixon {name} image: {flag.message}")
            for name, image in (("fat", self.fat), ("water", self.water))
            for flag in image.flags
        ]

    def compute_fat_fractions(self, points_ras: Array) -> Array:
        """Return fat / (fat + water) (n,) at one structure's ``points_ras`` (n, 3).

        A point that is outside either image, or has too little signal, gives NaN.
        """
        fat = _interpolate_signal(self.fat, points_ras)
        total = fat + _interpolate_signal(self.water, points_ras)
        has_signal = total > 0
        if has_signal.any():
            has_signal &= total > MIN_SIGNAL_FRACTION * np.median(total[has_signal])
        return np.asarray(np.clip(fat / np.where(has_signal, total, np.nan), 0, 1))


def measure_dixon(
    dixon: DixonImages, segmentation: Segmentation, anterior_ras: ArrayLike = DEFAULT_ANTERIOR_RAS
) -> tuple[DixonMeasurements | None, list[Flag]]:
    """Measure mean fat fractions over the voxels that have signal in both ``dixon`` images.

    Parameters
    ----------
    segmentation
        The masks, on any grid.
    anterior_ras
        The head's anterior direction, along which the tongue is divided.

    Returns
    -------
    The fractions, or None if the tongue has no such voxel or they are implausible; and their flags.
    """

    def compute_fractions(name: str) -> Array:
        mask = segmentation.masks.get(name)
        if mask is None:
            return np.zeros(0)
        return dixon.compute_fat_fractions(segmentation.get_points_ras(mask))

    tongue_fractions = compute_fractions("tongue")
    tongue_fraction = compute_mean_fraction(tongue_fractions)
    if tongue_fraction is None:
        message = "No Dixon fat fraction: no voxel of a tongue label has signal in both images."
        return None, [Flag(FlagCode.NO_DIXON_FAT, message, "tongue")]
    pad_fractions = compute_fractions("fat_pads")
    if problem := _find_fraction_problem(tongue_fractions, pad_fractions):
        message = (
            f"No Dixon fat fraction: {problem}. Check that the images are fat-only and water-only, "
            "are not swapped, and are aligned with the scan."
        )
        return None, [Flag(FlagCode.UNUSUAL_DIXON_FAT, message, "tongue")]

    flags = []
    coverage = float(np.isfinite(tongue_fractions).mean())
    if coverage < MIN_TONGUE_COVERAGE:
        message = f"The Dixon images have signal in only {coverage:.0%} of the tongue."
        flags.append(Flag(FlagCode.PARTIAL_DIXON_FAT, message, "tongue"))
    pad_fraction = compute_mean_fraction(pad_fractions)
    if pad_fraction is not None and tongue_fraction > pad_fraction + MAX_EXCESS_OVER_FAT_PADS:
        message = (
            f"The tongue's Dixon fat fraction of {tongue_fraction:.0%} exceeds the fat pads'. "
            "Check that fat and water are aligned with the scan."
        )
        flags.append(Flag(FlagCode.UNUSUAL_DIXON_FAT, message, "tongue"))

    tongue = segmentation.masks["tongue"]
    tongue_volume_ml = segmentation.compute_volume_ml(tongue)
    front_fraction, base_fraction = compute_part_means(
        tongue_fractions, segmentation.get_points_ras(tongue), anterior_ras
    )
    other_tongue_fraction = compute_mean_fraction(compute_fractions("other_tongue"))
    soft_palate_fraction = compute_mean_fraction(compute_fractions("soft_palate"))
    measurements = DixonMeasurements(
        tongue_fat_fraction=round(tongue_fraction, STORED_DECIMALS),
        tongue_front_fat_fraction=round_measurement(front_fraction),
        tongue_base_fat_fraction=round_measurement(base_fraction),
        tongue_fat_volume_ml=round(tongue_fraction * tongue_volume_ml, STORED_DECIMALS),
        tongue_coverage=round(coverage, STORED_DECIMALS),
        other_tongue_fat_fraction=round_measurement(other_tongue_fraction),
        soft_palate_fat_fraction=round_measurement(soft_palate_fraction),
        fat_pads_fat_fraction=round_measurement(pad_fraction),
    )
    return measurements, flags


def _find_fraction_problem(tongue_fractions: Array, pad_fractions: Array) -> str | None:
    """Return why no head has these voxel fractions (n,), or None. The tongue has finite ones."""
    tongue_fraction = float(np.nanmean(tongue_fractions))
    has_lean_part = np.nanpercentile(tongue_fractions, LEAN_PERCENTILE) <= IN_PHASE_LIMIT
    if tongue_fraction > MAX_TONGUE_FAT_FRACTION or not has_lean_part:
        return f"the tongue would be {tongue_fraction:.0%} fat"
    if not np.isfinite(pad_fractions).any():
        return None
    # The upper quartile ignores the partial volume at the pads' border.
    pad_fraction = float(np.nanpercentile(pad_fractions, 75))
    is_swapped = tongue_fraction > IN_PHASE_LIMIT > pad_fraction
    is_water_in_phase = (
        max(MIN_IN_PHASE_PAD_FRACTION, tongue_fraction + MAX_EXCESS_OVER_FAT_PADS)
        < pad_fraction
        <= IN_PHASE_LIMIT
    )
    if is_swapped or is_water_in_phase:
        return f"the fat pads would be {pad_fraction:.0%} fat, and the tongue {tongue_fraction:.0%}"
    return None


def _check_intensity_scales(images: DixonImages) -> None:
    """Raise ``ScanError`` unless ``images`` can be signal magnitudes on one scale."""
    fat = _sample_signal(images.fat, Parameter.FAT)
    water = _sample_signal(images.water, Parameter.WATER)
    for (points_ras, values), other, parameter in (
        (fat, images.water, Parameter.FAT),
        (water, images.fat, Parameter.WATER),
    ):
        other_values = _interpolate_signal(other, points_ras)
        is_shared = np.isfinite(other_values)
        if is_shared.any() and (
            problem := _find_scale_problem(values[is_shared], other_values[is_shared], parameter)
        ):
            raise _create_scale_error(problem, parameter)


def _sample_signal(image: Scan, parameter: Parameter) -> tuple[Array, Array]:
    """Return the positions (n, 3) and values (n,) of a regular sample of finite voxels.

    Raises
    ------
    ScanError
        If the values are not magnitudes.
    """
    is_sampled = np.zeros(image.voxels.shape, bool)
    step = max(int((image.voxels.size / SAMPLE_COUNT) ** (1 / 3)), 1)
    is_sampled[::step, ::step, ::step] = np.isfinite(image.voxels[::step, ::step, ::step])
    values = image.voxels[is_sampled].astype(float)
    if not (image.voxels > 0).any():
        raise _create_scale_error("has no signal", parameter)
    if len(values):
        low, high = np.percentile(values, (BACKGROUND_PERCENTILE, BRIGHT_PERCENTILE))
        if low < -MAX_NEGATIVE_FRACTION * abs(high):
            raise _create_scale_error(f"has negative values, such as {low:.3g}", parameter)
    return image.grid.get_points_ras(is_sampled), values


def _find_scale_problem(values: Array, other_values: Array, parameter: Parameter) -> str | None:
    """Return why ``values`` (n,) of image ``parameter`` are not on the scale of the other's."""
    bright, other_bright = np.percentile([values, other_values], BRIGHT_PERCENTILE, axis=1)
    # Where a tissue is pure, its image has the whole signal. Without any, nothing can be judged.
    if np.median(other_values[values >= bright]) > other_bright / 2:
        return None
    # A water-only image under 100 is plausible beside T1-weighted fat, but not the reverse.
    for full_scale in FRACTION_MAP_SCALES if parameter == Parameter.FAT else ():
        is_bounded = MIN_MAP_PEAK * full_scale <= values.max() <= MAX_MAP_PEAK * full_scale
        if is_bounded and other_bright > MAX_OTHER_SIGNAL * full_scale:
            return f"looks like a fraction map: its values end at {values.max():.3g}"
    if 0 < bright < MIN_BRIGHTNESS_RATIOS[parameter] * other_bright:
        return f"is on another scale: it reaches {bright:.3g}, and the other {other_bright:.3g}"
    return None


def _create_scale_error(problem: str, parameter: Parameter) -> ScanError:
    return ScanError(
        f"The Dixon {parameter} image {problem}.",
        parameter=parameter,
        remedy=f"Set {{parameter}} to the {parameter}-only signal image, as it was reconstructed.",
    )


def _validate_image(image: Scan | Series, scan: Scan, parameter: Parameter) -> Scan:
    if not isinstance(image, Scan):
        raise ScanError(
            f"The Dixon {parameter} image is not one 3D volume: it has {len(image)} frames.",
            parameter=parameter,
            remedy="Set {parameter} to a single volume.",
        )
    if not (
        _has_voxels_within(image.grid, scan.grid) and _has_voxels_within(scan.grid, image.grid)
    ):
        raise ScanError(
            f"The Dixon {parameter} image lies outside the scan.",
            parameter=parameter,
            remedy="Set {parameter} to an image of the same examination, with its geometry.",
        )
    return image


def _has_voxels_within(grid: Grid, other: Grid) -> bool:
    """Return whether the bounding box of ``other``, along the axes of ``grid``, intersects it."""
    return 0 not in grid.crop(grid.get_covering_box(other.corners_ras)).shape


def _interpolate_signal(image: Scan, points_ras: Array) -> Array:
    """Return the trilinear intensity (n,) at ``points_ras`` (n, 3), or NaN outside ``image``."""
    signal = np.full(len(points_ras), np.nan)
    box = image.grid.get_covering_box(points_ras)
    box_grid = image.grid.crop(box)
    if 0 not in box_grid.shape:
        is_inside = image.grid.contains(points_ras)
        points_kji = transform_points(box_grid.ras_to_ijk, points_ras[is_inside]).T[::-1]
        voxels = image.voxels[box].astype(np.float32)
        signal[is_inside] = ndimage.map_coordinates(voxels, points_kji, order=1, mode="nearest")
    return signal
