"""Print the review order of a cohort of real scans, of which the last two are damaged."""

import argparse
import csv
from pathlib import Path

import nibabel as nib
import numpy as np

from UpperAirwaySegLib.batch import run_batch

#: The fraction of the k-space lines that are acquired after a shift, and that shift.
MOVED_LINE_FRACTION = 0.4
MOVEMENT_MM = 10
#: The error of the voxel size in the header, which leaves the image itself intact.
VOXEL_SIZE_FACTOR = 1.25


def add_motion(image):
    """Return ``image`` as if the head had moved forwards during a part of the acquisition."""
    voxels = image.get_fdata(dtype=np.float32)
    moved = np.roll(voxels, round(MOVEMENT_MM / image.header.get_zooms()[1]), axis=1)
    is_moved = np.random.default_rng(0).random(voxels.shape[1]) < MOVED_LINE_FRACTION
    lines = np.where(is_moved[:, None], np.fft.fft(moved, axis=1), np.fft.fft(voxels, axis=1))
    return nib.Nifti1Image(np.abs(np.fft.ifft(lines, axis=1)), image.affine)


def scale_voxel_size(image):
    scaling = np.diag([VOXEL_SIZE_FACTOR] * 3 + [1])
    return nib.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine @ scaling)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+", help="about twelve NIfTI heads")
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    rows = [[path.name.partition(".")[0], path.resolve()] for path in args.scans]
    for row, damage in zip(rows[-2:], (add_motion, scale_voxel_size), strict=True):
        image = damage(nib.as_closest_canonical(nib.load(row[1])))
        row[:] = f"{row[0]}_{damage.__name__}", f"{damage.__name__}.nii"
        nib.save(image, args.output / row[1])
    table_path = args.output / "cases.csv"
    with table_path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["case", "scan"], *rows])
    cohort = run_batch(table_path, args.output / "results")
    for case in cohort.rank_cases():
        print(f"{case.score:.2f} {'check' if case.needs_check else '':5} {case.name} {case.reason}")


if __name__ == "__main__":
    main()
