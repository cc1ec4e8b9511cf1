"""Score the static models on perturbed held-out scans, and test their confidence and flags."""

import argparse

from tools.arguments import (
    HELD_OUT_SPLITS,
    HELD_OUT_SPLITS_HELP,
    add_model_argument,
    add_scans_argument,
)
from tools.sources import SourceSplit
from tools.stress_testing import print_stress_results


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument("part", choices=HELD_OUT_SPLITS, help=HELD_OUT_SPLITS_HELP)
    add_model_argument(parser)
    arguments = parser.parse_args()
    print_stress_results(arguments.scans, SourceSplit(arguments.part), arguments.model)


if __name__ == "__main__":
    main()
