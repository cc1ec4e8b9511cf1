"""Time inference on a GPU, without file access, and compare its labels with float32 on the CPU."""

import argparse
import cProfile
import pstats
import statistics
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import torch
from inputs import LONG_VOLUME_SERIES, SAGITTAL_CINE, SCANS, add_scan_argument
from stage_times import measure_stages_s

from UpperAirwaySegLib import Levels
from UpperAirwaySegLib.core.enums import Device, Mode
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.core.segmentation import merge_masks
from UpperAirwaySegLib.inference import device as device_module
from UpperAirwaySegLib.pipeline.factory import create_pipeline

COMPARED_FRAME_COUNT = 24
PROFILED_FUNCTION_COUNT = 40


def compute_mask_dice(first, second):
    """Return the Dice of two cropped masks, either of which may be None. Two empty ones give 1."""
    union = merge_masks([first, second])
    if union is None:
        return 1.0
    total_count = sum(int(mask.voxels.sum()) for mask in (first, second) if mask)
    return 2 - 2 * int(union.voxels.sum()) / total_count


def create_device_pipeline(image, mode, device):
    return create_pipeline(image, mode, inference_options=InferenceOptions(device=device))


def predict_on_device(pipeline):
    """Return the prediction of ``pipeline``. Raise ``RuntimeError`` if it fell back to the CPU."""
    prediction = pipeline.predict(Levels())
    if fallback_reason := prediction.provenance.inference.device_fallback:
        raise RuntimeError(f"Inference fell back to the CPU: {fallback_reason}")
    return prediction


def predict_reference(image, mode):
    """Return the prediction of ``image`` in float32 on the CPU."""
    with mock.patch.object(device_module, "get_native_precision", return_value=torch.float32):
        return create_device_pipeline(image, mode, Device.CPU).predict(Levels())


def time_predictions(name, pipeline, run_count):
    """Print the time of a warm-up run and the median of ``run_count`` more. Return the last."""
    durations_s = []
    for _ in range(1 + run_count):
        start_s = time.perf_counter()
        prediction = predict_on_device(pipeline)
        durations_s.append(time.perf_counter() - start_s)
    median_s = statistics.median(durations_s[1:])
    print(f"{name}: first run {durations_s[0]:.2f} s, then a median {median_s:.3f} s", flush=True)
    return prediction


def print_stages(pipeline, show_functions):
    """Print the time of each stage and, if ``show_functions``, of the slowest functions."""
    is_cuda = pipeline.inference_options.device == Device.CUDA
    synchronize = torch.cuda.synchronize if is_cuda else lambda: None
    _, durations_s = measure_stages_s(lambda: predict_on_device(pipeline), synchronize)
    for stage, duration_s in durations_s.most_common():
        print(f"  {stage}: {1000 * duration_s:.0f} ms")
    if show_functions:
        with cProfile.Profile() as profile:
            predict_on_device(pipeline)
        table = pstats.Stats(profile).sort_stats("cumulative")
        rows = [
            (table.stats[key][3], *key) for key in table.fcn_list if "UpperAirwaySegLib" in key[0]
        ]
        for duration_s, path, _, name in rows[:PROFILED_FUNCTION_COUNT]:
            print(f"    {1000 * duration_s:.0f} ms {Path(path).stem}.{name}")


def benchmark_scan(name, scan, device, run_count, show_functions):
    pipeline = create_device_pipeline(scan, Mode.STATIC, device)
    masks = time_predictions(name, pipeline, run_count).segmentation.masks
    print_stages(pipeline, show_functions)
    reference_masks = predict_reference(scan, Mode.STATIC).segmentation.masks
    min_dice, structure = min(
        (compute_mask_dice(masks.get(structure), reference_masks.get(structure)), structure)
        for structure in masks | reference_masks
    )
    print(f"  minimum Dice {min_dice:.4f} ({structure})", flush=True)


def benchmark_series(name, series, mode, device, show_functions):
    pipeline = create_device_pipeline(series, mode, device)
    time_predictions(name, pipeline, run_count=1)
    print_stages(pipeline, show_functions)
    excerpt = replace(series, frames=series.frames[:COMPARED_FRAME_COUNT], times_s=None)
    masks = predict_on_device(create_device_pipeline(excerpt, mode, device)).masks
    min_dice = min(map(compute_mask_dice, masks, predict_reference(excerpt, mode).masks))
    print(f"  minimum Dice {min_dice:.4f} among {len(excerpt)} frames", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    parser.add_argument("--device", type=Device, choices=list(Device), default=Device.CUDA)
    parser.add_argument("--runs", type=int, default=10, help="timed runs of each static scan")
    parser.add_argument("--frames", type=int, help="override the frame count of each series")
    parser.add_argument("--functions", action="store_true", help="list the slowest functions")
    args = parser.parse_args()
    for scan_input in SCANS:
        scan = scan_input.create_image(args.source_path)
        benchmark_scan(scan_input.name, scan, args.device, args.runs, args.functions)
    for series_input in (SAGITTAL_CINE, LONG_VOLUME_SERIES):
        if args.frames:
            name = f"{series_input.mode}, {args.frames} frames"
            series_input = replace(series_input, name=name, frame_count=args.frames)
        series = series_input.create_image()
        benchmark_series(series_input.name, series, series_input.mode, args.device, args.functions)


if __name__ == "__main__":
    main()
