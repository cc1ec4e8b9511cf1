"""Choosing an image's pipeline. This is the one branch between static and dynamic inputs."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.enums import CINE_MODES, Mode
from ..core.image import Scan, Series
from ..core.mode_detection import resolve_mode
from ..core.options import InferenceOptions, MeasurementOptions
from ..errors import AmbiguousModeError, InputError, Parameter, ScanError
from ..measurement.dixon import DixonImages
from .base import Pipeline
from .dynamic import DynamicPipeline
from .static import StaticPipeline

#: A ``StaticPipeline`` or a ``DynamicPipeline``, for callers that treat both alike.
type AnyPipeline = Pipeline[Any, Any]


def create_pipeline(
    image: Scan | Series,
    mode: Mode = Mode.AUTO,
    *,
    inference_options: InferenceOptions | None = None,
    measurement_options: MeasurementOptions | None = None,
    fat: Scan | Series | None = None,
    water: Scan | Series | None = None,
    has_labels: bool = False,
    ignore_inapplicable_options: bool = False,
) -> AnyPipeline:
    """Resolve the mode of ``image``, check the options against it, and return its pipeline.

    Parameters
    ----------
    fat, water
        Dixon images of the same examination, on any grids.
    has_labels
        Whether the user supplies labels. An image whose slices are all alike is then taken for a
        static phantom, unless the locator finds an airway in it as a cine.
    ignore_inapplicable_options
        Ignore frame options for a static scan, and Dixon images for a series, instead of raising.
        A cohort needs this, since one set of options applies to both types of input.

    Raises
    ------
    InputError
        If the mode cannot be resolved, or an option does not fit the image.
    """
    inference_options = inference_options or InferenceOptions()
    measurement_options = measurement_options or MeasurementOptions()
    try:
        mode, image = resolve_mode(image, mode)
    except AmbiguousModeError:
        if not has_labels or _shows_airway_as_cine(image, inference_options):
            raise
        mode = Mode.STATIC

    if isinstance(image, Scan):
        if measurement_options.has_frame_options and not ignore_inapplicable_options:
            raise InputError(
                "The scan is static, so frame options do not apply to it.",
                parameter=Parameter.MODE,
                remedy="Set {parameter} if it is a cine.",
            )
        return StaticPipeline(
            image=image,
            mode=mode,
            inference_options=inference_options,
            measurement_options=measurement_options,
            dixon=DixonImages.create(image, fat, water),
        )

    if (fat is not None or water is not None) and not ignore_inapplicable_options:
        raise InputError("Dixon images apply only to a static scan. Omit them for a series.")
    measurement_options.check_frame_count(len(image))
    if measurement_options.frame_time_s is not None:
        image = replace(image, times_s=measurement_options.frame_time_s * np.arange(len(image)))
    return DynamicPipeline(
        image=image,
        mode=mode,
        inference_options=inference_options,
        measurement_options=measurement_options,
    )


def _shows_airway_as_cine(image: Scan | Series, inference_options: InferenceOptions) -> bool:
    # A model directory for static scans has no cine networks, so the shipped ones decide.
    shipped_options = replace(inference_options, model_directory=None)
    for mode in CINE_MODES:
        with suppress(ScanError):
            create_pipeline(image, mode, inference_options=shipped_options).propose_levels()
            return True
    return False
