"""``upper-airway-seg measure``"""

from argparse import Namespace
from pathlib import Path

from .arguments import Subparsers, add_label_map_argument, get_levels
from .single_scan import add_scan_arguments, open_pipeline, print_result, save_result


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser("measure", help="measure existing labels")
    add_scan_arguments(parser)
    parser.add_argument("labels", type=Path, help="a label image or a Slicer .seg.nrrd")
    add_label_map_argument(parser)
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Measure the labels in ``args``, and return the exit status."""
    levels = get_levels(args)
    pipeline = open_pipeline(args, args.labels)
    result = pipeline.measure(pipeline.load_labels(args.labels, levels, args.label_map))
    save_result(result, args)
    print_result(result, args.output)
    return 0
