"""The confidence and the artefact flags, on perturbed copies of the synthetic head."""

import numpy as np
import pytest

from support.phantoms import LABEL_VALUES
from support.results import compute_dice, get_flags
from tools.perturbations import SEVERE_PERTURBATIONS
from UpperAirwaySegLib import Scan, measure, segment
from UpperAirwaySegLib.core.anatomy import LUMEN, PHARYNX_PARTS
from UpperAirwaySegLib.errors import ScanError

QUALITY_FLAG_CODES = {"low_confidence", "metal", "motion", "defaced"}


@pytest.fixture(scope="module")
def unit_scan(head_scan, head_result):
    """The head in RAS voxel order, with a median tongue intensity of one."""
    tongue_intensity = np.median(head_scan.voxels[head_result.labels == LABEL_VALUES["tongue"]])
    voxels = (head_scan.voxels / tongue_intensity).astype(np.float32)
    return Scan(voxels, head_scan.ijk_to_ras).to_ras_order()


@pytest.fixture(scope="module")
def uvula_tip_ras(head_scan, head_result):
    points_ras = head_scan.grid.get_points_ras(head_result.labels == LABEL_VALUES["soft_palate"])
    return points_ras[points_ras[:, 2].argmin()]


def perturb_scan(scan, name, uvula_tip_ras):
    return SEVERE_PERTURBATIONS[name](scan, uvula_tip_ras).scan


def get_quality_flag_codes(result):
    return {code for code, _ in get_flags(result)} & QUALITY_FLAG_CODES


def select_structures(result, names):
    return np.isin(result.labels, [LABEL_VALUES[name] for name in names])


def test_clean_scan_has_high_confidence_and_no_flags(head_result):
    assert 0.85 < head_result.measurements["confidence"] < 1
    assert not get_quality_flag_codes(head_result)


def test_supplied_labels_have_no_confidence(head_scan, head_result):
    assert measure(head_scan, head_result.segmentation).measurements["confidence"] is None


@pytest.mark.parametrize(("name", "code"), [("motion 3 mm", "motion"), ("defaced", "defaced")])
def test_artifact_raises_its_own_flag(unit_scan, uvula_tip_ras, name, code):
    result = segment(perturb_scan(unit_scan, name, uvula_tip_ras))
    assert get_quality_flag_codes(result) - {"low_confidence"} == {code}


def test_dental_signal_void_is_flagged_and_not_labeled_as_lumen(unit_scan, uvula_tip_ras):
    shape = unit_scan.voxels.shape
    offsets_mm = unit_scan.grid.get_points_ras(np.ones(shape, bool)) - uvula_tip_ras
    is_void = (np.linalg.norm(offsets_mm - (22, 50, 5), axis=1) < 20).reshape(shape)
    result = segment(Scan(unit_scan.voxels * np.where(is_void, 0.03, 1), unit_scan.ijk_to_ras))
    assert get_quality_flag_codes(result) == {"metal"}
    assert select_structures(result, LUMEN)[is_void].mean() < 0.005


def test_inaccurate_airway_has_low_confidence(unit_scan, uvula_tip_ras):
    expected = select_structures(segment(unit_scan), PHARYNX_PARTS)
    result = segment(perturb_scan(unit_scan, "bright air", uvula_tip_ras))
    assert compute_dice(select_structures(result, PHARYNX_PARTS), expected) < 0.8
    assert "low_confidence" in get_quality_flag_codes(result)


def make_knee_phantom():
    """Return subcutaneous fat, muscle, two bones with marrow and dark cortex, and a joint space."""
    superior_mm, anterior_mm, right_mm = (np.indices((80, 80, 80)) - 40) * 2.0
    radius_mm = np.hypot(right_mm, anterior_mm)
    bone_radius_mm = 15 + 17 * np.exp(-((superior_mm / 30) ** 2))
    bone_distance_mm = np.hypot(right_mm / 1.2, anterior_mm - 10) - bone_radius_mm
    is_joint = np.abs(superior_mm + 3 * np.cos(right_mm / 7)) < 3
    voxels = np.select(
        [radius_mm > 62, radius_mm > 52, bone_distance_mm > 2, is_joint | (bone_distance_mm > -1)],
        [0, 2.5, 1, 0.1],
        default=2.3,
    )
    voxels = np.abs(voxels + np.random.default_rng(0).normal(0, 0.06, voxels.shape))
    return Scan(voxels.astype(np.float32), np.diag([2.0, 2, 2, 1]))


def test_knee_is_rejected():
    with pytest.raises(ScanError, match="No upper airway"):
        segment(make_knee_phantom(), mode="static")
