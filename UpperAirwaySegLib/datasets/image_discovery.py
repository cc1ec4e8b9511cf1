"""Finding the image files and the DICOM series in a directory tree."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..core.types import Array
from ..errors import ScanError
from ..io.archives import ARCHIVE_SUFFIX, is_archive, list_archive_members, list_directory_files
from ..io.dicom.detection import is_dicom_file
from ..io.formats import (
    SUPPORTED_FORMATS_TEXT,
    get_image_stem,
    has_suffix,
    identify_unsupported_format,
    is_image_file,
    is_pair_data_file,
)
from ..io.readers import find_companion_files, read_stored_image
from ..io.sidecars import get_sidecar_path, read_sidecar
from .case import ImageSource
from .privacy import mask_series_description

if TYPE_CHECKING:
    from ..io.dicom.series import DicomSeries

#: A directory that holds both of these files is the output of a batch, and is not searched.
COHORT_MANIFEST_FILE = "cohort.json"
COHORT_TABLE_FILE = "cohort.csv"

_LABEL_NAME_PATTERN = re.compile(
    r"(^|[-_. ])(seg|dseg|probseg|segmentation|mask|labels?)$", re.IGNORECASE
)
#: Segmentations whose content is not one label image.
_SEGMENTATION_NAME_PATTERN = re.compile(r"\.seg\.nrrd$|_probseg\.", re.IGNORECASE)
#: No scan has as few distinct values as this.
_MAX_FEW_LABEL_COUNT = 16
#: In labels, more than this fraction of the foreground's voxels equal their neighbour.
_MIN_LABEL_UNIFORMITY = 0.6
_BIDS_NAME_PATTERN = re.compile(r"(sub-[a-zA-Z0-9]+)(?:_(ses-[a-zA-Z0-9]+))?_\w")
_NON_RAW_BIDS_DIRECTORIES = ("code", "derivatives", "sourcedata", "stimuli")


class SkippedPath(NamedTuple):
    """A file or directory that gives no case, and a sentence that says why."""

    path: Path
    reason: str


@dataclass(frozen=True, kw_only=True)
class DiscoveredImage:
    """An image file or a DICOM series, with the attributes by which it is selected.

    Attributes
    ----------
    series_key
        Distinguishes a DICOM series from the others in its directory.
    study_key
        Equal for the images of one DICOM study or BIDS session, and empty for any other file.
    series_number, names, subseries_tokens
        What a series pattern is matched against. A file has them only if it has a BIDS name or a
        JSON sidecar.
    metadata
        The ``subject`` and ``study`` of a BIDS file. It is empty for any other image.
    """

    source: ImageSource
    series_key: str = ""
    study_key: str = ""
    series_number: str = ""
    names: tuple[str, ...] = ()
    subseries_tokens: frozenset[str] = frozenset()
    metadata: dict[str, str] = field(default_factory=dict)
    is_localizer: bool = False

    @property
    def path(self) -> Path:
        """The file, or the directory of the DICOM series."""
        return Path(self.source.path)

    @property
    def is_dicom(self) -> bool:
        """Whether the image is a DICOM series."""
        return self.source.is_dicom

    @property
    def is_bids(self) -> bool:
        """Whether the image is a file with a BIDS name."""
        return bool(self.metadata)

    def matches_pattern(self, pattern: str) -> bool:
        """Return whether the series ``pattern``, as ``read_scan`` takes it, selects this image."""
        from ..io.dicom.series import matches_series_pattern  # pydicom is slow to import

        return matches_series_pattern(
            pattern, self.series_number, self.names, self.subseries_tokens
        )


class DicomFinder:
    """Finds the MR series that paths stand for, outside ``output_directory``.

    Each directory is indexed once, however many paths refer to it.
    """

    def __init__(self, output_directory: Path) -> None:
        self._search_tree = cache(lambda root: discover_images(root, output_directory)[0])
        self._index_directory = cache(_index_directory)

    def find_images(self, path: Path) -> list[DiscoveredImage]:
        """Return the series in a directory tree or an archive, or the series of one DICOM file.

        Raises
        ------
        ScanError
            If ``path`` is an archive that cannot be read.
        OSError
            If ``path`` cannot be opened.
        """
        if path.name.upper() == "DICOMDIR":
            path = path.parent
        if is_archive(path):
            list_archive_members(path)
        elif not path.is_dir():
            return self._find_file_images(path)
        images = [image for image in self._search_tree(path) if image.is_dicom]
        # An archive beside other DICOM is usually a copy of it.
        return [image for image in images if image.path.is_dir()] or images

    def _find_file_images(self, path: Path) -> list[DiscoveredImage]:
        from ..io.dicom.index import index_dicom_files  # pydicom is slow to import
        from ..io.dicom.subseries import split_into_subseries

        file_series = index_dicom_files(filter(is_dicom_file, [path]))
        signatures = {signature for series in file_series for signature in series.signatures}
        # A multi-frame file is usually the whole series, so an unidentifiable file is not in it.
        neighbors = self._index_directory(path.parent, len(signatures) > 1)
        own_series = [series for series in neighbors if path in series.signatures_by_path]
        if len(own_series) > 1:
            all_signatures = own_series[0].signatures
            names = {
                name
                for name, indices in split_into_subseries(all_signatures).items()
                if any(all_signatures[index] in signatures for index in indices)
            }
            own_series = [series for series in own_series if series.subseries_name in names]
        images, _ = _describe_dicom_series(own_series or file_series)
        return images


def _index_directory(directory: Path, is_unidentified_skipped: bool) -> list["DicomSeries"]:
    from ..io.dicom.index import index_dicom_files  # pydicom is slow to import

    paths = [path for path in list_directory_files(directory) if not _get_non_dicom_reason(path)]
    return index_dicom_files(sorted(paths), is_unidentified_skipped=is_unidentified_skipped)


def is_zip_file(path: Path) -> bool:
    """Return whether ``path`` is a file with a ZIP suffix. A spreadsheet or a scene is not one."""
    return has_suffix(path, (ARCHIVE_SUFFIX,)) and path.is_file()


def discover_images(
    root: Path, output_directory: Path
) -> tuple[list[DiscoveredImage], list[SkippedPath]]:
    """Find the image files and the MR DICOM series in a directory tree and its ZIP archives.

    Parameters
    ----------
    root
        The directory or archive to search. Symbolic links to directories are followed.
    output_directory
        A directory that is not searched.

    Returns
    -------
    The images, sorted by path and series number, and everything else that was encountered.
    Sidecars and the data files of detached headers are in neither list. An unreadable archive
    counts as an image, so that reading it reports the cause.
    """
    from ..io.dicom.index import index_dicom_files  # pydicom is slow to import

    images: list[DiscoveredImage] = []
    skipped: list[SkippedPath] = []
    companion_paths: set[Path] = set()

    def list_dicom_members(path: Path) -> list[Path]:
        try:
            members = list(filter(is_dicom_file, list_archive_members(path)))
        except (ScanError, OSError):
            images.append(DiscoveredImage(source=ImageSource(str(path))))
            return []
        if not members:
            skipped.append(SkippedPath(path, "The archive holds no DICOM. Extract it first."))
        return members

    # A generator, so that each DICOM file is indexed right after its preamble was read.
    def iter_dicom_files() -> Iterator[Path]:
        if root.is_file():
            yield from list_dicom_members(root)
            return
        for path in _iter_files(root, (output_directory.resolve(),), skipped):
            if is_zip_file(path):
                yield from list_dicom_members(path)
            elif not is_image_file(path):
                if reason := _get_non_dicom_reason(path):
                    skipped.append(SkippedPath(path, reason))
                else:
                    yield path
            elif not is_pair_data_file(path):
                companion_paths.update((get_sidecar_path(path), *find_companion_files(path)))
                if reason := _get_label_file_reason(path):
                    skipped.append(SkippedPath(path, reason))
                else:
                    images.append(_describe_image_file(path))

    dicom_images, skipped_series = _describe_dicom_series(index_dicom_files(iter_dicom_files()))
    images += dicom_images
    skipped += skipped_series
    images.sort(key=lambda image: (image.path, image.series_number.zfill(9), image.series_key))
    return images, [entry for entry in skipped if entry.path not in companion_paths]


def _describe_dicom_series(
    all_series: Iterable["DicomSeries"],
) -> tuple[list[DiscoveredImage], list[SkippedPath]]:
    """Return the MR series among ``all_series``, and the skipped others."""
    images, skipped = [], []
    for series in all_series:
        if series.modality != "MR":
            content = f"has modality {series.modality}" if series.modality else "holds no images"
            reason = f"DICOM that {content}: {series.title or 'unnamed'}."
            skipped.append(SkippedPath(series.directory, reason))
            continue
        images.append(
            DiscoveredImage(
                source=ImageSource.from_dicom_series(series),
                series_key=series.key,
                study_key=series.study_key,
                series_number=series.number,
                names=(series.description,),
                subseries_tokens=series.subseries_tokens,
                is_localizer=series.is_localizer,
            )
        )
    return images, skipped


def _iter_files(
    directory: Path, excluded_directories: tuple[Path, ...], skipped: list[SkippedPath]
) -> Iterator[Path]:
    """Yield the files below ``directory``, and append what is not searched to ``skipped``.

    Each directory is excluded for its own descendants, which stops cycles of symbolic links.
    """
    if directory.resolve() in excluded_directories:
        return
    try:
        names = sorted(entry.name for entry in os.scandir(directory))
    except OSError as error:
        skipped.append(SkippedPath(directory, f"The directory cannot be opened: {error.strerror}."))
        return
    if COHORT_MANIFEST_FILE in names and COHORT_TABLE_FILE in names:
        skipped.append(SkippedPath(directory, "It holds the results of a batch."))
        return
    is_bids_root = "dataset_description.json" in names
    for name in names:
        path = directory / name
        if name.startswith("."):
            skipped.append(SkippedPath(path, "It is hidden."))
        elif is_bids_root and name in _NON_RAW_BIDS_DIRECTORIES:
            skipped.append(SkippedPath(path, "It is not the raw data of this BIDS dataset."))
        elif os.path.isdir(path):  # noqa: PTH112  (Path.is_dir raises if access is denied)
            yield from _iter_files(path, (*excluded_directories, directory.resolve()), skipped)
        else:
            yield path


def _get_non_dicom_reason(path: Path) -> str | None:
    """Return why ``path`` cannot be indexed as DICOM, or None if it can."""
    try:
        if path.is_file() and is_dicom_file(path):
            return None
    except OSError as error:
        return f"The file cannot be opened: {error.strerror}."
    if description := identify_unsupported_format(path):
        return f"It is {description}, not {SUPPORTED_FORMATS_TEXT}."
    return f"It is not {SUPPORTED_FORMATS_TEXT}."


def _get_label_file_reason(path: Path) -> str | None:
    """Return why the image at ``path`` is taken for labels, or None if it is a scan.

    Only a file that is named like labels is read. A scan can have such a name, as in ``cpap_mask``.
    """
    if not _LABEL_NAME_PATTERN.search(get_image_stem(path)):
        return None
    if _SEGMENTATION_NAME_PATTERN.search(path.name):
        return "It is a label file."
    with suppress(ScanError, OSError):
        frames = read_stored_image(path, allow_layers=True).frames
        return "It is a label file." if _has_label_content(frames[0]) else None
    return "Its name indicates a label file, and it cannot be read."


def _has_label_content(voxels: Array) -> bool:
    """Return whether ``voxels`` (k, j, i) have few values, or consist of uniform regions."""
    values, counts = np.unique(voxels, return_counts=True)
    if len(values) <= _MAX_FEW_LABEL_COUNT:
        return True
    sequence = voxels.ravel()
    is_foreground = sequence[:-1] != values[counts.argmax()]
    return bool((sequence[:-1] == sequence[1:])[is_foreground].mean() > _MIN_LABEL_UNIFORMITY)


def _describe_image_file(path: Path) -> DiscoveredImage:
    """Identify a file's series from its BIDS name, and from the sidecar that converters write."""
    sidecar = read_sidecar(path)
    series_number = str(sidecar.get("SeriesNumber", ""))
    if not re.fullmatch(r"-?\d{1,12}", series_number):
        series_number = ""
    description = str(sidecar.get("SeriesDescription") or "")
    title = f"{series_number} {mask_series_description(description, sidecar)}".strip()
    source = ImageSource(str(path), series_title=title)
    names = (get_image_stem(path), description)
    bids_match = _BIDS_NAME_PATTERN.match(path.name)
    if bids_match is None:
        return DiscoveredImage(
            source=source, series_number=series_number, names=names if source.series_title else ()
        )
    subject, session = bids_match.groups()
    return DiscoveredImage(
        source=source,
        study_key=f"{path.parent} {subject} {session}",
        series_number=series_number,
        names=names,
        metadata={"subject": subject, "study": session or ""},
    )
