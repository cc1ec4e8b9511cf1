"""DICOM input through the Python API, the command line and a batch."""

import json

import numpy as np
import pytest

from support.cli import run_cli
from support.cohorts import (
    TONGUE_VOLUME_ML,
    read_cohort_table,
    run_batch_in_process,
    write_test_labels,
    write_test_scan,
)
from support.dicom import make_dicom_scan, make_slices, write_classic_series, write_enhanced_series
from UpperAirwaySegLib import Scan, measure, read_scan
from UpperAirwaySegLib.core.segmentation import Mask, Segmentation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def read_measurements(result_directory):
    return json.loads((result_directory / "measurements.json").read_bytes())


def test_cli_and_batch_select_dixon_subseries_by_image_type(tmp_path):
    scan = read_scan(write_test_scan(tmp_path / "scan.nii"))
    ones = np.ones_like(scan.voxels)
    slices = []
    for term, voxels in {"IN_PHASE": scan.voxels, "FAT": ones, "WATER": 3 * ones}.items():
        slices += make_slices(Scan(voxels, scan.ijk_to_ras), FrameType=["DERIVED", "DIXON", term])
    dicom_directory = write_enhanced_series(tmp_path / "dixon", slices)
    label_path = write_test_labels(tmp_path / "labels.nii")

    arguments = ["measure", dicom_directory, label_path, "-o", tmp_path / "output"]
    arguments += ["--label-map", "standard", "--series", "5:in-phase"]
    assert run_cli(*arguments, "--fat", "5:water", "--water", "5:fat") == 2
    assert run_cli(*arguments, "--fat", "5", "--water", dicom_directory) == 0

    table_path = tmp_path / "cases.csv"
    table_path.write_text(
        "case,scan,series,labels,fat,water\na,dixon,in-phase,labels.nii,dixon,dixon"
    )
    run_batch_in_process(table_path, tmp_path / "cohort", label_map="standard")
    for result_directory in (tmp_path / "output", tmp_path / "cohort" / "a"):
        assert read_measurements(result_directory)["dixon"]["tongue_fat_fraction"] == 0.25


def test_missing_slice_in_a_scan_or_a_dixon_image_is_flagged_in_the_result(tmp_path):
    complete_scan = make_dicom_scan()
    write_classic_series(tmp_path, make_slices(complete_scan, np.delete(range(12), 6)))
    scan = read_scan(tmp_path)
    (flag,) = scan.flags
    labels = Segmentation(scan.grid, {"tongue": Mask.from_array(scan.voxels > 500)})

    def get_messages(result):
        flags = result.measurements["flags"]
        return [entry["message"] for entry in flags if entry["code"] == "missing_slice"]

    assert get_messages(measure(scan, labels, mode="static")) == [flag.message]
    dixon_result = measure(complete_scan, labels, mode="static", fat=scan, water=complete_scan)
    assert get_messages(dixon_result) == [f"Dixon fat image: {flag.message}"]


def test_missing_slice_is_flagged_by_the_cli_and_a_batch(tmp_path):
    scan = read_scan(write_test_scan(tmp_path / "scan.nii"))
    slices = make_slices(scan, np.delete(range(len(scan.voxels)), 9))
    dicom_directory = write_classic_series(tmp_path / "Süß 気道", slices)
    label_path = write_test_labels(tmp_path / "labels.nii")
    output_directory = tmp_path / "output"

    arguments = [dicom_directory, label_path, "-o", output_directory, "--label-map", "standard"]
    assert run_cli("measure", *arguments) == 0
    measurements = read_measurements(output_directory)
    assert "missing_slice" in [flag["code"] for flag in measurements["flags"]]
    assert measurements["structures"]["tongue"]["volume_ml"] == pytest.approx(TONGUE_VOLUME_ML)
    assert not [path for path in output_directory.glob("*.*") if b"Doe^" in path.read_bytes()]

    table_path = tmp_path / "cases.csv"
    table_path.write_text(f"case,scan,labels\na,{dicom_directory.name},labels.nii", "utf-8")
    run_batch_in_process(table_path, tmp_path / "cohort", label_map="standard")
    assert "missing_slice" in read_cohort_table(tmp_path / "cohort")["a"]["flags"]
