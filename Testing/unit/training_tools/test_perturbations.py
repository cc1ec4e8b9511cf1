"""The geometry of the perturbations."""

import json

import numpy as np
import pytest

from tools.perturbations import PERTURBATIONS, read_normalized_case
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.io.writers import write_scan

CENTER_RAS = (30, 30, 30)


@pytest.fixture
def ramp_scan():
    """A 60 mm cube of 1 mm voxels, whose intensity is the S coordinate."""
    return Scan(np.indices((60, 60, 60))[0].astype(np.float32), np.eye(4))


def perturb_scan(scan, name):
    return PERTURBATIONS[name](scan, np.array(CENTER_RAS))


def get_voxel_centers_ras(scan):
    return scan.grid.get_points_ras(np.ones(scan.voxels.shape, bool))


@pytest.mark.parametrize(
    ("name", "expected_shape"),
    [("5 mm slices", (12, 60, 60)), ("no larynx", (50, 60, 60)), ("no nose", (55, 60, 60))],
)
def test_resliced_and_cropped_voxels_keep_their_positions(ramp_scan, name, expected_shape):
    scan = perturb_scan(ramp_scan, name).scan
    assert scan.voxels.shape == expected_shape
    np.testing.assert_allclose(scan.voxels.ravel(), get_voxel_centers_ras(scan)[:, 2], atol=1e-4)


def test_affine_of_a_pose_change_follows_the_voxels(ramp_scan):
    perturbed = perturb_scan(ramp_scan, "pitch 25 up")
    expected_ras = transform_points(perturbed.affine, get_voxel_centers_ras(ramp_scan))
    np.testing.assert_allclose(get_voxel_centers_ras(perturbed.scan), expected_ras, atol=1e-9)
    assert np.degrees(np.arcsin(perturbed.affine[2, 1])) == pytest.approx(25)


@pytest.mark.parametrize(
    ("tongue_polygons", "expected_intensity"), [([[[20, 30], [30, 30], [30, 40]]], 8), ([], 44.5)]
)
def test_case_without_landmarks_is_centered_on_its_airway_and_normalized(
    ramp_scan, tmp_path, tongue_polygons, expected_intensity
):
    structures = {"airway": [[[20, 10], [30, 10], [30, 20], [20, 20]]], "tongue": tongue_polygons}
    plane = {"plane": "axial", "at_mm": 8, "structures": structures}
    outlines = {"landmarks_ras": {"palate_tip": None}, "planes": [plane]}
    (tmp_path / "scan.json").write_text(json.dumps(outlines))
    write_scan(ramp_scan, tmp_path / "scan.nii.gz")
    case = read_normalized_case(tmp_path / "scan.nii.gz", tmp_path / "scan.json")
    assert case.center_ras == pytest.approx((25, 15, 8), abs=0.02)
    np.testing.assert_allclose(case.scan.voxels, ramp_scan.voxels / expected_intensity)
