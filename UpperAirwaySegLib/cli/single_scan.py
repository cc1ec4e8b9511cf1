"""The steps that ``segment`` and ``measure`` share: reading the inputs and saving the result."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .arguments import add_output_argument, add_pipeline_arguments

if TYPE_CHECKING:
    from ..pipeline.factory import AnyPipeline
    from ..pipeline.results import Result, SeriesResult


def add_scan_arguments(parser: ArgumentParser) -> None:
    """Add the scan, the output and the options for one scan to ``parser``."""
    parser.add_argument(
        "scan",
        type=Path,
        help="a NIfTI, NRRD, MetaImage or MGH file, or DICOM: a directory, file or ZIP",
    )
    add_output_argument(parser)
    add_pipeline_arguments(parser)
    for image_type in ("fat", "water"):
        parser.add_argument(
            f"--{image_type}",
            type=Path,
            metavar="IMAGE",
            help=f"the Dixon {image_type} image, on any grid",
        )


def open_pipeline(args: Namespace, label_path: Path | None = None) -> "AnyPipeline":
    """Read the images in ``args``, and return their pipeline.

    Everything that saving would reject is checked here, before the slow steps.

    Parameters
    ----------
    label_path
        The label file that will be measured, if any.

    Raises
    ------
    InputError
        If an input, an option or the output directory is invalid.
    """
    from ..core.enums import Mode
    from ..core.frame_sets import parse_named_ranges
    from ..core.options import ExportOptions, InferenceOptions, MeasurementOptions
    from ..export.result_directory import check_output_directory, get_optional_files
    from ..io.dixon import read_dixon_image
    from ..io.readers import read_scan
    from ..pipeline.factory import create_pipeline
    from ..pipeline.results import check_dicom_mode

    measurement_options = MeasurementOptions.create(
        planes=args.planes,
        fat_threshold=args.fat_threshold,
        frame_time_s=args.frame_time,
        ranges=parse_named_ranges(args.range),
        exclude=",".join(args.exclude),
    )
    input_paths = [path for path in (args.scan, label_path, args.fat, args.water) if path]
    export_options = ExportOptions.create(movie=args.movie, cfd=args.cfd, pdf=args.pdf)
    check_output_directory(args.output, input_paths, get_optional_files(export_options))
    pipeline = create_pipeline(
        read_scan(args.scan, series=args.series, mode=args.mode),
        Mode(args.mode),
        inference_options=InferenceOptions.create(args.device, args.model),
        measurement_options=measurement_options,
        fat=read_dixon_image(args.fat, "fat", args.scan) if args.fat else None,
        water=read_dixon_image(args.water, "water", args.scan) if args.water else None,
        has_labels=label_path is not None,
    )
    export_options.check_mode(pipeline.mode)
    if args.dicom:
        from ..export.dicom import check_dicom_export

        check_dicom_mode(pipeline.mode)
        check_dicom_export(args.output, args.scan, args.series, pipeline.grid, pdf=args.pdf)
    return pipeline


def save_result(result: "Result | SeriesResult", args: Namespace) -> None:
    """Write the files of ``result`` that ``args`` asks for.

    Raises
    ------
    FlowDomainError
        If the airway has no flow domain, once all other files are written.
    """
    from ..export.flow_domain import FlowDomainError

    flow_error = None
    try:
        result.save(args.output, title=args.title, movie=args.movie, cfd=args.cfd, pdf=args.pdf)
    except FlowDomainError as error:
        flow_error = error
    if args.dicom:
        result.save_dicom(args.output, args.scan, args.series, pdf=args.pdf, title=args.title)
    if flow_error:
        raise flow_error


def print_result(result: "Result | SeriesResult", output_directory: Path) -> None:
    """Print the summary of ``result``, and that it was saved in ``output_directory``."""
    sys.stdout.write(f"{result.summary()}\nSaved in {output_directory}\n")
