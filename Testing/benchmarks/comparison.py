"""Measure the CPU time of ``midline.png``, of ``load_result`` and of ``compare``."""

import argparse
import statistics
import time
import timeit
from pathlib import Path
from tempfile import TemporaryDirectory

import search_path  # noqa: F401
from inputs import SCANS, add_scan_argument

from UpperAirwaySegLib import compare, load_result, segment


def benchmark_steps(name, result, directory, run_count):
    """Print the median CPU time of each step, for ``result``."""
    saved = directory / "result"
    result.save(saved)
    steps = {
        "midline.png": lambda: result.get_midline_image().write(directory / "midline.png"),
        "load_result": lambda: load_result(saved),
        "compare and save": lambda: compare(saved, saved).save(directory / "change"),
    }
    for title, step in steps.items():
        durations_s = timeit.repeat(step, timer=time.process_time, repeat=run_count, number=1)
        print(f"{name}, {title}: median CPU time {statistics.median(durations_s):.3f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    parser.add_argument("--runs", type=int, default=5, help="runs of each step")
    args = parser.parse_args()
    for scan_input in SCANS:
        result = segment(scan_input.create_image(args.source_path))
        with TemporaryDirectory() as directory:
            benchmark_steps(scan_input.name, result, Path(directory), args.runs)


if __name__ == "__main__":
    main()
