"""Building the cases of a directory tree or of a table."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from ..core.anatomy import LEVELS
from ..core.enums import Mode, parse_choice
from ..core.frame_sets import parse_named_ranges
from ..core.options import MeasurementOptions
from ..errors import InputError, Parameter, ScanError
from ..io.archives import ARCHIVE_SUFFIX
from ..io.formats import (
    SUPPORTED_FORMATS_TEXT,
    get_image_stem,
    identify_unsupported_format,
    is_image_file,
)
from .case import METADATA_COLUMNS, Case, CaseSettings, ImageSource
from .case_table import CaseRow, check_unique_columns, read_case_table
from .covariates import read_covariates
from .image_discovery import DicomFinder, DiscoveredImage, SkippedPath, discover_images, is_zip_file

MAX_LISTED_SERIES = 30

_SOURCE_COLUMNS = ("scan", "series", "labels", "fat", "water")
_SETTINGS_COLUMNS = ("mode", *LEVELS, "planes", "frame_time", "ranges", "exclude_frames")
_KNOWN_COLUMNS = ("case", "visit", *_SOURCE_COLUMNS, *_SETTINGS_COLUMNS, *METADATA_COLUMNS)
_NON_ANATOMICAL_BIDS_DIRECTORIES = ("dwi", "fmap", "func", "perf", "pet")


@dataclass(frozen=True, kw_only=True)
class SeriesPatterns:
    """The patterns that select each patient's scan, and the Dixon images of the same study.

    Each is a series number, part of a series description or of a BIDS name, or None.
    """

    series: str | None = None
    fat: str | None = None
    water: str | None = None

    @classmethod
    def create(
        cls,
        series: str | int | None = None,
        fat: str | int | None = None,
        water: str | int | None = None,
    ) -> "SeriesPatterns":
        """Build the patterns. Raise ``InputError`` if only one of ``fat`` and ``water`` is set."""

        def normalize_pattern(pattern: str | int | None) -> str | None:
            return None if pattern in (None, "") else str(pattern)

        fat, water = normalize_pattern(fat), normalize_pattern(water)
        if (fat is None) != (water is None):
            raise InputError(
                f"Dixon images need patterns for both fat and water, but only {fat or water!r} "
                "is set.",
                parameter=Parameter.FAT if fat is None else Parameter.WATER,
                remedy="Set {parameter} too.",
            )
        return cls(series=normalize_pattern(series), fat=fat, water=water)


class TableCase(NamedTuple):
    """A case, and the table row that defines it."""

    case: Case
    row: CaseRow


def discover_cases(
    source: Path,
    output_directory: Path,
    patterns: SeriesPatterns | None = None,
    settings: CaseSettings | None = None,
) -> tuple[list[Case], list[SkippedPath]]:
    """Find the cases of ``source``, which is a directory tree, a ZIP archive or a table.

    The parameters and the errors are those of ``discover_directory_cases`` and
    ``discover_table_cases``.

    Returns
    -------
    The cases, and what was skipped. For a table, that is a note on its private columns.
    """
    if source.is_dir() or is_zip_file(source):
        return discover_directory_cases(source, output_directory, patterns, settings)
    table_cases = discover_table_cases(source, output_directory, patterns, settings)
    covariates, private_headers = read_covariates([row for _, row in table_cases], _KNOWN_COLUMNS)
    cases = [
        replace(case, visit=row.get_value("visit") or "", covariates=case_covariates)
        for (case, row), case_covariates in zip(table_cases, covariates, strict=True)
    ]
    return cases, describe_private_columns(source, private_headers)


def describe_private_columns(table_path: Path, headers: Sequence[str]) -> list[SkippedPath]:
    """Return a note that the columns ``headers`` of ``table_path`` are not copied, if any."""
    reason = (
        f"These columns are not copied, because they may identify patients: {', '.join(headers)}. "
        "If only its header suggests that, rename a column to copy it."
    )
    return [SkippedPath(table_path, reason)] if headers else []


def discover_directory_cases(
    root: Path,
    output_directory: Path,
    patterns: SeriesPatterns | None = None,
    settings: CaseSettings | None = None,
) -> tuple[list[Case], list[SkippedPath]]:
    """Make a case of each selected image in a directory tree.

    Parameters
    ----------
    root
        The directory to search. Cases are named by their paths in it, and names may repeat.
    output_directory
        A directory that is not searched.
    patterns
        Without a series pattern, every MR image but a localiser is selected.
    settings
        The settings of all cases.

    Returns
    -------
    The cases, and what was skipped. A study in which no series matches the pattern gives a case
    with an ``error_message``, so that no patient is omitted silently.

    Raises
    ------
    InputError
        If no image is selected.
    """
    patterns, settings = patterns or SeriesPatterns(), settings or CaseSettings()
    images, skipped = discover_images(root, output_directory)
    pattern = patterns.series
    matches = [image for image in images if pattern and image.matches_pattern(pattern)]
    # A pattern that was written for DICOM descriptions must not deselect the image files.
    is_dicom_pattern = bool(matches) and all(image.is_dicom for image in matches)
    image_count_by_path = Counter(image.path for image in images)
    images_by_study = defaultdict(list)
    for image in images:
        if image.study_key:
            images_by_study[image.study_key].append(image)

    cases, matched_studies = [], set()
    for image in images:
        image_pattern = None if is_dicom_pattern and not image.is_dicom else pattern
        if reason := _get_skip_reason(image, replace(patterns, series=image_pattern)):
            subject = f"Series {image.source.series_title}" if image.is_dicom else "It"
            skipped.append(SkippedPath(image.path, f"{subject} {reason}."))
            continue
        matched_studies.add(image.study_key)
        name = _derive_case_name(root, image.path, is_bids=image.is_bids)
        if image_count_by_path[image.path] > 1:
            name += f"_series{image.series_number}"
        if image.source.subseries:
            name += f"_{image.source.subseries.replace(',', '_')}"
        case = Case(
            identity=f"{image.path.relative_to(root).as_posix()} {image.series_key}",
            name=name,
            scan=image.source,
            settings=settings,
            metadata=image.metadata,
            visit=image.metadata.get("study", ""),
        )
        cases.append(_add_dixon_sources(case, images_by_study.get(image.study_key, []), patterns))

    if not cases and pattern and images:
        raise InputError(
            f"No series in {root} matches {pattern!r}. It holds: {_format_series_list(images)}.",
            parameter=Parameter.SERIES,
            remedy="Set {parameter} to a series number or to part of a description.",
        )
    if not cases:
        raise InputError(f"{root} holds no scans. Provide MR images in {SUPPORTED_FORMATS_TEXT}.")
    for study_key, study_images in images_by_study.items():
        if pattern and study_key not in matched_studies:
            case = _create_unmatched_case(root, study_images, pattern, settings)
            is_anatomical = Path(case.scan.path).name == "anat"
            if study_images[0].is_dicom or (is_anatomical and not is_dicom_pattern):
                cases.append(case)
    return cases, skipped


def _get_skip_reason(image: DiscoveredImage, patterns: SeriesPatterns) -> str | None:
    """Return why ``image`` is not a case, as the predicate of a sentence, or None if it is one."""
    pattern = patterns.series
    if image.study_key and _matches_dixon_pattern(image, patterns):
        return None if pattern and image.matches_pattern(pattern) else "is a fat or water image"
    # A pattern cannot exclude a file without series information, nor DICOM too corrupt to index.
    if pattern and image.names and (image.series_key or not image.is_dicom):
        return None if image.matches_pattern(pattern) else f"does not match {pattern!r}"
    if image.is_localizer:
        return "is a localiser"
    if image.is_bids and image.path.parent.name in _NON_ANATOMICAL_BIDS_DIRECTORIES:
        return "is BIDS data other than anat"
    return None


def _create_unmatched_case(
    root: Path, study_images: list[DiscoveredImage], pattern: str, settings: CaseSettings
) -> Case:
    """Return the failed case that stands for a study in which no series matches ``pattern``."""
    directories = [image.path if image.is_dicom else image.path.parent for image in study_images]
    directory = Path(os.path.commonpath(directories))
    first_image = study_images[0]
    bids_name = "_".join(filter(None, first_image.metadata.values()))
    return Case(
        identity=f"{directory.relative_to(root).as_posix()} {first_image.series_key}",
        name=bids_name or _derive_case_name(root, directory),
        scan=ImageSource(str(directory)),
        settings=settings,
        metadata=first_image.metadata,
        visit=first_image.metadata.get("study", ""),
        error_message=_describe_missing_match(study_images, pattern),
    )


def discover_table_cases(
    table_path: Path,
    output_directory: Path,
    patterns: SeriesPatterns | None = None,
    settings: CaseSettings | None = None,
    *,
    required_columns: Sequence[str] = ("scan",),
) -> list[TableCase]:
    """Make a case of each row of a table.

    Parameters
    ----------
    table_path
        The CSV file. The paths of the cases are absolute even if this one is not.
    output_directory
        A directory that is not searched for DICOM.
    patterns, settings
        The defaults, which a row's cells override.
    required_columns
        The columns that the header must have.

    Returns
    -------
    Each case with its row. An invalid row, such as one without a ``scan``, gives a case with an
    ``error_message``. Names may repeat.

    Raises
    ------
    InputError
        If the table as a whole cannot be read.
    """
    patterns, settings = patterns or SeriesPatterns(), settings or CaseSettings()
    rows = read_case_table(table_path, required_columns)
    check_unique_columns(table_path, rows[0].layout.columns, _KNOWN_COLUMNS)
    scan_paths = [path for row in rows if (path := _get_absolute_path(row, "scan"))]
    # Paths on different drives have no common directory.
    directories = [path.parent for path in scan_paths if path.anchor == scan_paths[0].anchor]
    root = Path(os.path.commonpath(directories or [table_path.parent]))
    dicom_finder = DicomFinder(output_directory)

    table_cases = []
    for row in rows:
        scan_path, explicit_name = _get_absolute_path(row, "scan"), row.get_text("case")
        default_name = _derive_case_name(root, scan_path) if scan_path else f"row{row.row_number}"
        case = Case(
            identity=explicit_name or " ".join(map(row.get_text, ("scan", "series", "labels"))),
            name=explicit_name or default_name,
            scan=ImageSource(str(scan_path or "")),
            settings=settings,
            metadata={column: row.get_text(column) for column in METADATA_COLUMNS},
            is_named=bool(explicit_name),
        )
        try:
            case = _add_row_sources(case, row, patterns, dicom_finder)
            case = replace(case, settings=_override_settings(settings, row))
        except InputError as error:
            case = replace(
                case,
                error_message=str(error),
                labels=_get_listed_source(row, "labels"),
                fat=case.fat or _get_listed_source(row, "fat"),
                water=case.water or _get_listed_source(row, "water"),
            )
        table_cases.append(TableCase(case, row))
    return table_cases


def _get_listed_source(row: CaseRow, column: str) -> ImageSource | None:
    path = _get_absolute_path(row, column)
    return None if path is None else ImageSource(str(path))


def _get_absolute_path(row: CaseRow, column: str) -> Path | None:
    path = row.get_path(column)
    return None if path is None else Path(os.path.normpath(path.absolute()))


def _add_row_sources(
    case: Case, row: CaseRow, patterns: SeriesPatterns, dicom_finder: DicomFinder
) -> Case:
    def resolve_cell(column: str, pattern: str | None) -> tuple[ImageSource, list[DiscoveredImage]]:
        """Return the image that a cell refers to, and the series of its study."""
        path = _get_absolute_path(row, column)
        if path is None:
            raise row.create_error(f"{column} is empty. Provide the path of an image.")
        if not os.path.exists(path):  # noqa: PTH110  (Path.exists raises for some invalid names)
            raise row.create_error(f"there is no file or directory {path}. Check the path.")
        if is_image_file(path) or column == "labels":
            return ImageSource(str(path)), []
        try:
            images = dicom_finder.find_images(path)
        except OSError as error:
            raise row.create_error(f"{path} cannot be opened: {error.strerror}.") from error
        if not images:
            description = identify_unsupported_format(path)
            cause = f"is {description}" if description else "holds no MR DICOM"
            raise row.create_error(
                f"{path} {cause}. Provide an MR image in {SUPPORTED_FORMATS_TEXT}."
            )
        selected = _select_image(images, pattern, dixon_type=None if column == "scan" else column)
        return selected.source, [image for image in images if image.study_key == selected.study_key]

    # A spreadsheet may have converted the series number 5 to 5.0.
    row_pattern = re.sub(r"^(\d+)[.,]0+$", r"\1", row.get_value("series") or "")
    scan, study_images = resolve_cell("scan", row_pattern or patterns.series)
    case = replace(case, scan=scan)
    if row.get_value("labels"):
        labels, _ = resolve_cell("labels", None)
        case = replace(case, labels=labels)
    if not (row.get_value("fat") or row.get_value("water")):
        return _add_dixon_sources(case, study_images, patterns)
    fat, _ = resolve_cell("fat", patterns.fat)
    water, _ = resolve_cell("water", patterns.water)
    return replace(case, fat=fat, water=water)


def _override_settings(defaults: CaseSettings, row: CaseRow) -> CaseSettings:
    """Return ``defaults`` with the values of the cells of ``row`` that are not empty."""
    levels = row.get_levels(defaults.levels)
    options = defaults.measurement_options
    frame_time_s = row.get_number("frame_time", "s")
    ranges = parse_named_ranges((row.get_value("ranges") or "").split(";"))
    return replace(
        defaults,
        levels=levels,
        mode=parse_choice(Mode, row.get_mode_name() or defaults.mode, Parameter.MODE),
        measurement_options=MeasurementOptions.create(
            fat_threshold=options.fat_threshold,
            planes=(row.get_value("planes") or options.planes).lower(),
            frame_time_s=options.frame_time_s if frame_time_s is None else frame_time_s,
            ranges=ranges or options.ranges,
            exclude=row.get_value("exclude_frames") or options.exclude,
        ),
    )


def _derive_case_name(root: Path, path: Path, *, is_bids: bool = False) -> str:
    """Join the components of ``path`` below ``root``, except those that a BIDS name repeats."""
    parts = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    if is_bids:
        parts = tuple(part for part in parts if not re.match("sub-|ses-|anat$", part))
    parts = (*parts, get_image_stem(path))
    return "_".join(part.removesuffix(ARCHIVE_SUFFIX) for part in parts) or "scan"


def _add_dixon_sources(
    case: Case, study_images: list[DiscoveredImage], patterns: SeriesPatterns
) -> Case:
    """Select the study's fat and water images. It is not an error if it has neither."""
    fat_pattern, water_pattern = patterns.fat, patterns.water
    if not (fat_pattern and water_pattern):
        return case
    if not any(_matches_dixon_pattern(image, patterns) for image in study_images):
        return case
    try:
        fat = _select_image(study_images, fat_pattern, dixon_type="fat")
        water = _select_image(study_images, water_pattern, dixon_type="water")
    except ScanError as error:
        return replace(case, error_message=str(error))
    return replace(case, fat=fat.source, water=water.source)


def _matches_dixon_pattern(image: DiscoveredImage, patterns: SeriesPatterns) -> bool:
    return any(map(image.matches_pattern, filter(None, (patterns.fat, patterns.water))))


def _select_image(
    images: list[DiscoveredImage], pattern: str | None, dixon_type: str | None
) -> DiscoveredImage:
    """Return the one image that matches ``pattern``, or raise ``ScanError``.

    Among several matches, localisers are dropped, and images of ``dixon_type`` are preferred.
    """
    from ..io.dicom.subseries import check_dixon_type  # pydicom is slow to import

    matches = [image for image in images if pattern is None or image.matches_pattern(pattern)]
    matches = [image for image in matches if not image.is_localizer] or matches
    matches = [image for image in matches if dixon_type in image.subseries_tokens] or matches
    if not matches:
        raise ScanError(_describe_missing_match(images, pattern))
    if len(matches) > 1:
        raise ScanError(
            f"{len(matches)} series match, but exactly one is needed. Select one in a table of "
            f"cases, from: {_format_series_list(matches)}."
        )
    if dixon_type is not None:
        check_dixon_type(matches[0].subseries_tokens, dixon_type)
    return matches[0]


def _describe_missing_match(images: list[DiscoveredImage], pattern: str | None) -> str:
    return (
        f"No series matches {pattern!r}. Select one in a table of cases, "
        f"from: {_format_series_list(images)}."
    )


def _format_series_list(images: list[DiscoveredImage]) -> str:
    all_titles = (image.source.series_title or get_image_stem(image.path) for image in images)
    titles = list(dict.fromkeys(all_titles))
    if len(titles) > MAX_LISTED_SERIES:
        titles = [*titles[:MAX_LISTED_SERIES], "and more"]
    return "; ".join(titles)
