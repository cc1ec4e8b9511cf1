"""The rows that each site of collapse covers in each frame.

The sites follow the tips of the soft palate and of the epiglottis. The levels only bound them.
Rows and arrays are those of ``lumen_frames``.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...core.anatomy import PALATE_THICKNESS_MM, Boundary
from ...core.flags import FlagCode
from ...core.frame_detail import FRACTION_SCALE
from ...core.levels import Levels, create_proposed_planes
from ...core.types import Array
from .lumen_frames import MIN_AIR_VALUE, FrameBatch, LumenFrames
from .lumen_topology import BOUNDARY_TOLERANCE_MM, VALLECULA_DEPTH_MM

#: The nasopharynx tapers to its roof over about this height, which is not a closure.
ROOF_TAPER_HEIGHT_MM = 6.0
#: Half the depth of a wide lumen. A level intersects oblique rows within this of the centreline.
LUMEN_HALF_DEPTH_MM = 12.0
#: A fractional row index this close to an integer is rounded to it.
ROW_TOLERANCE = 1e-3
#: Without a palate mask, its tip is sought this far below the palate tip level.
MAX_UVULA_DESCENT_MM = 15.0
#: The lumen then has to widen by this much within this distance below the tip.
MIN_UVULA_STEP_MM = 3.0
#: Below the uvula, the lumen is cut off from the mouth by a line that slopes towards the tongue.
#: While it widens by more than this per millimetre of descent, its front is that line.
MIN_ISTHMUS_SLOPE = 0.5
ISTHMUS_SLOPE_BASELINE_MM = 2.0
MAX_ISTHMUS_HEIGHT_MM = 14.0
MAX_ISTHMUS_NARROWING_MM = 1.5
#: A narrowing or a contact that ends within this distance below the palate's mask is the palate's.
MAX_TIP_ERROR_MM = 5.0
#: The epiglottic site is measured only if the epiglottis is found in this fraction of the frames.
MIN_EPIGLOTTIS_FRAME_FRACTION = 0.25
#: It covers at least this height of the epiglottis, even if that has descended below its level.
MIN_EPIGLOTTIC_HEIGHT_MM = 6.0


class Site(StrEnum):
    """Where the pharynx can collapse, from superior to inferior."""

    RETROPALATAL = "retropalatal"
    RETROGLOSSAL = "retroglossal"
    EPIGLOTTIC = "epiglottic"


@dataclass(frozen=True, kw_only=True)
class SiteRows:
    """A site's row indices (frames,). It is not measured where ``bottom`` exceeds ``top``.

    Attributes
    ----------
    top, bottom
        Its most superior and most inferior row.
    outlet
        The row, at or below ``bottom``, that air must reach for the site to be patent.
    """

    top: Array
    bottom: Array
    outlet: Array


class SiteLocator:
    """Locates the sites in the frames of ``lumen``.

    Attributes
    ----------
    coverage
        Why a site is not measured or, if ``TRUNCATED``, that only part of it is.
    """

    def __init__(self, lumen: LumenFrames) -> None:
        self._lumen = lumen
        prediction = lumen.prediction
        self._is_tip_fixed = (prediction.levels or Levels()).palate_tip is not None
        planes = prediction.boundary_planes
        rows = {boundary: lumen.find_plane_row(plane) for boundary, plane in planes.items()}
        proposed_planes = create_proposed_planes(
            prediction.proposed_ras, prediction.section_pose.superior_ras
        )
        proposed_palate_row = lumen.find_plane_row(proposed_planes[Boundary.HARD_PALATE])

        palate_row = rows[Boundary.HARD_PALATE]
        if lumen.is_sagittal:
            palate_row += PALATE_THICKNESS_MM / lumen.row_spacing_mm
        superior_row = rows[Boundary.SUPERIOR]
        self._top_row = min(superior_row, palate_row, self._find_roof_row(proposed_palate_row))
        self._tip_row, self._base_row = rows[Boundary.PALATE_TIP], rows[Boundary.EPIGLOTTIS_BASE]
        self._inferior_row = rows[Boundary.INFERIOR]
        self._view_rows = self._get_measurable_rows()
        self._epiglottis_rows = self._find_epiglottis_rows()

        # Each site's typical extent, as (top, bottom).
        extents = {
            Site.RETROPALATAL: (proposed_palate_row, self._tip_row),
            Site.RETROGLOSSAL: (self._tip_row, self._base_row),
        }
        if self._epiglottis_rows is not None:
            bottom_row, top_row = np.median(self._epiglottis_rows, axis=0)
            extents[Site.EPIGLOTTIC] = (top_row, bottom_row)
        self.coverage = {Site.EPIGLOTTIC: FlagCode.NO_EPIGLOTTIS} | {
            site: self._assess_coverage(site, *extent, superior_row)
            for site, extent in extents.items()
        }

    def locate_sites(self, batch: FrameBatch) -> tuple[dict[Site, SiteRows], Array]:
        """Return the rows of the sites that are measured in ``batch``, and of the palate's tip."""
        lumen = self._lumen
        rises = lumen.head_rise_rows[batch.frames]
        min_rows = np.maximum(_round_up(self._inferior_row) + rises, self._view_rows[0])
        max_rows = np.minimum(_round_down(self._top_row) + rises, self._view_rows[1])

        def create_rows(top: Array, bottom: Array, outlet: Array) -> SiteRows:
            top, bottom = np.minimum(top, max_rows), np.maximum(bottom, min_rows)
            return SiteRows(top=top, bottom=bottom, outlet=np.maximum(outlet, min_rows))

        tips = isthmus_ends = _round_up(self._tip_row) + rises
        if not self._is_tip_fixed:
            widths_mm = self._measure_row_widths(batch)
            tips = np.where(
                batch.soft_palate.any(axis=(1, 2, 3)),
                _find_lowest_rows(batch.soft_palate),
                self._estimate_tip_rows(widths_mm, tips),
            )
            if self.is_measured(Site.RETROPALATAL):
                tips = np.minimum(tips, max_rows)
            isthmus_ends = tips - self._count_isthmus_rows(widths_mm, tips)

        tongue_bottoms = _round_up(self._base_row) + rises
        # Unless the epiglottis's mask separates them, the vallecula differs from the airway only in
        # that it ends.
        vallecula_row_count = self._count_rows(VALLECULA_DEPTH_MM)
        tongue_outlets = tongue_bottoms - vallecula_row_count
        sites = {}
        if self._epiglottis_rows is not None:
            bottoms, tops = np.rint(self._epiglottis_rows[batch.frames].T).astype(int)
            has_epiglottis = batch.epiglottis.any(axis=(1, 2, 3))
            outlets = np.where(has_epiglottis, bottoms, bottoms - vallecula_row_count)
            sites[Site.EPIGLOTTIC] = create_rows(tops, bottoms, outlets)
            # A gap can be measured across the epiglottis to the tongue, but an area cannot.
            is_crossed = has_epiglottis & lumen.is_sagittal
            tongue_bottoms = np.where(is_crossed, (tops + bottoms + 1) // 2, tops + 1)
            tongue_outlets = tongue_bottoms
        isthmus_ends = np.minimum(tips, np.maximum(isthmus_ends, tongue_bottoms + 1))
        tongue_tops = isthmus_ends - 1
        sites[Site.RETROPALATAL] = create_rows(max_rows, isthmus_ends, isthmus_ends)
        sites[Site.RETROGLOSSAL] = create_rows(
            tongue_tops,
            np.minimum(tongue_bottoms, tongue_tops),
            np.minimum(tongue_outlets, tongue_tops),
        )
        return {site: sites[site] for site in Site if self.is_measured(site)}, tips

    def is_measured(self, site: Site) -> bool:
        """Return whether any part of ``site`` is in view and between the levels."""
        return self.coverage[site] in (None, FlagCode.TRUNCATED)

    def _count_rows(self, distance_mm: float) -> int:
        return max(1, round(distance_mm / self._lumen.row_spacing_mm))

    def _assess_coverage(
        self, site: Site, top_row: float, bottom_row: float, superior_row: float
    ) -> FlagCode | None:
        last_row = self._top_row if site == Site.RETROPALATAL else min(top_row, self._top_row)
        first_row = max(bottom_row, self._inferior_row)
        min_row, max_row = self._view_rows
        if _round_up(first_row) > last_row + ROW_TOLERANCE:
            return FlagCode.OUTSIDE_LEVELS
        if _round_up(max(first_row, min_row)) > min(last_row, max_row) + ROW_TOLERANCE:
            return FlagCode.OUT_OF_VIEW
        tolerance = BOUNDARY_TOLERANCE_MM / self._lumen.row_spacing_mm
        is_cut = superior_row < top_row - tolerance or first_row > bottom_row + tolerance
        if is_cut or first_row < min_row - 1 or last_row > max_row + 1:
            return FlagCode.TRUNCATED
        return None

    def _find_roof_row(self, palate_row: float) -> float:
        """Return the row above which the nasopharynx tapers, or infinity if it has no roof."""
        lumen = self._lumen
        if lumen.prediction.metadata.is_user_supplied:  # such labels end at a level
            return math.inf
        roof_row = float(np.nanmedian(lumen.get_row_ranges(lumen.masks)[:, 1]))
        if roof_row < palate_row:
            return math.inf
        return max(roof_row - ROOF_TAPER_HEIGHT_MM / lumen.row_spacing_mm, palate_row)

    def _get_measurable_rows(self) -> tuple[int, int]:
        """Return the first and last row that is in view and, for user labels, fully labelled."""
        lumen = self._lumen
        if not lumen.prediction.metadata.is_user_supplied:
            return 0, lumen.row_count - 1
        # Labels that end at a horizontal level cover only part of the outermost oblique rows.
        normal = lumen.grid.ijk_to_ras[:3, 2]
        rise_mm = LUMEN_HALF_DEPTH_MM * np.hypot(*normal[:2]) / normal[2]
        partial_count = round(2 * (rise_mm / lumen.row_spacing_mm))
        return lumen.occupied_rows[0] + partial_count, lumen.occupied_rows[-1] - partial_count

    def _find_epiglottis_rows(self) -> Array | None:
        """Return the epiglottic site's bottom and top (frames, 2), or None if it is unknown.

        A frame in which the epiglottis is not found takes the median rows of the others.
        """
        lumen = self._lumen
        rows = lumen.get_row_ranges([detail.epiglottis for detail in lumen.details])
        is_found = np.isfinite(rows[:, 0])
        if is_found.sum() < MIN_EPIGLOTTIS_FRAME_FRACTION * sum(map(bool, lumen.masks)):
            return None
        rows[~is_found] = np.median(rows[is_found], axis=0)
        lowest_bottoms = np.minimum(
            _round_up(self._base_row) + lumen.head_rise_rows,
            rows[:, 1] - self._count_rows(MIN_EPIGLOTTIC_HEIGHT_MM),
        )
        return np.column_stack([np.maximum(rows[:, 0], lowest_bottoms), rows[:, 1]])

    def _measure_row_widths(self, batch: FrameBatch) -> Array:
        """Return the posterior channel's width or, in 3D, the lumen's diameter (frames, rows)."""
        spacing_mm = self._lumen.grid.spacing_mm
        is_air = batch.air >= MIN_AIR_VALUE
        if self._lumen.is_sagittal:
            is_air &= ~find_voxels_beyond_first_channel(is_air)
        sizes = (batch.air * is_air).sum(axis=(2, 3)) * (spacing_mm[1] / FRACTION_SCALE)
        if self._lumen.is_sagittal:
            return np.asarray(sizes)
        return np.asarray(2 * np.sqrt(sizes * spacing_mm[0] / np.pi))

    def _estimate_tip_rows(self, widths_mm: Array, level_rows: Array) -> Array:
        """Return the rows below which a narrowing that starts at ``level_rows`` ends abruptly."""
        max_count = max(0, int(2 * (self._tip_row - self._base_row) / 3))
        count = min(self._count_rows(MAX_UVULA_DESCENT_MM), max_count) + 1
        step = self._count_rows(MIN_UVULA_STEP_MM)
        descending_mm = _take_descending_rows(widths_mm, level_rows, count + step)
        steps_mm = descending_mm[:, step:] - np.maximum.accumulate(descending_mm[:, :count], axis=1)
        descents = count - 1 - steps_mm[:, ::-1].argmax(axis=1)  # the lowest of equal steps
        return np.asarray(level_rows - descents * (steps_mm.max(axis=1) >= MIN_UVULA_STEP_MM))

    def _count_isthmus_rows(self, widths_mm: Array, tip_rows: Array) -> Array:
        """Return how many rows below ``tip_rows`` are not yet bounded by the tongue."""
        count = self._count_rows(MAX_ISTHMUS_HEIGHT_MM)
        step = self._count_rows(ISTHMUS_SLOPE_BASELINE_MM)
        descending_mm = _take_descending_rows(widths_mm, tip_rows - 1, count + step)
        slopes = (descending_mm[:, step:] - descending_mm[:, :count]) / step
        is_widening = slopes > MIN_ISTHMUS_SLOPE * self._lumen.row_spacing_mm
        # The widening may pause, since the mask can miss the tip, but it may not reverse.
        pause_count = max(1, self._count_rows(MAX_TIP_ERROR_MM) - step)
        padded = np.pad(is_widening, ((0, 0), (0, pause_count)))
        is_isthmus = sliding_window_view(padded, pause_count + 1, axis=1).any(axis=2)
        narrowings_mm = np.maximum.accumulate(descending_mm, axis=1) - descending_mm
        return _count_leading(is_isthmus & (narrowings_mm[:, :count] <= MAX_ISTHMUS_NARROWING_MM))


def find_voxels_beyond_first_channel(is_air: Array) -> Array:
    """Return the voxels that lie anterior to the front wall of the most posterior run of air."""
    return find_voxels_anterior_to(find_voxels_anterior_to(is_air) & ~is_air)


def find_voxels_anterior_to(mask: Array) -> Array:
    """Return the voxels that have a voxel of ``mask`` directly behind them, at any distance."""
    positions = np.arange(mask.shape[2])[:, None]
    first_positions = mask.argmax(axis=2, keepdims=True)
    return np.asarray((positions > first_positions) & mask.any(axis=2, keepdims=True))


def _find_lowest_rows(masks: Array) -> Array:
    """Return the lowest row (frames,) of ``masks``, ignoring islands below their largest row."""
    voxel_counts = masks.sum(axis=(2, 3))
    largest_rows = voxel_counts.argmax(axis=1)
    rows = np.arange(voxel_counts.shape[1])
    is_empty_below = (voxel_counts == 0) & (rows < largest_rows[:, None])
    return np.asarray(np.where(is_empty_below, rows, -1).max(axis=1) + 1)


def _take_descending_rows(values: Array, start_rows: Array, count: int) -> Array:
    """Return ``count`` of ``values`` (frames, rows), from each of ``start_rows`` downwards."""
    rows = (start_rows[:, None] - np.arange(count)).clip(0, values.shape[1] - 1)
    return np.take_along_axis(values, rows, axis=1)


def _count_leading(is_selected: Array) -> Array:
    return np.asarray(np.logical_and.accumulate(is_selected, axis=1).sum(axis=1))


def _round_up(row: float) -> int:
    return math.ceil(row - ROW_TOLERANCE)


def _round_down(row: float) -> int:
    return math.floor(row + ROW_TOLERANCE)
