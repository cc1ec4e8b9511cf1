"""Measure the CPU time and peak memory of ``segment``, from a typical input to a very large one.

Each input has a size fraction, which interpolates geometrically from the typical size (0) to a
whole body, a head at 0.3 mm or a cine of 3,000 frames (1).
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import search_path  # noqa: F401
from inputs import SAGITTAL_CINE
from processes import CLI_COMMAND, call_in_subprocess, measure_process

from support.series import make_centered_grid, make_series, write_series
from UpperAirwaySegLib import Scan, Series
from UpperAirwaySegLib.datasets.synthetic import read_atlas, synthesize_scan
from UpperAirwaySegLib.io.writers import write_scan

#: The fields of view along R, A and S.
HEAD_SIZE_MM = (200, 240, 200)
BODY_SIZE_MM = (400, 300, 1800)
MIN_SPACING_MM = 0.3
MAX_FRAME_COUNT_FACTOR = 10
FRAME_TIME_S = 0.1
TRUNK_MARGIN_VOXELS = 20
TRUNK_INTENSITY_RANGE = (350, 450)


def synthesize_head(spacing_mm):
    atlas = read_atlas()
    size = np.round(np.divide(HEAD_SIZE_MM, spacing_mm)).astype(int)
    grid = make_centered_grid(atlas.grid.corners_ras.mean(axis=0), size, np.eye(3), spacing_mm)
    return synthesize_scan(atlas, grid)


def write_body_scan(path, size_fraction):
    """Write a head at 1 mm above a trunk of noise. Return the voxel count."""
    head = synthesize_head(spacing_mm=1.0)
    growth_factors = np.divide(BODY_SIZE_MM, HEAD_SIZE_MM) ** size_fraction
    added_r, added_a, added_s = np.round(HEAD_SIZE_MM * (growth_factors - 1)).astype(int)
    voxels = np.pad(head.voxels, ((added_s, 0), (added_a // 2,) * 2, (added_r // 2,) * 2))
    ijk_to_ras = head.ijk_to_ras.copy()
    ijk_to_ras[:3, 3] -= added_r // 2, added_a // 2, added_s
    interior = slice(TRUNK_MARGIN_VOXELS, -TRUNK_MARGIN_VOXELS)
    trunk = voxels[:added_s, interior, interior]
    trunk[:] = np.random.default_rng(0).integers(*TRUNK_INTENSITY_RANGE, trunk.shape, np.int16)
    write_scan(Scan(voxels, ijk_to_ras), path)
    return voxels.size


def write_high_resolution_scan(path, size_fraction):
    """Write a head at a spacing of 1 mm or less. Return the voxel count."""
    head = synthesize_head(spacing_mm=MIN_SPACING_MM**size_fraction)
    write_scan(head, path)
    return head.voxels.size


def write_long_cine(path, size_fraction):
    """Write a sagittal cine that repeats one breath. Return the voxel count."""
    breath = make_series(SAGITTAL_CINE.mode, (0, 0.4, 1, 0.4), **SAGITTAL_CINE.grid_options)
    indices = np.arange(round(SAGITTAL_CINE.frame_count * MAX_FRAME_COUNT_FACTOR**size_fraction))
    frames = breath.frames[indices % len(breath)]
    write_series(Series(frames, breath.ijk_to_ras, FRAME_TIME_S * indices), path)
    return frames.size


WRITERS = {
    "body": write_body_scan,
    "resolution": write_high_resolution_scan,
    "cine": write_long_cine,
}


def read_airway_size(output_directory):
    """Return the airway's volume or mean area as text, to show that the result is plausible."""
    with (output_directory / "measurements.csv").open(encoding="utf-8", newline="") as file:
        return next(
            f"{row['measure']} {row['value']}"
            for row in csv.DictReader(file)
            if row["measure"].startswith(("airway_volume", "area_mean"))
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inputs", nargs="+", choices=WRITERS, default=WRITERS)
    parser.add_argument(
        "--shares",
        dest="size_fractions",
        nargs="+",
        type=float,
        default=(0, 0.5, 1),
        metavar="FRACTION",
        help="the size fractions, from 0 to 1",
    )
    args = parser.parse_args()
    print("| Input | Million voxels | CPU seconds | Peak GB | Airway |\n|---|---|---|---|---|")
    for name in args.inputs:
        for size_fraction in args.size_fractions:
            with TemporaryDirectory() as directory:
                path, output_directory = Path(directory, "input.nii.gz"), Path(directory, "output")
                voxel_count = call_in_subprocess(WRITERS[name], path, size_fraction)
                usage = measure_process([*CLI_COMMAND, "segment", path, "-o", output_directory])
                airway_size = read_airway_size(output_directory)
            print(
                f"| {name} | {voxel_count / 1e6:.0f} | {usage.cpu_s:.1f} | {usage.peak_gb:.2f} "
                f"| {airway_size} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
