"""Error messages for Slicer's Python console, whose keywords differ from the Python API's."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import InputError, Parameter

#: The console's keyword for each option that it names differently.
CONSOLE_KEYWORDS = {
    Parameter.FAT_THRESHOLD: "fatThreshold",
    Parameter.FRAME_TIME: "frameTimeS",
    Parameter.LABEL_MAP: "labelMap",
}


@contextmanager
def useConsoleKeywords() -> Iterator[None]:
    """Make the remedy of an ``InputError`` that leaves the block name the console's keyword."""
    try:
        yield
    except InputError as error:
        if error.parameter in CONSOLE_KEYWORDS:
            error.remedy = error.remedy.replace("{parameter}", CONSOLE_KEYWORDS[error.parameter])
        raise
