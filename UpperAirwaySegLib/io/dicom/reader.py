"""Selecting a DICOM series, and stacking its frames into a ``Scan`` or a ``Series``."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...core.acquisition import Acquisition
from ...core.flags import Flag, FlagCode
from ...core.geometry import SHEAR_TOLERANCE
from ...core.image import Scan, Series
from ...core.limits import check_size
from ...errors import Parameter, ScanError
from ..acquisition_attributes import ACQUISITION_KEYWORDS, parse_acquisition
from ..archives import ARCHIVE_SUFFIX, is_archive, list_archive_members, list_directory_files
from .detection import DicomScan, is_dicom_file
from .frames import DicomFrame, parse_frames, read_dicom_header, suppress_pydicom_warnings
from .index import index_dicom_files, list_subseries
from .pixel_data import read_voxels
from .series import DicomSeries
from .stacking import compute_stack_grid, correct_tilt, find_missing_slice, group_by_position
from .subseries import check_dixon_type, get_frame_signature, split_into_subseries
from .timing import check_distinct_frames, sort_frames_by_time

_MAX_LISTED_SERIES = 40

#: A path as in ``read_dicom``, or a list of exactly the files or archive members to read.
type DicomLocation = Path | Sequence[Path]


class DicomImage(NamedTuple):
    """An image that was read from DICOM.

    Attributes
    ----------
    slice_frames
        One frame of each slice, in the image's order. An interpolated slice has none.
    """

    image: Scan | Series
    slice_frames: list[DicomFrame]


def read_dicom(path: Path, pattern: str | None) -> Scan | Series:
    """Read one MR series.

    Parameters
    ----------
    path
        A directory tree, a DICOMDIR, a ZIP archive, or one DICOM file, which stands for the files
        of its series in its directory.
    pattern
        Selects among several series, as in ``matches_series_pattern``. None matches all.

    Returns
    -------
    A ``Series`` if there are several frames at each position, otherwise a ``Scan``.

    Raises
    ------
    ScanError
        If not exactly one series matches, or it is corrupt, incomplete or unsupported.
    """
    return read_dicom_image(path, pattern).image


def read_dicom_image(location: DicomLocation, pattern: str | None) -> DicomImage:
    """Like ``read_dicom``, but accept a list of files too, and return the source frames too."""
    all_series = _find_image_series(location, pattern)
    if not _filter_series(all_series, pattern):
        # The number of one part of a joined series selects that part alone.
        parts = {part.key: part for series in all_series for part in series.parts}.values()
        subseries = [subseries for part in parts for subseries in list_subseries(part)]
        all_series = _filter_series(subseries, pattern) or all_series
    return _read_series(_select_series(all_series, pattern, Parameter.SERIES))


def read_dicom_dixon_image(path: Path, pattern: str | None, image_type: str) -> Scan | Series:
    """Like ``read_dicom``, but prefer the series whose ImageType is ``image_type``.

    Parameters
    ----------
    image_type
        ``fat`` or ``water``.

    Raises
    ------
    ScanError
        Also if ``path`` contains several examinations, or the series has another Dixon type.
    """
    all_series = _find_image_series(path, pattern, is_study_searched=pattern is not None)
    if _has_several_studies(all_series):
        raise ScanError(
            f"The directory of the {image_type} image contains several examinations. "
            "Provide the directory of one."
        )
    series_of_type = [
        series
        for series in _filter_series(all_series, pattern)
        if image_type in series.subseries_tokens
    ]
    series = _select_series(series_of_type or all_series, pattern, Parameter(image_type))
    check_dixon_type(series.subseries_tokens, image_type)
    return _read_series(series).image


@suppress_pydicom_warnings()
def read_subseries(
    paths: Sequence[Path],
    subseries_name: str,
    cached_frames: Mapping[Path, list[DicomFrame]] | None = None,
) -> DicomImage:
    """Read a sub-series that ``index_dicom_files`` found.

    Parameters
    ----------
    paths, subseries_name
        As in ``DicomSeries``.
    cached_frames
        The frames of files whose headers are already parsed. Reading consumes their pixel data.

    Raises
    ------
    ScanError
        If the files no longer contain the sub-series, or it is corrupt, incomplete or unsupported.
    """
    frames = _read_frames(paths, cached_frames or {})
    signatures = [get_frame_signature(frame) for frame in frames]
    indices = split_into_subseries(signatures).get(subseries_name)
    if not indices:
        raise ScanError("The DICOM files changed after they were indexed. Try again.")
    frames_by_slice = group_by_position([frames[index] for index in indices])
    slice_frames = [frames_at_position[0] for frames_at_position in frames_by_slice]
    frame_count = max(map(len, frames_by_slice))
    header = slice_frames[0].header
    check_size((frame_count, len(slice_frames), header.Rows, header.Columns), "The series")
    if frame_count > 1:
        return DicomImage(_assemble_series(frames_by_slice), slice_frames)
    return DicomImage(_assemble_scan(slice_frames), slice_frames)


@suppress_pydicom_warnings()
def check_slice_stack(paths: Sequence[Path]) -> None:
    """Check from their headers that ``paths`` are one complete, evenly spaced, static stack.

    This is for a volume that another reader assembled, which neither filled a gap nor corrected a
    tilt. Files that are not images are ignored.

    Raises
    ------
    ScanError
        If a file is unreadable, or slices are missing, duplicated, unevenly spaced or tilted.
    """
    frames = _read_listed_frames(paths)
    remedy = "Read the series from its directory with UpperAirwaySeg"
    frames_by_slice = group_by_position(frames)
    subseries = split_into_subseries([get_frame_signature(frame) for frame in frames])
    if len(frames_by_slice) < len(frames) or len(subseries.get("", ())) < len(frames):
        raise ScanError(
            "The volume has duplicate images at one position, or images in different planes. "
            f"{remedy}, which separates them."
        )
    slice_frames = [frame for (frame,) in frames_by_slice]
    missing_index = find_missing_slice(slice_frames)
    grid = compute_stack_grid(slice_frames, missing_index)
    if missing_index is not None:
        raise ScanError(
            f"Slice {missing_index + 1} of {grid.shape[0]} is missing from the DICOM series. "
            f"{remedy}, which fills it, or export the whole series again."
        )
    if grid.shear > SHEAR_TOLERANCE:
        raise ScanError(f"The stack of slices is tilted. {remedy}, which corrects that.")


@suppress_pydicom_warnings()
def read_acquisition(paths: Sequence[Path]) -> Acquisition | None:
    """Return the sequence parameters of the series in ``paths``, or None if there are none.

    Only headers are read, up to the first readable MR image.
    """
    for path in paths:
        with suppress(ScanError):
            header = read_dicom_header(path)
            if "PixelData" in header:
                return _parse_frame_acquisition(parse_frames(path, header)[0])
    return None


def find_dicom_files(location: DicomLocation) -> list[Path]:
    """Return the sorted DICOM files in ``location``, without those that one file stands for.

    The ZIP archives in a directory are searched only if it has no other DICOM.

    Raises
    ------
    ScanError
        If a file or an archive is unreadable.
    """
    with _convert_os_errors():
        if not isinstance(location, Path):
            return _filter_dicom_files(map(Path, location))
        if location.is_file() and location.name.upper() == "DICOMDIR":
            location = location.parent
        if is_archive(location):
            return _filter_dicom_files(list_archive_members(location))
        entries = location.rglob("*") if location.is_dir() else [location]
        paths = [path for path in entries if path.is_file()]
        return _filter_dicom_files(paths) or _filter_dicom_files(
            member
            for path in paths
            if path.suffix.lower() == ARCHIVE_SUFFIX and is_archive(path)
            for member in list_archive_members(path)
        )


def format_location(location: DicomLocation) -> str:
    """Return the name of ``location`` for a message. The names of listed files are omitted."""
    return location.name if isinstance(location, Path) else "the file list"


@contextmanager
def _convert_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # The error's own text has the file name, which may identify the patient.
        raise ScanError(
            f"A file cannot be opened: {error.strerror}. Check that it exists and is readable."
        ) from None


def _filter_dicom_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in sorted(set(paths)) if is_dicom_file(path)]


def _find_image_series(
    location: DicomLocation, pattern: str | None, *, is_study_searched: bool = False
) -> list[DicomSeries]:
    """Return the sub-series with images among which ``pattern`` is to select.

    Parameters
    ----------
    is_study_searched
        Whether one file stands for its whole study in its directory, instead of its series.
    """
    paths = find_dicom_files(location)
    all_series = index_dicom_files(paths, is_single_read=True)
    image_series = [series for series in all_series if series.modality]
    if not image_series:
        raise _make_no_images_error(location, all_series)
    if paths != [location] or not image_series[0].signatures_by_path:
        return image_series
    (path,) = paths
    other_paths = _list_other_dicom_files(path)
    if not other_paths:
        return image_series
    # A multi-frame file is usually the whole series, so an unidentifiable file is not part of it.
    file_signatures = set(image_series[0].signatures)
    neighbors = index_dicom_files(
        [path, *other_paths], is_single_read=True, is_unidentified_skipped=len(file_signatures) > 1
    )
    if is_study_searched:
        study_key = image_series[0].study_key
        return [series for series in neighbors if series.modality and series.study_key == study_key]
    own_series = [series for series in neighbors if path in series.signatures_by_path]
    if pattern is not None or len(own_series) == 1:
        return own_series
    signatures = own_series[0].signatures
    indices_by_name = split_into_subseries(signatures)
    # A reference image across the stack is in no sub-series.
    return [
        series
        for series in own_series
        if any(signatures[i] in file_signatures for i in indices_by_name[series.subseries_name])
    ] or own_series


def _list_other_dicom_files(path: Path) -> list[Path]:
    """Return the other readable DICOM files in the directory of ``path``."""
    paths = []
    with suppress(OSError):  # A directory can allow opening a file, but not listing.
        for other_path in sorted(list_directory_files(path.parent)):
            with suppress(OSError):
                if other_path != path and is_dicom_file(other_path):
                    paths.append(other_path)
    return paths


def _make_no_images_error(location: DicomLocation, all_series: list[DicomSeries]) -> ScanError:
    message = f"There are no DICOM images in {format_location(location)}"
    if all_series:
        content = " and ".join(sorted({series.content_description for series in all_series}))
        return ScanError(
            f"{message}, only {content}. Provide the MR series as the scan, and any segmentation "
            "or structure set as its labels."
        )
    if isinstance(location, Path) and is_archive(location):
        return ScanError(
            f"{message}. Only DICOM is read from an archive, and nested archives are not opened. "
            "Extract it, and provide the file or directory of the scan."
        )
    return ScanError(f"{message}. Provide a NIfTI or NRRD file, or a DICOM directory.")


def _read_listed_frames(paths: Sequence[Path]) -> list[DicomFrame]:
    all_series = [series for series in _find_image_series(paths, None) if series.modality == "MR"]
    cached_frames = all_series[0].frames_by_path if all_series else {}
    image_paths = {path for series in all_series for path in series.paths} or set(paths)
    return _read_frames(sorted(image_paths), cached_frames)


def _read_frames(
    paths: Sequence[Path], cached_frames: Mapping[Path, list[DicomFrame]]
) -> list[DicomFrame]:
    return [
        frame
        for path in paths
        for frame in cached_frames.get(path) or parse_frames(path, read_dicom_header(path))
    ]


def _filter_series(all_series: list[DicomSeries], pattern: str | None) -> list[DicomSeries]:
    return [series for series in all_series if pattern is None or series.matches_pattern(pattern)]


def _has_several_studies(all_series: list[DicomSeries]) -> bool:
    return len({series.study_key for series in all_series}) > 1


def _select_series(
    all_series: list[DicomSeries], pattern: str | None, parameter: Parameter
) -> DicomSeries:
    """Return the series that ``pattern``, the value of ``parameter``, selects.

    Other modalities and localisers are candidates only if nothing else matches.
    """
    matches = _filter_series(all_series, pattern)
    matches = [series for series in matches if series.modality == "MR"] or matches
    matches = [series for series in matches if not series.is_localizer] or matches
    # If no match is MR, reading the first one reports its modality.
    if len(matches) == 1 or (matches and matches[0].modality != "MR"):
        return matches[0]
    message = f"{len(matches)} series match, but exactly one is required."
    if _has_several_studies(matches):
        message += " They belong to several examinations, so the directory of one may suffice."
    candidates = sorted(matches or all_series, key=lambda series: series.number.zfill(12))
    titles = [series.title for series in candidates[:_MAX_LISTED_SERIES]]
    if len(candidates) > _MAX_LISTED_SERIES:
        titles.append("and more")
    raise ScanError(
        message,
        parameter=parameter,
        remedy=f"Set {{parameter}} to a number or description from: {'; '.join(titles)}.",
    )


def _read_series(series: DicomSeries) -> DicomImage:
    return read_subseries(series.paths, series.subseries_name, series.frames_by_path)


def _assemble_series(frames_by_slice: list[list[DicomFrame]]) -> Series:
    grid = compute_stack_grid([frames[0] for frames in frames_by_slice])
    frames_by_slice, times_s = sort_frames_by_time(frames_by_slice)
    voxels = read_voxels(frames_by_slice)
    if times_s is None:
        check_distinct_frames(frames_by_slice[0], voxels)
    voxels, grid = correct_tilt(voxels, grid)
    return Series(voxels, grid.ijk_to_ras, times_s)


def _assemble_scan(slice_frames: list[DicomFrame]) -> Scan:
    missing_index = find_missing_slice(slice_frames)
    grid = compute_stack_grid(slice_frames, missing_index)
    voxels = read_voxels([[frame] for frame in slice_frames])[0]
    flags = []
    if missing_index is not None:
        # Halving before adding avoids integer overflow.
        interpolated_slice = voxels[missing_index - 1] / 2 + voxels[missing_index] / 2
        voxels = np.insert(voxels, missing_index, interpolated_slice, axis=0)
        message = (
            f"Slice {missing_index + 1} of {len(voxels)} is missing from the DICOM series, and was "
            "filled with the mean of its neighbours. Export the whole series again if possible."
        )
        flags.append(Flag(FlagCode.MISSING_SLICE, message))
    volumes, grid = correct_tilt(voxels[None], grid)
    middle_frame = slice_frames[len(slice_frames) // 2]
    return DicomScan(
        volumes[0],
        grid.ijk_to_ras,
        tuple(flags),
        acquisition=_parse_frame_acquisition(middle_frame),
        frame_of_reference_uid=str(middle_frame.get_value("FrameOfReferenceUID") or ""),
    )


def _parse_frame_acquisition(frame: DicomFrame) -> Acquisition | None:
    return parse_acquisition(
        {keyword: frame.get_value(keyword) for keyword in ACQUISITION_KEYWORDS}
    )
