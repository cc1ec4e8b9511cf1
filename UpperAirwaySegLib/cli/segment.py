"""``upper-airway-seg segment``"""

from argparse import Namespace

from ..startup import preload_torch
from .arguments import Subparsers, get_levels
from .single_scan import add_scan_arguments, open_pipeline, print_result, save_result
from .terminal import show_progress


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser("segment", help="segment and measure a scan")
    add_scan_arguments(parser)
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Segment the scan in ``args``, and return the exit status."""
    levels = get_levels(args)
    preload_torch()
    pipeline = open_pipeline(args)
    with show_progress() as progress:
        result = pipeline.measure(pipeline.predict(levels, progress))
        save_result(result, args)
    print_result(result, args.output)
    return 0
