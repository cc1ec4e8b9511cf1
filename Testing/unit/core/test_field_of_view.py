"""Telling constant filler from signal, on volumes of seeded noise."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies

from support.phantoms import VOXEL_ORDERS, make_affine, make_block_phantom
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.segmentation import Mask

SHAPE = (40, 44, 48)
SPACING_MM = 3.0
IJK_TO_RAS = make_affine((SPACING_MM,) * 3, (10, 0, 5), (-60, -70, -50))
PAD_WIDTHS_STRATEGY = strategies.tuples(*[strategies.tuples(*[strategies.integers(0, 12)] * 2)] * 3)


def make_noise_voxels():
    return np.random.default_rng(0).uniform(50, 150, SHAPE)


def get_visible_voxels(scan):
    points_ras = scan.grid.get_points_ras(np.ones(scan.grid.shape, bool))
    return FieldOfView.detect(scan).contains(points_ras).reshape(scan.grid.shape)


def make_voxel_mask(index):
    voxels = np.zeros(SHAPE, bool)
    voxels[index] = True
    return Mask.from_array(voxels)


def get_oblique_distances_mm():
    """Return each voxel's signed distance from a plane that cuts off one edge of the volume."""
    k, j, _ = np.indices(SHAPE)
    return SPACING_MM * (0.8 * k + 0.6 * j - 20)


@settings(max_examples=12)
@given(PAD_WIDTHS_STRATEGY, strategies.sampled_from([0, -7.5, np.nan]))
def test_padded_crop_has_the_field_of_view_of_the_crop(pad_widths, fill_value):
    crop = Scan(make_noise_voxels(), IJK_TO_RAS)
    shift_ijk = [-before for before, _ in reversed(pad_widths)]
    padded_voxels = np.pad(crop.voxels, pad_widths, constant_values=fill_value)
    padded = Scan(padded_voxels, IJK_TO_RAS @ make_affine(origin_ras=shift_ijk))
    field_of_view = FieldOfView.detect(padded)
    assert field_of_view.box_grid.matches(crop.grid)
    assert field_of_view.is_filler is None
    assert np.array_equal(get_visible_voxels(padded), np.pad(np.ones(SHAPE, bool), pad_widths))


@settings(max_examples=12)
@given(strategies.sampled_from(VOXEL_ORDERS))
def test_oblique_zeros_are_out_of_view_in_any_voxel_order(voxel_order):
    distances_mm = get_oblique_distances_mm()
    scan = Scan(make_noise_voxels() * (distances_mm > 0), IJK_TO_RAS)
    is_visible = get_visible_voxels(scan)
    assert is_visible[distances_mm > 0].all()
    assert not is_visible[distances_mm < -SPACING_MM].any()
    expected, _ = scan.grid.reorder(is_visible, *voxel_order)
    assert np.array_equal(get_visible_voxels(scan.reorder(*voxel_order)), expected)


@pytest.mark.parametrize("lumen_slices", [slice(8, 32), slice(None)], ids=["enclosed", "open"])
def test_zeroed_air_in_the_lumen_stays_in_view(lumen_slices):
    voxels = make_noise_voxels()
    voxels[:, :4] = 0
    lumen = lumen_slices, slice(20, 26), slice(20, 29)  # 18 x 27 mm
    voxels[lumen] = 0
    is_visible = get_visible_voxels(Scan(voxels, IJK_TO_RAS))
    assert not is_visible[:, :4].any()
    assert is_visible[8:32, 4:].all()


def test_constant_background_of_a_phantom_is_in_view():
    scan, _ = make_block_phantom()
    assert get_visible_voxels(Scan(np.pad(scan.voxels, 5), scan.ijk_to_ras)).all()


def test_mask_is_near_the_edge_of_padding_as_of_the_array():
    voxels = make_noise_voxels()
    voxels[:10] = 0
    field_of_view = FieldOfView.detect(Scan(voxels, IJK_TO_RAS))
    for slice_index, margin_mm, expected in (
        (10, 0, True),
        (11, 0, False),
        (11, SPACING_MM + 0.1, True),
        (12, SPACING_MM + 0.1, False),
        (39, 0, True),
        (38, 0, False),
    ):
        mask = make_voxel_mask((slice_index, 20, 20))
        assert field_of_view.is_near_edge(mask, margin_mm) == expected, (slice_index, margin_mm)


def test_mask_is_near_the_edge_of_oblique_filler():
    voxels = make_noise_voxels() * (get_oblique_distances_mm() > 0)
    field_of_view = FieldOfView.detect(Scan(voxels, IJK_TO_RAS))
    assert field_of_view.is_near_edge(make_voxel_mask((14, 15, 20)))
    assert not field_of_view.is_near_edge(make_voxel_mask((18, 18, 20)))
