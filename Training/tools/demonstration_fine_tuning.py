"""Fine-tuning on five scans, in the simulated contrast on which the shipped models do worst."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

import numpy as np

from UpperAirwaySegLib.core.anatomy import format_title
from UpperAirwaySegLib.errors import InputError
from UpperAirwaySegLib.io.writers import write_csv, write_scan
from UpperAirwaySegLib.training.trainer import WorseModelError, train

from .demonstration_cases import DemonstrationCases
from .metrics import compute_in_plane_dice
from .perturbations import UNPERTURBED, read_normalized_case
from .pipelines import predict_scan, to_label_image
from .sources import OutlineSet, Source, SourceSplit, find_outlined_sources
from .tables import print_table

#: The perturbations among which the contrast is selected.
CANDIDATE_CONTRASTS = ("dark muscle, bright fat", "suppressed fat", "noise 0.5", "bright air")
SCORED_STRUCTURES = ("airway", "tongue", "soft_palate", "mandible", "epiglottis", "fat_pads")
TRAINING_SCAN_COUNT = 5
#: The contrast is selected on this many scans of the validation set.
SELECTION_SCAN_COUNT = 3
SCORES_FILE = "scores.json"


class FineTuningScoresDict(TypedDict):
    """The content of ``SCORES_FILE``.

    ``candidates`` is the shipped models' mean Dice by contrast. ``dice`` is the test set's Dice by
    column title and structure.
    """

    candidates: dict[str, float]
    contrast: str
    minutes: float
    dice: dict[str, dict[str, float]]


def run_fine_tuning(cases: DemonstrationCases, run_directory: Path, minutes: float) -> None:
    """Fine-tune on ``cases`` for ``minutes`` and score the result, resuming ``run_directory``."""
    if (run_directory / SCORES_FILE).exists():
        return
    run_directory.mkdir(parents=True, exist_ok=True)
    candidates = _score_candidate_contrasts(cases, run_directory / "candidates.json")
    contrast = min(candidates, key=candidates.__getitem__)
    table_path = run_directory / "cases.csv"
    if not table_path.exists():
        _write_training_cases(cases, contrast, table_path)
    model_directory, completion_marker = run_directory / "model", run_directory / "trained"
    if not completion_marker.exists():
        # The shipped models were trained on these scans, so a validation split would favour the
        # initial weights.
        with suppress(WorseModelError):  # the scores are reported either way
            train(
                table_path,
                model_directory,
                start_from="shipped",
                minutes=minutes,
                validation_fraction=0,
            )
        completion_marker.touch()

    test_sources = _find_held_out_ixi_sources(SourceSplit.TEST)[: len(cases.ixi_sources)]
    dice = {}
    for image_title, perturbation in (("that contrast", contrast), ("as scanned", UNPERTURBED)):
        for model_title, directory in (("Shipped", None), ("Fine-tuned", model_directory)):
            title = f"{model_title}, {image_title} ({len(test_sources)} scans)"
            dice[title] = _compute_mean_dice(cases, test_sources, perturbation, directory)
    scores = FineTuningScoresDict(
        candidates=candidates, contrast=contrast, minutes=minutes, dice=dice
    )
    (run_directory / SCORES_FILE).write_text(json.dumps(scores), encoding="utf-8")


def print_fine_tuning_tables(run_directory: Path) -> None:
    """Print the results in ``run_directory``, if the run is complete."""
    if not (run_directory / SCORES_FILE).exists():
        return
    scores: FineTuningScoresDict = json.loads((run_directory / SCORES_FILE).read_bytes())
    print_table(
        "The shipped models on the validation set",
        ["Contrast", "Mean Dice"],
        scores["candidates"].items(),
    )
    columns = list(scores["dice"].values())
    print_table(
        f"Fine-tuning on {scores['contrast']}, {scores['minutes']:g} minutes",
        ["In-plane Dice", *scores["dice"]],
        [[format_title(name), *(column[name] for column in columns)] for name in columns[0]],
    )


def _find_held_out_ixi_sources(split: SourceSplit) -> list[Source]:
    return [source for source in find_outlined_sources(split, OutlineSet.HELD_OUT) if source.is_ixi]


def _compute_mean_dice(
    cases: DemonstrationCases,
    sources: Sequence[Source],
    perturbation: str,
    model_directory: Path | None,
) -> dict[str, float]:
    """Return each structure's in-plane Dice, averaged over the ``sources`` that outline it.

    Raises
    ------
    InputError
        If a perturbed scan is rejected.
    """
    scores = defaultdict(list)
    for source in sources:
        case = read_normalized_case(
            source.get_scan_path(cases.scans_directory),
            source.get_outline_path(OutlineSet.HELD_OUT),
        )
        prediction = predict_scan(case.perturb(perturbation).scan, model_directory)
        labels = to_label_image(prediction.segmentation)
        for name, dice in compute_in_plane_dice(labels, case.planes, SCORED_STRUCTURES).items():
            scores[name].append(dice)
    return {name: float(np.mean(scores[name])) for name in SCORED_STRUCTURES if name in scores}


def _score_candidate_contrasts(cases: DemonstrationCases, cache_path: Path) -> dict[str, float]:
    """Return the shipped models' mean Dice by contrast.

    A contrast in which a scan is rejected is omitted, because the locator is not fine-tuned.
    """
    if cache_path.exists():
        return dict(json.loads(cache_path.read_bytes()))
    sources = _find_held_out_ixi_sources(SourceSplit.VALIDATION)[:SELECTION_SCAN_COUNT]
    scores = {}
    for contrast in CANDIDATE_CONTRASTS:
        with suppress(InputError):
            dice = _compute_mean_dice(cases, sources, contrast, None)
            scores[contrast] = float(np.mean(list(dice.values())))
    cache_path.write_text(json.dumps(scores), encoding="utf-8")
    return scores


def _write_training_cases(cases: DemonstrationCases, contrast: str, table_path: Path) -> None:
    rows = []
    for source in cases.ixi_sources[:TRAINING_SCAN_COUNT]:
        case = read_normalized_case(
            source.get_scan_path(cases.scans_directory), source.get_outline_path(OutlineSet.TRAIN)
        )
        scan_path = table_path.with_name(f"{source.name}.nii.gz")
        write_scan(case.perturb(contrast).scan, scan_path)
        rows.append((scan_path.name, cases.write_labels(source)))
    write_csv(table_path, [("scan", "labels"), *rows])
