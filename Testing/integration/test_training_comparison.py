"""The default initial weights, and the comparison of a trained model with the shipped one."""

import csv

import pytest
from PIL import Image

from support.cli import run_cli
from support.series import make_series
from support.training import read_provenance, shrink_baseline_networks
from UpperAirwaySegLib import segment
from UpperAirwaySegLib.inference.model_io import load_model
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY
from UpperAirwaySegLib.training import base_recipe
from UpperAirwaySegLib.training.collecting import add_case
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.trainer import WorseModelError, train


@pytest.fixture(scope="module")
def cine_directory(tmp_path_factory):
    """Two cines, with the shipped model's labels."""
    directory = tmp_path_factory.mktemp("cines")
    for occlusions in [(0, 0.2), (0.4, 0)]:
        add_case(directory, segment(make_series("axial-cine", occlusions)))
    return directory


@pytest.fixture(autouse=True)
def one_validation_batch(monkeypatch):
    monkeypatch.setattr(base_recipe, "VALIDATION_BATCH_COUNT", 1)


def read_scores(model_directory):
    text = (model_directory / "report" / "dice.csv").read_text()
    return {row["structure"]: row for row in csv.DictReader(text.splitlines())}


def test_default_run_fine_tunes_the_shipped_model_and_reports_a_held_out_case(
    cine_directory, tmp_path
):
    assert run_cli("train", cine_directory, "-o", tmp_path, "--steps=2", "--batch=2") == 0
    provenance = read_provenance(tmp_path / "axial_lumen")
    assert provenance["started_from"] == load_model(SHIPPED_MODELS_DIRECTORY / "axial_lumen").sha256
    assert (provenance["cases"], provenance["validation_cases"]) == (1, 1)
    curve = provenance["learning_curve"]
    assert [point["step"] for point in curve] == [0, 1, 2]
    assert min(point["validation_loss"] for point in curve) == provenance["validation_loss"]
    assert curve[-1]["training_loss"] > 0
    Image.open(tmp_path / "report" / "learning-curves.png").verify()

    score = read_scores(tmp_path)["airway"]
    assert (score["split"], score["cases"]) == ("validation", "1")
    assert float(score["shipped_dice"]) == 1
    assert float(score["trained_dice"]) > 0.99


def test_worse_model_exits_with_a_failure(cine_directory, tmp_path, capsys):
    options = ["--recipe=default", "--steps=1", "--batch=2"]
    assert run_cli("train", cine_directory, "-o", tmp_path, *options) == 1
    assert "WORSE" in capsys.readouterr().out
    assert read_provenance(tmp_path / "axial_lumen")["started_from"] is None
    assert float(read_scores(tmp_path)["airway"]["trained_dice"]) < 0.5


def test_worse_model_is_detected_without_held_out_cases(head_result, tmp_path):
    add_case(tmp_path / "cases", head_result)
    method = Method("default", steps=1, batch=1)
    with pytest.raises(WorseModelError, match="airway"):
        train(tmp_path / "cases", tmp_path / "model", method=method, roles=["lower_lumen"])
    scores = read_scores(tmp_path / "model")
    assert {"airway", "tongue", "lateral_walls"} <= scores.keys()
    assert {score["split"] for score in scores.values()} == {"train"}
    assert min(float(score["shipped_dice"]) for score in scores.values()) > 0.95


def test_worse_baseline_only_warns(cine_directory, tmp_path, monkeypatch, caplog):
    shrink_baseline_networks(monkeypatch)
    train(cine_directory, tmp_path, method=Method("xie", steps=1, batch=2))
    assert any("WORSE" in record.message for record in caplog.get_records("call"))
