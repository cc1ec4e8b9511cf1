import numpy as np
import pytest
from hypothesis import given, strategies

from UpperAirwaySegLib import InputError
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.frame_sets import find_intervals, format_intervals, select_frames
from UpperAirwaySegLib.core.options import ExportOptions, InferenceOptions, MeasurementOptions
from UpperAirwaySegLib.errors import Parameter


@given(strategies.lists(strategies.integers(0, 29)))
def test_a_normalized_frame_set_selects_the_same_frames(indices):
    text = MeasurementOptions.create(exclude=indices).exclude
    is_selected = select_frames(text, 30)
    assert np.flatnonzero(is_selected).tolist() == sorted(set(indices))
    assert format_intervals(find_intervals(is_selected)) == text


def test_equal_choices_give_equal_options():
    assert MeasurementOptions.create(
        fat_threshold=0, ranges={"asleep": " 7, 0\u20133,2-5"}, exclude=range(3)
    ) == MeasurementOptions(fat_threshold=0.0, ranges={"asleep": "0-5,7"}, exclude="0-2")


@pytest.mark.parametrize("frames", ["5-2", "a", "-1", "1-", (0, 9), [1.5], [True], [-1]])
def test_a_malformed_frame_set_is_rejected(frames):
    with pytest.raises(InputError):
        MeasurementOptions.create(exclude=frames)


def test_frames_beyond_the_series_are_rejected():
    options = MeasurementOptions.create(ranges={"asleep": "0-8"})
    options.check_frame_count(9)
    with pytest.raises(InputError, match="0-8"):
        options.check_frame_count(8)


@pytest.mark.parametrize(
    ("create_options", "parameter"),
    [
        (lambda: MeasurementOptions.create(fat_threshold=1), Parameter.FAT_THRESHOLD),
        (lambda: MeasurementOptions.create(fat_threshold=np.nan), Parameter.FAT_THRESHOLD),
        (lambda: MeasurementOptions.create(frame_time_s=0), Parameter.FRAME_TIME),
        (lambda: MeasurementOptions.create(ranges={"": "0-3"}), Parameter.RANGES),
        (lambda: MeasurementOptions.create(ranges={"asleep": ""}), Parameter.RANGES),
        (lambda: MeasurementOptions.create(exclude="0-3").check_frame_count(4), Parameter.EXCLUDE),
        (lambda: InferenceOptions.create(device="tpu"), Parameter.DEVICE),
        (lambda: ExportOptions.create(movie="mp4"), Parameter.MOVIE),
        (
            lambda: ExportOptions.create(movie="surface").check_mode(Mode.AXIAL_CINE),
            Parameter.MOVIE,
        ),
        (lambda: ExportOptions.create(movie="overlay").check_mode(Mode.STATIC), Parameter.MODE),
    ],
)
def test_an_invalid_option_is_rejected_with_its_parameter(create_options, parameter):
    with pytest.raises(InputError) as rejection:
        create_options()
    assert rejection.value.parameter == parameter
