"""Calibration of predicted probabilities."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

BIN_COUNT = 10


def compute_calibration_error(probabilities: NDArray, outcomes: NDArray) -> float:
    """Return the expected calibration error (ECE) over equal-width probability bins."""
    if not len(probabilities) or np.isnan(probabilities).any():
        return np.nan
    bin_indices = np.minimum(probabilities * BIN_COUNT, BIN_COUNT - 1).astype(int)
    return float(
        np.abs(np.bincount(bin_indices, probabilities - outcomes)).sum() / len(probabilities)
    )


def predict_increases(
    previous: NDArray, predicted: NDArray, current: NDArray, std: NDArray
) -> tuple[NDArray, NDArray]:
    """Return the predicted probability of an increase, and the outcome, of each changed value.

    The observations are [T, O]. `predicted` is the mean of a normal distribution with `std` [O].
    """
    changed = current != previous
    probabilities = stats.norm.cdf((predicted - previous) / (std + 1e-12))
    return probabilities[changed], (current > previous)[changed]
