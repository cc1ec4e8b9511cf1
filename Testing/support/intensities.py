"""Unusual intensity distributions."""

import numpy as np


def insert_outliers(voxels, *values):
    """Return a copy of ``voxels`` with ``values`` in adjacent voxels near the middle."""
    voxels = voxels.copy()
    start = voxels.size // 2 + 40
    voxels.flat[start : start + len(values)] = values
    return voxels


def convert_to_ct(voxels):
    """Map the synthetic head to Hounsfield units, with a head's fractions of each tissue."""
    thresholds = np.percentile(voxels[voxels > 150], (0, 5, 15, 16, 80, 100))
    hounsfield = np.interp(voxels, thresholds, (-1000, -130, -60, 20, 70, 1800))
    is_bone = voxels > thresholds[4]
    hounsfield[is_bone] = np.linspace(100, 1800, is_bone.sum())
    return hounsfield.astype(np.int16)
