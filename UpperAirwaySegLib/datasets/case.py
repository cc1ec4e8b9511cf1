"""A case: its input images, and the settings that it is processed with.

The ``to_dict`` forms are stored with a cohort. The settings are also hashed in that form, so a
change to it makes every cohort rerun.
"""

import hashlib
import os
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from ..core.enums import Mode, PlaneOrientation
from ..core.image import Scan, Series
from ..core.levels import Levels, LevelsDict
from ..core.options import ExportOptions, MeasurementOptions
from ..io.archives import list_directory_files
from ..io.labels import LabelMap, LabelMapping, read_label_map
from ..io.readers import read_scan

if TYPE_CHECKING:
    from ..io.dicom.series import DicomSeries

#: The keys of ``Case.metadata``, which are columns of the input and the output tables.
METADATA_COLUMNS = ("subject", "study", "group")

_MAX_CACHED_DIRECTORIES = 256

#: A label map that depends on no file: ``"standard"``, or structure names by label value.
type ResolvedLabelMap = Literal["standard"] | LabelMapping | None


class ImageSourceDict(TypedDict):
    """A stored ``ImageSource``, with its attributes in the same order."""

    path: str
    files: list[str]
    series: str
    kind: str


class CaseSettingsDict(TypedDict):
    """Stored ``CaseSettings``. Format 1 has no ``planes``, which were the scanner's."""

    levels: LevelsDict
    mode: str
    fat_threshold: float | None
    planes: NotRequired[str]
    frame_time_s: float | None
    ranges: dict[str, str]
    exclude: str
    label_map: ResolvedLabelMap
    movie: str | None
    title: str | None
    dicom: bool
    cfd: NotRequired[bool]
    pdf: NotRequired[bool]


class CaseDict(TypedDict):
    """A stored ``Case``, with its attributes in the same order."""

    identity: str
    name: str
    scan: ImageSourceDict
    settings: CaseSettingsDict
    labels: ImageSourceDict | None
    fat: ImageSourceDict | None
    water: ImageSourceDict | None
    about: dict[str, str]
    problem: str
    folder: str
    fingerprint: dict[str, str]
    named: NotRequired[bool]
    patient: NotRequired[dict[str, str]]
    visit: NotRequired[str]
    covariates: NotRequired[dict[str, str]]


@dataclass(frozen=True)
class ImageSource:
    """The location of an image: a file, or a DICOM series.

    Attributes
    ----------
    path
        The file, or the directory that holds all files of the series. It is empty if unknown.
    hashed_files
        For DICOM, each file's relative path with a digest instead of the file's name, because
        scanners name files after the patient.
    series_title
        The series' number and description.
    subseries
        Which image of a series that holds several, such as an echo or a Dixon type.
    """

    path: str
    hashed_files: tuple[str, ...] = field(default=(), kw_only=True)
    series_title: str = field(default="", kw_only=True)
    subseries: str = field(default="", kw_only=True)

    @classmethod
    def from_dicom_series(cls, series: "DicomSeries") -> "ImageSource":
        """Return the location of an indexed DICOM ``series``."""
        directory = series.directory
        hashed_files = sorted(_hash_file_name(path.relative_to(directory)) for path in series.paths)
        return cls(
            str(directory),
            hashed_files=tuple(hashed_files),
            series_title=series.title,
            subseries=series.subseries_name,
        )

    @classmethod
    def from_dict(cls, data: ImageSourceDict) -> "ImageSource":
        """Restore a source from the output of ``to_dict``."""
        return cls(
            data["path"],
            hashed_files=tuple(data["files"]),
            series_title=data["series"],
            subseries=data["kind"],
        )

    def to_dict(self) -> ImageSourceDict:
        """Return the source as JSON-compatible values."""
        return {
            "path": self.path,
            "files": list(self.hashed_files),
            "series": self.series_title,
            "kind": self.subseries,
        }

    @property
    def is_dicom(self) -> bool:
        """Whether the source is a DICOM series."""
        return bool(self.hashed_files)

    def find_dicom_files(self) -> list[Path]:
        """Return the paths of the series' files. A deleted file gives a nonexistent path."""
        paths = self._look_up_dicom_files()
        if None in paths:  # the cached listing may be older than the file
            _get_paths_by_hash.cache_clear()
            paths = self._look_up_dicom_files()
        return [
            path or Path(self.path, name)
            for path, name in zip(paths, self.hashed_files, strict=True)
        ]

    def _look_up_dicom_files(self) -> list[Path | None]:
        split_paths = (hashed_file.rpartition("/") for hashed_file in self.hashed_files)
        return [
            _get_paths_by_hash(self.path, subdirectory).get(name)
            for subdirectory, _, name in split_paths
        ]

    def read_image(self, mode: str = Mode.AUTO) -> Scan | Series:
        """Read the image. ``mode`` and the errors are those of ``read_scan``."""
        if not self.is_dicom:
            return read_scan(self.path, mode=mode)
        from ..io.dicom.reader import read_subseries  # pydicom is slow to import

        return read_subseries(self.find_dicom_files(), self.subseries).image


@lru_cache(_MAX_CACHED_DIRECTORIES)
def _get_paths_by_hash(directory: str, subdirectory: str) -> dict[str, Path]:
    """List a directory once, although it may hold the files of many cases."""
    paths = list_directory_files(Path(directory, subdirectory))
    return {_hash_file_name(Path(path.name)): path for path in paths}


def _hash_file_name(path: Path) -> str:
    return path.with_name(hashlib.sha256(os.fsencode(path.name)).hexdigest()[:16]).as_posix()


@dataclass(frozen=True, kw_only=True)
class CaseSettings:
    """All choices that affect a case's result files. One that does not fit its image is ignored.

    Attributes
    ----------
    levels
        The user's levels. Heights are converted to planes, so that equal settings compare equal.
    export_options
        In its title, ``{case}`` stands for the case's name.
    label_map
        The meaning of the values in the case's label file, from ``resolve_label_map``.
    export_dicom
        Whether a static scan that was read from DICOM also gets DICOM results.
    """

    levels: Levels = field(default_factory=Levels)
    mode: Mode = Mode.AUTO
    measurement_options: MeasurementOptions = field(default_factory=MeasurementOptions)
    export_options: ExportOptions = field(default_factory=ExportOptions)
    label_map: ResolvedLabelMap = None
    export_dicom: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "levels", Levels.from_dict(self.levels.to_dict()))

    @classmethod
    def from_dict(cls, data: CaseSettingsDict) -> "CaseSettings":
        """Restore settings from the output of ``to_dict``."""
        return cls(
            levels=Levels.from_dict(data["levels"]),
            mode=Mode(data["mode"]),
            measurement_options=MeasurementOptions(
                fat_threshold=data["fat_threshold"],
                planes=PlaneOrientation(data.get("planes", PlaneOrientation.SCANNER)),
                frame_time_s=data["frame_time_s"],
                ranges=data["ranges"],
                exclude=data["exclude"],
            ),
            export_options=ExportOptions.create(
                title=data["title"],
                movie=data["movie"],
                cfd=data.get("cfd", False),
                pdf=data.get("pdf", False),
            ),
            label_map=data["label_map"],
            export_dicom=data["dicom"],
        )

    def to_dict(self) -> CaseSettingsDict:
        """Return the settings as JSON-compatible values."""
        movie = self.export_options.movie
        return {
            "levels": self.levels.to_dict(),
            "mode": self.mode.value,
            "fat_threshold": self.measurement_options.fat_threshold,
            "planes": self.measurement_options.planes.value,
            "frame_time_s": self.measurement_options.frame_time_s,
            "ranges": dict(self.measurement_options.ranges),
            "exclude": self.measurement_options.exclude,
            "label_map": self.label_map,
            "movie": None if movie is None else movie.value,
            "title": self.export_options.title,
            "dicom": self.export_dicom,
            "cfd": self.export_options.cfd,
            "pdf": self.export_options.pdf,
        }


def resolve_label_map(label_map: LabelMap) -> ResolvedLabelMap:
    """Validate ``label_map`` and read it if it is a file. Raise ``LabelsError`` if invalid."""
    # "standard" is not expanded, because it ignores the values of a Slicer segmentation.
    return "standard" if label_map == "standard" else read_label_map(label_map)


@dataclass(frozen=True, kw_only=True)
class Case:
    """One scan of a dataset, with what belongs to it.

    Attributes
    ----------
    identity
        Identifies the case across runs, so that it keeps its ``name`` and ``directory_name``.
    labels
        A label file to measure instead of segmenting.
    fat, water
        Dixon images of the same examination.
    metadata
        The known values of ``METADATA_COLUMNS``.
    error_message
        Why the case cannot be processed, if that is known before reading its images.
    directory_name
        The name of its result directory, once a batch has assigned one.
    fingerprint
        Checksums of everything that its results depend on, once a batch has computed them.
    is_named
        Whether a table gave it its ``name``, which is otherwise derived from its path.
    patient
        For DICOM, the text by which a user recognises the patient, once a batch has read it.
    visit, covariates
        Which of the subject's visits it is, and the text of a table's other columns by header.
        Its results do not depend on them.
    """

    identity: str
    name: str
    scan: ImageSource
    settings: CaseSettings = field(default_factory=CaseSettings)
    labels: ImageSource | None = None
    fat: ImageSource | None = None
    water: ImageSource | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    error_message: str = ""
    directory_name: str = ""
    fingerprint: dict[str, str] = field(default_factory=dict)
    is_named: bool = False
    patient: dict[str, str] = field(default_factory=dict)
    visit: str = ""
    covariates: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_dict(cls, data: CaseDict) -> "Case":
        """Restore a case from the output of ``to_dict``."""
        return cls(
            identity=data["identity"],
            name=data["name"],
            scan=ImageSource.from_dict(data["scan"]),
            settings=CaseSettings.from_dict(data["settings"]),
            labels=ImageSource.from_dict(data["labels"]) if data["labels"] else None,
            fat=ImageSource.from_dict(data["fat"]) if data["fat"] else None,
            water=ImageSource.from_dict(data["water"]) if data["water"] else None,
            metadata=data["about"],
            error_message=data["problem"],
            directory_name=data["folder"],
            fingerprint=data["fingerprint"],
            is_named=data.get("named", False),
            patient=data.get("patient", {}),
            visit=data.get("visit", ""),
            covariates=data.get("covariates", {}),
        )

    def to_dict(self) -> CaseDict:
        """Return the case as JSON-compatible values."""
        return {
            "identity": self.identity,
            "name": self.name,
            "scan": self.scan.to_dict(),
            "settings": self.settings.to_dict(),
            "labels": self.labels.to_dict() if self.labels else None,
            "fat": self.fat.to_dict() if self.fat else None,
            "water": self.water.to_dict() if self.water else None,
            "about": self.metadata,
            "problem": self.error_message,
            "folder": self.directory_name,
            "fingerprint": self.fingerprint,
            "named": self.is_named,
            "patient": self.patient,
            "visit": self.visit,
            "covariates": self.covariates,
        }

    def get_sources(self) -> dict[str, ImageSource]:
        """Return the inputs that the case has, by attribute name."""
        sources = {"scan": self.scan, "labels": self.labels, "fat": self.fat, "water": self.water}
        return {name: source for name, source in sources.items() if source is not None}
