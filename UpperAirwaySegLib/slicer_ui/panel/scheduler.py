"""Running a job's steps between Qt events, so that the panel stays responsive."""

import time
from collections.abc import Callable

import qt
from slicer.i18n import tr as _

from ...core.types import ProgressCallback
from ..scene.steps import Steps
from .worker_process import WorkerProcess

#: Steps whose result is the status message for the user, which may be empty.
type Job = Steps[str]

#: Steps run consecutively for this long before Qt processes its events.
TIME_SLICE_S = 0.02
#: A job that is waiting, as for the worker, is resumed at this interval.
WAIT_POLL_INTERVAL_MS = 15


class JobScheduler:
    """Runs one job at a time on the main thread.

    Parameters
    ----------
    worker
        The process to which the jobs send their requests.
    onProgress
        Called with the progress of the job, or of the request that it is waiting for.
    onJobEnded
        Called with the job's message, or with the exception that it raised.
    """

    def __init__(
        self,
        worker: WorkerProcess,
        onProgress: ProgressCallback,
        onJobEnded: Callable[[str | Exception], None],
    ) -> None:
        self.worker = worker
        self._onProgress = onProgress
        self._onJobEnded = onJobEnded
        self._job: Job | None = None
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.connect("timeout()", self._runTimeSlice)

    def isBusy(self) -> bool:
        """Return whether a job has been started and has not ended."""
        return self._job is not None

    def startJob(self, job: Job) -> None:
        """Schedule ``job``, whose first step runs once control returns to the event loop."""
        self._job = job
        self._onProgress(0.0, _("Starting"))
        self._timer.start(0)

    def cancelJob(self) -> None:
        """Cancel any job, without calling ``onJobEnded``. A worker that it waits for is killed."""
        job, self._job = self._job, None
        self._timer.stop()
        if self.worker.progress:
            self.worker.stop()  # first, since it may hold the job's files open
        if job is not None:
            job.close()

    def stop(self) -> None:
        """Cancel any job, and kill the worker even if it is idle."""
        self.cancelJob()
        self.worker.stop()

    def _runTimeSlice(self) -> None:
        job = self._job
        if job is None:
            return
        deadlineS = time.monotonic() + TIME_SLICE_S
        try:
            progress = next(job)
            while progress and time.monotonic() < deadlineS:
                progress = next(job)
        except StopIteration as stop:
            self._endJob(stop.value)
        except Exception as error:
            self._endJob(error)
        else:
            self._timer.start(0 if progress else WAIT_POLL_INTERVAL_MS)
            if progress := progress or self.worker.progress:
                self._onProgress(*progress)

    def _endJob(self, outcome: str | Exception) -> None:
        self._job = None
        self._onJobEnded(outcome)
