"""Measure the wall time and peak memory of each command, on small and large inputs."""

import argparse
from dataclasses import replace

import numpy as np
from inputs import (
    AXIAL_CINE,
    SCANS,
    SHORT_VOLUME_SERIES,
    SMALL_CINE,
    add_scan_argument,
    add_work_arguments,
    open_work_directory,
    prepare_file,
)
from processes import CLI_COMMAND, call_in_subprocess, measure_cli, measure_process

from support.dicom import write_source_series
from UpperAirwaySegLib import read_scan, segment

SERIES = (SMALL_CINE, AXIAL_CINE, SHORT_VOLUME_SERIES)
#: The second result is of the scan rolled by this many voxels along k and j, so its labels differ.
SECOND_VISIT_SHIFT_VOXELS = (1, 2)


def write_derived_inputs(path, directory):
    """Write the scan ``path`` as DICOM, and two results on its grid, into ``directory``."""
    scan = read_scan(path)
    staging_directory = directory.with_suffix(".partial")
    staging_directory.mkdir()
    write_source_series(staging_directory / "dicom", scan)
    shifted = replace(scan, voxels=np.roll(scan.voxels, SECOND_VISIT_SHIFT_VOXELS, (0, 1)))
    segment(scan).save(staging_directory / "first")
    segment(shifted).save(staging_directory / "second")
    staging_directory.rename(directory)


def prepare_scan_commands(path):
    """Return the arguments of each command for the static scan ``path``, by title."""
    directory = path.with_name(path.name.partition(".")[0])
    if not directory.exists():
        call_in_subprocess(write_derived_inputs, path, directory)
    results = [directory / "first", directory / "second"]
    return {
        "segment": ["segment", path],
        "segment --pdf": ["segment", path, "--pdf"],
        "segment --dicom": ["segment", directory / "dicom", "--dicom"],
        "compare": ["compare", *results],
        "evaluate": ["evaluate", *results, "--scans", path],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    add_work_arguments(parser)
    parser.add_argument("--runs", type=int, default=5, help="runs of each command")
    parser.add_argument("--no-series", action="store_true", help="time only the static scans")
    args = parser.parse_args()
    with open_work_directory(args.work) as directory:
        commands = {}
        for scan_input in SCANS:
            path = prepare_file(scan_input, directory, args.source_path)
            for title, arguments in prepare_scan_commands(path).items():
                commands[f"{scan_input.name}, {title}"] = arguments
        for series_input in () if args.no_series else SERIES:
            commands[series_input.name] = ["segment", prepare_file(series_input, directory, None)]
        if args.prepare:
            return
        print(f"--help: {measure_process([*CLI_COMMAND, '--help'], args.runs).wall_s:.2f} s")
        for title, arguments in commands.items():
            usage = measure_cli(arguments, args.runs)
            times = f"{usage.wall_s:.2f} s, CPU {usage.cpu_s:.2f} s"
            print(f"{title}: {times}, peak {usage.peak_gb:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
