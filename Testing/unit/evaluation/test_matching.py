"""Matching cases by name, scan and alias."""

import pytest

from UpperAirwaySegLib.datasets.case import ImageSource
from UpperAirwaySegLib.evaluation.inputs import InputCase
from UpperAirwaySegLib.evaluation.matching import match_cases


def match_names(references, candidates):
    return {name: case.name for name, case in match_cases(references, candidates).items()}


@pytest.mark.parametrize("name", ["P-1", "p 1_seg", "p_1_manual_labels.nii.gz"])
def test_names_match_despite_letter_case_separators_and_label_suffixes(name):
    candidates = [InputCase(name="p_11"), InputCase(name=name)]
    assert match_names([InputCase(name="p_1")], candidates) == {"p_1": name}


def test_exact_name_takes_precedence():
    cases = [InputCase(name="p-1"), InputCase(name="P_1")]
    assert match_names(cases, cases[::-1]) == {"p-1": "p-1", "P_1": "P_1"}


def test_dicom_series_of_one_directory_match_by_their_files():
    def make_case(name, hashed_file):
        return InputCase(name=name, scan=ImageSource("study", hashed_files=(hashed_file,)))

    references = [make_case("a", "first"), make_case("b", "second")]
    candidates = [make_case("x", "second"), make_case("y", "first")]
    assert match_names(references, candidates) == {"a": "y", "b": "x"}


def test_aliases_that_point_to_different_cases_match_none():
    references = [InputCase(name="a", aliases=("x", "y")), InputCase(name="b", aliases=("z",))]
    candidates = [InputCase(name=name) for name in "xyz"]
    assert match_names(references, candidates) == {"b": "z"}
