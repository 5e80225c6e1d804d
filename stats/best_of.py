"""Statistics of best-of-K selection. N counts scenes, M the plans per scene, and B budgets."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import integrate, special

from frame_ecology.stats import intervals
from frame_ecology.stats.intervals import Estimate

GAIN_TOLERANCE = 1e-6  # Gains below this are floating-point error.


def compute_best_of_k(
    budgets: Sequence[int], predicted_values: NDArray, outcomes: NDArray
) -> NDArray:
    """Return the outcome [N, B] of the highest-valued plan, averaged over all K-subsets of plans.

    Both arrays are [N, M]. The lower index wins a tie, and a non-finite value ranks last.
    """
    order = np.argsort(
        np.where(np.isfinite(predicted_values), -predicted_values, np.inf), axis=1, kind="stable"
    )
    sample_count = predicted_values.shape[1]
    ranked_outcomes = np.take_along_axis(outcomes, order, 1)
    rank = np.arange(sample_count)[:, None]
    # The cumulative product of `ratios` is the probability that a random subset of K plans excludes
    # the top-ranked plans, for each rank and budget K.
    ratios = np.maximum(0, 1 - np.array(budgets) / (sample_count - rank))
    exclusion_probabilities = np.cumprod(np.vstack([np.ones(len(budgets)), ratios]), 0)
    with np.errstate(invalid="ignore"):  # A diverged frame has NaN outcomes.
        return ranked_outcomes @ -np.diff(exclusion_probabilities, axis=0)


def compute_expected_maximum(sample_count: int) -> float:
    """Return the expected maximum of `sample_count` independent standard normal samples."""

    def integrand(x: float) -> float:
        density = math.exp(-x * x / 2) / math.sqrt(2 * math.pi)
        return x * sample_count * density * special.ndtr(x) ** (sample_count - 1)

    return integrate.quad(integrand, -10, 10)[0]


def compute_maximum_bound(sample_count: int) -> float:
    """Return the upper bound sqrt(2 ln K) on `expected_maximum`."""
    return math.sqrt(2 * math.log(sample_count))


def estimate_error_std(reported: NDArray, realised: NDArray) -> Estimate:
    """Estimate delta, the standard deviation of value errors [N, M] within a scene."""
    return Estimate(*map(math.sqrt, intervals.mean((reported - realised).var(1, ddof=1))))


def estimate_sufficient_budget(
    budgets: Sequence[int], realised: NDArray, gain_fraction: float
) -> Estimate:
    """Estimate K*, the smallest budget that reaches `gain_fraction` of the largest mean gain."""
    gains = realised - realised[:, :1]

    def find_smallest_budgets(scene_indices: NDArray) -> NDArray:
        mean_gains = gains[scene_indices].mean(1)  # Shape [bootstrap resamples, budgets].
        is_sufficient = (
            mean_gains >= gain_fraction * mean_gains.max(1, keepdims=True) - GAIN_TOLERANCE
        )
        return np.array(budgets)[is_sufficient.argmax(1)]

    return intervals.bootstrap_row_statistic(find_smallest_budgets, len(realised))
