"""Measure the time to save a result, and the CPU time and size of its report and other exports."""

import argparse
import pickle
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import search_path  # noqa: F401
from inputs import SCANS, add_scan_argument

from support.dicom import write_source_series
from UpperAirwaySegLib import segment
from UpperAirwaySegLib.report.pdf import convert_to_pdf
from UpperAirwaySegLib.report.static import write_static_report

#: Prints the wall and CPU time of a process's first save, which includes the writers' imports.
FIRST_SAVE_SCRIPT = """
import pickle, sys, time
import nibabel, UpperAirwaySegLib.pipeline.api
from UpperAirwaySegLib.startup import configure_process
configure_process()
result = pickle.load(sys.stdin.buffer)
start_s, start_cpu_s = time.perf_counter(), time.process_time()
result.save(sys.argv[1])
print(time.perf_counter() - start_s, time.process_time() - start_cpu_s)
"""


def benchmark_first_save(name, result, directory, run_count):
    """Print the median time to save all default files of ``result``, each time in a new process."""
    durations_s = []
    for index in range(run_count):
        command = [sys.executable, "-c", FIRST_SAVE_SCRIPT, directory / f"save-{index}"]
        output = subprocess.check_output(command, input=pickle.dumps(result))
        durations_s.append(map(float, output.split()))
    wall_s, cpu_s = map(statistics.median, zip(*durations_s, strict=True))
    print(f"{name}, first save: median wall time {wall_s:.2f} s, CPU time {cpu_s:.2f} s")


def benchmark_writers(name, result, directory, run_count):
    """Print the median CPU time and the output size of each writer, for ``result``."""
    source_directory = write_source_series(directory / "source", result.scan)
    report_path = directory / "report.html"
    writers_by_path = {
        report_path: partial(
            write_static_report,
            report_path,
            result.scan,
            result.segmentation,
            result.measurements,
            title=None,
        ),
        directory / "report.pdf": lambda: (directory / "report.pdf").write_bytes(
            convert_to_pdf(report_path.read_text(encoding="utf-8"))
        ),
        directory / "segmentation.dcm": partial(result.save_dicom, directory, source_directory),
    }
    for path, write_file in writers_by_path.items():
        # timeit disables the garbage collector, whose time is part of the cost.
        durations_s = timeit.repeat(
            write_file, "import gc; gc.enable()", time.process_time, repeat=run_count, number=1
        )
        median_s, size_mb = statistics.median(durations_s), path.stat().st_size / 1e6
        print(f"{name}, {path.name}: median CPU time {median_s:.2f} s, {size_mb:.2f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    parser.add_argument("--runs", type=int, default=5, help="runs of each writer")
    args = parser.parse_args()
    for scan_input in SCANS:
        result = segment(scan_input.create_image(args.source_path))
        with TemporaryDirectory() as directory:
            benchmark_first_save(scan_input.name, result, Path(directory), args.runs)
            benchmark_writers(scan_input.name, result, Path(directory), args.runs)


if __name__ == "__main__":
    main()
