"""Scoring the static models against outlines, and against the published labels of nasal CTs.

Throughout, ``model_directory`` holds models that replace the shipped ones, or is None.
"""

from collections import defaultdict
from enum import StrEnum
from pathlib import Path

import numpy as np
from scipy import ndimage

from UpperAirwaySegLib.baselines.registry import BASELINES
from UpperAirwaySegLib.core.anatomy import PRIMARY_LEVELS, STRUCTURES, Boundary
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import BoundaryPoints
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import STATIC_ROLES, NetworkRole
from UpperAirwaySegLib.inference.model_io import load_inference_models
from UpperAirwaySegLib.inference.probability_map import predict_probabilities
from UpperAirwaySegLib.inference.resampling import compute_voxel_centers
from UpperAirwaySegLib.io.readers import read_volume

from .annotation import parse_landmarks, read_scan_annotation, read_scan_outlines
from .ct_conversion import (
    NASAL_CAVITY_VALUES,
    NASOPHARYNX_VALUE,
    SINUS_VALUES,
    read_nasalseg_labels,
    synthesize_mri,
)
from .metrics import (
    SCORING_SPACING_MM,
    compute_dice,
    compute_in_plane_dice,
    compute_inter_reader_dice,
)
from .perturbations import change_pose
from .pipelines import predict_on_fine_grid, predict_scan, to_label_image
from .sources import OutlineSet, Source, SourceSplit, SourceType, get_scan_name, read_sources
from .tables import print_score_table

#: The ``wall_attenuation`` of the two pseudo-MRIs on which each CT is scored.
WALL_ATTENUATIONS = {"walls": 0, "no_walls": 1}
#: A scan is also reported as high-resolution if none of its voxel edges is longer than this.
MAX_FINE_SPACING_MM = 1.4
SMALL_HEAD_SCALE = 0.65
LARYNGEAL_LEVELS = (Boundary.EPIGLOTTIS_BASE, Boundary.INFERIOR)


class Comparison(StrEnum):
    """What is scored against what. The reference is the first reader unless it is stated."""

    MODEL = "Model"
    SECOND_READER = "Second reader"
    MODEL_AGAINST_SECOND_READER = "Model against second reader"


def print_static_scores(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    """Score the scans of ``split`` in ``scans_directory``, and print a table for each comparison.

    Of the training set, only the MRIs with outlines in ``OutlineSet.FINE`` are scored.
    """
    is_training_set = split == SourceSplit.TRAIN
    outline_set = OutlineSet.FINE if is_training_set else OutlineSet.HELD_OUT
    tables: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for source in read_sources(split):
        if source.get_outline_path(outline_set).exists():
            contrast = "other contrasts" if "-t2" in source.name else "T1 heads"
            comparisons = score_mri(scans_directory, source, outline_set, model_directory)
            for comparison, scores in comparisons.items():
                tables[f"{comparison}, {contrast}"][source.name] = scores
            scan = read_volume(source.get_scan_path(scans_directory))
            if scan.grid.spacing_mm.max() <= MAX_FINE_SPACING_MM:
                tables["Model, near 1 mm"][source.name] = comparisons[Comparison.MODEL]
            outline_path = source.get_outline_path(outline_set)
            if errors_mm := score_small_head(scan, outline_path, model_directory):
                tables[f"Heads scaled to {SMALL_HEAD_SCALE}"][source.name] = errors_mm
        elif source.type == SourceType.TONGUE and not is_training_set:
            tongue_path = source.get_scan_path(scans_directory)
            tables["Tongue muscles"][source.name] = score_tongue(tongue_path, model_directory)
        elif source.type == SourceType.NASAL_CT and not is_training_set:
            ct_path = source.get_scan_path(scans_directory)
            tables["Nasal cavity"][source.name] = score_ct(ct_path, model_directory)
    for title in sorted(tables):
        print_score_table(title, tables[title])


def score_mri(
    scans_directory: Path, source: Source, outline_set: OutlineSet, model_directory: Path | None
) -> dict[Comparison, dict[str, float]]:
    """Segment ``source`` in ``scans_directory``, and score it on its outlines in ``outline_set``.

    Returns
    -------
    For each comparison, the in-plane Dice by structure and the absolute error of each level as
    ``<level>_mm``. Without a second reading, there is only ``Comparison.MODEL``.
    """
    scan = read_volume(source.get_scan_path(scans_directory))
    prediction = predict_on_fine_grid(scan, model_directory)
    labels = to_label_image(prediction.segmentation)
    reference_path = source.get_outline_path(outline_set)
    reference = read_scan_annotation(reference_path, scan.grid, SCORING_SPACING_MM)
    scores = {
        Comparison.MODEL: {
            **compute_in_plane_dice(labels, reference.planes),
            **_compute_level_errors(prediction.boundaries_ras, reference.landmarks_ras),
        }
    }
    second_path = source.get_outline_path(OutlineSet.SECOND_READER)
    if second_path.exists():
        second = read_scan_annotation(second_path, scan.grid, SCORING_SPACING_MM)
        scores[Comparison.SECOND_READER] = {
            **compute_inter_reader_dice(reference.planes, second.planes),
            **_compute_level_errors(second.landmarks_ras, reference.landmarks_ras),
        }
        scores[Comparison.MODEL_AGAINST_SECOND_READER] = compute_in_plane_dice(
            labels, second.planes
        )
    return scores


def score_small_head(
    scan: Scan, outline_path: Path, model_directory: Path | None
) -> dict[str, float]:
    """Scale ``scan`` down, and return the errors of the laryngeal levels in ``outline_path``."""
    landmarks_ras = parse_landmarks(read_scan_outlines(outline_path)["landmarks_ras"])
    reference_ras = {
        level: SMALL_HEAD_SCALE * landmarks_ras[level]
        for level in LARYNGEAL_LEVELS
        if level in landmarks_ras
    }
    if not reference_ras:
        return {}
    small_scan = change_pose(scan, np.zeros(3), scale=SMALL_HEAD_SCALE).scan
    prediction = predict_scan(small_scan, model_directory)
    return _compute_level_errors(prediction.boundaries_ras, reference_ras)


def score_tongue(scan_path: Path, model_directory: Path | None) -> dict[str, float]:
    """Return the fraction of the published muscles of ``scan_path`` that is labelled as tongue."""
    muscles = read_volume(scan_path.with_name(f"{get_scan_name(scan_path)}.labels.nii.gz"))
    labels = predict_scan(read_volume(scan_path), model_directory).segmentation.to_labels()
    return {"recall": float(np.mean(labels[muscles.voxels > 0] == STRUCTURES["tongue"].value))}


def score_ct(ct_path: Path, model_directory: Path | None) -> dict[str, float]:
    """Score the upper lumen network on 1 mm pseudo-MRIs of the CT at ``ct_path``.

    The network runs outside the pipeline, because the CTs are cropped too tightly for the locator.

    Returns
    -------
    For each key of ``WALL_ATTENUATIONS``, the nasal cavity's 3D Dice. ``%sinus_<key>`` is the
    percentage of the maxillary sinuses that is labelled as lumen, and ``%joined_<key>`` that of the
    nasal cavity that is connected to the pharynx. ``%joined_reference`` is the same for the labels.
    """
    ct, labels = read_volume(ct_path), read_nasalseg_labels(ct_path)
    is_nasal = np.isin(labels.voxels, NASAL_CAVITY_VALUES)
    is_sinus = np.isin(labels.voxels, SINUS_VALUES)
    corners_ras = labels.grid.corners_ras
    bounds_ras = np.array([corners_ras.min(axis=0), corners_ras.max(axis=0)])
    role = NetworkRole.UPPER_LUMEN
    model = load_inference_models(STATIC_ROLES, model_directory, BASELINES)[role]
    is_pharynx = labels.voxels == NASOPHARYNX_VALUE
    scores = {"%joined_reference": _compute_joined_percentage(is_nasal, is_pharynx)}
    for variant, wall_attenuation in WALL_ATTENUATIONS.items():
        scan = synthesize_mri(ct, 1.0, np.random.default_rng(0), wall_attenuation)
        output = predict_probabilities(
            BiasCorrectedImage(scan), model, bounds_ras, InferenceDevice()
        )
        if output is None:
            raise ValueError(f"The labels of ct_path={ct_path} are outside its field of view.")
        probabilities = output.sample_points(compute_voxel_centers(labels.grid)).cpu().numpy()
        is_lumen = probabilities.sum(axis=0) > 0.5
        is_predicted = is_lumen & (probabilities.argmax(0) == output.labels.index("nasal_cavity"))
        scores[variant] = compute_dice(is_predicted, is_nasal)
        scores[f"%sinus_{variant}"] = 100 * np.mean(is_lumen[is_sinus])
        scores[f"%joined_{variant}"] = _compute_joined_percentage(
            is_predicted, is_lumen & ~is_predicted
        )
    return scores


def _compute_joined_percentage(is_nasal: Array, is_pharynx: Array) -> float:
    is_joined = ndimage.binary_propagation(is_pharynx, np.ones((3, 3, 3)), is_nasal | is_pharynx)
    return float(100 * is_joined[is_nasal].mean())


def _compute_level_errors(
    points_ras: BoundaryPoints, reference_ras: BoundaryPoints
) -> dict[str, float]:
    return {
        f"{level}_mm": abs(points_ras[level][2] - reference_ras[level][2])
        for level in (*PRIMARY_LEVELS, Boundary.EPIGLOTTIS_BASE)
        if level in points_ras and level in reference_ras
    }
