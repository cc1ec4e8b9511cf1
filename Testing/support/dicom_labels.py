"""DICOM Segmentations and RT Structure Sets with known voxels, written without highdicom."""

import numpy as np
import pydicom
from pydicom import uid
from pydicom.pixels import pack_bits

from support.dicom import make_dataset, make_slices, set_uncompressed_pixels
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, transform_points


def write_segmentation(path, scan, frames, titles, segmentation_type="BINARY", **attributes):
    """Write a SEG on the slices of ``scan``, and return ``path``.

    ``frames`` holds (segment number, slice index, pixels). ``titles`` are numbered from 1.
    """
    geometries = [geometry for _, geometry in make_slices(scan)]
    per_frame_groups = [
        make_dataset(
            PlanePositionSequence=[
                make_dataset(ImagePositionPatient=geometries[k]["ImagePositionPatient"])
            ],
            SegmentIdentificationSequence=[make_dataset(ReferencedSegmentNumber=number)],
        )
        for number, k, _ in frames
    ]
    orientation = make_dataset(ImageOrientationPatient=geometries[0]["ImageOrientationPatient"])
    measures = make_dataset(
        PixelSpacing=geometries[0]["PixelSpacing"],
        SpacingBetweenSlices=attributes.pop("SpacingBetweenSlices", None),
    )
    dataset = make_dataset(
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        SegmentationType=segmentation_type,
        SegmentSequence=[
            make_dataset(SegmentNumber=number, SegmentLabel=title)
            for number, title in enumerate(titles, start=1)
        ],
        PerFrameFunctionalGroupsSequence=per_frame_groups,
        SharedFunctionalGroupsSequence=[
            make_dataset(PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[measures])
        ],
        **attributes,
    )
    pixels = np.array([frame_pixels for _, _, frame_pixels in frames], np.uint8)
    set_uncompressed_pixels(dataset, pixels)
    if segmentation_type == "BINARY":
        dataset.BitsAllocated = dataset.BitsStored = 1
        dataset.HighBit = 0
        dataset.PixelData = pack_bits(pixels)
    dataset.save_as(path, enforce_file_format=True)
    return path


def split_into_frames(*masks):
    """Return the non-empty frames of ``masks`` (k, j, i) for ``write_segmentation``."""
    return [
        (number, k, pixels)
        for number, mask in enumerate(masks, start=1)
        for k, pixels in enumerate(mask)
        if pixels.any()
    ]


def make_rectangle_ijk(k, rows, columns):
    """Return the contour around the pixels of slice ``k`` in two half-open index ranges."""
    (top, bottom), (left, right) = np.subtract(rows, 0.5), np.subtract(columns, 0.5)
    return [(left, top, k), (right, top, k), (right, bottom, k), (left, bottom, k)]


def write_structure_set(path, scan, contours_ijk_by_title, frame_of_reference_uid=None):
    """Write an RTSTRUCT from contours in the voxel coordinates of ``scan``, and return ``path``."""
    dataset = make_dataset(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID="1.2.5",
        Modality="RTSTRUCT",
        StructureSetROISequence=[],
        ROIContourSequence=[],
    )
    ijk_to_lps = RAS_TO_LPS @ scan.ijk_to_ras
    for number, (title, contours_ijk) in enumerate(contours_ijk_by_title.items(), start=1):
        roi = make_dataset(
            ROINumber=number, ROIName=title, ReferencedFrameOfReferenceUID=frame_of_reference_uid
        )
        contours = [
            make_dataset(
                ContourGeometricType="CLOSED_PLANAR" if len(points_ijk) > 1 else "POINT",
                ContourData=transform_points(ijk_to_lps, points_ijk).round(4).ravel().tolist(),
            )
            for points_ijk in contours_ijk
        ]
        dataset.StructureSetROISequence.append(roi)
        dataset.ROIContourSequence.append(
            make_dataset(ReferencedROINumber=number, ContourSequence=contours)
        )
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.save_as(path, enforce_file_format=True)
    return path
