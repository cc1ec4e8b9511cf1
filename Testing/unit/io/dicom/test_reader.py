"""Stacking slices: geometry, missing slices, corrupt files and memory use."""

import tracemalloc
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pydicom
import pytest

from support.dicom import (
    assert_scans_equal,
    corrupt_dicom_bytes,
    make_dataset,
    make_dicom_scan,
    make_dixon_slices,
    make_sagittal_scan,
    make_slices,
    write_classic_series,
    write_enhanced_series,
)
from UpperAirwaySegLib.core.acquisition import Acquisition
from UpperAirwaySegLib.core.flags import FlagCode
from UpperAirwaySegLib.core.geometry import transform_points
from UpperAirwaySegLib.core.image import Scan
from UpperAirwaySegLib.errors import ScanError
from UpperAirwaySegLib.io.dicom.reader import (
    check_slice_stack,
    read_acquisition,
    read_dicom,
    read_dicom_image,
)
from UpperAirwaySegLib.io.dixon import read_dixon_image

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.mark.parametrize(
    ("patient_position", "flips"),
    [("HFP", (True, True, False)), ("FFS", (True, False, True)), ("FFP", (False, True, True))],
)
def test_patient_position_does_not_change_the_image_in_ras(tmp_path, patient_position, flips):
    scan = make_dicom_scan(4)
    slices = make_slices(scan.reorder((0, 1, 2), flips))
    write_classic_series(tmp_path, slices, PatientPosition=patient_position)
    assert_scans_equal(read_dicom(tmp_path, None).to_ras_order(), scan.to_ras_order())


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize("missing_index", [1, 6, 10])
def test_one_missing_slice_is_interpolated_and_flagged(tmp_path, write_series, missing_index):
    expected = make_dicom_scan()
    write_series(tmp_path, make_slices(expected, np.delete(range(12), missing_index)))
    scan = read_dicom(tmp_path, None)
    voxels = expected.voxels
    voxels[missing_index] = (voxels[missing_index - 1] + voxels[missing_index + 1]) // 2
    assert_scans_equal(scan, expected)
    (flag,) = scan.flags
    assert flag.code == FlagCode.MISSING_SLICE
    assert f"Slice {missing_index + 1} of 12" in flag.message


@pytest.mark.parametrize("missing_indices", [(5, 6), (2, 8), (1, 3, 5, 7)])
def test_several_missing_slices_are_rejected(tmp_path, missing_indices):
    slices = make_slices(make_dicom_scan(), np.delete(range(12), missing_indices))
    with pytest.raises(ScanError, match="missing"):
        read_dicom(write_classic_series(tmp_path, slices), None)


def test_position_jitter_is_accepted(tmp_path):
    expected, rng = make_dicom_scan(), np.random.default_rng(0)
    slices = make_slices(expected)
    for _, attributes in slices:
        position_lps = attributes["ImagePositionPatient"] + rng.uniform(-0.001, 0.001, 3)
        attributes["ImagePositionPatient"] = position_lps.round(5).tolist()
    scan = read_dicom(write_classic_series(tmp_path, slices), None)
    assert_scans_equal(scan, expected)
    assert not scan.flags


def test_one_file_stands_for_its_series(tmp_path):
    scan = make_dicom_scan(4)
    paths = sorted(write_classic_series(tmp_path, make_slices(scan)).iterdir())
    write_classic_series(tmp_path, make_slices(make_dicom_scan(4, 7)), PatientID="other")
    write_classic_series(tmp_path, make_slices(make_dicom_scan(4, 9)), SeriesNumber=6)
    assert_scans_equal(read_dicom(paths[1], None), scan)
    assert_scans_equal(read_dixon_image(Path("6"), "fat", paths[1]), make_dicom_scan(4, 9))


def test_one_file_stands_for_its_own_subseries_unless_a_pattern_is_given(tmp_path):
    paths = write_classic_series(tmp_path, make_dixon_slices()).iterdir()
    fat_path = next(path for path in paths if pydicom.dcmread(path).ImageType[-1] == "FAT")
    assert_scans_equal(read_dicom(fat_path, None), make_dicom_scan(4, 1000))
    assert_scans_equal(read_dicom(fat_path, ":water"), make_dicom_scan(4))


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize(
    ("slice_indices", "expected_text"),
    [
        ([0, 1, 2, 4, 5], "Slice 4 of 6 is missing"),
        ([0, 1, 2, 5, 6], "unevenly spaced"),
        ([0, 1, 2, 2, 3], "duplicate"),
    ],
)
def test_stack_check_rejects_missing_and_duplicate_slices(
    tmp_path, write_series, slice_indices, expected_text
):
    write_series(tmp_path, make_slices(make_dicom_scan(), slice_indices))
    with pytest.raises(ScanError, match=expected_text):
        check_slice_stack(list(tmp_path.iterdir()))


def test_stack_check_reads_no_pixels_and_rejects_another_plane(tmp_path):
    write_classic_series(tmp_path, make_slices(make_dicom_scan(4)), PixelData=b"\0\0")
    check_slice_stack(list(tmp_path.iterdir()))
    write_classic_series(tmp_path, make_slices(make_sagittal_scan(), [0]))
    with pytest.raises(ScanError, match="different planes"):
        check_slice_stack(list(tmp_path.iterdir()))


def test_acquisition_is_read_from_classic_attributes_and_functional_groups(tmp_path):
    slices = make_slices(make_dicom_scan(2), EffectiveEchoTime=9)
    write_classic_series(tmp_path / "classic", slices, RepetitionTime=500, SequenceVariant="MTC")
    shared_groups = make_dataset(
        MRTimingAndRelatedParametersSequence=[make_dataset(RepetitionTime=500)],
        MRImagingModifierSequence=[make_dataset(MagnetizationTransfer="OFF_RESONANCE")],
    )
    write_enhanced_series(
        tmp_path / "enhanced", slices, SharedFunctionalGroupsSequence=[shared_groups]
    )
    for directory in tmp_path.iterdir():
        acquisition = read_dicom(directory, None).acquisition
        assert replace(acquisition, is_steady_state_free_precession=None) == Acquisition(
            repetition_time_ms=500, echo_time_ms=9, has_magnetization_transfer=True
        )
        assert read_acquisition([tmp_path / "absent", *directory.iterdir()]) == acquisition


def test_file_list_is_read_without_the_other_files_of_its_directory(tmp_path):
    scan = make_dicom_scan(4)
    paths = list(write_classic_series(tmp_path, make_slices(scan)).iterdir())
    write_classic_series(tmp_path, make_slices(make_dicom_scan(4, 7)), PatientID="other")
    image, slice_frames = read_dicom_image([*paths, paths[0]], None)
    assert_scans_equal(image, scan)
    assert sorted(frame.path for frame in slice_frames) == sorted(paths)


def test_absent_file_in_a_list_is_rejected_without_its_name(tmp_path):
    paths = list(write_classic_series(tmp_path, make_slices(make_dicom_scan(4))).iterdir())
    paths[0].unlink()
    with pytest.raises(ScanError, match="cannot be opened") as raised:
        read_dicom_image(paths, None)
    assert paths[0].name not in str(raised.value)


@pytest.mark.parametrize("write_series", [write_classic_series, write_enhanced_series])
@pytest.mark.parametrize("syntax", ["explicit", "jpeg-lossless", "jpeg-2000"])
def test_corrupt_series_is_rejected_or_keeps_its_geometry(tmp_path, write_series, syntax):
    scan, trial_count = make_dicom_scan(4), 20
    paths = sorted(write_series(tmp_path, make_slices(scan), syntax).iterdir())
    rng = np.random.default_rng(len(syntax))
    rejection_count = 0
    for path in rng.choice(paths, trial_count):
        original_bytes = path.read_bytes()
        path.write_bytes(corrupt_dicom_bytes(original_bytes, rng))
        try:
            grid = read_dicom(tmp_path, None).grid
        except ScanError:
            rejection_count += 1
        else:
            # Losing the first or last file only shortens the stack.
            first_k = round(transform_points(scan.grid.ras_to_ijk, grid.ijk_to_ras[:3, 3])[2])
            box = slice(first_k, first_k + grid.shape[0]), slice(0, 32), slice(0, 36)
            assert np.allclose(grid.corners_ras, scan.grid.crop(box).corners_ras, atol=0.5)
        path.write_bytes(original_bytes)
    assert 0 < rejection_count < trial_count


def test_long_cine_parses_each_header_once_and_holds_one_copy_of_its_voxels(tmp_path, monkeypatch):
    ijk_to_ras, frame_count = make_dicom_scan().ijk_to_ras, 60
    slices = []
    for time_index in range(frame_count):
        frame = Scan(np.full((1, 256, 256), time_index, np.uint16), ijk_to_ras)
        slices += make_slices(frame, TriggerTime=40 * time_index)
    write_classic_series(tmp_path, slices)
    dcmread_spy = Mock(wraps=pydicom.dcmread)
    monkeypatch.setattr(pydicom, "dcmread", dcmread_spy)
    tracemalloc.start()
    try:
        series = read_dicom(tmp_path, None)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert series.frames[:, 0, 0, 0].tolist() == list(range(frame_count))
    assert dcmread_spy.call_count == frame_count
    assert peak_bytes < 1.5 * series.frames.nbytes
