"""The panel's worker process, which runs the slow pipeline steps so that they can be cancelled.

It keeps torch loaded between requests. An image is passed as a file of raw voxels.
"""

import gc
import pickle
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from ..core.enums import Mode
from ..core.geometry import Grid
from ..core.image import Scan, Series
from ..core.levels import Levels, LevelsDict
from ..core.options import ExportOptions, InferenceOptions, MeasurementOptions
from ..core.types import ProgressCallback
from ..export.flow_domain import FlowDomainError
from ..io.lazy_frames import FrameLayout, LazyFrames
from ..startup import configure_process
from .factory import create_pipeline
from .results import Result, SeriesResult
from .worker_protocol import serve_requests


class GridDict(TypedDict):
    """A ``Grid`` in a request."""

    shape: list[int]
    ijk_to_ras: list[list[float]]


class RawImage(TypedDict):
    """Describes a file that holds an image's voxels (t, k, j, i) in C order, without a header.

    ``frame_count`` is None for a ``Scan``. The other fields are as in ``Series``.
    """

    path: str
    dtype: str
    grid: GridDict
    frame_count: int | None
    times_s: list[float] | None
    stack_grid: GridDict | None


class InferenceRequest(TypedDict):
    """``propose`` returns each level's ``PlaneDict``, and ``predict`` a ``PredictionDict``."""

    task: Literal["propose", "predict"]
    image: RawImage
    mode: str
    device: str
    model: str | None
    planes: str
    levels: LevelsDict


class WarmUpRequest(TypedDict):
    """Imports torch and loads the networks of ``mode``, and returns None."""

    task: Literal["warm_up"]
    mode: str
    device: str
    model: str | None


class CallRequest(TypedDict):
    """Calls the function that the panel pickled to ``path``, in a directory private to the user."""

    task: Literal["call"]
    path: str


def describe_raw_image(image: Scan | Series, path: Path, dtype: np.dtype[Any]) -> RawImage:
    """Describe ``path``, to which the caller writes the voxels of ``image`` as ``dtype``."""
    raw_image = RawImage(
        path=str(path),
        dtype=dtype.str,
        grid=_serialize_grid(image.grid),
        frame_count=None,
        times_s=None,
        stack_grid=None,
    )
    if isinstance(image, Series):
        raw_image["frame_count"] = len(image)
        raw_image["times_s"] = None if image.times_s is None else image.times_s.tolist()
        raw_image["stack_grid"] = _serialize_grid(image.stack_grid) if image.stack_grid else None
    return raw_image


def export_result(result: Result | SeriesResult, directory: Path, options: ExportOptions) -> str:
    """Call ``result.export``. Return why only the flow mesh was not written, or an empty string."""
    try:
        result.export(directory, options)
    except FlowDomainError as error:
        return str(error)
    return ""


def main() -> None:
    """Serve requests until the panel closes the input."""
    configure_process()
    serve_requests(_handle_and_collect)


def _handle_and_collect(
    request: InferenceRequest | WarmUpRequest | CallRequest, progress: ProgressCallback
) -> object:
    try:
        return handle_request(request, progress)
    finally:
        gc.collect(1)  # automatic collections are rare, and reference cycles hold the scan


def handle_request(
    request: InferenceRequest | WarmUpRequest | CallRequest, progress: ProgressCallback
) -> object:
    """Carry out one ``request``, and return its JSON-compatible result."""
    if request["task"] == "call":
        progress(0.5, "Writing the files")
        with Path(request["path"]).open("rb") as file:
            return pickle.load(file)()
    options = InferenceOptions.create(request["device"], request["model"])
    if request["task"] == "warm_up":
        _warm_up(Mode(request["mode"]), options)
        return None
    pipeline = create_pipeline(
        _open_raw_image(request["image"]),
        Mode(request["mode"]),
        inference_options=options,
        measurement_options=MeasurementOptions.create(planes=request["planes"]),
    )
    if request["task"] == "propose":
        progress(0.3, "Locating the airway")
        return {level.value: plane.to_dict() for level, plane in pipeline.propose_levels().items()}
    return pipeline.predict(Levels.from_dict(request["levels"]), progress).to_dict()


def _warm_up(mode: Mode, options: InferenceOptions) -> None:
    from ..baselines.registry import BASELINES
    from ..inference.model import STATIC_ROLES, NetworkRole
    from ..inference.session import InferenceSession

    if mode == Mode.STATIC:
        import_module("..inference.static_predictor", __package__)
        InferenceSession((*STATIC_ROLES, NetworkRole.ARTIFACTS), options, BASELINES)
    else:
        import_module("..inference.dynamic_predictor", __package__)


def _open_raw_image(raw_image: RawImage) -> Scan | Series:
    if raw_image["frame_count"] is not None:
        return _open_raw_series(raw_image)
    grid = _restore_grid(raw_image["grid"])
    voxels = np.fromfile(raw_image["path"], raw_image["dtype"]).reshape(grid.shape)
    return Scan(voxels, grid.ijk_to_ras)


def _open_raw_series(raw_image: RawImage) -> Series:
    """Open a series whose frames are read on demand."""
    grid = _restore_grid(raw_image["grid"])
    shape = (raw_image["frame_count"] or 1, *grid.shape)
    layout = FrameLayout(shape=shape, dtype=np.dtype(raw_image["dtype"]), offset=0)
    return Series(
        LazyFrames(Path(raw_image["path"]), layout),
        grid.ijk_to_ras,
        None if raw_image["times_s"] is None else np.array(raw_image["times_s"]),
        _restore_grid(raw_image["stack_grid"]) if raw_image["stack_grid"] else None,
    )


def _serialize_grid(grid: Grid) -> GridDict:
    return {"shape": list(grid.shape), "ijk_to_ras": grid.ijk_to_ras.tolist()}


def _restore_grid(data: GridDict) -> Grid:
    return Grid(tuple(data["shape"]), np.array(data["ijk_to_ras"]))
