"""Writing, replacing and validating the DICOM files of a result."""

import shutil
from dataclasses import replace

import pydicom
import pytest

from support.dicom_export import get_dciodvfy_errors
from UpperAirwaySegLib import InputError, Series, SeriesResult, measure
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.errors import LabelsError, OutputConflictError
from UpperAirwaySegLib.export.dicom import check_dicom_export
from UpperAirwaySegLib.export.result_directory import DICOM_FILES


def list_dicom_file_names(directory):
    return {path.name for path in directory.glob("*.dcm")}


def test_the_encapsulated_pdf_is_the_report_in_the_patients_study_until_it_is_obsolete(
    phantom_result, source_directory, tmp_path
):
    phantom_result.save(tmp_path, title="Case 12", pdf=True)
    phantom_result.save_dicom(tmp_path, source_directory, pdf=True, title="Case 12")
    dataset = pydicom.dcmread(tmp_path / "report.dcm")
    source = pydicom.dcmread(next(source_directory.iterdir()))
    pdf = dataset.EncapsulatedDocument[: dataset.EncapsulatedDocumentLength]
    assert pdf == (tmp_path / "report.pdf").read_bytes()
    for keyword in ("PatientName", "PatientID", "StudyInstanceUID"):
        assert dataset[keyword].value == source[keyword].value != ""
    assert dataset.BurnedInAnnotation == "YES"
    assert get_dciodvfy_errors(tmp_path) == []

    measure(
        phantom_result.scan, phantom_result.segmentation, fat_threshold=0.5, mode="static"
    ).save(tmp_path)
    assert not list(tmp_path.glob("report.[pd]*"))


def test_dynamic_result_is_rejected(phantom_result, source_directory, tmp_path):
    scan = phantom_result.scan
    result = SeriesResult(
        series=Series(scan.voxels[None], scan.ijk_to_ras),
        masks=[None],
        measurements={"mode": "dynamic-3d"},
    )
    with pytest.raises(InputError, match="dynamic-3d"):
        result.save_dicom(tmp_path / "output", source_directory)
    assert not (tmp_path / "output").exists()


def test_empty_segmentation_is_rejected(phantom_result, source_directory, tmp_path):
    result = replace(phantom_result, segmentation=Segmentation(phantom_result.scan.grid, {}))
    with pytest.raises(LabelsError, match="empty"):
        result.save_dicom(tmp_path / "output", source_directory)
    assert not (tmp_path / "output").exists()


def test_save_writes_no_dicom_and_deletes_only_the_export_of_another_result(
    phantom_result, export_directory, tmp_path
):
    phantom_result.save(tmp_path)
    assert not list_dicom_file_names(tmp_path)
    shutil.copytree(export_directory, tmp_path, dirs_exist_ok=True)
    phantom_result.save(tmp_path)
    assert list_dicom_file_names(tmp_path) == set(DICOM_FILES)
    other_result = measure(
        phantom_result.scan, phantom_result.segmentation, fat_threshold=0.5, mode="static"
    )
    other_result.save(tmp_path)
    assert not list_dicom_file_names(tmp_path)


def test_file_of_another_program_is_neither_replaced_nor_deleted(
    phantom_result, source_directory, tmp_path
):
    foreign_path = tmp_path / "segmentation.dcm"
    foreign_path.write_text("foreign")
    with pytest.raises(OutputConflictError, match=foreign_path.name):
        check_dicom_export(tmp_path, source_directory, None, phantom_result.scan.grid)
    with pytest.raises(OutputConflictError, match=foreign_path.name):
        phantom_result.save_dicom(tmp_path, source_directory)
    phantom_result.save(tmp_path)
    assert foreign_path.read_text() == "foreign"
