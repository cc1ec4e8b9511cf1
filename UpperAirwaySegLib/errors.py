"""The exceptions raised for invalid input.

A message states the cause and the remedy. A remedy that tells the user to set an option refers to
it through a ``Parameter``, so that each interface can print its own name for that option.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Self


class Parameter(StrEnum):
    """The options that a remedy can refer to. Each value is the keyword in the Python API."""

    AIRWAY_PARTS = "airway_parts"
    ANY_GRID = "any_grid"
    DEVICE = "device"
    EXCLUDE = "exclude"
    FAT = "fat"
    FAT_THRESHOLD = "fat_threshold"
    FOLDS = "folds"
    FRAME_TIME = "frame_time_s"
    LABEL_MAP = "label_map"
    METHOD = "method"
    MINUTES = "minutes"
    MODE = "mode"
    MODEL = "model"
    MOVIE = "movie"
    PLANES = "planes"
    RANGES = "ranges"
    ROLES = "roles"
    SCAN = "scan"
    SCANS = "scans"
    SCHEDULER = "scheduler"
    SEED = "seed"
    SERIES = "series"
    START_FROM = "start_from"
    STRUCTURES = "structures"
    VALIDATION_FRACTION = "validation_fraction"
    WATER = "water"
    WHOLE_WALLS = "whole_walls"
    WORKERS = "workers"


class InputError(ValueError):
    """An input was rejected, and nothing was written.

    Parameters
    ----------
    message
        The cause, naming the offending value. It also holds the remedy, unless that refers to an
        option.
    parameter
        The option that ``remedy`` refers to.
    remedy
        A sentence in which ``{parameter}`` stands for the interface's name of ``parameter``.

    Examples
    --------
    >>> error = InputError("No frames.", parameter=Parameter.MODE, remedy="Set {parameter}.")
    >>> str(error)
    'No frames. Set mode.'
    >>> error.format_message({Parameter.MODE: "--mode"})
    'No frames. Set --mode.'
    """

    def __init__(
        self, message: str, *, parameter: Parameter | None = None, remedy: str = ""
    ) -> None:
        super().__init__(message)
        self.message = message
        self.parameter = parameter
        self.remedy = remedy

    @classmethod
    def from_error(cls, error: "InputError", prefix: str = "") -> Self:
        """Convert ``error`` to this class, keeping its parameter and prepending ``prefix``."""
        return cls(prefix + error.message, parameter=error.parameter, remedy=error.remedy)

    def format_message(self, parameter_names: Mapping[Parameter, str]) -> str:
        """Return the cause and the remedy, with the option named as in ``parameter_names``.

        An option that is not in ``parameter_names`` keeps its Python keyword.
        """
        remedy = self.remedy
        if self.parameter is not None:
            name = parameter_names.get(self.parameter, self.parameter.value)
            remedy = remedy.replace("{parameter}", name)
        return f"{self.message} {remedy}".rstrip()

    def __str__(self) -> str:
        return self.format_message({})


class ScanError(InputError):
    """The scan cannot be read, or is not an MRI of the upper airway."""


class AmbiguousModeError(ScanError):
    """A 3D image looks like the stacked frames of a cine, and no mode was given."""


class LabelsError(InputError):
    """The labels cannot be read, or their values have no known meaning."""


class LevelsError(InputError):
    """A level is not a valid plane, or the levels are out of order."""


class ModelError(InputError):
    """A model directory is missing, corrupt or of a newer format."""


class ResultError(InputError):
    """A result directory is missing, incomplete or damaged, or its labels were edited."""


class MissingImageError(InputError, AttributeError):
    """A reopened result has no ``scan`` or ``series``. ``hasattr`` returns False for both."""


class OutputConflictError(InputError):
    """Writing the output would replace an input, or a file that UpperAirwaySeg did not write."""


OUT_OF_MEMORY_MESSAGE = "Out of memory. Close other programs, or crop the scan."


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether ``error`` is a failed allocation, which torch raises as ``RuntimeError``."""
    if isinstance(error, MemoryError):
        return True
    markers = ("DefaultCPUAllocator", "out of memory", "bad_alloc", "Failed to allocate memory")
    return isinstance(error, RuntimeError) and any(marker in str(error) for marker in markers)
