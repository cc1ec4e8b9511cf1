"""Train the corrector of fit_labels.py and print its effect on Dice. No file is written."""

import argparse
from pathlib import Path

from tools.arguments import add_model_argument
from tools.label_correction import print_corrector_scores


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="directory with each training MRI as NAME.nii.gz")
    add_model_argument(parser)
    arguments = parser.parse_args()
    print_corrector_scores(arguments.scans, arguments.model)


if __name__ == "__main__":
    main()
