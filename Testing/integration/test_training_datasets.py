"""Training on a site's own cases: validation of the inputs, partial labels, cross-validation."""

import json

import numpy as np
import pytest
import torch

from support.cli import run_cli
from support.phantoms import LABEL_VALUES
from support.series import make_series
from support.training import read_provenance, skip_comparison
from UpperAirwaySegLib import Scan, segment
from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL
from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.inference.model_io import load_model
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY
from UpperAirwaySegLib.training import base_recipe, loop, prepared_run
from UpperAirwaySegLib.training.collecting import add_case
from UpperAirwaySegLib.training.data.cases import InvalidCasesError
from UpperAirwaySegLib.training.recipes import Method
from UpperAirwaySegLib.training.trainer import train


@pytest.fixture(scope="module")
def image_directory(head_scan, head_result, tmp_path_factory):
    """Two scans of the head that differ in one voxel, and complete, partial and invalid labels."""
    directory = tmp_path_factory.mktemp("images")
    for name in "ab":
        voxels = head_scan.voxels.copy()
        voxels[0, 0, 0] = ord(name)
        write_scan(Scan(voxels, head_scan.ijk_to_ras), directory / f"{name}.nii.gz")
    labels = head_result.labels
    is_tongue = labels == LABEL_VALUES["tongue"]
    is_fourth_slice = (np.arange(len(labels)) % 4 == 0)[:, None, None]
    for name, values in {
        "all": labels,
        "tongue": labels * is_tongue,
        "sparse": labels * is_fourth_slice * (is_tongue | (labels == LABEL_VALUES["mandible"])),
        "short": labels[:-9],
        "unknown": np.where(is_tongue, 47, labels),
    }.items():
        image = Scan(values.astype(np.uint8), head_scan.ijk_to_ras)
        write_scan(image, directory / f"{name}.nii.gz")
    return directory


@pytest.fixture
def write_table(image_directory, tmp_path):
    """A function that writes rows of a scan's name, its labels' name and the other cells."""

    def write_rows(other_columns, *rows):
        lines = [f"scan,labels,{other_columns}"]
        for scan, labels, *cells in rows:
            paths = [str(image_directory / f"{name}.nii.gz") for name in (scan, labels)]
            lines.append(",".join(paths + cells))
        (tmp_path / "cases.csv").write_text("\n".join(lines))
        return tmp_path / "cases.csv"

    return write_rows


def test_every_invalid_case_is_reported_before_anything_is_written(write_table, tmp_path, capsys):
    table_path = write_table(
        "case", ("a", "short", "first"), ("a", "unknown", "second"), ("missing", "all", "third")
    )
    assert run_cli("train", table_path, "-o", tmp_path / "model", "--label-map=standard") == 2
    first, second, third = capsys.readouterr().err.splitlines()[-3:]
    assert "first: The grid of short.nii.gz" in first
    assert "--any-grid" in first
    assert "second: unknown.nii.gz" in second
    assert "47" in second
    assert "third: " in third
    assert not (tmp_path / "model").exists()


def test_subject_in_both_training_and_validation_is_rejected(write_table, tmp_path):
    table_path = write_table(
        "case,subject,split",
        ("a", "all", "one", "P7", "train"),
        ("b", "all", "two", "p7", "validation"),
    )
    with pytest.raises(InvalidCasesError, match=r"one, two: .* both train and validation"):
        train(table_path, tmp_path / "model", label_map="standard")


def test_fine_tuning_completes_partial_labels_and_keeps_the_best_step(
    write_table, head_result, tmp_path, monkeypatch
):
    prepared_cases = []

    def record_cases(network, training_cases, validation_cases, *arguments):
        prepared_cases.extend([training_cases, validation_cases])
        return loop.fit_network(network, training_cases, validation_cases, *arguments)

    skip_comparison(monkeypatch)
    monkeypatch.setattr(base_recipe, "VALIDATION_BATCH_COUNT", 1)
    monkeypatch.setattr(prepared_run, "fit_network", record_cases)
    rows = ("a", "tongue", "train"), ("a", "sparse", "train"), ("b", "all", "validation")
    train(
        write_table("split", *rows),
        tmp_path / "model",
        method=Method("fine-tune", steps=2, rate=50),
        roles=["tissues"],
        label_map="standard",
        device="cpu",
    )
    (tongue_case, sparse_case), validation_cases = prepared_cases
    assert len(validation_cases) == 1
    # Another case labels the mandible, so it is unannotated. No case labels the soft palate, so
    # the starting model pseudo-labels it.
    assert tongue_case.unannotated_outputs == ("mandible",)
    assert sparse_case.unannotated_outputs == ()
    labels = tongue_case.labels
    assert LABEL_VALUES["mandible"] not in labels.voxels
    palate_ml = np.sum(labels.voxels == LABEL_VALUES["soft_palate"]) * labels.grid.voxel_volume_ml
    expected_ml = head_result.measurements["structures"]["soft_palate"]["volume_ml"]
    assert palate_ml == pytest.approx(expected_ml, rel=0.25)
    assert IGNORE_LABEL not in labels.voxels
    assert set(np.diff(sparse_case.annotated_slices)) == {4}

    # Training diverges at that learning rate, so the initial weights are kept.
    provenance = read_provenance(tmp_path / "model" / "tissues")
    assert (provenance["kept_step"], provenance["steps"]) == (0, 2)
    torch.testing.assert_close(
        load_model(tmp_path / "model" / "tissues").network.state_dict(),
        load_model(SHIPPED_MODELS_DIRECTORY / "tissues").network.state_dict(),
    )


def read_result_checksums(output_directory, model_name):
    """Return the model checksums of the one result that the model ``model_name`` predicted."""
    [path] = output_directory.glob(f"found/{model_name}-*/measurements.json")
    return json.loads(path.read_text())["provenance"]["models"]


def test_leaving_out_studies_evaluates_each_model_on_unseen_cases(
    write_table, tmp_path, monkeypatch
):
    skip_comparison(monkeypatch)
    table_path = write_table(
        "case,study", ("a", "sparse", "one", "north"), ("b", "tongue", "two", "south")
    )
    output_directory = tmp_path / "run"
    options = {"method": Method("fine-tune", steps=1), "label_map": "standard", "device": "cpu"}
    evaluation = train(table_path, output_directory, leave_out_studies=True, **options)
    dice = {(row["study"], row["structure"]): row["dice"] for row in evaluation.scores}
    assert dice.keys() == {("north", "tongue"), ("north", "mandible"), ("south", "tongue")}
    assert min(dice.values()) > 0.9
    assert (output_directory / "evaluation" / "evaluation.html").is_file()
    for name in ("study-1", "study-2"):
        model_directory = output_directory / name / "tissues"
        assert read_provenance(model_directory)["cases"] == 1
        checksums = read_result_checksums(output_directory, name)
        assert checksums["tissues"] == load_model(model_directory).sha256


def test_folds_evaluate_every_case_once_and_reject_another_runs_directory(tmp_path):
    names = [
        add_case(tmp_path / "cases", segment(make_series("axial-cine", occlusions)))
        for occlusions in [(0, 0.2), (0.4, 0)]
    ]
    output_directory = tmp_path / "run"
    options = {"method": Method("fine-tune", steps=1, batch=2), "folds": 2, "device": "cpu"}
    evaluation = train(tmp_path / "cases", output_directory, **options)
    assert sorted(row["case"] for row in evaluation.scores) == sorted(names)
    assert min(row["dice"] for row in evaluation.scores) > 0.9
    for name in ("fold-1", "fold-2"):
        model_directory = output_directory / name / "axial_lumen"
        assert read_provenance(model_directory)["cases"] == 1
        checksums = read_result_checksums(output_directory, name)
        assert checksums["axial_lumen"] == load_model(model_directory).sha256
    with pytest.raises(OutputConflictError, match="another run"):
        train(tmp_path / "cases", output_directory, seed=1, **options)
