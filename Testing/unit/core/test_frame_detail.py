"""The storage of a frame's estimates, and what an edit does to them."""

import json

import pytest

from support.measuring import measure_frames
from support.pharynx_frames import Pharynx, get_gaps_mm, make_pharynx_prediction
from UpperAirwaySegLib.core.prediction import DynamicPrediction
from UpperAirwaySegLib.core.segmentation import Mask

WHOLE_BOX = (slice(0, 96), slice(0, 36), slice(0, 1))


def test_a_stored_prediction_gives_the_same_measurements():
    frames = [Pharynx(palate_gap_mm=0.8), Pharynx(tip_height_mm=48)]
    shifts_ras = [(0.0, 0.0, 0.0), (0.0, 1.5, -3.0)]
    prediction = make_pharynx_prediction(frames, confidence=[0.9, 0.8], head_shift_ras=shifts_ras)
    data = json.loads(json.dumps(prediction.to_dict()))
    restored = DynamicPrediction.from_dict(data, prediction.grid)
    assert measure_frames(restored) == measure_frames(prediction)


@pytest.mark.parametrize(
    ("edited_rows", "expected_mm"),
    [(slice(38, 40), [2.3, 0, 9]), (slice(34, 44), [2, 0, 9])],
    ids=["small edit", "large edit"],
)
def test_an_edit_overrides_the_air_fractions_and_the_confidence(edited_rows, expected_mm):
    prediction = make_pharynx_prediction([Pharynx(palate_gap_mm=2.3)] * 2, 1, confidence=[0.1, 0.9])
    lumen = prediction.masks[0].to_array(WHOLE_BOX)
    lumen[edited_rows] = False
    edited = prediction.apply_edit([Mask.from_array(lumen), prediction.masks[1]])
    first, second = measure_frames(edited)["frames"]
    assert get_gaps_mm(first) == pytest.approx(expected_mm, abs=0.05)
    assert (first["confidence"], second["confidence"]) == (None, 0.9)
    assert second["retropalatal_gap_mm"] == pytest.approx(2.3, abs=0.05)


def test_lumen_that_is_painted_over_the_palate_opens_a_closure():
    prediction = make_pharynx_prediction([Pharynx(palate_gap_mm=0)], 1)
    lumen = prediction.masks[0].to_array(WHOLE_BOX)
    lumen[52:74, 10:14] = True
    (frame,) = measure_frames(prediction.apply_edit([Mask.from_array(lumen)]))["frames"]
    assert frame["retropalatal_gap_mm"] == pytest.approx(4, abs=0.01)
