"""A synthetic T1-weighted scan, rendered from the atlas. It shows no real person."""

import numpy as np
from scipy import ndimage

from ..core.anatomy import LUMEN, STRUCTURE_NAME_BY_VALUE, STRUCTURES
from ..core.geometry import Grid, transform_points
from ..core.image import Scan
from ..io.readers import read_volume
from ..resources import RESOURCES_DIRECTORY

#: The atlas quantizes unlabelled tissue: value ``FIRST_GRAY_VALUE + n`` has an intensity of
#: ``n * GRAY_LEVEL_STEP`` relative to muscle.
FIRST_GRAY_VALUE = 100
GRAY_LEVEL_STEP = 0.15
#: The atlas values of the brighter parts of the mandible and of the tongue.
MARROW_VALUE = 30
TONGUE_FAT_VALUE = 31
MUSCLE_INTENSITY = 400
_RELATIVE_INTENSITIES = {"mandible": 0.3, "tongue": 1.05, "soft_palate": 1.2, "fat_pads": 2.0}


def read_atlas() -> Scan:
    """Read the shipped atlas, a label image with the values above besides the standard ones."""
    return read_volume(RESOURCES_DIRECTORY / "Atlas" / "atlas.nii.gz")


def extract_standard_labels(atlas: Scan) -> Scan:
    """Return ``atlas`` with only the standard label values: the synthetic scan's ground truth."""
    lookup = np.zeros(256, np.uint8)
    lookup[list(STRUCTURE_NAME_BY_VALUE)] = list(STRUCTURE_NAME_BY_VALUE)
    lookup[MARROW_VALUE] = STRUCTURES["mandible"].value
    lookup[TONGUE_FAT_VALUE] = STRUCTURES["tongue"].value
    return Scan(lookup[atlas.voxels], atlas.ijk_to_ras)


def synthesize_scan(atlas: Scan | None = None, grid: Grid | None = None, seed: int = 0) -> Scan:
    """Render an int16 scan with a bias field and Rician noise.

    Parameters
    ----------
    atlas
        The label image to render; by default the shipped atlas.
    grid
        The scan's geometry; by default the atlas's.
    seed
        The seed of the noise.
    """
    atlas = atlas or read_atlas()
    grid = grid or atlas.grid
    lookup = ((np.arange(256) - FIRST_GRAY_VALUE) * GRAY_LEVEL_STEP).clip(0).astype(np.float32)
    for name, structure in STRUCTURES.items():
        lookup[structure.value] = 0 if name in LUMEN else _RELATIVE_INTENSITIES.get(name, 1)
    lookup[MARROW_VALUE] = 0.9
    lookup[TONGUE_FAT_VALUE] = 1.3

    to_atlas = atlas.grid.ras_to_ijk @ grid.ijk_to_ras
    sigma_voxels = np.maximum(0.3 * np.abs(to_atlas[:3, :3]).sum(axis=1), 0.5)
    blurred = ndimage.gaussian_filter(lookup[atlas.voxels], sigma_voxels[::-1])
    blurred *= np.linspace(0.9, 1.1, blurred.shape[1], dtype=np.float32)[:, None]
    offset = transform_points(to_atlas, (0, 0, 0))[::-1]
    signal = ndimage.affine_transform(blurred, to_atlas[2::-1, 2::-1], offset, grid.shape, order=1)
    noise = 0.04 * np.random.default_rng(seed).standard_normal((2, *grid.shape), np.float32)
    voxels = MUSCLE_INTENSITY * np.hypot(signal + noise[0], noise[1])
    return Scan(voxels.astype(np.int16), grid.ijk_to_ras)
