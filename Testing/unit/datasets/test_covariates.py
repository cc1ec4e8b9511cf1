import pytest

from UpperAirwaySegLib import InputError
from UpperAirwaySegLib.datasets.case_discovery import discover_cases
from UpperAirwaySegLib.datasets.covariates import find_patient_headers, parse_column


def discover_table(directory, *lines):
    path = directory / "cases.csv"
    path.write_text("\n".join(lines), encoding="utf-8")
    return discover_cases(path, directory / "output")


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected_texts", "expected_values"),
    [
        (";", ["31,5", "-2", "NA"], ["31.5", "-2", ""], [31.5, -2, None]),
        (";", ["1,234", "2"], ["1.234", "2"], [1.234, 2]),
        (",", ['"31,5"', "2.50"], ["31.5", "2.50"], [31.5, 2.5]),
        ("\t", ["\u22120,5", "1,5E-03"], ["-0.5", "1.5E-03"], [-0.5, 0.0015]),
        (",", ["1.234", "2"], ["1.234", "2"], [1.234, 2]),
        # A separator that may group thousands is not guessed.
        (",", ['"1,234"', "980"], ["1,234", "980"], ["1,234", "980"]),
        (";", ["1.234", "980,5"], ["1.234", "980,5"], ["1.234", "980,5"]),
        (",", ["007", "12"], ["007", "12"], ["007", "12"]),
        (",", ["3E12", "12"], ["3E12", "12"], ["3E12", "12"]),
        (",", ["none", "CPAP", ""], ["none", "CPAP", ""], ["none", "CPAP", None]),
    ],
)
def test_a_column_is_numeric_only_if_no_cell_loses_meaning(
    tmp_path, delimiter, cells, expected_texts, expected_values
):
    cases, _ = discover_table(tmp_path, f"scan{delimiter}x", *(f"a{delimiter}{x}" for x in cells))
    texts = [case.covariates["x"] for case in cases]
    assert (texts, parse_column(texts)) == (expected_texts, expected_values)


def test_blank_repeated_and_similar_headers_keep_their_cells(tmp_path):
    header = 'scan,AHI,AHI,AHI_2,AHI level,,,Fat (%),#,"Neck\n(cm)",Visit'
    (case,), skipped = discover_table(tmp_path, header, "a.nii,1,2,3,4,5,,6,7,8,pre")
    headers = ["AHI", "AHI_3", "AHI_2", "AHI level", "column_6", "Fat (%)", "#", "Neck (cm)"]
    assert list(case.covariates.items()) == list(zip(headers, "12345678", strict=True))
    assert (case.visit, case.fat, skipped) == ("pre", None, [])


def test_a_repeated_option_column_rejects_the_table(tmp_path):
    with pytest.raises(InputError, match="two columns inferior"):
        discover_table(tmp_path, "scan,inferior,Inferior (mm)", "a.nii,1,2")


def test_columns_that_identify_patients_are_named_and_not_copied(tmp_path):
    (tmp_path / "raw" / "doe").mkdir(parents=True)
    private = {
        **dict.fromkeys(["Name", "PatientName", "Last name", "surname", "DOB", "MRN"], "x"),
        **dict.fromkeys(["Date of birth", "NHS number", "PatientID", "Phone no."], "x"),
        "Patient": "Jane O'Neil",
        "contact": "jane@example.org",
        "t2": "doe_t2.nii.gz",
        "original": "raw\\doe",
        "archive": "D:\\scans\\doe",
    }
    public = {"Site name": "A/B", "Birth weight": "3.2", "BP": "120/80", "Night": "1/2/2024"}
    public |= {"Participant": "P-01", "Child": "yes"}
    columns = {"scan": "a.nii", **private, **public}
    (case,), (note,) = discover_table(tmp_path, ",".join(columns), ",".join(columns.values()))
    assert case.covariates == public
    assert f": {', '.join(private)}. " in note.reason


def test_a_column_that_repeats_the_dicom_patient_is_found():
    covariates = {"who": "Jane DOE", "number": "123456", "arm": "control", "age": "54"}
    assert find_patient_headers(covariates, "Doe^Jane^A", "00123456") == ["who", "number"]
    assert find_patient_headers(covariates, "Control^01", "54") == []
