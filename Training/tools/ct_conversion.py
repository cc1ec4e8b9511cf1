"""Converting a NasalSeg CT to a pseudo-MRI: air and bone are dark, and soft tissue is bright.

Throughout, ``ct`` is in Hounsfield units, and ``labels`` has NasalSeg's values on the same grid.
"""

from pathlib import Path

import numpy as np
from scipy import ndimage

from UpperAirwaySegLib.core.anatomy import STRUCTURES
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.io.readers import read_volume

from .sources import get_scan_name

# NasalSeg's label values. The maxillary sinuses are not airway.
SINUS_VALUES = (1, 2)
NASAL_CAVITY_VALUES = (3, 4)
NASOPHARYNX_VALUE = 5

#: The piecewise linear map from Hounsfield units to intensities relative to muscle.
HOUNSFIELD_KNOTS = (-900, -100, 100, 300, 600)
INTENSITY_KNOTS = (0.02, 0.95, 1, 0.45, 0.1)
MUCOSA_HOUNSFIELD = 30
#: The stored intensity of muscle in a pseudo-MRI.
MUSCLE_INTENSITY = 200


def read_nasalseg_labels(ct_path: Path) -> Scan:
    """Read the published labels of the CT at ``ct_path``, which are stored beside it."""
    return read_volume(ct_path.with_name(f"{get_scan_name(ct_path)}.labels.nii.gz"))


def to_standard_labels(values: Array) -> Array:
    """Convert NasalSeg's label ``values`` to ``nasal_cavity``, ``airway`` and background."""
    labels = np.zeros(values.shape, np.uint8)
    labels[np.isin(values, NASAL_CAVITY_VALUES)] = STRUCTURES["nasal_cavity"].value
    labels[values == NASOPHARYNX_VALUE] = STRUCTURES["airway"].value
    return labels


def estimate_hard_palate(labels: Scan) -> Array:
    """Return the RAS point 4 mm below the posterior end of the nasal floor in ``labels``."""
    points_ras = labels.grid.get_points_ras(np.isin(labels.voxels, NASAL_CAVITY_VALUES))
    choanae_mm = np.percentile(points_ras[:, 1], 0.5)
    floor_mm = points_ras[points_ras[:, 1] < choanae_mm + 8, 2].min()
    return np.array([points_ras[:, 0].mean(), choanae_mm, floor_mm - 4])


def find_unannotated_pharynx(ct: Scan, labels: Scan) -> Array:
    """Return the mask of the pharyngeal air in ``ct`` below the palate, where ``labels`` end."""
    hard_palate_ras = estimate_hard_palate(labels)
    mask = ndimage.binary_dilation(ct.voxels < -400) & (labels.voxels == 0)
    _, anterior_mm, superior_mm = ct.grid.get_points_ras(mask).T
    mask[mask] = (anterior_mm < hard_palate_ras[1]) & (superior_mm < hard_palate_ras[2] + 8)
    return np.asarray(mask)


def simulate_congestion(ct: Scan, labels: Scan, swelling_mm: float) -> tuple[Scan, Scan]:
    """Thicken the nasal mucosa by ``swelling_mm``, as lying supine does.

    The medial axis of each passage stays open.

    Returns
    -------
    The modified ``ct`` and ``labels``.
    """
    is_nasal = np.isin(labels.voxels, NASAL_CAVITY_VALUES)
    is_lumen = is_nasal | (labels.voxels == NASOPHARYNX_VALUE)
    pixel_mm = ct.grid.spacing_mm[1::-1]
    depths_mm = np.stack([ndimage.distance_transform_edt(plane, pixel_mm) for plane in is_lumen])
    is_medial = depths_mm > ndimage.maximum_filter(depths_mm, (1, 3, 3)) - 0.3
    stays_open = ndimage.maximum_filter(is_medial & is_nasal, (1, 2, 2))
    is_swollen = is_nasal & (depths_mm < swelling_mm) & ~stays_open
    # The partial-volume voxels just outside the labels become mucosa too.
    is_border = ndimage.maximum_filter(is_swollen, (1, 3, 3)) & (labels.voxels == 0)
    mucosa = np.maximum(ct.voxels, MUCOSA_HOUNSFIELD)
    hounsfield = np.where(is_swollen | is_border, mucosa, ct.voxels)
    return Scan(hounsfield, ct.ijk_to_ras), Scan(labels.voxels * ~is_swollen, ct.ijk_to_ras)


def synthesize_mri(
    ct: Scan, spacing_mm: float, rng: np.random.Generator, wall_attenuation: float = 0
) -> Scan:
    """Convert ``ct`` to a pseudo-MRI with a random contrast, texture and Rician noise.

    Parameters
    ----------
    spacing_mm
        The isotropic voxel size of the result.
    wall_attenuation
        From 0 to 1. At 1, walls thinner than 2 mm are invisible, as the sinuses' are in MRI.

    Returns
    -------
    An int16 scan on an axis-aligned grid.
    """
    image = _synthesize_contrast(ct, rng, wall_attenuation)
    min_ras, max_ras = ct.grid.corners_ras.min(axis=0), ct.grid.corners_ras.max(axis=0)
    size_ras = (max_ras - min_ras) // spacing_mm
    grid = Grid.create_axis_aligned(min_ras + spacing_mm / 2, size_ras, spacing_mm)
    points_ras = grid.get_points_ras(np.ones(grid.shape, bool))
    points_kji = transform_points(ct.grid.ras_to_ijk, points_ras).T[::-1]
    antialiased = _blur_volume(image, ct.grid, 0.3 * spacing_mm)
    signal = ndimage.map_coordinates(antialiased, points_kji, order=1, mode="nearest")
    noise = rng.normal(0, rng.uniform(0.02, 0.09), (2, signal.size))
    voxels = np.hypot(signal + noise[0], noise[1]).reshape(grid.shape)
    return Scan((voxels * MUSCLE_INTENSITY).astype(np.int16), grid.ijk_to_ras)


def _synthesize_contrast(ct: Scan, rng: np.random.Generator, wall_attenuation: float) -> Array:
    """Return noise-free intensities relative to muscle, on the grid of ``ct``."""
    grid, hounsfield = ct.grid, ct.voxels.astype(np.float32)
    image = np.interp(hounsfield, HOUNSFIELD_KNOTS, INTENSITY_KNOTS)
    if wall_attenuation:
        opening_size = np.ceil(2 / grid.spacing_mm[::-1] - 0.4).astype(int)
        image += wall_attenuation * (ndimage.grey_opening(image, opening_size) - image)

    is_air = hounsfield < -500
    air_fraction = _blur_volume(is_air, grid, 1.5)
    # A partial volume of air and tissue has the density of fat, so fat must be distant from air.
    fat = _blur_volume((hounsfield < -30) & (air_fraction < 0.08), grid, 0.7)
    is_inside_bone = _blur_volume(hounsfield > 150, grid, 1.5) > 0.8
    marrow = _blur_volume(is_inside_bone & (hounsfield < 650), grid, 0.7)
    image *= 1 + fat * rng.uniform(-0.2, 1.2) + air_fraction * rng.uniform(-0.7, 0.7)
    # Gradient-echo sequences lose signal to susceptibility near air, as in the ethmoid.
    image *= 1 - _blur_volume(is_air, grid, 5).clip(0, 0.7) * rng.uniform(0, 0.8)
    image += marrow * rng.uniform(0.1, 1.2)
    image *= np.exp(0.1 * _sample_texture(grid, 1.0, rng) + 0.1 * _sample_texture(grid, 4.0, rng))
    return np.asarray(image)


def _blur_volume(values: Array, grid: Grid, sigma_mm: float) -> Array:
    sigmas_voxels = sigma_mm / grid.spacing_mm[::-1]
    return np.asarray(ndimage.gaussian_filter(values.astype(np.float32), sigmas_voxels))


def _sample_texture(grid: Grid, sigma_mm: float, rng: np.random.Generator) -> Array:
    """Return smooth noise with a standard deviation of one."""
    noise = _blur_volume(rng.standard_normal(grid.shape), grid, sigma_mm)
    return np.asarray(noise / noise.std())
