"""Assembling the training cases of the static networks, from MRIs, tongue crops and nasal CTs."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from UpperAirwaySegLib.core.anatomy import STRUCTURES, Boundary, Landmark
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.levels import LandmarkPoints
from UpperAirwaySegLib.core.options import InferenceOptions
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.inference.bias_correction import BiasCorrectedImage
from UpperAirwaySegLib.inference.model import NetworkRole
from UpperAirwaySegLib.inference.resampling import compute_voxel_centers
from UpperAirwaySegLib.inference.static_predictor import StaticPredictor
from UpperAirwaySegLib.io.label_resampling import resample_nearest
from UpperAirwaySegLib.io.readers import read_volume
from UpperAirwaySegLib.training.augmentation.filters import apply_gaussian_blur

from .case_writer import CaseWriter, get_sampling_weight
from .ct_conversion import (
    estimate_hard_palate,
    find_unannotated_pharynx,
    read_nasalseg_labels,
    simulate_congestion,
    synthesize_mri,
    to_standard_labels,
)
from .landmarks import compute_median_offsets, impute_landmarks, read_annotated_landmarks
from .sources import Source, SourceSplit, SourceType, create_named_rng, read_sources


class CtVariant(NamedTuple):
    """The arguments of ``synthesize_mri`` and ``simulate_congestion`` for one copy of a CT."""

    spacing_mm: float
    wall_attenuation: float
    swelling_mm: float


#: The spacings must differ, because they name the files.
CT_VARIANTS = (
    CtVariant(spacing_mm=0.9, wall_attenuation=0.0, swelling_mm=0.0),
    CtVariant(spacing_mm=1.1, wall_attenuation=0.6, swelling_mm=0.0),
    CtVariant(spacing_mm=1.0, wall_attenuation=1.0, swelling_mm=1.5),
    CtVariant(spacing_mm=1.4, wall_attenuation=0.8, swelling_mm=1.0),
    CtVariant(spacing_mm=2.0, wall_attenuation=1.0, swelling_mm=0.0),
)
CT_WEIGHT = 0.8
#: An MRI's sampling weight is scaled by this factor for the upper lumen network.
UPPER_LUMEN_WEIGHT_FACTOR = 0.6
#: The sampling weight of a tongue crop, most of whose labels are pseudo-labels.
TONGUE_WEIGHT = 1.0
#: The sampling weights of a scan with strong motion, and of a noisy one with fat suppression.
LOW_QUALITY_WEIGHTS = {"sct-errsm18-t1": 1.0, "studyforrest-t1": 1.0}

#: Nasal air is labelled by its intensity up to this distance from the pharynx.
CHOANAE_DEPTH_MM = 14
#: There, a voxel is air below the first bias-corrected intensity, and tissue above the second.
MAX_AIR_INTENSITY = 0.45
MIN_WALL_INTENSITY = 0.65

# The artefact network assumes that its training scans are clean, so these do not supervise it.
METAL_ARTIFACT_SCANS = {f"ixi{number}-t1" for number in (126, 174, 260, 451, 484, 565, 577, 599)}
BLURRED_SCANS = {f"ixi{number}-t1" for number in (216, 226, 335, 614, 635)} | {"sct-errsm18-t1"}
DEFACED_SCANS = {"sct-tut-compressed-t2", "studyforrest-t1"}
#: In these scans the labels miss the epiglottis, so they are ignored from this depth below the tip
#: of the soft palate.
NOISY_LARYNX_SCANS = {"studyforrest-t1"}
NOISY_LARYNX_DEPTH_MM = 15


def assemble_static_cases(scans_directory: Path, output_directory: Path) -> None:
    """Write the training cases from ``scans_directory`` to ``output_directory``.

    A training MRI without 3D labels is skipped.
    """
    writer = CaseWriter(output_directory)
    annotated_landmarks = read_annotated_landmarks()
    offsets_mm = compute_median_offsets(annotated_landmarks.values())
    for source in read_sources(SourceSplit.TRAIN):
        scan_path = source.get_scan_path(scans_directory)
        if source.type == SourceType.NASAL_CT:
            _add_ct_cases(writer, source.name, scan_path, offsets_mm)
        elif source.type == SourceType.TONGUE:
            _add_tongue_case(writer, source.name, scan_path)
        elif source in annotated_landmarks:
            landmarks_ras = impute_landmarks(annotated_landmarks[source], offsets_mm)
            _add_mri_cases(writer, source, scan_path, landmarks_ras)
    writer.write_table()


def _add_mri_cases(
    writer: CaseWriter, source: Source, scan_path: Path, landmarks_ras: LandmarkPoints
) -> None:
    """Add a case with a relabelled nose for the upper lumen network, and one for the others."""
    name = source.name
    weight = LOW_QUALITY_WEIGHTS.get(name, get_sampling_weight(source))
    scan, labels = read_volume(scan_path), read_volume(source.label_path)
    landmarks_path = writer.write_landmarks(name, landmarks_ras)

    roles = [NetworkRole.LOCATOR, NetworkRole.TISSUES, NetworkRole.LOWER_LUMEN]
    if name not in METAL_ARTIFACT_SCANS | BLURRED_SCANS | DEFACED_SCANS:
        roles.append(NetworkRole.ARTIFACTS)
    is_unreliable = _find_unreliable_voxels(name, scan, labels, landmarks_ras)
    unreliable_path = None
    if is_unreliable.any():
        unreliable_mask = is_unreliable.view(np.uint8)
        unreliable_path = writer.write_volume(f"{name}.unreliable", unreliable_mask, labels.grid)
    writer.add_case(
        scan_path=scan_path.resolve(),
        label_path=source.label_path.resolve(),
        landmarks_path=landmarks_path,
        ignore_mask_path=unreliable_path,
        roles=roles,
        weight=weight,
    )

    values, ignore_mask = _relabel_nose(scan, labels, landmarks_ras)
    if name in DEFACED_SCANS:
        ignore_mask |= is_unreliable
    writer.add_case(
        scan_path=scan_path.resolve(),
        label_path=writer.write_volume(f"{name}.labels", values, labels.grid),
        landmarks_path=landmarks_path,
        ignore_mask_path=writer.write_volume(f"{name}.unlabelled", ignore_mask, labels.grid),
        roles=[NetworkRole.UPPER_LUMEN],
        weight=UPPER_LUMEN_WEIGHT_FACTOR * weight,
    )


def _find_unreliable_voxels(
    name: str, scan: Scan, labels: Scan, landmarks_ras: LandmarkPoints
) -> Array:
    """Return the mask, on the grid of ``labels``, of errors that the networks would reproduce."""
    _, anterior_mm, superior_mm = _compute_palate_offsets(labels, landmarks_ras)
    is_unreliable = np.zeros(labels.grid.shape, bool)
    if name in METAL_ARTIFACT_SCANS:  # signal voids distort the labels of the mouth
        is_unreliable |= anterior_mm > 0
    if name in DEFACED_SCANS:  # the labels continue into the zeroed face
        is_unreliable |= resample_nearest(_find_zero_fill(scan), scan.grid, labels.grid) > 0
    if name in NOISY_LARYNX_SCANS:
        tip_mm = landmarks_ras[Landmark.PALATE_TIP][2] - landmarks_ras[Landmark.HARD_PALATE][2]
        is_unreliable |= superior_mm < tip_mm - NOISY_LARYNX_DEPTH_MM
    return is_unreliable


def _find_zero_fill(scan: Scan) -> Array:
    """Return the uint8 mask of the padding and the defacing of ``scan``."""
    return np.asarray(ndimage.binary_opening(scan.voxels == 0, border_value=1), np.uint8)


def _compute_palate_offsets(labels: Scan, landmarks_ras: LandmarkPoints) -> Array:
    """Return each voxel's RAS offset (3, k, j, i) from the hard palate, in millimetres."""
    offsets_mm = compute_voxel_centers(labels.grid).numpy() - landmarks_ras[Landmark.HARD_PALATE]
    return np.asarray(np.moveaxis(offsets_mm, -1, 0))


def _relabel_nose(scan: Scan, labels: Scan, landmarks_ras: LandmarkPoints) -> tuple[Array, Array]:
    """Return uint8 label values and an ignore mask, both on the 1 mm grid of ``labels``.

    The MRI labels do not resolve the nasal passages, so only the CTs supervise those. The exception
    is the choanae, which are wide enough to be labelled by a threshold.
    """
    right_mm, anterior_mm, superior_mm = _compute_palate_offsets(labels, landmarks_ras)
    nasal_value = STRUCTURES["nasal_cavity"].value
    is_pharynx = labels.voxels == STRUCTURES["airway"].value
    globe_mm = landmarks_ras[Landmark.RIGHT_GLOBE][2] - landmarks_ras[Landmark.HARD_PALATE][2]

    posterior_mm = min(anterior_mm[is_pharynx & (superior_mm > 3)].max(initial=-12) - 5, -3)
    is_nose = (np.abs(right_mm) < 19) & (anterior_mm > posterior_mm)
    is_nose &= (superior_mm > -3 - 0.2 * anterior_mm) & (superior_mm < globe_mm)
    is_nose &= np.isin(labels.voxels, (0, nasal_value))
    roof_mm = superior_mm[is_pharynx & (anterior_mm > posterior_mm - 5)].max(initial=-np.inf)
    is_choana = is_nose & (np.abs(right_mm) < 13) & (superior_mm > 3) & (superior_mm < roof_mm - 2)

    intensities = BiasCorrectedImage(scan).resample(labels.grid, 1.0).numpy()
    is_dark = is_choana & (intensities >= 0) & (intensities < MAX_AIR_INTENSITY)
    is_air = ndimage.binary_dilation(is_pharynx, iterations=CHOANAE_DEPTH_MM, mask=is_dark)
    is_air &= is_dark
    blurred_pharynx = apply_gaussian_blur(torch.from_numpy(is_pharynx).float(), (4.0,) * 3)
    is_near_pharynx = blurred_pharynx.numpy() > 0.03
    is_ambiguous = is_choana & (intensities < MIN_WALL_INTENSITY)
    is_ignored = is_nose & ~is_air & (~is_near_pharynx | is_ambiguous)
    values = np.where(is_nose, np.where(is_air, nasal_value, 0), labels.voxels)
    return values.astype(np.uint8), is_ignored.astype(np.uint8)


def _add_tongue_case(writer: CaseWriter, name: str, scan_path: Path) -> None:
    """Add a case for the tissue network, whose tongue includes all of the published muscles.

    The muscles do not fill the tongue, so all other voxels get the shipped model's labels.
    """
    scan = read_volume(scan_path)
    muscles = read_volume(scan_path.with_name(f"{name}.labels.nii.gz"))
    predictor = StaticPredictor(scan, InferenceOptions())
    values = predictor.predict().segmentation.to_labels()
    values[muscles.voxels > 0] = STRUCTURES["tongue"].value
    writer.add_case(
        scan_path=scan_path.resolve(),
        label_path=writer.write_volume(f"{name}.labels", values, scan.grid),
        landmarks_path=writer.write_landmarks(name, predictor.landmarks_ras),
        ignore_mask_path=writer.write_volume(
            f"{name}.unlabelled", _find_zero_fill(scan), scan.grid
        ),
        roles=[NetworkRole.TISSUES],
        weight=TONGUE_WEIGHT,
    )


def _add_ct_cases(writer: CaseWriter, name: str, ct_path: Path, offsets_mm: Array) -> None:
    """Add a case for the upper lumen network for each of the ``CT_VARIANTS``."""
    ct, labels = read_volume(ct_path), read_nasalseg_labels(ct_path)
    landmarks_ras = impute_landmarks(
        {Boundary.HARD_PALATE: estimate_hard_palate(labels)}, offsets_mm
    )
    landmarks_path = writer.write_landmarks(name, landmarks_ras)
    ignore_mask = find_unannotated_pharynx(ct, labels).astype(np.uint8)
    ignore_mask_path = writer.write_volume(f"{name}.unlabelled", ignore_mask, ct.grid)
    rng = create_named_rng(name)
    for variant in CT_VARIANTS:
        congested_ct, congested_labels = simulate_congestion(ct, labels, variant.swelling_mm)
        scan = synthesize_mri(congested_ct, variant.spacing_mm, rng, variant.wall_attenuation)
        values = to_standard_labels(congested_labels.voxels)
        variant_name = f"{name}-{variant.spacing_mm}"
        writer.add_case(
            scan_path=writer.write_volume(variant_name, scan.voxels, scan.grid),
            label_path=writer.write_volume(f"{variant_name}.labels", values, ct.grid),
            landmarks_path=landmarks_path,
            ignore_mask_path=ignore_mask_path,
            roles=[NetworkRole.UPPER_LUMEN],
            weight=CT_WEIGHT,
        )
