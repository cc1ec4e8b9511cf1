"""The shipped networks on synthetic scans. These tests guard the pipeline, not its accuracy."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation

from support.intensities import convert_to_ct, insert_outliers
from support.phantoms import (
    LABEL_VALUES,
    VOXEL_ORDERS,
    make_affine,
    make_block_phantom,
    make_segmentation,
)
from support.results import compute_dice, get_flags, get_volumes_ml
from UpperAirwaySegLib import InputError, Levels, Scan, Series, measure, segment
from UpperAirwaySegLib.core.anatomy import LEVELS, LUMEN, PHARYNX_PARTS, STATIC_STRUCTURES
from UpperAirwaySegLib.core.field_of_view import FieldOfView
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.intensity import normalize_scan
from UpperAirwaySegLib.datasets.synthetic import extract_standard_labels, synthesize_scan
from UpperAirwaySegLib.errors import Parameter, ScanError
from UpperAirwaySegLib.io.label_resampling import resample_nearest

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SLIT_WIDTH_MM = 11


def select_structures(labels, names):
    return np.isin(labels, [LABEL_VALUES[name] for name in names])


def assert_matches_atlas(atlas, scan, result):
    expected = resample_nearest(extract_standard_labels(atlas).voxels, atlas.grid, scan.grid)
    pharynx = select_structures(result.labels, PHARYNX_PARTS)
    assert compute_dice(pharynx, select_structures(expected, PHARYNX_PARTS)) > 0.8
    for name in ("tongue", "mandible", "soft_palate"):
        value = LABEL_VALUES[name]
        assert compute_dice(result.labels == value, expected == value) > 0.75, name


def narrow_retropalatal_lumen(atlas, depth_mm):
    """Reduce 14 slices of the lumen to a slit at the posterior wall.

    Returns the new atlas, and the indices of the middle eight slices.
    """
    voxels = atlas.voxels.copy()
    lumen = voxels == LABEL_VALUES["retropalatal_airway"]
    slice_indices = np.flatnonzero(lumen.any(axis=(1, 2)))[4:18]
    is_lateral = abs(np.arange(145) - 72) > SLIT_WIDTH_MM // 2
    for k in slice_indices:
        is_anterior = np.cumsum(lumen[k], axis=0) > depth_mm
        voxels[k][lumen[k] & (is_anterior | is_lateral)] = LABEL_VALUES["soft_palate"]
    return Scan(voxels, atlas.ijk_to_ras), slice_indices[3:-3]


def test_all_thirteen_structures_match_the_atlas(atlas, head_scan, head_result):
    assert tuple(head_result.segmentation.masks) == STATIC_STRUCTURES
    assert_matches_atlas(atlas, head_scan, head_result)
    assert head_result.measurements["levels_mm"]["hard_palate"] == pytest.approx(-47.5, abs=3)


def test_five_levels_are_proposed_in_order_and_the_palate_tip_matches_the_atlas(atlas, head_result):
    levels_mm = head_result.measurements["levels_mm"]
    assert sorted(levels_mm, key=levels_mm.get, reverse=True) == list(LEVELS)
    palate_ras = atlas.grid.get_points_ras(atlas.voxels == LABEL_VALUES["soft_palate"])
    assert levels_mm["palate_tip"] == pytest.approx(palate_ras[:, 2].min(), abs=3)
    assert ("level_guessed", None) not in get_flags(head_result)


@pytest.fixture(scope="module")
def oblique_scan(atlas):
    affine = atlas.ijk_to_ras @ make_affine((2, 2, 3), (4, 0, 3))
    return synthesize_scan(atlas, Grid((55, 88, 72), affine))


def test_all_48_voxel_orders_give_the_same_network_input_and_invertible_labels(oblique_scan):
    expected = normalize_scan(oblique_scan).to_ras_order()
    for order in VOXEL_ORDERS:
        reordered = oblique_scan.reorder(*order)
        assert FieldOfView.detect(reordered).box_grid.matches(reordered.grid)
        network_input = normalize_scan(reordered).to_ras_order()
        assert network_input.grid.matches(expected.grid)
        assert np.array_equal(network_input.voxels, expected.voxels)
        restored = oblique_scan.to_ras_order().reorder_like(reordered.grid)
        assert np.array_equal(restored.voxels, reordered.voxels)


# The cache is keyed by the networks' exact input, so an order that changes that input is rerun.
@pytest.mark.usefixtures("cached_inference")
def test_every_axis_permutation_and_flip_gives_the_same_labels(oblique_scan):
    expected = segment(oblique_scan)
    # Each of the 6 permutations and each of the 7 combinations of flips occurs at least once.
    for order in [*VOXEL_ORDERS[1::9], VOXEL_ORDERS[-1]]:
        result = segment(oblique_scan.reorder(*order))
        assert get_volumes_ml(result) == pytest.approx(get_volumes_ml(expected), rel=0.005)
        expected_labels = Scan(expected.labels, oblique_scan.ijk_to_ras).reorder(*order).voxels
        assert (result.labels != expected_labels).sum() < 0.002 * np.count_nonzero(expected_labels)


@pytest.mark.usefixtures("cached_inference")
def test_a_header_that_contradicts_the_anatomy_is_rejected(atlas):
    scan = synthesize_scan(atlas, atlas.grid.downsample(np.array([2, 2, 2])))
    rotations = Rotation.create_group("O")
    for rotation in rotations[rotations.magnitude() > 0.1]:
        wrong_affine = block_diag(rotation.as_matrix().round(), 1) @ scan.ijk_to_ras
        with pytest.raises(ScanError, match="orientation"):
            segment(Scan(scan.voxels, wrong_affine))


def test_a_pitched_head_on_thick_oblique_slices_matches_the_atlas(atlas):
    pitched = Scan(atlas.voxels, make_affine(rotation_deg=(-15, 0, 5)) @ atlas.ijk_to_ras)
    affine = make_affine((0.8, 0.8, 3), (8, 0, 0))
    affine[:3, 3] = pitched.grid.corners_ras.mean(axis=0) - transform_points(affine, (100, 120, 30))
    scan = synthesize_scan(pitched, Grid((60, 240, 200), affine))
    assert_matches_atlas(pitched, scan, segment(scan))


@pytest.mark.parametrize("depth_mm", [1, 2])
def test_a_narrow_lumen_stays_open_and_narrow(atlas, depth_mm):
    narrowed, slice_indices = narrow_retropalatal_lumen(atlas, depth_mm)
    labels = segment(synthesize_scan(narrowed)).labels
    areas_mm2 = select_structures(labels[slice_indices], PHARYNX_PARTS).sum(axis=(1, 2))
    assert areas_mm2.min() > 0
    assert areas_mm2.mean() / SLIT_WIDTH_MM == pytest.approx(depth_mm, abs=0.4)


def test_a_closure_is_not_bridged_and_the_airway_below_it_is_kept(atlas, head_result):
    closed, slice_indices = narrow_retropalatal_lumen(atlas, 0)
    result = segment(synthesize_scan(closed))
    assert not select_structures(result.labels[slice_indices], PHARYNX_PARTS).any()
    for name in ("nasopharynx", "laryngeal_airway"):
        assert get_volumes_ml(result)[name] > 0.6 * get_volumes_ml(head_result)[name]


@pytest.mark.usefixtures("cached_inference")
def test_levels_only_partition_the_lumen(head_scan):
    # A level that is given as a height is horizontal, so it can reproduce only a horizontal plane.
    proposed = segment(head_scan, planes="scanner")
    proposed_mm = proposed.measurements["levels_mm"]
    assert np.array_equal(segment(head_scan, Levels(**proposed_mm)).labels, proposed.labels)
    result = segment(
        head_scan, Levels(hard_palate=proposed_mm["hard_palate"] - 6), planes="scanner"
    )
    assert np.array_equal(
        select_structures(result.labels, LUMEN), select_structures(proposed.labels, LUMEN)
    )
    assert get_volumes_ml(result)["nasopharynx"] > get_volumes_ml(proposed)["nasopharynx"]
    assert list(result.measurements["provenance"]["levels_set_by_user"]) == ["hard_palate"]


def test_a_neck_slab_has_no_nose_and_a_truncated_tongue(head_scan):
    slab = Scan(head_scan.voxels[:36], head_scan.ijk_to_ras)
    result = segment(slab)
    assert get_volumes_ml(result)["nasal_cavity"] is None
    assert get_volumes_ml(result)["nasopharynx"] is None
    assert {("truncated", "tongue"), ("level_out_of_view", None)} <= get_flags(result)
    assert result.measurements["levels_mm"]["superior"] is None


@pytest.mark.parametrize(
    ("scale", "offset", "outliers"),
    [(1e-3, 0, (np.nan, np.inf, 1e9)), (1e50, 1e53, (np.nan, 1e300))],
)
def test_scale_offset_and_outliers_change_volumes_by_under_two_percent(
    head_scan, head_result, scale, offset, outliers
):
    voxels = insert_outliers(head_scan.voxels * scale + offset, *outliers)
    result = segment(Scan(voxels, head_scan.ijk_to_ras))
    assert get_volumes_ml(result) == pytest.approx(get_volumes_ml(head_result), rel=0.02)


def test_standardized_intensities_give_the_same_tongue_fat(head_scan, head_result):
    voxels = (head_scan.voxels - head_scan.voxels.mean()) / head_scan.voxels.std()
    result = measure(Scan(voxels, head_scan.ijk_to_ras), head_result.segmentation)
    expected = head_result.measurements["tongue_fat"]
    assert result.measurements["tongue_fat"] == pytest.approx(expected, rel=0.05)


def make_smooth_noise(voxels):
    return ndimage.gaussian_filter(np.random.default_rng(0).normal(size=voxels.shape), 4)


@pytest.mark.parametrize(
    ("replace_voxels", "cause"),
    [
        (lambda voxels: np.full_like(voxels, 7), "blank"),
        (lambda voxels: np.where(voxels > 100, 40, -1000), "CT"),
        (lambda voxels: np.random.default_rng(0).random(voxels.shape), "No upper airway"),
        (make_smooth_noise, "No upper airway"),
        (lambda voxels: voxels[:2, :3, :3], "blank|No upper airway"),
    ],
)
def test_an_image_that_is_not_an_airway_mri_is_rejected(head_scan, replace_voxels, cause):
    with pytest.raises(ScanError, match=cause):
        segment(Scan(replace_voxels(head_scan.voxels), head_scan.ijk_to_ras))


def test_a_ct_is_rejected_with_labels_and_as_a_series(head_scan):
    voxels = convert_to_ct(head_scan.voxels)
    with pytest.raises(ScanError, match="CT"):
        measure(Scan(voxels, head_scan.ijk_to_ras), make_segmentation(make_block_phantom()[1]))
    with pytest.raises(ScanError, match="CT"):
        segment(Series(np.stack([voxels] * 2), head_scan.ijk_to_ras))


def test_a_field_of_view_larger_than_a_patient_is_rejected(head_scan):
    scan = Scan(head_scan.voxels, make_affine((15, 15, 15)))
    with pytest.raises(ScanError, match="1000 litres"):
        segment(scan)
    with pytest.raises(ScanError, match="1000 litres"):
        measure(scan, make_segmentation(make_block_phantom()[1]))


@pytest.mark.parametrize("options", [{"exclude": "0"}, {"frame_time_s": 1}, {"mode": "movie"}])
def test_options_that_do_not_fit_a_static_scan_are_rejected(head_scan, options):
    with pytest.raises(InputError) as rejection:
        segment(head_scan, **options)
    assert rejection.value.parameter == Parameter.MODE
