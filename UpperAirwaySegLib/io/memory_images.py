"""Converting SimpleITK and nibabel images, under the same rules as the files that they save."""

__lazy_modules__ = ["SimpleITK"]  # it is slow to import, and few runs need it

import zlib
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk

from ..core.limits import check_size
from ..errors import ScanError
from .frame_times import compute_uniform_frame_times
from .lazy_frames import decode_voxels
from .nifti import create_stored_image, get_frames_shape
from .sitk_images import get_sitk_grid
from .stored_image import (
    StoredImage,
    is_color,
    make_2d_image_error,
    make_analyze_error,
    make_multichannel_error,
)

if TYPE_CHECKING:
    from nibabel.spatialimages import SpatialImage

    from ..core.types import Array


def convert_memory_image(image: object, name: str) -> StoredImage:
    """Copy a SimpleITK image, or a NIfTI or MGH image of nibabel.

    Parameters
    ----------
    name
        The argument's name, for messages.

    Raises
    ------
    ScanError
        If ``image`` has another type, is too large or multi-channel, or has no valid geometry.
    """
    if isinstance(image, sitk.Image):
        return _convert_sitk_image(image, name)

    import nibabel  # Slicer does not bundle it

    if isinstance(image, nibabel.Nifti1Pair):
        # As saving does, the constructor updates a copy of the header from a changed affine.
        header = type(image)(image.dataobj, image.affine, image.header).header
        frames = _read_nibabel_frames(image, name, get_frames_shape(name, header))
        return create_stored_image(name, header, frames)
    if isinstance(image, nibabel.MGHImage):
        shape = (*image.shape, 1)[3::-1]
        check_size(shape, name)
        return StoredImage(frames=_read_nibabel_frames(image, name, shape), ijk_to_ras=image.affine)
    if isinstance(image, nibabel.AnalyzeImage):
        raise make_analyze_error(name)
    raise ScanError(
        f"{name} is of type {type(image).__name__}. Provide a path, a SimpleITK image, a NIfTI or "
        "MGH image of nibabel, or Scan(voxels, ijk_to_ras) for an array."
    )


def _convert_sitk_image(image: sitk.Image, name: str) -> StoredImage:
    if image.GetDimension() < 3:
        raise make_2d_image_error(name)
    voxels = sitk.GetArrayViewFromImage(image)
    component_count = image.GetNumberOfComponentsPerPixel()
    if voxels.ndim > 4 or is_color(component_count, voxels.dtype):
        raise make_multichannel_error(name)
    grid = get_sitk_grid(image)
    if voxels.ndim > image.GetDimension():  # As in a file, a vector's components are frames.
        voxels = np.moveaxis(voxels, -1, 0)
    frames = voxels.reshape(-1, *grid.shape)
    check_size(frames.shape, name)
    times_s = None
    if image.GetDimension() == 4:
        times_s = compute_uniform_frame_times(image.GetSpacing()[3], "", frames.shape)
    return StoredImage(frames=decode_voxels(frames), ijk_to_ras=grid.ijk_to_ras, times_s=times_s)


def _read_nibabel_frames(image: "SpatialImage", name: str, shape: tuple[int, ...]) -> "Array":
    try:
        return decode_voxels(np.asarray(image.dataobj).T.reshape(shape))
    except (OSError, EOFError, zlib.error) as error:
        raise ScanError(
            f"The file of {name} is truncated, damaged or missing. Copy or export it again."
        ) from error
