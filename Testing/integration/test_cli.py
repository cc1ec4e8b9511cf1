import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from support.cli import run_cli
from support.cohorts import write_test_labels, write_test_scan
from support.dicom import write_source_series
from support.results import read_directory_contents
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.cli import build_parser
from UpperAirwaySegLib.cli.arguments import FLAG_NAMES
from UpperAirwaySegLib.core.anatomy import STATIC_STRUCTURES
from UpperAirwaySegLib.errors import OUT_OF_MEMORY_MESSAGE
from UpperAirwaySegLib.io.writers import write_scan


@pytest.fixture(scope="module")
def result_directory(head_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("results")
    assert run_cli("segment", head_path, "-o", directory) == 0
    return directory


def read_measurements(directory):
    return json.loads((directory / "measurements.json").read_text())


def test_segment_writes_every_file_with_the_librarys_labels(result_directory, head_result):
    paths = read_directory_contents(result_directory)
    assert {path.relative_to(result_directory).as_posix() for path in paths} == {
        ".checksums.json",
        "labels.nii.gz",
        "segmentation.seg.nrrd",
        "measurements.json",
        "measurements.csv",
        "midline.png",
        "report.html",
        "surfaces/pharynx.stl",
        *(f"surfaces/{name}.stl" for name in STATIC_STRUCTURES),
    }
    assert np.array_equal(read_scan(result_directory / "labels.nii.gz").voxels, head_result.labels)


def test_measure_reproduces_the_numbers_of_segment(result_directory, head_path, tmp_path):
    assert run_cli("measure", head_path, result_directory / "labels.nii.gz", "-o", tmp_path) == 0
    measurements, expected = read_measurements(tmp_path), read_measurements(result_directory)
    for key in ("structures", "airway", "tongue_fat"):
        assert measurements[key] == expected[key]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("segment {corrupt}", "damaged"),
        ("segment {output}/absent.nii", "absent.nii"),
        ("segment {scan} --superior -100 --inferior -20", "out of order"),
        ("segment {scan} --palate-tip -100 --epiglottis-base -80", "out of order"),
        ("segment {scan} --inferior 0", "out of order"),
        ("segment {scan} --model {output}", "model.json"),
        ("segment {scan} --fat-threshold 2", "--fat-threshold"),
        ("segment {scan} --movie overlay", "--mode"),
        ("measure {scan} {output}/segmentation.seg.nrrd", "replace the input"),
        ("segment {scan} --dicom", "DICOM"),
        ("segment {scan} --fat {scan}", "--water"),
        ("measure {scan} {scan}", "not look like labels"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(
    result_directory, head_path, tmp_path, capfd, command, cause
):
    output = shutil.copytree(result_directory, tmp_path / "out")
    corrupt = tmp_path / "corrupt.nii.gz"
    corrupt.write_text("not an image")
    expected_contents = read_directory_contents(output)
    paths = {"output": output, "scan": head_path, "corrupt": corrupt}
    assert run_cli(*(word.format(**paths) for word in command.split()), "-o", output) == 2
    (message,) = capfd.readouterr().err.splitlines()
    assert cause in message
    assert read_directory_contents(output) == expected_contents


def test_every_flag_that_a_remedy_can_name_exists(capsys):
    for command in ("segment", "batch", "train", "evaluate"):
        with pytest.raises(SystemExit):
            build_parser().parse_args([command, "--help"])
    assert set(FLAG_NAMES.values()) <= set(capsys.readouterr().out.split())


def test_a_failed_torch_allocation_gives_the_out_of_memory_message(
    head_path, tmp_path, monkeypatch, capsys
):
    import torch

    def allocate_an_exabyte(*arguments, **options):
        torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr("UpperAirwaySegLib.networks.unet.UNet.forward", allocate_an_exabyte)
    assert run_cli("segment", head_path, "-o", tmp_path / "out", "--device", "cpu") == 1
    assert capsys.readouterr().err == f"upper-airway-seg: {OUT_OF_MEMORY_MESSAGE}\n"


def test_dixon_images_a_title_and_dicom_results_reach_the_files(tmp_path):
    fat_path, water_path = write_test_scan(tmp_path / "fat.nii"), tmp_path / "water.nii"
    scan = read_scan(fat_path)
    write_scan(Scan(3 * scan.voxels, scan.ijk_to_ras), water_path)
    source = write_source_series(tmp_path / "dicom", scan)
    inputs = [source, write_test_labels(tmp_path / "labels.nii"), "--label-map", "standard"]
    options = ["--fat", fat_path, "--water", water_path, "--title", "Visit 2", "--dicom"]
    output = tmp_path / "out"
    assert run_cli("measure", *inputs, *options, "-o", output) == 0
    assert "dixon_tongue_fat_fraction,0.25," in (output / "measurements.csv").read_text()
    assert "Visit 2" in (output / "report.html").read_text()
    assert {path.name for path in output.glob("*.dcm")} == {"segmentation.dcm", "measurements.dcm"}


def test_an_output_that_is_a_file_is_rejected(head_path, capsys):
    assert run_cli("segment", head_path, "-o", head_path) == 2
    assert "not a writable directory" in capsys.readouterr().err


def test_measuring_a_static_scan_does_not_import_torch(result_directory, head_path, tmp_path):
    script = (
        "import sys; from UpperAirwaySegLib.cli import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    arguments = ["measure", head_path, result_directory / "labels.nii.gz", "-o", tmp_path]
    assert subprocess.run([sys.executable, "-c", script, *arguments]).returncode == 0


def test_help_imports_neither_numpy_nor_torch():
    script = (
        "import sys, atexit; from UpperAirwaySegLib.cli import main; "
        "atexit.register(lambda: print('loaded:', {'numpy', 'torch'} & set(sys.modules))); "
        "main(['--help'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "segment and measure a scan" in output
    assert output.endswith("loaded: set()\n")
