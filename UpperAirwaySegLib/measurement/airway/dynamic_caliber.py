"""The calibre of each site in each frame of a sagittal cine or a 3D+time series.

A calibre is a gap or an area, summed from the voxels' air fractions. It is zero if no air connects
the site's two ends. Rows and arrays are those of ``lumen_frames``.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...core.flags import FlagCode
from ...core.frame_detail import FRACTION_SCALE
from ...core.frame_sets import find_intervals
from ...core.geometry import transform_points
from ...core.prediction import DynamicPrediction
from ...core.types import Array
from .dynamic_sites import (
    Site,
    SiteLocator,
    SiteRows,
    find_voxels_anterior_to,
    find_voxels_beyond_first_channel,
)
from .lumen_frames import MIN_AIR_VALUE, FrameBatch, LumenFrames

#: A gap ends on the posterior wall at most this far above or below its start.
MAX_GAP_RISE_MM = 10.0
#: Rows whose calibre is within this fraction of the minimum are equally narrow.
TIE_TOLERANCE = 1e-4
MAP_STEP_MM = 2.0


@dataclass(frozen=True, kw_only=True)
class SiteCurves:
    """One site's measurements in each frame, which are NaN where they are unknown.

    Attributes
    ----------
    calibers
        The minimum gap in millimetres or area in square millimetres (frames,).
    positions_mm, heights_mm
        The distance below the hard palate, and the S coordinate, of the minimum or of the middle
        of the contact (frames,).
    contact_lengths_mm
        The length of the longest contact between the walls (frames,), in closed frames.
    lines_ras
        The ends (frames, 2, 3) of the gap, of the area seen from the side, or of the contact.
    """

    calibers: Array
    positions_mm: Array
    heights_mm: Array
    contact_lengths_mm: Array
    lines_ras: Array

    @classmethod
    def create_unknown(cls, frame_count: int) -> "SiteCurves":
        """Return ``frame_count`` frames of NaN."""
        return cls(
            calibers=np.full(frame_count, np.nan),
            positions_mm=np.full(frame_count, np.nan),
            heights_mm=np.full(frame_count, np.nan),
            contact_lengths_mm=np.full(frame_count, np.nan),
            lines_ras=np.full((frame_count, 2, 3), np.nan),
        )


@dataclass(frozen=True)
class CaliberMap:
    """The calibres (frames, positions), or NaN, at ``positions_mm`` below the hard palate."""

    positions_mm: Array
    calibers: Array


@dataclass(frozen=True, kw_only=True)
class SeriesCalibers:
    """The calibres of a series.

    Attributes
    ----------
    coverage
        As in ``SiteLocator``.
    palate_tip_positions_mm
        The distance (frames,) below the hard palate of the tip that divides the sites.
    """

    sites: dict[Site, SiteCurves]
    coverage: dict[Site, FlagCode | None]
    palate_tip_positions_mm: Array
    caliber_map: CaliberMap | None


def measure_calibers(prediction: DynamicPrediction) -> SeriesCalibers:
    """Measure every site in every frame of ``prediction``, which has lumen in some frame."""
    lumen = LumenFrames(prediction)
    locator = SiteLocator(lumen)
    sites = {site: SiteCurves.create_unknown(len(lumen)) for site in Site}
    tip_positions_mm = np.full(len(lumen), np.nan)
    profiles = np.full((len(lumen), lumen.row_count), np.nan)
    for batch in lumen.iter_batches():
        rows_by_site, tip_rows = locator.locate_sites(batch)
        for site, site_rows in rows_by_site.items():
            if (site_rows.bottom <= site_rows.top).any():
                profile = _measure_site(lumen, batch, site, site_rows, sites[site])
                profiles[batch.frames] = np.fmin(profiles[batch.frames], profile)
        if locator.coverage[Site.RETROPALATAL] is None:
            tip_positions_mm[batch.frames] = lumen.convert_rows_to_positions(tip_rows, batch.frames)
    return SeriesCalibers(
        sites=sites,
        coverage=locator.coverage,
        palate_tip_positions_mm=tip_positions_mm,
        caliber_map=_create_map(lumen, profiles),
    )


def _measure_site(
    lumen: LumenFrames, batch: FrameBatch, site: Site, site_rows: SiteRows, curves: SiteCurves
) -> Array:
    """Fill in the frames of ``batch`` in ``curves``, and return the calibres (frames, rows)."""
    is_measured = site_rows.bottom <= site_rows.top
    first_row = int(site_rows.outlet[is_measured].min())
    window = slice(first_row, int(site_rows.top[is_measured].max()) + 1)
    rows = np.arange(window.start, window.stop)
    is_below_top = (rows <= site_rows.top[:, None]) & is_measured[:, None]
    is_in_site = is_below_top & (rows >= site_rows.bottom[:, None])

    tissue = (batch.soft_palate if site == Site.RETROPALATAL else batch.epiglottis)[:, window]
    is_in_span = (is_below_top & (rows >= site_rows.outlet[:, None]))[..., None, None]
    all_air = batch.air[:, window] * is_in_span
    end_rows = (np.array([site_rows.top, site_rows.outlet]) - first_row).clip(0, len(rows) - 1)
    air, is_patent = _remove_dead_ends(
        _select_passage(all_air, site, tissue) * is_in_span, end_rows
    )
    # A closure must be a discontinuity of the air, and not an effect of the tissue's mask alone.
    is_rechecked = ~is_patent & tissue.any(axis=(1, 2, 3))
    if site != Site.RETROGLOSSAL and is_rechecked.any():
        all_air, end_rows, tissue = all_air[is_rechecked], end_rows[:, is_rechecked], tissue.copy()
        tissue[is_rechecked] = _trim_tissue(all_air, site, tissue[is_rechecked], end_rows)
        air[is_rechecked], is_patent[is_rechecked] = _remove_dead_ends(
            _select_passage(all_air, site, tissue[is_rechecked]), end_rows
        )
    air *= is_in_site[..., None, None]
    has_air = (air >= MIN_AIR_VALUE).any(axis=(2, 3))

    if lumen.is_sagittal:
        walls = _find_walls(air, site, tissue)
        calibers, feet = _measure_gaps(walls, lumen.grid.spacing_mm[[2, 1]])
    else:
        # A row's lumen volume over its length of centreline is the area orthogonal to that line.
        voxel_areas_mm2 = 1000 * lumen.grid.voxel_volume_ml / lumen.row_lengths_mm[window]
        calibers = air.sum(axis=(2, 3)) * voxel_areas_mm2 / FRACTION_SCALE
        walls = _fit_walls(air.max(axis=3) / FRACTION_SCALE)
        feet = np.stack(np.broadcast_arrays(rows - first_row, walls[..., 0]), axis=-1)
    calibers = np.where(is_in_site, np.where(has_air, calibers, 0), np.inf)

    candidates = calibers
    if lumen.is_sagittal and site == Site.RETROGLOSSAL:
        is_laryngeal = _find_rows_below_vallecula(air, is_in_site) & is_patent[:, None]
        candidates = np.where(is_laryngeal & ~tissue.any(axis=(1, 2, 3))[:, None], np.inf, calibers)
    minima = candidates.min(axis=1, keepdims=True)
    tie_counts = np.cumsum(candidates <= minima * (1 + TIE_TOLERANCE), axis=1)
    min_rows = (tie_counts > tie_counts[:, -1:] // 2).argmax(axis=1)
    frame_indices = np.arange(len(air))
    # The first and last row of the minimum, or of the longest contact.
    extents = np.column_stack([min_rows, min_rows])
    is_closed = is_measured & ~is_patent
    for index in np.flatnonzero(is_closed):
        if contacts := find_intervals(calibers[index] == 0):
            extents[index] = max(contacts, key=lambda contact: contact[1] - contact[0])
        else:  # an oblique contact leaves air in every row
            calibers[index, min_rows[index]] = 0

    def store_values(target: Array, values: Array, is_known: Array = is_measured) -> None:
        target[batch.frames][is_known] = values[is_known]

    middle_rows = first_row + extents.mean(axis=1)
    heights_mm = np.interp(middle_rows, np.arange(lumen.row_count), lumen.centerline_ras[:, 2])
    distances_mm = np.cumsum([0, *lumen.row_lengths_mm[window]])
    lengths_mm = distances_mm[extents[:, 1] + 1] - distances_mm[extents[:, 0]]
    store_values(curves.calibers, np.where(is_closed, 0, minima[:, 0]))
    store_values(curves.positions_mm, lumen.convert_rows_to_positions(middle_rows, batch.frames))
    store_values(curves.heights_mm, heights_mm)
    store_values(curves.contact_lengths_mm, lengths_mm, is_closed)
    starts = np.column_stack([min_rows, walls[frame_indices, min_rows, 1]])
    lines = np.stack([feet[frame_indices, min_rows], starts], axis=1)
    centers_ij = lumen.centerline_ijk[window, :2]
    lines[is_closed] = _locate_contacts(
        walls[is_closed], tissue[is_closed], extents[is_closed], centers_ij[:, 1]
    )
    lateral_indices = centers_ij[extents, 0]
    lines_ijk = np.stack([lateral_indices, lines[..., 1], first_row + lines[..., 0]], axis=-1)
    store_values(curves.lines_ras, transform_points(lumen.grid.ijk_to_ras, lines_ijk))

    profile = np.full((len(air), lumen.row_count), np.nan)
    profile[:, window] = np.where(is_in_site, calibers, np.nan)
    return profile


def _select_passage(air: Array, site: Site, tissue: Array) -> Array:
    """Return the fractions of ``air`` between the posterior wall and the front of ``site``.

    ``tissue`` is the soft palate for the retropalatal site, and otherwise the epiglottis.
    """
    if site != Site.RETROGLOSSAL:
        is_anterior = find_voxels_anterior_to(tissue)
        passage = air * ~is_anterior
        # A voxel of thin tissue can hold air of both its sides, which its neighbours apportion.
        frame, row, column, lateral = np.nonzero(tissue & (passage > 0))
        behind = air[frame, row, np.maximum(column - 1, 0), lateral] + float(MIN_AIR_VALUE)
        in_front = air[frame, row, np.minimum(column + 1, air.shape[2] - 1), lateral]
        voxels = frame, row, column, lateral
        passage[voxels] = np.rint(passage[voxels] * behind / (behind + in_front))
        return np.asarray(passage)
    # The epiglottis is not the tongue, so it does not close this site. Its mask is extended by the
    # row above, which its tip may partly fill.
    is_passable = tissue.copy()
    is_passable[:, 1:] |= tissue[:, :-1]
    return np.asarray(np.maximum(air, is_passable * np.uint8(MIN_AIR_VALUE)))


def _trim_tissue(air: Array, site: Site, tissue: Array, end_rows: Array) -> Array:
    """Return the voxels of ``tissue`` that are anterior to the air that connects ``end_rows``.

    Beside a narrow lumen, the mask can include a partial voxel of the posterior wall, so that
    ``_select_passage`` would discard the lumen. At the tissue's attached end, only the air behind
    it counts, which excludes the mouth and the vallecula. Unconnected frames are unchanged.
    """
    attached_rows = np.arange(len(air)), end_rows[0 if site == Site.RETROPALATAL else 1]
    air = air.copy()
    air[attached_rows] = _select_passage(air, site, tissue)[attached_rows]
    air, is_patent = _remove_dead_ends(air, end_rows)
    is_anterior = find_voxels_anterior_to(air >= MIN_AIR_VALUE)
    return np.asarray(tissue & (is_anterior | ~is_patent[:, None, None, None]))


def _remove_dead_ends(air: Array, end_rows: Array) -> tuple[Array, Array]:
    """Remove the components of ``air`` that do not connect its ``end_rows`` (2, frames).

    Returns
    -------
    The air, which is unchanged in a frame that has no such connection, and whether each has one.
    """
    is_air = air >= MIN_AIR_VALUE
    is_air = is_air[..., 0] if air.shape[3] == 1 else is_air
    structure = np.zeros((3,) * is_air.ndim, bool)
    structure[1] = True  # faces, edges and corners, within one frame
    labels, label_count = ndimage.label(is_air, structure)
    labels = labels.reshape(air.shape)
    top_labels, outlet_labels = labels[np.arange(len(air)), end_rows]
    is_connecting = np.zeros(label_count + 1, bool)
    is_connecting[np.intersect1d(top_labels[top_labels > 0], outlet_labels[outlet_labels > 0])] = 1
    is_patent = is_connecting[top_labels].any(axis=(1, 2))
    is_connecting[0] = True  # the rim of small fractions is part of the calibre
    return air * (is_connecting[labels] | ~is_patent[:, None, None, None]), is_patent


def _find_rows_below_vallecula(air: Array, is_in_site: Array) -> Array:
    """Return the rows (frames, rows) below the last with two channels in the site's lower half.

    Their anterior wall is the epiglottis and not the tongue.
    """
    is_air = air >= MIN_AIR_VALUE
    is_divided = (is_air & find_voxels_beyond_first_channel(is_air)).any(axis=(2, 3))
    is_divided &= 2 * np.cumsum(is_in_site, axis=1) <= is_in_site.sum(axis=1, keepdims=True)
    return np.asarray((np.cumsum(is_divided, axis=1) == 0) & is_divided.any(axis=1, keepdims=True))


def _find_walls(air: Array, site: Site, tissue: Array) -> Array:
    """Return the fractional columns (frames, rows, 2) of the posterior and the anterior wall.

    They are NaN in a row without air. ``air`` and ``tissue`` are as in ``_select_passage``. In a
    frame without ``tissue``, whatever lies between two channels is taken for it.
    """
    is_air = air >= MIN_AIR_VALUE
    is_after_first = find_voxels_anterior_to(is_air)
    is_before_last = find_voxels_anterior_to(is_air[:, :, ::-1])[:, :, ::-1]
    is_near_air = is_air.copy()
    is_near_air[:, :, 1:] |= is_air[:, :, :-1]
    is_near_air[:, :, :-1] |= is_air[:, :, 1:]
    fractions = air * is_near_air / np.float32(FRACTION_SCALE)
    if site == Site.RETROGLOSSAL:
        is_interior = is_after_first & is_before_last
        is_divided = (tissue | (is_interior & ~is_air)).any(axis=2, keepdims=True)
        fractions[is_divided & (is_interior | (tissue & is_air))] = 1
    else:
        has_tissue = tissue.any(axis=(1, 2, 3), keepdims=True)
        fractions[find_voxels_beyond_first_channel(is_air) & ~has_tissue] = 0
    return _fit_walls(fractions[..., 0])


def _fit_walls(fractions: Array) -> Array:
    """Return the ends of the run that has the sum and the centroid of each row of ``fractions``."""
    widths = fractions.sum(axis=2, dtype=float)
    widths[widths == 0] = np.nan
    centers = fractions @ np.arange(fractions.shape[2], dtype=float) / widths
    return np.stack([centers - widths / 2, centers + widths / 2], axis=-1)


def _measure_gaps(walls: Array, spacing_mm: Array) -> tuple[Array, Array]:
    """Measure the distance from each row's anterior wall to the polyline of the posterior wall.

    Parameters
    ----------
    walls
        From ``_find_walls``.
    spacing_mm
        The distance between rows, and between columns.

    Returns
    -------
    The distances (frames, rows) in millimetres, and the row and column (frames, rows, 2) of the
    nearest point on the posterior wall.
    """
    row_mm, column_mm = spacing_mm
    row_count = walls.shape[1]
    posterior_mm, anterior_mm = column_mm * walls[..., 0], column_mm * walls[..., 1]
    max_row_offset = min(math.ceil(MAX_GAP_RISE_MM / row_mm), row_count)
    padded_mm = np.pad(
        posterior_mm, ((0, 0), (max_row_offset, max_row_offset)), constant_values=np.nan
    )
    # The vector from the anterior wall to the nearest point so far, and its squared length.
    rises_mm, runs_mm = np.zeros(anterior_mm.shape), posterior_mm - anterior_mm
    min_squares = runs_mm**2
    for index in range(2 * max_row_offset):
        start_rise_mm = (index - max_row_offset) * row_mm
        starts_mm = padded_mm[:, index : index + row_count]
        steps_mm = padded_mm[:, index + 1 : index + 1 + row_count] - starts_mm
        start_runs_mm = starts_mm - anterior_mm
        along = -(start_rise_mm * row_mm + start_runs_mm * steps_mm) / (row_mm**2 + steps_mm**2)
        along = along.clip(0, 1)
        rise_mm, run_mm = start_rise_mm + along * row_mm, start_runs_mm + along * steps_mm
        squares = rise_mm**2 + run_mm**2
        is_nearer = squares < min_squares
        for target, values in ((min_squares, squares), (rises_mm, rise_mm), (runs_mm, run_mm)):
            np.copyto(target, values, where=is_nearer)
    feet = [np.arange(row_count) + rises_mm / row_mm, (anterior_mm + runs_mm) / column_mm]
    return np.sqrt(min_squares), np.stack(feet, axis=-1)


def _locate_contacts(
    walls: Array, tissue: Array, extents: Array, centerline_columns: Array
) -> Array:
    """Return the row and column (frames, 2, 2) of both ends of the contacts on ``extents``.

    An end lies on the back of ``tissue``. Without that, it has the offset of the adjacent lumen
    from ``centerline_columns`` (rows,).
    """
    adjacent_rows = (extents + (-1, 1)).clip(0, walls.shape[1] - 1)
    offsets = np.take_along_axis(walls.mean(axis=2) - centerline_columns, adjacent_rows, axis=1)
    offsets = np.nan_to_num(np.where(np.isnan(offsets), offsets[:, ::-1], offsets))
    end_rows = np.take_along_axis(tissue.any(axis=3), extents[..., None], axis=1)
    columns = np.where(
        end_rows.any(axis=2),
        end_rows.argmax(axis=2) - 0.5,
        centerline_columns[adjacent_rows] + offsets,
    )
    return np.stack([extents + (-0.5, 0.5), columns], axis=-1)


def _create_map(lumen: LumenFrames, profiles: Array) -> CaliberMap | None:
    """Resample ``profiles`` (frames, rows) to even positions, keeping the minimum of each step."""
    rows = np.arange(lumen.row_count) + lumen.head_rise_rows[:, None]
    is_in_view = (rows >= 0) & (rows < lumen.row_count)
    profiles = np.take_along_axis(profiles, rows * is_in_view, axis=1)
    profiles[~is_in_view] = np.nan
    is_known = np.isfinite(profiles).any(axis=0)
    if not is_known.any():
        return None
    profiles, row_steps = profiles[:, is_known], lumen.row_positions_mm[is_known] / MAP_STEP_MM
    nearest_steps = np.floor(row_steps + 0.5)
    steps = np.arange(nearest_steps.min(), nearest_steps.max() + 1)
    columns = []
    for step in steps:
        is_in_step = nearest_steps == step
        is_in_step[np.abs(row_steps - step).argmin()] = True
        columns.append(np.fmin.reduce(profiles[:, is_in_step], axis=1))
    return CaliberMap(MAP_STEP_MM * steps, np.column_stack(columns))
