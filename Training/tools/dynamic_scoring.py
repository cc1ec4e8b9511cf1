"""Scoring the dynamic models on the outlined frames of real sagittal cines.

Throughout, ``model_directory`` holds models that replace the shipped ones, or is None.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from UpperAirwaySegLib.core.anatomy import PALATE_THICKNESS_MM, Boundary
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.frame_detail import FrameDetail
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.prediction import DynamicPrediction
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.series_predictor import propose_series_boundaries
from UpperAirwaySegLib.measurement.airway.dynamic_sites import Site
from UpperAirwaySegLib.measurement.curves import get_site_curve_key, measure_curves
from UpperAirwaySegLib.measurement.dynamic_schema import get_frame_values

from .annotation import CINE_TISSUES, CineAnnotation, read_cine_annotation
from .metrics import SCORING_SPACING_MM, compute_dice
from .pipelines import create_dynamic_pipeline
from .sources import SourceSplit, SourceType, read_sources
from .tables import print_table

DICE_AT_PROPOSED_LEVELS = "Airway Dice, proposed levels"
DICE_AT_ANNOTATED_LEVELS = "Airway Dice, annotated levels"
#: A gap is too narrow if it is below the outlines' by more than this many pixels.
MAX_GAP_DEFICIT_PIXELS = 2

#: The samples of each metric, whose mean is its value. NaN is a sample that does not apply.
type MetricSamples = dict[str, list[float]]
#: The model directories to compare, by column title.
type ModelColumns = Mapping[str, Path | None]


def print_real_cine_scores(scans_directory: Path, models: ModelColumns) -> None:
    """Score ``models`` on the test set's cines in ``scans_directory``, by speaker and pooled."""
    groups: dict[str, list[Path]] = defaultdict(list)
    for source in read_sources(SourceSplit.TEST, SourceType.CINE):
        groups[source.subject].append(source.get_scan_path(scans_directory))
    pooled: dict[str, list[MetricSamples]] = defaultdict(list)
    for subject, paths in groups.items():
        columns = {
            title: [score_real_cine(path, directory) for path in paths]
            for title, directory in models.items()
        }
        print_metric_table(f"{subject}: {len(paths)} series", columns)
        for title, scores in columns.items():
            pooled[title] += scores
    print_metric_table(f"All {len(groups)} speakers", pooled)


def print_metric_table(title: str, columns: Mapping[str, Sequence[MetricSamples]]) -> None:
    """Print under ``title`` each metric's mean and sample count, pooled within ``columns``."""
    metrics = dict.fromkeys(
        metric for scores in columns.values() for samples in scores for metric in samples
    )
    rows = []
    for metric in metrics:
        row: list[object] = [metric]
        for scores in columns.values():
            values = np.concatenate([samples.get(metric, []) for samples in scores])
            values = values[np.isfinite(values)]
            row += [values.mean() if len(values) else None, len(values)]
        rows.append(row)
    print_table(title, ["Metric", *(cell for name in columns for cell in (name, "Count"))], rows)


def score_real_cine(scan_path: Path, model_directory: Path | None) -> MetricSamples:
    """Segment the sagittal cine at ``scan_path``, and score each of its outlined frames.

    The outlines are cut at their own levels, and their gaps are measured as the product does.
    """
    cine = read_cine_annotation(scan_path, SCORING_SPACING_MM)
    reference = _create_reference(cine)
    superior_mm, inferior_mm = (
        reference.proposed_ras[boundary][2] for boundary in (Boundary.SUPERIOR, Boundary.INFERIOR)
    )
    pipeline = create_dynamic_pipeline(cine.series, Mode.SAGITTAL_CINE, model_directory)
    prediction = pipeline.predict(Levels())
    trimmed = prediction.apply_levels(Levels(superior=superior_mm, inferior=inferior_mm))
    airway_masks = {
        frame_index: to_full_array(mask, cine.grid)
        for frame_index, mask in zip(cine.airway_masks, reference.masks, strict=True)
    }
    samples = {
        DICE_AT_PROPOSED_LEVELS: _compute_frame_dice(prediction.masks, airway_masks, cine),
        DICE_AT_ANNOTATED_LEVELS: _compute_frame_dice(trimmed.masks, airway_masks, cine),
    }
    for name in CINE_TISSUES:
        masks = [getattr(detail, name) for detail in prediction.get_details()]
        if any(masks):
            samples[f"Dice, {name}"] = _compute_frame_dice(masks, cine.tissue_masks[name], cine)

    measurements = pipeline.measure(prediction).measurements
    true_curves = measure_curves(reference).values
    pixel_mm = cine.series.grid.spacing_mm.min()
    for site in Site:
        key = get_site_curve_key(Mode.SAGITTAL_CINE, site)
        gaps_mm = np.array(get_frame_values(measurements, key), float)[list(cine.airway_masks)]
        errors_mm = gaps_mm - true_curves[key]
        samples[f"Absolute error, {key}"] = np.abs(errors_mm).tolist()
        samples[f"Signed error, {key}"] = errors_mm.tolist()
        if site == Site.RETROGLOSSAL:
            is_too_narrow = errors_mm[np.isfinite(errors_mm)] < -MAX_GAP_DEFICIT_PIXELS * pixel_mm
            samples["Retroglossal gap over two pixels too narrow"] = is_too_narrow.tolist()
    for boundary, height_mm in ((Boundary.SUPERIOR, superior_mm), (Boundary.INFERIOR, inferior_mm)):
        error_mm = prediction.proposed_ras[boundary][2] - height_mm
        samples[f"Signed error of the {boundary} level (mm)"] = [error_mm]
    return samples


def to_full_array(mask: Mask | None, grid: Grid) -> Array:
    """Return ``mask`` as booleans (k, j, i) on the whole of ``grid``."""
    voxels = np.zeros(grid.shape, bool)
    if mask:
        voxels[mask.box] = mask.voxels
    return voxels


def _create_reference(cine: CineAnnotation) -> DynamicPrediction:
    """Return the outlined frames of ``cine`` as a series, cut at the annotated levels."""

    def get_tissue(name: str, frame_index: int) -> Mask | None:
        mask = cine.tissue_masks[name].get(frame_index)
        return None if mask is None else Mask.from_array(mask)

    reference = DynamicPrediction(
        mode=Mode.SAGITTAL_CINE,
        grid=cine.grid,
        masks=[Mask.from_array(mask) for mask in cine.airway_masks.values()],
        trimmed=[None] * len(cine.airway_masks),
        details=[
            FrameDetail(
                soft_palate=get_tissue("soft_palate", frame_index),
                epiglottis=get_tissue("epiglottis", frame_index),
            )
            for frame_index in cine.airway_masks
        ],
        proposed_ras=propose_series_boundaries(cine.landmarks_ras, PALATE_THICKNESS_MM),
    )
    return reference.apply_levels(Levels())


def _compute_frame_dice(
    masks: Sequence[Mask | None], references: Mapping[int, Array], cine: CineAnnotation
) -> list[float]:
    """Score ``masks`` on the grid of the series against ``references`` on that of its outlines."""
    grid = cine.series.grid
    points_ras = cine.grid.get_points_ras(np.ones(cine.grid.shape, bool))
    points_kji = transform_points(grid.ras_to_ijk, points_ras).T[::-1]
    scores = []
    for frame_index, reference in references.items():
        # Of several slices, the one that was segmented is compared with the one that was outlined.
        mask = to_full_array(masks[frame_index], grid).max(2 - grid.slice_axis, keepdims=True)
        values = ndimage.map_coordinates(mask.astype(float), points_kji, order=1, mode="nearest")
        is_annotated = ~cine.ignore_masks[frame_index].ravel()
        scores.append(compute_dice((values > 0.5) & is_annotated, reference.ravel() & is_annotated))
    return scores
