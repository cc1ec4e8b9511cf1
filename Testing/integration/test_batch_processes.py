"""Batches with the real networks, and with real worker processes that are killed or crash."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from support.cli import run_cli
from support.cohorts import (
    TONGUE_VOLUME_ML,
    get_label_mtimes,
    inject_commit_hang,
    read_cohort_table,
    read_tongue_volumes_ml,
    write_labeled_table,
)
from support.paths import REPOSITORY_ROOT
from support.series import make_series, write_series
from UpperAirwaySegLib import read_scan
from UpperAirwaySegLib.batch import Cohort, executors, run_batch

TIMEOUT_S = 300
FAULTY_WORKER_MODULE = "faulty_worker"


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def get_finished_label_mtimes(output_directory):
    """Like ``get_label_mtimes``, for the cases whose status is done."""
    state_paths = output_directory.glob("*/case.json")
    statuses = {path.parent.name: json.loads(path.read_bytes())["status"] for path in state_paths}
    mtimes = get_label_mtimes(output_directory)
    return {name: mtimes[name] for name, status in statuses.items() if status == "done"}


def assert_cohort_is_complete(output_directory, case_count):
    rows = read_cohort_table(output_directory).values()
    names = [f"c{index}" for index in range(case_count)]
    assert [(row["case"], row["edited"]) for row in rows] == [(name, "") for name in names]
    assert read_tongue_volumes_ml(output_directory) == dict.fromkeys(names, TONGUE_VOLUME_ML)
    assert not list(output_directory.glob("*/.unfinished*"))


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def install_faulty_worker(directory, monkeypatch, injection_call):
    """Let child processes import a worker module that first runs a ``support.cohorts`` call."""
    (directory / f"{FAULTY_WORKER_MODULE}.py").write_text(
        "from pathlib import Path\n"
        "from support import cohorts\n"
        f"from {executors.WORKER_MODULE} import main\n"
        f"cohorts.{injection_call}\n"
    )
    monkeypatch.setenv("PYTHONPATH", f"{directory}{os.pathsep}{REPOSITORY_ROOT / 'Testing'}")


def test_a_scan_and_a_cine_get_the_results_of_segment(head_path, head_result, tmp_path, capsys):
    scan_directory, output_directory = tmp_path / "scans", tmp_path / "output"
    scan_directory.mkdir()
    (scan_directory / "head.nii.gz").symlink_to(head_path)
    (scan_directory / "corrupt.nrrd").write_text("corrupt")
    write_series(make_series("sagittal-cine", (0, 1, 0)), scan_directory / "cine.nii.gz")
    options = ["--range", "asleep=0-1", "--workers", 0]
    assert run_cli("batch", scan_directory, "-o", output_directory, *options) == 1
    captured, table = capsys.readouterr(), read_cohort_table(output_directory)
    assert "100% 3 of 3" in captured.err
    assert "Failed corrupt:" in captured.out
    head_directory = output_directory / "head"
    assert np.array_equal(read_scan(head_directory / "labels.nii.gz").voxels, head_result.labels)
    measurements = json.loads((head_directory / "measurements.json").read_bytes())
    assert measurements == head_result.measurements
    assert table["cine"]["mode"] == "sagittal-cine"
    assert float(table["cine"]["range_asleep_area_max_mm2"]) > 0
    dictionary = {row["column"]: row for row in Cohort.read(output_directory).data_dictionary}
    assert [column for column in table["cine"] if not dictionary[column]["definition"]] == []
    assert table["cine"]["retropalatal_gap_motion_class"]
    assert table["head"]["range_asleep_area_max_mm2"] == table["cine"]["tongue_volume_ml"] == ""


def test_a_killed_batch_leaves_no_worker_and_resumes_without_rerunning(tmp_path, monkeypatch):
    table_path, output_directory = write_labeled_table(tmp_path, 5), tmp_path / "output"
    arguments = ["batch", table_path, "-o", output_directory, "--label-map=standard", "--workers=1"]
    injection_call = f"inject_commit_hang(['c2', 'c3'], Path({str(tmp_path)!r}))"
    install_faulty_worker(tmp_path, monkeypatch, injection_call)
    script = (
        "from UpperAirwaySegLib import cli; from UpperAirwaySegLib.batch import executors; "
        f"executors.WORKER_MODULE = {FAULTY_WORKER_MODULE!r}; cli.run()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *arguments]) as batch:
        try:
            # Both threads of the worker then hang, so exactly two cases have finished.
            wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2 or batch.poll() is not None)
            (worker,) = psutil.Process(batch.pid).children()
        finally:
            batch.kill()
    wait_until(lambda: has_exited(worker))
    finished_mtimes = get_finished_label_mtimes(output_directory)
    assert finished_mtimes.keys() == {"c0", "c1"}
    assert list(output_directory.glob("c2/.unfinished*"))

    assert run_cli(*arguments, "--workers", 2) == 0
    assert_cohort_is_complete(output_directory, 5)
    assert finished_mtimes.items() <= get_label_mtimes(output_directory).items()


def test_a_case_that_crashes_its_worker_fails_alone(tmp_path, monkeypatch):
    install_faulty_worker(tmp_path, monkeypatch, "inject_crash('c1', 'Segmentation fault')")
    monkeypatch.setattr(executors, "WORKER_MODULE", FAULTY_WORKER_MODULE)
    cohort = run_batch(
        write_labeled_table(tmp_path, 2), tmp_path / "output", label_map="standard", workers=1
    )
    assert [row["status"] for row in cohort.rows] == ["done", "failed"]
    assert cohort.failed["c1"].startswith("The worker crashed")
    assert cohort.failed["c1"].endswith("Segmentation fault")


def test_a_dask_cluster_loses_no_case_when_a_worker_is_killed(tmp_path):
    distributed = pytest.importorskip("distributed")
    table_path, output_directory = write_labeled_table(tmp_path, 5), tmp_path / "output"
    arguments = ["batch", table_path, "-o", output_directory, "--label-map", "standard"]
    marker_path = tmp_path / "c2.pid"
    cluster = distributed.LocalCluster(
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        local_directory=str(tmp_path / "dask"),
        n_workers=2,
        threads_per_worker=1,
    )
    with ThreadPoolExecutor(1) as thread, cluster:
        with distributed.Client(cluster, set_as_default=False) as client:
            client.run(inject_commit_hang, ["c2"], tmp_path)
        batch = thread.submit(run_cli, *arguments, "--scheduler", cluster.scheduler_address)
        wait_until(lambda: marker_path.exists() or batch.done())
        wait_until(lambda: get_finished_label_mtimes(output_directory) or batch.done())
        finished_mtimes = get_finished_label_mtimes(output_directory)
        assert "c2" not in finished_mtimes
        pid = int(marker_path.read_text())
        (address,) = (
            nanny.worker_address for nanny in cluster.workers.values() if nanny.pid == pid
        )
        os.kill(pid, signal.SIGKILL)
        assert batch.result(TIMEOUT_S) == 0
        assert address not in cluster.scheduler.workers
    assert_cohort_is_complete(output_directory, 5)
    assert finished_mtimes.items() <= get_label_mtimes(output_directory).items()


def test_a_scheduler_without_dask_names_the_extra_to_install(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    table_path, output_directory = write_labeled_table(tmp_path, 1), tmp_path / "output"
    assert run_cli("batch", table_path, "-o", output_directory, "--scheduler", "unused") == 2
    assert "upper-airway-seg[cluster]" in capsys.readouterr().err
    assert not output_directory.exists()
