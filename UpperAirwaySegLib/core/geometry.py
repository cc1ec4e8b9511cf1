"""Voxel grids in patient space.

Arrays are indexed (k, j, i). Voxel coordinates, sizes and spacings are ordered (i, j, k).
Positions are RAS millimetres: x increases to the right, y anteriorly and z superiorly.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ScanError
from .limits import SPACING_LIMITS_MM, check_origin, check_size, check_spacing
from .types import Array, Box

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
#: Above this cosine between two voxel axes, a grid is sheared; below it, the header was rounded.
SHEAR_TOLERANCE = 5e-3
#: Above this cosine between two voxel axes, ITK and Slicer reject a NIfTI sform.
ITK_ORTHOGONALITY_TOLERANCE = 1e-4
#: Two grids match if their voxel centres differ by less than this fraction of a voxel.
GRID_MATCH_TOLERANCE = 0.02


def transform_points(affine: Array, points: ArrayLike) -> Array:
    """Apply a 4 x 4 ``affine`` to ``points`` (..., 3)."""
    return np.asarray(np.asarray(points) @ affine[:3, :3].T + affine[:3, 3])


def find_voxels_ijk(mask: Array) -> Array:
    """Return the coordinates (n, 3) of the voxels of ``mask``, several times faster than NumPy."""
    indices = np.flatnonzero(mask)
    row_indices = indices // mask.shape[2]
    k = row_indices // mask.shape[1]
    return np.array([indices - row_indices * mask.shape[2], row_indices - k * mask.shape[1], k]).T


@dataclass(frozen=True, eq=False)
class Grid:
    """The geometry of a 3D array.

    Attributes
    ----------
    shape
        The array's shape (k, j, i).
    ijk_to_ras
        The 4 x 4 affine from voxel coordinates (i, j, k) to RAS millimetres.
    """

    shape: tuple[int, ...]
    ijk_to_ras: Array

    @classmethod
    def create_axis_aligned(
        cls, origin_ras: ArrayLike, size_ras: ArrayLike, spacing_mm: float
    ) -> "Grid":
        """Create an isotropic grid whose i, j and k run along R, A and S.

        Parameters
        ----------
        origin_ras
            The centre of the first voxel.
        size_ras
            The voxel counts along R, A and S.
        """
        affine = np.diag([spacing_mm, spacing_mm, spacing_mm, 1.0])
        affine[:3, 3] = origin_ras
        return cls(tuple(int(count) for count in np.asarray(size_ras)[::-1]), affine)

    @property
    def size_ijk(self) -> Array:
        """The voxel counts along i, j and k."""
        return np.array(self.shape[::-1])

    @property
    def spacing_mm(self) -> Array:
        """The voxel size along i, j and k."""
        return np.asarray(np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0))

    @property
    def shear(self) -> float:
        """The largest cosine between two voxel axes."""
        directions = self.ijk_to_ras[:3, :3] / self.spacing_mm
        return float(np.abs(directions.T @ directions - np.eye(3)).max())

    @property
    def voxel_volume_ml(self) -> float:
        """The volume of one voxel."""
        return abs(float(np.linalg.det(self.ijk_to_ras[:3, :3]))) / 1000

    @property
    def ras_to_ijk(self) -> Array:
        """The inverse of ``ijk_to_ras``."""
        return np.linalg.inv(self.ijk_to_ras)

    @property
    def corners_ras(self) -> Array:
        """The outer corners (8, 3) of the field of view."""
        edges_ijk = [(-0.5, count - 0.5) for count in self.size_ijk]
        return transform_points(self.ijk_to_ras, list(product(*edges_ijk)))

    @property
    def slice_axis(self) -> int:
        """The voxel axis (0 is i) with the fewest voxels, which is normal to a cine's slices."""
        return int(self.size_ijk.argmin())

    @cached_property
    def ras_axes(self) -> tuple[int, ...]:
        """The voxel axes (0 is i) that are most nearly parallel to R, A and S."""
        cosines = np.abs(self.ijk_to_ras[:3, :3] / self.spacing_mm)
        return max(permutations(range(3)), key=lambda axes: cosines[range(3), axes].sum())

    def get_points_ras(self, mask: Array) -> Array:
        """Return the centres (n, 3) of a boolean ``mask``'s voxels, in ``array[mask]`` order."""
        return transform_points(self.ijk_to_ras, find_voxels_ijk(mask))

    def contains(self, points_ras: ArrayLike) -> Array:
        """Return whether each of ``points_ras`` (..., 3) is inside the field of view."""
        ijk = transform_points(self.ras_to_ijk, points_ras)
        return np.asarray(np.all((ijk >= -0.5) & (ijk <= self.size_ijk - 0.5), axis=-1))

    def get_covering_box(self, points_ras: ArrayLike, margin_mm: float = 0.0) -> Box:
        """Return the box that covers ``points_ras`` (n, 3) with a margin, clipped to the grid.

        The box is empty if the points lie outside the grid.
        """
        ijk = transform_points(self.ras_to_ijk, points_ras)
        margin_ijk = margin_mm / self.spacing_mm
        starts = np.clip(np.floor(ijk.min(axis=0) - margin_ijk), 0, self.size_ijk)
        stops = np.clip(np.ceil(ijk.max(axis=0) + margin_ijk) + 1, 0, self.size_ijk)
        return tuple(slice(int(starts[axis]), int(stops[axis])) for axis in (2, 1, 0))

    def crop(self, box: Box) -> "Grid":
        """Return the grid of ``box``, which may extend beyond this grid."""
        affine = self.ijk_to_ras.copy()
        affine[:3, 3] = transform_points(affine, [extent.start for extent in box[::-1]])
        return Grid(tuple(extent.stop - extent.start for extent in box), affine)

    def transform(self, affine: Array) -> "Grid":
        """Return the grid of the same voxels, moved by a 4 x 4 ``affine``."""
        return Grid(self.shape, affine @ self.ijk_to_ras)

    def downsample(self, factors_ijk: Array) -> "Grid":
        """Return the grid whose voxels are blocks of ``factors_ijk``. The last may be partial."""
        scale = np.diag([*factors_ijk, 1.0])
        scale[:3, 3] = (factors_ijk - 1) / 2
        size_ijk = -(-self.size_ijk // factors_ijk)
        return Grid(tuple(int(count) for count in size_ijk[::-1]), self.ijk_to_ras @ scale)

    def matches(self, other: "Grid") -> bool:
        """Return whether ``other`` has the same shape and position, within the tolerance."""
        tolerance_mm = GRID_MATCH_TOLERANCE * self.spacing_mm.min()
        return self.shape == other.shape and np.allclose(
            self.corners_ras, other.corners_ras, rtol=0, atol=tolerance_mm
        )

    def validate(self, spacing_limits_mm: tuple[float, float] = SPACING_LIMITS_MM) -> None:
        """Raise ``ScanError`` if the size, spacing, origin or shear is outside the limits."""
        check_size(self.shape)
        if self.ijk_to_ras.shape != (4, 4):
            raise ScanError(f"ijk_to_ras must be a 4 x 4 matrix, got {self.ijk_to_ras.shape}.")
        check_spacing(self.spacing_mm, spacing_limits_mm)
        check_origin(self.ijk_to_ras[:3, 3])
        if self.shear > SHEAR_TOLERANCE:
            raise ScanError(
                f"The voxel axes are sheared (cosine {self.shear:.3f}, limit {SHEAR_TOLERANCE}). "
                "Resample the image to an orthogonal grid."
            )

    def orthogonalize(self) -> "Grid":
        """Return the grid without the slight shear that rounding in a header causes.

        A shear above ``SHEAR_TOLERANCE`` is kept.
        """
        if not ITK_ORTHOGONALITY_TOLERANCE < self.shear <= SHEAR_TOLERANCE:
            return self
        affine = self.ijk_to_ras.copy()
        left, _, right = np.linalg.svd(affine[:3, :3] / self.spacing_mm)
        affine[:3, :3] = left @ right * self.spacing_mm
        return Grid(self.shape, affine)

    def reorder(
        self, voxels: Array, axes: tuple[int, ...], flips: tuple[bool, ...]
    ) -> tuple[Array, "Grid"]:
        """Permute and flip the voxel axes, without moving the image in patient space.

        Parameters
        ----------
        voxels
            An array (k, j, i) on this grid.
        axes, flips
            New axis n (0 is i) is old axis ``axes[n]``, reversed if ``flips[n]``.

        Returns
        -------
        A view of ``voxels``, and its grid.
        """
        voxels = voxels.T.transpose(axes)
        affine = self.ijk_to_ras[:, [*axes, 3]].astype(float)
        for axis in np.flatnonzero(flips).tolist():
            affine[:, 3] += affine[:, axis] * (voxels.shape[axis] - 1)
            affine[:, axis] *= -1
            voxels = np.flip(voxels, axis)
        return voxels.T, Grid(voxels.T.shape, affine)

    def to_ras_order(self, voxels: Array) -> tuple[Array, "Grid"]:
        """Reorder ``voxels`` so that i, j and k increase most nearly along R, A and S."""
        axes = self.ras_axes
        flips = tuple(bool(self.ijk_to_ras[row, axis] < 0) for row, axis in enumerate(axes))
        return self.reorder(voxels, axes, flips)
