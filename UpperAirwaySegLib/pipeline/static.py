"""The pipeline of a static scan."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ..core.anatomy import PHARYNX_LUMEN, Boundary
from ..core.enums import PlaneOrientation
from ..core.field_of_view import FieldOfView
from ..core.flags import Flag
from ..core.head_pose import HeadPose
from ..core.image import Scan
from ..core.intensity import check_not_ct
from ..core.levels import BoundaryPlanes, Levels, create_proposed_planes
from ..core.limits import check_field_of_view
from ..core.prediction import PredictionDict, StaticPrediction, StaticPredictionDict
from ..core.segmentation import Segmentation
from ..core.types import ProgressCallback, ignore_progress
from ..errors import LabelsError
from ..io.dicom.detection import get_frame_of_reference_uid
from ..io.label_resampling import resample_labels
from ..io.labels import LabelMap, read_labels
from ..measurement.cache import MeasurementCache
from ..measurement.dixon import DixonImages
from ..measurement.schema import StaticMeasurements
from ..measurement.static import measure_static
from .base import LabelSource, Pipeline
from .results import Result

if TYPE_CHECKING:
    from ..inference.static_predictor import StaticPredictor


@dataclass(frozen=True, kw_only=True)
class StaticPipeline(Pipeline[Scan, StaticPrediction]):
    """Segments and measures the 13 structures of a ``Scan``, with optional ``dixon`` images."""

    dixon: DixonImages | None = None

    @cached_property
    def field_of_view(self) -> FieldOfView:
        """The part of the scan that holds signal."""
        return FieldOfView.detect(self.image)

    @cached_property
    def _measurement_cache(self) -> MeasurementCache:
        return MeasurementCache()

    def propose_levels(self) -> BoundaryPlanes:
        predictor = self._create_predictor()
        is_anatomical = self.measurement_options.planes == PlaneOrientation.ANATOMICAL
        pose = predictor.frame.pose if is_anatomical else HeadPose()
        return create_proposed_planes(predictor.propose_levels(), pose.superior_ras)

    def predict(
        self, levels: Levels, progress: ProgressCallback = ignore_progress
    ) -> StaticPrediction:
        progress(0.05, "Locating the airway")
        predictor = self._create_predictor()
        inferior_ras = None
        if inferior := levels.get_planes().get(Boundary.INFERIOR):
            inferior_ras = predictor.propose_levels()[Boundary.INFERIOR]
            inferior_ras[2] = inferior.get_height_mm(inferior_ras)
        progress(0.45, "Segmenting")
        prediction = predictor.predict(inferior_ras)
        progress(0.85, "Measuring")
        return self._orient_planes(prediction).apply_levels(levels)

    def load_labels(
        self, labels: LabelSource, levels: Levels, label_map: LabelMap = None
    ) -> StaticPrediction:
        check_field_of_view(self.grid.corners_ras)
        check_not_ct(self.image.voxels)
        label_path = None
        if isinstance(labels, str | Path):
            label_path = Path(labels)
            segmentation, flags = self._read_label_file(label_path, label_map)
        elif isinstance(labels, Segmentation):
            segmentation, flags = resample_labels(labels, self.grid, is_cropped=False)
        else:
            raise LabelsError(
                f"labels of type {type(labels).__name__} have no geometry. "
                "Provide a label file or a result's segmentation."
            )
        # No locator runs, so the user's levels are evaluated at the centre of the pharynx.
        pharynx = segmentation.get_union(PHARYNX_LUMEN)
        points_ras = segmentation.get_points_ras(pharynx) if pharynx else self.grid.corners_ras
        proposed_ras = dict.fromkeys(levels.get_planes(), points_ras.mean(axis=0))
        prediction = self._orient_planes(
            StaticPrediction.from_segmentation(segmentation, proposed_ras)
        )
        return replace(prediction.apply_levels(levels), label_path=label_path, label_flags=flags)

    def restore_prediction(self, data: PredictionDict) -> StaticPrediction:
        return StaticPrediction.from_dict(cast(StaticPredictionDict, data), self.grid)

    def apply_edited_labels(self, prediction: StaticPrediction, path: Path) -> StaticPrediction:
        segmentation, _ = self._read_label_file(path, "standard", prediction.segmentation)
        return prediction.apply_edit(segmentation)

    def measure(
        self,
        prediction: StaticPrediction,
        on_preview: Callable[[StaticMeasurements], None] | None = None,
    ) -> Result:
        """``on_preview`` is as for ``measure_static``."""
        return Result(
            scan=self.image,
            segmentation=replace(prediction.segmentation, head_pose=prediction.head_pose),
            measurements=measure_static(
                self.image,
                self.field_of_view,
                prediction,
                self.measurement_options,
                self.dixon,
                self._measurement_cache,
                on_preview,
            ),
            label_path=prediction.label_path,
        )

    def _orient_planes(self, prediction: StaticPrediction) -> StaticPrediction:
        return replace(prediction, plane_orientation=self.measurement_options.planes)

    def _read_label_file(
        self, path: Path, label_map: LabelMap, original: Segmentation | None = None
    ) -> tuple[Segmentation, tuple[Flag, ...]]:
        # Slicer crops a .seg.nrrd to its segments, so they touch its edge without being truncated.
        is_cropped = path.name.lower().endswith(".seg.nrrd")
        segmentation = read_labels(
            path,
            label_map,
            allow_unknown_names=True,
            original=original,
            reference_grid=self.grid,
            frame_of_reference_uid=get_frame_of_reference_uid(self.image),
        )
        return resample_labels(segmentation, self.grid, is_cropped=is_cropped)

    def _create_predictor(self) -> "StaticPredictor":
        # Both modules import torch, which is slow.
        from ..baselines.registry import BASELINES
        from ..inference.static_predictor import StaticPredictor

        return StaticPredictor(
            self.image, self.inference_options, BASELINES, field_of_view=self.field_of_view
        )
