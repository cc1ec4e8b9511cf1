"""Grouping the DICOM files of many patients into series, without storing patient identifiers."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path

import pydicom
from pydicom import uid

from ...errors import ScanError
from ..archives import has_same_content
from .frames import (
    describe_content,
    get_modality,
    get_text,
    parse_frames,
    read_dicom_header,
    suppress_pydicom_warnings,
)
from .joining import join_split_series
from .series import DicomSeries, compute_digest
from .subseries import get_frame_signature, split_into_subseries

_MR_IMAGE_CLASSES = (
    uid.MRImageStorage,
    uid.EnhancedMRImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage,
)
#: With those of the study, these are equal in all parts of one acquisition.
_PROTOCOL_KEYWORDS = (
    "PatientBirthDate",
    "FrameOfReferenceUID",
    "SeriesDescription",
    "ProtocolName",
    "ScanningSequence",
    "RepetitionTime",
)
_STUDY_KEYWORDS = ("PatientID", "PatientName", "StudyInstanceUID")
#: The attributes whose values are masked if they occur in a SeriesDescription.
_IDENTIFYING_KEYWORDS = (
    "PatientName",
    "PatientID",
    "OtherPatientIDs",
    "OtherPatientNames",
    "PatientBirthDate",
    "AccessionNumber",
    "StudyDate",
)
_MAX_DESCRIPTION_LENGTH = 64
_DATE_PATTERN = r"\d{4}([-./])\d\d?\1\d\d?|\d\d?([-./])\d\d?\2\d{4}"
_LOCALIZER_PATTERN = re.compile("locali[sz]er|scout|survey|3.?pl(ane)?.?loc", re.IGNORECASE)


class _FileKind(Enum):
    """What a file contributes to the series whose SeriesInstanceUID it has."""

    MR_IMAGE = auto()
    #: An image of another SOP class, which counts only if the series has no ``MR_IMAGE``.
    OTHER_IMAGE = auto()
    #: A screenshot, or an object that is no image. It has a key of its own.
    ATTACHMENT = auto()
    CORRUPT = auto()


@suppress_pydicom_warnings()
def index_dicom_files(
    paths: Iterable[Path], *, is_single_read: bool = False, is_unidentified_skipped: bool = False
) -> list[DicomSeries]:
    """Group DICOM files into series and sub-series.

    A series can span directories. A copy of it in another directory is a separate series. A corrupt
    file is added to every series in its directory to which it may belong, so that reading those
    fails instead of omitting a slice. The parts of an acquisition that was exported as several
    series are joined.

    Parameters
    ----------
    paths
        Files or archive members for which ``is_dicom_file`` is true.
    is_single_read
        Whether the caller will read only one series. Copies are then merged, and the frames of the
        first series are cached.
    is_unidentified_skipped
        Whether to ignore a corrupt file that does not have the key of any series.

    Returns
    -------
    One entry for each sub-series.
    """
    parts, corrupt_files = _index_by_directory(paths, cache_first_series=is_single_read)
    if is_unidentified_skipped:
        keys = {part.key for part in parts}
        corrupt_files = [(path, key) for path, key in corrupt_files if key in keys]
    _add_corrupt_files(corrupt_files, parts)
    copies_by_key: dict[str, list[DicomSeries]] = defaultdict(list)
    for part in parts:
        # The placeholders of corrupt files have no key, and are never merged.
        for series in copies_by_key[part.key] if part.key else ():
            if is_single_read or series.instance_uids.isdisjoint(part.instance_uids):
                _merge_series(series, part)
                break
        else:
            copies_by_key[part.key].append(part)
    all_series = join_split_series([part for copies in copies_by_key.values() for part in copies])
    return [subseries for series in all_series for subseries in list_subseries(series)]


def list_subseries(series: DicomSeries) -> list[DicomSeries]:
    """Return one entry for each sub-series of ``series``, which is not split yet."""
    signatures = series.signatures
    if not signatures:
        return [series]
    return [
        replace(
            series,
            key=f"{series.key} {name}".strip(),
            subseries_name=name,
            subseries_tokens=frozenset([*name.split(","), signatures[indices[0]].dixon_type])
            - {""},
        )
        for name, indices in split_into_subseries(signatures).items()
    ]


def _index_by_directory(
    paths: Iterable[Path], *, cache_first_series: bool
) -> tuple[list[DicomSeries], list[tuple[Path, str]]]:
    """Return the part of each series in each directory, and the corrupt files with their keys."""
    files = []
    first_key = ""
    for path in paths:
        series, kind = _index_file(path)
        first_key = first_key or series.key
        if not (cache_first_series and series.key == first_key):
            series.frames_by_path.clear()
        files.append((path, series, kind))
    mr_keys = {series.key for _, series, kind in files if kind is _FileKind.MR_IMAGE}
    series_by_directory: dict[Path, dict[str, DicomSeries]] = defaultdict(dict)
    corrupt_files = []
    for path, series, kind in files:
        if kind is _FileKind.CORRUPT:
            corrupt_files.append((path, series.key))
            continue
        if kind is _FileKind.OTHER_IMAGE and series.key in mr_keys:
            _mark_as_screenshot(series)
        first_series = series_by_directory[path.parent].setdefault(series.key, series)
        if first_series is not series:
            _merge_series(first_series, series)
    parts = [series for by_key in series_by_directory.values() for series in by_key.values()]
    return parts, corrupt_files


def _add_corrupt_files(corrupt_files: list[tuple[Path, str]], parts: list[DicomSeries]) -> None:
    """Add each file to its directory's part with its key, else to every image part or a new one."""
    parts_by_directory: dict[Path, dict[str, DicomSeries]] = defaultdict(dict)
    for part in parts:
        parts_by_directory[part.paths[0].parent][part.key] = part
    unassigned_paths_by_directory = defaultdict(list)
    for path, key in corrupt_files:
        if key in parts_by_directory[path.parent]:
            parts_by_directory[path.parent][key].paths.append(path)
        else:
            unassigned_paths_by_directory[path.parent].append(path)
    for directory, paths in unassigned_paths_by_directory.items():
        image_parts = [part for part in parts_by_directory[directory].values() if part.modality]
        # One file makes reading fail. Adding all of them to every series would be quadratic.
        for part in image_parts:
            part.paths.append(paths[0])
        if not image_parts:
            parts.append(
                DicomSeries(masked_description="damaged files", modality="MR", paths=paths)
            )


def _merge_series(target: DicomSeries, source: DicomSeries) -> None:
    """Add the files of ``source`` to ``target``, except byte-identical duplicates."""
    duplicate_paths = set()
    for instance, path in source.path_by_instance.items():
        first_path = target.path_by_instance.setdefault(instance, path)
        if first_path != path and has_same_content(first_path, path):
            duplicate_paths.add(path)
    target.instance_uids |= source.instance_uids
    target.paths += [path for path in source.paths if path not in duplicate_paths]
    target.signatures_by_path |= {
        path: signatures
        for path, signatures in source.signatures_by_path.items()
        if path not in duplicate_paths
    }
    target.frames_by_path |= source.frames_by_path


def _index_file(path: Path) -> tuple[DicomSeries, _FileKind]:
    """Return a series that consists of the file at ``path``, and the kind of that file."""
    try:
        header = read_dicom_header(path)
        series = _parse_series_attributes(header)
        with suppress(ScanError):  # It is raised again if the series is read.
            frames = parse_frames(path, header)
            series.frames_by_path[path] = frames
            series.signatures_by_path[path] = [get_frame_signature(frame) for frame in frames]
        kind = _classify_file(header, series)
        instance_uid = get_text(header, "SOPInstanceUID")
    except Exception:
        return DicomSeries(), _FileKind.CORRUPT
    series.paths.append(path)
    series.instance_uids.add(instance_uid)
    # Scripts that reuse one header give all their files the same UID.
    series.path_by_instance[instance_uid, *series.signatures[:1]] = path
    return series, kind


def _classify_file(header: pydicom.Dataset, series: DicomSeries) -> _FileKind:
    """Return the kind of the file with ``header``, and set the modality and key of ``series``."""
    stated_uids = [
        get_text(header.file_meta, "MediaStorageSOPClassUID"),
        get_text(header, "SOPClassUID"),
    ]
    sop_class_uid = uid.UID(stated_uids[0] or stated_uids[1])
    # Truncation leaves a prefix of the UID.
    is_mr_class = stated_uids[1] in _MR_IMAGE_CLASSES or any(
        mr_class.startswith(sop_class_uid) for mr_class in _MR_IMAGE_CLASSES
    )
    has_frames = bool(series.signatures_by_path)
    has_pixels = any(f"{prefix}PixelData" in header for prefix in ("", "Float", "DoubleFloat"))
    series.modality = get_modality(header)
    if is_mr_class:
        if "Rows" not in header:
            return _FileKind.CORRUPT
        is_screenshot = has_pixels and not has_frames and _is_stored_like_screenshot(header)
        return _FileKind.OTHER_IMAGE if is_screenshot else _FileKind.MR_IMAGE
    if has_frames and has_pixels:
        return _FileKind.OTHER_IMAGE
    if sop_class_uid.startswith(uid.SecondaryCaptureImageStorage):
        _mark_as_screenshot(series)
        return _FileKind.ATTACHMENT
    if "Rows" in header and "Image Storage" in sop_class_uid.name:
        return _FileKind.OTHER_IMAGE
    # Philips stores raw data, with Rows and Columns, under the SeriesInstanceUID of the images.
    series.key += " other"
    series.modality = series.protocol_key = ""
    series.signatures_by_path.clear()
    return _FileKind.ATTACHMENT


def _is_stored_like_screenshot(header: pydicom.Dataset) -> bool:
    is_color = header.get("PhotometricInterpretation") in ("RGB", "PALETTE COLOR")
    has_geometry = "ImagePositionPatient" in header or "PerFrameFunctionalGroupsSequence" in header
    return is_color or ("SECONDARY" in get_text(header, "ImageType") and not has_geometry)


def _mark_as_screenshot(series: DicomSeries) -> None:
    series.modality += " screenshot"
    series.key += " screenshot"
    series.protocol_key = ""


def _parse_series_attributes(header: pydicom.Dataset) -> DicomSeries:
    study_key = compute_digest(*(get_text(header, keyword) for keyword in _STUDY_KEYWORDS))
    description = get_text(header, "SeriesDescription")
    number_match = re.match(r"-?\d{1,12}$", get_text(header, "SeriesNumber"))
    protocol_key = ""
    if header.get("StudyInstanceUID") or header.get("FrameOfReferenceUID"):
        protocol = [get_text(header, keyword) for keyword in _PROTOCOL_KEYWORDS]
        protocol_key = compute_digest(study_key, *protocol)
    return DicomSeries(
        key=compute_digest(study_key, get_text(header, "SeriesInstanceUID")),
        study_key=study_key,
        number=number_match.group() if number_match else "",
        description=description,
        masked_description=mask_identifiers(description, partial(get_text, header)),
        is_localizer=bool(_LOCALIZER_PATTERN.search(description + get_text(header, "ImageType"))),
        content_description=describe_content(header),
        protocol_key=protocol_key,
        start_time=get_text(header, "SeriesDate") + get_text(header, "SeriesTime"),
        is_siemens="siemens" in get_text(header, "Manufacturer").lower(),
    )


def mask_identifiers(description: str, get_value: Callable[[str], str]) -> str:
    """Replace the patient's identifiers and all dates in ``description`` with ``*``.

    Parameters
    ----------
    get_value
        Returns the text of an attribute, such as PatientName, or an empty string.
    """
    identifiers = [get_value(keyword) for keyword in _IDENTIFYING_KEYWORDS]
    words = {word for text in identifiers for word in (text, *re.findall(r"[^\W_]+", text))}
    patterns = [_DATE_PATTERN]
    for word in sorted(words, key=len, reverse=True):
        if len(word) > 2:
            patterns.append(re.escape(word))
        elif len(word) == 2:
            # Match only a whole word, since a name such as Li also occurs in "slice".
            patterns.append(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])")
    masked = re.sub("|".join(patterns), "*", description, flags=re.IGNORECASE)
    return "".join(filter(str.isprintable, masked[:_MAX_DESCRIPTION_LENGTH]))
