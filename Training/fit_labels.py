"""Replace labels/ by fitting a model's predictions to the outlines of the training scans."""

import argparse
from pathlib import Path

from tools.arguments import add_model_argument
from tools.label_fitting import fit_training_labels


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, help="directory with each training MRI as NAME.nii.gz")
    add_model_argument(parser)
    arguments = parser.parse_args()
    fit_training_labels(arguments.scans, arguments.model)


if __name__ == "__main__":
    main()
