"""Measuring again with one pipeline gives what a new pipeline would."""

from unittest import mock

import pytest

from support.phantoms import LABEL_VALUES, make_block_phantom, make_segmentation
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.measurement import static
from UpperAirwaySegLib.pipeline.factory import create_pipeline


@pytest.mark.parametrize(
    ("levels", "erased_name", "expected_call_count"),
    [
        (Levels(palate_tip=24), None, 0),
        (Levels(hard_palate=26), None, 1),
        (Levels(), "tongue", 1),
    ],
)
def test_only_steps_with_unchanged_masks_are_reused(levels, erased_name, expected_call_count):
    scan, labels = make_block_phantom()
    pipeline = create_pipeline(scan)
    pipeline.measure(pipeline.load_labels(make_segmentation(labels), Levels()))
    if erased_name:
        labels[:, 20:22][labels[:, 20:22] == LABEL_VALUES[erased_name]] = 0
        labels[30:][labels[30:] == LABEL_VALUES[erased_name]] = 0
    prediction = pipeline.load_labels(make_segmentation(labels), levels)

    with mock.patch.object(static, "measure_tongue_fat", wraps=static.measure_tongue_fat) as spy:
        measurements = pipeline.measure(prediction).measurements
    assert spy.call_count == expected_call_count
    assert measurements == create_pipeline(scan).measure(prediction).measurements
