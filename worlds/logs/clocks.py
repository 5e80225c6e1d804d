"""Detect the time column, and other columns that are clocks or counters."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.worlds.logs.dates import SECONDS_PER_DAY, Dates
from frame_ecology.worlds.logs.table import Array, is_integral

TIME_NAME = (
    r"(?i)(time[ _]?(stamp)?s?|date[ _]?(time)?)([ _]?[(\[]?([mun]?s|sec|seconds|utc)[)\]]?)?"
)
# A column with one of these names is a timestamp column only if its values also increase.
TIME_LIKE_NAME = (
    r"^(ts?|ms)$|(?i:(^|[\W_])(\w*time|time\w*|date|epoch|elapsed|clock|millis|micros|zeit|tempo"
    r"|temps|tiempo|stamp|(nano|[mun])?sec(ond)?s?)($|[\W_])|^t_[mun]s$|[(\[][mun]?s[)\]]$)"
)
COUNTER_NAME = (
    r"(?i)(^|[\W_])(steps?|ticks?|frame|sample|seq|counter|cycle|iter(ation)?|index|idx|row|id"
    r"|no|nr|unnamed)($|[\W_])"
)
COUNTDOWN_NAME = r"(?i)(^|[\W_])(left|remain\w*|until|to|rul|countdown)($|[\W_])"
SUBSECOND_NAME = r"(?i)(^|[\W_])(nano|micro|milli|[mun])s(ec)?s?$"
CALENDAR_FIELDS = ["year", "month", "day", "hour", "minute", "second"]
# An integer column with a smaller increment per row may be an event-counting sensor, not a clock.
MIN_TICKS_PER_ROW = 1000


class Clock(NamedTuple):
    columns: list[str]
    times: Array  # The time of each row, in file order.
    # True if the column holds dates or Unix times, or if its name denotes a time.
    is_explicit: bool = True
    # The time of each row under month-first parsing; None unless the dates are ambiguous.
    month_first_times: Array | None = None


def build_date_clocks(dates: dict[str, Dates], numeric: dict[str, Array]) -> list[Clock]:
    """Build a clock per date column. Time-of-day and calendar columns are combined."""
    day_columns = [
        name for name, day in dates.items() if day.format and _has_only_whole_days(day.seconds)
    ]
    clocks = []
    for name, (seconds, date_format, month_first_seconds) in dates.items():
        if date_format or (seconds >= SECONDS_PER_DAY).any():
            clocks.append(Clock([name], seconds, month_first_times=month_first_seconds))
        elif day_columns:
            day_seconds, _, swapped = dates[day_columns[0]]
            swapped = None if swapped is None else swapped + seconds
            columns = [day_columns[0], name]
            clocks.append(Clock(columns, day_seconds + seconds, month_first_times=swapped))
        else:
            # A time of day without a date wraps at midnight, so unwrap it with a period of one day.
            filled = pd.Series(seconds).interpolate().bfill()
            clocks.append(Clock([name], np.unwrap(filled, period=SECONDS_PER_DAY)))
    fields = {name: values for name, values in numeric.items() if name.lower() in CALENDAR_FIELDS}
    if set(CALENDAR_FIELDS[:3]) <= {name.lower() for name in fields}:
        times = pd.to_datetime(pd.DataFrame(fields), errors="coerce")
        clocks.append(Clock(list(fields), (times - times.min()).dt.total_seconds().to_numpy()))
    return clocks


def _has_only_whole_days(seconds: Array) -> bool:
    return is_integral(seconds / SECONDS_PER_DAY) and bool(np.isfinite(seconds).mean() > 0.9)


def select_clock(clocks: list[Clock], numeric: dict[str, Array], pairs: Array) -> Clock | None:
    """Select from `clocks` and the numeric columns: explicit ones first, then the finest.

    `pairs` [N, 3] has the file index, first row and second row of each pair of consecutive rows.
    """
    file_indices, before, after = pairs.T

    def compute_steps(values: Array) -> Array:
        """Return the finite differences, negated in each file that is newest first."""
        steps = values[after] - values[before]
        is_newest_first = np.bincount(file_indices, np.sign(np.nan_to_num(steps))) < 0
        steps = np.where(is_newest_first[file_indices], -steps, steps)
        return steps[np.isfinite(steps)]

    def score_clock(clock: Clock) -> tuple[bool, bool, float, bool]:
        steps = compute_steps(clock.times)
        wraps = re.search(SUBSECOND_NAME, clock.columns[0]) and np.mean(steps < 0) > 0.01
        resolution, is_row_number = round(np.mean(steps != 0), 1), (steps == 1).all()
        return clock.is_explicit, not wraps, resolution, not is_row_number

    # Skip label columns when finding the first column, since they can precede the time column.
    first_column = next(
        (name for name in numeric if not _is_label_column(name, numeric[name])), None
    )
    candidates = list(clocks)
    for name, values in numeric.items():
        steps = compute_steps(values)
        is_explicit = _is_explicit_time(name, values, steps)
        is_clock = is_explicit or _is_nearly_uniform(steps, is_first_column=name == first_column)
        if is_clock and not re.search(COUNTDOWN_NAME, name):
            candidates.append(Clock([name], values, is_explicit))
    candidates = [
        clock
        for clock in candidates
        if np.isfinite(clock.times).mean() > 0.9 and compute_steps(clock.times).any()
    ]
    best = max(candidates, key=score_clock, default=None)
    if best is None or best.is_explicit:
        return best
    name = best.columns[0]
    is_descending = np.nanmedian(best.times[after] - best.times[before]) < 0
    if is_descending and name != first_column and not re.search(COUNTER_NAME, name):
        raise Refused(
            f"column {name} decreases uniformly, so the log may be in reverse chronological order; "
            f"set 'world.time={name}' if the column contains timestamps, or world.time=null "
            "otherwise"
        )
    return best


def is_clock_or_counter(name: str, values: Array, follows: Array, times: Array | None) -> bool:
    """Classify a column other than the clock. All arrays are [R], in time order."""
    steps = np.diff(values)[follows[1:]]
    if _is_explicit_time(name, values, steps) or is_uniform(steps):
        return True
    if is_integral(values):
        is_named_counter = re.search(COUNTER_NAME, name) and _is_mostly_increasing(steps)
        is_countdown = np.sum(steps == -1) > 0.9 * len(steps)
        if is_named_counter or is_countdown or name.lower() in ("unnamed: 0", *CALENDAR_FIELDS):
            return True
    if times is None or not _is_mostly_increasing(steps):
        return False
    time_steps = np.diff(times)[follows[1:]]
    with np.errstate(all="ignore"):
        if is_integral(values):
            return _is_tick_count(steps, time_steps)
        return is_uniform(steps / time_steps, 0.02)


def _is_tick_count(steps: Array, time_steps: Array) -> bool:
    """Detect a device clock: it runs at the log's rate, in a unit that differs by 1000**n."""
    step = np.nanmedian(steps)
    exponent = np.log(step / np.nanmedian(time_steps)) / np.log(1000)
    has_same_rate = abs(1000 ** (exponent - np.round(exponent)) - 1) < 0.02
    return bool(has_same_rate and step >= MIN_TICKS_PER_ROW and np.mean(steps < 0) < 0.01)


def is_uniform(steps: Array, tolerance: float = 1e-3, min_fraction: float = 0.9) -> bool:
    """Return whether `min_fraction` of the steps are positive and near the median step."""
    steps = steps[np.isfinite(steps)]
    if np.sum(steps > 0) <= min_fraction * len(steps):
        return False
    median = np.median(steps)
    return bool(np.mean(np.abs(steps - median) <= tolerance * median) > min_fraction)


def _is_mostly_increasing(steps: Array) -> bool:
    return bool(np.sum(steps < 0) < np.sum(steps > 0) / 3)


def _is_label_column(name: str, values: Array) -> bool:
    rarely_changes = np.mean(np.diff(values) == 0) > 0.9
    return bool(re.search(COUNTER_NAME, name) or (rarely_changes and is_integral(values)))


def _is_explicit_time(name: str, values: Array, steps: Array) -> bool:
    """Match `TIME_NAME`; or increase, and have a time-like name or Unix times (s, ms, µs, ns)."""
    if re.fullmatch(TIME_NAME, name):
        return True
    minimum = np.nanmin(values)
    is_unix_time = any(9e8 < minimum / 1000**power < 2.2e9 for power in range(4))
    return bool(is_unix_time or re.search(TIME_LIKE_NAME, name)) and _is_mostly_increasing(steps)


def _is_nearly_uniform(steps: Array, is_first_column: bool) -> bool:
    """Allow for jitter, gaps and restarts. The table's first column may have more jitter."""
    jitter = 0.3 if is_first_column else 0.05
    is_negative = steps < 0
    if (is_negative[1:] & is_negative[:-1]).any() or not is_uniform(steps, jitter, 0.75):
        return False
    residuals = steps - np.median(steps)
    residuals = residuals[np.abs(residuals) <= jitter * np.median(steps)]
    # Lag-1 autocorrelation is positive for a rising sensor, and negative for timestamp jitter.
    max_autocorrelation = 0.5 if is_first_column else -0.25
    is_jitter = residuals[1:] @ residuals[:-1] < max_autocorrelation * (residuals @ residuals)
    return is_uniform(steps, min_fraction=0.75) or bool(is_jitter)
