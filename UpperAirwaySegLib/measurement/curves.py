"""A series' size and calibres in each frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.anatomy import MEASURED_REGIONS, format_title
from ..core.enums import Mode
from ..core.flags import Flag, FlagCode
from ..core.frame_detail import FRACTION_SCALE
from ..core.geometry import Grid
from ..core.prediction import DynamicPrediction
from ..core.segmentation import get_enclosing_box
from ..core.types import Array
from ..errors import LabelsError
from .airway.dynamic_caliber import CaliberMap, SiteCurves, measure_calibers
from .airway.dynamic_sites import Site
from .airway.lumen_frames import MIN_AIR_VALUE, get_air_supports, stack_air
from .dynamic_schema import CaliberState

#: A calibre under this fraction of a pixel's width or area is unresolved.
MIN_RESOLVED_PIXELS = 0.5
#: A calibre under these is narrow.
NARROW_GAP_MM = 3.0
NARROW_AREA_MM2 = 20.0

_COVERAGE_DESCRIPTIONS = {
    FlagCode.OUTSIDE_LEVELS: "it lies outside the levels",
    FlagCode.OUT_OF_VIEW: "out of view, so it has no calibre",
    FlagCode.TRUNCATED: "only part of it is measured",
    FlagCode.NO_EPIGLOTTIS: (
        "the epiglottis was not segmented, so a closure here counts as retroglossal"
    ),
}


@dataclass(frozen=True, kw_only=True)
class Caliber:
    """A curve that is zero at a closure.

    Attributes
    ----------
    site
        The name of its site or, in an axial cine, of the region that its slice crosses, if any.
    min_resolved, min_open
        The calibres from which a frame is narrow, and open.
    """

    site: str | None
    curves: SiteCurves
    min_resolved: float
    min_open: float

    def classify_frames(self) -> Array:
        """Return each frame's ``CaliberState`` value (frames,), or None if it is unknown."""
        calibers = self.curves.calibers.round(4)
        states = np.full(len(calibers), None, object)
        states[calibers >= 0] = CaliberState.OPEN.value
        states[calibers < self.min_open] = CaliberState.NARROW.value
        states[calibers < self.min_resolved] = CaliberState.UNRESOLVED.value
        states[calibers == 0] = CaliberState.CLOSED.value
        return states


@dataclass(kw_only=True)
class Curves:
    """The measurements of each frame, which are NaN where they are unknown.

    Attributes
    ----------
    sizes
        The airway's size (frames,) by its curve key. An axial cine has none.
    calibers
        By curve key.
    palate_tip_positions_mm
        As in ``SeriesCalibers``.
    flags
        Why a curve is unknown or covers only part of its site.
    """

    sizes: dict[str, Array]
    calibers: dict[str, Caliber]
    palate_tip_positions_mm: Array
    caliber_map: CaliberMap | None = None
    flags: list[Flag] = field(default_factory=list)

    @property
    def values(self) -> dict[str, Array]:
        """The sizes, and then the calibres, by curve key."""
        return self.sizes | {key: item.curves.calibers for key, item in self.calibers.items()}

    def clear_frames(self, is_cleared: Array) -> None:
        """Make every value unknown in the frames where ``is_cleared`` (frames,) is True."""
        arrays = [*self.sizes.values(), self.palate_tip_positions_mm]
        for caliber in self.calibers.values():
            arrays += vars(caliber.curves).values()
        if self.caliber_map is not None:
            arrays.append(self.caliber_map.calibers)
        for array in arrays:
            array[is_cleared] = np.nan


def measure_curves(prediction: DynamicPrediction) -> Curves:
    """Return the curves of ``prediction``. All values are unknown if its labels were erased.

    Raises
    ------
    LabelsError
        If a sagittal cine has lumen on several slices.
    """
    curves = _create_unknown_curves(prediction)
    if _has_erased_labels(prediction):
        message = "No frame has an airway label, so nothing is measured."
        curves.flags.append(Flag(FlagCode.NOT_FOUND, message, "airway"))
    elif prediction.mode == Mode.AXIAL_CINE:
        _fill_slice_areas(curves, prediction)
    else:
        _fill_sizes(curves, prediction)
        _fill_calibers(curves, prediction)
    return curves


def get_slice_curve_keys(grid: Grid) -> list[str]:
    """Return the key of each slice's area curve, for an axial cine on ``grid``."""
    slice_count = grid.size_ijk[grid.slice_axis]
    if slice_count == 1:
        return ["area_mm2"]
    return [f"slice_{index}_area_mm2" for index in range(slice_count)]


def get_site_curve_key(mode: Mode, site: Site) -> str:
    """Return the key of the calibre of ``site``, in a sagittal or a 3D+time ``mode``."""
    return f"{site}_gap_mm" if mode == Mode.SAGITTAL_CINE else f"{site}_min_area_mm2"


def _has_erased_labels(prediction: DynamicPrediction) -> bool:
    """Return whether all frames are empty for lack of labels, and not because they are closed."""
    if any(prediction.masks):
        return False
    if prediction.provenance.is_edited:
        return True
    if any(prediction.trimmed):
        return False
    # Only in an axial cine can the networks find the airway closed in every frame.
    return prediction.metadata.is_user_supplied or prediction.mode != Mode.AXIAL_CINE


def _get_size_key(mode: Mode) -> str:
    return "area_mm2" if mode == Mode.SAGITTAL_CINE else "volume_ml"


def _create_unknown_curves(prediction: DynamicPrediction) -> Curves:
    """Return all curves of the prediction's mode, in their stored order, filled with NaN."""
    mode, grid, frame_count = prediction.mode, prediction.grid, len(prediction.masks)
    lateral_mm, anteroposterior_mm, _ = grid.spacing_mm[list(grid.ras_axes)]
    pixel_size, min_open = lateral_mm * anteroposterior_mm, NARROW_AREA_MM2
    if mode == Mode.SAGITTAL_CINE:
        pixel_size, min_open = anteroposterior_mm, NARROW_GAP_MM
    sizes: dict[str, Array] = {}
    sites: dict[str, str | None]
    if mode == Mode.AXIAL_CINE:
        regions = [region and region.value for region in prediction.metadata.slice_regions]
        sites = dict(zip(get_slice_curve_keys(grid), regions, strict=True))
    else:
        sizes[_get_size_key(mode)] = np.full(frame_count, np.nan)
        sites = {get_site_curve_key(mode, site): site.value for site in Site}
    calibers = {
        key: Caliber(
            site=site,
            curves=SiteCurves.create_unknown(frame_count),
            min_resolved=MIN_RESOLVED_PIXELS * pixel_size,
            min_open=min_open,
        )
        for key, site in sites.items()
    }
    return Curves(
        sizes=sizes, calibers=calibers, palate_tip_positions_mm=np.full(frame_count, np.nan)
    )


def _get_pixel_area_mm2(grid: Grid) -> float:
    return float(1000 * grid.voxel_volume_ml / grid.spacing_mm[grid.slice_axis])


def _measure_slice_areas(prediction: DynamicPrediction) -> Array:
    """Return the areas (frames, slices) of an axial cine. A slice that no air passes has zero."""
    grid, details = prediction.grid, prediction.get_details()
    array_axis = 2 - grid.slice_axis
    areas_mm2 = np.zeros((len(details), grid.shape[array_axis]))
    if supports := get_air_supports(prediction.masks, details):
        box = get_enclosing_box(supports)
        air = np.moveaxis(stack_air(prediction.masks, details, box), 1 + array_axis, 1)
        pixel_counts = air.sum(axis=(2, 3)) / FRACTION_SCALE
        pixel_counts[air.max(axis=(2, 3)) < MIN_AIR_VALUE] = 0
        areas_mm2[:, box[array_axis]] = pixel_counts * _get_pixel_area_mm2(grid)
    return areas_mm2


def _fill_slice_areas(curves: Curves, prediction: DynamicPrediction) -> None:
    areas_mm2 = _measure_slice_areas(prediction)
    positions_mm = np.full(len(curves.calibers), np.nan)
    if prediction.metadata.slice_positions_mm:
        positions_mm[:] = np.array(prediction.metadata.slice_positions_mm, float)
    for slice_index, (key, caliber) in enumerate(curves.calibers.items()):
        if caliber.site is None and not areas_mm2[:, slice_index].any():
            # A slice that misses the airway is unknown, not closed.
            message = f"No airway was found on slice {slice_index}."
            curves.flags.append(Flag(FlagCode.NOT_FOUND, message, key))
            positions_mm[slice_index] = np.nan
        else:
            caliber.curves.calibers[:] = areas_mm2[:, slice_index]
            caliber.curves.positions_mm[:] = positions_mm[slice_index]
    order = np.argsort(positions_mm)[: np.isfinite(positions_mm).sum()]
    if len(order) > 1:
        curves.caliber_map = CaliberMap(positions_mm[order], areas_mm2[:, order])


def _fill_sizes(curves: Curves, prediction: DynamicPrediction) -> None:
    grid, key = prediction.grid, _get_size_key(prediction.mode)
    non_empty_masks = [mask for mask in prediction.masks if mask]
    if not non_empty_masks:
        curves.flags.append(
            Flag(FlagCode.OUTSIDE_LEVELS, "No airway lies between the levels.", key)
        )
        return
    counts = np.array([np.count_nonzero(mask.voxels) if mask else 0 for mask in prediction.masks])
    if prediction.mode == Mode.DYNAMIC_3D:
        curves.sizes[key] = counts * grid.voxel_volume_ml
        return
    slice_count = grid.crop(get_enclosing_box(non_empty_masks)).size_ijk[grid.slice_axis]
    if slice_count > 1:
        raise LabelsError(
            f"The airway labels span several sagittal slices ({slice_count}). "
            "Keep only the midline slice's labels."
        )
    curves.sizes[key] = counts * _get_pixel_area_mm2(grid)


def _fill_calibers(curves: Curves, prediction: DynamicPrediction) -> None:
    measured = measure_calibers(prediction)
    curves.caliber_map = measured.caliber_map
    curves.palate_tip_positions_mm = measured.palate_tip_positions_mm
    for site in Site:
        key = get_site_curve_key(prediction.mode, site)
        curves.calibers[key] = replace(curves.calibers[key], curves=measured.sites[site])
        if code := measured.coverage[site]:
            message = f"{format_title(site)} airway: {_COVERAGE_DESCRIPTIONS[code]}."
            structure = f"{site}_airway"
            curves.flags.append(
                Flag(code, message, structure if structure in MEASURED_REGIONS.values() else key)
            )
