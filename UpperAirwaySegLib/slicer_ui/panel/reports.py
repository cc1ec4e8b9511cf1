"""Showing a report in the web browser, without exporting the result."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from ..scene.steps import Steps
from .widgets import openInBrowser
from .worker_process import TEMPORARY_DIRECTORY_PREFIX, WorkerProcess, createJobDirectory


class ReportViewer:
    """Keeps the pages that it has opened in a directory private to the user, until ``cleanup``."""

    def __init__(self) -> None:
        self._directory: TemporaryDirectory[str] | None = None

    def openPage(
        self, worker: WorkerProcess, save: Callable[[Path], object], fileName: str
    ) -> Steps[None]:
        """Call ``save`` on a new directory in ``worker``, and open the page ``fileName`` in it."""
        with createJobDirectory() as jobDirectory:
            outputDirectory = jobDirectory / "output"
            yield from worker.callFunction(partial(save, outputDirectory))
            if self._directory is None:
                self._directory = TemporaryDirectory(prefix=TEMPORARY_DIRECTORY_PREFIX)
            # Each page has its own path, so that reloading one never shows another patient's.
            pageDirectory = mkdtemp(dir=self._directory.name)
            pagePath = Path(shutil.move(outputDirectory / fileName, pageDirectory))
        openInBrowser(pagePath)

    def cleanup(self) -> None:
        """Delete the pages."""
        if self._directory is not None:
            self._directory.cleanup()
            self._directory = None
