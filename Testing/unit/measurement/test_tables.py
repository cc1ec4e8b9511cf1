"""The rows and the summary of measurements."""

import pytest

from support.measuring import (
    make_sagittal_frame,
    make_sagittal_prediction,
    measure_frames,
    measure_phantom,
)
from support.phantoms import LABEL_VALUES, make_block_phantom
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.measurement.rows import Row
from UpperAirwaySegLib.measurement.tables import format_summary, get_rows


def test_all_static_measurements_have_the_same_unique_row_keys():
    scan, labels = make_block_phantom()
    complete = measure_phantom(scan, labels)
    tongue_only = measure_phantom(scan, labels * (labels == LABEL_VALUES["tongue"]))

    expected_keys = [row.key for row in get_rows(complete)]
    assert len(set(expected_keys)) == len(expected_keys)
    assert [row.key for row in get_rows(tongue_only)] == expected_keys


def test_each_tongue_row_has_only_its_own_flags():
    measurements = measure_phantom(*make_block_phantom())
    codes = (FlagCode.TRUNCATED, FlagCode.NO_FAT_CONTRAST, FlagCode.NO_DIXON_FAT)
    flags = [Flag(code, "", "tongue").to_dict() for code in codes]
    flags_by_key = {row.key: row.flags_text for row in get_rows(measurements | {"flags": flags})}
    assert flags_by_key["tongue_volume_ml"] == "truncated"
    assert flags_by_key["tongue_fat_v2"] == "truncated no_fat_contrast"
    assert flags_by_key["dixon_tongue_fat_fraction"] == "truncated no_dixon_fat"
    assert flags_by_key["soft_tissue_volume_ml"] == "incomplete"


def test_dynamic_rows_cover_each_curve_and_range():
    frames = [make_sagittal_frame(gap_mm, 9) for gap_mm in (4, 0, 0)]
    prediction = make_sagittal_prediction(*frames).apply_levels(Levels(inferior=45))
    measurements = measure_frames(prediction, ranges={"awake": [0]})
    rows = {row.key: row for row in get_rows(measurements)}
    assert rows["retropalatal_gap_closures"].value == 1
    assert rows["retropalatal_gap_closed_s"].value == 1.0
    assert rows["range_awake_retropalatal_gap_mean_mm"].value == 4
    assert rows["retropalatal_gap_min_mm"].flag_codes == ()
    assert rows["retroglossal_gap_min_mm"].flag_codes == ("truncated",)

    lines = format_summary(measurements).splitlines()
    assert lines[0] == "sagittal-cine, 3 frames"
    assert lines[1 + len(rows) :] == [f"Note: {flag['message']}" for flag in measurements["flags"]]


@pytest.mark.parametrize(
    ("value", "unit", "expected"),
    [
        (None, "mL", "not measured"),
        (3, "", "3"),
        (0.25, "", "0.250"),
        (1.5, "s", "1.50"),
        (2.0, "mm", "2.0"),
    ],
)
def test_value_precision_depends_on_the_unit(value, unit, expected):
    assert Row(key="key", title="Title", value=value, unit=unit).value_text == expected
