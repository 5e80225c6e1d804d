"""Read the tables that are passed to a winner, with the schema of its training log."""

import functools
import math
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.configs.logs import LogSettings
from frame_ecology.errors import Refused
from frame_ecology.types import Array
from frame_ecology.worlds.logs.formats import convert_dataframe
from frame_ecology.worlds.logs.loading import LogData, load_log
from frame_ecology.worlds.logs.outliers import find_invalid
from frame_ecology.worlds.logs.schema import LogSchema, Sampling
from frame_ecology.worlds.logs.source import Source, read_source
from frame_ecology.worlds.logs.table import Table, make_unique_names, normalize_name
from frame_ecology.worlds.logs.timeline import find_gaps, infer_sampling, is_unordered

# The allowed relative difference from the training sample period, before the allowance for
# irregular timestamps is added.
PERIOD_TOLERANCE = 0.05
MAX_OUTLIER_FRACTION = 0.1
BATCH_COLUMN = "(batch index)"


class TableRows(NamedTuple):
    """N rows, grouped by episode and oldest first."""

    values: Array  # [N, O + U] sensors and then controls; NaN where missing
    actions: Array | None  # [N] action indices, or -1 where missing; None if actions were not read
    follows: Array  # [N] whether a row is one sample period after the previous row
    input_indices: Array  # [N] each row's index in the flattened input
    shape: tuple[int, ...]  # the shape of the input, without the column axis

    def get_sorted_indices(self) -> Array:
        """Return each input row's index [N] in this order: the inverse of `input_indices`."""
        return self.input_indices.argsort()


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def is_table(value: Any) -> bool:
    return is_path(value) or hasattr(value, "keys")


class TableReader:
    """`load_schema` is called on first use, because it may have to read the training log."""

    def __init__(self, load_schema: Callable[[], LogSchema]) -> None:
        self._load_schema = load_schema

    @functools.cached_property
    def schema(self) -> LogSchema:
        return self._load_schema()

    def read_rows(
        self,
        table: Any,
        is_sequence: bool,
        with_actions: bool = False,
        row_limit: int | None = None,
    ) -> TableRows:
        """Read a path, a DataFrame, a Series, or a mapping from column names to arrays.

        Unless `is_sequence`, rows are independent: they stay in input order, and their times and
        episodes are ignored. The action column is optional. Only the sensors of the first
        `row_limit` rows are required to be within the training log's range.
        """
        return _read_rows(table, self.schema, is_sequence, with_actions, row_limit)

    def read_controls(self, table: Any, is_sequence: bool) -> Array:
        """Return the controls [..., U]: oldest first for a sequence, and else in input order."""
        schema = self.schema.model_copy(update={"sensors": []})
        rows = _read_rows(table, schema, is_sequence)
        return rows.values.reshape(*rows.shape, len(schema.controls))


def _read_rows(
    table: Any,
    schema: LogSchema,
    is_sequence: bool,
    with_actions: bool = False,
    row_limit: int | None = None,
) -> TableRows:
    if not (with_actions or is_path(table)) and (rows := _read_numbers(table, schema, is_sequence)):
        return rows
    source, shape = _open_source(table, schema)
    is_ordered = is_sequence and len(source.cells) > 1
    episode_columns = [*schema.episode_columns, BATCH_COLUMN] if is_ordered else []
    has_time = is_ordered and all(name in source.cells for name in schema.time_columns)
    has_actions = with_actions and schema.action_column in source.cells
    available = {
        "episode_columns": [name for name in episode_columns if name in source.cells],
        "time_columns": schema.time_columns if has_time else [],
        "action_column": schema.action_column if has_actions else None,
    }
    data = load_log(source, schema.model_copy(update=available))
    _check_outliers(data, schema, row_limit)
    (indices, episodes, same_episode), steps, _ = data.timeline
    sampling = infer_sampling(steps)
    _check_sampling(steps, sampling, schema)
    follows = same_episode & (episodes >= 0) & ~find_gaps(steps, schema.sampling or sampling)
    values = np.hstack([data.readings, data.controls])
    return TableRows(values, data.actions if has_actions else None, follows, indices, shape)


def _read_numbers(table: Any, schema: LogSchema, is_sequence: bool) -> TableRows | None:
    """Read independent rows that `load_log` would not change, several times faster than it does.

    Returns None for a sequence of several rows, and if a column is absent, is not numeric, or has
    a missing value or an outlier.
    """
    keys, names = table.keys(), [*schema.sensors, *schema.controls]
    if not names or not all(name in keys for name in names):
        return None
    shape = (len(table),) if isinstance(table, pd.DataFrame) else np.shape(table[names[0]])
    if is_sequence and math.prod(shape) > 1:
        return None
    columns = {name: table[name] for name in schema.list_columns() if name in keys}
    if any(np.shape(column) != shape for column in columns.values()):
        return None
    values = np.empty((math.prod(shape), len(names)))
    for index, name in enumerate(names):
        column = np.asarray(columns[name])
        if column.dtype.kind not in "biuf" or not np.isfinite(column).all():
            return None
        values[:, index] = column.ravel()
        value_range = schema.value_ranges.get(name)
        if value_range and np.any(find_invalid(values[:, index], value_range)):
            return None
    return TableRows(values, None, np.zeros(len(values), bool), np.arange(len(values)), shape)


def _open_source(table: Any, schema: LogSchema) -> tuple[Source, tuple[int, ...]]:
    """Return the source, and the shape of its rows. Unlike a file, a DataFrame has no footer."""
    names = set(schema.list_columns())
    path = os.fspath(table) if is_path(table) else "table"
    settings = LogSettings(path=path, columns=list(names), **schema.parse_options)
    if is_path(table):
        source = read_source(settings)
        return source, (len(source.cells),)
    if isinstance(table, pd.DataFrame):
        is_clock_absent = len(schema.time_columns) == 1 and schema.time_columns[0] not in table
        if is_clock_absent and isinstance(table.index, pd.DatetimeIndex):
            table = table.rename_axis(schema.time_columns[0])
        cells = _convert_columns(table, names)
        shape: tuple[int, ...] = (len(table),)
    else:
        cells, shape = _flatten_columns(table, names)
    return Source([Table("the table", cells)], settings), shape


def _convert_columns(table: pd.DataFrame, names: set[str]) -> pd.DataFrame:
    """Return cells with at least the columns `names`, skipping a conversion that has no effect."""
    has_plain_index = table.index.dtype.kind == "i" and table.index.name is None
    has_plain_names = list(table.columns) == make_unique_names(list(table.columns))
    if has_plain_index and has_plain_names and np.dtype(object) not in table.dtypes.tolist():
        return table.reset_index(drop=True)
    # The names of expanded list columns and of duplicate columns have a numeric suffix.
    names = names | {re.sub(r"[_.]\d+$", "", name) for name in names}
    is_used = [normalize_name(name) in names for name in table.columns]
    return convert_dataframe("the table", table.loc[:, is_used]).cells


def _flatten_columns(table: Any, names: set[str]) -> tuple[pd.DataFrame, tuple[int, ...]]:
    """Broadcast the arrays [..., T] of a mapping or a Series, and flatten them into rows."""
    columns = {normalize_name(key): value for key, value in table.items()}
    columns = {name: np.asarray(value) for name, value in columns.items() if name in names}
    try:
        shape = np.broadcast_shapes(*(values.shape for values in columns.values()))
    except ValueError:
        shapes = {name: list(values.shape) for name, values in columns.items()}
        raise Refused(
            f"the table's columns differ in shape ({shapes!r:.200}); pass columns of equal shape"
        ) from None
    if len(shape) > 1:
        columns[BATCH_COLUMN] = np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
    flattened = {name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()}
    return pd.DataFrame(flattened), shape


def _check_outliers(data: LogData, schema: LogSchema, row_limit: int | None) -> None:
    """Isolated outliers are missing values. Many of them indicate other units or another system."""
    row_count = len(data.readings[:row_limit])
    for name, rows in data.outlier_rows.items():
        outlier_count = np.sum(rows < row_count)
        if outlier_count > MAX_OUTLIER_FRACTION * row_count:
            value_range = schema.value_ranges[name]
            raise Refused(
                f"column {name} is far outside its training range ({value_range.minimum:g} to "
                f"{value_range.maximum:g}) in {outlier_count:,} of {row_count:,} rows; check the "
                "column's units, replace the outliers with NaN, or pass an array to skip this "
                "check"
            )


def _check_sampling(steps: Array, sampling: Sampling | None, schema: LogSchema) -> None:
    """Refuse unordered rows, and a sample period that differs from the training log's."""
    clock, expected = " and ".join(schema.time_columns), schema.sampling
    if is_unordered(steps):
        raise Refused(
            f"the time column {clock} both increases and decreases; sort the table by {clock}"
        )
    if sampling is None or expected is None:
        return
    spread = (expected.high_step - expected.low_step) / expected.period + expected.is_coarse
    tolerance = PERIOD_TOLERANCE + 3 * spread / math.sqrt(np.sum(steps > 0))
    if abs(math.log(sampling.period / expected.period)) > tolerance:
        raise Refused(
            f"the table's sample period is {sampling.period:.4g} (from {clock}), but the winner "
            f"was trained on {expected.period:.4g}; resample the table, or drop {clock} to treat "
            "each row as one training step"
        )
