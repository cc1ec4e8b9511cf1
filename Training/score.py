"""Score the static models, and the second reader, against the model-labelled outlines."""

import argparse

from tools.arguments import (
    HELD_OUT_SPLITS,
    HELD_OUT_SPLITS_HELP,
    add_model_argument,
    add_scans_argument,
)
from tools.sources import SourceSplit
from tools.static_scoring import print_static_scores


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument(
        "part",
        choices=(*HELD_OUT_SPLITS, "fine"),
        help=f"{HELD_OUT_SPLITS_HELP}; fine: the 1 mm training scans",
    )
    add_model_argument(parser)
    arguments = parser.parse_args()
    split = SourceSplit.TRAIN if arguments.part == "fine" else SourceSplit(arguments.part)
    print_static_scores(arguments.scans, split, arguments.model)


if __name__ == "__main__":
    main()
