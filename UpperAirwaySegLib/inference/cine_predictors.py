"""Inference on a sagittal or an axial cine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..core.anatomy import (
    MEASURED_REGIONS,
    PALATE_THICKNESS_MM,
    AirwayRegion,
    Boundary,
    Landmark,
)
from ..core.enums import Mode
from ..core.frame_detail import FractionMap, FrameDetail, FrameSegmentation
from ..core.geometry import transform_points
from ..core.head_pose import HeadPose, PoseSource
from ..core.image import Series
from ..core.levels import LandmarkPoints
from ..core.options import InferenceOptions
from ..core.prediction import SeriesMetadata
from ..core.segmentation import get_enclosing_box, merge_masks
from ..errors import ScanError
from .baseline_method import BaselineRegistry
from .bias_correction import BLANK_IMAGE_MESSAGE
from .cine import (
    FRAMES_PER_BATCH,
    Cine,
    SlicePlane,
    locate_palate_attachment,
    segment_cine,
    segment_cine_with_baseline,
)
from .head_tracking import FrameAlignment, HeadTracker
from .landmark_detection import detect_cine_landmarks
from .model import CINE_ROLES
from .roi import CineRoi
from .series_predictor import (
    BLANK_INTENSITY_FRACTION,
    DynamicPredictor,
    estimate_mean_intensity,
    propose_series_boundaries,
    sample_frame_indices,
)

#: An axial slice is nasopharyngeal or laryngeal only this far beyond the bounding landmark.
REGION_TOLERANCE_MM = 8.0
#: A sagittal slice is skipped if its palate tip is this much further from the slices' median
#: than the nearest one is.
MAX_PALATE_TIP_DEVIATION_MM = 15.0
#: The line from the epiglottis's base to the hard palate rises this steeply above the head's axial
#: plane: its mean in 87 adults, with a standard deviation of 7.4 degrees.
PHARYNX_ELEVATION_DEG = 72.4


@dataclass(frozen=True)
class _LocatedSlice:
    """The non-blank frames of a slice, and the landmarks of a sample of them."""

    cine: Cine
    detections_mm: list[LandmarkPoints]

    @property
    def landmarks_mm(self) -> LandmarkPoints:
        """The median of each landmark, in plane coordinates."""
        return {
            landmark: np.median([detection[landmark] for detection in self.detections_mm], axis=0)
            for landmark in self.detections_mm[0]
        }


class _CinePredictor(DynamicPredictor):
    """The steps that sagittal and axial cines share. Each slice is processed separately."""

    def __init__(
        self, series: Series, mode: Mode, options: InferenceOptions, baselines: BaselineRegistry
    ) -> None:
        super().__init__(CINE_ROLES[mode].locator, CINE_ROLES[mode].lumen, options, baselines)
        self._slice_count = int(series.grid.size_ijk[series.grid.slice_axis])
        planes = [SlicePlane(series.grid, mode, index) for index in range(self._slice_count)]
        frames = [series.frames[index] for index in range(len(series))]
        intensities = np.array(
            [
                [estimate_mean_intensity(plane.extract_pixels(frame)) for frame in frames]
                for plane in planes
            ]
        )
        median_intensities = np.median(intensities, axis=1, keepdims=True)
        self._is_blank = (intensities < BLANK_INTENSITY_FRACTION * median_intensities).any(axis=0)
        if self._is_blank.all():
            raise ScanError(BLANK_IMAGE_MESSAGE)
        self.metadata = SeriesMetadata(blank_frames=tuple(np.flatnonzero(self._is_blank).tolist()))
        # The frames are equalized, because a fast sequence is brighter before its steady state.
        gains = (median_intensities / np.maximum(intensities, 1e-30)).astype(np.float32)

        # The slices that show an airway, by slice index.
        self._slices: dict[int, _LocatedSlice] = {}
        errors: list[ScanError] = []
        for slice_index, plane in enumerate(planes):
            slice_frames = [
                plane.extract_pixels(frames[frame_index]) * gains[slice_index, frame_index]
                for frame_index in np.flatnonzero(~self._is_blank)
            ]
            try:
                self._slices[slice_index] = self._locate_slice(Cine(plane, slice_frames))
            except ScanError as error:
                errors.append(error)
        if not self._slices:
            raise errors[-1]

    def _locate_slice(self, cine: Cine) -> _LocatedSlice:
        sample = cine.stack_frames(sample_frame_indices(len(cine)), self._locator.config.spacing_mm)
        return _LocatedSlice(cine, detect_cine_landmarks(sample, self._locator, self._device))

    def _segment_slice(
        self, cine: Cine, landmarks_mm: LandmarkPoints
    ) -> Iterator[FrameSegmentation]:
        """Yield a segmentation for every frame of the series, which is empty for a blank one."""
        if self._baseline is None:
            # The plane's normal is along R, so the pitch is a rotation about its third axis.
            rotation = HeadPose(yaw_deg=-self.head_pose.pitch_deg if self._is_tilted else 0)
            frames = segment_cine(
                cine, self._lumen_model, landmarks_mm, rotation.head_to_ras, self._device
            )
        else:
            method, model = self._baseline
            frames = segment_cine_with_baseline(cine, method, model, self._device)
        alignments = _iter_alignments(cine, landmarks_mm)
        for is_blank in self._is_blank:
            yield (
                FrameSegmentation(None)
                if is_blank
                else next(alignments).annotate_frame(next(frames))
            )


class SagittalCinePredictor(_CinePredictor):
    """Segments one sagittal slice: of several, the one with the most airway."""

    def __init__(
        self, series: Series, options: InferenceOptions, baselines: BaselineRegistry
    ) -> None:
        super().__init__(series, Mode.SAGITTAL_CINE, options, baselines)
        slice_index = 0
        if self._slice_count > 1:
            slice_index = self._select_slice()
            self.metadata = replace(self.metadata, selected_slice=slice_index)
        self._slice = self._slices[slice_index]
        plane_to_ras = self._slice.cine.plane.plane_to_ras
        projected_ras = {
            landmark: transform_points(plane_to_ras, point_mm * (1, 1, 0))
            for landmark, point_mm in self._refine_landmarks().items()
        }
        self.proposed_ras = propose_series_boundaries(projected_ras, PALATE_THICKNESS_MM)
        pharynx_ras = projected_ras[Landmark.HARD_PALATE] - projected_ras[Landmark.EPIGLOTTIS_BASE]
        pitch_deg = np.degrees(np.arctan2(pharynx_ras[2], pharynx_ras[1])) - PHARYNX_ELEVATION_DEG
        self.head_pose = HeadPose(pitch_deg=round(float(pitch_deg), 1), source=PoseSource.PHARYNX)

    def segment_frames(self, inferior_mm: float) -> Iterator[FrameSegmentation]:
        # The ROI follows the landmarks, so lowering the vocal folds extends it.
        vocal_folds_ras = self.proposed_ras[Boundary.INFERIOR]
        extension_mm = max(vocal_folds_ras[2] - inferior_mm, 0)
        lowered_mm = self._slice.landmarks_mm[Landmark.VOCAL_FOLDS] - (0, extension_mm, 0)
        landmarks_mm = self._slice.landmarks_mm | {Landmark.VOCAL_FOLDS: lowered_mm}
        depth_mm = extension_mm + self._lumen_model.config.get_roi(CineRoi).margin_mm
        self.proposed_ras[Boundary.LUMEN_END] = vocal_folds_ras - (0, 0, depth_mm)
        return self._segment_slice(self._slice.cine, landmarks_mm)

    def _refine_landmarks(self) -> LandmarkPoints:
        """Return the landmarks, with the hard palate no lower than the soft palate's attachment."""
        cine, landmarks_mm = self._slice.cine, self._slice.landmarks_mm
        height_mm = self._device.run_with_cpu_fallback(
            locate_palate_attachment,
            cine,
            sample_frame_indices(len(cine))[::3],
            self._lumen_model,
            landmarks_mm,
            self._device,
        )
        if height_mm is not None:
            palate_mm = landmarks_mm[Landmark.HARD_PALATE]
            palate_mm[1] = max(palate_mm[1], height_mm)
        return landmarks_mm

    def _select_slice(self) -> int:
        tips_mm = np.array(
            [located.landmarks_mm[Landmark.PALATE_TIP][:2] for located in self._slices.values()]
        )
        deviations_mm = np.linalg.norm(tips_mm - np.median(tips_mm, axis=0), axis=1)
        candidates = [
            slice_index
            for slice_index, deviation_mm in zip(self._slices, deviations_mm, strict=True)
            if deviation_mm <= deviations_mm.min() + MAX_PALATE_TIP_DEVIATION_MM
        ]
        return max(candidates, key=self._count_airway_pixels)

    def _count_airway_pixels(self, slice_index: int) -> int:
        located = self._slices[slice_index]
        frames = self._segment_slice(located.cine, located.landmarks_mm)
        return sum(int(frame.lumen.voxels.sum()) for frame in frames if frame.lumen)


class AxialCinePredictor(_CinePredictor):
    """Segments every axial slice that shows an airway, and determines the region it crosses."""

    def __init__(
        self, series: Series, options: InferenceOptions, baselines: BaselineRegistry
    ) -> None:
        super().__init__(series, Mode.AXIAL_CINE, options, baselines)
        regions: list[AirwayRegion | None] = [None] * self._slice_count
        positions_mm: list[float | None] = [None] * self._slice_count
        for slice_index, located in self._slices.items():
            landmarks_mm = located.landmarks_mm
            regions[slice_index] = _classify_axial_slice(landmarks_mm)
            positions_mm[slice_index] = round(float(landmarks_mm[Landmark.HARD_PALATE][2]), 1)
        self.metadata = replace(
            self.metadata, slice_regions=tuple(regions), slice_positions_mm=tuple(positions_mm)
        )

    def segment_frames(self, inferior_mm: float) -> Iterator[FrameSegmentation]:  # noqa: ARG002
        frames_by_slice = [
            self._segment_slice(located.cine, located.landmarks_mm)
            for located in self._slices.values()
        ]
        slices_with_lumen = set()
        for frames in zip(*frames_by_slice, strict=True):
            for slice_index, frame in zip(self._slices, frames, strict=True):
                if frame.lumen:
                    slices_with_lumen.add(slice_index)
            yield _merge_slices(frames)

        # Outside the collapsible regions, a slice that never has lumen has missed the airway.
        regions = tuple(
            region if slice_index in slices_with_lumen or region in MEASURED_REGIONS else None
            for slice_index, region in enumerate(self.metadata.slice_regions)
        )
        self.metadata = replace(self.metadata, slice_regions=regions)
        if not any(regions):
            raise ScanError(
                "No slice crosses the pharynx. Provide a cine behind the palate or the tongue."
            )


def _iter_alignments(cine: Cine, landmarks_mm: LandmarkPoints) -> Iterator[FrameAlignment]:
    """Yield the head's position in each frame of ``cine``, which has ``landmarks_mm``."""
    plane = cine.plane
    palate_ras = transform_points(plane.plane_to_ras, landmarks_mm[Landmark.HARD_PALATE])
    tracker = HeadTracker(plane.grid, cine.get_frames(sample_frame_indices(len(cine))), palate_ras)
    indices = range(len(cine))
    for start in indices[::FRAMES_PER_BATCH]:
        yield from tracker.align_frames(cine.get_frames(indices[start : start + FRAMES_PER_BATCH]))


def _merge_slices(slices: Sequence[FrameSegmentation]) -> FrameSegmentation:
    """Combine one frame's axial ``slices``. It has their lowest confidence and median shift."""
    if len(slices) == 1:
        return slices[0]
    details = [segmentation.detail for segmentation in slices]
    air_fraction = None
    if maps := [detail.air_fraction for detail in details if detail.air_fraction]:
        box = get_enclosing_box(fraction_map.support for fraction_map in maps)
        air_fraction = FractionMap.from_array(
            np.sum([fraction_map.to_array(box) for fraction_map in maps], axis=0), box
        )
    shifts_ras = [detail.head_shift_ras for detail in details if detail.head_shift_ras]
    confidences = [detail.confidence for detail in details if detail.confidence is not None]
    detail = FrameDetail(
        air_fraction=air_fraction,
        confidence=min(confidences, default=None),
        head_shift_ras=tuple(np.median(shifts_ras, axis=0).tolist()) if shifts_ras else None,
    )
    return FrameSegmentation(merge_masks(segmentation.lumen for segmentation in slices), detail)


def _classify_axial_slice(landmarks_mm: LandmarkPoints) -> AirwayRegion:
    """Return the region that a slice crosses, from the landmarks' heights above it."""
    if landmarks_mm[Landmark.HARD_PALATE][2] < -REGION_TOLERANCE_MM:
        return AirwayRegion.NASOPHARYNGEAL
    if landmarks_mm[Landmark.EPIGLOTTIS_BASE][2] > REGION_TOLERANCE_MM:
        return AirwayRegion.LARYNGEAL
    if landmarks_mm[Landmark.PALATE_TIP][2] < 0:
        return AirwayRegion.RETROPALATAL
    return AirwayRegion.RETROGLOSSAL
