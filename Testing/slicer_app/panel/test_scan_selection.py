"""A result is only ever shown on its own scan."""

import pytest
import slicer

from support.panel import use_worker_predictor
from support.scenes import add_block_result, make_waist_phantom
from UpperAirwaySegLib.slicer_ui.scene.views import getViewedScanNode
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

BLOCKING_PREDICTOR_TEMPLATE = """
import os, time
def predict(pipeline, levels, progress):
    progress(0.5, "Waiting")
    while not os.path.exists({release_path!r}):
        time.sleep(0.01)
    return make_fake_prediction(pipeline.grid, levels)
"""


@pytest.fixture
def release_path(tmp_path, monkeypatch):
    """The worker's prediction blocks until this file exists."""
    path = tmp_path / "release"
    use_worker_predictor(monkeypatch, BLOCKING_PREDICTOR_TEMPLATE.format(release_path=str(path)))
    return path


def load_other_scan():
    """Add a scan and show it in the slice views, as Slicer's readers do."""
    scan, _ = make_waist_phantom()
    volume_node = addVolume(scan, "Other")
    slicer.util.setSliceViewerLayers(background=volume_node)
    return volume_node


def test_selector_follows_viewed_scan(block_panel):
    first_nodes, other_node = block_panel.nodes, load_other_scan()
    block_panel.wait_until_idle()
    assert block_panel.scan_node == other_node
    assert not first_nodes.segmentationNode.GetDisplayVisibility()


def test_scan_loaded_during_run_does_not_stay_under_result(block_panel, block_node, release_path):
    panel, first_nodes = block_panel, block_panel.nodes
    panel.start_segmentation()
    other_node = load_other_scan()
    panel.app.process_events()
    assert getViewedScanNode() == block_node  # the previous result is still visible

    slicer.util.setSliceViewerLayers(background=other_node)
    panel.app.process_events()
    assert getViewedScanNode() == block_node

    release_path.touch()
    panel.wait_until_idle()
    assert (panel.scan_node, getViewedScanNode()) == (block_node, block_node)
    assert panel.nodes not in (None, first_nodes)
    assert panel.nodes.segmentationNode.GetDisplayVisibility()


def test_run_that_ends_in_another_module_shows_its_own_scan(block_node, panel, release_path):
    panel.start_segmentation()
    panel.widget.exit()
    load_other_scan()
    release_path.touch()
    panel.wait_until_idle()
    assert getViewedScanNode() == block_node
    assert panel.nodes.segmentationNode.GetDisplayVisibility()


def test_console_result_of_unselected_scan_is_hidden(block_panel):
    scan, _ = make_waist_phantom()
    other_nodes = add_block_result(addVolume(scan, "Other"))
    block_panel.wait_until_idle()
    assert not other_nodes.segmentationNode.GetDisplayVisibility()
    assert block_panel.nodes.segmentationNode.GetDisplayVisibility()
