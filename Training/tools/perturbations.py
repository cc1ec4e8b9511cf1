"""Deterministic perturbations of a whole scan, for testing the models' robustness."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from UpperAirwaySegLib.core.anatomy import Boundary
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.io.readers import read_volume

from .annotation import AnnotatedPlane, read_scan_annotation
from .metrics import SCORING_SPACING_MM

#: The input intensities of a contrast curve, relative to muscle.
INTENSITY_KNOTS = (0, 0.5, 1, 1.5, 2, 4)
#: A crop limit that lies beyond any head.
UNBOUNDED_MM = 400.0
MOTION_POSE_COUNT = 4
#: The k-space lines below this frequency, in cycles per voxel, are acquired without motion.
MAX_MOTION_FREE_FREQUENCY = 0.02

type Triple = tuple[float, float, float]


@dataclass(frozen=True)
class PerturbedScan:
    """A perturbed ``scan``, and the 4 x 4 ``affine`` from the original's RAS points to its own."""

    scan: Scan
    affine: Array = field(default_factory=lambda: np.eye(4))


#: Takes a scan in RAS voxel order with a muscle intensity of about one, and an RAS point near the
#: tip of the uvula.
type Perturbation = Callable[[Scan, Array], PerturbedScan]


@dataclass(frozen=True)
class NormalizedCase:
    """An outlined scan, prepared for a ``Perturbation``.

    Attributes
    ----------
    scan
        In RAS voxel order, with a median intensity of one in the outlined tongue or, if the
        tongue is out of view, in the foreground.
    planes
        Its outlines.
    center_ras
        The tip of the uvula or, if that is out of view, the base of the epiglottis. If both are,
        the centroid of the outlined airway.
    """

    scan: Scan
    planes: list[AnnotatedPlane]
    center_ras: Array

    def perturb(self, name: str) -> PerturbedScan:
        """Apply the entry ``name`` of ``PERTURBATIONS`` to the scan."""
        return PERTURBATIONS[name](self.scan, self.center_ras)


def read_normalized_case(scan_path: Path, outline_path: Path) -> NormalizedCase:
    """Read the scan at ``scan_path`` and its outlines at ``outline_path``."""
    scan = read_volume(scan_path).to_ras_order()
    annotation = read_scan_annotation(outline_path, scan.grid, SCORING_SPACING_MM)
    muscle_intensity = _estimate_muscle_intensity(scan, annotation.get_points_ras("tongue"))
    voxels = (scan.voxels / muscle_intensity).astype(np.float32)
    landmarks_ras = annotation.landmarks_ras
    center_ras = landmarks_ras.get(Boundary.PALATE_TIP, landmarks_ras.get(Boundary.EPIGLOTTIS_BASE))
    if center_ras is None:
        center_ras = annotation.get_points_ras("airway").mean(axis=0)
    return NormalizedCase(Scan(voxels, scan.ijk_to_ras), annotation.planes, center_ras)


def copy_scan(scan: Scan, _center_ras: Array) -> PerturbedScan:
    """Return ``scan`` unchanged, as float32."""
    return _replace_voxels(scan, scan.voxels)


def remap_intensities(
    scan: Scan, _center_ras: Array, *, output_knots: tuple[float, ...]
) -> PerturbedScan:
    """Map the intensities of ``scan`` linearly from ``INTENSITY_KNOTS`` to ``output_knots``."""
    return _replace_voxels(scan, np.interp(scan.voxels, INTENSITY_KNOTS, output_knots))


def change_pose(
    scan: Scan, _center_ras: Array, *, rotation_degrees: Triple = (0, 0, 0), scale: float = 1
) -> PerturbedScan:
    """Apply the rotation vector ``rotation_degrees`` and ``scale`` to the affine of ``scan``.

    No voxel is interpolated.
    """
    affine = np.eye(4)
    affine[:3, :3] = scale * Rotation.from_rotvec(np.radians(rotation_degrees)).as_matrix()
    return PerturbedScan(Scan(scan.voxels, affine @ scan.ijk_to_ras), affine)


def thicken_slices(scan: Scan, _center_ras: Array, *, thickness_mm: float) -> PerturbedScan:
    """Average ``scan`` into axial slices of ``thickness_mm``, unless its own are thicker."""
    slice_count = len(scan.voxels)
    ratio = max(thickness_mm / scan.grid.spacing_mm[2], 1)
    edges = np.arange(0, slice_count + 1e-6, ratio)
    weights = np.diff((edges[:, None] - np.arange(slice_count)).clip(0, 1), axis=0) / ratio
    thick_to_thin = np.diag([1, 1, ratio, 1])
    thick_to_thin[2, 3] = (ratio - 1) / 2
    voxels = np.tensordot(weights, scan.voxels, 1).astype(np.float32)
    return PerturbedScan(Scan(voxels, scan.ijk_to_ras @ thick_to_thin))


def add_noise(scan: Scan, _center_ras: Array, *, sigma: float) -> PerturbedScan:
    """Add Rician noise of standard deviation ``sigma`` to ``scan``."""
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *scan.voxels.shape))
    return _replace_voxels(scan, np.hypot(scan.voxels + real, imaginary))


def add_bias_field(scan: Scan, center_ras: Array) -> PerturbedScan:
    """Attenuate ``scan`` towards the chin, fourfold in 100 mm, within 70 mm of ``center_ras``."""
    _, anterior_mm, superior_mm = compute_offsets(scan, center_ras)
    distances_mm = (0.6 * superior_mm - 0.8 * anterior_mm).clip(-70, 70)
    return _replace_voxels(scan, scan.voxels * 4 ** (distances_mm / 100))


def crop_scan(
    scan: Scan,
    center_ras: Array,
    *,
    min_offsets_mm: Triple = (-UNBOUNDED_MM, -UNBOUNDED_MM, -UNBOUNDED_MM),
    max_offsets_mm: Triple = (UNBOUNDED_MM, UNBOUNDED_MM, UNBOUNDED_MM),
) -> PerturbedScan:
    """Crop ``scan`` from ``min_offsets_mm`` to ``max_offsets_mm`` (i, j, k) of ``center_ras``."""
    grid = scan.grid
    center_ijk = (grid.ras_to_ijk @ (*center_ras, 1))[:3]
    limits_ijk = center_ijk + np.array([min_offsets_mm, max_offsets_mm]) / grid.spacing_mm
    starts, stops = np.round(limits_ijk).clip(0, grid.size_ijk).astype(int)
    box = tuple(slice(starts[axis], stops[axis]) for axis in (2, 1, 0))
    return PerturbedScan(Scan(scan.voxels[box], grid.crop(box).ijk_to_ras))


def add_motion_artifact(scan: Scan, _center_ras: Array, *, sigma_mm: float) -> PerturbedScan:
    """Fill the k-space of ``scan`` from several head poses, with anteroposterior phase encoding.

    Each pose has a random translation of standard deviation ``sigma_mm``, and a random pitch of
    half as many degrees.
    """
    rng = np.random.default_rng(0)
    spectrum = fft.fftn(scan.voxels)
    line_count = spectrum.shape[1]
    run_poses, run_lengths = rng.integers(0, MOTION_POSE_COUNT, 200), rng.integers(2, 8, 200)
    line_poses = np.repeat(run_poses, run_lengths)[:line_count]
    is_peripheral = np.abs(fft.fftfreq(len(line_poses))) > MAX_MOTION_FREE_FREQUENCY
    for pose in range(1, MOTION_POSE_COUNT):
        pitch_degrees = rng.normal(0, sigma_mm / 2)
        rotated = ndimage.rotate(scan.voxels, pitch_degrees, axes=(0, 1), reshape=False, order=1)
        shift_voxels = rng.normal(0, sigma_mm, 3) / scan.grid.spacing_mm[::-1]
        lines = (line_poses == pose) & is_peripheral
        spectrum[:, lines] = ndimage.fourier_shift(fft.fftn(rotated), shift_voxels)[:, lines]
    return _replace_voxels(scan, np.abs(fft.ifftn(spectrum)))


def deface_scan(scan: Scan, center_ras: Array) -> PerturbedScan:
    """Zero ``scan`` anterior to a plane from the brow to the chin, 55 mm from ``center_ras``."""
    _, anterior_mm, superior_mm = compute_offsets(scan, center_ras)
    return _replace_voxels(scan, scan.voxels * (anterior_mm < 55 + 0.3 * superior_mm))


def _estimate_muscle_intensity(scan: Scan, tongue_ras: Array) -> float:
    """Return the median at the points ``tongue_ras`` or, without any, of the above-mean voxels."""
    if not len(tongue_ras):
        return float(np.median(scan.voxels[scan.voxels > scan.voxels.mean()]))
    tongue_ijk = transform_points(scan.grid.ras_to_ijk, tongue_ras)
    i, j, k = tongue_ijk.astype(int).clip(0, scan.grid.size_ijk - 1).T
    return float(np.median(scan.voxels[k, j, i]))


def _replace_voxels(scan: Scan, voxels: Array) -> PerturbedScan:
    return PerturbedScan(Scan(voxels.astype(np.float32), scan.ijk_to_ras))


def compute_offsets(scan: Scan, origin_ras: Array) -> Array:
    """Return each voxel's RAS offset (3, k, j, i) from ``origin_ras``, in millimetres."""
    offsets_mm = scan.grid.get_points_ras(np.ones(scan.voxels.shape, bool)) - origin_ras
    return np.asarray(offsets_mm.T.reshape(3, *scan.voxels.shape))


#: The name of the perturbation that changes nothing.
UNPERTURBED = "none"
#: Differences that occur among users' scans. None should reduce the accuracy much.
MILD_PERTURBATIONS: dict[str, Perturbation] = {
    UNPERTURBED: copy_scan,
    "dark muscle, bright fat": partial(remap_intensities, output_knots=(0, 0.15, 0.5, 1.6, 3, 4)),
    "suppressed fat": partial(remap_intensities, output_knots=(0, 0.5, 1, 0.8, 0.5, 0.4)),
    "3 mm slices": partial(thicken_slices, thickness_mm=3),
    "5 mm slices": partial(thicken_slices, thickness_mm=5),
    "pitch 25 up": partial(change_pose, rotation_degrees=(25, 0, 0)),
    "pitch 25 down": partial(change_pose, rotation_degrees=(-25, 0, 0)),
    "roll 25": partial(change_pose, rotation_degrees=(0, 25, 0)),
    "yaw 25": partial(change_pose, rotation_degrees=(0, 0, 25)),
    "scale 0.65": partial(change_pose, scale=0.65),
    "scale 1.2": partial(change_pose, scale=1.2),
    "noise 0.15": partial(add_noise, sigma=0.15),
    "bias field": add_bias_field,
    "no nose": partial(crop_scan, max_offsets_mm=(UNBOUNDED_MM, UNBOUNDED_MM, 25)),
    "no larynx": partial(crop_scan, min_offsets_mm=(-UNBOUNDED_MM, -UNBOUNDED_MM, -20)),
    "50 mm sagittal slab": partial(
        crop_scan,
        min_offsets_mm=(-25, -UNBOUNDED_MM, -UNBOUNDED_MM),
        max_offsets_mm=(25, UNBOUNDED_MM, UNBOUNDED_MM),
    ),
}
#: Corruptions that make the networks fail, to test whether the confidence and flags detect it.
SEVERE_PERTURBATIONS: dict[str, Perturbation] = {
    "noise 0.5": partial(add_noise, sigma=0.5),
    "noise 0.8": partial(add_noise, sigma=0.8),
    "14 mm slices": partial(thicken_slices, thickness_mm=14),
    "bright air": partial(remap_intensities, output_knots=(0.9, 0.7, 1, 1.5, 2, 4)),
    "pitch 70": partial(change_pose, rotation_degrees=(70, 0, 0)),
    "scale 0.4": partial(change_pose, scale=0.4),
    "motion 3 mm": partial(add_motion_artifact, sigma_mm=3),
    "motion 7 mm": partial(add_motion_artifact, sigma_mm=7),
    "defaced": deface_scan,
}
PERTURBATIONS = MILD_PERTURBATIONS | SEVERE_PERTURBATIONS
