"""The locator's output: every cell near the airway votes for the position of each landmark."""

from collections.abc import Sized
from typing import NamedTuple

from torch import Tensor

#: The length of one unit of the network's output, which keeps the outputs near one.
OUTPUT_UNIT_MM = 20.0
#: A three-component offset and an expected error.
OUTPUTS_PER_LANDMARK = 4


class Votes(NamedTuple):
    """The decoded output of a locator.

    Attributes
    ----------
    near_airway_logit
        Whether the cell is near the airway, so that its votes count. Shape (...).
    offsets_mm
        The vector from the cell to each landmark. Shape (..., landmark, 3).
    expected_error_mm
        The predicted error of each vector. Shape (..., landmark).
    """

    near_airway_logit: Tensor
    offsets_mm: Tensor
    expected_error_mm: Tensor


def count_locator_outputs(landmarks: Sized) -> int:
    """Return the number of output channels of a locator for ``landmarks``."""
    return 1 + OUTPUTS_PER_LANDMARK * len(landmarks)


def decode_votes(outputs: Tensor) -> Votes:
    """Split a locator's ``outputs`` (..., output) into votes in millimetres."""
    per_landmark = outputs[..., 1:].unflatten(-1, (-1, OUTPUTS_PER_LANDMARK))
    error_mm = 0.5 + OUTPUT_UNIT_MM / 2 * per_landmark[..., 3].clamp(max=3).exp()
    return Votes(outputs[..., 0], per_landmark[..., :3] * OUTPUT_UNIT_MM, error_mm)
