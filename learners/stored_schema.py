"""The schema of a run's log, from its record. Records of version 0.2 do not store one."""

import contextlib
import re
from collections.abc import Mapping

import numpy as np

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.configs.validation import validate_section
from frame_ecology.errors import Refused
from frame_ecology.records.record import Record
from frame_ecology.types import Array, Scale
from frame_ecology.worlds.log import SCHEMA_KEY, open_log
from frame_ecology.worlds.logs import dataframe_store
from frame_ecology.worlds.logs.schema import PARSE_OPTIONS, LogSchema, ValueRange
from frame_ecology.worlds.names import Names

PERCENTILE_Z_SCORE = 2.33  # the z-score of the 99th percentile of a normal distribution
MAX_Z_SCORE = 6.0  # the z-score assumed for the minimum and maximum of the training log


def load_schema(
    record: Record, layout: Mapping[str, Array], names: Names, scales: list[Scale]
) -> LogSchema:
    """Return the stored schema; or that of the log, if it is unchanged; or an estimate.

    `scales` are those of `names.sensors` and then of `names.controls`.
    """
    if SCHEMA_KEY in layout:
        return LogSchema.model_validate_json(layout[SCHEMA_KEY].tobytes())
    world = record.settings["world"]
    if "learned" not in layout:  # Only the layout of a log stores the training split, "learned".
        return _build_schema(names, action_column="action", episode_columns=["episode"])
    values = {key: value for key, value in world.items() if key in LogSettings.model_fields}
    settings = validate_section(LogSettings, values, "world.")
    dataframe_store.register_copies(world, record.path.parent.parent)
    with contextlib.suppress(Refused, OSError):
        log, _ = open_log(settings)
        if log.digest == record.info["sources"].get("world.data"):
            return log.schema
    return _estimate_schema(record, settings, names, scales, int(layout["learned"].max()))


def _estimate_schema(
    record: Record, settings: LogSettings, names: Names, scales: list[Scale], row_count: int
) -> LogSchema:
    """Take the columns from the run's notes, and the value ranges from its standardisation."""
    notes = "\n".join(record.info.get("notes", []))

    def find_columns(pattern: str, setting: str | None, default: str) -> list[str]:
        if match := re.search(pattern, notes, re.MULTILINE):
            return match[1].split(" and ")
        name = default if setting == AUTO else setting
        return [name] if name and not notes else []

    action = find_columns(
        r"^actions: \d+ from (.+?) \(\S.* in [\d,]+ rows", settings.action, "action"
    )
    episodes = find_columns(r"^episodes: [\d,]+ from (.+)", settings.episode, "episode")
    value_ranges = {}
    if settings.wild is not None:
        # No value in a sample of `row_count` rows is more than sqrt(row_count) standard deviations
        # from the mean; convert that bound to percentile ranges.
        max_distance = max(settings.wild, np.sqrt(row_count) / (2 * PERCENTILE_Z_SCORE))
        groups = zip((names.sensors, names.controls), scales, (max_distance, None), strict=False)
        for columns, scale, limit in groups:
            for name, mean, std in zip(
                columns, *(values.tolist() for values in scale), strict=True
            ):
                value_ranges[name] = ValueRange(
                    low=mean - PERCENTILE_Z_SCORE * std,
                    high=mean + PERCENTILE_Z_SCORE * std,
                    minimum=mean - MAX_Z_SCORE * std,
                    maximum=mean + MAX_Z_SCORE * std,
                    max_distance=limit,
                )
    return _build_schema(
        names,
        action_column=" and ".join(action) or None,
        episode_columns=episodes,
        time_columns=find_columns(r"^time: (?!none;)([^;\n]+)", settings.time, "time"),
        value_ranges=value_ranges,
        parse_options=settings.model_dump(include=PARSE_OPTIONS),
    )


def _build_schema(names: Names, **fields: object) -> LogSchema:
    columns = {"sensors": names.sensors, "controls": names.controls, "action_labels": names.actions}
    return LogSchema.model_validate(columns | fields)
