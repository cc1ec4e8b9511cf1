"""Identifying the source series, and copying its patient and study attributes."""

import numpy as np
import pydicom
import pytest

from support.dicom import (
    SOURCE_IDENTITY,
    make_dicom_scan,
    make_slices,
    write_classic_series,
    write_enhanced_series,
    write_source_series,
)
from support.dicom_export import assert_seg_matches_segmentation
from support.phantoms import make_affine
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.export.dicom import check_dicom_export
from UpperAirwaySegLib.export.result_directory import DICOM_FILES
from UpperAirwaySegLib.io.writers import write_scan


def add_noise(scan):
    noise = np.random.default_rng(0).integers(0, 30, scan.voxels.shape, np.int16)
    return Scan(scan.voxels + noise, scan.ijk_to_ras)


def assert_source_rejected(result, source, tmp_path, expected_text):
    """Check that both the early check and the export reject ``source``, and return the message."""
    output_directory = tmp_path / "output"
    with pytest.raises(ScanError, match=expected_text):
        check_dicom_export(output_directory, source, None, result.scan.grid)
    with pytest.raises(ScanError, match=expected_text) as raised:
        result.save_dicom(output_directory, source)
    assert not output_directory.exists()
    return str(raised.value)


def test_both_files_have_the_patient_and_study_of_the_source(export_directory):
    for file_name in DICOM_FILES:
        dataset = pydicom.dcmread(export_directory / file_name)
        expected = dict(SOURCE_IDENTITY)
        if dataset.Modality == "SR":
            del expected["FrameOfReferenceUID"]
        assert {keyword: dataset.get(keyword) for keyword in expected} == expected


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_invalid_values_from_anonymizers_are_copied(phantom_result, tmp_path):
    write_source_series(
        tmp_path / "source",
        phantom_result.scan,
        enhanced_file_count=1,
        PatientID=None,
        StudyID=None,
        PatientSex="U",
        PatientBirthDate="00000000",
    )
    phantom_result.save_dicom(tmp_path, tmp_path / "source")
    report = pydicom.dcmread(tmp_path / "measurements.dcm")
    assert (report.PatientID, report.PatientSex, report.PatientBirthDate) == ("", "U", "00000000")


def test_source_without_dicom_is_rejected(phantom_result, tmp_path):
    write_scan(phantom_result.scan, tmp_path / "scan.nii.gz")
    for source in (tmp_path / "scan.nii.gz", tmp_path / "absent", []):
        assert_source_rejected(phantom_result, source, tmp_path, "no DICOM")


@pytest.mark.parametrize(
    "transform", [{"origin_ras": (0, 0, 1)}, {"rotation_deg": (45, 30, 45)}], ids=str
)
def test_source_on_another_grid_is_rejected(phantom_result, tmp_path, transform):
    scan = phantom_result.scan
    moved_scan = Scan(scan.voxels, make_affine(**transform) @ scan.ijk_to_ras)
    write_source_series(tmp_path / "source", moved_scan, enhanced_file_count=1)
    assert_source_rejected(phantom_result, tmp_path / "source", tmp_path, "not the scan")


def test_repeated_acquisition_on_the_same_grid_is_rejected(phantom_result, tmp_path):
    write_source_series(tmp_path / "source", add_noise(phantom_result.scan), enhanced_file_count=1)
    with pytest.raises(ScanError, match="not the scan"):
        phantom_result.save_dicom(tmp_path / "output", tmp_path / "source")
    assert not (tmp_path / "output").exists()


def test_source_without_a_required_uid_is_rejected_without_its_file_name(phantom_result, tmp_path):
    source = write_source_series(
        tmp_path / "source", phantom_result.scan, enhanced_file_count=1, FrameOfReferenceUID=None
    )
    (path,) = source.iterdir()
    path.rename(source / "DOE_JANE")
    message = assert_source_rejected(phantom_result, source, tmp_path, "FrameOfReferenceUID")
    assert "DOE" not in message


def test_dynamic_source_is_rejected(phantom_result, tmp_path):
    for position, scan in enumerate((phantom_result.scan, add_noise(phantom_result.scan)), start=1):
        write_source_series(
            tmp_path / "cine", scan, SeriesInstanceUID="1.2.5", TemporalPositionIdentifier=position
        )
    assert_source_rejected(phantom_result, tmp_path / "cine", tmp_path, "2 frames")


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize("missing_index", [1, 6, 10])
def test_source_with_a_missing_slice_is_rejected(tmp_path, write_series, missing_index):
    scan = make_dicom_scan()
    write_series(tmp_path, make_slices(scan, np.delete(range(12), missing_index)))
    with pytest.raises(ScanError, match="slice of the series is missing"):
        check_dicom_export(tmp_path / "output", tmp_path, None, scan.grid)


def test_series_is_selected_among_several_and_earlier_exports(phantom_result, tmp_path):
    scan, output_directory = phantom_result.scan, tmp_path / "output"
    write_source_series(tmp_path, scan, enhanced_file_count=1, SeriesNumber=4)
    phantom_result.save_dicom(output_directory, tmp_path)
    assert read_scan(tmp_path).grid.matches(scan.grid)
    write_source_series(
        tmp_path, scan, enhanced_file_count=1, SeriesNumber=5, SeriesInstanceUID="1.2.5"
    )
    phantom_result.save_dicom(output_directory, tmp_path, series=5)
    seg = pydicom.dcmread(output_directory / "segmentation.dcm")
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == "1.2.5"


def test_file_list_is_exported_without_the_other_series_of_its_directory(phantom_result, tmp_path):
    scan, source, output_directory = phantom_result.scan, tmp_path / "source", tmp_path / "output"
    paths = list(write_source_series(source, scan, enhanced_file_count=3, SeriesNumber=5).iterdir())
    write_source_series(source, scan, enhanced_file_count=1, SeriesNumber=5, PatientID="other")
    phantom_result.save_dicom(output_directory, paths)
    assert sorted(path.name for path in output_directory.glob("[!.]*")) == sorted(DICOM_FILES)
    for other_path in set(source.iterdir()) - set(paths):
        other_path.unlink()
    assert_seg_matches_segmentation(output_directory, source, phantom_result.segmentation)
