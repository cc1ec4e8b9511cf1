"""Sizing a batch's pool of worker processes by the cores and the memory that it may use."""

import math
import os
import shutil
from contextlib import suppress
from pathlib import Path

from ..core.enums import Device

#: A worker peaks at about 1.1 GB on a static scan, and a long series needs more.
WORKER_MEMORY_BYTES = 1_500_000_000
#: Beyond this, the workers get more threads instead, since each costs a start and its memory.
MAX_DEFAULT_WORKER_COUNT = 16
#: The limits of a container, which the counts of the operating system ignore.
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")


def count_cores() -> int:
    """Return the number of cores that this process may use."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    with suppress(OSError, ValueError):  # the quota of an unlimited container is "max"
        quota_us, period_us = map(int, (CGROUP_DIRECTORY / "cpu.max").read_text().split())
        count = min(count or 1, math.ceil(quota_us / period_us))
    return count or 1


def select_worker_count(device: Device) -> int:
    """Return one worker for each core, within the available memory, or one for a GPU ``device``."""
    import psutil  # Slicer does not bundle it

    # Asking torch would cost this process a second and 0.6 GB. The driver installs nvidia-smi.
    has_gpu = shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if device != Device.CPU and (device != Device.AUTO or has_gpu):
        return 1
    available_bytes = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        available_bytes = min(available_bytes, int((CGROUP_DIRECTORY / "memory.max").read_text()))
    limits = (count_cores(), available_bytes // WORKER_MEMORY_BYTES, MAX_DEFAULT_WORKER_COUNT)
    return max(int(min(limits)), 1)
