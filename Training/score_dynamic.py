"""Score the dynamic models on outlined real cines, or on series simulated from held-out scans."""

import argparse
from pathlib import Path

from tools.arguments import (
    HELD_OUT_SPLITS,
    HELD_OUT_SPLITS_HELP,
    add_model_argument,
    add_scans_argument,
)
from tools.dynamic_scoring import print_real_cine_scores
from tools.simulation_scoring import DYNAMIC_MODES, print_simulation_scores
from tools.sources import SourceSplit
from UpperAirwaySegLib.core.enums import Mode


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument(
        "part",
        choices=(*HELD_OUT_SPLITS, "real"),
        help=f"{HELD_OUT_SPLITS_HELP}; real: the test set's cines, without simulation",
    )
    mode_names = [mode.value for mode in DYNAMIC_MODES]
    parser.add_argument(
        "--modes", nargs="+", choices=mode_names, default=mode_names, help="the modes to simulate"
    )
    add_model_argument(parser)
    parser.add_argument("--baseline", type=Path, help="directory of models to score beside those")
    arguments = parser.parse_args()
    models = {"Model": arguments.model}
    if arguments.baseline:
        models["Baseline"] = arguments.baseline
    if arguments.part == "real":
        print_real_cine_scores(arguments.scans, models)
    else:
        split, modes = SourceSplit(arguments.part), [Mode(name) for name in arguments.modes]
        print_simulation_scores(arguments.scans, split, modes, models)


if __name__ == "__main__":
    main()
