"""Point estimates with confidence intervals. One non-finite value makes an estimate NaN.

A bootstrap interval has a nominal coverage of 95%. Its real coverage is lower for small samples.
"""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

CONFIDENCE = 0.95
RESAMPLE_COUNT = 9999
SMALL_RESAMPLE_COUNT = 500  # The bootstrap resample count for statistics that are slow to compute.
MAX_BATCH_VALUES = 2**21


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def median(values: ArrayLike) -> Estimate:
    return _estimate_statistic(values, np.median)


def mean(values: ArrayLike) -> Estimate:
    return _estimate_statistic(values, np.mean)


def share(flags: ArrayLike) -> Estimate:
    """Estimate the proportion of true flags, with the exact Clopper-Pearson interval."""
    outcomes = np.asarray(flags, float)
    if not np.isfinite(outcomes).all():
        return UNKNOWN
    test = stats.binomtest(int(np.count_nonzero(outcomes)), len(outcomes))
    return Estimate(float(test.statistic), *map(float, test.proportion_ci(method="exact")))


def estimate_column_means(table: NDArray) -> list[Estimate]:
    """Apply `mean` to each column of `table` [rows, columns], sharing the resamples for speed."""
    row_count = len(table)

    def compute_means(row_indices: NDArray) -> NDArray:
        """Map row indices [resamples, rows] to means [columns, resamples]."""
        flat_indices = row_indices + row_count * np.arange(len(row_indices))[:, None]
        counts = np.bincount(flat_indices.ravel(), minlength=row_indices.size).reshape(
            row_indices.shape
        )
        return table.T @ counts.T / row_count

    lows, highs = _bootstrap_rows(row_count, compute_means, RESAMPLE_COUNT, "linear")
    estimates = np.column_stack([table.mean(0), lows, highs])
    estimates[~np.isfinite(table).all(0)] = np.nan
    return [Estimate(*estimate) for estimate in estimates.tolist()]


def bootstrap_row_statistic(statistic: Callable[[NDArray], NDArray], row_count: int) -> Estimate:
    """Estimate a `statistic` that maps row indices [resamples, rows] to values [resamples].

    The bounds are not interpolated, so each is a value that `statistic` returned.
    """
    (value,) = statistic(np.arange(row_count)[None])
    low, high = _bootstrap_rows(row_count, statistic, SMALL_RESAMPLE_COUNT, "inverted_cdf")
    return Estimate(float(value), float(low), float(high))


def get_median_band_rank(sample_count: int) -> tuple[int, float]:
    """Return a rank k, and the probability that a median lies between the k-th extreme samples.

    The rank is the largest with a coverage of 95% or more. Below six samples no rank has that
    coverage, and k is 1. The coverage is exact for a continuous distribution, and a lower bound
    if there are ties.
    """
    coverages = 1 - 2 * stats.binom.cdf(np.arange(sample_count), sample_count, 0.5)
    rank = max(1, int(np.count_nonzero(coverages >= CONFIDENCE)))
    return rank, float(coverages[rank - 1])


def compute_median_band(curves: NDArray) -> NDArray:
    """Return the bounds [2, points] of the median of curves [seeds, points], at each point."""
    rank, _ = get_median_band_rank(len(curves))
    return np.sort(curves, 0)[[rank - 1, -rank]]


def _estimate_statistic(values: ArrayLike, statistic: Callable[..., Any]) -> Estimate:
    sample = np.asarray(values, float)
    if not np.isfinite(sample).all():
        return UNKNOWN
    if len(sample) < 2:
        return UNKNOWN._replace(value=float(statistic(sample)))
    low, high = _bootstrap_sample(sample, statistic, RESAMPLE_COUNT)
    return Estimate(float(statistic(sample)), float(low), float(high))


def _bootstrap_rows(
    row_count: int,
    statistic: Callable[[NDArray], NDArray],
    resample_count: int,
    quantile_method: str,
) -> NDArray:
    def apply_to_indices(row_indices: NDArray, axis: int) -> NDArray:
        return statistic(row_indices.astype(int)).astype(float)

    indices = np.arange(row_count, dtype=float)  # stats.bootstrap requires floats.
    return _bootstrap_sample(indices, apply_to_indices, resample_count, quantile_method)


def _bootstrap_sample(
    sample: NDArray,
    statistic: Callable[..., Any],
    resample_count: int,
    quantile_method: Any = "linear",
) -> NDArray:
    """Return percentile bounds. BCa is undefined for the median of tied integers."""
    # Suppress warnings, because some statistics are undefined for a constant resample.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        result = stats.bootstrap(
            [sample],
            statistic,
            n_resamples=resample_count,
            batch=max(1, MAX_BATCH_VALUES // sample.size),
            method="percentile",
            rng=np.random.default_rng(0),
        )
        draws = result.bootstrap_distribution
        return np.nanquantile(draws, [0.025, 0.975], axis=-1, method=quantile_method)
