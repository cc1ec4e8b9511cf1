"""The recipes of Xie and of Bommineni, whose 2D networks are trained on slices."""

import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..baselines.losses import compute_cross_entropy_loss, compute_dice_loss, compute_fp_fn_loss
from ..baselines.preprocessing import crop_slices, get_crop_start, resize_slices
from ..baselines.registry import BOMMINENI, XIE
from ..baselines.slice_method import SliceMethod
from ..baselines.xie import extract_nasal_cavity, select_static_slices
from ..core.anatomy import (
    IGNORE_LABEL,
    LUMEN,
    MEASURED_REGIONS,
    PHARYNX_LUMEN,
    SOFT_TISSUES,
    STRUCTURES,
    Boundary,
    Landmark,
)
from ..core.enums import Device, Mode
from ..core.image import Scan
from ..core.levels import Levels
from ..core.prediction import StaticPrediction
from ..core.segmentation import Segmentation
from ..core.types import Array
from ..inference.bias_correction import BiasCorrectedImage
from ..inference.model import Model, ModelConfig, NetworkRole
from ..inference.roi import SliceRoi
from ..networks.unet import Architecture, Network
from .base_recipe import LossName, Recipe, RecipeFamily, RecipeVariant
from .data.partial_labels import (
    find_unannotated_airway_slices,
    is_any_structure,
    resample_label_values,
)
from .data.prepared import PreparedCase, Split, find_supervised_outputs, iter_prepared_cases
from .data.preprocessing import Preprocessor
from .data.samplers import Sampler
from .roi_fitting import compute_roi_false_negative_rate, fit_slice_roi

if TYPE_CHECKING:  # train_prepared imports this module on machines that lack the image readers
    from .data.inspection import InspectedCase

#: Neither paper gives its channel counts.
CHANNEL_COUNTS = (16, 32, 64, 128, 256)

#: Xie's ninefold augmentation combines each scale with each gain.
XIE_SCALES = (0.8, 1.0, 1.2)
XIE_GAINS = (0.9, 1.0, 1.1)
#: The ends of Nyul's standard scale.
XIE_INTENSITY_RANGE = (0.0, 1000.0)
#: Xie's two static networks are each trained this far beyond the hard palate.
XIE_OVERLAP_MM = 6.0
XIE_PENALTY_WEIGHT = 10.0
XIE_STATED_STEP_COUNT = 1000
XIE_STATED_LEARNING_RATE = 1e-6

BOMMINENI_ADAM_EPSILON = 0.1
BOMMINENI_DECAY_PER_EPOCH = 0.98
BOMMINENI_STATED_EPOCH_COUNT = 200

_LOSS_FUNCTIONS = {
    LossName.FP_FN: compute_fp_fn_loss,
    LossName.DICE: compute_dice_loss,
    LossName.CROSS_ENTROPY: compute_cross_entropy_loss,
}


class SliceSampler(Sampler):
    """Samples annotated slices with their neighbours, uniformly but for their cases' weights.

    Parameters
    ----------
    method
        It normalizes each crop.
    augment
        Whether Xie's ninefold augmentation is applied.
    """

    def __init__(
        self,
        cases: Sequence[PreparedCase],
        config: ModelConfig,
        batch_size: int,
        method: SliceMethod,
        *,
        augment: bool,
    ) -> None:
        weights = [case.weight * len(case.annotated_slices) for case in cases]
        super().__init__(cases, weights, config, batch_size)
        self._method = method
        self._augment = augment

    def _sample_case(self, case: PreparedCase, rng: np.random.Generator) -> list[Tensor]:
        index = rng.choice(case.annotated_slices)
        context = self._config.context_slices
        indices = np.arange(index - context, index + context + 1)
        images = torch.from_numpy(case.image.voxels.take(indices, 0, mode="clip")).float()
        classes = self._class_table[torch.from_numpy(case.labels.voxels[index][None]).long()]
        scale = gain = 1.0
        if self._augment:
            scale = rng.choice(XIE_SCALES)
            gain = float(rng.choice(XIE_GAINS))
        shape = tuple(round(size * scale) for size in images.shape[1:])
        images = resize_slices(images, shape)
        classes = functional.interpolate(classes[None], shape, mode="nearest-exact")[0]

        roi = self._config.get_roi(SliceRoi)
        start = get_crop_start(roi.center_fractions or (0.5, 0.5), roi.size_pixels, shape)
        if roi.center_fractions is None:  # a slice that exceeds the patch is cropped at random
            start = np.where(start > 0, rng.integers(2 * np.maximum(start, 0) + 1), start)
        images = self._method.normalize_crops(crop_slices(images, start, roi.size_pixels)) * gain
        return [images, crop_slices(classes, start, roi.size_pixels, IGNORE_LABEL)]


@dataclass(frozen=True, kw_only=True)
class _SlicePreprocessor(Preprocessor):
    """Standardizes and resamples a stack of slices, as ``method`` does at inference."""

    method: SliceMethod

    def preprocess_cine(self, frames: BiasCorrectedImage, labels: Scan) -> tuple[Scan, Scan]:
        return self._preprocess_stack(frames.scan, labels)

    def _preprocess_stack(self, scan: Scan, labels: Scan) -> tuple[Scan, Scan]:
        stack = self.method.arrange_stack(scan, self.config.role)
        image = self.method.preprocess_stack(stack, self.config)
        values = resample_label_values(labels.voxels, labels.grid, image.grid)
        return image, Scan(values, image.ijk_to_ras)


class _XiePreprocessor(_SlicePreprocessor):
    """Reduces the labels to one lumen, and keeps only the slices of the network's role."""

    def find_unannotated_outputs(self, case: "InspectedCase") -> tuple[str, ...]:  # noqa: ARG002
        """There are none: any part of the lumen supervises the only output."""
        return ()

    def preprocess_volume(
        self, case: "InspectedCase", scan: Scan, labels: Scan
    ) -> tuple[Scan, Scan]:
        role = self.config.role
        structures = PHARYNX_LUMEN if role == NetworkRole.XIE_LOWER else LUMEN
        values = is_any_structure(labels.voxels, structures) * np.uint8(STRUCTURES["airway"].value)
        values[labels.voxels == IGNORE_LABEL] = IGNORE_LABEL
        if not case.source.is_complete:
            values[find_unannotated_airway_slices(labels, case.landmarks)] = IGNORE_LABEL
            if case.structures.isdisjoint(PHARYNX_LUMEN):
                # Only the nasal cavity is labelled, so the pharynx behind it is not background.
                is_background = values == 0
                is_nose = extract_nasal_cavity(is_background, labels.grid, case.landmarks)
                values[is_background & ~is_nose] = IGNORE_LABEL
        image, labels = self._preprocess_stack(scan, Scan(values, labels.ijk_to_ras))
        if role == NetworkRole.XIE_VOLUME:
            return image, labels

        is_selected = select_static_slices(role, image.grid, case.landmarks, XIE_OVERLAP_MM)
        labels.voxels[~is_selected] = IGNORE_LABEL
        indices = np.flatnonzero(is_selected).tolist() or [0]
        with_context = slice(max(indices[0] - 1, 0), indices[-1] + 2)
        affine = image.grid.crop((with_context, slice(0, 1), slice(0, 1))).ijk_to_ras
        return Scan(image.voxels[with_context], affine), Scan(labels.voxels[with_context], affine)


class _BommineniPreprocessor(_SlicePreprocessor):
    """Divides an undivided airway, and the walls, at the landmarks."""

    def preprocess_volume(
        self, case: "InspectedCase", scan: Scan, labels: Scan
    ) -> tuple[Scan, Scan]:
        if "airway" in case.structures:
            is_ignored = labels.voxels == IGNORE_LABEL
            undivided = Segmentation.from_labels(labels.voxels * ~is_ignored, labels.grid)
            divisions_ras = {
                Boundary.HARD_PALATE: case.landmarks[Landmark.HARD_PALATE],
                Boundary.PALATE_TIP: case.landmarks[Landmark.PALATE_TIP],
                Boundary.EPIGLOTTIS_BASE: case.landmarks[Landmark.EPIGLOTTIS_BASE],
            }
            prediction = StaticPrediction.from_segmentation(undivided, divisions_ras)
            values = prediction.apply_levels(Levels()).segmentation.to_labels()
            values[is_ignored] = IGNORE_LABEL
            labels = Scan(values, labels.ijk_to_ras)
        return self._preprocess_stack(scan, labels)


@dataclass(frozen=True, kw_only=True)
class BaselineRecipe(Recipe):
    """A recipe whose pixel size, intensity scale, outputs and ROI come from the training cases.

    Attributes
    ----------
    whole_slices
        Whether the network sees whole slices instead of a fitted ROI.
    """

    IMAGE_DTYPE: ClassVar[type] = np.float16  # whole slices take much memory

    loss: LossName
    whole_slices: bool

    def _fit_config(self, cases: Sequence["InspectedCase"], outputs: set[str]) -> ModelConfig:
        labels = tuple(name for name in self.config.labels if name in outputs)
        scale = self._fit_intensity_scale(np.array([case.intensity_landmarks for case in cases]))
        return replace(
            self.config,
            architecture=replace(self.config.architecture, output_count=1 + len(labels)),
            spacing_mm=round(float(np.median([case.pixel_mm for case in cases])), 4),
            labels=labels,
            roi=SliceRoi(intensity_scale=tuple(float(f"{value:.6g}") for value in scale)),
        )

    @abstractmethod
    def _fit_intensity_scale(self, intensity_landmarks: Array) -> Array:
        """Return the ROI's intensity scale from ``intensity_landmarks`` (case, landmark)."""

    def fit_roi(
        self, config: ModelConfig, training_cases: Iterable[PreparedCase], *, is_pretrained: bool
    ) -> ModelConfig:
        if is_pretrained:
            return config
        return fit_slice_roi(config, training_cases, whole_slices=self.whole_slices)

    def evaluate_roi(
        self, config: ModelConfig, prepared_directory: Path
    ) -> dict[str, float | None] | None:
        if config.get_roi(SliceRoi).center_fractions is None:
            return None
        return {
            split.value: compute_roi_false_negative_rate(
                config, iter_prepared_cases(prepared_directory, split)
            )
            for split in (Split.TRAIN, Split.VALIDATION)
        }

    def _compute_segmentation_loss(self, logits: Tensor, classes: Tensor) -> Tensor:
        return _LOSS_FUNCTIONS[self.loss](logits, classes)


@dataclass(frozen=True, kw_only=True)
class XieRecipe(BaselineRecipe):
    """Trains on ROIs with ninefold augmentation, by Adam with an L1 penalty.

    Attributes
    ----------
    is_stated
        Whether, as in the paper, the learning rate is constant and the penalty is on the sum of the
        absolute weights. Otherwise it is on their mean, because the sum dominates the loss.
    """

    is_stated: bool = False

    def apply_variant(self, variant: RecipeVariant) -> Self:
        recipe = replace(self, loss=variant.loss or self.loss, whole_slices=variant.whole_slices)
        if not variant.stated:
            return recipe
        return replace(
            recipe,
            step_count=XIE_STATED_STEP_COUNT,
            learning_rate=XIE_STATED_LEARNING_RATE,
            is_stated=True,
        )

    def is_supervised_by(self, structures: Collection[str]) -> bool:
        if self.is_above_palate:
            return "nasal_cavity" in structures
        return super().is_supervised_by(structures)

    def create_preprocessor(
        self,
        training_cases: Sequence["InspectedCase"],
        start_model: Model | None,
        device: Device,  # noqa: ARG002
    ) -> Preprocessor:
        outputs = set(self.config.labels)
        config = start_model.config if start_model else self._fit_config(training_cases, outputs)
        return _XiePreprocessor(config=config, dataset_outputs=outputs, method=XIE)

    def _fit_intensity_scale(self, intensity_landmarks: Array) -> Array:
        mapped = [np.interp(row, row[[0, -1]], XIE_INTENSITY_RANGE) for row in intensity_landmarks]
        return np.asarray(np.mean(mapped, axis=0))

    def create_sampler(self, cases: Sequence[PreparedCase], *, augment: bool = True) -> Sampler:
        return SliceSampler(cases, self.config, self.batch_size, XIE, augment=augment)

    def create_optimizers(self, network: Network) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(network.parameters(), self.learning_rate)]

    def get_learning_rate_factor(self, step: int, progress: float) -> float:
        return 1.0 if self.is_stated else super().get_learning_rate_factor(step, progress)

    def compute_gradients(self, network: Network, loss: Tensor) -> None:
        """The penalty is the last term of the paper's equation 3."""
        weights = [parameter for parameter in network.parameters() if parameter.ndim > 1]
        l1_norm = torch.stack([weight.abs().sum() for weight in weights]).sum()
        divisor = 1 if self.is_stated else sum(weight.numel() for weight in weights)
        (loss + XIE_PENALTY_WEIGHT * l1_norm / divisor).backward()


@dataclass(frozen=True, kw_only=True)
class BommineniRecipe(BaselineRecipe):
    """Trains on whole slices without augmentation, by Adam with a decay after each epoch.

    Attributes
    ----------
    epoch_count
        It determines the decay and, unless ``step_count`` is set, the length of the run.
    """

    epoch_count: int

    def apply_variant(self, variant: RecipeVariant) -> Self:
        return replace(self, epoch_count=BOMMINENI_STATED_EPOCH_COUNT) if variant.stated else self

    def create_preprocessor(
        self,
        training_cases: Sequence["InspectedCase"],
        start_model: Model | None,
        device: Device,  # noqa: ARG002
    ) -> Preprocessor:
        structures = {name for case in training_cases for name in case.structures}
        if start_model is None:
            outputs = find_supervised_outputs(self.config.labels, structures)
            config = self._fit_config(training_cases, outputs)
        else:
            config = start_model.config
        return _BommineniPreprocessor(
            config=config,
            dataset_outputs=find_supervised_outputs(config.labels, structures),
            method=BOMMINENI,
        )

    def _fit_intensity_scale(self, intensity_landmarks: Array) -> Array:
        return np.asarray(np.median(intensity_landmarks[:, -1:], axis=0))

    @property
    def validation_batch_count(self) -> int:
        """Twice the usual number, because a batch has few slices."""
        return 2 * super().validation_batch_count

    def resolve_step_count(self, training_cases: Sequence[PreparedCase]) -> int:
        slice_count = sum(len(case.annotated_slices) for case in training_cases)
        return self.step_count or math.ceil(self.epoch_count * slice_count / self.batch_size)

    def create_sampler(
        self,
        cases: Sequence[PreparedCase],
        *,
        augment: bool = True,  # noqa: ARG002
    ) -> Sampler:
        return SliceSampler(cases, self.config, self.batch_size, BOMMINENI, augment=False)

    def create_optimizers(self, network: Network) -> list[torch.optim.Optimizer]:
        parameters = network.parameters()
        return [torch.optim.Adam(parameters, self.learning_rate, eps=BOMMINENI_ADAM_EPSILON)]

    def get_learning_rate_factor(self, step: int, progress: float) -> float:  # noqa: ARG002
        return BOMMINENI_DECAY_PER_EPOCH ** int(progress * self.epoch_count)

    def get_predicted_structures(self, config: ModelConfig) -> set[str]:
        return set(config.labels)


def _create_xie_recipe(role: NetworkRole) -> XieRecipe:
    architecture = Architecture(output_count=2, channel_counts=CHANNEL_COUNTS, context_slices=1)
    return XieRecipe(
        config=ModelConfig(
            role=role, architecture=architecture, spacing_mm=0.0, labels=("airway",)
        ),
        batch_size=20,
        step_count=4000,
        learning_rate=1e-3,
        loss=LossName.FP_FN,
        whole_slices=False,
        is_above_palate=role == NetworkRole.XIE_UPPER,
    )


def _create_bommineni_recipe() -> BommineniRecipe:
    labels = (*MEASURED_REGIONS.values(), "mandible", *SOFT_TISSUES)
    architecture = Architecture(
        output_count=1 + len(labels), channel_counts=CHANNEL_COUNTS, context_slices=0
    )
    return BommineniRecipe(
        config=ModelConfig(
            role=NetworkRole.BOMMINENI, architecture=architecture, spacing_mm=0.0, labels=labels
        ),
        batch_size=3,
        step_count=0,
        learning_rate=0.05,
        loss=LossName.CROSS_ENTROPY,
        whole_slices=True,
        epoch_count=45,
    )


BASELINE_RECIPES: dict[NetworkRole, BaselineRecipe] = {
    **{role: _create_xie_recipe(role) for role in XIE.default_roles},
    NetworkRole.BOMMINENI: _create_bommineni_recipe(),
}
XIE_FAMILY = RecipeFamily(
    recipes=BASELINE_RECIPES,
    roles_by_mode={
        Mode.STATIC: (NetworkRole.XIE_UPPER, NetworkRole.XIE_LOWER),
        Mode.SAGITTAL_CINE: (NetworkRole.XIE_SAGITTAL,),
        Mode.AXIAL_CINE: (NetworkRole.XIE_AXIAL,),
        Mode.DYNAMIC_3D: (NetworkRole.XIE_VOLUME,),
    },
    variant_options=("loss", "whole_slices", "stated"),
    is_baseline=True,
)
BOMMINENI_FAMILY = RecipeFamily(
    recipes=BASELINE_RECIPES,
    roles_by_mode={Mode.STATIC: (NetworkRole.BOMMINENI,)},
    variant_options=("stated",),
    is_baseline=True,
)
