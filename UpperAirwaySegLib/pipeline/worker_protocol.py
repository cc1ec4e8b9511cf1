"""The protocol between a parent and its worker processes, for the panel and for batches.

The parent writes one request a line to the worker's standard input. The worker writes one message
a line to its standard output: first ``started``, then for each request any number of ``progress``
messages and one ``result`` or ``error``. All are JSON. The worker exits as soon as its input
closes, so it never outlives a parent that was killed.

This module imports only the standard library, so a worker starts quickly.
"""

import json
import os
import signal
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any, Literal, NoReturn, TypedDict

from ..errors import OUT_OF_MEMORY_MESSAGE, InputError, Parameter, is_out_of_memory
from ..resources import IMPORT_ROOT

#: Marks the worker's messages, because Slicer's launcher prints to the same stream.
_MESSAGE_PREFIX = b"UpperAirwaySeg:"
_BOOTSTRAP_CODE = (
    "import importlib, sys; sys.path[0] = sys.argv[1]; importlib.import_module(sys.argv[2]).main()"
)


class StartedMessage(TypedDict):
    """Slicer starts Python through a launcher, so the parent cannot otherwise know the pid."""

    type: Literal["started"]
    pid: int


class ProgressMessage(TypedDict):
    """The completed fraction of a request, and its current step."""

    type: Literal["progress"]
    request_id: int
    fraction: float
    text: str


class ResultMessage(TypedDict):
    """The handler's return value."""

    type: Literal["result"]
    request_id: int
    result: Any


class ErrorMessage(TypedDict):
    """The handler's exception, as the fields of an ``InputError``.

    ``traceback`` has the stack and the exception's type, but not its text. It is safe to log,
    whereas the text may hold a path that identifies a patient.
    """

    type: Literal["error"]
    request_id: int
    message: str
    parameter: str | None
    remedy: str
    traceback: str


type Message = StartedMessage | ProgressMessage | ResultMessage | ErrorMessage
#: Takes a request's payload and a progress callback, and returns a JSON-compatible result.
type RequestHandler = Callable[[Any, Callable[[float, str], None]], object]


def build_worker_arguments(module_name: str) -> list[str]:
    """Return the interpreter arguments that run ``main()`` of this package's ``module_name``."""
    return ["-c", _BOOTSTRAP_CODE, str(IMPORT_ROOT), module_name]


def encode_request(request_id: int, payload: object) -> bytes:
    """Return the line that sends a JSON-compatible ``payload`` to a worker."""
    return json.dumps([request_id, payload]).encode() + b"\n"


def decode_message(line: bytes) -> Message | None:
    """Parse a ``line`` of the worker's output. Return None if it is not a message."""
    if not line.startswith(_MESSAGE_PREFIX):
        return None
    message: Message = json.loads(line.removeprefix(_MESSAGE_PREFIX))
    return message


def decode_error(message: ErrorMessage) -> InputError:
    """Return the exception that the parent raises for an error ``message``."""
    parameter = None if message["parameter"] is None else Parameter(message["parameter"])
    return InputError(message["message"], parameter=parameter, remedy=message["remedy"])


def serve_requests(handler: RequestHandler, concurrency: int = 1) -> NoReturn:
    """Run ``handler`` on each request, ``concurrency`` at a time, until the input closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The protocol gets private descriptors: libraries print to standard output, and on Windows
    # some deadlock on import while another thread reads standard input.
    requests, messages = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    output_lock = Lock()

    def send_message(message: Message) -> None:
        line = b"\n" + _MESSAGE_PREFIX + json.dumps(message).encode() + b"\n"
        with output_lock:
            messages.write(line)
            messages.flush()

    def process_request(line: bytes) -> None:
        try:
            request_id, payload = json.loads(line)
            _run_handler(handler, request_id, payload, send_message)
        except BaseException:  # without a reply the parent would wait indefinitely
            traceback.print_exc()
            os._exit(1)

    send_message({"type": "started", "pid": os.getpid()})
    executor = ThreadPoolExecutor(concurrency)
    for line in requests:
        executor.submit(process_request, line)
    os._exit(0)


def _run_handler(
    handler: RequestHandler, request_id: int, payload: Any, send_message: Callable[[Message], None]
) -> None:
    def send_progress(fraction: float, text: str) -> None:
        send_message(
            {"type": "progress", "request_id": request_id, "fraction": fraction, "text": text}
        )

    try:
        result = handler(payload, send_progress)
    except Exception as error:  # every failure is reported to the parent
        input_error = error if isinstance(error, InputError) else InputError(_describe_error(error))
        stack = "".join(traceback.format_tb(error.__traceback__))
        send_message(
            {
                "type": "error",
                "request_id": request_id,
                "message": input_error.message,
                "parameter": input_error.parameter,
                "remedy": input_error.remedy,
                "traceback": stack + type(error).__name__,
            }
        )
    else:
        send_message({"type": "result", "request_id": request_id, "result": result})


def _describe_error(error: Exception) -> str:
    if is_out_of_memory(error):
        return OUT_OF_MEMORY_MESSAGE
    if "Numpy is not available" in str(error):
        return (
            "The installed PyTorch was built for NumPy 1. Run "
            'slicer.util.pip_install("numpy<2") in the Python console, and restart Slicer.'
        )
    if isinstance(error, ImportError):
        return f"{error}. If PyTorch is broken, reinstall it in the PyTorch Utils module."
    return f"{type(error).__name__}: {error}"
