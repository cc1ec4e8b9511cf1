"""Splitting cases by subject, so that no subject or scan is in two splits."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from ..errors import InputError, Parameter
from .data.cases import InvalidCasesError
from .data.inspection import InspectedCase
from .data.prepared import Split

#: The indices of each model's test cases, by the name of the model's directory.
type TestSets = dict[str, list[int]]


def assign_splits(
    cases: Sequence[InspectedCase], validation_fraction: float, seed: int
) -> list[InspectedCase]:
    """Give every case a split. One that a case states applies to its whole subject.

    Parameters
    ----------
    validation_fraction
        The fraction of the other subjects that go to validation, unless a case states that split.
        That is at least one subject. The last training subject with labels of a structure, in a
        mode, stays in training.
    seed
        Determines which subjects those are.

    Returns
    -------
    The cases, in their order.
    """
    subjects = _shuffle_subjects(cases, seed)
    stated_splits = [_get_stated_split([cases[index] for index in indices]) for indices in subjects]
    remaining_count = _count_validation_subjects(stated_splits, validation_fraction)
    subject_targets = [
        {(cases[index].source.mode, name) for index in indices for name in cases[index].structures}
        for indices in subjects
    ]
    training_counts = Counter(
        target
        for targets, split in zip(subject_targets, stated_splits, strict=True)
        if split in (None, Split.TRAIN)
        for target in targets
    )
    assigned = list(cases)
    for indices, split, targets in zip(subjects, stated_splits, subject_targets, strict=True):
        if split is None:
            split = Split.TRAIN
            if remaining_count > 0 and all(training_counts[target] > 1 for target in targets):
                split = Split.VALIDATION
                training_counts.subtract(targets)
                remaining_count -= 1
        for index in indices:
            assigned[index] = cases[index].replace_split(split)
    return assigned


def _get_stated_split(cases: Sequence[InspectedCase]) -> Split | None:
    return next((case.split for case in cases if case.split is not None), None)


def _count_validation_subjects(stated_splits: list[Split | None], fraction: float) -> int:
    """Return how many of the subjects without a stated split go to validation."""
    if not fraction or Split.VALIDATION in stated_splits:
        return 0
    unassigned_count = stated_splits.count(None)
    max_count = unassigned_count if Split.TRAIN in stated_splits else unassigned_count - 1
    return min(max(round(fraction * unassigned_count), 1), max_count)


def select_test_sets(
    cases: Sequence[InspectedCase], *, fold_count: int | None, leave_out_studies: bool, seed: int
) -> TestSets:
    """Choose the test cases of each model: by fold, by study, or as the table states.

    Returns
    -------
    The test sets. There are none if no case is held out.

    Raises
    ------
    InputError
        If the table puts a subject in two splits, or the cases cannot be divided as requested.
    """
    _check_subjects_undivided(cases, lambda case: case.split or "")
    if fold_count is not None and leave_out_studies:
        raise InputError(
            "Cross-validation is either by fold or by study, but both were requested.",
            parameter=Parameter.FOLDS,
            remedy="Omit {parameter} to leave out studies.",
        )
    if fold_count is not None:
        return split_into_folds(cases, fold_count, seed)
    if leave_out_studies:
        return split_by_study(cases)
    assigned = assign_splits(cases, 0, seed)
    test_indices = [index for index, case in enumerate(assigned) if case.split == Split.TEST]
    return {"model": test_indices} if test_indices else {}


def split_into_folds(cases: Sequence[InspectedCase], fold_count: int, seed: int) -> TestSets:
    """Divide the subjects of ``cases`` into folds, stratified by their ``group``.

    Raises
    ------
    InputError
        If ``fold_count`` is below 2, or above the number of subjects.
    """
    subjects = _shuffle_subjects(cases, seed)
    if not 2 <= fold_count <= len(subjects):
        raise InputError(
            f"{len(subjects)} subjects cannot be divided into {fold_count} folds.",
            parameter=Parameter.FOLDS,
            remedy="Set {parameter} to at least 2, and at most the number of subjects.",
        )
    subjects.sort(key=lambda indices: cases[indices[0]].get_metadata_key("group"))
    return {
        f"fold-{fold + 1}": [index for indices in subjects[fold::fold_count] for index in indices]
        for fold in range(fold_count)
    }


def split_by_study(cases: Sequence[InspectedCase]) -> TestSets:
    """Make a test set of each study in ``cases``, in alphabetical order.

    Raises
    ------
    InputError
        If a case has no study, a subject is in two, or there is only one.
    """
    case_studies = [case.get_metadata_key("study") for case in cases]
    if not all(case_studies):
        error = InputError("it has no study. Provide a table with a study column.")
        raise InvalidCasesError(
            (case.name, error) for case, study in zip(cases, case_studies, strict=True) if not study
        )
    _check_subjects_undivided(cases, lambda case: case.get_metadata_key("study"))
    studies = sorted(set(case_studies))
    if len(studies) < 2:
        raise InputError(
            "All cases belong to one study, so none can be left out.",
            parameter=Parameter.FOLDS,
            remedy="Use {parameter} instead.",
        )
    return {
        f"study-{number}": [index for index, name in enumerate(case_studies) if name == study]
        for number, study in enumerate(studies, 1)
    }


def _check_subjects_undivided(
    cases: Sequence[InspectedCase], get_subset: Callable[[InspectedCase], str]
) -> None:
    """Raise if ``get_subset`` gives two non-empty names within one subject."""
    errors = []
    for indices in _group_by_subject(cases):
        subject_cases = [cases[index] for index in indices]
        subsets = dict.fromkeys(filter(None, map(get_subset, subject_cases)))
        if len(subsets) > 1:
            error = InputError(
                f"one subject or scan is in both {' and '.join(subsets)}. "
                "Keep all of a subject's cases in one of them."
            )
            errors.append((", ".join(case.name for case in subject_cases), error))
    if errors:
        raise InvalidCasesError(errors)


def _group_by_subject(cases: Sequence[InspectedCase]) -> list[list[int]]:
    """Group the indices of cases that share a subject or a scan, directly or through others.

    The order of the groups does not depend on the order of ``cases``.
    """
    keys = DisjointSet(key for case in cases for key in (case.subject_key, case.checksum))
    for case in cases:
        keys.merge(case.subject_key, case.checksum)
    indices_by_key: dict[str, list[int]] = {}
    for index, case in enumerate(cases):
        indices_by_key.setdefault(min(keys.subset(case.subject_key)), []).append(index)
    return [indices_by_key[key] for key in sorted(indices_by_key)]


def _shuffle_subjects(cases: Sequence[InspectedCase], seed: int) -> list[list[int]]:
    subjects = _group_by_subject(cases)
    return [subjects[index] for index in np.random.default_rng(seed).permutation(len(subjects))]
