"""Sentinels and outliers. A single -9999 would otherwise dominate a sensor's standardisation."""

import numpy as np

from frame_ecology.worlds.logs.schema import ValueRange
from frame_ecology.worlds.logs.table import Array

SENTINELS = [-999, -999.25, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999, -999999, -9999999]
# Missing-value codes that are also plausible readings. They count as missing only at a greater
# distance from the valid values than SENTINELS do.
WEAK_SENTINELS = [-99, -99.9, -99.99, -127, -32767, -32768]
WEAK_SENTINELS += [999, 999.9, 9999, 9999.9, 32767, 65535, 99999]
OVERLOAD = 1e30  # Instruments report an overload as 9.9e37, and netCDF's fill value is 9.97e36.
MIN_SPIKES = 3  # A column with fewer distant values than this has outliers, not real spikes.
# Multiplies the outlier threshold `world.wild` for a sensor that has real spikes.
SPIKE_FACTOR = 500


def infer_value_range(values: Array, max_distance: float | None) -> ValueRange:
    """Summarise a column [R]. If distant values recur and vary, they count as real spikes."""
    values = values[np.isfinite(values)]
    sentinels, is_sentinel = _infer_sentinels(values)
    values = values[~is_sentinel]
    if not len(values):
        values = np.zeros(1)
    low, high = np.quantile(values, [0.01, 0.99], method="nearest")
    if max_distance is not None:
        distances = _compute_distances(values, low, high)
        _, counts = np.unique(values[distances > max_distance], return_counts=True)
        if counts.sum() >= MIN_SPIKES and counts.max() < 0.9 * counts.sum():
            max_distance *= SPIKE_FACTOR
        values = values[distances <= max_distance]
    return ValueRange(
        low=low,
        high=high,
        minimum=values.min(),
        maximum=values.max(),
        max_distance=max_distance,
        sentinels=sentinels,
    )


def find_invalid(values: Array, value_range: ValueRange) -> tuple[Array, Array]:
    """Return the masks [R] of sentinels, and of the other values beyond `max_distance`."""
    low, high = value_range.low, value_range.high
    excess = np.maximum(value_range.minimum - values, values - value_range.maximum)
    if not value_range.sentinels and not (excess > 0).any():
        return np.zeros(len(values), bool), np.zeros(len(values), bool)
    rounded = _round_sentinels(values)
    is_sentinel = np.isin(rounded, value_range.sentinels)
    is_sentinel |= _is_distant_sentinel(rounded, excess, high - low)
    is_sentinel |= _is_overload(values, low, high)
    max_distance = value_range.max_distance or np.inf
    return is_sentinel, ~is_sentinel & (_compute_distances(values, low, high) > max_distance)


def _infer_sentinels(values: Array) -> tuple[list[float], Array]:
    """Return the known codes that lie apart from the other values [R], and a mask [R]."""
    if not (np.abs(values) >= 99).any():
        return [], np.zeros(len(values), bool)
    rounded = _round_sentinels(values)
    is_code = np.isin(rounded, SENTINELS + WEAK_SENTINELS)
    codes = np.unique(rounded[is_code])
    others = values[~is_code & (np.abs(values) < OVERLOAD)]
    if len(others) == len(values):
        return [], is_code
    if not len(others):
        return codes[np.isin(codes, SENTINELS)].tolist(), np.isin(rounded, SENTINELS)
    low, high = np.quantile(others, [0.01, 0.99])
    distances = np.array([np.abs(others - code).min() for code in codes])
    sentinels = codes[_is_distant_sentinel(codes, distances, high - low)]
    return sentinels.tolist(), np.isin(rounded, sentinels) | _is_overload(values, low, high)


def _is_distant_sentinel(values: Array, distances: Array, width: float) -> Array:
    """`distances` are to the nearest valid value, and `width` is the valid values' range."""
    is_strong = np.isin(values, SENTINELS) & (distances > 0.1 * width)
    # Require width > 0: if all other values are equal, the column may be a binary signal.
    is_weak = np.isin(values, WEAK_SENTINELS) & (distances > 3 * width) & (width > 0)
    return is_strong | is_weak


def _is_overload(values: Array, low: float, high: float) -> Array:
    return (np.abs(values) >= OVERLOAD) & (max(-low, high) < OVERLOAD / 1e6)


def _round_sentinels(values: Array) -> Array:
    """float32 represents a sentinel such as -999.9 only approximately."""
    with np.errstate(over="ignore"):
        return values.round(2)


def _compute_distances(values: Array, low: float, high: float) -> Array:
    """Return how far each value lies outside [low, high], in units of high - low."""
    if high == low:
        return np.zeros(len(values))
    return np.maximum(low - values, values - high) / (high - low)
