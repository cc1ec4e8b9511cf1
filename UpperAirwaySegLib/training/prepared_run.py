"""Training one network from its ``<role>.unfinished`` directory.

The directory holds the prepared cases, the plan, the initial weights and the checkpoint. Training
from it needs only torch, numpy and scipy, so it can be copied to a machine with a GPU.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import NotRequired, TypedDict

import torch

from ..baselines.registry import BASELINES
from ..inference.model import ModelConfig, ModelConfigDict
from ..inference.model_io import CONFIG_FILE_NAME, WEIGHTS_FILE_NAME, save_model
from ..io.ownership import OutputDirectory
from ..networks.unet import Network
from ..version import VERSION
from .data.prepared import Split, iter_prepared_cases
from .loop import LoopOptions, fit_network
from .recipes import Method, MethodDict

PLAN_FILE = "plan.json"
INITIAL_WEIGHTS_FILE = "start.pt"
CHECKPOINT_FILE = "checkpoint.pt"
#: In the order in which they are moved, so that the configuration marks a complete model.
MODEL_FILES = (WEIGHTS_FILE_NAME, CONFIG_FILE_NAME)


class PlanProvenanceDict(TypedDict):
    """The part of a model's provenance that is known before training.

    ``started_from`` is the SHA-256 of the starting model's weights, and
    ``window_false_negative_rate`` is the result of ``Recipe.evaluate_roi``.
    """

    seed: int
    started_from: str | None
    recipe: MethodDict
    window_false_negative_rate: NotRequired[dict[str, float | None]]


class PlanDict(ModelConfigDict):
    """The contents of ``PLAN_FILE``."""

    provenance: PlanProvenanceDict


def write_plan(
    directory: Path, config: ModelConfig, network: Network, provenance: PlanProvenanceDict
) -> None:
    """Write ``config``, ``provenance`` and the initial weights of ``network`` to ``directory``."""
    torch.save(network.state_dict(), directory / INITIAL_WEIGHTS_FILE)
    plan: PlanDict = {**config.to_dict(), "provenance": provenance}
    (directory / PLAN_FILE).write_text(json.dumps(plan), encoding="utf-8")


def train_prepared(
    folder: str | Path, output: str | Path, *, minutes: float | None, device: str
) -> None:
    """Train one network from a directory that ``train`` prepared, resuming from its checkpoint.

    Parameters
    ----------
    folder
        A ``<role>.unfinished`` directory. It is not deleted.
    output
        The directory in which ``model.json`` and ``weights.npz`` are written.
    minutes
        The time into which the schedule is compressed, or None for the full schedule.
    device
        ``cpu``, ``cuda`` or ``mps``.

    Raises
    ------
    OutputConflictError
        If ``output`` holds a model file that was edited, or that no ownership record lists.
    """
    output_directory = OutputDirectory(Path(output))
    output_directory.check_replaceable(MODEL_FILES)
    directory = Path(folder)
    plan: PlanDict = json.loads((directory / PLAN_FILE).read_bytes())
    config = ModelConfig.from_dict(plan)
    recipe = Method.from_dict(plan["provenance"]["recipe"]).create_recipe(config.role)
    training_cases = list(iter_prepared_cases(directory, Split.TRAIN, recipe.IMAGE_DTYPE))
    validation_cases = list(iter_prepared_cases(directory, Split.VALIDATION, recipe.IMAGE_DTYPE))
    recipe = replace(recipe, config=config, step_count=recipe.resolve_step_count(training_cases))
    network = BASELINES.create_network(config)
    network.load_state_dict(torch.load(directory / INITIAL_WEIGHTS_FILE, weights_only=True))

    options = LoopOptions(
        checkpoint_path=directory / CHECKPOINT_FILE,
        minutes=minutes,
        seed=plan["provenance"]["seed"],
        device=device,
    )
    state = fit_network(network, training_cases, validation_cases, recipe, options)

    provenance: dict[str, object] = {
        "version": VERSION,
        "cases": len(training_cases),
        "validation_cases": len(validation_cases),
        "steps": state.step,
        "minutes": round(state.elapsed_s / 60, 1),
    }
    if best_validation := state.get_best_validation():
        kept_step, validation_loss = best_validation
        provenance |= {"kept_step": kept_step, "validation_loss": round(validation_loss, 4)}
    provenance |= plan["provenance"]
    provenance["learning_curve"] = state.learning_curve
    with output_directory.stage(MODEL_FILES) as staging_directory:
        save_model(staging_directory, config, network, provenance, BASELINES)
