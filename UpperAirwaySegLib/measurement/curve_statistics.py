"""The statistics of one curve over a set of frames."""

import numpy as np

from ..core.frame_sets import find_intervals
from ..core.types import Array
from .curves import Caliber
from .dynamic_schema import CaliberState, CurveStatistics, DynamicClosure, MotionClass
from .schema import round_measurement

#: An interval between frames that exceeds this multiple of the median is an acquisition pause.
PAUSE_INTERVAL_FACTOR = 3.0
#: These percentiles replace the minimum and the maximum in the robust collapsibility.
ROBUST_PERCENTILES = (10, 90)
#: A site is steadily closed if it is closed for at least this fraction of the time.
MIN_STEADY_CLOSED_FRACTION = 0.9
#: An open site is moving if its robust collapsibility exceeds this.
MIN_MOVING_COLLAPSIBILITY = 0.25


def compute_curve_statistics(
    values: Array, is_selected: Array, times_s: Array | None, caliber: Caliber | None = None
) -> CurveStatistics:
    """Summarize one curve over a set of frames.

    Parameters
    ----------
    values
        The curve (frames,). NaN values are ignored.
    is_selected
        Whether each frame (frames,) is in the set.
    times_s
        The frame times (frames,), or None if unknown.
    caliber
        If the curve is a calibre, its other measurements, from which the closures are listed.

    Returns
    -------
    The statistics. One that is undefined is None.
    """
    is_valid = is_selected & np.isfinite(values)
    samples = values[is_valid]
    statistics = CurveStatistics(
        mean=None,
        min=None,
        max=None,
        coefficient_of_variation=None,
        collapsibility=None,
        median=None,
        robust_collapsibility=None,
    )
    if len(samples):
        low, median, high = np.percentile(samples, sorted([50, *ROBUST_PERCENTILES]))
        statistics["mean"] = round_measurement(samples.mean())
        statistics["min"] = round_measurement(samples.min())
        statistics["max"] = round_measurement(samples.max())
        statistics["median"] = round_measurement(median)
        if len(samples) > 1 and high > 0:
            statistics["robust_collapsibility"] = round_measurement((high - low) / high)
    if len(samples) > 1 and samples.max() > 0:
        variation = samples.std(ddof=1) / samples.mean()
        statistics["coefficient_of_variation"] = round_measurement(variation)
        statistics["collapsibility"] = round_measurement(np.ptp(samples) / samples.max())
    if caliber is not None:
        _add_closure_statistics(statistics, caliber, is_valid, times_s)
    return statistics


def _add_closure_statistics(
    statistics: CurveStatistics, caliber: Caliber, is_valid: Array, times_s: Array | None
) -> None:
    statistics["closures"] = statistics["closed_fraction"] = None
    statistics["unresolved_fraction"] = statistics["motion_class"] = None
    if not is_valid.any():
        return
    durations_s = _compute_frame_durations_s(times_s, len(is_valid))
    weights = np.nan_to_num(durations_s, nan=1.0) * is_valid
    states = caliber.classify_frames()
    is_closed = is_valid & (states == CaliberState.CLOSED)
    closed_fraction = weights[is_closed].sum() / weights.sum()
    unresolved_fraction = weights[states == CaliberState.UNRESOLVED].sum() / weights.sum()
    statistics["closures"] = [
        _describe_closure(slice(first, last + 1), caliber, times_s, durations_s)
        for first, last in find_intervals(is_closed)
    ]
    statistics["closed_fraction"] = round_measurement(closed_fraction)
    statistics["unresolved_fraction"] = round_measurement(unresolved_fraction)
    if is_valid.sum() > 1:
        motion_class = _classify_motion(closed_fraction, statistics["robust_collapsibility"])
        statistics["motion_class"] = motion_class.value


def _classify_motion(closed_fraction: float, robust_collapsibility: float | None) -> MotionClass:
    if round(closed_fraction, 6) >= MIN_STEADY_CLOSED_FRACTION:
        return MotionClass.STEADILY_CLOSED
    if closed_fraction > 0:
        return MotionClass.INTERMITTENTLY_CLOSED
    if (robust_collapsibility or 0) > MIN_MOVING_COLLAPSIBILITY:
        return MotionClass.MOVING_OPEN
    return MotionClass.STEADILY_OPEN


def _compute_frame_durations_s(times_s: Array | None, frame_count: int) -> Array:
    """Return the time until the next frame, or the median for the last frame and before a pause."""
    if times_s is None or frame_count == 1:
        return np.full(frame_count, np.nan)
    intervals_s = np.diff(times_s, append=np.inf)
    median_s = np.median(intervals_s[:-1])
    return np.where(intervals_s > PAUSE_INTERVAL_FACTOR * median_s, median_s, intervals_s)


def _describe_closure(
    frames: slice, caliber: Caliber, times_s: Array | None, durations_s: Array
) -> DynamicClosure:
    lengths_mm = caliber.curves.contact_lengths_mm
    longest_index = frames.start + np.nan_to_num(lengths_mm[frames]).argmax()
    return {
        "start_frame": frames.start,
        "frames": frames.stop - frames.start,
        "start_s": None if times_s is None else round_measurement(times_s[frames.start]),
        "duration_s": round_measurement(durations_s[frames].sum()),
        "site": caliber.site,
        "position_mm": round_measurement(caliber.curves.positions_mm[longest_index]),
        "length_mm": round_measurement(lengths_mm[longest_index]),
    }
