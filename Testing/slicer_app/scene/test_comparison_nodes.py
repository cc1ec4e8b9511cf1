from dataclasses import replace

import numpy as np
import pytest
import slicer

from support.phantoms import make_affine
from support.scenes import (
    add_block_result,
    add_dynamic_result,
    get_node_ids,
    get_segment_array,
    make_tube_series,
    make_waist_phantom,
    paint_segment,
)
from UpperAirwaySegLib import InputError
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.slicer_ui.scene.comparison_nodes import compareNodes
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

MOVEMENT = make_affine(rotation_deg=(12, 0, 0), origin_ras=(20, -10, 30))


def add_visit(ijk_to_ras, pitch_deg):
    scan, _ = make_waist_phantom()
    volume_node = addVolume(replace(scan, ijk_to_ras=ijk_to_ras), "Visit")
    return add_block_result(volume_node, HeadPose(pitch_deg=pitch_deg, source=PoseSource.SKULL))


def get_table_rows(table_node):
    return {
        table_node.GetCellText(row, 0): [
            table_node.GetCellText(row, column) for column in (2, 3, 4)
        ]
        for row in range(table_node.GetNumberOfRows())
    }


def test_a_comparison_measures_edits_and_aligns_the_surfaces(app, tmp_path):
    before, after = add_visit(np.eye(4), 0.0), add_visit(MOVEMENT, 12.0)
    voxels = get_segment_array(after, "other_tongue")
    voxels[:6] = 0
    paint_segment(after, "other_tongue", voxels)
    initial_ids = get_node_ids()

    compareNodes(before, after)
    node_count = len(get_node_ids())
    nodes = compareNodes(before, after)
    assert len(get_node_ids()) == node_count
    rows = get_table_rows(nodes.tableNode)
    assert rows["Other tongue"] == ["7.3", "5.8", "-1.5"]
    assert rows["Head pitch"][2] == "+12.0"

    first, second = (slicer.util.arrayFromModelPoints(node) for node in nodes.modelNodes)
    assert second == pytest.approx(first, abs=0.1)
    matrix = slicer.util.arrayFromTransformMatrix(nodes.transformNode)
    assert matrix @ MOVEMENT == pytest.approx(np.eye(4), abs=0.11)
    assert after.volumeNode.GetParentTransformNode() is None
    for index in range(2):
        table_node = nodes.chartNode.GetNthPlotSeriesNode(index).GetTableNode()
        depths_mm, areas_mm2 = (
            slicer.util.arrayFromTableColumn(table_node, name)
            for name in ("distance_mm", "area_mm2")
        )
        assert depths_mm[areas_mm2.argmin()] == pytest.approx(5.5, abs=0.6)

    nodes.save(tmp_path)
    assert (tmp_path / "comparison.html").is_file()
    nodes.remove()
    assert get_node_ids() == initial_ids


def test_series_get_only_a_table_and_other_pairs_are_rejected(app):
    first, second = (
        add_dynamic_result(*make_tube_series("sagittal-cine", radii_mm))
        for radii_mm in ((8, 0), (8, 8))
    )
    nodes = compareNodes(first, second)
    changes = {change.key: change.change for change in nodes.changes}
    assert changes["retropalatal_gap_closures"] == -1
    assert (nodes.chartNode, nodes.modelNodes, nodes.transformNode) == (None, [], None)

    static = add_visit(np.eye(4), 0.0)
    initial_ids = get_node_ids()
    for other, expected_text in ((first, "same result"), (static, "modes"), (None, "NoneType")):
        with pytest.raises(InputError, match=expected_text):
            compareNodes(first, other)
    assert get_node_ids() == initial_ids
