"""Converting a case's image and labels to the arrays that one network is trained on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...core.image import Scan
from ...inference.bias_correction import BiasCorrectedImage
from ...inference.device import InferenceDevice
from ...inference.model import Model, ModelConfig
from ...inference.probability_map import predict_probabilities
from ...inference.resampling import get_downsampling_factors
from ...inference.roi import VolumeRoi
from .partial_labels import extend_lateral_walls, fill_with_pseudo_labels
from .prepared import find_supervised_outputs

if TYPE_CHECKING:  # train_prepared imports this module on machines that lack the image readers
    from .inspection import InspectedCase

#: No structure lies this far from the landmarks, so the labels are cropped there.
LABEL_CROP_MARGIN_MM = 90.0


@dataclass(frozen=True, kw_only=True)
class Preprocessor(ABC):
    """The preprocessing of one network's cases.

    Attributes
    ----------
    config
        The network's configuration, before its ROI is fitted.
    dataset_outputs
        The network's outputs that at least one training case labels.
    """

    config: ModelConfig
    dataset_outputs: set[str]

    def find_unannotated_outputs(self, case: "InspectedCase") -> tuple[str, ...]:
        """Return the sorted outputs that other cases label and ``case`` omits."""
        if case.source.is_complete:
            return ()
        case_outputs = find_supervised_outputs(self.config.labels, case.structures)
        return tuple(sorted(self.dataset_outputs - case_outputs))

    @abstractmethod
    def preprocess_volume(
        self, case: "InspectedCase", scan: Scan, labels: Scan
    ) -> tuple[Scan, Scan]:
        """Return the network's image and labels for a ``scan`` of ``case`` and its ``labels``."""

    @abstractmethod
    def preprocess_cine(self, frames: BiasCorrectedImage, labels: Scan) -> tuple[Scan, Scan]:
        """Return the network's image and labels for a cine's stacked ``frames`` and ``labels``."""


@dataclass(frozen=True, kw_only=True)
class StandardPreprocessor(Preprocessor):
    """Corrects the bias field, downsamples, and completes partial labels.

    Attributes
    ----------
    teacher
        The model that predicts pseudo-labels for the cases that are not complete, if any.
    device
        Where the teacher runs.
    """

    teacher: Model | None
    device: InferenceDevice

    def preprocess_volume(
        self, case: "InspectedCase", scan: Scan, labels: Scan
    ) -> tuple[Scan, Scan]:
        image = BiasCorrectedImage(scan)
        if not case.source.allow_any_grid:
            box = labels.grid.get_covering_box([*case.landmarks.values()], LABEL_CROP_MARGIN_MM)
            labels = Scan(labels.voxels[box], labels.grid.crop(box).ijk_to_ras)
        labels = extend_lateral_walls(labels)
        if self.teacher is not None and not case.source.is_complete:
            bounds_ras = self.teacher.config.get_roi(VolumeRoi).get_bounds_ras(case.landmarks)
            teacher_map = predict_probabilities(image, self.teacher, bounds_ras, self.device)
            if teacher_map is not None:
                labels = fill_with_pseudo_labels(
                    labels,
                    case.landmarks,
                    teacher_map,
                    case_outputs=find_supervised_outputs(self.config.labels, case.structures),
                    dataset_outputs=self.dataset_outputs,
                )
        return self._downsample_image(image), labels

    def preprocess_cine(self, frames: BiasCorrectedImage, labels: Scan) -> tuple[Scan, Scan]:
        return self._downsample_image(frames), labels

    def _downsample_image(self, image: BiasCorrectedImage) -> Scan:
        spacing_mm = self.config.spacing_mm
        grid = image.scan.grid.downsample(get_downsampling_factors(image.scan.grid, spacing_mm))
        return Scan(image.resample(grid, spacing_mm).numpy(), grid.ijk_to_ras)
