"""Predictions: masks, with what is needed to move their levels without rerunning the networks.

A prediction is stored in a cohort's ``draft.json`` and in a Slicer scene, and is sent between
processes, always in the form that ``to_dict`` returns.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NotRequired, Self, TypedDict

import numpy as np

from ..errors import InputError
from .anatomy import DIVISIONS, LEVELS, AirwayRegion, Boundary
from .enums import Mode, PlaneOrientation
from .flags import Flag
from .frame_detail import FrameDetail, FrameDetailDict
from .geometry import Grid, transform_points
from .head_pose import HeadPose, PoseSource
from .levels import (
    BoundaryPlanes,
    BoundaryPoints,
    Levels,
    LevelsDict,
    resolve_boundaries,
    resolve_series_boundaries,
)
from .partitioning import (
    CuttingPlanes,
    divide_airway,
    is_between_levels,
    move_divisions,
    trim_to_levels,
)
from .provenance import Provenance, ProvenanceDict
from .segmentation import FrameMasks, Mask, MaskDict, Segmentation, merge_masks
from .types import Array

PREDICTION_FORMAT = 2


class PoseAxesDict(TypedDict):
    """A stored ``HeadPose``. Its axes are in voxel coordinates, like the proposed points."""

    anterior_ijk: list[float]
    superior_ijk: list[float]
    source: str


class PredictionDict(TypedDict):
    """The stored fields of every prediction.

    The proposed points are in voxel coordinates, so they follow a scan that is moved in Slicer.
    Format 1 lacks the last two keys. Its planes were horizontal in the scanner.
    """

    format: int
    shape: list[int]
    proposed_ijk: dict[str, list[float]]
    provenance: ProvenanceDict
    levels: LevelsDict
    head_pose: NotRequired[PoseAxesDict]
    planes: NotRequired[str]


class StaticPredictionDict(PredictionDict):
    """A stored ``StaticPrediction``. ``cut_off`` holds its ``trimmed`` masks.

    Format 1 lacks the last three keys.
    """

    segmentation: dict[str, MaskDict]
    cut_off: dict[str, MaskDict]
    custom: NotRequired[dict[str, MaskDict | None]]
    guessed_levels: NotRequired[list[str]]
    outdated: NotRequired[bool]


class SeriesMetadataDict(TypedDict, total=False):
    """A stored ``SeriesMetadata``, with its attributes in the same order."""

    blank_frames: list[int]
    drift_mm: float
    slice: int | None
    parts: list[str | None]
    slice_positions_mm: list[float | None]
    brought: bool


class DynamicPredictionDict(PredictionDict):
    """A stored ``DynamicPrediction``. ``cut_off`` is ``trimmed``, and ``found`` is ``metadata``.

    Format 1 lacks ``details``.
    """

    mode: str
    masks: list[MaskDict | None]
    cut_off: list[MaskDict | None]
    found: SeriesMetadataDict
    details: NotRequired[list[FrameDetailDict]]


@dataclass(frozen=True, kw_only=True)
class Prediction(ABC):
    """The interface of static and dynamic predictions.

    Attributes
    ----------
    proposed_ras
        Where each boundary was proposed. A boundary that is unknown is absent.
    levels
        The user's levels at the last ``apply_levels``, or None before the first.
    head_pose
        The head's orientation in the scanner.
    plane_orientation
        Whether the proposed planes and the axial sections follow ``head_pose``.
    label_path
        The label file that the masks were read from, if any. It is not stored.
    label_flags
        Warnings from reading that file. They are not stored.
    """

    proposed_ras: BoundaryPoints
    provenance: Provenance = field(default_factory=Provenance)
    levels: Levels | None = None
    head_pose: HeadPose = field(default_factory=HeadPose)
    plane_orientation: PlaneOrientation = PlaneOrientation.ANATOMICAL
    label_path: Path | None = None
    label_flags: tuple[Flag, ...] = ()

    @property
    def section_pose(self) -> HeadPose:
        """The pose that orients the proposed planes and the axial sections."""
        if self.plane_orientation == PlaneOrientation.SCANNER:
            return HeadPose()
        return self.head_pose

    @property
    def boundary_planes(self) -> BoundaryPlanes:
        """The plane of each boundary in effect."""
        return self._resolve_boundaries(self.levels or Levels())[0]

    @property
    def boundaries_ras(self) -> BoundaryPoints:
        """Where each boundary in effect crosses the airway."""
        return self._resolve_boundaries(self.levels or Levels())[1]

    @abstractmethod
    def apply_levels(self, levels: Levels) -> Self:
        """Return the prediction cut at ``levels``, and at the proposed levels where unset.

        Only a level that has moved trims the masks, so an edit beyond another level is kept.
        Voxels that an earlier level trimmed are restored when it moves back.

        Raises
        ------
        LevelsError
            If the levels in effect are out of order.
        """

    @abstractmethod
    def to_dict(self) -> PredictionDict:
        """Return the prediction as JSON-compatible values."""

    @abstractmethod
    def _resolve_boundaries(self, levels: Levels) -> tuple[BoundaryPlanes, BoundaryPoints]: ...

    def _find_moved_levels(self, planes: BoundaryPlanes) -> BoundaryPlanes:
        """Return the levels among ``planes`` that differ from those last applied."""
        previous = {} if self.levels is None else self._resolve_boundaries(self.levels)[0]
        return {
            boundary: plane
            for boundary, plane in planes.items()
            if boundary in LEVELS and not plane.coincides_with(previous.get(boundary))
        }

    def _serialize_common_fields(self, grid: Grid) -> PredictionDict:
        ras_to_ijk = grid.ras_to_ijk[:3, :3]
        return {
            "format": PREDICTION_FORMAT,
            "shape": list(grid.shape),
            "proposed_ijk": {
                boundary.value: transform_points(grid.ras_to_ijk, point).tolist()
                for boundary, point in self.proposed_ras.items()
            },
            "provenance": self.provenance.to_dict(),
            "levels": (self.levels or Levels()).to_dict(),
            "head_pose": {
                "anterior_ijk": (ras_to_ijk @ self.head_pose.anterior_ras).tolist(),
                "superior_ijk": (ras_to_ijk @ self.head_pose.superior_ras).tolist(),
                "source": self.head_pose.source.value,
            },
            "planes": self.plane_orientation.value,
        }


def _check_stored_prediction(data: PredictionDict, grid: Grid) -> None:
    if data["format"] > PREDICTION_FORMAT:
        raise InputError(
            f"The stored result has format {data['format']}, from a newer UpperAirwaySeg. "
            "Update UpperAirwaySeg."
        )
    if tuple(data["shape"]) != grid.shape:
        raise InputError(
            f"The scan has been cropped or resampled since it was segmented (shape {grid.shape}, "
            f"was {tuple(data['shape'])}). Segment it again."
        )


def _restore_proposed_points(data: PredictionDict, grid: Grid) -> BoundaryPoints:
    return {
        Boundary(name): transform_points(grid.ijk_to_ras, point_ijk)
        for name, point_ijk in data["proposed_ijk"].items()
    }


@dataclass(frozen=True, kw_only=True)
class StaticPrediction(Prediction):
    """The structures of a static scan.

    Attributes
    ----------
    segmentation
        The structures within the levels.
    trimmed
        The voxels that the levels have trimmed off, edits included.
    guessed_levels
        The levels whose proposal is extrapolated, because the image does not show the landmark.
    is_outdated
        Whether it was stored in format 1, which has neither the pose nor the guessed levels.
    """

    segmentation: Segmentation
    trimmed: Segmentation
    guessed_levels: frozenset[Boundary] = frozenset()
    is_outdated: bool = False

    @classmethod
    def from_segmentation(
        cls, segmentation: Segmentation, proposed_ras: BoundaryPoints | None = None
    ) -> "StaticPrediction":
        """Wrap masks and their proposed boundaries. No level is applied yet."""
        return cls(
            segmentation=segmentation,
            trimmed=Segmentation(segmentation.grid, {}),
            proposed_ras=proposed_ras or {},
            head_pose=segmentation.head_pose or HeadPose(),
        )

    @classmethod
    def from_dict(cls, data: StaticPredictionDict, grid: Grid) -> "StaticPrediction":
        """Restore a prediction from the output of ``to_dict``, onto its scan's ``grid``.

        Raises
        ------
        InputError
            If ``data`` has a newer format, or ``grid`` has another shape.
        """
        _check_stored_prediction(data, grid)

        def restore_segmentation(masks: dict[str, MaskDict]) -> Segmentation:
            return Segmentation(grid, {name: Mask.from_dict(mask) for name, mask in masks.items()})

        return cls(
            segmentation=restore_segmentation(data["segmentation"]).add_custom_masks(
                (title, Mask.from_dict(mask) if mask else None)
                for title, mask in data.get("custom", {}).items()
            ),
            trimmed=restore_segmentation(data["cut_off"]),
            head_pose=_restore_head_pose(data.get("head_pose"), grid),
            plane_orientation=PlaneOrientation(data.get("planes", PlaneOrientation.SCANNER)),
            guessed_levels=frozenset(map(Boundary, data.get("guessed_levels", []))),
            is_outdated=data.get("outdated", data["format"] == 1),
            proposed_ras=_restore_proposed_points(data, grid),
            provenance=Provenance.from_dict(data["provenance"]),
            levels=Levels.from_dict(data["levels"]),
        )

    @property
    def has_landmarks(self) -> bool:
        """Whether the locator proposed the boundaries. Supplied labels have only user levels."""
        return Boundary.LUMEN_END in self.proposed_ras

    def apply_edit(self, segmentation: Segmentation) -> Self:
        """Return the prediction with a person's edited ``segmentation``, marked as edited."""
        provenance = replace(self.provenance, is_edited=True)
        return replace(self, segmentation=segmentation, provenance=provenance)

    def apply_levels(self, levels: Levels) -> Self:
        planes, _ = self._resolve_boundaries(levels)
        moved = self._find_moved_levels(planes)
        if not moved:
            return replace(self, levels=levels)
        untrimmed = self.segmentation.merge(self.trimmed)
        cutting_planes = CuttingPlanes.create(untrimmed, planes, levels.get_planes())
        segmentation = move_divisions(self.segmentation, cutting_planes, moved)
        trimmed = move_divisions(self.trimmed, cutting_planes, moved)
        if planes.keys() >= set(DIVISIONS):
            segmentation = divide_airway(segmentation, cutting_planes)
            trimmed = divide_airway(trimmed, cutting_planes)
        kept, newly_trimmed = trim_to_levels(segmentation, cutting_planes.select(moved))
        restored, still_trimmed = trim_to_levels(trimmed, cutting_planes)
        return replace(
            self,
            segmentation=kept.merge(restored),
            trimmed=newly_trimmed.merge(still_trimmed),
            levels=levels,
        )

    def to_dict(self) -> StaticPredictionDict:
        return {
            **self._serialize_common_fields(self.segmentation.grid),
            "segmentation": {
                name: mask.to_dict() for name, mask in self.segmentation.masks.items()
            },
            "cut_off": {name: mask.to_dict() for name, mask in self.trimmed.masks.items()},
            "custom": {
                title: mask.to_dict() if mask else None
                for title, mask in self.segmentation.custom_masks.items()
            },
            "guessed_levels": sorted(level.value for level in self.guessed_levels),
            "outdated": self.is_outdated,
        }

    def _resolve_boundaries(self, levels: Levels) -> tuple[BoundaryPlanes, BoundaryPoints]:
        return resolve_boundaries(self.proposed_ras, levels, self.section_pose.superior_ras)


def _restore_head_pose(data: PoseAxesDict | None, grid: Grid) -> HeadPose:
    if data is None or data["source"] == PoseSource.SCANNER:
        return HeadPose()
    ijk_to_ras = grid.ijk_to_ras[:3, :3]
    return HeadPose.from_axes(
        ijk_to_ras @ data["anterior_ijk"],
        ijk_to_ras @ data["superior_ijk"],
        PoseSource(data["source"]),
    )


@dataclass(frozen=True, kw_only=True)
class SeriesMetadata:
    """What inference observed about a series, besides its masks.

    Attributes
    ----------
    blank_frames
        The indices of frames that have no signal, or no labels.
    drift_mm
        The range of the hard palate's height over the frames.
    selected_slice
        For a multi-slice sagittal cine, the index of the slice that was segmented.
    slice_regions
        For an axial cine, the region that each slice crosses; None if it misses the airway.
    slice_positions_mm
        For an axial cine, each slice's distance below the hard palate, if it is known.
    is_user_supplied
        Whether the masks come from a label file.
    """

    blank_frames: tuple[int, ...] = ()
    drift_mm: float = 0.0
    selected_slice: int | None = None
    slice_regions: tuple[AirwayRegion | None, ...] = ()
    slice_positions_mm: tuple[float | None, ...] = ()
    is_user_supplied: bool = False

    @classmethod
    def from_dict(cls, data: SeriesMetadataDict) -> "SeriesMetadata":
        """Restore the metadata from the output of ``to_dict``."""
        regions = [None if name is None else AirwayRegion(name) for name in data.get("parts", [])]
        return cls(
            blank_frames=tuple(data.get("blank_frames", [])),
            drift_mm=data.get("drift_mm", 0.0),
            selected_slice=data.get("slice"),
            slice_regions=tuple(regions),
            slice_positions_mm=tuple(data.get("slice_positions_mm", [])),
            is_user_supplied=data.get("brought", False),
        )

    def to_dict(self) -> SeriesMetadataDict:
        """Return the metadata as JSON-compatible values."""
        return {
            "blank_frames": list(self.blank_frames),
            "drift_mm": self.drift_mm,
            "slice": self.selected_slice,
            "parts": [None if region is None else region.value for region in self.slice_regions],
            "slice_positions_mm": list(self.slice_positions_mm),
            "brought": self.is_user_supplied,
        }


@dataclass(frozen=True, kw_only=True)
class DynamicPrediction(Prediction):
    """The airway in each frame of a series. The same boundaries apply to all frames.

    Attributes
    ----------
    grid
        The geometry of one frame.
    masks
        Each frame's lumen within the levels.
    trimmed
        Each frame's lumen that the levels have trimmed off.
    details
        The networks' other estimates for each frame. It is empty if there are none.
    """

    mode: Mode
    grid: Grid
    masks: FrameMasks
    trimmed: FrameMasks
    details: list[FrameDetail] = field(default_factory=list)
    metadata: SeriesMetadata = field(default_factory=SeriesMetadata)

    @classmethod
    def from_dict(cls, data: DynamicPredictionDict, grid: Grid) -> "DynamicPrediction":
        """Restore a prediction from the output of ``to_dict``, onto its series' ``grid``.

        Raises
        ------
        InputError
            If ``data`` has a newer format, or ``grid`` has another shape.
        """
        _check_stored_prediction(data, grid)
        return cls(
            mode=Mode(data["mode"]),
            grid=grid,
            masks=[Mask.from_dict(mask) if mask else None for mask in data["masks"]],
            trimmed=[Mask.from_dict(mask) if mask else None for mask in data["cut_off"]],
            details=[FrameDetail.from_dict(detail, grid) for detail in data.get("details", [])],
            metadata=SeriesMetadata.from_dict(data["found"]),
            head_pose=_restore_head_pose(data.get("head_pose"), grid),
            plane_orientation=PlaneOrientation(data.get("planes", PlaneOrientation.SCANNER)),
            proposed_ras=_restore_proposed_points(data, grid),
            provenance=Provenance.from_dict(data["provenance"]),
            levels=Levels.from_dict(data["levels"]),
        )

    def get_details(self) -> list[FrameDetail]:
        """Return ``details``, or an empty detail for each frame if there are none."""
        return self.details or [FrameDetail()] * len(self.masks)

    def get_untrimmed_masks(self) -> FrameMasks:
        """Return each frame's whole lumen, including what the levels have trimmed off."""
        return [merge_masks(pair) for pair in zip(self.masks, self.trimmed, strict=True)]

    def apply_edit(self, masks: FrameMasks) -> Self:
        """Return the prediction with a person's edited ``masks``, marked as edited."""
        edited = replace(self, masks=masks, provenance=replace(self.provenance, is_edited=True))
        frames = zip(
            self.details, self.get_untrimmed_masks(), edited.get_untrimmed_masks(), strict=False
        )
        details = [detail.apply_edit(before, after) for detail, before, after in frames]
        return replace(edited, details=details)

    def apply_levels(self, levels: Levels) -> Self:
        planes, _ = self._resolve_boundaries(levels)
        moved = self._find_moved_levels(planes)
        if not moved.keys() & {Boundary.SUPERIOR, Boundary.INFERIOR}:
            return replace(self, levels=levels)

        points_ras = self.grid.get_points_ras(np.ones(self.grid.shape, bool))
        is_kept = is_between_levels(points_ras, moved).reshape(self.grid.shape)
        is_restored = is_between_levels(points_ras, planes).reshape(self.grid.shape)
        masks, trimmed = [], []
        for frame_mask, frame_trimmed in zip(self.masks, self.trimmed, strict=True):
            kept, newly_trimmed = split_mask(frame_mask, is_kept)
            restored, still_trimmed = split_mask(frame_trimmed, is_restored)
            masks.append(merge_masks([kept, restored]))
            trimmed.append(merge_masks([newly_trimmed, still_trimmed]))
        return replace(self, masks=masks, trimmed=trimmed, levels=levels)

    def to_dict(self) -> DynamicPredictionDict:
        return {
            **self._serialize_common_fields(self.grid),
            "mode": self.mode.value,
            "masks": [mask.to_dict() if mask else None for mask in self.masks],
            "cut_off": [mask.to_dict() if mask else None for mask in self.trimmed],
            "found": self.metadata.to_dict(),
            "details": [detail.to_dict(self.grid) for detail in self.details],
        }

    def _resolve_boundaries(self, levels: Levels) -> tuple[BoundaryPlanes, BoundaryPoints]:
        normal_ras = self.section_pose.superior_ras
        return resolve_series_boundaries(self.mode, self.proposed_ras, levels, normal_ras)


def split_mask(mask: Mask | None, region: Array) -> tuple[Mask | None, Mask | None]:
    """Return the parts of ``mask`` inside and outside ``region``, a boolean array on its grid."""
    if mask is None:
        return None, None
    is_inside = region[mask.box][mask.voxels]
    return mask.select_voxels(is_inside), mask.select_voxels(~is_inside)
