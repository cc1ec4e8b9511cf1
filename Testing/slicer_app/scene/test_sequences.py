import numpy as np
import pytest
import slicer

from UpperAirwaySegLib import Scan
from UpperAirwaySegLib.slicer_ui.scene.sequences import getImage
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

FRAME_LABELS = {
    "MultiVolume.FrameLabels": "0,80,200",
    "MultiVolume.FrameIdentifyingDICOMTagUnits": "ms",
}
ECHO_LABELS = FRAME_LABELS | {"MultiVolume.FrameIdentifyingDICOMTagName": "EchoTime"}


@pytest.mark.parametrize(
    ("index_values", "unit", "attributes", "trigger_times", "expected_times_s"),
    [
        ("0.5 1.0 1.5", "s", {}, "", [0, 0.5, 1]),
        ("1.0 2.0 3.0", "s", {}, "", None),
        ("0 80 200", "ms", {}, "", [0, 0.08, 0.2]),
        ("0 1 2", "", FRAME_LABELS, "", [0, 0.08, 0.2]),
        ("5 6 7", "", {}, "10 90 210", [0, 0.08, 0.2]),
        ("5 6 7", "", {}, "0 0 0", None),
        ("0 1 2", "s", {}, "", None),
        ("0 1 2", "", ECHO_LABELS, "", None),
    ],
)
def test_frame_times_come_only_from_temporal_values(
    app, index_values, unit, attributes, trigger_times, expected_times_s
):
    sequence_node = slicer.mrmlScene.AddNewNodeByClass("vtkMRMLSequenceNode")
    sequence_node.SetIndexUnit(unit)
    frame_node = addVolume(Scan(np.ones((1, 4, 4)), np.eye(4)), "Frame")
    frame_values = zip(index_values.split(), trigger_times.split() or [None] * 3, strict=True)
    for index_value, trigger_time in frame_values:
        frame_node.SetAttribute("DICOM.triggerTime", trigger_time)
        sequence_node.SetDataNodeAtValue(frame_node, index_value)
    for name, value in attributes.items():
        sequence_node.SetAttribute(name, value)
    times_s = getImage(sequence_node).times_s
    if expected_times_s is None:
        assert times_s is None
    else:
        assert np.allclose(times_s, expected_times_s)
