"""Recognising DICOM files and scans, without importing pydicom."""

import re
from dataclasses import dataclass
from pathlib import Path

from ...core.image import Scan
from ..archives import read_prefix

_PREAMBLE_BYTES = 128
_DICOM_PREFIX = b"DICM"
#: A little-endian tag of group 2 or 8 with a low element number, followed by more data.
_FIRST_TAG_PATTERN = re.compile(rb"[\x02\x08]\0[\0-\x18]\0.{128}", re.DOTALL)


@dataclass(frozen=True, eq=False)
class DicomScan(Scan):
    """A scan that was read from DICOM, whose ``frame_of_reference_uid`` its labels must have."""

    frame_of_reference_uid: str = ""


def get_frame_of_reference_uid(scan: Scan) -> str:
    """Return the FrameOfReferenceUID of ``scan``, or an empty string if it is unknown."""
    return scan.frame_of_reference_uid if isinstance(scan, DicomScan) else ""


def is_dicom_file(path: Path) -> bool:
    """Return whether the file or archive member at ``path`` starts like DICOM.

    Legacy files omit the preamble.
    """
    first_bytes = read_prefix(path, _PREAMBLE_BYTES + len(_DICOM_PREFIX))
    has_prefix = first_bytes[_PREAMBLE_BYTES:] == _DICOM_PREFIX
    return has_prefix or _FIRST_TAG_PATTERN.match(first_bytes) is not None
