"""A DICOM series in an index, and the patterns that select one."""

import hashlib
import os
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from .frames import DicomFrame
from .subseries import FrameSignature


@dataclass(kw_only=True)
class DicomSeries:
    """A DICOM series or, if it has several sub-series, one of those.

    Cohorts store ``key``, ``study_key``, ``title`` and ``subseries_name``, so their values are a
    file format.

    Attributes
    ----------
    key, study_key
        Digests of the identifiers in the headers. They are empty if no header could be read.
    number
        The SeriesNumber, a range such as ``5001-5004`` if joined, or an empty string.
    description
        The SeriesDescription. It may identify the patient, so use it only to match patterns.
    masked_description
        The description with identifiers and dates replaced by ``*``.
    modality
        Empty if the files contain no images.
    content_description
        The kind of object in the first file, for a message.
    protocol_key
        A digest of the attributes that all parts of one MR acquisition share. It is empty if they
        cannot tell two examinations apart.
    start_time, is_siemens
        The SeriesDate and SeriesTime, and whether the Manufacturer is Siemens.
    parts
        The series that were joined into this one, if any.
    subseries_name
        Empty if the series has only one sub-series.
    subseries_tokens
        The tokens of ``subseries_name``, and the Dixon type if there is one.
    paths
        All files of the series, since one file can contain several sub-series.
    instance_uids, path_by_instance
        The SOPInstanceUIDs, and the first file of each instance, by which copies are recognised.
    frames_by_path
        Parsed frames, if they were cached to avoid reading the headers again.
    """

    key: str = ""
    study_key: str = ""
    number: str = ""
    description: str = ""
    masked_description: str = ""
    modality: str = ""
    is_localizer: bool = False
    content_description: str = ""
    protocol_key: str = ""
    start_time: str = ""
    is_siemens: bool = False
    parts: list["DicomSeries"] = field(default_factory=list)
    subseries_name: str = ""
    subseries_tokens: frozenset[str] = frozenset()
    paths: list[Path] = field(default_factory=list)
    instance_uids: set[str] = field(default_factory=set)
    path_by_instance: dict[Hashable, Path] = field(default_factory=dict)
    signatures_by_path: dict[Path, list[FrameSignature]] = field(default_factory=dict)
    frames_by_path: dict[Path, list[DicomFrame]] = field(default_factory=dict)

    @property
    def directory(self) -> Path:
        """The deepest directory that contains all of ``paths``."""
        return Path(os.path.commonpath({path.parent for path in self.paths}))

    @property
    def signatures(self) -> list[FrameSignature]:
        """The signatures of all frames in ``paths``."""
        return [entry for entries in self.signatures_by_path.values() for entry in entries]

    @property
    def title(self) -> str:
        """Display text, whose first word is a pattern that selects this series."""
        pattern = f"{self.number}:{self.subseries_name}" if self.subseries_name else self.number
        return f"{pattern} {self.masked_description}".strip()

    def matches_pattern(self, pattern: str) -> bool:
        """Return whether ``pattern`` selects this series, as in ``matches_series_pattern``."""
        return matches_series_pattern(
            pattern, self.number, [self.description], self.subseries_tokens
        )


def matches_series_pattern(
    pattern: str, number: str, descriptions: Collection[str], subseries_tokens: Collection[str]
) -> bool:
    """Return whether ``pattern`` selects an image, ignoring case.

    Parameters
    ----------
    pattern
        A series number or a glob for part of a description; comma-separated sub-series tokens; or
        both, joined by a colon as in ``5:fat``.
    number, descriptions, subseries_tokens
        The image's series number, the texts that describe it, and its tokens.
    """

    def matches_series(text: str) -> bool:
        if text.isdigit() or text == number:
            return text == number
        return any(fnmatchcase(description.lower(), f"*{text}*") for description in descriptions)

    pattern = pattern.lower()
    if matches_series(pattern):
        return True
    series_pattern, _, subseries_pattern = pattern.rpartition(":")
    has_tokens = set(subseries_pattern.split(",")) <= set(subseries_tokens)
    return has_tokens and matches_series(series_pattern)


def compute_digest(*texts: str) -> str:
    """Return a short digest of ``texts``, from which they cannot be recovered."""
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16]
