"""Reading a scan or a series from a file in any supported format, or from an image object."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.enums import CINE_MODES
from ..core.flags import Flag, FlagCode
from ..core.geometry import SHEAR_TOLERANCE, Grid, transform_points
from ..core.image import Scan, Series
from ..core.limits import SPACING_LIMITS_MM
from ..core.types import Array
from ..errors import Parameter, ScanError
from .acquisition_attributes import parse_acquisition
from .formats import (
    METAIMAGE_SUFFIXES,
    MGH_SUFFIXES,
    NRRD_SUFFIXES,
    PAIR_DATA_SUFFIXES,
    PAIR_HEADER_SUFFIXES,
    find_other_pair_file,
    has_suffix,
    is_image_file,
)
from .frame_times import select_frame_times
from .memory_images import convert_memory_image
from .metaimage import find_metaimage_data_file, read_metaimage
from .mgh import read_mgh
from .nifti import read_nifti
from .nrrd import find_nrrd_data_files, read_nrrd
from .sidecars import Sidecar, read_sidecar
from .stored_image import StoredImage, check_supported_format

if TYPE_CHECKING:
    import SimpleITK as sitk
    from nibabel.spatialimages import SpatialImage

#: Up to this cosine between two voxel axes (2 degrees), a sheared grid is read as rectangular.
#: That changes a volume by less than 0.2%.
MAX_REMOVED_SHEAR = 0.035

#: Whatever ``load_image`` accepts.
type ImageInput = Scan | Series | str | os.PathLike[str] | sitk.Image | SpatialImage


def read_scan(
    path: str | Path, *, series: str | int | None = None, mode: str = "auto"
) -> Scan | Series:
    """Read an image in its stored voxel order.

    A long series that is not DICOM is read on demand, so its file must not be moved while in use.

    Parameters
    ----------
    path
        A NIfTI, NRRD, MetaImage, MGH or DICOM file, or a directory or ZIP archive of DICOM files.
    series
        For DICOM with several series: a series number, or a pattern for the description.
    mode
        With a cine mode, a 3D file whose slice spacing can only be a frame time is a series.

    Returns
    -------
    A ``Series`` if the image has several time points, otherwise a ``Scan``.

    Raises
    ------
    ScanError
        If the image is missing, damaged, not greyscale or outside the limits.
    """
    pattern = None if series is None else str(series)
    return read_image(Path(path), pattern, allow_time_spacing=mode in CINE_MODES)


def load_image(
    source: ImageInput, name: str, *, series: str | int | None = None, mode: str = "auto"
) -> Scan | Series:
    """Read a path as ``read_scan`` does, or convert a SimpleITK or nibabel image likewise.

    Parameters
    ----------
    source
        A ``Scan`` or a ``Series`` is returned unchanged.
    name
        The argument's name, for messages.
    series, mode
        As for ``read_scan``.

    Raises
    ------
    ScanError
        Also if ``source`` has any other type.
    """
    if isinstance(source, Scan | Series):
        return source
    if isinstance(source, str | os.PathLike):
        return read_scan(Path(source), series=series, mode=mode)
    with np.errstate(all="ignore"):
        stored = _remove_shear(convert_memory_image(source, name))
    return _create_image(stored, {}, allow_time_spacing=mode in CINE_MODES)


def find_companion_files(path: Path) -> list[Path]:
    """Return the other files that hold the image at ``path``, such as a header's data file."""
    if has_suffix(path, (".nhdr",)):
        return find_nrrd_data_files(path)
    companion_path = None
    if has_suffix(path, METAIMAGE_SUFFIXES):
        companion_path = find_metaimage_data_file(path)
    elif has_suffix(path, PAIR_HEADER_SUFFIXES + PAIR_DATA_SUFFIXES):
        companion_path = find_other_pair_file(path)
    return [] if companion_path is None else [companion_path]


def read_volume(path: str | Path, *, series: str | int | None = None) -> Scan:
    """Like ``read_scan``, but raise ``ScanError`` if the image has several time points."""
    image = read_scan(path, series=series)
    if isinstance(image, Series):
        raise ScanError(
            f"{Path(path).name} holds {len(image)} frames over time. Provide one 3D volume."
        )
    return image


def read_image(
    path: Path, series_pattern: str | None = None, *, allow_time_spacing: bool = False
) -> Scan | Series:
    """Read an image as ``read_scan`` does, for a caller that has no mode.

    Parameters
    ----------
    series_pattern
        The DICOM series to select.
    allow_time_spacing
        If exactly one axis of a 3D file has a spacing outside the limits, take it for a time axis
        instead of rejecting the file.
    """
    if not path.exists():
        raise ScanError(f"There is no file or directory {path}. Check the path.")
    if path.is_dir() or not is_image_file(path):
        from .dicom.reader import read_dicom  # pydicom is slow to import

        check_supported_format(path)
        return read_dicom(path, series_pattern)
    stored = read_stored_image(path)
    return _create_image(stored, read_sidecar(path), allow_time_spacing=allow_time_spacing)


def read_stored_image(path: Path, *, allow_layers: bool = False) -> StoredImage:
    """Read a file in any format but DICOM, and remove a slight shear from its grid.

    Parameters
    ----------
    path
        A file for which ``is_image_file`` is true.
    allow_layers
        As for ``read_nrrd``.
    """
    # A damaged header can hold any number. Validation reports it, so NumPy need not warn.
    with np.errstate(all="ignore"):
        if has_suffix(path, NRRD_SUFFIXES):
            stored = read_nrrd(path, allow_layers=allow_layers)
        elif has_suffix(path, METAIMAGE_SUFFIXES):
            stored = read_metaimage(path)
        elif has_suffix(path, MGH_SUFFIXES):
            stored = read_mgh(path)
        else:
            stored = read_nifti(path)
        return _remove_shear(stored)


def _remove_shear(stored: StoredImage) -> StoredImage:
    """Make the voxel axes orthogonal, and flag a shear that rounding cannot explain."""
    grid = Grid((), stored.ijk_to_ras)
    if not SHEAR_TOLERANCE < grid.shear <= MAX_REMOVED_SHEAR:
        return replace(stored, ijk_to_ras=grid.orthogonalize().ijk_to_ras)
    affine = np.eye(4)
    left, _, right = np.linalg.svd(grid.ijk_to_ras[:3, :3] / grid.spacing_mm)
    affine[:3, :3] = left @ right * grid.spacing_mm
    center_ijk = (np.array(stored.frames[0].shape[::-1]) - 1) / 2
    affine[:3, 3] = transform_points(grid.ijk_to_ras, center_ijk) - affine[:3, :3] @ center_ijk
    shift_mm = np.linalg.norm(affine[:3, 3] - grid.ijk_to_ras[:3, 3])
    message = (
        f"The voxel axes are {np.degrees(np.arcsin(grid.shear)):.1f} degrees from a right angle. "
        f"They were made orthogonal, which moves the first voxel by {shift_mm:.1f} mm."
    )
    flags = (*stored.flags, Flag(FlagCode.SHEARED, message))
    return replace(stored, ijk_to_ras=affine, flags=flags)


def _create_image(
    stored: StoredImage, sidecar: Sidecar, *, allow_time_spacing: bool
) -> Scan | Series:
    image: Scan | Series
    if len(stored.frames) > 1:
        shape = (len(stored.frames), *stored.frames[0].shape)
        times_s = select_frame_times(stored.times_s, sidecar, shape)
        image = Series(stored.frames, stored.ijk_to_ras, times_s)
    else:
        image = _create_3d_image(
            stored.frames[0], stored.ijk_to_ras, allow_time_spacing=allow_time_spacing
        )
    if isinstance(image, Scan):
        image = replace(image, acquisition=parse_acquisition(sidecar, time_unit_ms=1000))
    return replace(image, flags=stored.flags, nifti_forms=stored.nifti_forms)


def _create_3d_image(
    voxels: Array, ijk_to_ras: Array, *, allow_time_spacing: bool
) -> Scan | Series:
    time_axis = _find_time_spacing_axis(Grid(voxels.shape, ijk_to_ras))
    if time_axis is not None and allow_time_spacing:
        return Series.from_stack(voxels, ijk_to_ras, time_axis)
    try:
        return Scan(voxels, ijk_to_ras)
    except ScanError as error:
        if time_axis is None:
            raise
        raise ScanError(
            str(error),
            parameter=Parameter.MODE,
            remedy="If this is a cine with its frames saved as slices, "
            f"set {{parameter}} to {' or '.join(CINE_MODES)}.",
        ) from error


def _find_time_spacing_axis(grid: Grid) -> int | None:
    """Return the one voxel axis (0 is i) whose spacing can only be a frame time, or None."""
    spacing_mm = grid.spacing_mm
    axes = np.flatnonzero(spacing_mm != spacing_mm.clip(*SPACING_LIMITS_MM))
    if len(axes) == 1 and grid.size_ijk[axes[0]] > 1 and spacing_mm.min() > 0:
        return int(axes[0])
    return None
