"""Checks of exported DICOM that do not depend on highdicom."""

import shutil
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom.uid import EnhancedMRImageStorage

from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, transform_points


def assert_seg_matches_segmentation(export_directory, source_directory, segmentation):
    """Check every SEG pixel in patient space, and every reference to a source frame."""
    seg = pydicom.dcmread(export_directory / "segmentation.dcm")
    images = [pydicom.dcmread(path, stop_before_pixels=True) for path in source_directory.iterdir()]
    image_by_uid = {image.SOPInstanceUID: image for image in images}
    shared_groups = seg.SharedFunctionalGroupsSequence[0]
    cosines = np.reshape(shared_groups.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    spacing_mm = np.array(shared_groups.PixelMeasuresSequence[0].PixelSpacing)
    row_column_steps_lps = cosines[::-1] * spacing_mm[:, None]
    name_by_number = {segment.SegmentNumber: segment.TrackingID for segment in seg.SegmentSequence}
    grid = segmentation.grid
    masks = {name: np.zeros(grid.shape, bool) for name in name_by_number.values()}

    frames = seg.pixel_array.reshape(-1, seg.Rows, seg.Columns)
    for pixels, groups in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        position_lps = np.array(groups.PlanePositionSequence[0].ImagePositionPatient)
        points_lps = position_lps + np.argwhere(pixels) @ row_column_steps_lps
        ijk = transform_points(grid.ras_to_ijk @ RAS_TO_LPS, points_lps)
        assert np.abs(ijk - ijk.round()).max() < 0.01
        segment_groups = groups if "SegmentIdentificationSequence" in groups else shared_groups
        number = segment_groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        masks[name_by_number[number]][tuple(ijk.round().astype(int).T[::-1])] = True
        reference = groups.DerivationImageSequence[0].SourceImageSequence[0]
        assert np.allclose(_get_source_position(reference, image_by_uid), position_lps, atol=1e-4)

    assert masks.keys() == segmentation.masks.keys()
    full_box = tuple(slice(0, size) for size in grid.shape)
    for name, expected_mask in segmentation.masks.items():
        assert np.array_equal(masks[name], expected_mask.to_array(full_box))
    instances = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert sorted(item.ReferencedSOPInstanceUID for item in instances) == sorted(image_by_uid)


def get_dciodvfy_errors(export_directory):
    """Return the validator's errors for the exported files. Skip the test if it is absent."""
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy, from dicom3tools, is absent")
    errors = []
    iod_by_file_name = {"segmentation.dcm": "Segmentation", "measurements.dcm": "ComprehensiveSR"}
    if (export_directory / "report.dcm").exists():
        iod_by_file_name["report.dcm"] = "EncapsulatedPDF"
    for file_name, iod_name in iod_by_file_name.items():
        command = ["dciodvfy", export_directory / file_name]
        output = subprocess.run(command, capture_output=True, text=True).stderr
        assert iod_name in output
        errors += [line for line in output.splitlines() if "Error" in line]
    return errors


def _get_source_position(reference, image_by_uid):
    image = image_by_uid[reference.ReferencedSOPInstanceUID]
    assert reference.ReferencedSOPClassUID == image.SOPClassUID
    if image.SOPClassUID != EnhancedMRImageStorage:
        return image.ImagePositionPatient
    groups = image.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1]
    return groups.PlanePositionSequence[0].ImagePositionPatient
