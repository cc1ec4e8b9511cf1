"""Statistics across cases. One that is undefined, for too few cases or no variance, is None.

All tests are two-sided. ``scipy.stats`` is slow to import, so each test imports it when it runs.
"""

from collections.abc import Sequence

import numpy as np

from ..core.types import Array
from .schema import Agreement

#: Bommineni's limits lie this many standard deviations from a mean, instead of 1.96.
LIMIT_SD_COUNT = 2.0
#: Bommineni's acceptable difference, as a fraction of the upper limit of the reference's values.
ACCEPTABLE_FRACTION = 0.05
#: A standard deviation up to this is the rounding error of equal values.
MAX_ROUNDING_SD = 1e-9
MIN_CORRELATION_SAMPLE_SIZE = 3

type Sample = Sequence[float] | Array


def compute_agreement(predicted: Sample, reference: Sample) -> Agreement:
    """Return the agreement of the paired, non-empty samples ``predicted`` and ``reference``."""
    predicted, reference = np.asarray(predicted, float), np.asarray(reference, float)
    differences = predicted - reference
    bias, difference_sd = float(differences.mean()), compute_sd(differences)
    reference_mean, reference_sd = float(reference.mean()), compute_sd(reference)
    lower_limit = upper_limit = acceptable_limit = is_acceptable = None
    if difference_sd is not None and reference_sd is not None:
        lower_limit = bias - LIMIT_SD_COUNT * difference_sd
        upper_limit = bias + LIMIT_SD_COUNT * difference_sd
        acceptable_limit = ACCEPTABLE_FRACTION * (reference_mean + LIMIT_SD_COUNT * reference_sd)
        is_acceptable = max(-lower_limit, upper_limit) <= acceptable_limit
    pearson_r, pearson_p = compute_correlation(reference, predicted)
    trend_r, trend_p = compute_correlation((predicted + reference) / 2, differences)
    return {
        "cases": len(predicted),
        "reference_mean": reference_mean,
        "reference_sd": reference_sd,
        "found_mean": float(predicted.mean()),
        "found_sd": compute_sd(predicted),
        "difference_mean": bias,
        "difference_sd": difference_sd,
        "difference_p": compute_paired_p(predicted, reference),
        "standardised_mean_difference": bias / reference_sd if reference_sd else None,
        "pearson_r": pearson_r,
        "pearson_p": pearson_p,
        "mean_difference_r": trend_r,
        "mean_difference_p": trend_p,
        "lower_limit": lower_limit,
        "upper_limit": upper_limit,
        "acceptable_limit": acceptable_limit,
        "within_acceptable": is_acceptable,
    }


def compute_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of the ``values`` that are not None."""
    known_values = [value for value in values if value is not None]
    return float(np.mean(known_values)) if known_values else None


def compute_sd(values: Sequence[float | None] | Array) -> float | None:
    """Return the sample standard deviation of the ``values`` that are not None."""
    known_values = [value for value in values if value is not None]
    if len(known_values) < 2:
        return None
    sd = float(np.std(known_values, ddof=1))
    return sd if sd > MAX_ROUNDING_SD else 0.0


def compute_paired_p(first: Sample, second: Sample) -> float | None:
    """Return the p-value of a paired t-test of ``first`` against ``second``."""
    if not compute_sd(np.subtract(first, second)):
        return None
    from scipy import stats

    return float(stats.ttest_rel(first, second).pvalue)


def compute_welch_p(first: Sample, second: Sample) -> float | None:
    """Return the p-value of Welch's t-test of ``first`` against ``second``."""
    first_sd, second_sd = compute_sd(first), compute_sd(second)
    if first_sd is None or second_sd is None or first_sd == second_sd == 0:
        return None
    from scipy import stats

    # ttest_ind would warn of precision loss if one sample is constant.
    result = stats.ttest_ind_from_stats(
        np.mean(first),
        first_sd,
        len(first),
        np.mean(second),
        second_sd,
        len(second),
        equal_var=False,
    )
    return float(result.pvalue)


def compute_correlation(first: Array, second: Array) -> tuple[float | None, float | None]:
    """Return Pearson's r of ``first`` (n,) and ``second`` (n,), and its p-value."""
    if len(first) < MIN_CORRELATION_SAMPLE_SIZE or not (compute_sd(first) and compute_sd(second)):
        return None, None
    from scipy import stats

    # Centring prevents a warning for a sample whose variance is tiny relative to its mean.
    result = stats.pearsonr(first - first.mean(), second - second.mean())
    return float(result.statistic), float(result.pvalue)
