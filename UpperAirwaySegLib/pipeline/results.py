"""The objects that ``segment`` and ``measure`` return."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypedDict

from PIL import Image

from ..core.enums import Mode, MovieView, parse_choice
from ..core.image import Scan, Series
from ..core.options import ExportOptions
from ..core.segmentation import FrameMasks, Segmentation
from ..core.types import Array
from ..errors import InputError, Parameter
from ..export.label_files import stack_frame_labels
from ..export.result_directory import check_output_directory
from ..export.result_writers import write_dynamic_result, write_static_result
from ..io.atomic import write_atomically
from ..measurement.dynamic_schema import DynamicMeasurements
from ..measurement.quality import Quality
from ..measurement.rows import Row
from ..measurement.schema import StaticMeasurements
from ..measurement.tables import format_summary, get_rows
from ..report.notebook import render_notebook_view
from ..visualization.midline import MidlineImage
from ..visualization.thumbnails import render_dynamic_thumbnail, render_static_thumbnail

DEFAULT_THUMBNAIL_PIXELS = 240


class MeasureRecord(TypedDict):
    """A row of ``measurements.csv``, with its title and unit."""

    measure: str
    title: str
    value: float | None
    unit: str
    quality: str
    flags: str


@dataclass(frozen=True, kw_only=True, repr=False)
class BaseResult[MeasurementsType: (StaticMeasurements, DynamicMeasurements)](ABC):
    """The interface of static and dynamic results.

    Attributes
    ----------
    measurements
        The content of ``measurements.json``.
    label_path
        The label file that was measured, if any. Saving never replaces it.
    """

    measurements: MeasurementsType
    label_path: Path | None = None

    @property
    def mode(self) -> Mode:
        """The mode of the image that was measured."""
        return Mode(self.measurements["mode"])

    @property
    @abstractmethod
    def labels(self) -> Array:
        """The uint8 label image, shaped like the input image."""

    def get_rows(self) -> list[Row]:
        """Return the rows of ``measurements.csv``."""
        return get_rows(self.measurements)

    def to_records(self) -> list[MeasureRecord]:
        """Return the rows as dicts, as ``pandas.DataFrame`` takes them. Check each ``quality``."""
        return [
            MeasureRecord(
                measure=row.key,
                title=row.title,
                value=row.value,
                unit=row.unit,
                quality=row.quality.value,
                flags=row.flags_text,
            )
            for row in self.get_rows()
        ]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self._format_overview()}>"

    def _repr_html_(self) -> str:
        return render_notebook_view(
            f"Upper airway MRI: {self._format_overview()}",
            ("Measure", "Value", "Unit", "Quality"),
            [
                (row.title, row.qualified_text, row.unit, row.quality.replace("_", " "))
                for row in self.get_rows()
            ],
            dict.fromkeys(flag["message"] for flag in self.measurements["flags"]),
            self.thumbnail(),
        )

    def _format_overview(self) -> str:
        qualities = [row.quality for row in self.get_rows()]
        flag_count = len(self.measurements["flags"])
        return (
            f"{self.mode}, {qualities.count(Quality.VALID)} of {len(qualities)} measures valid, "
            f"{flag_count} {'flag' if flag_count == 1 else 'flags'}"
        )

    def summary(self) -> str:
        """Return the measurements and flags as plain text."""
        return format_summary(self.measurements)

    @abstractmethod
    def thumbnail(self, size: int = DEFAULT_THUMBNAIL_PIXELS) -> Image.Image:
        """Return a square image of ``size`` pixels that shows the outlines but not the face."""

    def save(
        self,
        folder: str | Path,
        *,
        title: str | None = None,
        movie: str | None = None,
        cfd: bool = False,
        pdf: bool = False,
    ) -> None:
        """Write all result files. Earlier ones are replaced only once the new ones are complete.

        Parameters
        ----------
        folder
            The output directory, which is created if needed.
        title
            The heading of ``report.html``, which otherwise identifies nobody.
        movie
            For a series, ``overlay`` or ``surface`` to write ``movie.gif`` too.
        cfd
            For a static scan, whether to write the wall, inlet and outlet of a flow simulation to
            ``cfd/``.
        pdf
            Whether to write ``report.pdf`` too.

        Raises
        ------
        InputError
            If ``movie`` or ``cfd`` does not fit the mode, or writing would replace other files.
        """
        options = ExportOptions.create(title=title, movie=movie, cfd=cfd, pdf=pdf)
        options.check_mode(self.mode)
        self.export(Path(folder), options)

    def export(self, output_directory: Path, options: ExportOptions) -> None:
        """Like ``save``, with typed options. An option of another mode is ignored."""
        check_output_directory(output_directory, [self.label_path] if self.label_path else [])
        self._write_files(output_directory, options)

    @abstractmethod
    def save_dicom(
        self,
        folder: str | Path,
        source: str | Path | Sequence[Path],
        series: str | int | None = None,
        *,
        pdf: bool = False,
        title: str | None = None,
    ) -> None:
        """Write ``segmentation.dcm`` and ``measurements.dcm``, which identify the patient.

        Parameters
        ----------
        folder
            The output directory.
        source, series
            The DICOM that was segmented, as for ``read_scan``, or a list of its files.
        pdf, title
            Whether to write the report as ``report.dcm``, an Encapsulated PDF, and its heading.

        Raises
        ------
        InputError
            If the result is dynamic, or ``source`` is not the scan that was segmented.
        """

    @abstractmethod
    def _write_files(self, output_directory: Path, options: ExportOptions) -> None: ...


@dataclass(frozen=True, kw_only=True, repr=False)
class Result(BaseResult[StaticMeasurements]):
    """The result for a static ``scan``, with its ``segmentation`` on the scan's grid."""

    scan: Scan
    segmentation: Segmentation

    @property
    def labels(self) -> Array:
        return self.segmentation.to_labels(include_custom=True)

    def thumbnail(self, size: int = DEFAULT_THUMBNAIL_PIXELS) -> Image.Image:
        return render_static_thumbnail(self.scan, self.segmentation, size)

    def get_midline_image(self) -> MidlineImage | None:
        """Return the image of ``midline.png``, or None if there is none."""
        return MidlineImage.render(self.scan, self.segmentation)

    def save_dicom(
        self,
        folder: str | Path,
        source: str | Path | Sequence[Path],
        series: str | int | None = None,
        *,
        pdf: bool = False,
        title: str | None = None,
    ) -> None:
        from ..export.dicom import write_dicom_result  # highdicom is slow to import

        write_dicom_result(
            Path(folder),
            Path(source) if isinstance(source, str) else source,
            None if series is None else str(series),
            self.scan,
            self.segmentation,
            self.measurements,
            ExportOptions(title=title, pdf=pdf),
        )

    def _write_files(self, output_directory: Path, options: ExportOptions) -> None:
        write_static_result(
            output_directory, self.scan, self.segmentation, self.measurements, options
        )


@dataclass(frozen=True, kw_only=True, repr=False)
class SeriesResult(BaseResult[DynamicMeasurements]):
    """The result for a ``series``, with each frame's airway in ``masks``."""

    series: Series
    masks: FrameMasks

    @property
    def labels(self) -> Array:
        return stack_frame_labels(self.masks, self.series)

    def thumbnail(self, size: int = DEFAULT_THUMBNAIL_PIXELS) -> Image.Image:
        return render_dynamic_thumbnail(self.series, self.masks, self.mode, size)

    def save_dicom(
        self,
        folder: str | Path,  # noqa: ARG002
        source: str | Path | Sequence[Path],  # noqa: ARG002
        series: str | int | None = None,  # noqa: ARG002
        *,
        pdf: bool = False,  # noqa: ARG002
        title: str | None = None,  # noqa: ARG002
    ) -> None:
        check_dicom_mode(self.mode)

    def save_movie(self, path: str | Path, view: str = "overlay") -> None:
        """Write an animated GIF.

        Parameters
        ----------
        path
            The output file, which must end in ``.gif``.
        view
            ``overlay`` for the labels over the images or, for 3D+time, ``surface``.

        Raises
        ------
        InputError
            If ``path`` has another suffix, or ``view`` does not fit the mode.
        """
        from ..visualization.animation import write_movie

        path, movie_view = Path(path), parse_choice(MovieView, view, Parameter.MOVIE)
        ExportOptions(movie=movie_view).check_mode(self.mode)
        if path.suffix.lower() != ".gif":
            raise InputError(f"A movie is an animated GIF, but {path.name} does not end in .gif.")
        with write_atomically(path) as staging_path:
            write_movie(staging_path, self.series, self.masks, self.measurements, movie_view)

    def _write_files(self, output_directory: Path, options: ExportOptions) -> None:
        replace(options, cfd=False).check_mode(self.mode)
        write_dynamic_result(output_directory, self.series, self.masks, self.measurements, options)


def check_dicom_mode(mode: Mode) -> None:
    """Raise ``InputError`` unless a result of ``mode`` can be exported as DICOM."""
    if mode != Mode.STATIC:
        raise InputError(
            f"DICOM export supports only static scans, but the mode is {mode}. "
            "Save the result without DICOM."
        )
