"""The panel on static scans, with the real networks."""

import gzip

import numpy as np
import pytest
import slicer

from host.panel_driver import is_process_running
from host.views import SliceView
from support.panel import (
    FAKE_PREDICTOR_SOURCE,
    read_files_by_name,
    use_directory_dialog,
    use_worker_predictor,
)
from support.phantoms import LABEL_VALUES, make_affine
from support.results import get_volumes_ml, read_directory_contents
from support.scenes import (
    add_block_result,
    add_parent_transform,
    add_parent_warp,
    get_displayed_labels,
    get_node_ids,
    get_segment_array,
    get_view_position_ras,
    make_coded_voxels,
    make_waist_phantom,
    paint_segment,
    use_decoding_predictor,
)
from UpperAirwaySegLib import Levels, Scan, read_scan, segment
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.io.labels import read_labels
from UpperAirwaySegLib.slicer_ui.scene.markups import LevelMarkups
from UpperAirwaySegLib.slicer_ui.scene.nodes import removeNode
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume
from UpperAirwaySegLib.training.data.cases import discover_training_cases

# Only this process's networks are cached. The worker's, with which they are compared, are not.
pytestmark = [pytest.mark.panel, pytest.mark.usefixtures("cached_inference")]


@pytest.fixture
def head_panel(head_node, panel):
    return panel


@pytest.fixture
def result_panel(head_node, panel):
    """The panel with a result from the console, which avoids starting a worker."""
    panel.widget.logic.process(head_node)
    panel.wait_until_idle()
    return panel


@pytest.mark.usefixtures("warm_up")
def test_one_click_on_warm_worker_matches_python_api_without_scrolling(head_panel, head_result):
    panel, ui = head_panel, head_panel.ui
    panel.app.wait_until(lambda: panel.scheduler.worker.pid)
    worker_pid = panel.scheduler.worker.pid
    assert panel.start_segmentation() == worker_pid
    assert ui.cancelButton.visible
    panel.wait_until_idle()
    panel.app.process_events()
    assert len(panel.headlines) == 6
    assert panel.is_in_viewport(ui.scanSelector)
    assert panel.is_in_viewport(ui.headlineBox)
    assert not panel.app.scroll_area.horizontalScrollBar().isVisible()
    assert not LevelMarkups(panel.scan_node).isVisibleIn3D()
    assert np.array_equal(get_displayed_labels(panel.nodes), head_result.labels)
    assert panel.table["Tongue"] == f"{get_volumes_ml(head_result)['tongue']:.1f} mL"
    assert ui.hardPalateState.text == "Proposed"
    assert ui.hardPalateHeight.value == head_result.measurements["levels_mm"]["hard_palate"]
    assert panel.app.layout_manager.focal_point_reset_count == 1
    panel.click(ui.proposeButton)
    assert panel.scheduler.worker.pid == worker_pid
    panel.widget.cleanup()
    assert not is_process_running(worker_pid)


def test_sample_loads_and_propose_keeps_user_levels(head_panel):
    panel, ui = head_panel, head_panel.ui
    panel.click(ui.sampleButton)
    assert panel.scan_node.GetName() == "Synthetic head"
    panel.enter_text(ui.inferiorHeight, "-120")
    panel.click(ui.proposeButton)
    assert (ui.superiorState.text, ui.inferiorState.text) == ("Proposed", "Yours")
    assert ui.inferiorHeight.value == -120
    panel.click(ui.inferiorReset)
    assert ui.inferiorState.text == "Proposed"
    assert ui.inferiorHeight.value < -122
    panel.click(ui.superiorGoTo)
    assert get_view_position_ras()[2] == pytest.approx(ui.superiorHeight.value)


def test_marked_slice_of_oblique_scan_becomes_the_level(panel, head_scan):
    scan = Scan(head_scan.voxels, make_affine(rotation_deg=(12, 0, 0)) @ head_scan.ijk_to_ras)
    volume_node = addVolume(scan, "Oblique")
    panel.select_scan(volume_node)
    slice_node = panel.app.slice_logics["Red"].GetSliceNode()
    slice_node.RotateToVolumePlane(volume_node)
    slice_node.JumpSliceByOffsetting(*(scan.ijk_to_ras @ (10, 10, 45.3, 1))[:3])
    panel.click(panel.ui.hardPalateMark)
    panel.click(panel.ui.applyButton)
    slice_node.SetOrientation("Axial")
    expected = segment(scan, Levels.from_slices(scan, hard_palate=45))
    assert np.array_equal(get_displayed_labels(panel.nodes), expected.labels)
    assert expected.segmentation.masks["nasopharynx"].box[0].start == 45


def test_unordered_levels_disable_apply(head_panel):
    panel, ui = head_panel, head_panel.ui
    panel.enter_text(ui.superiorHeight, "-60")
    panel.enter_text(ui.hardPalateHeight, "-40")
    assert not ui.applyButton.enabled
    assert "out of order" in panel.status
    assert "-60.0 mm" in panel.status
    panel.click(ui.superiorReset)
    assert ui.applyButton.enabled
    assert (panel.status, ui.superiorState.text) == ("", "")


def test_warp_disables_apply_and_is_named(head_panel, head_node):
    add_parent_warp(head_node)
    head_panel.wait_until_idle()
    assert not head_panel.ui.applyButton.enabled
    assert "My warp" in head_panel.status


def test_invalid_geometry_disables_apply(panel):
    volume_node = addVolume(Scan(make_coded_voxels(), np.eye(4)), "Scan")
    for element, value, cause in (
        ((1, 2), 0.001, ""),
        ((1, 2), 0.27, "sheared"),
        ((0, 0), 1000, "spacing"),
    ):
        ijk_to_ras = np.eye(4)
        ijk_to_ras[element] = value
        volume_node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(ijk_to_ras))
        panel.widget.enter()
        assert cause in panel.status
        assert panel.ui.applyButton.enabled == (not cause)


def test_moving_level_repartitions_and_keeps_edits(result_panel, head_scan, head_result):
    panel, ui = result_panel, result_panel.ui
    tongue = head_result.labels == LABEL_VALUES["tongue"]
    tongue[:, :, :50] = False
    paint_segment(panel.nodes, "tongue", tongue)
    panel.enter_text(ui.hardPalateHeight, "-56")
    expected = segment(head_scan, Levels(hard_palate=-56)).labels
    expected[(expected == LABEL_VALUES["tongue"]) & ~tongue] = 0
    assert np.array_equal(get_displayed_labels(panel.nodes), expected)
    assert panel.table["Tongue"] == f"{tongue.sum() * head_scan.grid.voxel_volume_ml:.1f} mL"
    assert not ui.outOfDateBox.visible
    assert not panel.scheduler.isBusy()


def test_dragging_markup_in_slice_view_moves_level(result_panel, head_node):
    panel = result_panel
    view = SliceView(panel.app.slice_logics["Yellow"], 300)
    start_ras = np.array(LevelMarkups(head_node).getPlane(Boundary.HARD_PALATE).point_ras)
    view.node.SetFieldOfView(150, 150, 1)
    view.node.JumpSliceByCentering(*start_ras)
    initial_volume_text = panel.table["Nasopharynx"]
    view.drag_mouse(start_ras, start_ras - (0, 0, 8))
    view.close()
    panel.wait_until_idle()
    assert panel.ui.hardPalateState.text == "Yours"
    assert panel.ui.hardPalateHeight.value == pytest.approx(start_ras[2] - 8, abs=1)
    assert panel.table["Nasopharynx"] != initial_volume_text


def test_new_run_keeps_edited_result(result_panel, head_result, monkeypatch):
    panel, first_nodes = result_panel, result_panel.nodes
    tongue = head_result.labels == LABEL_VALUES["tongue"]
    paint_segment(first_nodes, "epiglottis", tongue)
    panel.wait_until_idle()
    assert panel.table["Epiglottis"] == "? " + panel.table["Tongue"]  # an unusual volume
    assert "overlap" in panel.ui.flagsLabel.text
    use_worker_predictor(monkeypatch, FAKE_PREDICTOR_SOURCE)
    panel.click(panel.ui.applyButton)
    assert panel.nodes != first_nodes
    assert "is kept" in panel.status
    assert np.array_equal(get_segment_array(first_nodes, "epiglottis") > 0, tongue)


def test_edit_aligns_views_with_oblique_scan(panel, monkeypatch):
    use_decoding_predictor(monkeypatch)
    ijk_to_ras = make_affine((1, 1, 1.2), rotation_deg=(20, 0, 0))
    volume_node = addVolume(Scan(make_coded_voxels(), ijk_to_ras), "Oblique")
    panel.widget.logic.process(volume_node, mode="static")
    panel.wait_until_idle()
    panel.click(panel.ui.editButton)
    for logic in panel.app.slice_logics.values():
        slice_node = logic.GetSliceNode()
        normal_ras = slicer.util.arrayFromVTKMatrix(slice_node.GetSliceToRAS())[:3, 2]
        slice_node.SetOrientationToDefault()
        assert np.sum(np.abs(normal_ras @ ijk_to_ras[:3, :3]) > 1e-6) == 1


def test_clicking_row_jumps_into_structure(result_panel, head_scan, head_result):
    result_panel.click_measure("fat_pads_volume_ml")
    i, j, k, _ = np.round(head_scan.grid.ras_to_ijk @ (*get_view_position_ras(), 1)).astype(int)
    assert head_result.labels[k, j, i] == LABEL_VALUES["fat_pads"]


def test_export_matches_python_api_and_asks_before_replacing(
    result_panel, head_result, tmp_path, monkeypatch
):
    panel, output_directory = result_panel, tmp_path / "panel"
    head_result.save(tmp_path / "api")
    expected = read_files_by_name(tmp_path / "api")
    use_directory_dialog(monkeypatch, output_directory)
    panel.click(panel.ui.exportButton)
    assert read_files_by_name(output_directory) == expected
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda _: False)
    panel.enter_text(panel.ui.inferiorHeight, "-118")
    panel.click(panel.ui.exportButton)
    assert read_files_by_name(output_directory) == expected


def test_levels_and_results_belong_to_their_scan(result_panel, head_scan, head_node):
    panel, ui = result_panel, result_panel.ui
    panel.enter_text(ui.inferiorHeight, "-118")
    displayed_nodes = [panel.nodes.segmentationNode, *LevelMarkups(head_node).getNodes().values()]
    panel.select_scan(addVolume(head_scan, "Other"))
    assert ui.inferiorState.text == ""
    assert not ui.resultsSection.visible
    assert not any(node.GetDisplayVisibility() for node in displayed_nodes)
    panel.select_scan(head_node)
    assert ui.inferiorHeight.value == -118
    assert all(node.GetDisplayVisibility() for node in displayed_nodes)
    removeNode(head_node)
    panel.wait_until_idle()
    assert not slicer.util.getNodesByClass("vtkMRMLMarkupsPlaneNode")


def test_cropped_scan_can_be_segmented_again(result_panel, head_scan, head_node, monkeypatch):
    panel = result_panel
    slicer.util.updateVolumeFromArray(head_node, head_scan.voxels[:70])
    panel.widget.enter()
    assert "cropped" in panel.status
    assert panel.ui.outOfDateBox.visible
    use_worker_predictor(monkeypatch, FAKE_PREDICTOR_SOURCE)
    panel.click(panel.ui.applyButton)
    assert get_displayed_labels(panel.nodes).shape[0] == 70
    assert not panel.ui.outOfDateBox.visible


def test_levels_and_results_follow_parent_transform(head_panel, head_node):
    panel, ui = head_panel, head_panel.ui
    transform_node = add_parent_transform(head_node, make_affine(origin_ras=(0, 0, 100)))
    panel.widget.logic.process(head_node, inferior=-18)
    panel.wait_until_idle()
    labels = get_displayed_labels(panel.nodes)
    slicer.util.updateTransformMatrixFromArray(transform_node, make_affine(origin_ras=(7, 0, 130)))
    panel.wait_until_idle()
    assert (ui.inferiorHeight.value, ui.superiorState.text) == (12, "Proposed")
    assert np.array_equal(get_displayed_labels(panel.nodes), labels)
    assert panel.nodes.measurements["levels_mm"]["inferior"] == 12


def test_state_survives_saving_and_reopening_scene(head_panel, head_scan, head_result, tmp_path):
    panel, ui, scene_path = head_panel, head_panel.ui, str(tmp_path / "scene.mrb")
    panel.select_scan(addVolume(head_scan, "Second"))
    panel.widget.logic.process(panel.scan_node)
    panel.wait_until_idle()
    panel.enter_text(ui.inferiorHeight, "-118")
    ui.deviceComboBox.currentIndex = 1
    ui.fatThresholdSpinBox.value = 0.6
    panel.wait_until_idle()
    table, labels = panel.table, get_displayed_labels(panel.nodes)
    assert table["Tongue fat ratio V2"] != f"{head_result.measurements['tongue_fat']['v2']:.3f}"
    assert slicer.mrmlScene.WriteToMRB(scene_path)

    panel.app.close_scene()
    panel.wait_until_idle()
    assert (ui.deviceComboBox.currentIndex, ui.applyButton.enabled) == (0, False)
    assert slicer.mrmlScene.ReadFromMRB(scene_path, False)
    panel.wait_until_idle()
    assert panel.scan_node.GetName() == "Second"
    assert (ui.deviceComboBox.currentIndex, ui.fatThresholdSpinBox.value) == (1, 0.6)
    assert (ui.inferiorState.text, ui.superiorState.text) == ("Yours", "Proposed")
    assert panel.table == table
    assert np.array_equal(get_displayed_labels(panel.nodes), labels)
    assert not panel.nodes.isEdited()
    panel.click(ui.inferiorReset)
    assert np.array_equal(get_displayed_labels(panel.nodes), head_result.labels)


def test_edited_case_is_added_to_training_without_its_name(
    result_panel, head_scan, head_node, tmp_path, monkeypatch
):
    panel, training_directory = result_panel, tmp_path / "training"
    use_directory_dialog(monkeypatch, training_directory)
    head_node.SetName("Jane Doe")
    panel.nodes.segmentationNode.SetName("Jane Doe airway")
    panel.nodes.segmentationNode.GetSegmentation().RemoveSegment("mandible")
    panel.enter_text(panel.ui.inferiorHeight, "-118")
    panel.click(panel.ui.trainingButton)
    [case] = discover_training_cases(training_directory, tmp_path / "model")
    assert case.name in panel.status
    segmentation = read_labels(case.label_path)
    assert np.array_equal(segmentation.to_labels(), get_displayed_labels(panel.nodes))
    assert "mandible" not in segmentation.masks
    assert case.levels.inferior == -118
    assert np.array_equal(read_scan(case.scan.path).voxels, head_scan.voxels)
    for path, data in read_directory_contents(training_directory).items():
        content = gzip.decompress(data) if path.suffix == ".gz" else data
        assert b"Doe" not in content[:4096] + path.name.encode()


def test_unopened_panel_leaks_no_node_during_console_results(app):
    scan, _ = make_waist_phantom()
    widget = app.make_widget()  # getModuleLogic creates it too
    initial_ids = get_node_ids()
    for _ in range(3):
        volume_node = addVolume(scan, "Scan")
        add_block_result(volume_node).remove()
        removeNode(volume_node)
    app.process_events()
    widget.cleanup()
    assert get_node_ids() == initial_ids
