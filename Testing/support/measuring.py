"""Predictions with known measurements, built without running a network."""

import numpy as np

from support.phantoms import make_segmentation
from UpperAirwaySegLib.core.anatomy import MIN_NASOPHARYNX_HEIGHT_MM, Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import DynamicPrediction, SeriesMetadata, StaticPrediction
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.measurement.dynamic import measure_dynamic
from UpperAirwaySegLib.measurement.static import measure_static

SAGITTAL_GRID = Grid.create_axis_aligned((0, 0, 0), (1, 40, 100), 1.0)
VOLUME_GRID = Grid.create_axis_aligned((-30, -20, 0), (61, 81, 100), 1.0)
AXIAL_GRID = Grid((3, 20, 20), np.diag([1.5, 2.0, 30, 1]))
BOUNDARY_HEIGHTS_MM = {
    Boundary.SUPERIOR: 84,
    Boundary.HARD_PALATE: 80,
    Boundary.PALATE_TIP: 55,
    Boundary.EPIGLOTTIS_BASE: 25,
    Boundary.INFERIOR: 10,
}


def get_flag_set(measurements):
    """Return the flags of ``measurements`` as a set of (code, structure)."""
    return {(flag["code"], flag["structure"]) for flag in measurements["flags"]}


def measure_phantom(scan, labels, *, fat_threshold=None, dixon=None):
    """Return the static measurements of a label image on the grid of ``scan``."""
    prediction = StaticPrediction.from_segmentation(make_segmentation(labels, scan.ijk_to_ras))
    options = MeasurementOptions.create(fat_threshold=fat_threshold)
    return measure_static(scan, FieldOfView.from_grid(scan.grid), prediction, options, dixon)


def make_located_prediction(segmentation, heights_mm, center_mm):
    """Return a prediction as the networks do, with boundaries at R = A = ``center_mm``.

    ``heights_mm`` holds the S coordinate of each level and of the lumen's end.
    """
    roof_mm = heights_mm[Boundary.HARD_PALATE] + MIN_NASOPHARYNX_HEIGHT_MM
    proposed_ras = {
        boundary: np.array([center_mm, center_mm, height_mm], float)
        for boundary, height_mm in (heights_mm | {Boundary.PHARYNX_ROOF: roof_mm}).items()
    }
    return StaticPrediction.from_segmentation(segmentation, proposed_ras)


def make_sagittal_frame(retropalatal_gap_mm, retroglossal_gap_mm):
    """Return a 12 mm channel on ``SAGITTAL_GRID``, narrowed to these gaps for 5 mm each."""
    lumen = np.zeros(SAGITTAL_GRID.shape, bool)
    lumen[:, 10:22] = True
    lumen[65:70, 10 + retropalatal_gap_mm :] = False
    lumen[35:40, 10 + retroglossal_gap_mm :] = False
    return lumen


def make_volume_frame(stenosis_radius_mm, tilt_deg=0.0):
    """Return a cylinder of radius 8 mm on ``VOLUME_GRID``, with a stenosis around S = 68 mm."""
    right, anterior, superior = VOLUME_GRID.get_points_ras(np.ones(VOLUME_GRID.shape, bool)).T
    tilt = np.radians(tilt_deg)
    offsets_mm = (anterior - 20.3) * np.cos(tilt) - (superior - 55) * np.sin(tilt)
    radii_mm = np.where(np.abs(superior - 68) < 6, stenosis_radius_mm, 8.0)
    return (np.hypot(right - 0.2, offsets_mm) < radii_mm).reshape(VOLUME_GRID.shape)


def make_dynamic_prediction(mode, frames, grid, **metadata):
    """Return boolean ``frames`` as a prediction that is cut at ``BOUNDARY_HEIGHTS_MM``."""
    proposed_ras = {}
    if mode != Mode.AXIAL_CINE:
        for boundary, height_mm in BOUNDARY_HEIGHTS_MM.items():
            proposed_ras[boundary] = np.array([0.0, 20, height_mm])
    prediction = DynamicPrediction(
        mode=mode,
        grid=grid,
        masks=[Mask.from_array(np.ascontiguousarray(frame)) for frame in frames],
        trimmed=[None] * len(frames),
        proposed_ras=proposed_ras,
        metadata=SeriesMetadata(**metadata),
    )
    return prediction.apply_levels(Levels())


def make_sagittal_prediction(*frames):
    return make_dynamic_prediction(Mode.SAGITTAL_CINE, frames, SAGITTAL_GRID)


def make_noise_series(prediction, frame_time_s=0.5):
    """Return a series that fits ``prediction``. With ``frame_time_s`` None, it has no times."""
    frame_count = len(prediction.masks)
    frames = np.random.default_rng(0).random((frame_count, *prediction.grid.shape))
    times_s = None if frame_time_s is None else frame_time_s * np.arange(frame_count)
    return Series(frames, prediction.grid.ijk_to_ras, times_s)


def measure_frames(prediction, frame_time_s=0.5, **options):
    """Return the dynamic measurements of ``prediction``, with these ``MeasurementOptions``."""
    series = make_noise_series(prediction, frame_time_s)
    return measure_dynamic(series, prediction, MeasurementOptions.create(**options))


def measure_curve(prediction, key):
    return [frame[key] for frame in measure_frames(prediction)["frames"]]
