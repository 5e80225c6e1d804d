"""Column roles that follow from the settings or from conventional column names."""

import difflib
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused
from frame_ecology.worlds.logs.source import Source
from frame_ecology.worlds.logs.table import format_list

MAX_ACTIONS = 64
ROLE_PATTERNS = {"episode": r"(?i)episodes?([ _]?(id|index))?", "action": r"(?i)actions?"}


class Roles(NamedTuple):
    episode: str | None
    action: str | None
    time: str | None  # The column that `world.time` names; None if the setting names none.
    controls: list[str]
    sensors: list[str]  # The columns that `world.columns` names; empty if the setting is not given.
    unassigned: list[str]  # The remaining columns, whose roles are inferred from their values.


def assign_roles(source: Source, settings: LogSettings) -> Roles:
    names = list(source.cells.columns)
    ignored = _resolve_names(names, "ignore", settings.ignore)
    names = [name for name in names if name not in ignored]
    sensors = _resolve_names(names, "columns", settings.columns)
    controls = _resolve_names(names, "controls", settings.controls)
    episode = _find_columns_for_role(names, "episode", settings.episode, sensors + controls)
    action = _find_columns_for_role(names, "action", settings.action, sensors + controls)
    time = [] if settings.time in (AUTO, None) else _resolve_name(names, "time", str(settings.time))
    if conflicts := [name for name in controls if name in episode + action + time]:
        raise Refused(
            f"column {conflicts[0]} is already the episode, action or time column; "
            "remove it from world.controls"
        )
    non_sensors = episode + action + time + controls
    if conflicts := [name for name in sensors if name in non_sensors]:
        raise Refused(
            f"column {conflicts[0]} is already the episode, action, time or a control column; "
            "remove it from world.columns"
        )
    if len(episode) > 1 or len(time) > 1:
        raise Refused(
            f"world.episode={settings.episode} and world.time={settings.time} must each match at "
            f"most one column; choose from {format_list(non_sensors)}"
        )
    assigned = {*non_sensors, *sensors}
    is_continuous = len(action) > 1 or any(_is_continuous_column(source, name) for name in action)
    return Roles(
        episode=episode[0] if episode else None,
        action=action[0] if action and not is_continuous else None,
        time=time[0] if time else None,
        controls=list(dict.fromkeys(controls + (action if is_continuous else []))),
        sensors=list(dict.fromkeys(sensors)),
        unassigned=[name for name in names if name not in assigned],
    )


def infer_action_labels(source: Source, name: str) -> list[Any]:
    _, labels = source.parse_labels(name)
    if len(labels) > MAX_ACTIONS:
        raise Refused(
            f"the action column {name} has {len(labels):,} different values, and the limit is "
            f"{MAX_ACTIONS} actions; use fewer distinct values, or exclude the column with "
            "world.ignore"
        )
    first_labels: dict[str, Any] = {}
    for label in labels:
        normalized = unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".\0")
        if (first := first_labels.setdefault(normalized, label)) != label:
            raise Refused(
                f"the action column {name} has both {first!a} and {label!a}; use one spelling if "
                "both labels denote the same action, and otherwise rename one label"
            )
    return labels


def _is_continuous_column(source: Source, name: str) -> bool:
    _, labels = source.parse_labels(name)
    return len(labels) > MAX_ACTIONS and isinstance(labels[0], int | float | np.number)


def _resolve_names(columns: list[str], key: str, names: list[str] | None) -> list[str]:
    return [column for name in names or () for column in _resolve_name(columns, key, name)]


def _resolve_name(columns: list[str], key: str, name: str) -> list[str]:
    """Return `[name]`, or the columns that a list column of that name was expanded to."""
    if name in columns:
        return [name]
    if parts := [column for column in columns if re.fullmatch(rf"{re.escape(name)}_\d+", column)]:
        return parts
    matches = difflib.get_close_matches(name, columns, 1)
    fix = f"did you mean {matches[0]}?" if matches else f"it has {format_list(columns)}"
    raise Refused(f"world.{key} names {name}, which is not a column of the log; {fix}")


def _find_columns_for_role(
    columns: list[str], role: str, setting: str | None, used: list[str]
) -> list[str]:
    if setting != AUTO:
        return _resolve_name(columns, role, setting) if setting else []
    unused = [name for name in columns if name not in used]
    matches = [name for name in unused if re.fullmatch(ROLE_PATTERNS[role], name)]
    if len(matches) > 1:
        raise Refused(
            f"{format_list(matches)} could each be the {role} column; "
            f"choose with world.{role}={matches[0]}"
        )
    parts = [name for name in unused if re.fullmatch(ROLE_PATTERNS["action"] + r"_\d+", name)]
    return parts if role == "action" and not matches and len(parts) > 1 else matches
