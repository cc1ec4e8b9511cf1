"""Inference on a 3D+time series."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from ..core.anatomy import (
    CINE_LANDMARKS,
    Boundary,
    Landmark,
)
from ..core.field_of_view import FieldOfView
from ..core.frame_detail import FrameSegmentation
from ..core.geometry import transform_points
from ..core.image import Scan, Series
from ..core.levels import LandmarkPoints
from ..core.options import InferenceOptions
from ..core.segmentation import Mask, merge_masks
from ..core.types import Array
from .baseline_method import BaselineRegistry
from .bias_correction import BiasCorrectedImage
from .frame_decoding import (
    average_into_voxels,
    crop_to_foreground,
    decode_frame,
    estimate_confidences,
    label_passages,
)
from .head_frame import estimate_head_frame, transform_landmarks
from .head_tracking import FrameAlignment, HeadTracker
from .landmark_detection import detect_landmarks
from .model import NetworkRole
from .probability_map import predict_probabilities
from .roi import VolumeRoi
from .series_predictor import (
    BLANK_INTENSITY_FRACTION,
    DynamicPredictor,
    estimate_mean_intensity,
    propose_series_boundaries,
    sample_frame_indices,
)

#: In 3D+time, the network runs within this distance of the structures in the mean image, and at
#: least this far from their centre.
ROI_MARGIN_MM = 9.0
MIN_ROI_RADIUS_MM = 27.0
#: In 3D+time, the superior level is proposed this far above the highest voxel of the lumen.
ROOF_MARGIN_MM = 2.0
#: If there is no lumen above the hard palate, it is proposed this far above the hard palate.
DEFAULT_ROOF_HEIGHT_MM = 20.0

#: By frame index: the voxels and their alignment, or None for a blank frame.
type _FrameBatch = dict[int, tuple[Array, FrameAlignment] | None]


class VolumeSeriesPredictor(DynamicPredictor):
    """Segments a 3D+time series, in one ROI that is located on the mean of its frames."""

    def __init__(
        self, series: Series, options: InferenceOptions, baselines: BaselineRegistry
    ) -> None:
        super().__init__(NetworkRole.LOCATOR, NetworkRole.VOLUME_LUMEN, options, baselines)
        self._series = series
        samples = [series.frames[index] for index in sample_frame_indices(len(series))]
        mean = np.asarray(np.mean(samples, axis=0, dtype=np.float32))
        self._mean_image = BiasCorrectedImage(Scan(mean, series.ijk_to_ras))
        self._mean_intensity = estimate_mean_intensity(mean)
        landmarks_ras = detect_landmarks(self._mean_image, self._locator, self._device)
        head_frame, landmarks_ras = estimate_head_frame(
            self._mean_image,
            FieldOfView.from_grid(self._mean_image.scan.grid),
            landmarks_ras,
            self._locator,
            self._device,
        )
        self.head_pose = head_frame.pose
        # The network's coordinates, in which its ROI is axis-aligned.
        self._image, self._ras_to_upright = self._mean_image, np.eye(4)
        if self._is_tilted:
            self._ras_to_upright = self.head_pose.head_to_ras.T
            self._image = self._mean_image.transform(self._ras_to_upright)
        self._tracker = HeadTracker(series.grid, samples, landmarks_ras[Landmark.HARD_PALATE])
        roi = self._lumen_model.config.get_roi(VolumeRoi)
        self._bounds_mm = roi.get_bounds_ras(
            transform_landmarks(self._ras_to_upright, landmarks_ras)
        )
        (mean_frame,) = self._segment_volumes([self._mean_image.scan.voxels])
        roof_height_mm = self._estimate_roof_height_mm(
            mean_frame.lumen, landmarks_ras[Landmark.HARD_PALATE]
        )
        self.proposed_ras = propose_series_boundaries(landmarks_ras, roof_height_mm)
        self._tighten_roi(mean_frame, landmarks_ras)
        self._roi_bottom_mm = float(self._bounds_mm[0, 2])

    def segment_frames(self, inferior_mm: float) -> Iterator[FrameSegmentation]:
        vocal_folds_ras = self.proposed_ras[Boundary.INFERIOR]
        depth_mm = -self._lumen_model.config.get_roi(VolumeRoi).bottom[1]
        extension_mm = max(vocal_folds_ras[2] - depth_mm - inferior_mm, 0)
        self._bounds_mm[0, 2] = self._roi_bottom_mm - extension_mm
        self.proposed_ras[Boundary.LUMEN_END] = vocal_folds_ras - (0, 0, depth_mm + extension_mm)

        blank_frames: list[int] = []
        for batch in self._iter_batches(self._get_batch_size()):
            frames = iter(self._segment_volumes([item[0] for item in batch.values() if item]))
            blank_frames += [index for index, item in batch.items() if item is None]
            self.metadata = replace(self.metadata, blank_frames=tuple(blank_frames))
            for item in batch.values():
                yield item[1].annotate_frame(next(frames)) if item else FrameSegmentation(None)

    def _tighten_roi(self, mean_frame: FrameSegmentation, landmarks_ras: LandmarkPoints) -> None:
        """Shrink the ROI's sides and top to the landmarks and the structures of ``mean_frame``."""
        mask = merge_masks([mean_frame.lumen, mean_frame.detail.soft_palate])
        if mask is None:
            return
        points_ras = [
            *self._get_points_ras(mask),
            *(landmarks_ras[name] for name in CINE_LANDMARKS),
        ]
        points_mm = transform_points(self._ras_to_upright, points_ras)
        # A pharynx that is collapsed on average may open wide in a few frames.
        min_mm, max_mm = points_mm.min(axis=0), points_mm.max(axis=0)
        center_mm = (min_mm + max_mm) / 2
        radii_mm = np.maximum((max_mm - min_mm) / 2 + ROI_MARGIN_MM, MIN_ROI_RADIUS_MM)
        self._bounds_mm[0, :2] = np.maximum(self._bounds_mm[0], center_mm - radii_mm)[:2]
        self._bounds_mm[1] = np.minimum(self._bounds_mm[1], center_mm + radii_mm)

    def _estimate_roof_height_mm(self, lumen: Mask | None, hard_palate_ras: Array) -> float:
        """Return the height of the sphenoid sinus's floor above the hard palate."""
        if lumen is None:
            return DEFAULT_ROOF_HEIGHT_MM
        # The level must clear the lumen whether it is horizontal in the scanner or in the head.
        normals_ras = np.array([(0, 0, 1), self.head_pose.superior_ras])
        heights_mm = (
            (self._get_points_ras(lumen) - hard_palate_ras) @ normals_ras.T / normals_ras[:, 2]
        )
        height_mm = float(heights_mm.max())
        return height_mm + ROOF_MARGIN_MM if height_mm > 0 else DEFAULT_ROOF_HEIGHT_MM

    def _get_points_ras(self, mask: Mask) -> Array:
        return self._series.grid.crop(mask.box).get_points_ras(mask.voxels)

    def _get_batch_size(self) -> int:
        frame_grid = self._series.grid
        config = self._lumen_model.config
        input_grid = config.create_input_grid(self._bounds_mm, self._image)
        # Whole frames are held in memory too, so a small ROI must not give an unbounded batch.
        voxel_count = max(np.prod((input_grid or frame_grid).shape), np.prod(frame_grid.shape) // 4)
        return self._device.run_with_cpu_fallback(self._device.get_batch_size, int(voxel_count))

    def _iter_batches(self, batch_size: int) -> Iterator[_FrameBatch]:
        """Yield the output of ``_read_frames`` for each batch, while a thread reads the next."""
        indices = range(len(self._series))
        with ThreadPoolExecutor(1) as reader:
            current = reader.submit(self._read_frames, indices[:batch_size])
            for start in indices[batch_size::batch_size]:
                prefetched = reader.submit(self._read_frames, indices[start : start + batch_size])
                yield current.result()
                current = prefetched
            yield current.result()

    def _read_frames(self, indices: range) -> _FrameBatch:
        """Return frames in RAS voxel order, scaled to the mean intensity."""
        frames: _FrameBatch = {}
        for index in indices:
            voxels = self._series.frames[index]
            intensity_fraction = estimate_mean_intensity(voxels) / self._mean_intensity
            frames[index] = None
            if intensity_fraction > BLANK_INTENSITY_FRACTION:
                equalized = voxels / np.float32(intensity_fraction)
                (alignment,) = self._tracker.align_frames([voxels])
                frames[index] = self._series.grid.to_ras_order(equalized)[0], alignment
        return frames

    def _segment_volumes(self, volumes: list[Array]) -> list[FrameSegmentation]:
        """Return a segmentation on the series' grid for each of ``volumes``, in RAS voxel order."""
        if not volumes:
            return []
        if self._baseline is None:
            return self._device.run_with_cpu_fallback(self._run_lumen_model, volumes)
        method, model = self._baseline
        masks = []
        for voxels in volumes:
            volume = Scan(voxels, self._mean_image.scan.ijk_to_ras)
            airway = method.segment_volume(volume, model, self._device)
            masks.append(Mask.from_array(airway.reorder_like(self._series.grid).voxels))
        return [FrameSegmentation(mask) for mask in masks]

    def _run_lumen_model(self, volumes: list[Array]) -> list[FrameSegmentation]:
        config = self._lumen_model.config
        probability_map = predict_probabilities(
            self._image, self._lumen_model, self._bounds_mm, self._device, volumes
        )
        if probability_map is None:
            return [FrameSegmentation(None)] * len(volumes)
        lumen = probability_map.probabilities[config.labels.index("airway") :: len(config.labels)]
        confidences = estimate_confidences(lumen, config.spacing_mm)
        probability_map = crop_to_foreground(probability_map, is_cine=False)
        frame_grid = self._series.grid.transform(self._ras_to_upright)
        box = frame_grid.get_covering_box(probability_map.grid.corners_ras)
        grid = frame_grid.crop(box)
        if 0 in grid.shape:
            return [FrameSegmentation(None)] * len(volumes)
        fractions = np.split(average_into_voxels(probability_map, grid), len(volumes))
        passages = label_passages(probability_map, grid, is_cine=False)
        return [
            decode_frame(
                dict(zip(config.labels, frame, strict=True)),
                passage,
                self._series.grid,
                box,
                confidence,
            )
            for frame, passage, confidence in zip(fractions, passages, confidences, strict=True)
        ]
