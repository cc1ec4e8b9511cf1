"""The box filters agree with SciPy's."""

import numpy as np
from hypothesis import given, strategies
from scipy import ndimage

from UpperAirwaySegLib.measurement.box_filters import (
    dilate_mask,
    erode_mask,
    sum_lattice_windows,
    sum_windows,
)


@given(strategies.integers(0, 1000))
def test_filters_match_scipy(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(0, 20, rng.integers(1, 12, 3))
    window_shape = 2 * rng.integers(0, 5, 3) + 1
    steps = rng.integers(1, 5, 3)
    lattice = tuple(map(slice, rng.integers(0, steps), values.shape, steps))

    sums = ndimage.convolve(values, np.ones(window_shape), mode="constant")
    assert np.array_equal(sum_windows(values, window_shape), sums)
    assert np.array_equal(sum_lattice_windows(values, window_shape, lattice), sums[lattice])
    is_zero = values == 0
    dilated = ndimage.maximum_filter(is_zero, window_shape)
    assert np.array_equal(dilate_mask(is_zero, window_shape), dilated)
    assert np.array_equal(erode_mask(~is_zero, window_shape), ~dilated)
