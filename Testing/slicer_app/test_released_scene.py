"""The released scene opens, and the documented console names still work."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import slicer

from support.scenes import read_table_node
from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.slicer_ui.scene.static_nodes import StaticNodes

FIXTURE_DIRECTORY = Path(__file__).resolve().parents[1] / "compatibility" / "format_1"
DRAFT_ATTRIBUTE = "UpperAirwaySeg.Draft"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    with tarfile.open(FIXTURE_DIRECTORY / "data.tar.xz") as archive:
        archive.extractall(tmp_path / "data", filter="data")
    monkeypatch.chdir(tmp_path / "data")


def load_released_scene(panel):
    assert slicer.mrmlScene.ReadFromMRB(str(FIXTURE_DIRECTORY / "scene.mrb"), False)
    panel.wait_until_idle()


def find_node(name, class_name):
    [node] = [node for node in slicer.util.getNodesByClass(class_name) if node.GetName() == name]
    return node


def read_voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def read_measurements(result_directory):
    return json.loads(Path(result_directory, "measurements.json").read_bytes())


def assert_volumes_equal(measurements, result_directory):
    for name, expected in read_measurements(result_directory)["structures"].items():
        actual_ml = measurements["structures"][name]["volume_ml"]
        assert actual_ml == pytest.approx(expected["volume_ml"], abs=1e-3), name


@pytest.mark.usefixtures("working_directory")
def test_released_scene_restores_settings_and_static_result(panel):
    load_released_scene(panel)
    assert panel.ui.scanSelector.currentNode().GetName() == "Head"
    assert panel.ui.deviceComboBox.currentText.lower() == "cpu"
    assert panel.ui.fatThresholdSpinBox.value == 0.6
    assert panel.ui.inferiorHeight.value == -120
    # The selected scan gains the two levels that the released version lacked.
    assert len(slicer.util.getNodesByClass("vtkMRMLMarkupsPlaneNode")) == 8
    assert panel.ui.palateTipState.text == "Proposed"
    assert panel.ui.earlierVersionLabel.visible
    assert panel.table["Tongue"].startswith("? ")
    assert panel.table["Tongue fat ratio V2"] == "\u2013"
    nodes = panel.nodes
    assert json.loads(nodes.segmentationNode.GetAttribute(DRAFT_ATTRIBUTE))["format"] == 1
    assert nodes.tableNode.GetNumberOfRows() > 0
    assert nodes.chartNodes
    assert_volumes_equal(nodes.measurements, "results/static")

    nodes.save("new")
    assert np.array_equal(
        read_voxels("new/labels.nii.gz"), read_voxels("results/static/labels.nii.gz")
    )
    actual, expected = read_measurements("new"), read_measurements("results/static")
    expected_settings = expected["provenance"]["settings"] | {"planes": "scanner"}
    assert actual["provenance"]["settings"] == expected_settings
    assert actual["provenance"]["levels_set_by_user"].keys() == {"inferior"}
    assert not actual["provenance"].get("edited")
    assert actual["tongue_fat"]["v2"] != expected["tongue_fat"]["v2"]
    assert actual["quality"]["tongue_volume_ml"]["quality"] == "suspect"

    # Resetting the level restores voxels that only the draft attribute holds.
    panel.click(panel.ui.inferiorReset)
    assert panel.ui.inferiorHeight.value == pytest.approx(-132.7, abs=0.1)
    assert panel.nodes.measurements["airway"]["volume_ml"] > expected["airway"]["volume_ml"]
    assert panel.ui.earlierVersionLabel.visible


@pytest.mark.usefixtures("working_directory")
def test_released_scene_is_migrated_without_panel(app):
    assert slicer.mrmlScene.ReadFromMRB(str(FIXTURE_DIRECTORY / "scene.mrb"), False)
    [nodes] = StaticNodes.findAll()
    measurements, table = nodes.measurements, read_table_node(nodes.tableNode)
    assert measurements["tongue_fat"] is None
    assert measurements["tongue_fat_format_1"]["v2"] > 0
    assert table["Tongue fat ratio V2"]["Value"] == ""
    assert table["Tongue"]["Quality"] == "suspect"
    assert float(table["Tongue"]["Value"]) == measurements["structures"]["tongue"]["volume_ml"]
    assert_volumes_equal(measurements, "results/static")


@pytest.mark.usefixtures("working_directory")
def test_released_scene_restores_cine_result(panel):
    load_released_scene(panel)
    panel.ui.scanSelector.setCurrentNode(find_node("sagittal-cine", "vtkMRMLScalarVolumeNode"))
    panel.wait_until_idle()
    assert panel.ui.rangesLineEdit.text == "asleep=1-4"
    nodes = panel.nodes
    assert nodes.sequenceNode.GetNumberOfDataNodes() == 6
    assert nodes.framesTableNode.GetNumberOfRows() == 6

    nodes.save("new")
    assert np.array_equal(
        read_voxels("new/labels.nii.gz"), read_voxels("results/sagittal-cine/labels.nii.gz")
    )
    actual, expected = read_measurements("new"), read_measurements("results/sagittal-cine")
    for actual_frame, expected_frame in zip(actual["frames"], expected["frames"], strict=True):
        # Format 1 measured this gap to the epiglottis, which stands behind the tongue.
        assert actual_frame["retroglossal_gap_mm"] > expected_frame.pop("retroglossal_gap_mm")
        assert {key: actual_frame[key] for key in expected_frame} == pytest.approx(
            expected_frame, rel=0.1
        )
    assert actual["ranges"].keys() == {"asleep"}
    assert not actual["provenance"].get("edited")


@pytest.mark.usefixtures("working_directory")
def test_static_console_names(logic):
    head = logic.loadSeries("inputs/head.nii.gz")
    fat = logic.loadSeries("inputs/fat.nii.gz")
    water = logic.loadSeries("inputs/water.nii.gz")
    nodes = logic.process(
        volumeNode=head,
        superior=0,
        hardPalate=-50,
        inferior=-120,
        mode="static",
        device="cpu",
        model="models/default",
        fatThreshold=0.6,
        fat=fat,
        water=water,
    )
    assert nodes.measurements["levels_mm"]["hard_palate"] == -50
    assert nodes.measurements["dixon"]["tongue_fat_fraction"] < 0.5
    assert nodes.segmentationNode.GetAttribute(DRAFT_ATTRIBUTE)
    assert nodes.tableNode.IsA("vtkMRMLTableNode")
    assert nodes.chartNodes[0].IsA("vtkMRMLPlotChartNode")
    nodes.showPlot()
    nodes.showNarrowest(part=None)
    nodes.showAreaSurface(shown=True)
    nodes.showTongueFat(shown=True)

    nodes.measureAgain(levels=Levels(inferior=-110), fatThreshold=0.5, dixon=(water, fat))
    assert nodes.measurements["levels_mm"]["inferior"] == -110
    assert nodes.measurements["dixon"] is None  # the images are swapped
    nodes.save(folder="new", title="Visit 17", dicom=False)
    assert_volumes_equal(nodes.measurements, "new")
    nodes.remove()
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


@pytest.mark.usefixtures("working_directory")
def test_series_console_names(logic):
    cine = logic.loadSeries("inputs/sagittal-cine.nii.gz", series=None, mode="auto")
    nodes = logic.process(
        cine, mode="sagittal-cine", frameTimeS=0.5, ranges={"asleep": "1-4"}, exclude="5"
    )
    assert nodes.measurements["frames"][2]["time_s"] == 1
    assert nodes.sequenceNode.GetNumberOfDataNodes() == 6
    assert nodes.framesTableNode.GetNumberOfRows() == 6
    assert nodes.segmentationNode.IsA("vtkMRMLSegmentationNode")
    assert nodes.tableNode.IsA("vtkMRMLTableNode")
    assert nodes.chartNodes
    nodes.showPlot()
    nodes.showFrame(3)
    assert nodes.browserNode.GetSelectedItemNumber() == 3

    nodes.measureAgain(exclude="0")
    assert nodes.measurements["excluded_frames"] == "0"
    assert nodes.measurements["ranges"].keys() == {"asleep"}
    nodes.save("new", movie="overlay")
    assert Path("new/movie.gif").is_file()
    nodes.remove()
    assert not slicer.util.getNodesByClass("vtkMRMLSegmentationNode")


@pytest.mark.usefixtures("working_directory")
def test_process_folder_keywords(logic):
    Path("cases.csv").write_text("scan,labels\ninputs/head.nii.gz,results/static/labels.nii.gz\n")
    cohort = logic.processFolder(
        folderOrTable="cases.csv",
        outputFolder="new",
        superior=0,
        hardPalate=-50,
        inferior=-110,
        fatThreshold=0.6,
        frameTimeS=0.5,
        labelMap="standard",
        workers=0,
    )
    [row] = cohort.rows
    assert (row["status"], row["inferior_level_mm"]) == ("done", -110)
