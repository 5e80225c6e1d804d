"""Build the wrappers for the settings `world.jitter`, `world.distractors` and `world.shift_at`."""

__lazy_modules__ = ["scipy.stats"]

import inspect
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy.stats import special_ortho_group
from torch import Tensor

from frame_ecology.configs.components import get_constructor_kwargs
from frame_ecology.configs.validation import validate_section
from frame_ecology.configs.worlds import ChangeSettings
from frame_ecology.errors import Refused
from frame_ecology.randomness import create_rng
from frame_ecology.types import Scale
from frame_ecology.user_code import inspect_user_code
from frame_ecology.worlds.world import Simulated, World, overrides_any_hook
from frame_ecology.worlds.wrappers import Distracted, Jittered, Shifted, unwrap_world

# The number of episodes sampled to find the state's continuous elements and the jitter region.
SAMPLE_EPISODE_COUNT = 100


def split_world_settings(
    world_class: type[World], settings: dict[str, Any]
) -> tuple[dict[str, Any], ChangeSettings]:
    """Split a world's settings into constructor keywords and settings for wrappers."""
    keywords = get_constructor_kwargs(settings)
    changes = {
        key: keywords.pop(key)
        for key in ChangeSettings.get_defaults()
        if key in keywords and not _accepts_keyword(world_class, key)
    }
    if changes and not issubclass(world_class, Simulated):
        cause = f"world.{next(iter(changes))} needs a simulated world, not {world_class.__name__}"
        raise Refused(f"{cause}; omit the setting, or subclass frame_ecology.Simulated")
    return keywords, validate_section(ChangeSettings, changes, "world.")


def _accepts_keyword(world_class: type[World], key: str) -> bool:
    """Return whether a constructor has the parameter `key`, or reads it from its `**kwargs`."""
    for base_class in world_class.__mro__:
        if "__init__" in vars(base_class):
            parameters = inspect.signature(vars(base_class)["__init__"]).parameters
            if key in parameters:
                return True
            if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
                return False
            if key in inspect_user_code(base_class).names:
                return True
    return False


def wrap_world(world: World, changes: ChangeSettings, seed: int) -> World:
    """Add jitter and distractors. Shifts are added by `shifted` when a run reaches them."""
    if not isinstance(world, Simulated):
        return world
    if changes.shift_at and changes.shift == "actions" and world.actions == 1:
        raise Refused(
            "world.shift=actions needs at least 2 actions to permute, but the world has "
            f"actions={world.actions}; use world.shift=readings"
        )
    if changes.jitter:
        world = _add_jitter(world, changes, create_rng(seed, "jitter"))
    if changes.distractors:
        world = Distracted(world, changes.distractors, changes.distractor_noise)
    return world


def shift_world(
    world: World, changes: ChangeSettings, seed: int, scale: Scale, shift_count: int
) -> World:
    """Return the world after `shift_count` shifts."""
    if changes.shift_back and shift_count % 2 == 0:
        shift_count = 0
    if not shift_count:
        return world
    assert isinstance(world, Simulated)
    rotation, action_map = None, np.arange(world.actions)
    if changes.shift != "actions":
        # Use the unwrapped world's sensor count, because distractor sensors are not rotated.
        observation_dim = unwrap_world(world).sensors
        matrix, rng = np.eye(world.sensors), create_rng(seed, "rotation", shift_count)
        block = slice(observation_dim)
        matrix[block, block] = _sample_rotation(observation_dim, shift_count, rng)
        rotation = world.tensor(matrix)
    if changes.shift != "readings":
        for shift in range(shift_count if changes.shift_back else 1, shift_count + 1):
            cycle = create_rng(seed, "permutation", shift).permutation(world.actions)
            # A cyclic permutation, so that no action maps to itself.
            action_map[cycle] = action_map[np.roll(cycle, 1)]
    return Shifted(world, scale, rotation, world.tensor(action_map))


def _sample_rotation(observation_dim: int, shift_count: int, rng: Generator) -> Any:
    """Sample a uniform rotation. With one dimension there is none, so the sign alternates."""
    if observation_dim == 1:
        return (-1) ** shift_count
    return special_ortho_group.rvs(observation_dim, random_state=rng)


def _add_jitter(world: Simulated, changes: ChangeSettings, rng: Generator) -> Jittered:
    name = type(world).__name__
    if overrides_any_hook(world, "stream", "stream_at", "exam", "exam_at"):
        cause = f"world.jitter cannot perturb {name}, which makes its own streams"
        raise Refused(f"{cause}; omit world.jitter, and add the noise in {name} itself")
    states = world.stream_under(
        None, world.repeat_episode_index(0, SAMPLE_EPISODE_COUNT), rng
    ).states
    assert states is not None
    if states.ndim != 2:
        raise Refused(
            "world.jitter needs states of shape [batch, state_dim], "
            f"but those of {name} have shape {list(states.shape)}"
        )
    stds = torch.zeros(states.shape[1], device=world.device)
    try:
        stds[_find_continuous_indices(world, states)] = changes.jitter
    except (IndexError, TypeError):
        expected = f"a slice, or a list of indices below {states.shape[1]}"
        raise Refused(f"the continuous_state of {name} must be {expected}") from None
    if not stds.any() or not states.is_floating_point():
        cause = f"world.jitter found no continuous element in the state of {name}"
        raise Refused(f"{cause}; use a float state, and list the indices in continuous_state")
    jittered = Jittered(world, stds, border=None)
    if changes.jitter_region < 1:
        coordinates = states[:, jittered.axis].cpu().numpy()
        jittered.threshold = float(np.quantile(coordinates, 1 - changes.jitter_region))
    return jittered


def _find_continuous_indices(world: Simulated, states: Tensor) -> slice | list[int]:
    if isinstance(world.continuous_state, slice):
        return world.continuous_state
    if world.continuous_state is not None:
        return list(world.continuous_state)
    trajectories = states.double().view(SAMPLE_EPISODE_COUNT, world.length, -1)
    is_changing = (trajectories.diff(dim=1) != 0).flatten(0, 1).any(0)
    is_fractional = (trajectories.frac() != 0).flatten(0, 1).any(0)
    return (is_changing & is_fractional).nonzero()[:, 0].tolist()
