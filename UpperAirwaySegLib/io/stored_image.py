"""What the readers of each format but DICOM return, and the errors that they share."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..core.flags import Flag, FlagCode
from ..core.image import Frames, NiftiForms
from ..core.types import Array
from ..errors import ScanError
from .formats import SUPPORTED_FORMATS_TEXT, identify_unsupported_format

NO_ORIENTATION_FLAG = Flag(
    FlagCode.NO_ORIENTATION,
    "The header has no orientation. As in Slicer, the voxel axes are assumed to be LPS, "
    "so left and right may be swapped.",
)

#: By the singular, lower-case name of a unit. A header that states none is in millimetres.
_UNIT_LENGTHS_MM = {
    **dict.fromkeys(("", "?", "???", "unknown", "mm", "millimeter", "millimetre"), 1.0),
    **dict.fromkeys(("cm", "centimeter", "centimetre"), 10.0),
    **dict.fromkeys(("m", "meter", "metre"), 1000.0),
    **dict.fromkeys(("um", "\u03bcm", "micron", "micrometer", "micrometre"), 1e-3),
    **dict.fromkeys(("nm", "nanometer", "nanometre"), 1e-6),
}


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredImage:
    """The content of an image file, before its geometry is validated.

    Attributes
    ----------
    frames
        The arrays (k, j, i): one for a volume, or one for each time point or segmentation layer.
    metadata
        The header's text fields, by key.
    ijk_to_ras, times_s, flags, nifti_forms
        As in ``Series``.
    """

    frames: Frames
    ijk_to_ras: Array
    times_s: Array | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[Flag, ...] = ()
    nifti_forms: NiftiForms | None = None


def is_color(component_count: int, dtype: np.dtype[Any]) -> bool:
    """Return whether ``component_count`` unnamed components of ``dtype`` are RGB or RGBA."""
    return component_count in (3, 4) and dtype == np.uint8


def get_unit_length_mm(image_name: str, unit: str) -> float:
    """Return the length of a header's ``unit``. Raise ``ScanError`` if it is not a known length."""
    length_mm = _UNIT_LENGTHS_MM.get(unit.strip().casefold().removesuffix("s"))
    if length_mm is None or unit.strip() == "s":
        raise ScanError(
            f"{image_name} states its geometry in {unit[:20]!r}, which is not a known unit of "
            "length. Export it again in millimetres."
        )
    return length_mm


def check_supported_format(path: Path) -> None:
    """Raise ``ScanError`` if the file at ``path`` is in a known format that is not read."""
    if description := identify_unsupported_format(path):
        raise _make_unsupported_format_error(path, description)


def make_unreadable_file_error(path: Path, cause: Exception | None = None) -> ScanError:
    """Return the error for the file at ``path``, whose header is unreadable owing to ``cause``."""
    if isinstance(cause, PermissionError):
        return ScanError(f"Permission to read {path} was denied. Check its permissions.")
    if description := identify_unsupported_format(path):
        return _make_unsupported_format_error(path, description)
    return ScanError(
        f"{path.name} cannot be read: it is damaged, or is not in the format that its suffix "
        f"states. Export it again as {SUPPORTED_FORMATS_TEXT}."
    )


def make_multichannel_error(image_name: str) -> ScanError:
    """Return the error for the image ``image_name``, which has several values for each voxel."""
    return ScanError(
        f"{image_name} has colour channels or other components in each voxel. "
        "Provide a greyscale image, with any frames on a time axis."
    )


def make_2d_image_error(image_name: str) -> ScanError:
    """Return the error for the image ``image_name``, which has no position in patient space."""
    return ScanError(f"{image_name} is a 2D image with no orientation. Export it again as 3D.")


def make_analyze_error(image_name: str) -> ScanError:
    """Return the error for the image ``image_name``, which is in NIfTI's predecessor format."""
    return ScanError(
        f"{image_name} is an Analyze 7.5 image, which has no reliable orientation. Convert the "
        "original DICOM to NIfTI, or set the orientation in a viewer and save it as NIfTI."
    )


def _make_unsupported_format_error(path: Path, description: str) -> ScanError:
    return ScanError(
        f"{path.name} is {description}, which UpperAirwaySeg does not read. "
        f"Extract, convert or export the image as {SUPPORTED_FORMATS_TEXT}."
    )
