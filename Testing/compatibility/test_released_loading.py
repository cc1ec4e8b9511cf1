"""``load_result`` and ``compare`` on released results."""

import json

import numpy as np
import pytest

from support.results import read_directory_contents
from UpperAirwaySegLib import compare, load_result, read_scan
from UpperAirwaySegLib.measurement.migration import migrate_measurements

RESULT_NAMES = (
    "results/static",
    "results/sagittal-cine",
    "results/axial-cine",
    "results/dynamic-3d",
    "cohort/static_edited",
    "cohort/cine_edited",
)


@pytest.mark.parametrize("name", RESULT_NAMES)
def test_a_released_result_opens_and_saves_again(released_directory, tmp_path, name):
    directory = released_directory / name
    result = load_result(directory)
    stored = json.loads((directory / "measurements.json").read_bytes())
    assert result.measurements == migrate_measurements(stored)
    labels = read_scan(directory / "labels.nii.gz", mode=stored["mode"])
    expected = labels.voxels if stored["mode"] == "static" else list(labels.frames)
    assert np.count_nonzero(result.labels) == np.count_nonzero(expected) > 0

    result.save(tmp_path)
    assert not list(tmp_path.glob("*.dcm"))
    reloaded = load_result(tmp_path)
    assert reloaded.measurements == result.measurements
    assert np.array_equal(reloaded.labels, result.labels)


def test_saving_a_released_result_in_place_changes_nothing(working_directory):
    directory = working_directory / "results" / "static"
    contents = read_directory_contents(directory)
    load_result(directory).save(directory)
    assert read_directory_contents(directory) == contents


def test_released_static_results_get_images_but_no_changes(released_directory, tmp_path):
    cohort_directory = released_directory / "cohort"
    comparison = compare(cohort_directory / "static_accepted", cohort_directory / "static_edited")
    assert {change.change for change in comparison.changes} == {None}
    assert "earlier version" in comparison.finding
    comparison.save(tmp_path)
    assert "outlines only" in (tmp_path / "comparison.html").read_text(encoding="utf-8")


def test_a_released_series_is_not_compared_with_a_current_one(released_directory):
    released = load_result(released_directory / "results" / "axial-cine")
    current = load_result(released_directory / "results" / "axial-cine")
    current.measurements["provenance"]["version"] = "0.2.0"
    assert {change.change for change in compare(released, current).changes} == {None}


@pytest.mark.parametrize(("mode", "stem"), [("static", "head"), ("axial-cine", "axial-cine")])
def test_a_released_result_gets_a_new_report_from_its_scan(working_directory, mode, stem):
    result = load_result(f"results/{mode}", f"inputs/{stem}.nii.gz")
    result.save("new", title="Visit 17")
    assert "Visit 17" in (working_directory / "new" / "report.html").read_text(encoding="utf-8")
    assert np.array_equal(load_result("new").labels, result.labels)
