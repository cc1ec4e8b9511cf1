from types import SimpleNamespace

import psutil
import pytest

from UpperAirwaySegLib.batch import worker_count
from UpperAirwaySegLib.core.enums import Device


@pytest.mark.parametrize(
    ("device", "has_driver", "available_gb", "cgroup_files", "expected_count"),
    [
        (Device.AUTO, False, 64, {"cpu.max": "max 100000", "memory.max": "max"}, 8),
        (Device.AUTO, False, 5, {}, 3),
        (Device.AUTO, False, 1, {}, 1),
        (Device.AUTO, False, 64, {"cpu.max": "200000 100000"}, 2),
        (Device.AUTO, False, 64, {"memory.max": "6000000000"}, 4),
        (Device.AUTO, True, 64, {}, 1),
        (Device.CPU, True, 64, {}, 8),
        (Device.MPS, False, 64, {}, 1),
    ],
)
def test_the_default_count_fits_the_cores_the_memory_and_the_device(
    tmp_path, monkeypatch, device, has_driver, available_gb, cgroup_files, expected_count
):
    for name, text in cgroup_files.items():
        (tmp_path / name).write_text(text)
    memory = SimpleNamespace(available=available_gb * 10**9)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(worker_count, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _pid: range(8), raising=False)
    monkeypatch.setattr("shutil.which", lambda name: name if has_driver else None)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert worker_count.select_worker_count(device) == expected_count
