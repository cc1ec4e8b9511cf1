"""Reopening a result directory, which holds no scan."""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import numpy as np
from PIL import Image, ImageOps

from ..core.enums import Mode
from ..core.head_pose import HeadPose
from ..core.image import Scan, Series
from ..core.mode_detection import CINE_NORMAL_AXIS
from ..core.options import ExportOptions
from ..core.segmentation import FrameMasks
from ..core.types import Array
from ..errors import InputError, MissingImageError, Parameter, ResultError
from ..export.label_files import stack_frame_labels
from ..export.result_directory import (
    LABELS_FILE,
    MEASUREMENTS_FILE,
    MIDLINE_FILE,
    RESULT_FILES,
    SEGMENTATION_FILE,
    SURFACES_DIRECTORY,
    replace_result_files,
)
from ..export.verification import find_verified_structures
from ..io.labels import STANDARD_LABEL_MAP, read_labels, read_series_labels
from ..io.ownership import OutputDirectory
from ..io.readers import ImageInput, load_image, read_image
from ..measurement.common_schema import MeasurementProvenance
from ..measurement.dynamic_schema import DynamicMeasurements
from ..measurement.migration import migrate_measurements
from ..measurement.schema import Measurements, StaticMeasurements
from ..measurement.tables import get_rows
from ..visualization.midline import MidlineImage
from ..visualization.thumbnails import render_dynamic_thumbnail
from .results import DEFAULT_THUMBNAIL_PIXELS, Result, SeriesResult


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class _StoredFiles:
    """The content of a result's ``files`` by name, which saving writes again without the image.

    The DICOM files are not among them, because they identify the patient.
    """

    files: Mapping[str, bytes]

    if not TYPE_CHECKING:  # otherwise a type checker would accept any attribute

        def __getattr__(self, name: str) -> NoReturn:
            if name in ("scan", "series"):
                raise _make_missing_image_error("this operation")
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def _write_stored_files(
        self, output_directory: Path, options: ExportOptions, measurements: Measurements
    ) -> None:
        def write_files(staging_directory: Path) -> None:
            for name, content in self.files.items():
                (staging_directory / name).parent.mkdir(exist_ok=True)
                (staging_directory / name).write_bytes(content)

        if options != ExportOptions():
            raise _make_missing_image_error("saving with a title, movie, cfd or pdf")
        # Rewriting a result of an earlier format in place would remove its DICOM export.
        if _read_files(output_directory, self.files) != self.files:
            replace_result_files(output_directory, write_files, measurements)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SavedResult(_StoredFiles, Result):
    """A static result from ``load_result``. Reading its ``scan`` raises ``InputError``."""

    scan: Scan = field(init=False)

    def thumbnail(self, size: int = DEFAULT_THUMBNAIL_PIXELS) -> Image.Image:
        midline = self.get_midline_image() or MidlineImage.render(None, self.segmentation)
        if midline is None:
            return Image.new("RGB", (size, size))
        return ImageOps.pad(midline.image, (size, size))

    def get_midline_image(self) -> MidlineImage | None:
        return MidlineImage.read(io.BytesIO(self.files.get(MIDLINE_FILE, b"")))

    def _write_files(self, output_directory: Path, options: ExportOptions) -> None:
        self._write_stored_files(output_directory, options, self.measurements)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SavedSeriesResult(_StoredFiles, SeriesResult):
    """A dynamic result from ``load_result``. Reading its ``series`` raises ``InputError``.

    Attributes
    ----------
    blank_series
        Frames of zeros, with the geometry of the series that was segmented.
    """

    series: Series = field(init=False)
    blank_series: Series

    @property
    def labels(self) -> Array:
        return stack_frame_labels(self.masks, self.blank_series)

    def thumbnail(self, size: int = DEFAULT_THUMBNAIL_PIXELS) -> Image.Image:
        return render_dynamic_thumbnail(self.blank_series, self.masks, self.mode, size)

    def _write_files(self, output_directory: Path, options: ExportOptions) -> None:
        self._write_stored_files(output_directory, options, self.measurements)


def load_result(directory: str | Path, scan: ImageInput | None = None) -> Result | SeriesResult:
    """Reopen a saved result of any format. No network runs, and nothing is measured again.

    Parameters
    ----------
    directory
        The directory that holds ``measurements.json``, or the path of that file.
    scan
        The image that was segmented, as for ``segment``. Only ``save_dicom``, ``save_movie`` and
        the options of ``save`` need it. Without it, ``save`` writes the stored files again.

    Returns
    -------
    A ``Result`` for a static scan, or a ``SeriesResult`` for a series.

    Raises
    ------
    ResultError
        If the result is missing or damaged, or its labels were edited after they were measured.
    InputError
        If it has a newer format, or ``scan`` has another grid.
    """
    directory = Path(directory)
    if directory.name == MEASUREMENTS_FILE and directory.is_file():
        directory = directory.parent
    measurements = _read_measurements(directory)
    if measurements["mode"] == "static":
        return _load_static_result(directory, measurements, scan)
    return _load_dynamic_result(directory, measurements, scan)


def _read_measurements(directory: Path) -> Measurements:
    path = directory / MEASUREMENTS_FILE
    if not path.is_file():
        raise ResultError(
            f"{directory} is not a result directory: it holds no {MEASUREMENTS_FILE}. "
            "Give the output of segment or measure, or the directory of one case of a batch."
        )
    try:
        data = json.loads(path.read_bytes(), parse_constant=_reject_constant)
        measurements = migrate_measurements(data)
        _check_measurements(measurements)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ResultError(
            f"{path} is damaged, or is not UpperAirwaySeg's ({type(error).__name__}: {error}). "
            "Restore the file, or segment the scan again."
        ) from error
    return measurements


def _check_measurements(measurements: Measurements) -> None:
    """Raise a built-in exception unless ``measurements`` has the keys and types that are read."""
    Mode(measurements["mode"])
    if missing_keys := MeasurementProvenance.__required_keys__ - measurements["provenance"].keys():
        raise KeyError(*missing_keys)
    if measurements["mode"] == "static" and "profile" not in measurements:
        raise KeyError("profile")
    for row in get_rows(measurements):
        if not isinstance(row.value, float | int | None):
            raise TypeError(f"{row.key} is {row.value!r}")


def _reject_constant(text: str) -> NoReturn:
    raise ValueError(f"{text} is not a number")


def _read_files(directory: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (directory / name).read_bytes() for name in names if (directory / name).is_file()}


def _load_static_result(
    directory: Path, measurements: StaticMeasurements, scan: ImageInput | None
) -> Result:
    label_path, segmentation_path = directory / LABELS_FILE, directory / SEGMENTATION_FILE
    _check_files_exist(directory, LABELS_FILE, SEGMENTATION_FILE)
    stored = read_labels(segmentation_path, STANDARD_LABEL_MAP, allow_empty=True)
    if OutputDirectory(directory).find_unowned_files([LABELS_FILE, SEGMENTATION_FILE]):
        verified_names = find_verified_structures(label_path, segmentation_path, measurements)
        if not verified_names and (stored.masks or measurements["airway"]["volume_ml"]):
            raise _make_edited_labels_error(directory)
    head_pose = HeadPose.from_dict(measurements["head_pose"])
    segmentation = replace(stored, head_pose=head_pose)
    if scan is None:
        stems = [structure.file_stem for structure, _ in segmentation.get_custom_segments()]
        surface_names = [f"{SURFACES_DIRECTORY}/{stem}.stl" for stem in stems]
        files = _read_files(directory, [*RESULT_FILES, *surface_names])
        return SavedResult(measurements=measurements, segmentation=segmentation, files=files)
    image = load_image(scan, "scan")
    if not isinstance(image, Scan) or not image.grid.matches(stored.grid):
        raise _make_other_image_error(directory)
    return Result(measurements=measurements, segmentation=segmentation, scan=image)


def _load_dynamic_result(
    directory: Path, measurements: DynamicMeasurements, scan: ImageInput | None
) -> SeriesResult:
    _check_files_exist(directory, LABELS_FILE)
    if LABELS_FILE in OutputDirectory(directory).find_edited_files():
        raise _make_edited_labels_error(directory)
    label_path = directory / LABELS_FILE
    label_series = _to_series(read_image(label_path, allow_time_spacing=True), measurements)
    if label_series is None:
        raise _make_edited_labels_error(directory)
    masks: FrameMasks = read_series_labels(
        label_path, label_series, STANDARD_LABEL_MAP, allow_empty=True
    )
    if scan is None:
        zeros = np.broadcast_to(np.uint8(0), (len(masks), *label_series.grid.shape))
        return SavedSeriesResult(
            measurements=measurements,
            masks=masks,
            blank_series=replace(label_series, frames=zeros),
            files=_read_files(directory, RESULT_FILES),
        )
    series = _to_series(load_image(scan, "scan", mode=measurements["mode"]), measurements)
    if series is None or not series.grid.matches(label_series.grid):
        raise _make_other_image_error(directory)
    return SeriesResult(measurements=measurements, masks=masks, series=series)


def _to_series(image: Scan | Series, measurements: DynamicMeasurements) -> Series | None:
    """Return ``image`` with the frames and times of ``measurements``; None if it has others."""
    frames = measurements["frames"]
    if isinstance(image, Scan):
        sizes, forms = image.grid.size_ijk, image.nifti_forms
        normal_axis = image.grid.ras_axes[CINE_NORMAL_AXIS.get(Mode(measurements["mode"]), 0)]
        time_axes = [axis for axis in (normal_axis, 2, 1, 0) if sizes[axis] == len(frames)]
        if time_axes:
            image = Series.from_stack(image.voxels, image.ijk_to_ras, time_axes[0])
        else:
            image = Series(image.voxels[None], image.ijk_to_ras, stack_grid=image.grid)
        image = replace(image, nifti_forms=forms)
    if len(image) != len(frames):
        return None
    times_s = np.array([frame["time_s"] for frame in frames], float)
    return replace(image, times_s=None if np.isnan(times_s).any() else times_s)


def _check_files_exist(directory: Path, *names: str) -> None:
    for name in names:
        if not (directory / name).is_file():
            raise ResultError(f"The result {directory} lacks {name}. Copy the whole directory.")


def _make_missing_image_error(operation: str) -> MissingImageError:
    return MissingImageError(
        f"A result directory holds no scan, which {operation} needs.",
        parameter=Parameter.SCAN,
        remedy="Set {parameter} in load_result to the image that was segmented.",
    )


def _make_edited_labels_error(directory: Path) -> ResultError:
    return ResultError(
        f"The labels in {directory} were changed after they were measured, so its numbers do not "
        "describe them. Run measure on the scan and those labels, and use its output."
    )


def _make_other_image_error(directory: Path) -> InputError:
    return InputError(
        f"The image does not have the grid of the labels in {directory}.",
        parameter=Parameter.SCAN,
        remedy="Set {parameter} to the image that was segmented.",
    )
