"""``upper-airway-seg batch``"""

from argparse import Namespace
from pathlib import Path

from .arguments import (
    FLAG_NAMES,
    Subparsers,
    add_label_map_argument,
    add_output_argument,
    add_pipeline_arguments,
    get_levels,
)
from .terminal import print_lines, show_progress

MAX_PRINTED_SKIPPED_PATHS = 20


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser(
        "batch",
        help="segment and measure a cohort",
        description="Repeat the command to resume it. In --title, {case} is each case's name.",
    )
    parser.add_argument(
        "cases", type=Path, metavar="CASES", help="a directory tree, a ZIP of DICOM, or a CSV table"
    )
    add_output_argument(parser)
    add_pipeline_arguments(parser)
    for image_type in ("fat", "water"):
        parser.add_argument(
            f"--{image_type}",
            metavar="PATTERN",
            help=f"selects each visit's Dixon {image_type} series",
        )
    add_label_map_argument(parser)
    parser.add_argument(
        "--workers", type=int, metavar="N", help="worker processes (default: one for each core)"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Run the cohort in ``args``. Return 1 if a case failed, and otherwise 0."""
    from ..batch import run_batch
    from ..core.frame_sets import parse_named_ranges
    from ..datasets.privacy import PRIVATE_FILE

    with show_progress(log_steps=True) as progress:
        cohort = run_batch(
            args.cases,
            args.output,
            get_levels(args),
            series=args.series,
            fat=args.fat,
            water=args.water,
            mode=args.mode,
            device=args.device,
            model=args.model,
            fat_threshold=args.fat_threshold,
            planes=args.planes,
            frame_time_s=args.frame_time,
            ranges=parse_named_ranges(args.range),
            exclude=",".join(args.exclude),
            label_map=args.label_map,
            movie=args.movie,
            title=args.title,
            dicom=args.dicom,
            cfd=args.cfd,
            pdf=args.pdf,
            workers=args.workers,
            scheduler=args.scheduler,
            parameter_names=FLAG_NAMES,
            progress=progress,
        )
    printed_skipped = cohort.skipped[:MAX_PRINTED_SKIPPED_PATHS]
    lines = [f"Skipped {path}: {reason}" for path, reason in printed_skipped]
    if len(cohort.skipped) > MAX_PRINTED_SKIPPED_PATHS:
        lines.append("The other skipped paths are in skipped.csv.")
    lines += [f"Failed {name}: {message}" for name, message in cohort.failed.items()]
    lines += [
        f"Note on {entry.case.name}: {entry.state.note}"
        for entry in cohort.entries
        if entry.state.note and entry.mode
    ]
    lines += [
        cohort.summary(),
        f"Saved in {args.output}. Start with review.html, then cohort_summary.html and cohort.csv.",
        f"{PRIVATE_FILE} has each case's source and unmasked message. Do not share it.",
    ]
    print_lines(lines)
    return 1 if cohort.failed else 0
