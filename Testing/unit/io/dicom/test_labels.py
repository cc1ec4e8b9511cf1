"""Reading DICOM Segmentations and RT Structure Sets as labels."""

from contextlib import suppress

import numpy as np
import pytest

from support.dicom import corrupt_dicom_bytes, make_dicom_scan, make_slices, write_classic_series
from support.dicom_labels import (
    make_rectangle_ijk,
    split_into_frames,
    write_segmentation,
    write_structure_set,
)
from UpperAirwaySegLib import Scan, measure, read_scan
from UpperAirwaySegLib.errors import LabelsError, Parameter, ScanError
from UpperAirwaySegLib.io.label_resampling import resample_labels
from UpperAirwaySegLib.io.labels import read_labels

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

TITLES = ["Tongue", "Soft palate"]


@pytest.fixture
def scan():
    return make_dicom_scan()


@pytest.fixture
def masks(scan):
    """Two boxes with empty slices between them."""
    tongue, soft_palate = np.zeros((2, *scan.grid.shape), bool)
    tongue[2:5, 4:12, 6:20] = True
    soft_palate[8, 10:15, 3:9] = True
    return {"tongue": tongue, "soft_palate": soft_palate}


def write_box_segmentation(path, scan, **attributes):
    mask = np.zeros(scan.grid.shape, bool)
    mask[2:4, 4:12, 6:20] = True
    return write_segmentation(path, scan, split_into_frames(mask), ["tongue"], **attributes)


def write_box_structure_set(path, scan, FrameOfReferenceUID=None):
    contours = [make_rectangle_ijk(k, (4, 12), (6, 20)) for k in (2, 3)]
    return write_structure_set(path, scan, {"tongue": contours}, FrameOfReferenceUID)


def assert_labels_equal(path, scan, expected_masks, label_map=None):
    labels = read_labels(path, label_map, reference_grid=scan.grid)
    segmentation, flags = resample_labels(labels, scan.grid, is_cropped=False)
    assert flags == ()
    assert segmentation.masks.keys() == expected_masks.keys()
    full_box = tuple(slice(0, size) for size in scan.grid.shape)
    for name, expected in expected_masks.items():
        assert np.array_equal(segmentation.masks[name].to_array(full_box), expected)


def test_binary_segments_may_overlap_and_be_in_any_frame_order(tmp_path, scan, masks):
    masks["soft_palate"][3, 5:9, 5:9] = True
    frames = split_into_frames(*masks.values())[::-1]
    assert_labels_equal(write_segmentation(tmp_path / "seg", scan, frames, TITLES), scan, masks)


def test_fractional_segments_are_thresholded_at_one_half(tmp_path, scan, masks):
    frames = split_into_frames(*(np.where(mask, 50, 49) for mask in masks.values()))
    path = write_segmentation(
        tmp_path / "seg", scan, frames, TITLES, "FRACTIONAL", MaximumFractionalValue=100
    )
    assert_labels_equal(path, scan, masks)


def test_label_map_segmentation_is_read(tmp_path, scan, masks):
    frames = split_into_frames(masks["tongue"] + 2 * masks["soft_palate"])
    path = write_segmentation(tmp_path / "seg", scan, frames, TITLES, "LABELMAP")
    assert_labels_equal(path, scan, masks)


def test_concatenation_is_read_whole_or_rejected(tmp_path, scan, masks):
    frames = split_into_frames(*masks.values())
    for number, part_frames in enumerate((frames[:2], frames[2:]), start=1):
        write_segmentation(
            tmp_path / str(number),
            scan,
            part_frames,
            TITLES,
            ConcatenationUID="1.7",
            InConcatenationNumber=number,
            InConcatenationTotalNumber=2,
        )
    assert_labels_equal(tmp_path / "2", scan, masks)
    (tmp_path / "1").unlink()
    with pytest.raises(LabelsError, match="2 files"):
        read_labels(tmp_path / "2")


@pytest.mark.parametrize("slice_indices", [[3], [3, 7]])
def test_sparse_frames_take_the_stated_or_the_scan_slice_spacing(tmp_path, scan, slice_indices):
    mask = np.zeros(scan.grid.shape, bool)
    mask[slice_indices, 4:8, 4:8] = True
    path, frames = tmp_path / "seg", split_into_frames(mask)
    assert_labels_equal(write_segmentation(path, scan, frames, TITLES), scan, {"tongue": mask})
    write_segmentation(path, scan, frames, TITLES, SpacingBetweenSlices=3)
    assert read_labels(path).grid.voxel_volume_ml == pytest.approx(scan.grid.voxel_volume_ml, 1e-4)


def test_segments_are_named_by_title_or_label_map_but_never_by_standard_values(
    tmp_path, scan, masks
):
    path = write_segmentation(tmp_path / "seg", scan, split_into_frames(*masks.values()), "AB")
    for label_map in (None, "standard"):
        with pytest.raises(LabelsError, match="'A'") as raised:
            read_labels(path, label_map)
        assert raised.value.parameter == Parameter.LABEL_MAP
    assert_labels_equal(path, scan, masks, {"A": "tongue", "2": "soft_palate"})
    assert_labels_equal(path, scan, {"tongue": masks["tongue"]}, {"1": "tongue", "B": None})


def test_repeated_frames_of_a_segment_are_rejected(tmp_path, scan, masks):
    frames = split_into_frames(masks["tongue"]) * 2
    with pytest.raises(LabelsError, match="several frames at one position"):
        read_labels(write_segmentation(tmp_path / "seg", scan, frames, TITLES))


def test_contours_count_holes_islands_and_keyholes_in_any_voxel_order(tmp_path, scan):
    outer, hole = make_rectangle_ijk(4, (2, 20), (2, 20)), make_rectangle_ijk(4, (5, 15), (5, 15))
    contours = [
        make_rectangle_ijk(3, (2, 20), (2, 20)),
        make_rectangle_ijk(3, (5, 15), (5, 15)),
        make_rectangle_ijk(3, (8, 10), (8, 10)),
        make_rectangle_ijk(3, (22, 25), (22, 50)),
        [*outer, outer[0], hole[0], *hole[::-1]],
        make_rectangle_ijk(40, (2, 20), (2, 20)),
    ]
    path = write_structure_set(tmp_path / "rt", scan, {"Tongue": contours, "Marker": [[(1, 1, 1)]]})
    expected = np.zeros(scan.grid.shape, bool)
    expected[3:5, 2:20, 2:20] = True
    expected[3:5, 5:15, 5:15] = False
    expected[3, 8:10, 8:10] = expected[3, 22:25, 22:] = True
    assert_labels_equal(path, scan, {"tongue": expected})
    reordered = Scan(expected, scan.ijk_to_ras).reorder((2, 0, 1), (True, False, True))
    assert_labels_equal(path, reordered, {"tongue": reordered.voxels})


def test_contour_that_is_too_long_for_explicit_vr_encloses_its_area(tmp_path, scan):
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    circle = np.column_stack([17.3 + 13 * np.cos(angles), 15.6 + 13 * np.sin(angles), 0 * angles])
    with pytest.warns(UserWarning, match="'UN'"):
        path = write_structure_set(tmp_path / "rt", scan, {"tongue": [circle]})
    mask = read_labels(path, reference_grid=scan.grid).masks["tongue"]
    assert mask.voxels.sum() == pytest.approx(np.pi * 13**2, rel=0.01)


@pytest.mark.parametrize(
    ("slice_indices", "expected_text"),
    [([2.5], "do not lie in the scan's slices"), ([2, 4, 6], "2 slices apart"), ([40], "outside")],
)
def test_contours_of_another_series_are_rejected(tmp_path, scan, slice_indices, expected_text):
    contours = [make_rectangle_ijk(k, (4, 12), (6, 20)) for k in slice_indices]
    path = write_structure_set(tmp_path / "rt", scan, {"tongue": contours})
    with pytest.raises(LabelsError, match=expected_text):
        read_labels(path, reference_grid=scan.grid)


def test_structure_set_requires_a_reference_grid(tmp_path, scan):
    with pytest.raises(LabelsError, match="reference_grid"):
        read_labels(write_box_structure_set(tmp_path / "rt", scan))


def test_shifted_segmentation_is_rejected(tmp_path, scan):
    shifted_scan = Scan(scan.voxels, scan.grid.crop(np.s_[0:12, 5:37, 0:36]).ijk_to_ras)
    path = write_box_segmentation(tmp_path / "seg", shifted_scan)
    with pytest.raises(LabelsError, match="another position"):
        read_labels(path, reference_grid=scan.grid)


@pytest.mark.parametrize("write_labels", [write_box_segmentation, write_box_structure_set])
def test_measure_requires_the_frame_of_reference_of_the_scan(tmp_path, scan, write_labels):
    write_classic_series(tmp_path / "scan", make_slices(scan), FrameOfReferenceUID="1.8")
    scan = read_scan(tmp_path / "scan")
    path = write_labels(tmp_path / "labels.dcm", scan, FrameOfReferenceUID="1.8")
    structures = measure(scan, path, mode="static").measurements["structures"]
    expected_ml = 2 * 8 * 14 * scan.grid.voxel_volume_ml
    assert structures["tongue"]["volume_ml"] == pytest.approx(expected_ml, abs=1e-3)
    with pytest.raises(LabelsError, match="another frame of reference"):
        measure(scan, write_labels(path, scan, FrameOfReferenceUID="1.9"), mode="static")


def test_exchanged_scan_and_labels_are_named(tmp_path, scan):
    with pytest.raises(ScanError, match="DICOM Segmentation"):
        read_scan(write_box_segmentation(tmp_path / "seg", scan))
    with pytest.raises(ScanError, match="RT Structure Set"):
        read_scan(write_box_structure_set(tmp_path / "rt", scan))
    (path,) = write_classic_series(tmp_path / "scan", make_slices(scan, [0])).iterdir()
    with pytest.raises(LabelsError, match="MR Image"):
        read_labels(path)


@pytest.mark.parametrize("write_labels", [write_box_segmentation, write_box_structure_set])
def test_truncated_labels_are_rejected_and_corrupt_ones_never_crash(tmp_path, scan, write_labels):
    path = write_labels(tmp_path / "labels.dcm", scan)
    data, rng = path.read_bytes(), np.random.default_rng(0)
    for byte_count in range(140, len(data), 37):
        path.write_bytes(data[:byte_count])
        with pytest.raises(LabelsError):
            read_labels(path, reference_grid=scan.grid)
    for _ in range(30):
        path.write_bytes(corrupt_dicom_bytes(data, rng))
        with suppress(LabelsError):
            assert read_labels(path, reference_grid=scan.grid).masks.keys() == {"tongue"}
