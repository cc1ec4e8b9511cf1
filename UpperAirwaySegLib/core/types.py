"""Type aliases."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
#: A rectangular block of voxels: one slice for each array axis (k, j, i).
type Box = tuple[slice, ...]
#: Receives the completed fraction of the work (0 to 1) and a description of the current step.
type ProgressCallback = Callable[[float, str], None]


def ignore_progress(_fraction: float, _text: str) -> None:
    """Do nothing. This is the default ``ProgressCallback``."""
