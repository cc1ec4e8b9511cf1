"""Dividing and trimming the lumen and the lateral walls at planes. No network is involved.

A plane usually passes through voxels, not between them. Of the voxels that it crosses, each side
gets as many as equal the volume on that side, so a volume changes smoothly as the plane moves.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from .anatomy import DIVISIONS, LATERAL_WALLS, LUMEN, PHARYNX_LUMEN, PHARYNX_PARTS, Boundary
from .geometry import Grid, transform_points
from .levels import BoundaryPlanes, Plane
from .segmentation import Mask, Segmentation
from .types import Array

#: A voxel centre this close to a plane lies on it, so rounding never splits a marked slice.
ON_PLANE_TOLERANCE_MM = 0.01
#: Tilts a plane just enough to order the voxels of a parallel slice from anterior to posterior.
_TIE_BREAKING_TILT = np.array([1e-5, 2e-3, 0.0])
#: A plane crosses a voxel whose centre is closer than this fraction of its height.
_MAX_CROSSED_HEIGHT = 0.499
#: The side of a plane whose voxels are kept.
_ABOVE = 1
_BELOW = -1
_BOTH = 0


class _ShiftedPlane(Plane):
    """A plane that passes between voxel centres by construction, so it needs no tolerance."""


@dataclass(frozen=True)
class CuttingPlanes:
    """The planes at which voxel centres are compared, for the lumen and for the lateral walls."""

    lumen: BoundaryPlanes
    walls: BoundaryPlanes

    @classmethod
    def create(
        cls, segmentation: Segmentation, planes: BoundaryPlanes, user_levels: Collection[Boundary]
    ) -> "CuttingPlanes":
        """Shift each of ``planes`` by under a voxel, so that it splits the volume correctly.

        Parameters
        ----------
        segmentation
            All voxels that will be cut, including those that are trimmed at present.
        user_levels
            The levels that the user set. One of those that lies on a slice is not shifted: the
            whole slice belongs to the part above it, and is kept at either end of the airway.
        """
        grid = segmentation.grid
        marked = [level for level in user_levels if _lies_on_slice(planes[level], grid)]

        def shift_planes(names: Collection[str], kept_sides: dict[Boundary, int]) -> BoundaryPlanes:
            shifted = {level: planes[level] for level in kept_sides if level in planes}
            if (mask := segmentation.get_union(names)) is not None:
                points_ras = segmentation.get_points_ras(mask)
                for level in shifted.keys() - marked:
                    shifted[level] = _shift_plane(
                        planes[level], points_ras, grid, kept_sides[level]
                    )
            return shifted

        lumen_planes = shift_planes(LUMEN, {Boundary.SUPERIOR: _BELOW})
        lumen_planes |= shift_planes(
            PHARYNX_LUMEN, dict.fromkeys(DIVISIONS, _BOTH) | {Boundary.INFERIOR: _ABOVE}
        )
        wall_sides = dict(zip(DIVISIONS, (_BELOW, _BOTH, _ABOVE), strict=True))
        return cls(lumen_planes, shift_planes(LATERAL_WALLS, wall_sides))

    def select(self, boundaries: Collection[Boundary]) -> "CuttingPlanes":
        """Return only the planes of ``boundaries``."""
        return CuttingPlanes(
            {boundary: plane for boundary, plane in self.lumen.items() if boundary in boundaries},
            {boundary: plane for boundary, plane in self.walls.items() if boundary in boundaries},
        )


def _lies_on_slice(plane: Plane, grid: Grid) -> bool:
    """Return whether ``plane`` passes through the voxel centres of one slice of ``grid``."""
    axis = grid.ras_axes[2]
    center_ras = grid.corners_ras.mean(axis=0)
    probes_ras = center_ras + np.array([(0, 0, 0), (10, 0, 0), (0, 10, 0)])
    probes_ras[:, 2] = plane.get_height_mm(probes_ras)
    coordinates = transform_points(grid.ras_to_ijk, probes_ras)[:, axis]
    errors_mm = (coordinates - round(coordinates[0])) * grid.spacing_mm[axis]
    return bool(np.abs(errors_mm).max() < ON_PLANE_TOLERANCE_MM)


def _shift_plane(plane: Plane, points_ras: Array, grid: Grid, kept_side: int) -> Plane:
    """Return a plane with as many voxel centres (n, 3) on each side as ``plane`` has volume.

    If only one side is kept, the cross-section is taken from the next layer of voxels on that
    side. Cutting the result again at the same plane then changes nothing.
    """
    normal_ras = np.array(plane.normal_ras) / plane.normal_ras[2]
    voxel_height_mm = np.abs(normal_ras @ grid.ijk_to_ras[:3, :3]).max()
    heights = (points_ras - plane.point_ras) @ normal_ras / voxel_height_mm
    crossed_ras = points_ras[np.abs(heights) < _MAX_CROSSED_HEIGHT]
    if not len(crossed_ras):
        return plane
    layer_heights = heights - kept_side
    layer_heights = layer_heights[np.abs(layer_heights) < _MAX_CROSSED_HEIGHT]
    if kept_side == _BELOW:
        upper_count = max(len(crossed_ras) - round(float(np.sum(0.5 - layer_heights))), 0)
    else:
        upper_count = min(round(float(np.sum(0.5 + layer_heights))), len(crossed_ras))

    pivot_ras = crossed_ras.mean(axis=0)
    pivot_ras[2] = plane.get_height_mm(pivot_ras)
    normal_ras += _TIE_BREAKING_TILT
    descending_mm = np.sort((crossed_ras - pivot_ras) @ normal_ras)[::-1]
    limits_mm = [voxel_height_mm / 2, *descending_mm, -voxel_height_mm / 2]
    shift_mm = (limits_mm[upper_count] + limits_mm[upper_count + 1]) / 2
    return _ShiftedPlane(tuple(pivot_ras + (0, 0, shift_mm)), tuple(normal_ras))


def divide_airway(segmentation: Segmentation, planes: CuttingPlanes) -> Segmentation:
    """Divide ``airway`` into the ``PHARYNX_PARTS``, at ``planes``, which hold all ``DIVISIONS``."""
    undivided = segmentation.masks.get("airway")
    if undivided is None:
        return segmentation
    points_ras = segmentation.get_points_ras(undivided)
    is_above = [_is_on_or_above(points_ras, planes.lumen[division]) for division in DIVISIONS]
    part_indices = np.select(is_above, range(len(DIVISIONS)), len(DIVISIONS))
    named_masks = [item for item in segmentation.masks.items() if item[0] != "airway"]
    return segmentation.replace_masks(
        [*named_masks, *_split_into_parts(undivided, part_indices, PHARYNX_PARTS)]
    )


def move_divisions(
    segmentation: Segmentation, planes: CuttingPlanes, moved: Collection[Boundary]
) -> Segmentation:
    """Reassign the pharynx and the walls that are on the wrong side of a ``moved`` division.

    Every other voxel keeps its part, so that edits survive. A division that is missing from
    ``planes`` is taken to lie beyond the voxels that are reassigned.
    """
    named_masks: list[tuple[str, Mask | None]] = []
    for name, mask in segmentation.masks.items():
        parts: tuple[str, ...]
        if name in PHARYNX_PARTS:
            parts, divisions, group_planes = PHARYNX_PARTS, [*DIVISIONS], planes.lumen
        elif name in LATERAL_WALLS:
            parts, divisions, group_planes = LATERAL_WALLS, [Boundary.PALATE_TIP], planes.walls
        else:
            named_masks.append((name, mask))
            continue
        points_ras = segmentation.get_points_ras(mask)
        part_indices = np.full(len(points_ras), parts.index(name))
        is_reassigned = np.zeros(len(points_ras), bool)
        sides = [
            (index, division, _is_on_or_above(points_ras, group_planes[division]))
            for index, division in enumerate(divisions)
            if division in group_planes
        ]
        # Division n separates part n from part n + 1.
        for index, division, is_above in sides:
            if division in moved:
                is_reassigned |= is_above != (part_indices <= index)
        for index, _, is_above in reversed(sides):
            limited = np.where(
                is_above, part_indices.clip(max=index), part_indices.clip(min=index + 1)
            )
            part_indices = np.where(is_reassigned, limited, part_indices)
        named_masks += _split_into_parts(mask, part_indices, parts)
    return segmentation.replace_masks(named_masks)


def trim_to_levels(
    segmentation: Segmentation, planes: CuttingPlanes
) -> tuple[Segmentation, Segmentation]:
    """Trim the lumen to the outer levels, and the walls to the hard palate and epiglottis base.

    A level that is missing from ``planes`` trims nothing.

    Returns
    -------
    The voxels that are kept, and those that are trimmed.
    """
    kept: list[tuple[str, Mask | None]] = []
    trimmed: list[tuple[str, Mask | None]] = []
    for name, mask in segmentation.masks.items():
        if name in LUMEN:
            is_kept = is_between_levels(segmentation.get_points_ras(mask), planes.lumen)
        elif name in LATERAL_WALLS:
            is_kept = _is_beside_oropharynx(segmentation.get_points_ras(mask), planes.walls)
        else:
            kept.append((name, mask))
            continue
        kept.append((name, mask.select_voxels(is_kept)))
        trimmed.append((name, mask.select_voxels(~is_kept)))
    return segmentation.replace_masks(kept), Segmentation.from_masks(trimmed, segmentation.grid)


def is_between_levels(points_ras: Array, planes: BoundaryPlanes) -> Array:
    """Return whether each of ``points_ras`` (n, 3) is between the superior and inferior levels.

    A level that is missing from ``planes`` excludes nothing.
    """
    is_between = np.ones(len(points_ras), bool)
    if Boundary.SUPERIOR in planes:
        above_mm = points_ras[:, 2] - planes[Boundary.SUPERIOR].get_height_mm(points_ras)
        is_between &= above_mm < _get_tolerance_mm(planes[Boundary.SUPERIOR])
    if Boundary.INFERIOR in planes:
        is_between &= _is_on_or_above(points_ras, planes[Boundary.INFERIOR])
    return is_between


def _is_on_or_above(points_ras: Array, plane: Plane) -> Array:
    return np.asarray(
        points_ras[:, 2] - plane.get_height_mm(points_ras) > -_get_tolerance_mm(plane)
    )


def _get_tolerance_mm(plane: Plane) -> float:
    return 0.0 if isinstance(plane, _ShiftedPlane) else ON_PLANE_TOLERANCE_MM


def _is_beside_oropharynx(points_ras: Array, planes: BoundaryPlanes) -> Array:
    is_between = np.ones(len(points_ras), bool)
    if Boundary.HARD_PALATE in planes:
        is_between &= ~_is_on_or_above(points_ras, planes[Boundary.HARD_PALATE])
    if Boundary.EPIGLOTTIS_BASE in planes:
        is_between &= _is_on_or_above(points_ras, planes[Boundary.EPIGLOTTIS_BASE])
    return is_between


def _split_into_parts(
    mask: Mask, part_indices: Array, parts: tuple[str, ...]
) -> list[tuple[str, Mask | None]]:
    return [(part, mask.select_voxels(part_indices == index)) for index, part in enumerate(parts)]
