"""Row order and time gaps: group rows by episode, sort them oldest first, and find the gaps."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import clocks
from frame_ecology.worlds.logs.clocks import Clock
from frame_ecology.worlds.logs.dates import Dates
from frame_ecology.worlds.logs.schema import LogSchema, Sampling
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.table import Array, to_strings

# Episodes are interleaved if the episode label changes in more than this fraction of the rows.
MIN_INTERLEAVED_FRACTION = 0.4
# A time difference between rows that exceeds this multiple of the typical one is a gap.
MAX_STEP_FACTOR = 1.5


class RowOrder(NamedTuple):
    rows: Array  # Row indices into the source, ordered so that each episode's rows are adjacent.
    episodes: Array  # The episode index of each entry of `rows`; -1 where the label is missing.
    follows: Array  # For each entry of `rows`, whether it continues the previous entry's episode.


class Timeline(NamedTuple):
    order: RowOrder
    # For each entry of `order.rows`, the time since the previous entry, or NaN if there is none.
    steps: Array
    is_reversed: bool = False  # Whether any file lists its rows in descending time order.


def group_rows(source: Source, episode_columns: list[str], is_interleaved: bool) -> RowOrder:
    """Group rows by file and by `episode_columns`, with episodes in order of first appearance."""
    episodes = source.file_indices
    for name in episode_columns:
        codes, _ = source.parse_labels(name)
        is_missing = (codes < 0) | (episodes < 0)
        episodes = pd.factorize(np.where(is_missing, np.nan, episodes * (codes.max() + 1) + codes))[
            0
        ]
    rows = episodes.argsort(kind="stable")
    is_interleaved |= bool(
        np.sum(np.diff(episodes) != 0) > MIN_INTERLEAVED_FRACTION * (len(rows) - 1)
    )
    is_adjacent = np.diff(rows, prepend=0) == 1
    follows = (np.diff(episodes[rows], prepend=-2) == 0) & (is_interleaved | is_adjacent)
    return RowOrder(rows, episodes[rows], follows)


def build_timeline(source: Source, schema: LogSchema) -> Timeline:
    """Order the rows by the schema's episode and time columns."""
    order = group_rows(source, schema.episode_columns, schema.is_interleaved)
    clock = _parse_time_columns(source, schema.time_columns)
    return sort_by_time(source, schema.episode_columns, order, clock)


def _parse_time_columns(source: Source, time_columns: list[str]) -> Clock | None:
    if not time_columns:
        return None
    dates, numeric = {}, {}
    for name in time_columns:
        if parsed := source.parse_dates(name):
            check_dates(source, name, parsed)
            dates[name] = parsed
        elif (values := source.parse_numbers(name)) is not None:
            numeric[name] = values
    candidates = clocks.build_date_clocks(dates, numeric)
    candidates += [Clock([name], values) for name, values in numeric.items()]
    for clock in candidates:
        if clock.columns == time_columns:
            return clock
    names = " and ".join(time_columns)
    raise Refused(f"{names} of {source.name} cannot be parsed as times; use numbers or dates")


def check_dates(source: Source, name: str, dates: Dates | None) -> None:
    """Refuse unparsed dates in over 1% of the rows: they can hide gaps or a reversed order."""
    if dates and not np.isnan(dates.seconds).any():
        return
    cells = source.cells[name]
    unparsed = to_strings(cells[np.isnan(dates.seconds)] if dates else cells).dropna()
    if unparsed.str.contains(r"\d").sum() > 0.01 * len(cells):
        raise Refused(
            f"{name} is {unparsed.iloc[0]!r:.60} in data row {unparsed.index[0] + 1}, which is "
            "not a date in the column's format; format all dates as 2024-03-01 09:00:00, "
            "or set world.time to another column or to null"
        )


def sort_by_time(
    source: Source, episode_columns: list[str], order: RowOrder, clock: Clock | None
) -> Timeline:
    """Reverse each file that is newest first, and compute the time steps."""
    if clock is None:
        return Timeline(order, np.full(len(order.rows), np.nan))
    timeline = _reverse_descending_files(source, episode_columns, order, clock.times)
    if clock.month_first_times is not None:
        swapped = _reverse_descending_files(source, episode_columns, order, clock.month_first_times)
        gaps = [find_gaps(steps, infer_sampling(steps)) for _, steps, _ in (timeline, swapped)]
        if (swapped.order.rows != timeline.order.rows).any() or (gaps[0] != gaps[1]).any():
            name = clock.columns[0]
            raise Refused(
                f"{name} has dates such as {source.cells[name].iloc[-1]}, whose order or gaps "
                "depend on whether the day or the month is first; set world.day_first=true or false"
            )
    return timeline


def _reverse_descending_files(
    source: Source, episode_columns: list[str], order: RowOrder, times: Array
) -> Timeline:
    file_indices, grouped_times = source.file_indices[order.rows], times[order.rows]
    directions = order.follows * np.sign(np.nan_to_num(np.diff(grouped_times, prepend=np.nan)))
    is_descending = (np.bincount(file_indices, directions) < 0)[file_indices]
    if is_descending.any():
        labels = [source.parse_labels(name)[0][order.rows] for name in episode_columns]
        start_times = pd.Series(grouped_times).groupby(order.episodes).transform("min").to_numpy()
        row_keys = np.where(is_descending, -order.rows, order.rows)
        permutation = np.lexsort([row_keys, order.episodes, *labels, start_times, file_indices])
        episodes = pd.factorize(pd.Series(order.episodes).mask(order.episodes < 0)[permutation])[0]
        segments = np.cumsum(~order.follows)[permutation]
        order = RowOrder(order.rows[permutation], episodes, np.diff(segments, prepend=-1) == 0)
    steps = pd.Series(times[order.rows]).interpolate(limit_area="inside").diff().to_numpy()
    return Timeline(order, np.where(order.follows, steps, np.nan), bool(is_descending.any()))


def is_unordered(steps: Array) -> bool:
    """Return whether time decreases too often for the decreases to be clock restarts."""
    return bool(np.sum(steps < 0) > np.sum(steps > 0) / 2)


def infer_sampling(steps: Array) -> Sampling | None:
    """Summarise the steps [R] of a timeline. Return None if time never advances."""
    positive, repeat_count = steps[steps > 0], np.sum(steps == 0)
    if not len(positive):
        return None
    is_uniform = clocks.is_uniform(positive, 0.1, 0.75)
    is_coarse = bool(repeat_count > 0.1 * len(positive))
    low, median, high = np.quantile(positive, [0.1, 0.5, 0.9])
    return Sampling(
        period=median / (1 + repeat_count / len(positive)) if is_coarse else median,
        low_step=low,
        high_step=high,
        max_step=MAX_STEP_FACTOR * (median if is_uniform and not is_coarse else high),
        is_uniform=is_uniform,
        is_coarse=is_coarse,
    )


def find_gaps(steps: Array, sampling: Sampling | None) -> Array:
    """Return a mask [R] of the rows that are not one sample period after the previous row."""
    if sampling is None:
        return np.zeros(len(steps), bool)
    return (steps > sampling.max_step) | (steps < 0 if sampling.is_coarse else steps <= 0)
