"""The console's methods on series."""

import logging
import threading

import numpy as np
import pytest
import slicer

from support.dicom import write_source_series
from support.phantoms import make_affine
from support.results import read_directory_contents
from support.scenes import (
    add_parent_transform,
    add_parent_warp,
    add_series,
    get_displayed_frame_labels,
    get_node_ids,
)
from support.series import make_series, write_series
from UpperAirwaySegLib import InputError, Scan, read_scan, segment
from UpperAirwaySegLib.slicer_ui.scene import dynamic_nodes
from UpperAirwaySegLib.slicer_ui.scene.sequences import (
    createSequence,
    getBrowserNode,
    getFrameNodes,
    getProxyNode,
    getSequenceNode,
)
from UpperAirwaySegLib.slicer_ui.scene.steps import runToCompletion
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume


@pytest.fixture(scope="module")
def cine():
    return make_series("sagittal-cine", (0, 1, 0, 1, 1, 0, 0))


def read_files_by_name(directory):
    return {path.name: content for path, content in read_directory_contents(directory).items()}


def test_loaded_series_gives_same_result_as_python_api(logic, cine, tmp_path):
    write_series(cine, str(tmp_path / "cine.nii.gz"))
    volume_node = logic.loadSeries(tmp_path / "cine.nii.gz")
    assert (volume_node.GetName(), getBrowserNode(volume_node).GetPlaybackRateFps()) == ("cine", 4)
    initial_ids = get_node_ids()
    options = {"ranges": {"asleep": range(4)}, "exclude": "6"}
    nodes = logic.process(volume_node, **options)
    expected = segment(read_scan(tmp_path / "cine.nii.gz"), **options)
    assert np.array_equal(get_displayed_frame_labels(nodes), expected.labels)
    assert nodes.measurements == expected.measurements
    nodes.save(tmp_path / "console", movie="overlay")
    expected.save(tmp_path / "api", movie="overlay")
    assert read_files_by_name(tmp_path / "console") == read_files_by_name(tmp_path / "api")
    nodes.remove()
    assert get_node_ids() == initial_ids


@pytest.mark.usefixtures("cached_inference")
def test_process_adds_missing_browser(logic, cine):
    sequence_node = slicer.mrmlScene.AddNode(runToCompletion(createSequence(cine, "Cine")))
    nodes = logic.process(sequence_node)
    assert nodes.volumeNode == getProxyNode(sequence_node)
    assert not nodes.isEdited()


@pytest.mark.parametrize(("frame_count", "mode"), [(7, "sagittal-cine"), (1, "auto")])
def test_transformed_plain_volume_is_copied_into_sequence(logic, cine, frame_count, mode):
    stack = Scan(cine.frames[:frame_count, 0], cine.ijk_to_ras)
    volume_node = addVolume(stack, "Stack")
    matrix = make_affine(rotation_deg=(8, 0, 0), origin_ras=(5, 0, 200))
    add_parent_transform(volume_node, matrix)
    initial_ids = get_node_ids()
    nodes = logic.process(volume_node, mode=mode, frameTimeS=0.1)
    expected = segment(Scan(stack.voxels, matrix @ stack.ijk_to_ras), mode=mode, frame_time_s=0.1)
    assert np.array_equal(get_displayed_frame_labels(nodes)[:, 0], expected.labels)
    assert nodes.measurements["frames"] == expected.measurements["frames"]
    assert np.array_equal(nodes.measureAgain().labels, expected.labels)
    assert not nodes.isEdited()
    nodes.remove()
    assert get_node_ids() == initial_ids


@pytest.mark.usefixtures("cached_inference")
def test_failed_process_adds_no_node(logic, cine, monkeypatch):
    valid_node, shifted_node, warped_node = add_series(cine), add_series(cine), add_series(cine)
    getFrameNodes(getSequenceNode(shifted_node))[3].SetOrigin(0, 0, 0)
    add_parent_warp(warped_node)
    stack_node = addVolume(Scan(cine.frames[:, 0], cine.ijk_to_ras), "Stack")
    empty_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode")
    initial_ids = get_node_ids()
    for node, options, cause in (
        (shifted_node, {}, "Frame 3 of .* differs"),
        (warped_node, {}, "My warp"),
        (empty_node, {}, "no scalar volumes"),
        (stack_node, {}, "looks like a cine"),
        (valid_node, {"mode": "static"}, "7 frames"),
        (valid_node, {"ranges": {"asleep": "0-7"}}, "0 to 6"),
        (valid_node, {"ranges": {"a;b": "0-3"}}, "a;b"),
        (valid_node, {"fat": stack_node, "water": stack_node}, "Dixon"),
    ):
        with pytest.raises(InputError, match=cause):
            logic.process(node, **options)
    monkeypatch.setattr(dynamic_nodes, "fillNumericTable", lambda *_: 1 / 0)
    for node in (valid_node, stack_node):
        with pytest.raises(ZeroDivisionError):
            logic.process(node, mode="sagittal-cine")
    assert get_node_ids() == initial_ids


@pytest.mark.usefixtures("cached_inference")
def test_process_prints_nothing_for_storage_node_without_file(logic, cine, capfd):
    volume_node = add_series(cine)
    volume_node.AddDefaultStorageNode()
    capfd.readouterr()
    logic.process(volume_node)
    assert capfd.readouterr().err == ""


@pytest.mark.filterwarnings("ignore::UserWarning:pydicom")
def test_load_series_logs_nothing_from_reading_thread(logic, tmp_path, caplog, capfd):
    scan = Scan(np.ones((4, 16, 16), np.uint16), np.eye(4))
    write_source_series(tmp_path, scan, SpecificCharacterSet="Doe Jane")
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    read_scan(tmp_path)
    assert "Doe Jane" in caplog.text  # pydicom quotes the invalid value

    caplog.clear()
    capfd.readouterr()
    logic.loadSeries(tmp_path)
    assert {record.thread for record in caplog.records} <= {threading.main_thread().ident}
    assert "Doe Jane" not in caplog.text
    assert capfd.readouterr().err == ""
    logging.getLogger("pydicom").warning("From the main thread")
    assert "From the main thread" in caplog.text
