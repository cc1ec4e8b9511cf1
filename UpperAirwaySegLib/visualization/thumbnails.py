"""Square previews of results: one outlined slice that excludes the face."""

import numpy as np
from PIL import Image, ImageOps

from ..core.enums import Mode
from ..core.image import Scan, Series
from ..core.segmentation import FrameMasks, Segmentation
from ..core.types import Array
from .overlays import render_overlay
from .view_geometry import ViewPlane, ViewRegion


def render_static_thumbnail(scan: Scan, segmentation: Segmentation, size: int) -> Image.Image:
    """Render the midline of ``scan`` with ``segmentation``, as an RGB square of ``size`` pixels.

    The image is black if there are no labels, because only they locate the face.
    """
    return _render_thumbnail(scan.voxels, segmentation, Mode.STATIC, size)


def render_dynamic_thumbnail(
    series: Series, masks: FrameMasks, mode: Mode, size: int
) -> Image.Image:
    """Render the frame with the most lumen.

    Parameters
    ----------
    series, masks
        The frames, and the airway in each.
    mode
        An axial cine gives an axial slice, and any other series a sagittal one.
    size
        The width and height in pixels.

    Returns
    -------
    An RGB image, which is black if no frame has any lumen.
    """
    frame_index = find_max_lumen_frame(masks)
    segmentation = Segmentation.from_masks([("airway", masks[frame_index])], series.grid)
    return _render_thumbnail(series.frames[frame_index], segmentation, mode, size)


def find_max_lumen_frame(masks: FrameMasks) -> int:
    """Return the index of the first of ``masks`` that has the most voxels."""
    return int(np.argmax([int(np.count_nonzero(mask.voxels)) if mask else 0 for mask in masks]))


def _render_thumbnail(
    voxels: Array, segmentation: Segmentation, mode: Mode, size: int
) -> Image.Image:
    if not segmentation.masks:
        return Image.new("RGB", (size, size))
    region = ViewRegion.from_segmentation(segmentation, is_series=mode != Mode.STATIC)
    plane = ViewPlane.AXIAL if mode == Mode.AXIAL_CINE else ViewPlane.SAGITTAL
    longest_side_mm = max(region.create_slice_grid(plane, 1.0).shape)
    slice_grid = region.create_slice_grid(plane, longest_side_mm / size)
    return ImageOps.pad(render_overlay(voxels, segmentation, slice_grid), (size, size))
