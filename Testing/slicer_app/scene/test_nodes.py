"""Non-linear parent transforms."""

import numpy as np
import pytest

from support.phantoms import make_affine
from support.scenes import (
    add_block_result,
    add_parent_grid_transform,
    add_parent_transform,
    add_result,
    add_series,
    make_tube_series,
    make_waist_phantom,
)
from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.slicer_ui.scene.markups import LevelMarkups
from UpperAirwaySegLib.slicer_ui.scene.nodes import getWorldMatrix
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume


@pytest.fixture
def block_node(app):
    scan, _ = make_waist_phantom()
    return addVolume(scan, "Blocks")


def test_negligible_warp_does_not_change_static_result(block_node):
    expected = add_block_result(block_node).measurements
    add_parent_grid_transform(block_node, 0.002)
    nodes = add_block_result(block_node)
    assert nodes.measureAgain().measurements == expected
    assert not nodes.isEdited()
    assert nodes.segmentationNode.GetParentTransformNode() is None
    markups = LevelMarkups(block_node)
    markups.setProposedPlanes(nodes.getProposedPlanes())
    assert markups.getUserLevels() == Levels()


def test_negligible_warp_does_not_change_dynamic_result(app):
    series, prediction = make_tube_series("sagittal-cine")
    volume_node = add_series(series)
    expected = add_result(volume_node, prediction.mode, prediction).measurements
    transform_node = add_parent_grid_transform(volume_node, 0.002)
    nodes = add_result(volume_node, prediction.mode, prediction)
    assert nodes.measurements == expected
    assert not nodes.isEdited()
    assert nodes.segmentationNode.GetParentTransformNode() is None
    assert volume_node.GetParentTransformNode() == transform_node


@pytest.mark.parametrize("is_inverted", [False, True])
def test_linear_transforms_around_negligible_warp_apply(block_node, is_inverted):
    inner_matrix = make_affine(origin_ras=(0, 0, 100))
    outer_matrix = make_affine(rotation_deg=(10, 0, 0))
    warp_node = add_parent_grid_transform(add_parent_transform(block_node, inner_matrix), 0.049)
    if is_inverted:
        warp_node.Inverse()
    add_parent_transform(warp_node, outer_matrix)
    assert np.allclose(getWorldMatrix(block_node), outer_matrix @ inner_matrix)


@pytest.mark.parametrize("displacement_mm", [0.051, -2])
def test_larger_warp_is_rejected(logic, block_node, displacement_mm):
    add_parent_grid_transform(block_node, displacement_mm)
    with pytest.raises(ScanError, match="non-linear transform Acquisition"):
        logic.process(block_node)
