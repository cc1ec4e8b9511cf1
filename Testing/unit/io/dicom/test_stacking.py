"""Tilted stacks and rounded positions."""

import numpy as np
import pytest

from support.dicom import make_dicom_scan, make_slices, write_classic_series
from support.phantoms import make_affine
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.core.geometry import ITK_ORTHOGONALITY_TOLERANCE, RAS_TO_LPS
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.reader import check_slice_stack


def write_tilted_series(directory, tilt_deg):
    """Write one bright voxel in each slice, and return their positions (k, 3) in RAS."""
    scan = make_dicom_scan(6)
    scan.voxels[:] = 0
    scan.voxels[:, 10, 20] = 1000
    shift_ras = scan.ijk_to_ras[:3, 1] / 0.7 * 3 * np.tan(np.radians(tilt_deg))
    slices = make_slices(scan)
    for k, (_, attributes) in enumerate(slices):
        position_lps = attributes["ImagePositionPatient"] + k * RAS_TO_LPS[:3, :3] @ shift_ras
        attributes["ImagePositionPatient"] = position_lps.round(4).tolist()
    write_classic_series(directory, slices)
    return scan.grid.get_points_ras(scan.voxels > 0) + np.outer(range(6), shift_ras)


@pytest.mark.parametrize("tilt_deg", [0.2, 2, -10])
def test_tilted_stack_keeps_its_anatomy_in_position(tmp_path, tilt_deg):
    expected_points_ras = write_tilted_series(tmp_path, tilt_deg)
    scan = read_scan(tmp_path)
    assert scan.grid.shear < ITK_ORTHOGONALITY_TOLERANCE
    is_bright = scan.voxels > 0
    for k, expected_ras in enumerate(expected_points_ras):
        is_in_slice = np.argwhere(is_bright)[:, 0] == k
        weights = scan.voxels[is_bright][is_in_slice]
        centroid_ras = np.average(scan.grid.get_points_ras(is_bright)[is_in_slice], 0, weights)
        assert centroid_ras == pytest.approx(expected_ras, abs=0.04)
        assert weights.sum() == pytest.approx(1000)


def test_stack_check_rejects_a_tilt(tmp_path):
    write_tilted_series(tmp_path, 2)
    with pytest.raises(ScanError, match="tilted"):
        check_slice_stack(list(tmp_path.iterdir()))


def test_tilt_beyond_the_limit_is_rejected(tmp_path):
    write_tilted_series(tmp_path, 20)
    with pytest.raises(ScanError, match="sheared by 20 degrees"):
        read_scan(tmp_path)


def test_rounded_positions_of_thin_slices_keep_the_voxels(tmp_path):
    ijk_to_ras = make_affine((0.5, 0.5, 0.5), (15, -5, 170), (12.04, -30.04, 45.04))
    expected = Scan(make_dicom_scan().voxels, ijk_to_ras)
    slices = make_slices(expected)
    for _, attributes in slices:
        attributes["ImagePositionPatient"] = np.round(
            attributes["ImagePositionPatient"], 1
        ).tolist()
    scan = read_scan(write_classic_series(tmp_path, slices))
    assert np.array_equal(scan.voxels, expected.voxels)
    assert scan.grid.corners_ras == pytest.approx(expected.grid.corners_ras, abs=0.15)
