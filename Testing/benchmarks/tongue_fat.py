"""Tongue fat on phantoms of known fraction, on a rescan, and on public scans of every contrast.

Usage: python Testing/benchmarks/tongue_fat.py DATA_DIRECTORY [--cache DIRECTORY]

DATA_DIRECTORY holds the scans in ``static/`` and ``tongue/``. Their names state the contrast.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage

sys.path.append(str(Path(__file__).resolve().parents[1]))

from support.fat_phantoms import (
    FatPhantom,
    add_rician_noise,
    add_shading,
    measure_fat,
    thicken_slices,
)
from support.phantoms import LABEL_VALUES
from UpperAirwaySegLib import read_scan, segment
from UpperAirwaySegLib.core.anatomy import LUMEN
from UpperAirwaySegLib.core.flags import Flag

#: The phantoms' seeds start here, above those on which the estimator was chosen.
FIRST_SEED = 1000
RESCAN_NAMES = ("xa30-t1-5", "xa30-t1-6")
PERTURBED_NAMES = (
    *("bisweb-t1", "slicer-mrhead-t1", "uqtongue-001-t1", "uqtongue-078-t1", "uqtongue-096-t1"),
    *("ixi128-t1", "ixi217-t1", "ixi327-t1", "ixi519-t1"),
)
#: Besides the first two, one in this many of the IXI heads is used.
IXI_STRIDE = 4


def print_phantom_errors():
    print("Phantoms: error of estimated_fraction")
    settings = list(product((0.05, 0.2, 0.35), (3, 4, 5), (2.2, 3.0)))
    for has_anatomy, muscle_fat_fraction in product((False, True), (0, 0.1)):
        errors = []
        for seed, (fat_fraction, thickness_mm, fat_to_muscle) in enumerate(settings, FIRST_SEED):
            phantom = FatPhantom(
                fat_fraction=fat_fraction,
                muscle_fat_fraction=muscle_fat_fraction,
                fat_to_muscle=fat_to_muscle,
                thickness_mm=thickness_mm,
                has_anatomy=has_anatomy,
                seed=seed,
            )
            errors.append(measure_fat(*phantom.render()).estimated_fraction - fat_fraction)
        print(
            f"  {has_anatomy=}, {muscle_fat_fraction=}: {min(errors):+.3f} to {max(errors):+.3f},",
            f"{np.sum(np.abs(errors) <= 0.02)} of {len(errors)} within 0.02",
        )


def find_scans(data_directory):
    """Return the paths of the scans by name."""
    paths = sorted([*data_directory.glob("static/*.nii.gz"), *data_directory.glob("tongue/*.gz")])
    paths = [path for path in paths if ".labels" not in path.name]
    ixi_paths = [
        path for path in paths if path.name.startswith("ixi") and "native" not in path.name
    ]
    omitted_paths = set(ixi_paths[2:]) - set(ixi_paths[2::IXI_STRIDE])
    return {path.name.removesuffix(".nii.gz"): path for path in paths if path not in omitted_paths}


def load_case(path, cache_directory):
    """Return a scan and its predicted label image, which ``cache_directory`` keeps if given."""
    scan = read_scan(path)
    if cache_directory is None:
        return scan, segment(scan).labels
    cache_path = cache_directory / path.name.replace(".nii.gz", ".npz")
    if not cache_path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez_compressed(cache_path, labels=segment(scan).labels)
    return scan, np.load(cache_path)["labels"]


def create_perturbed_copies(scan, labels):
    """Yield the description, the scan and the labels of each copy."""
    rng = np.random.default_rng(0)
    scan = replace(scan, voxels=scan.voxels.astype(float))
    is_pad = labels == LABEL_VALUES["fat_pads"]
    muscle = np.median(scan.voxels[labels == LABEL_VALUES["other_tongue"]])

    def replace_pads(mask):
        return np.where(mask, LABEL_VALUES["fat_pads"], labels * ~is_pad)

    def replace_voxels(voxels):
        return replace(scan, voxels=voxels)

    yield "20% shading", add_shading(scan, rng), labels
    yield "5% noise", add_rician_noise(scan, rng, 0.05 * muscle), labels
    for thickness_mm in (3, 5, 8):
        copy = thicken_slices(scan, labels, thickness_mm, scan.grid.ras_axes[2])
        yield f"{thickness_mm} mm slices", *copy
    yield "pads dilated", scan, replace_pads(ndimage.binary_dilation(is_pad))
    yield "pads eroded", scan, replace_pads(ndimage.binary_erosion(is_pad))
    yield "pads shifted", scan, replace_pads(np.roll(is_pad, 1, axis=2))
    yield "all labels shifted", scan, np.roll(labels, 1, axis=rng.integers(3))
    yield "offset, then padded", replace_voxels(np.pad(scan.voxels + 500, 9)), np.pad(labels, 9)
    yield "z-scored", replace_voxels((scan.voxels - scan.voxels.mean()) / scan.voxels.std()), labels
    clipped = np.minimum(scan.voxels, np.percentile(scan.voxels, 99.5))
    yield "clipped at 99.5%", replace_voxels(clipped / clipped.max()), labels
    is_lumen = np.isin(labels, [LABEL_VALUES[name] for name in LUMEN])
    window_shape = (6 / scan.grid.spacing_mm[::-1] // 2 * 2 + 1).astype(int)
    is_mucosa = ndimage.maximum_filter(is_lumen, window_shape) & ~is_lumen
    yield "mucosa doubled", replace_voxels(scan.voxels * (1 + is_mucosa)), labels


def print_changes(changes_by_description):
    print("Perturbed copies: measured; median and largest change of V2, and of estimated_fraction")
    for description, changes in changes_by_description.items():
        measured = np.abs([change for change in changes if change])
        line = f"  {description:22}{len(measured)} of {len(changes)}"
        if len(measured):
            medians, maxima = np.median(measured, axis=0), measured.max(axis=0)
            line += f"  {medians[0]:6.1%} {maxima[0]:6.1%}  {medians[1]:6.3f} {maxima[1]:6.3f}"
        print(line)


def compute_change(before, after):
    """Return the relative change of V2 and the change of the fraction, or None for a flag."""
    if isinstance(after, Flag):
        return None
    return after.v2 / before.v2 - 1, after.estimated_fraction - before.estimated_fraction


def print_scan_results(data_directory, cache_directory):
    results = {}
    changes_by_description = {}
    for name, path in find_scans(data_directory).items():
        scan, labels = load_case(path, cache_directory)
        results[name] = fat = measure_fat(scan, labels)
        if isinstance(fat, Flag):
            print(f"{name:27}{fat.message.partition('. ')[0]}")
            continue
        print(f"{name:27}", *(f"{value!s:8}" for value in fat.to_dict().values()), flush=True)
        if name in PERTURBED_NAMES:
            for description, *copy in create_perturbed_copies(scan, labels):
                change = compute_change(fat, measure_fat(*copy))
                changes_by_description.setdefault(description, []).append(change)

    counts = Counter(
        ("-t2" not in name, not isinstance(fat, Flag)) for name, fat in results.items()
    )
    for is_t1, contrast in ((True, "T1"), (False, "T2 and T2*")):
        print(f"{contrast}: {counts[is_t1, True]} measured, {counts[is_t1, False]} not")
    v2_change, fraction_change = compute_change(*(results[name] for name in RESCAN_NAMES))
    print(f"Rescan: V2 {v2_change:+.1%}, estimated_fraction {fraction_change:+.4f}")
    print_changes(changes_by_description)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--cache", type=Path, help="keeps the segmentations for the next run")
    arguments = parser.parse_args()
    print_phantom_errors()
    print_scan_results(arguments.data_directory, arguments.cache)
