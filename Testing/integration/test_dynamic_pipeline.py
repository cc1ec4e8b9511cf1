"""The dynamic modes from image to result, with the shipped networks."""

import json
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from support.cli import run_cli
from support.series import get_structure_center_ras, make_series, write_series
from UpperAirwaySegLib import InputError, Levels, Scan, Series, measure, read_scan, segment
from UpperAirwaySegLib.errors import AmbiguousModeError, ModelError
from UpperAirwaySegLib.io.writers import write_scan

CALIBER_CURVES = {
    "sagittal-cine": "retropalatal_gap_mm",
    "axial-cine": "area_mm2",
    "dynamic-3d": "retropalatal_min_area_mm2",
}
for_each_mode = pytest.mark.parametrize("mode", CALIBER_CURVES)


@pytest.fixture(scope="module")
def get_series():
    """Returns a copy of the default series of a mode."""
    make_once = cache(make_series)
    return lambda mode: deepcopy(make_once(mode))


@pytest.fixture(scope="module")
def get_result(get_series):
    """Returns a copy of that series' result."""
    segment_once = cache(lambda mode: segment(get_series(mode)))
    return lambda mode: deepcopy(segment_once(mode))


def get_flag_codes(result):
    return [flag["code"] for flag in result.measurements["flags"]]


def get_curve(result, key):
    return [frame[key] for frame in result.measurements["frames"]]


@for_each_mode
def test_the_mode_is_detected_and_every_closure_is_found(get_result, mode):
    result = get_result(mode)
    assert result.measurements["mode"] == mode
    curves = result.measurements["curves"]
    closures = curves[CALIBER_CURVES[mode]]["closures"]
    assert [(c["start_s"], c["duration_s"]) for c in closures] == [(0.5, 0.25), (1.0, 0.5)]
    open_caliber, narrowed_caliber, *_ = get_curve(result, CALIBER_CURVES[mode])
    assert 0.25 < narrowed_caliber / open_caliber < 0.85
    for key in curves:
        if key.startswith("retroglossal"):
            assert curves[key]["closures"] == []


@for_each_mode
def test_voxel_order_and_intensity_scale_do_not_matter(get_series, get_result, mode):
    series = get_series(mode)
    reordered = [series.grid.reorder(f, (2, 0, 1), (True, False, True)) for f in series.frames]
    frames = np.stack([frame * 0.01 for frame, _ in reordered])
    result = segment(Series(frames, reordered[0][1].ijk_to_ras))
    expected = get_curve(get_result(mode), CALIBER_CURVES[mode])
    assert get_curve(result, CALIBER_CURVES[mode]) == pytest.approx(expected, rel=0.03)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_outlier_does_not_darken_its_frame():
    cine = make_series("sagittal-cine", (0, 0, 0), pixel_count=80, pixel_mm=2.2)
    frames = cine.frames * 1e-40
    frames[1, 0, 9, 9:12] = 1e9, np.nan, np.inf
    areas_mm2 = get_curve(segment(Series(frames, cine.ijk_to_ras)), "area_mm2")
    assert areas_mm2 == pytest.approx(get_curve(segment(cine), "area_mm2"), rel=0.02)


@pytest.mark.parametrize("mode", ["sagittal-cine", "axial-cine"])
def test_a_cine_saved_as_a_stack_needs_its_mode_and_keeps_its_grid(
    get_series, get_result, mode, tmp_path, capsys
):
    series, stack_path, output = get_series(mode), tmp_path / "stack.nii.gz", tmp_path / "out"
    write_scan(Scan(series.frames[:, 0], series.ijk_to_ras), stack_path)
    assert run_cli("segment", stack_path, "-o", output) == 2
    assert "--mode" in capsys.readouterr().err
    assert run_cli("segment", stack_path, "-o", output, "--mode", mode, "--frame-time", 0.25) == 0
    with pytest.raises(AmbiguousModeError):
        measure(read_scan(stack_path), output / "labels.nii.gz")
    labels = read_scan(output / "labels.nii.gz")
    assert labels.grid.matches(read_scan(stack_path).grid)
    assert np.array_equal(labels.voxels, get_result(mode).labels[:, 0])
    measurements = json.loads((output / "measurements.json").read_text())
    assert measurements["curves"] == get_result(mode).measurements["curves"]


def test_a_single_slice_is_a_cine_of_one_frame(get_series, get_result):
    series = get_series("sagittal-cine")
    result = segment(Scan(series.frames[0], series.ijk_to_ras))
    assert result.labels.shape == series.grid.shape
    expected = get_curve(get_result("sagittal-cine"), "area_mm2")[:1]
    assert get_curve(result, "area_mm2") == pytest.approx(expected, rel=0.08)


def test_a_multi_slice_axial_cine_gives_a_curve_for_each_slice():
    result = segment(make_series("axial-cine", (0, 1, 0), slice_count=2))
    regions = [entry["part"] for entry in result.measurements["slices"]]
    assert regions == ["retropalatal", "retroglossal"]
    assert [area == 0 for area in get_curve(result, "slice_0_area_mm2")] == [False, True, False]
    assert min(get_curve(result, "slice_1_area_mm2")) > 40


def test_a_multi_slice_sagittal_cine_is_measured_near_the_midline():
    result = segment(make_series("sagittal-cine", (0, 1), slice_count=5))
    (slice_index,) = np.flatnonzero(result.labels.any(axis=(0, 2, 3)))
    assert slice_index in (1, 2, 3)
    assert "one_slice_used" in get_flag_codes(result)


def test_the_users_levels_cut_every_frame(get_series):
    series = get_series("sagittal-cine")
    inferior_mm = get_structure_center_ras("retroglossal_airway")[2]
    result = segment(series, Levels(inferior=inferior_mm))
    assert result.measurements["levels_mm"]["inferior"] == pytest.approx(inferior_mm, abs=0.01)
    for frame in result.labels:
        assert 0 <= series.grid.get_points_ras(frame)[:, 2].min() - inferior_mm + 0.01 < 1.6


@for_each_mode
def test_a_blank_frame_is_not_a_closure(get_series, mode):
    series = get_series(mode)
    frames = series.frames[[0, 0, 1]]
    frames[1] = 0
    result = segment(Series(frames, series.ijk_to_ras))
    assert get_curve(result, CALIBER_CURVES[mode])[1] is None
    assert result.measurements["curves"][CALIBER_CURVES[mode]]["closures"] == []


@for_each_mode
def test_head_motion_is_flagged(get_series, get_result, mode):
    series = get_series(mode)
    frames = [series.frames[0], np.roll(series.frames[0], 7, axis=1), series.frames[0]]
    assert "head_moved" in get_flag_codes(segment(Series(frames, series.ijk_to_ras)))
    assert "head_moved" not in get_flag_codes(get_result(mode))


def test_a_header_that_rotates_or_mirrors_a_cine_is_rejected(get_series):
    cine = get_series("sagittal-cine")
    for frames, ijk_to_ras in (
        (cine.frames[..., ::-1], cine.ijk_to_ras),
        (cine.frames[..., ::-1, :], cine.ijk_to_ras),
        (cine.frames, np.diag([1.5, 1.5, 5, 1])),
    ):
        with pytest.raises(InputError, match="orientation"):
            segment(Series(frames, ijk_to_ras))


@for_each_mode
def test_a_header_that_swaps_anterior_and_posterior_is_rejected(get_series, mode):
    series = get_series(mode)
    with pytest.raises(InputError, match="orientation"):
        segment(replace(series, ijk_to_ras=np.diag([1, -1, 1, 1]) @ series.ijk_to_ras))


def test_unannotated_frames_are_not_closures(get_series, get_result, tmp_path):
    series, expected = get_series("sagittal-cine"), get_result("sagittal-cine")
    labels = expected.labels
    labels[1:] = 0
    reordered = [series.grid.to_ras_order(frame) for frame in labels]
    frames = [frame for frame, _ in reordered]
    write_series(Series(frames, reordered[0][1].ijk_to_ras, series.times_s), tmp_path / "l.nii")
    result = measure(series, tmp_path / "l.nii", label_map="standard")
    assert get_curve(result, "area_mm2") == [get_curve(expected, "area_mm2")[0], *[None] * 7]


def test_measuring_a_series_uses_the_requested_model(get_result, tmp_path):
    result = get_result("sagittal-cine")
    result.save(tmp_path)
    with pytest.raises(ModelError, match="absent"):
        measure(result.series, tmp_path / "labels.nii.gz", model=tmp_path / "absent")


@for_each_mode
def test_noise_is_rejected(get_series, mode):
    grid = get_series(mode).grid
    noise = np.random.default_rng(0).random((3, *grid.shape))
    with pytest.raises(InputError, match="No upper airway"):
        segment(Series(noise, grid.ijk_to_ras))


@for_each_mode
def test_the_cli_and_measure_agree_with_segment(get_series, get_result, mode, tmp_path):
    series, expected = get_series(mode), get_result(mode)
    series_path, output = tmp_path / "series.nii.gz", tmp_path / "out"
    write_series(series, series_path)
    options = ["--range", "asleep=2-5", "--exclude", "7", "--movie", "overlay"]
    assert run_cli("segment", series_path, "-o", output, *options) == 0
    label_path = output / "labels.nii.gz"
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(label_path)), expected.labels)
    with Image.open(output / "movie.gif") as movie:
        assert movie.n_frames == 8
    measurements = json.loads((output / "measurements.json").read_text())
    assert measurements["ranges"]["asleep"]["frames"] == "2-5"
    assert measurements["excluded_frames"] == "7"
    remeasured = measure(read_scan(series_path), label_path, exclude="7").measurements
    assert remeasured["frames"] == measurements["frames"]
    assert remeasured["curves"] == measurements["curves"]
    with pytest.raises(InputError, match="frames"):
        measure(replace(series, frames=series.frames[:3], times_s=None), label_path)
