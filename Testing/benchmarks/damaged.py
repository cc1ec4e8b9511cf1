"""Run the CLI on truncated and bit-flipped files. Each must give a result or a rejection.

Each file is processed in a forked child with memory and time limits. Linux only.
"""

import argparse
import json
import os
import resource
import shutil
import signal
import sys
import traceback
from collections import Counter
from dataclasses import dataclass
from enum import StrEnum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

# An OpenMP thread pool deadlocks after a fork.
os.environ["OMP_NUM_THREADS"] = "1"

import nibabel
import numpy as np
import search_path  # noqa: F401
import SimpleITK as sitk

from support import dicom, dicom_labels
from support.cli import run_cli
from support.series import make_series
from UpperAirwaySegLib import Scan, measure
from UpperAirwaySegLib.cli import EXIT_FAILURE, EXIT_INPUT_REJECTED
from UpperAirwaySegLib.core.anatomy import STRUCTURES
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.segmentation import Segmentation
from UpperAirwaySegLib.datasets.synthetic import (
    extract_standard_labels,
    read_atlas,
    synthesize_scan,
)
from UpperAirwaySegLib.export.result_directory import MEASUREMENTS_FILE, SEGMENTATION_FILE
from UpperAirwaySegLib.io.label_resampling import resample_nearest
from UpperAirwaySegLib.io.sitk_images import to_sitk_image

MAX_ADDITIONAL_MEMORY_BYTES = 2 << 30
MAX_CPU_TIME_S = 60
MAX_WALL_TIME_S = 600
NIBABEL_CLASS_BY_FILE_NAME = {
    "nifti2.nii": nibabel.Nifti2Image,
    "pair.hdr": nibabel.Nifti1Pair,
    "3d.mgh": nibabel.MGHImage,
    "3d.mgz": nibabel.MGHImage,
}
#: The header of a binary file: NIfTI-2's, which is the longest.
BINARY_HEADER_BYTES = 540
#: By the first bytes of a file, what ends its text header.
TEXT_HEADER_ENDS = {b"NRRD": b"\n\n", b"Obje": b"LOCAL"}
ZIP_SIGNATURE = b"PK\x03\x04"
ZIP_CENTRAL_DIRECTORY_SIGNATURE = b"PK\x01\x02"
#: Corruption is concentrated in the header, where it has the largest effect.
HEADER_PROBABILITY = 0.8
TRUNCATION_PROBABILITY = 0.2
#: A result has changed if a volume or an area differs by more than this fraction.
RELATIVE_TOLERANCE = 0.02
MAX_PRINTED_STDERR_LINES = 6


class Outcome(StrEnum):
    """The CLI's response to a corrupt file. Only ``FAILED`` is a fault."""

    UNCHANGED = "unchanged"
    CHANGED = "changed"
    REJECTED = "rejected"
    FAILED = "failed"


@dataclass(frozen=True)
class Target:
    """A file or DICOM directory to corrupt, and the CLI ``arguments`` that read it."""

    name: str
    path: Path
    arguments: tuple[str | Path, ...]


def write_hex_nrrd(path, raw_path):
    """Write the raw NRRD file at ``raw_path`` to ``path`` in the hex encoding."""
    header, _, voxels = raw_path.read_bytes().partition(b"\n\n")
    header = header.replace(b"encoding: raw", b"encoding: hex")
    path.write_bytes(header + b"\n\n" + voxels.hex("\n", 35).encode())
    return path


def write_targets(directory, use_networks):
    """Write one intact input of each format into ``directory``, and return their targets."""
    atlas = read_atlas()
    grid = atlas.grid.downsample(np.array([3, 3, 3]))
    scan = synthesize_scan(atlas, grid)
    labels = resample_nearest(extract_standard_labels(atlas).voxels, atlas.grid, grid)
    measure(scan, Segmentation.from_labels(labels, grid)).save(directory / "labels")
    segmentation_path = directory / "labels" / SEGMENTATION_FILE

    def write_image(image, file_name):
        sitk.WriteImage(image, directory / file_name, useCompression="gz" in file_name)
        return directory / file_name

    def create_image_target(name, path):
        arguments = ("segment", path) if use_networks else ("measure", path, segmentation_path)
        return Target(name, path, arguments)

    targets = [
        create_image_target(name, write_image(to_sitk_image(scan.voxels, grid), name))
        for name in ("3d.nii", "3d.nii.gz", "3d.nrrd", "3d-gzip.nrrd", "3d.mha", "3d-gzip.mha")
    ]
    for name, image_class in NIBABEL_CLASS_BY_FILE_NAME.items():
        image_class(scan.voxels.T, grid.ijk_to_ras).to_filename(directory / name)
        targets.append(create_image_target(name, directory / name))
    hex_path = write_hex_nrrd(directory / "3d-hex.nrrd", directory / "3d.nrrd")
    targets.append(create_image_target(hex_path.name, hex_path))

    seg_structures = ("tongue", "soft_palate")
    masks = [labels == STRUCTURES[name].value for name in seg_structures]
    seg_path = dicom_labels.write_segmentation(
        directory / "seg.dcm", scan, dicom_labels.split_into_frames(*masks), seg_structures
    )
    label_path = write_image(to_sitk_image(labels, grid), "labels.nii")
    for path in (segmentation_path, label_path, seg_path):
        arguments = ("measure", directory / "3d.nii", path, "--label-map", "standard")
        targets.append(Target(path.name, path, arguments))

    slices = dicom.make_slices(Scan(scan.voxels.astype(np.uint16), grid.ijk_to_ras))
    classic_directory = dicom.write_classic_series(directory / "classic", slices)
    enhanced_directory = dicom.write_enhanced_series(directory / "enhanced", slices)
    targets.append(create_image_target("classic DICOM", classic_directory))
    targets.append(create_image_target("enhanced DICOM", enhanced_directory))
    zipped_directory = dicom.write_classic_series(directory / "zipped", slices)
    archive_path = dicom.write_archive(directory / "dicom.zip", zipped_directory)
    targets.append(create_image_target("zipped DICOM", archive_path))

    if use_networks:
        cine = make_series(Mode.SAGITTAL_CINE, (0, 1, 0), pixel_count=64, pixel_mm=2.8)
        frames = [to_sitk_image(frame, cine.grid) for frame in cine.frames]
        image = sitk.JoinSeries(frames, 0, float(cine.times_s[1]))
        for name in ("4d.nii", "4d.nrrd"):
            targets.append(create_image_target(name, write_image(image, name)))
    return targets


def import_lazy_modules(use_networks):
    """Import the slow modules once, before the fork, instead of in each child."""
    names = ["io.dicom.reader", "io.dicom.labels"]
    if use_networks:
        names += ["baselines.registry", "inference.static_predictor", "inference.dynamic_predictor"]
    for name in names:
        import_module(f"UpperAirwaySegLib.{name}")


def corrupt_bytes(data, rng):
    """Return ``data`` truncated, or with one to three bits flipped."""
    if data[128:132] == b"DICM":
        return dicom.corrupt_dicom_bytes(data, rng)
    header = range(min(BINARY_HEADER_BYTES, len(data)))
    if header_end := TEXT_HEADER_ENDS.get(data[:4]):
        header = range(data.index(header_end))
    elif data.startswith(ZIP_SIGNATURE):
        header = range(data.index(ZIP_CENTRAL_DIRECTORY_SIGNATURE), len(data))
    is_in_header = rng.random() < HEADER_PROBABILITY
    first_offset = rng.choice(header) if is_in_header else rng.integers(len(data))
    if rng.random() < TRUNCATION_PROBABILITY:
        return data[:first_offset]
    corrupt_data = bytearray(data)
    for offset in (first_offset, *rng.choice(header, rng.integers(3))):
        corrupt_data[offset] ^= 1 << rng.integers(8)
    return bytes(corrupt_data)


def limit_resources():
    """Limit the memory, the CPU time and the wall time of this process."""
    used_bytes = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MAX_ADDITIONAL_MEMORY_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_TIME_S,) * 2)
    signal.alarm(MAX_WALL_TIME_S)


def run_forked_cli(arguments, output_directory):
    """Return the CLI's exit status, which is negative after a signal, and its stderr lines."""
    log_path = output_directory.with_suffix(".log")
    sys.stdout.flush()
    child_pid = os.fork()
    if child_pid == 0:
        exit_status = EXIT_FAILURE
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
            limit_resources()
            exit_status = run_cli(*arguments, "-o", output_directory)
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stderr.flush()
            os._exit(exit_status)
    _, wait_status = os.waitpid(child_pid, 0)
    stderr_lines = log_path.read_text(errors="replace").splitlines()
    return os.waitstatus_to_exitcode(wait_status), stderr_lines


def read_measured_values(output_directory):
    """Return the volume of each structure of a static result, or the area in each frame."""
    measurements = json.loads((output_directory / MEASUREMENTS_FILE).read_bytes())
    volumes_ml = [entry["volume_ml"] for entry in measurements.get("structures", {}).values()]
    areas_mm2 = [frame["area_mm2"] for frame in measurements.get("frames", [])]
    return np.array(volumes_ml + areas_mm2, float)


def measure_intact_target(target, output_directory):
    """Return the values of ``read_measured_values`` for ``target`` before any corruption."""
    exit_status, stderr_lines = run_forked_cli(target.arguments, output_directory)
    if exit_status != 0 or stderr_lines:
        raise RuntimeError(f"Intact {target.name} gave exit status {exit_status}: {stderr_lines}")
    values = read_measured_values(output_directory)
    shutil.rmtree(output_directory)
    return values


def classify_outcome(exit_status, stderr_lines, output_directory, expected_values):
    if exit_status == 0 and not stderr_lines:
        values = read_measured_values(output_directory)
        is_unchanged = values.shape == expected_values.shape and np.allclose(
            values, expected_values, RELATIVE_TOLERANCE, equal_nan=True
        )
        return Outcome.UNCHANGED if is_unchanged else Outcome.CHANGED
    has_one_message = len(stderr_lines) == 1
    if exit_status == EXIT_INPUT_REJECTED and has_one_message and not output_directory.exists():
        return Outcome.REJECTED
    return Outcome.FAILED


def run_trial(index, target, expected_values, output_directory, *, seed, keep_directory):
    """Corrupt one file of ``target``, run the CLI, restore the file, and return the outcome."""
    rng = np.random.default_rng([seed, index])
    path = rng.choice(sorted(target.path.iterdir())) if target.path.is_dir() else target.path
    intact_data = path.read_bytes()
    path.write_bytes(corrupt_bytes(intact_data, rng))
    exit_status, stderr_lines = run_forked_cli(target.arguments, output_directory)
    outcome = classify_outcome(exit_status, stderr_lines, output_directory, expected_values)
    if outcome in (Outcome.CHANGED, Outcome.FAILED):
        heading = f"{index} {target.name}: {outcome}, exit status {exit_status}"
        print(heading, *stderr_lines[-MAX_PRINTED_STDERR_LINES:], sep="\n    ")
        if keep_directory:
            keep_directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, keep_directory / f"{index}-{path.name}")
    path.write_bytes(intact_data)
    shutil.rmtree(output_directory, ignore_errors=True)
    return outcome


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="the number of corrupt files")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-networks", action="store_true", help="only measure static scans")
    parser.add_argument(
        "--keep", type=Path, metavar="DIRECTORY", help="save the files that fail or change a result"
    )
    args = parser.parse_args()
    use_networks = not args.no_networks
    import_lazy_modules(use_networks)

    with TemporaryDirectory() as directory:
        output_directory = Path(directory, "output")
        targets = write_targets(Path(directory), use_networks)
        targets = targets[: args.count]
        expected_values = {
            target: measure_intact_target(target, output_directory) for target in targets
        }
        counts_by_target = {target: Counter() for target in targets}
        for index in range(args.count):
            target = targets[index % len(targets)]
            outcome = run_trial(
                index,
                target,
                expected_values[target],
                output_directory,
                seed=args.seed,
                keep_directory=args.keep,
            )
            counts_by_target[target][outcome] += 1

    for target, counts in counts_by_target.items():
        print(f"{target.name}:", ", ".join(f"{counts[outcome]} {outcome}" for outcome in Outcome))
    has_failures = any(counts[Outcome.FAILED] for counts in counts_by_target.values())
    return EXIT_FAILURE if has_failures else 0


if __name__ == "__main__":
    sys.exit(main())
