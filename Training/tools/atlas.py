"""Making the atlas from which the demo's synthetic scan is rendered."""

from pathlib import Path

import numpy as np

from UpperAirwaySegLib.core.anatomy import STRUCTURES
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.datasets.synthetic import (
    FIRST_GRAY_VALUE,
    GRAY_LEVEL_STEP,
    MARROW_VALUE,
    TONGUE_FAT_VALUE,
)
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.io.writers import write_scan
from UpperAirwaySegLib.resources import RESOURCES_DIRECTORY

ATLAS_PATH = RESOURCES_DIRECTORY / "Atlas" / "atlas.nii.gz"
MAX_GRAY_LEVEL = 15
#: The template's label value for the air of the sinuses, the mouth and the trachea.
OTHER_AIR_VALUE = 20
#: The template ends at the top of the globes, so a uniform forehead of this height is appended.
FOREHEAD_MM = 14
# Intensities relative to muscle.
FOREHEAD_INTENSITY = 1.1
MIN_HEAD_INTENSITY = 0.25
MIN_MARROW_INTENSITY = 0.65


def write_atlas(template_path: Path, label_path: Path) -> None:
    """Replace the shipped atlas by that of the images at ``template_path`` and ``label_path``."""
    template = read_volume(template_path).to_ras_order()
    write_scan(create_atlas(template, read_volume(label_path).to_ras_order()), ATLAS_PATH)


def create_atlas(template: Scan, labels: Scan) -> Scan:
    """Combine a mean T1 head and its labels into one image.

    Parameters
    ----------
    template, labels
        Images on one 1 mm grid, in RAS voxel order.

    Returns
    -------
    The labels, with the quantized intensities of ``template`` wherever there is no label.
    """
    masks = {name: labels.voxels == structure.value for name, structure in STRUCTURES.items()}
    intensities = template.voxels / np.median(template.voxels[masks["other_tongue"]])
    gray_values = FIRST_GRAY_VALUE + np.round(intensities / GRAY_LEVEL_STEP).clip(0, MAX_GRAY_LEVEL)
    atlas = np.where(labels.voxels > 0, labels.voxels, gray_values).astype(np.uint8)
    atlas[labels.voxels == OTHER_AIR_VALUE] = FIRST_GRAY_VALUE
    atlas[masks["mandible"] & (intensities > MIN_MARROW_INTENSITY)] = MARROW_VALUE
    tongue_median = np.median(intensities[masks["tongue"]])
    atlas[masks["tongue"] & (intensities > tongue_median)] = TONGUE_FAT_VALUE

    # In the top slice, everything posterior to the skin of the face is head.
    is_head = np.maximum.accumulate((intensities[-1] > MIN_HEAD_INTENSITY)[::-1])[::-1]
    forehead_value = FIRST_GRAY_VALUE + round(FOREHEAD_INTENSITY / GRAY_LEVEL_STEP)
    forehead = np.where(is_head, forehead_value, FIRST_GRAY_VALUE).astype(np.uint8)
    atlas = np.concatenate([atlas, np.repeat(forehead[None], FOREHEAD_MM, axis=0)])
    return Scan(atlas, labels.ijk_to_ras)
