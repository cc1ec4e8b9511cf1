"""Scoring a trained model beside the shipped one, through the pipeline that ``segment`` runs."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from ..core.anatomy import IGNORE_LABEL, LATERAL_WALLS, LUMEN, PHARYNX_LUMEN, STRUCTURES
from ..core.enums import CINE_MODES, Mode
from ..core.image import Scan, Series
from ..core.options import InferenceOptions
from ..core.prediction import StaticPrediction
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..errors import InputError
from ..io.labels import LabelMap
from ..pipeline.factory import create_pipeline
from .data.inspection import InspectedCase
from .data.loading import iter_annotated_volumes, read_annotated_cine, read_case_image
from .data.partial_labels import (
    is_any_structure,
    is_outside_extent,
    resample_label_values,
    separate_nasal_cavity,
)
from .data.prepared import Split
from .planning import TrainingOptions, select_cases_by_role
from .splits import assign_splits

#: A model is worse if it loses more Dice than this on average over the structures. Labels that were
#: corrected from the shipped model's favour that model, so a smaller loss is no evidence.
MAX_MEAN_DICE_LOSS = 0.02
#: It is also worse if it loses more than this on any one structure.
MAX_STRUCTURE_DICE_LOSS = 0.05
#: Without held-out cases, this many training cases of each network are scored.
MAX_SCORED_TRAINING_CASES = 3

#: The names of the labels in each scored structure. The levels divide the airway and the walls, so
#: their parts are merged.
_STATIC_GROUPS = {
    "airway": PHARYNX_LUMEN,
    **{name: (name,) for name in STRUCTURES if name not in (*PHARYNX_LUMEN, *LATERAL_WALLS)},
    "lateral_walls": LATERAL_WALLS,
}
_SPLIT_DESCRIPTIONS = {
    Split.TEST: "held-out test cases",
    Split.VALIDATION: "held-out validation cases, which also selected the checkpoints",
    Split.TRAIN: "TRAINING cases, because none is held out; this overstates the accuracy",
}

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StructureScore:
    """One structure's mean Dice with each model, over ``case_count`` cases of a mode and split."""

    mode: Mode
    structure: str
    split: Split
    case_count: int
    trained_dice: float
    shipped_dice: float

    @property
    def dice_loss(self) -> float:
        """The amount by which the trained model's Dice is below the shipped model's."""
        return self.shipped_dice - self.trained_dice


def compare_with_shipped_model(
    cases: Sequence[InspectedCase], model_directory: Path, options: TrainingOptions
) -> list[StructureScore]:
    """Score the model that ``train_model`` wrote to ``model_directory``, and the shipped model.

    Each network is scored on its test cases among ``cases``, or else on its validation cases, or
    else on some training cases. A case that only one model rejects has a Dice of 0 for that model.
    A case that both reject is not scored.
    """
    dice_pairs = defaultdict(list)
    for case in _select_scored_cases(cases, options):
        _, image = read_case_image(case.source)
        references = _read_references(case, image, options.label_map)
        trained, shipped = (
            _score_case(case, image, references, directory, options)
            for directory in (model_directory, None)
        )
        for structure in trained | shipped:
            key = (case.source.mode, case.split or Split.TRAIN, structure)
            dice_pairs[key].append((trained.get(structure, 0.0), shipped.get(structure, 0.0)))
    return [
        StructureScore(
            mode=mode,
            structure=structure,
            split=split,
            case_count=len(pairs),
            trained_dice=fmean(trained for trained, _ in pairs),
            shipped_dice=fmean(shipped for _, shipped in pairs),
        )
        for (mode, split, structure), pairs in dice_pairs.items()
    ]


def find_regressions(scores: Sequence[StructureScore]) -> list[StructureScore]:
    """Return those ``scores`` that make the trained model worse than the shipped one, if any do."""
    if scores and fmean(score.dice_loss for score in scores) > MAX_MEAN_DICE_LOSS:
        return [score for score in scores if score.dice_loss > MAX_MEAN_DICE_LOSS]
    return [score for score in scores if score.dice_loss > MAX_STRUCTURE_DICE_LOSS]


def format_regressions(regressions: Sequence[StructureScore]) -> str:
    """Return a sentence that names each of ``regressions`` with both models' Dice."""
    details = ", ".join(
        f"{score.mode} {score.structure} {score.trained_dice:.3f} against {score.shipped_dice:.3f}"
        for score in regressions
    )
    return f"The trained model is WORSE than the shipped model, by Dice: {details}."


def format_scores(scores: Sequence[StructureScore]) -> str:
    """Return ``scores`` as a text table for each split."""
    if not scores:
        return "The trained model is UNTESTED: neither it nor the shipped model segments the cases."
    lines = []
    for split in dict.fromkeys(score.split for score in scores):
        lines.append(f"Dice on {_SPLIT_DESCRIPTIONS[split]}:")
        lines.append(f"{'mode':15}{'structure':15}{'cases':>6}{'trained':>9}{'shipped':>9}")
        lines += [
            f"{score.mode:15}{score.structure:15}{score.case_count:6}"
            f"{score.trained_dice:9.3f}{score.shipped_dice:9.3f}"
            for score in scores
            if score.split == split
        ]
    return "\n".join(lines)


def _select_scored_cases(
    cases: Sequence[InspectedCase], options: TrainingOptions
) -> list[InspectedCase]:
    cases = assign_splits(cases, options.validation_fraction, options.seed)
    selected_cases = {}
    for role_cases in select_cases_by_role(cases, options).values():
        modes = {case.source.mode for case in role_cases}
        scored_cases = (
            [case for case in cases if case.split == Split.TEST and case.source.mode in modes]
            or [case for case in role_cases if case.split == Split.VALIDATION]
            or role_cases[:MAX_SCORED_TRAINING_CASES]
        )
        selected_cases.update({id(case): case for case in scored_cases})
    return list(selected_cases.values())


def _read_references(
    case: InspectedCase, image: Scan | Series, label_map: LabelMap
) -> dict[int, Scan]:
    """Return the labels of each annotated frame in RAS voxel order, by frame index."""
    source = case.source
    if source.mode in CINE_MODES:
        cine = read_annotated_cine(source, image, source.mode, label_map)
        return {
            index: Scan(values, cine.label_plane.grid.ijk_to_ras).to_ras_order()
            for index, values in enumerate(cine.label_frames)
            if (values != IGNORE_LABEL).any()
        }
    return {
        index: separate_nasal_cavity(labels, case.landmarks)
        for index, _, labels in iter_annotated_volumes(source, image, label_map)
    }


def _score_case(
    case: InspectedCase,
    image: Scan | Series,
    references: dict[int, Scan],
    model_directory: Path | None,
    options: TrainingOptions,
) -> dict[str, float]:
    """Return each labelled structure's Dice, pooled over the frames. A rejected case has none."""
    inference_options = InferenceOptions(device=options.device, model_directory=model_directory)
    try:
        pipeline = create_pipeline(image, case.source.mode, inference_options=inference_options)
        prediction = pipeline.predict(case.source.levels)
    except InputError as error:
        _logger.warning("%s failed with %s: %s", case.name, model_directory or "shipped", error)
        return {}

    counts: dict[str, Array] = defaultdict(lambda: np.zeros(2, int))
    for index, reference in references.items():
        if isinstance(prediction, StaticPrediction):
            segmentation = prediction.segmentation
        else:
            mask = prediction.masks[index]
            segmentation = Segmentation(prediction.grid, {} if mask is None else {"airway": mask})
        values = resample_label_values(segmentation.to_labels(), segmentation.grid, reference.grid)
        for name, predicted, expected in _iter_masks(case, values, reference.voxels):
            counts[name] += (2 * (predicted & expected).sum(), predicted.sum() + expected.sum())
    return {name: float(overlap / total) for name, (overlap, total) in counts.items() if total}


def _iter_masks(
    case: InspectedCase, values: Array, reference_values: Array
) -> Iterator[tuple[str, Array, Array]]:
    """Yield each labelled structure's name, and its two masks within the annotated voxels."""
    groups = _STATIC_GROUPS if case.source.mode == Mode.STATIC else {"airway": LUMEN}
    for name, members in groups.items():
        if case.structures.isdisjoint(members):
            continue
        expected = is_any_structure(reference_values, members)
        predicted = is_any_structure(values, members) & (reference_values != IGNORE_LABEL)
        if len(members) > 1 and expected.any():
            # The airway and the walls end wherever their annotation stops.
            predicted[is_outside_extent(expected.any(axis=(1, 2)))] = False
        yield name, predicted, expected
