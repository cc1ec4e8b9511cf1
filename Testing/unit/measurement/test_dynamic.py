"""A series' curves, statistics and flags, on masks with known answers."""

import json
from dataclasses import replace

import numpy as np
import pytest

from support.measuring import (
    AXIAL_GRID,
    SAGITTAL_GRID,
    VOLUME_GRID,
    get_flag_set,
    make_dynamic_prediction,
    make_noise_series,
    make_sagittal_frame,
    make_sagittal_prediction,
    make_volume_frame,
    measure_curve,
    measure_frames,
)
from support.pharynx_frames import Pharynx, make_pharynx_prediction
from UpperAirwaySegLib.core.anatomy import AirwayRegion
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.frame_detail import FractionMap, FrameDetail
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.errors import LabelsError, LevelsError
from UpperAirwaySegLib.measurement.dynamic import measure_dynamic
from UpperAirwaySegLib.measurement.finding import describe_finding
from UpperAirwaySegLib.measurement.tables import format_summary, get_rows

DYNAMIC_MODES = (Mode.SAGITTAL_CINE, Mode.AXIAL_CINE, Mode.DYNAMIC_3D)


def make_two_frame_prediction(mode, **metadata):
    """Return a prediction whose retropalatal region is open in frame 0 and closed in frame 1."""
    if mode == Mode.SAGITTAL_CINE:
        frames, grid = [make_sagittal_frame(4, 9), make_sagittal_frame(0, 9)], SAGITTAL_GRID
    elif mode == Mode.DYNAMIC_3D:
        frames, grid = [make_volume_frame(4), make_volume_frame(0)], VOLUME_GRID
    else:
        frames, grid = np.zeros((2, *AXIAL_GRID.shape), bool), AXIAL_GRID
        frames[:, 0, 5:10, 5:9] = frames[0, 1, 5:7, 5:8] = True
        metadata["slice_regions"] = (AirwayRegion.RETROGLOSSAL, AirwayRegion.RETROPALATAL, None)
    return make_dynamic_prediction(mode, frames, grid, **metadata)


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
def test_measurements_hold_only_json_types(mode):
    prediction = make_two_frame_prediction(mode, drift_mm=9.0)
    if mode != Mode.AXIAL_CINE:
        prediction = prediction.apply_levels(Levels(inferior=-30))
    measurements = measure_frames(prediction, ranges={"asleep": [1]})
    assert repr(json.loads(json.dumps(measurements, allow_nan=False))) == repr(measurements)
    assert ("slices" in measurements) == (mode == Mode.AXIAL_CINE)


def test_region_that_a_level_shortens_is_flagged_or_unknown():
    prediction = make_pharynx_prediction([Pharynx()])

    def get_flags_at(levels):
        return get_flag_set(measure_frames(prediction.apply_levels(levels)))

    assert get_flags_at(Levels()) == set()
    assert get_flags_at(Levels(inferior=45)) == {
        ("truncated", "retroglossal_airway"),
        ("outside_levels", "epiglottic_gap_mm"),
    }
    assert ("outside_levels", "retropalatal_airway") in get_flags_at(Levels(superior=50))
    assert ("truncated", "area_mm2") in get_flags_at(Levels(inferior=-30))
    assert ("outside_levels", "area_mm2") in get_flags_at(Levels(500, 450, 400))
    assert measure_curve(prediction.apply_levels(Levels(500, 450, 400)), "area_mm2") == [None]


def test_region_out_of_view_is_unknown_and_not_closed():
    box = (slice(58, 100), slice(0, 40), slice(0, 1))
    frames = [make_sagittal_frame(4, 4)[box]]
    prediction = make_dynamic_prediction(Mode.SAGITTAL_CINE, frames, SAGITTAL_GRID.crop(box))
    measurements = measure_frames(prediction)
    assert measurements["frames"][0]["retroglossal_gap_mm"] is None
    assert measurements["curves"]["retroglossal_gap_mm"]["closures"] is None
    expected = {("out_of_view", "retroglossal_airway"), ("truncated", "retropalatal_airway")}
    assert expected <= get_flag_set(measurements)


def test_lumen_on_several_sagittal_slices_is_rejected():
    grid = Grid.create_axis_aligned((0, 0, 0), (2, 40, 100), 1.0)
    frames = [make_sagittal_frame(4, 4).repeat(2, axis=2)]
    with pytest.raises(LabelsError, match=r"sagittal slices \(2\)"):
        measure_frames(make_dynamic_prediction(Mode.SAGITTAL_CINE, frames, grid))


def test_each_axial_slice_has_a_curve_which_is_unknown_if_it_misses_the_airway():
    prediction = make_two_frame_prediction(Mode.AXIAL_CINE)
    assert measure_curve(prediction, "slice_0_area_mm2") == [60, 60]
    assert measure_curve(prediction, "slice_1_area_mm2") == [18, 0]
    assert measure_curve(prediction, "slice_2_area_mm2") == [None, None]
    with pytest.raises(LevelsError, match="axial cine"):
        prediction.apply_levels(Levels(hard_palate=3))


def test_axial_slice_in_which_the_networks_find_no_lumen_is_closed():
    prediction = replace(make_two_frame_prediction(Mode.AXIAL_CINE), masks=[None, None])
    assert measure_curve(prediction, "slice_1_area_mm2") == [0, 0]
    assert ("always_closed", "slice_1_area_mm2") in get_flag_set(measure_frames(prediction))


@pytest.mark.parametrize("mode", DYNAMIC_MODES)
@pytest.mark.parametrize("source", ["edited prediction", "edited labels", "empty labels"])
def test_erasing_every_frame_gives_nulls(mode, source):
    prediction = make_two_frame_prediction(mode, is_user_supplied=source != "edited prediction")
    expected_keys = [row.key for row in get_rows(measure_frames(prediction, ranges={"a": [0]}))]
    if source != "edited prediction":  # the proposed levels trim nothing off the user's labels
        prediction = replace(prediction, trimmed=[None, None])
    if source == "empty labels":
        prediction = replace(prediction, masks=[None, None])
    else:
        prediction = prediction.apply_edit([None, None])

    measurements = measure_frames(prediction, ranges={"a": [0]})
    for frame in measurements["frames"]:
        assert {key for key, value in frame.items() if value is not None} == {
            "frame",
            "time_s",
            "excluded",
        }
    assert get_flag_set(measurements) == {("not_found", "airway")}
    rows = get_rows(measurements)
    assert [row.key for row in rows] == expected_keys
    assert {row.value for row in rows if not row.key.endswith("_level_mm")} == {None}
    assert format_summary(measurements).startswith(f"{mode}, 2 frames\n")


def test_blank_frame_is_unknown_unless_an_edit_has_labeled_it():
    frames = [make_sagittal_frame(4, 9), np.zeros(SAGITTAL_GRID.shape, bool)]
    prediction = make_dynamic_prediction(
        Mode.SAGITTAL_CINE, frames, SAGITTAL_GRID, blank_frames=(0, 1)
    )
    assert measure_curve(prediction, "retropalatal_gap_mm") == [4, None]
    assert ("blank_frames", None) in get_flag_set(measure_frames(prediction))


def test_statistics_respect_ranges_and_exclusions():
    frames = [make_sagittal_frame(gap_mm, 9) for gap_mm in (8, 4, 0, 6, 0, 0, 2, 0)]
    measurements = measure_frames(
        make_sagittal_prediction(*frames), ranges={"awake": range(2), "asleep": "2-7"}, exclude=[7]
    )
    statistics = measurements["curves"]["retropalatal_gap_mm"]
    assert statistics["mean"] == pytest.approx(20 / 7, abs=1e-4)
    contact = {"site": "retropalatal", "position_mm": 13, "length_mm": pytest.approx(5, abs=0.1)}
    assert statistics["closed_fraction"] == pytest.approx(3 / 7, abs=1e-4)
    assert statistics["closures"] == [
        {"start_frame": 2, "frames": 1, "start_s": 1.0, "duration_s": 0.5, **contact},
        {"start_frame": 4, "frames": 2, "start_s": 2.0, "duration_s": 1.0, **contact},
    ]
    assert measurements["ranges"]["awake"]["curves"]["retropalatal_gap_mm"] == {
        "mean": 6,
        "min": 4,
        "max": 8,
        "coefficient_of_variation": pytest.approx(np.sqrt(8) / 6, abs=1e-4),
        "collapsibility": 0.5,
        "median": 6,
        "robust_collapsibility": pytest.approx(3.2 / 7.6, abs=1e-4),
        "closures": [],
        "closed_fraction": 0,
        "unresolved_fraction": 0,
        "motion_class": "moving_open",
    }
    assert measurements["ranges"]["asleep"]["curves"]["retropalatal_gap_mm"]["mean"] == 1.6


def test_unknown_frame_times_give_null_times_and_durations():
    measurements = measure_frames(make_two_frame_prediction(Mode.SAGITTAL_CINE), frame_time_s=None)
    assert [frame["time_s"] for frame in measurements["frames"]] == [None, None]
    assert measurements["curves"]["retropalatal_gap_mm"]["closures"][0]["duration_s"] is None
    assert ("no_frame_times", None) in get_flag_set(measurements)


def test_acquisition_pause_is_not_part_of_a_closure():
    prediction = make_sagittal_prediction(*(make_sagittal_frame(gap, 9) for gap in (1, 1, 0, 1, 1)))
    series = replace(make_noise_series(prediction), times_s=np.array([0, 1, 2, 60, 61.0]))
    curves = measure_dynamic(series, prediction, MeasurementOptions())["curves"]
    assert curves["retropalatal_gap_mm"]["closures"][0]["duration_s"] == 1
    assert curves["retropalatal_gap_mm"]["closed_fraction"] == 0.2


def measure_palate(gaps_mm, options=None, **detail_fields):
    frames = [Pharynx(palate_gap_mm=gap_mm) for gap_mm in gaps_mm]
    return measure_frames(make_pharynx_prediction(frames, **detail_fields), **(options or {}))


def get_qualities(measurements, *keys):
    return [measurements["quality"][key]["quality"] for key in keys]


@pytest.mark.parametrize(
    ("gaps_mm", "motion_class", "robust_collapsibility"),
    [
        ([6, 5.4] * 10, "steadily_open", 0.1),
        ([6, 3] * 10, "moving_open", 0.5),
        ([6] * 19 + [0], "intermittently_closed", 0),
        ([6] + [0] * 19, "steadily_closed", None),
    ],
)
def test_motion_class_and_robust_collapsibility(gaps_mm, motion_class, robust_collapsibility):
    statistics = measure_palate(gaps_mm)["curves"]["retropalatal_gap_mm"]
    assert statistics["motion_class"] == motion_class
    assert statistics["robust_collapsibility"] == pytest.approx(robust_collapsibility, abs=0.01)


def test_much_unresolved_time_makes_the_time_closed_a_lower_bound():
    keys = [f"retropalatal_gap_{name}" for name in ("closed_fraction", "closures", "mean_mm")]
    assert get_qualities(measure_palate([0.8] + [6] * 11), *keys) == ["valid"] * 3
    measurements = measure_palate([0.8, 6])
    assert get_qualities(measurements, *keys) == ["lower_bound", "suspect", "valid"]
    assert get_flag_set(measurements) == {("unresolved", "retropalatal_gap_mm")}


def test_statistics_that_rest_on_uncertain_frames_are_suspect():
    gaps_mm, confidences = [0, 6, 6, 6, 6, 6], [0.3] + [0.9] * 5
    few = measure_palate(gaps_mm, confidence=confidences)
    assert (few["uncertain_frames"], few["frames"][0]["confidence"]) == ("0", 0.3)
    keys = ["retropalatal_gap_closures", "retropalatal_gap_median_mm", "retroglossal_gap_min_mm"]
    assert get_qualities(few, *keys) == ["suspect", "valid", "valid"]
    assert describe_finding(few).endswith("no valid calibre behind the soft palate.")

    confirmed = measure_palate([0, 0, 6, 6, 6, 6], confidence=confidences)
    assert get_qualities(confirmed, *keys) == ["valid"] * 3
    assert confirmed["curves"]["retropalatal_gap_mm"]["closures"][0]["frames"] == 2

    confidences = [0.3] * 3 + [0.9] * 3
    many = measure_palate(gaps_mm, confidence=confidences)
    assert many["curves"]["retropalatal_gap_mm"]["min"] == 0
    keys = ["area_mean_mm2", "retropalatal_gap_closures", "epiglottic_gap_min_mm"]
    assert get_qualities(many, *keys) == ["suspect"] * 3
    assert not measure_palate(gaps_mm, {"exclude": "0-2"}, confidence=confidences)["flags"]


def test_head_motion_is_flagged_unless_its_frames_are_excluded():
    shifts_ras = [(0, 0, 0), (0, 1, 0), (0, 8, 0)]
    measurements = measure_palate([6] * 3, head_shift_ras=shifts_ras)
    assert get_flag_set(measurements) == {("head_moved", "airway")}
    assert get_qualities(measurements, "epiglottic_gap_mean_mm") == ["suspect"]
    assert not measure_palate([6] * 3, {"exclude": "2"}, head_shift_ras=shifts_ras)["flags"]


def test_axial_areas_sum_the_air_fractions_and_closures_take_the_slice_position():
    prediction = make_two_frame_prediction(Mode.AXIAL_CINE, slice_positions_mm=(45.0, 15.0, None))
    fractions = np.zeros(AXIAL_GRID.shape)
    fractions[0, 5:10, 5:9], fractions[1, 5, 5] = 0.8, 0.1
    details = [FrameDetail(), FrameDetail(air_fraction=FractionMap.from_array(fractions))]
    measurements = measure_frames(replace(prediction, details=details))
    assert measurements["caliber_map"] == {
        "positions_mm": [15, 45],
        "calibers": [[18, 60], [0, 48]],
    }
    (closure,) = measurements["curves"]["slice_1_area_mm2"]["closures"]
    assert (closure["site"], closure["position_mm"], closure["length_mm"]) == (
        "retropalatal",
        15,
        None,
    )


@pytest.mark.parametrize(
    ("frames", "fields", "expected"),
    [
        (
            [
                Pharynx(palate_gap_mm=0),
                *[Pharynx(tongue_gap_mm=0)] * 2,
                Pharynx(palate_gap_mm=0),
                Pharynx(palate_gap_mm=0),
            ],
            {},
            "The airway closes behind the soft palate for 60% of the time (twice, 17 mm below "
            "the hard palate) and behind the tongue for 40% of the time (once, 41 mm below the "
            "hard palate).",
        ),
        (
            [Pharynx(), Pharynx(tongue_gap_mm=0.9)],
            {"epiglottis": [None, None]},
            "No closure is seen, and the airway is narrowest behind the tongue (0.9 mm, 40 mm "
            "below the hard palate); the pixels cannot rule out a closure behind the tongue; it "
            "has no valid calibre behind the epiglottis.",
        ),
        (
            [Pharynx(), Pharynx(tongue_gap_mm=0)],
            {"confidence": [0.2, 0.2]},
            "No finding is stated, because no site has a valid calibre.",
        ),
    ],
)
def test_the_finding_rests_on_valid_calibers(frames, fields, expected):
    assert describe_finding(measure_frames(make_pharynx_prediction(frames, **fields))) == expected


def test_reading_flags_come_last_and_no_frame_is_read():
    prediction = make_two_frame_prediction(Mode.SAGITTAL_CINE, selected_slice=0)
    frames = list(make_noise_series(prediction).frames)
    reading_flag = Flag(FlagCode.NO_ORIENTATION, "No orientation.")
    series = replace(make_noise_series(prediction), frames=frames, flags=(reading_flag,))
    frames[:] = [None, None]
    flags = measure_dynamic(series, prediction, MeasurementOptions())["flags"]
    assert [flag["code"] for flag in flags] == ["no_epiglottis", "one_slice_used", "no_orientation"]
