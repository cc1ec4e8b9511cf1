"""Reading and rasterizing outline files. ``outlining.md`` defines their format."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from matplotlib.path import Path as PolygonPath

from UpperAirwaySegLib.core.anatomy import (
    LATERAL_WALLS,
    PHARYNX_PARTS,
    STRUCTURES,
    Boundary,
    Landmark,
)
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.geometry import Grid, transform_points
from UpperAirwaySegLib.core.image import Series
from UpperAirwaySegLib.core.levels import BoundaryPoints, LandmarkPoints
from UpperAirwaySegLib.core.mode_detection import resolve_mode
from UpperAirwaySegLib.core.types import Array
from UpperAirwaySegLib.io.readers import read_scan

from .sources import OutlineSet, get_outline_path, get_scan_name

#: The RAS axes that are horizontal in, vertical in and normal to a plane, by orientation.
PLANE_AXES = {"sagittal": (1, 2, 0), "coronal": (0, 2, 1), "axial": (0, 1, 2)}
#: These structures are annotated only on the planes that have their key.
OPTIONAL_STRUCTURES = ("lateral_walls", "other_tongue", "nasal_cavity")
#: Where polygons overlap, the structure that is later in this tuple takes precedence.
OUTLINED_STRUCTURES = (
    *OPTIONAL_STRUCTURES,
    "tongue",
    "mandible",
    "fat_pads",
    "soft_palate",
    "airway",
    "epiglottis",
)
#: These structures are annotated only in the frames of a cine that have their key.
CINE_TISSUES = ("soft_palate", "epiglottis")
#: The key of the polygons that are excluded from training and scoring.
IGNORE_KEY = "unknown"
#: Sample points are offset from whole millimetres, so that none lies on a polygon's edge.
SAMPLE_OFFSET_MM = 0.26
#: A cine's outlines are used down to this distance below the vocal folds.
ANNOTATED_TRACHEA_MM = 12.0

#: The vertices (n, 2) of a polygon, in a plane's horizontal and vertical millimetres.
type Polygon = list[list[float]]
type PolygonsByStructure = dict[str, list[Polygon]]


class PlaneOutlinesDict(TypedDict):
    """One plane of an outline file. ``unread`` lists structures that are unannotated on it."""

    plane: str
    at_mm: float
    structures: PolygonsByStructure
    unread: NotRequired[list[str]]


class ScanOutlinesDict(TypedDict):
    """The outline file of a static scan. A landmark outside the field of view is None."""

    landmarks_ras: dict[str, list[float] | None]
    planes: list[PlaneOutlinesDict]


class CineOutlinesDict(TypedDict):
    """The outline file of a sagittal cine. Points are (A, S), and ``frames`` is keyed by index."""

    landmarks_as: dict[str, list[float]]
    frames: dict[str, PolygonsByStructure]


@dataclass(frozen=True)
class AnnotatedPlane:
    """A rasterized plane.

    Attributes
    ----------
    points_ras
        The sample points (n, 3), without those that are ignored.
    masks
        For each structure that is annotated on the plane, whether each point (n,) is inside it.
    """

    points_ras: Array
    masks: dict[str, Array]

    def crop(self, grid: Grid) -> "AnnotatedPlane":
        """Return the part of the plane that is in the field of view of ``grid``."""
        is_in_view = grid.contains(self.points_ras)
        masks = {name: mask[is_in_view] for name, mask in self.masks.items()}
        return AnnotatedPlane(self.points_ras[is_in_view], masks)

    def transform(self, affine: Array) -> "AnnotatedPlane":
        """Return the plane with a 4 x 4 ``affine`` applied to its points."""
        return replace(self, points_ras=transform_points(affine, self.points_ras))


@dataclass(frozen=True)
class ScanAnnotation:
    """The rasterized planes of a static scan, and its landmarks that are in view."""

    planes: list[AnnotatedPlane]
    landmarks_ras: BoundaryPoints

    def get_points_ras(self, name: str) -> Array:
        """Return the sample points (n, 3) of all planes that are inside the structure ``name``."""
        return np.concatenate(
            [plane.points_ras[plane.masks[name]] for plane in self.planes if name in plane.masks]
        )


@dataclass(frozen=True, kw_only=True)
class CineAnnotation:
    """A sagittal cine and its rasterized outlines.

    Attributes
    ----------
    grid
        The grid of the masks: one sagittal slice through the middle of the series.
    airway_masks, ignore_masks
        A boolean array on ``grid`` for each outlined frame, by frame index.
    tissue_masks
        The same for each name in ``CINE_TISSUES``, without the frames in which that tissue is
        unannotated. These masks do not overlap the airway's.
    """

    series: Series
    grid: Grid
    airway_masks: dict[int, Array]
    tissue_masks: dict[str, dict[int, Array]]
    ignore_masks: dict[int, Array]
    landmarks_ras: LandmarkPoints


def get_label_values(outlined_structure: str) -> list[int]:
    """Return the standard label values that ``outlined_structure`` comprises."""
    groups = {"airway": ("airway", *PHARYNX_PARTS), "lateral_walls": LATERAL_WALLS}
    names = groups.get(outlined_structure, (outlined_structure,))
    return [STRUCTURES[name].value for name in names]


def read_scan_outlines(path: Path) -> ScanOutlinesDict:
    """Parse the outline file of a static scan at ``path``."""
    outlines: ScanOutlinesDict = json.loads(path.read_bytes())
    return outlines


def read_cine_outlines(path: Path) -> CineOutlinesDict:
    """Parse the outline file of a cine at ``path``."""
    outlines: CineOutlinesDict = json.loads(path.read_bytes())
    return outlines


def parse_landmarks(points_ras: Mapping[str, list[float] | None]) -> BoundaryPoints:
    """Convert an outline file's ``points_ras`` to arrays, omitting those that are out of view."""
    return {Boundary(name): np.array(point, float) for name, point in points_ras.items() if point}


def read_scan_annotation(path: Path, grid: Grid, spacing_mm: float) -> ScanAnnotation:
    """Read the outline file at ``path``, and rasterize it at ``spacing_mm`` within ``grid``."""
    outlines = read_scan_outlines(path)
    planes = [rasterize_plane(plane, grid, spacing_mm) for plane in outlines["planes"]]
    return ScanAnnotation(planes, parse_landmarks(outlines["landmarks_ras"]))


def rasterize_plane(plane: PlaneOutlinesDict, grid: Grid, spacing_mm: float) -> AnnotatedPlane:
    """Sample the polygons of ``plane`` at ``spacing_mm``, within the field of view of ``grid``."""
    horizontal_axis, vertical_axis, _ = PLANE_AXES[plane["plane"]]
    min_ras, max_ras = grid.corners_ras.min(axis=0), grid.corners_ras.max(axis=0)
    coordinates_mm = [
        np.arange(np.floor(min_ras[axis]) + SAMPLE_OFFSET_MM, max_ras[axis], spacing_mm)
        for axis in (horizontal_axis, vertical_axis)
    ]
    points_mm = np.stack(np.meshgrid(*coordinates_mm), axis=-1).reshape(-1, 2)
    points_ras = np.full((len(points_mm), 3), float(plane["at_mm"]))
    points_ras[:, [horizontal_axis, vertical_axis]] = points_mm

    polygons = plane["structures"]
    class_indices = np.full(len(points_mm), -1)
    for class_index, name in enumerate(OUTLINED_STRUCTURES):
        class_indices[_is_in_polygons(points_mm, polygons.get(name, []))] = class_index
    is_ignored = _is_in_polygons(points_mm, polygons.get(IGNORE_KEY, []))
    is_valid = grid.contains(points_ras) & ~is_ignored
    masks = {
        name: class_indices[is_valid] == class_index
        for class_index, name in enumerate(OUTLINED_STRUCTURES)
        if _is_annotated(plane, name)
    }
    return AnnotatedPlane(points_ras[is_valid], masks)


def read_cine_annotation(scan_path: Path, spacing_mm: float) -> CineAnnotation:
    """Read the sagittal cine at ``scan_path``, and rasterize its outlines at ``spacing_mm``."""
    _, series = resolve_mode(read_scan(scan_path), Mode.SAGITTAL_CINE)
    if not isinstance(series, Series):
        raise TypeError(f"scan_path={scan_path} is not a cine.")
    outlines = read_cine_outlines(get_outline_path(get_scan_name(scan_path), OutlineSet.CINE))
    midline_mm = float(series.grid.corners_ras[:, 0].mean())
    landmarks_ras = {
        Landmark.VOCAL_FOLDS if name == Boundary.INFERIOR else Landmark(name): np.array(
            [midline_mm, *point]
        )
        for name, point in outlines["landmarks_as"].items()
    }

    corners_as = series.grid.corners_ras[:, 1:]
    origin_as = np.ceil(corners_as.min(axis=0)) + SAMPLE_OFFSET_MM
    size_as = (corners_as.max(axis=0) - origin_as) // spacing_mm
    grid = Grid.create_axis_aligned((midline_mm, *origin_as), (1, *size_as), spacing_mm)
    points_as = grid.get_points_ras(np.ones(grid.shape, bool))[:, 1:]
    is_too_low = points_as[:, 1] < landmarks_ras[Landmark.VOCAL_FOLDS][2] - ANNOTATED_TRACHEA_MM

    airway_masks, ignore_masks = {}, {}
    tissue_masks: dict[str, dict[int, Array]] = {name: {} for name in CINE_TISSUES}
    for frame_key, polygons in outlines["frames"].items():
        is_airway = _is_in_polygons(points_as, polygons["airway"])
        for name in polygons.keys() & CINE_TISSUES:
            is_tissue = _is_in_polygons(points_as, polygons[name])
            tissue_masks[name][int(frame_key)] = is_tissue.reshape(grid.shape)
            is_airway &= ~is_tissue
        is_ignored = _is_in_polygons(points_as, polygons.get(IGNORE_KEY, [])) | is_too_low
        airway_masks[int(frame_key)] = is_airway.reshape(grid.shape)
        ignore_masks[int(frame_key)] = is_ignored.reshape(grid.shape)
    return CineAnnotation(
        series=series,
        grid=grid,
        airway_masks=airway_masks,
        tissue_masks=tissue_masks,
        ignore_masks=ignore_masks,
        landmarks_ras=landmarks_ras,
    )


def _is_annotated(plane: PlaneOutlinesDict, name: str) -> bool:
    if name in plane.get("unread", []):
        return False
    return name not in OPTIONAL_STRUCTURES or name in plane["structures"]


def _is_in_polygons(points_mm: Array, polygons: Sequence[Polygon]) -> Array:
    is_inside = np.zeros(len(points_mm), bool)
    for polygon in polygons:
        is_inside |= PolygonPath(polygon).contains_points(points_mm)
    return is_inside
