"""Measuring a scan, and copies of it that are tilted, mirrored, cropped, padded or degraded."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from UpperAirwaySegLib import InputError, Result, Scan, segment
from UpperAirwaySegLib.comparison.repeatability import has_relative_change
from UpperAirwaySegLib.core.anatomy import (
    LUMEN,
    MEASURED_REGIONS,
    PHARYNX_PARTS,
    SOFT_TISSUES,
    STATIC_STRUCTURES,
)
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.measurement.quality import Quality

from . import perturbations
from .perturbations import NormalizedCase, read_normalized_case
from .sources import OutlineSet, Source, create_named_rng

#: The header changes: a rotation vector in degrees, or None for a left-right reflection.
HEADER_CHANGES = ((20, 0, 0), (-20, 0, 0), (0, 10, 0), None)
#: For each face of a crop: the voxel axis, the side that is removed, and the range of its distance
#: from the uvula in millimetres.
CROP_FACES = (
    (2, 1, (5, 70)),
    (2, -1, (5, 70)),
    (1, 1, (30, 100)),
    (1, -1, (20, 60)),
    (0, 1, (15, 70)),
    (0, -1, (15, 70)),
)
MAX_OBLIQUITY = 0.4
PADDING_VOXEL_COUNT = 12
#: A degradation is mild, and leaves every measure whole, up to these strengths.
MAX_MILD_NOISE = 0.1
MAX_MILD_THICKNESS_MM = 3.0

_CALIBER_KEYS = ("length_mm", "min_area_mm2", "min_axial_area_mm2")
_DIAMETER_KEYS = ("min_area_ap_mm", "min_area_lateral_mm")
_REGION_STRUCTURES = {
    "airway": tuple(MEASURED_REGIONS.values()),
    **{region.value: (name,) for region, name in MEASURED_REGIONS.items()},
}
#: The measures of the tests of validity, with the structures that each rests on.
STRUCTURES_BY_MEASURE: dict[str, tuple[str, ...]] = {
    **{f"{name}_volume_ml": (name,) for name in STATIC_STRUCTURES},
    "airway_volume_ml": LUMEN,
    "airway_pharynx_volume_ml": PHARYNX_PARTS,
    "soft_tissue_volume_ml": SOFT_TISSUES,
    **{
        f"{region}_{key}": names
        for region, names in _REGION_STRUCTURES.items()
        for key in _CALIBER_KEYS + _DIAMETER_KEYS
    },
    "tongue_fat_v2": ("tongue", "fat_pads", "other_tongue"),
    "tongue_fat_estimated_fraction": ("tongue", "fat_pads", "other_tongue"),
}


@dataclass(frozen=True, kw_only=True)
class Trial:
    """The measurements of one copy of a scan.

    Attributes
    ----------
    kind, description
        The type of change, such as ``crop``, and its parameters.
    values, qualities
        By measure. Both are empty if the copy was rejected.
    whole_structures
        The structures of the intact scan's result that the change leaves whole.
    """

    scan_name: str
    kind: str
    description: str
    values: dict[str, float | None]
    qualities: dict[str, str]
    whole_structures: list[str]

    def get_valid_value(self, measure: str) -> float | None:
        """Return the value of ``measure`` if it is valid."""
        return self.values[measure] if self.qualities.get(measure) == Quality.VALID else None


@dataclass(frozen=True)
class _ChangedScan:
    """A copy of a scan. ``is_retained`` marks the original's voxels that it keeps intact."""

    kind: str
    description: str
    scan: Scan
    is_retained: Array | bool


def run_trials(
    source: Source, scans_directory: Path, random_count: int, model: Path | None, cache_path: Path
) -> list[Trial]:
    """Segment a scan and its changed copies, or read their results from ``cache_path``.

    Parameters
    ----------
    source, scans_directory
        The scan.
    random_count
        The number of seeded crops, paddings and degradations.
    model
        A model directory that replaces the shipped models.

    Returns
    -------
    The intact scan's trial, and then the others.
    """
    if cache_path.exists():
        return [Trial(**fields) for fields in json.loads(cache_path.read_bytes())]
    case = read_normalized_case(
        source.get_scan_path(scans_directory), source.get_outline_path(OutlineSet.HELD_OUT)
    )
    intact = segment(case.scan, model=model)
    assert isinstance(intact, Result)
    trials = [_create_trial(source, _ChangedScan("intact", "", case.scan, True), intact, intact)]
    for changed in _iter_changed_scans(case, create_named_rng(source.name), random_count):
        try:
            result = segment(changed.scan, model=model)
        except InputError:
            result = None
        assert isinstance(result, Result | None)
        trials.append(_create_trial(source, changed, result, intact))
    cache_path.write_text(json.dumps([asdict(trial) for trial in trials]), encoding="utf-8")
    return trials


def measure_intact_scan(
    source: Source, scans_directory: Path, model: Path | None, cache_path: Path
) -> Trial:
    """Segment a scan that needs no outlines, or read its result from ``cache_path``."""
    if cache_path.exists():
        return Trial(**json.loads(cache_path.read_bytes()))
    result = segment(read_volume(source.get_scan_path(scans_directory)), model=model)
    assert isinstance(result, Result)
    trial = _create_trial(source, _ChangedScan("intact", "", result.scan, True), result, result)
    cache_path.write_text(json.dumps(asdict(trial)), encoding="utf-8")
    return trial


def _create_trial(
    source: Source, changed: _ChangedScan, result: Result | None, intact: Result
) -> Trial:
    rows = [row for row in result.get_rows() if has_relative_change(row.key)] if result else []
    is_retained = np.broadcast_to(changed.is_retained, intact.scan.voxels.shape)
    masks = intact.segmentation.masks
    return Trial(
        scan_name=source.name,
        kind=changed.kind,
        description=changed.description,
        values={row.key: row.value for row in rows},
        qualities={row.key: row.quality.value for row in rows},
        whole_structures=[
            name for name, mask in masks.items() if is_retained[mask.box][mask.voxels].all()
        ],
    )


def _iter_changed_scans(
    case: NormalizedCase, rng: np.random.Generator, random_count: int
) -> Iterator[_ChangedScan]:
    scan = case.scan
    for rotation_degrees in HEADER_CHANGES:
        if rotation_degrees is None:
            mirrored = Scan(scan.voxels, np.diag([-1, 1, 1, 1]) @ scan.ijk_to_ras)
            yield _ChangedScan("mirror", "", mirrored, True)
        else:
            tilted = perturbations.change_pose(
                scan, case.center_ras, rotation_degrees=rotation_degrees
            )
            yield _ChangedScan("tilt", str(rotation_degrees), tilted.scan, True)

    crop = _crop_randomly(case, rng)
    yield crop
    yield replace(crop, kind="padded crop", scan=_pad_with_zeros(crop.scan))
    changes = (_crop_randomly, _erase_randomly, _degrade_randomly, _degrade_randomly)
    for index in range(random_count - 2):
        yield changes[(index + 1) % len(changes)](case, rng)


def _crop_randomly(case: NormalizedCase, rng: np.random.Generator) -> _ChangedScan:
    scan = case.scan
    center_ijk = (scan.grid.ras_to_ijk @ (*case.center_ras, 1))[:3]
    limits_ijk = np.array([[0, 0, 0], scan.grid.size_ijk])
    descriptions = []
    for face_index in rng.choice(len(CROP_FACES), rng.integers(1, 3), replace=False):
        axis, side, range_mm = CROP_FACES[face_index]
        offset_mm = side * rng.uniform(*range_mm)
        limit = round(center_ijk[axis] + offset_mm / scan.grid.spacing_mm[axis])
        limits_ijk[int(side > 0), axis] = np.clip(limit, 0, scan.grid.size_ijk[axis])
        descriptions.append(f"{'RAS'[axis]} {offset_mm:+.0f}")
    box = tuple(slice(int(start), int(stop)) for start, stop in limits_ijk.T[::-1])
    is_retained = np.zeros(scan.voxels.shape, bool)
    is_retained[box] = True
    cropped = Scan(scan.voxels[box], scan.grid.crop(box).ijk_to_ras)
    return _ChangedScan("crop", ", ".join(descriptions), cropped, is_retained)


def _pad_with_zeros(scan: Scan) -> Scan:
    box = tuple(slice(-PADDING_VOXEL_COUNT, size) for size in scan.voxels.shape)
    return Scan(np.pad(scan.voxels, PADDING_VOXEL_COUNT), scan.grid.crop(box).ijk_to_ras)


def _erase_randomly(case: NormalizedCase, rng: np.random.Generator) -> _ChangedScan:
    """Zero the scan beyond an oblique plane, as reslicing or defacing does."""
    axis, side, range_mm = CROP_FACES[rng.integers(len(CROP_FACES))]
    normal_ras = rng.uniform(-MAX_OBLIQUITY, MAX_OBLIQUITY, 3)
    normal_ras[axis] = side
    offset_mm = rng.uniform(*range_mm)
    offsets_mm = perturbations.compute_offsets(case.scan, case.center_ras)
    is_retained = np.tensordot(normal_ras, offsets_mm, 1) < offset_mm
    erased = Scan(case.scan.voxels * is_retained, case.scan.ijk_to_ras)
    return _ChangedScan("zeroed", f"{'RAS'[axis]} {side * offset_mm:+.0f}", erased, is_retained)


def _degrade_randomly(case: NormalizedCase, rng: np.random.Generator) -> _ChangedScan:
    scan, center_ras = case.scan, case.center_ras
    kind = str(rng.choice(["noise", "thick slices", "bias field", "blur", "motion", "metal"]))
    strength = rng.random()
    is_mild = False
    if kind == "noise":
        value = 0.25 * strength
        scan = perturbations.add_noise(scan, center_ras, sigma=value).scan
        is_mild = value <= MAX_MILD_NOISE
    elif kind == "thick slices":
        value = 2 + 7 * strength**2
        scan = perturbations.thicken_slices(scan, center_ras, thickness_mm=value).scan
        is_mild = value <= MAX_MILD_THICKNESS_MM
    elif kind == "bias field":
        value = strength
        shaded = perturbations.add_bias_field(scan, center_ras).scan
        scan = replace(scan, voxels=scan.voxels + value * (shaded.voxels - scan.voxels))
        is_mild = True
    elif kind == "blur":
        value = 0.5 + 2 * strength
        sigma_voxels = value / scan.grid.spacing_mm[::-1]
        scan = replace(scan, voxels=ndimage.gaussian_filter(scan.voxels, sigma_voxels))
    elif kind == "motion":
        value = 0.5 + 3 * strength
        scan = perturbations.add_motion_artifact(scan, center_ras, sigma_mm=value).scan
    else:
        value = 12 + 16 * strength
        void_ras = center_ras + (rng.uniform(-25, 25), rng.uniform(35, 60), rng.uniform(-10, 5))
        distances_mm = np.linalg.norm(perturbations.compute_offsets(scan, void_ras), axis=0)
        attenuation = (1 - 0.97 * np.exp(-((distances_mm / value) ** 4))).astype(np.float32)
        scan = replace(scan, voxels=scan.voxels * attenuation)
    return _ChangedScan(kind, f"{value:.2f}", scan, is_mild)
