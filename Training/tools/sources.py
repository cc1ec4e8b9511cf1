"""The public scans that ``sources.csv`` lists, and the paths of their outlines and labels.

``sources.csv`` is the only index of the data. An outline or label file that it does not list is
ignored.
"""

import csv
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path, PurePosixPath

import numpy as np

TRAINING_DIRECTORY = Path(__file__).parents[1]
SOURCES_PATH = TRAINING_DIRECTORY / "sources.csv"
LABELS_DIRECTORY = TRAINING_DIRECTORY / "labels"
OUTLINES_DIRECTORY = TRAINING_DIRECTORY / "outlines"


class SourceSplit(StrEnum):
    """What a scan is used for: the ``use`` column of ``sources.csv``."""

    TRAIN = "train"
    #: For selecting models and thresholds.
    VALIDATION = "choose"
    #: Only for reporting accuracy.
    TEST = "report"


class SourceType(StrEnum):
    """The type of a scan. The value is its subdirectory in the ``file`` column."""

    STATIC = "static"
    CINE = "cine"
    NASAL_CT = "nasal-ct"
    #: A crop of the mouth, with published labels of the tongue's muscles.
    TONGUE = "tongue"


class OutlineSet(StrEnum):
    """A subdirectory of ``outlines/``."""

    TRAIN = "train"
    #: The scans of both the validation set and the test set.
    HELD_OUT = "validation"
    #: An independent reading of the same planes in some held-out scans.
    SECOND_READER = "second"
    #: Additional planes of the 1 mm training scans.
    FINE = "fine"
    CINE = "cine"


@dataclass(frozen=True, kw_only=True)
class Source:
    """One row of ``sources.csv``.

    Attributes
    ----------
    relative_path
        The image file, relative to the directory of the public scans.
    """

    relative_path: PurePosixPath
    subject: str
    split: SourceSplit

    @property
    def name(self) -> str:
        """The file name without suffixes, which also names the scan's outlines and labels."""
        return get_scan_name(self.relative_path)

    @property
    def type(self) -> SourceType:
        """The type of the scan."""
        return SourceType(self.relative_path.parts[0])

    @property
    def is_ixi(self) -> bool:
        """Whether the scan is from the IXI data set."""
        return self.name.startswith("ixi")

    @property
    def label_path(self) -> Path:
        """The file of the scan's 3D labels, which exists only for a training MRI."""
        return LABELS_DIRECTORY / f"{self.name}.nii.gz"

    def get_scan_path(self, scans_directory: Path) -> Path:
        """Return the path of the image file under ``scans_directory``."""
        return scans_directory / self.relative_path

    def get_outline_path(self, outline_set: OutlineSet) -> Path:
        """Return the path of the scan's outlines in ``outline_set``, whether or not it exists."""
        return get_outline_path(self.name, outline_set)


def read_sources(
    split: SourceSplit | None = None, source_type: SourceType | None = None
) -> list[Source]:
    """Return the scans of ``split`` and ``source_type``, in table order. None selects all."""
    sources = [
        Source(
            relative_path=PurePosixPath(row["file"]),
            subject=row["subject"],
            split=SourceSplit(row["use"]),
        )
        for row in csv.DictReader(SOURCES_PATH.read_text(encoding="utf-8").splitlines())
    ]
    return [
        source
        for source in sources
        if split in (None, source.split) and source_type in (None, source.type)
    ]


def find_outlined_sources(split: SourceSplit, outline_set: OutlineSet) -> list[Source]:
    """Return the scans of ``split`` that have outlines in ``outline_set``, in table order."""
    return [
        source for source in read_sources(split) if source.get_outline_path(outline_set).exists()
    ]


def get_scan_name(path: Path | PurePosixPath) -> str:
    """Return the file name of ``path`` without any suffix."""
    return path.name.split(".")[0]


def get_outline_path(scan_name: str, outline_set: OutlineSet) -> Path:
    """Return the path of the outlines of ``scan_name`` in ``outline_set``."""
    return OUTLINES_DIRECTORY / outline_set / f"{scan_name}.json"


def create_named_rng(name: str) -> np.random.Generator:
    """Return a generator seeded by ``name``, so that a case's draws depend on no other case."""
    return np.random.default_rng(list(name.encode()))
