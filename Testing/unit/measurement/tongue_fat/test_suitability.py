"""Scans from which no tongue fat is measured, and similar ones from which it is."""

from dataclasses import replace

import numpy as np
import pytest

from support.fat_phantoms import add_rician_noise, measure_fat, thicken_slices
from support.measuring import get_flag_set, measure_phantom
from support.phantoms import LABEL_VALUES, make_affine, make_block_phantom
from UpperAirwaySegLib.core.acquisition import Acquisition
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.measurement.tongue_fat.suitability import find_sequence_problem


def make_acquisition(repetition_time_ms, echo_time_ms, flip_angle_deg, **fields):
    return Acquisition(
        repetition_time_ms=repetition_time_ms,
        echo_time_ms=echo_time_ms,
        flip_angle_deg=flip_angle_deg,
        **fields,
    )


def make_noisy_scan(voxels, affine=None):
    scan = Scan(voxels, np.eye(4) if affine is None else affine)
    return add_rician_noise(scan, np.random.default_rng(0), 5)


def assert_rejected(result, code, reason):
    assert result.code == code
    assert reason in result.message


@pytest.mark.parametrize(
    ("acquisition", "reason"),
    [
        (Acquisition(is_contrast_enhanced=True), "enhanced"),
        (Acquisition(is_fat_suppressed=True), "suppressed"),
        (Acquisition(has_magnetization_transfer=True), "magnetization"),
        (Acquisition(is_steady_state_free_precession=True), "steady-state"),
        (make_acquisition(4000, 90, 150, is_gradient_echo=False), "90 ms"),
        (make_acquisition(600, 14, 30, is_gradient_echo=True), "14 ms"),
        (make_acquisition(2500, 12, 150), "2500 ms"),
        (make_acquisition(35, 3, 9, is_gradient_echo=True), "35 ms"),
    ],
)
def test_stated_sequence_gives_no_measure(acquisition, reason):
    scan, labels = make_block_phantom()
    result = measure_fat(replace(scan, acquisition=acquisition), labels)
    assert_rejected(result, FlagCode.NO_FAT_CONTRAST, reason)


@pytest.mark.parametrize(
    "acquisition",
    [
        Acquisition(),
        make_acquisition(600, 14, 150, is_gradient_echo=False),
        make_acquisition(9.6, 4.6, 8, is_gradient_echo=True),
        make_acquisition(2300, 3, 9, is_gradient_echo=True),
        make_acquisition(2000, 9, 150, is_gradient_echo=False, inversion_time_ms=900),
    ],
)
def test_t1_sequence_is_accepted(acquisition):
    assert find_sequence_problem(acquisition) is None


def test_fat_suppression_gives_null_and_a_flag():
    scan, labels = make_block_phantom()
    scan.voxels[scan.voxels == 300] = 40
    measurements = measure_phantom(replace(scan, voxels=scan.voxels - 70), labels)
    assert measurements["tongue_fat"] is None
    assert ("no_fat_contrast", "tongue") in get_flag_set(measurements)


@pytest.mark.parametrize("rotation_deg", [(0, 0, 0), (80, 10, 60)])
def test_bright_spinal_canal_gives_no_measure_unless_t1_is_stated(rotation_deg):
    scan, labels = make_block_phantom()
    padding = ((0, 0), (55, 0), (0, 0))
    voxels, labels = np.pad(scan.voxels, padding, constant_values=100), np.pad(labels, padding)
    affine = make_affine(rotation_deg=rotation_deg)

    def measure_with_canal(intensity, acquisition=None):
        voxels[:, 17:35, 15:33] = intensity
        scan = replace(make_noisy_scan(voxels, affine), acquisition=acquisition)
        return measure_fat(scan, labels, anterior_ras=affine[:3, 1])

    assert_rejected(measure_with_canal(320), FlagCode.NO_FAT_CONTRAST, "spinal canal")
    for result in (measure_with_canal(40), measure_with_canal(320, make_acquisition(600, 10, 90))):
        assert result.estimated_fraction == pytest.approx(0.25, abs=0.01)


def test_bright_mucosa_gives_no_measure():
    scan, labels = make_block_phantom()
    mucosa = scan.voxels[:, 3:14, 16:32]
    mucosa[mucosa == 100] = 220
    assert_rejected(measure_fat(scan, labels), FlagCode.NO_FAT_CONTRAST, "mucosa")


def test_clipping_matters_only_in_the_fat_pads():
    scan, labels = make_block_phantom()
    scan.voxels[36:, 40:] = 600
    voxels = make_noisy_scan(scan.voxels).voxels
    fat = measure_fat(Scan(np.minimum(voxels, 400), np.eye(4)), labels)
    assert fat.estimated_fraction == pytest.approx(0.25, abs=0.01)
    clipped = np.minimum(voxels, 290)
    for rescaled in (clipped, (clipped / 290 * 255).astype(np.uint8), 0.01 * clipped - 1):
        result = measure_fat(Scan(rescaled, np.eye(4)), labels)
        assert_rejected(result, FlagCode.NO_FAT_CONTRAST, "intensities are clipped")


def test_thick_slices_give_no_measure():
    result = measure_fat(*thicken_slices(*make_block_phantom(make_affine((1.5, 1.5, 1))), 8))
    assert_rejected(result, FlagCode.NO_TONGUE_FAT, "8 mm apart, and the limit is 6 mm")


def test_small_fat_pads_give_no_measure():
    scan, labels = make_block_phantom()
    labels[26:][labels[26:] == LABEL_VALUES["fat_pads"]] = 0
    assert_rejected(measure_fat(scan, labels), FlagCode.NO_TONGUE_FAT, "fat pads label")


@pytest.mark.parametrize("fill_value", [None, 0, 77, np.nan])
def test_truncated_fat_pads_give_no_measure(fill_value):
    scan, labels = make_block_phantom(make_affine((1.5, 1.5, 1.5)))
    voxels = make_noisy_scan(scan.voxels).voxels
    if fill_value is None:
        voxels, labels = voxels[:28], labels[:28]
    else:
        voxels[28:] = fill_value
    result = measure_fat(Scan(voxels, scan.ijk_to_ras), labels)
    assert_rejected(result, FlagCode.NO_TONGUE_FAT, "partly outside")
