"""T1-weighted heads whose tongue has a known fraction of fat."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import ndimage

from support.phantoms import LABEL_VALUES, make_segmentation
from UpperAirwaySegLib.core.anatomy import LUMEN
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.segmentation import find_bounding_box
from UpperAirwaySegLib.datasets import synthetic
from UpperAirwaySegLib.measurement.tongue_fat.measures import measure_tongue_fat

MUSCLE_INTENSITY = 100.0


def measure_fat(scan, labels, **options):
    """Return the tongue fat of a label image on the grid of ``scan``, or a flag."""
    return measure_tongue_fat(scan, make_segmentation(labels, scan.ijk_to_ras), **options)


@cache
def read_cropped_atlas():
    """Return the atlas around the mouth and the spine, and its standard labels."""
    atlas = synthetic.read_atlas().to_ras_order()
    labels = synthetic.extract_standard_labels(atlas).voxels
    names = ("tongue", "other_tongue", "fat_pads")
    label_box = find_bounding_box(np.isin(labels, [LABEL_VALUES[name] for name in names]))
    box = atlas.grid.get_covering_box(atlas.grid.crop(label_box).corners_ras, 25)
    return Scan(atlas.voxels[box], atlas.grid.crop(box).ijk_to_ras), labels[box]


def thicken_slices(scan, labels, thickness_mm, axis=2):
    """Average ``scan`` over slices along voxel ``axis`` (0 is i). Labels are the central ones."""
    factor = thickness_mm / scan.grid.spacing_mm[axis]
    size = scan.grid.size_ijk[axis]
    edges = np.arange(int(size / factor) + 1) * factor
    overlaps = np.diff((edges[:, None] - np.arange(size)).clip(0, 1), axis=0) / factor
    voxels = np.moveaxis(np.tensordot(overlaps, scan.voxels, (1, 2 - axis)), 0, 2 - axis)
    scale = np.eye(4)
    scale[axis, axis], scale[axis, 3] = factor, (factor - 1) / 2
    center_indices = (edges[:-1] + factor / 2).astype(int)
    return Scan(voxels, scan.ijk_to_ras @ scale), labels.take(center_indices, 2 - axis)


def add_shading(scan, rng, amplitude=0.2, wavelength_mm=400):
    """Multiply ``scan`` by a sinusoid of random direction and phase, from 1 - to 1 + amplitude."""
    direction = rng.normal(size=3)
    steps = direction / np.linalg.norm(direction) * scan.grid.spacing_mm[::-1] / wavelength_mm
    indices = np.indices(scan.voxels.shape, sparse=True)
    cycles = rng.random() + sum(index * step for index, step in zip(indices, steps, strict=True))
    wave = np.sin(2 * np.pi * cycles)
    gain = 1 - amplitude + 2 * amplitude * (wave - wave.min()) / np.ptp(wave)
    return Scan(scan.voxels * gain, scan.ijk_to_ras)


def add_rician_noise(scan, rng, sigma):
    real, imaginary = sigma * rng.standard_normal((2, *scan.voxels.shape))
    return Scan(np.hypot(scan.voxels + real, imaginary), scan.ijk_to_ras)


@dataclass(frozen=True, kw_only=True)
class FatPhantom:
    """The atlas, rendered with partial volume, shading and noise.

    Attributes
    ----------
    fat_fraction
        The tongue's mean. Its fat is distributed in smooth patches.
    muscle_fat_fraction
        The mean of the other tongue muscles, of which half are lean.
    has_anatomy
        Whether unlabelled tissue has the atlas's intensities, instead of that of muscle.
    """

    fat_fraction: float = 0.25
    muscle_fat_fraction: float = 0.0
    fat_to_muscle: float = 3.0
    thickness_mm: float = 3.0
    noise_fraction: float = 0.08
    shading: float = 0.2
    has_anatomy: bool = True
    seed: int = 0

    def render(self):
        """Return the scan and its label image."""
        rng = np.random.default_rng(self.seed)
        atlas, labels = read_cropped_atlas()
        contrast = self.fat_to_muscle - 1
        signal = (atlas.voxels - float(synthetic.FIRST_GRAY_VALUE)) * synthetic.GRAY_LEVEL_STEP
        if not self.has_anatomy:
            signal[:] = 1
        signal[labels > 0] = 1
        signal[np.isin(labels, [LABEL_VALUES[name] for name in LUMEN])] = 0
        signal[labels == LABEL_VALUES["mandible"]] = 0.3
        signal[labels == LABEL_VALUES["fat_pads"]] += contrast
        texture = ndimage.gaussian_filter(rng.normal(size=labels.shape), 2)
        for name, fraction, modulation in (
            ("tongue", self.fat_fraction, 0.5),
            ("other_tongue", self.muscle_fat_fraction, 1),
        ):
            mask = labels == LABEL_VALUES[name]
            pattern = np.sign(texture[mask] - np.median(texture[mask]))
            signal[mask] += contrast * fraction * (1 + modulation * pattern)
        voxels = MUSCLE_INTENSITY * signal.clip(0)
        scan, labels = thicken_slices(Scan(voxels, atlas.ijk_to_ras), labels, self.thickness_mm)
        scan = add_shading(scan, rng, self.shading)
        return add_rician_noise(scan, rng, self.noise_fraction * MUSCLE_INTENSITY), labels
