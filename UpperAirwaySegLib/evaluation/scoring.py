"""Scoring one case: its metrics, sizes and tongue fat, and notes on how to interpret them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..core.anatomy import LATERAL_WALLS, LUMEN, format_title
from ..core.enums import CINE_MODES, Mode
from ..core.flags import FlagCode
from ..core.frame_sets import select_frames
from ..core.geometry import Grid
from ..core.image import Series
from ..core.levels import Levels
from ..core.options import MeasurementOptions
from ..core.segmentation import Mask, Segmentation
from ..datasets.case import ImageSource
from ..errors import InputError, LabelsError, Parameter, ScanError
from ..io.label_resampling import has_same_voxel_lattice
from ..pipeline.factory import AnyPipeline, create_pipeline
from .alignment import MaskPair, MaskPairer, align_labels
from .inputs import Annotation, InputCase, detect_case_mode, read_annotation, read_ignore_mask
from .matching import MatchedCase
from .metrics import compute_dice, compute_metrics, count_overlap, count_voxels
from .options import EvaluationOptions
from .schema import (
    AREA_SUFFIX,
    TONGUE_FAT_V1,
    TONGUE_FAT_V2,
    VOLUME_SUFFIX,
    CaseColumns,
    FrameScoreRow,
    MeasureRow,
    ReaderScoreRow,
    ScoreRow,
)
from .statistics import compute_mean
from .structures import AIRWAY_PARTS, SCORED_STRUCTURES

#: An undivided airway that holds less than this fraction of a predicted part omits it by design.
MIN_INCLUDED_PART_FRACTION = 0.05
#: A wall label that holds more than this fraction of the other predicted wall covers both.
MAX_OTHER_WALL_FRACTION = 0.25

_NO_TONGUE_FAT_PREFIX = "No tongue fat: "
_NO_TONGUE_FAT_CODES = (FlagCode.NO_TONGUE_FAT, FlagCode.NO_FAT_CONTRAST)


@dataclass(frozen=True, kw_only=True)
class CaseScores:
    """One case's rows of each table, and its notes."""

    scores: list[ScoreRow]
    frame_scores: list[FrameScoreRow]
    measures: list[MeasureRow]
    reader_scores: list[ReaderScoreRow]
    notes: list[str]


def score_case(case: MatchedCase, options: EvaluationOptions) -> CaseScores:
    """Read the labels of ``case``, and score them with ``options``.

    Raises
    ------
    InputError
        If labels are missing or unreadable, do not belong to the same images, or have no structure
        to score.
    """
    if case.reference is None or case.prediction is None:
        raise LabelsError(case.describe_missing_labels())
    inputs = [case.reference, case.prediction]
    if case.second_reader:
        inputs.append(case.second_reader)
    paths = [input_case.find_label_file() for input_case in inputs]
    reference_path, prediction_path, *_ = paths
    mode = detect_case_mode(inputs, paths, options.mode)
    reference = read_annotation(reference_path, mode, [options.label_map])
    prediction = read_annotation(prediction_path, mode, options.prediction_label_maps)
    excluded_frames = case.reference.excluded_frames or case.prediction.excluded_frames
    pairer = MaskPairer(
        mode=mode,
        frame_indices=_select_scored_frames(mode, len(reference.frames), excluded_frames),
        levels=case.reference.levels,
        ignore_masks=_read_ignore_masks(case.reference, mode),
        options=options,
    )
    pairs = list(pairer.iter_pairs(prediction, reference))

    columns: CaseColumns = {"mode": mode.value, **case.metadata}
    frame_scores = list(_iter_frame_scores(case.name, columns, pairs, options.tolerance_mm))
    if not frame_scores:
        raise LabelsError(
            f"{reference_path.name} has no structure to score. Check the file and the label map."
        )
    scores = list(_iter_mean_scores(case.name, columns, frame_scores))
    values = list(_iter_size_values(scores))
    notes = list(_iter_notes(prediction, reference, pairs, pairer))
    if case.prediction.is_edited:
        notes.append("The prediction was edited after the batch.")
    if _has_tongue_fat_structures(pairs):
        try:
            values += _compare_tongue_fat(case.scan, prediction, reference, options)
        except InputError as error:
            message = error.format_message(options.parameter_names)
            notes.append(_NO_TONGUE_FAT_PREFIX + message.removeprefix(_NO_TONGUE_FAT_PREFIX))

    reader_scores = []
    if case.second_reader:
        second_reader = read_annotation(paths[-1], mode, [options.label_map])
        ignore_masks = pairer.ignore_masks + _read_ignore_masks(case.second_reader, mode)
        dice_by_structure = _compute_inter_reader_dice(
            replace(pairer, ignore_masks=ignore_masks), prediction, reference, second_reader
        )
        reader_scores = list(_iter_reader_scores(case.name, columns, dice_by_structure))

    return CaseScores(
        scores=scores,
        frame_scores=[] if mode == Mode.STATIC else frame_scores,
        measures=[
            {
                "case": case.name,
                "measure": value.measure,
                "reference": value.reference,
                "found": value.predicted,
                **columns,
            }
            for value in values
        ],
        reader_scores=reader_scores,
        notes=notes,
    )


class _PairedValue(NamedTuple):
    """One measure of a case, from the prediction and from the reference."""

    measure: str
    predicted: float
    reference: float


class _InterReaderDice(NamedTuple):
    """The Dice coefficients between the three annotations of one structure in one frame."""

    reference_second: float
    reference_prediction: float
    second_prediction: float


def _select_scored_frames(mode: Mode, frame_count: int, excluded_frames: str) -> list[int]:
    if mode == Mode.STATIC:
        # A cohort has one set of options, so its static cases can have frame options too.
        return [0]
    MeasurementOptions(exclude=excluded_frames).check_frame_count(frame_count)
    is_excluded = select_frames(excluded_frames, frame_count)
    return [index for index in range(frame_count) if not is_excluded[index]]


def _read_ignore_masks(case: InputCase, mode: Mode) -> list[Annotation]:
    return [read_ignore_mask(case.ignore_mask_path, mode)] if case.ignore_mask_path else []


def _iter_frame_scores(
    case_name: str, columns: CaseColumns, pairs: list[MaskPair], tolerance_mm: float
) -> Iterator[FrameScoreRow]:
    """Yield a row for each of ``pairs``, unless both of its masks are empty."""
    for pair in pairs:
        metrics = compute_metrics(pair.prediction, pair.reference, pair.domain, tolerance_mm)
        if metrics is None:
            continue
        has_areas = pair.is_complete and columns["mode"] in CINE_MODES
        has_volumes = pair.is_complete and not has_areas
        yield {
            "case": case_name,
            "structure": pair.structure,
            "frame": pair.frame_index,
            **metrics,
            "reference_volume_ml": pair.reference_size if has_volumes else None,
            "found_volume_ml": pair.predicted_size if has_volumes else None,
            "reference_area_mm2": pair.reference_size if has_areas else None,
            "found_area_mm2": pair.predicted_size if has_areas else None,
            **columns,
        }


def _iter_mean_scores(
    case_name: str, columns: CaseColumns, frame_scores: list[FrameScoreRow]
) -> Iterator[ScoreRow]:
    """Yield each structure's means over the frames in which they are defined."""
    for structure in SCORED_STRUCTURES:
        rows = [row for row in frame_scores if row["structure"] == structure]
        if not rows:
            continue
        yield {
            "case": case_name,
            "structure": structure,
            "dice": float(np.mean([row["dice"] for row in rows])),
            "modified_hausdorff_mm": compute_mean([row["modified_hausdorff_mm"] for row in rows]),
            "hd95_mm": compute_mean([row["hd95_mm"] for row in rows]),
            "surface_dice": compute_mean([row["surface_dice"] for row in rows]),
            "true_positive_rate": compute_mean([row["true_positive_rate"] for row in rows]),
            "false_positive_rate": compute_mean([row["false_positive_rate"] for row in rows]),
            "precision": compute_mean([row["precision"] for row in rows]),
            "reference_volume_ml": compute_mean([row["reference_volume_ml"] for row in rows]),
            "found_volume_ml": compute_mean([row["found_volume_ml"] for row in rows]),
            "reference_area_mm2": compute_mean([row["reference_area_mm2"] for row in rows]),
            "found_area_mm2": compute_mean([row["found_area_mm2"] for row in rows]),
            "frames": len(rows),
            # Precision is undefined exactly if the prediction is empty.
            "missed": sum(row["precision"] is None for row in rows),
            **columns,
        }


def _iter_size_values(scores: list[ScoreRow]) -> Iterator[_PairedValue]:
    for row in scores:
        for suffix, predicted, reference in (
            (VOLUME_SUFFIX, row["found_volume_ml"], row["reference_volume_ml"]),
            (AREA_SUFFIX, row["found_area_mm2"], row["reference_area_mm2"]),
        ):
            if predicted is not None and reference is not None:
                yield _PairedValue(row["structure"] + suffix, predicted, reference)


def _has_tongue_fat_structures(pairs: list[MaskPair]) -> bool:
    """Return whether the tongue and fat pads are scored, and no input of the ratios is partial.

    The other tongue muscles are required too. Their absence gives a note instead.
    """
    relevant_pairs = [
        pair for pair in pairs if pair.structure in ("tongue", "fat_pads", "other_tongue")
    ]
    is_scored = {pair.structure for pair in relevant_pairs} >= {"tongue", "fat_pads"}
    return is_scored and all(pair.is_complete for pair in relevant_pairs)


def _compare_tongue_fat(
    source: ImageSource | None,
    prediction: Annotation,
    reference: Annotation,
    options: EvaluationOptions,
) -> list[_PairedValue]:
    """Measure V1 and V2 of both annotations on one scan, or raise ``InputError`` with the cause."""
    if source is None:
        raise ScanError(
            "it requires the scan.",
            parameter=Parameter.SCANS,
            remedy="Set {parameter}, or provide a table with a scan column.",
        )
    image = source.read_image()
    if isinstance(image, Series):
        raise ScanError("the scan is a series. Provide the static scan that was labelled.")
    # With the mode given, the pipeline never runs the locator to determine it.
    pipeline = create_pipeline(
        image,
        Mode.STATIC,
        measurement_options=options.measurement_options,
        has_labels=True,
        ignore_inapplicable_options=True,
    )
    predicted_v1, predicted_v2 = _measure_fat_ratios(pipeline, prediction.frames[0])
    reference_v1, reference_v2 = _measure_fat_ratios(pipeline, reference.frames[0])
    return [
        _PairedValue(TONGUE_FAT_V1, predicted_v1, reference_v1),
        _PairedValue(TONGUE_FAT_V2, predicted_v2, reference_v2),
    ]


def _measure_fat_ratios(pipeline: AnyPipeline, labels: Segmentation) -> tuple[float, float]:
    """Return V1 and V2 of ``labels``, or raise ``LabelsError`` with the text of the flag."""
    measurements = pipeline.measure(pipeline.load_labels(labels, Levels())).measurements
    ratios = measurements["tongue_fat"] if measurements["mode"] == "static" else None
    if ratios is not None and ratios["v1"] is not None and ratios["v2"] is not None:
        return ratios["v1"], ratios["v2"]
    messages = [
        flag["message"] for flag in measurements["flags"] if flag["code"] in _NO_TONGUE_FAT_CODES
    ]
    raise LabelsError(" ".join(messages) or "the scan has no finite intensities in the tongue.")


def _compute_inter_reader_dice(
    pairer: MaskPairer, prediction: Annotation, reference: Annotation, second_reader: Annotation
) -> dict[str, list[_InterReaderDice]]:
    """Return each structure's Dice coefficients in the frames where all three are defined."""

    def compute_dice_by_key(
        source: Annotation, target: Annotation
    ) -> dict[tuple[str, int], float | None]:
        return {
            (pair.structure, pair.frame_index): compute_dice(pair.prediction, pair.reference)
            for pair in pairer.iter_pairs(source, target)
        }

    reference_second = compute_dice_by_key(second_reader, reference)
    reference_prediction = compute_dice_by_key(prediction, reference)
    second_prediction = compute_dice_by_key(prediction, second_reader)
    dice_by_structure = defaultdict(list)
    for key in reference_second:
        structure, _ = key
        values = reference_second[key], reference_prediction.get(key), second_prediction.get(key)
        defined_values = [value for value in values if value is not None]
        if len(defined_values) == len(values):
            dice_by_structure[structure].append(_InterReaderDice(*defined_values))
    return dice_by_structure


def _iter_reader_scores(
    case_name: str, columns: CaseColumns, dice_by_structure: dict[str, list[_InterReaderDice]]
) -> Iterator[ReaderScoreRow]:
    for structure in SCORED_STRUCTURES:
        frames = dice_by_structure.get(structure)
        if not frames:
            continue
        yield {
            "case": case_name,
            "structure": structure,
            "dice_reference_second": float(np.mean([dice.reference_second for dice in frames])),
            "dice_reference_found": float(np.mean([dice.reference_prediction for dice in frames])),
            "dice_second_found": float(np.mean([dice.second_prediction for dice in frames])),
            "frames": len(frames),
            **columns,
        }


def _iter_notes(
    prediction: Annotation, reference: Annotation, pairs: list[MaskPair], pairer: MaskPairer
) -> Iterator[str]:
    """Yield what affects the interpretation of the scores, such as different label conventions."""
    if not has_same_voxel_lattice(prediction.grid, reference.grid):
        yield "The prediction was resampled to the reference's grid."
    has_overlap = any(count_overlap(pair.prediction, pair.reference) for pair in pairs)
    if any(pair.prediction for pair in pairs) and not has_overlap:
        yield "No structure overlaps its reference. Check the label map and the case matching."
    has_empty_reference = any(pair.prediction and not pair.reference for pair in pairs)
    if pairer.mode == Mode.AXIAL_CINE and has_empty_reference:
        yield (
            "Frames that are empty in the reference count as closed. "
            "If they are unannotated, list them in a table's exclude_frames column."
        )
    if pairer.mode == Mode.STATIC:
        frames = pairer.trim_frame(prediction, 0), pairer.trim_frame(reference, 0)
        scored = {pair.structure for pair in pairs}
        yield from _iter_unscored_notes(frames[0], scored, pairer.options)
        yield from _iter_airway_notes(*frames, scored, pairer.options)
        yield from _iter_wall_notes(*frames, scored, pairer.options)


def _iter_unscored_notes(
    prediction: Segmentation, scored: set[str], options: EvaluationOptions
) -> Iterator[str]:
    included = set(scored)
    if "airway" in scored:
        included.update(LUMEN)
    if "lateral_walls" in scored:
        included.update(LATERAL_WALLS)
    names = [
        name for name in prediction.masks if name in options.structures and name not in included
    ]
    if names:
        yield f"The reference has no {_format_structure_names(names)} to score against."


def _iter_airway_notes(
    prediction: Segmentation, reference: Segmentation, scored: set[str], options: EvaluationOptions
) -> Iterator[str]:
    if "airway" not in scored:
        return
    if "airway" in reference.masks:
        lumen = reference.get_union(LUMEN)
        omitted_parts = [
            name
            for name in options.airway_parts
            if name in prediction.masks
            and _compute_fraction_inside(prediction, name, lumen, reference.grid)
            < MIN_INCLUDED_PART_FRACTION
        ]
        if omitted_parts:
            yield (
                f"The reference's airway omits the predicted "
                f"{_format_structure_names(omitted_parts)}. If that is intended, set "
                f"{options.get_parameter_name(Parameter.AIRWAY_PARTS)} or the table's levels."
            )
    elif "airway" in prediction.masks:
        parts = [name for name in AIRWAY_PARTS if name in reference.masks]
        yield (
            "The predicted airway is undivided, and was compared with the union of: "
            f"{_format_structure_names(parts)}."
        )


def _iter_wall_notes(
    prediction: Segmentation, reference: Segmentation, scored: set[str], options: EvaluationOptions
) -> Iterator[str]:
    for wall, other_wall in permutations(LATERAL_WALLS):
        if (
            wall not in scored
            or other_wall in reference.masks
            or other_wall not in prediction.masks
        ):
            continue
        mask = reference.masks[wall]
        fraction = _compute_fraction_inside(prediction, other_wall, mask, reference.grid)
        if fraction > MAX_OTHER_WALL_FRACTION:
            yield (
                f"The reference's {_format_structure_names([wall])} include the predicted "
                f"{_format_structure_names([other_wall])}. If that label covers the whole walls, "
                f"set {options.get_parameter_name(Parameter.WHOLE_WALLS)}."
            )


def _compute_fraction_inside(
    prediction: Segmentation, name: str, region: Mask | None, region_grid: Grid
) -> float:
    """Return the fraction of the predicted structure ``name`` that lies in ``region``."""
    structure = Segmentation(prediction.grid, {name: prediction.masks[name]})
    mask = align_labels(structure, region_grid).masks.get(name)
    return count_overlap(mask, region) / max(count_voxels(mask), 1)


def _format_structure_names(names: Iterable[str]) -> str:
    return ", ".join(format_title(name).lower() for name in names)
