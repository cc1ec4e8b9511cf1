"""The regions of interest (ROIs) in which networks run.

``from_dict`` raises ``ValueError``, naming the stored key, for a value of the wrong form.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NotRequired, TypedDict

import numpy as np

from ..core.anatomy import Landmark
from ..core.geometry import Grid
from ..core.levels import LandmarkPoints
from ..core.types import Array


class VolumeRoiDict(TypedDict):
    """A stored ``VolumeRoi``."""

    anchors: list[str]
    top: list[str | float]
    bottom: list[str | float]
    centre_mm: NotRequired[list[float]]
    size_mm: NotRequired[list[float]]


class CineRoiDict(TypedDict):
    """A stored ``CineRoi``."""

    anchors: list[str]
    margin_mm: float


class SliceRoiDict(TypedDict):
    """A stored ``SliceRoi``, with its attributes in the same order."""

    intensities: list[float]
    centre: NotRequired[list[float] | None]
    size_pixels: NotRequired[list[int]]


@dataclass(frozen=True, kw_only=True)
class VolumeRoi:
    """An axis-aligned box around landmarks: Xie's generalized ROI, in millimetres.

    Attributes
    ----------
    anchors
        The landmarks whose mean position the box follows along R and A.
    top, bottom
        A landmark, and the height of the box's face above it in millimetres.
    center_mm
        The offset of the box's centre from the anchors, along R and A.
    size_mm
        Its extent along R and A.
    """

    #: The key of this type of ROI in ``model.json``.
    STORED_KEY: ClassVar[str] = "region"

    anchors: tuple[Landmark, ...]
    top: tuple[Landmark, float]
    bottom: tuple[Landmark, float]
    center_mm: tuple[float, float] = (0.0, 0.0)
    size_mm: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_dict(cls, data: VolumeRoiDict) -> "VolumeRoi":
        """Restore the ROI from the output of ``to_dict``."""
        return cls(
            anchors=tuple(_parse_landmark("region.anchors", name) for name in data["anchors"]),
            top=_parse_height("region.top", data["top"]),
            bottom=_parse_height("region.bottom", data["bottom"]),
            center_mm=_parse_lengths("region.centre_mm", data.get("centre_mm", [0, 0])),
            size_mm=_parse_lengths("region.size_mm", data.get("size_mm", [0, 0])),
        )

    def to_dict(self) -> VolumeRoiDict:
        """Return the ROI as JSON-compatible values."""
        return {
            "anchors": [str(anchor) for anchor in self.anchors],
            "top": [str(self.top[0]), self.top[1]],
            "bottom": [str(self.bottom[0]), self.bottom[1]],
            "centre_mm": list(self.center_mm),
            "size_mm": list(self.size_mm),
        }

    def get_anchor_ra(self, landmarks_ras: LandmarkPoints) -> Array:
        """Return the mean R and A coordinates (2,) of the anchors among ``landmarks_ras``."""
        return np.asarray(np.mean([landmarks_ras[name][:2] for name in self.anchors], axis=0))

    def get_bounds_ras(self, landmarks_ras: LandmarkPoints) -> Array:
        """Return the minimum and maximum corners (2, 3) of the box around ``landmarks_ras``."""
        center_ra = self.get_anchor_ra(landmarks_ras) + self.center_mm
        half_size_mm = np.array(self.size_mm) / 2
        bottom_mm = landmarks_ras[self.bottom[0]][2] + self.bottom[1]
        top_mm = landmarks_ras[self.top[0]][2] + self.top[1]
        return np.array(
            [[*(center_ra - half_size_mm), bottom_mm], [*(center_ra + half_size_mm), top_mm]]
        )


@dataclass(frozen=True, kw_only=True)
class CineRoi:
    """In the plane of a cine: the bounding rectangle of ``anchors``, padded by ``margin_mm``."""

    STORED_KEY: ClassVar[str] = "window"

    anchors: tuple[Landmark, ...]
    margin_mm: float

    @classmethod
    def from_dict(cls, data: CineRoiDict) -> "CineRoi":
        """Restore the ROI from the output of ``to_dict``."""
        return cls(
            anchors=tuple(_parse_landmark("window.anchors", name) for name in data["anchors"]),
            margin_mm=float(data["margin_mm"]),
        )

    def to_dict(self) -> CineRoiDict:
        """Return the ROI as JSON-compatible values."""
        return {"anchors": [str(anchor) for anchor in self.anchors], "margin_mm": self.margin_mm}

    def get_bounds_mm(self, landmarks_mm: LandmarkPoints) -> Array:
        """Return the minimum and maximum corners (2, 2) around in-plane ``landmarks_mm``."""
        points = np.array([landmarks_mm[name][:2] for name in self.anchors])
        return np.array([points.min(axis=0) - self.margin_mm, points.max(axis=0) + self.margin_mm])


@dataclass(frozen=True, kw_only=True)
class SliceRoi:
    """The input of a baseline network: a fixed rectangle of each slice, on an intensity scale.

    Pairs are (row, column) of a slice in RAS voxel order.

    Attributes
    ----------
    intensity_scale
        The values that the baseline standardizes intensities to, or divides them by.
    center_fractions
        The rectangle's centre, as fractions of the slice's shape; None for the whole slice.
    size_pixels
        The rectangle's size or, for whole slices, the size of the training patches.
    """

    STORED_KEY: ClassVar[str] = "slicing"

    intensity_scale: tuple[float, ...]
    center_fractions: tuple[float, ...] | None = None
    size_pixels: tuple[int, ...] = (0, 0)

    @classmethod
    def from_dict(cls, data: SliceRoiDict) -> "SliceRoi":
        """Restore the ROI from the output of ``to_dict``."""
        center = data.get("centre")
        return cls(
            intensity_scale=tuple(data["intensities"]),
            center_fractions=None if center is None else tuple(center),
            size_pixels=tuple(data.get("size_pixels", [0, 0])),
        )

    def to_dict(self) -> SliceRoiDict:
        """Return the ROI as JSON-compatible values."""
        return {
            "intensities": list(self.intensity_scale),
            "centre": None if self.center_fractions is None else list(self.center_fractions),
            "size_pixels": list(self.size_pixels),
        }


def _parse_landmark(key: str, name: object) -> Landmark:
    if name not in list(Landmark):
        raise ValueError(f"{key} has {name!r}, which is not one of {', '.join(Landmark)}")
    return Landmark(str(name))


def _parse_height(key: str, values: Sequence[str | float]) -> tuple[Landmark, float]:
    if len(values) != 2:
        raise ValueError(f"{key}={values} is not a landmark and a height")
    return _parse_landmark(key, values[0]), float(values[1])


def _parse_lengths(key: str, values: Sequence[float]) -> tuple[float, float]:
    if len(values) != 2:
        raise ValueError(f"{key}={values} is not two lengths")
    return float(values[0]), float(values[1])


def create_covering_grid(
    bounds_ras: Array,
    image_grid: Grid,
    spacing_mm: float,
    size_multiples_ras: tuple[int, int, int],
    lattice_origin_ras: Array,
) -> Grid | None:
    """Create an axis-aligned grid over the part of a box that is in an image's field of view.

    Parameters
    ----------
    bounds_ras
        The box's minimum and maximum corners (2, 3), which may be infinite.
    image_grid
        The image's geometry.
    spacing_mm
        The isotropic spacing of the new grid.
    size_multiples_ras
        The numbers that must divide its voxel counts along R, A and S.
    lattice_origin_ras
        A point (3,) of the lattice that its voxels lie on. A small shift of the box therefore does
        not move the samples.

    Returns
    -------
    The grid, or None if the box is outside the field of view.
    """
    min_ras = np.maximum(bounds_ras[0], image_grid.corners_ras.min(axis=0) - spacing_mm)
    max_ras = np.minimum(bounds_ras[1], image_grid.corners_ras.max(axis=0) + spacing_mm)
    if np.any(max_ras <= min_ras):
        return None
    block_counts = np.ceil((max_ras - min_ras) / spacing_mm / size_multiples_ras - 1e-6)
    size_ras = block_counts * size_multiples_ras
    centered_origin_ras = (min_ras + max_ras - (size_ras - 1) * spacing_mm) / 2
    # An offset of exactly half a voxel is common, so rounding at 0.5 would be unstable.
    steps = np.floor((centered_origin_ras - lattice_origin_ras) / spacing_mm + 0.51)
    return Grid.create_axis_aligned(lattice_origin_ras + steps * spacing_mm, size_ras, spacing_mm)
