"""Editing segments without leaving the module. Slicer's own editor logic applies each stroke."""

import json
import threading

import numpy as np
import pytest
import slicer

from host.pythonqt import unwrap
from support.phantoms import LABEL_VALUES
from support.scenes import get_segment_array, make_waist_phantom, paint_segment, reopen_scene
from UpperAirwaySegLib.core.anatomy import STATIC_STRUCTURES
from UpperAirwaySegLib.measurement import static
from UpperAirwaySegLib.slicer_ui.scene.markups import LevelMarkups
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

READY_SEGMENT_IDS = ("adenoid", "palatine_tonsils", "pterygoids")


@pytest.fixture
def editor_panel(block_panel):
    block_panel.click(block_panel.ui.editButton)
    return block_panel


@pytest.fixture
def stroke():
    """1,000 voxels of 1 mm, all inside the phantom's tongue of 8 mL."""
    _, labels = make_waist_phantom()
    voxels = np.zeros(labels.shape, bool)
    voxels[14:24, 18:28, 14:24] = True
    assert (labels[voxels] == LABEL_VALUES["tongue"]).all()
    return voxels


def get_volume_ml(panel, name):
    return panel.nodes.measurements["structures"][name]["volume_ml"]


def test_measures_follow_painting_of_structure_that_was_not_found(editor_panel, stroke):
    panel, segments = editor_panel, editor_panel.nodes.segmentationNode.GetSegmentation()
    assert segments.GetSegmentIDs() == (*STATIC_STRUCTURES, *READY_SEGMENT_IDS)
    assert panel.values["epiglottis_volume_ml"] == "\u2013"
    assert not panel.nodes.isEdited()
    panel.paint("epiglottis", stroke)
    assert panel.values["epiglottis_volume_ml"] == "1.0 mL"
    assert get_volume_ml(panel, "tongue") == 7  # a standard structure replaces the others
    panel.paint("epiglottis", stroke, erase=True)
    assert panel.values["epiglottis_volume_ml"] == "\u2013"
    assert not panel.ui.outOfDateBox.visible


def test_custom_segments_overlap_and_are_measured_saved_and_exported(
    editor_panel, stroke, tmp_path
):
    panel, segments = editor_panel, editor_panel.nodes.segmentationNode.GetSegmentation()
    panel.paint("adenoid", stroke)
    assert (panel.table["Adenoid"], get_volume_ml(panel, "tongue")) == ("1.0 mL", 8)
    segment_id = segments.AddEmptySegment()
    stroke[19:] = False
    panel.paint(segment_id, stroke)
    segments.GetSegment(segment_id).SetName("<b>Cyst")
    panel.wait_until_idle()
    assert panel.table["<b>Cyst"] == "0.5 mL"

    table = panel.table
    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    assert (panel.table, panel.nodes.isOutOfDate()) == (table, False)
    panel.nodes.save(tmp_path / "out")
    exported = json.loads((tmp_path / "out" / "measurements.json").read_bytes())
    volumes_ml = {
        entry["title"]: entry["volume_ml"] for entry in exported["custom_structures"].values()
    }
    assert volumes_ml == {"Adenoid": 1, "<b>Cyst": 0.5}
    assert (tmp_path / "out" / "surfaces" / "adenoid.stl").is_file()


def test_running_measurement_is_previewed_and_keeps_later_edit(block_panel, monkeypatch):
    panel, release_event = block_panel, threading.Event()
    measure_tongue_fat, initial_measurements = static.measure_tongue_fat, panel.nodes.measurements

    def measure_after_release(*arguments):
        assert release_event.wait(60)
        return measure_tongue_fat(*arguments)

    monkeypatch.setattr(static, "measure_tongue_fat", measure_after_release)
    panel.ui.hardPalateHeight.value = 22.5
    panel.app.wait_until(lambda: panel.values["airway_length_mm"] == "13.0 mm")
    assert "updating" in panel.ui.resultsSection.text
    assert panel.ui.exportButton.enabled
    assert panel.nodes.measurements == initial_measurements
    _, labels = make_waist_phantom()
    walls = labels == LABEL_VALUES["retropalatal_walls"]
    walls[:, :, 24:] = False
    paint_segment(panel.nodes, "retropalatal_walls", walls)
    release_event.set()
    panel.wait_until_idle()
    assert not get_segment_array(panel.nodes, "retropalatal_walls")[:, :, 24:].any()
    assert panel.nodes.measurements["levels_mm"]["hard_palate"] == 22.5
    assert not panel.nodes.isOutOfDate()


def test_structure_that_level_removes_keeps_empty_segment(block_panel):
    panel, segments = block_panel, block_panel.nodes.segmentationNode.GetSegmentation()
    panel.enter_text(panel.ui.inferiorHeight, "12")
    assert not get_segment_array(panel.nodes, "laryngeal_airway").any()
    surface = segments.GetSegment("laryngeal_airway").GetRepresentation("Closed surface")
    assert surface is None or surface.GetNumberOfPoints() == 0
    panel.click(panel.ui.inferiorReset)
    assert get_volume_ml(panel, "laryngeal_airway") > 0
    surface = segments.GetSegment("laryngeal_airway").GetRepresentation("Closed surface")
    assert surface.GetNumberOfPoints() > 0


def test_opening_editor_restores_deleted_segments(block_panel):
    segments = block_panel.nodes.segmentationNode.GetSegmentation()
    initial_ids = segments.GetSegmentIDs()
    for segment_id in ("mandible", "pterygoids"):
        segments.RemoveSegment(segment_id)
    block_panel.click(block_panel.ui.editButton)
    assert segments.GetSegmentIDs() == initial_ids


@pytest.mark.parametrize(
    "leave_editor",
    [
        lambda panel: panel.click(panel.ui.editButton),
        lambda panel: panel.widget.exit(),
        lambda panel: panel.select_scan(addVolume(make_waist_phantom()[0], "Other")),
        lambda panel: slicer.mrmlScene.RemoveNode(panel.nodes.segmentationNode),
    ],
)
def test_leaving_editor_releases_brush_keys_and_planes(editor_panel, block_node, leave_editor):
    editor = unwrap(editor_panel.widget.panel.editor.widget)
    markup_nodes = LevelMarkups(block_node).getNodes().values()
    editor.setActiveEffectByName("Paint")
    assert editor.has_shortcuts
    assert all(node.GetLocked() for node in markup_nodes)
    leave_editor(editor_panel)
    editor_panel.app.wait_until(editor_panel.is_idle)
    assert (editor.effect_name, editor.has_shortcuts) == ("", False)
    assert editor.logic.GetSegmentationNode() is None
    assert not any(node.GetLocked() for node in markup_nodes)
