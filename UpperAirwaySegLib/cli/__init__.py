"""The ``upper-airway-seg`` command.

Each command's module has ``add_command`` and ``run_command``. They import the rest of the library
only when the command runs, so that ``--help`` is instant.
"""

import argparse
import io
import sys
from collections.abc import Sequence

from ..errors import OUT_OF_MEMORY_MESSAGE, InputError, is_out_of_memory
from ..startup import run_short_lived
from ..version import VERSION
from . import batch, compare, demo, evaluate, measure, segment, train
from .arguments import FLAG_NAMES

PROGRAM_NAME = "upper-airway-seg"
EXIT_FAILURE = 1
EXIT_INPUT_REJECTED = 2


def run() -> int:
    """Run ``main`` as the entry point of a process, and return its exit status."""
    if sys.argv[1:2] == ["train"]:  # training needs all of torch, and runs for hours
        return main()
    return run_short_lived(main)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in ``arguments``, or in ``sys.argv``.

    Returns
    -------
    The exit status: 0 on success, 2 if an input was rejected, and 1 for any other failure.
    """
    args = build_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the console's encoding may not cover a path
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(args.run_command(args))
    except InputError as error:
        _print_error(error.format_message(FLAG_NAMES))
        return EXIT_INPUT_REJECTED
    except OSError as error:
        _print_error(str(error))
    except KeyboardInterrupt:
        sys.stderr.write("\n")
        _print_error("cancelled")
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        _print_error(OUT_OF_MEMORY_MESSAGE)
    return EXIT_FAILURE


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands."""
    parser = argparse.ArgumentParser(
        prog=PROGRAM_NAME,
        description="Segment and measure the upper airway and its tissues in MRI. For research.",
    )
    parser.add_argument("--version", action="version", version=f"{PROGRAM_NAME} {VERSION}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (segment, measure, compare, batch, train, evaluate, demo):
        command.add_command(subparsers)
    return parser


def _print_error(message: str) -> None:
    sys.stderr.write(f"{PROGRAM_NAME}: {message}\n")
