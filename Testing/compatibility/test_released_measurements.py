"""Released measurements.json files are migrated to the current format."""

import json

import pytest

from UpperAirwaySegLib import InputError, measure
from UpperAirwaySegLib.measurement.migration import migrate_measurements
from UpperAirwaySegLib.measurement.quality import Quality
from UpperAirwaySegLib.measurement.schema import MEASUREMENTS_FORMAT
from UpperAirwaySegLib.measurement.tables import format_summary, get_rows

from .helpers import assert_values_preserved, read_csv_rows, read_measurements

SERIES_MODES = ("sagittal-cine", "axial-cine", "dynamic-3d")


@pytest.fixture
def static_data(released_directory):
    return read_measurements(released_directory / "results" / "static")


@pytest.mark.parametrize("mode", ["static", *SERIES_MODES])
def test_migration_keeps_its_input_and_the_stored_values_and_is_idempotent(
    released_directory, mode
):
    directory = released_directory / "results" / mode
    data = read_measurements(directory)
    migrated = migrate_measurements(data)
    assert data == read_measurements(directory)
    assert (data["format"], migrated["format"]) == (1, MEASUREMENTS_FORMAT)
    assert migrate_measurements(json.loads(json.dumps(migrated))) == migrated
    assert_values_preserved(migrated, data, ("format", "flags", "tongue_fat"))
    assert_values_preserved(migrated["flags"][: len(data["flags"])], data["flags"], ())
    assert migrated["quality"].keys() == {row.key for row in get_rows(migrated)}
    for flag in migrated["flags"]:
        assert flag["message"] in format_summary(migrated)


def test_format_1_tongue_fat_is_kept_but_is_never_a_row(static_data):
    migrated = migrate_measurements(static_data)
    assert static_data["tongue_fat"]["v2"] > 0
    assert migrated["tongue_fat_format_1"] == static_data["tongue_fat"]
    fat_rows = [row for row in get_rows(migrated) if row.key.startswith("tongue_fat")]
    assert "tongue_fat_v2" in [row.key for row in fat_rows]
    assert {(row.value, row.quality) for row in fat_rows} == {(None, Quality.NOT_MEASURED)}


def test_format_1_static_rows_keep_their_values_but_are_suspect(released_directory, static_data):
    rows = {row.key: row for row in get_rows(migrate_measurements(static_data))}
    for stored_row in read_csv_rows(released_directory / "results/static/measurements.csv"):
        key = stored_row["measure"]
        if not key.startswith("tongue_fat"):
            assert rows[key].value == float(stored_row["value"]), key
        if key.endswith(("_volume_ml", "_area_mm2", "_length_mm")):
            assert rows[key].quality in (Quality.SUSPECT, Quality.NOT_MEASURED), key


def test_migrated_static_result_has_the_rows_of_a_new_one(released_directory, static_data):
    result = measure(
        released_directory / "inputs/head.nii.gz",
        released_directory / "results/static/labels.nii.gz",
    )
    expected_keys = [row.key for row in get_rows(result.measurements)]
    assert [row.key for row in get_rows(migrate_measurements(static_data))] == expected_keys


def test_format_1_level_at_the_edge_of_the_scan_has_no_height(static_data):
    flag = {"code": "level_out_of_view", "structure": None, "message": "", "level": "superior"}
    levels_mm = migrate_measurements(static_data | {"flags": [flag]})["levels_mm"]
    assert (levels_mm["superior"], levels_mm["inferior"]) == (None, -120)


def test_newer_format_is_rejected(static_data):
    with pytest.raises(InputError, match=f"format {MEASUREMENTS_FORMAT + 1}"):
        migrate_measurements(static_data | {"format": MEASUREMENTS_FORMAT + 1})
