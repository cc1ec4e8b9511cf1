"""The training loop, which is seeded and resumable."""

import logging
import math
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..core.enums import Device
from ..inference.device import get_native_precision, use_precision
from ..networks.unet import Network
from .base_recipe import Recipe
from .data.prepared import PreparedCase
from .data.samplers import Batch, Sampler

CHECKPOINT_INTERVAL_S = 60.0
#: A run is validated at its start and this many more times, always on the same batches.
VALIDATION_COUNT = 10
#: The training loss that is logged is the mean over this many steps.
LOSS_AVERAGING_STEPS = 100

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoopOptions:
    """The settings of a run that its recipe does not fix.

    Attributes
    ----------
    checkpoint_path
        The file that the run is saved to. If it exists, the run resumes from it.
    minutes
        The time into which the schedule is compressed, including the time before a resumption.
    seed
        For sampling, augmentation and dropout.
    """

    checkpoint_path: Path
    minutes: float | None
    seed: int
    device: str


class LearningPointDict(TypedDict):
    """One point of a learning curve. A loss is None if it was not computed, or is not finite."""

    step: int
    training_loss: float | None
    validation_loss: float | None


@dataclass(kw_only=True)
class TrainingState:
    """The progress of a run.

    Attributes
    ----------
    step
        The number of optimizer steps taken.
    next_validation
        The index of the next validation, from 0 to ``VALIDATION_COUNT``.
    validation_history
        The step and the loss of each validation.
    best_weights
        The network's state at the lowest validation loss.
    learning_curve
        The losses at the start, and after each tenth of the schedule.
    """

    step: int = 0
    elapsed_s: float = 0.0
    next_validation: int = 0
    validation_history: list[tuple[int, float]] = field(default_factory=list)
    best_weights: dict[str, Tensor] | None = None
    learning_curve: list[LearningPointDict] = field(default_factory=list)

    def get_best_validation(self) -> tuple[int, float] | None:
        """Return the step and loss of the first validation with the lowest loss, if any ran."""
        return min(self.validation_history, key=lambda entry: entry[1], default=None)


def fit_network(
    network: Network,
    training_cases: Sequence[PreparedCase],
    validation_cases: Sequence[PreparedCase],
    recipe: Recipe,
    options: LoopOptions,
) -> TrainingState:
    """Train ``network`` in place on ``training_cases``, as ``recipe`` and ``options`` prescribe.

    The network ends on the CPU, in evaluation mode. It has the weights with the lowest loss on
    ``validation_cases``, or the last weights if there are none.

    Returns
    -------
    The state at the end of the run.
    """
    role = recipe.config.role
    device = options.device
    optimizers = recipe.create_optimizers(network.to(device))
    state = TrainingState()
    if options.checkpoint_path.exists():
        state = _load_checkpoint(options.checkpoint_path, network, optimizers, device)
        _logger.info("%s: resuming from step %d", role, state.step)

    training_batches = _iter_training_batches(training_cases, recipe, options, state.step)
    validation_batches = _sample_validation_batches(validation_cases, recipe, options.seed)
    start_time_s = time.monotonic() - state.elapsed_s
    last_checkpoint_s = state.elapsed_s
    recent_losses: deque[float] = deque(maxlen=LOSS_AVERAGING_STEPS)
    while True:
        time_fraction = state.elapsed_s / 60 / (options.minutes or math.inf)
        progress = min(max(state.step / recipe.step_count, time_fraction), 1)
        if progress * VALIDATION_COUNT >= state.next_validation:
            state.next_validation = int(progress * VALIDATION_COUNT) + 1
            status = _format_status(state, progress, recent_losses)
            loss = math.nan
            if validation_batches:
                loss = _validate_network(network, validation_batches, recipe, device, state)
                status += f", validation loss {loss:.3f}"
            _logger.info("%s: %s", role, status)
            state.learning_curve.append(_create_learning_point(state.step, recent_losses, loss))
        if progress >= 1:
            break

        recipe.set_training_mode(network, state.step, progress)
        torch.manual_seed(options.seed * 2**24 + state.step)  # for dropout
        batch_loss = _compute_batch_loss(network, next(training_batches), recipe, device)
        network.zero_grad()
        recipe.compute_gradients(network, batch_loss)
        rate_factor = recipe.get_learning_rate_factor(state.step, progress)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = optimizer.defaults["lr"] * rate_factor
            optimizer.step()

        state.step += 1
        state.elapsed_s = time.monotonic() - start_time_s
        recent_losses.append(batch_loss.item())
        if state.elapsed_s - last_checkpoint_s > CHECKPOINT_INTERVAL_S:
            _save_checkpoint(options.checkpoint_path, network, optimizers, state)
            _logger.info("%s: %s", role, _format_status(state, progress, recent_losses))
            last_checkpoint_s = state.elapsed_s

    best_validation = state.get_best_validation()
    if best_validation is not None and state.best_weights is not None:
        network.load_state_dict(state.best_weights)
        _logger.info("%s: keeping step %d, with validation loss %.3f", role, *best_validation)
    network.cpu().eval()
    return state


def _create_learning_point(
    step: int, training_losses: Sequence[float], validation_loss: float
) -> LearningPointDict:
    training_loss = float(np.mean(training_losses)) if training_losses else math.nan
    return {
        "step": step,
        "training_loss": round(training_loss, 4) if math.isfinite(training_loss) else None,
        "validation_loss": round(validation_loss, 4) if math.isfinite(validation_loss) else None,
    }


def _format_status(state: TrainingState, progress: float, losses: Sequence[float]) -> str:
    text = f"{progress:.0%}, step {state.step}"
    if losses and progress:
        remaining_minutes = state.elapsed_s / 60 * (1 - progress) / progress
        text += f", {remaining_minutes:.1f} min left, loss {np.mean(losses):.3f}"
    return text


def _compute_batch_loss(network: Network, batch: Batch, recipe: Recipe, device: str) -> Tensor:
    images, *targets = (tensor.to(device, non_blocking=True) for tensor in batch)
    # bfloat16 has the range of float32, so the loss needs no scaling.
    precision = torch.bfloat16 if device == Device.CUDA else get_native_precision(device)
    with use_precision(device, precision):
        outputs = network(images, recipe.slice_step)
    return recipe.compute_loss(outputs, targets)


@torch.no_grad()
def _validate_network(
    network: Network, batches: list[Batch], recipe: Recipe, device: str, state: TrainingState
) -> float:
    """Return the mean loss on ``batches``. Record it in ``state``, with the weights if best."""
    network.eval()
    losses = [_compute_batch_loss(network, batch, recipe, device).item() for batch in batches]
    loss = float(np.nan_to_num(np.mean(losses), nan=np.inf, posinf=np.inf))
    if all(loss < earlier_loss for _, earlier_loss in state.validation_history):
        state.best_weights = deepcopy(network.state_dict())
    state.validation_history.append((state.step, loss))
    return loss


def _save_checkpoint(
    path: Path, network: Network, optimizers: list[torch.optim.Optimizer], state: TrainingState
) -> None:
    # The order of the items is the file format.
    contents = (
        state.step,
        state.elapsed_s,
        state.next_validation,
        state.validation_history,
        state.best_weights,
        [network.state_dict(), *(optimizer.state_dict() for optimizer in optimizers)],
        state.learning_curve,
    )
    staging_path = path.with_suffix(".partial")
    torch.save(contents, staging_path)
    staging_path.replace(path)


def _load_checkpoint(
    path: Path, network: Network, optimizers: list[torch.optim.Optimizer], device: str
) -> TrainingState:
    """Restore ``network`` and ``optimizers`` in place, and return the run's state."""
    contents = torch.load(path, str(device), weights_only=True)
    step, elapsed_s, next_validation, validation_history, best_weights, state_dicts = contents[:6]
    network.load_state_dict(state_dicts[0])
    for optimizer, state_dict in zip(optimizers, state_dicts[1:], strict=True):
        optimizer.load_state_dict(state_dict)
    return TrainingState(
        step=step,
        elapsed_s=elapsed_s,
        next_validation=next_validation,
        validation_history=validation_history,
        best_weights=best_weights,
        learning_curve=contents[6] if len(contents) > 6 else [],  # version 0.1.0 stored none
    )


class _BatchDataset(Dataset[Batch]):
    """The batch of each step. It depends only on the seed and the step, not on the process."""

    def __init__(self, sampler: Sampler, seed: int) -> None:
        self._sampler = sampler
        self._seed = seed

    def __getitem__(self, step: int) -> Batch:
        return self._sampler.sample_batch(np.random.default_rng([self._seed, step]))


def _iter_training_batches(
    cases: Sequence[PreparedCase], recipe: Recipe, options: LoopOptions, first_step: int
) -> Iterator[Batch]:
    # While a GPU computes, other cores prefetch. Only forked workers share the cases' memory.
    can_prefetch = options.device == Device.CUDA and sys.platform == "linux"
    worker_count = torch.get_num_threads() - 1 if can_prefetch else 0
    loader = DataLoader(
        _BatchDataset(recipe.create_sampler(cases), options.seed),
        batch_size=None,
        sampler=range(first_step, recipe.step_count),
        num_workers=worker_count,
        multiprocessing_context="fork" if worker_count else None,
    )
    return iter(loader)


def _sample_validation_batches(
    cases: Sequence[PreparedCase], recipe: Recipe, seed: int
) -> list[Batch]:
    if not cases:
        return []
    sampler = recipe.create_sampler(cases, augment=False)
    rng = np.random.default_rng(seed)
    return [sampler.sample_batch(rng) for _ in range(recipe.validation_batch_count)]
