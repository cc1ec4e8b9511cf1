"""Animated GIFs of a series' airway, which need no display and no video codec."""

from collections.abc import Iterator
from itertools import product, starmap
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from ..core.anatomy import STRUCTURES
from ..core.enums import Mode, MovieView
from ..core.geometry import Grid, transform_points
from ..core.image import Series
from ..core.segmentation import FrameMasks, Mask, Segmentation, merge_masks
from ..core.types import Array, Box
from ..measurement.dynamic_schema import DynamicMeasurements, get_caliber_keys
from .gap_lines import (
    CONTACT_COLOR_RGB,
    SITE_COLORS_RGB,
    GapAnnotation,
    draw_gap_lines,
    get_gap_annotations,
)
from .overlays import DISPLAY_GAMMA
from .surface_rendering import shade_surface
from .view_geometry import ViewRegion

PIXEL_MM = 0.4
#: The side of the black frames of a series that has no labels.
EMPTY_FRAME_PIXELS = 160
CAPTION_LINE_PIXELS = 12
MIN_CAPTION_WIDTH_PIXELS = 140
SURFACE_MARGIN_MM = 8.0
OUTLINE_WIDTH_PIXELS = 2
#: GIF viewers slow down frames that are shorter than this.
MIN_FRAME_DURATION_MS = 20
MAX_FRAME_DURATION_MS = 2000
#: The duration if the frame times are unknown.
DEFAULT_FRAME_DURATION_MS = 100

# The palette has two ramps of this length: from black to white, then from black to the airway's
# colour. The annotations' colours follow. The frames below are arrays of indices into it.
_RAMP_LENGTH = 120
_WHITE_INDEX = _RAMP_LENGTH - 1
_AIRWAY_INDEX = 2 * _RAMP_LENGTH - 1
_RAMP_ENDS_RGB = ((255, 255, 255), STRUCTURES["airway"].color_rgb)
_RAMPS_RGB = np.linspace(0, _RAMP_ENDS_RGB, _RAMP_LENGTH, axis=1).reshape(-1, 3)
_PALETTE = np.vstack([_RAMPS_RGB, CONTACT_COLOR_RGB, *SITE_COLORS_RGB.values()]).astype(np.uint8)


def write_movie(
    path: Path,
    series: Series,
    masks: FrameMasks,
    measurements: DynamicMeasurements,
    view: MovieView,
) -> None:
    """Write an animated GIF in which each frame is captioned with its time and its calibres.

    Parameters
    ----------
    path
        The output file. Its suffix is ignored.
    series, masks, measurements
        The result. Without any labels the images are black, because only labels locate the face.
    view
        ``OVERLAY`` shows all slices of an axial cine side by side, or otherwise the sagittal slice
        with the most lumen and the measured gaps. ``SURFACE`` shows a 3D+time airway from the left
        and from anterior.
    """
    display_grid = None
    frames: Iterator[Array]
    if (lumen := merge_masks(masks)) is None:
        frames = (np.zeros((EMPTY_FRAME_PIXELS, EMPTY_FRAME_PIXELS)) for _ in masks)
    elif view == MovieView.OVERLAY:
        is_axial = Mode(measurements["mode"]) == Mode.AXIAL_CINE
        box = _get_overlay_box(series.grid, lumen)
        frames = _iter_overlay_frames(series, masks, lumen, box, is_axial=is_axial)
        display_grid = None if is_axial else _create_display_grid(series.grid.crop(box))
    else:
        frames = _iter_surface_frames(series.grid, masks, lumen)

    def create_image(frame_index: int, palette_indices: Array) -> Image.Image:
        title = str(frame_index)
        if series.times_s is not None:
            title += f"   {series.times_s[frame_index]:.2f} s"
        annotations = get_gap_annotations(measurements, frame_index)
        image = _create_captioned_image(palette_indices, title, annotations, line_count)
        if display_grid is not None:
            draw_gap_lines(image, display_grid, annotations)
        return image

    line_count = 1 + len(get_caliber_keys(measurements))
    images = starmap(create_image, enumerate(frames))
    durations_ms = _compute_frame_durations_ms(series)
    next(images).save(
        path, format="GIF", save_all=True, append_images=images, duration=durations_ms, loop=0
    )


def _compute_frame_durations_ms(series: Series) -> list[int]:
    if series.times_s is None or len(series) == 1:
        return [DEFAULT_FRAME_DURATION_MS] * len(series)
    # GIF stores hundredths of a second. Rounding the times, not the intervals, avoids drift.
    intervals_ms = np.diff(10 * np.round(100 * series.times_s))
    durations_ms = np.append(intervals_ms, intervals_ms[-1])
    return [int(ms) for ms in durations_ms.clip(MIN_FRAME_DURATION_MS, MAX_FRAME_DURATION_MS)]


def _create_captioned_image(
    palette_indices: Array, title: str, annotations: list[GapAnnotation], line_count: int
) -> Image.Image:
    """Return the frame above ``line_count`` lines of caption."""
    height, width = palette_indices.shape
    padding = (
        (0, CAPTION_LINE_PIXELS * line_count + 4),
        (0, max(MIN_CAPTION_WIDTH_PIXELS - width, 0)),
    )
    image = Image.fromarray(np.pad(palette_indices.astype(np.uint8), padding))
    image.putpalette(_PALETTE.tobytes())
    draw = ImageDraw.Draw(image)
    draw.text((4, height + 1), title, fill=_WHITE_INDEX)
    for index, annotation in enumerate(annotations, 1):
        # The default font has no superscripts.
        text = f"{annotation.name} {annotation.text}".replace("\u00b2", "2")
        color_rgb = CONTACT_COLOR_RGB if annotation.is_closed else annotation.color_rgb
        draw.text((4, height + 1 + CAPTION_LINE_PIXELS * index), text, fill=color_rgb)
    return image


def _get_overlay_box(grid: Grid, lumen: Mask) -> Box:
    """Return the box around the pharynx, which excludes the face even if ``lumen`` has the nose."""
    region = ViewRegion.from_segmentation(Segmentation(grid, {"airway": lumen}), is_series=True)
    corners_mm = list(product(*zip(region.lower_mm, region.upper_mm, strict=True)))
    return grid.get_covering_box(transform_points(region.to_ras, corners_mm))


def _create_display_grid(grid: Grid) -> Grid:
    """Return the pixels that ``_resample_for_display`` gives a sagittal slice of ``grid``."""
    _, ras_grid = grid.to_ras_order(np.broadcast_to(False, grid.shape))
    sizes = ras_grid.size_ijk[1:]
    pixel_counts = np.round(ras_grid.spacing_mm[1:] * sizes / PIXEL_MM)
    scales = sizes / pixel_counts
    pixel_to_ijk = np.eye(4)[:, [1, 2, 0, 3]] * (*-scales, 1, 1)
    pixel_to_ijk[1:3, 3] = sizes - 0.5 - scales / 2
    width, height = pixel_counts.astype(int).tolist()
    return Grid((1, height, width), ras_grid.ijk_to_ras @ pixel_to_ijk)


def _crop_lumen(mask: Mask | None, grid: Grid, box: Box) -> tuple[Array, Grid]:
    """Return the part of ``mask`` within ``box`` as a boolean array in RAS order, and its grid."""
    lumen = np.zeros(grid.shape, bool)
    if mask:
        lumen[mask.box] = mask.voxels
    return grid.crop(box).to_ras_order(lumen[box])


def _resample_for_display(pixels: Array, spacing_mm: Array, method: Image.Resampling) -> Array:
    """Resample to ``PIXEL_MM``, and flip both axes from RAS order to radiological orientation."""
    height, width = np.round(spacing_mm * pixels.shape / PIXEL_MM)
    image = Image.fromarray(pixels[::-1, ::-1].astype(np.float32))
    return np.asarray(image.resize((int(width), int(height)), method))


def _iter_overlay_frames(
    series: Series, masks: FrameMasks, union: Mask, box: Box, *, is_axial: bool
) -> Iterator[Array]:
    cropped_grid = series.grid.crop(box)
    union_voxels, ras_grid = _crop_lumen(union, series.grid, box)
    midline_index = int(np.argmax(union_voxels.sum(axis=(0, 1))))
    spacing_mm = ras_grid.spacing_mm[[1, 0] if is_axial else [2, 1]]

    def extract_plane(volume: Array) -> Array:
        return np.hstack(list(volume)) if is_axial else volume[..., midline_index]

    white_level = 0.0
    for frame_index, mask in enumerate(masks):
        lumen, _ = _crop_lumen(mask, series.grid, box)
        voxels, _ = cropped_grid.to_ras_order(series.frames[frame_index][box])
        intensities = np.nan_to_num(extract_plane(voxels))
        if not white_level:  # the first frame that is not blank sets it for all, to avoid flicker
            white_level = float(np.percentile(intensities, 99))
        intensities = _resample_for_display(intensities, spacing_mm, Image.Resampling.BICUBIC)
        brightness = (intensities / (white_level or 1)).clip(0, 1) ** DISPLAY_GAMMA
        occupancy = _resample_for_display(
            extract_plane(lumen), spacing_mm, Image.Resampling.BILINEAR
        )
        is_inside = occupancy > 0.5
        is_outline = is_inside & ~ndimage.binary_erosion(is_inside, iterations=OUTLINE_WIDTH_PIXELS)
        yield np.where(is_outline, _AIRWAY_INDEX, brightness * _WHITE_INDEX)


def _iter_surface_frames(grid: Grid, masks: FrameMasks, union: Mask) -> Iterator[Array]:
    box = grid.get_covering_box(grid.crop(union.box).corners_ras, SURFACE_MARGIN_MM)
    for mask in masks:
        lumen, ras_grid = _crop_lumen(mask, grid, box)
        left_view = _render_surface(lumen, ras_grid.spacing_mm[[2, 1, 0]])
        anterior_view = _render_surface(
            lumen[:, ::-1].swapaxes(1, 2), ras_grid.spacing_mm[[2, 0, 1]]
        )
        yield np.hstack([left_view, anterior_view])


def _render_surface(lumen: Array, spacing_mm: Array) -> Array:
    """Return the palette indices of a view, for arguments as in ``shade_surface``."""
    brightness, _ = shade_surface(lumen, spacing_mm)
    brightness = _resample_for_display(brightness, spacing_mm[:2], Image.Resampling.BICUBIC)
    silhouette = _resample_for_display(lumen.max(axis=2), spacing_mm[:2], Image.Resampling.BICUBIC)
    return np.where(silhouette > 0.5, _RAMP_LENGTH + brightness.clip(0, 1) * (_RAMP_LENGTH - 1), 0)
