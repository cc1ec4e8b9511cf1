"""The five tilted planes and the measures' qualities in the panel and the console."""

from dataclasses import replace

import numpy as np
import pytest
import slicer

from host.panel_driver import get_tree_rows
from support.panel import use_worker_script
from support.paths import REPOSITORY_ROOT
from support.scenes import (
    add_block_result,
    make_coded_voxels,
    read_table_node,
    reopen_scene,
    use_decoding_predictor,
)
from UpperAirwaySegLib import InputError, Scan
from UpperAirwaySegLib.core.anatomy import LEVELS, Boundary
from UpperAirwaySegLib.core.head_pose import HeadPose, PoseSource
from UpperAirwaySegLib.core.levels import Plane
from UpperAirwaySegLib.measurement.finding import describe_finding
from UpperAirwaySegLib.measurement.quality import Quality
from UpperAirwaySegLib.pipeline.static import StaticPipeline
from UpperAirwaySegLib.slicer_ui.scene.markups import LevelMarkups
from UpperAirwaySegLib.slicer_ui.scene.views import jumpToPoint
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

TILTED_POSE = HeadPose(pitch_deg=14, roll_deg=-5, source=PoseSource.SKULL)
TILTED_LOCATOR_SCRIPT = f"""
import sys
from types import SimpleNamespace
sys.path[:1] = [{str(REPOSITORY_ROOT)!r}]
from UpperAirwaySegLib.core.anatomy import LEVELS
from UpperAirwaySegLib.core.head_pose import HeadPose
from UpperAirwaySegLib.pipeline import static, worker
static.StaticPipeline._create_predictor = lambda _: SimpleNamespace(
    frame=SimpleNamespace(pose=HeadPose(pitch_deg=14, roll_deg=-5)),
    propose_levels=lambda: {{level: (20, 8, 35 - 8 * i) for i, level in enumerate(LEVELS)}},
)
worker.main()
"""


def assert_proposed_normals_equal(volume_node, expected_normal_ras):
    markups = LevelMarkups(volume_node)
    for level in LEVELS:
        assert markups.getPlane(level).normal_ras == pytest.approx(expected_normal_ras, abs=1e-6)
    assert not markups.getUserLevels().get_planes()


def test_propose_keeps_tilt_unless_scanner_planes_are_chosen(block_node, panel, monkeypatch):
    use_worker_script(monkeypatch, TILTED_LOCATOR_SCRIPT)
    panel.click(panel.ui.proposeButton)
    assert_proposed_normals_equal(block_node, TILTED_POSE.superior_ras)
    panel.ui.planesComboBox.currentIndex = 1
    panel.click(panel.ui.proposeButton)
    assert_proposed_normals_equal(block_node, (0, 0, 1))


def test_tilted_plane_is_proposed_until_it_is_moved(block_node, panel, tmp_path):
    expected = add_block_result(block_node, TILTED_POSE).measurements
    panel.wait_until_idle()
    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    assert_proposed_normals_equal(panel.scan_node, TILTED_POSE.superior_ras)
    assert panel.nodes.measurements == expected

    markup_node = LevelMarkups(panel.scan_node).getNodes()[Boundary.PALATE_TIP]
    markup_node.SetOriginWorld(markup_node.GetOriginWorld() + 3 * TILTED_POSE.superior_ras)
    panel.wait_until_idle()
    assert panel.ui.palateTipState.text == "Yours"
    [(level, plane)] = panel.nodes.getMeasuredLevels().get_planes().items()
    assert level == Boundary.PALATE_TIP
    assert plane.normal_ras == pytest.approx(TILTED_POSE.superior_ras)

    panel.click(panel.ui.palateTipReset)
    assert_proposed_normals_equal(panel.scan_node, TILTED_POSE.superior_ras)
    panel.enter_text(panel.ui.epiglottisBaseHeight, "6.5")
    assert panel.nodes.measurements["levels_mm"]["epiglottis_base"] == 6.5


def test_console_sets_secondary_levels_and_planes(logic, monkeypatch):
    use_decoding_predictor(monkeypatch)
    decode = StaticPipeline.predict

    def predict(pipeline, levels):
        planes = pipeline.measurement_options.planes
        return replace(decode(pipeline, levels), plane_orientation=planes, levels=levels)

    monkeypatch.setattr(StaticPipeline, "predict", predict)
    volume_node = addVolume(Scan(make_coded_voxels(), np.eye(4)), "Scan")
    nodes = logic.process(
        volume_node, palateTip=16, epiglottisBase=12, planes="scanner", mode="static"
    )
    measurements = nodes.measureAgain().measurements
    levels_mm = measurements["levels_mm"]
    assert (levels_mm["palate_tip"], levels_mm["epiglottis_base"]) == (16, 12)
    assert measurements["provenance"]["settings"]["planes"] == "scanner"
    with pytest.raises(InputError, match="oblique"):
        logic.process(volume_node, planes="oblique")


def test_qualities_and_flags_are_shown_and_no_headline_is_suspect(block_panel):
    panel, ui, nodes = block_panel, block_panel.ui, block_panel.nodes
    row = next(row for row in nodes.getRows() if row.quality == Quality.LOWER_BOUND)
    assert panel.table[row.title].startswith("\u2265 ")
    item = get_tree_rows(ui.resultsTree)[list(panel.values).index(row.key)]
    assert (item.parent().text(0), item.text(2)) == (row.group, "lower bound")
    assert "at least" in item.toolTip(0)
    assert not ui.earlierVersionLabel.visible
    cells = read_table_node(nodes.tableNode)[row.title]
    assert (cells["Quality"], cells["Qualified value"]) == ("lower_bound", row.qualified_text)

    panel.enter_text(ui.superiorHeight, "100")  # out of view
    flags = nodes.measurements["flags"]
    assert {flag["kind"] for flag in flags} == {"check", "coverage"}
    for flag in flags:
        assert (flag["message"] in ui.flagsLabel.text) == (flag["kind"] == "check")
        assert (flag["message"] in ui.coverageLabel.text) == (flag["kind"] == "coverage")

    assert ui.findingLabel.text == describe_finding(nodes.measurements)
    assert panel.values["tongue_volume_ml"].startswith("? ")
    assert "Tongue" not in panel.headlines
    assert panel.headlines.items() <= panel.table.items()


@pytest.mark.parametrize("is_typed", [True, False])
def test_level_that_user_sets_at_proposed_height_stays_theirs(
    block_panel, block_node, is_typed, tmp_path
):
    panel, ui = block_panel, block_panel.ui
    proposed_planes, height_mm = panel.nodes.getProposedPlanes(), ui.inferiorHeight.value
    if is_typed:
        panel.enter_text(ui.inferiorHeight, str(height_mm))
    else:
        jumpToPoint((0, 0, height_mm))
        panel.click(ui.inferiorMark)
    assert (ui.inferiorState.text, ui.inferiorHeight.value) == ("Yours", height_mm)
    assert panel.nodes.measurements["provenance"]["levels_set_by_user"].keys() == {"inferior"}

    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    markups = LevelMarkups(panel.scan_node)
    markups.setProposedPlanes(proposed_planes | {Boundary.INFERIOR: Plane.from_height(3)})
    panel.wait_until_idle()
    assert ui.inferiorHeight.value == height_mm
    panel.click(ui.inferiorReset)
    assert (ui.inferiorState.text, ui.inferiorHeight.value) == ("Proposed", 3)


def test_leaving_height_field_without_typing_keeps_proposal(block_panel):
    block_panel.enter_text(block_panel.ui.inferiorHeight, "")
    assert block_panel.ui.inferiorState.text == "Proposed"


def test_switches_show_planes_and_result_in_3d(block_panel, block_node):
    panel, ui = block_panel, block_panel.ui
    display_nodes = [node.GetDisplayNode() for node in LevelMarkups(block_node).getNodes().values()]
    assert [(node.GetVisibility2D(), node.GetVisibility3D()) for node in display_nodes] == [
        (1, 0)
    ] * 5
    panel.click(ui.planesCheckBox)
    assert all(node.GetVisibility3D() for node in display_nodes)

    segments_node = panel.nodes.segmentationNode.GetDisplayNode()
    panel.click(ui.show3DButton)
    assert not segments_node.GetVisibility3D()
    panel.click(ui.areaCheckBox)
    surface_node = panel.nodes.areaSurfaceNode.GetDisplayNode()
    assert (ui.show3DButton.checked, surface_node.GetVisibility3D()) == (True, 1)
    panel.click(ui.show3DButton)
    assert (segments_node.GetVisibility3D(), surface_node.GetVisibility3D()) == (0, 0)
    panel.click(ui.show3DButton)  # the host's layout has no 3D view
    assert panel.app.layout_manager.layout_ids == [slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView]
