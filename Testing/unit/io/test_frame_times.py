import json

import numpy as np
import pytest

from support.image_files import assert_series, write_nifti_file
from UpperAirwaySegLib.io.frame_times import compute_uniform_frame_times, parse_sequence_frame_times
from UpperAirwaySegLib.io.readers import read_scan

TRIGGER_TIMES_MS = ("0", "50", "100")


@pytest.mark.parametrize(
    ("index_values", "expected_times_s"),
    [(["0", "1", "2"], [0, 0.05, 0.1]), (["0", "2", "4"], [0, 2, 4])],
)
def test_trigger_times_override_only_a_numbered_index(index_values, expected_times_s):
    times_s = parse_sequence_frame_times({}, index_values, "s", TRIGGER_TIMES_MS)
    assert times_s == pytest.approx(expected_times_s)


def test_echo_times_are_not_frame_times():
    attributes = {
        "MultiVolume.FrameLabels": "2,4,6",
        "MultiVolume.FrameIdentifyingDICOMTagName": "EchoTime",
        "MultiVolume.FrameIdentifyingDICOMTagUnits": "ms",
    }
    assert parse_sequence_frame_times(attributes, [], "", ["", "", ""]) is None


def test_step_must_allow_one_excitation_for_each_slice():
    assert compute_uniform_frame_times(0.012, "s", (2, 1, 84, 84)) == pytest.approx([0, 0.012])
    assert compute_uniform_frame_times(0.05, "s", (2, 40, 84, 84)) is None


@pytest.mark.parametrize(
    ("header_step_s", "sidecar", "expected_step_s"),
    [
        (1, {"RepetitionTime": 0.2}, 0.2),
        (1, {"RepetitionTime": 1}, 1),
        (0.003, {"RepetitionTime": 0.2, "RepetitionTimeExcitation": 0.003}, 0.2),
        (0.003, {"RepetitionTime": 0.003}, None),
        (0.015, {"RepetitionTime": 0.015, "EchoTime": 0.004}, None),
        (0.015, {"RepetitionTimeExcitation": 0.015}, None),
        (0.04, {"RepetitionTime": 0.04, "EchoTime": 0.0012}, 0.04),
        (0.04, {"RepetitionTime": 0.003}, 0.04),
        (0.04, {"RepetitionTime": 0.2}, None),
        (0.04, {"VolumeTiming": [1, 1.5, 2, 2.5, 3, 3.5]}, 0.5),
        (0.04, {"VolumeTiming": [0, 1], "RepetitionTime": [], "FrameTimesStart": [{}] * 6}, 0.04),
        (0.04, ["not an object"], 0.04),
    ],
)
def test_sidecar_gives_or_discredits_the_step(
    tmp_path, frames, header_step_s, sidecar, expected_step_s
):
    (tmp_path / "a.json").write_text(json.dumps(sidecar), encoding="utf-8-sig")
    series = read_scan(write_nifti_file(tmp_path / "a.nii.gz", frames, step=header_step_s))
    assert_series(series, frames, expected_step_s and expected_step_s * np.arange(len(frames)))
