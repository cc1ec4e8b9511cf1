from pathlib import Path

import numpy as np
import pytest

from UpperAirwaySegLib.datasets.case import ImageSource
from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.training.data.cases import InvalidCasesError, TrainingCase
from UpperAirwaySegLib.training.data.inspection import InspectedCase
from UpperAirwaySegLib.training.data.prepared import Split
from UpperAirwaySegLib.training.splits import assign_splits, split_by_study, split_into_folds


def make_case(name, checksum=None, structures=(), **metadata):
    return InspectedCase(
        source=TrainingCase(name=name, scan=ImageSource(""), label_path=Path(), metadata=metadata),
        landmarks={},
        structures=frozenset(structures),
        checksum=checksum or name,
        pixel_mm=1.0,
        intensity_landmarks=np.zeros(0),
    )


@pytest.fixture
def cases():
    """Two cases of each of ten subjects, spelt differently, and a copy of the first scan."""
    cases = [
        make_case(f"c{index}", subject=f"{prefix}{index // 2}", group="b" if index < 8 else "a")
        for index, prefix in enumerate("sS" * 10)
    ]
    return [*cases, make_case("copy", checksum="c0", subject="other")]


@pytest.mark.parametrize("seed", range(5))
def test_no_subject_or_scan_is_in_two_splits(cases, seed):
    splits = [case.split for case in assign_splits(cases, 0.2, seed)]
    assert splits[0:20:2] == splits[1:20:2]
    assert splits[0] == splits[20]
    assert splits[:20].count(Split.VALIDATION) == 4


@pytest.mark.parametrize("seed", range(5))
def test_folds_partition_the_subjects_and_stratify_the_groups(cases, seed):
    folds = list(split_into_folds(cases, 4, seed).values())
    assert sorted(index for fold in folds for index in fold) == list(range(len(cases)))
    assert any({0, 1, 20} <= set(fold) for fold in folds)
    assert all(len(set(fold) & set(range(8))) == 2 for fold in folds)


@pytest.mark.parametrize(("subject_count", "expected_count"), [(1, 0), (2, 1), (4, 1)])
def test_one_of_a_few_subjects_is_held_out(subject_count, expected_count):
    cases = [make_case(f"c{index}", structures=["tongue"]) for index in range(subject_count)]
    splits = [case.split for case in assign_splits(cases, 0.2, 0)]
    assert splits.count(Split.VALIDATION) == expected_count


@pytest.mark.parametrize("seed", range(5))
def test_only_subject_with_a_structure_is_not_held_out(seed):
    cases = [
        make_case("a", structures=["tongue", "mandible"]),
        make_case("b", structures=["tongue"]),
    ]
    assert [case.split for case in assign_splits(cases, 0.2, seed)] == [
        Split.TRAIN,
        Split.VALIDATION,
    ]


@pytest.mark.parametrize("fold_count", [1, 11])
def test_fold_count_outside_two_to_the_subject_count_is_rejected(cases, fold_count):
    with pytest.raises(InputError, match=f"{fold_count} folds") as error:
        split_into_folds(cases, fold_count, 0)
    assert error.value.parameter == Parameter.FOLDS


def test_subject_in_two_studies_is_rejected():
    cases = [make_case("one", subject="s", study="x"), make_case("two", subject="s", study="y")]
    with pytest.raises(InvalidCasesError, match=r"one, two: .* both x and y"):
        split_by_study(cases)
