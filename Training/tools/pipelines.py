"""Running the product's pipeline on an image whose mode is known, at the proposed levels."""

from pathlib import Path
from typing import cast

import numpy as np

from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor
from UpperAirwaySegLib.pipeline.dynamic import DynamicPipeline
from UpperAirwaySegLib.pipeline.factory import create_pipeline
from UpperAirwaySegLib.pipeline.results import Result
from UpperAirwaySegLib.pipeline.static import StaticPipeline

#: 1 mm, with a tolerance for rounding.
MAX_LABEL_SPACING_MM = 1.01


def predict_scan(scan: Scan, model_directory: Path | None) -> StaticPrediction:
    """Segment ``scan`` with the models in ``model_directory``, or with the shipped ones."""
    return _create_static_pipeline(scan, model_directory).predict(Levels())


def predict_on_fine_grid(scan: Scan, model_directory: Path | None) -> StaticPrediction:
    """Like ``predict_scan``, but with coarse voxels subdivided for the labels.

    The networks' inputs and outputs are the same. A score then reflects them, and not the size of
    the scan's voxels.
    """
    subdivisions = np.ceil(scan.grid.spacing_mm / MAX_LABEL_SPACING_MM).astype(int)
    fine_to_scan = np.diag([*1 / subdivisions, 1])
    fine_to_scan[:3, 3] = (1 / subdivisions - 1) / 2
    size_ijk = scan.grid.size_ijk * subdivisions
    label_grid = Grid(tuple(size_ijk[::-1].tolist()), scan.ijk_to_ras @ fine_to_scan)
    predictor = StaticPredictor(scan, InferenceOptions(model_directory=model_directory))
    return predictor.predict(label_grid=label_grid).apply_levels(Levels())


def measure_scan(scan: Scan, model_directory: Path | None) -> Result:
    """Like ``predict_scan``, and also measure the prediction."""
    pipeline = _create_static_pipeline(scan, model_directory)
    return pipeline.measure(pipeline.predict(Levels()))


def create_dynamic_pipeline(
    series: Series, mode: Mode, model_directory: Path | None
) -> DynamicPipeline:
    """Return the pipeline of ``series`` in ``mode``, with the models in ``model_directory``."""
    options = InferenceOptions(model_directory=model_directory)
    return cast(DynamicPipeline, create_pipeline(series, mode, inference_options=options))


def to_label_image(segmentation: Segmentation) -> Scan:
    """Convert ``segmentation`` to an image of the standard label values."""
    return Scan(segmentation.to_labels(), segmentation.grid.ijk_to_ras)


def _create_static_pipeline(scan: Scan, model_directory: Path | None) -> StaticPipeline:
    options = InferenceOptions(model_directory=model_directory)
    return cast(StaticPipeline, create_pipeline(scan, Mode.STATIC, inference_options=options))
