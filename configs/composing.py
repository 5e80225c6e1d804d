"""Compose validated `Settings` from overrides. Every command and Python entry point uses this."""

import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from frame_ecology.configs.hydra_entry import compose_config, convert_hydra_errors, set_hydra_job
from frame_ecology.configs.overrides import (
    CUSTOM_WORLD,
    GROUPS,
    Axis,
    Override,
    SettingsInput,
    expand_grid,
    parse_override,
)
from frame_ecology.configs.settings import Settings
from frame_ecology.configs.validation import validate_settings
from frame_ecology.errors import Refused

_compose_built_in_groups = functools.cache(compose_config)


class Job(NamedTuple):
    settings: Settings
    keys: tuple[str, ...] = ()  # the overridden keys; tables show those whose values vary

    def replace_settings(self, **changes: Any) -> "Job":
        return Job(self.settings.model_copy(update=changes), self.keys)


def compose(overrides: Sequence[str] = ()) -> Settings:
    """Compose and validate the settings of one run, without running it.

    Args:
        overrides: Strings in Hydra's grammar, each with a single value, such as
            `["world=rover", "judge.window=2"]`.

    Returns:
        The frozen `Settings`. Values that depend on the world or the machine are still `"auto"`.

    Raises:
        Refused: If an override is malformed or has several values, or if its key or value is
            invalid.
    """
    return compose_jobs([overrides])[0].settings


def compose_grid(settings: Sequence[SettingsInput | Axis]) -> list[Job]:
    """Return a job for each combination of the swept values."""
    return compose_jobs(expand_grid(settings))


def compose_jobs(job_overrides: Iterable[Sequence[str | Override]]) -> list[Job]:
    """Return a job for each list of single-valued overrides.

    Hydra takes about 65 ms to compose, so it is called once for each distinct choice of groups.
    """
    # The cache is local to this call, because users' YAML files may change between calls.
    compose_user_groups = functools.cache(compose_config)
    # All jobs share one resolver cache, so that ${now:...} has the same value in each.
    resolver_cache = OmegaConf.create()
    jobs = []
    for job_index, items in enumerate(job_overrides):
        overrides = [parse_override(item) if isinstance(item, str) else item for item in items]
        groups = [override for override in overrides if override.operation == "compose"]
        # A world class implies world=custom, which is sorted first so that a named world overrides
        # it.
        groups.sort(key=lambda override: override != CUSTOM_WORLD)
        is_built_in = all(override.key in GROUPS for override in groups)
        compose_groups = _compose_built_in_groups if is_built_in else compose_user_groups
        values = copy.deepcopy(compose_groups(tuple(override.text for override in groups)))
        for override in overrides:
            if override.operation != "compose":
                _apply_override(values, override)
        if "${" in repr(values):
            values = _resolve_interpolations(values, overrides, job_index, resolver_cache)
        jobs.append(Job(validate_settings(values), tuple(override.key for override in overrides)))
    return jobs


def _apply_override(values: dict[str, Any], override: Override) -> None:
    *sections, name = override.key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise Refused(
                f"{override.key} is not a setting, because {section} has no nested keys; set "
                f"{section}=VALUE"
            )
    if override.operation == "assign":
        values[name] = _merge_values(values.get(name), override.value)
    elif name in values and override.value in (None, values[name]):
        del values[name]
    else:
        raise Refused(f"{override.text} matches no setting to delete; remove the override")


def _merge_values(old: Any, new: Any) -> Any:
    """Merge dictionaries recursively, as Hydra does. Any other `new` value replaces `old`."""
    if not isinstance(new, dict):
        return new
    old = old if isinstance(old, dict) else {}
    return old | {key: _merge_values(old.get(key), value) for key, value in new.items()}


def _resolve_interpolations(
    values: dict[str, Any], overrides: list[Override], job_index: int, resolver_cache: DictConfig
) -> Any:
    texts = [override.text for override in overrides if override.text]
    reads_hydra = "${hydra:" in repr(values)
    with set_hydra_job(texts, job_index) if reads_hydra else convert_hydra_errors():
        config = OmegaConf.create(values)
        OmegaConf.copy_cache(resolver_cache, config)
        resolved = OmegaConf.to_container(config, resolve=True)
    OmegaConf.copy_cache(config, resolver_cache)
    return resolved
