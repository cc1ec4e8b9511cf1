"""Grouping files into series, and masking patient identifiers."""

import logging
import shutil

import numpy as np
import pydicom
import pytest
from pydicom import uid

from support.dicom import (
    assert_scans_equal,
    make_dicom_scan,
    make_dixon_slices,
    make_sagittal_scan,
    make_slices,
    write_classic_series,
)
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.index import index_dicom_files

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_series_is_found_among_duplicates_localizers_screenshots_and_other_files(tmp_path):
    scan, localizer = make_dicom_scan(4), make_sagittal_scan()
    root = tmp_path / "Süß 気道"
    series_directory = root / "a" / "b"
    write_classic_series(series_directory, make_slices(scan) + make_slices(localizer, [0]))
    shutil.copy(min(series_directory.iterdir()), series_directory / "copy (1).DCM")
    shutil.copytree(series_directory, root / "backup")
    write_classic_series(
        root, make_slices(localizer), SeriesNumber=1, SeriesDescription="AAHead_Scout"
    )
    write_classic_series(root, make_slices(scan), SeriesNumber=2, Modality="CT")
    screenshot = np.zeros((8, 8, 3), np.uint8), {"PhotometricInterpretation": "RGB"}
    write_classic_series(
        series_directory, [screenshot], SOPClassUID=uid.SecondaryCaptureImageStorage
    )
    (series_directory / "notes.txt").write_text("not an image")
    (root / "DICOMDIR").touch()
    assert_scans_equal(read_scan(root), scan)
    assert_scans_equal(read_scan(root / "DICOMDIR"), scan)
    assert_scans_equal(read_scan(root, series="scout"), localizer)


@pytest.mark.parametrize(
    ("sop_class_uid", "has_pixels"),
    [
        (uid.RawDataStorage, False),
        (uid.MRSpectroscopyStorage, False),
        (uid.GrayscaleSoftcopyPresentationStateStorage, False),
        (uid.ComprehensiveSRStorage, False),
        ("1.3.46.670589.11.0.0.12.2", False),
        ("1.3.46.670589.11.0.0.12.3", True),
        (uid.SecondaryCaptureImageStorage, True),
    ],
)
def test_other_objects_with_the_series_uid_are_skipped(tmp_path, sop_class_uid, has_pixels):
    scan = make_dicom_scan(4)
    write_classic_series(tmp_path, make_slices(scan, [1]), SOPClassUID=sop_class_uid)
    (path,) = tmp_path.iterdir()
    if not has_pixels:
        dataset = pydicom.dcmread(path)
        del dataset.PixelData
        dataset.save_as(path)
        with pytest.raises(ScanError, match=r"no DICOM images .* only a .*object"):
            read_scan(path)
    write_classic_series(tmp_path, make_slices(scan))
    assert_scans_equal(read_scan(tmp_path), scan)


def test_series_of_secondary_captures_with_geometry_is_read(tmp_path):
    scan = make_dicom_scan(4)
    write_classic_series(tmp_path, make_slices(scan), SOPClassUID=uid.SecondaryCaptureImageStorage)
    assert_scans_equal(read_scan(tmp_path), scan)


def test_corrupt_files_add_one_path_to_each_series(tmp_path):
    for series_number in (1, 2):
        write_classic_series(tmp_path, make_slices(make_dicom_scan(2)), SeriesNumber=series_number)
    for index in range(5):
        (tmp_path / f"corrupt{index}").write_bytes(bytes(128) + b"DICM")
    assert [len(series.paths) for series in index_dicom_files(tmp_path.iterdir())] == [3, 3]
    with pytest.raises(ScanError, match="damaged"):
        read_scan(tmp_path, series=2)


def test_values_that_cohorts_store_are_stable(tmp_path):
    write_classic_series(tmp_path / "dixon", make_dixon_slices(), SeriesDescription="t1 Doe")
    (tmp_path / "corrupt").mkdir()
    (tmp_path / "corrupt" / "image").write_bytes(bytes(128) + b"DICM")
    all_series = index_dicom_files(sorted(tmp_path.glob("*/*")))
    assert [(series.key, series.study_key, series.title) for series in all_series] == [
        ("72cfb8517a7f08be fat", "a9a53e47417ae6f9", "5:fat t1 *"),
        ("72cfb8517a7f08be fat-fraction", "a9a53e47417ae6f9", "5:fat-fraction t1 *"),
        ("72cfb8517a7f08be water", "a9a53e47417ae6f9", "5:water t1 *"),
        ("", "", "damaged files"),
    ]


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_messages_logs_and_warnings_do_not_identify_the_patient(tmp_path, caplog, recwarn):
    for series_number in (1, 2):
        write_classic_series(
            tmp_path,
            make_slices(make_dicom_scan(4)),
            PatientName="Doe^Jane^Li",
            PatientBirthDate="19570304",
            SeriesNumber=series_number,
            SeriesInstanceUID=f"Doe.{series_number}",
            SeriesDescription="t1 JaneDoe_h4711-22 li 19570304 2020-01-31 sagittal slice",
        )
    truncated_path = min(tmp_path.iterdir())
    truncated_path.write_bytes(truncated_path.read_bytes()[:-100])
    caplog.clear()
    recwarn.clear()
    with caplog.at_level(logging.DEBUG):
        with pytest.raises(ScanError, match=r"from: 1 t1 \*\*_\* \* \* \* sagittal slice; 2"):
            read_scan(tmp_path)
        with pytest.raises(ScanError, match="truncated") as raised:
            read_scan(tmp_path, series=1)
    for output in (raised.value, raised.value.__cause__, caplog.text, *recwarn):
        assert "doe" not in str(output).lower()
