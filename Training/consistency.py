"""Compare the results for one anatomy: rescanned, in two contrasts, and in thicker slices."""

import argparse

from tools.arguments import (
    HELD_OUT_SPLITS,
    HELD_OUT_SPLITS_HELP,
    add_model_argument,
    add_scans_argument,
)
from tools.consistency_checks import print_consistency_results
from tools.sources import SourceSplit


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument("part", choices=HELD_OUT_SPLITS, help=HELD_OUT_SPLITS_HELP)
    add_model_argument(parser)
    arguments = parser.parse_args()
    print_consistency_results(arguments.scans, SourceSplit(arguments.part), arguments.model)


if __name__ == "__main__":
    main()
