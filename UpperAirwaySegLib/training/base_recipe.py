"""The interface through which planning and the training loop treat every method alike."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from ..core.anatomy import LATERAL_WALLS
from ..core.enums import Device, Mode
from ..inference.model import Model, ModelConfig, NetworkRole
from ..networks.losses import marginalize_unannotated_classes
from ..networks.unet import Network
from .data.prepared import PreparedCase, find_supervised_outputs
from .data.preprocessing import Preprocessor
from .data.samplers import Sampler

if TYPE_CHECKING:  # train_prepared imports this module on machines that lack the image readers
    from .data.inspection import InspectedCase

WARM_UP_STEPS = 50
#: The learning rate decays linearly to zero over this final fraction of a run.
DECAY_FRACTION = 0.7
VALIDATION_BATCH_COUNT = 12

_LUMEN_ABOVE_PALATE = ("nasal_cavity", "nasopharynx")
_LUMEN_BELOW_PALATE = ("retropalatal_airway", "retroglossal_airway", "laryngeal_airway")


class LossName(StrEnum):
    """The losses that a user can select."""

    FP_FN = "fp-fn"
    DICE = "dice"
    CROSS_ENTROPY = "cross-entropy"


@dataclass(frozen=True, kw_only=True)
class RecipeVariant:
    """The options of ``Method`` that only some recipes have."""

    loss: LossName | None = None
    whole_slices: bool = False
    stated: bool = False


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """How one network's cases are prepared, and how it is trained on them.

    Attributes
    ----------
    config
        The network. Preparation completes what depends on the cases, such as the ROI.
    step_count
        The number of optimizer steps, or zero if ``resolve_step_count`` derives it from the cases.
    slice_step
        A 2D network is supervised on every n-th slice of a patch.
    is_above_palate
        Whether the network's undivided airway is the part above the hard palate.
    """

    #: The type in which the prepared images are held in memory.
    IMAGE_DTYPE: ClassVar[type] = np.float32

    config: ModelConfig
    batch_size: int
    step_count: int
    learning_rate: float
    slice_step: int = 1
    is_above_palate: bool = False

    def apply_variant(self, variant: RecipeVariant) -> Self:  # noqa: ARG002
        """Return the recipe with those options of ``variant`` that it has; by default, none."""
        return self

    # Preparation

    def is_supervised_by(self, structures: Collection[str]) -> bool:
        """Return whether a case with labels of ``structures`` can supervise the network."""
        return bool(find_supervised_outputs(self.config.labels, structures))

    @abstractmethod
    def create_preprocessor(
        self, training_cases: Sequence["InspectedCase"], start_model: Model | None, device: Device
    ) -> Preprocessor:
        """Create the preprocessing for the network.

        Parameters
        ----------
        training_cases
            The cases from which any statistics are estimated.
        start_model
            The model whose configuration and weights the training starts from, if any.
        device
            Where any network that preprocessing needs runs.
        """

    @abstractmethod
    def fit_roi(
        self, config: ModelConfig, training_cases: Iterable[PreparedCase], *, is_pretrained: bool
    ) -> ModelConfig:
        """Return the preprocessor's ``config`` with the ROI for ``training_cases``.

        Parameters
        ----------
        is_pretrained
            Whether ``config`` is that of a starting model, and so has a fitted ROI already.
        """

    def evaluate_roi(
        self,
        config: ModelConfig,  # noqa: ARG002
        prepared_directory: Path,  # noqa: ARG002
    ) -> dict[str, float | None] | None:
        """Return, by split, the fraction of the foreground outside the ROI of ``config``.

        The cases are those in ``prepared_directory``. By default this is not evaluated.
        """
        return None

    # Optimization

    @property
    def validation_batch_count(self) -> int:
        """The number of batches over which the validation loss is averaged."""
        return VALIDATION_BATCH_COUNT

    def resolve_step_count(self, training_cases: Sequence[PreparedCase]) -> int:  # noqa: ARG002
        """Return the number of steps of a run on ``training_cases``."""
        return self.step_count

    @abstractmethod
    def create_sampler(self, cases: Sequence[PreparedCase], *, augment: bool = True) -> Sampler:
        """Create the source of batches from ``cases``. Validation does not ``augment``."""

    @abstractmethod
    def create_optimizers(self, network: Network) -> list[torch.optim.Optimizer]:
        """Create optimizers, of one parameter group each, that together cover ``network``."""

    def get_learning_rate_factor(self, step: int, progress: float) -> float:
        """Return the multiplier of the learning rate at ``step``, with ``progress`` from 0 to 1."""
        return min((step + 1) / WARM_UP_STEPS, 1.0, (1 - progress) / DECAY_FRACTION)

    def set_training_mode(
        self,
        network: Network,
        step: int,  # noqa: ARG002
        progress: float,  # noqa: ARG002
    ) -> None:
        """Put ``network`` in training mode for ``step``, with ``progress`` from 0 to 1."""
        network.train()

    def compute_loss(self, outputs: Tensor, targets: Sequence[Tensor]) -> Tensor:
        """Return the loss of a network's ``outputs`` for a batch's ``targets``, without penalty."""
        classes, *unannotated_mask = targets
        if unannotated_mask:
            outputs, classes = marginalize_unannotated_classes(outputs, classes, *unannotated_mask)
        return self._compute_segmentation_loss(outputs, classes)

    @abstractmethod
    def _compute_segmentation_loss(self, logits: Tensor, classes: Tensor) -> Tensor: ...

    def compute_gradients(self, network: Network, loss: Tensor) -> None:  # noqa: ARG002
        """Set the gradients of ``network`` from ``loss``, with any regularization."""
        loss.backward()

    # Evaluation

    def get_predicted_structures(self, config: ModelConfig) -> set[str]:
        """Return the structures of a result that the trained network of ``config`` determines."""
        structures = set(config.labels)
        if not structures.isdisjoint(LATERAL_WALLS):
            structures.update(LATERAL_WALLS)
        if "airway" in structures:
            structures.update(_LUMEN_ABOVE_PALATE if self.is_above_palate else _LUMEN_BELOW_PALATE)
        return structures


@dataclass(frozen=True, kw_only=True)
class RecipeFamily:
    """The recipes that a ``Method``'s name selects.

    Attributes
    ----------
    recipes
        The recipe of each role that can be trained.
    roles_by_mode
        The roles that a case of each mode is used for, unless the case names its own.
    variant_options
        The attributes of ``RecipeVariant`` that can be set.
    trains_locators
        Whether a locator is trained without being requested, if all of its cases have landmarks.
    requires_start_model
        Whether training starts from the shipped models if no others are given.
    is_baseline
        Whether the recipes reproduce a paper, so that they need not match the shipped models.
    """

    recipes: Mapping[NetworkRole, Recipe]
    roles_by_mode: Mapping[Mode, tuple[NetworkRole, ...]]
    variant_options: tuple[str, ...] = ()
    trains_locators: bool = False
    requires_start_model: bool = False
    is_baseline: bool = False
