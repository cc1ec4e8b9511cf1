"""Running and reviewing a cohort in the Batch section."""

import json
import logging
import os

import numpy as np
import pytest

from host.panel_driver import is_process_running, read_table
from support.cohorts import (
    TONGUE_VOLUME_ML,
    get_label_mtimes,
    make_fake_prediction,
    make_halved_tongue_labels,
    read_cohort_table,
    read_long_table,
    read_tongue_volumes_ml,
    run_batch_in_process,
    use_fake_predictor,
    write_labeled_table,
    write_test_labels,
    write_test_scan,
)
from support.phantoms import LABEL_VALUES
from support.results import read_directory_contents
from support.scenes import get_displayed_labels, get_node_ids, make_tube_series, paint_segment
from support.series import write_series
from UpperAirwaySegLib import Levels, Scan, read_scan
from UpperAirwaySegLib.core.prediction import StaticPrediction
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.pipeline.dynamic import DynamicPipeline
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

CASE_NODE_CLASS_STEMS = ("ScalarVolume", "Segmentation", "Sequence", "Markups", "Table", "Plot")


@pytest.fixture
def output_directory(panel, tmp_path):
    """The directory in the Results field of the expanded Batch section."""
    panel.expand_sections()
    panel.batch_ui.batchOutputEdit.text = str(tmp_path / "out")
    return tmp_path / "out"


def read_case_rows(panel):
    """Return the name and the review text of each listed case."""
    return read_table(panel.batch_ui.caseTable, (0, 1))


def write_table_with_standard_labels(directory):
    """Write four cases whose labels need no label map, and one whose scan is missing."""
    table_path = write_labeled_table(directory, 1)
    run_batch_in_process(table_path, directory / "standard", label_map="standard")
    rows = "".join(f"c{index},scan.nii,standard/c0/labels.nii.gz\n" for index in range(4))
    table_path.write_text(f"case,scan,labels\n{rows}missing,missing.nii\n")
    return table_path


def test_stopped_batch_is_resumed_by_console(panel, output_directory, tmp_path):
    ui, table_path = panel.batch_ui, write_table_with_standard_labels(tmp_path)
    ui.batchCasesEdit.text = str(table_path)
    panel.click(ui.batchRunButton, wait=False)
    panel.app.wait_until(lambda: ui.batchProgressBar.value > 20, 300)
    worker_pid = panel.batch_scheduler.worker.pid
    assert worker_pid != os.getpid()
    panel.click(ui.batchStopButton)
    assert panel.batch_status.startswith("Stopped.")
    assert not is_process_running(worker_pid)
    assert read_case_rows(panel)[0] == ("missing", "")
    finished_names = read_cohort_table(output_directory).keys() - {"missing"}
    initial_mtimes = {name: get_label_mtimes(output_directory)[name] for name in finished_names}
    assert initial_mtimes

    initial_ids = get_node_ids()
    cohort = panel.widget.logic.processFolder(table_path, output_directory)
    mtimes = get_label_mtimes(output_directory)
    assert (list(cohort.failed), len(mtimes)) == (["missing"], 4)
    assert initial_mtimes.items() <= mtimes.items()
    assert get_node_ids() == initial_ids


def test_missing_source_is_shown_but_not_logged(panel, output_directory, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    panel.batch_ui.batchCasesEdit.text = str(tmp_path / "Doe^Jane")
    panel.click(panel.batch_ui.batchRunButton)
    assert str(tmp_path / "Doe^Jane") in panel.batch_status
    assert "directory" in panel.batch_status
    assert "InputError" in caplog.text
    assert "Doe^Jane" not in caplog.text


def test_cases_are_edited_accepted_and_excluded(panel, output_directory, tmp_path, monkeypatch):
    ui, scan_directory = panel.batch_ui, tmp_path / "scans"
    series, prediction = make_tube_series("sagittal-cine", (8, 4, 8), pixel_count=90)
    use_fake_predictor(monkeypatch)
    # A batch stores the levels only of a prediction that came from the locator.
    monkeypatch.setattr(StaticPrediction, "has_landmarks", True)
    monkeypatch.setattr(DynamicPipeline, "predict", lambda *_: prediction)
    for name in "abc":
        write_test_scan(scan_directory / f"{name}.nii")
    write_series(series, str(scan_directory / "d.nii.gz"))
    run_batch_in_process(scan_directory, output_directory, Levels(inferior=5), fat_threshold=0.333)
    halved_labels = make_halved_tongue_labels()
    # The proposed planes divide the phantom's lumen and walls differently from its labels.
    grid = read_scan(scan_directory / "a.nii").grid
    proposed_labels = make_fake_prediction(grid, Levels()).segmentation.to_labels()
    write_test_labels(output_directory / "c" / "labels.nii.gz", halved_labels)
    initial_min_area_mm2 = float(read_cohort_table(output_directory)["d"]["area_min_mm2"])
    initial_contents, initial_ids = read_directory_contents(output_directory / "b"), get_node_ids()

    panel.click(ui.batchReviewButton)
    assert [name for name, _ in read_case_rows(panel)] == ["a", "b", "c", "d"]
    panel.click(ui.caseNextButton)
    label_path = output_directory / "a" / "labels.nii.gz"
    assert panel.scan_node.GetName() == "a"
    assert np.array_equal(get_displayed_labels(panel.nodes), read_scan(label_path).voxels)
    paint_segment(panel.nodes, "tongue", halved_labels == LABEL_VALUES["tongue"])
    panel.click(panel.ui.inferiorReset)
    panel.click(ui.caseAcceptButton)
    assert panel.batch_status == "a is accepted, with your edits."
    expected_labels = np.where(halved_labels > 0, proposed_labels, 0)
    assert np.array_equal(read_scan(label_path).voxels, expected_labels)

    panel.click(ui.caseNextButton)
    # The inferior level of 5 mm cuts through slice 5.
    assert np.array_equal(get_displayed_labels(panel.nodes)[6:], proposed_labels[6:])
    panel.click(ui.caseExcludeButton)
    assert panel.batch_status == "b is excluded."
    masked_state = {output_directory / "b" / "case.json": b""}
    contents = read_directory_contents(output_directory / "b")
    assert contents | masked_state == initial_contents | masked_state

    panel.click(ui.caseNextButton)
    assert "changed outside the reviewer" in panel.batch_status
    panel.click(ui.caseNextButton)
    assert panel.batch_status == "Your edits to c were saved."
    panel.nodes.showFrame(1)
    frame_box = tuple(slice(0, size) for size in series.grid.shape)
    paint_segment(panel.nodes, "airway", prediction.masks[0].to_array(frame_box))
    panel.click(ui.caseAcceptButton)
    frames = json.loads((output_directory / "d" / "measurements.json").read_text())["frames"]
    assert frames[1]["area_mm2"] == frames[0]["area_mm2"] > initial_min_area_mm2

    review_texts = [text for _, text in read_case_rows(panel)]
    assert review_texts == ["edited, accepted", "excluded", "edited", "edited, accepted"]
    panel.click(ui.batchReviewButton)
    for node_id in get_node_ids() - initial_ids:
        assert not any(stem in node_id for stem in CASE_NODE_CLASS_STEMS)

    initial_mtimes = get_label_mtimes(output_directory)
    run_batch_in_process(scan_directory, output_directory)
    mtimes = get_label_mtimes(output_directory)
    assert [name for name in "abcd" if mtimes[name] != initial_mtimes[name]] == ["b"]
    rows = read_cohort_table(output_directory).values()
    assert [row["reviewed"] for row in rows] == ["accepted", "excluded", "", "accepted"]
    assert read_tongue_volumes_ml(output_directory) == {
        "a": TONGUE_VOLUME_ML / 2,
        "b": TONGUE_VOLUME_ML,
        "c": TONGUE_VOLUME_ML / 2,
    }


def test_changing_unset_fat_threshold_to_zero_is_saved(
    panel, output_directory, tmp_path, monkeypatch
):
    use_fake_predictor(monkeypatch)
    run_batch_in_process(write_test_scan(tmp_path / "scans" / "a.nii").parent, output_directory)
    panel.click(panel.batch_ui.batchReviewButton)
    panel.click(panel.batch_ui.caseOpenButton)
    panel.enter_text(panel.ui.fatThresholdSpinBox, "0")
    panel.click(panel.batch_ui.caseAcceptButton)
    measurements = json.loads((output_directory / "a" / "measurements.json").read_text())
    assert measurements["provenance"]["settings"]["fat_threshold"] == 0


def test_dixon_images_are_used_in_review_and_console(
    panel, output_directory, tmp_path, monkeypatch
):
    use_fake_predictor(monkeypatch)
    scan = read_scan(write_test_scan(tmp_path / "a.nii"))
    images = {
        "fat": Scan(scan.voxels, scan.ijk_to_ras),
        "water": Scan(3 * scan.voxels, scan.ijk_to_ras),
    }
    for name, image in images.items():
        write_scan(image, tmp_path / f"{name}.nii")
    (tmp_path / "cases.csv").write_text("scan,fat,water\na.nii,fat.nii,water.nii\n")
    run_batch_in_process(tmp_path / "cases.csv", output_directory)
    values = {row["measure"]: row["value"] for row in read_long_table(output_directory)}
    assert float(values["dixon_tongue_fat_fraction"]) == 0.25
    panel.click(panel.batch_ui.batchReviewButton)
    panel.click(panel.batch_ui.caseOpenButton)
    assert panel.nodes.measurements["dixon"]["tongue_fat_fraction"] == 0.25
    dixon_nodes = {name: addVolume(image, name) for name, image in images.items()}
    nodes = panel.widget.logic.process(addVolume(scan, "Copy"), **dixon_nodes)
    assert nodes.measurements["dixon"]["tongue_fat_fraction"] == 0.25


def test_review_bar_decides_opens_next_case_and_hides_group(
    panel, output_directory, tmp_path, monkeypatch
):
    use_fake_predictor(monkeypatch)
    ui, table_path = panel.batch_ui, tmp_path / "cases.csv"
    write_test_scan(tmp_path / "scan.nii")
    table_path.write_text("case,scan,group\napnoea-1,scan.nii,apnoea\ncontrol-2,scan.nii,control\n")
    run_batch_in_process(table_path, output_directory)
    assert not ui.reviewBar.visible
    panel.click(ui.batchReviewButton)
    panel.click(ui.caseNextButton)
    panel.app.process_events()
    assert panel.is_in_viewport(ui.reviewBar)
    assert ui.reviewCaseLabel.text.startswith("Case 1 of 2")
    panel.click(ui.reviewAcceptButton)
    assert ui.reviewCaseLabel.text.startswith("Case 2 of 2")
    panel.click(ui.reviewExcludeButton)
    assert "No other case" in ui.reviewStatusLabel.text
    verdicts = {name: row["reviewed"] for name, row in read_cohort_table(output_directory).items()}
    assert verdicts == {"apnoea-1": "accepted", "control-2": "excluded"}
    shown_text = str(
        [
            read_case_rows(panel),
            ui.reviewCaseLabel.text,
            panel.batch_status,
            panel.scan_node.GetName(),
        ]
    )
    assert "apnoea" not in shown_text
    assert "control" not in shown_text
