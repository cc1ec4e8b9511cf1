"""Measuring the time and the memory of child processes. Unix only."""

import os
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event

import psutil

CLI_COMMAND = (sys.executable, "-m", "UpperAirwaySegLib")
#: ``ru_maxrss`` is in bytes on macOS, and in kilobytes on Linux.
MAXRSS_UNITS_PER_GB = 1e9 if sys.platform == "darwin" else 1e9 / 1024
MEMORY_POLLING_INTERVAL_S = 0.25


@dataclass(frozen=True, kw_only=True)
class ResourceUsage:
    """The wall time, the CPU time and the peak resident memory of a process and its children."""

    wall_s: float
    cpu_s: float
    peak_gb: float


def call_in_subprocess(function, *arguments):
    """Return ``function(*arguments)``, computed in another process.

    A child inherits its parent's peak memory, so a process that measures children must not
    allocate their inputs itself.
    """
    with ProcessPoolExecutor(1) as executor:
        return executor.submit(function, *arguments).result()


def measure_process(command, run_count=1):
    """Run ``command`` ``run_count`` times. Return the median times and the highest peak memory.

    Raises
    ------
    subprocess.CalledProcessError
        If a run fails.
    """
    return _summarize_usages([_run_process(command) for _ in range(run_count)])


def measure_cli(arguments, run_count=1):
    """Like ``measure_process``, for the command line's ``arguments`` and a new output directory."""
    with TemporaryDirectory() as directory:
        commands = [
            [*CLI_COMMAND, *arguments, "-o", Path(directory, str(index))]
            for index in range(run_count)
        ]
        return _summarize_usages([_run_process(command) for command in commands])


def _summarize_usages(usages):
    return ResourceUsage(
        wall_s=statistics.median(usage.wall_s for usage in usages),
        cpu_s=statistics.median(usage.cpu_s for usage in usages),
        peak_gb=max(usage.peak_gb for usage in usages),
    )


def _run_process(command):
    start_s = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    has_ended = Event()
    with ThreadPoolExecutor(1) as executor:
        polled_peak_gb = executor.submit(_poll_peak_gb, psutil.Process(process.pid), has_ended)
        try:
            _, wait_status, usage = os.wait4(process.pid, 0)
            wall_s = time.perf_counter() - start_s
        finally:
            has_ended.set()
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return ResourceUsage(
        wall_s=wall_s,
        cpu_s=usage.ru_utime + usage.ru_stime,
        peak_gb=max(usage.ru_maxrss / MAXRSS_UNITS_PER_GB, polled_peak_gb.result()),
    )


def _poll_peak_gb(process, has_ended):
    """Return the highest sum over ``process`` and its children. ``ru_maxrss`` is their maximum."""
    peak_bytes = 0
    while not has_ended.wait(MEMORY_POLLING_INTERVAL_S):
        with suppress(psutil.NoSuchProcess):
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
    return peak_bytes / 1e9
