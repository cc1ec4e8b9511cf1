"""The command-line arguments that several scripts share."""

from argparse import ArgumentParser
from pathlib import Path

from .sources import SourceSplit

HELD_OUT_SPLITS = (SourceSplit.VALIDATION.value, SourceSplit.TEST.value)
HELD_OUT_SPLITS_HELP = "choose: the validation set; report: the test set"


def add_scans_argument(parser: ArgumentParser) -> None:
    """Add the positional ``scans``, the directory of the public scans, to ``parser``."""
    parser.add_argument("scans", type=Path, help="directory with the files that sources.csv lists")


def add_model_argument(parser: ArgumentParser) -> None:
    """Add ``--model`` to ``parser``."""
    parser.add_argument("--model", type=Path, help="directory of models; default: the shipped ones")
