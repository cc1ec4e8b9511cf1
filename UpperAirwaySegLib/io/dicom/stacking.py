"""The geometry of a stack of slices: their order, their spacing, gaps and shear."""

import math

import numpy as np
from scipy import ndimage

from ...core.geometry import RAS_TO_LPS, SHEAR_TOLERANCE, Grid
from ...core.image import NOMINAL_THICKNESS_MM
from ...core.limits import check_size
from ...core.types import Array
from ...errors import ScanError
from .frames import DicomFrame

#: How far a slice may deviate from an evenly spaced stack, as a fraction of the slice spacing.
MAX_POSITION_ERROR_FRACTION = 0.1
#: Positions that were rounded to 0.1 mm deviate by less than this, even in a stack of thin slices.
MAX_POSITION_ROUNDING_ERROR_MM = 0.11
#: Frames closer than this belong to the same slice.
SAME_POSITION_TOLERANCE_MM = 0.01
#: A distance between slices of more than this multiple of the median means that one is missing.
MISSING_SLICE_SPACING_RATIO = 1.5
#: With fewer slices than this, the median distance is too unreliable to detect a missing one.
MIN_SLICE_COUNT_FOR_INTERPOLATION = 4
#: The largest angle between a stack's direction and the normal of its slices.
MAX_TILT_DEG = 15.0


def group_by_position(frames: list[DicomFrame]) -> list[list[DicomFrame]]:
    """Return the ``frames`` of each slice, with the slices sorted along their normal."""
    normal = np.cross(*frames[0].steps_lps)
    groups: list[list[DicomFrame]] = []
    for frame in sorted(frames, key=lambda frame: float(frame.position_lps @ normal)):
        distance_mm = (
            math.dist(frame.position_lps, groups[-1][0].position_lps) if groups else np.inf
        )
        if distance_mm < SAME_POSITION_TOLERANCE_MM:
            groups[-1].append(frame)
        else:
            groups.append([frame])
    return groups


def find_missing_slice(slice_frames: list[DicomFrame]) -> int | None:
    """Return the index that one slice missing from ``slice_frames`` would have, or None."""
    if len(slice_frames) < MIN_SLICE_COUNT_FOR_INTERPOLATION:
        return None
    positions_lps = np.array([frame.position_lps for frame in slice_frames])
    distances_mm = np.linalg.norm(np.diff(positions_lps, axis=0), axis=1)
    if distances_mm.max() > MISSING_SLICE_SPACING_RATIO * np.median(distances_mm):
        return int(distances_mm.argmax()) + 1
    return None


def compute_stack_grid(slice_frames: list[DicomFrame], missing_index: int | None = None) -> Grid:
    """Return the grid of sorted ``slice_frames`` that lack at most slice ``missing_index``.

    The grid is sheared if the stack is tilted.

    Raises
    ------
    ScanError
        If the slices are unevenly spaced, or the tilt exceeds ``MAX_TILT_DEG``.
    """
    first_frame = slice_frames[0]
    positions_lps = np.array([frame.position_lps for frame in slice_frames])
    slice_indices = np.arange(len(slice_frames))
    if missing_index is not None:
        slice_indices[missing_index:] += 1
    normal = np.cross(*first_frame.steps_lps)
    normal /= np.linalg.norm(normal)
    if len(slice_frames) > 1:
        step_lps = (positions_lps[-1] - positions_lps[0]) / slice_indices[-1]
    else:
        thickness_mm = first_frame.get_number("SliceThickness")
        step_lps = normal * (thickness_mm if 0 < thickness_mm < np.inf else NOMINAL_THICKNESS_MM)
    spacing_mm = float(np.linalg.norm(step_lps))
    error_mm = np.abs(positions_lps - positions_lps[0] - np.outer(slice_indices, step_lps)).max()
    # A missing slice causes an error of at least a third of the spacing.
    rounding_error_mm = min(MAX_POSITION_ROUNDING_ERROR_MM, spacing_mm / 4)
    if error_mm > max(MAX_POSITION_ERROR_FRACTION * spacing_mm, rounding_error_mm):
        raise ScanError(
            f"The slices are unevenly spaced (by up to {error_mm:.2f} mm), or some are missing. "
            "Export them again, or export each slice of a cine separately."
        )
    tilt_deg = math.degrees(math.acos(min(1, step_lps @ normal / spacing_mm)))
    if tilt_deg > MAX_TILT_DEG:
        raise ScanError(
            f"The stack of slices is sheared by {tilt_deg:.0f} degrees, which exceeds the limit of "
            f"{MAX_TILT_DEG:g}. Resample the image to an orthogonal grid."
        )
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([*first_frame.steps_lps, step_lps, positions_lps[0]])
    shape = int(slice_indices[-1]) + 1, first_frame.header.Rows, first_frame.header.Columns
    return remove_slight_shear(Grid(shape, RAS_TO_LPS @ ijk_to_lps))


def remove_slight_shear(grid: Grid) -> Grid:
    """Return ``grid`` without a shear that rounded attributes explain. A larger one is kept."""
    if grid.shear > SHEAR_TOLERANCE:
        shift_ij = _compute_slice_shift_ij(grid)
        drift_mm = np.linalg.norm(shift_ij * grid.spacing_mm[:2]) * (grid.shape[0] - 1)
        # Both in-plane coordinates are rounded.
        if drift_mm <= math.sqrt(2) * MAX_POSITION_ROUNDING_ERROR_MM:
            grid = _remove_slice_shift(grid, shift_ij)
    return grid.orthogonalize()


def correct_tilt(voxels: Array, grid: Grid) -> tuple[Array, Grid]:
    """Shift each slice of a tilted stack within its plane, onto an orthogonal grid.

    Parameters
    ----------
    voxels, grid
        The intensities (t, k, j, i), and their grid from ``compute_stack_grid``.

    Returns
    -------
    The arguments if the stack is not tilted. Otherwise linearly interpolated intensities on a grid
    that is large enough for all slices, with zeros beyond each one.
    """
    if grid.shear <= SHEAR_TOLERANCE:
        return voxels, grid
    shift_ij = _compute_slice_shift_ij(grid)
    shifts_ji = np.outer(range(grid.shape[0]), shift_ij[::-1])
    starts_ji = np.floor(shifts_ji.min(axis=0)).astype(int)
    stops_ji = np.ceil(shifts_ji.max(axis=0)).astype(int) + grid.shape[1:]
    box = slice(0, grid.shape[0]), *map(slice, starts_ji.tolist(), stops_ji.tolist())
    target = _remove_slice_shift(grid, shift_ij).crop(box).orthogonalize()
    check_size((len(voxels), *target.shape), "The series")
    resampled = np.zeros((len(voxels), *target.shape), np.float32)
    for time_index, slice_index in np.ndindex(voxels.shape[:2]):
        ndimage.affine_transform(
            voxels[time_index, slice_index],
            np.eye(2),
            (starts_ji - shifts_ji[slice_index]).round(3),
            output=resampled[time_index, slice_index],
            output_shape=target.shape[1:],
            order=1,
        )
    return resampled, target


def _compute_slice_shift_ij(grid: Grid) -> Array:
    """Return the in-plane displacement from one slice to the next, in pixels along i and j."""
    steps = grid.ijk_to_ras[:3, :3]
    return np.asarray(np.linalg.lstsq(steps[:, :2], steps[:, 2], rcond=None)[0].round(6))


def _remove_slice_shift(grid: Grid, shift_ij: Array) -> Grid:
    ijk_to_ras = grid.ijk_to_ras.copy()
    ijk_to_ras[:, 2] -= ijk_to_ras[:, :2] @ shift_ij
    return Grid(grid.shape, ijk_to_ras)
