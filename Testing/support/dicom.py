"""Small DICOM series with known voxels and geometry: classic, enhanced, compressed and corrupt."""

import io
import zipfile
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate, generate_frames

from support.phantoms import make_affine
from UpperAirwaySegLib.core.geometry import RAS_TO_LPS, transform_points
from UpperAirwaySegLib.core.image import Scan

TRANSFER_SYNTAXES = {
    "explicit": uid.ExplicitVRLittleEndian,
    "implicit": uid.ImplicitVRLittleEndian,
    "big-endian": uid.ExplicitVRBigEndian,
    "deflated": uid.DeflatedExplicitVRLittleEndian,
    "rle": uid.RLELossless,
    "jpeg-lossless": uid.JPEGLosslessSV1,
    "jpeg-ls": uid.JPEGLSLossless,
    "jpeg-2000": uid.JPEG2000Lossless,
}
#: The bytes of the PixelData tag in a little-endian file.
PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
#: The intensity that ``make_dixon_slices`` adds for each ImageType.
DIXON_OFFSETS = {"WATER": 0, "FAT": 1000, "FAT_FRACTION": 2000}
#: The patient and study attributes that ``write_source_series`` writes.
SOURCE_IDENTITY = {
    "SpecificCharacterSet": "ISO_IR 100",
    "PatientName": "M\u00fcller^J\u00f6rg",
    "PatientID": "4711",
    "PatientBirthDate": "19700102",
    "PatientSex": "M",
    "StudyInstanceUID": "1.2.3",
    "StudyID": "1",
    "StudyDate": "20240506",
    "StudyTime": "070809",
    "FrameOfReferenceUID": "1.2.4",
}

_KEYWORDS_BY_FUNCTIONAL_GROUP = {
    "PlanePositionSequence": ["ImagePositionPatient"],
    "PlaneOrientationSequence": ["ImageOrientationPatient"],
    "PixelMeasuresSequence": ["PixelSpacing"],
    "PixelValueTransformationSequence": ["RescaleSlope", "RescaleIntercept"],
    "FrameContentSequence": ["StackID", "TemporalPositionIndex"],
    "MREchoSequence": ["EffectiveEchoTime"],
    "MRImageFrameTypeSequence": ["FrameType"],
}
_file_counter = count(1)


def make_dicom_scan(slice_count=12, intensity_offset=0):
    """Return the first ``slice_count`` of 12 oblique slices of noise, 32 rows by 36 columns."""
    voxels = np.random.default_rng(0).integers(0, 999, (12, 32, 36), np.uint16)
    ijk_to_ras = make_affine((0.5, 0.7, 3), (15, -5, 170), (12, -30, 45))
    return Scan(voxels[:slice_count] + intensity_offset, ijk_to_ras)


def make_sagittal_scan():
    """Return three sagittal slices of noise, which cross those of ``make_dicom_scan``."""
    return Scan(make_dicom_scan(3).voxels, make_affine((0.5, 0.7, 3), (0, 90, 0)))


def assert_scans_equal(actual, expected):
    assert actual.grid.matches(expected.grid)
    assert np.array_equal(actual.voxels, expected.voxels)


def make_dataset(**attributes):
    """Return a dataset of the ``attributes`` that are not None."""
    dataset = pydicom.Dataset()
    dataset.update({keyword: value for keyword, value in attributes.items() if value is not None})
    return dataset


def make_slices(scan, slice_indices=None, **attributes):
    """Return the (pixels, attributes) of each slice of ``scan``, or of ``slice_indices``."""
    ijk_to_lps = RAS_TO_LPS @ scan.ijk_to_ras
    spacing_mm = scan.grid.spacing_mm[:2]
    plane = {
        "ImageOrientationPatient": (ijk_to_lps[:3, :2] / spacing_mm).T.ravel().round(6).tolist(),
        "PixelSpacing": spacing_mm[::-1].round(6).tolist(),
    }
    if slice_indices is None:
        slice_indices = range(len(scan.voxels))
    slices = []
    for k in slice_indices:
        position_lps = transform_points(ijk_to_lps, (0, 0, k)).round(4).tolist()
        slices.append(
            (scan.voxels[k], {"ImagePositionPatient": position_lps, **plane, **attributes})
        )
    return slices


def make_dixon_slices():
    """Return four slices for each of ``DIXON_OFFSETS``."""
    slices = []
    for term, intensity_offset in DIXON_OFFSETS.items():
        image_type = ["DERIVED", "PRIMARY", "DIXON", term]
        scan = make_dicom_scan(4, intensity_offset)
        slices += make_slices(scan, ImageType=image_type, FrameType=image_type)
    return slices


def write_classic_series(directory, slices, syntax="explicit", **attributes):
    """Write one file for each of ``slices``, shuffled, and return ``directory``."""
    for pixels, slice_attributes in _shuffle_slices(slices):
        file_attributes = {"SOPClassUID": uid.MRImageStorage, **slice_attributes, **attributes}
        _write_image(directory, pixels, syntax, file_attributes)
    return directory


def write_enhanced_series(directory, slices, syntax="explicit", **attributes):
    """Write ``slices`` as the shuffled frames of one file, and return ``directory``."""
    pixels, attributes_by_frame = zip(*_shuffle_slices(slices), strict=True)
    file_attributes = {
        "SOPClassUID": uid.EnhancedMRImageStorage,
        "PerFrameFunctionalGroupsSequence": list(map(_make_functional_groups, attributes_by_frame)),
        **attributes,
    }
    _write_image(directory, np.array(pixels), syntax, file_attributes)
    return directory


def write_source_series(directory, scan, enhanced_file_count=None, **attributes):
    """Write ``scan`` with the UIDs that DICOM export needs, and return ``directory``.

    The slices are shuffled, and their orientations differ in the last digits. They are classic
    images unless ``enhanced_file_count`` is set. An attribute that is None is omitted.
    """
    directory.mkdir(exist_ok=True)
    rng = np.random.default_rng(0)
    series_attributes = {
        "Modality": "MR",
        **SOURCE_IDENTITY,
        "SeriesInstanceUID": uid.generate_uid(),
        **attributes,
    }
    ijk_to_lps = RAS_TO_LPS @ scan.ijk_to_ras
    cosines = (ijk_to_lps[:3, :2] / scan.grid.spacing_mm[:2]).T.ravel()
    geometries = [geometry for _, geometry in make_slices(scan)]
    for geometry in geometries:
        jitter = rng.uniform(-1e-6, 1e-6, 6)
        geometry["ImageOrientationPatient"] = (cosines + jitter).round(8).tolist()
    order = rng.permutation(len(scan.voxels))
    for slice_indices in np.array_split(order, enhanced_file_count or len(order)):
        dataset = make_dataset(**series_attributes)
        if enhanced_file_count:
            dataset.SOPClassUID = uid.EnhancedMRImageStorage
            dataset.PerFrameFunctionalGroupsSequence = [
                _make_functional_groups(geometries[k]) for k in slice_indices
            ]
            pixels = scan.voxels[slice_indices]
        else:
            dataset.SOPClassUID = uid.MRImageStorage
            dataset.update(geometries[slice_indices[0]])
            pixels = scan.voxels[slice_indices[0]]
        set_uncompressed_pixels(dataset, pixels)
        dataset.save_as(directory / dataset.SOPInstanceUID, enforce_file_format=True)
    return directory


def write_archive(path, directory, compression=zipfile.ZIP_DEFLATED):
    """Move the files below ``directory`` into a ZIP archive, and return its ``path``."""
    with zipfile.ZipFile(path, "w", compression) as archive:
        for file_path in sorted(filter(Path.is_file, directory.rglob("*"))):
            archive.write(file_path, file_path.relative_to(directory.parent))
            file_path.unlink()
    return path


def set_uncompressed_pixels(dataset, pixels, photometric_interpretation="MONOCHROME2"):
    """Give ``dataset`` its pixel attributes, file meta information and a new SOPInstanceUID."""
    dataset.file_meta = pydicom.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(pixels, photometric_interpretation, 8 * pixels.itemsize)


def corrupt_dicom_bytes(data, rng):
    """Return ``data`` truncated, or with one bit flipped, usually in or just after the header."""
    if rng.random() < 0.2:
        return data[: rng.integers(len(data))]
    start, stop = 128, len(data)
    pixel_offset = data.find(PIXEL_DATA_TAG)
    if pixel_offset > 0:
        byte_ranges = (
            (start, pixel_offset),
            (pixel_offset - 100, pixel_offset + 250),
            (pixel_offset, stop),
        )
        start, stop = byte_ranges[rng.choice(3, p=(0.4, 0.5, 0.1))]
    corrupt_data = bytearray(data)
    corrupt_data[rng.integers(start, stop)] ^= 1 << rng.integers(8)
    return bytes(corrupt_data)


def _shuffle_slices(slices):
    return [slices[index] for index in np.random.default_rng(1).permutation(len(slices))]


def _make_functional_groups(frame_attributes):
    groups = pydicom.Dataset()
    for group, keywords in _KEYWORDS_BY_FUNCTIONAL_GROUP.items():
        item = make_dataset(**{keyword: frame_attributes.get(keyword) for keyword in keywords})
        if item:
            setattr(groups, group, [item])
    return groups


def _write_image(directory, pixels, syntax, attributes):
    series_number = attributes.get("SeriesNumber", 5)
    dataset = make_dataset(
        Modality="MR",
        PatientName="Doe^Jane",
        PatientID="H4711-22",
        SeriesNumber=series_number,
        SeriesInstanceUID=f"1.2.3.{series_number}",
    )
    is_color = attributes.get("PhotometricInterpretation") == "RGB"
    set_uncompressed_pixels(dataset, pixels, "RGB" if is_color else "MONOCHROME2")
    _encode_pixels(dataset, pixels, TRANSFER_SYNTAXES[syntax])
    file_number = next(_file_counter)
    # A constant UID length keeps the byte offsets that corrupt_dicom_bytes draws reproducible.
    dataset.update({"SOPInstanceUID": f"1.2.4.1{file_number:06}", **attributes})
    directory.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(directory / f"DOE_JANE_{file_number:06}", dataset, enforce_file_format=True)


def _encode_pixels(dataset, pixels, transfer_syntax):
    if transfer_syntax in (uid.RLELossless, uid.JPEGLSLossless):
        dataset.compress(transfer_syntax)
    elif transfer_syntax.is_compressed:
        is_jpeg_2000 = transfer_syntax == uid.JPEG2000Lossless
        encode_frame = _encode_jpeg_2000 if is_jpeg_2000 else _encode_jpeg_lossless
        frames = pixels.reshape(-1, *pixels.shape[-2:])
        dataset.PixelData = encapsulate([encode_frame(frame) for frame in frames])
        dataset["PixelData"].VR = "OB"
    elif not transfer_syntax.is_little_endian:
        dataset.PixelData = pixels.byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = transfer_syntax


def _encode_jpeg_2000(frame):
    stream = io.BytesIO()
    Image.fromarray(frame).save(stream, "JPEG2000", no_jp2=True)
    return stream.getvalue()


def _encode_jpeg_lossless(frame):
    with TemporaryDirectory() as directory:
        path = Path(directory, "frame.dcm")
        sitk.WriteImage(sitk.GetImageFromArray(frame), path, useCompression=True, compressor="JPEG")
        return next(generate_frames(pydicom.dcmread(path).PixelData, number_of_frames=1))
