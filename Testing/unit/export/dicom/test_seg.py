"""The geometry and the content of segmentation.dcm."""

from dataclasses import replace

import highdicom as hd
import pydicom
import pytest
from hypothesis import given, settings, strategies

from support.dicom import write_source_series
from support.dicom_export import assert_seg_matches_segmentation
from support.phantoms import VOXEL_ORDERS, make_affine, make_triple_strategy
from UpperAirwaySegLib import Scan, measure
from UpperAirwaySegLib.core.segmentation import Segmentation


@settings(max_examples=6)
@given(
    rotation_deg=make_triple_strategy(-180, 180),
    voxel_order=strategies.sampled_from(VOXEL_ORDERS),
    enhanced_file_count=strategies.sampled_from([None, 1, 3]),
)
def test_seg_is_aligned_with_a_source_in_any_voxel_order(
    phantom_result, tmp_path_factory, rotation_deg, voxel_order, enhanced_file_count
):
    scan = Scan(phantom_result.scan.voxels, make_affine((0.8, 1.1, 3), rotation_deg))
    segmentation = Segmentation(scan.grid, phantom_result.segmentation.masks)
    result = replace(phantom_result, scan=scan, segmentation=segmentation)
    directory = tmp_path_factory.mktemp("case")
    write_source_series(directory / "source", scan.reorder(*voxel_order), enhanced_file_count)
    result.save_dicom(directory, directory / "source")
    assert_seg_matches_segmentation(directory, directory / "source", segmentation)


@pytest.mark.parametrize("names", [["tongue"], ["tongue", "soft_palate", "airway"]])
def test_single_and_overlapping_structures_keep_all_voxels(
    phantom_result, source_directory, tmp_path, names
):
    scan = phantom_result.scan
    masks = dict.fromkeys(names, phantom_result.segmentation.masks["tongue"])
    result = measure(scan, Segmentation(scan.grid, masks), mode="static")
    result.save_dicom(tmp_path, source_directory)
    assert_seg_matches_segmentation(tmp_path, source_directory, result.segmentation)


def test_highdicom_reads_the_same_volume_and_code(phantom_result, export_directory):
    seg = hd.seg.segread(export_directory / "segmentation.dcm")
    (number,) = seg.get_segment_numbers(segment_label="Tongue")
    assert seg.get_segment_description(number).segmented_property_type.value == "21974007"
    volume = seg.get_volume(segment_numbers=[number])
    expected_ml = phantom_result.measurements["structures"]["tongue"]["volume_ml"]
    assert volume.array.sum() * volume.voxel_volume / 1000 == pytest.approx(expected_ml, 1e-4)


@pytest.mark.parametrize(
    ("provenance", "expected_type"),
    [
        ({}, "MANUAL"),
        ({"models": {}}, "AUTOMATIC"),
        ({"models": {}, "edited": True}, "SEMIAUTOMATIC"),
    ],
)
def test_algorithm_type_follows_the_provenance(phantom_result, tmp_path, provenance, expected_type):
    measurements = {**phantom_result.measurements, "provenance": provenance}
    write_source_series(tmp_path / "source", phantom_result.scan, enhanced_file_count=1)
    replace(phantom_result, measurements=measurements).save_dicom(tmp_path, tmp_path / "source")
    seg = pydicom.dcmread(tmp_path / "segmentation.dcm")
    assert {segment.SegmentAlgorithmType for segment in seg.SegmentSequence} == {expected_type}
