"""Draw planes of a scan under a millimetre grid, for outlining it or checking its outlines.

Positions are RAS millimetres. A plane's horizontal and vertical coordinates are (A, S) if it is
sagittal, (R, S) if coronal and (R, A) if axial.
"""

import argparse
from pathlib import Path

from tools.drawing import draw_scan, parse_plane


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scan", type=Path)
    parser.add_argument(
        "planes", type=parse_plane, nargs="*", help="such as axial=-40; default: an overview"
    )
    parser.add_argument("-o", "--output", required=True, help="prefix of the images' paths")
    parser.add_argument("--centre", type=float, nargs=3, metavar=("R", "A", "S"))
    parser.add_argument("--size", type=float, help="width of the view in millimetres")
    parser.add_argument("--sheet", action="store_true", help="draw all planes in one image")
    parser.add_argument("--outlines", type=Path, help="draw this file's planes and outlines")
    arguments = parser.parse_intermixed_args()
    paths = draw_scan(
        arguments.scan,
        arguments.output,
        planes=arguments.planes,
        outline_path=arguments.outlines,
        center_ras=arguments.centre,
        view_mm=arguments.size,
        as_sheet=arguments.sheet,
    )
    print(*paths, sep="\n")


if __name__ == "__main__":
    main()
