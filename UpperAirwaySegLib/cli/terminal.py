"""Progress bars and text output."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

_BAR_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}"


@contextmanager
def show_progress(*, log_steps: bool = False) -> Iterator[Callable[[float, str], None]]:
    """Yield a ``ProgressCallback`` that draws a bar on standard error, if that is a terminal.

    Parameters
    ----------
    log_steps
        If it is not a terminal, write a line for each step instead of nothing.
    """
    if not sys.stderr.isatty():

        def log_step(fraction: float, text: str) -> None:
            if log_steps and fraction:
                sys.stderr.write(f"{fraction:4.0%} {_make_printable(text)}\n")

        yield log_step
        return

    from tqdm import tqdm

    with tqdm(total=1.0, bar_format=_BAR_FORMAT, leave=False, miniters=0) as bar:

        def update_bar(fraction: float, text: str) -> None:
            bar.set_description_str(_make_printable(text), refresh=False)
            if not bar.n and fraction:
                # The first step loads the networks, or skips finished cases, so it must not
                # enter the estimate of the remaining time.
                bar.n = bar.last_print_n = bar.initial = fraction
            if not bar.update(min(fraction, 1.0) - bar.n):
                bar.refresh()

        yield update_bar


def print_lines(lines: Iterable[str]) -> None:
    """Write ``lines`` to standard output."""
    sys.stdout.write("".join(f"{_make_printable(line)}\n" for line in lines))


def _make_printable(line: str) -> str:
    """Replace control characters, which a file name may contain, with spaces."""
    return "".join(character if character.isprintable() else " " for character in line)
