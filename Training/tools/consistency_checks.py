"""The agreement between results for one anatomy: rescanned, in two contrasts, or in thick slices.

Throughout, ``model_directory`` holds models that replace the shipped ones, or is None.
"""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from UpperAirwaySegLib.core.anatomy import IGNORE_LABEL, PHARYNX_LUMEN, STRUCTURES
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.io.sitk_images import to_sitk_image

from .metrics import compute_dice
from .perturbations import read_normalized_case, thicken_slices
from .pipelines import measure_scan, predict_scan
from .sources import OutlineSet, SourceSplit, SourceType, find_outlined_sources
from .static_scoring import MAX_FINE_SPACING_MM
from .tables import print_score_table, print_table

#: Two scans of one subject, by split: a T1 and a T2, and a rescan.
PAIRED_SCAN_NAMES = {
    SourceSplit.VALIDATION: ("sct-errsm21-t1", "sct-errsm21-t2"),
    SourceSplit.TEST: ("xa30-t1-5", "xa30-t1-6"),
}
COMPARED_TISSUES = ("tongue", "soft_palate", "mandible", "fat_pads", "epiglottis")
COARSE_SPACING_MM = 2.0
SIMULATED_CONTRASTS = ("dark muscle, bright fat", "suppressed fat")
THICK_SLICE_MM = 3


def print_consistency_results(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    """Run each comparison on the scans of ``split`` in ``scans_directory``, and print it."""
    _print_volume_differences(scans_directory, split, model_directory)
    _print_contrast_agreement(scans_directory, split, model_directory)
    _print_tongue_fat_changes(scans_directory, split, model_directory)


def _read_static_scan(scans_directory: Path, name: str) -> Scan:
    return read_volume(scans_directory / SourceType.STATIC / f"{name}.nii.gz")


def _segment_pharynx(scan: Scan, model_directory: Path | None) -> Array:
    labels = predict_scan(scan, model_directory).segmentation.to_labels()
    return np.isin(labels, [STRUCTURES[name].value for name in PHARYNX_LUMEN])


def _measure_uncut_volumes_ml(scan: Scan, model_directory: Path | None) -> dict[str, float]:
    """Return the volumes of the ``COMPARED_TISSUES`` that lie wholly within ``scan``."""
    labels = predict_scan(scan, model_directory).segmentation.to_labels()
    counts = np.bincount(labels.ravel(), minlength=IGNORE_LABEL)
    interior_counts = np.bincount(labels[1:-1, 1:-1, 1:-1].ravel(), minlength=IGNORE_LABEL)
    values = {name: STRUCTURES[name].value for name in COMPARED_TISSUES}
    return {
        name: counts[value] * scan.grid.voxel_volume_ml
        for name, value in values.items()
        if 0 < counts[value] == interior_counts[value]
    }


def _coarsen_scan(scan: Scan) -> Scan:
    factors = np.maximum(np.round(COARSE_SPACING_MM / scan.grid.spacing_mm), 1).astype(int)
    image = to_sitk_image(scan.voxels.astype(np.float32), scan.grid)
    voxels = sitk.GetArrayFromImage(sitk.BinShrink(image, factors.tolist()))
    return Scan(voxels, scan.grid.downsample(factors).ijk_to_ras)


def _print_volume_differences(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    """Compare the real pair of ``split``, and each high-resolution scan with a coarse copy."""
    names = PAIRED_SCAN_NAMES[split]
    pairs = {" and ".join(names): [_read_static_scan(scans_directory, name) for name in names]}
    for source in find_outlined_sources(split, OutlineSet.HELD_OUT):
        scan = read_volume(source.get_scan_path(scans_directory))
        if scan.grid.spacing_mm.max() <= MAX_FINE_SPACING_MM:
            pairs[f"{source.name} at {COARSE_SPACING_MM:g} mm"] = [scan, _coarsen_scan(scan)]
    differences = {}
    for title, scans in pairs.items():
        first_ml, second_ml = (_measure_uncut_volumes_ml(scan, model_directory) for scan in scans)
        differences[title] = {
            name: 200 * abs(first_ml[name] - second_ml[name]) / (first_ml[name] + second_ml[name])
            for name in first_ml.keys() & second_ml.keys()
        }
    print_score_table("Difference in volume (%)", differences)


def _print_contrast_agreement(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    simulated_dice = []
    for source in find_outlined_sources(split, OutlineSet.HELD_OUT):
        case = read_normalized_case(
            source.get_scan_path(scans_directory), source.get_outline_path(OutlineSet.HELD_OUT)
        )
        scans = [case.perturb(name).scan for name in SIMULATED_CONTRASTS]
        masks = [_segment_pharynx(scan, model_directory) for scan in scans]
        simulated_dice.append(compute_dice(*masks))
    rows = [
        ["Simulated, mean", np.mean(simulated_dice)],
        ["Simulated, minimum", min(simulated_dice)],
    ]
    print_table("Two contrasts", ["Pair", "Airway Dice"], rows)


def _measure_tongue_fat_v2(scan: Scan, model_directory: Path | None) -> float | None:
    tongue_fat = measure_scan(scan, model_directory).measurements["tongue_fat"]
    return None if tongue_fat is None else tongue_fat["v2"]


def _print_tongue_fat_changes(
    scans_directory: Path, split: SourceSplit, model_directory: Path | None
) -> None:
    sources = [
        *find_outlined_sources(split, OutlineSet.HELD_OUT),
        *find_outlined_sources(SourceSplit.TRAIN, OutlineSet.FINE),
    ]
    rows: list[list[object]] = []
    changes = []
    for source in sources:
        scan = read_volume(source.get_scan_path(scans_directory)).to_ras_order()
        thick_scan = thicken_slices(scan, np.zeros(3), thickness_mm=THICK_SLICE_MM).scan
        original_v2 = _measure_tongue_fat_v2(scan, model_directory)
        thick_v2 = _measure_tongue_fat_v2(thick_scan, model_directory)
        if original_v2 is not None and thick_v2 is not None:
            changes.append(abs(original_v2 - thick_v2))
            rows.append([source.name, original_v2, thick_v2, changes[-1]])
    rows.append(["mean", None, None, np.mean(changes)])
    rows.append(["maximum", None, None, max(changes)])
    header = ["Scan", "Original", f"{THICK_SLICE_MM} mm slices", "Absolute change"]
    print_table("Tongue fat V2", header, rows)
