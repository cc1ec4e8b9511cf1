"""Scans as Slicer's own readers load them."""

import numpy as np
import pydicom
import pytest
import slicer

from support.cohorts import TONGUE_VOLUME_ML, make_test_labels
from support.dicom import write_source_series
from support.phantoms import VOXEL_ORDERS, make_affine
from support.results import get_flags, get_volumes_ml
from support.scenes import (
    assert_segments_match_structures,
    get_displayed_labels,
    make_coded_voxels,
    reopen_scene,
    use_decoding_predictor,
)
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.core.anatomy import STRUCTURES
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume, getScan

QFORM_X_OFFSET_BYTES = slice(268, 272)


@pytest.fixture
def coded_scan(monkeypatch):
    """A small scan that is segmented without the networks."""
    use_decoding_predictor(monkeypatch)
    return Scan(make_coded_voxels(), np.eye(4))


def read_paths_by_height(directory):
    return sorted(
        directory.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2]
    )


def load_with_slicer(path):
    return slicer.modules.volumes.logic().AddArchetypeVolume(str(path), "Scan", 0)


@pytest.mark.parametrize("order", [VOXEL_ORDERS[index] for index in (1, 6, 8, 28, 45)])
def test_result_has_voxel_order_of_source_file(logic, coded_scan, tmp_path, order):
    scan = Scan(coded_scan.voxels, make_affine(origin_ras=(3, -7, 0))).reorder(*order)
    write_scan(scan, tmp_path / "scan.nii")
    volume_node = load_with_slicer(tmp_path / "scan.nii")
    nodes = logic.process(volume_node, mode="static")
    expected_labels = slicer.util.arrayFromVolume(volume_node) // 10
    assert np.array_equal(get_displayed_labels(nodes), expected_labels)
    assert not nodes.isEdited()
    result = nodes.measureAgain()
    assert result.segmentation.grid.matches(scan.grid)
    assert np.array_equal(result.labels, scan.voxels // 10)
    assert get_volumes_ml(result)["tongue"] == TONGUE_VOLUME_ML - 6 * 8 * 6 / 1000


def test_invalid_nifti_that_slicer_accepts_is_rejected_or_flagged(logic, coded_scan, tmp_path):
    path = tmp_path / "scan.nii"
    write_scan(coded_scan, path)
    content = bytearray(path.read_bytes())
    path.write_bytes(content[:-20_000])
    with pytest.raises(ScanError, match="truncated"):
        logic.process(load_with_slicer(path), mode="static")
    content[QFORM_X_OFFSET_BYTES] = np.float32(10).tobytes()
    path.write_bytes(content)
    nodes = logic.process(load_with_slicer(path), mode="static")
    assert ("forms_disagree", None) in get_flags(nodes)
    assert nodes.measureAgain().segmentation.grid.matches(read_scan(path).grid)


def test_partial_result_loads_in_slicer_and_omits_scan_name(logic, coded_scan, tmp_path):
    logic.process(addVolume(coded_scan, "Doe^Jane"), mode="static").save(tmp_path)
    path = str(tmp_path / "segmentation.seg.nrrd")
    segmentation_node = slicer.modules.segmentations.logic().LoadSegmentationFromFile(path)
    labels = make_test_labels()
    names = [name for name, structure in STRUCTURES.items() if structure.value in labels]
    assert_segments_match_structures(segmentation_node.GetSegmentation(), names)
    assert not any(b"Doe^Jane" in file.read_bytes() for file in tmp_path.rglob("*.*"))
    for node in slicer.mrmlScene.GetNodes():
        assert not any("Doe^" in node.GetAttribute(key) for key in node.GetAttributeNames())


@pytest.mark.parametrize(
    ("element", "value", "cause"), [((1, 2), 0.27, "sheared"), ((0, 0), 1000, "spacing")]
)
def test_invalid_geometry_is_rejected(logic, coded_scan, element, value, cause):
    volume_node, matrix = addVolume(coded_scan, "Scan"), np.eye(4)
    matrix[element] = value
    volume_node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(matrix))
    with pytest.raises(ScanError, match=cause):
        logic.process(volume_node)


def test_reader_flags_are_stored_on_volume(logic, coded_scan, tmp_path):
    write_source_series(tmp_path, Scan(coded_scan.voxels.astype(np.uint16), np.eye(4)))
    read_paths_by_height(tmp_path)[5].unlink()
    nodes = logic.process(logic.loadSeries(tmp_path), mode="static")
    assert ("missing_slice", None) in get_flags(nodes.measureAgain())


@pytest.mark.parametrize("source", ["database", "files"])
def test_dicom_loaded_by_slicer_is_checked(logic, coded_scan, tmp_path, monkeypatch, source):
    scan = Scan(coded_scan.voxels.astype(np.uint16), np.eye(4))
    paths = read_paths_by_height(write_source_series(tmp_path, scan, EchoTime=9))

    def load_series():
        if source == "files":
            return load_with_slicer(paths[0])
        files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in paths}
        monkeypatch.setattr(slicer.dicomDatabase, "files", files)
        volume_node = addVolume(scan, "Scan")
        volume_node.SetAttribute("DICOM.instanceUIDs", " ".join(files))
        return volume_node

    result = logic.process(load_series(), mode="static").measureAgain()
    assert result.scan.acquisition.echo_time_ms == 9
    paths.pop(5).unlink()
    with pytest.raises(ScanError, match=r"Slice 6 of \d+ is missing"):
        logic.process(load_series())
    fat_node, water_node = load_series(), addVolume(scan, "Water")
    with pytest.raises(ScanError, match="is missing"):
        logic.process(addVolume(scan, "Other"), mode="static", fat=fat_node, water=water_node)


def test_sidecar_acquisition_is_read_and_saved_with_scene(app, logic, coded_scan, tmp_path):
    write_scan(coded_scan, tmp_path / "scan.nii")
    (tmp_path / "scan.json").write_text('{"EchoTime": 0.09, "RepetitionTime": 4}')
    expected = read_scan(tmp_path / "scan.nii").acquisition
    assert expected.echo_time_ms == 90
    logic.process(load_with_slicer(tmp_path / "scan.nii"), mode="static")
    logic.loadSeries(tmp_path / "scan.nii").SetName("Ours")
    reopen_scene(app, tmp_path / "scene.mrb")
    for name in ("Scan", "Ours"):
        assert getScan(slicer.util.getNode(name)).acquisition == expected
