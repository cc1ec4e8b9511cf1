"""Tongue fat, on phantoms whose tongue has a known fraction of fat."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.fat_phantoms import FatPhantom, add_rician_noise, measure_fat, thicken_slices
from support.measuring import measure_phantom
from support.phantoms import (
    LABEL_VALUES,
    make_affine,
    make_block_phantom,
    make_segmentation,
    make_triple_strategy,
)
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.measurement.maps import compute_tongue_fat_map
from UpperAirwaySegLib.measurement.tables import get_rows


def make_noisy_phantom(fat_fraction=0.25):
    scan, labels = make_block_phantom(fat_fraction=fat_fraction)
    return add_rician_noise(scan, np.random.default_rng(0), 15), labels


@settings(max_examples=10)
@given(strategies.integers(0, 20), strategies.floats(1e-3, 1e4))
def test_measures_follow_their_formulas_at_any_intensity_scale(fat_row_count, scale):
    fraction = fat_row_count / 20
    scan, labels = make_block_phantom(fat_fraction=fraction)
    fat = measure_fat(Scan(scan.voxels * scale, scan.ijk_to_ras), labels)
    assert (fat.v1, fat.v2) == pytest.approx([fraction + (1 - fraction) / 3] * 2)
    assert (fat.estimated_fraction, fat.fat_volume_ml, fat.fat_to_muscle) == pytest.approx(
        (fraction, 8 * fraction, 3), abs=1e-6
    )


def test_each_measure_has_a_row():
    values = {row.key: row.value for row in get_rows(measure_phantom(*make_block_phantom()))}
    assert {key: value for key, value in values.items() if key.startswith("tongue_fat")} == {
        "tongue_fat_v1": 0.5,
        "tongue_fat_v2": 0.5,
        "tongue_fat_estimated_fraction": 0.25,
        "tongue_fat_estimated_fraction_front": 0,
        "tongue_fat_estimated_fraction_base": round(5 / 7, 4),
        "tongue_fat_volume_ml": 2,
    }


def test_parts_follow_the_anterior_direction():
    affine = make_affine(rotation_deg=(70, 20, 110))
    fat = measure_fat(*make_block_phantom(affine), anterior_ras=2 * affine[:3, 1])
    parts = (fat.estimated_fraction_front, fat.estimated_fraction_base)
    assert parts == pytest.approx((0, 5 / 7), abs=1e-6)


def test_outlier_in_the_fat_pads_changes_only_v1():
    scan, labels = make_block_phantom()
    scan.voxels[25, 8, 4] = 600
    fat = measure_fat(scan, labels)
    assert (fat.v1, fat.v2, fat.estimated_fraction) == pytest.approx((0.25, 0.5, 0.25))


def test_threshold_is_a_fraction_of_the_fat_pads_mean():
    scan, labels = make_block_phantom()
    for threshold, expected_v2 in ((0, 0.5), (0.3, 0.5), (0.4, 0.25)):
        fat = measure_phantom(scan, labels, fat_threshold=threshold)["tongue_fat"]
        assert (fat["v2"], fat["estimated_fraction"]) == (expected_v2, 0.25)
    with pytest.raises(InputError, match="50") as raised:
        measure_phantom(scan, labels, fat_threshold=50)
    assert raised.value.parameter == Parameter.FAT_THRESHOLD


@settings(max_examples=10)
@given(make_triple_strategy(-1, 1).filter(lambda direction: np.linalg.norm(direction) > 0.1))
def test_measures_are_robust_to_a_20_percent_bias_field(direction):
    scan, labels = make_block_phantom()
    ramp = np.tensordot(direction, np.indices(labels.shape), 1)
    biased = Scan(scan.voxels * (0.8 + 0.4 * (ramp - ramp.min()) / np.ptp(ramp)), scan.ijk_to_ras)
    fat = measure_fat(biased, labels)
    assert (fat.v2, fat.estimated_fraction) == pytest.approx((0.5, 0.25), abs=0.01)


def test_noise_does_not_count_as_fat():
    assert measure_fat(*make_noisy_phantom(0)).estimated_fraction < 0.005


def test_fat_in_the_reference_muscle_is_not_subtracted():
    scan, labels = make_block_phantom()
    scan.voxels[labels == LABEL_VALUES["other_tongue"]] = 120
    assert measure_fat(scan, labels).estimated_fraction == pytest.approx(0.25, abs=0.005)


def test_fraction_of_a_head_with_noise_shading_and_thick_slices():
    phantom = FatPhantom(fat_fraction=0.35, muscle_fat_fraction=0.1, thickness_mm=5)
    assert measure_fat(*phantom.render()).estimated_fraction == pytest.approx(0.35, abs=0.02)


def test_partial_volume_with_air_does_not_lower_the_fraction():
    scan, labels = make_block_phantom(make_affine((1.5, 1.5, 1)))
    scan.voxels[34:] = 0
    fat = measure_fat(*thicken_slices(scan, labels, 5))
    assert fat.estimated_fraction == pytest.approx(0.25, abs=0.01)


def test_signal_void_is_excluded():
    scan, labels = make_block_phantom()
    scan.voxels[14:34, 18:38, 14:19] = 5
    fat = measure_fat(scan, labels)
    assert (fat.v2, fat.estimated_fraction) == pytest.approx((0.5, 0.25), abs=0.02)
    scan.voxels[14:34, 18:38, 14:28] = 5
    assert "of the tongue has signal" in measure_fat(scan, labels).message


@pytest.mark.parametrize("pad_width", [0, 1, 8])
@pytest.mark.parametrize("has_lumen_labels", [True, False])
def test_offset_standardization_and_padding_change_nothing(pad_width, has_lumen_labels):
    scan, labels = make_noisy_phantom()
    if not has_lumen_labels:
        labels[labels < LABEL_VALUES["mandible"]] = 0
    expected = measure_fat(scan, labels).to_dict()
    affine = make_affine(origin_ras=[-pad_width] * 3)
    for voxels in (scan.voxels + 1000, (scan.voxels - scan.voxels.mean()) / scan.voxels.std()):
        fat = measure_fat(Scan(np.pad(voxels, pad_width), affine), np.pad(labels, pad_width))
        assert fat.to_dict() == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("background", [0, 100])
@pytest.mark.parametrize("noise_sigma", [0, 5])
def test_phantom_without_anatomy_is_measured(background, noise_sigma):
    scan, labels = make_block_phantom()
    names = ("tongue", "other_tongue", "fat_pads")
    labels[~np.isin(labels, [LABEL_VALUES[name] for name in names])] = 0
    voxels = add_rician_noise(scan, np.random.default_rng(0), noise_sigma).voxels
    fat = measure_fat(Scan(np.where(labels, voxels, background), scan.ijk_to_ras), labels)
    assert (fat.v2, fat.estimated_fraction) == pytest.approx((0.49, 0.25), abs=0.015)


def test_map_shows_the_values_that_the_estimated_fraction_averages():
    scan, labels = make_noisy_phantom()
    fractions = compute_tongue_fat_map(scan, make_segmentation(labels), None, None)
    fat = measure_fat(scan, labels)
    assert np.nanmean(fat.voxel_fractions) == pytest.approx(fat.estimated_fraction)
    assert np.array_equal(fractions.ravel(), fat.voxel_fractions.clip(0, 1), equal_nan=True)
