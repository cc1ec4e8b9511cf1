"""Time each stage of ``segment`` on the CPU, and the lower bound that its workload sets."""

import argparse
import statistics
import sys
import time
import timeit
import zlib
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch
from inputs import (
    LARGE_SCAN,
    SAGITTAL_CINE,
    SHORT_VOLUME_SERIES,
    add_scan_argument,
    add_work_arguments,
    open_work_directory,
    prepare_file,
)
from processes import measure_process
from stage_times import NETWORKS, measure_stages_s
from torch.utils.flop_counter import FlopCounterMode

from UpperAirwaySegLib import Levels, read_scan, segment
from UpperAirwaySegLib.core.enums import Device
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.inference.device import get_native_precision, use_precision
from UpperAirwaySegLib.pipeline.factory import create_pipeline

#: What ``segment`` does before its networks run, apart from reading the scan.
STARTUP_SCRIPT = """
from UpperAirwaySegLib import startup
startup.configure_process()
startup.preload_torch()
import UpperAirwaySegLib.pipeline.api, UpperAirwaySegLib.inference.static_predictor
"""
LOWER_BOUND_RUN_COUNT = 5
#: Its time is that of the prediction without the forward passes.
RESAMPLING = "Resampling and post-processing"


def measure_min_time_s(function):
    return min(timeit.repeat(function, number=1, repeat=LOWER_BOUND_RUN_COUNT))


def measure_script_time_s(script, run_count):
    """Return the median time to start Python and run ``script``, without shutdown."""
    command = [sys.executable, "-c", f"{script}\nimport os; os._exit(0)"]
    return measure_process(command, run_count).wall_s


@torch.no_grad()
def measure_peak_flops_per_s():
    """Return the throughput of a convolution with enough channels to saturate the CPU."""
    layer = torch.nn.Conv2d(128, 128, 3, padding=1).to(memory_format=torch.channels_last)
    images = torch.rand(8, 128, 64, 64).contiguous(memory_format=torch.channels_last)
    flop_count = 2 * layer.weight[0].numel() * images.numel()
    with use_precision(Device.CPU, get_native_precision(Device.CPU)):
        return flop_count / measure_min_time_s(lambda: layer(images))


def measure_stage_times(path):
    """Segment ``path``. Return the seconds that each stage took, and the label image."""
    durations_s = {}

    def time_stage(stage, function):
        start_s = time.perf_counter()
        value = function()
        durations_s[stage] = time.perf_counter() - start_s
        return value

    image = time_stage("Reading", lambda: read_scan(path))
    pipeline = create_pipeline(image, inference_options=InferenceOptions(device=Device.CPU))
    prediction, inference_s = measure_stages_s(lambda: pipeline.predict(Levels()))
    durations_s[NETWORKS] = inference_s.pop(NETWORKS)
    durations_s[RESAMPLING] = inference_s.total()
    result = time_stage("Measuring", lambda: pipeline.measure(prediction))
    with TemporaryDirectory() as directory:
        time_stage("Writing", lambda: result.save(directory))
    return durations_s, result.labels


def measure_lower_bounds_s(path, labels, peak_flops_per_s):
    """Return the time of the unavoidable work in each stage, for ``path`` and its labels."""
    compressed_data = path.read_bytes()
    labels = np.ascontiguousarray(labels)
    voxels = np.ones(labels.shape, np.int16)
    with (
        # The counter knows only the unfused convolutions.
        mock.patch.object(torch.backends.mkldnn, "is_available", return_value=False),
        FlopCounterMode(display=False) as flop_counter,
    ):
        segment(read_scan(path), device="cpu")
    gzip_wbits = 16 + zlib.MAX_WBITS
    return {
        "Reading": measure_min_time_s(lambda: zlib.decompress(compressed_data, gzip_wbits)),
        NETWORKS: flop_counter.get_total_flops() / peak_flops_per_s,
        RESAMPLING: measure_min_time_s(lambda: voxels.astype(np.float32)),
        "Measuring": measure_min_time_s(labels.sum),
        "Writing": measure_min_time_s(lambda: zlib.compress(labels, 1)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_scan_argument(parser)
    parser.add_argument("--runs", type=int, default=3, help="runs of each input")
    parser.add_argument("--series", action="store_true", help="also time a cine and 3D+time")
    add_work_arguments(parser)
    args = parser.parse_args()
    benchmark_inputs = [LARGE_SCAN]
    if args.series:
        benchmark_inputs += [SAGITTAL_CINE, SHORT_VOLUME_SERIES]

    with open_work_directory(args.work) as directory:
        paths = {
            benchmark_input.name: prepare_file(benchmark_input, directory, args.source_path)
            for benchmark_input in benchmark_inputs
        }
        if args.prepare:
            return
        peak_flops_per_s = measure_peak_flops_per_s()
        print(f"Convolutions: {peak_flops_per_s / 1e9:.0f} GFLOP/s")
        startup_s = measure_script_time_s(STARTUP_SCRIPT, args.runs)
        torch_s = measure_script_time_s("import torch", args.runs)
        print(f"Start-up: {startup_s:.2f} s; a plain import of torch alone: {torch_s:.2f} s")
        for name, path in paths.items():
            runs = [measure_stage_times(path) for _ in range(args.runs)]
            _, labels = runs[0]
            print(name)
            for stage, bound_s in measure_lower_bounds_s(path, labels, peak_flops_per_s).items():
                median_s = statistics.median(durations_s[stage] for durations_s, _ in runs)
                print(f"  {stage}: {median_s:.2f} s, lower bound {bound_s:.2f} s")


if __name__ == "__main__":
    main()
