"""Selecting the Dixon fat and water images."""

from pathlib import Path

import pytest

from support.dicom import (
    DIXON_OFFSETS,
    assert_scans_equal,
    make_dicom_scan,
    make_dixon_slices,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib.errors import Parameter, ScanError
from UpperAirwaySegLib.io.dixon import read_dixon_image
from UpperAirwaySegLib.io.writers import write_scan

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def study_directory(tmp_path):
    """Fat, water and magnitude series, whose series numbers are their intensity offsets."""
    for series_number, term in enumerate(["F", "W", "M"]):
        write_classic_series(
            tmp_path / term,
            make_slices(make_dicom_scan(4, intensity_offset=series_number)),
            SeriesNumber=series_number,
            ImageType=["DERIVED", "PRIMARY", term],
        )
    return tmp_path


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
def test_subseries_is_selected_by_image_type(tmp_path, write_series):
    write_series(tmp_path, make_dixon_slices(), SeriesDescription="water fat")
    for image_type in ("fat", "water"):
        expected = make_dicom_scan(4, DIXON_OFFSETS[image_type.upper()])
        assert_scans_equal(read_dixon_image(tmp_path, image_type, tmp_path), expected)


def test_series_is_selected_by_image_type_or_by_pattern(study_directory):
    water = read_dixon_image(study_directory, "water", study_directory)
    assert_scans_equal(water, make_dicom_scan(4, intensity_offset=1))
    untyped_fat = read_dixon_image(Path("2"), "fat", study_directory)
    assert_scans_equal(untyped_fat, make_dicom_scan(4, intensity_offset=2))


def test_unmatched_pattern_refers_to_the_dixon_parameter(study_directory):
    with pytest.raises(ScanError, match="0 series") as raised:
        read_dixon_image(Path("9"), "water", study_directory)
    assert raised.value.parameter == Parameter.WATER


def test_water_given_as_fat_is_rejected(study_directory):
    with pytest.raises(ScanError, match="given as fat is the water image"):
        read_dixon_image(study_directory / "W", "fat", study_directory)


def test_directory_of_several_patients_is_rejected(study_directory):
    write_classic_series(study_directory / "other", make_slices(make_dicom_scan(4)), PatientID="2")
    with pytest.raises(ScanError, match="several examinations"):
        read_dixon_image(study_directory, "fat", study_directory)


def test_nifti_is_read_and_cannot_be_searched_by_pattern(tmp_path):
    scan, path = make_dicom_scan(4), tmp_path / "fat.nii"
    write_scan(scan, path)
    assert_scans_equal(read_dixon_image(path, "fat", tmp_path), scan)
    with pytest.raises(ScanError, match="absent"):
        read_dixon_image(Path("absent"), "fat", path)
