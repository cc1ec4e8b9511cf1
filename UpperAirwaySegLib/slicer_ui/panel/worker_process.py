"""The parent's side of the worker protocol, on a ``QProcess``."""

import logging
import os
import pickle
import re
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import qt
from slicer.i18n import tr as _

from ...batch.worker import BatchRequest, SaveEditsRequest
from ...core.image import Scan, Series
from ...errors import InputError
from ...pipeline.worker import (
    CallRequest,
    InferenceRequest,
    RawImage,
    WarmUpRequest,
    describe_raw_image,
)
from ...pipeline.worker_protocol import (
    Message,
    build_worker_arguments,
    decode_error,
    decode_message,
    encode_request,
)
from ..scene.steps import Steps, mapInSteps, runInThread
from .widgets import QtObject

type Request = InferenceRequest | CallRequest | BatchRequest | SaveEditsRequest

#: How much of the end of the worker's standard error is kept, to explain a crash.
MAX_STDERR_TAIL_BYTES = 2000
MAX_QUOTED_CHARACTERS = 300
#: How long the launcher may take to exit after its worker, before it is killed too.
EXIT_TIMEOUT_MS = 100
KILL_TIMEOUT_MS = 1000

TEMPORARY_DIRECTORY_PREFIX = "UpperAirwaySeg-"

_LAUNCHER_NAME = "PythonSlicer"
#: When Python crashes, the launcher prints this and then exits normally.
_LAUNCHER_CRASH_PATTERN = re.compile(r"error: \[.*\] exit abnormally.*")

_logger = logging.getLogger(__name__)


@contextmanager
def createJobDirectory() -> Iterator[Path]:
    """Yield a temporary directory that only this user can read, for the copy of a scan."""
    with TemporaryDirectory(prefix=TEMPORARY_DIRECTORY_PREFIX) as directory:
        yield Path(directory)


def writeRawImage(image: Scan | Series, directory: Path) -> Steps[RawImage]:
    """Write the voxels of ``image`` into ``directory``, and describe the file for a request."""
    if isinstance(image, Scan):
        frames = [image.voxels]
    else:
        frames = [image.frames[index] for index in range(len(image))]
    dtype = np.result_type(*{frame.dtype for frame in frames})
    path = directory / "voxels.raw"
    with path.open("wb") as file:
        yield from mapInSteps(
            lambda frame: file.write(np.ascontiguousarray(frame, dtype).data), frames, _("Starting")
        )
    return describe_raw_image(image, path, dtype)


class WorkerProcess:
    """A child process that starts on demand and stays alive between requests, to keep torch loaded.

    Parameters
    ----------
    moduleName
        The module whose ``main`` serves the requests.

    Attributes
    ----------
    pid
        That of the Python process, not of its launcher. None until it has started.
    progress
        The completed fraction and the current step of the pending request, or None without one.
    """

    def __init__(self, moduleName: str) -> None:
        self.pid: int | None = None
        self.progress: tuple[float, str] | None = None
        self._moduleName = moduleName
        self._requestId = 0
        self._unsentLines: list[bytes] = []
        self._warmUpRequest: WarmUpRequest | None = None
        self._result: object = None
        self._error: InputError | None = None
        self._incompleteLine = b""
        self._stderrTail = b""
        self._process = qt.QProcess()
        self._process.connect("readyReadStandardOutput()", self._readStdout)
        self._process.connect("readyReadStandardError()", self._readStderr)
        self._process.connect("finished(int,QProcess::ExitStatus)", self._onFinished)
        self._process.connect("errorOccurred(QProcess::ProcessError)", self._onProcessError)

    def isRunning(self) -> bool:
        """Return whether the process has been started and has not ended."""
        return bool(self._process.state() != qt.QProcess.NotRunning)

    def sendRequest(self, request: Request) -> Steps[Any]:
        """Send ``request``, and return the result that its type documents.

        Raises
        ------
        InputError
            If the request fails, or the worker crashes or cannot be started.
        """
        self._stderrTail = b""
        self.progress = (0.0, _("Starting"))
        self._submitRequest(request)
        while self.progress:
            yield None
        result, error = self._result, self._error
        self._result = self._error = None
        if error is not None:
            raise error
        return result

    def callFunction(self, function: Callable[[], object]) -> Steps[Any]:
        """Call the picklable ``function`` in the worker, as ``sendRequest`` does a request."""
        with createJobDirectory() as directory:
            path = directory / "function.pickle"
            with path.open("wb") as file:
                yield from runInThread(
                    lambda: pickle.dump(function, file, pickle.HIGHEST_PROTOCOL), _("Starting")
                )
            return (yield from self.sendRequest(CallRequest(task="call", path=str(path))))

    def warmUp(self, request: WarmUpRequest) -> None:
        """Send ``request`` without waiting, unless it was the last or another request is pending.

        Its errors are ignored, since the next request for inference repeats them.
        """
        if request != self._warmUpRequest and not self.progress:
            self._warmUpRequest = request
            self._submitRequest(request)

    def stop(self) -> None:
        """Kill the worker, and discard any pending request without an error."""
        self.progress = self._warmUpRequest = None
        self._unsentLines.clear()
        self._killWorker()
        self._process.closeWriteChannel()
        if not self._process.waitForFinished(EXIT_TIMEOUT_MS):
            self._process.kill()
            self._process.waitForFinished(KILL_TIMEOUT_MS)

    def _submitRequest(self, request: Request | WarmUpRequest) -> None:
        self._requestId += 1
        self._unsentLines.append(encode_request(self._requestId, request))
        if self.pid is not None:
            self._writeRequests()
        elif not self.isRunning():
            self._startProcess()

    def _startProcess(self) -> None:
        self._incompleteLine = b""
        launcherPath = shutil.which(_LAUNCHER_NAME) or _LAUNCHER_NAME
        self._process.start(launcherPath, build_worker_arguments(self._moduleName))

    def _killWorker(self) -> None:
        pid, self.pid = self.pid, None
        if pid is not None:
            with suppress(OSError):
                os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))

    def _writeRequests(self) -> None:
        self._process.write(qt.QByteArray(b"".join(self._unsentLines)))
        self._unsentLines.clear()

    def _finishRequest(self, *, result: object = None, error: InputError | None = None) -> None:
        self._result, self._error, self.progress = result, error, None

    def _readStderr(self) -> None:
        data = self._process.readAllStandardError().data()
        self._stderrTail = (self._stderrTail + data)[-MAX_STDERR_TAIL_BYTES:]

    def _readStdout(self) -> None:
        data = self._process.readAllStandardOutput().data()
        *lines, self._incompleteLine = (self._incompleteLine + data).split(b"\n")
        for line in lines:
            if message := decode_message(line):
                self._handleMessage(message)

    def _handleMessage(self, message: Message) -> None:
        if message["type"] == "started":
            self.pid = message["pid"]
            self._writeRequests()
        elif not self.progress or message["request_id"] != self._requestId:
            return  # the reply to a warm-up
        elif message["type"] == "progress":
            self.progress = (message["fraction"], message["text"])
        elif message["type"] == "result":
            self._finishRequest(result=message["result"])
        else:
            _logger.info(message["traceback"])
            self._finishRequest(error=decode_error(message))

    def _onFinished(self, exitCode: int, exitStatus: QtObject) -> None:
        hasCrashed = exitStatus == qt.QProcess.CrashExit
        if hasCrashed:
            self._killWorker()  # the worker survives a crash of its launcher
        self.pid = None
        self._unsentLines.clear()
        if self.progress:
            self._readStderr()
            self._finishRequest(error=InputError(self._describeExit(exitCode, hasCrashed)))

    def _onProcessError(self, processError: QtObject) -> None:
        if processError != qt.QProcess.FailedToStart:
            return
        self._unsentLines.clear()
        if self.progress:
            message = _("{program} could not be started: {cause}").format(
                program=_LAUNCHER_NAME, cause=self._process.errorString()
            )
            self._finishRequest(error=InputError(message))

    def _describeExit(self, exitCode: int, hasCrashed: bool) -> str:
        stderrText, crashReportCount = _LAUNCHER_CRASH_PATTERN.subn(
            "", self._stderrTail.decode(errors="replace")
        )
        if hasCrashed or crashReportCount:
            message: str = _("The worker process was killed or crashed.")
        else:
            message = _("The worker process stopped with exit code {code}.").format(code=exitCode)
        if lines := stderrText.strip().splitlines():
            message += " " + _("Its last output was: {text}").format(
                text=lines[-1][-MAX_QUOTED_CHARACTERS:]
            )
        return message
