import gzip
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

from support.image_files import (
    FRAME_TIMES_S,
    assert_same_scan,
    assert_series,
    make_series_affine,
)
from support.paths import REPOSITORY_ROOT
from support.phantoms import make_affine
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, Grid
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.errors import Parameter, ScanError
from UpperAirwaySegLib.io.readers import read_scan, read_volume
from UpperAirwaySegLib.io.sitk_images import to_sitk_image
from UpperAirwaySegLib.io.writers import write_scan

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")


@pytest.fixture
def scan():
    voxels = np.random.default_rng(0).integers(0, 999, (8, 20, 24), np.int16)
    return Scan(voxels, make_affine((0.5, 0.7, 3), (15, -5, 170), (12, -30, 45)))


def write_dicom_slices(directory, scan, slice_indices=range(8), **attributes):
    directory.mkdir(exist_ok=True)
    ijk_to_lps = RAS_TO_LPS @ scan.ijk_to_ras
    spacing_mm = scan.grid.spacing_mm[:2].round(6)
    orientation = (ijk_to_lps[:3, :2] / spacing_mm).T.ravel().round(6).tolist()
    series_uid = generate_uid()
    for index in slice_indices:
        dataset = pydicom.Dataset()
        dataset.file_meta = pydicom.dataset.FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.SOPClassUID = MRImageStorage
        dataset.SOPInstanceUID = generate_uid()
        dataset.Modality = "MR"
        dataset.PatientName = "Doe^Jane"
        dataset.SeriesInstanceUID = series_uid
        dataset.SeriesNumber = 1
        dataset.SeriesDescription = "t1 axial"
        dataset.ImagePositionPatient = (ijk_to_lps @ (0, 0, index, 1))[:3].round(4).tolist()
        dataset.ImageOrientationPatient = orientation
        dataset.PixelSpacing = spacing_mm[::-1].tolist()
        dataset.set_pixel_data(scan.voxels[index], "MONOCHROME2", 16)
        dataset.update(attributes)
        dataset.save_as(directory / dataset.SOPInstanceUID, enforce_file_format=True)


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "A.NII.gz", "Süß 気道.nii.gz"])
def test_files_keep_their_voxels_and_geometry(tmp_path, scan, name):
    write_scan(scan, tmp_path / name)
    assert_same_scan(read_scan(tmp_path / name), scan)


def test_uncompressed_file_with_the_same_stem_is_not_read_instead(tmp_path, scan):
    write_scan(scan, tmp_path / "a.nii.gz")
    write_scan(Scan(scan.voxels // 2, scan.ijk_to_ras), tmp_path / "a.nii")
    assert_same_scan(read_scan(tmp_path / "a.nii.gz"), scan)


def test_4d_file_is_a_volume_only_with_one_frame(tmp_path, scan):
    image = to_sitk_image(scan.voxels, scan.grid)
    for frame_count in (1, 3):
        sitk.WriteImage(sitk.JoinSeries([image] * frame_count), tmp_path / f"{frame_count}.nii")
    assert_same_scan(read_scan(tmp_path / "1.nii"), scan)
    with pytest.raises(ScanError, match="3 frames"):
        read_volume(tmp_path / "3.nii")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
@pytest.mark.parametrize("kept_fraction", [0, 0.01, 0.7])
def test_truncated_file_is_rejected(tmp_path, scan, name, kept_fraction):
    path = tmp_path / name
    write_scan(scan, path)
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(ScanError, match="damaged"):
        read_scan(path)


def test_file_truncated_before_compression_is_rejected(tmp_path, scan):
    write_scan(scan, tmp_path / "a.nii")
    (tmp_path / "b.nii.gz").write_bytes(gzip.compress((tmp_path / "a.nii").read_bytes()[:-100]))
    with pytest.raises(ScanError, match="truncated"):
        read_scan(tmp_path / "b.nii.gz")


@pytest.mark.usefixtures("two_frame_blocks")
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr"])
@pytest.mark.parametrize("slice_count", [3, 1])
def test_itk_4d_image_is_a_series(tmp_path, frames, name, slice_count):
    frames = frames[:, :slice_count]
    grid = Grid(frames.shape[1:], make_series_affine())
    image = sitk.JoinSeries([to_sitk_image(frame, grid) for frame in frames], 0, 0.04)
    sitk.WriteImage(image, tmp_path / name, name == "a.nrrd")
    assert_series(read_scan(tmp_path / name), frames, FRAME_TIMES_S)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_itk_vector_image_is_a_series_without_times_unless_it_is_rgb(tmp_path, frames, name):
    grid = Grid(frames.shape[1:], make_series_affine())
    sitk.WriteImage(to_sitk_image(np.moveaxis(frames, 0, -1), grid), tmp_path / name, True)
    assert_series(read_scan(tmp_path / name), frames, None)
    sitk.WriteImage(to_sitk_image(np.zeros((*grid.shape, 3), np.uint8), grid), tmp_path / name)
    with pytest.raises(ScanError, match="colour"):
        read_scan(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd"])
@pytest.mark.parametrize("frame_time", [0.043, 43])
def test_stack_with_a_frame_time_as_spacing_needs_a_cine_mode(tmp_path, frames, name, frame_time):
    grid = Grid((6, 10, 12), make_series_affine() @ np.diag([1, 1, frame_time / 6, 1]))
    sitk.WriteImage(to_sitk_image(frames[:, 0], grid), tmp_path / name)
    with pytest.raises(ScanError, match="sagittal-cine") as raised:
        read_scan(tmp_path / name)
    assert raised.value.parameter == Parameter.MODE
    series = read_scan(tmp_path / name, mode="axial-cine")
    assert np.array_equal(series.frames, frames[:, :1])
    assert series.times_s is None
    assert series.stack_grid.matches(grid)


def test_importing_the_readers_loads_no_package_that_slicer_lacks():
    script = (
        "import sys, UpperAirwaySegLib.io.labels, UpperAirwaySegLib.io.writers;"
        "assert not {'nibabel', 'nrrd'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY_ROOT, check=True)


def test_truncated_dicom_slice_is_not_skipped(tmp_path, scan):
    write_dicom_slices(tmp_path, scan)
    path = min(tmp_path.iterdir())
    path.write_bytes(path.read_bytes()[:420])
    with pytest.raises(ScanError, match=r"truncated|damaged"):
        read_scan(tmp_path)


def test_dicom_slices_are_sorted_by_position_among_other_files(tmp_path, scan):
    write_dicom_slices(tmp_path / "nested", scan)
    (tmp_path / "notes.txt").write_text("not an image")
    assert_same_scan(read_scan(tmp_path), scan)


def test_one_dicom_file_is_a_slice_of_its_stated_thickness(tmp_path, scan):
    write_dicom_slices(tmp_path, scan, [0], SliceThickness=3)
    assert_same_scan(read_scan(min(tmp_path.iterdir())), Scan(scan.voxels[:1], scan.ijk_to_ras))


def test_several_dicom_series_are_listed_and_can_be_selected(tmp_path, scan):
    write_dicom_slices(tmp_path, scan)
    write_dicom_slices(tmp_path, scan, range(3), SeriesNumber=2, SeriesDescription="t2")
    with pytest.raises(ScanError, match="2 t2"):
        read_scan(tmp_path)
    assert_same_scan(read_scan(tmp_path, series="T1*"), scan)
    assert len(read_scan(tmp_path, series=2).voxels) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"slice_indices": [0, 1, 2, 5, 6]}, "missing"),
        ({"slice_indices": [0, 1, 2] * 2}, "share a position"),
        ({"slice_indices": []}, "no DICOM"),
        ({"Modality": "CT"}, "CT"),
        ({"ImagePositionPatient": None}, "ImagePositionPatient"),
    ],
)
def test_dicom_series_that_is_not_an_mr_volume_is_rejected(tmp_path, scan, options, cause):
    write_dicom_slices(tmp_path, scan, **options)
    with pytest.raises(ScanError, match=cause):
        read_scan(tmp_path)
