"""The quality of a static result: the agreement of the networks, and artefacts in the scan."""

from collections.abc import Collection

import numpy as np

from ..core.anatomy import Landmark
from ..core.flags import FlagCode
from ..core.geometry import Grid
from ..core.levels import LandmarkPoints
from .bias_correction import BiasCorrectedImage
from .device import InferenceDevice
from .fusion import StaticProbabilities
from .model import Model, NetworkRole
from .resampling import (
    OUT_OF_VIEW_INTENSITY,
    compute_voxel_centers,
    find_voxels_in_view,
    get_downsampling_factors,
)
from .roi import VolumeRoi

#: An artefact is reported from this volume or, for motion, from this fraction of the tissue.
MIN_METAL_VOLUME_ML = 8.0
MIN_DEFACED_VOLUME_ML = 8.0
MIN_MOTION_FRACTION = 0.5
#: The bias-corrected intensity above which a voxel counts as tissue.
MIN_TISSUE_INTENSITY = 0.5
#: Motion causes the same errors in all networks, so their agreement is scaled by this factor.
MOTION_CONFIDENCE_FACTOR = 0.8
#: Voxels with a lower probability do not count towards a structure's confidence.
MIN_STRUCTURE_PROBABILITY = 0.1
#: The agreement is computed within this distance of the midline.
AGREEMENT_HALF_WIDTH_MM = 30.0
AGREEMENT_SPACING_MM = 2.0


def estimate_confidence(
    probabilities: StaticProbabilities, scan_grid: Grid, artifacts: Collection[FlagCode]
) -> float:
    """Estimate the Dice of the pharyngeal airway.

    The estimate is the soft Dice between the pharynx of the lumen networks and that of the tissue
    network. They have different grids and receptive fields, so their errors seldom coincide.

    Parameters
    ----------
    probabilities
        The networks' outputs.
    scan_grid
        The scan's geometry. Only its field of view counts.
    artifacts
        The output of ``detect_artifacts``.

    Returns
    -------
    A value from 0 to 1, rounded to two decimals.
    """
    tissues = probabilities.maps[NetworkRole.TISSUES]
    midline_mm = float(probabilities.landmarks_mm[Landmark.PALATE_TIP][0])
    vocal_folds_mm = float(probabilities.landmarks_mm[Landmark.VOCAL_FOLDS][2])
    grid = tissues.grid.downsample(get_downsampling_factors(tissues.grid, AGREEMENT_SPACING_MM))
    points_ras = compute_voxel_centers(grid, tissues.probabilities.device)
    is_counted = find_voxels_in_view(scan_grid, grid, points_ras.device)
    is_counted &= (points_ras[..., 0] - midline_mm).abs() < AGREEMENT_HALF_WIDTH_MM
    is_counted &= points_ras[..., 2] > vocal_folds_mm

    coarse, fine, _ = probabilities.fuse_pharynx(points_ras[is_counted])
    confidence = float(2 * (fine * coarse).sum() / (fine.sum() + coarse.sum()).clamp(min=1))
    if FlagCode.MOTION in artifacts:
        confidence *= MOTION_CONFIDENCE_FACTOR
    return round(confidence, 2)


def estimate_structure_confidences(probabilities: StaticProbabilities) -> dict[str, float]:
    """Return the mean probability within each tissue and the nasal cavity, if it was found.

    The mean is weighted by the probability itself, so it is 1 for a structure with sharp borders.
    """
    confidences = {}
    for probability_map in probabilities.maps.values():
        for name in probability_map.labels:
            values = probability_map.get_channel(name)
            if name != "airway" and len(values := values[values > MIN_STRUCTURE_PROBABILITY]):
                confidences[name] = round(float(values.square().sum() / values.sum()), 2)
    return confidences


def detect_artifacts(
    image: BiasCorrectedImage, model: Model, landmarks_ras: LandmarkPoints, device: InferenceDevice
) -> tuple[FlagCode, ...]:
    """Run the artefact network on the face and the mouth.

    Parameters
    ----------
    image, model, device
        The input, the network and where it runs.
    landmarks_ras
        The landmarks that position the network's ROI.

    Returns
    -------
    Those of ``METAL``, ``MOTION`` and ``DEFACED`` that reach their thresholds.
    """
    config = model.config
    bounds_ras = config.get_roi(VolumeRoi).get_bounds_ras(landmarks_ras)
    grid = config.create_input_grid(bounds_ras, image)
    if grid is None:
        return ()
    voxels = image.resample(grid, config.spacing_mm, device.array_device)
    stride = config.architecture.output_stride
    intensities = voxels[::stride, ::stride, ::stride].cpu().numpy()
    classes = device.run_network(model.network, voxels[None])[0].argmax(0).cpu().numpy()
    masks = {
        label: (classes == class_index) & (intensities != OUT_OF_VIEW_INTENSITY)
        for class_index, label in enumerate(config.labels, start=1)
    }

    def compute_volume_ml(artifact: FlagCode) -> float:
        return float(masks[artifact].sum() * stride**3 * grid.voxel_volume_ml)

    is_tissue = intensities > MIN_TISSUE_INTENSITY
    motion_fraction = np.sum(masks[FlagCode.MOTION] & is_tissue) / max(is_tissue.sum(), 1)
    is_detected = {
        FlagCode.METAL: compute_volume_ml(FlagCode.METAL) >= MIN_METAL_VOLUME_ML,
        FlagCode.MOTION: motion_fraction >= MIN_MOTION_FRACTION,
        FlagCode.DEFACED: compute_volume_ml(FlagCode.DEFACED) >= MIN_DEFACED_VOLUME_ML,
    }
    return tuple(artifact for artifact in is_detected if is_detected[artifact])
