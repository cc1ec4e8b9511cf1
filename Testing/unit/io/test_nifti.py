import gzip
import struct

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from support.image_files import (
    FRAME_TIMES_S,
    assert_same_scan,
    assert_series,
    make_oblique_phantom,
    make_series_affine,
    patch_nifti_header,
    read_itk_grid,
    write_nifti_file,
    write_phantom_file,
)
from UpperAirwaySegLib.core.enums import Mode
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.core.mode_detection import resolve_mode
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.nifti import TimeAxis, read_nifti_description, write_nifti
from UpperAirwaySegLib.io.readers import read_scan

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")


@pytest.mark.parametrize(
    ("step", "units", "expected_step_s"),
    [
        (0.5, 10, 0.5),  # seconds
        (1, 10, None),  # the default of SimpleITK and nibabel
        (1000, 18, 1),
        (0.003, 10, None),  # an RF repetition time
        (3, 18, None),
        (330, 18, 0.33),  # milliseconds
        (40_000, 26, 0.04),  # microseconds
        (0.043, 2, 0.043),  # no time unit
        (43, 2, None),
        (1, 2, None),
        (0, 10, None),
        (np.nan, 10, None),
        (2, 34, None),  # hertz
        (2, 58, None),  # undefined unit code
    ],
)
def test_frame_times_are_read_only_if_unambiguous(tmp_path, frames, step, units, expected_step_s):
    series = read_scan(write_nifti_file(tmp_path / "a.nii", frames, step=step, units=units))
    expected_times_s = None if expected_step_s is None else np.arange(6) * expected_step_s
    assert_series(series, frames, expected_times_s)


@pytest.mark.usefixtures("two_frame_blocks")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_byte_order_offset_and_scaling_are_applied(tmp_path, frames, name):
    path = write_nifti_file(tmp_path / name, frames, byte_order=">", offset=4000, scale=(0.5, -3))
    assert_series(read_scan(path), frames * 0.5 - 3, FRAME_TIMES_S)
    assert read_nifti_description(path) == "a description"


@pytest.mark.parametrize("scale", [(0, 7), (1, 0), (np.nan, np.nan), (1, np.inf)])
def test_unscaled_labels_keep_their_type(tmp_path, frames, scale):
    labels = (frames % 15).astype(np.uint8)
    series = read_scan(write_nifti_file(tmp_path / "a.nii.gz", labels, scale=scale))
    assert_series(series, labels, FRAME_TIMES_S)
    assert series.frames[0].dtype == np.uint8


def test_2d_file_keeps_its_position(tmp_path, frames):
    scan = read_scan(write_nifti_file(tmp_path / "a.nii", frames[0, 0]))
    assert_same_scan(scan, Scan(frames[0, :1], make_series_affine()))


@pytest.mark.usefixtures("two_frame_blocks")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_nifti2_is_read(tmp_path, frames, name, byte_order):
    header = nibabel.Nifti2Header(endianness=byte_order)
    image = nibabel.Nifti2Image(frames.T, make_series_affine(), header, dtype=np.int16)
    image.header.set_xyzt_units("mm", "msec")
    image.header["pixdim"][4] = 40
    image.to_filename(tmp_path / name)
    assert_series(read_scan(tmp_path / name), frames, FRAME_TIMES_S)


def test_nifti2_with_a_huge_shape_is_rejected_before_allocating(tmp_path):
    header = nibabel.Nifti2Header()
    header.set_data_shape((2**40, 2**40, 2**40))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(ScanError, match="exceeds the limit"):
        read_scan(tmp_path / "a.nii")


def test_pixdim_overrides_a_rounded_sform_as_in_itk(tmp_path):
    path = patch_nifti_header(write_phantom_file(tmp_path / "a.nii"), spacing_i=1.003)
    assert read_scan(path).grid.matches(read_itk_grid(path))


@pytest.mark.parametrize(
    "fields",
    [{"qfac": 0}, {"spacing_i": -1}, {"quaternion": (0, 0.6, 0.800001)}],
    ids=["zero qfac", "negative pixdim", "quaternion longer than 1"],
)
def test_irregular_qform_is_read_silently(tmp_path, capfd, caplog, fields):
    path = patch_nifti_header(write_phantom_file(tmp_path / "a.nii"), sform_code=0, **fields)
    assert read_scan(path).grid.spacing_mm == pytest.approx((1, 1.2, 2))
    assert not caplog.records
    assert not any(capfd.readouterr())


@pytest.mark.parametrize(("unit_code", "unit_mm"), [(1, 1000), (3, 0.001)])
def test_metres_and_microns_are_converted_to_millimetres(tmp_path, unit_code, unit_mm):
    scan, _ = make_oblique_phantom()
    affine = np.diag([1 / unit_mm] * 3 + [1]) @ scan.ijk_to_ras
    path = write_nifti_file(tmp_path / "a.nii", scan.voxels, units=unit_code, ijk_to_ras=affine)
    assert read_scan(path).grid.matches(scan.grid)


def test_header_without_orientation_is_lps_and_flagged(tmp_path):
    path = patch_nifti_header(write_phantom_file(tmp_path / "a.nii"), qform_code=0, sform_code=0)
    scan = read_scan(path)
    assert np.allclose(scan.ijk_to_ras, RAS_TO_LPS @ np.diag([1, 1.2, 2, 1]))
    assert read_itk_grid(path).matches(scan.grid)
    assert np.array_equal(scan.voxels, make_oblique_phantom()[0].voxels)
    assert [flag.code for flag in scan.flags] == [FlagCode.NO_ORIENTATION]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"spacing_i": 2}, "two voxel sizes"),
        ({"sform_code": 0, "spacing_k": 0}, "spacing"),
        ({"xyzt_units": 1}, "spacing"),
        ({"sform_origin_x": np.nan}, "origin"),
        ({"datatype": 128}, "colour"),
        ({"datatype": 1}, "damaged"),
        ({"datatype": 3}, "damaged"),
    ],
)
def test_invalid_header_is_rejected(tmp_path, fields, cause):
    path = patch_nifti_header(write_phantom_file(tmp_path / "a.nii"), **fields)
    with pytest.raises(ScanError, match=cause):
        read_scan(path)


@pytest.mark.parametrize(
    ("slice_count", "mode"), [(1, Mode.AUTO), (40, Mode.AXIAL_CINE), (40, Mode.DYNAMIC_3D)]
)
def test_series_keeps_its_flags_and_forms_in_every_mode(tmp_path, slice_count, mode):
    voxels = make_oblique_phantom()[0].voxels[:slice_count]
    path = write_nifti_file(tmp_path / "a.nii", voxels, ijk_to_ras=np.eye(4))
    scan = read_scan(patch_nifti_header(path, qform_code=1, qform_origin_x=9))
    _, series = resolve_mode(scan, mode)
    assert [flag.code for flag in series.flags] == [FlagCode.FORMS_DISAGREE]
    assert series.nifti_forms is scan.nifti_forms is not None


def test_written_series_keeps_its_type_and_time_step(tmp_path, frames):
    grid = Grid(frames.shape[1:], make_series_affine())
    write_nifti(tmp_path / "a.nii.gz", iter(frames), grid, time_axis=TimeAxis(len(frames), 0.04))
    series = read_scan(tmp_path / "a.nii.gz")
    assert_series(series, frames, FRAME_TIMES_S)
    assert series.frames[0].dtype == frames.dtype


def test_quaternion_equals_itks_for_every_voxel_order_and_for_oblique_grids(tmp_path):
    rng = np.random.default_rng(0)
    half_turns = [np.pi * axis / np.linalg.norm(axis) for axis in rng.normal(size=(9, 3))]
    oblique = Rotation.from_rotvec([*half_turns, *rng.normal(size=(9, 3))]).as_matrix()
    for rotation in [*Rotation.create_group("O").as_matrix().round(), *oblique]:
        affine = np.eye(4)
        affine[:3, :3] = rotation
        write_nifti(tmp_path / "a.nii", [np.zeros((1, 1, 1), np.uint8)], Grid((1, 1, 1), affine))
        left, _, right = np.linalg.svd(rotation / np.linalg.norm(rotation, axis=0) + 0.0)
        transform = sitk.VersorTransform()
        transform.SetMatrix((left @ right).ravel().tolist())
        *imaginary, real = transform.GetVersor()
        stored = struct.unpack("<3f", (tmp_path / "a.nii").read_bytes()[256:268])
        assert stored == pytest.approx(np.copysign(1, real) * np.array(imaginary), abs=1e-7)


def test_half_turn_is_stored_with_itks_quaternion(tmp_path):
    sagittal = np.array([[0, 0, 1, 0], [0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1.0]])
    write_nifti(tmp_path / "a.nii.gz", [np.zeros((2, 3, 4), np.uint8)], Grid((2, 3, 4), sagittal))
    header = gzip.decompress((tmp_path / "a.nii.gz").read_bytes())
    assert header[256:268] == struct.pack("<3f", 0.5**0.5, 0, 0.5**0.5)
