"""Joining the series into which an exporter split one acquisition, and no others."""

import numpy as np
import pytest
from pydicom.uid import generate_uid

from support.dicom import assert_scans_equal, make_dicom_scan, make_slices, write_classic_series
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.index import index_dicom_files


def write_series_per_slice(directory, scan, *, has_subdirectories=False, **attributes):
    for k, image in enumerate(make_slices(scan)):
        write_classic_series(
            directory / str(k) if has_subdirectories else directory,
            [image],
            **{"StudyInstanceUID": "1.2", "InstanceNumber": k + 1, **attributes},
            SeriesInstanceUID=generate_uid(),
        )


def write_series_per_time_point(directory, slice_counts=(3, 3, 3), **attributes):
    """Write series 5001 and following. Each of ``attributes`` is a list indexed by time point."""
    for t, slice_count in enumerate(slice_counts):
        series_attributes = {
            "StudyInstanceUID": "1.2",
            "Manufacturer": "Siemens Healthineers",
            "SeriesNumber": 5001 + t,
            "AcquisitionNumber": t + 1,
            "AcquisitionTime": f"12000{0.25 + 1.5 * t}",
        } | {keyword: values[t] for keyword, values in attributes.items()}
        slices = make_slices(make_dicom_scan(slice_count, t))
        write_classic_series(directory / str(t), slices, **series_attributes)


def index_directory(directory):
    return index_dicom_files(sorted(path for path in directory.rglob("*") if path.is_file()))


@pytest.mark.parametrize("has_subdirectories", [False, True])
def test_slices_with_their_own_series_uids_are_one_volume(tmp_path, has_subdirectories):
    scan = make_dicom_scan(4)
    write_series_per_slice(tmp_path, scan, has_subdirectories=has_subdirectories)
    assert_scans_equal(read_scan(tmp_path), scan)
    assert [len(series.paths) for series in index_directory(tmp_path)] == [4]


@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientID": "other"},
        {"StudyInstanceUID": "1.3"},
        {"FrameOfReferenceUID": "1.4"},
        {"SeriesNumber": 6},
        {"SeriesTime": "130000"},
        {"SeriesDescription": "repeat"},
    ],
)
def test_slices_of_different_acquisitions_are_not_joined(tmp_path, attributes):
    write_series_per_slice(tmp_path, make_dicom_scan(3))
    write_series_per_slice(tmp_path, make_dicom_scan(3, 7), **attributes)
    assert [len(series.paths) for series in index_directory(tmp_path)] == [3, 3]


def test_indistinguishable_repeats_are_not_joined_into_a_time_series(tmp_path):
    for intensity_offset in (0, 7):
        write_series_per_slice(tmp_path, make_dicom_scan(3, intensity_offset))
    assert len(index_directory(tmp_path)) == 6


def test_series_per_time_point_are_one_time_series_whose_parts_can_be_selected(tmp_path):
    write_series_per_time_point(tmp_path)
    series = read_scan(tmp_path)
    assert np.array_equal(series.frames, [make_dicom_scan(3, t).voxels for t in range(3)])
    assert series.times_s == pytest.approx([0, 1.5, 3])
    (indexed_series,) = index_directory(tmp_path)
    assert len(read_scan(tmp_path, series=indexed_series.title)) == 3
    assert_scans_equal(read_scan(tmp_path, series=5002), make_dicom_scan(3, 1))


def test_incomplete_time_point_is_rejected(tmp_path):
    write_series_per_time_point(tmp_path, (3, 2, 3))
    with pytest.raises(ScanError, match="missing"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    "attributes",
    [
        {"Manufacturer": ["Philips"] * 2},
        {"SeriesNumber": [5, 6]},
        {"SeriesNumber": [5001, 6001]},
        {"PatientID": ["a", "b"]},
        {"EchoTime": [2, 4]},
        {"AcquisitionNumber": [1, 1], "AcquisitionTime": ["120000"] * 2},
    ],
)
def test_other_consecutive_series_are_not_time_points(tmp_path, attributes):
    write_series_per_time_point(tmp_path, (2, 2), **attributes)
    assert len(index_directory(tmp_path)) == 2
