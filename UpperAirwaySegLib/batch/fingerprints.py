"""Fingerprints: checksums of everything that a case's results depend on.

They are stored with each result. If their computation changes, every existing cohort is rerun.
"""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

from ..datasets.case import Case, ImageSource
from ..errors import ModelError, ScanError
from ..io.atomic import compute_file_checksum
from ..io.formats import is_image_file
from ..io.readers import find_companion_files
from ..io.sidecars import read_sidecar
from ..resources import SHIPPED_MODELS_DIRECTORY
from ..version import VERSION

# The keys of a fingerprint, besides those of ``Case.get_sources``. Users see them in messages.
MODELS_KEY = "models or version"
SETTINGS_KEY = "settings"
EXPORT_KEY = "output options"
SCAN_KEY = "scan"
LABELS_KEY = "labels"
SIDECAR_KEY = "sidecar"

#: The keys of ``CaseSettingsDict`` that affect neither the labels nor the measurements.
_EXPORT_SETTINGS = ("title", "movie", "dicom", "cfd", "pdf")


def add_fingerprint(case: Case, models_checksum: str) -> Case:
    """Return ``case`` with its fingerprint, and with an error message if a file is unreadable.

    Parameters
    ----------
    case
        If it already has an error message, its inputs are not read.
    models_checksum
        From ``compute_models_checksum``.
    """
    settings = dict(case.settings.to_dict())
    export_settings = [settings.pop(key) for key in _EXPORT_SETTINGS]
    fingerprint = {
        MODELS_KEY: models_checksum,
        SETTINGS_KEY: _compute_json_checksum(settings),
        EXPORT_KEY: _compute_json_checksum(export_settings),
    }
    if not case.error_message:
        sources = case.get_sources()
        try:
            fingerprint |= {key: compute_source_checksum(sources[key]) for key in sources}
        except OSError as error:
            message = f"A file of this case cannot be opened: {error.strerror}. Check its files."
            case = replace(case, error_message=message)
        except ScanError as error:
            case = replace(case, error_message=str(error))
        scan_path = Path(case.scan.path)
        if is_image_file(scan_path) and (sidecar := read_sidecar(scan_path)):
            fingerprint[SIDECAR_KEY] = _compute_json_checksum(sidecar)
    return replace(case, fingerprint=fingerprint)


def find_changed_keys(first: dict[str, str], second: dict[str, str]) -> list[str]:
    """Return the keys in which the fingerprints ``first`` and ``second`` differ."""
    return [key for key in first | second if first.get(key) != second.get(key)]


def compute_models_checksum(model_directory: Path | None) -> str:
    """Return a checksum of the package version and of the models, without loading a network.

    Parameters
    ----------
    model_directory
        Trained models that replace the shipped ones, or None.

    Raises
    ------
    ModelError
        If ``model_directory`` holds no model, or a ``model.json`` is corrupt.
    """
    configs = _read_model_configs(SHIPPED_MODELS_DIRECTORY)
    if model_directory is not None:
        custom_configs = _read_model_configs(model_directory)
        if not custom_configs:
            raise ModelError(
                f"{model_directory} holds no model.json. Provide a directory that training wrote."
            )
        configs |= custom_configs
    return _compute_json_checksum([VERSION, configs])


def compute_source_checksum(source: ImageSource) -> str:
    """Return a checksum of the content of ``source``, which its paths and times do not affect."""
    paths = source.find_dicom_files()
    if not paths:
        paths = [Path(source.path), *find_companion_files(Path(source.path))]
    return _compute_json_checksum([source.subseries, *sorted(map(compute_file_checksum, paths))])


def _read_model_configs(directory: Path) -> dict[str, object]:
    """Return each ``model.json`` by role. It includes the checksum of the model's weights."""
    paths = [*directory.glob("model.json"), *sorted(directory.glob("*/model.json"))]
    try:
        configs = [json.loads(path.read_bytes()) for path in paths]
        return {config["role"]: config | {"provenance": None} for config in configs}
    except (OSError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"A model.json in {directory} is corrupt. Copy it again.") from error


def _compute_json_checksum(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
