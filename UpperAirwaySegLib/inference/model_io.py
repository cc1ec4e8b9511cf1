"""Reading, validating and writing model directories.

A model directory holds ``model.json`` and ``weights.npz``. Neither is ever executed or unpickled.
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
import torch

from ..core.anatomy import CINE_LANDMARKS, STRUCTURES, Landmark
from ..core.types import Array
from ..errors import ModelError, Parameter, is_out_of_memory
from ..networks.landmark_voting import count_locator_outputs
from ..networks.unet import Network
from ..resources import SHIPPED_MODELS_DIRECTORY
from .baseline_method import NO_BASELINES, BaselineRegistry
from .model import ARTIFACT_LABELS, Model, ModelConfig, ModelConfigDict, ModelsByRole, NetworkRole
from .roi import CineRoi, SliceRoi, VolumeRoi

MODEL_FORMAT = 1
CONFIG_FILE_NAME = "model.json"
WEIGHTS_FILE_NAME = "weights.npz"

MAX_PARAMETER_COUNT = 250_000_000
MAX_DOWNSAMPLING_LEVELS = 7
MIN_SPACING_MM = 0.4
#: A locator runs on the whole scan, so a fine spacing would exhaust the memory.
MIN_LOCATOR_SPACING_MM = 2.0
MAX_SPACING_MM = 15.0
#: The limit of each size and offset of an ROI.
MAX_ROI_LENGTH_MM = 500.0
#: The cause of a rejection can quote a value of any length, so it is truncated.
MAX_CAUSE_CHARACTERS = 300


class ModelFileDict(ModelConfigDict):
    """The contents of ``model.json``. Its ``provenance`` describes the training run."""

    format: int
    intensity: str
    sha256: str
    provenance: Mapping[str, object]


def save_model(
    directory: Path,
    config: ModelConfig,
    network: Network,
    provenance: Mapping[str, object],
    baselines: BaselineRegistry,
) -> None:
    """Write a model directory, with the convolution and linear weights as float16.

    Parameters
    ----------
    directory
        It is created if necessary.
    config, network
        The model. Its batch normalization must not have been fused.
    provenance
        JSON-compatible facts about the training run.
    baselines
        The registry that defines the intensity method of ``config.role``.
    """
    # Vectors stay float32, because running variances can exceed the range of float16.
    arrays = {
        name: (values.half() if values.ndim > 1 else values).cpu().contiguous().numpy()
        for name, values in network.state_dict().items()
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    weights = buffer.getvalue()
    data: ModelFileDict = {
        "format": MODEL_FORMAT,
        **config.to_dict(),
        "intensity": baselines.get_intensity_method(config.role).value,
        "sha256": hashlib.sha256(weights).hexdigest(),
        "provenance": provenance,
    }
    directory.mkdir(parents=True, exist_ok=True)
    (directory / WEIGHTS_FILE_NAME).write_bytes(weights)
    (directory / CONFIG_FILE_NAME).write_text(json.dumps(data, indent=2) + "\n", encoding="utf-8")


def load_model(directory: Path, baselines: BaselineRegistry = NO_BASELINES) -> Model:
    """Load the one model in ``directory``, which is a default model or one of ``baselines``.

    Raises
    ------
    ModelError
        If a file is missing or damaged, a value is outside its limits, or the format is newer.
    """
    try:
        return _read_model(directory, baselines)
    except ModelError:
        raise
    except Exception as error:  # json, zipfile, NumPy and torch share no exception type
        if is_out_of_memory(error):
            raise
        cause = " ".join(str(error).split())[:MAX_CAUSE_CHARACTERS]
        if isinstance(error, KeyError):
            cause = f"{CONFIG_FILE_NAME} lacks the key {cause}"
        raise ModelError(
            f"The model in {directory} is damaged ({cause}). Copy it again."
        ) from error


def load_models(
    roles: Sequence[NetworkRole],
    directory: Path | None = None,
    baselines: BaselineRegistry = NO_BASELINES,
) -> ModelsByRole:
    """Load a model for each of some default roles, and the baseline models that accompany them.

    Parameters
    ----------
    roles
        The default roles that are needed.
    directory
        A model directory, or the parent of several that are named by role. A role that it lacks
        gets the shipped model.
    baselines
        The methods whose models ``directory`` may hold.

    Returns
    -------
    The models of ``roles`` in that order, followed by the baseline models.

    Raises
    ------
    ModelError
        If ``directory`` holds an invalid model, or none for ``roles``.
    """
    custom_models = {} if directory is None else _load_custom_models(roles, directory, baselines)
    default_models = {
        role: custom_models.get(role) or load_model(SHIPPED_MODELS_DIRECTORY / role)
        for role in roles
    }
    return default_models | custom_models


def load_inference_models(
    roles: Sequence[NetworkRole],
    directory: Path | None = None,
    baselines: BaselineRegistry = NO_BASELINES,
) -> ModelsByRole:
    """Like ``load_models``, with batch normalization fused.

    The result is cached until a file in ``directory`` changes, so it must not be modified.
    """
    if directory is None:
        return _load_fused_models(tuple(roles), None, baselines, ())
    paths = [
        candidate / file_name
        for candidate in _list_candidate_directories(directory)
        for file_name in (CONFIG_FILE_NAME, WEIGHTS_FILE_NAME)
    ]
    change_times = tuple((path, path.stat().st_ctime_ns) for path in paths if path.is_file())
    return _load_fused_models(tuple(roles), directory.resolve(), baselines, change_times)


@lru_cache(maxsize=4)
def _load_fused_models(
    roles: tuple[NetworkRole, ...],
    directory: Path | None,
    baselines: BaselineRegistry,
    _cache_key: tuple[tuple[Path, int], ...],
) -> ModelsByRole:
    models = load_models(roles, directory, baselines)
    for model in models.values():
        model.network.fuse_batch_norm()
    return models


def _list_candidate_directories(directory: Path) -> list[Path]:
    return [directory, *(directory / role for role in NetworkRole)]


def _load_custom_models(
    roles: Sequence[NetworkRole], directory: Path, baselines: BaselineRegistry
) -> ModelsByRole:
    """Return the models in ``directory`` that have or accompany one of ``roles``."""
    models = [
        load_model(candidate, baselines)
        for candidate in _list_candidate_directories(directory)
        if (candidate / CONFIG_FILE_NAME).is_file()
    ]
    if not models:
        raise ModelError(
            f"{directory} holds no {CONFIG_FILE_NAME}.",
            parameter=Parameter.MODEL,
            remedy="Set {parameter} to the output directory of a training run.",
        )
    needed_models = {
        model.config.role: model
        for model in models
        if baselines.get_default_role(model.config.role) in roles
    }
    if not needed_models:
        raise ModelError(
            f"{directory} holds none of the networks needed here ({', '.join(roles)}).",
            parameter=Parameter.MODEL,
            remedy="Set {parameter} to a model that was trained for this mode.",
        )
    return needed_models


def _read_model(directory: Path, baselines: BaselineRegistry) -> Model:
    def create_version_error(cause: str) -> ModelError:
        return ModelError(
            f"The model in {directory} needs a newer UpperAirwaySeg ({cause}). Update it."
        )

    data: ModelFileDict = json.loads((directory / CONFIG_FILE_NAME).read_bytes())
    if data["format"] > MODEL_FORMAT:
        raise create_version_error(f"format={data['format']} is above {MODEL_FORMAT}")
    config = ModelConfig.from_dict(data)
    intensity_method = baselines.get_intensity_method(config.role)
    if data["intensity"] != intensity_method:
        raise create_version_error(f"intensity={data['intensity']} is not {intensity_method}")
    weights = (directory / WEIGHTS_FILE_NAME).read_bytes()
    if hashlib.sha256(weights).hexdigest() != data["sha256"]:
        raise ModelError(f"The weights in {directory} fail their checksum. Copy the model again.")

    # A user's model is validated before anything of the size that it declares is allocated.
    is_custom = directory.parent != SHIPPED_MODELS_DIRECTORY
    if is_custom:
        _check_weights_size(weights, _count_parameters(config, baselines))
        _check_config(config, baselines)
    arrays = dict(np.load(io.BytesIO(weights), allow_pickle=False))
    if is_custom:
        _check_weights_finite(arrays)
    network = baselines.create_network(config)
    network.load_state_dict({name: torch.from_numpy(values) for name, values in arrays.items()})
    return Model(config, network, data["sha256"])


# The checks below raise ValueError with the stored key, which load_model converts to ModelError.


def _count_parameters(config: ModelConfig, baselines: BaselineRegistry) -> int:
    """Return the network's parameter count, without allocating it, if it is within the limits."""
    level_count = len(config.architecture.channel_counts)
    _check_range("len(architecture.widths)", level_count, 1, MAX_DOWNSAMPLING_LEVELS + 1)
    with torch.device("meta"):
        network = baselines.create_network(config)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    _check_range("architecture's parameter count", parameter_count, 0, MAX_PARAMETER_COUNT)
    return parameter_count


def _check_weights_size(weights: bytes, parameter_count: int) -> None:
    with zipfile.ZipFile(io.BytesIO(weights)) as archive:
        entries = archive.infolist()
        byte_count = sum(entry.file_size for entry in entries)
        # From one to eight bytes for each parameter, plus buffers and headers.
        max_byte_count = 8 * parameter_count + 1_000_000
        _check_range("size of the weights in bytes", byte_count, parameter_count, max_byte_count)
        # NumPy allocates the shape in an array's header before it reads any data.
        for entry in entries:
            with archive.open(entry) as stream:
                array_byte_count = _read_array_byte_count(stream)
            _check_range(f"size of {entry.filename} in bytes", array_byte_count, 0, byte_count)


def _read_array_byte_count(stream: IO[bytes]) -> int:
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return int(math.prod(shape) * dtype.itemsize)


def _check_weights_finite(arrays: Mapping[str, Array]) -> None:
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise ValueError(f"{name} in {WEIGHTS_FILE_NAME} is not finite")


def _check_config(config: ModelConfig, baselines: BaselineRegistry) -> None:
    if baselines.get_method(config.role) is not None:
        # Its spacing and labels come from the training data, and it uses no landmarks.
        config.get_roi(SliceRoi)
        return
    min_spacing_mm = MIN_LOCATOR_SPACING_MM if config.is_locator else MIN_SPACING_MM
    _check_range("spacing_mm", config.spacing_mm, min_spacing_mm, MAX_SPACING_MM)
    is_cine = baselines.get_cine_mode(config.role) is not None
    landmarks = CINE_LANDMARKS if is_cine else tuple(Landmark)
    _check_labels(config, landmarks)
    if config.is_locator:
        return
    if is_cine:
        _check_cine_roi(config.get_roi(CineRoi))
    else:
        _check_volume_roi(config.get_roi(VolumeRoi))


def _check_labels(config: ModelConfig, landmarks: Collection[Landmark]) -> None:
    labels = list(config.labels)
    output_count = count_locator_outputs(labels) if config.is_locator else 1 + len(labels)
    if config.architecture.output_count != output_count:
        raise ValueError(
            f"architecture.outputs={config.architecture.output_count}, "
            f"but labels={labels} requires {output_count}"
        )
    if config.is_locator or config.role == NetworkRole.ARTIFACTS:
        required_labels: Collection[str] = landmarks if config.is_locator else ARTIFACT_LABELS
        if set(labels) != set(required_labels):
            raise ValueError(f"labels={labels} must be {', '.join(required_labels)}")
    else:
        _check_members("labels", labels, STRUCTURES)


def _check_cine_roi(roi: CineRoi) -> None:
    _check_members("window.anchors", roi.anchors, CINE_LANDMARKS)
    _check_range("window.margin_mm", roi.margin_mm, -MAX_ROI_LENGTH_MM, MAX_ROI_LENGTH_MM)


def _check_volume_roi(roi: VolumeRoi) -> None:
    lengths_by_key: dict[str, Sequence[float]] = {
        "region.centre_mm": roi.center_mm,
        "region.size_mm": roi.size_mm,
        "region.top": [roi.top[1]],
        "region.bottom": [roi.bottom[1]],
    }
    for key, lengths_mm in lengths_by_key.items():
        for length_mm in lengths_mm:
            _check_range(key, length_mm, -MAX_ROI_LENGTH_MM, MAX_ROI_LENGTH_MM)


def _check_members(key: str, values: Iterable[str], choices: Collection[str]) -> None:
    for value in values:
        if value not in choices:
            raise ValueError(f"{key} has '{value}', which is not one of {', '.join(choices)}")


def _check_range(key: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise ValueError(f"{key}={value} is outside [{minimum}, {maximum}]")
