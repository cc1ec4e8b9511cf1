"""Dixon fat fractions, on images with known fractions."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.measuring import get_flag_set, measure_phantom
from support.phantoms import (
    LABEL_VALUES,
    VOXEL_ORDERS,
    make_affine,
    make_block_phantom,
    make_segmentation,
    make_triple_strategy,
)
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.errors import Parameter, ScanError
from UpperAirwaySegLib.measurement.dixon import DixonImages, measure_dixon
from UpperAirwaySegLib.measurement.tables import get_rows

TONGUE_CENTER_RAS = (23.5, 27.5, 23.5)


def measure_with_dixon(fat, water):
    scan, labels = make_block_phantom()
    return measure_phantom(scan, labels, dixon=DixonImages.create(scan, fat, water))


def make_dixon_images(gain=1.0):
    """Return fat and water images: the tongue is 30% fat, the fat pads 90% and the rest 10%."""
    _, labels = make_block_phantom()
    regions = [labels == LABEL_VALUES["tongue"], labels == LABEL_VALUES["fat_pads"]]
    fractions = np.select(regions, [0.3, 0.9], 0.1)
    return Scan(1000 * fractions * gain, np.eye(4)), Scan(1000 * (1 - fractions) * gain, np.eye(4))


def test_each_structure_has_its_fraction_despite_a_bias_field():
    measurements = measure_with_dixon(*make_dixon_images(gain=np.linspace(0.5, 2, 44)[:, None]))
    assert measurements["dixon"] == {
        "tongue_fat_fraction": 0.3,
        "tongue_front_fat_fraction": 0.3,
        "tongue_base_fat_fraction": 0.3,
        "tongue_fat_volume_ml": 2.4,
        "tongue_coverage": 1,
        "other_tongue_fat_fraction": 0.1,
        "soft_palate_fat_fraction": None,
        "fat_pads_fat_fraction": 0.9,
    }
    rows = {row.key: row for row in get_rows(measurements)}
    assert rows["dixon_tongue_fat_fraction"].value == 0.3
    assert not any("dixon" in code for code, _ in get_flag_set(measurements))
    assert measure_with_dixon(None, None)["dixon"] is None


@settings(max_examples=10)
@given(
    make_triple_strategy(1.5, 3),
    make_triple_strategy(-15, 15),
    strategies.sampled_from(VOXEL_ORDERS),
)
def test_images_are_aligned_in_patient_space_on_any_grids(spacing_mm, rotation_deg, voxel_order):
    def sample_image(affine, compute_signal):
        affine[:3, 3] = TONGUE_CENTER_RAS - affine[:3, :3] @ (15, 15, 15)
        grid = Grid((30, 30, 30), affine)
        anterior_mm = grid.get_points_ras(np.ones(grid.shape, bool))[:, 1].reshape(grid.shape)
        fractions = 0.25 + (anterior_mm - TONGUE_CENTER_RAS[1]) / 200
        return Scan((60000 * compute_signal(fractions)).round().astype(np.uint16), affine)

    fat = sample_image(make_affine(spacing_mm, rotation_deg), lambda fractions: fractions.clip(0))
    water = sample_image(make_affine((2, 2, 2)), lambda fractions: 1 - fractions)
    dixon = measure_with_dixon(fat.reorder(*voxel_order), water)["dixon"]
    assert dixon["tongue_fat_fraction"] == pytest.approx(0.25, abs=1e-3)


def test_signal_voids_and_voxels_out_of_view_are_excluded_and_flagged():
    fat, water = make_dixon_images()
    fat.voxels[30:] = water.voxels[30:] = 5
    fat.voxels[29] = np.nan
    cropped_water = Scan(water.voxels[19:], make_affine(origin_ras=(0, 0, 19)))
    measurements = measure_with_dixon(fat, cropped_water)
    assert measurements["dixon"]["tongue_fat_fraction"] == 0.3
    assert measurements["dixon"]["tongue_coverage"] == pytest.approx(0.5, abs=0.051)
    assert ("partial_dixon_fat", "tongue") in get_flag_set(measurements)
    flagged_keys = [row.key for row in get_rows(measurements) if "dixon" in row.flags_text]
    assert flagged_keys == [row.key for row in get_rows(measurements) if "dixon" in row.key]


def test_images_that_miss_the_tongue_give_no_fraction():
    fat, water = make_dixon_images()
    measurements = measure_with_dixon(fat, Scan(water.voxels[:8], np.eye(4)))
    assert measurements["dixon"] is None
    assert ("no_dixon_fat", "tongue") in get_flag_set(measurements)


def test_swapped_or_in_phase_images_give_no_fraction():
    fat, water = make_dixon_images()
    in_phase = Scan(fat.voxels + water.voxels, np.eye(4))
    for images in ((water, fat), (fat, in_phase), (in_phase, water)):
        measurements = measure_with_dixon(*images)
        assert measurements["dixon"] is None
        assert ("unusual_dixon_fat", "tongue") in get_flag_set(measurements)


def test_front_and_base_follow_the_anterior_direction():
    fat, water = make_dixon_images()
    fat.voxels[14:34, 18:25, 14:34] = 700
    rows = {row.key: row.value for row in get_rows(measure_with_dixon(fat, water))}
    assert rows["dixon_tongue_front_fat_fraction"] == 0.3
    assert rows["dixon_tongue_base_fat_fraction"] == 0.5
    segmentation = make_segmentation(make_block_phantom()[1])
    fractions, _ = measure_dixon(DixonImages(fat, water), segmentation, (0, -1, 0))
    assert fractions["tongue_base_fat_fraction"] == 0.3


@pytest.mark.parametrize(
    ("fat_scale", "fat_offset", "water_scale", "reason"),
    [
        (0.1, 0, 1, "fraction map"),
        (0.1, 0, 0.2, "fraction map"),
        (0.001, 0, 1, "fraction map"),
        (0.2, 0, 1, "another scale"),
        (1, -300, 1, "negative"),
        (0, 0, 1, "no signal"),
    ],
)
def test_fat_image_that_is_not_a_signal_is_rejected(fat_scale, fat_offset, water_scale, reason):
    fat, water = make_dixon_images()
    with pytest.raises(ScanError, match=reason) as raised:
        measure_with_dixon(
            Scan(fat.voxels * fat_scale + fat_offset, np.eye(4)),
            Scan(water.voxels * water_scale, np.eye(4)),
        )
    assert raised.value.parameter == Parameter.FAT


def test_images_that_both_end_near_100_are_accepted():
    dixon = measure_with_dixon(*make_dixon_images(gain=0.1))["dixon"]
    assert dixon["tongue_fat_fraction"] == 0.3
