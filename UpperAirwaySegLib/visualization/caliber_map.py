"""The map of a series' calibre by position and time, in the classes that all its views share."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from PIL import Image, ImageColor

from ..core.types import Array
from ..measurement.curves import NARROW_AREA_MM2, NARROW_GAP_MM
from ..measurement.dynamic_schema import DynamicMeasurements, get_frame_values
from .colors import RED

#: The class of a cell that was not measured.
UNKNOWN_CLASS = 6
#: From closed to the widest class. Darker is narrower, so the map also reads in greyscale.
CLASS_COLORS = (RED, "#f0a23c", "#1f5f8f", "#5b9bc4", "#a5cbe3", "#deecf5")
_GAP_LIMITS_MM = (NARROW_GAP_MM, 6, 9, 12)
_AREA_LIMITS_MM2 = (NARROW_AREA_MM2, 50, 100, 200)


@dataclass(frozen=True, kw_only=True)
class ClassifiedMap:
    """A calibre map in classes.

    Attributes
    ----------
    classes
        Indices (frames, positions) into ``CLASS_COLORS`` and ``labels``, or ``UNKNOWN_CLASS``.
    positions_mm
        The ascending distances (positions,) below the hard palate.
    """

    classes: Array
    positions_mm: Array
    labels: list[str]

    @classmethod
    def from_measurements(cls, measurements: DynamicMeasurements) -> "ClassifiedMap | None":
        """Classify the map in ``measurements``. Return None if there is none."""
        entry = measurements["caliber_map"]
        if entry is None:
            return None
        is_gap = measurements["mode"] == "sagittal-cine"
        limits, unit = (_GAP_LIMITS_MM, "mm") if is_gap else (_AREA_LIMITS_MM2, "mm\u00b2")
        calibers = np.array(entry["calibers"], float)
        classes = np.where(calibers == 0, 0, 1 + np.digitize(calibers, limits))
        labels = [
            "Closed",
            f"Under {limits[0]:g} {unit}",
            *(f"{low:g} to {high:g}" for low, high in pairwise(limits)),
            f"{limits[-1]:g} or more",
        ]
        return cls(
            classes=np.where(np.isnan(calibers), UNKNOWN_CLASS, classes).astype(np.uint8),
            positions_mm=np.array(entry["positions_mm"]),
            labels=labels,
        )

    @property
    def position_limits_mm(self) -> tuple[float, float]:
        """The outer edges of the first and the last position."""
        steps_mm = np.diff(self.positions_mm) if len(self.positions_mm) > 1 else np.ones(1)
        return (
            float(self.positions_mm[0] - steps_mm[0] / 2),
            float(self.positions_mm[-1] + steps_mm[-1] / 2),
        )

    def pool_frames(self, first_frames: Array) -> Array:
        """Return the narrowest class from each of the sorted ``first_frames`` up to the next.

        A closure of one frame therefore stays visible in a long series.
        """
        return np.minimum.reduceat(self.classes, first_frames, axis=0)

    def render_image(self, frame_edges: Array, size: tuple[int, int]) -> Image.Image:
        """Render time, from ``frame_edges`` (frames + 1,), across an image of ``size`` pixels."""
        width, height = size
        column_starts = np.linspace(frame_edges[0], frame_edges[-1], width, endpoint=False)
        first_frames = np.searchsorted(frame_edges, column_starts, side="right") - 1
        row_positions_mm = np.linspace(*self.position_limits_mm, 2 * height + 1)[1::2]
        rows = np.abs(row_positions_mm[:, None] - self.positions_mm).argmin(axis=1)
        image = Image.fromarray(np.ascontiguousarray(self.pool_frames(first_frames).T[rows]))
        image.putpalette(b"".join(bytes(ImageColor.getrgb(c)) for c in (*CLASS_COLORS, "#fff")))
        return image.convert("RGB")


def compute_frame_edges(measurements: DynamicMeasurements) -> tuple[Array, str]:
    """Return the start of each frame and the end of the last (n + 1,), and their axis label."""
    times_s = np.array(get_frame_values(measurements, "time_s"), float)
    if np.isnan(times_s).any() or len(times_s) == 1:
        return np.arange(len(times_s) + 1), "Frame"
    return np.append(times_s, times_s[-1] + np.median(np.diff(times_s))), "Time (s)"
