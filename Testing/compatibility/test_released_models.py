"""Released model directories load, segment and train, and new ones keep the released keys."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support.results import compute_dice
from UpperAirwaySegLib import measure, read_scan, segment
from UpperAirwaySegLib.training.collecting import add_case
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.trainer import train, train_prepared

from .helpers import (
    assert_command_status,
    assert_keys_preserved,
    list_files,
    read_csv_rows,
    read_json,
    read_voxels,
)

pytestmark = pytest.mark.usefixtures("working_directory")

ROLES = (
    "locator tissues upper_lumen lower_lumen artefacts sagittal_locator sagittal_lumen "
    "axial_locator axial_lumen volume_lumen xie_upper xie_lower xie_sagittal xie_axial "
    "xie_volume bommineni"
)
CINE = "inputs/sagittal-cine.nii.gz"
CINE_LABELS = "results/sagittal-cine/labels.nii.gz"
SECOND_CINE_CELLS = "inputs/sagittal-cine-2.nii.gz,inputs/sagittal-cine-2-labels.nii.gz"
MINIMAL_TRAINING = "--from models/default --only sagittal_lumen --steps 1 --batch 2"


def assert_model_keys_preserved(actual_directory, expected_directory):
    assert list_files(expected_directory) <= list_files(actual_directory)
    actual = read_json(f"{actual_directory}/model.json")
    assert_keys_preserved(actual, read_json(f"{expected_directory}/model.json"))


@pytest.mark.parametrize(("name", "role"), [("default", "sagittal_lumen"), ("xie", "xie_sagittal")])
def test_model_reproduces_stored_labels(name, role):
    result = segment(read_scan(CINE), model=f"models/{name}")
    checksum = read_json(f"models/{name}/{role}/model.json")["sha256"]
    assert checksum in result.measurements["provenance"]["models"].values()
    assert compute_dice(result.labels > 0, read_voxels(f"models/{name}-labels.nii.gz") > 0) > 0.97


def test_prepared_directory_trains():
    prepared_directory = Path("models/interrupted/sagittal_lumen.unfinished")
    train_prepared(prepared_directory, Path("new"), minutes=None, device="cpu")
    assert_model_keys_preserved("new", "models/default/sagittal_lumen")


def test_fine_tuned_model_preserves_keys():
    assert_command_status(
        "train inputs/training.csv --from models/default --recipe fine-tune "
        "--only lower_lumen sagittal_lumen --steps 1 --batch 1 --rate 0.001 --seed 3 --minutes 1 "
        "--complete --any-grid --label-map standard --mode auto --device cpu -o new"
    )
    for role in ("lower_lumen", "sagittal_lumen"):
        assert_model_keys_preserved(f"new/{role}", f"models/default/{role}")
    assert read_json("new/lower_lumen/model.json")["provenance"]["seed"] == 3


def test_xie_model_preserves_keys():
    assert_command_status(
        "train inputs/training.csv --from models/xie --recipe xie --only xie_sagittal "
        "--steps 1 --batch 2 --stated --loss dice --drawn-slices -o new"
    )
    assert_model_keys_preserved("new/xie_sagittal", "models/xie/xie_sagittal")


@pytest.mark.parametrize(
    ("options", "split", "model_directory"),
    [("--folds 2", "", "fold-2"), ("--leave-out study", "", "study-2"), ("", "test", "model")],
)
def test_held_out_directory_names(options, split, model_directory):
    Path("cases.csv").write_text(
        "scan,labels,study,weight,split\n"
        f"{CINE},{CINE_LABELS},north,2,\n{SECOND_CINE_CELLS},south,1,{split}\n"
    )
    assert_command_status(f"train cases.csv {MINIMAL_TRAINING} --validation 0 {options} -o new")
    expected_files = {f"{model_directory}/sagittal_lumen/model.json", "evaluation/scores.csv"}
    assert expected_files <= list_files("new")
    assert list_files("new/found")


def test_landmarks_and_roles_columns():
    Path("landmarks.json").write_text(
        '{"right_globe": [30, 70, 6], "left_globe": [-30, 70, 6], "hard_palate": [0, 32, -49],'
        '"palate_tip": [0, 10, -73], "epiglottis_base": [0, 18, -104], "cords": [0, 14, -128]}'
    )
    Path("cases.csv").write_text(
        f"scan,labels,landmarks,roles\n{CINE},{CINE_LABELS},landmarks.json,sagittal_locator\n"
    )
    assert_command_status(
        "train cases.csv --from shipped --recipe default --steps 1 --batch 2 -o new"
    )
    assert [path.parent.name for path in Path("new").glob("*/model.json")] == ["sagittal_locator"]


def test_unlabelled_column():
    shutil.copy("cohort/static_edited/labels.nii.gz", "edited.nii.gz")
    labels = "results/static/labels.nii.gz"
    Path("cases.csv").write_text(f"labels,unlabelled\n{labels},edited.nii.gz\n")
    assert_command_status("evaluate edited.nii.gz cases.csv --structures tongue -o new")
    [row] = read_csv_rows("new/scores.csv")
    assert float(row["dice"]) == 0  # the mask covers all of the found tongue


def test_collected_case_trains():
    result = measure(read_scan(CINE), CINE_LABELS)
    add_case(folder="cases", result=result)
    [row] = read_csv_rows("cases/cases.csv")
    assert np.array_equal(read_voxels(f"cases/{row['labels']}"), result.labels)
    train(cases="cases", output="new", method=Method("xie"), label_map="standard", minutes=0.001)
    assert {"xie_sagittal/model.json", "xie_sagittal/weights.npz"} <= list_files("new")


@pytest.mark.parametrize("recipe", ["default", "fine-tune", "xie", "bommineni"])
def test_method_accepts_recipe(recipe):
    assert Method(recipe) == Method(recipe)


def test_role_names_are_accepted(capsys):
    """Roles are validated first, so an error that names the table means that all were valid."""
    assert_command_status(f"train missing.csv --only {ROLES} -o new", 2)
    assert "missing.csv" in capsys.readouterr().err
