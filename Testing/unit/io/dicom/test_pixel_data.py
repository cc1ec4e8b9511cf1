"""Decoding and rescaling pixel data."""

import base64

import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from support.dicom import (
    PIXEL_DATA_TAG,
    TRANSFER_SYNTAXES,
    assert_scans_equal,
    make_dicom_scan,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.errors import ScanError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

#: 9 rows by 11 columns of ``300 * row + 100 * column``. No dependency can encode these syntaxes.
JPEG_12_BIT_STREAM = (
    "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"
    "AQEBAQEBAQEBAQEBAQEBAQEBAQH/wQALDAAJAAsBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAADf/EACcQAAACBwgDAAAA"
    "AAAAAAAAAAAFCAkLDSpIZik4OUdWZXR3hrXE/9oACAEBAAA/AC79hwuqkugQ4ehpVOBSgTJFOjqpLMNC+HDybLJVN3OK"
    "UC4Yw4ZQPBvgCZIp0ww0L+myz25wP//Z"
)
HTJ2K_STREAM = (
    "/0//UQApQAAAAAALAAAACQAAAAAAAAAAAAAACwAAAAkAAAAAAAAAAAABDwEB/1AACAACAAAACv9SAAwAAgABAAUEBEAB"
    "/1wAEyCIkJCQkJCQkJCQkJCQiIiI/2QAFwABT3BlbkpQSCBWZXIgMC4zMy4wLv+QAAoAAAAAAEMAAf+TwAAmZfMFB3QA"
    "AMAAE0AAEwCi/gKHdAC+8gOHdADAABMAcfwAC3QAwAAVII4dHYGP4Yt2AAD/2Q=="
)


@pytest.fixture
def scan():
    return make_dicom_scan(4)


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES)
def test_transfer_syntaxes_give_the_same_voxels(tmp_path, scan, write_series, syntax):
    assert_scans_equal(read_scan(write_series(tmp_path, make_slices(scan), syntax)), scan)


@pytest.mark.parametrize("bits_stored", [12, 16])
@pytest.mark.parametrize(
    ("transfer_syntax", "stream", "max_error"),
    [(uid.JPEGExtended12Bit, JPEG_12_BIT_STREAM, 1), (uid.HTJ2KLossless, HTJ2K_STREAM, 0)],
    ids=["jpeg-12-bit", "htj2k"],
)
def test_12_bit_jpeg_and_htj2k_are_decoded_silently(
    tmp_path, capfd, scan, transfer_syntax, stream, max_error, bits_stored
):
    expected = np.add.outer(300 * np.arange(9), 100 * np.arange(11)).astype(np.uint16)
    slices = make_slices(Scan(np.array([expected] * 3), scan.ijk_to_ras))
    (path,) = write_enhanced_series(tmp_path, slices, "jpeg-2000", BitsStored=bits_stored).iterdir()
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.PixelData = encapsulate([base64.b64decode(stream)] * 3)
    dataset.save_as(path)
    assert np.abs(read_scan(path).voxels.astype(int) - expected).max() <= max_error
    assert capfd.readouterr().err == ""


def test_unsupported_transfer_syntax_is_named(tmp_path, scan):
    (path,) = write_enhanced_series(tmp_path, make_slices(scan), "jpeg-2000").iterdir()
    dataset = pydicom.dcmread(path)
    dataset.file_meta.TransferSyntaxUID = uid.MPEG2MPML
    dataset.save_as(path)
    with pytest.raises(ScanError, match=r"MPEG2.*uncompressed"):
        read_scan(path)


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize("syntax", ["explicit", "jpeg-lossless"])
def test_slope_and_intercept_apply_per_slice(tmp_path, scan, write_series, syntax):
    slices = []
    for k in range(4):
        slices += make_slices(scan, [k], RescaleSlope=1 + k / 4, RescaleIntercept=-k)
    slice_indices = np.arange(4).reshape(4, 1, 1)
    expected = Scan(scan.voxels * (1 + slice_indices / 4) - slice_indices, scan.ijk_to_ras)
    assert_scans_equal(read_scan(write_series(tmp_path, slices, syntax)), expected)


def test_monochrome1_is_inverted(tmp_path, scan):
    inverted = Scan(~scan.voxels, scan.ijk_to_ras)
    write_classic_series(tmp_path, make_slices(inverted), PhotometricInterpretation="MONOCHROME1")
    assert_scans_equal(read_scan(tmp_path), scan)


@pytest.mark.parametrize("syntax", TRANSFER_SYNTAXES)
def test_column_count_smaller_than_the_pixel_data_is_rejected(tmp_path, scan, syntax):
    write_enhanced_series(tmp_path, make_slices(scan), syntax, Columns=34)
    with pytest.raises(ScanError, match="damaged"):
        read_scan(tmp_path)


@pytest.mark.parametrize(
    ("valid_bytes", "corrupt_bytes"),
    [
        (b"\xff\xc3\x00\x0b\x10", b"\xff\xc3\x00\x0b\x11"),
        (b"\xfe\xff\x00\xe0\x10\x00\x00\x00", b"\xfe\xff\x00\xe0\x14\x00\x00\x00"),
    ],
    ids=["jpeg-precision", "offset-table-length"],
)
def test_jpeg_that_would_crash_or_hang_itk_is_rejected(tmp_path, scan, valid_bytes, corrupt_bytes):
    (path,) = write_enhanced_series(tmp_path, make_slices(scan), "jpeg-lossless").iterdir()
    header, tag, pixel_data = path.read_bytes().partition(PIXEL_DATA_TAG)
    path.write_bytes(header + tag + pixel_data.replace(valid_bytes, corrupt_bytes, 1))
    with pytest.raises(ScanError, match="damaged"):
        read_scan(path)
