"""Ordering and timing the DICOM frames that share a position.

A frame's *ordinal* is its temporal position or, failing that, its InstanceNumber or its
AcquisitionNumber.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...core.types import Array
from ...errors import ScanError
from .frames import DicomFrame

#: Times are evenly spaced if each interval differs from the median by less than this fraction.
EVEN_INTERVAL_TOLERANCE = 0.1
#: A trigger time that increases in at least this fraction of intervals, but not in all, is being
#: reset by heartbeats.
MIN_INCREASING_FRACTION = 0.75
#: No MRI frame is shorter, so a smaller interval is a counter or the time of one excitation.
MIN_FRAME_INTERVAL_S = 0.005
#: A shorter repetition time is that of one excitation, of which a frame needs many.
MAX_EXCITATION_INTERVAL_S = 0.02
#: Writers that know no frame time store one second.
DEFAULT_INTERVAL_MS = 1000.0

_DUPLICATE_FRAMES_MESSAGE = (
    "The images at one position are copies of each other, not time points. "
    "Export the series again without copies."
)
_MISSING_FRAMES_MESSAGE = "Some frames of the series are missing. Export the whole series again."

_SECONDS_PER_DAY = 86400.0
#: In order of preference.
_ACQUISITION_TIME_KEYWORDS = (
    "FrameReferenceDateTime",
    "FrameAcquisitionDateTime",
    "AcquisitionDateTime",
    "AcquisitionTime",
)
_DATE_PATTERN = r"\d{8}"
_TIME_PATTERN = r"(\d\d):?(\d\d):?(\d\d(?:\.\d+)?)"


def sort_frames_by_time(
    frames_by_slice: list[list[DicomFrame]],
) -> tuple[list[list[DicomFrame]], Array | None]:
    """Sort the frames of each slice in ``frames_by_slice`` into temporal order.

    Returns
    -------
    The sorted frames, and the seconds (t,) since each slice's first frame. The times are None if
    they are unknown, or differ between slices.

    Raises
    ------
    ScanError
        If frames are missing or duplicated, or no attribute determines their order.
    """
    for frames in frames_by_slice:
        _check_unique_instances(frames)
    frame_counts = {len(frames) for frames in frames_by_slice}
    if len(frame_counts) > 1:
        raise ScanError(
            f"The slices have from {min(frame_counts)} to {max(frame_counts)} frames, so some are "
            "missing or duplicated. Export the whole series again."
        )
    sorted_frames = []
    times_by_slice_s = []
    for frames in frames_by_slice:
        slice_frames, times_s = _sort_slice_frames(frames)
        sorted_frames.append(slice_frames)
        times_by_slice_s.append(times_s)
    if all(times_s is not None for times_s in times_by_slice_s):
        combined_times_s = _combine_slice_times_s(np.array(times_by_slice_s))
        if combined_times_s is not None and _is_frame_interval(combined_times_s, frames[0]):
            return sorted_frames, combined_times_s
    # Without times, only the temporal positions show that the slices skip different frames. With
    # times they need not agree, since some scanners count acquisition times instead of volumes.
    positions = [_get_temporal_positions(frames) for frames in sorted_frames]
    if all(map(_has_distinct_values, positions)) and np.ptp(np.diff(positions), axis=0).any():
        raise ScanError(_MISSING_FRAMES_MESSAGE)
    return sorted_frames, None


def check_distinct_frames(frames: list[DicomFrame], voxels: Array) -> None:
    """Raise ``ScanError`` if the frames of a series without times are copies.

    Parameters
    ----------
    frames
        The frames of one slice, in temporal order.
    voxels
        The series' intensities (t, k, j, i).
    """
    first_index_by_instance: dict[tuple[str, int], int] = {}
    for index, frame in enumerate(frames):
        first_index = first_index_by_instance.setdefault(_get_instance(frame), index)
        if first_index != index and np.array_equal(voxels[first_index], voxels[index]):
            raise ScanError(_DUPLICATE_FRAMES_MESSAGE)
    if all(np.array_equal(volume, voxels[0]) for volume in voxels[1:]):
        raise ScanError(_DUPLICATE_FRAMES_MESSAGE)


def _check_unique_instances(frames: list[DicomFrame]) -> None:
    """Accept a repeated SOPInstanceUID in one directory only, as a script's reused header."""
    instances = {_get_instance(frame) for frame in frames}
    if len({(_get_instance(frame), frame.path.parent) for frame in frames}) > len(instances):
        raise ScanError(
            "Images in different directories have the same SOPInstanceUID but different content, "
            "so they are altered copies, not time points. Provide one of the directories."
        )


def _get_instance(frame: DicomFrame) -> tuple[str, int]:
    return str(frame.get_value("SOPInstanceUID") or frame.path), frame.index


def _is_frame_interval(times_s: Array, frame: DicomFrame) -> bool:
    """Return whether ``times_s`` advance by frames, rather than by a counter or by excitations."""
    interval_s = float(np.median(np.diff(times_s)))
    if interval_s < MAX_EXCITATION_INTERVAL_S and _is_repetition_time(1000 * interval_s, frame):
        return False
    return interval_s >= MIN_FRAME_INTERVAL_S


def _is_repetition_time(interval_ms: float, frame: DicomFrame) -> bool:
    return math.isclose(interval_ms, frame.get_number("RepetitionTime"), rel_tol=1e-3)


def _is_stated_interval_trusted(interval_ms: float, frame: DicomFrame) -> bool:
    """Return whether a nominal ``interval_ms`` is neither a default nor the repetition time."""
    is_default = interval_ms == DEFAULT_INTERVAL_MS
    return interval_ms > 0 and not is_default and not _is_repetition_time(interval_ms, frame)


def _sort_slice_frames(frames: list[DicomFrame]) -> tuple[list[DicomFrame], Array | None]:
    """Return one slice's frames in temporal order, and their times in seconds if known."""
    temporal_positions = _get_temporal_positions(frames)
    has_temporal_positions = _has_distinct_values(temporal_positions)
    ordinals: Array | None = temporal_positions
    if not has_temporal_positions:
        numbers = [_get_numbers(frames, name) for name in ("InstanceNumber", "AcquisitionNumber")]
        ordinals = next(filter(_has_distinct_values, numbers), None)
    candidates_s = _iter_candidate_times_s(frames, ordinals, has_temporal_positions)
    for times_s in filter(_has_distinct_values, candidates_s):
        order = np.argsort(times_s)
        # Archives renumber instances, so only the temporal positions can contradict the times.
        if not has_temporal_positions or (np.diff(temporal_positions[order]) > 0).all():
            return [frames[index] for index in order], times_s[order]
    if ordinals is None and _is_one_cine_file(frames):
        return sorted(frames, key=lambda frame: frame.index), None
    if ordinals is None:
        raise ScanError(
            "Several images share a position, and have no distinct times, temporal positions or "
            "instance numbers. Export the series again without copies."
        )
    if _has_gaps(ordinals):
        raise ScanError(_MISSING_FRAMES_MESSAGE)
    return [frames[index] for index in np.argsort(ordinals)], None


def _is_one_cine_file(frames: list[DicomFrame]) -> bool:
    """Return whether ``frames`` are in one file whose Cine module stores them in temporal order."""
    has_cine_module = any(map(frames[0].get_value, ("FrameTime", "FrameTimeVector")))
    return has_cine_module and len({frame.path for frame in frames}) == 1


def _iter_candidate_times_s(
    frames: list[DicomFrame], ordinals: Array | None, has_temporal_positions: bool
) -> Iterator[Array]:
    """Yield the frames' times from each source, the most reliable first. An absent time is NaN."""
    yield _get_numbers(frames, "TemporalPositionTimeOffset")

    acquisition_times_s = [
        _parse_times_of_day_s(frames, keyword) for keyword in _ACQUISITION_TIME_KEYWORDS
    ]
    yield from filter(_has_fractional_seconds, acquisition_times_s)

    for keyword in ("TriggerTime", "NominalCardiacTriggerDelayTime"):
        trigger_times_s = _get_numbers(frames, keyword) / 1000
        if not _is_reset_by_heartbeats(trigger_times_s, ordinals, acquisition_times_s):
            yield trigger_times_s

    if len({frame.path for frame in frames}) == 1:
        yield from _iter_multiframe_times_s(frames)

    for keyword in ("TemporalResolution", "FrameTime"):
        interval_ms = frames[0].get_number(keyword)
        if ordinals is not None and _is_stated_interval_trusted(interval_ms, frames[0]):
            if has_temporal_positions:
                # Positions that never advance by one count slices, or their frames were omitted.
                if np.diff(np.sort(ordinals)).min() == 1:
                    yield ordinals * interval_ms / 1000
            elif not _has_gaps(ordinals):
                ranks = ordinals.argsort().argsort()
                yield ranks * interval_ms / 1000

    # These now count even if they have only whole seconds.
    yield from acquisition_times_s

    # ContentTime is often the time of reconstruction or export, which is not evenly spaced.
    content_times_s = _parse_times_of_day_s(frames, "ContentTime")
    order = np.argsort(content_times_s if ordinals is None else ordinals)
    if (
        len(frames) > 2
        and _has_fractional_seconds(content_times_s)
        and _is_evenly_spaced(content_times_s[order])
    ):
        yield content_times_s


def _iter_multiframe_times_s(frames: list[DicomFrame]) -> Iterator[Array]:
    """Yield the times that the Cine module of a single multi-frame file defines."""
    indices = np.array([frame.index for frame in frames])
    with suppress(IndexError, TypeError, ValueError):
        intervals_ms = np.array(frames[0].get_value("FrameTimeVector"), float)
        if any(_is_stated_interval_trusted(interval, frames[0]) for interval in intervals_ms[1:]):
            yield np.cumsum(intervals_ms)[indices] / 1000
    interval_ms = frames[0].get_number("FrameTime")
    if _is_stated_interval_trusted(interval_ms, frames[0]):
        yield indices * interval_ms / 1000


def _is_reset_by_heartbeats(
    trigger_times_s: Array, ordinals: Array | None, acquisition_times_s: list[Array]
) -> bool:
    """Return whether the trigger times restart at each heartbeat, as in real-time MRI with ECG."""
    trigger_order = np.argsort(trigger_times_s)
    if any((np.diff(times_s[trigger_order]) < 0).any() for times_s in acquisition_times_s):
        return True
    if ordinals is None or _is_evenly_spaced(trigger_times_s[trigger_order]):
        return False
    increasing_fraction = np.mean(np.diff(trigger_times_s[np.argsort(ordinals)]) > 0)
    return bool(MIN_INCREASING_FRACTION <= increasing_fraction < 1)


def _combine_slice_times_s(times_s: Array) -> Array | None:
    """Reduce ``times_s`` (slice, t) to one elapsed time per frame, or None if frame rates differ.

    Slices are acquired simultaneously, interleaved within each frame, or as consecutive cines.
    """
    interval_s = np.median(np.diff(times_s))
    elapsed_s = times_s - times_s[:, :1]
    start_delays_s = np.abs(times_s[:, 0] - times_s[0, 0])
    # A delay of more than one frame but less than one cine fits none of those orders.
    if np.any((start_delays_s > 0.999 * interval_s) & (start_delays_s < elapsed_s[:, -1].min())):
        raise ScanError(_MISSING_FRAMES_MESSAGE)
    if np.ptp(elapsed_s, axis=0).max() <= interval_s / 2:
        return np.asarray(elapsed_s.mean(axis=0).round(6))
    if not all(map(_is_evenly_spaced, times_s)):
        raise ScanError(_MISSING_FRAMES_MESSAGE)
    return None


def _get_temporal_positions(frames: list[DicomFrame]) -> Array:
    enhanced_positions = _get_numbers(frames, "TemporalPositionIndex")
    if _has_distinct_values(enhanced_positions):
        return enhanced_positions
    return _get_numbers(frames, "TemporalPositionIdentifier")


def _get_numbers(frames: list[DicomFrame], keyword: str) -> Array:
    return np.array([frame.get_number(keyword) for frame in frames])


def _parse_times_of_day_s(frames: list[DicomFrame], keyword: str) -> Array:
    """Return each frame's seconds since midnight, or NaN.

    Many scanners do not advance the date at midnight, so it is ignored. No series lasts 12 hours,
    so a time that precedes the latest by more than that belongs to the next day.
    """
    pattern = _DATE_PATTERN + _TIME_PATTERN if "Date" in keyword else _TIME_PATTERN
    matches = [re.match(pattern, str(frame.get_value(keyword))) for frame in frames]
    components = np.array([match.groups() if match else [np.nan] * 3 for match in matches], float)
    times_s: Array = components @ [3600, 60, 1]
    is_next_day = times_s < times_s.max() - _SECONDS_PER_DAY / 2
    times_s[is_next_day] += _SECONDS_PER_DAY
    return times_s


def _has_distinct_values(values: Array) -> bool:
    """Return whether all ``values`` are finite and different."""
    return bool(np.isfinite(values).all()) and len(np.unique(values)) == len(values)


def _has_gaps(ordinals: Array) -> bool:
    return bool(np.ptp(np.diff(np.sort(ordinals))))


def _has_fractional_seconds(times_s: Array) -> bool:
    return bool((times_s % 1).any())


def _is_evenly_spaced(times_s: Array) -> bool:
    intervals_s = np.diff(times_s)
    median_s = np.median(intervals_s)
    return bool(np.abs(intervals_s - median_s).max() < EVEN_INTERVAL_TOLERANCE * median_s)
