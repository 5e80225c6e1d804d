import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from frame_ecology.stats import best_of
from frame_ecology.stats.calibration import compute_calibration_error, predict_increases
from frame_ecology.stats.correlation import estimate_rank_correlation


@given(st.lists(st.tuples(st.integers(0, 4), st.floats(-9, 9)), min_size=1, max_size=7))
def test_best_of_k_equals_mean_over_all_subsets(plans):
    budgets = range(1, len(plans) + 1)
    expected = [
        np.mean([max(subset, key=lambda p: p[0])[1] for subset in itertools.combinations(plans, k)])
        for k in budgets
    ]
    predicted_values, outcomes = np.array(plans).T[:, None]
    assert best_of.compute_best_of_k(budgets, predicted_values, outcomes)[0] == pytest.approx(
        expected, abs=1e-9
    )


def test_non_finite_prediction_is_never_selected():
    assert (
        best_of.compute_best_of_k(
            [3], np.array([[np.nan, -5, np.inf]]), np.array([[1.0, 2, 3]])
        ).item()
        == 2
    )


def test_expected_maximum_and_bound_match_known_values():
    expected = {1: 0, 2: 1 / math.sqrt(math.pi), 3: 1.5 / math.sqrt(math.pi)}
    assert {count: best_of.compute_expected_maximum(count) for count in expected} == pytest.approx(
        expected, abs=1e-8
    )
    assert (
        best_of.compute_expected_maximum(40),
        best_of.compute_maximum_bound(40),
    ) == pytest.approx((2.16, 2.72), abs=0.005)
    sample_maxima = np.random.default_rng(0).standard_normal((400, 4096)).max(1)
    assert best_of.compute_expected_maximum(4096) == pytest.approx(sample_maxima.mean(), abs=0.05)


def test_error_scale_ignores_per_scene_offset():
    rng = np.random.default_rng(0)
    reported = 0.3 * rng.standard_normal((200, 50)) + 5 * rng.standard_normal((200, 1))
    assert best_of.estimate_error_std(reported, np.zeros_like(reported)) == pytest.approx(
        (0.3, 0.3, 0.3), abs=0.01
    )


@pytest.mark.parametrize(
    ("curve", "expected_budget"),
    [([5, 5.5, 5.96, 6], 4), ([0, 1, 0.5, 0], 2), ([0, -1, -2, -3], 1), ([0, 1, 2, 3], 8)],
)
def test_sufficient_budget_matches_expected_values(curve, expected_budget):
    assert (
        best_of.estimate_sufficient_budget([1, 2, 4, 8], np.array([curve] * 3), 0.95)
        == (expected_budget,) * 3
    )


def test_calibration_error_matches_analytic_value():
    probabilities, outcomes = (
        np.array([0.25, 0.25, 0.25, 0.25, 1, 1]),
        np.array([1, 0, 0, 0, 1, 0], bool),
    )
    assert compute_calibration_error(probabilities, outcomes) == pytest.approx(
        4 / 6 * 0 + 2 / 6 * 0.5
    )
    assert math.isnan(compute_calibration_error(np.array([np.nan]), np.array([True])))


def test_calibration_error_detects_overconfidence():
    # The second sensor is constant.
    predicted, noise = np.random.default_rng(0).standard_normal((2, 50_000, 2)) * [1, 0]
    calibrated, overconfident = (
        compute_calibration_error(
            *predict_increases(0 * predicted, predicted, predicted + noise, np.array([s, 0]))
        )
        for s in (1, 0.1)
    )
    assert calibrated < 0.01 < 0.15 < overconfident


def test_rank_correlation_matches_analytic_value():
    estimate = estimate_rank_correlation(
        np.array([1, 2, 3, 4, 500, np.nan]), np.array([2.0, 1, 3, 4, 5, 0])
    )
    assert estimate.value == pytest.approx(1 - 6 * 2 / (5 * 24))
    assert estimate.low < estimate.value < estimate.high
    assert math.isnan(estimate_rank_correlation(np.arange(4.0), np.arange(4.0)).value)
    assert math.isnan(estimate_rank_correlation(np.ones(6), np.arange(6.0)).value)


def test_rank_correlation_matches_scipy_with_ties():
    a, b = np.random.default_rng(0).integers(5, size=(2, 30))
    assert estimate_rank_correlation(a, a + b).value == pytest.approx(
        stats.spearmanr(a, a + b).statistic
    )
