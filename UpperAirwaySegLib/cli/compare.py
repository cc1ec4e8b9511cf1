"""``upper-airway-seg compare``"""

from argparse import Namespace
from pathlib import Path

from .arguments import Subparsers, add_output_argument
from .terminal import print_lines


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser("compare", help="compare the results of two visits")
    parser.add_argument("before", type=Path, help="the result directory of the earlier visit")
    parser.add_argument("after", type=Path, help="the result directory of the later visit")
    add_output_argument(parser)
    parser.add_argument("--title", metavar="TEXT", help="the heading of the page")
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Compare the results in ``args``, and return the exit status."""
    from ..comparison.api import compare

    comparison = compare(args.before, args.after)
    comparison.save(args.output, title=args.title)
    print_lines([*comparison.summary().splitlines(), f"Saved in {args.output}"])
    return 0
