"""The geometry of input headers and of the resulting label files, through the command line."""

import gzip
import json
import os

import numpy as np
import pytest
import SimpleITK as sitk

from support.cli import run_cli
from support.image_files import (
    TONGUE_VOLUME_ML,
    make_oblique_phantom,
    patch_nifti_header,
    read_itk_grid,
    write_nifti_file,
    write_phantom_file,
)
from support.phantoms import LABEL_VALUES, make_segmentation
from UpperAirwaySegLib import measure, read_scan
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.export.label_files import write_segmentation_nrrd
from UpperAirwaySegLib.io.sitk_images import to_sitk_image

#: The form codes, qform and sform in a NIfTI-1 header.
FORM_BYTES = slice(252, 328)


@pytest.fixture
def scan():
    return make_oblique_phantom()[0]


@pytest.fixture
def labels():
    return make_oblique_phantom()[1]


def run_measure(scan_path, labels_path, output_directory):
    """Return the tongue's volume and the flag codes."""
    options = ("--label-map", "standard", "-o", output_directory)
    assert run_cli("measure", scan_path, labels_path, *options) == 0
    measurements = json.loads((output_directory / "measurements.json").read_text())
    flag_codes = {flag["code"] for flag in measurements["flags"]}
    return measurements["structures"]["tongue"]["volume_ml"], flag_codes


def write_sheared_nifti(path, voxels, shear_tangent):
    shear = np.eye(4)
    shear[0, 1] = shear_tangent
    return write_nifti_file(path, voxels, ijk_to_ras=shear @ np.diag([1, 1.2, 2, 1]))


@pytest.mark.parametrize(
    ("sform_code", "expected_form", "expected_origin_mm"), [(1, "sform", 40), (2, "qform", 30)]
)
def test_mismatched_forms_follow_slicer_and_the_labels_keep_both(
    tmp_path, labels, sform_code, expected_form, expected_origin_mm
):
    scan_path = write_phantom_file(tmp_path / "scan.nii")
    labels_path = write_phantom_file(tmp_path / "labels.nii", labels)
    for path in (scan_path, labels_path):
        patch_nifti_header(path, sform_code=sform_code, sform_origin_x=40)
    scan = read_scan(scan_path)
    assert scan.ijk_to_ras[0, 3] == expected_origin_mm
    (flag,) = scan.flags
    assert flag.code == FlagCode.FORMS_DISAGREE
    assert "10.0 mm" in flag.message
    assert f"follow the {expected_form}" in flag.message

    output_directory = tmp_path / "output"
    volume_ml, flag_codes = run_measure(scan_path, labels_path, output_directory)
    assert volume_ml == TONGUE_VOLUME_ML
    assert "forms_disagree" in flag_codes
    output_path = output_directory / "labels.nii.gz"
    for path in (scan_path, output_path, output_directory / "segmentation.seg.nrrd"):
        assert read_itk_grid(path).matches(scan.grid)
    output_header = gzip.decompress(output_path.read_bytes())
    assert output_header[FORM_BYTES] == scan_path.read_bytes()[FORM_BYTES]


def test_rounded_axes_are_orthogonalized(tmp_path, capfd, scan, labels):
    scan_path = write_sheared_nifti(tmp_path / "scan.nii", scan.voxels, 0.001)
    labels_path = write_sheared_nifti(tmp_path / "labels.nii", labels, 0.001)
    volume_ml, _ = run_measure(scan_path, labels_path, tmp_path / "output")
    assert volume_ml == pytest.approx(TONGUE_VOLUME_ML)
    assert read_itk_grid(tmp_path / "output" / "labels.nii.gz").matches(read_scan(scan_path).grid)
    assert not capfd.readouterr().err


def test_sheared_axes_are_rejected(tmp_path, capfd, scan):
    scan_path = write_sheared_nifti(tmp_path / "scan.nii", scan.voxels, np.tan(np.radians(15)))
    assert run_cli("segment", scan_path, "-o", tmp_path / "output") == 2
    assert "sheared" in capfd.readouterr().err


@pytest.mark.parametrize("name", ["Süß 気道", os.fsdecode(b"S\xfc\xdf")])
def test_paths_may_have_any_letters_and_upper_case_suffixes(tmp_path, monkeypatch, labels, name):
    directory = tmp_path / name
    directory.mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(directory / "absent"))  # No copy can be made.
    scan_path = write_phantom_file(directory / f"{name}.NRRD")
    labels_path = write_phantom_file(directory / f"{name}.Nii.GZ", labels)
    assert run_measure(scan_path, labels_path, directory / "output")[0] == TONGUE_VOLUME_ML
    segmentation_path = directory / "output" / "segmentation.seg.nrrd"
    assert run_measure(scan_path, segmentation_path, directory / name)[0] == TONGUE_VOLUME_ML


def test_structure_truncated_by_the_scan_is_measured_and_flagged(tmp_path, scan, labels):
    scan_path = write_phantom_file(tmp_path / "scan.nii", scan.voxels[:24])
    labels_path = write_phantom_file(tmp_path / "labels.nii", labels)
    volume_ml, flag_codes = run_measure(scan_path, labels_path, tmp_path / "output")
    assert volume_ml == TONGUE_VOLUME_ML / 2
    assert "truncated" in flag_codes


def test_layers_with_the_same_label_value_are_measured_separately(tmp_path, scan, labels):
    tongue = labels == LABEL_VALUES["tongue"]
    layers = np.stack([tongue, np.roll(tongue, 5, 0) & tongue], -1).astype(np.uint8)
    image = to_sitk_image(layers, scan.grid)
    for index, name in enumerate(("Tongue", "Fat pads")):
        for key, value in {"Name": name, "Layer": index, "LabelValue": 1}.items():
            image.SetMetaData(f"Segment{index}_{key}", str(value))
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    scan_path = write_phantom_file(tmp_path / "scan.nii")
    volume_ml, flag_codes = run_measure(scan_path, tmp_path / "a.seg.nrrd", tmp_path / "output")
    assert volume_ml == TONGUE_VOLUME_ML
    assert "fat_pads_volume_ml,14.4," in (tmp_path / "output" / "measurements.csv").read_text()
    assert "overlap" in flag_codes


def test_segment_without_a_name_is_known_by_its_id(tmp_path, scan, labels):
    path = tmp_path / "a.seg.nrrd"
    write_segmentation_nrrd(path, make_segmentation(labels, scan.ijk_to_ras))
    path.write_bytes(path.read_bytes().replace(b"Segment2_Name:", b"Segment2_Nbme:"))
    assert np.array_equal(measure(scan, path).labels, labels)
