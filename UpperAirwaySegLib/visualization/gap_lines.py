"""The measured gaps of one frame, as lines on its image."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from ..core.geometry import Grid, transform_points
from ..core.types import Array
from ..measurement.airway.dynamic_sites import Site
from ..measurement.dynamic_schema import (
    CaliberState,
    DynamicMeasurements,
    get_caliber_keys,
    get_state_key,
)
from ..measurement.rows import get_unit

type ColorRgb = tuple[int, int, int]

#: They differ from the airway's outline, which is blue, and from a contact.
SITE_COLORS_RGB: dict[str, ColorRgb] = {
    Site.RETROPALATAL: (255, 214, 10),
    Site.RETROGLOSSAL: (90, 235, 120),
    Site.EPIGLOTTIC: (255, 150, 240),
}
CONTACT_COLOR_RGB = (255, 60, 60)
SLICE_COLOR_RGB = (255, 255, 255)
LINE_WIDTH_MM = 0.8
#: The half length of the tick at each end of a gap, which keeps a very narrow one visible.
TICK_HALF_LENGTH_MM = 1.5


@dataclass(frozen=True, kw_only=True)
class GapAnnotation:
    """One calibre in one frame.

    Attributes
    ----------
    name, text
        Its site or slice, and its value or state, as display text.
    line_ras
        The ends (2, 3) of the gap or, if ``is_closed``, of the contact; None if they are unknown.
    """

    name: str
    text: str
    color_rgb: ColorRgb
    is_closed: bool
    line_ras: Array | None


def get_gap_annotations(measurements: DynamicMeasurements, frame_index: int) -> list[GapAnnotation]:
    """Return the calibres that ``measurements`` has for the frame ``frame_index``."""
    frame, annotations = measurements["frames"][frame_index], []
    slice_keys = [entry["curve"] for entry in measurements.get("slices", [])]
    site_keys = {key.partition("_")[0]: key for key in get_caliber_keys(measurements)}
    keys_by_name = {f"slice {index}": key for index, key in enumerate(slice_keys)} or {
        site.value: site_keys[site] for site in Site if site in site_keys
    }
    for name, key in keys_by_name.items():
        if frame[key] is None:
            continue
        state = frame.get(get_state_key(key))
        text = f"{frame[key]:.1f} {get_unit(key)}"
        if state in (CaliberState.CLOSED, CaliberState.UNRESOLVED):
            text = str(state)
        lines = measurements["gap_lines_ras"].get(key)
        line = lines[frame_index] if lines else None
        annotations.append(
            GapAnnotation(
                name=name,
                text=text,
                color_rgb=SITE_COLORS_RGB.get(name, SLICE_COLOR_RGB),
                is_closed=frame[key] == 0,
                line_ras=np.array(line) if line else None,
            )
        )
    return annotations


def draw_gap_lines(image: Image.Image, grid: Grid, annotations: list[GapAnnotation]) -> None:
    """Draw ``annotations`` on ``image``, whose columns and rows are the i and j of ``grid``."""
    draw, pixel_mm = ImageDraw.Draw(image), grid.spacing_mm[0]
    width = round(LINE_WIDTH_MM / pixel_mm)
    for annotation in annotations:
        if annotation.line_ras is None:
            continue
        ends = transform_points(grid.ras_to_ijk, annotation.line_ras)[:, :2]
        if annotation.is_closed:
            draw.line(ends.round().ravel().tolist(), CONTACT_COLOR_RGB, 2 * width)
            continue
        column_step, row_step = ends[1] - ends[0]
        angle = np.arctan2(row_step, column_step)
        tick = TICK_HALF_LENGTH_MM / pixel_mm * np.array([-np.sin(angle), np.cos(angle)])
        draw.line(ends.round().ravel().tolist(), annotation.color_rgb, width)
        for end in ends:
            points = np.array([end - tick, end + tick])
            draw.line(points.round().ravel().tolist(), annotation.color_rgb, max(1, width - 1))
