"""The stability and the qualities of the static measurements, on public scans."""

import numpy as np
import pytest

from support.phantoms import make_affine
from UpperAirwaySegLib import Scan, read_scan, segment
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.measurement.quality import Quality
from UpperAirwaySegLib.measurement.tables import get_rows

PITCH_DEG = 12
POSE_INVARIANT_KEYS = (
    "nasopharynx_volume_ml",
    "retropalatal_airway_volume_ml",
    "retroglossal_airway_volume_ml",
    "airway_length_mm",
    "airway_min_area_mm2",
    "airway_min_axial_area_mm2",
    "retropalatal_min_area_mm2",
    "retroglossal_min_area_mm2",
)
AIRWAY_KEY_PREFIXES = (
    "airway_",
    "nasal_cavity_",
    "nasopharynx_",
    "retropalatal_",
    "retroglossal_",
    "laryngeal_airway_",
)


def get_rows_by_key(result):
    return {row.key: row for row in get_rows(result.measurements)}


def get_valid_values(rows):
    return {key: row.value for key, row in rows.items() if row.quality == Quality.VALID}


@pytest.fixture(scope="module")
def intact_scan(public_scans_directory):
    return read_scan(public_scans_directory / "static" / "xa30-t1-6.nii.gz").to_ras_order()


@pytest.fixture(scope="module")
def intact_rows(intact_scan):
    return get_rows_by_key(segment(intact_scan))


def test_pitched_header_changes_the_airway_by_under_six_percent(intact_scan, intact_rows):
    pitched_affine = make_affine(rotation_deg=(PITCH_DEG, 0, 0)) @ intact_scan.ijk_to_ras
    rows = get_rows_by_key(segment(Scan(intact_scan.voxels, pitched_affine)))
    expected_pitch_deg = intact_rows["head_pitch_deg"].value + PITCH_DEG
    assert rows["head_pitch_deg"].value == pytest.approx(expected_pitch_deg, abs=2)
    expected = {key: intact_rows[key].value for key in POSE_INVARIANT_KEYS}
    assert None not in expected.values()
    assert {key: rows[key].value for key in expected} == pytest.approx(expected, rel=0.06)


def test_crop_through_the_pharynx_equals_its_padded_copy_and_has_no_valid_minimum(
    intact_scan, intact_rows
):
    assert intact_rows["airway_min_area_mm2"].quality == Quality.VALID
    levels_mm = [intact_rows[f"{name}_level_mm"].value for name in ("hard_palate", "palate_tip")]
    minimum_ras = intact_rows["retropalatal_min_area_mm2"].point_ras
    cut_ras = (*minimum_ras[:2], np.average(levels_mm, weights=(1, 3)))
    first_slice = round(transform_points(intact_scan.grid.ras_to_ijk, cut_ras)[2])
    cropped_affine = intact_scan.ijk_to_ras @ make_affine(origin_ras=(0, 0, first_slice))
    cropped_voxels = intact_scan.voxels[first_slice:]
    padded_voxels = np.pad(cropped_voxels, [(first_slice, 0), (0, 0), (0, 0)])

    cropped_rows = get_rows_by_key(segment(Scan(cropped_voxels, cropped_affine)))
    padded_rows = get_rows_by_key(segment(Scan(padded_voxels, intact_scan.ijk_to_ras)))
    expected_qualities = {key: row.quality for key, row in cropped_rows.items()}
    assert {key: row.quality for key, row in padded_rows.items()} == expected_qualities
    valid_values = get_valid_values(cropped_rows)
    assert get_valid_values(padded_rows) == pytest.approx(valid_values, rel=0.02)
    assert not [key for key in valid_values if "_min_" in key and "nasopharynx" not in key]


def test_t2_star_neck_slab_has_no_valid_airway_measurement(public_scans_directory):
    result = segment(public_scans_directory / "static" / "spinegeneric-unf02-t2star.nii.gz")
    valid_values = get_valid_values(get_rows_by_key(result))
    assert not [key for key in valid_values if key.startswith(AIRWAY_KEY_PREFIXES)]
