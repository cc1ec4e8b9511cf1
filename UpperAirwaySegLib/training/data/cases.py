"""Listing the labelled cases of a table or of a directory. No voxels are read."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...core.enums import Mode
from ...core.levels import Levels
from ...datasets.case import METADATA_COLUMNS, ImageSource
from ...datasets.case_discovery import TableCase, discover_table_cases
from ...datasets.image_discovery import discover_images
from ...errors import InputError, Parameter
from ...evaluation.inputs import InputCase, strip_label_suffix
from ...evaluation.matching import match_cases
from ...inference.model import NetworkRole
from ...io.formats import get_image_stem, is_image_file
from ..collecting import CASE_TABLE_FILE
from .prepared import Split

#: Directories that separate images from labels, as nnU-Net's do. They are not part of a name.
_IMAGE_DIRECTORY_PATTERN = re.compile(r"(images?|scans?)(tr)?", re.IGNORECASE)
_LABEL_DIRECTORY_PATTERN = re.compile(r"(labels?|masks?|segmentations?)(tr)?", re.IGNORECASE)


class InvalidCasesError(InputError):
    """Some cases cannot be trained on. The message has one line for each.

    Parameters
    ----------
    case_errors
        Pairs of a case's name and its error.
    """

    def __init__(self, case_errors: Iterable[tuple[str, InputError]]) -> None:
        super().__init__("Nothing was trained. Correct these cases first:")
        self.case_errors = list(case_errors)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.case_errors,)

    def format_message(self, parameter_names: Mapping[Parameter, str]) -> str:
        lines = [
            f"{name}: {error.format_message(parameter_names)}" for name, error in self.case_errors
        ]
        return "\n  ".join([self.message, *dict.fromkeys(lines)])


@dataclass(frozen=True, kw_only=True)
class TrainingCase:
    """The files of one labelled scan, and how to interpret them.

    Attributes
    ----------
    metadata
        The known values of ``METADATA_COLUMNS``.
    series_pattern
        The table's ``series`` cell, which selected ``scan``.
    ignore_mask_path
        A mask of the unannotated voxels.
    roles
        The networks that the case was made for, or empty for all that it can supervise.
    weight
        The relative probability with which the case is sampled.
    split
        None until one is assigned, unless the table states it.
    is_complete
        Whether every voxel without a label is background.
    only_drawn_slices
        Whether a slice or frame without labels is unannotated. By default this is detected.
    allow_any_grid
        Whether the labels may have another grid than the scan.
    error
        Why the case cannot be used, if that is known before reading it.
    """

    name: str
    scan: ImageSource
    label_path: Path
    metadata: dict[str, str] = field(default_factory=dict)
    mode: Mode = Mode.AUTO
    series_pattern: str = ""
    levels: Levels = field(default_factory=Levels)
    landmarks_path: Path | None = None
    ignore_mask_path: Path | None = None
    roles: tuple[NetworkRole, ...] = ()
    weight: float = 1.0
    split: Split | None = None
    is_complete: bool = False
    only_drawn_slices: bool = False
    allow_any_grid: bool = False
    error: InputError | None = None

    def allows_any_role(self, roles: Collection[NetworkRole]) -> bool:
        """Return whether the case may be used for one of ``roles``. Empty ``roles`` mean all."""
        return not (roles and self.roles) or not set(roles).isdisjoint(self.roles)

    def list_files(self) -> list[Path]:
        """Return every file that the case is read from."""
        scan_paths = self.scan.find_dicom_files() or [Path(self.scan.path)]
        other_paths = (self.label_path, self.landmarks_path, self.ignore_mask_path)
        return scan_paths + [path for path in other_paths if path is not None]

    def format_fingerprint_text(self) -> str:
        """Return the text by which an unfinished run recognizes the case.

        Its hash is stored, so any change to the format discards users' checkpoints.
        """
        scan = ", ".join(f"{key}={value!r}" for key, value in self.scan.to_dict().items())
        values = {
            "labels": self.label_path,
            "about": self.metadata,
            "mode": str(self.mode),
            "series": self.series_pattern,
            "levels": self.levels,
            "landmarks": self.landmarks_path,
            "unlabelled": self.ignore_mask_path,
            "roles": tuple(map(str, self.roles)),
            "weight": self.weight,
            "side": str(self.split or ""),
            "complete": self.is_complete,
            "only_drawn_slices": self.only_drawn_slices,
            "any_grid": self.allow_any_grid,
            "problem": "",
        }
        fields = ", ".join(f"{key}={value!r}" for key, value in values.items())
        return f"Case(name={self.name!r}, scan=Source({scan}), {fields})"


def discover_training_cases(source: Path, output_directory: Path) -> list[TrainingCase]:
    """List the labelled cases of a table or a directory.

    Parameters
    ----------
    source
        A CSV table, or a directory. One that holds a ``cases.csv`` stands for that table.
    output_directory
        A directory that is not searched.

    Returns
    -------
    The cases. An invalid row, or labels without a scan, give a case with an ``error``.

    Raises
    ------
    InputError
        If ``source`` does not exist, cannot be read or holds no cases.
    """
    if not source.exists():
        raise InputError(f"There is no file or directory {source}. Check the path.")
    source = source.absolute()
    if (source / CASE_TABLE_FILE).is_file():
        source /= CASE_TABLE_FILE
    if source.is_dir():
        return _pair_directory_files(source, output_directory)

    cases = []
    for table_case in discover_table_cases(
        source, output_directory, required_columns=("scan", "labels")
    ):
        try:
            cases.append(_parse_table_case(table_case))
        except InputError as error:
            cases.append(_create_invalid_case(table_case.case.name, error))
    return cases


def _create_invalid_case(name: str, error: InputError) -> TrainingCase:
    return TrainingCase(name=name, scan=ImageSource(""), label_path=Path(), error=error)


def _parse_table_case(table_case: TableCase) -> TrainingCase:
    case, row = table_case
    if case.error_message:
        raise InputError(case.error_message)
    weight = row.get_number("weight")
    label_path = row.get_path("labels")
    if label_path is None:
        raise row.create_error("labels is empty. Provide a label file, or remove the row.")
    role_names = row.get_text("roles").split()
    for name in role_names:
        if name not in NetworkRole:
            raise row.create_error(
                f"roles has the unknown network {name!r}. Choose from: {', '.join(NetworkRole)}."
            )
    split_name = (row.get_value("split") or "").lower()
    if split_name and split_name not in Split:
        raise row.create_error(
            f"split is {split_name!r}. Write one of {', '.join(Split)}, or leave it empty."
        )
    if weight is not None and not 0 < weight < math.inf:
        raise row.create_error(f"weight is {weight:g}. Make it positive, or remove the row.")

    default_split = Split.TRAIN if role_names else None
    metadata = {column: row.get_value(column) or "" for column in METADATA_COLUMNS}
    metadata["group"] = row.get_text("group")  # "none" is a valid name for a group
    return TrainingCase(
        name=case.name,
        scan=case.scan,
        label_path=label_path,
        metadata=metadata,
        mode=case.settings.mode,
        series_pattern=row.get_text("series"),
        levels=row.get_levels(),
        landmarks_path=row.get_path("landmarks"),
        ignore_mask_path=row.get_path("unlabelled"),
        roles=tuple(map(NetworkRole, role_names)),
        weight=weight or 1.0,
        split=Split(split_name) if split_name else default_split,
        is_complete=bool(role_names),
        allow_any_grid=bool(role_names),
    )


def _pair_directory_files(root: Path, output_directory: Path) -> list[TrainingCase]:
    """Pair scans with labels by their paths, ignoring parts such as ``_seg`` or ``labels/``."""
    images, skipped = discover_images(root, output_directory)
    paths = [image.path for image in images] + [entry.path for entry in skipped]
    label_paths = sorted(path for path in paths if _is_label_file(root, path))
    images = [image for image in images if image.path not in label_paths]
    if not (images and label_paths):
        raise InputError(
            f"{root} holds no scans with labels. Put p1_seg.nii.gz or p1.seg.nrrd beside "
            "p1.nii.gz, or provide a table with scan and labels columns."
        )

    scan_inputs = [_create_input_case(root, image.path, image.source) for image in images]
    label_inputs = [_create_input_case(root, path, None) for path in label_paths]
    matches = match_cases(scan_inputs, label_inputs)
    cases = []
    for image, scan_input in zip(images, scan_inputs, strict=True):
        match = matches.get(scan_input.name)
        if match is None or match.label_path is None:
            continue
        default_subject = strip_label_suffix(_get_name_components(root, image.path)[0])
        cases.append(
            TrainingCase(
                name=scan_input.name,
                scan=image.source,
                label_path=match.label_path,
                metadata={"subject": image.metadata.get("subject") or default_subject},
            )
        )
    paired_paths = {case.label_path for case in cases}
    error = InputError("No single scan matches these labels. Rename them, or provide a table.")
    return cases + [
        _create_invalid_case(path.relative_to(root).as_posix(), error)
        for path in label_paths
        if path not in paired_paths
    ]


def _create_input_case(root: Path, path: Path, scan: ImageSource | None) -> InputCase:
    *directory_names, file_name = _get_name_components(root, path)
    name = "_".join(filter(None, (*directory_names, strip_label_suffix(file_name)))) or root.name
    alias = "_".join(directory_names) or root.name
    return InputCase(name=name, label_path=path, aliases=(alias,), scan=scan)


def _is_label_file(root: Path, path: Path) -> bool:
    if not is_image_file(path):
        return False
    if strip_label_suffix(path.name) != get_image_stem(path):
        return True
    return any(map(_LABEL_DIRECTORY_PATTERN.fullmatch, path.relative_to(root).parts[:-1]))


def _get_name_components(root: Path, path: Path) -> list[str]:
    """Return the parts of ``path`` below ``root``, without directories such as ``images``."""
    *directory_names, file_name = path.relative_to(root).parts or (root.name,)
    components = [
        name
        for name in directory_names
        if not (
            _IMAGE_DIRECTORY_PATTERN.fullmatch(name) or _LABEL_DIRECTORY_PATTERN.fullmatch(name)
        )
    ]
    return [*components, file_name]
