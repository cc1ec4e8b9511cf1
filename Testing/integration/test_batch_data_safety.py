"""A batch loses no result or note, and its shared files identify nobody."""

import shutil

import pytest

from support.cli import run_cli
from support.cohorts import (
    TONGUE_VOLUME_ML,
    find_files_containing,
    make_halved_tongue_labels,
    read_cohort_table,
    read_private_table,
    read_tongue_volumes_ml,
    run_batch_in_process,
    use_empty_reports,
    use_fake_predictor,
    write_test_labels,
    write_test_scan,
)
from support.dicom import make_dicom_scan, make_slices, write_classic_series, write_source_series
from support.results import read_directory_contents
from UpperAirwaySegLib import InputError, read_scan
from UpperAirwaySegLib.batch import Cohort, review
from UpperAirwaySegLib.batch.job import Job
from UpperAirwaySegLib.evaluation import evaluate
from UpperAirwaySegLib.export import result_directory


@pytest.fixture(autouse=True)
def predictor_calls(monkeypatch):
    use_empty_reports(monkeypatch)
    return use_fake_predictor(monkeypatch)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "output"


@pytest.mark.parametrize("has_private_file", [True, False])
def test_scans_of_one_name_from_two_directories_are_both_kept(
    tmp_path, output_directory, predictor_calls, has_private_file
):
    def run_and_get_names(source_name):
        if not has_private_file:
            (output_directory / "private_sources.csv").unlink(missing_ok=True)
        cohort = run_batch_in_process(tmp_path / source_name, output_directory)
        return [row["case"] for row in cohort.rows]

    write_test_scan(tmp_path / "A" / "p1.nii")
    write_test_scan(tmp_path / "B" / "p1.nii", seed=1)
    assert run_and_get_names("A") == ["p1"]
    expected_contents = read_directory_contents(output_directory / "p1")
    assert run_and_get_names("B") == ["p1_2"]
    assert read_directory_contents(output_directory / "p1") == expected_contents
    (tmp_path / "B").rename(tmp_path / "moved")
    assert run_and_get_names("A") + run_and_get_names("moved") == ["p1", "p1_2"]
    assert len(predictor_calls) == 2


def test_a_name_that_a_table_gives_to_another_scan_gets_another_directory(
    tmp_path, output_directory
):
    for seed, scan_name in enumerate(("a.nii", "b.nii")):
        write_test_scan(tmp_path / scan_name, seed)
        (tmp_path / "cases.csv").write_text(f"case,scan\nanon1,{scan_name}\n")
        cohort = run_batch_in_process(tmp_path / "cases.csv", output_directory)
    assert [(row["case"], row["folder"]) for row in cohort.rows] == [("anon1", "anon1_2")]
    assert [path for path, _ in cohort.skipped] == ["anon1"]


def test_notes_in_the_tables_are_set_aside_during_and_after_a_run(tmp_path, output_directory):
    def add_note(name, text):
        with (output_directory / name).open("a") as file:
            file.write(text)

    def add_note_during_run(_fraction, text):
        if text == "1 of 1: a":
            add_note("cohort.csv", "first note")

    source = write_test_scan(tmp_path / "scans" / "a.nii").parent
    cohort = run_batch_in_process(source, output_directory, progress=add_note_during_run)
    assert "set aside: backup-1." in cohort.summary()
    add_note("skipped.csv", "second note")
    cohort.write_summary_files()  # as the reviewer does
    add_note("private_sources.csv", "third note")
    cohort = run_batch_in_process(source, output_directory)
    assert find_files_containing(output_directory, " note") == {
        "backup-1/cohort.csv",
        "backup-2/skipped.csv",
        "backup-3/private_sources.csv",
    }
    assert len(cohort.find_backups()) == 3
    assert list(read_cohort_table(output_directory)) == ["a"]


def test_files_in_a_case_directory_survive_a_rerun_and_a_review(tmp_path, output_directory):
    source = write_test_scan(tmp_path / "scans" / "a.nii").parent
    run_batch_in_process(source, output_directory)
    case_directory = output_directory / "a"
    user_names = {"notes.txt", "movie.gif", "surfaces/airway.stl"}
    for name in user_names:
        (case_directory / name).write_text("user's text")
    cohort = run_batch_in_process(source, output_directory, fat_threshold=0.4)
    (entry,) = cohort.entries
    assert not entry.state.is_edited
    assert entry.state.settings.measurement_options.fat_threshold == 0.4

    (case_directory / "measurements.csv").write_text("user's text")
    job = Job(case=entry.case, output_directory=output_directory)
    prediction = review.read_prediction(job.case_directory, review.open_case_pipeline(job.case))
    review.save_edits(job, prediction.to_dict())
    expected_names = user_names | {"backup-1/measurements.csv"}
    assert find_files_containing(case_directory, "user's text") == expected_names
    assert "a/backup-1" in cohort.summary()


def test_labels_count_as_edited_once_the_record_is_lost(tmp_path, output_directory):
    source = write_test_scan(tmp_path / "scans" / "a.nii").parent
    run_batch_in_process(source, output_directory)
    (output_directory / "a" / ".checksums.json").unlink()
    write_test_labels(
        output_directory / "a" / result_directory.LABELS_FILE, make_halved_tongue_labels()
    )
    (row,) = run_batch_in_process(source, output_directory).rows
    assert "edited_elsewhere" in row["flags"]


def test_only_the_private_file_has_the_sources_of_named_cases(tmp_path, output_directory, capsys):
    root = tmp_path / "DOE_site"
    scan_path = write_test_scan(root / "DOE_JANE.nii")
    (root / "DOE_JANE.json").write_text('{"SeriesDescription": "t1 DOE"}')
    write_test_labels(root / "DOE_labels.nii")
    (root / "DOE_dicom" / "DOE_b").mkdir(parents=True)
    write_source_series(root / "DOE_dicom" / "DOE_a", read_scan(scan_path))
    shutil.move(min((root / "DOE_dicom" / "DOE_a").iterdir()), root / "DOE_dicom" / "DOE_b")
    for name in ("DOE JOHN.nii", "DOE.hdr", "DOE.zip", "DOE.png"):
        (root / name).write_text("corrupt")
    header = "NRRD0004\ntype: short\ndimension: 3\nsizes: 9 9 9\nspacings: 1 1 1\nendian: little\n"
    (root / "DOE_a.nhdr").write_text(f"{header}encoding: raw\ndata file: DOE_data.raw\n")
    (root / "DOE_b.nrrd").write_text(f"{header}encoding: raw\nspace: DOE\n\n")
    failing_names = ("DOE JOHN.nii", "DOE.hdr", "DOE.zip", "DOE.png", "DOE_a.nhdr", "DOE_b.nrrd")
    rows = ["DOE_JANE.nii,", "DOE_dicom,", "DOE_JANE.nii,DOE_labels.nii", "DOE_JANE.nii,DOE_absent"]
    rows += [f"{name}," for name in (*failing_names, "DOE_absent/t1.nii")]
    table_path = root / "DOE.csv"
    lines = [f"anon{index},{row}," for index, row in enumerate(rows)]
    table_path.write_text("\n".join(["case,scan,labels,notes", *lines]))

    assert run_cli("batch", table_path, "-o", output_directory, "--workers", 0) == 1
    assert "DOE" not in capsys.readouterr().out
    table, private_table = read_cohort_table(output_directory), read_private_table(output_directory)
    assert [row["status"] for row in table.values()] == ["done"] * 2 + ["failed"] * 9
    assert "--label-map" in table["anon2"]["message"]
    assert "no file or directory <labels>" in table["anon3"]["message"]
    assert private_table["anon0"]["scan"] == str(scan_path)
    assert "DOE JOHN.nii" in private_table["anon4"]["message"]

    reference_path = root / "DOE_reference.csv"
    reference_path.write_text("case,scan,labels\n,DOE_dicom,DOE_labels.nii\nanon0,,DOE JOHN.nii\n")
    evaluation = evaluate(
        output_directory, reference_path, output_directory / "scores", label_map="standard"
    )
    assert {row["case"] for row in evaluation.scores} == {"anon1"}
    assert "<reference>" in evaluation.failed["anon0"]
    reference_path.write_text("case,scan,labels\nanon1,DOE JOHN.nii,DOE_labels.nii\n")
    evaluation = evaluate(
        output_directory, reference_path, output_directory / "notes", label_map="standard"
    )
    assert any("<scan>" in note for note in evaluation.notes)
    expected_names = {f"{prefix}private_sources.csv" for prefix in ("", "scores/", "notes/")}
    assert find_files_containing(output_directory, "DOE") == expected_names

    (output_directory / "private_sources.csv").unlink()
    shared_cohort = Cohort.read(output_directory)
    assert [row["case"] for row in shared_cohort.rows] == list(table)
    with pytest.raises(InputError, match=r"private_sources\.csv is missing"):
        review.open_case_pipeline(shared_cohort.entries[0].case)


def test_the_private_file_names_the_patients_of_a_flat_directory(tmp_path, output_directory):
    (tmp_path / "flat").mkdir()
    for number in range(20):
        write_classic_series(
            tmp_path / "flat",
            make_slices(make_dicom_scan(), range(1)),
            PatientName=f"Doe^{number}",
            PatientID=str(number),
        )
    run_batch_in_process(tmp_path / "flat", output_directory, mode="static")
    private_table = read_private_table(output_directory)
    assert list(private_table) == list(read_cohort_table(output_directory))
    assert {row["patient_id"] for row in private_table.values()} == set(map(str, range(20)))
    for case in Cohort.read(output_directory).manifest.cases:
        (path,) = case.scan.find_dicom_files()
        assert private_table[case.name]["first_file"] == path.name
        assert private_table[case.name]["patient_name"].encode() in path.read_bytes()
    assert find_files_containing(output_directory, "Doe^") == {"private_sources.csv"}


def test_a_zipped_scan_is_measured_with_its_dicom_segmentation(tmp_path, output_directory):
    write_source_series(tmp_path / "p1", read_scan(write_test_scan(tmp_path / "a.nii")))
    archive_path = shutil.make_archive(tmp_path / "p1", "zip", tmp_path / "p1")
    run_batch_in_process(archive_path, tmp_path / "first", dicom=True)
    (tmp_path / "cases.csv").write_text("scan,labels\np1.zip,first/p1/segmentation.dcm\n")
    (entry,) = run_batch_in_process(tmp_path / "cases.csv", output_directory).entries
    assert read_tongue_volumes_ml(output_directory) == {"p1": TONGUE_VOLUME_ML}
    assert review.open_case_pipeline(entry.case).mode == "static"
