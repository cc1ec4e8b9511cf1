"""Recognising image files by name, and naming the formats that are not read."""

from contextlib import suppress
from pathlib import Path

from .dicom.detection import is_dicom_file

NIFTI_SUFFIXES = (".nii", ".nii.gz")
#: The two files of a NIfTI pair.
PAIR_HEADER_SUFFIXES = (".hdr", ".hdr.gz")
PAIR_DATA_SUFFIXES = (".img", ".img.gz")
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
MGH_SUFFIXES = (".mgh", ".mgz", ".mgh.gz")
#: A file with one of these is an image. Some scanners give DICOM files the ``PAIR_DATA_SUFFIXES``.
IMAGE_SUFFIXES = (
    NIFTI_SUFFIXES + PAIR_HEADER_SUFFIXES + NRRD_SUFFIXES + METAIMAGE_SUFFIXES + MGH_SUFFIXES
)
SUPPORTED_FORMATS_TEXT = "DICOM, NIfTI, NRRD, MetaImage or MGH"

#: By description: the suffixes, and the possible first bytes. The first match applies.
_UNSUPPORTED_FORMATS: dict[str, tuple[tuple[str, ...], tuple[bytes, ...]]] = {
    "a Philips PAR/REC image": ((".par", ".rec"), (b"# === DATA DESCRIPTION FILE",)),
    "a MINC image": ((".mnc", ".mnc.gz", ".mnc2", ".minc"), (b"CDF\x01", b"CDF\x02")),
    "an AFNI image": ((".head", ".brik", ".brik.gz"), ()),
    "an Amira file": ((".am", ".amiramesh"), (b"# AmiraMesh", b"# Avizo")),
    "a VTK file": ((".vtk", ".vti", ".vtp", ".vtu"), (b"# vtk DataFile",)),
    "a GIPL image": ((".gipl", ".gipl.gz"), ()),
    "an MRtrix image": ((".mif", ".mih", ".mif.gz"), (b"mrtrix image",)),
    "a Bruker image": (("2dseq",), ()),
    "a Mimics project": ((".mcs",), ()),
    "a PNG picture": ((".png",), (b"\x89PNG",)),
    "a JPEG picture": ((".jpg", ".jpeg", ".jp2"), (b"\xff\xd8\xff",)),
    "a TIFF picture": ((".tif", ".tiff"), (b"II*\0", b"MM\0*")),
    "a BMP picture": ((".bmp",), ()),
    "a GIF picture": ((".gif",), (b"GIF87a", b"GIF89a")),
    "a video": ((".avi", ".mov", ".mp4", ".mkv", ".mpg", ".wmv"), ()),
    "a MATLAB file": ((".mat",), (b"MATLAB ",)),
    "an HDF5 file": ((".h5", ".hdf5"), (b"\x89HDF",)),
    "a NumPy array": ((".npy", ".npz"), (b"\x93NUMPY",)),
    "a Slicer scene": ((".mrb", ".mrml"), ()),
    "an STL mesh": ((".stl",), ()),
    "a surface mesh": ((".obj", ".ply", ".gii"), ()),
    "a PDF document": ((".pdf",), (b"%PDF-",)),
    "a table": ((".csv", ".tsv", ".xls", ".xlsx"), ()),
    "a JSON file": ((".json",), ()),
    "voxel data without its header": ((".raw", ".raw.gz", ".zraw", *PAIR_DATA_SUFFIXES), ()),
    "a tar archive": ((".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz"), ()),
    "a RAR archive": ((".rar",), (b"Rar!\x1a",)),
    "a 7z archive": ((".7z",), (b"7z\xbc\xaf",)),
    "a disc image": ((".iso",), ()),
    "a compressed file": ((".gz", ".bz2", ".xz", ".zst"), ()),
}
_MAX_SIGNATURE_BYTES = 32


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether the name of ``path`` ends in one of the lower-case ``suffixes``."""
    return path.name.lower().endswith(suffixes)


def is_image_file(path: Path) -> bool:
    """Return whether ``path`` is named like an image in a supported format other than DICOM."""
    return has_suffix(path, IMAGE_SUFFIXES) or is_pair_data_file(path)


def is_pair_data_file(path: Path) -> bool:
    """Return whether ``path`` is the ``.img`` file of a pair whose ``.hdr`` file exists."""
    return has_suffix(path, PAIR_DATA_SUFFIXES) and find_other_pair_file(path) is not None


def get_image_stem(path: Path) -> str:
    """Return the name of ``path`` without its image suffix, such as ``.nii.gz``."""
    for suffix in (".seq.nrrd", *IMAGE_SUFFIXES, *PAIR_DATA_SUFFIXES):
        if has_suffix(path, (suffix,)):
            return path.name[: -len(suffix)]
    return path.name


def find_other_pair_file(path: Path) -> Path | None:
    """Return the ``.img`` of the ``.hdr`` at ``path`` or the reverse, or None if it is absent.

    A file with the same compression as ``path`` is preferred.
    """
    is_header = has_suffix(path, PAIR_HEADER_SUFFIXES)
    suffixes = list(PAIR_DATA_SUFFIXES if is_header else PAIR_HEADER_SUFFIXES)
    if has_suffix(path, (".gz",)):
        suffixes.reverse()
    stem = get_image_stem(path)
    names = [stem + text for suffix in suffixes for text in (suffix, suffix.upper())]
    return next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)


def identify_unsupported_format(path: Path) -> str | None:
    """Describe the file at ``path``, as in "a MINC image", or return None if it is not known.

    A file is recognised by its suffix or its first bytes, but a DICOM file may have any name.
    """
    first_bytes = b""
    with suppress(OSError):
        if not path.is_file() or is_dicom_file(path):
            return None
        with path.open("rb") as file:
            first_bytes = file.read(_MAX_SIGNATURE_BYTES)
    is_named_as_image = is_image_file(path)
    for description, (suffixes, signatures) in _UNSUPPORTED_FORMATS.items():
        has_format_suffix = has_suffix(path, suffixes) and not is_named_as_image
        if has_format_suffix or first_bytes.startswith(signatures):
            return description
    return None
