import hashlib
import io
import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch

from UpperAirwaySegLib.errors import ModelError, Parameter, is_out_of_memory
from UpperAirwaySegLib.inference.baseline_method import NO_BASELINES
from UpperAirwaySegLib.inference.model import STATIC_ROLES, NetworkRole
from UpperAirwaySegLib.inference.model_io import load_model, load_models, save_model
from UpperAirwaySegLib.networks.unet import UNet
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY

VALID_REGION = {"anchors": ["cords"], "top": ["cords", 9], "bottom": ["cords", 0]}


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(SHIPPED_MODELS_DIRECTORY / "volume_lumen", tmp_path / "model")


def read_config(directory):
    return json.loads((directory / "model.json").read_text())


def update_config(directory, **fields):
    (directory / "model.json").write_text(json.dumps(read_config(directory) | fields))


def update_checksum(directory):
    checksum = hashlib.sha256((directory / "weights.npz").read_bytes()).hexdigest()
    update_config(directory, sha256=checksum)


def test_shipped_weights_are_smaller_than_15_megabytes():
    assert 0 < sum(path.stat().st_size for path in SHIPPED_MODELS_DIRECTORY.rglob("*.npz")) < 15e6


def test_copies_of_the_shipped_models_pass_validation(tmp_path):
    for directory in shutil.copytree(SHIPPED_MODELS_DIRECTORY, tmp_path / "models").iterdir():
        assert load_model(directory).config.role == directory.name


@pytest.mark.parametrize("role", ["locator", "upper_lumen", "sagittal_locator", "axial_lumen"])
def test_saving_a_loaded_model_reproduces_its_files(tmp_path, role):
    source = SHIPPED_MODELS_DIRECTORY / role
    model, expected = load_model(source), read_config(source)
    save_model(tmp_path, model.config, model.network, expected["provenance"], NO_BASELINES)
    # The checksum depends on the version of zlib.
    checksum = load_model(tmp_path).sha256
    assert read_config(tmp_path) == {"slicing": None} | expected | {"sha256": checksum}
    np.testing.assert_equal(
        dict(np.load(tmp_path / "weights.npz")), dict(np.load(source / "weights.npz"))
    )


def test_custom_model_replaces_only_its_own_role(tmp_path):
    directory = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "tissues", tmp_path / "model")
    update_config(directory, spacing_mm=2.5)
    models = load_models(STATIC_ROLES, directory)
    assert tuple(models) == STATIC_ROLES
    assert models["tissues"].config.spacing_mm == 2.5
    assert models["locator"].sha256 == load_model(SHIPPED_MODELS_DIRECTORY / "locator").sha256


def test_model_for_another_mode_is_rejected(model_directory):
    with pytest.raises(ModelError, match="none of the networks") as caught:
        load_models(STATIC_ROLES, model_directory)
    assert caught.value.parameter == Parameter.MODEL


def write_object_array(directory):
    np.savez(directory / "weights.npz", code=np.array([print], object))
    update_checksum(directory)


@pytest.mark.parametrize(
    ("corrupt_model", "cause"),
    [
        (lambda directory: (directory / "weights.npz").write_bytes(b"PK"), "checksum"),
        (lambda directory: (directory / "model.json").write_text("{"), "damaged"),
        (lambda directory: (directory / "model.json").write_text("{}"), "key 'format'"),
        (lambda directory: (directory / "model.json").unlink(), "no model.json"),
        (write_object_array, "damaged"),
    ],
)
def test_corrupt_model_is_rejected_with_its_cause(model_directory, corrupt_model, cause):
    corrupt_model(model_directory)
    with pytest.raises(ModelError, match=cause):
        load_models([NetworkRole.VOLUME_LUMEN], model_directory)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"architecture": {"outputs": 2, "widths": [16, 10**6]}}, "parameter count=.*250000000"),
        ({"architecture": {"outputs": 2, "widths": [1] * 10**5}}, r"widths\)=100000 .*\[1, 8]"),
        ({"architecture": {"outputs": 2, "widths": [1000, 1000]}}, "size of the weights"),
        ({"architecture": {"outputs": 2, "widths": [16], "depth": 3}}, "architecture.*depth"),
        ({"spacing_mm": 0.001}, r"spacing_mm=0.001 .*\[0.4, 15.0]"),
        ({"spacing_mm": float("nan")}, "spacing_mm=nan"),
        ({"labels": ["airway", "tongue"]}, r"outputs=\d.*labels.*requires 3"),
        ({"labels": ["liver"]}, "labels.*liver"),
        ({"region": None}, "region is null"),
        ({"region": "all"}, "damaged"),
        ({"region": VALID_REGION | {"top": ["cords", 1e9]}}, r"region.top=1000000000.0 .*500.0]"),
        ({"region": VALID_REGION | {"anchors": ["knee"]}}, "region.anchors.*knee"),
        ({"region": VALID_REGION | {"size_mm": [80]}}, r"region.size_mm=\[80]"),
        ({"window": {"anchors": ["cords"], "margin_mm": 9}}, "region and window"),
        ({"role": "__import__('os')"}, "role=.*__import__"),
        ({"format": 99}, "newer.*format=99"),
        ({"format": 2, "region": "of another type"}, "newer.*format=2"),
        ({"intensity": "z_score"}, "newer.*intensity=z_score"),
    ],
)
def test_invalid_field_is_rejected_with_its_name_and_value(model_directory, fields, cause):
    update_config(model_directory, **fields)
    with pytest.raises(ModelError, match=cause):
        load_models([NetworkRole.VOLUME_LUMEN], model_directory)


def truncate_archive(path):
    path.write_bytes(path.read_bytes()[:-999])


def append_oversized_entry(path):
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("extra.npy", bytes(30_000_000))


def append_oversized_header(path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (2**58,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("extra.npy", header.getvalue())


def set_bias_to_nan(path):
    arrays = dict(np.load(path))
    arrays["head.bias"] *= np.nan
    np.savez(path, **arrays)


def remove_bias(path):
    arrays = dict(np.load(path))
    del arrays["head.bias"]
    np.savez(path, **arrays)


@pytest.mark.parametrize(
    "corrupt_weights",
    [
        truncate_archive,
        append_oversized_entry,
        append_oversized_header,
        set_bias_to_nan,
        remove_bias,
    ],
)
def test_invalid_weights_are_rejected_despite_a_matching_checksum(model_directory, corrupt_weights):
    corrupt_weights(model_directory / "weights.npz")
    update_checksum(model_directory)
    with pytest.raises(ModelError, match="damaged"):
        load_model(model_directory)


@pytest.mark.parametrize("is_inside_archive", [False, True])
def test_loading_a_model_never_unpickles(model_directory, tmp_path, is_inside_archive):
    marker_path = tmp_path / "unpickled"

    class MarkerWriter:
        def __reduce__(self):
            return marker_path.touch, ()

    path = model_directory / "weights.npz"
    if is_inside_archive:
        np.savez(path, **{**np.load(path), "head.bias": np.array([MarkerWriter()], object)})
    else:
        path.write_bytes(pickle.dumps(MarkerWriter()))
    update_checksum(model_directory)
    with pytest.raises(ModelError, match="damaged"):
        load_model(model_directory)
    assert not marker_path.exists()


@pytest.mark.parametrize(
    ("allocate", "error_type"), [(torch.empty, RuntimeError), (np.empty, MemoryError)]
)
def test_failed_allocation_is_not_reported_as_a_damaged_model(
    model_directory, monkeypatch, allocate, error_type
):
    # The request exceeds the address space, so the allocator fails without using any memory.
    monkeypatch.setattr(UNet, "load_state_dict", lambda *_: allocate(2**58))
    with pytest.raises(error_type) as caught:
        load_model(model_directory)
    assert is_out_of_memory(caught.value)
