"""Writing ``segmentation.dcm``, ``measurements.dcm`` and ``report.dcm``."""

from pathlib import Path

from ...core.geometry import Grid
from ...core.image import Scan
from ...core.options import ExportOptions
from ...core.segmentation import Segmentation
from ...errors import LabelsError
from ...io.dicom.reader import DicomLocation
from ...measurement.schema import StaticMeasurements
from ..result_directory import (
    DICOM_FILES,
    DICOM_PDF_FILE,
    check_replaceable_files,
    make_dicom_preamble,
    stage_result_files,
)
from .encapsulated_pdf import build_encapsulated_pdf
from .seg import build_segmentation_dataset
from .source_series import read_source_series
from .sr import build_measurement_report

#: Replaces the source's character set, which may lack the letters of a custom structure's title.
UTF8_CHARACTER_SET = "ISO_IR 192"


def check_dicom_export(
    output_directory: Path,
    source: DicomLocation,
    pattern: str | None,
    grid: Grid,
    *,
    pdf: bool = False,
) -> None:
    """Reject an export that ``write_dicom_result`` would reject, before the scan is segmented.

    Parameters
    ----------
    output_directory, source, pattern
        As in ``write_dicom_result``.
    grid
        The grid of the scan. Its intensities are not compared.
    pdf
        Whether the report will be written too.

    Raises
    ------
    InputError
        If the files cannot be written, or cannot reference ``source``.
    """
    check_replaceable_files(output_directory, _get_file_names(pdf=pdf))
    read_source_series(source, pattern, grid)


def write_dicom_result(
    output_directory: Path,
    source: DicomLocation,
    pattern: str | None,
    scan: Scan,
    segmentation: Segmentation,
    measurements: StaticMeasurements,
    options: ExportOptions,
) -> None:
    """Write a DICOM Segmentation and a structured report, which identify the patient.

    Parameters
    ----------
    output_directory
        Created if needed. Earlier files are replaced only once all new ones are complete.
    source
        The DICOM of ``scan``: a path as in ``read_dicom``, or a list of exactly the files to read.
    pattern
        Selects a series or sub-series in ``source``, as in ``read_dicom``.
    scan, segmentation, measurements
        The result.
    options
        With ``pdf``, the report is written too, under ``title``, as an Encapsulated PDF.

    Raises
    ------
    InputError
        If ``source`` is not ``scan``, is incomplete or lacks UIDs; if ``segmentation`` is empty;
        or if another program's file would be replaced.
    """
    file_names = _get_file_names(pdf=options.pdf)
    check_replaceable_files(output_directory, file_names)
    source_series = read_source_series(source, pattern, segmentation.grid, scan.voxels)
    if segmentation.is_empty:
        raise LabelsError("A DICOM segmentation cannot be empty. Label at least one structure.")
    seg = build_segmentation_dataset(segmentation, source_series, measurements["provenance"])
    datasets = [seg, build_measurement_report(measurements, seg, source_series)]
    if options.pdf:
        from ...report.pdf import convert_to_pdf  # Slicer does not bundle typst or jinja2
        from ...report.static import render_static_report

        pdf = convert_to_pdf(render_static_report(scan, segmentation, measurements, options.title))
        datasets.append(build_encapsulated_pdf(pdf, seg, has_title=bool(options.title)))
    preamble = make_dicom_preamble(measurements)
    # An earlier Encapsulated PDF references the replaced Segmentation, so it is always obsolete.
    with stage_result_files(output_directory, _get_file_names(pdf=True)) as staging_directory:
        for file_name, dataset in zip(file_names, datasets, strict=True):
            source_series.copy_patient_and_study(dataset)
            if not all(title.isascii() for title in segmentation.custom_masks):
                dataset.SpecificCharacterSet = UTF8_CHARACTER_SET
            dataset.preamble = preamble
            dataset.save_as(staging_directory / file_name)


def _get_file_names(*, pdf: bool) -> tuple[str, ...]:
    return (*DICOM_FILES, DICOM_PDF_FILE) if pdf else DICOM_FILES
