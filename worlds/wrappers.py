"""Wrappers that each change one aspect of a simulated world, and are `Simulated` themselves."""

import zlib
from dataclasses import replace
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.randomness import create_rng, draw_normal
from frame_ecology.types import Scale, Stream
from frame_ecology.worlds.world import Simulated, World

FORWARDED_ATTRIBUTES = (
    "sensors",
    "actions",
    "controls",
    "device",
    "raw",
    "block",
    "notes",
    "data_digest",
)


def unwrap_world(world: World) -> World:
    return world.unwrapped if isinstance(world, Wrapper | FixedEpisodeWorld) else world


class Wrapper(Simulated):
    """Forwards every hook to `inner`. Hooks without episode indices use episode 0."""

    def __init__(self, inner: Simulated) -> None:
        self.inner = inner
        self.unwrapped = unwrap_world(inner)
        for name in (*FORWARDED_ATTRIBUTES, "noise", "length"):
            setattr(self, name, getattr(inner, name, None))

    def start_at(self, episodes: Tensor, rng: Generator) -> Tensor:
        return self.as_tensor(self.inner.start_at(episodes, rng))

    def move_at(self, states: Tensor, actions: Tensor, episodes: Tensor, rng: Generator) -> Tensor:
        return self.as_tensor(self.inner.move_at(states, actions, episodes, rng))

    def sense_at(self, states: Tensor, episodes: Tensor) -> Tensor:
        return self.as_tensor(self.inner.sense_at(states, episodes))

    def add_observation_noise(self, readings: Tensor, rng: Generator) -> Tensor:
        return self.as_tensor(self.inner.add_observation_noise(readings, rng))

    def stream_at(self, episodes: Tensor, rng: Generator) -> Stream:
        return self.transform_stream(self.inner.stream_at(episodes, rng), rng)

    def exam_at(self, episodes: Tensor, rng: Generator) -> Stream:
        return self.transform_stream(self.inner.exam_at(episodes, rng), rng)

    def transform_stream(self, stream: Stream, rng: Generator) -> Stream:
        """Convert the inner world's episodes into this world's."""
        return stream

    def start(self, count: int, rng: Generator) -> Tensor:
        return self.start_at(self.repeat_episode_index(0, count), rng)

    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        """Seed any noise from the arguments, so that the transition can be replayed."""
        key = zlib.crc32(states.cpu().numpy().tobytes() + actions.cpu().numpy().tobytes())
        return self.move_at(
            states, actions, self.repeat_episode_index(0, len(states)), create_rng(key, "move")
        )

    def sense(self, states: Tensor) -> Tensor:
        return self.sense_at(states, self.repeat_episode_index(0, len(states)))

    def stream(self, episodes: int, rng: Generator) -> Stream:
        return self.stream_at(self.repeat_episode_index(0, episodes), rng)

    def exam(self, episodes: int, rng: Generator) -> Stream:
        return self.exam_at(self.repeat_episode_index(0, episodes), rng)

    def scale(self, sample: Stream) -> Scale:
        return self.inner.scale(sample)

    def layout(self) -> dict[str, Tensor]:
        return self.inner.layout()

    def code_digest(self) -> str | None:
        return self.inner.code_digest()

    def find_unused_keys(self) -> dict[str, str]:
        return self.inner.find_unused_keys()


class Jittered(Wrapper):
    """Adds noise to the state after each transition that starts in the jitter region."""

    def __init__(self, inner: Simulated, stds: Tensor, border: float | None) -> None:
        super().__init__(inner)
        # The noise's standard deviation for each state element; 0 for a discrete element.
        self.stds = stds
        self.axis = int(stds.nonzero()[0])
        # Jitter applies where state[axis] >= border, or everywhere if `border` is None.
        self.threshold = border

    def move_at(self, states: Tensor, actions: Tensor, episodes: Tensor, rng: Generator) -> Tensor:
        in_region = True if self.threshold is None else states[:, self.axis] >= self.threshold
        next_states = super().move_at(states, actions, episodes, rng)
        jittered = next_states + self.stds * draw_normal(rng, next_states.shape, self.device)
        is_applied = self.as_tensor(self.inner.is_possible(jittered)) & in_region
        return torch.where(is_applied[:, None], jittered, next_states)

    def stream_at(self, episodes: Tensor, rng: Generator) -> Stream:
        return self.stream_under(None, episodes, rng)

    exam_at = stream_at


class Distracted(Wrapper):
    """Appends sensors that observe only Gaussian noise."""

    def __init__(self, inner: Simulated, distractor_count: int, std: float) -> None:
        super().__init__(inner)
        self.distractor_count, self.std = distractor_count, std
        self.sensors = inner.sensors + distractor_count

    def sense_at(self, states: Tensor, episodes: Tensor) -> Tensor:
        return self._pad_distractors(super().sense_at(states, episodes), 0)

    def add_observation_noise(self, readings: Tensor, rng: Generator) -> Tensor:
        return self._append_noise(
            super().add_observation_noise(readings[..., : -self.distractor_count], rng), rng
        )

    def transform_stream(self, stream: Stream, rng: Generator) -> Stream:
        return replace(stream, readings=self._append_noise(stream.readings, rng))

    def scale(self, sample: Stream) -> Scale:
        """Leave the distractors unscaled, so that they keep their standard deviation."""
        inner_scale = self.inner.scale(
            replace(sample, readings=sample.readings[:, : -self.distractor_count])
        )
        return Scale(
            self._pad_distractors(inner_scale.mean, 0),
            self._pad_distractors(inner_scale.deviation, 1),
        )

    def _pad_distractors(self, values: Tensor, fill: float) -> Tensor:
        return torch.nn.functional.pad(values, (0, self.distractor_count), value=fill)

    def _append_noise(self, readings: Tensor, rng: Generator) -> Tensor:
        noise = draw_normal(rng, (*readings.shape[:-1], self.distractor_count), readings.device)
        return torch.cat([readings, self.std * noise], -1)


class Shifted(Wrapper):
    """Rotates the standardised observations and permutes the actions."""

    def __init__(
        self, inner: Simulated, fixed_scale: Scale, rotation: Tensor | None, effects: Tensor
    ) -> None:
        super().__init__(inner)
        self.fixed_scale = fixed_scale
        self.rotation = rotation  # The rotation matrix of the observations, [sensors, sensors].
        self.action_map = effects  # Maps each action index to the inner world's action index.

    def move_at(self, states: Tensor, actions: Tensor, episodes: Tensor, rng: Generator) -> Tensor:
        return super().move_at(states, self.action_map[actions], episodes, rng)

    def sense_at(self, states: Tensor, episodes: Tensor) -> Tensor:
        return self.rotate_observations(super().sense_at(states, episodes))

    def add_observation_noise(self, readings: Tensor, rng: Generator) -> Tensor:
        return self.rotate_observations(
            super().add_observation_noise(self.rotate_observations(readings, back=True), rng)
        )

    def transform_stream(self, stream: Stream, rng: Generator) -> Stream:
        # The action at position 0 is unused and may be out of range.
        inner_actions = stream.actions.to(self.device) * (stream.positions.to(self.device) > 0)
        actions = self.action_map.argsort()[inner_actions]
        return replace(stream, readings=self.rotate_observations(stream.readings), actions=actions)

    def scale(self, sample: Stream) -> Scale:
        return self.fixed_scale

    def rotate_observations(self, readings: Tensor, back: bool = False) -> Tensor:
        if self.rotation is None:
            return readings
        rotation = self.rotation if back else self.rotation.T
        if self.raw:
            return readings.float() @ rotation
        return self.fixed_scale.invert(self.fixed_scale.apply(readings.to(self.device)) @ rotation)


class FixedEpisode(Wrapper):
    """Fixes the episode index at `episode`, and keeps the run's standardisation."""

    def __init__(self, inner: Simulated, fixed_scale: Scale, episode: int) -> None:
        super().__init__(inner)
        self.fixed_scale, self.episode = fixed_scale, episode

    def start_at(self, episodes: Tensor, rng: Generator) -> Tensor:
        return super().start_at(self._fix_indices(episodes), rng)

    def move_at(self, states: Tensor, actions: Tensor, episodes: Tensor, rng: Generator) -> Tensor:
        return super().move_at(states, actions, self._fix_indices(episodes), rng)

    def sense_at(self, states: Tensor, episodes: Tensor) -> Tensor:
        return super().sense_at(states, self._fix_indices(episodes))

    def stream_at(self, episodes: Tensor, rng: Generator) -> Stream:
        return super().stream_at(self._fix_indices(episodes), rng)

    def exam_at(self, episodes: Tensor, rng: Generator) -> Stream:
        return super().exam_at(self._fix_indices(episodes), rng)

    def scale(self, sample: Stream) -> Scale:
        return self.fixed_scale

    def _fix_indices(self, episodes: Tensor) -> Tensor:
        return torch.full_like(episodes, self.episode)


class FixedEpisodeWorld(World):
    """The equivalent of `FixedEpisode` for a world that is not `Simulated`."""

    def __init__(self, inner: World, fixed_scale: Scale, episode: int) -> None:
        self.unwrapped, self.fixed_scale, self.episode = inner, fixed_scale, episode
        for name in FORWARDED_ATTRIBUTES:
            setattr(self, name, getattr(inner, name))

    def stream(self, episodes: int, rng: Generator) -> Stream:
        return self.unwrapped.stream_at(self.repeat_episode_index(self.episode, episodes), rng)

    def exam(self, episodes: int, rng: Generator) -> Stream:
        return self.unwrapped.exam_at(self.repeat_episode_index(self.episode, episodes), rng)

    def scale(self, sample: Stream) -> Scale:
        return self.fixed_scale

    def layout(self) -> dict[str, Tensor]:
        return self.unwrapped.layout()


def find_wrapper(world: World, wrapper_class: type[Wrapper]) -> Any:
    """Return the outermost wrapper of `wrapper_class` around a world, or None."""
    while isinstance(world, Wrapper) and not isinstance(world, wrapper_class):
        world = world.inner
    return world if isinstance(world, wrapper_class) else None
