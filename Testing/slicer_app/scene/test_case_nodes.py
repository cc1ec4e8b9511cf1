import pytest

from support.cohorts import (
    TONGUE_VOLUME_ML,
    make_halved_tongue_labels,
    read_tongue_volumes_ml,
    run_batch_in_process,
    use_fake_predictor,
    write_test_scan,
)
from support.phantoms import LABEL_VALUES
from support.scenes import get_node_ids, make_tube_series, paint_segment
from support.series import write_series
from UpperAirwaySegLib.batch import Cohort
from UpperAirwaySegLib.batch.review import save_edits
from UpperAirwaySegLib.pipeline.dynamic import DynamicPipeline
from UpperAirwaySegLib.slicer_ui.scene.case_nodes import CaseNodes
from UpperAirwaySegLib.slicer_ui.scene.steps import runToCompletion


@pytest.fixture
def cohort(tmp_path, monkeypatch):
    """A series and then a static scan, both processed with options for either type."""
    series, prediction = make_tube_series("sagittal-cine")
    use_fake_predictor(monkeypatch)
    monkeypatch.setattr(DynamicPipeline, "predict", lambda *_: prediction)
    write_test_scan(tmp_path / "scans" / "static.nii")
    write_series(series, str(tmp_path / "scans" / "cine.nii"))
    return run_batch_in_process(
        tmp_path / "scans", tmp_path / "out", fat_threshold=0.333, ranges={"late": "3-6"}
    )


def load_case(cohort, name):
    [entry] = [entry for entry in cohort.entries if entry.case.name == name]
    return runToCompletion(CaseNodes.loadInSteps(cohort.output_directory, entry, name))


def has_unsaved_edits(case_nodes):
    return not runToCompletion(case_nodes.takeSnapshot()).isEquivalentTo(case_nodes.savedSnapshot)


def test_static_case_detects_and_saves_edits(app, cohort):
    initial_ids = get_node_ids()
    case_nodes = load_case(cohort, "static")
    assert case_nodes.savedSnapshot.settings == case_nodes.case.settings
    case_nodes.resultNodes.measureAgain(fatThreshold=0.33)  # as the panel rounds it
    assert not has_unsaved_edits(case_nodes)
    case_nodes.remove()
    assert get_node_ids() == initial_ids

    case_nodes = load_case(cohort, "static")
    tongue = make_halved_tongue_labels() == LABEL_VALUES["tongue"]
    paint_segment(case_nodes.resultNodes, "tongue", tongue)
    assert has_unsaved_edits(case_nodes)
    snapshot = runToCompletion(case_nodes.takeSnapshot())
    save_edits(case_nodes.createJob(snapshot.settings), snapshot.predictionData)
    Cohort.read(cohort.output_directory).write_summary_files()
    assert read_tongue_volumes_ml(cohort.output_directory)["static"] == TONGUE_VOLUME_ML / 2
    assert not case_nodes.hasUnsavableEdits()

    case_nodes.savedSnapshot = snapshot
    paint_segment(case_nodes.resultNodes, "adenoid", tongue)
    assert has_unsaved_edits(case_nodes)


def test_dynamic_case_detects_changed_options_and_segments(app, cohort):
    initial_ids = get_node_ids()
    case_nodes = load_case(cohort, "cine")
    assert case_nodes.savedSnapshot.settings == case_nodes.case.settings
    case_nodes.resultNodes.measureAgain(exclude="0")
    assert has_unsaved_edits(case_nodes)
    case_nodes.resultNodes.measureAgain(exclude="")
    assert not has_unsaved_edits(case_nodes)
    case_nodes.resultNodes.segmentationNode.GetSegmentation().RemoveSegment("airway")
    assert has_unsaved_edits(case_nodes)
    case_nodes.remove()
    assert get_node_ids() == initial_ids
