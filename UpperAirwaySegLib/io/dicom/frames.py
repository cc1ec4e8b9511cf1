"""Uniform access to the frames of classic and enhanced DICOM images.

pydicom has no common exception class for corrupt files, so this package catches ``Exception``
wherever it parses one.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.config import disable_value_validation
from pydicom.uid import UID, RTStructureSetStorage

from ...core.geometry import SHEAR_TOLERANCE
from ...core.limits import check_size, check_spacing
from ...core.types import Array
from ...errors import ScanError
from ..archives import find_containing_file, open_file

#: No scanner positions a slice further than this from its origin.
MAX_POSITION_MM = 1e5

#: Longer values, such as PixelData, are not read until they are accessed.
_MAX_PRELOADED_VALUE_BYTES = 4096
#: The attributes that an enhanced image stores in each functional group.
_KEYWORDS_BY_FUNCTIONAL_GROUP = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing", "SliceThickness", "SpacingBetweenSlices"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "FrameContentSequence": [
        "StackID",
        "TemporalPositionIndex",
        "FrameReferenceDateTime",
        "FrameAcquisitionDateTime",
    ],
    "TemporalPositionSequence": ["TemporalPositionTimeOffset"],
    "CardiacSynchronizationSequence": ["NominalCardiacTriggerDelayTime"],
    "MREchoSequence": ["EffectiveEchoTime"],
    "MRImageFrameTypeSequence": ["FrameType", "ComplexImageComponent"],
    "MRDiffusionSequence": ["DiffusionBValue"],
    "MRTimingAndRelatedParametersSequence": ["FlipAngle", "RepetitionTime"],
    "MRModifierSequence": [
        "InversionRecovery",
        "InversionTimes",
        "SpectrallySelectedExcitation",
        "Spoiling",
    ],
    "MRImagingModifierSequence": ["MagnetizationTransfer"],
    "ContrastBolusUsageSequence": ["ContrastBolusAgentAdministered"],
    "SegmentIdentificationSequence": ["ReferencedSegmentNumber"],
}
_FUNCTIONAL_GROUP_BY_KEYWORD = {
    keyword: group
    for group, keywords in _KEYWORDS_BY_FUNCTIONAL_GROUP.items()
    for keyword in keywords
}

#: The message names no file, because scanners name files after the patient.
CORRUPT_FILE_MESSAGE = "A DICOM file is truncated or damaged. Copy or export the series again."
_INVALID_GEOMETRY_MESSAGE = (
    "ImagePositionPatient, ImageOrientationPatient or PixelSpacing is missing or invalid. "
    "Export the original series again."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomFrame:
    """One 2D image in a DICOM file.

    Attributes
    ----------
    index
        Its zero-based index in the file at ``path``.
    header
        The file's dataset, which all its frames share.
    functional_groups
        This frame's functional groups, then the shared ones. Empty for a classic image.
    position_lps
        The centre (3,) of the first pixel, in millimetres.
    steps_lps
        The offsets (2, 3) to the next column and to the next row, in millimetres.
    """

    path: Path
    index: int
    header: pydicom.Dataset
    functional_groups: tuple[pydicom.Dataset, ...]
    position_lps: Array
    steps_lps: Array

    def get_value(self, keyword: str) -> Any:
        """Return this frame's value of attribute ``keyword``, or None if absent or malformed."""
        try:
            return _get_attribute_value(self.header, self.functional_groups, keyword)
        except Exception:
            return None

    def get_number(self, keyword: str) -> float:
        """Return this frame's value of attribute ``keyword``, or NaN unless it is one number."""
        try:
            return float(self.get_value(keyword))
        except (TypeError, ValueError):
            return np.nan


@contextmanager
def suppress_pydicom_warnings() -> Iterator[None]:
    """Disable pydicom's warnings, which quote header values that may identify the patient."""
    with warnings.catch_warnings(), disable_value_validation():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def read_dicom_header(path: Path) -> pydicom.FileDataset:
    """Read the dataset at ``path``, deferring long values. Raise ``ScanError`` if it is corrupt."""
    try:
        with open_file(path) as file:
            header = pydicom.dcmread(file, defer_size=_MAX_PRELOADED_VALUE_BYTES, force=True)
    except Exception:
        raise ScanError(CORRUPT_FILE_MESSAGE) from None
    if header.buffer is file:
        # For a deferred value, pydicom requires that filename exists, and calls fileobj_type.
        header.buffer = header.timestamp = None
        header.filename = str(find_containing_file(path))
        header.fileobj_type = lambda *_: open_file(path)
    return header


def get_text(header: pydicom.Dataset, keyword: str) -> str:
    """Return the value of ``keyword`` in ``header`` as text, which is empty if it is absent."""
    value = header.get(keyword)
    return "" if value is None else str(value)


def describe_content(header: pydicom.Dataset) -> str:
    """Return the kind of object that ``header`` is, such as ``a DICOM Raw Data object``."""
    sop_class_uid = UID(get_text(header, "SOPClassUID"))
    if is_label_object(header):
        is_structure_set = sop_class_uid == RTStructureSetStorage
        return "a DICOM RT Structure Set" if is_structure_set else "a DICOM Segmentation"
    if not sop_class_uid.keyword:
        return "a private DICOM object"
    return f"a DICOM {sop_class_uid.name.partition(' Storage')[0]} object"


def is_label_object(header: pydicom.Dataset) -> bool:
    """Return whether ``header`` is a Segmentation or an RT Structure Set."""
    return get_modality(header) in ("SEG", "RTSTRUCT")


def get_modality(header: pydicom.Dataset) -> str:
    """Return the Modality in ``header``, or ``"unknown"`` if it is not a plausible code."""
    modality = str(header.get("Modality"))
    return modality if re.fullmatch("[A-Z]{2,8}", modality) else "unknown"


def get_frame_count(header: pydicom.Dataset) -> int:
    """Return the NumberOfFrames in ``header``, or 1 if it is absent."""
    return int(header.get("NumberOfFrames") or 1)


def parse_frames(path: Path, header: pydicom.Dataset) -> list[DicomFrame]:
    """Return the frames of the file at ``path``, whose dataset is ``header``.

    Raises
    ------
    ScanError
        If the file is corrupt, is not a greyscale MR image, exceeds the size limits, or has no
        valid geometry.
    """
    with _convert_parse_errors():
        _check_supported_image(header)
    return parse_frame_geometry(path, header)


def parse_frame_geometry(path: Path, header: pydicom.Dataset) -> list[DicomFrame]:
    """Like ``parse_frames``, but accept any modality and any type of pixel."""
    with _convert_parse_errors():
        per_frame_groups = header.get("PerFrameFunctionalGroupsSequence")
        shared_groups = tuple(header.get("SharedFunctionalGroupsSequence", ()))
        frame_count = get_frame_count(header)
        check_size((frame_count, 1, int(header.Rows), int(header.Columns)), "A DICOM file")
        if frame_count < 1 or (per_frame_groups and len(per_frame_groups) != frame_count):
            raise ScanError(CORRUPT_FILE_MESSAGE)
        if per_frame_groups:
            groups_by_frame = [(groups, *shared_groups) for groups in per_frame_groups]
        else:
            groups_by_frame = [shared_groups] * frame_count
        return [
            _parse_frame(path, index, header, groups)
            for index, groups in enumerate(groups_by_frame)
        ]


@contextmanager
def _convert_parse_errors() -> Iterator[None]:
    try:
        yield
    except ScanError:
        raise
    except Exception:
        raise ScanError(CORRUPT_FILE_MESSAGE) from None


def _check_supported_image(header: pydicom.Dataset) -> None:
    if "Rows" not in header:
        raise ScanError(CORRUPT_FILE_MESSAGE)
    modality = get_modality(header)
    if modality != "MR":
        raise ScanError(f"The series has modality {modality}. Provide an MR series.")
    if header.SamplesPerPixel != 1 or header.PhotometricInterpretation == "PALETTE COLOR":
        raise ScanError("The series has colour images. Provide the scanner's greyscale series.")
    if "MOSAIC" in str(header.get("ImageType")):
        raise ScanError("The series stores its slices as mosaics. Convert it to NIfTI first.")


def _parse_frame(
    path: Path, index: int, header: pydicom.Dataset, groups: tuple[pydicom.Dataset, ...]
) -> DicomFrame:
    def get_array(keyword: str, shape: tuple[int, ...]) -> Array:
        try:
            return np.array(_get_attribute_value(header, groups, keyword), float).reshape(shape)
        except (TypeError, ValueError):
            raise ScanError(_INVALID_GEOMETRY_MESSAGE) from None

    position_lps = get_array("ImagePositionPatient", (3,))
    cosines = get_array("ImageOrientationPatient", (2, 3))
    # PixelSpacing lists the spacing between rows first.
    spacing_mm = get_array("PixelSpacing", (2,))[::-1]
    if not (_is_orthonormal(cosines) and np.abs(position_lps).max() < MAX_POSITION_MM):
        raise ScanError(_INVALID_GEOMETRY_MESSAGE)
    check_spacing(spacing_mm)
    return DicomFrame(
        path=path,
        index=index,
        header=header,
        functional_groups=groups,
        position_lps=position_lps,
        steps_lps=cosines * spacing_mm[:, None],
    )


def _is_orthonormal(cosines: Array) -> bool:
    # The first condition keeps corrupt values from overflowing in the product.
    return bool(
        np.abs(cosines).max() < 2
        and np.abs(cosines @ cosines.T - np.eye(2)).max() < SHEAR_TOLERANCE
    )


def _get_attribute_value(
    header: pydicom.Dataset, functional_groups: tuple[pydicom.Dataset, ...], keyword: str
) -> Any:
    """Return the value from the first functional group that has it, or else from ``header``."""
    if group_keyword := _FUNCTIONAL_GROUP_BY_KEYWORD.get(keyword):
        for groups in functional_groups:
            items = groups.get(group_keyword)
            if items and keyword in items[0]:
                return items[0][keyword].value
    return header[keyword].value if keyword in header else None
