import numpy as np
import pytest
from hypothesis import given, strategies

from support.phantoms import AFFINE_STRATEGY, VOXEL_ORDERS, make_affine
from UpperAirwaySegLib import Scan, Series
from UpperAirwaySegLib.errors import ScanError


def make_numbered_voxels():
    return np.arange(4 * 5 * 6).reshape(4, 5, 6)


@given(AFFINE_STRATEGY, strategies.sampled_from(VOXEL_ORDERS))
def test_reordering_keeps_each_voxels_position_in_the_patient(affine, order):
    scan = Scan(make_numbered_voxels(), affine)
    reordered = scan.reorder(*order)
    for value in (0, 7, 119):
        assert np.allclose(
            scan.grid.get_points_ras(scan.voxels == value),
            reordered.grid.get_points_ras(reordered.voxels == value),
        )
    canonical = reordered.to_ras_order()
    assert np.array_equal(canonical.voxels, scan.to_ras_order().voxels)
    assert np.array_equal(canonical.reorder_like(reordered.grid).voxels, reordered.voxels)


@pytest.mark.parametrize(
    ("affine", "cause"),
    [
        (make_affine((1000, 1000, 1000)), "spacing"),
        (make_affine((0.001, 1, 1)), "spacing"),
        (make_affine(origin_ras=(0, np.nan, 0)), "origin"),
        (np.eye(4) + np.diag([0.27, 0, 0], 1), "sheared"),
        (np.eye(3), "4 x 4"),
    ],
)
def test_invalid_geometry_is_rejected_with_its_cause(affine, cause):
    with pytest.raises(ScanError, match=cause):
        Scan(make_numbered_voxels(), affine)


def test_arrays_beyond_the_size_limits_are_rejected():
    with pytest.raises(ScanError, match="800 x 800 x 800"):
        Scan(np.broadcast_to(np.int16(1), (800, 800, 800)), np.eye(4))
    with pytest.raises(ScanError, match="8 x 8 x 1 x 40000"):
        Series(np.broadcast_to(np.int16(1), (40_000, 1, 8, 8)), np.eye(4))
