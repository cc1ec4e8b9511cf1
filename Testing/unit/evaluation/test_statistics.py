"""The statistics, against scipy, closed forms and Bommineni's tables."""

import numpy as np
import pytest
from hypothesis import given, settings, strategies
from scipy import stats

from UpperAirwaySegLib.evaluation.statistics import (
    compute_agreement,
    compute_correlation,
    compute_paired_p,
    compute_welch_p,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@settings(max_examples=10)
@given(strategies.integers(0, 10_000), strategies.integers(3, 40))
def test_statistics_match_scipy(seed, case_count):
    rng = np.random.default_rng(seed)
    reference = rng.normal(80, 15, case_count)
    predicted = 0.9 * reference + rng.normal(7, 3, case_count)
    agreement = compute_agreement(predicted, reference)
    assert agreement["difference_p"] == pytest.approx(stats.ttest_rel(predicted, reference).pvalue)
    expected = stats.pearsonr(predicted, reference)
    assert (agreement["pearson_r"], agreement["pearson_p"]) == pytest.approx(expected)
    expected = stats.pearsonr((predicted + reference) / 2, predicted - reference)
    trend = agreement["mean_difference_r"], agreement["mean_difference_p"]
    assert trend == pytest.approx(expected)
    expected = stats.ttest_ind(predicted[1:], reference, equal_var=False).pvalue
    assert compute_welch_p(predicted[1:], reference) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reference_mean_sd", "difference_mean_sd", "acceptable_limit", "smd", "is_acceptable"),
    [
        pytest.param((55812.06, 12597.11), (-1187.77, 1394.78), 4050, -0.094, True, id="mandible"),
        pytest.param((3474.71, 1840.78), (37.93, 237.48), 358, 0.021, False, id="retropalatal"),
    ],
)
def test_bommineni_tables_1_and_4_follow_from_their_means(
    reference_mean_sd, difference_mean_sd, acceptable_limit, smd, is_acceptable
):
    reference_mean, reference_sd = reference_mean_sd
    bias, difference_sd = difference_mean_sd
    reference = reference_mean + reference_sd * np.array([-1, 0, 1])
    predicted = reference + bias + difference_sd * np.array([0, -1, 1])
    agreement = compute_agreement(predicted, reference)
    assert agreement["acceptable_limit"] == pytest.approx(acceptable_limit, abs=0.5)
    assert agreement["standardised_mean_difference"] == pytest.approx(smd, abs=5e-4)
    assert agreement["lower_limit"] == pytest.approx(bias - 2 * difference_sd)
    assert agreement["upper_limit"] == pytest.approx(bias + 2 * difference_sd)
    assert agreement["within_acceptable"] is is_acceptable


@pytest.mark.filterwarnings("error")
def test_too_few_cases_or_no_variance_give_none():
    single = compute_agreement([3], [2])
    assert single["difference_mean"] == 1
    assert single["difference_sd"] is single["within_acceptable"] is None
    assert compute_agreement([1, 5], [2, 3])["pearson_r"] is None
    equal = compute_agreement([1, 2, 4], [1, 2, 4])
    assert equal["difference_p"] is equal["mean_difference_r"] is None
    assert equal["within_acceptable"] is True
    assert compute_paired_p([0.3, 0.4, 1.1], [0.2, 0.3, 1.0]) is None
    assert compute_welch_p([1, 1], [0.5, 0.5]) is None
    assert compute_welch_p([1], [0.5, 0.7]) is None
    assert compute_welch_p([0.5, 0.7], []) is None


def test_constant_and_nearly_constant_samples_give_no_warning():
    # With one constant sample, t = 1 has one degree of freedom, for which p is exactly 0.5.
    assert compute_welch_p([1, 1, 1], [0.8, 1]) == pytest.approx(0.5)
    values = np.array([0, 1, 3.0])
    correlation, _ = compute_correlation(1e6 + 1e-7 * values, values)
    assert correlation == pytest.approx(1, abs=1e-3)
