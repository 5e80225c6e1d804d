import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from frame_ecology.stats import intervals


def test_proportion_has_clopper_pearson_interval():
    assert intervals.share([True] * 8) == pytest.approx((1, 0.025 ** (1 / 8), 1))
    assert intervals.share([False] * 8) == pytest.approx((0, 0, 1 - 0.025 ** (1 / 8)))


def test_mean_of_large_sample_matches_normal_interval():
    sample = np.random.default_rng(1).normal(3, 2, 200)
    half_width = 1.96 * sample.std() / math.sqrt(200)
    assert intervals.mean(sample) == pytest.approx(
        sample.mean() + np.array([0, -half_width, half_width]), abs=0.02
    )


@given(st.lists(st.integers(1, 4), min_size=2, max_size=12))
def test_median_interval_of_tied_values_is_deterministic(sizes):
    value, low, high = intervals.median(sizes)
    assert min(sizes) <= low <= value <= high <= max(sizes)
    assert intervals.median(sizes) == (np.median(sizes), low, high)


@pytest.mark.parametrize("statistic", [intervals.median, intervals.mean, intervals.share])
@pytest.mark.parametrize("non_finite", [math.nan, math.inf])
def test_non_finite_value_makes_estimate_nan(statistic, non_finite):
    assert np.isnan(statistic([1, 1, 1, non_finite])).all()


def test_band_of_five_seeds_is_their_pointwise_range():
    curves = np.array([[1, 2, 3, 4, 5], [50, 10, 30, 20, 40]], float).T
    assert intervals.compute_median_band(curves).tolist() == [[1, 10], [5, 50]]


def test_column_means_match_separate_estimates():
    table = np.random.default_rng(0).exponential(size=(300, 3))
    table[7, 1] = math.inf
    expected = [intervals.mean(column) for column in table.T]
    np.testing.assert_allclose(intervals.estimate_column_means(table), expected)


@pytest.mark.parametrize(
    ("seed_count", "rank", "coverage"),
    [(2, 1, 1 / 2), (4, 1, 7 / 8), (6, 1, 31 / 32), (8, 1, 127 / 128), (9, 2, 1 - 20 / 512)],
)
def test_median_band_rank_and_coverage_match_expected_values(seed_count, rank, coverage):
    assert intervals.get_median_band_rank(seed_count) == pytest.approx((rank, coverage))


@pytest.mark.parametrize("seed_count", [3, 4, 5, 8, 12, 32, 41])
def test_median_band_empirical_coverage_matches_nominal_coverage(seed_count):
    curves = np.random.default_rng(0).exponential(size=(seed_count, 20_000))
    low, high = intervals.compute_median_band(curves)
    frequency = np.mean((low < math.log(2)) & (math.log(2) < high))
    assert frequency == pytest.approx(intervals.get_median_band_rank(seed_count)[1], abs=0.01)
