"""Measuring an exported Segmentation again, for each kind of source."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest

from support.dicom import write_archive, write_source_series
from UpperAirwaySegLib import measure, read_scan


def make_archive_source(directory):
    return write_archive(directory.with_suffix(".zip"), directory)


def make_series_per_slice_source(directory):
    for index, path in enumerate(directory.iterdir()):
        dataset = pydicom.dcmread(path)
        dataset.SeriesInstanceUID = f"1.2.9.{index}"
        dataset.save_as(path)
    return path


def make_tilted_source(directory, tilt=0.05):
    for path in directory.iterdir():
        dataset = pydicom.dcmread(path)
        row_cosines, column_cosines = np.reshape(dataset.ImageOrientationPatient, (2, 3))
        position_lps = np.array(dataset.ImagePositionPatient)
        position_lps += tilt * (position_lps @ np.cross(row_cosines, column_cosines)) * row_cosines
        dataset.ImagePositionPatient = position_lps.round(4).tolist()
        dataset.save_as(path)
    return directory


def make_slightly_sheared_source(directory):
    return make_tilted_source(directory, tilt=0.004)


@pytest.mark.parametrize(
    "make_source",
    [
        make_archive_source,
        make_series_per_slice_source,
        make_tilted_source,
        make_slightly_sheared_source,
    ],
)
def test_exported_segmentation_measures_the_same(tmp_path, phantom_result, make_source):
    source = make_source(write_source_series(tmp_path / "source", phantom_result.scan))
    scan = read_scan(source)
    segmentation = replace(phantom_result.segmentation, grid=scan.grid)
    result = measure(scan, segmentation, mode="static")
    result.save_dicom(tmp_path / "result", source)
    seg_path = tmp_path / "result" / "segmentation.dcm"
    repeated = measure(scan, seg_path, mode="static")
    assert np.array_equal(repeated.labels, result.labels)
    for key in ("structures", "flags"):
        assert repeated.measurements[key] == result.measurements[key]
    series_count = len(scan.voxels) if make_source is make_series_per_slice_source else 1
    assert len(pydicom.dcmread(seg_path).ReferencedSeriesSequence) == series_count
