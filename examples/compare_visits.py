"""A two-visit study in Python: segment, save, reopen, tabulate and compare.

    python examples/compare_visits.py OUTPUT_DIRECTORY [BEFORE_SCAN AFTER_SCAN]

Without scans, it uses the synthetic head, and a copy that is 20% wider and pitched by 8 degrees.
It needs pandas. In a notebook, a result or a comparison on a cell's last line displays as a table.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation

from UpperAirwaySegLib import Scan, compare, load_result, segment
from UpperAirwaySegLib.datasets.synthetic import synthesize_scan

VISITS = ("before", "after")


def synthesize_visits(scan: Scan) -> list[Scan]:
    """Return ``scan``, and a copy that stands for a later visit."""
    affine = np.diag([1.2, 1.0, 1.0, 1.0])
    affine[:3, :3] = Rotation.from_euler("x", 8, degrees=True).as_matrix() @ affine[:3, :3]
    return [scan, Scan(scan.voxels, affine @ scan.ijk_to_ras)]


def segment_visits(scans: list[Scan] | list[Path], output_directory: Path) -> None:
    """Segment the two ``scans``, and save each result under ``output_directory``."""
    for visit, scan in zip(VISITS, scans, strict=True):
        segment(scan).save(output_directory / visit)


def analyze_visits(output_directory: Path) -> pd.DataFrame:
    """Compare the results under ``output_directory``, and return the changes over their limits."""
    # Reopening a result runs no network, and needs no scan.
    before, after = (load_result(output_directory / visit) for visit in VISITS)
    print(before, after, sep="\n")

    # A row a measure. Use only the valid ones.
    measures = pd.DataFrame(before.to_records())
    volumes = measures.query("quality == 'valid' and unit == 'mL'")
    print(volumes[["measure", "value", "unit"]].to_string(index=False))

    comparison = compare(before, after)
    comparison.save(output_directory / "change")  # changes.csv and comparison.html
    print(comparison.finding, *comparison.notes, sep="\n")

    changes = pd.DataFrame(comparison.to_records()).set_index("measure")
    columns = ["before", "after", "percent_change", "repeatability_limit_percent"]
    return changes.query("exceeds_limit == True")[columns]


def main(arguments: list[str] | None = None) -> None:
    """Run the study with the command-line ``arguments``."""
    parser = argparse.ArgumentParser(description="Compare two visits of one person.")
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("scans", type=Path, nargs="*", help="the earlier and the later scan")
    args = parser.parse_args(arguments)
    if len(args.scans) not in (0, len(VISITS)):
        parser.error(f"give two scans or none, not {len(args.scans)}")
    segment_visits(args.scans or synthesize_visits(synthesize_scan()), args.output_directory)
    print(analyze_visits(args.output_directory).to_string())


if __name__ == "__main__":
    main()
