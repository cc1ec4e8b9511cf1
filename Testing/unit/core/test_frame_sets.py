"""Frame sets as text, and their validation against a series."""

import numpy as np
import pytest
from hypothesis import given, strategies

from UpperAirwaySegLib.core.frame_sets import (
    find_intervals,
    format_intervals,
    parse_named_ranges,
    select_frames,
)
from UpperAirwaySegLib.core.options import MeasurementOptions
from UpperAirwaySegLib.errors import InputError


@given(strategies.lists(strategies.booleans(), min_size=1, max_size=30).filter(any))
def test_named_range_round_trips_through_text(is_selected):
    text = format_intervals(find_intervals(np.array(is_selected)))
    ranges = parse_named_ranges([f"a={text}"])
    assert select_frames(ranges["a"], len(is_selected)).tolist() == is_selected


@pytest.mark.parametrize("frames", ["3-1", "0-10", "one", "-1", (0, 5), [1.5], "0-9"])
def test_invalid_exclusion_is_rejected_for_ten_frames(frames):
    with pytest.raises(InputError):
        MeasurementOptions.create(exclude=frames).check_frame_count(10)
