"""The coordinates in which the static networks run: the head upright, centred and of adult size.

Roll and yaw come from the symmetry of the face, and pitch from the locator, which is run again in
each estimate of the frame. The estimate therefore converges on the anatomy,
whichever way the head lies in the scanner.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..core.anatomy import Landmark
from ..core.field_of_view import FieldOfView
from ..core.geometry import Grid, transform_points
from ..core.head_pose import HeadPose, PoseSource
from ..core.levels import LandmarkPoints
from ..core.limits import SPACING_LIMITS_MM
from ..core.types import Array
from .bias_correction import BiasCorrectedImage
from .device import InferenceDevice
from .landmark_detection import detect_mirrored_landmarks
from .model import Model
from .symmetry import find_midsagittal_plane, measure_asymmetry

#: The locator's region of interest in the frame: its centre, and its size along R, A and S.
LOCATOR_CENTER_MM = np.array([0.0, 0.0, -24.0])
LOCATOR_SIZE_MM = np.array([128.0, 160.0, 192.0])
#: The estimate is refined until no landmark moves by more than this.
CONVERGENCE_TOLERANCE_MM = 1.0
MAX_REFINEMENT_COUNT = 3
#: The mean of the distances between the globes and from them to the hard palate, in a small adult.
#: A smaller head is magnified to this size.
MIN_ADULT_SKULL_SIZE_MM = 56.0
MAX_MAGNIFICATION = 1.8
#: Without the skull, the pose needs the soft palate and this length of the pharynx in view.
MIN_PHARYNX_LENGTH_MM = 40.0

_GLOBES = (Landmark.RIGHT_GLOBE, Landmark.LEFT_GLOBE)
#: The landmark is the globe's top, and its centre is this far below.
_GLOBE_RADIUS_MM = 12.0


@dataclass(frozen=True, kw_only=True)
class HeadFrame:
    """A similarity transform between RAS and the networks' coordinates.

    Attributes
    ----------
    pose
        Its rotation.
    origin_ras
        Its origin (3,), the hard palate landmark.
    magnification
        The frame's millimetres for each of the scanner's; 1 for an adult.
    is_mirrored
        Whether its x axis points left. The networks are not exactly symmetric, so they are shown
        every head with the same handedness, and a mirrored header changes no measurement.
    """

    pose: HeadPose
    origin_ras: Array
    magnification: float
    is_mirrored: bool = False

    @property
    def frame_to_ras(self) -> Array:
        """The 4 x 4 affine from the frame to RAS."""
        affine = self.pose.head_to_ras
        affine[:3, :3] /= self.magnification
        if self.is_mirrored:
            affine[:3, 0] *= -1
        affine[:3, 3] = self.origin_ras
        return affine

    @property
    def ras_to_frame(self) -> Array:
        """The inverse of ``frame_to_ras``."""
        return np.linalg.inv(self.frame_to_ras)

    def convert_landmarks(self, landmarks_ras: LandmarkPoints) -> LandmarkPoints:
        """Return ``landmarks_ras`` in this frame, in which the right globe has the larger x."""
        landmarks_mm = transform_landmarks(self.ras_to_frame, landmarks_ras)
        return _swap_globes(landmarks_mm) if self.is_mirrored else landmarks_mm


def estimate_head_frame(
    image: BiasCorrectedImage,
    field_of_view: FieldOfView,
    landmarks_ras: LandmarkPoints,
    locator: Model,
    device: InferenceDevice,
) -> tuple[HeadFrame, LandmarkPoints]:
    """Estimate the head's frame.

    Parameters
    ----------
    image, field_of_view
        The scan, and the part of it that holds signal.
    landmarks_ras
        The locator's first estimate, made in the scanner's axes.
    locator, device
        The network and where it runs.

    Returns
    -------
    The frame, and the landmarks that were detected in it, in RAS.
    """
    midsagittal_normal_ras = landmarks_ras[_GLOBES[0]] - landmarks_ras[_GLOBES[1]]
    frame = _create_frame(landmarks_ras, midsagittal_normal_ras, field_of_view)
    for _ in range(MAX_REFINEMENT_COUNT):
        if frame.pose.source != PoseSource.SCANNER:
            frame = _align_with_midsagittal_plane(image, frame, device)
            midsagittal_normal_ras = frame.pose.head_to_ras[:3, 0]
        refined_ras = _detect_in_frame(image, frame, locator, device)
        if refined_ras is None:
            break
        shift_mm = max(np.linalg.norm(refined_ras[key] - landmarks_ras[key]) for key in refined_ras)
        landmarks_ras = refined_ras
        frame = _create_frame(landmarks_ras, midsagittal_normal_ras, field_of_view)
        if shift_mm < CONVERGENCE_TOLERANCE_MM:
            break
    tip_mm = transform_points(frame.ras_to_frame, landmarks_ras[Landmark.PALATE_TIP])
    asymmetry = measure_asymmetry(image.transform(frame.ras_to_frame), tip_mm * (0, 1, 1))
    return replace(frame, is_mirrored=asymmetry < 0), landmarks_ras


def _align_with_midsagittal_plane(
    image: BiasCorrectedImage, frame: HeadFrame, device: InferenceDevice
) -> HeadFrame:
    aligned = image.transform(frame.ras_to_frame)
    corrected = frame.frame_to_ras @ device.run_with_cpu_fallback(
        lambda: find_midsagittal_plane(aligned, device.array_device)
    )
    pose = HeadPose.from_axes(corrected[:3, 1], corrected[:3, 2], frame.pose.source)
    return replace(frame, pose=pose, origin_ras=corrected[:3, 3])


def _create_frame(
    landmarks_ras: LandmarkPoints, right_ras: Array, field_of_view: FieldOfView
) -> HeadFrame:
    """Return the frame of ``landmarks_ras`` whose lateral axis is along ``right_ras`` (3,)."""
    right_globe_ras, left_globe_ras = landmarks_ras[_GLOBES[0]], landmarks_ras[_GLOBES[1]]
    hard_palate_ras = landmarks_ras[Landmark.HARD_PALATE]
    toward_globes_ras = (right_globe_ras + left_globe_ras) / 2 - hard_palate_ras
    source = _select_pose_source(landmarks_ras, field_of_view)
    pose = HeadPose()
    if source != PoseSource.SCANNER:
        pose = HeadPose.from_skull(right_ras, toward_globes_ras, source)
    distances_mm = np.linalg.norm([right_globe_ras - left_globe_ras, toward_globes_ras], axis=1)
    # The magnified voxels must stay within the limit that every scan is checked against.
    max_magnification = 0.999 * SPACING_LIMITS_MM[1] / field_of_view.grid.spacing_mm.max()
    magnification = min(
        max(MIN_ADULT_SKULL_SIZE_MM / distances_mm.mean(), 1), MAX_MAGNIFICATION, max_magnification
    )
    return HeadFrame(pose=pose, origin_ras=hard_palate_ras, magnification=float(magnification))


def _select_pose_source(landmarks_ras: LandmarkPoints, field_of_view: FieldOfView) -> PoseSource:
    hard_palate_ras = landmarks_ras[Landmark.HARD_PALATE]
    globe_centers_ras = [landmarks_ras[globe] - (0, 0, _GLOBE_RADIUS_MM) for globe in _GLOBES]
    if field_of_view.contains([hard_palate_ras, *globe_centers_ras]).all():
        return PoseSource.SKULL
    tip_ras = landmarks_ras[Landmark.PALATE_TIP]
    direction = hard_palate_ras - landmarks_ras[Landmark.VOCAL_FOLDS]
    offsets_mm = np.arange(-MIN_PHARYNX_LENGTH_MM, MIN_PHARYNX_LENGTH_MM)
    line_ras = tip_ras + np.outer(offsets_mm, direction / np.linalg.norm(direction))
    visible_length_mm = field_of_view.contains(line_ras).sum()
    if field_of_view.contains(tip_ras) and visible_length_mm >= MIN_PHARYNX_LENGTH_MM:
        return PoseSource.PHARYNX
    return PoseSource.SCANNER


def _detect_in_frame(
    image: BiasCorrectedImage, frame: HeadFrame, locator: Model, device: InferenceDevice
) -> LandmarkPoints | None:
    """Return the mean of the RAS landmarks that are detected in the frame and in its mirror image.

    That cancels the network's left-right bias. Return None if either detection fails.
    """
    spacing_mm = locator.config.spacing_mm
    multiples = locator.config.architecture.size_multiples_ras
    size_ras = np.ceil(LOCATOR_SIZE_MM / spacing_mm / multiples) * multiples
    origin_mm = LOCATOR_CENTER_MM - (size_ras - 1) / 2 * spacing_mm
    grid = Grid.create_axis_aligned(origin_mm, size_ras, spacing_mm)

    detections = detect_mirrored_landmarks(
        image.transform(frame.ras_to_frame), grid, locator, device
    )
    if detections is None:
        return None
    direct_ras = transform_landmarks(frame.frame_to_ras, detections[0])
    mirror_to_ras = replace(frame, is_mirrored=True).frame_to_ras
    mirrored_ras = _swap_globes(transform_landmarks(mirror_to_ras, detections[1]))
    return {key: (direct_ras[key] + mirrored_ras[key]) / 2 for key in direct_ras}


def _swap_globes(landmarks: LandmarkPoints) -> LandmarkPoints:
    right, left = _GLOBES
    return landmarks | {right: landmarks[left], left: landmarks[right]}


def transform_landmarks[Key](affine: Array, points: dict[Key, Array]) -> dict[Key, Array]:
    """Apply a 4 x 4 ``affine`` to each of the named ``points`` (3,)."""
    return {key: transform_points(affine, point) for key, point in points.items()}
