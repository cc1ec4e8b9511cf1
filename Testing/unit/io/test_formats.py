"""Pairs, MetaImage, MGH and image objects, as nibabel and SimpleITK write them."""

import json
import re

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from support.image_files import (
    FRAME_TIMES_S,
    TONGUE_VOLUME_ML,
    assert_same_scan,
    assert_series,
    make_oblique_phantom,
    make_series_affine,
    write_nifti_file,
    write_phantom_file,
)
from support.results import get_volumes_ml
from UpperAirwaySegLib import measure, segment
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.geometry import Grid
from UpperAirwaySegLib.errors import LabelsError, ScanError
from UpperAirwaySegLib.io.formats import get_image_stem, is_image_file
from UpperAirwaySegLib.io.labels import read_labels
from UpperAirwaySegLib.io.readers import find_companion_files, load_image, read_scan
from UpperAirwaySegLib.io.sitk_images import to_sitk_image

pytestmark = pytest.mark.filterwarnings("error::ResourceWarning", "error::RuntimeWarning")

#: A file name with the nibabel class that writes it, or with whether SimpleITK compresses it.
FORMATS = [
    ("a.hdr", nibabel.Nifti1Pair),
    ("a.img", nibabel.Nifti2Pair),
    ("a.img.gz", nibabel.Nifti1Pair),
    ("a.hdr.gz", nibabel.Nifti2Pair),
    ("a.mgh", nibabel.MGHImage),
    ("a.mgz", nibabel.MGHImage),
    ("a.mha", False),
    ("a.mha", True),
    ("a.mhd", False),
    ("a.mhd", True),
]


@pytest.fixture
def scan():
    return make_oblique_phantom()[0]


def write_image(path, voxels, ijk_to_ras, writer):
    if isinstance(writer, bool):
        sitk.WriteImage(to_sitk_image(voxels, Grid(voxels.shape, ijk_to_ras)), path, writer)
    else:
        writer(voxels.T, ijk_to_ras).to_filename(path)
    return path


@pytest.mark.parametrize(("name", "writer"), FORMATS)
def test_scans_and_labels_keep_their_voxels_and_geometry(tmp_path, name, writer):
    scan, labels = make_oblique_phantom()
    path = write_image(tmp_path / name, scan.voxels, scan.ijk_to_ras, writer)
    assert_same_scan(read_scan(path), scan)
    assert get_image_stem(path) == "a"
    assert {path, *find_companion_files(path)} == set(tmp_path.iterdir())
    segmentation = read_labels(write_image(path, labels, scan.ijk_to_ras, writer), "standard")
    assert segmentation.grid.matches(scan.grid)
    assert np.array_equal(segmentation.to_labels(), labels)


@pytest.mark.parametrize(("name", "writer"), FORMATS)
def test_truncated_voxels_are_rejected_silently(tmp_path, capfd, scan, name, writer):
    path = write_image(tmp_path / name, scan.voxels, scan.ijk_to_ras, writer)
    data_path = max(tmp_path.iterdir(), key=lambda path: path.stat().st_size)
    data_path.write_bytes(data_path.read_bytes()[:-100])
    with pytest.raises(ScanError, match="truncated"):
        read_scan(path)
    assert not any(capfd.readouterr())


def test_huge_metaimage_and_mgh_are_rejected_before_allocating(tmp_path):
    (tmp_path / "a.mha").write_text("NDims = 3\nDimSize = 9000 9000 9000\nElementDataFile = LOCAL")
    header = nibabel.MGHImage.header_class()
    header.set_data_shape((9000, 9000, 9000))
    (tmp_path / "a.mgh").write_bytes(header.binaryblock)
    for path in tmp_path.iterdir():
        with pytest.raises(ScanError, match="exceeds the limit"):
            read_scan(path)


def test_series_has_times_in_metaimage_and_none_in_mgh(tmp_path, frames):
    grid = Grid(frames.shape[1:], make_series_affine())
    image = sitk.JoinSeries([to_sitk_image(frame, grid) for frame in frames], 0, 0.04)
    sitk.WriteImage(image, tmp_path / "a.mha", True)
    assert_series(read_scan(tmp_path / "a.mha"), frames, FRAME_TIMES_S)
    assert_series(load_image(image, "scan"), frames, FRAME_TIMES_S)
    path = write_image(tmp_path / "a.mgz", frames, grid.ijk_to_ras, nibabel.MGHImage)
    assert_series(read_scan(path), frames, None)
    assert_series(load_image(nibabel.load(path), "scan"), frames, None)


def test_analyze_and_half_of_a_pair_are_rejected(tmp_path, scan):
    path = write_image(tmp_path / "a.hdr", scan.voxels, scan.ijk_to_ras, nibabel.AnalyzeImage)
    for source in (path, tmp_path / "a.img", nibabel.AnalyzeImage(scan.voxels, np.eye(4))):
        with pytest.raises(ScanError, match="Analyze"):
            load_image(source, "scan")
    write_image(path, scan.voxels, scan.ijk_to_ras, nibabel.Nifti1Pair)
    other_path = (tmp_path / "a.img").rename(tmp_path / "b.img")
    assert not is_image_file(other_path)
    with pytest.raises(ScanError, match=r"\.img file is missing"):
        read_scan(path)


@pytest.mark.parametrize(
    ("name", "content", "expected_format"),
    [
        ("a.PAR", b"", "PAR/REC"),
        ("a.mnc", b"\x89HDF", "MINC"),
        ("a.mrb", b"PK\x03\x04", "Slicer scene"),
        ("a.tar.gz", b"\x1f\x8b", "tar archive"),
        ("a.stl", b"solid", "STL mesh"),
        ("a.img", b"", "without its header"),
        ("a", b"7z\xbc\xaf", "7z archive"),
        ("a.nii.gz", b"\x89PNG", "PNG"),
    ],
)
def test_unsupported_file_is_named(tmp_path, name, content, expected_format):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ScanError, match=re.escape(expected_format)):
        read_scan(tmp_path / name)
    with pytest.raises(LabelsError, match=re.escape(expected_format)):
        read_labels(tmp_path / name)


def test_slight_shear_is_removed_about_the_centre_and_saved_labels_keep_it(tmp_path):
    scan, labels = make_oblique_phantom()
    affine = scan.ijk_to_ras.copy()
    affine[:, 2] += 0.04 * affine[:, 0]
    scan_path = write_nifti_file(tmp_path / "a.nii", scan.voxels, ijk_to_ras=affine)
    label_path = write_nifti_file(tmp_path / "b.nii", labels, ijk_to_ras=affine)
    result = measure(scan_path, label_path, label_map="standard")
    assert get_volumes_ml(result)["tongue"] == pytest.approx(TONGUE_VOLUME_ML, rel=1e-3)
    assert [flag.code for flag in result.scan.flags] == [FlagCode.SHEARED]
    expected_center_ras = Grid(labels.shape, affine).corners_ras.mean(axis=0)
    assert result.scan.grid.corners_ras.mean(axis=0) == pytest.approx(expected_center_ras, abs=1e-3)
    result.save(tmp_path / "output")
    assert np.allclose(nibabel.load(tmp_path / "output/labels.nii.gz").affine, affine, atol=1e-4)


def test_sidecar_gives_the_acquisition(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"RepetitionTime": 0.5, "EchoTime": 0.012}))
    acquisition = read_scan(write_phantom_file(tmp_path / "a.nii.gz")).acquisition
    assert (acquisition.repetition_time_ms, acquisition.echo_time_ms) == (500, 12)


@pytest.mark.parametrize("load", [str, sitk.ReadImage, nibabel.load])
def test_measure_takes_paths_and_image_objects(tmp_path, load):
    scan, labels = make_oblique_phantom()
    image = load(write_phantom_file(tmp_path / "a.nii.gz"))
    label_path = write_phantom_file(tmp_path / "b.nii.gz", labels)
    water = load(write_phantom_file(tmp_path / "c.nii.gz", 3 * scan.voxels))
    result = measure(image, label_path, label_map="standard", fat=image, water=water)
    assert_same_scan(result.scan, scan)
    assert result.measurements["dixon"]["tongue_fat_fraction"] == pytest.approx(0.25)


def test_nibabel_image_follows_the_geometry_rules_of_its_file(scan):
    image = nibabel.Nifti1Image(scan.voxels.T, np.diag([1e-3] * 3 + [1]) @ scan.ijk_to_ras)
    image.header.set_xyzt_units("meter")
    assert_same_scan(load_image(image, "scan"), scan)
    flags = load_image(nibabel.Nifti1Image(scan.voxels.T, None), "scan").flags
    assert [flag.code for flag in flags] == [FlagCode.NO_ORIENTATION]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((4, 4, 4)), "ndarray"),
        (None, "NoneType"),
        (sitk.Image(4, 4, sitk.sitkInt16), "2D"),
        (sitk.Image([4, 4, 4], sitk.sitkVectorUInt8), "colour"),
        (sitk.Image([4, 4, 4], sitk.sitkComplexFloat32), "complex"),
    ],
    ids=["array", "None", "2D", "RGB", "complex"],
)
def test_other_objects_are_rejected(source, cause):
    with pytest.raises(ScanError, match=cause):
        segment(source)
