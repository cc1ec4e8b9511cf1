"""The planes that bound and divide the airway: the user's levels and the proposed ones."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from ..errors import LevelsError
from .anatomy import LEVELS, PRIMARY_LEVELS, Boundary, Landmark
from .enums import Mode
from .geometry import transform_points
from .image import Scan, Series
from .types import Array

#: A plane's normal must be within 60 degrees of the superior axis.
MIN_NORMAL_COSINE = 0.5
#: In a series, the proposed hard palate is kept this far inside the user's levels.
HARD_PALATE_CLEARANCE_MM = 0.2

#: Each landmark's position (3,) in millimetres.
type LandmarkPoints = dict[Landmark, Array]
#: The RAS point (3,) at which each known boundary crosses the airway.
type BoundaryPoints = dict[Boundary, Array]
type BoundaryPlanes = dict[Boundary, "Plane"]


class PlaneDict(TypedDict):
    """A stored ``Plane``."""

    point_ras: list[float]
    normal_ras: list[float]


#: Stored ``Levels``: the planes that are set, by level name.
type LevelsDict = dict[str, PlaneDict]


@dataclass(frozen=True)
class Plane:
    """A roughly axial plane.

    Attributes
    ----------
    point_ras
        Any point on the plane, in RAS millimetres.
    normal_ras
        Its normal, of any length, pointing up or down.

    Raises
    ------
    LevelsError
        If a coordinate is not finite, or the plane is 60 degrees or more from horizontal.
    """

    point_ras: tuple[float, ...]
    normal_ras: tuple[float, ...] = (0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "point_ras", tuple(map(float, self.point_ras)))
        object.__setattr__(self, "normal_ras", tuple(map(float, self.normal_ras)))
        if not np.isfinite([*self.point_ras, *self.normal_ras]).all():
            raise LevelsError(
                f"A level is not finite (point {self.point_ras}, normal {self.normal_ras}). "
                "Give its height in millimetres."
            )
        if abs(self.normal_ras[2]) <= MIN_NORMAL_COSINE * np.linalg.norm(self.normal_ras):
            raise LevelsError(
                "A level is too steep: it must be within 60 degrees of horizontal. "
                "Mark it on an axial slice."
            )

    @classmethod
    def from_height(cls, height_mm: float) -> "Plane":
        """Create the horizontal plane at the S coordinate ``height_mm``."""
        return cls((0.0, 0.0, float(height_mm)))

    @classmethod
    def from_dict(cls, data: PlaneDict) -> "Plane":
        """Restore a plane from the output of ``to_dict``."""
        return cls(tuple(data["point_ras"]), tuple(data["normal_ras"]))

    def to_dict(self) -> PlaneDict:
        """Return the plane as JSON-compatible values."""
        return {"point_ras": list(self.point_ras), "normal_ras": list(self.normal_ras)}

    def coincides_with(self, other: "Plane | None") -> bool:
        """Return whether ``other`` is within about a micrometre of this plane across a head."""
        probes_ras = np.array(self.point_ras) + [(0, 0, 0), (100, 0, 0), (0, 100, 0)]
        return other is not None and np.allclose(
            self.get_height_mm(probes_ras), other.get_height_mm(probes_ras), rtol=0, atol=1e-3
        )

    def get_height_mm(self, points_ras: ArrayLike) -> Array:
        """Return the plane's S coordinate at the R and A of each of ``points_ras`` (..., 3)."""
        slope = np.array(self.normal_ras[:2]) / self.normal_ras[2]
        offsets_mm = np.asarray(points_ras)[..., :2] - self.point_ras[:2]
        return np.asarray(self.point_ras[2] - offsets_mm @ slope)


@dataclass(frozen=True)
class Levels:
    """The levels that the user sets.

    Each is a height in RAS millimetres, which is horizontal in the scanner, a ``Plane``, or None
    to use the proposed level.

    Raises
    ------
    LevelsError
        If parallel levels are out of order.
    """

    superior: float | Plane | None = None
    hard_palate: float | Plane | None = None
    inferior: float | Plane | None = None
    palate_tip: float | Plane | None = None
    epiglottis_base: float | Plane | None = None

    def __post_init__(self) -> None:
        planes = self.get_planes()
        # The order of non-parallel planes is defined only at the airway, which is not yet located.
        if len({plane.normal_ras for plane in planes.values()}) == 1:
            heights_mm = {
                level: float(plane.get_height_mm((0, 0, 0))) for level, plane in planes.items()
            }
            check_level_order(heights_mm)

    @classmethod
    def from_slices(
        cls,
        scan: Scan | Series,
        superior: int | None = None,
        hard_palate: int | None = None,
        inferior: int | None = None,
        palate_tip: int | None = None,
        epiglottis_base: int | None = None,
    ) -> "Levels":
        """Create levels that lie on the slices of ``scan``.

        Parameters
        ----------
        superior, hard_palate, inferior, palate_tip, epiglottis_base
            Slice indices, from 0, along the voxel axis that is most nearly vertical.

        Raises
        ------
        LevelsError
            If an index is out of range, or the levels are out of order.
        """
        grid = scan.grid
        axis = grid.ras_axes[2]
        normal_ras = tuple((grid.ijk_to_ras[:3, axis] / grid.spacing_mm[axis]).tolist())

        def create_plane(slice_index: int | None) -> Plane | None:
            if slice_index is None:
                return None
            if not 0 <= slice_index < grid.size_ijk[axis]:
                raise LevelsError(
                    f"Slice index {slice_index} is outside 0 to {grid.size_ijk[axis] - 1}."
                )
            center_ijk = (grid.size_ijk - 1) / 2
            center_ijk[axis] = slice_index
            return Plane(tuple(transform_points(grid.ijk_to_ras, center_ijk).tolist()), normal_ras)

        slice_indices = superior, hard_palate, inferior, palate_tip, epiglottis_base
        return cls(*map(create_plane, slice_indices))

    @classmethod
    def from_dict(cls, data: LevelsDict) -> "Levels":
        """Restore levels from the output of ``to_dict``."""
        return cls(**{name: Plane.from_dict(plane) for name, plane in data.items()})

    def to_dict(self) -> LevelsDict:
        """Return the levels that are set, as JSON-compatible values."""
        return {level.value: plane.to_dict() for level, plane in self.get_planes().items()}

    def coincide_with(self, other: "Levels") -> bool:
        """Return whether ``other`` sets the same levels to the same planes."""
        planes, other_planes = self.get_planes(), other.get_planes()
        return planes.keys() == other_planes.keys() and all(
            plane.coincides_with(other_planes[level]) for level, plane in planes.items()
        )

    def get_planes(self) -> BoundaryPlanes:
        """Return the levels that are set, from superior to inferior."""
        planes = {}
        for level in LEVELS:
            value = getattr(self, level)
            if isinstance(value, Plane):
                planes[level] = value
            elif value is not None:
                planes[level] = Plane.from_height(value)
        return planes


def check_level_order(
    heights_mm: dict[Boundary, float], proposed_levels: Collection[Boundary] = ()
) -> None:
    """Raise ``LevelsError`` unless the levels in ``heights_mm`` descend in ``LEVELS`` order.

    The message says which of the offending levels are in ``proposed_levels``. One of the
    ``PRIMARY_LEVELS`` may pass a proposed palate tip or epiglottis base, which empties a region.
    """
    user_divisions = set(LEVELS).difference(PRIMARY_LEVELS, proposed_levels)

    def describe_level(level: Boundary) -> str:
        origin = "proposed " if level in proposed_levels else ""
        return f"the {origin}{level.replace('_', ' ')} level ({heights_mm[level]:.1f} mm)"

    for upper, lower in combinations([level for level in LEVELS if level in heights_mm], 2):
        is_ordered = {upper, lower} <= set(PRIMARY_LEVELS) or {upper, lower} & user_divisions
        if is_ordered and heights_mm[upper] <= heights_mm[lower]:
            raise LevelsError(
                f"The levels are out of order: {describe_level(upper)} must lie above "
                f"{describe_level(lower)}. Move one of them."
            )


def propose_level_points(landmarks_ras: LandmarkPoints) -> BoundaryPoints:
    """Return the midline points of a static scan's levels, from its ``landmarks_ras``."""
    globes_ras = np.array([landmarks_ras[Landmark.RIGHT_GLOBE], landmarks_ras[Landmark.LEFT_GLOBE]])
    return {
        Boundary.SUPERIOR: np.array([*globes_ras[:, :2].mean(axis=0), globes_ras[:, 2].max()]),
        Boundary.HARD_PALATE: landmarks_ras[Landmark.HARD_PALATE],
        Boundary.PALATE_TIP: landmarks_ras[Landmark.PALATE_TIP],
        Boundary.EPIGLOTTIS_BASE: landmarks_ras[Landmark.EPIGLOTTIS_BASE],
        Boundary.INFERIOR: landmarks_ras[Landmark.VOCAL_FOLDS],
    }


def create_proposed_planes(
    points_ras: BoundaryPoints, normal_ras: ArrayLike = (0.0, 0.0, 1.0)
) -> BoundaryPlanes:
    """Return a plane with the normal ``normal_ras`` (3,) through each of ``points_ras``.

    Heights are rounded to 0.1 mm, so that typing in a displayed height does not move the point.
    """
    normal = tuple(np.asarray(normal_ras).tolist())
    return {
        boundary: Plane((point[0], point[1], round(point[2], 1)), normal)
        for boundary, point in points_ras.items()
    }


def resolve_boundaries(
    proposed_ras: BoundaryPoints, levels: Levels, normal_ras: ArrayLike = (0.0, 0.0, 1.0)
) -> tuple[BoundaryPlanes, BoundaryPoints]:
    """Combine the proposed boundaries with the user's ``levels``, which take precedence.

    The proposed planes have the normal ``normal_ras`` (3,).

    Returns
    -------
    The planes in effect, and the proposed points moved vertically onto them.

    Raises
    ------
    LevelsError
        If the levels in effect are out of order at the airway.
    """
    user_planes = levels.get_planes()
    planes = create_proposed_planes(proposed_ras, normal_ras) | user_planes
    points_ras = {
        boundary: np.array([*point[:2], planes[boundary].get_height_mm(point)])
        for boundary, point in proposed_ras.items()
    }
    heights_mm = {boundary: point[2] for boundary, point in points_ras.items()}
    check_level_order(heights_mm, set(LEVELS) - user_planes.keys())
    return planes, points_ras


def resolve_series_boundaries(
    mode: Mode,
    proposed_ras: BoundaryPoints,
    levels: Levels,
    normal_ras: ArrayLike = (0.0, 0.0, 1.0),
) -> tuple[BoundaryPlanes, BoundaryPoints]:
    """Like ``resolve_boundaries``, for a series.

    The hard palate does not cut a series' airway, so a proposed one moves to stay between the
    user's levels. An axial cine has no boundaries.

    Raises
    ------
    LevelsError
        If the levels are out of order, or any is set for an axial cine.
    """
    user_planes = levels.get_planes()
    if mode == Mode.AXIAL_CINE:
        if user_planes:
            raise LevelsError("Levels do not apply to an axial cine. Leave the levels unset.")
        return {}, {}
    points_ras = dict(proposed_ras)
    user_heights_mm = {
        level: float(plane.get_height_mm(points_ras[level])) for level, plane in user_planes.items()
    }
    superior_mm = user_heights_mm.get(Boundary.SUPERIOR)
    inferior_mm = user_heights_mm.get(Boundary.INFERIOR)
    right_mm, anterior_mm, palate_mm = points_ras[Boundary.HARD_PALATE]
    if Boundary.HARD_PALATE not in user_planes:
        if superior_mm is not None:
            palate_mm = min(palate_mm, superior_mm - HARD_PALATE_CLEARANCE_MM)
        if inferior_mm is not None:
            min_palate_mm = inferior_mm + HARD_PALATE_CLEARANCE_MM
            if superior_mm is not None or min_palate_mm < points_ras[Boundary.SUPERIOR][2]:
                palate_mm = max(palate_mm, min_palate_mm)
        points_ras[Boundary.HARD_PALATE] = np.array([right_mm, anterior_mm, palate_mm])
    elif superior_mm is None:
        # The superior level is proposed at an offset from the hard palate, so it follows it up.
        shift_mm = max(user_heights_mm[Boundary.HARD_PALATE] - palate_mm, 0)
        points_ras[Boundary.SUPERIOR] = points_ras[Boundary.SUPERIOR] + (0, 0, shift_mm)
    return resolve_boundaries(points_ras, levels, normal_ras)
