import gzip

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, strategies

from support.image_files import (
    assert_same_scan,
    patch_nifti_header,
    read_itk_grid,
    write_phantom_file,
)
from support.phantoms import AFFINE_STRATEGY, VOXEL_ORDERS
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.io.readers import read_scan
from UpperAirwaySegLib.io.sitk_images import to_sitk_image
from UpperAirwaySegLib.io.writers import write_scan


@given(AFFINE_STRATEGY, strategies.sampled_from(VOXEL_ORDERS))
def test_library_and_itk_read_each_others_files_alike(tmp_path_factory, ijk_to_ras, voxel_order):
    directory = tmp_path_factory.mktemp("files")
    scan = Scan(np.arange(24, dtype=np.uint8).reshape(2, 3, 4), ijk_to_ras).reorder(*voxel_order)
    write_scan(scan, directory / "library.nii.gz")
    write_scan(scan, directory / "library.nrrd")
    uncompressed = gzip.decompress((directory / "library.nii.gz").read_bytes())
    (directory / "qform.nii").write_bytes(uncompressed)
    patch_nifti_header(directory / "qform.nii", sform_code=0)
    for name in ("itk.nii", "itk.nrrd"):
        sitk.WriteImage(to_sitk_image(scan.voxels, scan.grid), directory / name)
    for path in directory.iterdir():
        actual = read_scan(path)
        assert_same_scan(actual, scan)
        assert not actual.flags
        assert read_itk_grid(path).matches(scan.grid)
        assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(path)), scan.voxels)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd"])
def test_written_file_holds_no_timestamp(tmp_path, name):
    data = write_phantom_file(tmp_path / name).read_bytes()
    gzip_start = data.index(b"\x1f\x8b")
    assert b"#" not in data[:gzip_start]
    assert data[gzip_start + 4 : gzip_start + 8] == bytes(4)
