"""Train the runs of docs/demonstrations.md and print their tables. Rerun it to resume."""

import argparse
import logging
from pathlib import Path

from tools.arguments import add_scans_argument
from tools.demonstration import RUN_NAMES, print_demonstration_tables, run_demonstrations


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument("-o", "--output", type=Path, default=Path("work/demonstrations"))
    parser.add_argument("--minutes", type=float, default=17, help="training time of each model")
    parser.add_argument("--tuning-minutes", type=float, default=10, help="fine-tuning time")
    parser.add_argument("--heads", type=int, default=28, help="number of IXI scans to use")
    parser.add_argument(
        "--only",
        nargs="*",
        choices=RUN_NAMES,
        default=RUN_NAMES,
        help="the runs to train; without a name, only print the tables",
    )
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    run_demonstrations(
        arguments.only,
        arguments.scans,
        arguments.output,
        ixi_count=arguments.heads,
        minutes=arguments.minutes,
        fine_tuning_minutes=arguments.tuning_minutes,
    )
    print_demonstration_tables(arguments.output)


if __name__ == "__main__":
    main()
