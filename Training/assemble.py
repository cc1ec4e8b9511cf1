"""Join our labels with a folder of the public scans, as a table of cases for the trainer."""

import argparse
import csv
import json
from pathlib import Path

import mr_like
import numpy as np
import SimpleITK as sitk
import torch
from fit_labels import LABELS
from planes import OUTLINES
from scipy import ndimage

from UpperAirwaySegLib.anatomy import STRUCTURES
from UpperAirwaySegLib.inference.intensity import FlatImage
from UpperAirwaySegLib.inference.region import Landmarks
from UpperAirwaySegLib.inference.sampling import grid_points_ras
from UpperAirwaySegLib.io.images import to_image
from UpperAirwaySegLib.io.scans import read_volume
from UpperAirwaySegLib.scan import Array, Grid
from UpperAirwaySegLib.training.filters import blurred

SOURCES = Path(__file__).parent / "sources.csv"
#: IXI is one protocol and most of the scans, so each other scan is drawn this much more often.
RARE_WEIGHT = 3.0
CT_WEIGHT = 0.8
#: How each CT is made MR-like: voxel size in mm, loss of thin walls, and mucosal swelling in mm.
CT_LOOKS = ((0.9, 0.0, 0.0), (1.1, 0.6, 0.0), (1.0, 1.0, 1.5), (1.4, 0.8, 1.0), (2.0, 1.0, 0.0))
#: This far in front of the pharynx, what is darker than the first share of tissue is nasal air, and
#: what is brighter than the second is not.
CHOANAE_DEPTH_MM, AIR_BRIGHTNESS, WALL_BRIGHTNESS = 14, 0.45, 0.65
#: Their own artefacts would be taught as clean, so these scans do not train the artefact network.
METAL = [f"ixi{number}-t1" for number in (126, 174, 260, 451, 484, 565, 577, 599)]
BLURRED = [f"ixi{number}-t1" for number in (216, 226, 335, 614, 635)]
#: A landmark out of view is placed at the usual step from its neighbour in this chain.
CHAIN = ("superior", "hard_palate", "palate_tip", "epiglottis_base", "inferior")


def marked_landmarks(name: str) -> Array:
    """Shape (5, 3), in the chain's order, with NaN where out of view."""
    marks = json.loads((OUTLINES / "train" / f"{name}.json").read_bytes())["landmarks_ras"]
    return np.array([marks.get(key) or [np.nan] * 3 for key in CHAIN], float)


def completed(marks: Array, steps_mm: Array) -> Landmarks:
    points = marks.copy()
    half_apart_mm = 31.0 if np.isnan(points[0, 0]) else abs(points[0, 0] - points[1, 0])
    for n in range(1, len(CHAIN)):
        if np.isnan(points[n, 0]):
            points[n] = points[n - 1] + steps_mm[n - 1]
    for n in reversed(range(len(CHAIN) - 1)):
        if np.isnan(points[n, 0]):
            points[n] = points[n + 1] - steps_mm[n]
    eyes, palate, tip, base, cords = points
    return {
        "right_globe": np.array([palate[0] + half_apart_mm, *eyes[1:]]),
        "left_globe": np.array([palate[0] - half_apart_mm, *eyes[1:]]),
        "hard_palate": palate,
        "palate_tip": tip,
        "epiglottis_base": base,
        "cords": cords,
    }


class Table:
    """The rows so far, and the folder that their files go to."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.rows: list[dict[str, object]] = []

    def image(self, name: str, voxels: Array, grid: Grid) -> str:
        sitk.WriteImage(to_image(voxels, grid), self.folder / f"{name}.nii.gz")
        return f"{name}.nii.gz"

    def landmarks(self, name: str, points: Landmarks) -> str:
        text = json.dumps({key: point.round(1).tolist() for key, point in points.items()})
        (self.folder / f"{name}.json").write_text(text, encoding="utf-8")
        return f"{name}.json"

    def write(self) -> None:
        with (self.folder / "cases.csv").open("w", newline="", encoding="utf-8") as file:
            columns = ("scan", "labels", "landmarks", "unlabelled", "roles", "weight")
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(self.rows)


def add_mri(table: Table, path: Path, name: str, landmarks: Landmarks) -> None:
    row = {
        "scan": path.resolve(),
        "labels": (LABELS / path.name).resolve(),
        "landmarks": table.landmarks(name, landmarks),
    }
    weight = 1.0 if name.startswith("ixi") else RARE_WEIGHT
    roles = "locator tissues lower_lumen" + ("" if name in METAL + BLURRED else " artefacts")
    table.rows.append({**row, "roles": roles, "weight": weight})

    labels = read_volume(LABELS / path.name)
    from_palate_mm = grid_points_ras(labels.grid).numpy() - landmarks["hard_palate"]
    right_mm, front_mm, height_mm = np.moveaxis(from_palate_mm, -1, 0)
    if name in METAL:
        # The voids dent the labels of the mouth, which would teach the networks to do the same.
        mouth = (front_mm > 0).view(np.uint8)
        table.rows[-1]["unlabelled"] = table.image(f"{name}.mouth", mouth, labels.grid)

    # Our MRI labels do not resolve the nasal passages. Those are left to the CTs, except next to
    # the pharynx, where they are wide enough to be told by their darkness.
    pharynx = labels.voxels == STRUCTURES["airway"].value
    rear_mm = min(front_mm[pharynx & (height_mm > 3)].max(initial=-12) - 5, -3)
    nose = (np.abs(right_mm) < 19) & (front_mm > rear_mm) & (height_mm > -3 - 0.2 * front_mm)
    nose &= height_mm < landmarks["right_globe"][2] - landmarks["hard_palate"][2]
    nose &= labels.voxels <= STRUCTURES["nasal_cavity"].value
    roof_mm = height_mm[pharynx & (front_mm > rear_mm - 5)].max(initial=-np.inf)
    choanae = nose & (np.abs(right_mm) < 13) & (height_mm > 3) & (height_mm < roof_mm - 2)
    brightness = FlatImage(read_volume(path)).on(labels.grid, 1.0).numpy()
    dark = choanae & (brightness >= 0) & (brightness < AIR_BRIGHTNESS)
    air = ndimage.binary_dilation(pharynx, iterations=CHOANAE_DEPTH_MM, mask=dark) & dark
    near = blurred(torch.from_numpy(pharynx).float(), (4.0,) * 3).numpy() > 0.03
    unread = nose & ~air & (~near | (choanae & (brightness < WALL_BRIGHTNESS)))
    values = np.where(nose, air * STRUCTURES["nasal_cavity"].value, labels.voxels).astype(np.uint8)
    files = {
        "labels": table.image(f"{name}.labels", values, labels.grid),
        "unlabelled": table.image(f"{name}.unlabelled", unread.view(np.uint8), labels.grid),
    }
    table.rows.append({**row, **files, "roles": "upper_lumen", "weight": 0.6 * weight})


def add_ct(table: Table, path: Path, name: str, steps_mm: Array) -> None:
    ct, published = read_volume(path), read_volume(path.with_name(f"{name}.labels.nii.gz"))
    marks = np.full((len(CHAIN), 3), np.nan)
    marks[1] = mr_like.hard_palate_ras(published)
    unread = mr_like.unlabelled_pharynx(ct, published).astype(np.uint8)
    row = {
        "landmarks": table.landmarks(name, completed(marks, steps_mm)),
        "unlabelled": table.image(f"{name}.unlabelled", unread, ct.grid),
        "roles": "upper_lumen",
        "weight": CT_WEIGHT,
    }
    random = np.random.default_rng(list(name.encode()))
    for spacing_mm, wall_loss, swelling_mm in CT_LOOKS:
        swollen, labels = mr_like.congested(ct, published, swelling_mm)
        scan, look = mr_like.mr_like(swollen, spacing_mm, random, wall_loss), f"{name}-{spacing_mm}"
        values = mr_like.standard_labels(labels.voxels)
        files = {
            "scan": table.image(look, scan.voxels, scan.grid),
            "labels": table.image(f"{look}.labels", values, ct.grid),
        }
        table.rows.append(row | files)


def read_sources(use: str) -> dict[str, str]:
    """The files of sources.csv that have this use, by scan name."""
    rows = csv.DictReader(SOURCES.read_text(encoding="utf-8").splitlines())
    return {Path(r["file"]).name.split(".")[0]: r["file"] for r in rows if r["use"] == use}


def _all_marks() -> dict[str, Array]:
    labelled = [name for name in read_sources("train") if (LABELS / f"{name}.nii.gz").exists()]
    return {name: marked_landmarks(name) for name in labelled}


def usual_steps_mm() -> Array:
    return np.asarray(np.nanmedian(np.diff([*_all_marks().values()], axis=1), axis=0) * (0, 1, 1))


def labelled_mri() -> dict[str, Landmarks]:
    steps_mm = usual_steps_mm()
    return {name: completed(marks, steps_mm) for name, marks in _all_marks().items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="folder with the files that sources.csv lists")
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()

    table, mri = Table(args.output), labelled_mri()
    steps_mm = usual_steps_mm()
    for name, file in read_sources("train").items():
        if file.startswith("nasal-ct"):
            add_ct(table, args.scans / file, name, steps_mm)
        elif name in mri:
            add_mri(table, args.scans / file, name, mri[name])
    table.write()


if __name__ == "__main__":
    main()
