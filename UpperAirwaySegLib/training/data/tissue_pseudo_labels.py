"""Adding the soft palate and the epiglottis to the labels of a series, which has only the lumen."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ...core.anatomy import LUMEN, STRUCTURES
from ...core.image import Scan
from ...inference.bias_correction import BiasCorrectedImage
from ...inference.model import Model
from ...inference.probability_map import predict_probabilities
from .partial_labels import is_any_structure, resample_label_values
from .preprocessing import StandardPreprocessor

if TYPE_CHECKING:  # train_prepared imports this module on machines that lack the image readers
    from .inspection import InspectedCase

#: The tissues lie within this distance of the lumen's bounding box.
TISSUE_MARGIN_MM = 30.0


@dataclass(frozen=True, kw_only=True)
class SeriesPreprocessor(StandardPreprocessor):
    """Pseudo-labels the tissues that a case lacks, so that they are not trained as background.

    Attributes
    ----------
    tissue_teacher
        The model that predicts them.
    """

    tissue_teacher: Model

    def preprocess_volume(
        self, case: "InspectedCase", scan: Scan, labels: Scan
    ) -> tuple[Scan, Scan]:
        image, labels = super().preprocess_volume(case, scan, labels)
        return image, self._add_missing_tissues(BiasCorrectedImage(scan), labels)

    def find_unannotated_outputs(self, case: "InspectedCase") -> tuple[str, ...]:  # noqa: ARG002
        return ()

    def preprocess_cine(self, frames: BiasCorrectedImage, labels: Scan) -> tuple[Scan, Scan]:
        return super().preprocess_cine(frames, self._add_missing_tissues(frames, labels))

    def _add_missing_tissues(self, image: BiasCorrectedImage, labels: Scan) -> Scan:
        missing_names = [
            name
            for name in self.tissue_teacher.config.labels
            if name not in LUMEN and not is_any_structure(labels.voxels, [name]).any()
        ]
        lumen_ras = labels.grid.get_points_ras(is_any_structure(labels.voxels, LUMEN))
        if not missing_names or not len(lumen_ras):
            return labels
        bounds_ras = np.array(
            [lumen_ras.min(axis=0) - TISSUE_MARGIN_MM, lumen_ras.max(axis=0) + TISSUE_MARGIN_MM]
        )
        teacher_map = predict_probabilities(image, self.tissue_teacher, bounds_ras, self.device)
        if teacher_map is None:
            return labels
        values = labels.voxels.copy()
        for name in missing_names:
            is_tissue = (teacher_map.get_channel(name) > 0.5).byte().cpu().numpy()
            is_tissue = resample_label_values(is_tissue, teacher_map.grid, labels.grid)
            values[(is_tissue > 0) & (values == 0)] = STRUCTURES[name].value
        return Scan(values, labels.ijk_to_ras)
