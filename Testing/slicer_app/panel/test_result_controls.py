"""The area profile, the overlays, Dixon volumes and DICOM export in the panel."""

import html
import json
import stat

import numpy as np
import pydicom
import pytest
import slicer

from host.views import SliceView
from support.dicom import write_source_series
from support.panel import use_directory_dialog, use_fake_browser
from support.phantoms import LABEL_VALUES, make_affine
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
    paint_segment,
    reopen_scene,
)
from UpperAirwaySegLib import InputError, Scan
from UpperAirwaySegLib.core.anatomy import LUMEN
from UpperAirwaySegLib.slicer_ui.scene.nodes import removeNode
from UpperAirwaySegLib.slicer_ui.scene.result_nodes import MEASUREMENTS_ATTRIBUTE
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel


@pytest.fixture
def overlay_panel(block_panel):
    """The panel with both overlays shown."""
    block_panel.click(block_panel.ui.areaCheckBox)
    block_panel.click(block_panel.ui.fatCheckBox)
    return block_panel


def test_profile_and_overlays_follow_levels_and_edits(overlay_panel):
    panel, ui, nodes = overlay_panel, overlay_panel.ui, overlay_panel.nodes
    assert get_label_layer_id() == nodes.fatOverlayNode.GetID()
    initial_ids = get_node_ids()
    assert panel.values["airway_min_area_mm2"] == "30.0 mm\u00b2"
    panel.click_measure("retroglossal_min_area_mm2")
    assert 10 <= get_view_position_ras()[2] < 20
    panel.click(ui.profileButton)
    assert panel.app.layout_manager.chart_nodes == nodes.chartNodes
    panel.enter_text(ui.hardPalateHeight, "22.5")
    assert (panel.table["Airway length"], min(get_plotted_areas(nodes)[1])) == ("13.0 mm", 50)
    assert get_surface_areas(nodes).min() == pytest.approx(50, abs=0.2)
    assert get_node_ids() == initial_ids

    _, labels = make_waist_phantom()
    lumen = labels == LABEL_VALUES["retroglossal_airway"]
    tongue = labels == LABEL_VALUES["tongue"]
    lumen[13:16] = tongue[:, 23:] = False
    paint_segment(nodes, "retroglossal_airway", lumen)
    paint_segment(nodes, "tongue", tongue)
    initial_ids = get_node_ids()  # Slicer's helper for painting leaks nodes
    panel.wait_until_idle()
    assert panel.table["Airway closure length"] == "3.0 mm"
    assert "closed for 3.0 mm" in ui.flagsLabel.text
    assert min(get_plotted_areas(nodes)[0]) == 0
    assert get_fat_overlay_voxels(nodes).min() == 100
    panel.click(ui.narrowestButton)
    assert get_view_position_ras() == pytest.approx((23.5, 8, 14), abs=0.1)
    assert get_node_ids() == initial_ids


def test_color_bar_of_fat_overlay_is_drawn_only_on_its_scan(block_panel):
    view = SliceView(block_panel.app.slice_logics["Red"], 200)
    view.node.JumpSliceByCentering(500, 500, 500)  # nothing else is drawn there

    def is_color_drawn():
        return bool(np.ptp(view.render_image(), axis=-1).any())

    assert not is_color_drawn()
    block_panel.click(block_panel.ui.fatCheckBox)
    assert is_color_drawn()
    block_panel.select_scan(addVolume(make_waist_phantom()[0], "Other"))
    assert not is_color_drawn()
    view.close()


def test_erasing_airway_empties_profile_and_surface(block_panel):
    panel, nodes = block_panel, block_panel.nodes
    panel.click(panel.ui.areaCheckBox)
    for name in set(LUMEN).intersection(nodes.segmentationNode.GetSegmentation().GetSegmentIDs()):
        nodes.segmentationNode.RemoveSegment(name)
    panel.wait_until_idle()
    assert not panel.ui.narrowestButton.enabled
    assert "No airway was measured" in panel.ui.narrowestButton.toolTip
    assert not slicer.util.getNodesByClass("vtkMRMLPlotSeriesNode")
    assert nodes.areaSurfaceNode.GetPolyData().GetNumberOfPoints() == 0
    with pytest.raises(InputError, match="No minimum area"):
        nodes.showNarrowest()


def test_deleting_overlays_restores_segments(block_panel):
    panel, nodes, initial_ids = block_panel, block_panel.nodes, get_node_ids()
    display_node = nodes.segmentationNode.GetDisplayNode()
    panel.click(panel.ui.areaCheckBox)
    panel.click(panel.ui.fatCheckBox)
    assert not display_node.GetVisibility3D()
    for overlay_node in nodes.getOverlayNodes():
        removeNode(overlay_node)
    panel.wait_until_idle()
    assert (panel.ui.areaCheckBox.checked, display_node.GetVisibility3D()) == (False, True)
    assert get_node_ids() == initial_ids


def test_dixon_volumes_are_validated_followed_and_stored_per_scan(overlay_panel, block_node):
    panel, ui, nodes = overlay_panel, overlay_panel.ui, overlay_panel.nodes
    fat_node, water_node = add_dixon_volumes()
    assert not ui.fatSelector.visible
    panel.click(ui.dixonCheckBox)
    ui.fatSelector.setCurrentNode(fat_node)
    assert ui.dixonLabel.visible
    assert "Dixon tongue fat fraction" not in panel.table
    ui.waterSelector.setCurrentNode(fat_node)
    assert "are the same" in panel.status
    assert not ui.applyButton.enabled
    ui.waterSelector.setCurrentNode(water_node)
    panel.wait_until_idle()
    # The value is suspect, because the phantom's tongue has an unusual volume.
    assert (panel.table["Dixon tongue fat fraction"], panel.status) == ("? 0.400", "")
    assert set(get_fat_overlay_voxels(nodes).ravel()) == {40}

    scan, _ = make_waist_phantom()
    panel.select_scan(addVolume(scan, "Other"))
    assert (ui.fatSelector.currentNode(), get_label_layer_id()) == (None, None)
    assert not nodes.areaSurfaceNode.GetDisplayVisibility()
    assert not ui.fatSelector.visible
    panel.select_scan(block_node)
    assert ui.fatSelector.currentNode() == fat_node
    assert get_label_layer_id() == nodes.fatOverlayNode.GetID()

    add_parent_transform(water_node, make_affine(origin_ras=(0, 0, 24)))
    panel.wait_until_idle()
    assert "only 50% of the tongue" in ui.flagsLabel.text
    add_parent_transform(water_node, make_affine(origin_ras=(0, 0, 500)))
    panel.wait_until_idle()
    assert "outside the scan" in panel.status
    assert "Water" in panel.status
    removeNode(water_node)
    panel.wait_until_idle()
    assert (ui.waterSelector.currentNode(), nodes.measurements["dixon"]) == (None, None)
    assert get_fat_overlay_voxels(nodes).mean() == 25
    panel.click(ui.dixonCheckBox)
    assert (ui.fatSelector.visible, ui.fatSelector.currentNode()) == (False, None)


def test_overlays_survive_saving_and_reopening_scene(overlay_panel, tmp_path):
    panel, ui = overlay_panel, overlay_panel.ui
    fat_node, water_node = add_dixon_volumes()
    ui.fatSelector.setCurrentNode(fat_node)
    ui.waterSelector.setCurrentNode(water_node)
    panel.wait_until_idle()
    table, plotted_areas = panel.table, get_plotted_areas(panel.nodes)
    surface_areas = get_surface_areas(panel.nodes).copy()
    reopen_scene(panel.app, tmp_path / "scene.mrb")
    panel.wait_until_idle()
    nodes = panel.nodes
    assert (panel.table, get_plotted_areas(nodes)) == (table, plotted_areas)
    assert np.allclose(get_surface_areas(nodes), surface_areas)
    assert (ui.areaCheckBox.checked, ui.fatCheckBox.checked) == (True, True)
    assert get_label_layer_id() == nodes.fatOverlayNode.GetID()
    color_node = nodes.fatOverlayNode.GetDisplayNode().GetColorNode()
    assert color_node.GetColorName(int(get_fat_overlay_voxels(nodes).max())) == "40% fat"
    assert color_node.GetLookupTable().GetTableValue(0)[3] == 0
    color_bars = map(slicer.vtkSlicerColorLogic.GetColorLegendDisplayNode, nodes.getOverlayNodes())
    assert [node.GetTitleText() for node in color_bars] == ["Area (mm\u00b2)", "Fat (%)"]
    panel.enter_text(ui.hardPalateHeight, "22.5")
    assert panel.table["Dixon tongue fat fraction"] == "? 0.400"
    assert min(get_plotted_areas(nodes)[1]) == 50

    nodes.remove()
    for stem in (
        "Model",
        "LabelMapVolume",
        "Table",
        "PlotChart",
        "PlotSeries",
        "ColorLegendDisplay",
    ):
        for node in slicer.util.getNodesByClass(f"vtkMRML{stem}Node"):
            assert node.GetName().endswith("Volume Slice")  # Slicer's own
    assert not slicer.mrmlScene.IsNodePresent(color_node)


def reopen_with_format(panel, measurements_format, path):
    measurements = panel.nodes.measurements | {"format": measurements_format}
    panel.nodes.node.SetAttribute(MEASUREMENTS_ATTRIBUTE, json.dumps(measurements))
    reopen_scene(panel.app, path)
    panel.wait_until_idle()


def test_fat_overlay_of_format_1_is_removed(overlay_panel, tmp_path):
    reopen_with_format(overlay_panel, 1, tmp_path / "scene.mrb")
    assert (overlay_panel.nodes.fatOverlayNode, get_label_layer_id()) == (None, None)
    assert overlay_panel.nodes.areaSurfaceNode
    assert not overlay_panel.headlines


def test_newer_format_is_reported(block_panel, tmp_path):
    reopen_with_format(block_panel, 99, tmp_path / "scene.mrb")
    assert "format 99" in block_panel.status
    assert not block_panel.ui.resultsSection.visible


def test_report_opens_from_private_directory_that_cleanup_deletes(block_panel, monkeypatch):
    opened_paths = use_fake_browser(monkeypatch)
    block_panel.enter_text(block_panel.ui.hardPalateHeight, "22.5")
    block_panel.click(block_panel.ui.reportButton)
    [path] = opened_paths
    assert block_panel.ui.findingLabel.text in html.unescape(path.read_text())
    assert list(path.parent.iterdir()) == [path]
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
    block_panel.widget.cleanup()
    assert not path.exists()


def test_export_writes_pdf_and_flow_mesh_unless_airway_is_closed(
    block_panel, tmp_path, monkeypatch
):
    panel, ui, output_directory = block_panel, block_panel.ui, tmp_path / "out"
    use_directory_dialog(monkeypatch, output_directory)
    monkeypatch.setattr(slicer.util, "confirmOkCancelDisplay", lambda _: True)
    for button in (ui.pdfCheckBox, ui.cfdCheckBox, ui.exportButton):
        panel.click(button)
    assert panel.status == f"Exported to {output_directory}."
    assert (output_directory / "report.pdf").read_bytes().startswith(b"%PDF")
    assert (output_directory / "cfd" / "inlet.stl").is_file()

    _, labels = make_waist_phantom()
    labels[13:16] = 0
    paint_segment(panel.nodes, "retroglossal_airway", labels == LABEL_VALUES["retroglossal_airway"])
    for button in (ui.pdfCheckBox, ui.exportButton):
        panel.click(button)
    assert panel.status.startswith("Exported")
    assert "closed" in panel.status
    assert not list(output_directory.glob("cfd/*.stl"))
    exported = json.loads((output_directory / "measurements.json").read_bytes())
    assert exported["airway"]["min_area_mm2"] == 0


def test_export_offers_dicom_only_for_scan_from_database(block_panel, tmp_path, monkeypatch):
    panel, ui, output_directory = block_panel, block_panel.ui, tmp_path / "out"
    assert not ui.dicomCheckBox.visible
    scan, _ = make_waist_phantom()
    scan = Scan(scan.voxels.astype(np.uint16), scan.ijk_to_ras)
    source_directory = write_source_series(tmp_path / "database", scan)
    paths = {pydicom.dcmread(path).SOPInstanceUID: str(path) for path in source_directory.iterdir()}
    volume_node = addVolume(scan, "From DICOM")
    volume_node.SetAttribute("DICOM.instanceUIDs", " ".join(paths))
    add_block_result(volume_node)
    panel.select_scan(volume_node)
    use_directory_dialog(monkeypatch, output_directory)
    assert not ui.dicomCheckBox.checked
    panel.click(ui.dicomCheckBox)
    panel.click(ui.exportButton)
    assert "does not have the files" in panel.status
    assert not output_directory.exists()

    monkeypatch.setattr(slicer.dicomDatabase, "files", paths)
    panel.click(ui.exportButton)
    assert {"report.html", "measurements.dcm"} <= {path.name for path in output_directory.iterdir()}
    series = pydicom.dcmread(output_directory / "segmentation.dcm").ReferencedSeriesSequence[0]
    referenced_uids = {item.ReferencedSOPInstanceUID for item in series.ReferencedInstanceSequence}
    assert referenced_uids
    assert referenced_uids <= paths.keys()
