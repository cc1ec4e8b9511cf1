"""NIfTI-1 and NIfTI-2 images, as one file or a pair, with or without a time axis.

nibabel decodes and encodes the header. Its image classes are not used: they always prefer the
sform, which Slicer does not, they log to stderr, and they do not verify a gzip CRC. Slicer does not
bundle nibabel, so each function imports it.
"""

import gzip
import math
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..core.flags import Flag, FlagCode
from ..core.geometry import ITK_ORTHOGONALITY_TOLERANCE, RAS_TO_LPS, SHEAR_TOLERANCE, Grid
from ..core.image import Frames, NiftiForms
from ..core.limits import check_size
from ..core.types import Array
from ..errors import ScanError
from .formats import PAIR_DATA_SUFFIXES, PAIR_HEADER_SUFFIXES, find_other_pair_file, has_suffix
from .frame_times import compute_uniform_frame_times
from .lazy_frames import FrameLayout, LazyFrames, read_header_bytes
from .stored_image import (
    NO_ORIENTATION_FLAG,
    StoredImage,
    is_color,
    make_2d_image_error,
    make_analyze_error,
    make_multichannel_error,
    make_unreadable_file_error,
)

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Header

#: The header field of the description, and its key in ``StoredImage.metadata``.
DESCRIPTION_KEY = "descrip"
#: The qform and sform disagree if they put a corner of the image further apart than this.
MAX_FORM_DISTANCE_MM = 0.5
#: ``pixdim`` contradicts an sform whose voxel size differs by more than this fraction.
SPACING_TOLERANCE = 0.005

_QUATERNION_FIELDS = ("quatern_b", "quatern_c", "quatern_d")
_QFORM_OFFSET_FIELDS = ("qoffset_x", "qoffset_y", "qoffset_z")
_FORM_FIELDS = (
    *("qform_code", "sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
    *_QUATERNION_FIELDS,
    *_QFORM_OFFSET_FIELDS,
)
#: ITK takes a quaternion for a half turn if the square of its real part is no more than this.
_HALF_TURN_THRESHOLD = 1e-7
_SCANNER_FORM_CODE = 1
_SPACE_UNIT_MASK = 0x07
_TIME_UNIT_MASK = 0x38
_MILLIMETERS_PER_UNIT = {"meter": 1000.0, "micron": 0.001}
#: RGB and RGBA.
_COLOR_DATATYPES = (128, 2304)
#: 128-bit floats and their complex type, whose layout in NumPy depends on the platform.
_LONG_DOUBLE_DATATYPES = (1536, 2048)
#: Symmetric matrices, displacement vectors, RGB and RGBA.
_MULTICHANNEL_INTENTS = (1005, 1006, 2003, 2004)
_MAX_AXIS_COUNT = 7


class TimeAxis(NamedTuple):
    """The fourth axis of a NIfTI file, which can only be uniform. An unknown step is None."""

    frame_count: int
    step_s: float | None


def read_nifti(path: Path) -> StoredImage:
    """Read the file at ``path``, which may be either of a pair. A long series is read on demand.

    Raises
    ------
    ScanError
        If the file is damaged, too large or multi-channel, or its geometry is contradictory.
    """
    header, is_gzipped = _read_header(path)
    shape = get_frames_shape(path.name, header)
    data_path, min_offset = path, header.single_vox_offset
    if has_suffix(path, PAIR_HEADER_SUFFIXES + PAIR_DATA_SUFFIXES):
        data_path, min_offset = _find_pair_file(path, PAIR_DATA_SUFFIXES), 0
        is_gzipped = has_suffix(data_path, (".gz",))
    if not np.isfinite(header["scl_inter"]):
        header["scl_inter"] = 0
    slope, intercept = header.get_slope_inter()
    layout = FrameLayout(
        shape=shape,
        dtype=header.get_data_dtype(),
        offset=max(header.get_data_offset(), min_offset),
        gzip_start=0 if is_gzipped else None,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
    )
    return create_stored_image(path.name, header, LazyFrames(data_path, layout).load_if_small())


def get_frames_shape(image_name: str, header: "Nifti1Header") -> tuple[int, ...]:
    """Return the shape (t, k, j, i) in the ``header`` of the image ``image_name``.

    Raises
    ------
    ScanError
        If the header is damaged, or the image is too large or multi-channel.
    """
    sizes = _get_axis_sizes(header)
    if not 2 <= header["dim"][0] <= _MAX_AXIS_COUNT or min(sizes) < 1:
        raise _make_invalid_field_error(image_name, header, "dim")
    frame_count = math.prod(sizes[3:])
    shape = (frame_count, *sizes[2::-1])
    check_size(shape, image_name)
    dtype = _get_scalar_dtype(image_name, header)
    # The frames lie on the time axis or, as in ITK's vector images, on the component axis.
    time_count, component_count = sizes[3:5]
    if frame_count not in (time_count, component_count) or is_color(component_count, dtype):
        raise make_multichannel_error(image_name)
    return shape


def create_stored_image(image_name: str, header: "Nifti1Header", frames: Frames) -> StoredImage:
    """Combine ``frames`` with the geometry and the times in the ``header`` of ``image_name``.

    Raises
    ------
    ScanError
        If the geometry is missing or contradictory.
    """
    if header["dim"][0] == 2 and not (header["qform_code"] or header["sform_code"]):
        raise make_2d_image_error(image_name)
    shape = (len(frames), *_get_axis_sizes(header)[2::-1])
    ijk_to_ras, flags = _select_affine(image_name, header, shape[1:])
    forms = None
    is_sheared = Grid(shape[1:], ijk_to_ras).shear > SHEAR_TOLERANCE
    if is_sheared or any(flag.code == FlagCode.FORMS_DISAGREE for flag in flags):
        forms = {name: header[name].copy() for name in _FORM_FIELDS}
    # Converting through text keeps a float32 0.04 at 0.04.
    step = float(str(header["pixdim"][4]))
    return StoredImage(
        frames=frames,
        ijk_to_ras=ijk_to_ras,
        times_s=compute_uniform_frame_times(step, _get_unit_name(header, _TIME_UNIT_MASK), shape),
        metadata={DESCRIPTION_KEY: _get_description(header)},
        flags=flags,
        nifti_forms=forms,
    )


def read_nifti_description(path: Path) -> str:
    """Return the description field of the file at ``path``, without reading its voxels."""
    header, _ = _read_header(path)
    return _get_description(header)


def write_nifti(
    path: Path,
    frames: Iterable[Array],
    grid: Grid,
    description: str = "",
    *,
    forms: NiftiForms | None = None,
    time_axis: TimeAxis | None = None,
    comment: str = "",
) -> None:
    """Write a NIfTI-1 file one frame at a time. Equal arguments give equal bytes.

    Parameters
    ----------
    path
        The output file, which is gzipped if it ends in ``.gz``.
    frames
        Arrays (k, j, i) on ``grid``, stored with the type of the first. A volume is one frame.
    description
        Up to 80 bytes of text for the header.
    forms
        A scan's ``nifti_forms``, to be stored instead of the geometry of ``grid``.
    time_axis
        The number of ``frames`` and their step, or None for a 3D file.
    comment
        Text of any length, stored as a header extension.
    """
    from nibabel.nifti1 import Nifti1Extension, Nifti1Header, unit_codes

    remaining_frames = iter(frames)
    first_frame = next(remaining_frames)
    dtype = first_frame.dtype.newbyteorder("=")
    header = Nifti1Header()
    header.set_data_dtype(dtype)
    header.set_slope_inter(1, 0)
    header[DESCRIPTION_KEY] = description.encode()
    if comment:
        header.extensions.append(Nifti1Extension("comment", comment.encode()))
    size = grid.size_ijk.tolist()
    header.set_data_shape([*size, time_axis.frame_count] if time_axis else size)
    if forms:
        for name, value in forms.items():
            header[name] = value
    else:
        _set_forms(header, grid)
    step_s = time_axis.step_s if time_axis else 0
    header["pixdim"][4:] = (step_s or 0, 0, 0, 0)
    time_unit = unit_codes.code["unknown" if step_s is None else "sec"]
    header["xyzt_units"] = header["xyzt_units"] & _SPACE_UNIT_MASK | time_unit

    is_gzipped = path.suffix.lower() == ".gz"
    with gzip.GzipFile(path, "wb", 1, mtime=0) if is_gzipped else path.open("wb") as file:
        header.write_to(file)
        for frame in chain([first_frame], remaining_frames):
            file.write(np.ascontiguousarray(frame, dtype).data)


def _read_header(path: Path) -> tuple["Nifti1Header", bool]:
    """Return the header, and whether the content is gzipped, whatever the file's suffix."""
    from nibabel.nifti1 import Nifti1Header
    from nibabel.nifti2 import Nifti2Header

    is_pair = has_suffix(path, PAIR_HEADER_SUFFIXES + PAIR_DATA_SUFFIXES)
    header_path = _find_pair_file(path, PAIR_HEADER_SUFFIXES) if is_pair else path
    data, is_gzipped = read_header_bytes(header_path, Nifti2Header.sizeof_hdr)
    for header_class in (Nifti2Header, Nifti1Header):
        if len(data) >= header_class.sizeof_hdr:
            # nibabel's check would rewrite fields and log each change to stderr.
            header = header_class(data[: header_class.sizeof_hdr], check=False)
            magic = header["magic"].item()
            if magic == header.single_magic or (is_pair and magic == header.pair_magic):
                if not np.isfinite(header["vox_offset"]):
                    raise _make_invalid_field_error(path.name, header, "vox_offset")
                return header, is_gzipped
            if is_pair and header["sizeof_hdr"] == Nifti1Header.sizeof_hdr:
                raise make_analyze_error(path.name)
    raise make_unreadable_file_error(header_path)


def _find_pair_file(path: Path, suffixes: tuple[str, ...]) -> Path:
    """Return the file with ``suffixes`` of the pair that ``path`` belongs to."""
    pair_path = path if has_suffix(path, suffixes) else find_other_pair_file(path)
    if pair_path is None:
        raise ScanError(
            f"{path.name} is one file of a pair, but its {suffixes[0]} file is missing. "
            "Copy both to one directory, with the same name before the suffix."
        )
    return pair_path


def _make_invalid_field_error(image_name: str, header: "Nifti1Header", field: str) -> ScanError:
    return ScanError(
        f"{image_name} is damaged or unsupported: its header's {field} is "
        f"{header[field].tolist()}. Export it again."
    )


def _get_axis_sizes(header: "Nifti1Header") -> list[int]:
    """Return the sizes of all seven axes, with 1 for those that are unused."""
    sizes: list[int] = header["dim"][1 : header["dim"][0] + 1].tolist()
    return sizes + [1] * (_MAX_AXIS_COUNT - len(sizes))


def _get_scalar_dtype(image_name: str, header: "Nifti1Header") -> np.dtype[Any]:
    if header["datatype"] in _COLOR_DATATYPES or header["intent_code"] in _MULTICHANNEL_INTENTS:
        raise make_multichannel_error(image_name)
    try:
        dtype: np.dtype[Any] = header.get_data_dtype()
    except KeyError as error:
        raise _make_invalid_field_error(image_name, header, "datatype") from error
    if dtype.kind not in "iufc" or header["datatype"] in _LONG_DOUBLE_DATATYPES:
        raise _make_invalid_field_error(image_name, header, "datatype")
    return dtype


def _get_description(header: "Nifti1Header") -> str:
    data: bytes = header[DESCRIPTION_KEY].item()
    return data.partition(b"\0")[0].decode(errors="replace")


def _get_unit_name(header: "Nifti1Header", mask: int) -> str:
    """Return nibabel's name for the unit in the ``mask`` bits, or "" if the header has none."""
    from nibabel.nifti1 import unit_codes

    code = int(header["xyzt_units"]) & mask
    return str(unit_codes.label.get(code, "invalid")) if code else ""


def _select_affine(
    image_name: str, header: "Nifti1Header", shape: tuple[int, ...]
) -> tuple[Array, tuple[Flag, ...]]:
    """Return the affine that ITK, and hence Slicer, selects, and the flags for that choice."""
    unit_mm = _MILLIMETERS_PER_UNIT.get(_get_unit_name(header, _SPACE_UNIT_MASK), 1.0)
    to_millimeters = np.diag([unit_mm, unit_mm, unit_mm, 1])
    has_qform = header["qform_code"] > 0
    has_sform = header["sform_code"] > 0
    spacing = np.abs(header["pixdim"][1:4], dtype=float)
    spacing[(spacing == 0) & np.equal(shape[::-1], 1)] = 1
    if not (has_qform or has_sform):
        return to_millimeters @ RAS_TO_LPS @ np.diag([*spacing, 1]), (NO_ORIENTATION_FLAG,)

    qform = Grid(shape, to_millimeters @ _compute_qform(header, spacing))
    sform = Grid(shape, to_millimeters @ header.get_sform())
    is_rigid_scanner_sform = (
        header["sform_code"] == _SCANNER_FORM_CODE and sform.shear <= ITK_ORTHOGONALITY_TOLERANCE
    )
    is_same_affine = np.allclose(
        sform.ijk_to_ras, qform.ijk_to_ras, rtol=0, atol=ITK_ORTHOGONALITY_TOLERANCE
    )
    is_sform_used = has_sform and (is_rigid_scanner_sform or is_same_affine or not has_qform)
    affine = _apply_pixdim(image_name, sform if is_sform_used else qform, unit_mm * spacing)

    distance_mm = np.linalg.norm(qform.corners_ras - sform.corners_ras, axis=1).max()
    if not (has_qform and has_sform) or distance_mm <= MAX_FORM_DISTANCE_MM:
        return affine, ()
    message = (
        f"The header's qform and sform lie up to {distance_mm:.1f} mm apart. Levels and surfaces "
        f"follow the {'sform' if is_sform_used else 'qform'}, as Slicer does."
    )
    return affine, (Flag(FlagCode.FORMS_DISAGREE, message),)


def _compute_qform(header: "Nifti1Header", spacing: Array) -> Array:
    """Decode the qform as ITK does. ``get_qform`` raises for a ``qfac`` of 0, which is common."""
    from nibabel.quaternions import quat2mat

    imaginary = np.array([header[name] for name in _QUATERNION_FIELDS], float)
    real_squared = 1 - imaginary @ imaginary
    real = np.sqrt(real_squared) if real_squared > _HALF_TURN_THRESHOLD else 0.0
    qfac = -1 if header["pixdim"][0] < 0 else 1
    affine = np.eye(4)
    affine[:3, :3] = quat2mat([real, *imaginary]) * spacing * (1, 1, qfac)
    affine[:3, 3] = [header[name] for name in _QFORM_OFFSET_FIELDS]
    return affine


def _apply_pixdim(image_name: str, form: Grid, pixdim_mm: Array) -> Array:
    """Return the affine of ``form`` with the voxel size of ``pixdim_mm``, which ITK prefers."""
    is_stated = pixdim_mm > 0
    is_consistent = np.isclose(form.spacing_mm, pixdim_mm, rtol=SPACING_TOLERANCE)
    if np.any(is_stated & ~is_consistent & (form.size_ijk > 1)):
        raise ScanError(
            f"{image_name} states two voxel sizes: {_format_spacing(pixdim_mm)} in its pixdim and "
            f"{_format_spacing(form.spacing_mm)} in its sform. "
            "Correct the wrong one, or convert the scan again."
        )
    affine = form.ijk_to_ras.copy()
    affine[:3, :3] *= np.where(is_stated & is_consistent, pixdim_mm / form.spacing_mm, 1)
    return affine


def _format_spacing(spacing_mm: Array) -> str:
    return " x ".join(f"{size_mm:g}" for size_mm in spacing_mm) + " mm"


def _set_forms(header: "Nifti1Header", grid: Grid) -> None:
    """Store ``grid`` as both the qform and the sform."""
    # Adding 0.0 removes negative zeros, so that equal grids give equal bytes.
    affine = grid.orthogonalize().ijk_to_ras + 0.0
    header.set_xyzt_units("mm")
    header.set_sform(affine, _SCANNER_FORM_CODE)
    header.set_qform(affine, _SCANNER_FORM_CODE)
    # A half turn, as in any LPS image, has two quaternions, and nibabel's choice is arbitrary. A
    # cohort compares labels by checksum, so the header always holds the one that ITK computes.
    qfac = header["pixdim"][0]
    left, _, right = np.linalg.svd(affine[:3, :3] / grid.spacing_mm * (1, 1, qfac))
    real, *imaginary = _compute_quaternion(left @ right)
    for name, value in zip(_QUATERNION_FIELDS, imaginary, strict=True):
        header[name] = math.copysign(1, real) * value + 0.0


def _compute_quaternion(rotation: Array) -> Array:
    """Return (w, x, y, z) with ITK's signs, without its import time and its 0.1 GB of memory."""
    skew = (rotation - rotation.T)[[2, 0, 1], [1, 2, 0]]
    trace = np.trace(rotation)
    if trace + 1 > 1e-10:
        quaternion = np.array([trace + 1, *skew])
    else:  # a half turn, whose real part has only rounding error
        axis = 2 - int(np.diag(rotation)[::-1].argmax())
        imaginary = (rotation + rotation.T + (1 - trace) * np.eye(3))[axis]
        quaternion = np.array([(-1, 1, -1)[axis] * skew[axis] + 0.0, *imaginary])
    return quaternion / np.linalg.norm(quaternion)
