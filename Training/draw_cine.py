"""Draw frames of a mid-sagittal cine for outlining. Points are [A, S] in millimetres."""

import argparse
from pathlib import Path

from tools.drawing import draw_cine


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cine", type=Path)
    parser.add_argument("frames", type=int, nargs="*", help="indices from 0; default: the mean")
    parser.add_argument("-o", "--output", required=True, help="prefix of the images' paths")
    parser.add_argument("--centre", type=float, nargs=2, default=(0, 0), metavar=("A", "S"))
    parser.add_argument("--size", type=float, default=200, help="width of the view in millimetres")
    parser.add_argument("--sheet", action="store_true", help="draw all frames in one image")
    parser.add_argument(
        "--outlines",
        type=Path,
        help="draw this file's landmarks, airway (cyan), soft palate (green), epiglottis (orange) "
        "and unknown regions (white)",
    )
    arguments = parser.parse_intermixed_args()
    paths = draw_cine(
        arguments.cine,
        arguments.output,
        frame_indices=arguments.frames,
        outline_path=arguments.outlines,
        center_as=arguments.centre,
        view_mm=arguments.size,
        as_sheet=arguments.sheet,
    )
    print(*paths, sep="\n")


if __name__ == "__main__":
    main()
