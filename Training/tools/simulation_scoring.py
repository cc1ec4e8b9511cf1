"""Scoring the dynamic models on series that are simulated from held-out scans.

The deformations are of a family that training does not use. The ground truth is trimmed, divided
and measured by the product, at the levels that it proposed, but with the true tissues.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from UpperAirwaySegLib.core.anatomy import STRUCTURES, Landmark
from UpperAirwaySegLib.core.enums import CINE_MODES, Mode
from UpperAirwaySegLib.core.frame_detail import FractionMap, FrameDetail
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.core.prediction import DynamicPrediction
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.measurement.curves import Curves, measure_curves
from UpperAirwaySegLib.measurement.dynamic import MIN_FRAME_CONFIDENCE
from UpperAirwaySegLib.measurement.dynamic_schema import get_frame_values

from .dynamic_scoring import MetricSamples, ModelColumns, print_metric_table, to_full_array
from .metrics import compute_dice
from .motion_events import MotionFamily, MotionOptions
from .pipelines import create_dynamic_pipeline, to_label_image
from .simulation import SeriesSimulator, SimulatedSeries
from .sources import SourceSplit, SourceType, create_named_rng, read_sources

DYNAMIC_MODES = (*CINE_MODES, Mode.DYNAMIC_3D)
CINE_FRAME_COUNT = 24
VOLUME_FRAME_COUNT = 12
EVENT_PROBABILITY = 0.4
#: An axial cine is skipped if more than this fraction of it is outside the static scan.
MAX_IGNORED_FRACTION = 0.3
#: The ground truth is open where a path has more than this air fraction throughout.
OPEN_AIR_FRACTION = 0.5
#: It is closed where no path has more than this. Otherwise it is a slit.
CLOSED_AIR_FRACTION = 0.15


def print_simulation_scores(
    scans_directory: Path, split: SourceSplit, modes: Sequence[Mode], models: ModelColumns
) -> None:
    """Score ``models`` in ``modes``, on simulations of the ``split`` of ``scans_directory``."""
    scores: dict[Mode, dict[str, list[MetricSamples]]] = {mode: defaultdict(list) for mode in modes}
    sources = read_sources(split, SourceType.STATIC)
    for source in sources:
        simulator = _create_simulator(source.get_scan_path(scans_directory))
        for mode in modes:
            for simulated in iter_simulations(simulator, mode, source.name):
                for title, directory in models.items():
                    scores[mode][title].append(score_simulated_series(simulated, mode, directory))
    for mode in modes:
        print_metric_table(f"{mode}, simulated from {len(sources)} scans", scores[mode])


def iter_simulations(
    simulator: SeriesSimulator, mode: Mode, name: str
) -> Iterator[SimulatedSeries]:
    """Yield the series that ``simulator`` makes in ``mode``, seeded by the scan's ``name``.

    They are two sagittal cines, a retropalatal and a retroglossal axial cine, or one 3D series.
    """
    rng = create_named_rng(f"{name} {mode}")
    options = MotionOptions(family=MotionFamily.HELD_OUT, event_probability=EVENT_PROBABILITY)
    if mode == Mode.DYNAMIC_3D:
        yield simulator.simulate(mode, VOLUME_FRAME_COUNT, options, rng)
        return
    palate_mm = simulator.landmarks_ras[Landmark.HARD_PALATE][2]
    tip_mm = simulator.landmarks_ras[Landmark.PALATE_TIP][2]
    base_mm = simulator.landmarks_ras[Landmark.EPIGLOTTIS_BASE][2]
    is_axial = mode == Mode.AXIAL_CINE
    for height_mm in ((palate_mm + tip_mm) / 2, (tip_mm + base_mm) / 2):
        options = replace(options, site_height_mm=height_mm if is_axial else None)
        simulated = simulator.simulate(mode, CINE_FRAME_COUNT, options, rng)
        if not is_axial or simulated.ignore_mask.mean() <= MAX_IGNORED_FRACTION:
            yield simulated


def score_simulated_series(
    simulated: SimulatedSeries, mode: Mode, model_directory: Path | None
) -> MetricSamples:
    """Segment ``simulated`` in ``mode`` with the models in ``model_directory``, and score it."""
    try:
        pipeline = create_dynamic_pipeline(simulated.series, mode, model_directory)
        prediction = pipeline.predict(Levels())
    except ScanError:
        return {"Series rejected": [1.0]}
    samples: MetricSamples = {"Series rejected": [0.0]}
    coarse_masks = _downsample_air_fractions(simulated) > OPEN_AIR_FRACTION
    reference = _replace_frames(prediction, prediction.grid, coarse_masks, [])
    if not any(reference.masks):
        return samples
    samples["Dice"] = [compute_dice(_stack_masks(prediction), _stack_masks(reference))]

    measurements = pipeline.measure(prediction).measurements
    curves = {
        key: np.array(get_frame_values(measurements, key), float) for key in measurements["curves"]
    }
    truth = _measure_truth(simulated, prediction, OPEN_AIR_FRACTION, has_fractions=True)
    size_key, true_sizes = next(iter(truth.values.items()))
    errors = np.abs(curves[size_key] - true_sizes)
    samples["Error of the area or volume curve / its peak"] = [errors.mean() / true_sizes.max()]
    for key in truth.calibers:
        samples[f"Absolute error, {key}"] = np.abs(curves[key] - truth.values[key]).tolist()
    confidences = np.array(get_frame_values(measurements, "confidence"), float)
    samples["Frames marked as uncertain"] = (confidences < MIN_FRAME_CONFIDENCE).tolist()

    def find_closures(calibers: Mapping[str, Array]) -> Array:
        return np.array([calibers[key] == 0 for key in truth.calibers])

    pixel_mm = prediction.grid.spacing_mm[0]
    pixel_size = pixel_mm if mode == Mode.SAGITTAL_CINE else pixel_mm**2
    is_sub_pixel = np.array([truth.values[key] < pixel_size for key in truth.calibers]).any(axis=0)
    return samples | score_closures(
        find_closures(curves),
        find_closures(_measure_truth(simulated, prediction, CLOSED_AIR_FRACTION).values),
        find_closures(_measure_truth(simulated, prediction, OPEN_AIR_FRACTION).values),
        is_sub_pixel,
    )


def score_closures(
    is_read_closed: Array, is_closed: Array, is_not_open: Array, is_sub_pixel: Array
) -> MetricSamples:
    """Compare the measured closures with the two true states, all booleans (site, frame).

    A frame has the state of its narrowest site. In a closed frame, a site that is read as closed
    is right unless it is truly open. ``is_sub_pixel`` (frame,) marks a calibre under one pixel.
    """
    is_frame_read_closed, is_frame_closed = is_read_closed.any(axis=0), is_closed.any(axis=0)
    is_frame_open = ~is_not_open.any(axis=0) & ~is_frame_closed
    samples = {
        "Closed frames found": is_frame_read_closed[is_frame_closed],
        "Open frames read as closed": is_frame_read_closed[is_frame_open],
        "Of those, under one pixel": is_frame_read_closed[is_frame_open & is_sub_pixel],
        "Slits read as closed": is_frame_read_closed[~is_frame_open & ~is_frame_closed],
    }
    if len(is_closed) > 1:
        samples["Closures at the right site"] = is_not_open[is_read_closed & is_frame_closed]
    return {metric: values.tolist() for metric, values in samples.items()}


def _create_simulator(scan_path: Path) -> SeriesSimulator:
    """Return a simulator whose ground truth is the shipped static models' segmentation."""
    scan = read_volume(scan_path)
    # The pipeline would trim the lumen at the levels, and does not return the locator's landmarks.
    predictor = StaticPredictor(scan, InferenceOptions())
    segmentation = predictor.predict().segmentation
    return SeriesSimulator(scan, to_label_image(segmentation), predictor.landmarks_ras)


def _measure_truth(
    simulated: SimulatedSeries,
    prediction: DynamicPrediction,
    min_air_fraction: float,
    *,
    has_fractions: bool = False,
) -> Curves:
    """Measure the voxels above ``min_air_fraction``, or the fractions if ``has_fractions``."""
    air_fractions = simulated.air_fractions.astype(np.float32)
    details = [
        FrameDetail(
            air_fraction=FractionMap.from_array(fractions) if has_fractions else None,
            soft_palate=Mask.from_array(labels == STRUCTURES["soft_palate"].value),
            epiglottis=Mask.from_array(labels == STRUCTURES["epiglottis"].value),
        )
        for fractions, labels in zip(air_fractions, simulated.tissue_labels, strict=True)
    ]
    masks = air_fractions > min_air_fraction
    return measure_curves(_replace_frames(prediction, simulated.truth_grid, masks, details))


def _replace_frames(
    prediction: DynamicPrediction, grid: Grid, masks: Array, details: list[FrameDetail]
) -> DynamicPrediction:
    """Return ``prediction`` with ``masks`` (t, k, j, i) and ``details`` on ``grid``, trimmed."""
    reference = replace(
        prediction,
        grid=grid,
        masks=[Mask.from_array(mask) for mask in masks],
        trimmed=[None] * len(masks),
        details=details,
        levels=None,
    )
    return reference.apply_levels(Levels())


def _stack_masks(prediction: DynamicPrediction) -> Array:
    return np.array([to_full_array(mask, prediction.grid) for mask in prediction.masks])


def _downsample_air_fractions(simulated: SimulatedSeries) -> Array:
    """Return the air fractions (t, k, j, i) on the series' own grid."""
    slice_count, row_count, column_count = simulated.series.grid.shape
    row_factor = simulated.truth_grid.shape[1] // row_count
    column_factor = simulated.truth_grid.shape[2] // column_count
    blocks = simulated.air_fractions.astype(np.float32).reshape(
        -1, slice_count, row_count, row_factor, column_count, column_factor
    )
    return np.asarray(np.einsum("tkjmin->tkji", blocks) / (row_factor * column_factor))
