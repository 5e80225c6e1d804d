"""Convert a data source and overrides to the jobs of `discover`, or the settings of `read_log`."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

from frame_ecology.configs.composing import Job, compose_grid
from frame_ecology.configs.hydra_entry import CONFIG_MODULE
from frame_ecology.configs.launch import refuse_launch_settings
from frame_ecology.configs.logs import TABLE_NAME_PATTERN, LogSettings
from frame_ecology.configs.overrides import SettingsInput, build_axes
from frame_ecology.configs.validation import validate_section
from frame_ecology.errors import Refused

DISCOVER_DEFAULTS = {"rules": "discover", "seed": range(1, 6)}

FilePath = str | os.PathLike[str]
Source = FilePath | list[FilePath] | type


def compose_discovery_jobs(source: Source, overrides: Sequence[SettingsInput]) -> list[Job]:
    """Return the jobs of `discover`, one for each seed."""
    sweep_axes = build_axes(*overrides)
    refuse_launch_settings(sweep_axes)
    keys = {axis.key for axis in sweep_axes}
    if conflicts := keys & {"world", "world.id", "world.path"}:
        raise Refused(
            f"the source {source} selects the world; omit the override {conflicts.pop()}="
        )
    defaults = {key: value for key, value in DISCOVER_DEFAULTS.items() if key not in keys}
    all_jobs = compose_grid([_infer_world_settings(source), defaults, *sweep_axes])
    distinct_jobs = list({repr(job.settings): job for job in all_jobs}.values())
    if len({job.settings.seed for job in distinct_jobs}) < len(distinct_jobs):
        fix = "give every other key one value, or sweep with `run -m`"
        swept_keys = [axis.key for axis in sweep_axes if len(axis.choices) > 1]
        swept = ", ".join(key for key in swept_keys if key != "seed")
        cause = f"{swept} has several values, but discover compares seeds of one setting"
        raise Refused(f"{cause}; {fix}")
    return distinct_jobs


def build_log_settings(
    paths: list[str], overrides: SettingsInput | Sequence[SettingsInput] | None
) -> LogSettings:
    """Return the settings for reading `paths`. Keys in `overrides` may omit the `world.` prefix."""
    settings = overrides if isinstance(overrides, list | tuple) else [overrides or {}]
    values: dict[str, Any] = {}
    for axis in build_axes(*map(_add_world_prefix, settings)):
        if len(axis.choices) > 1:
            raise Refused(
                f"{axis.key} has several values, but read_log cannot sweep; pass one value"
            )
        override, *_ = axis.choices[0]
        if override.operation == "assign":
            values[override.key.removeprefix("world.")] = override.value
        elif override.text != "world=log":
            raise Refused(f"{override.text} is not a setting of a log; omit this override")
    if "path" in values:
        raise Refused(f"world.path={values['path']} conflicts with source={paths}; omit world.path")
    return validate_section(LogSettings, values | {"path": paths}, "world.")


def _add_world_prefix(settings: Any) -> Any:
    if not isinstance(settings, Mapping):
        return settings
    fields = LogSettings.model_fields
    return {f"world.{key}" if key in fields else key: value for key, value in settings.items()}


def _infer_world_settings(source: Source) -> dict[str, Any]:
    if isinstance(source, list):
        # Lists are swept, so wrap `source`, which may itself be a list of paths, as a single value.
        return {"world": "log", "world.path": [source]}
    choices = {
        file.name.removesuffix(".yaml") for file in (files(CONFIG_MODULE) / "world").iterdir()
    }
    world_names = sorted(choices - {"gym", "log"})
    if isinstance(source, type) or source in world_names:
        return {"world": source}
    path = os.path.expanduser(source)
    is_gym_id = re.fullmatch(r"[\w.]+:[\w/-]+|[\w./:-]+-v\d+", str(source))
    # A directory named after a Gymnasium id, such as CartPole-v1, probably holds records, not a
    # log.
    is_log_directory = os.path.isdir(path) and not (is_gym_id and "/" not in path)
    if os.path.isfile(path) or is_log_directory or re.fullmatch(TABLE_NAME_PATTERN, path):
        return {"world": "log", "world.path": source}
    if is_gym_id:
        return {"world": "gym", "world.id": source}
    alternatives = f"a Gymnasium id such as CartPole-v1, or one of {', '.join(world_names)}"
    raise Refused(f"{source} is not a file, a directory, {alternatives}")
