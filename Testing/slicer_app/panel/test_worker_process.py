"""Interrupted and failing runs."""

import os
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import numpy as np
import pytest

from host.panel_driver import is_process_running
from support.cohorts import TONGUE_VOLUME_ML, write_test_scan
from support.panel import STALLING_WORKER_SCRIPT, use_worker_predictor, use_worker_script
from support.scenes import get_node_ids, make_coded_voxels
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.slicer_ui.scene.nodes import removeNode
from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

pytestmark = pytest.mark.panel

NUMPY_MISMATCH_SOURCE = """
def predict(*_):
    raise RuntimeError("Numpy is not available")
"""
DEVICE_FALLBACK_SOURCE = """
from UpperAirwaySegLib.core.provenance import InferenceRun, Provenance
def predict(pipeline, levels, progress):
    run = InferenceRun(
        model_checksums={},
        device="cpu",
        precision="float32",
        device_fallback="cuda failed: no kernel image",
    )
    prediction = make_fake_prediction(pipeline.grid, levels)
    return replace(prediction, provenance=Provenance(inference=run))
"""


@pytest.fixture
def coded_panel(app, panel):
    panel.select_scan(addVolume(Scan(make_coded_voxels(), np.eye(4)), "Doe^Jane"))
    return panel


@pytest.mark.parametrize(
    ("interrupt_run", "cause"),
    [
        (lambda panel, _: panel.click(panel.ui.cancelButton), "Cancelled"),
        (lambda panel, _: panel.app.close_scene(), "scene was closed"),
        (lambda panel, _: removeNode(panel.scan_node), "scan was deleted"),
        (lambda _, worker_pid: os.kill(worker_pid, signal.SIGKILL), "killed or crashed"),
    ],
)
def test_interrupted_run_adds_no_node_and_reports_cause(
    block_node, panel, interrupt_run, cause, monkeypatch
):
    use_worker_script(monkeypatch, STALLING_WORKER_SCRIPT)
    initial_ids, worker_pid = get_node_ids(), panel.start_segmentation()
    interrupt_run(panel, worker_pid)
    panel.wait_until_idle()
    assert cause in panel.status
    assert not is_process_running(worker_pid)
    assert get_node_ids() <= initial_ids
    panel.select_scan(addVolume(Scan(make_coded_voxels(), np.eye(4)), "Next"))
    assert panel.start_segmentation() != worker_pid


def test_cancelling_before_worker_starts_gives_no_result(head_node, panel):
    panel.click(panel.ui.applyButton, wait=False)
    panel.click(panel.ui.cancelButton)
    panel.app.process_events()
    assert (panel.status, panel.nodes) == ("Cancelled.", None)


def test_crash_after_long_output_shows_last_stderr_line(coded_panel, monkeypatch):
    script = r"import os; print('x' * 10**6); os.write(2, b'invalid byte \xfc'); os._exit(3)"
    use_worker_script(monkeypatch, script)
    coded_panel.click(coded_panel.ui.applyButton)
    assert "exit code 3" in coded_panel.status
    assert "invalid byte" in coded_panel.status


def test_missing_interpreter_is_reported(coded_panel, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "which", lambda _: str(tmp_path / "absent"))
    coded_panel.click(coded_panel.ui.applyButton)
    assert "PythonSlicer could not be started" in coded_panel.status


def test_input_error_from_worker_is_shown(head_node, panel, tmp_path):
    panel.ui.modelPathLineEdit.currentPath = str(tmp_path)
    panel.click(panel.ui.applyButton)
    assert "model.json" in panel.status
    assert str(tmp_path) in panel.status
    assert panel.nodes is None


def test_scan_copy_is_private_and_deleted_on_cancel(coded_panel, monkeypatch):
    panel = coded_panel
    use_worker_script(monkeypatch, "import sys; sys.stdin.read()")
    panel.click(panel.ui.applyButton, wait=False)
    panel.app.wait_until(lambda: panel.scheduler.worker.progress)
    [copy_path] = Path(tempfile.gettempdir()).glob("*/*")
    assert "Doe" not in str(copy_path)
    assert stat.S_IMODE(copy_path.parent.stat().st_mode) == 0o700
    panel.click(panel.ui.cancelButton)
    assert not copy_path.parent.exists()


def test_torch_built_for_other_numpy_is_explained(coded_panel, monkeypatch):
    use_worker_predictor(monkeypatch, NUMPY_MISMATCH_SOURCE)
    coded_panel.click(coded_panel.ui.applyButton)
    assert 'pip_install("numpy<2")' in coded_panel.status


def test_device_fallback_is_shown_as_flag(panel, tmp_path, monkeypatch):
    use_worker_predictor(monkeypatch, DEVICE_FALLBACK_SOURCE)
    panel.select_scan(addVolume(read_scan(write_test_scan(tmp_path / "scan.nii")), "Scan"))
    panel.click(panel.ui.applyButton)
    assert "GPU failed" in panel.ui.flagsLabel.text
    assert "no kernel image" in panel.nodes.measurements["provenance"]["device_fallback"]
    assert panel.table["Tongue"] == f"? {TONGUE_VOLUME_ML} mL"  # an unusual volume


@pytest.mark.usefixtures("warm_up")
def test_worker_that_crashes_while_warming_up_is_not_restarted_until_needed(
    panel, tmp_path, monkeypatch
):
    log_path = tmp_path / "starts"
    use_worker_script(monkeypatch, f"open({str(log_path)!r}, 'a').write('x'); raise SystemExit(3)")
    panel.app.process_events()
    assert not log_path.exists()
    panel.select_scan(addVolume(Scan(make_coded_voxels(), np.eye(4)), "Scan"))
    panel.app.wait_until(lambda: not panel.scheduler.worker.isRunning())
    panel.widget.enter()
    assert (panel.scheduler.worker.isRunning(), panel.status) == (False, "")
    panel.click(panel.ui.applyButton)
    assert ("exit code 3" in panel.status, log_path.read_text()) == (True, "xx")
