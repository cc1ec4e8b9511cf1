"""The pipeline of a cine or a 3D+time series."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..core.anatomy import Boundary
from ..core.enums import Mode
from ..core.frame_detail import FrameSegmentation
from ..core.image import Series
from ..core.intensity import check_not_ct
from ..core.levels import BoundaryPlanes, Levels, create_proposed_planes, resolve_series_boundaries
from ..core.prediction import DynamicPrediction, DynamicPredictionDict, PredictionDict
from ..core.types import ProgressCallback, ignore_progress
from ..errors import LabelsError, ScanError
from ..io.labels import LabelMap, read_series_labels
from ..measurement.dynamic import measure_dynamic
from .base import LabelSource, Pipeline
from .label_adoption import adopt_labels
from .results import SeriesResult

if TYPE_CHECKING:
    from ..inference.series_predictor import DynamicPredictor


@dataclass(frozen=True, kw_only=True)
class DynamicPipeline(Pipeline[Series, DynamicPrediction]):
    """Segments and measures the airway in each frame of a ``Series``."""

    def propose_levels(self) -> BoundaryPlanes:
        prediction = self._create_prediction(self._create_predictor(), [])
        return create_proposed_planes(prediction.proposed_ras, prediction.section_pose.superior_ras)

    def predict(
        self, levels: Levels, progress: ProgressCallback = ignore_progress
    ) -> DynamicPrediction:
        progress(0.02, "Locating the airway")
        prediction = self._segment_frames(self._create_predictor(), levels, progress)
        if self.mode != Mode.AXIAL_CINE and not any(prediction.masks):
            raise ScanError("No upper airway was found. Provide an MRI that shows the pharynx.")
        return prediction.apply_levels(levels)

    def load_labels(
        self, labels: LabelSource, levels: Levels, label_map: LabelMap = None
    ) -> DynamicPrediction:
        """The networks run to locate the sites, and the tissues that bound them."""
        label_path = None
        if isinstance(labels, str | Path):
            label_path = Path(labels)
            masks = read_series_labels(label_path, self.image, label_map)
        elif isinstance(labels, list):
            masks = labels
        else:
            raise LabelsError(
                f"labels of type {type(labels).__name__} do not fit a series. "
                "Provide a label file with the same frames."
            )
        predictor = self._create_predictor()
        located = self._create_prediction(predictor, [FrameSegmentation(None)] * len(masks))
        try:
            predicted = self._segment_frames(predictor, levels, ignore_progress)
        except ScanError:  # the user may see lumen where the networks do not
            predicted = located
        # With the proposed levels recorded as applied, only the user's levels trim the masks.
        prediction = adopt_labels(predicted, masks, levels, located.metadata)
        return replace(prediction, levels=Levels(), label_path=label_path).apply_levels(levels)

    def restore_prediction(self, data: PredictionDict) -> DynamicPrediction:
        return DynamicPrediction.from_dict(cast(DynamicPredictionDict, data), self.grid)

    def apply_edited_labels(self, prediction: DynamicPrediction, path: Path) -> DynamicPrediction:
        return prediction.apply_edit(read_series_labels(path, self.image, "standard"))

    def measure(self, prediction: DynamicPrediction) -> SeriesResult:
        return SeriesResult(
            series=self.image,
            masks=prediction.masks,
            measurements=measure_dynamic(self.image, prediction, self.measurement_options),
            label_path=prediction.label_path,
        )

    def _create_predictor(self) -> "DynamicPredictor":
        check_not_ct(self.image.frames[0])
        # Both modules import torch, which is slow.
        from ..baselines.registry import BASELINES
        from ..inference.dynamic_predictor import create_dynamic_predictor

        return create_dynamic_predictor(self.image, self.mode, self.inference_options, BASELINES)

    def _segment_frames(
        self, predictor: "DynamicPredictor", levels: Levels, progress: ProgressCallback
    ) -> DynamicPrediction:
        """Return the untrimmed prediction, which reaches down to the inferior of ``levels``."""
        _, points_ras = resolve_series_boundaries(self.mode, predictor.proposed_ras, levels)
        inferior_mm = points_ras[Boundary.INFERIOR][2] if points_ras else math.inf
        frames: list[FrameSegmentation] = []
        frame_count = len(self.image)
        for frame in predictor.segment_frames(inferior_mm):
            frames.append(frame)
            progress(
                0.1 + 0.88 * len(frames) / frame_count, f"Frame {len(frames)} of {frame_count}"
            )
        return self._create_prediction(predictor, frames)

    def _create_prediction(
        self, predictor: "DynamicPredictor", frames: list[FrameSegmentation]
    ) -> DynamicPrediction:
        return DynamicPrediction(
            mode=self.mode,
            grid=self.grid,
            masks=[frame.lumen for frame in frames],
            trimmed=[None] * len(frames),
            details=[frame.detail for frame in frames],
            proposed_ras=dict(predictor.proposed_ras),
            head_pose=predictor.head_pose,
            plane_orientation=self.measurement_options.planes,
            metadata=predictor.metadata,
            provenance=predictor.provenance,
        )
