"""NRRD files, with or without an axis of frames or segmentation layers.

pynrrd parses and writes the header, and decodes text. Compressed voxels are read here, because
pynrrd decompresses a whole stream before it compares its size with the header. Slicer does not
bundle pynrrd, so each function imports it.
"""

import bz2
import gzip
import io
import math
import re
import warnings
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np

from ..core.flags import Flag
from ..core.geometry import RAS_TO_LPS, Grid
from ..core.image import NOMINAL_THICKNESS_MM, Frames
from ..core.limits import MAX_AXIS_LENGTH, check_size
from ..core.types import Array
from ..errors import ScanError
from .frame_times import compute_uniform_frame_times, parse_sequence_frame_times
from .lazy_frames import (
    BLOCK_BYTES,
    FrameLayout,
    LazyFrames,
    decode_voxels,
    make_truncated_file_error,
)
from .stored_image import (
    NO_ORIENTATION_FLAG,
    StoredImage,
    get_unit_length_mm,
    is_color,
    make_multichannel_error,
    make_unreadable_file_error,
)

_GZIP_ENCODINGS = ("gzip", "gz")
_BZIP2_ENCODINGS = ("bzip2", "bz2")
_TEXT_ENCODINGS = ("ascii", "text", "txt")
_SUPPORTED_ENCODINGS = ("raw", "hex", *_GZIP_ENCODINGS, *_BZIP2_ENCODINGS, *_TEXT_ENCODINGS)
_VECTOR_FIELDS = ("space directions", "space origin", "measurement frame")
#: The field that each alternative name stands for.
_FIELD_SYNONYMS = {
    "datafile": "data file",
    "lineskip": "line skip",
    "byteskip": "byte skip",
    "axismins": "axis mins",
    "axismaxs": "axis maxs",
    "centers": "centerings",
}
#: By a pattern for the letters and digits of the ``space`` field, without any "time" at its end. As
#: in ITK, a space without anatomical directions is LPS.
_AXIS_SIGNS_TO_RAS = {
    "rightanteriorsuperior|rast?": (1, 1, 1),
    "leftanteriorsuperior|last?": (-1, 1, 1),
    "leftposteriorsuperior|lpst?|scannerxyzt?|3d(right|left)handed|": (-1, -1, 1),
}
#: The ``data file`` field that numbers its files: a printf format, first, last and step.
_NUMBERED_FILES_PATTERN = re.compile(r"([^%\s]*%\d{0,2}d[^%\s]*) (-?\d+) (-?\d+) (-?\d+)( \d+)?")
#: With ``byte skip: -1``, at most this many decompressed bytes may precede the voxels.
_MAX_SKIPPED_BYTES = 64 << 20
#: Bounds what is read as hex: two digits and any white space for each byte.
_MAX_HEX_CHARACTERS_PER_BYTE = 4
_MICRO_SIGNS = str.maketrans("\u00b5\u03bc", "uu")
_FRAME_KINDS = ("list", "time")
#: Kinds that do not say what an axis holds.
_UNSPECIFIC_KINDS = ("vector", "domain", "space", "none", "???")
#: Matches the name of an axis along which the contrast changes.
_CONTRAST_PATTERN = re.compile("echo|flip|inversion|repetitiontime|b-?value|dwmri", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class _Header:
    """The fields that are used. Per-axis lists are in file order, with the fastest axis first.

    Attributes
    ----------
    directions
        Each axis's step in space, with a fourth component in a space with time. It is empty for a
        non-spatial axis.
    spacings, axis_mins, axis_maxs, centerings
        The geometry of a header without ``directions``, in ``units``. NaN is unknown.
    data_files
        The files that hold the voxels in order, or none if they follow the header.
    metadata
        The key/value pairs, which are distinct from the fields even if they have the same name.
    byte_count
        The header's length in the file.
    """

    sizes: list[int]
    kinds: list[str]
    directions: list[list[float]]
    origin: list[float]
    spacings: list[float]
    axis_mins: list[float]
    axis_maxs: list[float]
    centerings: list[str]
    space: str
    type_name: str
    endian: str | None
    labels: list[str]
    units: list[str]
    space_units: list[str]
    encoding: str
    data_files: list[str]
    line_skip: int
    byte_skip: int
    metadata: dict[str, str]
    byte_count: int


def read_nrrd(path: Path, *, allow_layers: bool = False) -> StoredImage:
    """Read an NRRD file. A long series whose time axis is last is read on demand.

    Parameters
    ----------
    path
        The file, or its detached header.
    allow_layers
        Return a segmentation's layers as frames, instead of rejecting them.

    Raises
    ------
    ScanError
        If the file is damaged, too large or multi-channel, has no geometry, or stores its voxels
        in an unsupported way.
    """
    from nrrd import NRRDError

    try:
        return _read_image(path, _read_header(path), allow_layers=allow_layers)
    except ScanError:
        raise
    except (OSError, LookupError, OverflowError, ValueError, NRRDError) as error:
        raise make_unreadable_file_error(path, error) from error


def find_nrrd_data_files(path: Path) -> list[Path]:
    """Return the data files that the header at ``path`` names; none if it is invalid."""
    try:
        with path.open("rb") as file:
            fields, _ = _read_header_text(file)
        return [path.parent / name for name in _list_data_files(fields.get("data file", ""))]
    except (OSError, ValueError):
        return []


def write_nrrd(
    path: Path, voxels: Array, grid: Grid, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a gzipped NRRD file in LPS, as Slicer does. Equal arguments give equal bytes.

    Parameters
    ----------
    voxels
        An array on ``grid``, shaped (k, j, i) or (k, j, i, layer).
    metadata
        Key/value pairs for the header, each on one line. They are written as UTF-8.
    """
    import nrrd

    ijk_to_lps = RAS_TO_LPS @ grid.ijk_to_ras
    directions = ijk_to_lps[:3, :3].T
    kinds = ["domain", "domain", "domain"]
    if voxels.ndim == 4:
        directions = np.vstack([np.full(3, np.nan), directions])
        kinds.insert(0, "list")
    fields = {
        "space": "left-posterior-superior",
        "space directions": directions,
        "kinds": kinds,
        "encoding": "gzip",
        "space origin": ijk_to_lps[:3, 3],
    }
    buffer = io.BytesIO()
    nrrd.write(buffer, voxels, fields, compression_level=1, index_order="C")
    buffer.seek(0)
    with path.open("wb") as file:
        for line in iter(buffer.readline, b"\n"):
            if not line.startswith(b"#"):  # pynrrd's comment holds the time of writing.
                file.write(line)
        for key, value in (metadata or {}).items():  # pynrrd writes only ASCII.
            file.write(f"{key}:={value}\n".encode())
        file.write(b"\n")
        file.write(buffer.read())


def _read_header_text(file: BinaryIO) -> tuple[dict[str, str], dict[str, str]]:
    """Return the header's fields and its key/value pairs. Both are empty if it is not NRRD.

    pynrrd alone would merge the two, drop non-ASCII letters from segment names, and reject
    repeated keys and spaces within a vector.
    """
    fields: dict[str, str] = {}
    pairs: dict[str, str] = {}
    if not file.readline(16).startswith(b"NRRD"):
        return fields, pairs
    while line := file.readline().decode(errors="replace").rstrip("\r\n"):
        key, separator, value = line.partition(":")
        name = key.strip().lower()
        name = _FIELD_SYNONYMS.get(name, name)
        if _is_file_list(fields.get("data file", "")):  # The remaining lines are file names.
            fields["data file"] += f"\n{line}"
        elif not separator or line.startswith("#"):
            continue
        elif value.startswith("="):
            pairs[key.strip()] = value[1:].strip()
        elif name in _VECTOR_FIELDS:
            vectors = re.findall(r"\([^)]*\)|[^\s(]+", value)
            fields[name] = " ".join(text.replace(" ", "") for text in vectors)
        else:
            fields[name] = value.strip()
    return {name: value for name, value in fields.items() if value}, pairs


def _is_file_list(text: str) -> bool:
    return re.match(r"LIST(\s|$)", text) is not None


def _list_data_files(text: str) -> list[str]:
    """Return the file names that the ``data file`` field ``text`` stands for."""
    if _is_file_list(text):
        return text.splitlines()[1:]
    if match := _NUMBERED_FILES_PATTERN.fullmatch(text):
        first, last, step = map(int, match.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        return [match[1] % number for number in numbers[: MAX_AXIS_LENGTH + 1]]
    return [text] if text else []


def _read_header(path: Path) -> _Header:
    import nrrd

    with path.open("rb") as file:
        texts, pairs = _read_header_text(file)
        byte_count = file.tell()
    if not texts:
        raise make_unreadable_file_error(path)
    data_files = _list_data_files(texts.pop("data file", ""))
    # pynrrd may remove non-ASCII letters, which would turn micrometres into metres.
    lines = [f"{name}: {text}".translate(_MICRO_SIGNS) for name, text in texts.items()]
    fields = nrrd.read_header(["NRRD0005", *lines])
    sizes = fields["sizes"].tolist()
    kinds = [kind.lower() for kind in fields.get("kinds", ["none"] * len(sizes))]
    if not len(sizes) == len(kinds) == fields["dimension"] or min(sizes) < 1:
        raise make_unreadable_file_error(path)
    return _Header(
        sizes=sizes,
        kinds=kinds,
        directions=[_to_vector(row) for row in fields.get("space directions", [])],
        origin=_to_vector(fields.get("space origin")),
        spacings=[float(spacing) for spacing in fields.get("spacings", [])],
        axis_mins=[float(value) for value in fields.get("axis mins", [])],
        axis_maxs=[float(value) for value in fields.get("axis maxs", [])],
        centerings=fields.get("centerings", []),
        space=fields.get("space", ""),
        type_name=fields["type"].lower(),
        endian=fields.get("endian"),
        labels=fields.get("labels", []),
        units=fields.get("units", []),
        space_units=fields.get("space units", []),
        encoding=fields["encoding"].lower(),
        data_files=data_files,
        line_skip=fields.get("line skip", 0),
        byte_skip=fields.get("byte skip", 0),
        metadata=pairs,
        byte_count=byte_count,
    )


def _to_vector(values: Array | None) -> list[float]:
    """Return an empty list for the vector ``none``, which pynrrd parses as None or as NaNs."""
    if values is None or not len(values) or np.isnan(values[0]):
        return []
    return [float(value) for value in values]


def _get_item(items: list[str], index: int) -> str:
    return items[index] if index < len(items) else ""


def _read_image(path: Path, header: _Header, *, allow_layers: bool) -> StoredImage:
    flags: tuple[Flag, ...] = ()
    if not header.directions and len(header.sizes) == 3 and (header.spacings or header.axis_maxs):
        header = _convert_axis_geometry(header)
        flags = (NO_ORIENTATION_FLAG,)
    directions = list(header.directions)
    time_axis = _find_time_axis(path, header.kinds, directions)
    spatial_sizes = list(header.sizes)
    frame_count = 1 if time_axis is None else spatial_sizes.pop(time_axis)
    shape = (frame_count, *[*spatial_sizes, 1][2::-1])
    check_size(shape, path.name)
    dtype = _get_dtype(header)

    times_s = None
    if time_axis is not None:
        direction = directions.pop(time_axis)
        times_s = _get_frame_times(header, time_axis, direction, shape)
        if not allow_layers:
            is_unspecific = header.kinds[time_axis] in _UNSPECIFIC_KINDS and not direction
            if is_unspecific and times_s is None and is_color(frame_count, dtype):
                raise make_multichannel_error(path.name)
            _check_time_axis(path, header, time_axis)
    ijk_to_ras = _compute_affine(path, header, directions)

    if time_axis is None or time_axis == len(spatial_sizes):
        frames = _open_voxels(path, header, shape, dtype)
        if isinstance(frames, LazyFrames):
            frames = frames.load_if_small()
    else:
        slabs = _open_voxels(path, header, tuple(header.sizes[::-1]), dtype)
        frames = np.empty(shape, dtype.newbyteorder("="))
        _deinterleave_frames(slabs, frames.reshape(frame_count, *spatial_sizes[::-1]), time_axis)
    return StoredImage(
        frames=frames, ijk_to_ras=ijk_to_ras, times_s=times_s, metadata=header.metadata, flags=flags
    )


def _convert_axis_geometry(header: _Header) -> _Header:
    """Return ``header`` with its per-axis geometry as directions, an origin and space units."""
    is_cell = np.array([_get_item(header.centerings, axis) != "node" for axis in range(3)])
    mins = np.array(header.axis_mins or [math.nan] * 3)
    maxs = np.array(header.axis_maxs or [math.nan] * 3)
    spacings = np.array(header.spacings or (maxs - mins) / (np.array(header.sizes) - 1 + is_cell))
    origin = np.nan_to_num(mins + is_cell * spacings / 2).tolist()
    return replace(
        header,
        directions=np.diag(spacings).tolist(),
        origin=header.origin or origin,
        space_units=header.space_units or header.units,
    )


def _find_time_axis(path: Path, kinds: list[str], directions: list[list[float]]) -> int | None:
    """Return the file axis that holds frames or layers, or None if all axes are spatial."""
    axis_count = len(kinds)
    if len(directions) != axis_count or max(map(len, directions)) < 3:
        raise ScanError(
            f"{path.name} has no valid space directions field, so its geometry is unknown. "
            "Export it again with its geometry."
        )
    non_spatial_axes = [
        axis
        for axis, direction in enumerate(directions)
        if kinds[axis] in _FRAME_KINDS
        or not direction
        or any(direction[3:])
        or (axis_count > 3 and not any(direction))
    ]
    if not non_spatial_axes and axis_count in (2, 3):
        return None
    if (
        len(non_spatial_axes) != 1
        or axis_count not in (3, 4)
        or kinds[non_spatial_axes[0]] not in _FRAME_KINDS + _UNSPECIFIC_KINDS
    ):
        raise make_multichannel_error(path.name)
    return non_spatial_axes[0]


def _check_time_axis(path: Path, header: _Header, axis: int) -> None:
    """Raise ``ScanError`` if ``axis`` holds segmentation layers or contrasts instead of times."""
    if "Segment0_ID" in header.metadata or "Segment0_Name" in header.metadata:
        raise make_multichannel_error(path.name)
    axis_names = (
        _get_item(header.labels, axis),
        header.metadata.get("MultiVolume.FrameIdentifyingDICOMTagName", ""),
        header.metadata.get("modality", ""),
    )
    for name in axis_names:
        if _CONTRAST_PATTERN.search(name):
            raise ScanError(
                f"The frames of {path.name} differ in contrast ({name}), not in time. "
                "Export one volume of it."
            )


def _get_frame_times(
    header: _Header, axis: int, direction: list[float], shape: tuple[int, ...]
) -> Array | None:
    frame_count = header.sizes[axis]
    unit = _get_item(header.units, axis)
    if len(direction) > 3:
        step = direction[3]
        unit = unit or _get_item(header.space_units, 3)
    else:
        step = header.spacings[axis] if axis < len(header.spacings) else math.nan
    index_values = unquote(header.metadata.get(f"axis {axis} index values", "")).split()
    trigger_times_ms = [
        header.metadata.get(f"axis {axis} item {index:04} DICOM.triggerTime", "")
        for index in range(frame_count)
    ]
    times_s = parse_sequence_frame_times(header.metadata, index_values, unit, trigger_times_ms)
    return compute_uniform_frame_times(step, unit, shape) if times_s is None else times_s


def _compute_affine(path: Path, header: _Header, spatial_directions: list[list[float]]) -> Array:
    columns = [np.array(direction[:3]) for direction in spatial_directions]
    if len(columns) == 2:
        normal = np.cross(columns[0], columns[1])
        columns.append(normal * NOMINAL_THICKNESS_MM / np.linalg.norm(normal))
    matrix = np.column_stack([*columns, header.origin[:3] or [0, 0, 0]])
    units_mm = [
        get_unit_length_mm(path.name, _get_item(header.space_units, axis)) for axis in range(3)
    ]
    space = re.sub(r"[\W_]", "", header.space.lower()).removesuffix("time")
    for pattern, signs in _AXIS_SIGNS_TO_RAS.items():
        if re.fullmatch(pattern, space):
            return np.vstack([np.diag(np.multiply(signs, units_mm)) @ matrix, [0, 0, 0, 1]])
    raise ScanError(
        f"{path.name} has the space {header.space[:40]!r}, which NRRD does not define. "
        "Export it again in RAS or LPS."
    )


def _get_dtype(header: _Header) -> np.dtype[Any]:
    """Return the stored type. pynrrd's type table is private, so it decodes one dummy voxel."""
    import nrrd

    fields = {"type": header.type_name, "encoding": "raw", "dimension": 1}
    if header.encoding in _TEXT_ENCODINGS:
        fields["endian"] = "little"
    elif header.endian:
        fields["endian"] = header.endian.lower()
    voxel: Array = nrrd.read_data({**fields, "sizes": np.array([1])}, io.BytesIO(bytes(8)))
    return voxel.dtype


def _open_voxels(
    path: Path, header: _Header, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Frames:
    """Return the voxels as an array of ``shape``, read on demand if they are raw or gzipped."""
    if header.encoding not in _SUPPORTED_ENCODINGS:
        raise ScanError(
            f"{path.name} has the unsupported encoding {header.encoding!r}. "
            "Save it again as raw or gzip."
        )
    data_paths = [path.parent / name for name in header.data_files]
    if not all(data_path.is_file() for data_path in data_paths):
        raise ScanError(
            f"A data file that {path.name} names is missing. Copy it to the header's directory, "
            "or save the image again as a single .nrrd file."
        )
    if len(data_paths) <= 1:
        return _open_data_file(next(iter(data_paths), path), header, shape, dtype)
    part_shape = (1, math.prod(shape) // len(data_paths))
    parts = [_open_data_file(data_path, header, part_shape, dtype)[0] for data_path in data_paths]
    return np.concatenate(parts).reshape(shape)


def _open_data_file(
    path: Path, header: _Header, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> Frames:
    byte_count = math.prod(shape) * dtype.itemsize
    byte_skip = header.byte_skip
    with path.open("rb") as file:
        file.seek(0 if header.data_files else header.byte_count)
        is_skipped = header.line_skip >= 0 and all(file.readline() for _ in range(header.line_skip))
        if not is_skipped or byte_count == 0:
            raise make_truncated_file_error(path)
        start = file.tell()
        if byte_skip == -1:  # The voxels are at the end of the data.
            byte_skip = _count_data_bytes(path, file, header.encoding, byte_count) - byte_count
            file.seek(start)
        if byte_skip < 0:
            raise make_truncated_file_error(path)
        if header.encoding in _BZIP2_ENCODINGS:
            data = _decompress_bzip2(path, file, byte_skip, byte_count)
            return decode_voxels(np.frombuffer(data, dtype).reshape(shape))
        if header.encoding in _GZIP_ENCODINGS:
            layout = FrameLayout(shape=shape, dtype=dtype, offset=byte_skip, gzip_start=start)
            return LazyFrames(path, layout)
        if header.encoding == "raw":
            return LazyFrames(path, FrameLayout(shape=shape, dtype=dtype, offset=start + byte_skip))
        file.seek(start + byte_skip)
        if header.encoding == "hex":
            max_characters = min(_MAX_HEX_CHARACTERS_PER_BYTE * byte_count, path.stat().st_size)
            data = bytearray.fromhex(b"".join(file.read(max_characters).split()).decode())
            return decode_voxels(np.frombuffer(data, dtype).reshape(shape))
        return decode_voxels(_read_text_voxels(file, header.type_name, shape))


def _count_data_bytes(path: Path, file: BinaryIO, encoding: str, voxel_bytes: int) -> int:
    """Return the decompressed length of the rest of ``file``."""
    if encoding not in _GZIP_ENCODINGS + _BZIP2_ENCODINGS:
        return path.stat().st_size - file.tell()
    byte_count = 0
    try:
        with gzip.open(file) if encoding in _GZIP_ENCODINGS else bz2.open(file) as stream:
            while chunk := stream.read(BLOCK_BYTES):
                byte_count += len(chunk)
                if byte_count > voxel_bytes + _MAX_SKIPPED_BYTES:
                    raise make_truncated_file_error(path)
    except (OSError, EOFError, zlib.error) as error:
        raise make_truncated_file_error(path) from error
    return byte_count


def _read_text_voxels(file: BinaryIO, type_name: str, shape: tuple[int, ...]) -> Array:
    import nrrd

    sizes = np.array([math.prod(shape)])
    fields = {"type": type_name, "encoding": "text", "dimension": 1, "sizes": sizes}
    # NumPy before 2.3 only warns at text that is not a number. pynrrd then finds too few voxels.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return np.reshape(nrrd.read_data(fields, file), shape)


def _decompress_bzip2(path: Path, file: BinaryIO, byte_skip: int, byte_count: int) -> bytearray:
    """Return the content after ``byte_skip``, which must be exactly ``byte_count`` long."""
    data = bytearray()
    try:
        with bz2.BZ2File(file) as stream:
            stream.seek(byte_skip)
            # Requesting one byte more reaches the CRC, or shows that the stream is too long.
            while chunk := stream.read(min(BLOCK_BYTES, byte_count + 1 - len(data))):
                data += chunk
    except (OSError, EOFError) as error:
        raise make_truncated_file_error(path) from error
    if len(data) != byte_count:
        raise make_truncated_file_error(path)
    return data


def _deinterleave_frames(slabs: Frames, frames: Array, time_axis: int) -> None:
    """Fill ``frames`` from ``slabs``, the steps of the file's slowest axis, which is not time."""
    in_file_order = np.moveaxis(frames, 0, frames.ndim - 1 - time_axis)
    for index in range(len(slabs)):
        in_file_order[index] = slabs[index]
