"""Time UpperAirwaySeg, nnU-Net v2 and the baseline networks as processes, on the same inputs."""

import argparse
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk
from inputs import (
    LARGE_SCAN,
    LONG_VOLUME_SERIES,
    SAGITTAL_CINE,
    ScanInput,
    SeriesInput,
    add_scan_argument,
    add_work_arguments,
    open_work_directory,
    prepare_file,
)
from processes import ResourceUsage, call_in_subprocess, measure_cli, measure_process

from UpperAirwaySegLib.core.anatomy import STATIC_STRUCTURES

BENCHMARK_DIRECTORY = Path(__file__).parent
BATCH_SCAN_COUNT = 50
#: nnU-Net's fastest settings: one fold, no mirroring, no tile overlap and no worker processes.
NNUNET_OPTIONS = (
    "-d 1 -f 0 --disable_tta -step_size 1 -device cpu -npp 0 -nps 0 --disable_progress_bar"
)
AVX2_ENVIRONMENT = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


@dataclass(frozen=True, kw_only=True)
class Job:
    """A workload that each method processes.

    Attributes
    ----------
    file_count
        The number of 3D files that it amounts to for nnU-Net.
    timed_file_count
        nnU-Net is timed on no file and on this many, and extrapolated to ``file_count``.
    """

    name: str
    benchmark_input: ScanInput | SeriesInput
    structure_count: int = 1
    file_count: int = 1
    timed_file_count: int = 1


STATIC_JOB = Job(
    name=LARGE_SCAN.name, benchmark_input=LARGE_SCAN, structure_count=len(STATIC_STRUCTURES)
)
CINE_JOB = Job(name=SAGITTAL_CINE.name, benchmark_input=SAGITTAL_CINE)
VOLUME_SERIES_JOB = Job(
    name=LONG_VOLUME_SERIES.name,
    benchmark_input=LONG_VOLUME_SERIES,
    file_count=LONG_VOLUME_SERIES.frame_count,
    timed_file_count=5,
)
BATCH_JOB = Job(
    name=f"batch of {BATCH_SCAN_COUNT} at {LARGE_SCAN.name}",
    benchmark_input=LARGE_SCAN,
    structure_count=len(STATIC_STRUCTURES),
    file_count=BATCH_SCAN_COUNT,
)
JOBS = {"static": STATIC_JOB, "cine": CINE_JOB, "volumes": VOLUME_SERIES_JOB, "batch": BATCH_JOB}


def convert_to_3d(path, output_path):
    """Write the 3D file that nnU-Net needs: a scan, a cine's stacked frames, or one volume."""
    image = sitk.ReadImage(path)
    if image.GetDimension() == 4:
        frames = sitk.GetArrayFromImage(image)
        spacing_mm = image.GetSpacing()[:3]
        is_cine = frames.shape[1] == 1
        image = sitk.GetImageFromArray(frames[:, 0] if is_cine else frames[0])
        image.SetSpacing(spacing_mm)
    sitk.WriteImage(image, output_path)


class NnUnet:
    """Plans and times nnU-Net in the virtual ``environment``, with its files in ``directory``."""

    def __init__(self, environment, directory):
        self._bin_directory = environment.absolute() / "bin"
        self._directory = directory
        self._usages = {}

    def prepare_model(self, job, path):
        """Plan the networks for the image ``path``, unless that has been done."""
        directory = self._select_directory(path)
        if (directory / "input").exists():
            return
        staging_directory = directory / "partial"
        staging_directory.mkdir(parents=True, exist_ok=True)
        first_path = staging_directory / "0_0000.nii.gz"
        call_in_subprocess(convert_to_3d, path, first_path)
        command = [self._bin_directory / "python", BENCHMARK_DIRECTORY / "nnunet_model.py"]
        command += [first_path, str(job.structure_count), directory / "raw", directory / "results"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for index in range(1, job.timed_file_count):
            shutil.copy(first_path, staging_directory / f"{index}_0000.nii.gz")
        staging_directory.rename(directory / "input")

    def measure_job(self, job, path, configuration):
        """Return the resource usage for the whole ``job``, whose image is ``path``."""
        if (path, configuration) not in self._usages:
            self._usages[path, configuration] = self._measure_files(path, configuration, "input")
        usage = self._usages[path, configuration]
        if job.file_count == job.timed_file_count:
            return usage
        startup = self._measure_files(path, configuration, "empty")
        scale = job.file_count / job.timed_file_count
        return ResourceUsage(
            wall_s=startup.wall_s + scale * (usage.wall_s - startup.wall_s),
            cpu_s=startup.cpu_s + scale * (usage.cpu_s - startup.cpu_s),
            peak_gb=usage.peak_gb,
        )

    def _measure_files(self, path, configuration, directory_name):
        input_directory = self._select_directory(path) / directory_name
        input_directory.mkdir(exist_ok=True)
        command = [self._bin_directory / "nnUNetv2_predict", *NNUNET_OPTIONS.split()]
        with TemporaryDirectory() as output_directory:
            command += ["-c", configuration, "-i", input_directory, "-o", output_directory]
            return measure_process(command)

    def _select_directory(self, path):
        """Return the directory for the image ``path``, and point nnU-Net's variables at it."""
        directory = self._directory / path.name.partition(".")[0]
        for name in ("raw", "preprocessed", "results"):
            os.environ[f"nnUNet_{name}"] = str(directory / name)
        return directory


def measure_baselines(path, directory):
    """Return the resource usage of each baseline method on the scan ``path``."""
    command = [sys.executable, BENCHMARK_DIRECTORY / "baseline_networks.py"]
    return {
        method: measure_process([*command, method, path, directory / "baseline.nii.gz"])
        for method in ("xie", "bommineni")
    }


def measure_upper_airway_seg(job, path, run_count, batch_scan_count):
    """Return the resource usage of the CLI for ``job``, whose image is in ``path``.

    A batch is timed on ``batch_scan_count`` scans, and scaled up with its start-up time.
    """
    if job is not BATCH_JOB:
        return measure_cli(["segment", path], 1 if job is VOLUME_SERIES_JOB else run_count)
    with TemporaryDirectory() as scan_directory:
        for index in range(batch_scan_count):
            shutil.copy(path, Path(scan_directory, f"{index}.nii.gz"))
        usage = measure_cli(["batch", scan_directory])
    scale = job.file_count / batch_scan_count
    return replace(usage, wall_s=scale * usage.wall_s, cpu_s=scale * usage.cpu_s)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="a virtual environment with nnunetv2")
    add_scan_argument(parser)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=JOBS, help="the jobs to run")
    parser.add_argument(
        "--networks", nargs="*", default=("2d", "3d_fullres"), help="nnU-Net's configurations"
    )
    parser.add_argument("--avx2", action="store_true", help="disable AVX-512 and bfloat16")
    parser.add_argument("--baselines", action="store_true", help="also time the baseline networks")
    parser.add_argument("--runs", type=int, default=5, help="runs of the scan and of the cine")
    parser.add_argument(
        "--batch-scans", type=int, default=BATCH_SCAN_COUNT, help="how many of its scans to time"
    )
    add_work_arguments(parser)
    return parser.parse_args()


def main():
    args = parse_arguments()
    if args.avx2:
        os.environ.update(AVX2_ENVIRONMENT)
    with open_work_directory(args.work) as directory:
        nnunet = NnUnet(args.environment, directory / "nnunet")
        for job in map(JOBS.get, args.only):
            path = prepare_file(job.benchmark_input, directory, args.source_path)
            nnunet.prepare_model(job, path)
            if args.prepare:
                continue
            own_usage = measure_upper_airway_seg(job, path, args.runs, args.batch_scans)
            usages = {"UpperAirwaySeg": own_usage}
            usages |= {name: nnunet.measure_job(job, path, name) for name in args.networks}
            if job is STATIC_JOB and args.baselines:
                usages |= measure_baselines(path, directory)
            print(job.name)
            for method, usage in usages.items():
                ratio = usage.wall_s / own_usage.wall_s
                figures = f"{usage.wall_s:8.2f} s{usage.peak_gb:6.2f} GB{ratio:6.1f}x"
                print(f"  {method:15}{figures}", flush=True)


if __name__ == "__main__":
    main()
