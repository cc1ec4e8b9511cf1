"""Training runs of the standard networks."""

import json
import subprocess
import sys
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import pytest
import torch

from support.series import get_structure_center_ras, make_series, write_series
from support.training import read_provenance, skip_comparison, write_phantom_cases
from UpperAirwaySegLib import InputError, segment
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.errors import ModelError, OutputConflictError, Parameter
from UpperAirwaySegLib.inference.model import STATIC_ROLES
from UpperAirwaySegLib.inference.model_io import load_model
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY
from UpperAirwaySegLib.training import loop, planning
from UpperAirwaySegLib.training.data.samplers import Sampler
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.standard_recipes import StandardRecipe
from UpperAirwaySegLib.training.trainer import train

#: The dependencies other than torch, numpy and scipy.
BLOCKED_MODULES = [
    "PIL",
    "SimpleITK",
    "highdicom",
    "jinja2",
    "matplotlib",
    "nibabel",
    "nrrd",
    "pydicom",
    "tqdm",
    "vtk",
    "vtkmodules",
]


@pytest.fixture(autouse=True)
def without_comparison(monkeypatch):
    skip_comparison(monkeypatch)


@pytest.fixture(scope="module")
def head_table(head_scan, head_result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    write_scan(head_scan, directory / "scan.nii.gz")
    head_result.save(directory)
    landmarks_ras = StaticPredictor(head_scan, InferenceOptions.create("cpu")).landmarks_ras
    points = {name: point.tolist() for name, point in landmarks_ras.items()}
    (directory / "landmarks.json").write_text(json.dumps(points))
    (directory / "cases.csv").write_text(
        "scan,labels,landmarks\nscan.nii.gz,labels.nii.gz,landmarks.json"
    )
    return directory / "cases.csv"


def test_static_networks_train_into_a_directory_that_segment_loads(head_table, head_scan, tmp_path):
    method = Method("default", steps=2, batch=2)
    train(head_table, tmp_path, method=method, start_from="shipped", device="cpu")
    assert {path.name for path in tmp_path.iterdir()} == {*STATIC_ROLES, "report"}
    measurements = segment(head_scan, model=tmp_path).measurements
    for role in STATIC_ROLES:
        checksum = measurements["provenance"]["models"][role]
        assert checksum == load_model(tmp_path / role).sha256
        assert checksum != load_model(SHIPPED_MODELS_DIRECTORY / role).sha256
    assert measurements["structures"]["tongue"]["volume_ml"] > 40
    with pytest.raises(OutputConflictError, match="already holds"):
        train(head_table, tmp_path)


@pytest.mark.parametrize(
    ("mode", "roles", "curve", "other_mode"),
    [
        ("sagittal-cine", "sagittal_locator sagittal_lumen", "area_mm2", "axial-cine"),
        ("axial-cine", "axial_locator axial_lumen", "area_mm2", "sagittal-cine"),
        ("dynamic-3d", "volume_lumen", "volume_ml", "axial-cine"),
    ],
)
def test_dynamic_networks_train_into_a_directory_that_segment_loads(
    mode, roles, curve, other_mode, tmp_path
):
    series = make_series(mode, (0, 0.4) if mode == "dynamic-3d" else (0, 0.4, 1, 0))
    write_series(series, tmp_path / "series.nii.gz")
    shipped = segment(series)
    write_series(replace(series, frames=shipped.labels), tmp_path / "labels.nii.gz")
    tip_ras = get_structure_center_ras("retropalatal_airway") - (0, 0, 12)
    offsets_mm = {
        "right_globe": (30, 50, 80),
        "left_globe": (-30, 50, 80),
        "hard_palate": (0, 20, 24),
        "palate_tip": (0, 0, 0),
        "epiglottis_base": (0, 0, -30),
        "cords": (0, 0, -50),
    }
    points = {name: (tip_ras + offset_mm).tolist() for name, offset_mm in offsets_mm.items()}
    (tmp_path / "landmarks.json").write_text(json.dumps(points))
    (tmp_path / "cases.csv").write_text(
        f"scan,labels,landmarks,roles\nseries.nii.gz,labels.nii.gz,landmarks.json,{roles}"
    )

    model_directory = tmp_path / "model"
    train(
        tmp_path / "cases.csv",
        model_directory,
        method=Method("fine-tune", steps=1, batch=2),
        label_map="standard",
        start_from=SHIPPED_MODELS_DIRECTORY,
        device="cpu",
    )

    measurements = segment(series, model=model_directory).measurements
    for role in roles.split():
        checksum = measurements["provenance"]["models"][role]
        assert checksum == load_model(model_directory / role).sha256
        assert checksum != shipped.measurements["provenance"]["models"][role]
    expected = [frame[curve] for frame in shipped.measurements["frames"]]
    assert [frame[curve] for frame in measurements["frames"]] == pytest.approx(expected, rel=0.25)
    with pytest.raises(ModelError, match="none of the networks"):
        segment(make_series(other_mode, (0, 0.4)), model=model_directory)


def test_training_from_scratch_lowers_the_loss(head_table, tmp_path, monkeypatch):
    losses = []
    compute_loss = StandardRecipe.compute_loss

    def record_loss(*arguments):
        loss = compute_loss(*arguments)
        losses.append(loss.item())
        return loss

    monkeypatch.setattr(StandardRecipe, "compute_loss", record_loss)
    method = Method("default", steps=60, batch=2)
    train(head_table, tmp_path, method=method, roles=["lower_lumen"], device="cpu")
    assert sum(losses[-10:]) < 0.7 * sum(losses[:10])


def test_interrupted_run_resumes_to_the_same_weights(head_table, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_INTERVAL_S", 0)
    method = Method("default", steps=4, batch=2)
    options = {"method": method, "roles": ["lower_lumen"], "device": "cpu", "seed": 3}
    train(head_table, tmp_path / "uninterrupted", **options)
    call_count = 0
    sample_batch = Sampler.sample_batch

    def interrupt_third_call(sampler, rng):
        nonlocal call_count
        call_count += 1
        if call_count == 3:
            raise KeyboardInterrupt
        return sample_batch(sampler, rng)

    monkeypatch.setattr(Sampler, "sample_batch", interrupt_third_call)
    with pytest.raises(KeyboardInterrupt):
        train(head_table, tmp_path / "resumed", **options)
    train(head_table, tmp_path / "resumed", **options)
    assert call_count == 5
    expected = load_model(tmp_path / "uninterrupted" / "lower_lumen").network.state_dict()
    resumed = load_model(tmp_path / "resumed" / "lower_lumen").network.state_dict()
    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
    curve = read_provenance(tmp_path / "resumed" / "lower_lumen")["learning_curve"]
    assert [point["step"] for point in curve] == [0, 1, 2, 3, 4]


def test_minutes_are_divided_among_the_networks_by_their_steps(tmp_path, monkeypatch):
    clock_s = count(step=60)  # each step takes a minute
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: next(clock_s)))
    table_path = write_phantom_cases(tmp_path, roles="upper_lumen artefacts")
    method = Method("default", batch=1)
    train(table_path, tmp_path / "model", method=method, label_map="standard", minutes=4)
    for role, expected in {"upper_lumen": 3, "artefacts": 1}.items():  # 12,000 and 4,000 steps
        provenance = read_provenance(tmp_path / "model" / role)
        assert (provenance["steps"], provenance["minutes"]) == (expected, expected)


def test_prepared_directories_train_with_only_torch_numpy_and_scipy(tmp_path, monkeypatch):
    def interrupt_training(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(planning, "train_prepared", interrupt_training)
    role_by_recipe = {"default": "lower_lumen", "xie": "xie_lower", "bommineni": "bommineni"}
    table_path = write_phantom_cases(tmp_path)
    for name, role in role_by_recipe.items():
        method = Method(name, steps=1, batch=2)
        with pytest.raises(KeyboardInterrupt):
            train(table_path, tmp_path / "run", method=method, roles=[role], label_map="standard")

    script = f"""
import pathlib, sys
sys.modules.update(dict.fromkeys({BLOCKED_MODULES}))
from UpperAirwaySegLib.training.trainer import train_prepared
for directory in list(pathlib.Path(sys.argv[1]).glob("*.unfinished")):
    train_prepared(directory, directory.with_suffix(""), minutes=None, device="cpu")
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "run"], check=True)
    for role in role_by_recipe.values():
        assert read_provenance(tmp_path / "run" / role)["steps"] == 1


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        (Parameter.ROLES, ["lungs"]),
        (Parameter.MINUTES, 0),
        (Parameter.VALIDATION_FRACTION, 1),
        (Parameter.SEED, -1),
    ],
)
def test_invalid_argument_is_rejected_before_the_cases_are_read(parameter, value, tmp_path):
    with pytest.raises(InputError) as error:
        train(tmp_path / "missing.csv", tmp_path / "model", **{parameter: value})
    assert error.value.parameter == parameter
