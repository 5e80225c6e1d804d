"""Finds settings that nothing uses. Sweeping one would give identical runs under different ids."""

from collections.abc import Collection
from typing import Any

from frame_ecology.configs.components import (
    BUILT_IN_COMPONENTS,
    COMPONENT_GROUPS,
    get_constructor_kwargs,
)
from frame_ecology.configs.composing import compose
from frame_ecology.configs.sections import ComponentSettings
from frame_ecology.configs.settings import BUILT_IN_RULES, JudgeSettings, Settings
from frame_ecology.configs.shared import PopulationSettings
from frame_ecology.configs.worlds import BUILT_IN_WORLDS, DEFAULT_BIN_COUNT, ChangeSettings
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.judge import Judge
from frame_ecology.user_code import inspect_user_code

OPEN_GATE = 1e9  # With this `frames.gate`, every frame maps every observation.


def refuse_unused_keys(
    settings: Settings, explicit_keys: Collection[str], unused: dict[str, str]
) -> None:
    """Refuse an unused key that the user set, on the command line or in a configuration file.

    `settings` must still have its `auto` values.
    """
    for key, reason in unused.items():
        if key in explicit_keys or _get_setting_value(settings, key) not in _list_defaults(
            settings, key
        ):
            raise Refused(f"{key} would have no effect, since {reason}; remove this setting")


def find_unused_keys(run: Run) -> dict[str, str]:
    """Return each key of the components and the world that has no effect, with the reason."""
    settings = run.settings
    components: list[Any] = [run.judge, *run.components.values()]
    keys = [f"judge.{name}" for name in JudgeSettings.get_defaults() if name != "_target_"]
    for section in "schedule", "search", "ecology":
        keys += [f"{section}.{name}" for name, _ in getattr(settings, section)]
    for group in COMPONENT_GROUPS:
        if (section_values := getattr(settings, group))["_target_"] in BUILT_IN_COMPONENTS:
            keys += [f"{group}.{name}" for name in get_constructor_kwargs(section_values)]

    names = ", ".join(f"{group}={getattr(settings, group)['name']}" for group in COMPONENT_GROUPS)
    reason = f"none of the components ({names} and a {type(run.judge).__name__}) uses it"
    reasons: dict[str, str | None] = dict.fromkeys(keys, reason)
    models: list[type[ComponentSettings]] = [PopulationSettings]
    for model in models + [model for item in components for model in item.settings_models]:
        reasons |= model.explain_keys(settings)
    if not (run.selection.ranks_ungraded_frames or run.judge.has_running_averages):
        reason = "the selection and the judge ignore a new frame's initial score"
        reasons |= dict.fromkeys(["ecology.born_at", "ecology.spawned_at"], reason)
    elif settings.frames.gate >= OPEN_GATE and settings.ecology.founders:
        reasons["ecology.born_at"] = "with this frames.gate no observation is unmapped"
    for component in components:
        reasons |= dict.fromkeys(_find_accessed_keys(component, keys))
    unused = {key: reason for key in keys if (reason := reasons[key] or "")}
    return unused | run.episodes.world.find_unused_keys() | run.episodes.changes.find_unused_keys()


def _find_accessed_keys(component: Any, keys: list[str]) -> list[str]:
    """A user's component uses `section.name` if its code accesses both attributes."""
    code = inspect_user_code(type(component))
    sections = code.names | ({"judge"} if isinstance(component, Judge) else set())
    split_keys = [key.split(".") for key in keys]
    return [
        f"{section}.{name}"
        for section, name in split_keys
        if section in sections and name in code.external_names
    ]


def _list_defaults(settings: Settings, key: str) -> list[Any]:
    """Return the values that `key` can have without the user having set it."""
    section, name = key.split(".")
    if section in COMPONENT_GROUPS:
        component = BUILT_IN_COMPONENTS[getattr(settings, section)["_target_"]]
        return [component.schema.get_defaults()[name]]
    if key == "world.bins":
        return [DEFAULT_BIN_COUNT, None]
    if section == "world":
        schema = BUILT_IN_WORLDS.get(settings.world["_target_"], ChangeSettings)
        return [schema.get_defaults()[name]]
    default = getattr(settings, section).get_defaults()[name]
    if _get_setting_value(settings, key) == default or settings.rules not in BUILT_IN_RULES:
        return [default]
    return [default, _get_setting_value(compose([f"rules={settings.rules}"]), key)]


def _get_setting_value(settings: Settings, key: str) -> Any:
    section_name, field = key.split(".")
    section = getattr(settings, section_name)
    return (section if isinstance(section, dict) else section.to_dict())[field]
