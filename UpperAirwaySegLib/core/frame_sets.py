"""Sets of frames, as users give them for named ranges and for exclusion."""

import re
from collections.abc import Collection, Iterable
from numbers import Integral

import numpy as np

from ..errors import InputError
from .types import Array

#: Frame indices from 0, or text such as ``"0-99, 120"`` in which intervals include both ends.
type FrameSet = str | Collection[int]
#: The first and the last frame index of an interval.
type FrameInterval = tuple[int, int]

_INTERVAL_PATTERN = re.compile(r"\s*(\d+)\s*(?:[-\u2013]\s*(\d+)\s*)?")


def parse_frame_set(frames: FrameSet) -> list[FrameInterval]:
    """Return ``frames`` as sorted intervals that neither overlap nor adjoin.

    Raises
    ------
    InputError
        If the text is malformed, an index is negative or not an integer, an interval is reversed,
        or ``frames`` is a 2-tuple, which could mean two frames or an interval.
    """
    if isinstance(frames, str):
        intervals = [_parse_interval(text) for text in frames.split(",") if text.strip()]
    else:
        is_ambiguous = isinstance(frames, tuple) and len(frames) == 2
        if is_ambiguous or not all(map(_is_frame_index, frames)):
            raise InputError(
                'Frames must be given as range(0, 100), as a list of indices from 0, or as "0-99".'
            )
        intervals = [(int(index), int(index)) for index in frames]
    merged: list[FrameInterval] = []
    for first, last in sorted(intervals):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def _is_frame_index(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 0


def _parse_interval(text: str) -> FrameInterval:
    match = _INTERVAL_PATTERN.fullmatch(text)
    if match is None:
        raise InputError(f"{text.strip()!r} is not a frame interval. Write frames as 0-99,120.")
    first, last = int(match[1]), int(match[2] or match[1])
    if first > last:
        raise InputError(f"The frame interval {first}-{last} is reversed. Write {last}-{first}.")
    return first, last


def parse_named_ranges(entries: Iterable[str]) -> dict[str, str]:
    """Convert entries such as ``asleep=0-99`` to frame sets by name, joining repeated names."""
    frames_by_name: dict[str, list[str]] = {}
    for entry in filter(str.strip, entries):
        name, _, frames = entry.rpartition("=")
        frames_by_name.setdefault(name.strip(), []).append(frames)
    return {name: ",".join(frame_sets) for name, frame_sets in frames_by_name.items()}


def format_intervals(intervals: Iterable[FrameInterval]) -> str:
    """Return ``intervals`` as text such as ``"0-99,120"``."""
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in intervals)


def find_intervals(is_selected: Array) -> list[FrameInterval]:
    """Return each run of consecutive True values in ``is_selected`` (n,)."""
    edges = np.flatnonzero(np.diff(is_selected, prepend=False, append=False)).reshape(-1, 2)
    return [(int(start), int(stop) - 1) for start, stop in edges]


def select_frames(frames: FrameSet, frame_count: int) -> Array:
    """Return a boolean array (``frame_count``,) that is True for ``frames``.

    Raises
    ------
    InputError
        If ``frames`` is malformed or has an index of ``frame_count`` or more.
    """
    is_selected = np.zeros(frame_count, bool)
    for first, last in parse_frame_set(frames):
        if last >= frame_count:
            raise InputError(
                f"Frames {format_intervals([(first, last)])} are outside the series, "
                f"whose frames are 0 to {frame_count - 1}."
            )
        is_selected[first : last + 1] = True
    return is_selected
