"""Compare the static measurements of real pairs of scans, and of changed copies of one scan."""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tools.arguments import add_model_argument, add_scans_argument
from tools.consistency_checks import PAIRED_SCAN_NAMES
from tools.repeatability_tables import print_repeatability_tables, write_limits
from tools.repeatability_trials import measure_intact_scan, run_trials
from tools.sources import SourceSplit, read_sources
from UpperAirwaySegLib.comparison.repeatability import LIMITS_PATH

#: Held-out scans: eight at 2 mm, and two at about 1 mm.
SCAN_NAMES = (
    *(f"ixi{number}-t1" for number in (202, 254, 262, 327, 437, 482)),
    *("bisweb-t1", "xa30-t1-5", "slicer-mrhead-t1", "sct-errsm21-t1"),
)
RANDOM_TRIAL_COUNT = 20
RESCAN_NAMES = PAIRED_SCAN_NAMES[SourceSplit.TEST]
#: The subjects with a T1 and a T2 scan at 1 mm.
CONTRAST_SUBJECTS = tuple(f"sct-errsm{number}" for number in (11, 18, 20, 21, 30))


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    add_scans_argument(parser)
    parser.add_argument("cache", type=Path, help="directory of finished scans, for resuming")
    add_model_argument(parser)
    parser.add_argument("--workers", type=int, default=1, help="scans to process at a time")
    parser.add_argument(
        "--limits",
        type=Path,
        nargs="?",
        const=LIMITS_PATH,
        help="write the repeatability limits to this file, or replace those that compare uses",
    )
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    sources = {source.name: source for source in read_sources()}
    pair_names = [RESCAN_NAMES, *((f"{name}-t2", f"{name}-t1") for name in CONTRAST_SUBJECTS)]

    # A forked process cannot use CUDA.
    with ProcessPoolExecutor(arguments.workers, multiprocessing.get_context("spawn")) as executor:
        trial_futures = [
            executor.submit(
                run_trials,
                sources[name],
                arguments.scans,
                RANDOM_TRIAL_COUNT,
                arguments.model,
                arguments.cache / f"{name}.json",
            )
            for name in SCAN_NAMES
        ]
        intact_futures = {
            name: executor.submit(
                measure_intact_scan,
                sources[name],
                arguments.scans,
                arguments.model,
                arguments.cache / f"{name}.intact",
            )
            for names in pair_names
            for name in names
        }
    trials_by_scan = [future.result() for future in trial_futures]
    rescan, *contrast_pairs = (
        (intact_futures[first].result(), intact_futures[second].result())
        for first, second in pair_names
    )
    if arguments.limits:
        write_limits(arguments.limits, trials_by_scan, rescan)
    print_repeatability_tables(trials_by_scan, rescan, contrast_pairs)


if __name__ == "__main__":
    main()
