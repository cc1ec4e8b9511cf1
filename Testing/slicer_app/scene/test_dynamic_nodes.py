from dataclasses import replace

import numpy as np
import pytest
import slicer

from host.views import ThreeDView
from support.results import get_flags
from support.scenes import (
    add_dynamic_result,
    get_displayed_frame_labels,
    get_segment_array,
    make_tube_series,
    paint_segment,
    reopen_scene,
)
from UpperAirwaySegLib import InputError, Levels, Series, load_result
from UpperAirwaySegLib.core.anatomy import STRUCTURES, Boundary
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.errors import Parameter, ScanError
from UpperAirwaySegLib.pipeline.factory import create_pipeline
from UpperAirwaySegLib.slicer_ui.scene.results import findLatestResult
from UpperAirwaySegLib.slicer_ui.scene.sequences import (
    getBrowserNode,
    getFrameNodes,
    getSequenceNode,
)
from UpperAirwaySegLib.slicer_ui.scene.steps import runToCompletion


def has_surface(segmentation_node):
    return segmentation_node.GetSegmentation().ContainsRepresentation("Closed surface")


def measure_prediction(series, prediction, **options):
    measurement_options = MeasurementOptions.create(**options)
    pipeline = create_pipeline(series, prediction.mode, measurement_options=measurement_options)
    return pipeline.measure(prediction)


def find_only_result():
    return findLatestResult(slicer.util.getNode("vtkMRMLScalarVolumeNode*"))


@pytest.mark.parametrize("mode", ["sagittal-cine", "axial-cine", "dynamic-3d"])
def test_segments_play_with_images_and_curves_are_plotted(app, mode):
    series, prediction = make_tube_series(mode)
    nodes = add_dynamic_result(series, prediction)
    expected = measure_prediction(series, prediction)
    assert np.array_equal(get_displayed_frame_labels(nodes), expected.labels)
    assert nodes.browserNode == getBrowserNode(nodes.volumeNode)
    assert not nodes.isEdited()
    frame_nodes = getFrameNodes(nodes.sequenceNode)
    for frame_node in frame_nodes:
        segment = frame_node.GetSegmentation().GetSegment("airway")
        assert segment.GetName() == "Airway"
        assert segment.GetTerminology().split("~")[2] == STRUCTURES["airway"].code
    assert list(map(has_surface, frame_nodes)) == [False] * 6 + [mode == "dynamic-3d"]

    assert len(nodes.chartNodes) == (1 if mode == "axial-cine" else 3)
    line = nodes.chartNodes[0].GetNthPlotSeriesNode(0)
    for column in (line.GetXColumnName(), line.GetYColumnName()):
        values = slicer.util.arrayFromTableColumn(line.GetTableNode(), column)
        assert values.tolist() == [frame[column] for frame in expected.measurements["frames"]]
    assert (line.GetXColumnName(), np.flatnonzero(values == 0).tolist()) == ("time_s", [2, 4, 5])
    if mode == "axial-cine":
        return

    closed_line = nodes.mapChartNode.GetNthPlotSeriesNode(0)
    times_s, heights_mm = (
        slicer.util.arrayFromTableColumn(closed_line.GetTableNode(), column)
        for column in (closed_line.GetXColumnName(), closed_line.GetYColumnName())
    )
    is_closed = np.isfinite(heights_mm)
    assert (closed_line.GetName(), set(times_s[is_closed])) == ("Closed", {0.5, 0.75, 1, 1.5})
    closure, _ = expected.measurements["curves"][column]["closures"]
    assert -heights_mm[is_closed].mean() == pytest.approx(closure["position_mm"], abs=1.5)
    nodes.jumpToRow(next(row for row in expected.get_rows() if row.key.endswith("_closures")))
    assert nodes.browserNode.GetSelectedItemNumber() == 4


def test_3d_view_shows_surface_of_each_frame(app):
    view = ThreeDView(120)
    nodes = add_dynamic_result(*make_tube_series("dynamic-3d", (8, 0, 8)))
    view.set_camera_direction((-1, 0, 0))
    images = []
    for frame_index in range(3):
        nodes.showFrame(frame_index)
        images.append(view.render_image())
    view.close()
    assert np.array_equal(images[0], images[2])
    assert not np.array_equal(images[0], images[1])


def test_edit_survives_frame_and_level_changes(app):
    series, prediction = make_tube_series("sagittal-cine")
    nodes = add_dynamic_result(series, prediction)
    open_lumen = get_segment_array(nodes, "airway") > 0
    nodes.showFrame(2)
    paint_segment(nodes, "airway", open_lumen)
    nodes.segmentationNode.GetSegmentation().AddEmptySegment("custom")
    nodes.showFrame(0)
    assert nodes.isOutOfDate()

    levels = Levels(inferior=prediction.proposed_ras[Boundary.INFERIOR][2] + 12)
    masks = prediction.masks
    edited_prediction = replace(prediction, masks=[*masks[:2], masks[0], *masks[3:]])
    ranges = {"late": "3-6"}
    expected = measure_prediction(series, edited_prediction.apply_levels(levels), ranges=ranges)
    result = nodes.measureAgain(levels, ranges=ranges)
    assert np.array_equal(result.labels, expected.labels)
    assert np.array_equal(get_segment_array(nodes, "airway") > 0, expected.labels[0] > 0)
    assert nodes.measurements["ranges"] == expected.measurements["ranges"]
    assert "ignored_segments" in [flag["code"] for flag in nodes.measurements["flags"]]
    assert (nodes.isOutOfDate(), nodes.isEdited()) == (False, True)
    nodes.measureAgain(Levels())
    nodes.showFrame(2)
    assert np.array_equal(get_segment_array(nodes, "airway") > 0, open_lumen)
    assert nodes.segmentationNode.GetSegmentation().GetSegment("custom")
    assert list(nodes.measurements["ranges"]) == ["late"]


def test_edit_between_steps_is_measured(app):
    series, prediction = make_tube_series("axial-cine")
    nodes = add_dynamic_result(series, prediction)
    steps = nodes.measureInSteps()
    next(steps)  # checks frame 0 for edits
    paint_segment(nodes, "airway", np.zeros(series.grid.shape))
    assert runToCompletion(steps).masks[0] is None
    assert not nodes.isOutOfDate()


def test_closed_frame_can_be_painted_and_open_frame_emptied(app):
    nodes = add_dynamic_result(*make_tube_series("axial-cine"))
    open_lumen = get_segment_array(nodes, "airway") > 0
    nodes.segmentationNode.GetSegmentation().RemoveSegment("airway")
    nodes.showFrame(2)
    paint_segment(nodes, "airway", open_lumen)
    closures = nodes.measureAgain().measurements["curves"]["area_mm2"]["closures"]
    assert [closure["start_frame"] for closure in closures] == [0, 4]


def test_measure_again_keeps_omitted_frame_time_and_zero_clears_it(app):
    nodes = add_dynamic_result(*make_tube_series("axial-cine"))
    for options, expected_s in (({"frameTimeS": 2}, 2), ({}, 2), ({"frameTimeS": 0}, 0.25)):
        assert nodes.measureAgain(**options).measurements["frames"][1]["time_s"] == expected_s
    with pytest.raises(InputError, match="frameTimeS") as caught:
        nodes.measureAgain(frameTimeS=-1)
    assert caught.value.parameter == Parameter.FRAME_TIME


def test_measure_again_rejects_changed_frame_count(app):
    nodes = add_dynamic_result(*make_tube_series("axial-cine"))
    getSequenceNode(nodes.volumeNode).RemoveDataNodeAtValue("1.5")
    assert nodes.isOutOfDate()
    with pytest.raises(ScanError, match="added or removed"):
        nodes.measureAgain()


def test_save_writes_title_and_keeps_reader_flags(app, tmp_path):
    series, prediction = make_tube_series("sagittal-cine")
    flagged_series = replace(series, flags=(Flag(FlagCode.FORMS_DISAGREE, "The forms disagree."),))
    nodes = add_dynamic_result(flagged_series, prediction)
    with pytest.raises(InputError, match="DICOM"):
        nodes.save(tmp_path, dicom=True)
    assert not list(tmp_path.iterdir())
    nodes.save(tmp_path, title="Night 2")
    assert ("forms_disagree", None) in get_flags(nodes)
    assert "Night 2" in (tmp_path / "report.html").read_text()
    assert load_result(tmp_path).measurements == nodes.measurements


@pytest.mark.parametrize(
    ("mode", "grid_options"),
    [("axial-cine", {"slice_count": 3}), ("dynamic-3d", {})],
    ids=["left-handed", "right-handed"],
)
def test_reopened_scene_plays_and_measures_without_panel(app, tmp_path, mode, grid_options):
    series, prediction = make_tube_series(mode, (8, 0, 4), **grid_options)
    if mode == "axial-cine":  # an asymmetry, which reveals reversed slices
        prediction.masks[0].voxels[0, :3] = False
    untimed_series = Series(series.frames, series.ijk_to_ras)
    expected = add_dynamic_result(untimed_series, prediction).measureAgain()
    reopen_scene(app, tmp_path / "first.mrb")
    nodes = find_only_result()
    assert np.isnan(slicer.util.arrayFromTableColumn(nodes.framesTableNode, "time_s")).all()
    assert nodes.chartNodes[0].GetNthPlotSeriesNode(0).GetXColumnName() == "frame"
    assert not nodes.isEdited()
    nodes.showFrame(2)
    assert has_surface(nodes.segmentationNode) == (mode == "dynamic-3d")
    result = nodes.measureAgain()
    assert np.array_equal(result.labels, expected.labels)
    assert result.measurements == expected.measurements

    reopen_scene(app, tmp_path / "second.mrb")
    nodes = find_only_result()
    paint_segment(nodes, "airway", np.zeros(series.grid.shape))  # frame 2 is still displayed
    nodes.showFrame(0)
    is_empty = [mask is None for mask in nodes.measureAgain().masks]
    assert is_empty == [False, mode != "dynamic-3d", True]
