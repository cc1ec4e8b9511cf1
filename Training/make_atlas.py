"""Replace the demo's atlas by one made from a labelled 1 mm average of T1 heads."""

import argparse
from pathlib import Path

from tools.atlas import write_atlas


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("average", type=Path, help="the average image")
    parser.add_argument("labels", type=Path, help="its labels")
    arguments = parser.parse_args()
    write_atlas(arguments.average, arguments.labels)


if __name__ == "__main__":
    main()
