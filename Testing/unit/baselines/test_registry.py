import json

import numpy as np
import pytest

from support.fake_cuda import simulate_cuda
from UpperAirwaySegLib.baselines.registry import BASELINES, BOMMINENI, XIE
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.errors import ModelError
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import STATIC_ROLES, Model, ModelConfig, NetworkRole
from UpperAirwaySegLib.inference.model_io import load_model, load_models, save_model
from UpperAirwaySegLib.inference.roi import SliceRoi
from UpperAirwaySegLib.networks.unet import Architecture
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY


def make_untrained_model(role):
    config = ModelConfig(
        role=role,
        architecture=Architecture(output_count=2, channel_counts=(4, 4), context_slices=1),
        spacing_mm=0.3,
        labels=("airway",),
        roi=SliceRoi(
            intensity_scale=tuple(range(1, 12)), center_fractions=(0.3, 0.5), size_pixels=(16, 32)
        ),
    )
    return Model(config, BASELINES.create_network(config).eval(), "")


def save_untrained_model(directory, role):
    model = make_untrained_model(role)
    save_model(directory, model.config, model.network, {}, BASELINES)
    return model.config


def test_every_role_is_either_shipped_or_a_baseline():
    shipped_roles = {path.name for path in SHIPPED_MODELS_DIRECTORY.iterdir()}
    assert {role for role in NetworkRole if BASELINES.get_method(role) is None} == shipped_roles
    assert {BASELINES.get_default_role(role) for role in NetworkRole} == shipped_roles


def test_baseline_role_has_the_cine_mode_of_its_default_role():
    assert BASELINES.get_cine_mode(NetworkRole.XIE_AXIAL) == Mode.AXIAL_CINE
    assert BASELINES.get_cine_mode(NetworkRole.XIE_VOLUME) is None


@pytest.mark.parametrize(
    ("role", "intensity"), [(NetworkRole.XIE_LOWER, "nyul"), (NetworkRole.BOMMINENI, "unprocessed")]
)
def test_baseline_model_loads_only_with_the_registry(tmp_path, role, intensity):
    config = save_untrained_model(tmp_path, role)
    stored = json.loads((tmp_path / "model.json").read_text())
    assert stored["intensity"] == intensity
    assert list(stored["slicing"]) == ["intensities", "centre", "size_pixels"]
    assert load_model(tmp_path, BASELINES).config == config
    with pytest.raises(ModelError, match=intensity):
        load_model(tmp_path)


def test_baseline_models_are_loaded_with_the_default_roles_that_they_accompany(tmp_path):
    for role in (NetworkRole.XIE_LOWER, NetworkRole.XIE_AXIAL, NetworkRole.BOMMINENI):
        save_untrained_model(tmp_path / role, role)
    models = load_models(STATIC_ROLES, tmp_path, BASELINES)
    assert list(models) == [*STATIC_ROLES, "xie_lower", "bommineni"]
    groups = [(method, list(group)) for method, group in BASELINES.group_models(models).items()]
    assert groups == [(BOMMINENI, ["bommineni"]), (XIE, ["xie_lower"])]


@pytest.mark.parametrize("role", [NetworkRole.XIE_VOLUME, NetworkRole.BOMMINENI])
def test_no_tensor_is_on_the_wrong_device(role):
    model = make_untrained_model(role)
    volume = Scan(np.random.default_rng(0).random((9, 10, 11)), np.eye(4))
    with simulate_cuda():
        device = InferenceDevice("cuda")
        airway = BASELINES.get_method(role).segment_volume(volume, model, device)
    assert device.backend == "cuda"
    assert airway.to_ras_order().grid.matches(volume.grid)
