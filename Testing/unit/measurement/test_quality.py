"""The quality of each measurement, from the coverage, the levels and the artefacts."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from support.measuring import make_located_prediction, measure_phantom
from support.phantoms import LABEL_VALUES, make_affine, make_block_phantom, make_segmentation
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.core.provenance import Provenance, QualityEstimate
from UpperAirwaySegLib.measurement.quality import Quality, assess_quality
from UpperAirwaySegLib.measurement.static import measure_static
from UpperAirwaySegLib.measurement.tables import get_rows

PROPOSED_HEIGHTS_MM = {
    Boundary.SUPERIOR: 90.5,
    Boundary.HARD_PALATE: 59.5,
    Boundary.PALATE_TIP: 39.5,
    Boundary.EPIGLOTTIS_BASE: 19.5,
    Boundary.INFERIOR: 7.5,
    Boundary.LUMEN_END: 0,
}


def get_rows_by_key(measurements):
    return {row.key: row for row in get_rows(measurements)}


def measure_prediction(scan, prediction):
    field_of_view = FieldOfView.from_grid(scan.grid)
    return get_rows_by_key(measure_static(scan, field_of_view, prediction, MeasurementOptions()))


def measure_column(guessed_levels, levels):
    """Return the rows of a located column of lumen, whose area is 100 mm2."""
    labels = np.zeros((100, 24, 24), np.uint8)
    labels[:80, 7:17, 7:17] = LABEL_VALUES["airway"]
    prediction = make_located_prediction(make_segmentation(labels), PROPOSED_HEIGHTS_MM, 11.5)
    prediction = replace(prediction, guessed_levels=frozenset(guessed_levels))
    scan = Scan(np.where(labels > 0, 0, 100), np.eye(4))
    return measure_prediction(scan, prediction.apply_levels(levels))


def get_valid_keys(rows):
    return {key for key, row in rows.items() if row.quality == Quality.VALID}


@pytest.mark.parametrize(
    ("value", "flag_codes", "is_additive", "expected"),
    [
        (0.0, [], True, Quality.VALID),
        (0.0, ["closed"], True, Quality.VALID),
        (1.0, ["truncated"], True, Quality.LOWER_BOUND),
        (1.0, ["incomplete"], True, Quality.LOWER_BOUND),
        (1.0, ["truncated"], False, Quality.SUSPECT),
        (1.0, ["truncated", "level_guessed"], True, Quality.SUSPECT),
        (None, ["metal"], True, Quality.NOT_MEASURED),
    ],
)
def test_quality_follows_from_the_value_and_the_flags(value, flag_codes, is_additive, expected):
    assert assess_quality(value, flag_codes, is_additive=is_additive) == expected


def test_truncated_region_has_a_lower_bound_volume_but_a_suspect_minimum():
    scan, labels = make_block_phantom()
    measurements = measure_phantom(Scan(scan.voxels[14:], scan.ijk_to_ras), labels[14:])
    expected_qualities = {
        "retroglossal_airway_volume_ml": "lower_bound",
        "retroglossal_length_mm": "lower_bound",
        "airway_volume_ml": "lower_bound",
        "retroglossal_min_area_mm2": "suspect",
        "airway_min_area_mm2": "suspect",
        "laryngeal_airway_volume_ml": "not_measured",
        "retropalatal_airway_volume_ml": "valid",
        "retropalatal_min_area_mm2": "valid",
    }
    stored_qualities = {key: measurements["quality"][key]["quality"] for key in expected_qualities}
    assert stored_qualities == expected_qualities
    rows = get_rows_by_key(measurements)
    assert rows["retroglossal_airway_volume_ml"].qualified_text == "\u2265 0.3"
    assert rows["retroglossal_min_area_mm2"].qualified_text == "? 50.0"
    assert rows["retropalatal_min_area_mm2"].qualified_text == "50.0"


@pytest.mark.parametrize(
    ("level", "dependent_keys", "independent_keys"),
    [
        (
            Boundary.HARD_PALATE,
            {"nasopharynx_volume_ml", "retropalatal_airway_volume_ml", "airway_length_mm"},
            {"retroglossal_airway_volume_ml", "retroglossal_min_area_mm2"},
        ),
        (
            Boundary.PALATE_TIP,
            {"retropalatal_min_area_mm2", "retroglossal_airway_volume_ml"},
            {"nasopharynx_volume_ml", "laryngeal_airway_volume_ml"},
        ),
        (
            Boundary.EPIGLOTTIS_BASE,
            {"retroglossal_length_mm", "airway_min_area_mm2", "laryngeal_airway_volume_ml"},
            {"retropalatal_airway_volume_ml", "retropalatal_min_area_mm2"},
        ),
        (
            Boundary.INFERIOR,
            {"laryngeal_airway_volume_ml", "airway_pharynx_volume_ml"},
            {"retroglossal_airway_volume_ml", "airway_min_area_mm2"},
        ),
    ],
)
def test_guessed_level_gives_no_valid_number_until_the_user_sets_it(
    level, dependent_keys, independent_keys
):
    dependent_keys = dependent_keys | {f"{level}_level_mm"}
    valid_keys = get_valid_keys(measure_column([level], Levels()))
    assert not dependent_keys & valid_keys
    assert independent_keys <= valid_keys
    user_levels = Levels(**{level.value: PROPOSED_HEIGHTS_MM[level]})
    assert dependent_keys <= get_valid_keys(measure_column([level], user_levels))


def test_region_between_two_guessed_levels_is_not_measured():
    rows = measure_column([Boundary.PALATE_TIP, Boundary.EPIGLOTTIS_BASE], Levels())
    for key in ("retroglossal_airway_volume_ml", "retroglossal_min_area_mm2"):
        assert (rows[key].value, rows[key].quality) == (None, Quality.NOT_MEASURED)


def test_metal_makes_the_tongue_the_mandible_and_tongue_fat_suspect_but_not_the_airway():
    scan, labels = make_block_phantom(make_affine((1.5, 1.5, 1.5)))
    labels[4:30, 40:43, 4:44] = LABEL_VALUES["mandible"]
    prediction = StaticPrediction.from_segmentation(make_segmentation(labels, scan.ijk_to_ras))
    affected_keys = {
        "tongue_volume_ml",
        "mandible_volume_ml",
        "tongue_fat_v2",
        "tongue_fat_estimated_fraction",
    }
    assert affected_keys <= get_valid_keys(measure_prediction(scan, prediction))

    quality = QualityEstimate(confidence=0.95, artifacts=(FlagCode.METAL,))
    rows = measure_prediction(scan, replace(prediction, provenance=Provenance(quality=quality)))
    assert {rows[key].quality for key in affected_keys} == {Quality.SUSPECT}
    assert {"retropalatal_airway_volume_ml", "airway_min_area_mm2"} <= get_valid_keys(rows)


@pytest.mark.parametrize(("spacing_mm", "expected"), [(3, Quality.VALID), (5.5, Quality.SUSPECT)])
def test_thick_slices_make_the_minimum_area_suspect(spacing_mm, expected):
    measurements = measure_phantom(*make_block_phantom(make_affine((1, 1, spacing_mm))))
    assert get_rows_by_key(measurements)["airway_min_area_mm2"].quality == expected


def test_coarse_slices_make_the_airway_suspect_before_the_tongue():
    rows = get_rows_by_key(measure_phantom(*make_block_phantom(make_affine((1, 1, 5)))))
    assert "thick_slices" in rows["retropalatal_airway_volume_ml"].flag_codes
    assert rows["tongue_volume_ml"].quality == Quality.VALID


@pytest.mark.parametrize(
    ("blur_sigma_mm", "noise_sigma", "expected_codes"),
    [(0.6, 5, ()), (2.5, 0, ("blurred",)), (0, 50, ("noisy",))],
)
def test_blur_or_noise_makes_the_minimum_area_suspect(blur_sigma_mm, noise_sigma, expected_codes):
    labels = np.zeros((40, 40, 40), np.uint8)
    labels[14:26, 16:24, 16:24] = LABEL_VALUES["retropalatal_airway"]
    voxels = ndimage.gaussian_filter(np.where(labels > 0, 0, 100.0), blur_sigma_mm / 2)
    voxels += np.random.default_rng(0).normal(0, noise_sigma, voxels.shape)
    rows = get_rows_by_key(measure_phantom(Scan(voxels, make_affine((2, 2, 2))), labels))
    row = rows["retropalatal_min_area_mm2"]
    assert row.flag_codes == expected_codes
    assert row.quality == (Quality.SUSPECT if expected_codes else Quality.VALID)


@pytest.mark.parametrize(("lower_width", "expected"), [(16, Quality.SUSPECT), (24, Quality.VALID)])
def test_equal_narrowings_of_two_shapes_make_only_the_diameters_suspect(lower_width, expected):
    labels = np.zeros((50, 40, 40), np.uint8)
    labels[25:45, 12:28, 16:24] = LABEL_VALUES["retropalatal_airway"]
    labels[5:25, 16:24, 20 - lower_width // 2 : 20 + lower_width // 2] = labels[30, 20, 20]
    rows = get_rows_by_key(measure_phantom(Scan(np.where(labels, 0, 100), np.eye(4)), labels))
    assert rows["retropalatal_min_area_ap_mm"].quality == expected
    assert rows["retropalatal_min_area_lateral_mm"].quality == expected
    assert {"retropalatal_min_area_mm2", "retropalatal_airway_volume_ml"} <= get_valid_keys(rows)


def test_signal_void_makes_tongue_fat_suspect_but_not_the_tongue_volume():
    scan, labels = make_block_phantom(make_affine((1.5, 1.5, 1.5)))
    assert "tongue_fat_v2" in get_valid_keys(get_rows_by_key(measure_phantom(scan, labels)))
    scan.voxels[14:34, 18:38, 14:19] = 5
    rows = get_rows_by_key(measure_phantom(scan, labels))
    assert rows["tongue_fat_v2"].quality == Quality.SUSPECT
    assert rows["tongue_volume_ml"].quality == Quality.VALID
