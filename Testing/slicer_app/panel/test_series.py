"""The panel on cines and 3D+time series."""

import logging
import threading

import numpy as np
import pytest
import slicer

from host.panel_driver import is_process_running, read_table
from host.pythonqt import unwrap
from support.cohorts import make_test_labels
from support.dicom import write_source_series
from support.panel import (
    STALLING_WORKER_SCRIPT,
    read_files_by_name,
    use_directory_dialog,
    use_file_dialog,
    use_worker_script,
)
from support.scenes import (
    add_dynamic_result,
    add_series,
    get_displayed_frame_labels,
    get_node_ids,
    get_segment_array,
    make_tube_series,
    paint_segment,
    reopen_scene,
)
from support.series import make_series, write_series
from UpperAirwaySegLib import Levels, Scan, Series, read_scan, segment
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.pipeline.factory import create_pipeline
from UpperAirwaySegLib.slicer_ui.scene import sequences
from UpperAirwaySegLib.slicer_ui.scene.options import MeasurementInputs, createNodePipeline
from UpperAirwaySegLib.slicer_ui.scene.results import createResultNodes
from UpperAirwaySegLib.slicer_ui.scene.sequences import (
    getBrowserNode,
    getDisplayedFrameIndex,
    getImage,
    getSequenceNode,
)
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

SAGITTAL_CINE_INDEX = 2


@pytest.fixture
def tube():
    """A series and its exact prediction. Frames 2, 4 and 5 are closed."""
    return make_tube_series(Mode.SAGITTAL_CINE)


@pytest.fixture
def tube_panel(panel, tube):
    add_dynamic_result(*tube)
    panel.wait_until_idle()
    return panel


@pytest.fixture(scope="module")
def cine():
    return make_series(Mode.SAGITTAL_CINE, (0, 1, 0, 1, 1, 0, 0))


@pytest.fixture
def real_layout_logic(app, monkeypatch):
    """Make the host show charts in real view nodes, instead of recording them."""
    logic = slicer.vtkMRMLLayoutLogic()
    logic.SetMRMLScene(slicer.mrmlScene)
    monkeypatch.setattr(app.layout_manager, "setLayout", logic.GetLayoutNode().SetViewArrangement)
    monkeypatch.setattr(slicer.modules.plots, "logic", lambda: app.module_logics["Plots"])
    yield logic
    logic.GetLayoutNode().SetViewArrangement(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
    logic.SetMRMLScene(None)
    for node in slicer.util.getNodesByClass("vtkMRMLViewNode"):  # closing the scene keeps them
        slicer.mrmlScene.RemoveNode(node)


def read_closures(panel):
    return [" ".join(texts) for texts in read_table(panel.ui.closuresTable, (1, 2))]


def write_dicom_cine(directory, **attributes):
    """Write three frames of four slices, 0.33 s apart."""
    directory.mkdir()
    for frame_index in range(3):
        voxels = make_test_labels()[10:14].astype(np.uint16) + frame_index
        write_source_series(
            directory / str(frame_index),
            Scan(voxels, np.eye(4)),
            SeriesInstanceUID="1.9",
            TriggerTime=330 * frame_index,
            **attributes,
        )
    return directory


def test_file_is_opened_and_segmented_and_new_run_keeps_edits(panel, cine, tmp_path, monkeypatch):
    ui, path = panel.ui, str(tmp_path / "cine.nii.gz")
    write_series(cine, path)
    use_file_dialog(monkeypatch, path)
    panel.click(ui.seriesFileButton)
    assert ui.detectedLabel.text == "Sagittal cine, 7 frames, 0.25 s apart"
    panel.scan_node.AddDefaultStorageNode()  # Slicer gives a proxy one without a file name
    panel.click(ui.proposeButton)
    assert ui.superiorState.text == "Proposed"
    panel.enter_text(ui.excludeLineEdit, "6")
    panel.click(ui.applyButton)
    expected = segment(read_scan(path), exclude="6")
    assert np.array_equal(get_displayed_frame_labels(panel.nodes), expected.labels)
    assert panel.nodes.measurements == expected.measurements
    assert panel.app.layout_manager.chart_nodes == panel.nodes.chartNodes[:1]

    node_count = len(get_node_ids())
    panel.click(ui.applyButton)
    assert len(get_node_ids()) == node_count
    edited_nodes = panel.nodes
    paint_segment(edited_nodes, "airway", np.ones(cine.grid.shape))
    edited_nodes.showFrame(0)
    panel.click(ui.applyButton)
    assert "is kept" in panel.status
    assert not edited_nodes.segmentationNode.GetDisplayVisibility()
    edited_nodes.showFrame(6)
    assert get_segment_array(edited_nodes, "airway").all()

    panel.select_scan(addVolume(Scan(cine.frames[:, 0], cine.ijk_to_ras), "Stack"))
    assert "looks like a cine" in panel.status
    assert "Set Mode to" in panel.status
    assert not ui.applyButton.enabled
    ui.modeComboBox.currentIndex = SAGITTAL_CINE_INDEX
    panel.enter_text(ui.frameTimeSpinBox, "0.1")
    height_mm = round(expected.measurements["levels_mm"]["inferior"]) + 10
    panel.enter_text(ui.inferiorHeight, str(height_mm))
    panel.click(ui.applyButton)
    assert getSequenceNode(panel.scan_node).GetName() == "Stack frames"
    assert (ui.frameTimeSpinBox.value, ui.inferiorHeight.value) == (0.1, height_mm)
    assert panel.nodes.measurements["frames"][1]["time_s"] == 0.1
    assert panel.app.layout_manager.toolbar_browser_nodes[-1] == panel.nodes.browserNode


def test_first_cine_in_empty_scene_gets_play_toolbar(panel, tube, tmp_path, monkeypatch):
    series, _ = tube
    write_series(series, str(tmp_path / "cine.nii.gz"))
    use_file_dialog(monkeypatch, tmp_path / "cine.nii.gz")
    panel.click(panel.ui.seriesFileButton)
    assert set(panel.app.layout_manager.toolbar_browser_nodes) == {getBrowserNode(panel.scan_node)}


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_opening_dicom_logs_nothing_off_main_thread(panel, tmp_path, monkeypatch, caplog):
    directory = write_dicom_cine(tmp_path / "cine", SpecificCharacterSet="Doe Jane")
    use_directory_dialog(monkeypatch, directory)
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    panel.click(panel.ui.dicomButton)
    assert panel.scan_node is not None
    assert {record.thread for record in caplog.records} <= {threading.main_thread().ident}


def test_reading_dicom_can_be_cancelled(panel, tmp_path, monkeypatch):
    use_directory_dialog(monkeypatch, write_dicom_cine(tmp_path / "cine"))
    release_event = threading.Event()

    def read_after_release(*args, **options):
        assert release_event.wait(60)
        return read_scan(*args, **options)

    monkeypatch.setattr(sequences, "read_scan", read_after_release)
    initial_ids = get_node_ids()
    panel.click(panel.ui.dicomButton, wait=False)
    panel.app.process_events(0.1)
    panel.click(panel.ui.cancelButton)
    release_event.set()
    assert (panel.status, get_node_ids()) == ("Cancelled.", initial_ids)
    panel.click(panel.ui.dicomButton)
    series = getImage(panel.scan_node)
    assert isinstance(series, Series)
    assert (series.grid.shape[0], series.times_s.tolist()) == (4, [0, 0.33, 0.66])


@pytest.mark.parametrize(
    ("interrupt_run", "cause"),
    [
        (lambda panel, _: panel.click(panel.ui.cancelButton), "Cancelled"),
        (lambda _, node: slicer.mrmlScene.RemoveNode(getSequenceNode(node)), "scan was deleted"),
    ],
)
def test_interrupted_run_adds_no_node(panel, tube, interrupt_run, cause, monkeypatch):
    use_worker_script(monkeypatch, STALLING_WORKER_SCRIPT)
    volume_node = add_series(tube[0])
    panel.wait_until_idle()
    initial_ids, worker_pid = get_node_ids(), panel.start_segmentation()
    interrupt_run(panel, volume_node)
    panel.wait_until_idle()
    assert cause in panel.status
    assert not is_process_running(worker_pid)
    assert get_node_ids() <= initial_ids


def test_cancelling_while_segments_are_created_adds_no_node(panel, tube):
    series, prediction = tube
    volume_node, inputs = add_series(series), MeasurementInputs()
    initial_ids = get_node_ids()
    pipeline = createNodePipeline(volume_node, prediction.mode, inputs)
    steps = createResultNodes(volume_node, pipeline, prediction, inputs)
    while next(steps) != (1, "Creating the segments"):
        pass
    steps.close()
    assert get_node_ids() == initial_ids


def test_controls_follow_mode(panel, block_node):
    ui = panel.ui
    for mode, landmark, movie_choice_count in (
        (Mode.SAGITTAL_CINE, "top of the hard palate", 2),
        (Mode.AXIAL_CINE, "", 2),
        (Mode.DYNAMIC_3D, "sphenoid sinus", 3),
        (Mode.STATIC, "globe", None),
    ):
        is_series = mode != Mode.STATIC
        if is_series:
            panel.select_scan(add_dynamic_result(*make_tube_series(mode, (8, 0))).volumeNode)
            assert ui.movieComboBox.count == movie_choice_count
            assert ui.show3DButton.visible == (mode == Mode.DYNAMIC_3D)
            assert ui.findingLabel.text
            assert not ui.cfdCheckBox.visible
        else:
            panel.select_scan(block_node)
        assert landmark in ui.superiorMark.toolTip
        assert ui.levelsSection.visible == (mode != Mode.AXIAL_CINE)
        assert ui.framesBox.visible == ui.curvesBox.visible == is_series
        assert ui.dixonCheckBox.visible != is_series
        assert unwrap(ui.fatThresholdSpinBox).isHidden() == is_series
        assert (panel.status, ui.applyButton.enabled) == ("", True)


def test_clicking_closure_shows_its_first_frame(tube_panel):
    panel, nodes = tube_panel, tube_panel.nodes
    assert read_closures(panel) == [
        "2 at 0.50 s for 0.25 s",
        "4-5 at 1.00 s for 0.50 s",
    ]
    nodes.browserNode.SetPlaybackActive(True)
    panel.click_row(panel.ui.closuresTable, 1)
    assert (getDisplayedFrameIndex(nodes.volumeNode), panel.ui.frameLabel.text) == (4, "Frame 4:")
    assert not nodes.browserNode.GetPlaybackActive()
    panel.ui.frameSlider.value = 1
    assert getDisplayedFrameIndex(nodes.volumeNode) == 1


def test_frame_options_are_measured_without_worker(tube_panel):
    panel, ui = tube_panel, tube_panel.ui
    panel.enter_text(ui.frameTimeSpinBox, "0.1")
    panel.enter_text(ui.excludeLineEdit, "2")
    panel.enter_text(ui.rangesLineEdit, "asleep=2-5; awake=0-1")
    panel.wait_until_idle()
    assert read_closures(panel) == ["4-5 at 0.40 s for 0.20 s"]
    assert panel.table["Range awake: Retropalatal gap, closures"] == "0"
    panel.enter_text(ui.rangesLineEdit, "asleep=2-50")
    panel.wait_until_idle()
    assert "0 to 6" in panel.status
    assert ui.outOfDateBox.visible
    assert not ui.applyButton.enabled
    panel.nodes.measureAgain(ranges={"late": "4-6"})
    panel.wait_until_idle()
    assert (ui.rangesLineEdit.text, panel.status) == ("late=4-6", "")
    assert panel.scheduler.worker.pid is None


def test_playback_changes_and_measures_nothing(tube_panel, monkeypatch):
    panel, ui = tube_panel, tube_panel.ui
    panel.enter_text(ui.excludeLineEdit, "2")
    panel.enter_text(ui.inferiorHeight, str(ui.inferiorHeight.value + 9))
    panel.wait_until_idle()
    nodes, table, started_jobs = panel.nodes, panel.table, []
    nodes.browserNode.SetOverwriteProxyName(getSequenceNode(nodes.volumeNode), True)
    monkeypatch.setattr(panel.scheduler, "startJob", started_jobs.append)
    for _ in range(3):
        nodes.browserNode.SelectNextItem()
        panel.app.process_events(0.15)
    assert started_jobs == []
    assert (panel.nodes, panel.table, ui.excludeLineEdit.text) == (nodes, table, "2")
    assert ui.inferiorState.text == "Yours"
    assert not ui.outOfDateBox.visible


def test_moved_level_trims_every_frame_and_edits_are_measured(tube_panel, tube):
    panel, ui, nodes = tube_panel, tube_panel.ui, tube_panel.nodes
    series, prediction = tube
    height_mm = round(ui.superiorHeight.value - 8)  # below the proposed hard palate
    panel.enter_text(ui.superiorHeight, str(height_mm))
    panel.wait_until_idle()
    trimmed_prediction = prediction.apply_levels(Levels(superior=height_mm))
    expected = create_pipeline(series).measure(trimmed_prediction).labels
    assert np.array_equal(get_displayed_frame_labels(nodes), expected)
    assert ui.hardPalateHeight.value < height_mm

    nodes.showFrame(2)
    paint_segment(nodes, "airway", expected[0] > 0)
    nodes.showFrame(0)
    panel.wait_until_idle()
    assert read_closures(panel) == ["4-5 at 1.00 s for 0.50 s"]
    assert not ui.outOfDateBox.visible


def test_cancelled_measurement_is_not_retried_automatically(tube_panel):
    panel, ui = tube_panel, tube_panel.ui
    ui.inferiorHeight.value += 9
    ui.cancelButton.click()
    panel.app.process_events()
    assert (panel.status, panel.scheduler.isBusy()) == ("Cancelled.", False)
    assert ui.outOfDateBox.visible
    panel.click(ui.measureButton)
    assert not ui.outOfDateBox.visible


def test_export_with_movie_matches_python_api(tube_panel, tube, tmp_path, monkeypatch):
    panel, output_directory = tube_panel, tmp_path / "panel"
    series, prediction = tube
    create_pipeline(series).measure(prediction).save(tmp_path / "api", movie="overlay")
    use_directory_dialog(monkeypatch, output_directory)
    panel.ui.movieComboBox.currentIndex = 1
    panel.click(panel.ui.exportButton, wait=False)
    panel.app.wait_until(lambda: panel.scheduler.worker.pid)
    panel.click(panel.ui.cancelButton)
    assert not output_directory.exists()
    panel.click(panel.ui.exportButton)
    assert "Exported" in panel.status
    assert read_files_by_name(output_directory) == read_files_by_name(tmp_path / "api")


def test_layout_shows_plot_and_toolbar_of_selected_series(
    tube_panel, block_node, real_layout_logic
):
    panel = tube_panel
    nodes = add_dynamic_result(*make_tube_series(Mode.DYNAMIC_3D, (8, 0)))
    panel.app.layout_manager.clear_records()
    panel.select_scan(nodes.volumeNode)
    assert panel.app.layout_manager.toolbar_browser_nodes == [nodes.browserNode]
    assert [panel.ui.plotComboBox.itemText(index) for index in (1, 2)] == ["Volume", "Calibre map"]
    unwrap(panel.ui.plotComboBox).activated.emit(1)
    plot_view_node = slicer.util.getNode("vtkMRMLPlotViewNode*")
    assert plot_view_node.GetPlotChartNode() == nodes.chartNodes[1]
    assert real_layout_logic.GetViewNodes().IsItemPresent(slicer.util.getNode("vtkMRMLViewNode*"))
    panel.select_scan(block_node)
    assert plot_view_node.GetPlotChartNode() is None


def test_state_survives_saving_and_reopening_scene(tube_panel, tmp_path):
    panel, ui = tube_panel, tube_panel.ui
    untrimmed_labels = get_displayed_frame_labels(panel.nodes)
    ui.modeComboBox.currentIndex = SAGITTAL_CINE_INDEX
    panel.enter_text(ui.rangesLineEdit, "asleep=2-5")
    panel.enter_text(ui.inferiorHeight, str(ui.inferiorHeight.value + 9))
    panel.wait_until_idle()
    panel.nodes.showFrame(2)
    paint_segment(panel.nodes, "airway", untrimmed_labels[0] > 0)
    panel.wait_until_idle()
    table, labels = panel.table, get_displayed_frame_labels(panel.nodes)

    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    assert ui.modeComboBox.currentIndex == SAGITTAL_CINE_INDEX
    assert ui.rangesLineEdit.text == "asleep=2-5"
    assert (ui.inferiorState.text, ui.superiorState.text) == ("Yours", "Proposed")
    assert (panel.table, ui.outOfDateBox.visible) == (table, False)
    assert np.array_equal(get_displayed_frame_labels(panel.nodes), labels)
    panel.click(ui.inferiorReset)
    untrimmed_labels[2] = untrimmed_labels[0]
    assert np.array_equal(get_displayed_frame_labels(panel.nodes), untrimmed_labels)
    assert len(read_closures(panel)) == 1
