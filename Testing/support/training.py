"""Small training cases, and the files of training runs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from support.phantoms import LABEL_VALUES, make_affine
from UpperAirwaySegLib.core.anatomy import Landmark
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.inference.roi import SliceRoi
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.training import comparison, run_report
from UpperAirwaySegLib.training.baselines import BASELINE_RECIPES
from UpperAirwaySegLib.training.data.prepared import PreparedCase

NYUL_SCALE = tuple(range(0, 1001, 100))
#: The landmarks of ``make_tube_phantom``.
PHANTOM_LANDMARKS_RAS = {
    Landmark.RIGHT_GLOBE: (30, 40, 70),
    Landmark.LEFT_GLOBE: (-30, 40, 70),
    Landmark.HARD_PALATE: (0, 10, 30),
    Landmark.PALATE_TIP: (0, -10, 0),
    Landmark.EPIGLOTTIS_BASE: (0, -10, -30),
    Landmark.VOCAL_FOLDS: (0, -10, -50),
}


def make_patch_phantom():
    """Return the positions, image and labels of a 1 mm patch with a lumen of 7 mm radius."""
    indices_ijk = np.moveaxis(np.indices((12, 40, 40))[::-1], 0, -1)
    points_mm = torch.from_numpy(indices_ijk - (20, 20, 6)).float()
    is_air = points_mm[..., :2].norm(dim=-1) < 7
    return points_mm, 1 - is_air.float(), (is_air * LABEL_VALUES["airway"]).byte()


def make_tube_phantom(seed=0):
    """Return a noisy scan and its labels: a dark, curved airway behind a bright tongue."""
    rng = np.random.default_rng(seed)
    affine = make_affine((4, 4, 5), origin_ras=(-62, -62, -57.5))
    k, j, i = np.indices((24, 32, 32))
    phase = rng.uniform(0, 2 * np.pi)
    labels = np.zeros(k.shape, np.uint8)
    labels[np.hypot(i - 16 - 3 * np.cos(k / 3 + phase), j - 23) < 4] = LABEL_VALUES["tongue"]
    labels[np.hypot(i - 16 - 4 * np.sin(k / 3 + phase), j - 12) < 3] = LABEL_VALUES["airway"]
    voxels = np.select(
        [labels == LABEL_VALUES["airway"], labels == LABEL_VALUES["tongue"]], [20, 300], 150
    )
    voxels = np.abs(voxels + rng.normal(0, 8, k.shape)).astype(np.float32)
    return Scan(voxels, affine), Scan(labels, affine)


def make_prepared_phantom(seed=0):
    scan, labels = make_tube_phantom(seed)
    landmarks = {name: np.array(point, float) for name, point in PHANTOM_LANDMARKS_RAS.items()}
    image = Scan(scan.voxels / 150, scan.ijk_to_ras)
    return PreparedCase(image=image, labels=labels, landmarks=landmarks)


def write_phantom_cases(directory, case_count=1, **columns):
    """Write tube phantoms and return their table, in which all rows have the cells ``columns``."""
    columns["mode"] = "static"  # the slices are so alike that they could be the frames of a cine
    (directory / "landmarks.json").write_text(json.dumps(PHANTOM_LANDMARKS_RAS))
    lines = [",".join(["scan", "labels", "landmarks", *columns])]
    for seed in range(case_count):
        file_names = [f"scan{seed}.nii.gz", f"labels{seed}.nii.gz"]
        for image, file_name in zip(make_tube_phantom(seed), file_names, strict=True):
            write_scan(image, directory / file_name)
        lines.append(",".join([*file_names, "landmarks.json", *columns.values()]))
    (directory / "cases.csv").write_text("\n".join(lines))
    return directory / "cases.csv"


def make_box_case(rows, columns, slice_count=3):
    """Return a case of 100 x 200 slices, whose airway spans the ranges ``rows`` and ``columns``."""
    labels = np.zeros((slice_count, 100, 200), np.uint8)
    labels[:, slice(*rows), slice(*columns)] = LABEL_VALUES["airway"]
    image = Scan(np.float32(labels == 0), np.eye(4))
    return PreparedCase(image=image, labels=Scan(labels, np.eye(4)), landmarks={})


def make_xie_config(intensity_scale=NYUL_SCALE, **roi_options):
    config = BASELINE_RECIPES[NetworkRole.XIE_LOWER].config
    roi = SliceRoi(intensity_scale=intensity_scale, **roi_options)
    return replace(config, spacing_mm=1.0, roi=roi)


def shrink_baseline_networks(monkeypatch, channel_count=4):
    for role, recipe in BASELINE_RECIPES.items():
        architecture = replace(recipe.config.architecture, channel_counts=[channel_count] * 5)
        config = replace(recipe.config, architecture=architecture)
        monkeypatch.setitem(BASELINE_RECIPES, role, replace(recipe, config=config))


def skip_comparison(monkeypatch):
    """Make ``train`` score no case and plot no curve, which saves time and accepts any model."""
    monkeypatch.setattr(comparison, "_select_scored_cases", lambda *arguments: [])
    monkeypatch.setattr(run_report, "_plot_learning_curves", lambda *arguments: None)


def read_provenance(model_directory):
    return json.loads(Path(model_directory, "model.json").read_text())["provenance"]
