"""Frame times in seconds from a header or a sidecar. Ambiguous fields give None, never a guess."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.types import Array
from .sidecars import Sidecar

#: No MRI frame is shorter than this many milliseconds, so a smaller unitless step is in seconds.
MAX_UNITLESS_STEP_S = 5.0
#: Converters store the RF repetition time as the step. A shorter step than this is one: the
#: fastest real-time MRI of the airway has about 12 ms between frames.
MIN_STEP_S = 0.01
#: Each slice of a frame needs at least one RF excitation, which takes at least this long.
MIN_STEP_PER_SLICE_S = 0.002
#: A step below both of these limits spans one gradient echo, so it is an RF repetition time.
MAX_RF_REPETITION_TIME_S = 0.1
MAX_RF_REPETITION_TO_ECHO_RATIO = 5.0
#: Two sources state the same step if they differ by less than this fraction.
STEP_TOLERANCE = 0.02

#: What SimpleITK, nibabel and Slicer store as the step if it was never set, in any unit.
_DEFAULT_STEP = 1

_SECONDS_PER_UNIT = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "usec"), 1e-6),
    "min": 60.0,
}
#: Slicer also sorts volumes by these DICOM tags, which are in milliseconds but are not frame times.
_CONTRAST_TAGS = ("EchoTime", "RepetitionTime")


def parse_frame_times(values: Sequence[str | float], unit: str, frame_count: int) -> Array | None:
    """Convert ``values`` from ``unit`` to seconds.

    Returns
    -------
    The times, or None unless ``unit`` is a unit of time and ``values`` holds one finite, increasing
    number for each of ``frame_count`` frames.
    """
    try:
        times_s: Array = np.array(values, float) * _SECONDS_PER_UNIT[unit.strip().lower()]
    except (KeyError, OverflowError, TypeError, ValueError):
        return None
    if times_s.shape != (frame_count,) or not np.isfinite(times_s).all():
        return None
    return times_s if (np.diff(times_s) > 0).all() else None


def compute_uniform_frame_times(step: float, unit: str, shape: Sequence[int]) -> Array | None:
    """Return the times in seconds of frames (t, k, j, i) of ``shape`` that are ``step`` apart.

    Parameters
    ----------
    unit
        The unit of ``step``. If it is empty, a small step is in seconds.

    Returns
    -------
    The times, or None if ``step`` is ambiguous, a writer's default or too short for a frame.
    """
    if not unit and step < MAX_UNITLESS_STEP_S:
        unit = "s"
    step_s = step * _SECONDS_PER_UNIT.get(unit.strip().lower(), math.nan)
    if step == _DEFAULT_STEP or not _is_possible_step(step_s, shape):
        return None
    return parse_frame_times([index * step for index in range(shape[0])], unit, shape[0])


def select_frame_times(
    header_times_s: Array | None, sidecar: Sidecar, shape: Sequence[int]
) -> Array | None:
    """Return the times in seconds of two or more frames (t, k, j, i) of ``shape``.

    Parameters
    ----------
    header_times_s
        The times that the image file states, if any.
    sidecar
        The file's BIDS sidecar, which may be empty.

    Returns
    -------
    The sidecar's list of times or, failing that, the header's times or the sidecar's step. None if
    those two disagree, or are only an RF repetition time.
    """
    for key in ("VolumeTiming", "FrameTimesStart"):
        values = sidecar.get(key)
        times_s = parse_frame_times(values, "s", shape[0]) if isinstance(values, list) else None
        if times_s is not None:
            return times_s
    # For a 4D image, BIDS defines RepetitionTime as the step, but converters may store the RF one.
    step_s = _get_seconds(sidecar, "RepetitionTime")
    has_step = _is_possible_step(step_s, shape) and not _is_rf_repetition_time(step_s, sidecar)
    if header_times_s is not None:
        header_step_s = float(np.diff(header_times_s).mean())
        if not _is_rf_repetition_time(header_step_s, sidecar):
            is_same_step = math.isclose(step_s, header_step_s, rel_tol=STEP_TOLERANCE)
            return header_times_s if is_same_step or not has_step else None
    return step_s * np.arange(shape[0]) if has_step else None


def parse_sequence_frame_times(
    attributes: Mapping[str, str],
    index_values: Sequence[str],
    index_unit: str,
    trigger_times_ms: Sequence[str],
) -> Array | None:
    """Find the frame times of a Slicer sequence or multi-volume.

    Slicer indexes frames by number, in seconds by default, so such an index is ignored. It keeps
    the times of a DICOM cine in attributes.

    Parameters
    ----------
    attributes
        The node's attributes, or the key/value pairs of its NRRD file.
    index_values, index_unit
        The sequence's index.
    trigger_times_ms
        Each frame's DICOM trigger time, or an empty string.

    Returns
    -------
    The times in seconds, or None if no source is valid.
    """
    frame_count = len(trigger_times_ms)
    candidates = []
    if attributes.get("MultiVolume.FrameIdentifyingDICOMTagName") not in _CONTRAST_TAGS:
        frame_labels = attributes.get("MultiVolume.FrameLabels", "").split(",")
        label_unit = attributes.get("MultiVolume.FrameIdentifyingDICOMTagUnits", "")
        candidates.append(parse_frame_times(frame_labels, label_unit, frame_count))
    trigger_times_s = parse_frame_times(trigger_times_ms, "ms", frame_count)
    index_numbers = parse_frame_times(index_values, "s", frame_count)
    if index_numbers is not None and (np.diff(index_numbers) != _DEFAULT_STEP).any():
        candidates.append(parse_frame_times(index_values, index_unit, frame_count))
    candidates.append(trigger_times_s)
    return next((times_s for times_s in candidates if times_s is not None), None)


def _is_possible_step(step_s: float, shape: Sequence[int]) -> bool:
    slice_count = min(shape[1:])
    return max(MIN_STEP_S, MIN_STEP_PER_SLICE_S * slice_count) <= step_s < math.inf


def _is_rf_repetition_time(step_s: float, sidecar: Sidecar) -> bool:
    excitation_step_s = _get_seconds(sidecar, "RepetitionTimeExcitation")
    max_echo_step_s = MAX_RF_REPETITION_TO_ECHO_RATIO * _get_seconds(sidecar, "EchoTime")
    spans_one_echo = step_s < max_echo_step_s and step_s < MAX_RF_REPETITION_TIME_S
    return spans_one_echo or math.isclose(step_s, excitation_step_s, rel_tol=STEP_TOLERANCE)


def _get_seconds(sidecar: Sidecar, key: str) -> float:
    """Return the number under ``key``, or NaN."""
    try:
        return float(str(sidecar.get(key)))
    except ValueError:
        return math.nan
