"""Fixtures for the tests that need Slicer's libraries."""

import pytest

import host  # noqa: F401


@pytest.fixture(scope="session")
def application():
    """The test host's ``slicer.app``, with the module loaded. A process can have only one."""
    from host.application import Application

    return Application()


@pytest.fixture
def app(application):
    """The application with an empty scene. The test fails if a Qt slot raised an exception."""
    from host import pythonqt

    yield application
    application.close_scene()
    slot_errors = list(pythonqt.slot_errors)
    pythonqt.slot_errors.clear()
    assert not slot_errors


@pytest.fixture
def panel(app, tmp_path, monkeypatch, request, capfd):
    """A ``PanelDriver`` on the open module. Its temporary directory has a non-ASCII name.

    The test fails on any output to descriptor 2. The worker starts only when a job needs it, unless
    the test uses the ``warm_up`` fixture.
    """
    from host.panel_driver import open_panel
    from UpperAirwaySegLib.slicer_ui.panel.worker_process import WorkerProcess

    if "warm_up" not in request.fixturenames:
        monkeypatch.setattr(WorkerProcess, "warmUp", lambda *_: None)
    with open_panel(app, tmp_path / "Süß 気道") as driver:
        yield driver
    assert capfd.readouterr().err == ""


@pytest.fixture
def warm_up():
    """Lets the ``panel`` start its worker as soon as a scan is chosen."""


@pytest.fixture
def logic(app):
    return app.module.UpperAirwaySegLogic()


@pytest.fixture
def head_node(app, head_scan):
    from UpperAirwaySegLib.slicer_ui.scene.volumes import addVolume

    return addVolume(head_scan, "Head")
