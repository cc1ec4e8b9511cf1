"""A released cohort is read, resumed and evaluated from a path other than its original one."""

import shutil
from pathlib import Path

import pytest

from support.cohorts import find_files_containing
from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.batch import Cohort, run_batch
from UpperAirwaySegLib.batch.case_state import CaseDirectory
from UpperAirwaySegLib.evaluation import evaluate

from .helpers import (
    assert_command_status,
    assert_layout_preserved,
    assert_values_preserved,
    list_files,
    read_csv_header,
    read_csv_rows,
    read_measurements,
)

pytestmark = pytest.mark.usefixtures("working_directory")

#: The status, reviewed and edited columns of each case.
EXPECTED_STATES = {
    "static_accepted": ("done", "accepted", ""),
    "static_edited": ("done", "accepted", "yes"),
    "cine_excluded": ("done", "excluded", ""),
    "cine_edited": ("done", "accepted", "yes"),
    "failed": ("failed", "", ""),
}
EVALUATION_TABLES = "scores frame_scores summary measures agreement reader_scores readers matching"
STATIC_LABELS = "results/static/labels.nii.gz"


def get_case_states(rows):
    return {
        row["case"]: (row["status"], row["reviewed"] or "", row["edited"] or "") for row in rows
    }


def get_label_mtimes():
    paths = Path("cohort").glob("*/labels.nii.gz")
    return {path.parent.name: path.stat().st_mtime_ns for path in paths}


def parse_cell(text):
    try:
        return float(text)
    except ValueError:
        return text or None


def read_parsed_rows(path):
    return [{key: parse_cell(text) for key, text in row.items()} for row in read_csv_rows(path)]


def normalize_rows(rows):
    return [{key: None if value == "" else value for key, value in row.items()} for row in rows]


def assert_case_is_outdated(cohort, name, stored_row):
    """Its values are kept but not pooled, and its fat values are in neither table."""
    (row,) = (row for row in cohort.rows if row["case"] == name)
    values = {row["measure"]: row["value"] for row in cohort.long_rows if row["case"] == name}
    fat_keys = {key for key in values if "tongue_fat" in key}
    assert "outdated_result" in row["flags"]
    assert {key for key in values if row[key] is not None} == set()
    assert stored_row["tongue_fat_v2"] > 0
    assert {values[key] for key in fat_keys} == {None}
    assert_values_preserved(
        values, {key: stored_row[key] for key in stored_row.keys() & values.keys() - fat_keys}
    )


def test_cohort_is_read():
    cohort = Cohort.read("cohort")
    assert get_case_states(cohort.rows) == EXPECTED_STATES
    assert list(cohort.failed) == ["failed"]
    assert len(cohort.skipped) == len(read_csv_rows("cohort/skipped.csv")) == 1
    assert isinstance(cohort.summary(), str)
    stored_rows = read_parsed_rows("cohort/cohort.csv")
    long_values = {(row["case"], row["measure"]): row["value"] for row in cohort.long_rows}
    for row, stored_row in zip(normalize_rows(cohort.rows)[2:], stored_rows[2:], strict=True):
        # The retroglossal gap of format 1 had another definition, so it is kept but not pooled.
        outdated_keys = [key for key in stored_row if "retroglossal_gap" in key]
        assert {row[key] for key in outdated_keys} == {None}
        assert row["flags"] == ("outdated_result" if row["mode"] else None)
        row |= {key: long_values.get((row["case"], key)) for key in outdated_keys}
        assert_values_preserved(row, stored_row, ("message", "scan", "flags", "flagged_measures"))
    for row, stored_row in zip(cohort.rows[:2], stored_rows, strict=False):
        assert_case_is_outdated(cohort, row["case"], stored_row)


def test_migration_moves_the_sources_to_the_private_file(released_directory):
    mtimes = get_label_mtimes()
    source_texts = ("/data/inputs", "damaged.nii.gz", "head.nii.gz")
    assert all(find_files_containing(Path("cohort"), text) for text in source_texts)
    expected_cases = Cohort.read("cohort").manifest.cases
    Cohort.read("cohort").write_summary_files()
    for text in source_texts:
        assert find_files_containing(Path("cohort"), text) == {"private_sources.csv"}
    cohort = Cohort.read("cohort")
    assert get_case_states(cohort.rows) == EXPECTED_STATES
    assert [case.get_sources() for case in cohort.manifest.cases] == [
        case.get_sources() for case in expected_cases
    ]
    assert not cohort.find_backups()
    assert get_label_mtimes() == mtimes
    assert list_files(released_directory / "cohort") <= list_files("cohort")
    directory = CaseDirectory(Path("cohort/static_accepted"))
    assert not directory.find_changed_files()
    Path("cohort/static_accepted/report.html").write_text("edited")
    assert directory.find_changed_files() == ["report.html"]


@pytest.mark.parametrize(
    ("name", "old_text", "new_text"),
    [
        ("cohort.csv", b"done,,excluded", b"done,swallows,excluded"),
        ("cohort.csv", b"61.5156", b"60"),
        ("skipped.csv", b"reason", b"reason,notes"),
    ],
)
def test_migration_sets_an_edited_table_aside(name, old_text, new_text):
    content = Path("cohort", name).read_bytes().replace(old_text, new_text)
    Path("cohort", name).write_bytes(content)
    cohort = Cohort.read("cohort")
    cohort.write_summary_files()
    (backup_path,) = cohort.find_backups()
    assert backup_path.read_bytes() == content
    assert backup_path.name == f"private_backup_1_{name}"
    assert backup_path.name in cohort.summary()


def test_moved_cohort_redoes_only_its_unedited_cases(released_directory):
    mtimes = get_label_mtimes()
    assert_command_status("batch inputs/cases.csv --fat-threshold 0.6 --workers 0 -o cohort", 1)
    rows = read_csv_rows("cohort/cohort.csv")
    for case in ("static_accepted", "cine_excluded"):
        assert read_measurements(f"cohort/{case}")["format"] == 2
    assert float(rows[0]["tongue_volume_ml"]) > 0
    stored_rows = read_parsed_rows(released_directory / "cohort/cohort.csv")
    cohort = Cohort.read("cohort")
    assert_case_is_outdated(cohort, "static_edited", stored_rows[1])
    assert [row["folder"] for row in rows] == list(EXPECTED_STATES)
    assert not cohort.find_backups()
    for case in ("static_edited", "cine_edited"):
        assert get_label_mtimes()[case] == mtimes[case]
    for case in ("static_edited", "cine_edited", "cine_excluded", "failed"):
        assert get_case_states(rows)[case] == EXPECTED_STATES[case]
    assert find_files_containing(Path("cohort"), "inputs/") == {"private_sources.csv"}
    assert_layout_preserved("cohort", released_directory / "cohort")


def test_changed_settings_preserve_edits():
    shutil.copy("cohort/static_edited/labels.nii.gz", "cohort/static_accepted/labels.nii.gz")
    mtimes = get_label_mtimes()
    cohort = run_batch("inputs/cases.csv", "cohort", fat_threshold=0.5, workers=0)
    rerun_cases = {case for case, mtime in get_label_mtimes().items() if mtime != mtimes[case]}
    assert rerun_cases == {"cine_excluded"}
    rows = {row["case"]: row for row in cohort.rows}
    assert rows["cine_excluded"]["reviewed"] == "excluded"
    assert "kept_edit" in rows["static_edited"]["flags"]
    assert "edited_elsewhere" in rows["static_accepted"]["flags"]


def test_new_cohort_preserves_layout():
    Path("cases.csv").write_text(
        "case,scan,labels,subject,study,group,series,fat,water,mode,"
        "superior,hard_palate,inferior,frame_time,ranges,exclude_frames\n"
        f"static,inputs/dicom,{STATIC_LABELS},s1,north,control,5,"
        "inputs/fat.nii.gz,inputs/water.nii.gz,static,0,-50,-110,,,\n"
        "cine,inputs/sagittal-cine.nii.gz,,s2,south,apnoea,,,,sagittal-cine,,,,0.5,asleep=1-4,5\n"
    )
    assert_command_status(
        "batch cases.csv --label-map standard --title 'Case {case}' --dicom --movie overlay "
        "--device cpu --workers 0 -o new"
    )
    assert {path.name for path in Path("cohort").iterdir() if path.is_file()} <= list_files("new")
    assert list_files("cohort/static_accepted") <= list_files("new/static")
    assert_layout_preserved("new/cine", "cohort/cine_excluded")
    assert {"static/segmentation.dcm", "cine/movie.gif"} <= list_files("new")
    for name in ("cohort.csv", "skipped.csv"):
        assert not set(read_csv_header(f"cohort/{name}")) - set(read_csv_header(f"new/{name}"))
    assert not read_csv_rows("new/skipped.csv")  # unknown input columns would be listed here
    rows = {row["case"]: row for row in Cohort.read("new").rows}
    expected = {"subject": "s1", "study": "north", "group": "control", "hard_palate_level_mm": -50}
    assert_values_preserved(rows["static"], expected)
    assert rows["static"]["dixon_tongue_fat_fraction"] > 0
    assert read_measurements("new/cine")["frames"][2]["time_s"] == 1
    assert "Case cine" in Path("new/cine/report.html").read_text(encoding="utf-8")


def test_run_batch_keywords():
    Path("scans").mkdir()
    shutil.copy("inputs/sagittal-cine.nii.gz", "scans/cine.nii.gz")
    fractions = []
    cohort = run_batch(
        source="scans",
        output="new",
        levels=Levels(inferior=-120),
        series=None,
        mode="sagittal-cine",
        device="cpu",
        model="models/default",
        fat_threshold=0.6,
        fat=None,
        water=None,
        frame_time_s=0.5,
        ranges={"asleep": "1-4"},
        exclude="5",
        label_map="standard",
        title="Case {case}",
        dicom=False,
        movie="overlay",
        workers=0,
        scheduler=None,
        progress=lambda fraction, text: fractions.append(fraction),
    )
    assert isinstance(cohort, Cohort)
    assert not cohort.failed
    assert fractions[-1] == 1
    assert_layout_preserved("new/cine", "results/sagittal-cine")
    assert Path("new/cine/movie.gif").is_file()


def test_evaluation_reproduces_stored_tables():
    assert_command_status(
        "evaluate cohort inputs/reference.csv --second inputs/reference.csv -o new", 1
    )
    assert_layout_preserved("new", "evaluation")
    for name in EVALUATION_TABLES.split():
        # The tongue-fat ratios of format 1 had another definition.
        actual, expected = (
            [
                row
                for row in read_parsed_rows(f"{root}/{name}.csv")
                if "tongue_fat" not in row.get("measure", "")
            ]
            for root in ("new", "evaluation")
        )
        ignored_keys = ("message", "found", "reference", "second")  # prose and paths
        assert_values_preserved(actual, expected, ignored_keys)
    statuses = {row["status"] for row in read_csv_rows("new/matching.csv")}
    assert statuses == {"scored", "unmatched", "excluded", "failed"}


def test_evaluate_keywords_and_attributes():
    evaluation = evaluate(
        found="cohort",
        reference="inputs/reference.csv",
        output="new",
        label_map="standard",
        found_label_map="standard",
        second="inputs/reference.csv",
        scans=None,
        structures=["tongue", "airway"],
        airway_parts=["retropalatal_airway", "retroglossal_airway"],
        whole_walls=False,
        mode="auto",
        tolerance_mm=3,
        fat_threshold=0.6,
    )
    assert list(evaluation.unmatched) == ["absent"]
    assert list(evaluation.failed) == ["failed"]
    assert {row["structure"] for row in evaluation.scores} == {"tongue", "airway"}
    for name in EVALUATION_TABLES.split():
        rows = getattr(evaluation, name)
        assert len(rows) == len(read_csv_rows(f"new/{name}.csv"))
        assert rows[0].keys() <= set(read_csv_header(f"new/{name}.csv"))


def test_evaluate_command_options():
    assert_command_status(
        f"evaluate cohort/static_edited {STATIC_LABELS} --label-map standard "
        "--found-label-map standard --scans inputs/head.nii.gz --structures tongue "
        "--airway-parts nasopharynx --whole-walls --mode static --tolerance 3 "
        "--fat-threshold 0.6 -o new"
    )
    [row] = read_csv_rows("new/scores.csv")
    assert 0.5 < float(row["dice"]) < 0.8
