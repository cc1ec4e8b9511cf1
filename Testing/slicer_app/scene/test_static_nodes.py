import numpy as np
import pydicom
import pytest
import slicer

from support.dicom import write_source_series
from support.phantoms import make_affine
from support.scenes import (
    add_block_result,
    add_dixon_volumes,
    add_parent_transform,
    get_fat_overlay_voxels,
    get_label_layer_id,
    get_node_ids,
    get_plotted_areas,
    get_surface_areas,
    get_view_position_ras,
    make_waist_phantom,
)
from UpperAirwaySegLib import InputError, Levels, Result, Scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.slicer_ui.scene.options import DixonNodes
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume, getLocalIjkToRas


@pytest.fixture
def block_scan():
    scan, _ = make_waist_phantom()
    return scan


@pytest.fixture
def block_node(app, block_scan):
    return addVolume(block_scan, "Blocks")


def get_fat_threshold(result):
    return result.measurements["provenance"]["settings"]["fat_threshold"]


def test_overlays_follow_scan_and_leave_no_node(block_node):
    transform_node = add_parent_transform(block_node, make_affine(origin_ras=(0, 0, 100)))
    initial_ids = get_node_ids()
    nodes = add_block_result(block_node)
    profile = nodes.measurements["profile"]
    assert get_plotted_areas(nodes) == [
        [entry["area_mm2"] for entry in profile[name]] for name in ("perpendicular", "axial")
    ]
    ids_without_overlays = get_node_ids()
    nodes.showAreaSurface()
    nodes.showTongueFat()
    points = slicer.util.arrayFromModelPoints(nodes.areaSurfaceNode)
    areas_mm2 = get_surface_areas(nodes)
    assert points[areas_mm2.argmin(), 2] == pytest.approx(24, abs=0.5)
    assert (areas_mm2.min(), areas_mm2.max()) == pytest.approx((30, 50), abs=0.2)
    assert getLocalIjkToRas(nodes.fatOverlayNode)[:3, 3].tolist() == [14, 18, 14]
    fat_percents = get_fat_overlay_voxels(nodes)
    assert (
        fat_percents.mean() / 100 == nodes.measurements["tongue_fat"]["estimated_fraction"] == 0.25
    )
    assert fat_percents[:, :5].min() == 100

    slicer.util.updateTransformMatrixFromArray(transform_node, make_affine(origin_ras=(0, 0, 130)))
    nodes.showNarrowest("retropalatal")
    assert get_view_position_ras() == pytest.approx((23.7, 8, 154), abs=0.3)
    with pytest.raises(InputError, match="'nasal'"):
        nodes.showNarrowest("nasal")
    nodes.showAreaSurface(False)
    nodes.showTongueFat(False)
    assert (get_node_ids(), get_label_layer_id()) == (ids_without_overlays, None)
    nodes.showAreaSurface()
    nodes.showTongueFat()
    nodes.remove()
    assert get_node_ids() == initial_ids


@pytest.mark.parametrize("fat_threshold", [None, 0.2])
def test_fat_overlay_of_z_scored_scan_matches_measurement(app, block_scan, fat_threshold):
    voxels = block_scan.voxels.copy()
    voxels[:, -3:] = 0  # background, from which the intensity of air is estimated
    z_scores = (voxels - voxels.mean()) / voxels.std()
    volume_node = addVolume(Scan(z_scores, block_scan.ijk_to_ras), "Z-scored")
    nodes = add_block_result(volume_node, fatThreshold=fat_threshold)
    nodes.showTongueFat()
    fraction = nodes.measurements["tongue_fat"]["estimated_fraction"]
    assert fraction >= 0.25
    assert get_fat_overlay_voxels(nodes).mean() / 100 == pytest.approx(fraction, abs=0.005)


@pytest.mark.parametrize("fat_threshold", [0, 0.2])
def test_measure_again_keeps_omitted_fat_threshold_and_none_clears_it(block_node, fat_threshold):
    nodes = add_block_result(block_node, fatThreshold=fat_threshold)
    expected = nodes.measurements["tongue_fat"]
    for result in (nodes.measureAgain(), nodes.measureAgain(Levels(inferior=3))):
        assert get_fat_threshold(result) == fat_threshold
        assert result.measurements["tongue_fat"] == expected
    assert get_fat_threshold(nodes.measureAgain(fatThreshold=0.7)) == 0.7
    assert nodes.measurements["tongue_fat"] != expected
    assert get_fat_threshold(nodes.measureAgain(fatThreshold=None)) is None
    assert nodes.measurements["tongue_fat"] == expected
    assert get_fat_threshold(nodes.measureAgain()) is None


def test_dixon_volumes_are_kept_until_cleared(block_node):
    dixon_nodes = DixonNodes(*add_dixon_volumes(0.4))
    nodes = add_block_result(block_node, dixonNodes=dixon_nodes)
    nodes.showTongueFat()
    assert nodes.measureAgain().measurements["dixon"]["tongue_fat_fraction"] == 0.4
    assert set(get_fat_overlay_voxels(nodes).ravel()) == {40}
    inputs = nodes.getMeasuredInputs()
    assert nodes.isMeasuredWith(inputs)
    add_parent_transform(dixon_nodes.water, make_affine(origin_ras=(0, 0, 1)))
    assert not nodes.isMeasuredWith(inputs)
    assert nodes.measureAgain(dixon=(None, None)).measurements["dixon"] is None
    assert get_fat_overlay_voxels(nodes).mean() == 25


def test_dicom_export_reads_database_files_in_place(app, block_scan, tmp_path, monkeypatch):
    scan = Scan(block_scan.voxels.astype(np.uint16), block_scan.ijk_to_ras)
    paths = list(write_source_series(tmp_path / "database", scan).iterdir())
    write_source_series(tmp_path / "database", scan)  # another series in the same directory
    files = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in paths}
    volume_node = addVolume(scan, "From DICOM")
    volume_node.SetAttribute("DICOM.instanceUIDs", " ".join(files))
    nodes = add_block_result(volume_node)
    output_directory = tmp_path / "out"
    with pytest.raises(ScanError, match="does not have the files"):
        nodes.save(output_directory, dicom=True)
    assert not output_directory.exists()

    sources, save_dicom = [], Result.save_dicom

    def record_source(result, directory, source, **options):
        sources.append(source)
        save_dicom(result, directory, source, **options)

    monkeypatch.setattr(Result, "save_dicom", record_source)
    monkeypatch.setattr(slicer.dicomDatabase, "files", files)
    nodes.save(output_directory, dicom=True)
    assert sources == [paths]
    file_names = {path.name for path in output_directory.iterdir()}
    assert {"report.html", "measurements.dcm"} <= file_names
    [series] = pydicom.dcmread(output_directory / "segmentation.dcm").ReferencedSeriesSequence
    uids = {item.ReferencedSOPInstanceUID for item in series.ReferencedInstanceSequence}
    assert uids
    assert uids <= files.keys()

    transform_node = add_parent_transform(volume_node, make_affine(origin_ras=(0, 0, 5)))
    nodes.segmentationNode.SetAndObserveTransformNodeID(transform_node.GetID())
    with pytest.raises(ScanError, match="transform has moved"):
        nodes.save(output_directory, dicom=True)
