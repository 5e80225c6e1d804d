"""Validate a world's streams, and check that they depend only on `rng`."""

import pickle
import random
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from frame_ecology.errors import Refused
from frame_ecology.randomness import create_rng
from frame_ecology.types import Stream
from frame_ecology.worlds.world import Simulated, World

TRIAL_EPISODE_COUNT = 8
RNG_REMEDY = "draw only from the rng that each method is given"


def validate_stream(stream: Stream, world: World) -> Stream:
    """Validate `stream` for the kernels, and move its actions and positions to the CPU."""
    if not isinstance(stream, Stream):
        raise Refused(f"stream returned a {type(stream).__name__}; return a frame_ecology.Stream")
    row_count = len(stream.positions)
    if stream.readings.shape != (row_count, world.sensors) or stream.actions.shape != (row_count,):
        actual = f"readings {list(stream.readings.shape)} and actions {list(stream.actions.shape)}"
        expected = f"[{row_count}, {world.sensors}] and [{row_count}]"
        raise Refused(f"the world's stream has {actual}; the shapes must be {expected}")
    if stream.actions.is_floating_point() or not row_count:
        raise Refused(
            "the stream's actions must be a non-empty tensor of integers, but have "
            f"dtype={stream.actions.dtype} and shape {list(stream.actions.shape)}"
        )
    if world.controls or stream.controls is not None:
        _check_controls(stream.controls, (row_count, world.controls))
    # Use one device-to-host copy, since each copy synchronises the GPU.
    held_out = torch.zeros_like(stream.positions) if stream.held_out is None else stream.held_out
    finite = stream.readings.sum().isfinite().expand(row_count)
    columns = stream.actions, stream.positions, held_out, finite
    on_host = torch.stack([column.to(world.device).long() for column in columns]).cpu().numpy()
    actions, positions, held_out_flags, all_finite = on_host
    if positions[0] != 0:
        raise Refused(f"the stream's positions[0] is {positions[0]}; it must be 0")
    if not positions.any():
        raise Refused(
            "the world's episodes have one reading each (stream.positions is all 0); "
            "the minimum length is 2"
        )
    if (((actions < 0) | (actions >= world.actions)) & (positions > 0)).any():
        raise Refused(
            f"the world's actions must be integers from 0 to {world.actions - 1}, but "
            f"stream.actions ranges from {actions[positions > 0].min()} "
            f"to {actions[positions > 0].max()}"
        )
    if not all_finite[0]:
        raise Refused(
            "stream.readings has a value that is not finite (NaN or infinity); "
            "end the episode before that reading"
        )
    return Stream(
        readings=stream.readings.detach().to(world.device),
        actions=torch.from_numpy(actions),
        positions=torch.from_numpy(positions),
        held_out=None if stream.held_out is None else torch.from_numpy(held_out_flags > 0),
        states=stream.states,
        controls=stream.controls,
    )


def _check_controls(controls: Tensor | None, shape: tuple[int, int]) -> None:
    if controls is None or controls.shape != shape or not controls.isfinite().all():
        cause = f"the world's `controls` is {shape[1]}"
        raise Refused(f"{cause}, so its stream must have finite controls of shape {list(shape)}")


def check_reproducibility(build_world: Callable[[], World]) -> None:
    """Build and sample a world repeatedly, and refuse it if it is not reproducible."""
    initial_rng_state = _get_global_rng_state()
    used, unused = build_world(), build_world()
    rng_state_after_build = _get_global_rng_state()
    first = _draw_observations(unused.stream_at, unused, 0)
    other_seed = _draw_observations(used.stream_at, used, 1)
    repeated = _draw_observations(used.stream_at, used, 0)
    exam = _draw_observations(used.exam_at, used, 2)
    if _get_global_rng_state() != rng_state_after_build:
        raise Refused(f"the world draws from a global random generator; {RNG_REMEDY}")
    if not are_observations_close(first, repeated):
        rebuilt = build_world()
        if are_observations_close(first, _draw_observations(rebuilt.stream_at, rebuilt, 0)):
            raise create_stateful_world_error()
        if rng_state_after_build != initial_rng_state:
            raise Refused(f"the world is built from a global random generator; {RNG_REMEDY}")
        cause = "the world returns different episodes for the same rng"
        raise Refused(f"{cause}; {RNG_REMEDY}, and make the world stateless")
    if are_observations_close(first, other_seed) or are_observations_close(first, exam):
        cause = "the world returns the same episodes for every rng"
        raise Refused(f"{cause}, so frames would train on the exam; {RNG_REMEDY}")
    if isinstance(used, Simulated):
        episodes = used.repeat_episode_index(0, TRIAL_EPISODE_COUNT)
        states = torch.as_tensor(used.start_at(episodes, create_rng(0, "trial"))).clone()
        before = states.clone()
        used.sense_at(states, episodes)
        if not torch.equal(states, before):
            raise Refused(
                f"{type(used).__name__}.sense changes the states argument in place; "
                "clone `states` before modifying it"
            )


def create_stateful_world_error() -> Refused:
    cause = "the world is stateful, so each episode depends on the number of earlier episodes"
    remedy = "change no attribute after __init__; use the episode indices passed to the *_at hooks"
    return Refused(f"{cause} and a run could not resume; {remedy}")


def are_observations_close(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and torch.allclose(a, b, rtol=1e-6, atol=0)


def _draw_observations(generate: Callable[..., Stream], world: World, draw_index: int) -> Tensor:
    stream = generate(
        world.repeat_episode_index(0, TRIAL_EPISODE_COUNT), create_rng(0, "trial", draw_index)
    )
    return validate_stream(stream, world).readings.clone()


def _get_global_rng_state() -> bytes:
    states = [random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()]
    if torch.cuda.is_initialized():
        states.append(torch.cuda.get_rng_state().numpy())
    return pickle.dumps(states)
