"""Decoding and rescaling the pixel data of DICOM frames."""

__lazy_modules__ = ["SimpleITK"]  # it is slow to import, and few runs need it

import struct
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import pixel_array

from ...core.types import Array
from ...errors import ScanError
from .frames import CORRUPT_FILE_MESSAGE, DicomFrame, get_frame_count

#: pydicom decodes these only with packages that Slicer lacks.
_ITK_TRANSFER_SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
#: Pillow's OpenJPEG decodes these, but pydicom passes it only the original JPEG 2000 syntaxes.
_HTJ2K_TRANSFER_SYNTAXES = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
#: With these, pydicom discards surplus pixels as padding.
_PADDED_TRANSFER_SYNTAXES = (uid.RLELossless, *uid.UncompressedTransferSyntaxes)
#: The tags of group 7FE0, which holds the pixel data.
_PIXEL_DATA_TAGS = slice(0x7FE0_0000, 0x7FE1_0000)

_JPEG_EXTENDED_PRECISION_BITS = 12
_JPEG_MARKER_PREFIX = 0xFF
_JPEG_START_OF_FRAME_MARKERS = (0xC0, 0xC1, 0xC3)
_JPEG_START_OF_SCAN_MARKER = 0xDA
_JPEG_START_OF_IMAGE = b"\xff\xd8"
_JPEG_END_OF_IMAGE = b"\xff\xd9"


def read_voxels(frames_by_slice: list[list[DicomFrame]]) -> Array:
    """Decode frames into one array, and delete the pixel data from their headers to save memory.

    Parameters
    ----------
    frames_by_slice
        Each slice's frames in temporal order. All slices have the same frame count.

    Returns
    -------
    The rescaled intensities (t, k, j, i).

    Raises
    ------
    ScanError
        If a file is corrupt, or there is no decoder for its transfer syntax.
    """
    entries_by_path = defaultdict(list)
    for slice_index, frames in enumerate(frames_by_slice):
        for time_index, frame in enumerate(frames):
            entries_by_path[frame.path].append((frame, time_index, slice_index))
    leading_shape = len(frames_by_slice[0]), len(frames_by_slice)
    voxels = None
    for entries in entries_by_path.values():
        first_frame, _, _ = entries[0]
        stored_pixels = pop_stored_pixels(first_frame.header)
        for frame, time_index, slice_index in entries:
            pixels = _rescale_pixels(frame, stored_pixels[frame.index])
            if voxels is None:
                voxels = np.zeros((*leading_shape, *pixels.shape), pixels.dtype)
            voxels = voxels.astype(np.result_type(voxels, pixels), copy=False)
            voxels[time_index, slice_index] = pixels
    return np.asarray(voxels)


def pop_stored_pixels(header: pydicom.Dataset) -> Array:
    """Return the stored values (frame, j, i), and delete the pixel data from ``header``."""
    try:
        frame_count = get_frame_count(header)
        frame_shape = header.Rows, header.Columns
        pixels = _decode_pixels(header)
        if pixels.shape[-2:] != frame_shape or (frame_count > 1 and _has_surplus_pixels(header)):
            raise ScanError(CORRUPT_FILE_MESSAGE)
        return pixels.reshape(frame_count, *frame_shape)
    except ScanError:
        raise
    except Exception:
        raise ScanError(CORRUPT_FILE_MESSAGE) from None
    finally:
        del header[_PIXEL_DATA_TAGS]


def _decode_pixels(header: pydicom.Dataset) -> Array:
    if "TransferSyntaxUID" not in header.file_meta:
        is_implicit_vr, _ = header.original_encoding
        header.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if is_implicit_vr else uid.ExplicitVRLittleEndian
        )
    if header.file_meta.TransferSyntaxUID in _HTJ2K_TRANSFER_SYNTAXES:
        header.file_meta.TransferSyntaxUID = uid.JPEG2000
    transfer_syntax = header.file_meta.TransferSyntaxUID
    if transfer_syntax in _ITK_TRANSFER_SYNTAXES:
        return _decode_with_itk(header)
    with suppress(NotImplementedError):
        if get_decoder(transfer_syntax).is_available:
            return pixel_array(header)
    syntax_name = transfer_syntax.name if transfer_syntax.keyword else "unknown"
    raise ScanError(
        f"The series' transfer syntax ({syntax_name}) cannot be decoded. "
        "Export the series again uncompressed."
    )


def _decode_with_itk(header: pydicom.Dataset) -> Array:
    """Decode JPEG through a temporary file that has only the pixel attributes.

    Given the whole header, ITK would rescale the values and reject frames that share a position.
    """
    frame_count = get_frame_count(header)
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = header.file_meta.TransferSyntaxUID
    dataset.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    dataset.SOPInstanceUID = "1.2"
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.NumberOfFrames = frame_count
    for keyword in ("Rows", "Columns", "BitsAllocated", "BitsStored", "PixelRepresentation"):
        setattr(dataset, keyword, header[keyword].value)
    streams = list(generate_frames(header.PixelData, number_of_frames=frame_count))
    precisions_bits = {_parse_jpeg_precision(jpeg, dataset) for jpeg in streams}
    if len(streams) != frame_count or None in precisions_bits:
        raise ScanError(CORRUPT_FILE_MESSAGE)
    is_extended = dataset.file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit
    if is_extended and precisions_bits == {_JPEG_EXTENDED_PRECISION_BITS}:
        # ITK selects its decoder by BitsAllocated, and each wrong one writes to stderr.
        dataset.BitsAllocated = _JPEG_EXTENDED_PRECISION_BITS
        dataset.BitsStored = min(dataset.BitsStored, _JPEG_EXTENDED_PRECISION_BITS)
    dataset.HighBit = dataset.BitsStored - 1
    dataset.PixelData = encapsulate(streams)
    with TemporaryDirectory() as directory:
        path = Path(directory, "pixels.dcm")
        dataset.save_as(path, enforce_file_format=True)
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(path, imageIO="GDCMImageIO")))


def _parse_jpeg_precision(jpeg: bytes, header: pydicom.Dataset) -> int | None:
    """Return the bits per sample of ``jpeg``, or None unless it is complete and matches ``header``.

    ITK crashes or hangs on such a stream.
    """
    offset = len(_JPEG_START_OF_IMAGE)
    frame_headers = []
    # A segment is a two-byte marker, a two-byte length that counts itself, and the payload.
    while jpeg[offset] == _JPEG_MARKER_PREFIX and jpeg[offset + 1] != _JPEG_START_OF_SCAN_MARKER:
        if jpeg[offset + 1] in _JPEG_START_OF_FRAME_MARKERS:
            frame_headers.append(struct.unpack_from(">BHHB", jpeg, offset + 4))
        offset += 2 + int.from_bytes(jpeg[offset + 2 : offset + 4], "big")
    if len(frame_headers) != 1:
        return None
    precision_bits, row_count, column_count, component_count = frame_headers[0]
    is_valid = (
        jpeg.startswith(_JPEG_START_OF_IMAGE)
        and jpeg[offset] == _JPEG_MARKER_PREFIX
        and _JPEG_END_OF_IMAGE in jpeg[offset:]
        and (row_count, column_count, component_count) == (header.Rows, header.Columns, 1)
        and header.BitsAllocated in (8, 16)
        and all(2 <= bits <= header.BitsAllocated for bits in (precision_bits, header.BitsStored))
    )
    return int(precision_bits) if is_valid else None


def _has_surplus_pixels(header: pydicom.Dataset) -> bool:
    """Return whether the pixel data would fill larger frames than ``header`` declares.

    pydicom treats the surplus as padding, and would split the frames at the wrong offsets.
    """
    if header.file_meta.TransferSyntaxUID not in _PADDED_TRANSFER_SYNTAXES:
        return False
    longer_axis = "columns" if header.Columns > header.Rows else "rows"
    try:
        pixel_array(header, index=0, **{longer_axis: max(header.Rows, header.Columns) + 1})
    except (RuntimeError, ValueError):
        return False
    return True


def _rescale_pixels(frame: DicomFrame, stored_pixels: Array) -> Array:
    """Apply the slope and intercept of ``frame``, which can differ from those of other frames."""
    slope = frame.get_number("RescaleSlope")
    if not np.isfinite(slope) or slope == 0:
        slope = 1
    intercept = frame.get_number("RescaleIntercept")
    if not np.isfinite(intercept):
        intercept = 0
    if frame.get_value("PhotometricInterpretation") == "MONOCHROME1":
        # The minimum is displayed as white, so invert the values.
        max_stored_value = 2 ** (frame.header.BitsStored - frame.header.PixelRepresentation) - 1
        slope, intercept = -slope, intercept + slope * max_stored_value
    if (slope, intercept) == (1, 0):
        return stored_pixels.astype(stored_pixels.dtype.newbyteorder("="), copy=False)
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.asarray(stored_pixels * float(slope) + intercept, np.float32))
