import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from pydicom.uid import generate_uid

from support.cohorts import write_test_labels, write_test_scan
from support.dicom import make_dicom_scan, make_slices, write_classic_series
from UpperAirwaySegLib import InputError, Levels
from UpperAirwaySegLib.batch.fingerprints import compute_source_checksum
from UpperAirwaySegLib.batch.manifest import Manifest
from UpperAirwaySegLib.batch.naming import assign_case_names
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.datasets import case as case_module
from UpperAirwaySegLib.datasets.case import CaseSettings
from UpperAirwaySegLib.datasets.case_discovery import (
    SeriesPatterns,
    discover_cases,
    discover_table_cases,
)
from UpperAirwaySegLib.errors import Parameter, ScanError


@pytest.fixture
def discover_named_cases(tmp_path_factory):
    """Returns the cases by their unique names, and the skipped (file name, reason) pairs."""

    def discover_named_cases(source, levels=None, **patterns):
        output_directory = tmp_path_factory.mktemp("output")
        settings = CaseSettings(levels=levels or Levels())
        cases, skipped = discover_cases(
            source, output_directory, SeriesPatterns(**patterns), settings
        )
        cases, _ = assign_case_names(cases, output_directory, Manifest())
        return {case.name: case for case in cases}, [(path.name, text) for path, text in skipped]

    return discover_named_cases


def write_placeholder_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")


def write_dicom_series(directory, slice_indices=range(8), **attributes):
    defaults = {
        "PatientName": "Doe^Jane",
        "SeriesInstanceUID": generate_uid(),
        "SeriesNumber": 1,
        "SeriesDescription": "t1 axial",
    }
    directory.mkdir(parents=True, exist_ok=True)
    slices = make_slices(make_dicom_scan(), slice_indices)
    write_classic_series(directory, slices, **defaults | attributes)


def write_dicom_study(directory, study_uid, *descriptions):
    for number, description in enumerate(descriptions, 1):
        write_dicom_series(
            directory,
            range(3),
            SeriesNumber=number,
            SeriesDescription=description,
            StudyInstanceUID=study_uid,
        )


def test_a_mixed_tree_gives_its_scans_and_skips_the_rest(tmp_path, discover_named_cases):
    write_placeholder_files(tmp_path, "a/t1.nii.gz", "b/t1.nii.gz", "b/T1.nrrd", "a_t1.nii")
    write_placeholder_files(tmp_path, "a/._t1.nii.gz", "a/t1_mask.nii.gz", "a/t1.seg.nrrd")
    write_placeholder_files(tmp_path, "notes.txt", "h.raw")
    (tmp_path / "h.nhdr").write_text("NRRD0004\ndata file: h.raw\n")
    write_dicom_series(tmp_path / "Süß 気道")
    write_dicom_series(tmp_path / "ct", Modality="CT")
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    cases, skipped = discover_named_cases(tmp_path)
    assert set(cases) == {"a_t1", "a_t1_2", "b_T1", "b_t1_2", "h", "Süß 気道"}
    assert set(dict(skipped)) == {"notes.txt", "._t1.nii.gz", "t1_mask.nii.gz", "t1.seg.nrrd", "ct"}
    assert np.array_equal(cases["Süß 気道"].scan.read_image().voxels, make_dicom_scan(8).voxels)
    assert "Doe" not in json.dumps([case.to_dict() for case in cases.values()])


def test_a_pattern_selects_series_and_reports_unmatched_studies(tmp_path, discover_named_cases):
    write_dicom_study(tmp_path / "p1", "1.1", "localizer", "T1_TSE_ax", "dixon_F", "dixon_W")
    write_dicom_study(tmp_path / "p2", "1.2", "t1 ax", "t2")
    write_dicom_study(tmp_path / "p3", "1.3", "t2")
    write_placeholder_files(tmp_path, "plain.nii")
    assert len(discover_named_cases(tmp_path)[0]) == 7
    cases, skipped = discover_named_cases(tmp_path, series="t1*ax", fat="_F", water="_W")
    assert set(cases) == {"p1_series2", "p2_series1", "plain", "p3"}
    assert "from: 1 t2" in cases["p3"].error_message
    assert cases["p1_series2"].fat.series_title == "3 dixon_F"
    assert cases["p2_series1"].fat is None
    assert ("p1", "Series 1 localizer does not match 't1*ax'.") in skipped
    with pytest.raises(InputError, match="1 localizer; 2 T1_TSE_ax") as caught:
        discover_named_cases(tmp_path / "p1", series="flair")
    assert caught.value.parameter == Parameter.SERIES


def test_dicom_is_grouped_by_series_in_any_directory_layout(tmp_path, discover_named_cases):
    write_dicom_study(tmp_path / "flat", "1.1", "t1")
    write_dicom_study(tmp_path / "flat", "1.2", "t1")
    write_dicom_series(tmp_path / "one")
    shutil.copytree(tmp_path / "one", tmp_path / "copy")
    write_dicom_series(tmp_path / "split" / "a", range(4), SeriesInstanceUID="1.9")
    write_dicom_series(tmp_path / "split" / "b", range(4, 8), SeriesInstanceUID="1.9")
    cases, _ = discover_named_cases(tmp_path)
    assert {name: len(case.scan.read_image().voxels) for name, case in cases.items()} == {
        "flat_series1": 3,
        "flat_series1_2": 3,
        "one": 8,
        "copy": 8,
        "split": 8,
    }


def test_each_echo_of_a_series_is_a_case(tmp_path, discover_named_cases):
    for echo in (1, 2):
        write_dicom_series(
            tmp_path / "p" / str(echo), SeriesInstanceUID="1.9", EchoNumbers=echo, EchoTime=5 * echo
        )
    cases, _ = discover_named_cases(tmp_path)
    assert [len(case.scan.read_image().voxels) for case in cases.values()] == [8, 8]
    assert len({case.scan.subseries for case in cases.values()}) == 2
    last_case = cases[max(cases)]
    selected, _ = discover_named_cases(tmp_path, series=last_case.scan.series_title.split()[0])
    assert list(selected.values()) == [last_case]


@pytest.mark.parametrize("byte_count", [140, 420])
def test_a_series_with_a_truncated_file_is_rejected(tmp_path, discover_named_cases, byte_count):
    write_dicom_series(tmp_path / "p")
    path = min((tmp_path / "p").iterdir())
    path.write_bytes(path.read_bytes()[:byte_count])
    (case,) = discover_named_cases(tmp_path, series="t1")[0].values()
    with pytest.raises(ScanError, match="truncated"):
        case.scan.read_image()


def test_bids_gives_raw_anatomical_images_with_subjects(tmp_path, discover_named_cases):
    write_placeholder_files(
        tmp_path,
        "dataset_description.json",
        "derivatives/sub-01/anat/sub-01_T1w.nii.gz",
        "sub-01/ses-a/dwi/sub-01_ses-a_dwi.nii.gz",
        "sub-01/ses-a/anat/sub-01_ses-a_T1w.nii",
        "sub-01/ses-a/anat/sub-01_ses-a_T2w.nii",
        "sub-02/anat/sub-02_T2w.nii.gz",
        "sub-02/anat/sub-02_T2w.json",
    )
    cases, skipped = discover_named_cases(tmp_path)
    assert set(cases) == {"sub-01_ses-a_T1w", "sub-01_ses-a_T2w", "sub-02_T2w"}
    assert len(skipped) == 3
    cases, _ = discover_named_cases(tmp_path, series="T1w")
    assert {name: bool(case.error_message) for name, case in cases.items()} == {
        "sub-01_ses-a_T1w": False,
        "sub-02": True,
    }
    assert cases["sub-01_ses-a_T1w"].metadata == {"subject": "sub-01", "study": "ses-a"}


def test_cells_override_options_and_an_invalid_row_fails_alone(tmp_path, discover_named_cases):
    write_dicom_study(tmp_path / "p1", "1.1", "t1", "t2")
    write_placeholder_files(tmp_path, "a.nii", "f.nii", "w.nii")
    table_path = tmp_path / "cases.csv"
    table_path.write_text(
        "Scan;Series;Mode;Inferior;Fat;Water;Case;Age\n"
        "p1;2,0;Static;-100,5\np1\na.nii;;;;f.nii;w.nii;../CON\na.nii;;;low\n"
        "absent.nii\na.nii;;;;f.nii;;no_water\n;;;;;;;61\n"
    )
    cases, skipped = discover_named_cases(table_path, Levels(inferior=-120), series="t1")
    assert [cases[name].scan.series_title for name in ("p1", "p1_2")] == ["2 t2", "1 t1"]
    assert cases["p1"].settings.mode == Mode.STATIC
    assert cases["p1"].settings.levels.coincide_with(Levels(inferior=-100.5))
    assert cases["p1_2"].settings.levels.coincide_with(Levels(inferior=-120))
    assert cases["../CON"].directory_name == "_._CON"
    assert cases["../CON"].water.path == str(tmp_path / "w.nii")
    expected_texts = {
        "a": "'low'",
        "absent": "no file",
        "no_water": "water is empty",
        "row8": "scan is empty",
    }
    assert {name for name, case in cases.items() if case.error_message} == expected_texts.keys()
    for name, expected_text in expected_texts.items():
        assert expected_text in cases[name].error_message
    assert skipped == []


def test_each_table_case_comes_with_its_row(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_placeholder_files(tmp_path, "a.nii", "a_seg.nii")
    Path("cases.csv").write_text("labels,scan,weight\na_seg.nii,a.nii,2\nb_seg.nii,,3\n")
    first, second = discover_table_cases(
        Path("cases.csv"), Path("output"), required_columns=["labels"]
    )
    assert (first.case.name, first.case.scan.path) == ("a", str(tmp_path / "a.nii"))
    assert (first.row.get_path("labels"), first.row.get_number("weight")) == (Path("a_seg.nii"), 2)
    assert not first.case.error_message
    assert "scan is empty" in second.case.error_message
    assert second.row.get_number("weight") == 3


def test_each_volume_format_gives_one_case(tmp_path, discover_named_cases):
    image = nibabel.load(write_test_scan(tmp_path / "single.nii"))
    nibabel.save(image, tmp_path / "pair.img")
    nibabel.save(image, tmp_path / "surfer.mgz")
    for name in ("attached.mha", "detached.mhd"):
        sitk.WriteImage(sitk.ReadImage(tmp_path / "single.nii"), tmp_path / name)
    write_placeholder_files(tmp_path, "other.PAR")
    cases, skipped = discover_named_cases(tmp_path)
    assert set(cases) == {"single", "pair", "surfer", "attached", "detached"}
    assert [(name, "PAR/REC" in reason) for name, reason in skipped] == [("other.PAR", True)]
    for name, data_name in (("pair", "pair.img"), ("detached", "detached.raw")):
        checksum = compute_source_checksum(cases[name].scan)
        (tmp_path / data_name).write_bytes(b"changed")
        assert compute_source_checksum(cases[name].scan) != checksum


def test_content_tells_a_scan_from_labels(tmp_path, discover_named_cases):
    image = sitk.ReadImage(write_test_scan(tmp_path / "p2_cpap_mask.nii"))
    sitk.WriteImage(
        sitk.Cast(sitk.RescaleIntensity(image), sitk.sitkUInt8), tmp_path / "b_mask.mha"
    )
    write_test_labels(tmp_path / "p2_mask.nii")
    many_labels = np.arange(64, dtype=np.uint8).reshape(4, 4, 4)
    write_test_labels(tmp_path / "p2_dseg.nii", np.kron(many_labels, np.ones((8, 8, 8), np.uint8)))
    cases, skipped = discover_named_cases(tmp_path)
    assert set(cases) == {"p2_cpap_mask", "b_mask"}
    assert set(dict(skipped)) == {"p2_mask.nii", "p2_dseg.nii"}


def test_zipped_dicom_equals_its_directory(tmp_path, discover_named_cases):
    write_dicom_series(tmp_path / "p1" / "DICOM")
    shutil.make_archive(tmp_path / "p2", "zip", tmp_path / "p1")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "p2.zip").read_bytes()[:900])
    cases, _ = discover_named_cases(tmp_path)
    assert set(cases) == {"cut", "p1_DICOM", "p2_DICOM"}
    with pytest.raises(ScanError, match="truncated"):
        cases["cut"].scan.read_image()
    source = cases["p2_DICOM"].scan
    assert np.array_equal(source.read_image().voxels, make_dicom_scan(8).voxels)
    assert compute_source_checksum(source) == compute_source_checksum(cases["p1_DICOM"].scan)
    assert discover_named_cases(tmp_path / "p2.zip")[0]["DICOM"].scan == source
    (tmp_path / "cases.csv").write_text("scan\np2.zip\ncut.zip\n")
    cases, _ = discover_named_cases(tmp_path / "cases.csv")
    assert cases["p2"].scan == source
    assert "truncated" in cases["cut"].error_message


def test_one_file_in_a_table_stands_for_its_series(tmp_path, discover_named_cases):
    write_dicom_series(tmp_path / "p", range(3), SeriesNumber=2)
    other_paths = set((tmp_path / "p").iterdir())
    write_dicom_series(tmp_path / "p")
    path = min(set((tmp_path / "p").iterdir()) - other_paths)
    (tmp_path / "cases.csv").write_text(f"case,scan\na,{path}\nb,{min(other_paths)}\n")
    cases, _ = discover_named_cases(tmp_path / "cases.csv")
    assert [len(case.scan.read_image().voxels) for case in cases.values()] == [8, 3]


def test_a_flat_directory_is_listed_once_for_all_its_cases(
    tmp_path, discover_named_cases, monkeypatch
):
    write_dicom_study(tmp_path, "1.1", "t1", "t2", "pd")
    cases, _ = discover_named_cases(tmp_path)
    list_files = Mock(wraps=case_module.list_directory_files)
    monkeypatch.setattr(case_module, "list_directory_files", list_files)
    paths = {path for case in cases.values() for path in case.scan.find_dicom_files()}
    assert (paths, list_files.call_count) == (set(tmp_path.iterdir()), 1)


@pytest.mark.parametrize(
    ("identifiers", "expected_title"),
    [
        ({"PatientName": "Doe^Jane", "PatientBirthDate": "1970-01-02"}, "5 T1_ax * * * apnoea"),
        ({}, "5 T1_ax * * * *"),
    ],
)
def test_a_sidecar_description_is_masked(
    tmp_path, discover_named_cases, identifiers, expected_title
):
    write_placeholder_files(tmp_path, "a.nii")
    sidecar = {"SeriesNumber": 5, "SeriesDescription": "T1_ax DOE jane 19700102 apnoea"}
    (tmp_path / "a.json").write_text(json.dumps(sidecar | identifiers))
    cases, _ = discover_named_cases(tmp_path, series="apnoea")
    assert cases["a"].scan.series_title == expected_title
