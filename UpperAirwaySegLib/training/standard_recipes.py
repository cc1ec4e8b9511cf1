"""The recipes of the shipped networks, for training from scratch and for fine-tuning."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor, nn

from ..core.anatomy import CINE_LANDMARKS, Landmark
from ..core.enums import Device, Mode
from ..inference.device import InferenceDevice
from ..inference.model import (
    ARTIFACT_LABELS,
    CINE_ROLES,
    STATIC_ROLES,
    Model,
    ModelConfig,
    NetworkRole,
)
from ..inference.model_io import load_model
from ..inference.roi import CineRoi, VolumeRoi
from ..networks.landmark_voting import count_locator_outputs
from ..networks.losses import (
    compute_dice_cross_entropy_loss,
    compute_voting_loss,
    marginalize_unannotated_classes,
)
from ..networks.occupancy_loss import compute_occupancy_loss
from ..networks.unet import Architecture, Network
from ..resources import SHIPPED_MODELS_DIRECTORY
from .base_recipe import Recipe, RecipeFamily
from .data.cine_samplers import CineLocatorSampler, CineSegmentationSampler, VolumeFrameSampler
from .data.prepared import UNDIVIDED_WALLS, PreparedCase, find_supervised_outputs
from .data.preprocessing import StandardPreprocessor
from .data.samplers import (
    ArtifactSampler,
    PatchOptions,
    PatchSampler,
    VolumeLocatorSampler,
    VolumeSegmentationSampler,
)
from .data.tissue_pseudo_labels import SeriesPreprocessor
from .optimizer import Muon
from .roi_fitting import fit_volume_roi

if TYPE_CHECKING:  # train_prepared imports this module on machines that lack the image readers
    from .data.inspection import InspectedCase

#: AdamW's learning rate, relative to Muon's.
ADAMW_RATE_FACTOR = 4 / 15
ADAMW_WEIGHT_DECAY = 0.01
MAX_GRADIENT_NORM = 2.0
#: Small batches make batch statistics noisy. Their running averages therefore slow down after this
#: many steps, and are frozen after this fraction of a run.
FAST_BATCH_NORM_STEPS = 200
BATCH_NORM_FREEZE_PROGRESS = 0.85
FINE_TUNING_RATE_FACTOR = 0.25
FINE_TUNING_STEP_FACTOR = 0.15

_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StandardRecipe(Recipe):
    """Trains a U-Net on augmented patches, with Muon for its convolution weights.

    Attributes
    ----------
    patch_shape
        The voxel counts along S, A and R; for a cine, of frames, rows and columns.
    learning_rate
        That of the convolution weights.
    refits_roi
        Whether a ``VolumeRoi`` is fitted to the training cases.
    light_augmentation
        Whether most patches of a volume keep their intensities.
    """

    sampler_type: type[PatchSampler]
    patch_shape: tuple[int, int, int]
    learning_rate: float = 0.015
    refits_roi: bool = False
    light_augmentation: bool = False

    def to_fine_tuning(self) -> Self:
        """Return the shorter recipe that adapts trained weights to a few cases."""
        return replace(
            self,
            step_count=max(round(self.step_count * FINE_TUNING_STEP_FACTOR), 1),
            learning_rate=self.learning_rate * FINE_TUNING_RATE_FACTOR,
            refits_roi=False,  # an ROI that is fitted to a few cases is too small
            light_augmentation=True,
        )

    def is_supervised_by(self, structures: Collection[str]) -> bool:
        if self.config.is_locator:
            return True
        if self.is_above_palate:
            return not {"nasal_cavity", "nasopharynx", "airway"}.isdisjoint(structures)
        return super().is_supervised_by(structures)

    def create_preprocessor(
        self, training_cases: Sequence["InspectedCase"], start_model: Model | None, device: Device
    ) -> StandardPreprocessor:
        config = self.config if start_model is None else start_model.config
        structures = {name for case in training_cases for name in case.structures}
        dataset_outputs = find_supervised_outputs(config.labels, structures)
        is_complete = all(case.source.is_complete for case in training_cases)
        teacher = None
        if isinstance(config.roi, VolumeRoi) and not is_complete:
            teacher = start_model or load_model(SHIPPED_MODELS_DIRECTORY / config.role)
            teacher.network.eval()
            missing = [name for name in teacher.config.labels if name not in dataset_outputs]
            if missing:
                origin = "shipped" if start_model is None else "starting"
                _logger.info(
                    "%s: the %s model pseudo-labels %s", config.role, origin, ", ".join(missing)
                )
        return StandardPreprocessor(
            config=config,
            dataset_outputs=dataset_outputs,
            teacher=teacher,
            device=InferenceDevice(device),
        )

    def fit_roi(
        self,
        config: ModelConfig,
        training_cases: Iterable[PreparedCase],
        *,
        is_pretrained: bool,  # noqa: ARG002
    ) -> ModelConfig:
        return fit_volume_roi(config, training_cases) if self.refits_roi else config

    def create_sampler(
        self, cases: Sequence[PreparedCase], *, augment: bool = True
    ) -> PatchSampler:
        options = PatchOptions(
            shape=self.patch_shape,
            batch_size=self.batch_size,
            slice_step=self.slice_step,
            augment=augment,
            light_augmentation=self.light_augmentation,
        )
        return self.sampler_type(cases, self.config, options)

    def create_optimizers(self, network: Network) -> list[torch.optim.Optimizer]:
        spatial_weights = []
        other_parameters = []
        for parameter in network.parameters():
            if parameter.ndim > 2 and parameter.shape[-1] > 1:
                spatial_weights.append(parameter)
            else:
                other_parameters.append(parameter)
        adamw_rate = self.learning_rate * ADAMW_RATE_FACTOR
        return [
            Muon(spatial_weights, self.learning_rate),
            torch.optim.AdamW(other_parameters, adamw_rate, weight_decay=ADAMW_WEIGHT_DECAY),
        ]

    def set_training_mode(self, network: Network, step: int, progress: float) -> None:
        network.train()
        for module in network.modules():
            if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
                module.momentum = 0.1 if step < FAST_BATCH_NORM_STEPS else 0.01
                module.train(progress < BATCH_NORM_FREEZE_PROGRESS)

    def compute_loss(self, outputs: Tensor, targets: Sequence[Tensor]) -> Tensor:
        if self.config.is_locator:
            return compute_voting_loss(outputs, *targets)
        return super().compute_loss(outputs, targets)

    def _compute_segmentation_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        return compute_dice_cross_entropy_loss(logits, classes)

    def compute_gradients(self, network: Network, loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)


@dataclass(frozen=True, kw_only=True)
class SeriesLumenRecipe(StandardRecipe):
    """Trains the lumen network of a dynamic mode, whose lumen output is an air fraction."""

    def create_preprocessor(
        self, training_cases: Sequence["InspectedCase"], start_model: Model | None, device: Device
    ) -> StandardPreprocessor:
        standard = super().create_preprocessor(training_cases, start_model, device)
        teacher = start_model or load_model(SHIPPED_MODELS_DIRECTORY / self.config.role)
        teacher.network.eval()
        return SeriesPreprocessor(**vars(standard), tissue_teacher=teacher)

    def is_supervised_by(self, structures: Collection[str]) -> bool:
        return bool(find_supervised_outputs(("airway",), structures))

    def compute_loss(self, outputs: Tensor, targets: Sequence[Tensor]) -> Tensor:
        classes, air_fractions, *unannotated_mask = targets
        if unannotated_mask:
            outputs, classes = marginalize_unannotated_classes(outputs, classes, *unannotated_mask)
        lumen_class = 1 + self.config.labels.index("airway")
        return compute_occupancy_loss(outputs, classes, air_fractions, lumen_class)


_PHARYNX_ANCHORS = (Landmark.PALATE_TIP, Landmark.EPIGLOTTIS_BASE)
_TISSUE_LABELS = (
    "airway",
    "mandible",
    "tongue",
    "other_tongue",
    "soft_palate",
    "epiglottis",
    "fat_pads",
    UNDIVIDED_WALLS,
)
_STATIC_LUMEN_CHANNELS = (16, 32, 64, 96, 128)
_CINE_LUMEN_CHANNELS = (16, 32, 64, 80, 96)
_SERIES_LABELS = ("airway", "soft_palate", "epiglottis")


def _create_cine_locator_recipe(role: NetworkRole) -> StandardRecipe:
    architecture = Architecture(
        output_count=count_locator_outputs(CINE_LANDMARKS),
        channel_counts=(16, 32, 48, 64, 64),
        context_slices=0,
        output_level=1,
    )
    return StandardRecipe(
        config=ModelConfig(
            role=role, architecture=architecture, spacing_mm=3.0, labels=CINE_LANDMARKS
        ),
        sampler_type=CineLocatorSampler,
        patch_shape=(1, 64, 64),
        batch_size=16,
        step_count=11000,
    )


_RECIPE_TABLE = (
    StandardRecipe(
        config=ModelConfig(
            role=NetworkRole.LOCATOR,
            architecture=Architecture(
                output_count=count_locator_outputs(tuple(Landmark)),
                channel_counts=(16, 48, 64, 96),
                output_level=1,
            ),
            spacing_mm=4.0,
            labels=tuple(Landmark),
        ),
        sampler_type=VolumeLocatorSampler,
        patch_shape=(48, 40, 32),
        batch_size=4,
        step_count=5000,
    ),
    StandardRecipe(
        config=ModelConfig(
            role=NetworkRole.TISSUES,
            architecture=Architecture(
                output_count=1 + len(_TISSUE_LABELS), channel_counts=(16, 32, 64, 128)
            ),
            spacing_mm=2.0,
            labels=_TISSUE_LABELS,
            roi=VolumeRoi(
                anchors=(Landmark.HARD_PALATE, *_PHARYNX_ANCHORS),
                top=(Landmark.HARD_PALATE, 45.0),
                bottom=(Landmark.VOCAL_FOLDS, -30.0),
            ),
        ),
        sampler_type=VolumeSegmentationSampler,
        patch_shape=(48, 48, 56),
        batch_size=2,
        step_count=16000,
        refits_roi=True,
    ),
    StandardRecipe(
        config=ModelConfig(
            role=NetworkRole.UPPER_LUMEN,
            architecture=Architecture(
                output_count=3, channel_counts=_STATIC_LUMEN_CHANNELS, context_slices=3
            ),
            spacing_mm=1.0,
            labels=("airway", "nasal_cavity"),
            roi=VolumeRoi(
                anchors=(Landmark.HARD_PALATE,),
                top=(Landmark.RIGHT_GLOBE, 10.0),
                bottom=(Landmark.HARD_PALATE, -24.0),
            ),
        ),
        sampler_type=VolumeSegmentationSampler,
        patch_shape=(15, 112, 64),
        batch_size=4,
        step_count=12000,
        slice_step=2,
        refits_roi=True,
        is_above_palate=True,
    ),
    StandardRecipe(
        config=ModelConfig(
            role=NetworkRole.LOWER_LUMEN,
            architecture=Architecture(
                output_count=2, channel_counts=_STATIC_LUMEN_CHANNELS, context_slices=3
            ),
            spacing_mm=1.0,
            labels=("airway",),
            roi=VolumeRoi(
                anchors=_PHARYNX_ANCHORS,
                top=(Landmark.HARD_PALATE, 12.0),
                bottom=(Landmark.VOCAL_FOLDS, -30.0),
            ),
        ),
        sampler_type=VolumeSegmentationSampler,
        patch_shape=(15, 80, 64),
        batch_size=6,
        step_count=10000,
        slice_step=2,
        refits_roi=True,
    ),
    StandardRecipe(
        config=ModelConfig(
            role=NetworkRole.ARTIFACTS,
            architecture=Architecture(
                output_count=1 + len(ARTIFACT_LABELS),
                channel_counts=(8, 16, 32, 48),
                output_level=2,
            ),
            spacing_mm=2.0,
            labels=ARTIFACT_LABELS,
            roi=VolumeRoi(
                anchors=(Landmark.HARD_PALATE,),
                top=(Landmark.HARD_PALATE, 40.0),
                bottom=(Landmark.HARD_PALATE, -72.0),
                center_mm=(0.0, 15.0),
                size_mm=(112.0, 144.0),
            ),
        ),
        sampler_type=ArtifactSampler,
        patch_shape=(48, 64, 48),
        batch_size=4,
        step_count=4000,
    ),
    _create_cine_locator_recipe(NetworkRole.SAGITTAL_LOCATOR),
    SeriesLumenRecipe(
        config=ModelConfig(
            role=NetworkRole.SAGITTAL_LUMEN,
            architecture=Architecture(
                output_count=1 + len(_SERIES_LABELS),
                channel_counts=_CINE_LUMEN_CHANNELS,
                context_slices=1,
            ),
            spacing_mm=1.25,
            labels=_SERIES_LABELS,
            roi=CineRoi(anchors=CINE_LANDMARKS, margin_mm=26.0),
        ),
        sampler_type=CineSegmentationSampler,
        patch_shape=(3, 112, 80),
        batch_size=10,
        step_count=11000,
    ),
    _create_cine_locator_recipe(NetworkRole.AXIAL_LOCATOR),
    SeriesLumenRecipe(
        config=ModelConfig(
            role=NetworkRole.AXIAL_LUMEN,
            architecture=Architecture(
                output_count=2, channel_counts=_CINE_LUMEN_CHANNELS, context_slices=1
            ),
            spacing_mm=1.0,
            labels=("airway",),
            roi=CineRoi(anchors=_PHARYNX_ANCHORS, margin_mm=38.0),
        ),
        sampler_type=CineSegmentationSampler,
        patch_shape=(3, 80, 80),
        batch_size=12,
        step_count=8000,
    ),
    SeriesLumenRecipe(
        config=ModelConfig(
            role=NetworkRole.VOLUME_LUMEN,
            architecture=Architecture(
                output_count=1 + len(_SERIES_LABELS), channel_counts=(16, 32, 48, 64)
            ),
            spacing_mm=1.5,
            labels=_SERIES_LABELS,
            roi=VolumeRoi(
                anchors=_PHARYNX_ANCHORS,
                top=(Landmark.HARD_PALATE, 35.0),
                bottom=(Landmark.VOCAL_FOLDS, -12.0),
                size_mm=(72.0, 96.0),
            ),
        ),
        sampler_type=VolumeFrameSampler,
        patch_shape=(48, 48, 40),
        batch_size=2,
        step_count=8000,
        refits_roi=True,
    ),
)
STANDARD_RECIPES = {recipe.config.role: recipe for recipe in _RECIPE_TABLE}

# The artefact network is absent, because it is trained only on cases that name it.
_ROLES_BY_MODE: dict[Mode, tuple[NetworkRole, ...]] = {
    Mode.STATIC: STATIC_ROLES,
    Mode.SAGITTAL_CINE: CINE_ROLES[Mode.SAGITTAL_CINE],
    Mode.AXIAL_CINE: CINE_ROLES[Mode.AXIAL_CINE],
    Mode.DYNAMIC_3D: (NetworkRole.VOLUME_LUMEN,),
}
DEFAULT_FAMILY = RecipeFamily(
    recipes=STANDARD_RECIPES, roles_by_mode=_ROLES_BY_MODE, trains_locators=True
)
FINE_TUNING_FAMILY = RecipeFamily(
    recipes={role: recipe.to_fine_tuning() for role, recipe in STANDARD_RECIPES.items()},
    roles_by_mode=_ROLES_BY_MODE,
    requires_start_model=True,
)
