"""Rank correlation with a bootstrap interval."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from frame_ecology.stats import intervals
from frame_ecology.stats.intervals import Estimate

MIN_PAIR_COUNT = 5


def estimate_rank_correlation(a: NDArray, b: NDArray) -> Estimate:
    """Estimate Spearman's correlation over the pairs in which both values are finite."""
    finite = np.isfinite(a) & np.isfinite(b)
    a, b = a[finite], b[finite]
    if len(a) < MIN_PAIR_COUNT:
        return intervals.UNKNOWN

    def compute_correlations(row_indices: NDArray) -> NDArray:
        ranks_a, ranks_b = (
            stats.rankdata(a[row_indices], axis=1),
            stats.rankdata(b[row_indices], axis=1),
        )
        return stats.pearsonr(ranks_a, ranks_b, axis=1).statistic

    with warnings.catch_warnings(action="ignore", category=stats.ConstantInputWarning):
        return intervals.bootstrap_row_statistic(compute_correlations, len(a))
