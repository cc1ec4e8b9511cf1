"""Building a binary DICOM Segmentation on the slices of its source series."""

from collections import defaultdict

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import MRImageStorage
from pydicom.valuerep import format_number_as_ds

from ...core.anatomy import Structure
from ...core.geometry import RAS_TO_LPS
from ...core.provenance import ProvenanceDict
from ...core.segmentation import Mask, Segmentation
from ...core.types import Array
from ...io.dicom.frames import DicomFrame
from ...version import VERSION
from ..result_directory import GENERATOR_NAME
from .attributes import create_instance_arguments, get_structure_code
from .source_series import SourceSeries, create_image_reference

SEG_SERIES_NUMBER = 901

_PROPERTY_CATEGORY = Code("123037004", "SCT", "Anatomical Structure")
_ALGORITHM_FAMILY = Code("123110", "DCM", "Artificial Intelligence")


def build_segmentation_dataset(
    segmentation: Segmentation, source_series: SourceSeries, provenance: ProvenanceDict
) -> Dataset:
    """Convert a non-empty ``segmentation`` to a DICOM Segmentation of ``source_series``.

    Parameters
    ----------
    provenance
        Determines whether the segments are automatic, semi-automatic or manual.

    Returns
    -------
    A dataset without patient attributes. The structures that are present are numbered from 1, in
    the order of their label values, and each one's TrackingID is its name.
    """
    segments = [(structure, mask) for structure, mask in segmentation.get_segments() if mask]
    segments.sort(key=lambda segment: segment[0].value)
    proxies = [
        _create_proxy_image(index, source_series)
        for index in range(len(source_series.slice_frames))
    ]
    seg = hd.seg.Segmentation(
        source_images=proxies,
        pixel_array=_build_pixel_array(segmentation, segments, source_series),
        segmentation_type=hd.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[
            _describe_segment(number, structure, provenance)
            for number, (structure, _) in enumerate(segments, start=1)
        ],
        content_label="UPPER_AIRWAY",
        **create_instance_arguments(SEG_SERIES_NUMBER, "Upper airway segmentation"),
    )
    frame_by_proxy_uid = {
        proxy.SOPInstanceUID: frame
        for proxy, frame in zip(proxies, source_series.slice_frames, strict=True)
    }
    _replace_proxy_references(seg, frame_by_proxy_uid)
    if not source_series.is_on_source_pixels:
        for groups in seg.PerFrameFunctionalGroupsSequence:
            groups.DerivationImageSequence[0].SourceImageSequence[
                0
            ].SpatialLocationsPreserved = "NO"
    return seg


def _build_pixel_array(
    segmentation: Segmentation, segments: list[tuple[Structure, Mask]], source_series: SourceSeries
) -> Array:
    """Return segment numbers (k, j, i) or, if structures overlap, masks (k, j, i, segment)."""
    grid = segmentation.grid
    if len(segmentation.split_into_layers()) > 1:
        full_box = tuple(slice(0, size) for size in grid.shape)
        masks = [mask.to_array(full_box) for _, mask in segments]
        return np.stack([source_series.reorder_voxels(mask, grid) for mask in masks], axis=-1)
    number_by_label = np.zeros(256, np.uint8)
    for number, (structure, _) in enumerate(segments, start=1):
        number_by_label[structure.value] = number
    labels = source_series.reorder_voxels(segmentation.to_labels(include_custom=True), grid)
    return np.ascontiguousarray(number_by_label[labels])


def _describe_segment(
    number: int, structure: Structure, provenance: ProvenanceDict
) -> hd.seg.SegmentDescription:
    algorithm_type = hd.seg.SegmentAlgorithmTypeValues.MANUAL
    algorithm = None
    if "models" in provenance and not structure.is_custom:
        if provenance.get("edited"):
            algorithm_type = hd.seg.SegmentAlgorithmTypeValues.SEMIAUTOMATIC
        else:
            algorithm_type = hd.seg.SegmentAlgorithmTypeValues.AUTOMATIC
        algorithm = hd.AlgorithmIdentificationSequence(GENERATOR_NAME, _ALGORITHM_FAMILY, VERSION)
    return hd.seg.SegmentDescription(
        segment_number=number,
        segment_label=structure.segment_name,
        segmented_property_category=_PROPERTY_CATEGORY,
        segmented_property_type=get_structure_code(structure),
        algorithm_type=algorithm_type,
        algorithm_identification=algorithm,
        tracking_uid=hd.UID(),
        tracking_id=structure.name,
        display_color=hd.color.CIELabColor.from_rgb(*structure.color_rgb),
    )


def _create_proxy_image(slice_index: int, source_series: SourceSeries) -> Dataset:
    """Return a classic single-frame header that highdicom receives for slice ``slice_index``.

    highdicom rejects what scanners often write: per-frame orientations, orientations that differ
    in the last digit, and an enhanced series in several files.
    """
    first_frame = source_series.slice_frames[0]
    slice_spacing_mm = source_series.grid.spacing_mm[2]
    geometry = {
        "ImagePositionPatient": source_series.slice_frames[slice_index].position_lps,
        "ImageOrientationPatient": first_frame.get_value("ImageOrientationPatient"),
        "PixelSpacing": first_frame.get_value("PixelSpacing"),
        # The measured volumes include any gap between slices, so the thickness must too.
        "SliceThickness": [slice_spacing_mm],
        "SpacingBetweenSlices": [slice_spacing_mm],
    }
    if not source_series.is_on_source_pixels:
        grid = source_series.grid
        cosines = (RAS_TO_LPS @ grid.ijk_to_ras)[:3, :2] / grid.spacing_mm[:2]
        geometry["ImagePositionPatient"] = source_series.grid_positions_lps[slice_index]
        geometry["ImageOrientationPatient"] = cosines.T.ravel()
    proxy = create_image_reference(first_frame)
    for keyword, values in geometry.items():
        setattr(proxy, keyword, [format_number_as_ds(float(value)) for value in values])
    proxy.SOPClassUID = MRImageStorage
    proxy.SOPInstanceUID = hd.UID()
    proxy.Modality = "MR"
    proxy.Rows, proxy.Columns = source_series.grid.shape[1:]
    proxy.LossyImageCompression = first_frame.header.get("LossyImageCompression") or "00"
    return proxy


def _replace_proxy_references(seg: Dataset, frame_by_proxy_uid: dict[str, DicomFrame]) -> None:
    """Make ``seg`` reference the source images and frames instead of their proxies."""
    for groups in seg.PerFrameFunctionalGroupsSequence:
        item = groups.DerivationImageSequence[0].SourceImageSequence[0]
        frame = frame_by_proxy_uid.get(item.ReferencedSOPInstanceUID)
        if frame is None:
            continue  # Segments in one slice can share an item, which is then already updated.
        _set_referenced_instance(item, frame)
        if frame.functional_groups or frame.get_number("NumberOfFrames") > 1:
            item.ReferencedFrameNumber = frame.index + 1
    # A joined series has several SeriesInstanceUIDs.
    items_by_series_uid = defaultdict(list)
    for frame in {frame.path: frame for frame in frame_by_proxy_uid.values()}.values():
        item = Dataset()
        _set_referenced_instance(item, frame)
        items_by_series_uid[frame.header.SeriesInstanceUID].append(item)
    seg.ReferencedSeriesSequence = []
    for series_uid, items in items_by_series_uid.items():
        series_item = Dataset()
        series_item.SeriesInstanceUID = series_uid
        series_item.ReferencedInstanceSequence = items
        seg.ReferencedSeriesSequence.append(series_item)
    seg.SourceImageSequence = [item for items in items_by_series_uid.values() for item in items]


def _set_referenced_instance(item: Dataset, frame: DicomFrame) -> None:
    item.ReferencedSOPClassUID = frame.header.SOPClassUID
    item.ReferencedSOPInstanceUID = frame.header.SOPInstanceUID
