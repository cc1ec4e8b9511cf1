"""A study's tables and pages, from one shared cohort of phantoms with known differences."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np
import pytest

from support.browser import evaluate_in_browser
from support.cohorts import (
    find_files_containing,
    get_label_mtimes,
    make_halved_tongue_labels,
    make_test_labels,
    read_cohort_table,
    run_batch_in_process,
    use_empty_reports,
    write_test_labels,
    write_test_scan,
)
from support.phantoms import LABEL_VALUES
from UpperAirwaySegLib.batch import Cohort, review
from UpperAirwaySegLib.batch.case_state import CaseDirectory, ReviewStatus
from UpperAirwaySegLib.batch.job import Job
from UpperAirwaySegLib.core.segmentation import Mask

MEASURE = "retropalatal_airway_volume_ml"
#: The retropalatal airway of ``make_test_labels``, and each of its ten columns of voxels.
VOLUME_ML, COLUMN_ML = 0.5, 0.05
#: The labels' name gives the number of those columns that are removed.
TABLE = """\
case;scan;labels;Subject;Visit;Group;BMI;z;Site;status;Notes;Surname
a10;scan.nii;0.nii;a;V10;apnoea;30,50;-1,5;007;smoker;=1+1;Doe
a2;scan.nii;1.nii;A;V2;Apnoea;32,5;0;007;;<script>;Doe
a1;scan.nii;2.nii;a;V1;apnoea;35;NA;007;;;Doe
b1;scan.nii;4.nii;b;V1;apnoea;41;1;012;;;Roe
b10;scan.nii;0.nii;b;V10;apnoea;39;1;012;;;Roe
c1;scan.nii;0.nii;c;V1;control;24;1;012;;;Poe
c2;absent.nii;0.nii;c;V2;control;24;1;012;;;Poe
wrong;scan.nii;wrong.nii;d;V1;control;22;1;012;;;Moe
"""


def run_study(directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_empty_reports(monkeypatch)
        return run_batch_in_process(
            directory / "cases.csv", directory / "output", label_map="standard"
        )


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_test_scan(directory / "scan.nii")
    for removed_count in (0, 1, 2, 4):
        labels = make_test_labels()
        removed = labels[:, :, : 19 + removed_count]
        removed[removed == LABEL_VALUES["retropalatal_airway"]] = 0
        write_test_labels(directory / f"{removed_count}.nii", labels)
    write_test_labels(directory / "wrong.nii", make_halved_tongue_labels())
    (directory / "cases.csv").write_text(TABLE)
    run_study(directory)
    return directory


@pytest.fixture
def study_directory(shared_directory, tmp_path):
    return shutil.copytree(shared_directory, tmp_path / "study")


@pytest.fixture
def cohort(shared_directory):
    return Cohort.read(shared_directory / "output")


def read_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def get_changes(rows):
    """Return the change of ``MEASURE``, or why there is none, by the cases of both visits."""
    return {
        (row["before_case"], row["after_case"]): row["reason"] or float(row["change"])
        for row in rows
        if row["measure"] in (MEASURE, "", None)
    }


def test_other_columns_reach_the_table_and_identifiers_reach_no_file(cohort):
    table = read_cohort_table(cohort.output_directory)
    columns = ("visit", "BMI", "z", "Site", "status", "status_input", "Notes")
    expected_cells = ["V10", "30.50", "-1.5", "007", "done", "smoker", "'=1+1"]
    assert [table["a10"][column] for column in columns] == expected_cells
    assert (table["a1"]["z"], table["c2"]["BMI"]) == ("", "24")
    assert not find_files_containing(cohort.output_directory, '"Doe"')
    assert "Surname" not in table["a1"]
    assert "Surname" in cohort.skipped[0][1]


def test_the_dictionary_defines_every_column_of_every_table(cohort):
    dictionary = read_rows(cohort.output_directory / "data_dictionary.csv")
    for name in ("cohort.csv", "cohort_long.csv", "cohort_summary.csv", "changes.csv"):
        columns = [row["column"] for row in dictionary if row["file"] == name]
        assert columns == list(read_rows(cohort.output_directory / name)[0])
    assert [row["column"] for row in dictionary if not row["definition"]] == []
    assert next(row["unit"] for row in dictionary if row["column"] == MEASURE) == "mL"


def test_a_notebook_gets_short_views_and_typed_rows(cohort):
    assert repr(cohort).startswith("<Cohort: 8 cases: 7 done,")
    assert len(repr(cohort)) < 80
    assert "&lt;script&gt;" in cohort._repr_html_()
    frame = pytest.importorskip("pandas").DataFrame(cohort.to_records()).set_index("case")
    assert (frame["BMI"].max(), frame.loc["a1", "Site"]) == (41, "007")
    assert frame.loc["a1", MEASURE] == VOLUME_ML - 2 * COLUMN_ML
    assert frame[MEASURE].dtype == frame["z"].dtype == float


def test_each_visit_is_compared_with_the_first_and_the_previous(cohort):
    assert get_changes(read_rows(cohort.output_directory / "changes.csv")) == {
        ("a1", "a2"): COLUMN_ML,
        ("a1", "a10"): 2 * COLUMN_ML,
        ("a2", "a10"): COLUMN_ML,
        ("b1", "b10"): 4 * COLUMN_ML,
        ("c1", "c2"): "case c2 failed",
        ("wrong", ""): "the subject has no other visit of this mode",
    }


def test_the_summary_has_the_statistics_of_each_group_and_visit(cohort):
    rows = read_rows(cohort.output_directory / "cohort_summary.csv")
    rows_by_stratum = {
        (row["group"], row["visit"]): row for row in rows if row["measure"] == MEASURE
    }
    assert [(*key, row["n"]) for key, row in rows_by_stratum.items()] == [
        ("apnoea", "V1", "2"),
        ("apnoea", "V2", "1"),
        ("apnoea", "V10", "2"),
        ("control", "V1", "2"),
    ]
    row = rows_by_stratum["apnoea", "V1"]
    actual = [float(row[name]) for name in ("mean", "sd", "min", "q1", "median", "max")]
    assert actual == pytest.approx([0.35, 0.1 / 2**0.5, 0.3, 0.325, 0.35, 0.4], abs=1e-4)
    assert [(row["category"], row["n"]) for row in rows if row["measure"] == "Site"][:2] == [
        ("007", "1"),
        ("012", "1"),
    ]
    assert {row["n"] for row in rows if row["measure"] == "tongue_volume_ml"} == {"0"}
    page = (cohort.output_directory / "cohort_summary.html").read_text(encoding="utf-8")
    assert "38.0 \u00b1 4.2" in page
    assert "<title>b1: 41</title>" in page
    assert "<script>" not in page


def test_editing_the_table_and_excluding_change_the_tables_without_rerunning(study_directory):
    output_directory = study_directory / "output"
    mtimes = get_label_mtimes(output_directory)
    table = TABLE.replace("BMI", "bmi").replace(";41;", ";42;").replace("A;V2", "a;v1")
    (study_directory / "cases.csv").write_text(table)
    cohort = run_study(study_directory)
    assert read_cohort_table(output_directory)["b1"]["bmi"] == "42"
    assert "visit v1 has 2 cases" in get_changes(cohort.changes)["a2; a1", "a10"]

    for name in ("a2", "b10"):
        CaseDirectory(output_directory / name).set_review_status(ReviewStatus.EXCLUDED)
    cohort = Cohort.read(output_directory)
    changes = get_changes(cohort.changes)
    assert (changes["a1", "a10"], changes["b1", "b10"]) == (2 * COLUMN_ML, "case b10 was excluded")
    assert [row["mean"] for row in cohort.group_summary if row["measure"] == "bmi"] == [
        38.5,
        30.5,
        23,
    ]

    (study_directory / "cases.csv").write_text(table.replace("Visit", "Night"))
    run_study(study_directory)
    assert not (output_directory / "changes.csv").exists()
    assert get_label_mtimes(output_directory) == mtimes


def test_a_custom_structure_reaches_the_tables_of_its_case(study_directory):
    output_directory = study_directory / "output"
    entry = Cohort.read(output_directory).entries[4]
    job = Job(case=review.restore_processed_case(entry), output_directory=output_directory)
    prediction = review.read_prediction(job.case_directory, review.open_case_pipeline(job.case))
    mask = Mask((slice(30, 35), slice(2, 7), slice(22, 26)), np.ones((5, 5, 4), bool))
    segmentation = prediction.segmentation.add_custom_masks([("Adenoid", mask)])
    prediction = replace(prediction, segmentation=segmentation)
    review.save_edits(job, json.loads(json.dumps(prediction.to_dict())))
    cohort, key = Cohort.read(output_directory), "custom_adenoid_volume_ml"
    assert {row["case"]: row[key] for row in cohort.rows if row[key]} == {"b10": 0.1}
    assert [row["title"] for row in cohort.data_dictionary if row["column"] == key] == ["Adenoid"]
    assert [row["after"] for row in cohort.changes if row["measure"] == key] == [0.1]
    assert [row["mean"] for row in cohort.group_summary if row["measure"] == key and row["n"]] == [
        0.1
    ]


def test_a_browser_shows_the_review_page_ranked_and_blinded(cohort, tmp_path):
    page_path = cohort.output_directory / "review.html"
    state = evaluate_in_browser(
        page_path,
        """{
            names: [...page.querySelectorAll("tr[id] td:nth-child(2) b")].map(b => b.innerText),
            imageWidths: [...page.images].map(image => image.naturalWidth),
            links: [...page.links].map(link => link.href),
            overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
            text: page.body.innerText,
        }""",
        tmp_path,
    )
    assert state["names"] == [case.name for case in cohort.rank_cases()]
    assert state["names"][:2] == ["c2", "wrong"]
    assert "against a median of 8.0 in this cohort" in state["text"]
    assert (state["imageWidths"], state["overflow"]) == ([160] * 7, 0)
    assert all(Path(url2pathname(urlparse(link).path)).is_file() for link in state["links"])
    source = page_path.read_text(encoding="utf-8")
    assert [word for word in ("apnoea", "control", "smoker", "BMI:") if word in source] == []
