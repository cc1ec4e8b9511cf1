"""Training runs of the recipes of Xie and of Bommineni."""

import numpy as np
import pytest
import torch

from support.results import compute_dice
from support.series import make_series
from support.training import (
    PHANTOM_LANDMARKS_RAS,
    make_tube_phantom,
    shrink_baseline_networks,
    skip_comparison,
    write_phantom_cases,
)
from UpperAirwaySegLib import Levels, segment
from UpperAirwaySegLib.baselines.registry import BASELINES
from UpperAirwaySegLib.core.anatomy import STRUCTURES, Landmark
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.inference.device import InferenceDevice
from UpperAirwaySegLib.inference.model import Model
from UpperAirwaySegLib.inference.model_io import load_model, save_model
from UpperAirwaySegLib.pipeline.factory import create_pipeline
from UpperAirwaySegLib.training.collecting import add_case
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.trainer import train


@pytest.fixture(autouse=True)
def without_comparison(monkeypatch):
    skip_comparison(monkeypatch)


def compute_phantom_dice(model, structure):
    """Return the Dice of ``structure`` in the oropharynx of a phantom that was not trained on."""
    scan, labels = make_tube_phantom(seed=9)
    method = BASELINES.get_method(model.config.role)
    model.network.eval()
    classes = method.classify_slices(scan, model, InferenceDevice("cpu", full_precision=True))
    class_indices = [
        index for index, name in enumerate(model.config.labels, 1) if name.endswith(structure)
    ]
    heights_mm = scan.ijk_to_ras[2, 3] + scan.ijk_to_ras[2, 2] * np.arange(len(classes))
    is_scored = np.abs(heights_mm) < PHANTOM_LANDMARKS_RAS[Landmark.HARD_PALATE][2]
    reference = labels.voxels == STRUCTURES[structure].value
    return compute_dice(np.isin(classes, class_indices)[is_scored], reference[is_scored])


@pytest.mark.parametrize(
    ("method", "role", "structure"),
    [
        (Method("xie", steps=60, rate=0.01, batch=4), "xie_lower", "airway"),
        (Method("bommineni", steps=60), "bommineni", "tongue"),
    ],
)
def test_network_learns_a_phantom(method, role, structure, tmp_path, monkeypatch):
    shrink_baseline_networks(monkeypatch, channel_count=8)
    table_path = write_phantom_cases(tmp_path, case_count=2)
    options = {"label_map": "standard", "validation_fraction": 0, "device": "cpu"}
    train(table_path, tmp_path / "model", method=method, **options)
    trained = load_model(tmp_path / "model" / role, BASELINES)
    torch.manual_seed(0)  # the seed of the run, so these are its initial weights
    initial = Model(trained.config, BASELINES.create_network(trained.config), "")
    assert compute_phantom_dice(initial, structure) < 0.15
    assert compute_phantom_dice(trained, structure) > 0.85


def list_role_directories(model_directory):
    return [path.parent for path in model_directory.glob("*/model.json")]


def create_constant_model(result, recipe_name, directory, monkeypatch):
    """Train on ``result``, then make each network predict its first class everywhere."""
    shrink_baseline_networks(monkeypatch)
    add_case(directory / "cases", result)
    method = Method(recipe_name, steps=2, batch=2)
    train(directory / "cases", directory / "model", method=method, device="cpu")
    for role_directory in list_role_directories(directory / "model"):
        model = load_model(role_directory, BASELINES)
        model.network.head.bias.data[1] = 1e3
        save_model(role_directory, model.config, model.network, {}, BASELINES)
    return directory / "model"


@pytest.mark.parametrize(
    ("recipe_name", "kept_structure"), [("xie", "mandible"), ("bommineni", "nasal_cavity")]
)
def test_static_model_replaces_only_its_own_structures(
    recipe_name, kept_structure, head_scan, head_result, tmp_path, monkeypatch
):
    model_directory = create_constant_model(head_result, recipe_name, tmp_path, monkeypatch)
    options = InferenceOptions(model_directory=model_directory)
    prediction = create_pipeline(head_scan, inference_options=options).predict(Levels())
    checksums = prediction.provenance.inference.model_checksums
    for role_directory in list_role_directories(model_directory):
        assert checksums[role_directory.name] == load_model(role_directory, BASELINES).sha256

    def compute_volume_ratio(name):
        volume = prediction.segmentation.masks[name].voxels.sum()
        return volume / head_result.segmentation.masks[name].voxels.sum()

    assert compute_volume_ratio("retropalatal_airway") > 2
    assert compute_volume_ratio(kept_structure) > 0.3
    assert ("tongue" in prediction.segmentation.masks) == (recipe_name == "xie")


@pytest.mark.parametrize("mode", ["sagittal-cine", "axial-cine", "dynamic-3d"])
def test_xie_roi_covers_the_airway_in_each_dynamic_mode(mode, tmp_path, monkeypatch):
    series = make_series(mode, (0, 0.4))
    shipped = segment(series)
    model_directory = create_constant_model(shipped, "xie", tmp_path, monkeypatch)
    roi_mask = segment(series, model=model_directory).labels > 0
    airway_mask = shipped.labels > 0
    assert roi_mask[airway_mask].mean() > 0.9
    assert airway_mask.mean() < roi_mask.mean() < 0.5
