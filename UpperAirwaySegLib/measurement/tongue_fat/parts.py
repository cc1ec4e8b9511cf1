"""The division of the tongue into its front and its base."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.types import Array

DEFAULT_ANTERIOR_RAS = (0.0, 1.0, 0.0)
#: The base is this posterior fraction of the tongue's anteroposterior extent.
BASE_EXTENT_FRACTION = 1 / 3
#: The extent lies between these percentiles, so that stray voxels do not lengthen it.
EXTENT_PERCENTILES = (0.5, 99.5)


def compute_mean_fraction(fractions: Array) -> float | None:
    """Return the mean of the finite ``fractions`` (n,), limited to [0, 1], or None without any."""
    finite_fractions = fractions[np.isfinite(fractions)]
    return float(np.clip(finite_fractions.mean(), 0, 1)) if len(finite_fractions) else None


def compute_part_means(
    fractions: Array, points_ras: Array, anterior_ras: ArrayLike
) -> tuple[float | None, float | None]:
    """Average the tongue's fat ``fractions`` (n,), at ``points_ras`` (n, 3), in each part.

    Returns
    -------
    The means of the front and of the base along ``anterior_ras``, as ``compute_mean_fraction``.
    """
    positions = points_ras @ np.asarray(anterior_ras, float)
    start, stop = np.percentile(positions, EXTENT_PERCENTILES)
    # The margin keeps rounding from dividing a layer of voxels that lies exactly on the boundary.
    is_base = positions - start < (BASE_EXTENT_FRACTION - 1e-6) * (stop - start)
    return compute_mean_fraction(fractions[~is_base]), compute_mean_fraction(fractions[is_base])
