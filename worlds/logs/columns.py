"""Classify columns as numeric, date or text."""

import re
from typing import NamedTuple

import numpy as np

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused
from frame_ecology.worlds.logs.clocks import TIME_NAME
from frame_ecology.worlds.logs.dates import Dates
from frame_ecology.worlds.logs.roles import Roles
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.table import Array


class Columns(NamedTuple):
    """Every column except those of the episode, the action and the controls."""

    # Each numeric column's values in file order, with NaN for missing cells.
    numeric: dict[str, Array]
    dates: dict[str, Dates]
    text: list[str]
    # Maps each column that is not in `numeric` to the reason it cannot be a sensor.
    excluded: dict[str, str]


def classify_columns(source: Source, roles: Roles, settings: LogSettings) -> Columns:
    numeric, dates, text, excluded = {}, {}, [], {}
    explicit_sensors = set(roles.sensors)
    is_after_first_row = np.diff(source.file_indices, prepend=-1) == 0
    for name in [*roles.sensors, *roles.unassigned, *filter(None, [roles.time])]:
        if name not in explicit_sensors and (parsed := source.parse_dates(name)):
            dates[name], excluded[name] = parsed, "a date or time"
            continue
        try:
            values = source.parse_numbers(name)
        except Refused:
            # Unparsable cells are an error only in a column that can be a sensor or the clock.
            is_unused_clock = settings.time != AUTO and re.fullmatch(TIME_NAME, name)
            if name in explicit_sensors or not (explicit_sensors or is_unused_clock):
                raise
            values = None
        if values is None:
            text.append(name)
            excluded[name] = "not numeric"
            continue
        is_present = np.isfinite(values)
        if not is_present.any():
            excluded[name] = "empty"
        elif not is_present[is_after_first_row].any():
            excluded[name] = f"a constant, {values[is_present][0]:g}, in the first row only"
        else:
            numeric[name] = values
    excluded = {
        name: reason for name, reason in excluded.items() if not name.startswith("Unnamed: ")
    }
    return Columns(numeric, dates, text, excluded)
