"""Listing and selecting the sub-series of one series."""

import numpy as np
import pytest

from support.dicom import (
    assert_scans_equal,
    make_dicom_scan,
    make_dixon_slices,
    make_sagittal_scan,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib import Series, read_scan
from UpperAirwaySegLib.errors import Parameter, ScanError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_echoes_are_listed_and_selectable(tmp_path):
    first_echo, second_echo = make_dicom_scan(4), make_dicom_scan(4, intensity_offset=7)
    slices = make_slices(second_echo, EchoTime=10.2) + make_slices(first_echo, EchoTime=2.4)
    write_classic_series(tmp_path, slices, SeriesDescription="gre")
    with pytest.raises(ScanError, match="5:echo1 gre; 5:echo2 gre") as raised:
        read_scan(tmp_path, series=5)
    assert raised.value.parameter == Parameter.SERIES
    assert_scans_equal(read_scan(tmp_path, series="5:echo1"), first_echo)
    assert_scans_equal(read_scan(tmp_path, series="GRE:echo2"), second_echo)


def test_attribute_that_varies_between_slices_does_not_split_the_series(tmp_path):
    scan = make_dicom_scan(4)
    slices = [make_slices(scan, [k], InversionTime=50 * k)[0] for k in range(4)]
    assert_scans_equal(read_scan(write_classic_series(tmp_path, slices)), scan)


def test_enhanced_stacks_are_merged_if_adjacent_and_otherwise_listed(tmp_path):
    scan, sagittal_scan = make_dicom_scan(6), make_sagittal_scan()
    first_stack = make_slices(scan, range(3), StackID="0")

    def write_stacks(name, second_stack):
        return write_enhanced_series(tmp_path / name, first_stack + second_stack)

    adjacent_directory = write_stacks("adjacent", make_slices(scan, range(3, 6), StackID="3"))
    assert_scans_equal(read_scan(adjacent_directory), scan)

    overlapping_directory = write_stacks("overlapping", make_slices(scan, StackID="1"))
    with pytest.raises(ScanError, match="5:stack1; 5:stack2"):
        read_scan(overlapping_directory)
    assert_scans_equal(read_scan(overlapping_directory, series="stack2"), scan)

    crossing_directory = write_stacks("crossing", make_slices(sagittal_scan, StackID="1"))
    with pytest.raises(ScanError, match="5:axial; 5:sagittal"):
        read_scan(crossing_directory)
    assert_scans_equal(read_scan(crossing_directory, series="5:sagittal"), sagittal_scan)


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
def test_dixon_images_are_listed_and_selectable(tmp_path, write_series):
    write_series(tmp_path, make_dixon_slices(), SeriesDescription="water fat")
    with pytest.raises(ScanError, match="5:fat water fat; 5:fat-fraction water fat; 5:water"):
        read_scan(tmp_path)
    assert_scans_equal(read_scan(tmp_path, series=":water"), make_dicom_scan(4))


def test_each_echo_of_a_dynamic_acquisition_is_a_series(tmp_path):
    slices = []
    for time_index, echo_index in np.ndindex(3, 2):
        scan = make_dicom_scan(4, intensity_offset=10 * time_index + echo_index)
        slices += make_slices(scan, TriggerTime=50 * time_index, EchoTime=2 + echo_index)
    series = read_scan(write_classic_series(tmp_path, slices), series="echo2")
    assert isinstance(series, Series)
    expected_frames = [make_dicom_scan(4, offset).voxels for offset in (1, 11, 21)]
    assert np.array_equal(series.frames, expected_frames)
    assert series.times_s == pytest.approx([0, 0.05, 0.1])
