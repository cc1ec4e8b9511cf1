import subprocess
import sys

import pytest

from support.paths import REPOSITORY_ROOT
from UpperAirwaySegLib.startup import _find_tested_torch

DEFERRED_IMPORT_SCRIPT = """
import sys
from UpperAirwaySegLib import startup
startup.configure_process()
startup.preload_torch()
import UpperAirwaySegLib.pipeline.api, UpperAirwaySegLib.inference.static_predictor, torch
print(*sys.modules)

import numpy, pydicom
numpy.testing.assert_equal(1, 1)
with torch.device("meta"):  # as for a user's model
    torch.nn.Conv3d(1, 1, 1)
with torch.autocast("cpu", torch.bfloat16):
    assert torch.nn.Conv2d(1, 1, 1)(torch.zeros(1, 1, 2, 2)).dtype == torch.bfloat16
assert torch.export.export and torch.fx.Graph and torch.vmap and pydicom.Dataset
"""
EXIT_SCRIPT = """
import atexit, sys, threading, time
from UpperAirwaySegLib.startup import run_short_lived

def main():
    atexit.register(print, "handler", end="")
    threading.Thread(target=lambda: time.sleep(0.05) or print("thread")).start()
    {statement}

sys.exit(run_short_lived(main))
"""


def run_script(script):
    command = [sys.executable, "-E", "-B", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, cwd=REPOSITORY_ROOT)


def test_unused_modules_are_deferred_and_still_work():
    process = run_script(DEFERRED_IMPORT_SCRIPT)
    assert (process.returncode, process.stderr) == (0, "")
    unused_modules = {"numpy.f2py.f2py2e", "pydicom"}
    if sys.version_info >= (3, 15) and _find_tested_torch():
        unused_modules |= {"SimpleITK", "torch._meta_registrations", "torch.export"}
    assert not unused_modules & set(process.stdout.split())


@pytest.mark.parametrize(
    ("statement", "exit_status"), [("return 2", 2), ("sys.exit(3)", 3), ("raise ValueError", 1)]
)
def test_exit_keeps_the_status_and_waits_for_threads_handlers_and_output(statement, exit_status):
    process = run_script(EXIT_SCRIPT.format(statement=statement))
    assert (process.returncode, process.stdout) == (exit_status, "thread\nhandler")
