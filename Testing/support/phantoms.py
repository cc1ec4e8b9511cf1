"""Small static inputs with known answers."""

from itertools import permutations, product

import numpy as np
from hypothesis import strategies
from scipy.spatial.transform import Rotation

from UpperAirwaySegLib.core.anatomy import LUMEN, STRUCTURES
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.segmentation import Segmentation

#: All 48 (axes, flips) arguments of ``Scan.reorder``.
VOXEL_ORDERS = list(product(permutations(range(3)), product((False, True), repeat=3)))
LABEL_VALUES = {name: structure.value for name, structure in STRUCTURES.items()}


def make_affine(spacing_mm=(1, 1, 1), rotation_deg=(0, 0, 0), origin_ras=(0, 0, 0)):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", rotation_deg, degrees=True).as_matrix() * spacing_mm
    affine[:3, 3] = origin_ras
    return affine


def make_triple_strategy(low, high):
    return strategies.tuples(*[strategies.floats(low, high)] * 3)


AFFINE_STRATEGY = strategies.builds(
    make_affine,
    make_triple_strategy(0.4, 4),
    make_triple_strategy(-25, 25),
    make_triple_strategy(-200, 200),
)


def make_block_phantom(ijk_to_ras=None, fat_fraction=0.25):
    """Return a scan and its label image, made of cuboids.

    Air is 0, muscle 100 and fat 300. ``fat_fraction`` of the tongue's voxels are fat.
    """
    labels = np.zeros((40, 44, 48), np.uint8)
    labels[14:34, 18:38, 14:34] = LABEL_VALUES["tongue"]
    labels[4:14, 14:40, 10:38] = LABEL_VALUES["other_tongue"]
    labels[12:34, 4:14, 10:18] = labels[12:34, 4:14, 30:38] = LABEL_VALUES["retropalatal_walls"]
    labels[20:32, 4:12, 2:8] = labels[20:32, 4:12, 40:46] = LABEL_VALUES["fat_pads"]
    labels[2:10, 6:11, 19:29] = LABEL_VALUES["laryngeal_airway"]
    labels[10:20, 6:11, 19:29] = LABEL_VALUES["retroglossal_airway"]
    labels[20:30, 6:11, 19:29] = LABEL_VALUES["retropalatal_airway"]
    labels[30:38, 6:11, 19:29] = LABEL_VALUES["nasopharynx"]
    voxels = np.where(np.isin(labels, [LABEL_VALUES[name] for name in LUMEN]), 0.0, 100.0)
    voxels[labels == LABEL_VALUES["fat_pads"]] = 300
    voxels[14:34, 18 : 18 + round(20 * fat_fraction), 14:34] = 300
    return Scan(voxels, np.eye(4) if ijk_to_ras is None else ijk_to_ras), labels


def make_segmentation(labels, ijk_to_ras=None):
    grid = Grid(labels.shape, np.eye(4) if ijk_to_ras is None else ijk_to_ras)
    return Segmentation.from_labels(labels, grid)
