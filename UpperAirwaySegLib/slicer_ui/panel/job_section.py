"""The base of the sections that run their own jobs beside the main panel's."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from slicer.i18n import tr as _

from ...errors import InputError
from .error_messages import USER_ERRORS
from .main_panel import MainPanel
from .scheduler import Job, JobScheduler
from .widgets import Form, QtObject
from .worker_process import WorkerProcess


class JobSection(Form, ABC):
    """The form ``fileName``, inserted into ``panel``, with a worker that runs ``workerModule``."""

    def __init__(self, fileName: str, panel: MainPanel, workerModule: str) -> None:
        super().__init__(fileName)
        self._panel = panel
        self.scheduler = JobScheduler(
            WorkerProcess(workerModule), self._showProgress, self._onJobEnded
        )
        panel.ui.sectionsBox.layout().addWidget(self.widget)

    def cleanup(self) -> None:
        """Cancel any job, and kill the worker."""
        self.scheduler.stop()

    @abstractmethod
    def _showProgress(self, fraction: float, text: str) -> None: ...

    @abstractmethod
    def _showOutcome(self, outcome: str | Exception = "") -> None:
        """Show a job's message or error, and update all controls."""

    def _connectButton(self, button: QtObject, action: Callable[[], None]) -> None:
        button.connect("clicked()", lambda: self._runAction(action))

    def _runAction(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._onJobEnded(error)

    def _startJob(self, job: Job) -> None:
        if self._panel.isRunning():
            raise InputError(_("The panel is busy with a scan. Wait for it, or click Cancel."))
        self.scheduler.startJob(self._runAfterMeasurement(job))
        self._showOutcome()

    def _runAfterMeasurement(self, job: Job) -> Job:
        yield from self._panel.waitForMeasurement()
        return (yield from job)

    def _onJobEnded(self, outcome: str | Exception) -> None:
        """Show ``outcome``, and raise it if it is a bug, so that Slicer logs its traceback."""
        self._showOutcome(outcome)
        if isinstance(outcome, Exception) and not isinstance(outcome, USER_ERRORS):
            raise outcome
