"""``upper-airway-seg train``"""

import logging
from argparse import Namespace
from pathlib import Path

from .arguments import (
    MODE_CHOICES,
    Subparsers,
    add_device_argument,
    add_label_map_argument,
    add_output_argument,
)
from .terminal import print_lines


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser(
        "train",
        help="train or fine-tune the networks on labelled cases",
        description="Repeat the command to resume it.",
    )
    parser.add_argument("cases", type=Path, metavar="CASES", help="a directory or a CSV table")
    add_output_argument(parser, "MODEL")
    parser.add_argument(
        "--from",
        dest="start_from",
        metavar="MODEL|shipped",
        help="the initial weights (default: shipped for fine-tune, random for other recipes)",
    )
    parser.add_argument(
        "--recipe",
        choices=("default", "fine-tune", "xie", "bommineni"),
        default="fine-tune",
        help="fine-tune if omitted; 'default' is the shipped networks' full schedule, from scratch",
    )
    parser.add_argument("--minutes", type=float, help="shorten the schedule to fit this time")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="ROLE",
        help="networks such as tissues or sagittal_lumen (default: all that the cases supervise)",
    )
    parser.add_argument("--seed", type=int, default=0)
    add_label_map_argument(parser)
    add_device_argument(parser)

    group = parser.add_argument_group("labels")
    group.add_argument("--mode", choices=MODE_CHOICES, default="auto")
    group.add_argument("--complete", action="store_true", help="unlabelled voxels are background")
    group.add_argument(
        "--drawn-slices", action="store_true", help="slices without labels are unannotated"
    )
    group.add_argument(
        "--any-grid", action="store_true", help="accept labels on another grid than the scan's"
    )

    group = parser.add_argument_group("validation")
    group.add_argument(
        "--validation",
        type=float,
        default=0.2,
        metavar="FRACTION",
        help="of the subjects, held out for validation (default %(default)g; 0 for none)",
    )
    group.add_argument(
        "--folds", type=int, metavar="K", help="cross-validate, and evaluate the pooled results"
    )
    group.add_argument(
        "--leave-out", choices=("study",), help="the same, leaving out one study at a time"
    )

    group = parser.add_argument_group("recipe overrides")
    group.add_argument("--steps", type=int, help="optimizer steps for each network")
    group.add_argument("--batch", type=int, help="patches or slices in each step")
    group.add_argument("--rate", type=float, help="the learning rate")
    group.add_argument(
        "--stated", action="store_true", help="the paper's learning rate, length and L1 penalty"
    )
    group.add_argument(
        "--loss", choices=("fp-fn", "dice", "cross-entropy"), help="for xie (default fp-fn)"
    )
    group.add_argument(
        "--whole-slices", action="store_true", help="xie without its region of interest"
    )
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Train on the cases in ``args``. Return 1 for a worse model or a failed test case, else 0."""
    from ..training.recipes import Method
    from ..training.trainer import WorseModelError, train

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    method = Method(
        name=args.recipe,
        steps=args.steps,
        rate=args.rate,
        loss=args.loss,
        whole_slices=args.whole_slices,
        stated=args.stated,
        batch=args.batch,
    )
    try:
        evaluation = train(
            args.cases,
            args.output,
            method=method,
            roles=args.only,
            label_map=args.label_map,
            start_from=args.start_from,
            minutes=args.minutes,
            validation_fraction=args.validation,
            folds=args.folds,
            leave_out_studies=args.leave_out is not None,
            complete=args.complete,
            only_drawn_slices=args.drawn_slices,
            any_grid=args.any_grid,
            mode=args.mode,
            seed=args.seed,
            device=args.device,
        )
    except WorseModelError as error:
        print_lines([str(error)])
        return 1
    if evaluation is None:
        print_lines([f"Saved in {args.output}. Pass it to segment as --model."])
        return 0
    page_path = args.output / "evaluation" / "evaluation.html"
    print_lines([*evaluation.get_summary_lines(), f"Open {page_path}."])
    return 1 if evaluation.failed else 0
