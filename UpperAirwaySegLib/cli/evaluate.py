"""``upper-airway-seg evaluate``"""

from argparse import Namespace
from pathlib import Path

from .arguments import (
    FLAG_NAMES,
    MODE_CHOICES,
    Subparsers,
    add_label_map_argument,
    add_output_argument,
)
from .terminal import print_lines, show_progress


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser(
        "evaluate",
        help="score labels against reference labels",
        description="FOUND, REFERENCE and --second are each a label file, a result directory, a "
        "directory of either, or a table of cases. Cases are matched by name.",
    )
    parser.add_argument("found", type=Path, metavar="FOUND", help="the predicted labels")
    parser.add_argument("reference", type=Path, metavar="REFERENCE", help="the reference labels")
    add_output_argument(parser)
    add_label_map_argument(parser)
    parser.add_argument(
        "--found-label-map",
        metavar="FILE|standard",
        help="for FOUND, if its values are neither the standard ones nor the reference's",
    )
    parser.add_argument("--second", type=Path, metavar="LABELS", help="a second reader's labels")
    parser.add_argument(
        "--scans", type=Path, metavar="PATH", help="the scans, for tongue fat, if no table has them"
    )
    parser.add_argument("--mode", choices=MODE_CHOICES, default="auto")
    parser.add_argument("--structures", type=_parse_names, metavar="A,B", help="score only these")
    parser.add_argument(
        "--airway-parts",
        type=_parse_names,
        metavar="A,B",
        help="the parts that the reference's undivided airway covers (default all five)",
    )
    parser.add_argument(
        "--whole-walls",
        action="store_true",
        help="the reference has one label for the retropalatal and retroglossal walls",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=2.0,
        metavar="MM",
        help="for surface Dice (default %(default)g)",
    )
    parser.add_argument("--fat-threshold", type=float, metavar="FRACTION", help="as for segment")
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Score the labels in ``args``. Return 1 if a case failed, and otherwise 0."""
    from ..evaluation import evaluate

    with show_progress(log_steps=True) as progress:
        evaluation = evaluate(
            args.found,
            args.reference,
            args.output,
            label_map=args.label_map,
            found_label_map=args.found_label_map,
            second=args.second,
            scans=args.scans,
            structures=args.structures,
            airway_parts=args.airway_parts,
            whole_walls=args.whole_walls,
            mode=args.mode,
            tolerance_mm=args.tolerance,
            fat_threshold=args.fat_threshold,
            progress=progress,
            parameter_names=FLAG_NAMES,
        )
    print_lines(evaluation.get_summary_lines())
    print_lines([f"Saved in {args.output}. Start with evaluation.html."])
    return 1 if evaluation.failed else 0


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
