"""The console's methods on static scans."""

import sys
from functools import partial

import numpy as np
import pytest
import slicer

from support.cohorts import read_cohort_table
from support.dicom import write_source_series
from support.phantoms import LABEL_VALUES, make_affine
from support.results import get_flags, get_volumes_ml
from support.scenes import (
    add_parent_transform,
    add_parent_warp,
    assert_segments_match_structures,
    get_displayed_labels,
    get_node_ids,
    get_segment_array,
    make_coded_voxels,
    paint_segment,
    reopen_scene,
    use_decoding_predictor,
)
from UpperAirwaySegLib import InputError, Levels, Scan, load_result, measure, segment
from UpperAirwaySegLib.core.anatomy import STATIC_STRUCTURES
from UpperAirwaySegLib.datasets.synthetic import synthesize_scan
from UpperAirwaySegLib.errors import LevelsError, Parameter, ScanError
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.pipeline.factory import create_pipeline
from UpperAirwaySegLib.pipeline.static import StaticPipeline
from UpperAirwaySegLib.slicer_ui.scene import result_nodes
from UpperAirwaySegLib.slicer_ui.scene.nodes import removeNode
from UpperAirwaySegLib.slicer_ui.scene.results import findAllResults
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume


@pytest.fixture
def coded_node(app, monkeypatch):
    """A small scan that is segmented without the networks."""
    use_decoding_predictor(monkeypatch)
    return addVolume(Scan(make_coded_voxels(), np.eye(4)), "Coded")


@pytest.mark.usefixtures("cached_inference")
def test_process_creates_segments_surfaces_and_table(logic, head_node, head_result):
    nodes = logic.process(head_node)
    assert np.array_equal(get_displayed_labels(nodes), head_result.labels)
    assert nodes.measurements == head_result.measurements
    assert_segments_match_structures(nodes.segmentationNode.GetSegmentation(), STATIC_STRUCTURES)
    for name in STATIC_STRUCTURES:
        surface = nodes.segmentationNode.GetClosedSurfaceInternalRepresentation(name)
        assert surface.GetNumberOfPolys()
    table = nodes.tableNode
    values = {
        table.GetCellText(row, 0): table.GetCellText(row, 1)
        for row in range(table.GetNumberOfRows())
    }
    assert float(values["Tongue"]) == get_volumes_ml(head_result)["tongue"]


def test_segmentation_file_round_trips_through_slicer(app, head_scan, head_result, tmp_path):
    head_result.save(tmp_path)
    path = str(tmp_path / "segmentation.seg.nrrd")
    node = app.module_logics["Segmentations"].LoadSegmentationFromFile(path)
    assert_segments_match_structures(node.GetSegmentation(), STATIC_STRUCTURES)
    storage_node = node.GetStorageNode()
    storage_node.SetFileName(str(tmp_path / "resaved.seg.nrrd"))
    storage_node.SetCropToMinimumExtent(True)
    assert storage_node.WriteData(node)
    result = measure(head_scan, tmp_path / "resaved.seg.nrrd")
    assert get_volumes_ml(result) == get_volumes_ml(head_result)


def test_process_applies_linear_parent_transform(logic, head_scan, head_node):
    matrix = make_affine(rotation_deg=(10, 0, 0), origin_ras=(5, 0, 200))
    add_parent_transform(head_node, matrix)
    nodes = logic.process(head_node, inferior=80)
    expected = segment(Scan(head_scan.voxels, matrix @ head_scan.ijk_to_ras), Levels(inferior=80))
    assert np.array_equal(get_displayed_labels(nodes), expected.labels)
    assert not nodes.isEdited()


@pytest.mark.usefixtures("cached_inference")
def test_result_of_left_handed_scan_reopens_unchanged(app, logic, head_scan, tmp_path):
    nodes = logic.process(addVolume(head_scan.reorder((0, 1, 2), (True, False, False)), "Left"))
    expected_ml = get_volumes_ml(nodes)
    reopen_scene(app, tmp_path / "scene.mrb")
    [reopened_nodes] = findAllResults()
    assert not reopened_nodes.isEdited()
    assert get_volumes_ml(reopened_nodes.measureAgain()) == pytest.approx(expected_ml, abs=1e-3)


@pytest.mark.usefixtures("cached_inference")
def test_failed_process_adds_no_node(logic, head_node, monkeypatch):
    empty_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLScalarVolumeNode")
    warped_node = addVolume(Scan(np.ones((4, 4, 4)), np.eye(4)), "Warped")
    add_parent_warp(warped_node)
    initial_ids = get_node_ids()
    for arguments, error_type, cause in (
        ([None], ScanError, "not a scalar volume"),
        ([empty_node], ScanError, "empty"),
        ([warped_node], ScanError, "My warp"),
        ([head_node, -100, -50], LevelsError, "out of order"),
    ):
        with pytest.raises(error_type, match=cause):
            logic.process(*arguments)
    monkeypatch.setattr(result_nodes, "fillSummaryTable", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        logic.process(head_node)
    assert get_node_ids() == initial_ids


def test_processing_several_scans_leaks_no_node(logic, atlas, monkeypatch):
    scan = synthesize_scan(atlas, atlas.grid.downsample(np.full(3, 3)))
    scan = Scan(scan.voxels[10:32], scan.ijk_to_ras)
    prediction = create_pipeline(scan).predict(Levels())  # the networks do not access the scene
    monkeypatch.setattr(StaticPipeline, "predict", lambda *_: prediction)
    initial_ids = get_node_ids()
    for _ in range(3):
        volume_node = addVolume(scan, "Scan")
        logic.process(volume_node).remove()
        removeNode(volume_node)
    assert get_node_ids() == initial_ids


@pytest.mark.usefixtures("cached_inference")
def test_overlapping_edits_survive_level_changes_and_are_saved(
    logic, head_scan, head_node, head_result, tmp_path
):
    nodes = logic.process(head_node)
    larynx = head_result.labels == LABEL_VALUES["laryngeal_airway"]
    epiglottis = (head_result.labels == LABEL_VALUES["epiglottis"]) | larynx
    paint_segment(nodes, "epiglottis", epiglottis)
    nodes.segmentationNode.GetSegmentation().CollapseBinaryLabelmaps(False)
    assert nodes.isOutOfDate()
    nodes.measureAgain(Levels(inferior=-118))
    nodes.measureAgain(Levels())
    assert np.array_equal(get_segment_array(nodes, "epiglottis") > 0, epiglottis)
    assert np.array_equal(get_segment_array(nodes, "laryngeal_airway") > 0, larynx)
    nodes.save(tmp_path)
    saved_result = measure(head_scan, tmp_path / "segmentation.seg.nrrd")
    expected_ml = epiglottis.sum() * head_scan.grid.voxel_volume_ml
    assert get_volumes_ml(saved_result)["epiglottis"] == pytest.approx(expected_ml, abs=1e-3)
    assert nodes.measurements["provenance"]["edited"]
    loaded = load_result(tmp_path)
    assert loaded.measurements == nodes.measurements
    assert not loaded.segmentation.find_differing_structures(saved_result.segmentation)


@pytest.mark.parametrize("fat_threshold", [None, 0, 0.6])
@pytest.mark.usefixtures("cached_inference")
def test_process_measures_with_fat_threshold(
    logic, head_scan, head_node, head_result, fat_threshold
):
    measurements = logic.process(head_node, fatThreshold=fat_threshold).measurements
    expected = measure(head_scan, head_result.segmentation, fat_threshold=fat_threshold)
    assert measurements["provenance"]["settings"]["fat_threshold"] == fat_threshold
    assert measurements["tongue_fat"] == expected.measurements["tongue_fat"]
    is_default = measurements["tongue_fat"] == head_result.measurements["tongue_fat"]
    assert is_default == (fat_threshold in (None, 0))  # no tongue voxel is under the default


def test_process_flags_truncated_tongue_and_rejects_other_images(logic, head_scan):
    neck_node = addVolume(Scan(head_scan.voxels[:36], head_scan.ijk_to_ras), "Neck")
    result = logic.process(neck_node).measureAgain()
    assert get_volumes_ml(result)["tongue"] > 5
    assert ("truncated", "tongue") in get_flags(result)
    for voxels, cause in (
        (np.where(head_scan.voxels > 100, 40, -1000), "CT"),
        (np.zeros_like(head_scan.voxels), "blank"),
    ):
        volume_node = addVolume(Scan(voxels.astype(np.int16), head_scan.ijk_to_ras), "Other")
        initial_ids = get_node_ids()
        with pytest.raises(ScanError, match=cause):
            logic.process(volume_node)
        assert get_node_ids() == initial_ids


def test_process_folder_continues_after_corrupt_file(logic, head_scan, head_result, tmp_path):
    scan_directory, output_directory = tmp_path / "Süß 気道", tmp_path / "気道 Süß"
    scan_directory.mkdir()
    write_scan(head_scan, scan_directory / "a.nrrd")
    (scan_directory / "b.nii.gz").write_text("corrupt")
    write_source_series(scan_directory / "ç", head_scan)
    (scan_directory / "notes.txt").write_text("notes")
    initial_ids = get_node_ids()
    cohort = logic.processFolder(scan_directory, output_directory)
    assert (list(cohort.failed), get_node_ids()) == (["b"], initial_ids)
    assert [path for path, _ in cohort.skipped] == [str(scan_directory / "notes.txt")]
    rows = read_cohort_table(output_directory)
    volumes_ml = [float(rows[name]["tongue_volume_ml"]) for name in "aç"]
    assert volumes_ml == pytest.approx([get_volumes_ml(head_result)["tongue"]] * 2, rel=0.002)


def test_errors_name_console_keywords(logic, coded_node, tmp_path):
    nodes = logic.process(coded_node, mode="static")
    process = partial(logic.process, coded_node)
    process_folder = partial(logic.processFolder, tmp_path, tmp_path / "out")
    for function, keyword, value, parameter in (
        (nodes.measureAgain, "fatThreshold", 2, Parameter.FAT_THRESHOLD),
        (process, "fatThreshold", 2, Parameter.FAT_THRESHOLD),
        (process, "frameTimeS", -1, Parameter.FRAME_TIME),
        (process_folder, "frameTimeS", -1, Parameter.FRAME_TIME),
        (process_folder, "labelMap", "absent.json", Parameter.LABEL_MAP),
    ):
        with pytest.raises(InputError, match=keyword) as caught:
            function(**{keyword: value})
        assert caught.value.parameter == parameter
        assert parameter not in str(caught.value)


def test_missing_packages_raise_one_error(logic, coded_node, tmp_path, monkeypatch):
    nodes = logic.process(coded_node, mode="static")
    for module_name in ("torch", "nrrd", "jinja2"):
        monkeypatch.setitem(sys.modules, module_name, None)
    for call, needs_torch in (
        (lambda: logic.process(coded_node), True),
        (lambda: logic.processFolder(tmp_path, tmp_path / "out"), True),
        (lambda: logic.loadSeries(tmp_path / "cine.nrrd"), False),
        (lambda: nodes.save(tmp_path / "out"), False),
    ):
        with pytest.raises(InputError, match=r"pynrrd.*Jinja2.*Apply") as caught:
            call()
        assert ("torch" in str(caught.value)) == needs_torch
        assert "nibabel" not in str(caught.value)
    assert not list(tmp_path.iterdir())
