"""Released flag codes are still emitted. Cohort flags are in test_released_cohort.py."""

import re
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import UpperAirwaySegLib
from UpperAirwaySegLib import Levels, Scan, Series, measure, read_scan

from .helpers import get_flag_codes, read_csv_rows, read_voxels

pytestmark = pytest.mark.usefixtures("working_directory")

STATIC_LABELS = "results/static/labels.nii.gz"
CINE_LABELS = "results/sagittal-cine/labels.nii.gz"
#: Codes that need a network run on a degraded scan, a GPU, or a specially built input.
UNTRIGGERED_CODES = (
    "low_confidence metal motion defaced device_fallback overlap forms_disagree no_orientation "
    "head_moved one_slice_used unusual_level"
)


def write_labels(voxels, template_path):
    image = sitk.GetImageFromArray(voxels, isVector=False)
    image.CopyInformation(sitk.ReadImage(template_path))
    sitk.WriteImage(image, "modified.nii.gz")
    return "modified.nii.gz"


def assert_flag_codes(result, expected_codes):
    assert not set(expected_codes.split()) - get_flag_codes(result.measurements)
    for flag in result.measurements["flags"]:
        assert flag.keys() >= {"code", "structure", "message"}


def test_missing_structure_flags():
    labels = read_voxels(STATIC_LABELS)
    labels[np.isin(labels, (3, 11))] = 0
    labels[labels == 6] = 10
    path = write_labels(labels, STATIC_LABELS)
    result = measure(read_scan("inputs/head.nii.gz"), path, label_map="standard")
    assert_flag_codes(result, "not_found closed closure no_tongue_fat unusual_volume")
    closure = result.measurements["airway"]["closures"][0]
    assert closure.keys() >= {"top_level_mm", "bottom_level_mm", "length_mm"}


def test_field_of_view_flags():
    scan = read_scan("inputs/head.nii.gz")
    sitk.WriteImage(sitk.ReadImage(STATIC_LABELS)[:, :, :32], "cropped.nii.gz")
    cropped_scan = Scan(scan.voxels[:32], scan.ijk_to_ras)
    result = measure(cropped_scan, "cropped.nii.gz", Levels(superior=10), label_map="standard")
    assert_flag_codes(result, "truncated out_of_view level_out_of_view")
    assert "superior" in [flag.get("level") for flag in result.measurements["flags"]]
    result.save("new")
    assert any("incomplete" in row["flags"] for row in read_csv_rows("new/measurements.csv"))


def test_level_and_fat_flags():
    scan, fat, water = (read_scan(f"inputs/{name}.nii.gz") for name in ("head", "fat", "water"))
    no_contrast = Scan(np.minimum(scan.voxels, 384), scan.ijk_to_ras)
    cropped_fat = Scan(fat.voxels[:28], fat.ijk_to_ras)
    levels = Levels(superior=-10, hard_palate=-10.5)  # above the nasopharynx
    result = measure(no_contrast, STATIC_LABELS, levels, fat=water, water=fat)
    assert_flag_codes(result, "outside_levels no_fat_contrast unusual_dixon_fat")
    result = measure(scan, STATIC_LABELS, fat=cropped_fat, water=water)
    assert_flag_codes(result, "partial_dixon_fat")


def test_label_flags():
    sitk.WriteImage(sitk.ReadImage(STATIC_LABELS)[::2], "coarse.nii.gz")
    label_map = dict.fromkeys(range(1, 6), "airway") | dict.fromkeys(range(6, 14))
    scan, fat, water = (read_scan(f"inputs/{name}.nii.gz") for name in ("head", "fat", "water"))
    result = measure(scan, "coarse.nii.gz", label_map=label_map, fat=fat, water=water)
    assert_flag_codes(result, "undivided labels_resampled no_dixon_fat")


def test_missing_slice_flag():
    Path("inputs/dicom/00.dcm").unlink()
    assert_flag_codes(measure(read_scan("inputs/dicom"), STATIC_LABELS), "missing_slice")


def test_series_flags():
    labels = read_voxels(CINE_LABELS)
    labels[:] = labels[2]  # the airway is closed in frame 2
    labels[0] = 0
    path = "inputs/sagittal-cine.nii.gz"
    series = Series(read_voxels(path), read_scan(path).ijk_to_ras, None)
    result = measure(series, write_labels(labels, CINE_LABELS), label_map="standard")
    assert_flag_codes(result, "no_frame_times blank_frames always_closed")


def test_untriggered_codes_are_defined():
    """Each code is a string literal, or an upper-case enum member, in the package's source."""
    paths = Path(UpperAirwaySegLib.__file__).parent.rglob("*.py")
    source = "".join(path.read_text(encoding="utf-8") for path in paths)
    for code in UNTRIGGERED_CODES.split():
        assert f'"{code}"' in source or re.search(rf"\b{code.upper()} =", source), code
