import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from support.reports import ParsedPage, make_tube_result
from support.visits import make_visit
from UpperAirwaySegLib import InputError, Result, Series, SeriesResult, load_result
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.errors import Parameter, ResultError
from UpperAirwaySegLib.export.label_files import write_label_nifti


@pytest.fixture(scope="module")
def result():
    return make_visit(rotation_deg=(10, 0, 5), custom_name="Lingual tonsil")


@pytest.fixture(scope="module")
def saved_directory(result, tmp_path_factory):
    directory = tmp_path_factory.mktemp("saved")
    result.save(directory, title="Visit 1")
    return directory


@pytest.fixture
def copied_directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "copy")


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}


@pytest.mark.parametrize("has_record", [True, False])
def test_a_copied_result_opens_whole_and_saves_the_same_files(
    result, saved_directory, copied_directory, tmp_path, has_record
):
    if not has_record:  # a copy with a wildcard omits hidden files
        (copied_directory / ".checksums.json").unlink()
    loaded = pickle.loads(pickle.dumps(load_result(copied_directory / "measurements.json")))
    shutil.rmtree(copied_directory)

    assert isinstance(loaded, Result)
    assert loaded.measurements == result.measurements
    assert np.array_equal(loaded.labels, result.labels)
    assert not loaded.segmentation.find_differing_structures(result.segmentation)
    assert loaded.segmentation.head_pose == result.segmentation.head_pose
    assert np.array_equal(loaded.get_midline_image().image, result.get_midline_image().image)
    loaded.save(tmp_path / "again")
    assert read_files(tmp_path / "again") == read_files(saved_directory)


def test_loading_imports_no_torch(saved_directory):
    script = (
        "import sys; from UpperAirwaySegLib import compare; "
        "compare(sys.argv[1], sys.argv[1]); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, saved_directory], text=True)
    assert "torch" not in output.split()


def test_what_needs_the_scan_asks_for_it(result, saved_directory, tmp_path):
    loaded = load_result(saved_directory)
    assert not hasattr(loaded, "scan")
    for call in (lambda: loaded.save(tmp_path, title="New"), lambda: loaded.scan):
        with pytest.raises(InputError) as caught:
            call()
        assert caught.value.parameter == Parameter.SCAN
    assert not list(tmp_path.iterdir())

    assert load_result(saved_directory, result.scan).scan is result.scan
    with pytest.raises(InputError, match="grid"):
        load_result(saved_directory, replace(result.scan, ijk_to_ras=np.eye(4)))


def test_labels_that_were_edited_after_measuring_are_rejected(result, copied_directory):
    labels = result.labels
    labels[14:20] = 0
    write_label_nifti(copied_directory / "labels.nii.gz", labels, result.segmentation.grid)
    with pytest.raises(ResultError, match="changed after they were measured"):
        load_result(copied_directory)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("measurements.json", None),
        ("measurements.json", "[1]"),
        ("measurements.json", '{"format": 2, "mode": "static"'),
        ("measurements.json", '{"format": 2, "mode": "static"}'),
        ("segmentation.seg.nrrd", None),
        ("segmentation.seg.nrrd", "NRRD0004"),
    ],
)
def test_a_missing_or_damaged_file_is_named(copied_directory, name, content):
    (copied_directory / name).unlink()
    if content is not None:
        (copied_directory / name).write_text(content)
    with pytest.raises(InputError, match=name):
        load_result(copied_directory)


@pytest.mark.parametrize(
    ("key", "value", "expected_text"),
    [
        ("format", 99, "Update"),
        ("soft_tissue_volume_ml", "12", "damaged"),
        ("soft_tissue_volume_ml", float("nan"), "damaged"),
        ("provenance", None, "damaged"),
    ],
)
def test_unusable_measurements_are_rejected(result, copied_directory, key, value, expected_text):
    text = json.dumps(result.measurements | {key: value})
    (copied_directory / "measurements.json").write_text(text)
    with pytest.raises(InputError, match=expected_text):
        load_result(copied_directory)


def test_a_damaged_midline_image_leaves_the_outlines(copied_directory):
    (copied_directory / "midline.png").write_bytes(b"\x89PNG")
    loaded = load_result(copied_directory)
    assert loaded.get_midline_image() is None
    assert np.asarray(loaded.thumbnail()).any()


@pytest.mark.parametrize("is_stack", [False, True])
def test_a_series_opens_whole(tmp_path, is_stack):
    result = make_tube_result(Mode.SAGITTAL_CINE, [0, 1, 0], [0, 0.5, 1.25])
    if is_stack:
        stack = Series.from_stack(np.concatenate(result.series.frames, axis=2), np.eye(4), 0)
        result = replace(result, series=replace(stack, times_s=result.series.times_s))
    result.save(tmp_path / "first")
    loaded = load_result(tmp_path / "first")

    assert isinstance(loaded, SeriesResult)
    assert loaded.measurements == result.measurements
    assert all(map(lambda first, second: first.equals(second), loaded.masks, result.masks))
    assert np.array_equal(loaded.labels, result.labels)
    assert repr(loaded).startswith("<SavedSeriesResult: sagittal-cine")
    assert ParsedPage(loaded._repr_html_()).find_elements("img")
    loaded.save(tmp_path / "second")
    assert read_files(tmp_path / "second") == read_files(tmp_path / "first")
    assert load_result(tmp_path / "first", result.series).series.times_s.tolist() == [0, 0.5, 1.25]


def test_a_result_has_a_short_repr_a_view_and_records(result):
    assert len(repr(result)) < 80
    assert "\u2265 69.4" in ParsedPage(result._repr_html_()).texts
    records = {record["measure"]: record for record in result.to_records()}
    assert records["custom_lingual_tonsil_volume_ml"]["value"] == 0.216
    assert records["soft_tissue_volume_ml"]["quality"] == "lower_bound"
