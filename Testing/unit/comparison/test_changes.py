from copy import deepcopy
from dataclasses import replace

import pytest

from support.reports import make_tube_result
from support.visits import make_visit
from UpperAirwaySegLib.comparison.changes import CHANGE_COLUMNS, compare_measurements
from UpperAirwaySegLib.comparison.repeatability import has_relative_change, read_limits_percent
from UpperAirwaySegLib.core.acquisition import Acquisition
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.head_pose import PoseSource

SPIN_ECHO = Acquisition(repetition_time_ms=500, echo_time_ms=12, is_gradient_echo=False)
WAIST_KEY = "retropalatal_min_axial_area_mm2"


@pytest.fixture(scope="module")
def before():
    return make_visit(acquisition=SPIN_ECHO).measurements


def get_changes(before, after, **rows):
    return {change.key: change for change in compare_measurements(before, after, **rows)}


def set_tongue_volume(measurements, volume_ml):
    measurements = deepcopy(measurements)
    measurements["structures"]["tongue"]["volume_ml"] = volume_ml
    return measurements


def test_a_wider_waist_is_a_change_and_another_pose_is_not(before):
    after = make_visit(waist_voxels=8, rotation_deg=(10, 4, -6), origin_ras=(5, 30, -20))
    changes = get_changes(before, after.measurements)

    record = changes[WAIST_KEY].to_record()
    assert list(record) == list(CHANGE_COLUMNS)
    assert (record["before"], record["after"]) == pytest.approx((67.5, 90), rel=0.02)
    assert record["change"] == pytest.approx(22.5, abs=1)
    assert record["percent_change"] == pytest.approx(33.3, abs=2)
    assert changes["retroglossal_min_axial_area_mm2"].exceeds_limit is False
    assert changes["tongue_fat_v2"].change == pytest.approx(0, abs=0.002)
    pitch = changes["head_pitch_deg"]
    assert (pitch.change, pitch.percent_change, pitch.exceeds_limit) == (10, None, None)
    assert not [key for key in changes if key.endswith("_level_mm") or key == "confidence"]


@pytest.mark.parametrize(("factor", "expected"), [(0.99, False), (1.01, True), (-1.01, True)])
def test_the_limit_is_in_the_measures_unit(before, factor, expected):
    limit_ml = read_limits_percent()["tongue_volume_ml"]  # of 100 mL
    after = set_tongue_volume(before, 100 + factor * limit_ml)
    change = get_changes(set_tongue_volume(before, 100.0), after)["tongue_volume_ml"]
    assert change.repeatability_limit == pytest.approx(limit_ml)
    assert change.exceeds_limit is expected


def test_a_change_from_zero_has_no_percentage_and_exceeds_the_limit(before):
    change = get_changes(set_tongue_volume(before, 0.0), before)["tongue_volume_ml"]
    assert (change.change, change.percent_change, change.exceeds_limit) == (27, None, True)


def test_each_stored_limit_is_positive_and_names_a_measure(before):
    keys = {key for key in get_changes(before, before) if has_relative_change(key)}
    assert read_limits_percent().keys() <= keys
    assert min(read_limits_percent().values()) > 0


@pytest.mark.parametrize(
    ("code", "quality"), [(FlagCode.TRUNCATED, "lower_bound"), (FlagCode.METAL, "suspect")]
)
def test_a_value_that_is_not_valid_is_absent(before, code, quality):
    after = deepcopy(before)
    after["flags"].append(Flag(code, "A fault.", "tongue").to_dict())
    record = get_changes(before, after)["tongue_volume_ml"].to_record()
    assert record["before"] == 27
    assert record["after_quality"] == quality
    assert code in record["reason"]
    empty_columns = ("after", "change", "percent_change", "repeatability_limit", "exceeds_limit")
    assert [record[column] for column in empty_columns] == [None] * 5


def test_the_callers_rows_replace_the_stored_ones(before):
    rows = [replace(row, flag_codes=("edited_elsewhere",)) for row in make_visit().get_rows()]
    assert {c.change for c in compare_measurements(before, before, after_rows=rows)} == {None}


@pytest.mark.parametrize(
    ("options", "expected_reason"),
    [
        ({"acquisition": replace(SPIN_ECHO, repetition_time_ms=650)}, "repetition time"),
        ({"acquisition": replace(SPIN_ECHO, inversion_time_ms=900)}, "inversion time"),
        ({"acquisition": replace(SPIN_ECHO, is_gradient_echo=True, echo_time_ms=None)}, "type"),
        ({"fat_intensity": 220}, "contrast"),
    ],
)
def test_tongue_fat_has_no_change_across_protocols(before, options, expected_reason):
    changes = get_changes(before, make_visit(**options).measurements)
    for key in ("tongue_fat_v2", "tongue_fat_estimated_fraction", "tongue_fat_volume_ml"):
        assert changes[key].change is None
        assert expected_reason in changes[key].reason
    assert changes["tongue_volume_ml"].change == 0


def test_tongue_fat_needs_one_voxel_size_and_v2_needs_one_threshold(before):
    after = deepcopy(before)
    after["provenance"]["settings"]["fat_threshold"] = 0.1  # the default
    assert get_changes(before, after)["tongue_fat_v2"].change == 0
    after["provenance"]["settings"]["fat_threshold"] = 0.4
    changes = get_changes(before, after)
    assert "thresholds" in changes["tongue_fat_v2"].reason
    assert changes["tongue_fat_estimated_fraction"].change == 0
    after["provenance"]["protocol"]["spacing_mm"][2] = 4.0
    assert "voxel size" in get_changes(before, after)["tongue_fat_estimated_fraction"].reason


def test_dixon_fat_follows_the_protocol_of_the_dixon_images(before):
    first = deepcopy(before)
    first["dixon"] = {"tongue_fat_fraction": 0.25}
    first["provenance"]["dixon_protocol"] = {"spacing_mm": [2, 2, 2], "acquisition": {}}
    second = deepcopy(first)
    second["provenance"]["protocol"]["spacing_mm"][2] = 4.0
    assert get_changes(first, second)["dixon_tongue_fat_fraction"].change == 0
    second["provenance"]["dixon_protocol"]["spacing_mm"][2] = 4.0
    assert get_changes(first, second)["dixon_tongue_fat_fraction"].change is None


@pytest.mark.parametrize("options", [{"planes": "scanner"}, {"pose_source": PoseSource.SCANNER}])
def test_other_planes_leave_only_the_uncut_structures(before, options):
    changes = get_changes(before, make_visit(**options).measurements)
    for key in (WAIST_KEY, "retropalatal_airway_volume_ml", "retropalatal_walls_volume_ml"):
        assert changes[key].change is None
        assert "planes" in changes[key].reason
    assert changes["tongue_volume_ml"].change == 0


def test_angles_from_other_landmarks_have_no_change(before):
    after = deepcopy(before)
    after["head_pose"] |= {"source": PoseSource.PHARYNX, "pitch_deg": 8.0}
    changes = get_changes(before, after)
    assert changes["head_pitch_deg"].change is None
    assert "other landmarks" in changes["head_pitch_deg"].reason
    assert changes[WAIST_KEY].change == 0


def test_a_custom_structure_needs_both_visits_and_has_no_limit(before):
    visit = make_visit(custom_name="Adenoid").measurements
    change = get_changes(visit, visit)["custom_adenoid_volume_ml"]
    assert (change.before, change.change, change.exceeds_limit) == (0.216, 0, None)
    assert get_changes(before, visit)["custom_adenoid_volume_ml"].reason == "not measured before"


def test_series_compare_their_closures_only_over_equal_durations(before):
    def measure_cine(is_closed):
        times_s = [0.5 * index for index in range(len(is_closed))]
        return make_tube_result(Mode.SAGITTAL_CINE, is_closed, times_s).measurements

    first = measure_cine([0, 1, 0, 1])
    changes = get_changes(first, measure_cine([0, 0, 0, 0]))
    assert changes["retropalatal_gap_closures"].change == -2
    assert changes["retropalatal_gap_mean_mm"].change == pytest.approx(5, abs=0.3)
    assert {change.repeatability_limit for change in changes.values()} == {None}

    changes = get_changes(first, measure_cine([0, 1, 0, 1, 0, 1]))
    assert "duration" in changes["retropalatal_gap_closures"].reason
    assert changes["retropalatal_gap_mean_mm"].change == pytest.approx(0, abs=0.01)
    assert all("modes" in change.reason for change in compare_measurements(first, before))


def test_axial_cines_must_cross_the_same_part():
    first = make_tube_result(Mode.AXIAL_CINE, [0, 0]).measurements
    second = deepcopy(first)
    assert 0 in {change.change for change in compare_measurements(first, second)}
    first["slices"][0]["position_mm"] = 10.0
    for update in ({"position_mm": 18.0}, {"position_mm": 10.0, "part": "retroglossal"}):
        second["slices"][0].update(update)
        assert {change.change for change in compare_measurements(first, second)} == {None}
