"""Fakes for what the panel calls: its worker, Qt's dialogs and the web browser."""

from pathlib import Path

from PyQt5 import QtGui, QtWidgets

from support.paths import REPOSITORY_ROOT

#: For ``use_worker_predictor``: the block labels, in the corner of any scan, without torch.
FAKE_PREDICTOR_SOURCE = """
def predict(pipeline, levels, progress):
    return make_fake_prediction(pipeline.grid, levels)
"""

#: For ``use_worker_script``: it reports progress and never ends. It imports no NumPy.
STALLING_WORKER_SCRIPT = f"""
import sys, time
sys.path[0] = {str(REPOSITORY_ROOT)!r}
from UpperAirwaySegLib.pipeline.worker_protocol import serve_requests
serve_requests(lambda _request, progress: (progress(0.5, "Waiting"), time.sleep(600)))
"""

_PATCHED_WORKER_TEMPLATE = """
import sys
sys.path[:1] = {search_paths!r}
from dataclasses import replace
from support.cohorts import make_fake_prediction
from UpperAirwaySegLib.pipeline import static, worker
{predict_source}
static.StaticPipeline.predict = predict
worker.main()
"""


def use_worker_script(monkeypatch, script):
    """Make the panel run the Python source ``script`` instead of its worker."""
    monkeypatch.setattr(
        "UpperAirwaySegLib.slicer_ui.panel.worker_process.build_worker_arguments",
        lambda _module_name: ["-c", script],
    )


def use_worker_predictor(monkeypatch, predict_source):
    """Replace the worker's ``StaticPipeline.predict`` with ``predict`` of ``predict_source``."""
    search_paths = [str(REPOSITORY_ROOT), str(REPOSITORY_ROOT / "Testing")]
    script = _PATCHED_WORKER_TEMPLATE.format(
        search_paths=search_paths, predict_source=predict_source
    )
    use_worker_script(monkeypatch, script)


def use_directory_dialog(monkeypatch, directory):
    """Make every directory dialog return ``directory``."""
    monkeypatch.setattr(QtWidgets.QFileDialog, "getExistingDirectory", lambda *_: str(directory))


def use_file_dialog(monkeypatch, path):
    """Make every file dialog return ``path``."""
    monkeypatch.setattr(QtWidgets.QFileDialog, "getOpenFileName", lambda *_: (str(path), ""))


def use_fake_browser(monkeypatch):
    """Return a list that gains the path of each page that is opened."""
    paths = []

    def open_url(url):
        paths.append(Path(url.toLocalFile()))
        return True

    monkeypatch.setattr(QtGui.QDesktopServices, "openUrl", open_url)
    return paths


def read_files_by_name(directory):
    """Return the content of each file under ``directory``, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory): path.read_bytes() for path in paths}
