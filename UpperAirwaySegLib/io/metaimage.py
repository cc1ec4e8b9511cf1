"""MetaImage files: ``.mha``, and ``.mhd`` with a separate data file.

ITK's reader is not used, because it writes to stderr and returns uninitialised voxels for a
truncated compressed stream. The header is plain ``key = value`` lines, and zlib decodes the voxels.
"""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..core.geometry import RAS_TO_LPS
from ..core.limits import check_size
from ..core.types import Array
from ..errors import ScanError
from .frame_times import compute_uniform_frame_times
from .lazy_frames import FrameLayout, LazyFrames
from .stored_image import (
    NO_ORIENTATION_FLAG,
    StoredImage,
    get_unit_length_mm,
    make_2d_image_error,
    make_multichannel_error,
    make_unreadable_file_error,
)

#: The last field of a header.
_DATA_FILE_KEY = "ElementDataFile"
_MAX_HEADER_BYTES = 1 << 20
#: The field that each alternative key stands for.
_KEY_SYNONYMS = {
    "Position": "Offset",
    "Origin": "Offset",
    "Rotation": "TransformMatrix",
    "Orientation": "TransformMatrix",
    "ElementByteOrderMSB": "BinaryDataByteOrderMSB",
}
_TYPE_CODES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}


def read_metaimage(path: Path) -> StoredImage:
    """Read the 3D or 4D MetaImage at ``path``. A long series is read on demand.

    Raises
    ------
    ScanError
        If the file is damaged, too large or multi-channel, or stores its voxels as text or in
        several files.
    """
    try:
        fields, header_bytes = _read_header(path)
        return _read_image(path, fields, header_bytes)
    except ScanError:
        raise
    except (OSError, LookupError, ValueError) as error:
        raise make_unreadable_file_error(path, error) from error


def find_metaimage_data_file(path: Path) -> Path | None:
    """Return the data file that the header at ``path`` names; None if it has none or is invalid."""
    try:
        data_path = _get_data_path(path, _read_header(path)[0])
    except (OSError, LookupError):
        return None
    return None if data_path == path else data_path


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the header's fields, and its length in bytes."""
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while _DATA_FILE_KEY not in fields and (
            line := file.readline(_MAX_HEADER_BYTES - file.tell())
        ):
            key, _, value = line.decode("utf-8-sig", errors="replace").partition("=")
            fields[_KEY_SYNONYMS.get(key.strip(), key.strip())] = value.strip()
        return fields, file.tell()


def _get_data_path(path: Path, fields: Mapping[str, str]) -> Path:
    name = fields[_DATA_FILE_KEY]
    return path if name.upper() == "LOCAL" else path.parent / name


def _is_true(text: str) -> bool:
    return text.startswith(("T", "t", "1"))


def _parse_numbers(text: str | None, default: Array) -> Array:
    """Return ``text`` as an array shaped like ``default``, or ``default`` if it is None."""
    return default if text is None else np.array(text.split(), float).reshape(default.shape)


def _read_image(path: Path, fields: Mapping[str, str], header_bytes: int) -> StoredImage:
    sizes = [int(size) for size in fields["DimSize"].split()]
    axis_count = int(fields["NDims"])
    if len(sizes) != axis_count or min(sizes) < 1:
        raise make_unreadable_file_error(path)
    if axis_count < 3:
        raise make_2d_image_error(path.name)
    if axis_count > 4 or int(fields.get("ElementNumberOfChannels", "1")) != 1:
        raise make_multichannel_error(path.name)
    shape = (math.prod(sizes[3:]), *sizes[2::-1])
    check_size(shape, path.name)

    spacing_text = fields.get("ElementSpacing") or fields.get("ElementSize")
    if spacing_text is None:
        raise ScanError(
            f"{path.name} has no ElementSpacing field, so its voxel size is unknown. "
            "Export it again with its geometry."
        )
    spacing = _parse_numbers(spacing_text, np.ones(axis_count))
    directions = _parse_numbers(fields.get("TransformMatrix"), np.eye(axis_count))
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3, :3] = (directions.T * spacing)[:3, :3]
    ijk_to_lps[:3, 3] = _parse_numbers(fields.get("Offset"), np.zeros(axis_count))[:3]
    ijk_to_lps[:3] *= get_unit_length_mm(path.name, fields.get("DistanceUnits", ""))
    return StoredImage(
        frames=_open_voxels(path, fields, header_bytes, shape).load_if_small(),
        ijk_to_ras=RAS_TO_LPS @ ijk_to_lps,
        times_s=compute_uniform_frame_times(spacing[3], "", shape) if axis_count == 4 else None,
        metadata=fields,
        flags=() if "TransformMatrix" in fields else (NO_ORIENTATION_FLAG,),
    )


def _open_voxels(
    path: Path, fields: Mapping[str, str], header_bytes: int, shape: tuple[int, ...]
) -> LazyFrames:
    data_path = _get_data_path(path, fields)
    if not data_path.is_file() or not _is_true(fields.get("BinaryData", "True")):
        raise ScanError(
            f"The data file of {path.name} is missing, or its voxels are text or in several files. "
            "Save it again as a single binary .mha file."
        )
    byte_order = ">" if _is_true(fields.get("BinaryDataByteOrderMSB", "")) else "<"
    dtype = np.dtype(byte_order + _TYPE_CODES[fields["ElementType"]])
    start = int(fields.get("HeaderSize", "0")) or (header_bytes if data_path == path else 0)
    if _is_true(fields.get("CompressedData", "")):
        return LazyFrames(
            data_path, FrameLayout(shape=shape, dtype=dtype, offset=0, gzip_start=start)
        )
    if start == -1:  # The voxels are at the end of the file.
        start = data_path.stat().st_size - math.prod(shape) * dtype.itemsize
    return LazyFrames(data_path, FrameLayout(shape=shape, dtype=dtype, offset=start))
