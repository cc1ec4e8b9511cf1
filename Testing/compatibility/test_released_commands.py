"""Released commands, options, choice values and exit codes still exist."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

import UpperAirwaySegLib
from UpperAirwaySegLib.cli import main, run

from .helpers import assert_command_status, list_files

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]
SCAN_OPTIONS = (
    "-o --output --superior --hard-palate --inferior --series --fat --water --fat-threshold "
    "--title --dicom --mode --frame-time --range --exclude --movie"
)
OPTIONS_BY_COMMAND = {
    "segment": f"{SCAN_OPTIONS} --device --model",
    "measure": f"{SCAN_OPTIONS} --label-map",
    "batch": f"{SCAN_OPTIONS} --device --model --label-map --workers --scheduler",
    "train": (
        "-o --output --from --recipe --minutes --only --steps --batch --rate --seed --validation "
        "--folds --leave-out --complete --drawn-slices --any-grid --stated --loss --whole-slices "
        "--label-map --mode --device"
    ),
    "evaluate": (
        "-o --output --label-map --found-label-map --second --scans --structures --airway-parts "
        "--whole-walls --mode --tolerance --fat-threshold"
    ),
    "demo": "-o --output",
}
CHOICES_BY_OPTION = {
    "--mode": "auto static sagittal-cine axial-cine dynamic-3d",
    "--device": "auto cpu cuda mps",
    "--movie": "overlay surface",
    "--recipe": "default fine-tune xie bommineni",
    "--loss": "fp-fn dice cross-entropy",
    "--leave-out": "study",
}
SCRIPTS_BY_DIRECTORY = {
    "Training": "score score_dynamic stress consistency demonstrate show_cases",
    "Testing": "make_pictures",
    "Testing/benchmarks": (
        "against_nnunet cohort damaged dicom_growth gpu growth measures report stages"
    ),
}


def get_exit_code(arguments):
    try:
        return main(arguments)
    except SystemExit as error:
        return error.code


@pytest.mark.parametrize("command", OPTIONS_BY_COMMAND)
def test_help_lists_released_options(command, capsys):
    assert get_exit_code([command, "--help"]) == 0
    help_text = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    listed_options = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", help_text))
    assert not set(OPTIONS_BY_COMMAND[command].split()) - listed_options


@pytest.mark.parametrize("command", OPTIONS_BY_COMMAND)
def test_released_choices_are_accepted(command):
    """The parser validates a choice before it reaches the --help that follows."""
    for option in CHOICES_BY_OPTION.keys() & OPTIONS_BY_COMMAND[command].split():
        for choice in CHOICES_BY_OPTION[option].split():
            assert get_exit_code([command, option, choice, "--help"]) == 0, (option, choice)


def test_version_option(capsys):
    assert get_exit_code(["--version"]) == 0
    assert UpperAirwaySegLib.__version__ in capsys.readouterr().out


@pytest.mark.usefixtures("working_directory")
def test_entry_point_returns_2_for_invalid_input(monkeypatch):
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    assert project["project"]["scripts"]["upper-airway-seg"] == "UpperAirwaySegLib.cli:run"
    arguments = ["measure", "inputs/damaged.nii.gz", "results/static/labels.nii.gz", "-o", "new"]
    monkeypatch.setattr(sys, "argv", ["upper-airway-seg", *arguments])
    with pytest.raises(SystemExit) as exit_info:
        sys.exit(run())
    assert exit_info.value.code == 2
    assert not Path("new").exists()


@pytest.mark.usefixtures("working_directory")
def test_demo_writes_released_files():
    assert_command_status("demo -o new")
    expected_files = list_files("results/static") - {"segmentation.dcm", "measurements.dcm"}
    assert expected_files | {"synthetic-scan.nii.gz"} <= list_files("new")


def test_documented_scripts_and_make_targets_exist():
    for directory, names in SCRIPTS_BY_DIRECTORY.items():
        for name in names.split():
            assert (REPOSITORY_ROOT / directory / f"{name}.py").is_file()
    makefile = (REPOSITORY_ROOT / "Makefile").read_text(encoding="utf-8")
    targets = set(re.findall(r"^([\w-]+):", makefile, re.MULTILINE))
    assert {"demo", "test", "benchmark", "models", "dynamic-models"} <= targets
