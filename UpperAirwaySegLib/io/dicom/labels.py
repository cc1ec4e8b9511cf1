"""Reading the segments of a DICOM Segmentation (SEG) or an RT Structure Set (RTSTRUCT)."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.uid import RTStructureSetStorage

from ...core.geometry import GRID_MATCH_TOLERANCE, RAS_TO_LPS, Grid, transform_points
from ...core.limits import SERIES_SPACING_LIMITS_MM, check_size
from ...core.segmentation import Mask, merge_masks
from ...core.types import Array
from ...errors import LabelsError, ScanError
from ..archives import list_directory_files
from .contours import rasterize_contours
from .detection import is_dicom_file
from .frames import (
    MAX_POSITION_MM,
    DicomFrame,
    describe_content,
    get_text,
    parse_frame_geometry,
    read_dicom_header,
    suppress_pydicom_warnings,
)
from .pixel_data import pop_stored_pixels
from .stacking import MAX_POSITION_ERROR_FRACTION, SAME_POSITION_TOLERANCE_MM, remove_slight_shear
from .subseries import PLANE_TOLERANCE_MM

#: A voxel of a fractional segment is labelled if its probability or occupancy is at least this.
MIN_LABELLED_FRACTION = 0.5

_CLOSED_CONTOUR_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_CORRUPT_LABELS_MESSAGE = "The DICOM label file is truncated or damaged. Copy or export it again."


class DicomSegment(NamedTuple):
    """A segment or an ROI: its SegmentNumber or ROINumber, its name, and its mask unless empty."""

    number: int
    title: str
    mask: Mask | None


class DicomLabels(NamedTuple):
    """The ``segments`` of a label file, and the ``grid`` of their masks."""

    grid: Grid
    segments: list[DicomSegment]


@suppress_pydicom_warnings()
def read_dicom_labels(
    path: Path, reference_grid: Grid | None = None, frame_of_reference_uid: str = ""
) -> DicomLabels:
    """Read a binary, fractional or label-map SEG, or an RTSTRUCT.

    Parameters
    ----------
    path
        The file. One part of a concatenation stands for all parts in its directory.
    reference_grid
        The scan's grid. An RTSTRUCT requires it, and is rasterised on it. A SEG keeps its own
        grid, with an empty margin, but takes a slice spacing that it does not state from this one.
    frame_of_reference_uid
        The scan's FrameOfReferenceUID, or an empty string if it is unknown.

    Raises
    ------
    LabelsError
        If the file is corrupt, is another kind of DICOM, or belongs to another scan.
    """
    try:
        header = read_dicom_header(path)
        if "SegmentSequence" in header:
            _check_frame_of_reference(header, frame_of_reference_uid)
            return _read_segmentation(path, header, reference_grid)
        if header.get("SOPClassUID") == RTStructureSetStorage:
            return _read_structure_set(header, reference_grid, frame_of_reference_uid)
        if header.get("Modality") in ("SEG", None):
            raise LabelsError(_CORRUPT_LABELS_MESSAGE)
        raise LabelsError(
            f"The label file is {describe_content(header)}, which holds no segments. Give the scan "
            "first, and a DICOM Segmentation, an RT Structure Set or a label image second."
        )
    except ScanError as error:
        raise LabelsError.from_error(error) from None
    except (LabelsError, MemoryError):
        raise
    except Exception:
        raise LabelsError(_CORRUPT_LABELS_MESSAGE) from None


def _check_frame_of_reference(dataset: pydicom.Dataset, scan_uid: str) -> None:
    labels_uid = dataset.get("FrameOfReferenceUID") or dataset.get("ReferencedFrameOfReferenceUID")
    if scan_uid and labels_uid and labels_uid != scan_uid:
        raise LabelsError(
            "The labels reference another frame of reference than the scan "
            "(FrameOfReferenceUID differs). Provide the series on which they were drawn."
        )


def _read_structure_set(
    header: pydicom.Dataset, grid: Grid | None, frame_of_reference_uid: str
) -> DicomLabels:
    if grid is None:
        raise LabelsError(
            "An RT Structure Set has contours but no voxel grid, and reference_grid is None. "
            "Read it together with its static scan."
        )
    contours_by_number = defaultdict(list)
    for item in header.ROIContourSequence:
        # This attribute follows the contours, so it detects truncation, which pydicom ignores.
        number = int(item.ReferencedROINumber)
        for contour in item.get("ContourSequence", ()):
            if contour.ContourGeometricType in _CLOSED_CONTOUR_TYPES:
                contours_by_number[number].append(_parse_contour(contour))
    has_contours = bool(contours_by_number)
    segments = []
    for roi in header.StructureSetROISequence:
        _check_frame_of_reference(roi, frame_of_reference_uid)
        mask = rasterize_contours(contours_by_number.pop(int(roi.ROINumber), []), grid)
        segments.append(DicomSegment(int(roi.ROINumber), get_text(roi, "ROIName"), mask))
    if contours_by_number:
        raise LabelsError(_CORRUPT_LABELS_MESSAGE)
    if has_contours and not any(segment.mask for segment in segments):
        raise LabelsError("The contours lie outside the scan. Check that they belong to this scan.")
    return DicomLabels(grid, segments)


def _parse_contour(contour: pydicom.Dataset) -> Array:
    """Return the vertices (n, 3) of ``contour`` in RAS millimetres."""
    values = contour.ContourData
    # In explicit VR, a value over 64 KB is stored as UN, which pydicom leaves undecoded.
    if isinstance(values, bytes):
        values = values.decode().strip("\0").split("\\")
    points_lps = np.array(values, float).reshape(-1, 3)
    if not np.abs(points_lps).max() < MAX_POSITION_MM:
        raise LabelsError(_CORRUPT_LABELS_MESSAGE)
    return transform_points(RAS_TO_LPS, points_lps)


def _read_segmentation(
    path: Path, header: pydicom.Dataset, reference_grid: Grid | None
) -> DicomLabels:
    if "Rows" not in header:
        raise LabelsError(
            f"The label file is {describe_content(header)} without voxels. "
            "Export it again as a binary DICOM Segmentation."
        )
    frames_by_file = [
        parse_frame_geometry(part_path, part_header)
        for part_path, part_header in _find_concatenation_parts(path, header).items()
    ]
    frames = [frame for file_frames in frames_by_file for frame in file_frames]
    grid, slice_indices = _compute_segmentation_grid(frames, reference_grid)
    slice_index_by_frame = dict(zip(frames, slice_indices.tolist(), strict=True))
    title_by_number = {
        int(segment.SegmentNumber): get_text(segment, "SegmentLabel")
        for segment in header.SegmentSequence
    }
    masks_by_number: dict[int, dict[int, Mask | None]] = defaultdict(dict)
    for file_frames in frames_by_file:
        stored_pixels = pop_stored_pixels(file_frames[0].header)
        for frame, pixels in zip(file_frames, stored_pixels, strict=True):
            slice_index = slice_index_by_frame[frame]
            box = slice(slice_index, None), slice(1, None), slice(1, None)
            for number, is_labelled in _iter_frame_masks(frame, pixels):
                if number not in title_by_number:
                    raise LabelsError(_CORRUPT_LABELS_MESSAGE)
                if slice_index in masks_by_number[number]:
                    raise LabelsError(
                        f"Segment {number} has several frames at one position, as over time. "
                        "Provide a DICOM Segmentation of one static scan."
                    )
                masks_by_number[number][slice_index] = Mask.from_array(is_labelled[None], box)
    segments = [
        DicomSegment(number, title, merge_masks(masks_by_number[number].values()))
        for number, title in title_by_number.items()
    ]
    return DicomLabels(grid, segments)


def _find_concatenation_parts(path: Path, header: pydicom.Dataset) -> dict[Path, pydicom.Dataset]:
    """Return the header of each file of the SEG that the file at ``path`` is a part of."""
    concatenation_uid = header.get("ConcatenationUID")
    if not concatenation_uid:
        return {path: header}
    parts_by_number = {}
    for part_path in filter(is_dicom_file, list_directory_files(path.parent)):
        part_header = read_dicom_header(part_path)
        if part_header.get("ConcatenationUID") == concatenation_uid:
            parts_by_number[part_header.InConcatenationNumber] = part_path, part_header
    part_count = header.get("InConcatenationTotalNumber") or max(parts_by_number)
    if len(parts_by_number) != part_count:
        raise LabelsError(
            f"The DICOM Segmentation consists of {part_count} files, but its directory has "
            f"{len(parts_by_number)}. Copy all of them."
        )
    return dict(parts_by_number.values())


def _iter_frame_masks(frame: DicomFrame, pixels: Array) -> Iterator[tuple[int, Array]]:
    """Yield the number and the mask (j, i) of each segment in ``frame``."""
    header = frame.header
    if header.SegmentationType == "LABELMAP":
        for value in np.unique(pixels).tolist():
            if value != header.get("PixelPaddingValue", 0):
                yield value, pixels == value
        return
    threshold = 1.0
    if header.SegmentationType == "FRACTIONAL":
        threshold = max(threshold, MIN_LABELLED_FRACTION * header.MaximumFractionalValue)
    yield int(frame.get_value("ReferencedSegmentNumber")), pixels >= threshold


def _compute_segmentation_grid(
    frames: list[DicomFrame], reference_grid: Grid | None
) -> tuple[Grid, Array]:
    """Return a grid that covers ``frames`` with a margin of one voxel, and their slice indices.

    A SEG omits empty frames, so without the margin every segment would appear truncated.
    """
    steps_lps = frames[0].steps_lps
    if max(np.abs(frame.steps_lps - steps_lps).max() for frame in frames) > PLANE_TOLERANCE_MM:
        raise LabelsError(
            "The frames of the DICOM Segmentation differ in orientation or pixel spacing. "
            "Export it again on the slices of one series."
        )
    normal_lps = np.cross(*steps_lps)
    normal_lps /= np.linalg.norm(normal_lps)
    positions_lps = np.array([frame.position_lps for frame in frames])
    offsets_mm = positions_lps @ normal_lps
    origin_lps, last_lps = positions_lps[[offsets_mm.argmin(), offsets_mm.argmax()]]
    reference_spacing_mm = np.nan
    if reference_grid is not None:
        reference_spacing_mm = _find_reference_spacing_mm(frames, reference_grid)
    offsets_mm -= offsets_mm.min()
    spacing_mm = _find_slice_spacing_mm(frames[0], offsets_mm, reference_spacing_mm)
    slice_indices = (offsets_mm / spacing_mm).round().astype(int)
    last_index = int(slice_indices.max())
    step_lps = (last_lps - origin_lps) / last_index if last_index else normal_lps * spacing_mm
    shape = last_index + 1, int(frames[0].header.Rows), int(frames[0].header.Columns)
    check_size(shape, "The DICOM Segmentation")
    error_mm = np.abs(positions_lps - origin_lps - np.outer(slice_indices, step_lps)).max()
    if error_mm > MAX_POSITION_ERROR_FRACTION * spacing_mm:
        raise _make_uneven_frames_error()
    ijk_to_lps = np.eye(4)
    ijk_to_lps[:3] = np.column_stack([*steps_lps, step_lps, origin_lps])
    grid = remove_slight_shear(Grid(shape, RAS_TO_LPS @ ijk_to_lps))
    grid.validate(SERIES_SPACING_LIMITS_MM)
    return grid.crop(tuple(slice(-1, size + 1) for size in shape)), slice_indices + 1


def _find_reference_spacing_mm(frames: list[DicomFrame], grid: Grid) -> float:
    """Return the slice spacing of ``grid`` if ``frames`` have its pixels and matrix, else NaN.

    Raises
    ------
    LabelsError
        If they do, but are not its slices.
    """
    lps_to_ijk = grid.ras_to_ijk @ RAS_TO_LPS
    steps_ijk = frames[0].steps_lps @ lps_to_ijk[:3, :3].T
    axes = np.abs(steps_ijk).argmax(axis=1)
    frame_size = np.array([frames[0].header.Columns, frames[0].header.Rows])
    has_same_pixels = np.allclose(np.abs(steps_ijk), np.eye(3)[axes], atol=GRID_MATCH_TOLERANCE)
    if not (has_same_pixels and np.array_equal(grid.size_ijk[axes], frame_size)):
        return np.nan
    first_ijk = transform_points(lps_to_ijk, [frame.position_lps for frame in frames])
    corners_ijk = np.concatenate([first_ijk, first_ijk + (frame_size - 1) @ steps_ijk])
    if not grid.contains(transform_points(grid.ijk_to_ras, corners_ijk)).all():
        raise LabelsError(
            "The labels have the scan's matrix but another position in patient space. "
            "Check that they belong to this scan."
        )
    return float(grid.spacing_mm[3 - axes.sum()])


def _find_slice_spacing_mm(
    frame: DicomFrame, offsets_mm: Array, reference_spacing_mm: float
) -> float:
    """Return the most reliable spacing of which all ``offsets_mm`` are multiples."""
    gaps_mm = np.diff(np.sort(offsets_mm))
    min_gap_mm = gaps_mm[gaps_mm > SAME_POSITION_TOLERANCE_MM].min(initial=np.inf)
    thickness_mm = frame.get_number("SliceThickness")
    candidates_mm = [abs(frame.get_number("SpacingBetweenSlices")), reference_spacing_mm]
    # A gap of two or more thicknesses is an omitted frame, not the gap between slices.
    if min_gap_mm > (2 - MAX_POSITION_ERROR_FRACTION) * thickness_mm:
        candidates_mm += [thickness_mm, min_gap_mm]
    else:
        candidates_mm += [min_gap_mm, thickness_mm]
    for spacing_mm in candidates_mm:
        if SAME_POSITION_TOLERANCE_MM < spacing_mm < np.inf:
            # Gaps, unlike offsets, do not accumulate the rounding error of the spacing.
            multiples = gaps_mm / spacing_mm
            if np.all(np.abs(multiples - multiples.round()) <= MAX_POSITION_ERROR_FRACTION):
                step_count = multiples.round().sum()
                return float(offsets_mm.max() / step_count if step_count else spacing_mm)
    raise _make_uneven_frames_error()


def _make_uneven_frames_error() -> LabelsError:
    return LabelsError(
        "The frames of the DICOM Segmentation are not on evenly spaced slices of a known spacing. "
        "Export it again on the slices of one series."
    )
