"""Finding the cases of one input of an evaluation, and reading their labels."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..batch.case_state import CaseStatus, ReviewStatus
from ..batch.entries import read_entries
from ..batch.manifest import Manifest
from ..core.enums import Mode, parse_choice
from ..core.geometry import Grid
from ..core.image import Series
from ..core.levels import Levels
from ..core.mode_detection import CINE_NORMAL_AXIS, resolve_mode
from ..core.segmentation import FrameMasks, Segmentation
from ..datasets.case import METADATA_COLUMNS, ImageSource
from ..datasets.case_discovery import TableCase, discover_directory_cases, discover_table_cases
from ..errors import InputError, LabelsError, Parameter, ScanError
from ..export.result_directory import (
    LABELS_FILE,
    MEASUREMENTS_FILE,
    SEGMENTATION_FILE,
    is_result_directory,
)
from ..io.formats import IMAGE_SUFFIXES
from ..io.labels import (
    MAX_LABEL_COUNT,
    STANDARD_LABEL_MAP,
    LabelMap,
    read_label_map,
    read_labels,
    read_series_labels,
)
from ..io.readers import read_image

_RESULT_LABEL_FILES = (SEGMENTATION_FILE, LABELS_FILE)
_LABEL_FILE_SUFFIXES = (".seq.nrrd", *IMAGE_SUFFIXES)
#: Spreadsheets are included, so that the table reader can say how to convert them.
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xls", ".xlsx")
_LABEL_WORD_PATTERN = re.compile(
    r"((^|[-_. ]+)(d?seg|segmentation|mask|labels?|gt|ref|reference|manual|pred|prediction))+$",
    re.IGNORECASE,
)
#: Reads every label value as one structure, which a series keeps too.
_BINARY_LABEL_MAP = dict.fromkeys(range(1, MAX_LABEL_COUNT + 1), "airway")


@dataclass(frozen=True, kw_only=True)
class InputCase:
    """A case as one input lists it: the predictions, the reference, a second reader or the scans.

    Attributes
    ----------
    label_path
        A label file or a result directory.
    aliases
        Other names by which the case can be matched.
    metadata
        The known values of ``METADATA_COLUMNS``.
    mode_name
        The mode that a table gives. It is validated when the case is scored.
    excluded_frames
        The frames of a series that are not scored, as text such as ``"40-46"``.
    ignore_mask_path
        An image whose non-zero voxels are unannotated.
    error_message
        Why the case cannot be scored, if that is known before reading its labels.
    is_excluded, is_edited
        Whether a batch's reviewer excluded the case, and whether its labels were edited.
    is_named
        Whether a table gave it its ``name``, so that its paths must not be shared.
    """

    name: str
    label_path: Path | None = None
    aliases: tuple[str, ...] = ()
    scan: ImageSource | None = None
    metadata: Mapping[str, str] = field(default_factory=dict)
    mode_name: str = Mode.AUTO
    levels: Levels = field(default_factory=Levels)
    excluded_frames: str = ""
    ignore_mask_path: Path | None = None
    error_message: str = ""
    is_excluded: bool = False
    is_edited: bool = False
    is_named: bool = False

    def find_label_file(self) -> Path:
        """Return the label file. Of a result's two, that is the newer, as either may be edited.

        Raises
        ------
        LabelsError
            If the case has an ``error_message``, or no label file.
        """
        if self.error_message or self.label_path is None:
            raise LabelsError(self.error_message or f"The case {self.name} has no label file.")
        if not self.label_path.is_dir():
            return self.label_path
        paths = [self.label_path / name for name in _RESULT_LABEL_FILES]
        existing_paths = [path for path in paths if path.is_file()]
        if not existing_paths:
            raise LabelsError(
                f"The directory {self.label_path} holds no result. Provide a label file."
            )
        return max(existing_paths, key=lambda path: path.stat().st_mtime)


def is_single_case(path: Path) -> bool:
    """Return whether ``path`` holds the labels of one case, as opposed to a collection of cases."""
    if path.is_dir():
        return is_result_directory(path)
    return path.suffix.lower() not in _TABLE_SUFFIXES


def strip_label_suffix(name: str) -> str:
    """Return ``name`` without an image file's suffix and without last words such as ``_seg``."""
    return _LABEL_WORD_PATTERN.sub("", _strip_file_suffix(name))


def discover_labeled_cases(path: Path, output_directory: Path) -> list[InputCase]:
    """Find the cases that ``path`` has labels for. No voxels are read.

    Parameters
    ----------
    path
        A label file, a result directory, a directory tree of either, a batch's output or a table.
    output_directory
        A directory that is not searched.

    Returns
    -------
    At least one case. Cases that share a name are replaced by one with an ``error_message``.

    Raises
    ------
    InputError
        If ``path`` does not exist, holds no labels, or is an invalid table.
    """
    _check_path_exists(path)
    if is_single_case(path):
        return [InputCase(name=_derive_name_from_labels(path), label_path=path)]
    if path.is_file():
        table_cases = discover_table_cases(path, output_directory, required_columns=("labels",))
        cases = [_convert_table_case(table_case) for table_case in table_cases]
    else:
        cases = list(_iter_directory_cases(path, (), (output_directory.resolve(),)))
    if not cases:
        raise InputError(
            f"{path} holds no labels. Provide NIfTI or NRRD label files, result directories or a "
            "table."
        )
    return _collapse_duplicate_names(cases)


def discover_scan_cases(path: Path, output_directory: Path) -> list[InputCase]:
    """Return a case without labels for each scan in ``path``, outside ``output_directory``.

    Raises
    ------
    InputError
        If ``path`` does not exist, or is a directory without scans.
    """
    _check_path_exists(path)
    if not path.is_dir():
        return [InputCase(name=strip_label_suffix(path.name), scan=ImageSource(str(path)))]
    cases, _ = discover_directory_cases(path.absolute(), output_directory)
    return [
        InputCase(name=case.name, aliases=Path(case.scan.path).parts[-2:], scan=case.scan)
        for case in cases
    ]


def _check_path_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(f"There is no file or directory {path}. Check the path.")


def _strip_file_suffix(name: str) -> str:
    for suffix in _LABEL_FILE_SUFFIXES:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return name


def _derive_name_from_labels(label_path: Path) -> str:
    """Return a case's name. A file such as ``labels.nii.gz`` takes its directory's name."""
    path = label_path.absolute()
    if path.is_dir():
        return path.name
    return strip_label_suffix(path.name) or path.parent.name


def _iter_directory_cases(
    directory: Path, name_parts: tuple[str, ...], excluded_directories: tuple[Path, ...]
) -> Iterator[InputCase]:
    """Yield the cases below ``directory``, named by their paths as a batch names them.

    ``name_parts`` is the path of ``directory`` within the tree. Each directory is excluded for its
    own descendants, which stops cycles of symbolic links.
    """
    if manifest := Manifest.read(directory):
        yield from _iter_batch_cases(directory, manifest, name_parts)
        return
    if is_result_directory(directory):
        yield InputCase(name="_".join(name_parts), label_path=directory, aliases=(directory.name,))
        return

    excluded_directories = (*excluded_directories, directory.resolve())
    paths_by_stem = defaultdict(list)
    for path in sorted(directory.iterdir()):
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if path.resolve() not in excluded_directories:
                yield from _iter_directory_cases(
                    path, (*name_parts, path.name), excluded_directories
                )
        elif path.name.lower().endswith(_LABEL_FILE_SUFFIXES):
            paths_by_stem[strip_label_suffix(path.name)].append(path)

    for stem, paths in paths_by_stem.items():
        # Beside p1_seg.nii.gz, p1.nii.gz is the scan. Alone, it is the labels.
        label_paths = [path for path in paths if _strip_file_suffix(path.name) != stem] or paths
        scan = next((ImageSource(str(path)) for path in paths if path not in label_paths), None)
        name = "_".join(filter(None, (*name_parts, stem))) or directory.absolute().name
        for path in label_paths:
            yield InputCase(name=name, label_path=path, aliases=(stem, *name_parts[-1:]), scan=scan)


def _iter_batch_cases(
    directory: Path, manifest: Manifest, name_parts: tuple[str, ...]
) -> Iterator[InputCase]:
    entries = read_entries(directory, manifest.cases)
    entry_by_directory_name = {entry.case.directory_name: entry for entry in entries}
    for case in manifest.cases:
        entry = entry_by_directory_name.get(case.directory_name)
        error_message = ""
        if entry is None:
            error_message = "The batch has not finished this case. Run the batch again."
        elif entry.status != CaseStatus.DONE:
            error_message = f"The case failed in the batch: {entry.message}"
        yield InputCase(
            name="_".join((*name_parts, case.name)),
            label_path=directory / case.directory_name,
            aliases=(case.name, case.directory_name, case.metadata.get("subject", "")),
            scan=case.scan if case.scan.path else None,
            metadata=case.metadata,
            excluded_frames=case.settings.measurement_options.exclude,
            error_message=error_message,
            is_excluded=entry is not None and entry.state.review_status == ReviewStatus.EXCLUDED,
            is_edited=entry is not None and entry.state.is_edited,
            is_named=case.is_named,
        )


def _convert_table_case(table_case: TableCase) -> InputCase:
    case, row = table_case
    label_path = row.get_path("labels")
    label_name = _derive_name_from_labels(label_path) if label_path else ""
    aliases: tuple[str, ...] = (label_name, row.get_text("subject"))
    if row.get_value("scan"):
        # The case has the name and the DICOM series that a batch of the same table gives it.
        name, scan = case.name, case.scan
        aliases += (strip_label_suffix(Path(case.scan.path).name),)
    else:
        name, scan = row.get_text("case") or label_name or case.name, None
    metadata = {column: row.get_value(column) or "" for column in METADATA_COLUMNS}
    if row.get_text("group").lower() == "none":
        # This is more likely the group without apnoea than a missing value.
        metadata["group"] = row.get_text("group")
    return InputCase(
        name=name,
        label_path=label_path,
        aliases=aliases,
        scan=scan,
        metadata=metadata,
        mode_name=row.get_mode_name() or Mode.AUTO,
        levels=replace(row.get_levels(), hard_palate=None, palate_tip=None, epiglottis_base=None),
        excluded_frames=row.get_value("exclude_frames") or "",
        ignore_mask_path=row.get_path("unlabelled"),
        is_named=case.is_named,
    )


def _collapse_duplicate_names(cases: list[InputCase]) -> list[InputCase]:
    cases_by_name = defaultdict(list)
    for case in cases:
        cases_by_name[case.name].append(case)
    unique_cases = []
    for duplicates in cases_by_name.values():
        first_case = duplicates[0]
        if len(duplicates) > 1:
            message = (
                "Several cases have this name. Give each a unique name in a table's case column."
            )
            first_case = replace(first_case, error_message=message)
        unique_cases.append(first_case)
    return unique_cases


@dataclass(frozen=True)
class Annotation:
    """The ``frames`` of the label file at ``path``, on its own grid. A static scan has one."""

    path: Path
    frames: list[Segmentation]

    @property
    def grid(self) -> Grid:
        """The geometry of each frame."""
        return self.frames[0].grid

    @property
    def is_cropped(self) -> bool:
        """Whether the grid may be only the labels' bounding box, as Slicer saves them."""
        return _is_slicer_segmentation(self.path)


def detect_case_mode(cases: Sequence[InputCase], paths: Sequence[Path], default: Mode) -> Mode:
    """Determine one case's mode from a table, a result, ``default`` or the files, in that order.

    Parameters
    ----------
    cases, paths
        The case in each input, and its label files, in order of precedence.

    Returns
    -------
    A mode other than ``AUTO``.

    Raises
    ------
    InputError
        If a table's mode is invalid.
    """
    mode_names = [case.mode_name for case in cases]
    mode_names += [_read_result_mode(path.parent) for path in paths if _is_result_file(path)]
    for mode_name in (*mode_names, default):
        if mode_name != Mode.AUTO:
            return parse_choice(Mode, mode_name, Parameter.MODE)
    for path in paths:
        if not _is_slicer_segmentation(path):
            with suppress(ScanError):  # Reading the file as labels reports the error.
                image = read_image(path)
                if isinstance(image, Series):
                    return resolve_mode(image)[0]
    return Mode.STATIC


def read_annotation(path: Path, mode: Mode, label_maps: Sequence[LabelMap]) -> Annotation:
    """Read a label file, which may be empty because its method missed every structure.

    Parameters
    ----------
    mode
        Not ``AUTO``. In a series, only the lumen is read, as ``airway``.
    label_maps
        The first that fits the file is used. None of them changes the values of a result.

    Raises
    ------
    InputError
        If the file is unreadable, or no label map fits it.
    """
    *preferred_maps, last_map = label_maps
    if _is_result_file(path):
        return Annotation(path, _read_frames(path, mode, _get_result_label_map(path, last_map)))
    for label_map in preferred_maps:
        with suppress(LabelsError):
            return Annotation(path, _read_frames(path, mode, label_map))
    return Annotation(path, _read_frames(path, mode, last_map))


def read_ignore_mask(path: Path, mode: Mode) -> Annotation:
    """Read the non-zero voxels of the image at ``path`` as lumen, in the frames of ``mode``."""
    return Annotation(path, _read_frames(path, mode, _BINARY_LABEL_MAP))


def _is_slicer_segmentation(path: Path) -> bool:
    return path.name.lower().endswith(".seg.nrrd")


def _is_result_file(path: Path) -> bool:
    return path.name in _RESULT_LABEL_FILES and is_result_directory(path.parent)


def _read_result_mode(directory: Path) -> str:
    return str(json.loads((directory / MEASUREMENTS_FILE).read_bytes())["mode"])


def _get_result_label_map(path: Path, user_label_map: LabelMap) -> LabelMap:
    """Return the map for a result's file. Segments that a user has added are mapped by name."""
    if path.name != SEGMENTATION_FILE:
        return STANDARD_LABEL_MAP
    mapping = read_label_map(user_label_map) or {}
    return {key: name for key, name in mapping.items() if not key.isdigit()}


def _read_frames(path: Path, mode: Mode, label_map: LabelMap) -> list[Segmentation]:
    if mode == Mode.STATIC:
        return [read_labels(path, label_map, allow_empty=True)]
    series = _read_label_series(path, mode)
    masks: FrameMasks = [None] * len(series)
    # An empty file needs no label map.
    if any(series.frames[index].any() for index in range(len(series))):
        masks = read_series_labels(path, series, label_map, allow_empty=True)
    return [Segmentation.from_masks([("airway", mask)], series.grid) for mask in masks]


def _read_label_series(path: Path, mode: Mode) -> Series:
    """Read a file's label values as frames. A 3D file is one volume, or a cine's stacked frames."""
    image = read_image(path, allow_time_spacing=True)
    if isinstance(image, Series):
        return image
    if mode == Mode.DYNAMIC_3D:
        return Series(image.voxels[None], image.ijk_to_ras)
    time_axis = image.grid.ras_axes[CINE_NORMAL_AXIS[mode]]
    return Series.from_stack(image.voxels, image.ijk_to_ras, time_axis)
