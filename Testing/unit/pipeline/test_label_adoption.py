"""Supplied labels of a series, with the estimates of perfect networks."""

from dataclasses import replace

import numpy as np
import pytest

from support.measuring import measure_frames
from support.pharynx_frames import Pharynx, get_gaps_mm, make_pharynx_prediction
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.segmentation import Mask
from UpperAirwaySegLib.pipeline.label_adoption import adopt_labels

FRAMES = (Pharynx(palate_gap_mm=2.3, tip_height_mm=48), Pharynx(tongue_gap_mm=0.4))


def measure_labels(prediction, masks):
    untrimmed = replace(
        prediction, masks=prediction.get_untrimmed_masks(), trimmed=[None] * len(masks), levels=None
    )
    adopted = adopt_labels(untrimmed, masks, Levels(), prediction.metadata)
    return measure_frames(replace(adopted, levels=Levels()))


@pytest.mark.parametrize("levels", [Levels(), Levels(inferior=20)])
def test_saved_labels_give_the_saved_curves(levels):
    prediction = make_pharynx_prediction(FRAMES, 1, confidence=[0.9, 0.8]).apply_levels(levels)
    expected = measure_frames(prediction)["frames"]
    assert measure_labels(prediction, prediction.masks)["frames"] == expected


def test_other_labels_are_measured_as_drawn_against_the_predicted_tissues():
    drawn = make_pharynx_prediction([Pharynx(palate_gap_mm=1, tongue_gap_mm=15)] * 2, 1)
    measurements = measure_labels(make_pharynx_prediction(FRAMES, 1), drawn.masks)
    assert get_gaps_mm(measurements["frames"][1]) == pytest.approx([1, 15, 9])


def test_labels_that_disagree_with_the_networks_ignore_their_tissues():
    prediction = make_pharynx_prediction(FRAMES, 1)
    lumen = np.zeros(prediction.grid.shape, bool)
    lumen[10:85, 26:33] = True
    measurements = measure_labels(prediction, [Mask.from_array(lumen), None])
    assert [get_gaps_mm(frame) for frame in measurements["frames"]] == [[7, 7, None], [None] * 3]
