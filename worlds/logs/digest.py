"""The data digest, which is part of a run's id.

With a trivial schema it is the hash of the file's bytes. Stored runs depend on that, so
`is_trivial` must keep its results. Otherwise the loaded arrays are hashed too, so that a change in
inference gives new run ids.
"""

import hashlib
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.worlds.logs import clocks, outliers
from frame_ecology.worlds.logs.columns import Columns
from frame_ecology.worlds.logs.roles import Roles
from frame_ecology.worlds.logs.schema import LogSchema
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.table import Array
from frame_ecology.worlds.logs.timeline import Timeline, find_gaps


def extend_digest(base_digest: str, arrays: list[Array], names: list[Any]) -> str:
    digest = hashlib.sha256(json.dumps([base_digest, names]).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:12]


def is_trivial(
    source: Source,
    schema: LogSchema,
    columns: Columns,
    roles: Roles,
    timeline: Timeline,
    clock: clocks.Clock | None,
    settings: LogSettings,
) -> bool:
    """Return whether no heuristic affected the rows, order, episodes, sensors, cells or gaps."""
    rows, _, follows = timeline.order
    is_reordered = (np.diff(rows)[follows[1:]] < 0).any()
    has_non_iso_dates = any(dates.format != "ISO8601" for dates in columns.dates.values())
    if not source.digest or source.notes or is_reordered or has_non_iso_dates:
        return False
    if schema.controls or schema.is_interleaved:
        return False
    time_names = (name for name in roles.unassigned if re.fullmatch(clocks.TIME_NAME, name))
    time = next(time_names, None) if settings.time == AUTO else roles.time
    sensors = set(schema.sensors)
    for name in set(columns.numeric) - {time}:
        values = columns.numeric[name]
        steps = np.diff(values[rows])[follows[1:]]
        if name in sensors:
            fewer, more = sorted([np.sum(steps < 0), np.sum(steps > 0)])
            if fewer < 0.2 * more or _has_extreme_values(values, schema, name, settings):
                return False
        elif not roles.sensors and not clocks.is_uniform(steps):
            return False
    gaps = find_gaps(timeline.steps, schema.sampling)
    if time is None:
        return not gaps.any()
    is_text = time in columns.numeric and source.cells[time].dtype.kind == "O"
    if is_text or not clock or clock.columns != [time] or np.isnan(clock.times).any():
        return False
    steps = pd.Series(timeline.steps)
    return np.array_equal(gaps, (steps < 0) | (steps > 1.5 * steps[steps > 0].quantile(0.9)))


def _has_extreme_values(values: Array, schema: LogSchema, name: str, settings: LogSettings) -> bool:
    """Return whether a sensor has any sentinel, outlier or spike."""
    if settings.wild is None:
        return False
    value_range = schema.value_ranges[name]
    has_spikes = value_range.max_distance != settings.wild
    return has_spikes or bool(np.any(outliers.find_invalid(values, value_range)))
