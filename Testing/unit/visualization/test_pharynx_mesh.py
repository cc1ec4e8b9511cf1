import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy import ndimage

from support.meshes import compute_enclosed_volume_ml, count_watertight_bodies
from support.phantoms import AFFINE_STRATEGY, LABEL_VALUES, make_affine, make_segmentation
from UpperAirwaySegLib.visualization.mesh import Surface
from UpperAirwaySegLib.visualization.pharynx_mesh import extract_pharynx_bodies


def mesh_lumen(lumen, ijk_to_ras=None):
    """Return the triangles' vertices (n, 3, 3), at the precision of an STL file."""
    labels = lumen * np.uint8(LABEL_VALUES["retropalatal_airway"])
    bodies = extract_pharynx_bodies(make_segmentation(labels, ijk_to_ras))
    points, triangles = Surface.concatenate([body.surface for body in bodies])
    return points.astype(np.float32).astype(float)[triangles]


def select_largest_component(voxels):
    components, _ = ndimage.label(voxels, np.ones((3, 3, 3)))
    return components == np.bincount(components[voxels]).argmax()


def make_two_chambers():
    """Return two blocks of lumen, with four empty slices between them."""
    lumen = np.ones((24, 12, 12), bool)
    lumen[10:14] = False
    return lumen


@settings(max_examples=10)
@given(AFFINE_STRATEGY, strategies.integers(0, 1000), strategies.booleans())
def test_any_connected_lumen_is_one_watertight_body(ijk_to_ras, seed, is_mirrored):
    ijk_to_ras = ijk_to_ras @ np.diag([-1 if is_mirrored else 1, 1, 1, 1])
    noise = np.random.default_rng(seed).normal(size=(12, 9, 9))
    speckled = select_largest_component(noise > 0.25)
    assert count_watertight_bodies(mesh_lumen(speckled, ijk_to_ras)) == 1

    smoothed = ndimage.gaussian_filter(noise, 1.5)
    lobed = ndimage.binary_fill_holes(select_largest_component(smoothed > np.median(smoothed)))
    vertices = mesh_lumen(lobed, ijk_to_ras)
    assert count_watertight_bodies(vertices) == 1
    expected_ml = lobed.sum() * abs(np.linalg.det(ijk_to_ras)) / 1000
    assert compute_enclosed_volume_ml(vertices) == pytest.approx(expected_ml, rel=0.03)


@pytest.mark.parametrize("spacing_mm", [(0.5, 0.5, 3), (0.9, 0.9, 6), (2, 2, 2)])
def test_the_surface_of_a_tilted_tube_has_its_volume_and_lies_on_its_wall(spacing_mm):
    ijk_to_ras = make_affine(spacing_mm, (20, 10, 0))
    shape = np.round(np.divide((60, 40, 40), spacing_mm[::-1])).astype(int)
    points = np.indices(shape)[::-1].T.swapaxes(0, 2) @ ijk_to_ras[:3, :3].T
    center = points.mean(axis=(0, 1, 2))
    offsets = points - center
    lumen = (np.hypot(offsets[..., 0], offsets[..., 1]) < 6) & (np.abs(offsets[..., 2]) < 24)
    vertices = mesh_lumen(lumen, ijk_to_ras)
    expected_ml = lumen.sum() * np.prod(spacing_mm) / 1000
    assert compute_enclosed_volume_ml(vertices) == pytest.approx(expected_ml, rel=0.005)
    x, y, z = (vertices - center - ijk_to_ras[:3, 3]).reshape(-1, 3).T
    errors_mm = np.hypot(x, y)[np.abs(z) < 15] - 6
    assert np.sqrt(np.mean(errors_mm**2)) < 0.3


@pytest.mark.parametrize("step", [(0, 0), (0, 1), (1, 1)], ids=["faces", "edges", "corners"])
def test_a_passage_of_single_voxels_stays_open(step):
    lumen = make_two_chambers()
    for index in range(4):
        lumen[10 + index, 4 + step[0] * index, 4 + step[1] * index] = True
    assert count_watertight_bodies(mesh_lumen(lumen)) == 1


def test_a_stenosis_keeps_its_width():
    lumen = make_two_chambers()
    lumen[10:14, 5:7, 3:9] = True
    points = mesh_lumen(lumen).reshape(-1, 3)
    neck = points[np.abs(points[:, 2] - 11.5) < 1]
    assert np.ptp(neck[:, :2], axis=0) == pytest.approx((6, 2), abs=0.5)


def test_a_closure_of_one_slice_is_not_bridged():
    lumen = np.ones((21, 12, 12), bool)
    lumen[10] = False
    vertices = mesh_lumen(lumen)
    assert count_watertight_bodies(vertices) == 2
    assert np.abs(vertices[..., 2] - 10).min() > 0.05


def test_a_detached_speck_and_an_enclosed_cavity_are_no_bodies():
    lumen = np.zeros((30, 20, 20), bool)
    lumen[:, :12, :12] = lumen[15, 17, 17] = True
    lumen[10:16, 3:9, 3:9] = False
    vertices = mesh_lumen(lumen)
    assert count_watertight_bodies(vertices) == 1
    assert compute_enclosed_volume_ml(vertices) == pytest.approx(30 * 12 * 12 / 1000, rel=0.005)


@pytest.mark.parametrize(("piece_slice_count", "expected_body_count"), [(2, 1), (10, 2)])
def test_a_detached_piece_is_omitted_only_within_the_volume_tolerance(
    piece_slice_count, expected_body_count
):
    lumen = np.zeros((30, 20, 20), bool)
    lumen[:, :12, :12] = lumen[10 : 10 + piece_slice_count, 14:, 14:] = True
    vertices = mesh_lumen(lumen)
    assert count_watertight_bodies(vertices) == expected_body_count
    assert compute_enclosed_volume_ml(vertices) == pytest.approx(lumen.sum() / 1000, rel=0.03)
