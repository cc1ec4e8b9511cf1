"""The frames of a sagittal cine or a 3D+time series as arrays, and the geometry of their rows.

Arrays are indexed (frame, row, anterior, right). A row is one of the most nearly axial slices, or a
cine's pixel row. Row indices increase superiorly, and cover the whole image.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...core.anatomy import Boundary
from ...core.enums import Mode
from ...core.frame_detail import FRACTION_SCALE, FrameDetail
from ...core.geometry import transform_points
from ...core.levels import Plane
from ...core.prediction import DynamicPrediction
from ...core.segmentation import FrameMasks, Mask, get_enclosing_box
from ...core.types import Array, Box
from .centerline import smooth_centers

#: Air passes through a voxel that has at least this air fraction, or that is labelled as lumen.
MIN_AIR_FRACTION = 0.15
MIN_AIR_VALUE = round(MIN_AIR_FRACTION * FRACTION_SCALE)
MAX_BATCH_VOXELS = 8_000_000
#: The centreline is extended by this many rows, to cross a level that is out of view.
EXTRAPOLATED_ROW_COUNT = 10_000


@dataclass(frozen=True, kw_only=True)
class FrameBatch:
    """Consecutive frames. A sagittal cine's last axis has length 1.

    Attributes
    ----------
    frames
        Their indices in the series.
    air
        The air fractions, as uint8 multiples of ``1 / FRACTION_SCALE``.
    soft_palate, epiglottis
        Boolean masks.
    """

    frames: slice
    air: Array
    soft_palate: Array
    epiglottis: Array


class LumenFrames:
    """The untrimmed lumen and the tissues of ``prediction``, which has lumen in some frame.

    Attributes
    ----------
    masks, details
        Each frame's untrimmed lumen, and the networks' estimates.
    grid
        The geometry of the arrays, in RAS order.
    row_spacing_mm
        The distance between rows.
    occupied_rows
        The indices of the rows that have lumen in some frame.
    centerline_ijk, centerline_ras
        The mean lumen's centre (rows, 3) on each row.
    row_lengths_mm
        The length (rows,) of the centreline within each row.
    row_positions_mm
        Each row's distance (rows,) below the hard palate, at the centreline, in the head's frame.
    head_rises_mm, head_rise_rows
        How far the head has moved superiorly in each frame (frames,), also in whole rows.
    """

    def __init__(self, prediction: DynamicPrediction) -> None:
        self.prediction = prediction
        self.is_sagittal = prediction.mode == Mode.SAGITTAL_CINE
        self.masks, self.details = prediction.get_untrimmed_masks(), prediction.get_details()

        series_grid = prediction.grid
        box = list(get_enclosing_box([*get_air_supports(self.masks, self.details), *self._tissues]))
        self._vertical_axis = 2 - series_grid.ras_axes[2]
        box[self._vertical_axis] = slice(0, series_grid.shape[self._vertical_axis])
        self._box = tuple(box)
        self._box_grid = series_grid.crop(self._box)
        frame_counts = np.zeros(self._box_grid.shape)
        for mask in filter(None, self.masks):
            frame_counts[_get_relative_box(mask, self._box)] += mask.voxels
        frame_counts, self.grid = self._box_grid.to_ras_order(frame_counts)
        self.row_count = len(frame_counts)
        self.row_spacing_mm = float(self.grid.spacing_mm[2])
        self.occupied_rows = np.flatnonzero(frame_counts.any(axis=(1, 2)))

        self.centerline_ijk = self._compute_centerline(frame_counts)
        self.centerline_ras = transform_points(self.grid.ijk_to_ras, self.centerline_ijk)
        self.row_lengths_mm = np.linalg.norm(np.gradient(self.centerline_ras, axis=0), axis=1)
        superior_ras = prediction.section_pose.superior_ras
        offsets_mm = prediction.boundaries_ras[Boundary.HARD_PALATE] - self.centerline_ras
        self.row_positions_mm = np.minimum.accumulate(offsets_mm @ superior_ras)
        shifts_ras = np.array([detail.head_shift_ras or (0, 0, 0) for detail in self.details])
        self.head_rises_mm = shifts_ras @ superior_ras
        self.head_rise_rows = np.rint(self.head_rises_mm / self.row_spacing_mm).astype(int)

    def __len__(self) -> int:
        return len(self.masks)

    def find_plane_row(self, plane: Plane) -> float:
        """Return the fractional row index at which the centreline crosses ``plane``."""
        rows = np.arange(-1, self.row_count + 1)
        rows[[0, -1]] += (-EXTRAPOLATED_ROW_COUNT, EXTRAPOLATED_ROW_COUNT)
        centers_ij = self.centerline_ijk[rows.clip(0, self.row_count - 1), :2]
        points_ras = transform_points(self.grid.ijk_to_ras, np.column_stack([centers_ij, rows]))
        heights_mm = points_ras[:, 2] - plane.get_height_mm(points_ras)
        return float(np.interp(0, np.maximum.accumulate(heights_mm), rows))

    def get_row_ranges(self, masks: FrameMasks) -> Array:
        """Return the lowest and highest row (frames, 2) of ``masks``, or NaN for an empty one."""
        ranges = np.full((len(masks), 2), np.nan)
        for index, mask in enumerate(masks):
            if mask:
                extent = mask.box[self._vertical_axis]
                ranges[index] = extent.start, extent.stop - 1
        if self._box_grid.ijk_to_ras[2, 2 - self._vertical_axis] < 0:
            return self.row_count - 1 - ranges[:, ::-1]
        return ranges

    def convert_rows_to_positions(self, rows: Array, frames: slice) -> Array:
        """Return how far below the hard palate the fractional ``rows`` (n,) of ``frames`` lie."""
        positions_mm = np.interp(rows, np.arange(self.row_count), self.row_positions_mm)
        return np.asarray(positions_mm + self.head_rises_mm[frames])

    def iter_batches(self) -> Iterator[FrameBatch]:
        """Yield all frames, in batches whose memory is bounded."""
        batch_size = max(1, MAX_BATCH_VOXELS // int(np.prod(self.grid.shape)))
        for start in range(0, len(self), batch_size):
            frames = slice(start, min(start + batch_size, len(self)))
            details = self.details[frames]
            yield FrameBatch(
                frames=frames,
                air=self._reorder(stack_air(self.masks[frames], details, self._box)),
                soft_palate=self._stack_masks([detail.soft_palate for detail in details]),
                epiglottis=self._stack_masks([detail.epiglottis for detail in details]),
            )

    @property
    def _tissues(self) -> list[Mask]:
        pairs = ((detail.soft_palate, detail.epiglottis) for detail in self.details)
        return [mask for pair in pairs for mask in pair if mask]

    def _stack_masks(self, masks: FrameMasks) -> Array:
        stack = np.zeros((len(masks), *self._box_grid.shape), bool)
        for voxels, mask in zip(stack, masks, strict=True):
            if mask:
                voxels[_get_relative_box(mask, self._box)] = mask.voxels
        return self._reorder(stack)

    def _reorder(self, stack: Array) -> Array:
        """Convert frames in stored voxel order to RAS order."""
        grid = self._box_grid
        for ras_axis, axis in enumerate(grid.ras_axes):
            if grid.ijk_to_ras[ras_axis, axis] < 0:
                stack = np.flip(stack, 3 - axis)
        stack = stack.transpose(0, *(3 - axis for axis in grid.ras_axes[::-1]))
        if self.is_sagittal and stack.shape[3] > 1:  # an edit can move the lumen to another slice
            return np.asarray(stack.max(axis=3, keepdims=True))
        return np.ascontiguousarray(stack)

    def _compute_centerline(self, weights: Array) -> Array:
        """Return a smooth line (rows, 3) through the centroids of ``weights`` (k, j, i)."""
        rows, occupied = np.arange(self.row_count), self.occupied_rows
        weights = weights[occupied] / weights[occupied].sum(axis=(1, 2), keepdims=True)
        centers_ij = np.column_stack(
            [
                weights.sum(axis=1) @ np.arange(weights.shape[2]),
                weights.sum(axis=2) @ np.arange(weights.shape[1]),
            ]
        )
        targets = rows.clip(occupied[0], occupied[-1])
        line_ij = smooth_centers(occupied, centers_ij, targets, self.row_spacing_mm, degree=1)
        return np.column_stack([line_ij, rows])


def get_air_supports(masks: FrameMasks, details: Sequence[FrameDetail]) -> list[Mask]:
    """Return every mask that ``stack_air`` reads from ``masks`` and ``details``."""
    supports = [detail.air_fraction.support for detail in details if detail.air_fraction]
    return [*filter(None, masks), *supports]


def stack_air(masks: FrameMasks, details: Sequence[FrameDetail], box: Box) -> Array:
    """Return the air fractions (frames, k, j, i) over ``box``, as in ``FrameBatch.air``.

    A frame without fractions in ``details`` is all air within its mask in ``masks``.
    """
    shape = [extent.stop - extent.start for extent in box]
    stack = np.zeros((len(masks), *shape), np.uint8)
    for air, mask, detail in zip(stack, masks, details, strict=True):
        if fractions := detail.air_fraction:
            support = fractions.support
            air[_get_relative_box(support, box)][support.voxels] = fractions.values
        if mask:
            min_value = np.uint8(MIN_AIR_VALUE if fractions else FRACTION_SCALE)
            within_mask = air[_get_relative_box(mask, box)]
            np.maximum(within_mask, mask.voxels * min_value, out=within_mask)
    return stack


def _get_relative_box(mask: Mask, box: Box) -> Box:
    return tuple(
        slice(inner.start - outer.start, inner.stop - outer.start)
        for inner, outer in zip(mask.box, box, strict=True)
    )
