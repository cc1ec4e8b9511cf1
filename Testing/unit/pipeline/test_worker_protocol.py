import subprocess
import sys

import pytest

from UpperAirwaySegLib.errors import OUT_OF_MEMORY_MESSAGE, Parameter
from UpperAirwaySegLib.pipeline.worker_protocol import decode_error, decode_message, encode_request

WORKER_SCRIPT = """
from UpperAirwaySegLib.errors import InputError, Parameter
from UpperAirwaySegLib.pipeline.worker_protocol import serve_requests

def handle_request(payload, progress):
    print("noise from a library", flush=True)
    progress(0.5, "Working")
    if payload["error"] == "input":
        raise InputError(payload["path"], parameter=Parameter.MODE, remedy="Set {parameter}.")
    if payload["error"] == "memory":
        raise MemoryError
    return payload["path"]

serve_requests(handle_request)
"""


@pytest.fixture
def worker():
    command = [sys.executable, "-c", WORKER_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process


def send_request(worker, request_id, error=None):
    """Return the messages up to and including the reply."""
    worker.stdin.write(encode_request(request_id, {"error": error, "path": "DOE_JANE.nii"}))
    worker.stdin.flush()
    messages = []
    for message in filter(None, map(decode_message, worker.stdout)):
        messages.append(message)
        if message["type"] in ("result", "error"):
            break
    return messages


def test_a_worker_reports_its_pid_progress_and_result_and_exits_with_its_input(worker):
    assert send_request(worker, 7) == [
        {"type": "started", "pid": worker.pid},
        {"type": "progress", "request_id": 7, "fraction": 0.5, "text": "Working"},
        {"type": "result", "request_id": 7, "result": "DOE_JANE.nii"},
    ]
    worker.stdin.close()
    assert worker.wait(timeout=30) == 0


def test_an_error_keeps_its_parameter_and_its_traceback_has_no_path_of_a_scan(worker):
    reply = send_request(worker, 1, error="input")[-1]
    assert decode_error(reply).format_message({Parameter.MODE: "Mode"}) == "DOE_JANE.nii Set Mode."
    assert "DOE_JANE" not in reply["traceback"]
    assert str(decode_error(send_request(worker, 2, error="memory")[-1])) == OUT_OF_MEMORY_MESSAGE
