"""The report in a trained model's directory: Dice beside the shipped model, and learning curves."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..inference.model import NetworkRole
from ..inference.model_io import CONFIG_FILE_NAME
from ..io.ownership import OutputDirectory
from ..io.writers import write_csv
from .comparison import StructureScore, find_regressions, format_regressions, format_scores
from .loop import LearningPointDict

REPORT_DIRECTORY = "report"
DICE_FILE = "dice.csv"
LEARNING_CURVES_FILE = "learning-curves.png"

_logger = logging.getLogger(__name__)


def report_run(scores: Sequence[StructureScore], model_directory: Path) -> None:
    """Log ``scores``, and write them and the learning curves into ``model_directory``."""
    curves = {}
    for role in NetworkRole:
        config_path = model_directory / role / CONFIG_FILE_NAME
        if config_path.exists():
            provenance = json.loads(config_path.read_bytes())["provenance"]
            curves[role] = provenance.get("learning_curve", [])

    header = ("mode", "structure", "split", "cases", "trained_dice", "shipped_dice")
    rows = [
        (
            score.mode,
            score.structure,
            score.split,
            score.case_count,
            round(score.trained_dice, 4),
            round(score.shipped_dice, 4),
        )
        for score in scores
    ]
    report_directory = OutputDirectory(model_directory / REPORT_DIRECTORY)
    with report_directory.stage(back_up_conflicts=True) as staging_directory:
        write_csv(staging_directory / DICE_FILE, [header, *rows])
        _plot_learning_curves(curves, staging_directory / LEARNING_CURVES_FILE)

    _logger.info("%s", format_scores(scores))
    _logger.info("This table and the learning curves are in %s.", report_directory.path)
    if regressions := find_regressions(scores):
        _logger.warning("%s", format_regressions(regressions))


def _plot_learning_curves(
    curves: Mapping[NetworkRole, Sequence[LearningPointDict]], path: Path
) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4 * len(curves), 3), layout="constrained")
    for position, (role, points) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), position, title=role, xlabel="step")
        steps = [point["step"] for point in points]
        # None becomes NaN, which is not drawn.
        training_losses = np.array([point["training_loss"] for point in points], float)
        validation_losses = np.array([point["validation_loss"] for point in points], float)
        axes.plot(steps, training_losses, ".-", label="training")
        axes.plot(steps, validation_losses, ".-", label="validation")
        axes.legend(title="loss")
    figure.savefig(path)
