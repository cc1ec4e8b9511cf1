"""Training under ``simulate_cuda``, which raises if a tensor is on the wrong device."""

from dataclasses import replace

import pytest
import torch

from support.fake_cuda import simulate_cuda
from support.training import make_prepared_phantom
from UpperAirwaySegLib.baselines.registry import BASELINES
from UpperAirwaySegLib.inference.roi import SliceRoi
from UpperAirwaySegLib.training.baselines import BASELINE_RECIPES
from UpperAirwaySegLib.training.loop import LoopOptions, fit_network
from UpperAirwaySegLib.training.standard_recipes import STANDARD_RECIPES

#: One role for each combination of recipe type, loss and dimension count.
ROLES = ("locator", "tissues", "upper_lumen", "sagittal_lumen", "xie_lower", "bommineni")
MAX_PATCH_SIZE = 32


def shrink_recipe(recipe):
    config = recipe.config
    channel_counts = [4] * len(config.architecture.channel_counts)
    config = replace(
        config, architecture=replace(config.architecture, channel_counts=channel_counts)
    )
    if config.role in BASELINE_RECIPES:
        config = replace(config, roi=SliceRoi(intensity_scale=(1,), size_pixels=(32, 32)))
    else:
        shape = tuple(min(size, MAX_PATCH_SIZE) for size in recipe.patch_shape)
        recipe = replace(recipe, patch_shape=shape)
    return replace(recipe, config=config, step_count=1, batch_size=1)


@pytest.mark.parametrize("role", ROLES)
def test_no_tensor_is_on_the_wrong_device(role, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)  # no prefetching processes
    recipe, case = (
        shrink_recipe((STANDARD_RECIPES | BASELINE_RECIPES)[role]),
        make_prepared_phantom(),
    )
    if "airway" in recipe.config.labels:
        case = replace(case, unannotated_outputs=recipe.config.labels[1:2])
    monkeypatch.setattr(type(recipe), "validation_batch_count", 1)
    network = BASELINES.create_network(recipe.config)
    options = LoopOptions(checkpoint_path=tmp_path / "run.pt", minutes=None, seed=0, device="cuda")
    input_devices = set()
    network.register_forward_pre_hook(lambda _, inputs: input_devices.add(inputs[0].device.type))
    with simulate_cuda():
        state = fit_network(network, [case], [case], recipe, options)
        assert {parameter.device.type for parameter in network.parameters()} == {"cpu"}
    assert input_devices == {"cuda"}
    assert state.step == 1
