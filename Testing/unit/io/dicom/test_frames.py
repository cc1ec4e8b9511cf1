"""Recognising DICOM files, and rejecting unsupported headers."""

import tracemalloc

import pydicom
import pytest

from support.dicom import (
    assert_scans_equal,
    make_dicom_scan,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.reader import read_dicom

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_files_without_a_preamble_are_read(tmp_path):
    scan = make_dicom_scan(4)
    for path in write_classic_series(tmp_path, make_slices(scan), "implicit").iterdir():
        pydicom.Dataset(pydicom.dcmread(path)).save_as(path, implicit_vr=True)
        assert b"DICM" not in path.read_bytes()
    assert_scans_equal(read_dicom(tmp_path, None), scan)


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize(
    ("frame_attributes", "file_attributes", "expected_text"),
    [
        ({}, {"Modality": "CT"}, "modality CT"),
        ({}, {"SamplesPerPixel": 3}, "colour"),
        ({}, {"PhotometricInterpretation": "PALETTE COLOR"}, "colour"),
        ({}, {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"]}, "mosaic"),
        ({"PixelSpacing": [700, 500]}, {}, "500 x 700 mm"),
        ({"PixelSpacing": [0, -1]}, {}, "-1 x 0 mm"),
        ({"ImageOrientationPatient": [2, 0, 0, 0, 1, 0]}, {}, "ImageOrientationPatient"),
        ({"ImagePositionPatient": [0, 0, 1e300]}, {}, "ImagePositionPatient"),
        ({}, {"Rows": 30000, "Columns": 30000}, "30000 x 30000"),
        ({}, {"Rows": 22000, "Columns": 23000}, "23000 x 22000"),
        ({}, {"Rows": 10000, "Columns": 10000}, "truncated"),
        ({}, {"NumberOfFrames": 2_000_000_000}, "x 2000000000"),
    ],
)
def test_unsupported_headers_are_rejected_without_allocating_voxels(
    tmp_path, write_series, frame_attributes, file_attributes, expected_text
):
    write_series(tmp_path, make_slices(make_dicom_scan(4), **frame_attributes), **file_attributes)
    tracemalloc.start()
    try:
        with pytest.raises(ScanError, match=expected_text):
            read_dicom(tmp_path, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5e6
