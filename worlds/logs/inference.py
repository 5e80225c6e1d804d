"""Infer a log's schema from its settings, column names and values."""

import re

import numpy as np

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import clocks, digest, outliers, timeline
from frame_ecology.worlds.logs.clocks import Clock
from frame_ecology.worlds.logs.columns import Columns, classify_columns
from frame_ecology.worlds.logs.dates import DAY_FIRST_FORMATS, MONTH_FIRST_FORMATS
from frame_ecology.worlds.logs.episodes import find_id_column
from frame_ecology.worlds.logs.notes import format_excluded_columns
from frame_ecology.worlds.logs.roles import Roles, assign_roles, infer_action_labels
from frame_ecology.worlds.logs.schema import PARSE_OPTIONS, LogSchema, ValueRange
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.timeline import RowOrder

MIN_ROWS = 100


def infer_schema(source: Source, settings: LogSettings) -> LogSchema:
    """Decide each column's role, the sample period, and which values count as missing.

    Raises `Refused`, with the setting that resolves it, if the log is invalid or ambiguous.
    """
    _check_row_count(source)
    roles = assign_roles(source, settings)
    columns = classify_columns(source, roles, settings)
    if not columns.numeric or any(name not in columns.numeric for name in roles.sensors):
        raise _build_no_sensors_error(source, columns.excluded)

    episode_columns = [roles.episode] if roles.episode else []
    order = timeline.group_rows(source, episode_columns, is_interleaved=False)
    clock = _infer_clock(source, columns, roles, settings, order)
    id_column = settings.episode == AUTO and find_id_column(source.cells, columns, roles, clock)
    if id_column:
        episode_columns.append(id_column)
        order = timeline.group_rows(source, episode_columns, is_interleaved=True)
        clock = _infer_clock(source, columns, roles, settings, order)
    _check_date_columns(source, columns, clock, settings)
    time_columns = clock.columns if clock else []
    sorted_rows = timeline.sort_by_time(source, episode_columns, order, clock)
    if timeline.is_unordered(sorted_rows.steps):
        raise Refused(
            f"the time column {' and '.join(time_columns)} both increases and decreases; sort the "
            "log by that column, set world.episode to the column that identifies recordings, or "
            "set world.time=null"
        )

    sensors, excluded = _select_sensors(columns, roles, episode_columns, clock, sorted_rows.order)
    if not sensors:
        raise _build_no_sensors_error(source, excluded)
    day_first = _infer_day_first(columns, time_columns, settings)
    schema = LogSchema(
        sensors=sensors,
        controls=roles.controls,
        value_ranges=_infer_value_ranges(source, sensors, roles.controls, settings.wild),
        action_column=roles.action,
        action_labels=infer_action_labels(source, roles.action) if roles.action else [],
        episode_columns=episode_columns,
        is_interleaved=bool(id_column),
        time_columns=time_columns,
        sampling=timeline.infer_sampling(sorted_rows.steps),
        excluded_columns=excluded,
        parse_options=settings.model_dump(include=PARSE_OPTIONS) | {"day_first": day_first},
    )
    is_trivial = digest.is_trivial(source, schema, columns, roles, sorted_rows, clock, settings)
    return schema.model_copy(update={"is_trivial": is_trivial})


def _infer_clock(
    source: Source, columns: Columns, roles: Roles, settings: LogSettings, order: RowOrder
) -> Clock | None:
    if roles.time in columns.numeric:
        return Clock([str(roles.time)], columns.numeric[str(roles.time)])
    numeric = {name: columns.numeric[name] for name in roles.unassigned if name in columns.numeric}
    date_clocks = clocks.build_date_clocks(columns.dates, numeric)
    if settings.time == AUTO:
        pairs = np.stack([source.file_indices[order.rows], np.roll(order.rows, 1), order.rows], 1)
        return clocks.select_clock(date_clocks, numeric, pairs[order.follows])
    matches = [clock for clock in date_clocks if roles.time in clock.columns]
    if roles.time and not matches:
        raise Refused(f"world.time={roles.time} has neither numbers nor dates; name another column")
    return max(matches, key=lambda clock: len(clock.columns), default=None)


def _check_date_columns(
    source: Source, columns: Columns, clock: Clock | None, settings: LogSettings
) -> None:
    formats = {dates.format for dates in columns.dates.values()}
    has_day_and_month = not formats.isdisjoint(DAY_FIRST_FORMATS + MONTH_FIRST_FORMATS)
    if settings.day_first is not None and not has_day_and_month:
        raise Refused(
            f"world.day_first has no effect, because {source.name} has no dates such as "
            f"01/02/2024; remove world.day_first={str(settings.day_first).lower()}"
        )
    names = list(columns.dates)
    if not (clock and clock.is_explicit):
        names += [name for name in columns.text if re.fullmatch(clocks.TIME_NAME, name)]
    for name in names:
        if settings.time == AUTO or (clock and name in clock.columns):
            timeline.check_dates(source, name, columns.dates.get(name))


def _infer_day_first(
    columns: Columns, time_columns: list[str], settings: LogSettings
) -> bool | None:
    """Return the day order that the clock's dates establish, for reuse on shorter tables."""
    for name in time_columns:
        dates = columns.dates.get(name)
        is_unambiguous = dates is not None and dates.month_first_seconds is None
        if dates and is_unambiguous and dates.format in DAY_FIRST_FORMATS + MONTH_FIRST_FORMATS:
            return dates.format in DAY_FIRST_FORMATS
    return settings.day_first


def _select_sensors(
    columns: Columns, roles: Roles, episode_columns: list[str], clock: Clock | None, order: RowOrder
) -> tuple[list[str], dict[str, str]]:
    """Return the sensors, and the reason for excluding each column that has no role."""
    if roles.sensors:
        return roles.sensors, columns.excluded
    times = clock.times[order.rows] if clock else None
    index_columns = [*episode_columns, *(clock.columns if clock else [])]
    has_observations = any(name.startswith("observation.") for name in roles.unassigned)
    is_lerobot = has_observations and "frame_index" in roles.unassigned

    sensors = []
    excluded = {
        name: reason for name, reason in columns.excluded.items() if name not in index_columns
    }
    for name, values in columns.numeric.items():
        if name in index_columns:
            continue
        if clocks.is_clock_or_counter(name, values[order.rows], order.follows, times):
            excluded[name] = "a clock or counter"
        elif is_lerobot and not name.startswith(("observation.", "action")):
            excluded[name] = "not an observation"
        elif values[0] in outliers.SENTINELS and (values == values[0]).all():
            excluded[name] = f"always {values[0]:g}"
        else:
            sensors.append(name)
    return sensors, excluded


def _infer_value_ranges(
    source: Source, sensors: list[str], controls: list[str], max_distance: float | None
) -> dict[str, ValueRange]:
    """Controls have no outlier limit, because a single impulse can be the whole experiment."""
    value_ranges = {}
    for name, limit in (dict.fromkeys(sensors, max_distance) | dict.fromkeys(controls)).items():
        values = source.parse_numbers(name)
        if values is None or np.isnan(values).all():
            raise Refused(
                f"control column {name} is not numeric; remove it from world.controls, or set "
                f"'world.action={name}'"
            )
        if max_distance is not None:
            value_ranges[name] = outliers.infer_value_range(values, limit)
    return value_ranges


def _check_row_count(source: Source) -> None:
    row_count, column_count = source.cells.shape
    if row_count >= MIN_ROWS:
        return
    fix = f"record at least {MIN_ROWS} rows, and preferably thousands"
    if column_count >= MIN_ROWS:
        fix = f"if the file has one row per sensor, set world.transpose=true, or else {fix}"
    raise Refused(f"{source.name} has {row_count} rows of {column_count:,} columns; {fix}")


def _build_no_sensors_error(source: Source, excluded: dict[str, str]) -> Refused:
    return Refused(
        f"{source.name} lacks numeric sensor columns (excluded: "
        f"{format_excluded_columns(excluded) or 'none'}); "
        "check world.columns, world.separator and world.skip"
    )
