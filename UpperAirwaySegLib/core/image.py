"""The two input types: a static ``Scan`` and a dynamic ``Series``."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..errors import ScanError
from .acquisition import Acquisition
from .flags import Flag
from .geometry import Grid
from .limits import SERIES_SPACING_LIMITS_MM, SPACING_LIMITS_MM, check_size
from .types import Array

#: The slice thickness assumed when a header gives none. No area depends on it.
NOMINAL_THICKNESS_MM = 5.0

#: The qform and sform fields of a NIfTI header, by field name.
type NiftiForms = Mapping[str, Array]


@dataclass(frozen=True, eq=False)
class Scan:
    """A 3D image.

    Attributes
    ----------
    voxels
        The intensities, indexed (k, j, i) like SimpleITK's and Slicer's arrays. Transpose a
        nibabel array: ``image.get_fdata().T``.
    ijk_to_ras
        The 4 x 4 affine from voxel coordinates (i, j, k) to RAS millimetres.
    flags
        Warnings from reading the file, which the result repeats.
    nifti_forms
        The source file's qform and sform if they disagree, to be copied to its label image.
    acquisition
        The sequence parameters, if the source states any.

    Raises
    ------
    ScanError
        If ``voxels`` is not a real 3D array, or the geometry is outside the limits.
    """

    voxels: Array
    ijk_to_ras: Array
    flags: tuple[Flag, ...] = ()
    nifti_forms: NiftiForms | None = None
    acquisition: Acquisition | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "ijk_to_ras", np.asarray(self.ijk_to_ras, float))
        if np.iscomplexobj(self.voxels):
            raise ScanError("The voxels are complex numbers. Provide the magnitude image.")
        if self.voxels.ndim != 3 or not self.voxels.size or self.voxels.dtype.kind not in "biuf":
            raise ScanError(
                f"The image has shape {self.voxels.shape} and type {self.voxels.dtype}. "
                "Provide one greyscale 3D volume."
            )
        self.grid.validate()

    @property
    def grid(self) -> Grid:
        """The geometry of ``voxels``."""
        return Grid(self.voxels.shape, self.ijk_to_ras)

    def reorder(self, axes: tuple[int, ...], flips: tuple[bool, ...]) -> "Scan":
        """Return a view whose axis n (0 is i) is axis ``axes[n]``, reversed if ``flips[n]``."""
        voxels, grid = self.grid.reorder(self.voxels, axes, flips)
        return Scan(voxels, grid.ijk_to_ras, self.flags, acquisition=self.acquisition)

    def to_ras_order(self) -> "Scan":
        """Return a view whose i, j and k increase most nearly along R, A and S."""
        voxels, grid = self.grid.to_ras_order(self.voxels)
        return Scan(voxels, grid.ijk_to_ras, self.flags, acquisition=self.acquisition)

    def reorder_like(self, grid: Grid) -> "Scan":
        """Return a view in the voxel order of ``grid``, a permutation and flip of this one's."""
        steps = (self.grid.ras_to_ijk @ grid.ijk_to_ras)[:3, :3]
        axes = tuple(int(axis) for axis in np.abs(steps).argmax(axis=0))
        return self.reorder(axes, tuple(bool(step < 0) for step in steps[axes, range(3)]))


class Frames(Protocol):
    """Arrays (k, j, i) by frame index: an array (t, k, j, i), a list, or a lazy file reader."""

    def __len__(self) -> int: ...

    def __getitem__(self, frame_index: int, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class Series:
    """Images on one grid over time: a cine of one or a few slices, or 3D+time.

    Attributes
    ----------
    frames
        The intensities, indexed (t, k, j, i).
    ijk_to_ras
        The 4 x 4 affine from voxel coordinates (i, j, k) to RAS millimetres.
    times_s
        Each frame's acquisition time, shifted to start at zero, or None if unknown.
    stack_grid
        If the frames were stored as the slices of a 3D image, its grid. Labels are written on it.
    flags, nifti_forms
        As in ``Scan``.

    Raises
    ------
    ScanError
        If the frames are not real 3D arrays, the geometry is outside the limits, or ``times_s``
        is not one increasing time for each frame.
    """

    frames: Frames
    ijk_to_ras: Array
    times_s: Array | None = None
    stack_grid: Grid | None = None
    flags: tuple[Flag, ...] = ()
    nifti_forms: NiftiForms | None = None
    #: The geometry of one frame.
    grid: Grid = field(init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "ijk_to_ras", np.asarray(self.ijk_to_ras, float))
        first_frame = self.frames[0] if len(self.frames) else np.zeros(0)
        if first_frame.ndim != 3 or np.iscomplexobj(first_frame):
            raise ScanError(
                f"A frame has shape {first_frame.shape} and type {first_frame.dtype}. "
                "Provide greyscale magnitude frames, shaped (t, k, j, i)."
            )
        object.__setattr__(self, "grid", Grid(first_frame.shape, self.ijk_to_ras))
        check_size((len(self), *first_frame.shape), "The series")
        self.grid.validate(SERIES_SPACING_LIMITS_MM)
        if self.times_s is not None:
            times_s = np.asarray(self.times_s, float)
            if times_s.shape != (len(self),) or not np.isfinite(times_s).all():
                raise ScanError(f"times_s must hold a finite time for each of {len(self)} frames.")
            if np.any(np.diff(times_s) <= 0):
                raise ScanError("The frame times do not increase. Sort the frames by time.")
            object.__setattr__(self, "times_s", times_s - times_s[0])

    @classmethod
    def from_stack(cls, voxels: Array, ijk_to_ras: Array, time_axis: int = 2) -> "Series":
        """Convert a cine that was stored as a 3D image.

        Parameters
        ----------
        voxels, ijk_to_ras
            The 3D image (k, j, i) and its affine.
        time_axis
            The voxel axis (0 is i) along which the frames are stacked. If its spacing is not a
            plausible slice thickness, ``NOMINAL_THICKNESS_MM`` replaces it.
        """
        affine = np.array(ijk_to_ras, float)
        step_mm = np.linalg.norm(affine[:3, time_axis])
        if step_mm and not SPACING_LIMITS_MM[0] <= step_mm <= SPACING_LIMITS_MM[1]:
            affine[:3, time_axis] *= NOMINAL_THICKNESS_MM / step_mm
        frames = np.expand_dims(np.moveaxis(voxels, 2 - time_axis, 0), 3 - time_axis)
        return cls(frames, affine, stack_grid=Grid(voxels.shape, np.asarray(ijk_to_ras, float)))

    def __len__(self) -> int:
        return len(self.frames)
