"""Measure the throughput and the memory of the ``batch`` command on a directory of scans."""

import argparse
import csv
import math
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import SimpleITK as sitk
from processes import CLI_COMMAND

SAMPLE_INTERVAL_S = 0.02
#: The median memory is taken over this many consecutive cases.
MEDIAN_CASE_COUNT = 5


def read_voxel_count(path):
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return math.prod(reader.GetSize())


def write_case_table(table_path, scan_paths):
    """List the two largest scans first, so that a later memory peak indicates a leak."""
    largest_paths = sorted(scan_paths, key=read_voxel_count)[-2:]
    rows = [[path] for path in dict.fromkeys(largest_paths + scan_paths)]
    with table_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["scan"], *rows])


def get_resident_memory_gb(process):
    """Return the resident memory of ``process`` and all its descendants."""
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            total_bytes += member.memory_info().rss
    return total_bytes / 1e9


def monitor_batch(command, log_path):
    """Run ``command``. Return its wall time, and memory samples in GB by case number, from 1."""
    samples_gb = defaultdict(list)
    start_s = time.perf_counter()
    with log_path.open("w") as log_file:
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=log_file)
        while process.poll() is None:
            # The batch logs one line for each case that it finishes.
            case_number = log_path.read_bytes().count(b"\n") + 1
            samples_gb[case_number].append(get_resident_memory_gb(process))
            time.sleep(SAMPLE_INTERVAL_S)
    return time.perf_counter() - start_s, samples_gb


def count_done_cases(output_directory):
    with (output_directory / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return sum(row["status"] == "done" for row in csv.DictReader(file))


def print_memory(samples_gb, case_count):
    """Print the peak memory up to ``case_count`` cases, and the median during the last few."""
    samples_by_case = [samples_gb[number] for number in range(1, case_count + 1)]
    peak_gb = max(sample for samples in samples_by_case for sample in samples)
    median_gb = statistics.median(
        sample for samples in samples_by_case[-MEDIAN_CASE_COUNT:] for sample in samples
    )
    print(
        f"After {case_count} cases: peak {peak_gb:.2f} GB, "
        f"median {median_gb:.2f} GB during the last {MEDIAN_CASE_COUNT}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan_directory", type=Path, help="static scans as NIfTI files")
    parser.add_argument("--max-cases", type=int, help="use at most this many scans")
    parser.add_argument(
        "--memory-at",
        type=int,
        nargs="+",
        default=[10, 100],
        metavar="COUNT",
        help="report the memory after these numbers of cases",
    )
    parser.add_argument("--workers", help="as for batch")
    args = parser.parse_args()
    scan_paths = sorted(args.scan_directory.resolve().glob("*.nii*"))[: args.max_cases]
    with TemporaryDirectory() as directory:
        table_path = Path(directory, "cases.csv")
        output_directory = Path(directory, "output")
        log_path = Path(directory, "stderr.log")
        write_case_table(table_path, scan_paths)
        command = [*CLI_COMMAND, "batch", table_path, "-o", output_directory]
        options = ["--workers", args.workers] if args.workers else []
        wall_s, samples_gb = monitor_batch([*command, *options], log_path)
        done_count = count_done_cases(output_directory)
        print(
            f"{done_count} of {len(scan_paths)} cases done in {wall_s:.1f} s: "
            f"{60 * done_count / wall_s:.1f} cases per minute"
        )
        for case_count in args.memory_at:
            if case_count <= len(scan_paths):
                print_memory(samples_gb, case_count)
        resume_s, _ = monitor_batch(command, log_path)
        print(f"Resuming the finished batch: {resume_s:.1f} s")


if __name__ == "__main__":
    main()
