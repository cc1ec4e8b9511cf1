"""Checks on an image's intensities, and their normalization to a numerically safe range."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import ScanError
from .image import Frames, Scan
from .types import Array

#: Intensity statistics are estimated from about this many voxels.
SAMPLE_COUNT = 50_000
#: An image has an offset if its low percentile exceeds this fraction of its high percentile.
MIN_OFFSET_FRACTION = 0.01
#: Ringing makes a few voxels negative. Standardization makes more than this percentage negative.
BACKGROUND_PERCENTILE = 5
#: Outliers are clipped this many times the robust range beyond that range.
OUTLIER_RANGE_FACTOR = 2.0
#: Adjacent voxels, thresholded at the median, correlate less than this only in pure noise.
MIN_NEIGHBOR_CORRELATION = 0.05


def check_not_ct(voxels: Array) -> None:
    """Raise ``ScanError`` if ``voxels`` (k, j, i) are Hounsfield units, signed or plus 1024."""
    values = _sample_finite_values(voxels)

    def count_between(low: float, high: float) -> int:
        return int(np.count_nonzero((values > low) & (values < high)))

    has_air_peak = count_between(-1100, -900) > 0.01 * values.size
    is_signed_ct = has_air_peak and count_between(-120, 120) > 0.4 * count_between(-500, np.inf)
    # A narrow muscle peak with fat just below it, a wide spread of bone above, and little else.
    body_count = count_between(200, np.inf)
    fat_and_bone_bands = ((880, 980), (1400, 1800), (1800, 3100))
    is_offset_ct = (
        count_between(1020, 1110) > 0.3 * body_count
        and count_between(200, 860) < 0.19 * body_count
        and all(count_between(*band) > 0.02 * body_count for band in fat_and_bone_bands)
        and len(np.unique(values)) > 50  # a coarsely quantized MRI has narrow peaks too
    )
    if is_signed_ct or is_offset_ct:
        raise ScanError(
            "The image looks like a CT: its values are Hounsfield units. Provide an MRI."
        )


def check_not_noise(voxels: Array) -> None:
    """Raise ``ScanError`` if adjacent ``voxels`` (k, j, i) are uncorrelated."""
    rows = np.moveaxis(voxels, int(np.argmax(voxels.shape)), 0)
    values = _sample_finite_values(voxels)
    median = np.median(values) if values.size else 0
    step = _get_sampling_step(voxels)
    is_bright = rows[:-1][::step, ::step, ::step].ravel() > median
    is_neighbor_bright = rows[1:][::step, ::step, ::step].ravel() > median
    if not is_bright.size:
        return
    has_variation = 0.1 < is_bright.mean() < 0.9 and 0.1 < is_neighbor_bright.mean() < 0.9
    if not has_variation:
        return
    if abs(np.corrcoef(is_bright, is_neighbor_bright)[0, 1]) < MIN_NEIGHBOR_CORRELATION:
        raise ScanError(
            "No upper airway was found: the image contains only noise. "
            "Provide an MRI that shows the pharynx."
        )


@dataclass(frozen=True)
class IntensityRange:
    """The 0.1st and 99.9th percentiles of an image's finite intensities."""

    low: float
    high: float

    @classmethod
    def estimate(cls, voxels: Array) -> "IntensityRange":
        """Estimate the range from a regular sample of ``voxels`` (k, j, i)."""
        values = _sample_finite_values(voxels)
        if not values.size:
            return cls(0, 0)
        return cls(*np.percentile(values, [0.1, 99.9]).tolist())

    @property
    def offset(self) -> float:
        """The positive constant that was added to the image, or zero."""
        return self.low if self.high > self.low > MIN_OFFSET_FRACTION * self.high else 0.0

    @property
    def scale(self) -> float:
        """The divisor that keeps float32 sums from overflowing or underflowing; usually 1."""
        span = self.high - self.low
        return 1.0 if span == 0 or 1e-12 < span < 1e12 else span

    @property
    def needs_rescaling(self) -> bool:
        """Whether the image has an offset or an extreme scale."""
        return (self.offset, self.scale) != (0, 1)

    def normalize(self, voxels: Array) -> Array:
        """Return ``voxels`` as finite float32, without offset, extreme scale or outliers."""
        margin = OUTLIER_RANGE_FACTOR * (self.high - self.low)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.needs_rescaling:
                voxels = (voxels.astype(float) - self.offset) / self.scale
            values = voxels.astype(np.float32)
            if voxels.dtype.kind == "f":
                values[~np.isfinite(values)] = 0
            limits = (np.array([self.low - margin, self.high + margin]) - self.offset) / self.scale
            np.clip(values, *limits.astype(np.float32), out=values)
        return values


def normalize_scan(scan: Scan) -> Scan:
    """Return ``scan`` with intensities that are safe for the networks' float32 arithmetic.

    A scan that is already safe is not copied, because inference converts it block by block.
    """
    intensity_range = IntensityRange.estimate(scan.to_ras_order().voxels)
    if not intensity_range.needs_rescaling and scan.voxels.dtype != np.float64:
        return scan
    return replace(scan, voxels=intensity_range.normalize(scan.voxels))


class NormalizedFrames:
    """``Frames`` that are all normalized by one ``IntensityRange`` as they are read."""

    def __init__(self, frames: Frames) -> None:
        self._frames = frames
        indices = np.unique(np.linspace(0, len(frames) - 1, 7).astype(int)).tolist()
        ranges = [IntensityRange.estimate(frames[index]) for index in indices]
        # The widest range is used, because any number of frames may be blank.
        self._range = max(ranges, key=lambda candidate: candidate.high - candidate.low)

    def __len__(self) -> int:
        return len(self._frames)

    def __getitem__(self, frame_index: int, /) -> Array:
        return self._range.normalize(self._frames[frame_index])


def _get_sampling_step(voxels: Array) -> int:
    long_axis_count = max(sum(size > 9 for size in voxels.shape), 1)
    return max(int((voxels.size / SAMPLE_COUNT) ** (1 / long_axis_count)), 1)


def _sample_finite_values(voxels: Array) -> Array:
    step = _get_sampling_step(voxels)
    values = voxels[::step, ::step, ::step].astype(float)
    return np.asarray(values[np.isfinite(values)])
