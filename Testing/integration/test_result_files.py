"""Saving a static result, and measuring its files again."""

import csv
import json
import sys

import numpy as np
import pytest
from vtkmodules.vtkIOGeometry import vtkSTLReader

from support.image_files import (
    TONGUE_VOLUME_ML,
    assert_same_scan,
    make_oblique_phantom,
    write_phantom_file,
)
from support.phantoms import LABEL_VALUES, make_segmentation
from support.results import get_flags, get_volumes_ml, read_directory_contents
from UpperAirwaySegLib import Levels, Scan, measure, read_scan
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.errors import OutputConflictError
from UpperAirwaySegLib.export.label_files import write_label_nifti
from UpperAirwaySegLib.io.ownership import RECORD_FILE
from UpperAirwaySegLib.io.writers import write_scan


@pytest.fixture
def scan():
    return make_oblique_phantom()[0]


@pytest.fixture
def labels():
    return make_oblique_phantom()[1]


@pytest.fixture
def result(scan, labels):
    return measure(scan, make_segmentation(labels, scan.ijk_to_ras))


@pytest.fixture
def tongue_result(scan, result):
    return measure(scan, Segmentation(scan.grid, {"tongue": result.segmentation.masks["tongue"]}))


def read_measurement_column(directory, column):
    rows = csv.DictReader((directory / "measurements.csv").read_text().splitlines())
    return {row["measure"]: row[column] for row in rows}


@pytest.mark.parametrize("name", ["labels.nii.gz", "segmentation.seg.nrrd"])
def test_label_files_have_the_scans_grid_and_need_no_map(tmp_path, scan, labels, result, name):
    result.save(tmp_path)
    assert_same_scan(read_scan(tmp_path / name), Scan(labels, scan.ijk_to_ras))
    assert measure(scan, tmp_path / name).measurements == result.measurements


def test_tables_hold_the_measurements_and_leave_missing_ones_empty(tmp_path, result):
    result.save(tmp_path)
    assert json.loads((tmp_path / "measurements.json").read_text()) == result.measurements
    values = read_measurement_column(tmp_path, "value")
    assert values["tongue_volume_ml"] == "19.2"
    assert values["tongue_fat_v2"] == "0.5"
    assert values["mandible_volume_ml"] == ""


def test_rows_hold_the_flags_of_totals_and_levels(tmp_path, scan, result):
    levels = Levels(superior=np.float32(900))
    measure(scan, result.segmentation, levels, fat_threshold=np.float32(0.5)).save(tmp_path)
    flags = read_measurement_column(tmp_path, "flags")
    assert flags["airway_volume_ml"] == "incomplete"
    assert flags["airway_pharynx_volume_ml"] == ""
    assert flags["superior_level_mm"] == "level_out_of_view"


def test_surfaces_are_in_lps(tmp_path, scan, labels, result):
    result.save(tmp_path)
    reader = vtkSTLReader()
    reader.SetFileName(str(tmp_path / "surfaces" / "tongue.stl"))
    reader.Update()
    center_ras = scan.grid.get_points_ras(labels == LABEL_VALUES["tongue"]).mean(axis=0)
    assert np.allclose(reader.GetOutput().GetCenter(), center_ras * (-1, -1, 1), atol=0.2)


def test_overlapping_structures_are_measured_and_saved_completely(tmp_path, scan, result):
    masks = result.segmentation.masks
    overlapping = measure(scan, Segmentation(scan.grid, {**masks, "soft_palate": masks["tongue"]}))
    volumes_ml = get_volumes_ml(overlapping)
    assert volumes_ml["soft_palate"] == volumes_ml["tongue"] == TONGUE_VOLUME_ML
    assert ("overlap", None) in get_flags(overlapping)
    overlapping.save(tmp_path)
    assert get_volumes_ml(measure(scan, tmp_path / "segmentation.seg.nrrd")) == volumes_ml


def test_flags_from_resampling_labels_reach_the_result(tmp_path, scan, labels):
    path = write_phantom_file(tmp_path / "labels.nii.gz", labels[:, :, :24])
    flags = get_flags(measure(scan, path, label_map="standard"))
    assert ("truncated", "tongue") in flags
    assert ("labels_resampled", None) not in flags
    write_scan(Scan(labels[::2, ::2, ::2], scan.ijk_to_ras @ np.diag([2, 2, 2, 1])), path)
    assert ("labels_resampled", None) in get_flags(measure(scan, path, label_map="standard"))


def test_saving_again_deletes_stale_surfaces_and_keeps_other_files(tmp_path, result, tongue_result):
    result.save(tmp_path)
    (tmp_path / "surfaces" / "user.stl").write_text("user data")
    tongue_result.save(tmp_path)
    assert {path.name for path in (tmp_path / "surfaces").iterdir()} == {"tongue.stl", "user.stl"}


def test_failed_save_keeps_the_earlier_result(tmp_path, monkeypatch, result, tongue_result):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    result.save(tmp_path)
    expected_contents = read_directory_contents(tmp_path)
    monkeypatch.setattr("UpperAirwaySegLib.visualization.mesh.Surface.write_stl", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        tongue_result.save(tmp_path)
    assert read_directory_contents(tmp_path) == expected_contents


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("max_file_bytes", [100, 1000, 30_000])
def test_full_disk_keeps_the_earlier_result(tmp_path, result, tongue_result, max_file_bytes):
    import resource

    tongue_result.save(tmp_path)
    expected_contents = read_directory_contents(tmp_path)
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, hard_limit))
    try:
        with pytest.raises(OSError, match="too large"):
            result.save(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert read_directory_contents(tmp_path) == expected_contents


def test_user_files_and_measured_labels_are_not_replaced(tmp_path, scan, result):
    (tmp_path / "measurements.csv").write_text("user data")
    with pytest.raises(OutputConflictError, match=r"measurements\.csv"):
        result.save(tmp_path)
    output_directory = tmp_path / "output"
    result.save(output_directory)
    with pytest.raises(OutputConflictError, match=r"input .*labels\.nii\.gz"):
        measure(scan, output_directory / "labels.nii.gz").save(output_directory)


def test_edited_labels_are_rejected_and_users_files_survive(tmp_path, scan, labels, result):
    result.save(tmp_path)
    user_paths = [tmp_path / name for name in ("movie.gif", "frames.csv", "surfaces/airway.stl")]
    for path in user_paths:
        path.write_text("user data")
    result.save(tmp_path)
    assert {path.read_text() for path in user_paths} == {"user data"}
    write_label_nifti(tmp_path / "labels.nii.gz", np.roll(labels, 1, axis=0), scan.grid)
    expected_contents = read_directory_contents(tmp_path)
    with pytest.raises(OutputConflictError, match=r"labels\.nii\.gz was edited"):
        result.save(tmp_path)
    assert read_directory_contents(tmp_path) == expected_contents


def test_unrecorded_result_is_replaced_if_verified(tmp_path, result, tongue_result):
    result.save(tmp_path)
    (tmp_path / RECORD_FILE).unlink()
    tongue_result.save(tmp_path)
    assert not (tmp_path / "backup-1").exists()
    assert [path.name for path in (tmp_path / "surfaces").iterdir()] == ["tongue.stl"]


def test_edits_of_an_unrecorded_result_are_backed_up(tmp_path, scan, labels, result, caplog):
    result.save(tmp_path)
    (tmp_path / RECORD_FILE).unlink()
    # The shift keeps every volume, so only the other label file reveals it.
    write_label_nifti(tmp_path / "labels.nii.gz", np.roll(labels, 1, axis=0), scan.grid)
    with (tmp_path / "measurements.csv").open("a") as file:
        file.write("checked,yes,\n")
    edits = {name: (tmp_path / name).read_bytes() for name in ("labels.nii.gz", "measurements.csv")}
    result.save(tmp_path)
    assert {name: (tmp_path / "backup-1" / name).read_bytes() for name in edits} == edits
    assert "backup-1" in caplog.text


def test_directory_of_a_batch_case_is_rejected(tmp_path, result):
    (tmp_path / "case.json").write_text('{"format": 1, "status": "done", "fingerprint": {}}')
    with pytest.raises(OutputConflictError, match="batch"):
        result.save(tmp_path)
