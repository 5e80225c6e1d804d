"""Apply a schema to a source. Nothing is inferred here, so training and winners read alike."""

from dataclasses import dataclass

import numpy as np

from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import outliers
from frame_ecology.worlds.logs.schema import LogSchema
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.table import Array, format_list
from frame_ecology.worlds.logs.timeline import Timeline, build_timeline, find_gaps


@dataclass(frozen=True, eq=False)
class LogData:
    """R rows, grouped by episode and oldest first. Missing and invalid values are NaN."""

    timeline: Timeline
    is_gap: Array  # For each row, whether a time gap precedes it.
    readings: Array  # Shape [rows, sensors], as float64 in the log's units.
    controls: Array  # Shape [rows, controls].
    # Each row's index into `schema.action_labels`; -1 if missing, and 0 if the log has no actions.
    actions: Array
    # Maps a column name to its sentinel and outlier values, if it has any.
    invalid_values: dict[str, Array]
    outlier_rows: dict[str, Array]  # Maps a column name to the rows of its outliers, if it has any.


def load_log(source: Source, schema: LogSchema) -> LogData:
    """Raise `Refused` if `source` lacks a column of `schema`, or has invalid cells in one."""
    if absent := [name for name in schema.list_columns() if name not in source.cells]:
        raise Refused(
            f"the columns of {source.name} lack {format_list(absent)}; add the missing columns"
        )
    timeline = build_timeline(source, schema)
    rows = timeline.order.rows
    readings = np.empty((len(rows), len(schema.sensors)))
    controls = np.empty((len(rows), len(schema.controls)))
    invalid_values, outlier_rows = {}, {}
    for matrix, names in (readings, schema.sensors), (controls, schema.controls):
        for index, name in enumerate(names):
            values = source.parse_numbers(name)
            if values is None:
                raise Refused(
                    f"the column {name} of {source.name} has text; replace the text with numbers"
                )
            values = values[rows]
            if name in schema.value_ranges:
                is_sentinel, is_outlier = outliers.find_invalid(values, schema.value_ranges[name])
                if is_outlier.any():
                    outlier_rows[name] = np.flatnonzero(is_outlier)
                if (is_invalid := is_sentinel | is_outlier).any():
                    invalid_values[name] = values[is_invalid]
                    values[is_invalid] = np.nan
            matrix[:, index] = values
    is_gap = find_gaps(timeline.steps, schema.sampling)
    actions = _load_actions(source, schema)[rows]
    return LogData(timeline, is_gap, readings, controls, actions, invalid_values, outlier_rows)


def _load_actions(source: Source, schema: LogSchema) -> Array:
    if schema.action_column is None:
        return np.zeros(len(source.cells), int)
    codes, labels = source.parse_labels(schema.action_column)
    # Compare action labels as strings, because a table that contains only "1" of the labels "1" and
    # "stop" is parsed as numeric.
    indices = {str(label): index for index, label in enumerate(schema.action_labels)}
    if unknown := [label for label in labels if str(label) not in indices]:
        raise Refused(
            f"{unknown[0]!r} is not an action label of column {schema.action_column}; "
            f"choose from {schema.action_labels!r:.200}"
        )
    return np.array([*(indices[str(label)] for label in labels), -1])[codes]
