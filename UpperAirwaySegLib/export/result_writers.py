"""Writing the files of a static or a dynamic result into its directory."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..core.image import Scan, Series
from ..core.options import ExportOptions
from ..core.segmentation import FrameMasks, Segmentation
from ..io.writers import write_csv
from ..measurement.dynamic_schema import DynamicMeasurements
from ..measurement.schema import StaticMeasurements
from ..visualization.mesh import Surface, write_surface
from ..visualization.midline import MidlineImage
from ..visualization.pharynx_mesh import extract_pharynx_bodies
from .flow_domain import FlowDomainError, build_flow_domain
from .label_files import write_segmentation_nifti, write_segmentation_nrrd, write_series_label_nifti
from .result_directory import (
    CFD_DIRECTORY,
    CFD_FILES,
    FRAMES_FILE,
    LABELS_FILE,
    MIDLINE_FILE,
    MOVIE_FILE,
    PDF_FILE,
    PHARYNX_FILE,
    REPORT_FILE,
    SEGMENTATION_FILE,
    SURFACES_DIRECTORY,
    get_frame_table,
    replace_result_files,
)


def write_static_result(
    directory: Path,
    scan: Scan,
    segmentation: Segmentation,
    measurements: StaticMeasurements,
    options: ExportOptions,
) -> None:
    """Write a static scan's labels, surfaces, report and tables, as ``replace_result_files``.

    Raises
    ------
    FlowDomainError
        If ``options.cfd`` is set and the airway is closed. All other files are written.
    """
    flow_errors: list[FlowDomainError] = []

    def write_report(staging_directory: Path) -> None:
        from ..report.static import write_static_report  # Slicer does not bundle jinja2

        path = staging_directory / REPORT_FILE
        write_static_report(path, scan, segmentation, measurements, options.title)
        if options.pdf:
            _write_pdf(staging_directory)

    def write_label_files(staging_directory: Path) -> None:
        write_segmentation_nifti(staging_directory / LABELS_FILE, segmentation, scan.nifti_forms)
        write_segmentation_nrrd(staging_directory / SEGMENTATION_FILE, segmentation)
        if midline := MidlineImage.render(scan, segmentation):
            midline.write(staging_directory / MIDLINE_FILE)

    def write_surfaces(staging_directory: Path) -> None:
        for structure, mask in segmentation.get_segments():
            if mask:
                path = staging_directory / SURFACES_DIRECTORY / f"{structure.file_stem}.stl"
                write_surface(path, mask, segmentation.grid)
        if bodies := extract_pharynx_bodies(segmentation):
            pharynx = Surface.concatenate([body.surface for body in bodies])
            pharynx.write_stl(staging_directory / PHARYNX_FILE)
        if options.cfd:
            try:
                flow_domain = build_flow_domain(bodies, segmentation, measurements)
            except FlowDomainError as error:
                flow_errors.append(error)
                return
            (staging_directory / CFD_DIRECTORY).mkdir()
            for name, surface in zip(CFD_FILES, flow_domain, strict=True):
                surface.write_stl(staging_directory / name)

    def write_files(staging_directory: Path) -> None:
        (staging_directory / SURFACES_DIRECTORY).mkdir()
        with ThreadPoolExecutor(2) as executor:  # zlib, SciPy and VTK release the GIL
            futures = [
                executor.submit(write, staging_directory)
                for write in (write_report, write_label_files)
            ]
            write_surfaces(staging_directory)
            for future in futures:
                future.result()

    replace_result_files(directory, write_files, measurements)
    if flow_errors:
        raise flow_errors[0]


def write_dynamic_result(
    directory: Path,
    series: Series,
    masks: FrameMasks,
    measurements: DynamicMeasurements,
    options: ExportOptions,
) -> None:
    """Write a series' labels, report, tables and any movie, as ``replace_result_files``."""
    from ..report.dynamic import write_dynamic_report  # Slicer does not bundle jinja2
    from ..visualization.animation import write_movie

    def write_files(staging_directory: Path) -> None:
        if options.movie is not None:
            write_movie(staging_directory / MOVIE_FILE, series, masks, measurements, options.movie)
        write_csv(staging_directory / FRAMES_FILE, get_frame_table(measurements))
        write_series_label_nifti(staging_directory / LABELS_FILE, masks, series)
        write_dynamic_report(
            staging_directory / REPORT_FILE, series, masks, measurements, options.title
        )
        if options.pdf:
            _write_pdf(staging_directory)

    replace_result_files(directory, write_files, measurements)


def _write_pdf(staging_directory: Path) -> None:
    """Convert the report in ``staging_directory`` to a PDF beside it."""
    from ..report.pdf import convert_to_pdf  # Slicer does not bundle typst

    page = (staging_directory / REPORT_FILE).read_text(encoding="utf-8")
    (staging_directory / PDF_FILE).write_bytes(convert_to_pdf(page))
