"""NIfTI and NRRD files that are built byte by byte, independently of the library's writers."""

import gzip
import struct

import numpy as np
import pytest
import SimpleITK as sitk

from support.phantoms import make_affine, make_block_phantom
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.core.image import Scan, Series
from UpperAirwaySegLib.io.sitk_images import get_sitk_grid
from UpperAirwaySegLib.io.writers import write_scan

SERIES_SHAPE = (6, 3, 10, 12)
FRAME_TIMES_S = (0, 0.04, 0.08, 0.12, 0.16, 0.2)
#: The volume of the tongue in ``make_oblique_phantom``.
TONGUE_VOLUME_ML = 19.2
#: The byte offset and the ``struct`` format of NIfTI-1 header fields.
NIFTI_FIELDS = {
    "sizes": (42, "3h"),
    "datatype": (70, "h"),
    "qfac": (76, "f"),
    "spacing_i": (80, "f"),
    "spacing_k": (88, "f"),
    "xyzt_units": (123, "B"),
    "qform_code": (252, "h"),
    "sform_code": (254, "h"),
    "quaternion": (256, "3f"),
    "qform_origin_x": (268, "f"),
    "sform_origin_x": (292, "f"),
}


def make_series_affine():
    return make_affine((1.5, 2, 6), (15, -5, 170), (12, -30, 45))


def make_random_frames():
    return np.random.default_rng(0).integers(0, 999, SERIES_SHAPE, np.int16)


def make_oblique_phantom():
    """Return the block phantom as an int16 scan on a tilted LPS grid, and its label image."""
    scan, labels = make_block_phantom(make_affine((1, 1.2, 2), (10, 0, 180), (30, -20, 5)))
    return Scan(scan.voxels.astype(np.int16), scan.ijk_to_ras), labels


def write_phantom_file(path, voxels=None):
    """Write ``voxels``, by default the phantom's scan, with the oblique phantom's affine."""
    scan, _ = make_oblique_phantom()
    write_scan(scan if voxels is None else Scan(voxels, scan.ijk_to_ras), path)
    return path


def patch_nifti_header(path, **values):
    """Overwrite ``NIFTI_FIELDS`` in an uncompressed little-endian file."""
    data = bytearray(path.read_bytes())
    for name, value in values.items():
        offset, struct_format = NIFTI_FIELDS[name]
        struct.pack_into(f"<{struct_format}", data, offset, *np.atleast_1d(value).tolist())
    path.write_bytes(data)
    return path


def encode_nifti(
    voxels, *, step=0.04, units=10, byte_order="<", offset=352, scale=(0, 0), ijk_to_ras=None
):
    """Return a NIfTI-1 file with only an sform. The default ``units`` are mm and seconds."""
    affine = make_series_affine() if ijk_to_ras is None else ijk_to_ras
    datatype = {"u1": 2, "i2": 4, "f4": 16, "u2": 512}[voxels.dtype.str[1:]]
    header = bytearray(offset)
    for field_offset, struct_format, values in [
        (0, "i", [348]),
        (40, "8h", [voxels.ndim, *voxels.shape[::-1], *[1] * (7 - voxels.ndim)]),
        (70, "2h", [datatype, 8 * voxels.itemsize]),
        (76, "5f", [1, *np.linalg.norm(affine[:3, :3], axis=0), step]),
        (108, "3f", [offset, *scale]),
        (123, "B", [units]),
        (148, "80s", [b"a description"]),
        (254, "h", [1]),
        (280, "12f", affine[:3].ravel()),
        (344, "4s", [b"n+1"]),
    ]:
        struct.pack_into(byte_order + struct_format, header, field_offset, *values)
    return bytes(header) + voxels.astype(voxels.dtype.newbyteorder(byte_order)).tobytes()


def write_nifti_file(path, voxels, **options):
    data = encode_nifti(voxels, **options)
    path.write_bytes(gzip.compress(data, 1) if path.suffix == ".gz" else data)
    return path


def write_series_nrrd(path, frames, *, time_axis=0, kind="list", fields=(), encode=gzip.compress):
    """Write big-endian frames (t, k, j, i) or (t, j, i) in RAS. ``fields`` override the header."""
    vectors = ["({},{},{})".format(*column) for column in make_series_affine()[:3].T]
    directions = vectors[: frames.ndim - 1]
    kinds = ["space"] * len(directions)
    directions.insert(time_axis, "none")
    kinds.insert(time_axis, kind)
    stored = np.moveaxis(frames, 0, frames.ndim - 1 - time_axis)
    lines = [
        "NRRD0005\n# a comment\ntype: int16\nendian: big\nencoding: gzip",
        f"dimension: {frames.ndim}\nsizes: {' '.join(map(str, stored.shape[::-1]))}",
        f"space: right-anterior-superior\nspace origin: {vectors[3]}",
        f"space directions: {' '.join(directions)}",
    ]
    if kind:
        lines.append(f"kinds: {' '.join(kinds)}")
    header = "\n".join([*lines, *fields, "\n"]).encode()
    path.write_bytes(header + encode(stored.astype(">i2").tobytes()))
    return path


def read_itk_grid(path):
    return get_sitk_grid(sitk.ReadImage(path))


def assert_same_scan(actual, expected):
    assert isinstance(actual, Scan)
    assert actual.grid.matches(expected.grid)
    assert np.array_equal(actual.voxels, expected.voxels)


def assert_series(actual, expected_frames, expected_times_s):
    assert isinstance(actual, Series)
    assert actual.grid.matches(Grid(expected_frames.shape[1:], make_series_affine()))
    assert np.array_equal([actual.frames[index] for index in range(len(actual))], expected_frames)
    if expected_times_s is None:
        assert actual.times_s is None
    else:
        assert actual.times_s == pytest.approx(np.array(expected_times_s), abs=1e-6)
