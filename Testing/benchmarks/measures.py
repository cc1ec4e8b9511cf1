"""Measure the CPU time of the static measures, and their errors on analytic shapes."""

import argparse
import statistics
import time
from collections import defaultdict

import numpy as np
import search_path  # noqa: F401
from inputs import SCANS

from support import tubes
from support.pharynx import TILTED_POSE, UPRIGHT_POSE, Pharynx, compute_expected_values
from UpperAirwaySegLib.core.levels import Levels
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.datasets.synthetic import (
    extract_standard_labels,
    read_atlas,
    synthesize_scan,
)
from UpperAirwaySegLib.io.label_resampling import resample_nearest
from UpperAirwaySegLib.pipeline.factory import create_pipeline

TIMED_RUN_COUNT = 5


def print_times():
    """Time measuring the synthetic head, and measuring it again after each level has moved."""
    atlas = extract_standard_labels(read_atlas())
    for scan_input in SCANS:
        grid = scan_input.create_grid(atlas.grid.corners_ras.mean(axis=0))
        scan = synthesize_scan(grid=grid)
        labels = resample_nearest(atlas.voxels, atlas.grid, grid)
        segmentation = Segmentation.from_labels(labels, grid)
        durations_s = defaultdict(list)
        for _ in range(TIMED_RUN_COUNT):
            pipeline = create_pipeline(scan)
            prediction = pipeline.load_labels(segmentation, Levels())
            start_s = time.process_time()
            pipeline.measure(prediction)
            durations_s["all measures"].append(time.process_time() - start_s)
            for level, structure in (
                ("palate_tip", "retroglossal_airway"),
                ("hard_palate", "retropalatal_airway"),
            ):
                top_mm = segmentation.get_points_ras(segmentation.masks[structure])[:, 2].max()
                start_s = time.process_time()
                pipeline.measure(pipeline.load_labels(segmentation, Levels(**{level: top_mm - 4})))
                durations_s[f"{level} moved"].append(time.process_time() - start_s)
        texts = [f"{name} {statistics.median(values):.3f}" for name, values in durations_s.items()]
        print(f"{scan_input.name}, median CPU time (s):", ", ".join(texts))


def print_pharynx_errors():
    """Print each measure's error on the analytic pharynx, in millimetres or else in percent."""
    pharynges = [
        Pharynx(spacing_mm=spacing_mm, pose=pose)
        for spacing_mm in (tubes.THIN_SLICE_SPACING_MM, tubes.THICK_SLICE_SPACING_MM)
        for pose in (UPRIGHT_POSE, TILTED_POSE)
    ]
    results = [pharynx.measure_labels(*pharynx.rasterize()) for pharynx in pharynges]
    values_by_key = [{row.key: row.value for row in result.get_rows()} for result in results]
    print("Errors with thin slices (upright, tilted) and with thick slices (upright, tilted)")
    for key, expected in compute_expected_values(pharynges[0]).items():
        scale, unit = (1, "mm") if key.endswith("_mm") else (100 / expected, "%")
        errors = [f"{(values[key] - expected) * scale:+5.1f}" for values in values_by_key]
        print(f"  {key:40}", *errors, unit)


def compute_errors_percent(tube, spacing_mm, shift_voxels):
    """Return the errors of the volume, the length and the minimum area of one rasterization."""
    measurements = tubes.measure_labels(*tube.rasterize(spacing_mm, shift_voxels))
    return 100 * tubes.compute_relative_errors(tube, measurements["airway"])


def print_tube_errors(shift_count):
    """Print the range of each tube's errors over ``shift_count`` random sub-voxel shifts."""
    print(f"Error range (%) over {shift_count} shifts: volume, length, minimum area")
    shifts_voxels = np.random.default_rng(0).random((shift_count, 3))
    for spacing_mm in (tubes.THIN_SLICE_SPACING_MM, tubes.THICK_SLICE_SPACING_MM):
        print(" x ".join(map(str, spacing_mm)), "mm")
        for name, tube in tubes.TUBES.items():
            errors = [compute_errors_percent(tube, spacing_mm, shift) for shift in shifts_voxels]
            ranges = [
                f"{column.min():+6.1f} {column.max():+5.1f} " for column in np.transpose(errors)
            ]
            print(f"  {name:20}", *ranges)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shifts", type=int, default=10, help="sub-voxel shifts of each tube")
    args = parser.parse_args()
    print_times()
    print_pharynx_errors()
    print_tube_errors(args.shifts)


if __name__ == "__main__":
    main()
