"""Slices of an image with the outlines of its structures."""

import numpy as np
from PIL import Image
from scipy import ndimage

from ..core.anatomy import LUMEN
from ..core.geometry import Grid
from ..core.segmentation import Segmentation
from ..core.types import Array

#: For speed, slices are sampled on pixels this many times larger, and then upsampled.
UPSAMPLING_FACTOR = 2
OUTLINE_WIDTH_PIXELS = 2.0
#: The opacity of the fill within a lumen's outline. Tissues have no fill.
LUMEN_FILL_OPACITY = 0.3
DISPLAY_GAMMA = 0.8
#: A mask is sampled this far beyond its bounding box, so that its outline is complete.
MASK_MARGIN_MM = 2.0


def render_overlay(voxels: Array, segmentation: Segmentation, slice_grid: Grid) -> Image.Image:
    """Render one slice with the structures' outlines.

    Parameters
    ----------
    voxels
        The intensities (k, j, i) on the grid of ``segmentation``.
    slice_grid
        The output's pixels, from ``ViewRegion.create_slice_grid``.

    Returns
    -------
    An RGB image.
    """
    _, height, width = slice_grid.shape
    coarse_grid = slice_grid.downsample(np.array([UPSAMPLING_FACTOR, UPSAMPLING_FACTOR, 1]))
    brightness = _apply_display_window(_sample_image(voxels, segmentation.grid, coarse_grid))
    gray_levels = 255 * _upsample(brightness)[:height, :width].clip(0, 1) ** DISPLAY_GAMMA
    image = Image.fromarray(gray_levels.astype(np.uint8)).convert("RGB")

    segments = [(structure, mask) for structure, mask in segmentation.get_segments() if mask]
    for structure, mask in sorted(
        segments, key=lambda entry: entry[0].name in LUMEN
    ):  # lumen on top
        mask_grid = segmentation.grid.crop(mask.box)
        box = coarse_grid.get_covering_box(mask_grid.corners_ras, MASK_MARGIN_MM)
        if any(extent.stop <= extent.start for extent in box):
            continue
        occupancy = _sample_mask(mask.voxels, mask_grid, coarse_grid.crop(box))
        if occupancy.any():
            fill_opacity = LUMEN_FILL_OPACITY if structure.name in LUMEN else 0
            opacity = _compute_opacity(_upsample(occupancy), fill_opacity)
            corner = (UPSAMPLING_FACTOR * box[2].start, UPSAMPLING_FACTOR * box[1].start)
            image.paste(structure.color_rgb, corner, Image.fromarray(opacity))
    return image


def _apply_display_window(intensities: Array) -> Array:
    """Scale intensities so that 0 is black and 1 is white. Non-finite values become black."""
    is_finite = np.isfinite(intensities)
    intensities = np.where(is_finite, intensities - intensities[is_finite].min(initial=0), 0)
    if not intensities.any():
        return np.asarray(intensities)
    tissue_level, peak_level = np.percentile(intensities[intensities > 0], (60, 99.5))
    # These bounds keep muscle mid-grey, however bright fat or fluid is.
    white_level = float(np.clip(peak_level, 1.7 * tissue_level, 3.5 * tissue_level))
    return np.asarray(intensities / white_level)


def _compute_voxel_coordinates(grid: Grid, slice_grid: Grid) -> Array:
    """Return the coordinates (k, j, i) in ``grid`` of each pixel, shaped (3, rows, columns)."""
    rows, columns = np.ogrid[: slice_grid.shape[1], : slice_grid.shape[2]]
    pixel_to_kji = (grid.ras_to_ijk @ slice_grid.ijk_to_ras)[2::-1]
    return np.array([axis[0] * columns + axis[1] * rows + axis[3] for axis in pixel_to_kji])


def _sample_image(voxels: Array, grid: Grid, slice_grid: Grid) -> Array:
    """Interpolate ``voxels`` linearly. Pixels outside the field of view are NaN."""
    box = grid.get_covering_box(slice_grid.corners_ras)
    cropped_grid = grid.crop(box)
    if 0 in cropped_grid.shape:
        return np.full(slice_grid.shape[1:], np.nan, np.float32)
    coordinates = _compute_voxel_coordinates(cropped_grid, slice_grid)
    shape = np.reshape(cropped_grid.shape, (3, 1, 1))
    is_inside = np.all((coordinates >= -0.5) & (coordinates + 0.5 <= shape), axis=0)
    intensities = ndimage.map_coordinates(
        voxels[box].astype(np.float32), coordinates, order=1, mode="nearest"
    )
    return np.where(is_inside, intensities, np.float32("nan"))


def _sample_mask(voxels: Array, grid: Grid, slice_grid: Grid) -> Array:
    """Interpolate boolean ``voxels`` linearly, giving each pixel's occupancy from 0 to 1."""
    coordinates = _compute_voxel_coordinates(grid, slice_grid)
    occupancy = ndimage.map_coordinates(
        voxels.view(np.uint8), coordinates, output=np.float32, order=1, mode="grid-constant"
    )
    return np.asarray(occupancy)


def _upsample(pixels: Array) -> Array:
    size = (UPSAMPLING_FACTOR * pixels.shape[1], UPSAMPLING_FACTOR * pixels.shape[0])
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC))


def _compute_opacity(occupancy: Array, fill_opacity: float) -> Array:
    """Return the uint8 opacity of an anti-aliased line just inside the 0.5 contour, and a fill."""
    row_slopes, column_slopes = np.gradient(occupancy)
    gradient = np.sqrt(row_slopes**2 + column_slopes**2)  # several times faster than hypot
    signed_distance_pixels = (occupancy - 0.5) / np.maximum(gradient, 1e-3)
    coverage = (signed_distance_pixels + 0.5).clip(0, 1)
    opacity = (OUTLINE_WIDTH_PIXELS + 0.5 - signed_distance_pixels).clip(fill_opacity, 1)
    return np.asarray(255 * coverage * opacity, np.uint8)
