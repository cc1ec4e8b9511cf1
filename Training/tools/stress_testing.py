"""The loss in airway Dice under each perturbation, and whether failures are flagged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.errors import InputError

from .metrics import compute_in_plane_dice
from .perturbations import PERTURBATIONS, UNPERTURBED, NormalizedCase, read_normalized_case
from .pipelines import measure_scan, to_label_image
from .sources import OutlineSet, SourceSplit, find_outlined_sources
from .tables import print_table

#: A result below this airway Dice should be flagged.
MAX_FAILURE_DICE = 0.7
#: A result with at least this airway Dice should not be flagged.
MIN_SUCCESS_DICE = 0.85
QUALITY_FLAG_CODES = (FlagCode.LOW_CONFIDENCE, FlagCode.METAL, FlagCode.MOTION, FlagCode.DEFACED)


@dataclass(frozen=True, kw_only=True)
class StressResult:
    """The result for one perturbed scan. A rejected scan has zero Dice and confidence."""

    dice: float = 0.0
    confidence: float = 0.0
    flag_codes: frozenset[str] = frozenset()
    is_rejected: bool = False

    @property
    def is_flagged_or_rejected(self) -> bool:
        """Whether the user is warned that the airway may be wrong."""
        return self.is_rejected or FlagCode.LOW_CONFIDENCE in self.flag_codes


def print_stress_results(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    """Score every perturbation of every outlined scan, and print the tables.

    Parameters
    ----------
    scans_directory, split
        The directory of the public scans, and the held-out set to use.
    model_directory
        Models that replace the shipped ones, or None.
    """
    results: dict[str, list[StressResult]] = {name: [] for name in PERTURBATIONS}
    for source in find_outlined_sources(split, OutlineSet.HELD_OUT):
        case = read_normalized_case(
            source.get_scan_path(scans_directory), source.get_outline_path(OutlineSet.HELD_OUT)
        )
        for name in PERTURBATIONS:
            results[name].append(score_perturbation(case, name, model_directory))
    _print_perturbation_table(results)
    _print_detection_table([result for group in results.values() for result in group])


def score_perturbation(
    case: NormalizedCase, name: str, model_directory: Path | None
) -> StressResult:
    """Score the models in ``model_directory`` on ``case`` under the perturbation ``name``."""
    perturbed = case.perturb(name)
    try:
        result = measure_scan(perturbed.scan, model_directory)
    except InputError:
        return StressResult(is_rejected=True)
    planes = [plane.transform(perturbed.affine).crop(perturbed.scan.grid) for plane in case.planes]
    scores = compute_in_plane_dice(to_label_image(result.segmentation), planes, ["airway"])
    return StressResult(
        dice=scores["airway"],
        # A result of the baseline networks has no confidence.
        confidence=result.measurements["confidence"] or 0.0,
        flag_codes=frozenset(flag["code"] for flag in result.measurements["flags"]),
    )


def _print_perturbation_table(results: Mapping[str, Sequence[StressResult]]) -> None:
    unperturbed_dice = np.mean([result.dice for result in results[UNPERTURBED]])
    rows = []
    for name, group in results.items():
        dice = np.mean([result.dice for result in group])
        confidence = np.mean([result.confidence for result in group])
        rejected_count = sum(result.is_rejected for result in group)
        flag_counts = [
            sum(code in result.flag_codes for result in group) for code in QUALITY_FLAG_CODES
        ]
        loss = unperturbed_dice - dice
        rows.append([name, dice, loss, f"{confidence:.2f}", rejected_count, *flag_counts])
    header = ["Perturbation", "Dice", "Loss", "Confidence", "Rejected", *QUALITY_FLAG_CODES]
    print_table("Mean airway Dice, and scans with each flag", header, rows)


def _print_detection_table(results: Sequence[StressResult]) -> None:
    groups = {
        f"Under {MAX_FAILURE_DICE}": [
            result for result in results if 0 < result.dice < MAX_FAILURE_DICE
        ],
        "Zero, or rejected": [result for result in results if result.dice == 0],
        f"{MIN_SUCCESS_DICE} or more": [
            result for result in results if result.dice >= MIN_SUCCESS_DICE
        ],
    }
    rows = [
        [title, sum(result.is_flagged_or_rejected for result in group), len(group)]
        for title, group in groups.items()
    ]
    print_table("Failure detection", ["Airway Dice", "Flagged or rejected", "Cases"], rows)

    pairs = [(result.dice, result.confidence) for result in results if result.confidence]
    if pairs:
        dice, confidence = np.array(pairs).T
        row = [f"{np.corrcoef(dice, confidence)[0, 1]:.2f}", np.abs(dice - confidence).mean()]
        print_table("Confidence against Dice", ["Pearson r", "Mean absolute error"], [row])
