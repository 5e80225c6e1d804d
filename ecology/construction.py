"""Imports the classes that the settings name, and resolves their arguments and defaults."""

import copy
import inspect
from typing import Any

import numpy as np
import torch

from frame_ecology.configs.components import (
    COMPONENT_GROUPS,
    PolicySettings,
    get_constructor_kwargs,
)
from frame_ecology.configs.sections import AUTO
from frame_ecology.configs.settings import MAX_ACTION_COUNT, MAX_OBSERVATION_DIM, Settings
from frame_ecology.configs.validation import validate_section, validate_settings
from frame_ecology.ecology.curricula import Curriculum
from frame_ecology.ecology.import_utils import get_canonical_path, import_object
from frame_ecology.ecology.policies import Policy, Random
from frame_ecology.ecology.policy_collector import PolicyCollector
from frame_ecology.ecology.selections import Selection
from frame_ecology.ecology.spawners import Spawner
from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.judge import Judge
from frame_ecology.randomness import create_rng
from frame_ecology.worlds import Simulated, World
from frame_ecology.worlds.changes import split_world_settings, wrap_world
from frame_ecology.worlds.world import overrides_any_hook
from frame_ecology.worlds.wrappers import unwrap_world

# For each section that names a class: its base class, and its constructor's positional arguments.
BASE_CLASSES: dict[str, tuple[type, tuple[str, ...]]] = {
    "world": (World, ("rng", "device")),
    "frames": (Frame, ("sensors", "knobs", "hidden", "actions")),
    "judge": (Judge, ("settings",)),
    "curriculum": (Curriculum, ("settings",)),
    "selection": (Selection, ("settings",)),
    "spawner": (Spawner, ("settings",)),
    "policy": (Policy, ("settings",)),
}


def build_policy_collector(
    policy: Policy, world: World, judge: Judge, seed: int
) -> PolicyCollector | None:
    """Return None for `policy=random`. Refuse a policy that cannot act in `world`."""
    if type(policy) is Random:
        return None
    policy_name, inner = type(policy).__name__, unwrap_world(world)
    if type(policy).values is Policy.values:
        raise Refused(f"the policy {policy_name} is incomplete; implement its method `values`")
    validate_section(PolicySettings, {"epsilon": policy.epsilon, "batch": policy.batch}, "policy.")
    if not isinstance(policy.frames, int) or policy.frames < 1:
        raise Refused(f"{policy_name}.frames is {policy.frames!r}; use an integer of 1 or more")
    can_step = isinstance(inner, Simulated) and not overrides_any_hook(inner, "stream", "stream_at")
    if not can_step and not overrides_any_hook(inner, "stream_under"):
        raise Refused(
            f"the policy {policy_name} cannot choose the actions of a {type(inner).__name__}, "
            "which has no `stream_under`; use policy=random, or a simulated or Gymnasium world"
        )
    if world.actions == 1:
        cause = f"the world has only 1 action, so the policy {policy_name} would have no effect"
        raise Refused(f"{cause}; use policy=random")
    length = world.length  # type: ignore[attr-defined]
    takeover = 1 + int(np.flatnonzero(judge.graded(np.arange(length))).max(initial=0))
    return PolicyCollector(policy, seed, takeover if takeover < length else None)


def build_world(
    settings: dict[str, Any],
    seed: int,
    device: torch.device,
    world_class: type[World] | None = None,
) -> World:
    world_class = world_class or import_world_class(settings)
    kwargs, changes = split_world_settings(world_class, settings)
    world = world_class(create_rng(seed, "layout"), device, **copy.deepcopy(kwargs))
    for name, maximum in ("sensors", MAX_OBSERVATION_DIM), ("actions", MAX_ACTION_COUNT):
        count = getattr(world, name, 0)
        if not 1 <= count <= maximum:
            cause = f"the world has {count} {name}"
            raise Refused(f"{cause}; the world's `{name}` attribute must be from 1 to {maximum:,}")
    world.device, world.sensors, world.actions = device, int(world.sensors), int(world.actions)
    if changes.distractors > (max_distractors := MAX_OBSERVATION_DIM - world.sensors):
        raise Refused(
            f"world.distractors={changes.distractors} is too large, since a world can have "
            f"{MAX_OBSERVATION_DIM:,} sensors at most; use {max_distractors} or fewer"
        )
    return wrap_world(world, changes, seed)


def resolve_defaults(settings: Settings, observation_dim: int) -> Settings:
    """Replace each `auto` value with the default of the component that uses it."""
    for section_name in ("judge", *COMPONENT_GROUPS):
        defaults = import_class(settings, section_name).get_auto_values(settings, observation_dim)
        settings = apply_defaults(settings, defaults)
    return settings


def apply_defaults(settings: Settings, defaults: dict[str, Any]) -> Settings:
    """Replace each `auto` value for which `defaults` has a dotted key."""
    for key, value in defaults.items():
        section_name, field = key.split(".")
        section = getattr(settings, section_name)
        if getattr(section, field) == AUTO:
            updated = section.model_copy(update={field: value})
            settings = settings.model_copy(update={section_name: updated})
    return settings


def import_class(settings: Settings, section_name: str) -> Any:
    section = getattr(settings, section_name)
    target = section["_target_"] if isinstance(section, dict) else section.target
    return import_object(f"{section_name}._target_", target, BASE_CLASSES[section_name][0])


def import_world_class(settings: dict[str, Any]) -> type[World]:
    return import_object("world._target_", settings["_target_"], World)


def import_named_objects(settings: Settings) -> dict[str, Any]:
    """Return every class and function that the settings name, by dotted key."""
    objects = {f"{name}._target_": import_class(settings, name) for name in BASE_CLASSES}
    if "." in settings.ecology.proposal:
        objects["ecology.proposal"] = import_object("ecology.proposal", settings.ecology.proposal)
    metrics = {f"metrics.{path}": import_object("metrics", path) for path in settings.metrics}
    return objects | metrics


def normalize_targets(settings: Settings) -> Settings:
    """Make each import path canonical, and check each constructor's arguments."""
    values = settings.to_dict()
    for key, imported in import_named_objects(settings).items():
        name, field = key.split(".", 1)
        if name == "metrics":
            values[name][values[name].index(field)] = get_canonical_path(imported, field)
        else:
            values[name][field] = get_canonical_path(imported, values[name][field])
    _, changes = split_world_settings(import_class(settings, "world"), values["world"])
    values["world"] |= changes.model_dump(exclude_unset=True)
    settings = validate_settings(values)
    for name, (_, positional) in BASE_CLASSES.items():
        cls = import_class(settings, name)
        try:
            inspect.signature(cls).bind(*positional, **get_arguments(settings, name))
        except TypeError as error:
            condition = "with world=custom " if name == "world" else ""
            raise Refused(
                f"{name}._target_={values[name]['_target_']} cannot be built ({error}); "
                f"{condition}its constructor must accept {', '.join(positional)} and each "
                f"+{name}.KEY"
            ) from None
    return settings


def get_arguments(settings: Settings, section_name: str) -> dict[str, Any]:
    """Return a constructor's keyword arguments. A component gets a copy, which it may modify."""
    section = getattr(settings, section_name)
    if section_name == "world":
        return split_world_settings(import_class(settings, "world"), section)[0]
    return copy.deepcopy(
        get_constructor_kwargs(section) if isinstance(section, dict) else section.extra_kwargs
    )
