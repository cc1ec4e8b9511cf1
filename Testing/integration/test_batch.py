"""Batches in this process, with a fake predictor."""

import csv
import json
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from support.cli import run_cli
from support.cohorts import (
    PROPOSED_HEIGHTS_MM,
    TONGUE_VOLUME_ML,
    find_files_containing,
    get_label_mtimes,
    make_fake_prediction,
    make_halved_tongue_labels,
    make_test_labels,
    read_cohort_table,
    read_long_table,
    read_tongue_volumes_ml,
    run_batch_in_process,
    use_empty_reports,
    use_fake_predictor,
    write_test_labels,
    write_test_scan,
)
from support.dicom import write_source_series
from support.phantoms import LABEL_VALUES
from support.results import read_directory_contents
from UpperAirwaySegLib import InputError, Levels, read_scan
from UpperAirwaySegLib.batch import Cohort, manifest, review
from UpperAirwaySegLib.batch.case_state import CaseDirectory, ReviewStatus
from UpperAirwaySegLib.batch.job import Job
from UpperAirwaySegLib.batch.worker import SaveEditsRequest, handle_request
from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.enums import Device
from UpperAirwaySegLib.core.flags import Flag, FlagCode
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.core.types import ignore_progress
from UpperAirwaySegLib.datasets.case import ImageSource
from UpperAirwaySegLib.errors import OUT_OF_MEMORY_MESSAGE, ScanError
from UpperAirwaySegLib.io.nifti import TimeAxis, write_nifti
from UpperAirwaySegLib.pipeline.dynamic import DynamicPipeline
from UpperAirwaySegLib.pipeline.static import StaticPipeline
from UpperAirwaySegLib.resources import SHIPPED_MODELS_DIRECTORY

OVERLAP_TIMEOUT_S = 60


@pytest.fixture(autouse=True)
def predictor_calls(monkeypatch, request):
    if "real_reports" not in request.fixturenames:
        use_empty_reports(monkeypatch)
    return use_fake_predictor(monkeypatch)


@pytest.fixture
def real_reports():
    """Keeps the content of ``report.html``, for a test that reads it."""


@pytest.fixture
def scan_directory(tmp_path):
    return write_test_scan(tmp_path / "scans" / "a.nii").parent


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "Süß 気道"


def read_review_page(output_directory):
    return (output_directory / "review.html").read_text(encoding="utf-8")


@pytest.mark.usefixtures("real_reports")
def test_a_failed_case_stops_no_other_and_names_are_escaped(scan_directory, output_directory):
    write_test_scan(scan_directory / "=x.nrrd")
    write_test_scan(scan_directory / "<b>.nii.gz")
    (scan_directory / "a.nii").write_text("corrupt")
    (scan_directory / "notes.txt").write_text("notes")
    progress_texts = []
    cohort = run_batch_in_process(
        scan_directory,
        output_directory,
        title="Case {case}",
        progress=lambda _fraction, text: progress_texts.append(text),
    )
    table, page = read_cohort_table(output_directory), read_review_page(output_directory)
    statuses = {name: row["status"] for name, row in table.items()}
    assert statuses == {"<b>": "done", "'=x": "done", "a": "failed"}
    assert "damaged" in table["a"]["message"] == cohort.failed["a"]
    assert read_tongue_volumes_ml(output_directory)["<b>"] == TONGUE_VOLUME_ML
    with (output_directory / "_b_" / "measurements.csv").open() as file:
        expected_values = {row["measure"]: row["value"] for row in csv.DictReader(file)}
    long_rows = read_long_table(output_directory)
    assert {row["case"] for row in long_rows} == {"<b>", "'=x"}
    values = {row["measure"]: row["value"] for row in long_rows if row["case"] == "<b>"}
    assert values == expected_values
    assert page.index("<b>a</b>") < page.index("<b>&lt;b&gt;</b>")
    assert 'href="./%3Dx/report.html"' in page
    assert "notes.txt" in page
    assert "notes.txt" in (output_directory / "skipped.csv").read_text()
    assert "Case &lt;b&gt;" in (output_directory / "_b_" / "report.html").read_text()
    counts = [text.partition(":")[0] for text in progress_texts[-3:]]
    assert counts == ["1 of 3", "2 of 3", "3 of 3"]


def test_only_valid_measures_are_pooled_and_coverage_notes_do_not_rank(
    scan_directory, output_directory
):
    write_test_scan(scan_directory / "b.nii")
    run_batch_in_process(scan_directory, output_directory)
    for name, code in (("a", FlagCode.TRUNCATED), ("b", FlagCode.UNUSUAL_VOLUME)):
        path = output_directory / name / "measurements.json"
        flags = [Flag(code, f"Message of {name}.", "tongue").to_dict()]
        path.write_text(json.dumps(json.loads(path.read_text()) | {"flags": flags}))
    cohort = Cohort.read(output_directory)
    cohort.write_summary_files()
    assert "2 done, 1 to check." in cohort.summary()
    page = read_review_page(output_directory)
    assert page.index('"warning">Message of b.') < page.index("<small>Truncated: tongue.")

    table, long_rows = read_cohort_table(output_directory), read_long_table(output_directory)
    assert [
        (float(row["value"]), row["unit"], row["quality"], row["reasons"])
        for row in long_rows
        if row["measure"] == "tongue_volume_ml"
    ] == [
        (TONGUE_VOLUME_ML, "mL", "lower_bound", "truncated"),
        (TONGUE_VOLUME_ML, "mL", "suspect", "unusual_volume"),
    ]
    assert float(table["a"]["airway_volume_ml"]) > 0
    for row in long_rows:
        expected_cell = row["value"] if row["quality"] == "valid" else ""
        assert table[row["case"]][row["measure"]] == expected_cell
    assert list(table.values()) == [
        {column: "" if value is None else str(value) for column, value in row.items()}
        for row in cohort.rows
    ]


def test_levels_and_planes_come_from_flags_and_cells(scan_directory, output_directory):
    table_path = scan_directory / "cases.csv"
    table_path.write_text("scan,Palate tip,planes\na.nii,,\na.nii,18,Anatomical\n")
    options = ["--palate-tip", 21, "--epiglottis-base", 11, "--planes", "scanner", "--workers", 0]
    assert run_cli("batch", table_path, "-o", output_directory, *options) == 0
    paths = [output_directory / name / "measurements.json" for name in ("a", "a_2")]
    assert [
        (
            measurements["levels_mm"]["palate_tip"],
            measurements["levels_mm"]["epiglottis_base"],
            measurements["provenance"]["settings"]["planes"],
        )
        for measurements in (json.loads(path.read_bytes()) for path in paths)
    ] == [(21, 11, "scanner"), (18, 11, "anatomical")]


def test_a_case_is_rerun_only_if_its_fingerprint_changes(
    scan_directory, output_directory, predictor_calls, tmp_path
):
    def count_reruns(source=scan_directory, **options):
        predictor_calls.clear()
        assert not run_batch_in_process(source, output_directory, **options).failed
        return len(predictor_calls)

    assert count_reruns() == 1
    model = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "locator", tmp_path / "model")
    moved_directory = shutil.copytree(scan_directory, tmp_path / "moved")
    assert count_reruns(moved_directory, device="cpu", model=model) == 0
    assert count_reruns() == 0

    scan_path = scan_directory / "a.nii"
    stat = scan_path.stat()
    os.utime(write_test_scan(scan_path, seed=1), ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert count_reruns() == 1

    config = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(config | {"sha256": "other"}))
    assert count_reruns(model=model) == 1
    assert count_reruns(levels=Levels(inferior=5), model=model) == 1
    assert read_cohort_table(output_directory)["a"]["inferior_level_mm"] == "5.0"

    (output_directory / "a" / "labels.nii.gz").unlink()
    assert count_reruns(levels=Levels(inferior=5.0), model=model) == 1
    assert count_reruns(levels=Levels(inferior=5.0), model=model) == 0


def test_an_externally_edited_case_is_never_rerun(
    scan_directory, output_directory, predictor_calls
):
    case_directory = output_directory / "a"
    assert run_batch_in_process(scan_directory, output_directory).rows[0]["inferior_level_mm"]
    write_test_labels(case_directory / "labels.nii.gz", make_halved_tongue_labels())
    expected_contents = read_directory_contents(case_directory)
    write_test_scan(scan_directory / "a.nii", seed=1)
    run_batch_in_process(scan_directory, output_directory, fat_threshold=0.4)
    row = read_cohort_table(output_directory)["a"]
    assert (len(predictor_calls), row["status"], row["edited"]) == (1, "done", "yes")
    assert row["flags"].startswith("edited_elsewhere kept_edit")
    assert row["inferior_level_mm"] == ""
    assert "Changed since: settings, scan" in row["message"]

    # After it leaves the input, another scan of the same name does not get its directory.
    (scan_directory / "a.nii").unlink()
    write_test_scan(scan_directory / "a.nrrd")
    cohort = run_batch_in_process(scan_directory, output_directory)
    assert [path for path, _ in cohort.skipped] == [str(case_directory)]
    assert list(read_cohort_table(output_directory)) == ["a_2"]
    blank_state = {case_directory / "case.json": b""}
    assert read_directory_contents(case_directory) | blank_state == expected_contents | blank_state


def test_a_reviewer_loads_external_edits_and_saves_them(scan_directory, output_directory):
    (entry,) = run_batch_in_process(scan_directory, output_directory).entries
    edited_labels = make_halved_tongue_labels()
    write_test_labels(output_directory / "a" / "labels.nii.gz", edited_labels)
    job = Job(case=review.restore_processed_case(entry), output_directory=output_directory)
    prediction = review.read_prediction(job.case_directory, review.open_case_pipeline(job.case))
    assert np.array_equal(prediction.segmentation.to_labels(), edited_labels)
    assert prediction.provenance.is_edited

    request = SaveEditsRequest(
        task="save_edits", job=job.to_dict(), prediction=prediction.to_dict()
    )
    handle_request(json.loads(json.dumps(request)), ignore_progress)
    mtimes = get_label_mtimes(output_directory)
    cohort = run_batch_in_process(scan_directory, output_directory, fat_threshold=0.4)
    assert read_tongue_volumes_ml(output_directory) == {"a": TONGUE_VOLUME_ML / 2}
    assert cohort.rows[0]["flags"].startswith("kept_edit")
    assert get_label_mtimes(output_directory) == mtimes
    assert review.restore_processed_case(cohort.entries[0]) == entry.case

    write_test_scan(scan_directory / "a.nii", seed=1)
    with pytest.raises(ScanError, match="has changed"):
        review.open_case_pipeline(job.case)


@pytest.mark.usefixtures("real_reports")
def test_output_options_are_added_on_resuming_without_the_networks(
    scan_directory, output_directory, predictor_calls, monkeypatch
):
    monkeypatch.setitem(PROPOSED_HEIGHTS_MM, Boundary.LUMEN_END, 1.6)
    labels = make_test_labels()
    labels[34:38, 11:22, 19:29] = LABEL_VALUES["nasopharynx"]
    labels[34:38, 22:30, 19:29] = LABEL_VALUES["nasal_cavity"]
    monkeypatch.setattr("support.cohorts.make_test_labels", labels.copy)
    write_test_scan(scan_directory / "b.nii")
    _, entry = run_batch_in_process(scan_directory, output_directory).entries
    CaseDirectory(output_directory / "a").set_review_status(ReviewStatus.ACCEPTED)
    labels[23:26][labels[23:26] == LABEL_VALUES["retropalatal_airway"]] = 0
    write_test_labels(output_directory / "b" / "labels.nii.gz", labels)
    job = Job(case=entry.case, output_directory=output_directory)
    prediction = review.read_prediction(job.case_directory, review.open_case_pipeline(job.case))
    review.save_edits(job, prediction.to_dict())
    expected_rows = Cohort.read(output_directory).long_rows

    arguments = ["batch", scan_directory, "-o", output_directory, "--cfd", "--pdf", "--workers", 0]
    assert run_cli(*arguments) == 0
    cohort = Cohort.read(output_directory)
    assert (len(predictor_calls), cohort.long_rows) == (2, expected_rows)
    assert [(row["reviewed"], row["edited"]) for row in cohort.rows] == [
        ("accepted", ""),
        ("", "yes"),
    ]
    assert len(list(output_directory.glob("*/report.pdf"))) == 2
    assert [path.parts[-3] for path in output_directory.glob("*/cfd/inlet.stl")] == ["a"]
    assert "Retropalatal airway: closed" in cohort.rows[1]["message"]
    mtimes = get_label_mtimes(output_directory)
    assert run_cli(*arguments) == 0
    assert get_label_mtimes(output_directory) == mtimes


def test_a_review_status_lasts_while_the_reviewed_data_does(scan_directory, output_directory):
    write_test_scan(scan_directory / "b.nii")
    run_batch_in_process(scan_directory, output_directory)
    CaseDirectory(output_directory / "a").set_review_status(ReviewStatus.ACCEPTED)
    CaseDirectory(output_directory / "b").set_review_status(ReviewStatus.EXCLUDED)

    def rerun_and_get_statuses(**options):
        cohort = run_batch_in_process(scan_directory, output_directory, **options)
        return [row["reviewed"] for row in cohort.rows]

    assert rerun_and_get_statuses(fat_threshold=0.4) == ["accepted", "excluded"]
    assert rerun_and_get_statuses(levels=Levels(inferior=5)) == ["", "excluded"]


def test_a_corrupted_scan_shows_no_stale_values_and_is_retried(scan_directory, output_directory):
    run_batch_in_process(scan_directory, output_directory)
    CaseDirectory(output_directory / "a").set_review_status(ReviewStatus.ACCEPTED)
    (scan_directory / "a.nii").write_text("corrupt")
    (row,) = run_batch_in_process(scan_directory, output_directory).rows
    assert (read_tongue_volumes_ml(output_directory), row["reviewed"]) == ({}, "")
    write_test_scan(scan_directory / "a.nii")
    (row,) = run_batch_in_process(scan_directory, output_directory).rows
    assert row["reviewed"] == "accepted"
    assert read_tongue_volumes_ml(output_directory) == {"a": TONGUE_VOLUME_ML}


@pytest.mark.usefixtures("real_reports")
def test_only_dicom_results_identify_the_patient(scan_directory, output_directory):
    scan = read_scan(scan_directory / "a.nii")
    write_source_series(
        scan_directory / "p1", scan, PatientName="Doe^Jane", SeriesDescription="t1 Doe^Jane"
    )
    write_source_series(scan_directory / "ct", scan, Modality="CT")
    for index, path in enumerate(list(scan_directory.glob("*/*"))):
        path.rename(path.with_name(f"Doe^Jane.MR.{index}.IMA"))
    assert not run_batch_in_process(scan_directory, output_directory, dicom=True).failed
    identifying_paths = {
        path.relative_to(output_directory)
        for path, content in read_directory_contents(output_directory).items()
        if b"Doe^Jane" in content
    }
    assert identifying_paths == {
        Path("p1", "segmentation.dcm"),
        Path("p1", "measurements.dcm"),
        Path("private_sources.csv"),
    }
    (scan_directory / "cases.csv").write_text("scan,who,age\np1,Jane Doe,54\n")
    cohort = run_batch_in_process(scan_directory / "cases.csv", output_directory, dicom=True)
    assert cohort.rows[0]["age"] == 54
    assert not find_files_containing(output_directory, "Jane Doe")


def test_dicom_results_refer_to_their_own_patient_in_a_shared_directory(tmp_path, output_directory):
    scan = read_scan(write_test_scan(tmp_path / "a.nii"))
    patient_names = ("Doe^Jane", "Roe^John")
    for name in patient_names:
        for path in list(write_source_series(tmp_path / name, scan, PatientName=name).iterdir()):
            (tmp_path / "dicom").mkdir(exist_ok=True)
            path.rename(tmp_path / "dicom" / f"{name}{path.name}")
    assert not run_batch_in_process(tmp_path / "dicom", output_directory, dicom=True).failed
    contents = [path.read_bytes() for path in output_directory.glob("*/segmentation.dcm")]
    names = [[name for name in patient_names if name.encode() in content] for content in contents]
    assert sorted(names) == [["Doe^Jane"], ["Roe^John"]]


def test_an_interrupted_move_is_not_taken_for_an_edit(
    scan_directory, output_directory, monkeypatch
):
    run_batch_in_process(scan_directory, output_directory)
    move_file = Path.replace
    is_interrupted = False

    # Every move after the interruption fails too, so that no rollback happens, as after a kill.
    def move_until_interrupted(path, target):
        nonlocal is_interrupted
        is_interrupted = is_interrupted or target == output_directory / "a" / "measurements.json"
        if is_interrupted and target.is_relative_to(output_directory / "a"):
            raise KeyboardInterrupt
        return move_file(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", move_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            run_batch_in_process(scan_directory, output_directory, Levels(inferior=5))
    assert read_cohort_table(output_directory) == {}
    (row,) = run_batch_in_process(scan_directory, output_directory, Levels(inferior=5)).rows
    assert (row["status"], row["edited"], row["inferior_level_mm"]) == ("done", "", 5)


def test_the_next_scan_is_read_while_the_networks_run(
    scan_directory, output_directory, monkeypatch
):
    write_test_scan(scan_directory / "b.nii")
    read_image, images, both_are_read = ImageSource.read_image, [], threading.Event()
    network_threads = set()

    def read_and_count(*arguments):
        image = read_image(*arguments)
        images.append(image)
        if len(images) == 2:
            both_are_read.set()
        return image

    def predict_after_both_reads(pipeline, levels):
        network_threads.add(threading.get_ident())
        assert both_are_read.wait(OVERLAP_TIMEOUT_S)
        return make_fake_prediction(pipeline.grid, levels)

    monkeypatch.setattr(ImageSource, "read_image", read_and_count)
    monkeypatch.setattr(StaticPipeline, "predict", predict_after_both_reads)
    assert not run_batch_in_process(scan_directory, output_directory).failed
    assert len(network_threads) == 1


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("CUDA out of memory")])
def test_a_failed_allocation_is_reported_as_out_of_memory(
    scan_directory, output_directory, monkeypatch, error
):
    def raise_error(*_arguments):
        raise error

    monkeypatch.setattr(StaticPipeline, "predict", raise_error)
    cohort = run_batch_in_process(scan_directory, output_directory)
    assert cohort.failed == {"a": OUT_OF_MEMORY_MESSAGE}


def test_a_labeled_series_uses_the_device_and_the_model(tmp_path, output_directory, monkeypatch):
    scan = read_scan(write_test_scan(tmp_path / "scan.nii"))
    airway = (make_halved_tongue_labels() == LABEL_VALUES["nasopharynx"]).astype(np.uint8)
    write_nifti(tmp_path / "cine.nii.gz", [scan.voxels] * 2, scan.grid, time_axis=TimeAxis(2, 1))
    write_nifti(tmp_path / "labels.nii.gz", [airway] * 2, scan.grid, time_axis=TimeAxis(2, 1))
    (tmp_path / "cases.csv").write_text("scan,labels\ncine.nii.gz,labels.nii.gz\n")
    model = shutil.copytree(SHIPPED_MODELS_DIRECTORY / "locator", tmp_path / "model")
    received_options = []

    def record_options(pipeline):
        received_options.append(pipeline.inference_options)
        raise ScanError("The locator is not needed.")

    monkeypatch.setattr(DynamicPipeline, "_create_predictor", record_options)
    run_batch_in_process(
        tmp_path / "cases.csv", output_directory, device="cpu", model=model, label_map={1: "airway"}
    )
    assert received_options == [InferenceOptions(device=Device.CPU, model_directory=model)]


def test_results_inside_the_input_are_not_cases(scan_directory):
    for output_name in ("one", "one", "two"):
        cohort = run_batch_in_process(scan_directory, scan_directory / output_name)
        assert [row["case"] for row in cohort.rows] == ["a"]


def test_a_concurrent_run_is_rejected(scan_directory, output_directory, monkeypatch):
    monkeypatch.setattr(manifest, "LOCK_TIMEOUT_S", 0)
    output_directory.mkdir()
    with (
        manifest.lock_output_directory(output_directory),
        pytest.raises(InputError, match="Another batch"),
    ):
        run_batch_in_process(scan_directory, output_directory)


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("absent -o output", "no directory or table"),
        ("empty -o output", "holds no scans"),
        ("scans -o scans", "overwrite the input"),
        ("scans -o unrelated", "not an earlier result"),
        ("scans/a.nii -o output", "not a table"),
        ("scans -o output --model empty", "no model.json"),
        ("scans -o output --superior -50 --inferior 0", "out of order"),
        ("scans -o output --fat F", "--water"),
        ("scans -o output --range asleep", "'asleep'"),
        ("scans -o output --workers -1", "--workers"),
    ],
)
def test_invalid_options_give_one_message_and_write_nothing(
    scan_directory, tmp_path, monkeypatch, capsys, arguments, expected_text
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    (tmp_path / "unrelated").mkdir()
    (tmp_path / "unrelated" / "cohort.csv").write_text("unrelated")
    expected_contents = read_directory_contents(tmp_path)
    assert run_cli("batch", *arguments.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert expected_text in message
    assert read_directory_contents(tmp_path) == expected_contents
    assert not (tmp_path / "output").exists()
