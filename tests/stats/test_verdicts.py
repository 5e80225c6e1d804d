import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from frame_ecology.stats import agreement
from frame_ecology.stats.quadrants import Assessment
from frame_ecology.stats.significance import (
    ALPHA,
    compare_means,
    compare_with_champion,
    get_round_alpha,
)


def test_welch_test_matches_reference_values():
    """Equal variances and two samples each give two degrees of freedom and a closed-form p."""
    result, t = compare_means([0, 2], [10, 12]), 10 / math.sqrt(2)
    assert result.p == pytest.approx(1 - t / math.sqrt(t**2 + 2))
    assert (result.mean, result.effect, result.verdict) == (10, pytest.approx(t), "worse")
    assert result.high - 10 == pytest.approx(4.3027 * math.sqrt(2), rel=1e-4)
    assert compare_means([0, 2], [10, 12], alpha=0.01).verdict == "no difference shown"


def test_unequal_variances_are_not_pooled():
    """Zero variance in A leaves one degree of freedom, so t has a Cauchy distribution."""
    assert compare_means([0] * 9, [9, 11]).p == pytest.approx(1 - 2 * math.atan(10) / math.pi)


def test_significant_but_small_effect_shows_no_difference():
    a = np.random.default_rng(0).standard_normal(10_000)
    assert compare_means(a, a - 0.1).p < 1e-6
    assert [compare_means(a, a - shift).verdict for shift in (0.1, 0.3)] == [
        "no difference shown",
        "better",
    ]


@pytest.mark.parametrize("b", [[1, 1, 1], [0, 0.1, math.inf], [0, 0.1, math.nan]])
def test_constant_or_non_finite_sample_shows_no_difference(b):
    assert compare_means([1, 1, 1], b).verdict == "no difference shown"


@given(*[st.lists(st.integers(0, 50), min_size=2, max_size=9, unique=True)] * 2)
def test_interval_agrees_with_p_value_and_verdict_is_antisymmetric(a, b):
    result, swapped = compare_means(a, b), compare_means(b, a)
    assert (result.p < ALPHA) == (not result.low <= 0 <= result.high)
    assert (result.verdict == "better") == (swapped.verdict == "worse")


def test_round_alphas_sum_to_less_than_alpha():
    assert 0.999 * ALPHA < sum(map(get_round_alpha, range(1, 10_000))) < ALPHA


@given(*[st.lists(st.integers(0, 50), min_size=2, max_size=9, unique=True)] * 2)
def test_p_value_matches_welch_formula(a, b):
    first, second = statistics.variance(a) / len(a), statistics.variance(b) / len(b)
    degrees_of_freedom = (first + second) ** 2 / (
        first**2 / (len(a) - 1) + second**2 / (len(b) - 1)
    )
    t = abs(statistics.fmean(a) - statistics.fmean(b)) / math.sqrt(first + second)
    assert compare_means(a, b).p == pytest.approx(2 * stats.t.sf(t, degrees_of_freedom), abs=1e-9)


@pytest.mark.parametrize(
    "champion", [[math.inf] * 5, [3, 40, 1e9, 7, 500], [math.nan, math.inf, 9, math.inf, 0.9]]
)
def test_diverged_sample_ranks_worse_as_champion_and_as_challenger(champion):
    finite_errors = [0.3, 0.35, 0.4, 0.33, 0.31]
    assert compare_with_champion(champion, finite_errors, round_number=10).verdict == "better"
    assert compare_with_champion(finite_errors, champion, round_number=1).verdict != "better"


def test_moderate_errors_are_not_capped():
    champion, challenger = [0.4, 0.5, 0.6], [0.3, 0.35, 0.2]
    assert compare_with_champion(champion, challenger, 1) == compare_means(
        champion, challenger, ALPHA / 2
    )


@given(st.lists(st.integers(1, 12), min_size=1, max_size=15))
def test_consensus_maximises_agreeing_seed_count(sizes):
    max_count = max(sum(center - 1 <= size <= center + 1 for size in sizes) for center in sizes)
    assert sum(agreement.mark_agreeing_seeds(sizes)) == max_count


def test_seed_agreement_matches_expected_values():
    assert agreement.mark_agreeing_seeds([48, 50, 53, 50, 46]) == [True] * 5
    assert agreement.mark_agreeing_seeds([3, 3, 5, 5, 5]) == [False, False, True, True, True]
    assert agreement.find_common_size([3, 3, 4]) == 3


@pytest.mark.parametrize(
    ("agreeing_count", "learned", "verdict"),
    [(12, 12, "solved"), (12, 11, "confidently wrong"), (11, 12, "diverse"), (11, 11, "confused")],
)
def test_quorum_requires_twelve_of_fifteen_seeds(agreeing_count, learned, verdict):
    sizes = [3 if seed < agreeing_count else 9 for seed in range(15)]
    flags = [seed < learned for seed in range(15)]
    assert Assessment(list(range(15)), sizes, flags, [True] * 15, "", 3, "v1").verdict == verdict
