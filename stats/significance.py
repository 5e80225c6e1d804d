"""Significance tests on errors. The thresholds are constants, so that they cannot be tuned."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

ALPHA = 0.05
MIN_EFFECT_SIZE = 0.2
MAX_ERROR_RATIO_TO_MEAN = 0.95
# The champion's errors are capped at this multiple of the challenger's largest error.
ERROR_CAP_FACTOR = 2
NO_DIFFERENCE = "no difference shown"
Sample = Sequence[float] | NDArray


class Difference(NamedTuple):
    """The mean of sample B minus the mean of sample A. Ledgers store the field names."""

    mean: float
    low: float  # `low` and `high` bound the confidence interval of level 1 - alpha.
    high: float
    p: float  # The two-sided p-value of the t-test.
    effect: float  # Cohen's d, using the mean of the two variances.
    alpha: float

    @property
    def is_significant(self) -> bool:
        return self.p < self.alpha and abs(self.effect) > MIN_EFFECT_SIZE

    @property
    def verdict(self) -> str:
        """The verdict on B, where lower values are better."""
        if self.is_significant:
            return "better" if self.mean < 0 else "worse"
        return NO_DIFFERENCE


def compare_means(a: Sample, b: Sample, alpha: float = ALPHA, paired: bool = False) -> Difference:
    """Run Welch's t-test, or the paired t-test if `a[i]` and `b[i]` share a seed."""
    # SciPy warns if a sample has zero variance.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        test = stats.ttest_rel(b, a) if paired else stats.ttest_ind(b, a, equal_var=False)
        low, high = test.confidence_interval(1 - alpha)
        mean = np.mean(b) - np.mean(a)
        effect = mean / np.sqrt((np.var(a, ddof=1) + np.var(b, ddof=1)) / 2)
    return Difference(*map(float, (mean, low, high, test.pvalue, effect, alpha)))


def compare_with_champion(champion: Sample, challenger: Sample, round_number: int) -> Difference:
    """Test a challenger's errors against the champion's, at this round's significance level.

    The champion's errors are capped, since a diverged seed's variance would hide any difference.
    Capping can only lower the champion's mean.
    """
    capped = np.fmin(champion, ERROR_CAP_FACTOR * np.max(challenger))
    return compare_means(capped, challenger, get_round_alpha(round_number))


def get_round_alpha(round_number: int) -> float:
    """Return the significance level of a round, counted from 1. The levels sum to `ALPHA`."""
    return ALPHA / (round_number * (round_number + 1))


def beats_mean(error: float, mean_error: float) -> bool:
    """Require a margin, since on pure noise a frame can beat the mean predictor by chance."""
    return error < MAX_ERROR_RATIO_TO_MEAN * mean_error
