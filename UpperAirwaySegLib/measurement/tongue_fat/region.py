"""The part of a scan around the tongue, in which its fat is measured."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...core.anatomy import SOFT_TISSUES
from ...core.geometry import Grid
from ...core.image import Scan
from ...core.segmentation import Segmentation, find_bounding_box, get_enclosing_box
from ...core.types import Array, Box
from ..box_filters import dilate_mask, erode_mask, sum_windows

#: The tongue, the reference for fat, and the reference for lean muscle.
REQUIRED_STRUCTURES = ("tongue", "fat_pads", "other_tongue")
#: The region extends this far beyond them, to include the jaw, face and neck muscles.
REGION_MARGIN_MM = 15.0
#: A value that fills this fraction of one of the region's faces may be padding.
MIN_PADDING_FACE_FRACTION = 0.1
#: A structure's interior lies this deep, and at least one voxel, below its surface.
INTERIOR_DEPTH_MM = 2.0


@dataclass(frozen=True, kw_only=True)
class TongueRegion:
    """A box around the ``REQUIRED_STRUCTURES``. All arrays (k, j, i) are on ``grid``.

    Attributes
    ----------
    voxels
        The intensities as stored, or NaN where they are padding or not finite.
    padding_values
        The constants that fill blocks of the region, in ascending order.
    masks
        The voxels of each structure, including those without an intensity.
    is_noiseless
        Whether most of the reference muscle has one value, as in a phantom. Constant values are
        then no evidence of padding or clipping.
    """

    grid: Grid
    voxels: Array
    padding_values: list[float]
    masks: dict[str, Array]
    is_noiseless: bool

    @classmethod
    def extract(cls, scan: Scan, segmentation: Segmentation) -> "TongueRegion":
        """Crop ``scan`` and ``segmentation``, which has all the ``REQUIRED_STRUCTURES``."""
        box = find_region_box(segmentation)
        masks = {name: mask.to_array(box) for name, mask in segmentation.masks.items()}
        voxels = scan.voxels[box].astype(float)
        if scan.voxels.dtype.kind == "f":
            voxels[np.isinf(voxels)] = np.nan

        is_noiseless = _find_mode(voxels[masks["other_tongue"]])[1] > 0.5
        max_padding_value = np.inf
        if is_noiseless:
            # Tissue is constant too, so only a value below that of every soft tissue is padding.
            tissues = (masks[name] for name in SOFT_TISSUES if name in masks and masks[name].any())
            max_padding_value = min(_find_mode(voxels[tissue])[0] for tissue in tissues)
        faces = [np.moveaxis(voxels, axis, 0)[index] for axis in range(3) for index in (0, -1)]
        candidates = {
            value
            for value, fraction in map(_find_mode, faces)
            if fraction > MIN_PADDING_FACE_FRACTION and value < max_padding_value
        }
        padding_values = []
        for value in sorted(candidates):
            is_padding = _find_constant_blocks(voxels == value)
            if is_padding.any():
                voxels[is_padding] = np.nan
                padding_values.append(value)
        return cls(
            grid=scan.grid.crop(box),
            voxels=voxels,
            padding_values=padding_values,
            masks=masks,
            is_noiseless=is_noiseless,
        )

    @cached_property
    def has_intensity(self) -> Array:
        """Whether each of ``voxels`` (k, j, i) is a number."""
        return np.asarray(~np.isnan(self.voxels))

    def get_union(self, names: Iterable[str]) -> Array:
        """Return the voxels (k, j, i) of the structures in ``names`` that have an intensity."""
        union = np.zeros(self.grid.shape, bool)
        for name in self.masks.keys() & names:
            union |= self.masks[name]
        union &= self.has_intensity
        return union

    def get_interior(self, mask: Array) -> Array:
        """Return ``mask`` (k, j, i) without its partial-volume voxels, or all of a thin one."""
        depths = np.maximum(np.round(INTERIOR_DEPTH_MM / self.grid.spacing_mm[::-1]), 1).astype(int)
        interior = mask.copy()
        if box := find_bounding_box(mask):
            padded = np.pad(mask[box], 1)
            for radii in np.diag(depths):
                interior[box] &= erode_mask(padded, 2 * radii + 1)[1:-1, 1:-1, 1:-1]
        return interior if interior.any() else mask

    def get_window_shape(self, width_mm: float) -> Array:
        """Return the odd voxel counts (k, j, i) whose extent is nearest to ``width_mm``."""
        # The extra 1% keeps rounding in the header's spacing from changing a count.
        return np.asarray(width_mm * 1.01 / self.grid.spacing_mm[::-1] // 2 * 2 + 1, int)


def find_region_box(segmentation: Segmentation) -> Box:
    """Return the box of the region in ``segmentation``, which has the ``REQUIRED_STRUCTURES``."""
    grid = segmentation.grid
    label_box = get_enclosing_box(segmentation.masks[name] for name in REQUIRED_STRUCTURES)
    return grid.get_covering_box(grid.crop(label_box).corners_ras, REGION_MARGIN_MM)


def compute_local_means(
    values: Array,
    mask: Array,
    window_shape: Array,
    targets: Array | None = None,
    *,
    includes_center: bool = True,
) -> Array:
    """Average ``values`` (k, j, i) over the voxels of ``mask`` in a window around each target.

    Parameters
    ----------
    targets
        The voxels (k, j, i) at which to average. By default they are those of ``mask``.

    Returns
    -------
    The means (n,) in array order. They are NaN where a window has no voxel of ``mask``.
    """
    box = find_bounding_box(mask if targets is None else mask | targets)
    if box is None:
        return np.zeros(0)
    is_target = (mask if targets is None else targets)[box]
    terms = np.where(mask[box], values[box], 0.0)
    totals = sum_windows(terms, window_shape)[is_target].astype(float)
    weights = mask[box].astype(np.min_scalar_type(window_shape.prod()))
    counts = sum_windows(weights, window_shape)[is_target]
    if not includes_center:
        totals -= terms[is_target]
        counts -= weights[is_target]
    return np.asarray(np.divide(totals, counts, out=np.full(len(totals), np.nan), where=counts > 0))


def _find_mode(values: Array) -> tuple[float, float]:
    """Return the most frequent of ``values``, and the fraction of them that equal it."""
    unique_values, counts = np.unique(values, return_counts=True)
    return float(unique_values[counts.argmax()]), float(counts.max() / values.size)


def _find_constant_blocks(is_equal: Array) -> Array:
    """Return the voxels of ``is_equal`` in or next to a block of 3 x 3 x 3, with edges repeated."""
    is_center = erode_mask(np.pad(is_equal, 1, mode="edge"), (3, 3, 3))
    return np.asarray(dilate_mask(is_center, (5, 5, 5))[1:-1, 1:-1, 1:-1] & is_equal)
