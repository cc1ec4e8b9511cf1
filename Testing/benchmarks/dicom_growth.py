"""Measure how reading DICOM, or resuming a batch of it, grows with its size. Linux only."""

import argparse
import multiprocessing
import time
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import search_path  # noqa: F401

from support.dicom import make_dicom_scan, make_slices, write_classic_series, write_enhanced_series
from UpperAirwaySegLib import Scan, read_scan
from UpperAirwaySegLib.batch import job, run_batch

# read_scan imports the DICOM reader on first use, which must not be part of the measurement.
from UpperAirwaySegLib.io.dicom import reader  # noqa: F401

SLICE_SHAPE = (128, 128)
TYPICAL_SLICE_COUNT = 200
TYPICAL_FRAME_COUNT = 300
FLAT_FILES_PER_CASE = 100
WRITERS = {"classic": write_classic_series, "enhanced": write_enhanced_series}


def read_memory_mb(field_name):
    """Return a memory field of this process's status, such as ``VmRSS``."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition(f"{field_name}:")[2].split()[0]) / 1024


def measure_reading(directory):
    """Return the CPU seconds and the additional peak megabytes of reading ``directory``."""
    initial_mb = read_memory_mb("VmRSS")
    start_s = time.process_time()
    read_scan(directory)
    return time.process_time() - start_s, read_memory_mb("VmHWM") - initial_mb


def make_stack_slices(slice_count):
    voxels = np.ones((slice_count, *SLICE_SHAPE), np.uint16)
    return make_slices(Scan(voxels, make_dicom_scan().ijk_to_ras))


def make_cine_slices(frame_count):
    ijk_to_ras = make_dicom_scan().ijk_to_ras
    slices = []
    for index in range(frame_count):
        frame = Scan(np.full((1, *SLICE_SHAPE), index, np.uint16), ijk_to_ras)
        slices += make_slices(frame, TemporalPositionIndex=index + 1)
    return slices


def write_placeholder_result(case_job):
    """Finish a case without reading it, which leaves the state that a resume has to check."""

    def write_files(directory):
        (directory / "labels.nii.gz").touch()
        (directory / "measurements.json").write_text("{}")

    case_job.case_directory.replace_results(case_job.case, write_files, is_edit=False)


def print_resume_times(file_counts):
    """Print the CPU time of resuming a finished batch of one directory of ``file_counts`` files."""
    voxels = np.ones((FLAT_FILES_PER_CASE, 4, 4), np.uint16)
    slices = make_slices(Scan(voxels, make_dicom_scan().ijk_to_ras))
    case_count = 0
    with TemporaryDirectory() as root:
        source, output_directory = Path(root, "flat"), Path(root, "output")
        source.mkdir()
        for file_count in sorted(file_counts):
            while case_count * FLAT_FILES_PER_CASE < file_count:
                write_classic_series(source, slices, PatientID=str(case_count))
                case_count += 1
            with patch.object(job, "_process_case", write_placeholder_result):
                run_batch(source, output_directory, workers=0)
            with patch.object(job, "_process_case") as process_case:
                start_s = time.process_time()
                run_batch(source, output_directory, workers=0)
                cpu_s = time.process_time() - start_s
            print(
                f"{file_count} files, {case_count} cases, {process_case.call_count} redone: "
                f"{cpu_s:.1f} s, {cpu_s / case_count:.3f} s per case",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scales", nargs="+", type=float, default=(1, 10), help="multiples of the typical size"
    )
    parser.add_argument(
        "--resume",
        nargs="+",
        type=int,
        metavar="FILE_COUNT",
        help="instead, resume a batch of one flat directory of this many tiny files",
    )
    args = parser.parse_args()
    if args.resume:
        print_resume_times(args.resume)
        return
    layouts = (
        ("slices", make_stack_slices, TYPICAL_SLICE_COUNT),
        ("frames", make_cine_slices, TYPICAL_FRAME_COUNT),
    )
    for format_name, layout, scale in product(WRITERS, layouts, args.scales):
        unit, make_layout_slices, typical_count = layout
        image_count = round(scale * typical_count)
        # A spawned process does not inherit the peak memory of writing the files.
        spawn_context = multiprocessing.get_context("spawn")
        with TemporaryDirectory() as directory, spawn_context.Pool(1) as pool:
            WRITERS[format_name](Path(directory), make_layout_slices(image_count))
            cpu_s, memory_mb = pool.apply(measure_reading, [directory])
        print(f"{format_name}, {image_count} {unit}: {cpu_s:.1f} s, {memory_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
