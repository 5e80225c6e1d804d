"""A Gymnasium environment."""

import contextlib
import functools
import hashlib
import inspect
import itertools
import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.configs.settings import MAX_ACTION_COUNT
from frame_ecology.errors import Refused, format_error
from frame_ecology.types import Array, Stream
from frame_ecology.user_code import inspect_user_code
from frame_ecology.worlds.names import Names
from frame_ecology.worlds.world import ActionSelector, World


class Segment(NamedTuple):
    """Consecutive observations of an episode, with the seed and actions that reproduce them."""

    observations: Array  # Shape [time steps, sensors].
    seed: int  # The seed that was passed to `env.reset`.
    actions: Array  # The action, or the controls, before each observation of the whole episode.
    start_index: int  # The index of the segment's first observation in the episode.

    def get_actions(self, offset: int = 0) -> Array:
        """Return the action that leads to each observation, or to the one `offset` steps later."""
        return self.actions[self.start_index + offset :][: len(self.observations)]


class Gym(World):
    """Runs whole episodes, then splits them into segments and shuffles those.

    The judge grades the start of each segment. Without splitting, it would see only initial states.
    """

    def __init__(
        self,
        rng: Generator,
        device: torch.device,
        id: str,
        bins: int | None,
        length: int,
        steps: int,
    ) -> None:
        super().__init__(rng, device)
        self.id, self.length, self.steps = id, length, steps
        with _open_environment(id) as env:
            self.sensors = math.prod(env.observation_space.shape)
            self.space = space = env.action_space
            self.env_class, self.spec = type(env.unwrapped), env.spec
        self.data_digest = _hash_module_source(cast(Hashable, self.env_class))
        self.has_box_actions = hasattr(space, "low")
        if not self.has_box_actions:
            self.action_values = list(range(int(space.start), int(space.start + space.n)))
        elif bins is None:
            self.action_values, self.controls = [0], space.low.size
        else:
            self.action_values = _discretize_actions(space, bins, id)
        self.actions = len(self.action_values)
        self.labels = list(range(self.actions)) if self.has_box_actions else self.action_values

    def stream(self, episodes: int, rng: Generator) -> Stream:
        segments = self._sample_segments(episodes, rng)
        observations = [segment.observations for segment in segments]
        if not self.controls:
            return self._build_stream(observations, [segment.get_actions() for segment in segments])
        zero_actions = [np.zeros(len(rows), int) for rows in observations]
        stream = self._build_stream(observations, zero_actions)
        controls = np.concatenate([segment.get_actions(offset=1) for segment in segments])
        return replace(stream, controls=self.tensor(controls.reshape(len(controls), -1)))

    def stream_under(
        self, steer: ActionSelector | None, episodes: Tensor, rng: Generator
    ) -> Stream:
        """Random actions lead to the start of each segment, so the policy cannot choose it."""
        assert steer
        segments = self._sample_segments(len(episodes), rng)
        with contextlib.ExitStack() as stack:
            envs = [stack.enter_context(_open_environment(self.id)) for _ in segments]
            observations = []
            for env, segment in zip(envs, segments, strict=True):
                prefix = segment.actions[: segment.start_index + 1]
                observations.append([self._run_episode(env, segment.seed, prefix)[-1]])
            segment_actions = [[0] for _ in segments]
            active_indices = list(range(len(segments)))
            for position in range(1, self.length):
                active_indices = [
                    i for i in active_indices if segments[i].start_index + position <= self.steps
                ]
                if not active_indices:
                    break
                latest = torch.from_numpy(np.stack([rows[-1] for rows in observations]))
                random_actions = self.tensor(rng.integers(self.actions, size=len(segments)))
                actions = steer(latest.to(self.device), random_actions, position).tolist()
                for index in list(active_indices):
                    observation, is_done = self._step_environment(envs[index], actions[index])
                    observations[index].append(observation)
                    segment_actions[index].append(actions[index])
                    if is_done:
                        active_indices.remove(index)
        return self._build_stream(observations, segment_actions)

    def layout(self) -> dict[str, Tensor]:
        return Names(actions=self.labels).to_layout()

    def code_digest(self) -> str | None:
        if self.env_class.__module__.startswith("gymnasium."):
            return None
        arguments = self.spec.entry_point, self.spec.kwargs, self.spec.max_episode_steps
        return inspect_user_code(self.env_class, *arguments).digest

    def find_unused_keys(self) -> dict[str, str]:
        if self.has_box_actions:
            return {}
        return {"world.bins": f"the actions of {self.id} are discrete"}

    def _sample_segments(self, count: int, rng: Generator) -> list[Segment]:
        segments: list[Segment] = []
        # Each call opens its own environment, since calls come from different threads and many
        # simulators must be stepped and closed on the thread that created them.
        with _open_environment(self.id) as env:
            while len(segments) < count:
                actions, seed = self._sample_actions(rng), int(rng.integers(2**31))
                observations = self._run_episode(env, seed, actions[: self.steps + 1])
                chunk_count, start_index = math.ceil(len(observations) / self.length), 0
                for chunk in np.array_split(observations, chunk_count):
                    segments.append(Segment(chunk, seed, actions, start_index))
                    start_index += len(chunk)
        return [segments[index] for index in rng.permutation(len(segments))[:count]]

    def _sample_actions(self, rng: Generator) -> Array:
        if not self.controls:
            return rng.integers(self.actions, size=self.steps + 1)
        space = self.space
        # One extra row holds the controls that follow the last observation.
        values = rng.uniform(space.low, space.high, (self.steps + 2, *space.shape))
        return (values if space.dtype.kind == "f" else values.round()).astype(space.dtype)

    def _run_episode(self, env: Any, seed: int, actions: Array) -> Array:
        """Return the observations [T, O] until the episode ends or `actions` run out."""
        observations = [_copy_observation(env.reset(seed=seed)[0])]
        for action in actions[1:]:
            observation, is_done = self._step_environment(env, action)
            observations.append(observation)
            if is_done:
                break
        return np.stack(observations)

    def _step_environment(self, env: Any, action: Any) -> tuple[Array, bool]:
        value = action if self.controls else self.action_values[action]
        if self.has_box_actions:
            value = np.array(value)  # Copy the action, since an environment may clip it in place.
        observation, _, terminated, truncated, _ = env.step(value)
        return _copy_observation(observation), terminated or truncated

    def _build_stream(self, observations: list[Any], segment_actions: list[Any]) -> Stream:
        columns = observations, segment_actions, [np.arange(len(rows)) for rows in segment_actions]
        return Stream(*(torch.from_numpy(np.concatenate(rows)).to(self.device) for rows in columns))


def _copy_observation(observation: Any) -> Array:
    """An environment may reuse one array for all its observations."""
    return np.array(observation, float).ravel()


@contextlib.contextmanager
def _open_environment(id: str) -> Iterator[Any]:
    """Open the environment, with array observations and Discrete or bounded Box actions."""
    try:
        import gymnasium  # Imported locally, because Gymnasium is an optional dependency.
    except ImportError:
        raise Refused(f"{id} needs Gymnasium; pip install 'frame-ecology[gym]'") from None
    try:
        env = gymnasium.make(id, disable_env_checker=True)
    except Exception as error:
        remedy = "check world.id, and install the packages that the environment requires"
        raise Refused(f"Gymnasium cannot make {id} ({format_error(error)}); {remedy}") from None
    with contextlib.closing(env):
        space = env.action_space
        is_bounded_box = isinstance(space, gymnasium.spaces.Box) and space.is_bounded()
        if not is_bounded_box and not isinstance(space, gymnasium.spaces.Discrete):
            remedy = "wrap the environment so that action_space is Discrete or a bounded Box"
            raise Refused(
                f"world.id={id} has an unsupported {type(space).__name__} action space; {remedy}"
            )
        if isinstance(env.observation_space, gymnasium.spaces.Box):
            yield env
        elif _is_flattenable(env.observation_space):
            yield gymnasium.wrappers.FlattenObservation(env)
        else:
            raise Refused(
                f"world.id={id} has a {type(env.observation_space).__name__} observation space, "
                "which cannot be flattened to a fixed length; wrap the environment so that "
                "observation_space is a Box"
            )


def _is_flattenable(space: Any) -> bool:
    try:
        return space.is_np_flattenable
    except NotImplementedError:  # A custom Space subclass need not implement `is_np_flattenable`.
        return False


def _discretize_actions(space: Any, bins: int, id: str) -> list[Any]:
    """Return every combination of the bin values of a Box's elements, the last varying fastest."""
    element_values = []
    for low, high in zip(space.low.flat, space.high.flat, strict=True):
        edges = np.linspace(low, high, bins + 1)
        values = (0.5 * (edges[:-1] + edges[1:])).astype(space.dtype)
        # Casting to an integer dtype has mapped several bins to the same action value.
        if space.dtype.kind != "f" and len(set(values)) < bins:
            values = np.unique(np.linspace(low, high, bins).round())
        element_values.append(values)
    if math.prod(map(len, element_values)) > MAX_ACTION_COUNT:
        raise Refused(
            f"{id} has {space.low.size} action elements, so world.bins={bins} gives more than "
            f"{MAX_ACTION_COUNT:,} actions; lower world.bins, or use rules=rollout with no bins"
        )
    combinations = itertools.product(*element_values)
    return [np.array(values, space.dtype).reshape(space.shape) for values in combinations]


@functools.cache
def _hash_module_source(env_class: Any) -> str | None:
    """Detects an environment that changed between releases of Gymnasium."""
    try:
        source = inspect.getsource(inspect.getmodule(env_class) or env_class)
    except (OSError, TypeError):
        # The source is unavailable for a class defined in a notebook or a C extension.
        return None
    return hashlib.sha256(source.encode()).hexdigest()[:12]
