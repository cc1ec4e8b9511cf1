from dataclasses import replace

import numpy as np

from UpperAirwaySegLib.batch.case_state import CaseState, CaseStatus
from UpperAirwaySegLib.batch.entries import CaseEntry
from UpperAirwaySegLib.batch.ranking import rank_cases
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.datasets.case import Case, ImageSource
from UpperAirwaySegLib.measurement.rows import Row


def make_entry(name, *codes, confidence=0.95, tongue_ml=80.0, min_area_mm2=100.0, group=""):
    """Return a static case whose larynx is cut off, and whose tongue has the flags ``codes``."""
    return CaseEntry(
        case=Case(identity=name, name=name, scan=ImageSource(name), metadata={"group": group}),
        state=CaseState(),
        status=CaseStatus.DONE,
        message="",
        mode=Mode.STATIC,
        flags=[Flag(code, "").to_dict() for code in (FlagCode.TRUNCATED, *codes)],
        rows=[
            Row(key="confidence", title="Confidence", value=confidence, unit=""),
            Row(key="airway_min_area_mm2", title="Minimum", value=min_area_mm2, unit="mm\u00b2"),
            Row(
                key="tongue_volume_ml",
                title="Tongue",
                value=tongue_ml,
                unit="mL",
                flag_codes=codes,
                is_additive=True,
                is_headline=True,
            ),
        ],
    )


def make_usual_entries(count=10):
    volumes_ml = np.linspace(70, 90, count).tolist()
    return [make_entry(f"usual{n}", tongue_ml=volume) for n, volume in enumerate(volumes_ml)]


def test_failures_flags_and_confidence_rank_and_coverage_does_not():
    expected = [
        replace(make_entry("failed"), status=CaseStatus.FAILED, mode=None, rows=[], flags=[]),
        make_entry("zero", FlagCode.LOW_CONFIDENCE, confidence=0.0),
        make_entry("low", FlagCode.LOW_CONFIDENCE, confidence=0.7),
        make_entry("motion", FlagCode.MOTION),
        make_entry("lower", confidence=0.85),
        make_entry("coverage", FlagCode.THICK_SLICES, confidence=None),
    ]
    ranked = rank_cases(expected[::-1])
    assert [case.entry for case in ranked] == expected
    assert [case.needs_check for case in ranked] == [True] * 4 + [False] * 2
    assert (ranked[3].reason, ranked[-1].reason, ranked[-1].score) == ("Motion", "", 0)


def test_an_unflagged_outlier_comes_first_but_a_narrow_airway_does_not():
    entries = [make_entry("narrow", min_area_mm2=10.0), make_entry("wrong", tongue_ml=40.0)]
    first, *others = rank_cases([*make_usual_entries(), *entries])
    assert (first.name, first.needs_check) == ("wrong", True)
    assert first.reason == "Tongue: 40.0 mL, against a median of 79.4 in this cohort."
    assert {case.score for case in others} == {0}
    assert {case.score for case in rank_cases([*make_usual_entries(2), *entries])} == {0}


def test_a_lower_bound_is_no_outlier_but_counts_if_it_is_rare():
    cut_entries = [make_entry(f"cut{n}", FlagCode.TRUNCATED, tongue_ml=20.0) for n in range(4)]
    first = rank_cases([*make_usual_entries(), cut_entries[0]])[0]
    assert [text for _, text, _ in first.evidence] == [
        "Incomplete, unlike in most other cases: Tongue."
    ]
    assert {case.score for case in rank_cases([*make_usual_entries(), *cut_entries])} == {0}


def test_a_flag_that_the_whole_cohort_has_counts_for_less():
    entries = [make_entry(f"child{n}", FlagCode.UNUSUAL_VOLUME) for n in range(10)]
    ranked = rank_cases([*entries, make_entry("noisy", FlagCode.NOISY)])
    assert [case.name for case in ranked if case.needs_check] == ["noisy"]


def test_neither_names_nor_ties_show_the_group():
    names = ["p3", "p1", "OSA02", "Control_p4", "rosa"]
    groups = ["osa", "osa", "osa", "control", "control"]
    entries = [make_entry(name, group=group) for name, group in zip(names, groups, strict=True)]
    assert [case.name for case in rank_cases(entries)] == ["*02", "*_p4", "p1", "p3", "rosa"]
