"""``upper-airway-seg demo``"""

from argparse import Namespace
from pathlib import Path

from .arguments import Subparsers
from .single_scan import print_result

SCAN_FILE = "synthetic-scan.nii.gz"


def add_command(subparsers: Subparsers) -> None:
    """Add this command's parser to ``subparsers``."""
    parser = subparsers.add_parser("demo", help="segment a synthetic scan")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/demo"), metavar="OUT")
    parser.set_defaults(run_command=run_command)


def run_command(args: Namespace) -> int:
    """Write the synthetic scan and its result to ``args.output``, and return the exit status."""
    from ..datasets.synthetic import synthesize_scan
    from ..export.result_directory import check_output_directory, stage_result_files
    from ..io.writers import write_scan
    from ..pipeline.api import segment

    check_output_directory(args.output)
    scan = synthesize_scan()
    with stage_result_files(args.output, [SCAN_FILE]) as staging_directory:
        write_scan(scan, staging_directory / SCAN_FILE)
    result = segment(scan)
    result.save(args.output)
    print_result(result, args.output)
    return 0
