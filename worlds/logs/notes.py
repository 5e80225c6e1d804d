"""The printed form of a schema, with the counts that it gives on a log."""

import re

import numpy as np

from frame_ecology.worlds.logs.schema import LogSchema
from frame_ecology.worlds.logs.table import Array, format_list
from frame_ecology.worlds.logs.timeline import Timeline, find_gaps

SPLIT_SUFFIX = r"(?i)[ _]?(est|val|train|test)$"


def format_schema(
    schema: LogSchema, timeline: Timeline, actions: Array, statistics: dict[str, str]
) -> list[str]:
    """Return a `topic: text` line for each non-empty topic, followed by those of `statistics`."""
    topics = {
        "sensors": _format_columns(schema.sensors),
        "controls": _format_columns(schema.controls),
        "warning": _format_split_warning(schema.sensors),
        "excluded": format_excluded_columns(schema.excluded_columns),
        "actions": _format_actions(schema, actions),
        "episodes": _format_episodes(schema, timeline),
        "time": _format_time(schema, timeline),
    }
    return [f"{topic}: {text}" for topic, text in (topics | statistics).items() if text]


def format_excluded_columns(excluded: dict[str, str]) -> str:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in excluded.items():
        names_by_reason.setdefault(reason, []).append(name)
    groups = [f"{format_list(names)} ({reason})" for reason, names in names_by_reason.items()]
    return "; ".join(groups)


def format_missing_counts(counts: dict[str, int]) -> str:
    """List the columns that have missing values, in descending order of count."""
    names = sorted(counts, key=lambda name: -counts[name])
    return format_list([f"{counts[name]:,} in {name}" for name in names if counts[name]])


def _format_columns(names: list[str]) -> str:
    return f"{len(names)} ({format_list(names)})" if names else ""


def _format_split_warning(sensors: list[str]) -> str:
    """Warn about names such as yEst and yVal."""
    stems = [re.sub(SPLIT_SUFFIX, "", name) for name in sensors if re.search(SPLIT_SUFFIX, name)]
    if len(stems) < len(sensors) or len(set(stems)) == len(stems):
        return ""
    return "the column names suggest two recordings; select one's sensors with world.columns"


def _format_actions(schema: LogSchema, actions: Array) -> str:
    labels = schema.action_labels
    counts = [f"{label!r} in {np.sum(actions == i):,} rows" for i, label in enumerate(labels)]
    return (
        f"{len(labels)} from {schema.action_column} ({format_list(counts)})" if labels else "none"
    )


def _format_episodes(schema: LogSchema, timeline: Timeline) -> str:
    count = timeline.order.episodes.max() + 1
    if schema.episode_columns:
        return f"{count:,} from {' and '.join(schema.episode_columns)}"
    return "one recording" if count == 1 else f"{count:,}, one for each recording"


def _format_time(schema: LogSchema, timeline: Timeline) -> str:
    if not schema.time_columns:
        return "none; rows are assumed to be oldest first and evenly spaced"
    parts = [" and ".join(schema.time_columns)]
    if timeline.is_reversed:
        parts.append("the log is newest first, and was reversed")
    if sampling := schema.sampling:
        parts.append(f"sample period {sampling.period:.4g}")
        if gap_count := find_gaps(timeline.steps, sampling).sum():
            parts.append(f"gaps, which no transition crosses: {gap_count:,}")
        if not sampling.is_uniform:
            step_range = f"{sampling.low_step:.3g} to {sampling.high_step:.3g}"
            parts.append(f"steps are uneven (mostly {step_range}), but are treated as equal")
        if sampling.is_coarse:
            repeat_count = np.sum(timeline.steps == 0)
            parts.append(f"{repeat_count:,} rows repeat a timestamp, and keep their order")
    return "; ".join(parts)
