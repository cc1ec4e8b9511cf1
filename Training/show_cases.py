"""Draw the models' filled labels under the model-labelled outlines, in one row for each scan."""

import argparse
from pathlib import Path

from tools.arguments import add_model_argument
from tools.drawing import draw_comparison_sheet


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path, nargs="+", help="scans that have outlines")
    parser.add_argument("-o", "--output", type=Path, required=True, help="image file to write")
    add_model_argument(parser)
    arguments = parser.parse_args()
    draw_comparison_sheet(arguments.scans, arguments.output, arguments.model)


if __name__ == "__main__":
    main()
