"""Creating the predictor of a sagittal cine, an axial cine or a 3D+time series."""

from dataclasses import replace

from ..core.enums import Mode
from ..core.image import Series
from ..core.intensity import NormalizedFrames
from ..core.options import InferenceOptions
from .baseline_method import NO_BASELINES, BaselineRegistry
from .cine_predictors import AxialCinePredictor, SagittalCinePredictor
from .series_predictor import DynamicPredictor
from .volume_predictor import VolumeSeriesPredictor

_PREDICTOR_TYPES: dict[
    Mode, type[SagittalCinePredictor | AxialCinePredictor | VolumeSeriesPredictor]
] = {
    Mode.SAGITTAL_CINE: SagittalCinePredictor,
    Mode.AXIAL_CINE: AxialCinePredictor,
    Mode.DYNAMIC_3D: VolumeSeriesPredictor,
}


def create_dynamic_predictor(
    series: Series,
    mode: Mode,
    options: InferenceOptions,
    baselines: BaselineRegistry = NO_BASELINES,
) -> DynamicPredictor:
    """Load the networks of a dynamic mode, and detect the landmarks.

    Parameters
    ----------
    series
        The frames, with any intensity scale.
    mode
        ``SAGITTAL_CINE``, ``AXIAL_CINE`` or ``DYNAMIC_3D``.
    options
        The device and the model directory.
    baselines
        The methods whose models that directory may hold.

    Raises
    ------
    InputError
        If the series shows no upper airway, or the device or a model is invalid.
    """
    predictor_type = _PREDICTOR_TYPES[mode]
    normalized = replace(series, frames=NormalizedFrames(series.frames))
    return predictor_type(normalized, options, baselines)
