"""The metrics, against known answers and against established libraries."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings, strategies
from scipy import ndimage
from scipy.spatial.distance import cdist

from support.phantoms import make_affine, make_triple_strategy
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.evaluation.metrics import MetricDomain, compute_metrics

SEED_STRATEGY = strategies.integers(0, 10_000)


def compare_arrays(prediction, reference, spacing_mm=(1, 1, 1), tolerance_mm=1.0, **domain_options):
    grid = Grid(reference.shape, make_affine(spacing_mm, (10, -5, 20)))
    domain = MetricDomain(grid=grid, voxel_count=reference.size, **domain_options)
    return compute_metrics(
        Mask.from_array(prediction), Mask.from_array(reference), domain, tolerance_mm
    )


def make_cuboid(*extents, shape=(20, 20, 20)):
    voxels = np.zeros(shape, bool)
    voxels[tuple(slice(*extent) for extent in extents)] = True
    return voxels


def make_similar_masks(seed, shape):
    """Return two smooth random masks that overlap."""
    noise = np.random.default_rng(seed).normal(size=(2, *shape))
    common = ndimage.gaussian_filter(noise[0], 2.5)
    perturbed = common + 0.6 * ndimage.gaussian_filter(noise[1], 2.5)
    return perturbed > np.percentile(perturbed, 75), common > np.percentile(common, 75)


def test_cube_shifted_by_two_thick_slices():
    shifted, cube = make_cuboid((7, 17), (5, 15), (5, 15)), make_cuboid((5, 15), (5, 15), (5, 15))
    metrics = compare_arrays(shifted, cube, (1, 1, 3))
    assert metrics["dice"] == metrics["true_positive_rate"] == metrics["precision"] == 0.8
    assert metrics["false_positive_rate"] == 200 / 7000
    assert metrics["modified_hausdorff_mm"] == pytest.approx((100 * 3 + 100 * 6) / 1000)
    assert metrics["hd95_mm"] == pytest.approx(6)
    assert compare_arrays(shifted, cube, (1, 1, 3), 6)["surface_dice"] == pytest.approx(1)
    assert compare_arrays(shifted, cube, (1, 1, 3), 5.9)["surface_dice"] < 0.99


def test_equal_and_empty_masks():
    cube, empty = make_cuboid((5, 15), (5, 15), (5, 15)), make_cuboid((0, 0))
    assert list(compare_arrays(cube, cube).values()) == pytest.approx([1, 0, 0, 1, 1, 0, 1])
    assert list(compare_arrays(empty, cube).values()) == [0, None, None, 0, 0, 0, None]
    assert list(compare_arrays(cube, empty).values()) == [0, None, None, 0, None, 1 / 8, 0]
    assert compare_arrays(empty, empty) is None


def test_cine_surface_excludes_slice_faces():
    small = make_cuboid((0, 1), (6, 14), (6, 14), shape=(1, 20, 20))
    large = make_cuboid((0, 1), (2, 18), (2, 18), shape=(1, 20, 20))
    metrics = compare_arrays(small, large, (1, 1, 6), surface_axes=(1, 2))
    assert metrics["surface_dice"] == 0
    assert metrics["hd95_mm"] == pytest.approx(5)


def test_surface_excludes_boundary_with_ignore_mask():
    small, large = make_cuboid((8, 11), (6, 14), (6, 14)), make_cuboid((8, 11), (2, 18), (2, 18))
    ignore_mask = Mask.from_array(~make_cuboid((8, 11)))
    assert compare_arrays(small, large)["surface_dice"] > 0.3
    assert compare_arrays(small, large, ignore_mask=ignore_mask)["surface_dice"] == 0

    one_slice = make_cuboid((9, 10))
    ignore_mask = Mask.from_array(~one_slice)
    metrics = compare_arrays(small & one_slice, large & one_slice, ignore_mask=ignore_mask)
    assert (metrics["dice"], metrics["hd95_mm"], metrics["surface_dice"]) == (0.4, None, None)


@settings(max_examples=10)
@given(SEED_STRATEGY, make_triple_strategy(0.4, 4))
def test_modified_hausdorff_matches_brute_force_and_overlap_matches_simpleitk(seed, spacing_mm):
    prediction, reference = make_similar_masks(seed, (10, 14, 16))
    metrics = compare_arrays(prediction, reference, spacing_mm)
    distances_mm = cdist(
        np.argwhere(prediction)[:, ::-1] * spacing_mm, np.argwhere(reference)[:, ::-1] * spacing_mm
    )
    expected_mm = max(distances_mm.min(axis=0).mean(), distances_mm.min(axis=1).mean())
    assert metrics["modified_hausdorff_mm"] == pytest.approx(expected_mm)

    overlap = sitk.LabelOverlapMeasuresImageFilter()
    overlap.Execute(
        sitk.GetImageFromArray(prediction.view(np.uint8)),
        sitk.GetImageFromArray(reference.view(np.uint8)),
    )
    assert metrics["dice"] == pytest.approx(overlap.GetDiceCoefficient())
    assert metrics["true_positive_rate"] == pytest.approx(1 - overlap.GetFalseNegativeError())
    assert metrics["false_positive_rate"] == pytest.approx(prediction[~reference].mean())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@settings(max_examples=10)
@given(SEED_STRATEGY, make_triple_strategy(0.5, 3), strategies.booleans())
def test_surface_metrics_match_surface_distance_library(seed, spacing_mm, is_2d):
    library = pytest.importorskip("surface_distance")
    prediction, reference = make_similar_masks(seed, (1, 50, 60) if is_2d else (16, 22, 24))
    axes = (1, 2) if is_2d else (0, 1, 2)
    metrics = compare_arrays(prediction, reference, spacing_mm, 1.9, surface_axes=axes)
    distances = library.compute_surface_distances(
        reference.squeeze(), prediction.squeeze(), [spacing_mm[2 - axis] for axis in axes]
    )
    expected = library.compute_surface_dice_at_tolerance(distances, 1.901)
    assert metrics["surface_dice"] == pytest.approx(expected, abs=0.005)
    assert metrics["hd95_mm"] >= library.compute_robust_hausdorff(distances, 94.5) - 1e-6
    assert metrics["hd95_mm"] <= library.compute_robust_hausdorff(distances, 95.5) + 1e-6
