"""One slice of a cine: its plane, its frames, and the airway in each frame.

The frames are stacked along the plane's normal. A 2D network then takes adjacent frames as its
context, in the way that it takes adjacent slices of a static scan.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..core.anatomy import Landmark
from ..core.enums import Mode
from ..core.frame_detail import FrameSegmentation
from ..core.geometry import Grid
from ..core.image import Scan
from ..core.levels import LandmarkPoints
from ..core.mode_detection import CINE_NORMAL_AXIS
from ..core.segmentation import Mask
from ..core.types import Array, Box
from .baseline_method import BaselineMethod
from .bias_correction import FIELD_SPACING_MM, BiasCorrectedImage
from .device import InferenceDevice
from .frame_decoding import (
    average_into_voxels,
    crop_to_foreground,
    decode_frame,
    estimate_confidences,
    label_passages,
)
from .head_frame import transform_landmarks
from .model import Model
from .probability_map import predict_probabilities
from .roi import CineRoi

FRAMES_PER_BATCH = 48
#: The soft palate's attachment is this anterior length of the pixels above this mean probability.
ATTACHMENT_LENGTH_MM = 6.0
MIN_PALATE_PROBABILITY = 0.35
#: Its centre is this far above the hard palate landmark: the mean in the training cines.
ATTACHMENT_HEIGHT_MM = 2.0
#: An attachment that is further from the locator's landmark is not used.
MAX_ATTACHMENT_DISTANCE_MM = 15.0


class SlicePlane:
    """The coordinate system of one slice, in millimetres, with the slice at zero on the third axis.

    The axes are nearest to (A, S, R) for a sagittal slice, and to (R, A, S) for an axial one.

    Parameters
    ----------
    grid
        The geometry of one frame, with all its slices.
    mode
        A cine mode.
    slice_index
        The position along ``grid.slice_axis``.

    Attributes
    ----------
    box, grid
        The slice's box within a frame, and its geometry.
    plane_to_ras
        The 4 x 4 affine from plane coordinates to RAS.
    """

    def __init__(self, grid: Grid, mode: Mode, slice_index: int = 0) -> None:
        self.mode = mode
        self._voxel_axis = grid.slice_axis
        self._array_axis = 2 - grid.slice_axis
        box = [slice(0, size) for size in grid.shape]
        box[self._array_axis] = slice(slice_index, slice_index + 1)
        self.box = tuple(box)
        self.grid = grid.crop(self.box)

        normal_axis = CINE_NORMAL_AXIS[mode]
        normal = self.grid.ijk_to_ras[:3, self._voxel_axis] / self.grid.spacing_mm[self._voxel_axis]
        normal *= np.sign(normal[normal_axis])
        first_axis = (normal_axis + 1) % 3
        first_direction = np.eye(3)[first_axis] - normal * normal[first_axis]
        first_direction /= np.linalg.norm(first_direction)
        second_direction = np.cross(normal, first_direction)
        origin = normal * (normal @ self.grid.ijk_to_ras[:3, 3])
        self.plane_to_ras = np.eye(4)
        self.plane_to_ras[:3] = np.column_stack([first_direction, second_direction, normal, origin])

    def extract_pixels(self, frame: Array) -> Array:
        """Return the slice (row, column) of ``frame`` (k, j, i)."""
        return frame[self.box].squeeze(self._array_axis)

    def stack_pixels(self, images: Array | Sequence[Array], step_mm: float) -> Scan:
        """Stack ``images`` (t, row, column) ``step_mm`` apart, as a scan in plane coordinates."""
        in_plane_axes = [axis for axis in range(3) if axis != self._voxel_axis]
        ijk_to_plane = np.linalg.solve(self.plane_to_ras, self.grid.ijk_to_ras)
        affine = ijk_to_plane[:, [*in_plane_axes, self._voxel_axis, 3]]
        affine[2] = (0, 0, step_mm, 0)
        affine[:2, 2] = 0
        return Scan(np.asarray(images), affine)

    def expand_pixels(self, pixels: Array) -> Array:
        """Convert ``pixels`` (..., row, column) to a frame's axes (..., k, j, i)."""
        return np.expand_dims(pixels, self._array_axis - 3)

    def expand_box(self, pixel_box: Box) -> Box:
        """Convert the rows and columns of ``pixel_box`` to a box within a frame."""
        box = list(pixel_box)
        box.insert(self._array_axis, self.box[self._array_axis])
        return tuple(box)


class Cine:
    """The frames of one slice, with the bias field of their mean.

    Parameters
    ----------
    plane
        The slice's plane.
    frames
        Its pixels (row, column) in each frame.

    Raises
    ------
    ScanError
        If the mean is blank, noise or a CT.
    """

    def __init__(self, plane: SlicePlane, frames: list[Array]) -> None:
        self.plane = plane
        self._frames = frames
        total = sum(np.nan_to_num(frame.astype(np.float32), posinf=0, neginf=0) for frame in frames)
        mean = np.asarray(total) / len(frames)
        self._mean_image = BiasCorrectedImage(plane.stack_pixels([mean], FIELD_SPACING_MM))

    def __len__(self) -> int:
        return len(self._frames)

    def get_frames(self, frame_indices: Sequence[int]) -> list[Array]:
        """Return the frames at ``frame_indices`` as arrays (k, j, i) on the plane's grid."""
        return [self.plane.expand_pixels(self._frames[index]) for index in frame_indices]

    def get_stack_grid(self, frame_count: int, step_mm: float) -> Grid:
        """Return the grid of ``frame_count`` frames ``step_mm`` apart, in stored pixel order."""
        grid = self.plane.stack_pixels(self._frames[:1], step_mm).grid
        return Grid((frame_count, *grid.shape[1:]), grid.ijk_to_ras)

    def stack_frames(self, frame_indices: Sequence[int], step_mm: float) -> BiasCorrectedImage:
        """Stack the frames at ``frame_indices``, clipped to the valid range, ``step_mm`` apart."""
        frames = [self._frames[index] for index in np.clip(frame_indices, 0, len(self) - 1)]
        return self._mean_image.replace_scan(self.plane.stack_pixels(frames, step_mm))


def segment_cine(
    cine: Cine,
    model: Model,
    landmarks_mm: LandmarkPoints,
    plane_to_upright: Array,
    device: InferenceDevice,
) -> Iterator[FrameSegmentation]:
    """Yield the segmentation of each frame, by a default lumen network.

    Parameters
    ----------
    cine, model, device
        The input, the network and where it runs.
    landmarks_mm
        The landmarks, in plane coordinates, that position the network's ROI.
    plane_to_upright
        The 4 x 4 rotation within the plane that is applied to the network's input.
    """
    config, plane = model.config, cine.plane
    upright_mm = transform_landmarks(plane_to_upright, landmarks_mm)
    roi_bounds_mm = config.get_roi(CineRoi).get_bounds_mm(upright_mm)

    def segment_batch(
        image: BiasCorrectedImage, stack_grid: Grid, frame_range: slice
    ) -> list[FrameSegmentation]:
        stack_bounds_mm = (
            np.array([frame_range.start, frame_range.stop]) - 0.5
        ) * config.spacing_mm
        bounds_mm = np.column_stack([roi_bounds_mm, stack_bounds_mm])
        probability_map = predict_probabilities(image, model, bounds_mm, device)
        if probability_map is None:
            return [FrameSegmentation(None)] * (frame_range.stop - frame_range.start)
        confidences = estimate_confidences(probability_map.get_channel("airway"), config.spacing_mm)
        probability_map = crop_to_foreground(probability_map, is_cine=True)
        pixel_box = stack_grid.get_covering_box(probability_map.grid.corners_ras)[1:]
        grid, box = stack_grid.crop((frame_range, *pixel_box)), plane.expand_box(pixel_box)
        if 0 in grid.shape:
            return [FrameSegmentation(None)] * len(confidences)
        fractions = plane.expand_pixels(average_into_voxels(probability_map, grid)).swapaxes(0, 1)
        (passages,) = plane.expand_pixels(label_passages(probability_map, grid, is_cine=True))
        return [
            decode_frame(
                dict(zip(config.labels, frame, strict=True)), passage, plane.grid, box, confidence
            )
            for frame, passage, confidence in zip(fractions, passages, confidences, strict=True)
        ]

    for image, stack_grid, frame_range in _iter_batches(cine, model):
        if not np.array_equal(plane_to_upright, np.eye(4)):
            image, stack_grid = (
                image.transform(plane_to_upright),
                stack_grid.transform(plane_to_upright),
            )
        yield from device.run_with_cpu_fallback(segment_batch, image, stack_grid, frame_range)


def locate_palate_attachment(
    cine: Cine,
    frame_indices: Sequence[int],
    model: Model,
    landmarks_mm: LandmarkPoints,
    device: InferenceDevice,
) -> float | None:
    """Return the height at which the soft palate joins the hard palate's underside.

    Parameters
    ----------
    cine, frame_indices
        A sagittal cine, and the frames to average over.
    model, device
        The lumen network and where it runs.
    landmarks_mm
        The locator's landmarks, in plane coordinates.

    Returns
    -------
    The second plane coordinate, or None if the network finds no soft palate near the landmark.
    """
    config = model.config
    if "soft_palate" not in config.labels:
        return None
    context = config.context_slices
    frames = cine.stack_frames(np.pad(frame_indices, context, "edge").tolist(), config.spacing_mm)
    stack_bounds_mm = (np.array([0, len(frame_indices)]) + context - 0.5) * config.spacing_mm
    roi_bounds_mm = config.get_roi(CineRoi).get_bounds_mm(landmarks_mm)
    bounds_mm = np.column_stack([roi_bounds_mm, stack_bounds_mm])
    probability_map = predict_probabilities(frames, model, bounds_mm, device)
    if probability_map is None:
        return None
    weights = probability_map.get_channel("soft_palate").mean(0, keepdim=True).cpu().numpy()
    is_palate = weights > MIN_PALATE_PROBABILITY
    points_mm = probability_map.grid.get_points_ras(is_palate)
    is_anterior = points_mm[:, 0] > points_mm[:, 0].max(initial=-np.inf) - ATTACHMENT_LENGTH_MM
    if not is_anterior.any():
        return None
    center_mm = np.average(points_mm[is_anterior], axis=0, weights=weights[is_palate][is_anterior])
    distance_mm = np.linalg.norm((center_mm - landmarks_mm[Landmark.HARD_PALATE])[:2])
    if distance_mm > MAX_ATTACHMENT_DISTANCE_MM:
        return None
    return float(center_mm[1]) - ATTACHMENT_HEIGHT_MM


def segment_cine_with_baseline(
    cine: Cine, method: BaselineMethod, model: Model, device: InferenceDevice
) -> Iterator[FrameSegmentation]:
    """Yield the airway of each frame of ``cine``, by a ``model`` of ``method`` on ``device``."""
    for image, stack_grid, frame_range in _iter_batches(cine, model):
        airway = method.segment_cine_frames(image.scan, model, device).reorder_like(stack_grid)
        for voxels in cine.plane.expand_pixels(airway.voxels[frame_range]):
            yield FrameSegmentation(Mask.from_array(voxels, cine.plane.box))


def _iter_batches(cine: Cine, model: Model) -> Iterator[tuple[BiasCorrectedImage, Grid, slice]]:
    """Yield each batch's stack, its grid in stored pixel order, and its non-context frames."""
    step_mm, context = model.config.spacing_mm, model.config.context_slices
    for start in range(0, len(cine), FRAMES_PER_BATCH):
        frame_count = min(FRAMES_PER_BATCH, len(cine) - start)
        frame_indices = range(start - context, start + frame_count + context)
        yield (
            cine.stack_frames(frame_indices, step_mm),
            cine.get_stack_grid(len(frame_indices), step_mm),
            slice(context, context + frame_count),
        )
