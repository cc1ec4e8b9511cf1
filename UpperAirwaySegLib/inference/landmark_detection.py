"""Detecting the landmarks of the upper airway, in a whole volume or in a cine's frames."""

from collections.abc import Iterator
from itertools import permutations, product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..core.anatomy import Landmark
from ..core.geometry import Grid
from ..core.levels import LandmarkPoints
from ..errors import ScanError
from ..networks.landmark_voting import Votes, decode_votes
from .bias_correction import BiasCorrectedImage
from .device import InferenceDevice
from .model import Model
from .resampling import OUT_OF_VIEW_INTENSITY, compute_voxel_centers

#: The voting cells of a volume must cover this volume, and those of a cine's frame this area.
MIN_VOTING_VOLUME_ML = 40.0
MIN_VOTING_AREA_MM2 = 1800.0
#: A detection is rejected if even its most certain landmark has a larger expected error.
MAX_LANDMARK_ERROR_MM = 6.0
#: Above this expected error, the locator also runs on the other orientations of the volume.
ORIENTATION_CHECK_THRESHOLD_MM = 2.8
#: The volume is rejected if another orientation reduces the error below this fraction.
MIN_REORIENTED_ERROR_FRACTION = 0.75
NO_AIRWAY_MESSAGE = (
    "No upper airway was found. Provide an MRI that shows the pharynx, and check the "
    "orientation in its header."
)


def detect_landmarks(
    image: BiasCorrectedImage,
    locator: Model,
    device: InferenceDevice,
    *,
    check_orientation: bool = True,
) -> LandmarkPoints:
    """Detect the landmarks of a volume.

    Parameters
    ----------
    image, locator, device
        The input, the network and where it runs.
    check_orientation
        Whether to test an uncertain detection against the other orientations of the volume.

    Returns
    -------
    The RAS positions of all landmarks. Those outside the field of view are extrapolated.

    Raises
    ------
    ScanError
        If the image shows no upper airway, or its header contradicts the anatomy.
    """
    grid, voxels = _resample_for_locator(image, locator, device, (-np.inf, np.inf))
    votes, is_voter = _vote_in_volume(voxels, locator, device)
    error_mm = _get_min_error_mm(votes, is_voter)
    if error_mm > MAX_LANDMARK_ERROR_MM:
        raise ScanError(NO_AIRWAY_MESSAGE)
    if check_orientation and error_mm > ORIENTATION_CHECK_THRESHOLD_MM:
        _check_orientation(voxels, error_mm, locator, device)
    return _average_volume_votes(votes, is_voter, grid, locator)


def detect_mirrored_landmarks(
    image: BiasCorrectedImage, grid: Grid, locator: Model, device: InferenceDevice
) -> list[LandmarkPoints] | None:
    """Run ``locator`` on ``image`` within an axis-aligned ``grid`` that is centred on x = 0.

    Returns
    -------
    The landmarks of the image and those of its mirror image, or None if either shows no airway.
    """
    voxels = _resample_to_cpu(image, grid, locator, device)
    detections = []
    for volume in (voxels, voxels.flip(-1)):
        votes, is_voter = _vote_in_volume(volume, locator, device)
        if _get_min_error_mm(votes, is_voter) > MAX_LANDMARK_ERROR_MM:
            return None
        detections.append(_average_volume_votes(votes, is_voter, grid, locator))
    return detections


def detect_cine_landmarks(
    frames: BiasCorrectedImage, locator: Model, device: InferenceDevice
) -> list[LandmarkPoints]:
    """Detect the landmarks in each frame of one slice.

    Parameters
    ----------
    frames
        The output of ``Cine.stack_frames``, with the locator's spacing as its step.
    locator, device
        The network and where it runs.

    Returns
    -------
    The landmarks of each frame that shows an airway, in ``SlicePlane`` coordinates. The third
    coordinate is the landmark's signed distance from the plane.

    Raises
    ------
    ScanError
        If fewer than half of the frames show an airway.
    """
    spacing_mm = locator.config.spacing_mm
    stack_bounds_mm = (-0.5 * spacing_mm, (len(frames.scan.voxels) - 0.5) * spacing_mm)
    grid, voxels = _resample_for_locator(frames, locator, device, stack_bounds_mm)
    votes = _run_locator(voxels, locator, device)
    stride = locator.config.architecture.output_stride
    is_cell_in_view = voxels[:, ::stride, ::stride] != OUT_OF_VIEW_INTENSITY
    is_near_airway = (votes.near_airway_logit > 0) & is_cell_in_view
    cells_mm = compute_voxel_centers(grid)[0, ::stride, ::stride] * torch.tensor([1, 1, 0])

    detections = []
    for index in range(len(is_near_airway)):
        is_voter = _select_largest_component(is_near_airway[index])
        if is_voter.sum() * (stride * spacing_mm) ** 2 < MIN_VOTING_AREA_MM2:
            continue
        frame_votes = Votes._make(component[index] for component in votes)
        if _get_min_error_mm(frame_votes, is_voter) <= MAX_LANDMARK_ERROR_MM:
            detections.append(_average_votes(frame_votes, is_voter, cells_mm, locator))
    if len(detections) < len(is_near_airway) / 2:
        raise ScanError(NO_AIRWAY_MESSAGE)
    return detections


def _check_orientation(
    voxels: Tensor, error_mm: float, locator: Model, device: InferenceDevice
) -> None:
    for reoriented in _iter_reorientations(voxels):
        reoriented_error_mm = _get_min_error_mm(*_vote_in_volume(reoriented, locator, device))
        if reoriented_error_mm < MIN_REORIENTED_ERROR_FRACTION * error_mm:
            raise ScanError(
                "The orientation in the header is inconsistent with the anatomy (landmark error "
                f"{error_mm:.1f} mm; {reoriented_error_mm:.1f} mm after reorientation). "
                "Correct the header, or convert the scan again."
            )


def _iter_reorientations(voxels: Tensor) -> Iterator[Tensor]:
    """Yield the 23 other axis permutations and flips. The locator is left-right invariant."""
    _identity, *reorientations = product(permutations(range(3)), ((), (0,), (1,), (0, 1)))
    for axes, flipped_axes in reorientations:
        yield voxels.permute(axes).flip(flipped_axes)


def _resample_for_locator(
    image: BiasCorrectedImage,
    locator: Model,
    device: InferenceDevice,
    third_axis_bounds_mm: tuple[float, float],
) -> tuple[Grid, Tensor]:
    """Return the locator's grid, unbounded along the first two axes, and its input on the CPU."""
    bounds_mm = np.column_stack([[-np.inf, np.inf], [-np.inf, np.inf], third_axis_bounds_mm])
    grid = locator.config.create_input_grid(bounds_mm, image)
    if grid is None:
        raise ScanError(NO_AIRWAY_MESSAGE)
    return grid, _resample_to_cpu(image, grid, locator, device)


def _resample_to_cpu(
    image: BiasCorrectedImage, grid: Grid, locator: Model, device: InferenceDevice
) -> Tensor:
    return device.run_with_cpu_fallback(
        lambda: image.resample(grid, locator.config.spacing_mm, device.array_device).cpu()
    )


def _run_locator(voxels: Tensor, locator: Model, device: InferenceDevice) -> Votes:
    # Full precision is cheap for this network, and makes the levels independent of the device.
    outputs = device.run_with_cpu_fallback(
        lambda: device.run_network(locator.network, voxels[None], full_precision=True)[0].cpu()
    )
    return decode_votes(outputs.movedim(0, -1))


def _vote_in_volume(
    voxels: Tensor, locator: Model, device: InferenceDevice
) -> tuple[Votes, Tensor]:
    """Return the votes, and the mask of the cells that count. It is empty if there are too few."""
    votes = _run_locator(voxels, locator, device)
    stride = locator.config.architecture.output_stride
    is_cell_in_view = voxels[::stride, ::stride, ::stride] != OUT_OF_VIEW_INTENSITY
    is_voter = _select_largest_component((votes.near_airway_logit > 0) & is_cell_in_view)
    cell_volume_ml = (stride * locator.config.spacing_mm) ** 3 / 1000
    return votes, is_voter & (is_voter.sum() * cell_volume_ml >= MIN_VOTING_VOLUME_ML)


def _select_largest_component(mask: Tensor) -> Tensor:
    components, _ = ndimage.label(mask.numpy())
    sizes = np.bincount(components[mask.numpy()], minlength=1)
    return mask & torch.from_numpy(components == sizes.argmax())


def _get_min_error_mm(votes: Votes, is_voter: Tensor) -> float:
    """Return the expected error of the most certain landmark, as the voters' 10th percentile."""
    errors_mm = votes.expected_error_mm[is_voter]
    return float(errors_mm.quantile(0.1, dim=0).min()) if len(errors_mm) else np.inf


def _average_volume_votes(
    votes: Votes, is_voter: Tensor, grid: Grid, locator: Model
) -> LandmarkPoints:
    stride = locator.config.architecture.output_stride
    cells_ras = compute_voxel_centers(grid)[::stride, ::stride, ::stride]
    return _average_votes(votes, is_voter, cells_ras, locator)


def _average_votes(
    votes: Votes, is_voter: Tensor, cells_mm: Tensor, locator: Model
) -> LandmarkPoints:
    positions_mm = cells_mm[is_voter][:, None] + votes.offsets_mm[is_voter]
    weights = votes.expected_error_mm[is_voter][..., None] ** -4
    points_mm = ((positions_mm * weights).sum(0) / weights.sum(0)).double().numpy()
    return dict(zip(map(Landmark, locator.config.labels), points_mm, strict=True))
