"""The base classes of worlds.

In shapes, E counts episodes, B states, T observations, O sensors and S the elements of a state.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import ArrayLike
from torch import Tensor

from frame_ecology.randomness import draw_normal
from frame_ecology.types import Scale, Stream

# Maps the latest observations [E, O], random actions [E] and the next position in the episode to
# the actions [E] to take.
ActionSelector = Callable[[Tensor, Tensor, int], Tensor]


class World(ABC):
    """A source of episodes. Subclass it, set `sensors` and `actions`, and implement `stream`.

    Draw only from the `rng` that a method receives, and change no attribute after `__init__`. A run
    can then resume, and a seed gives the same episodes on every device. A world that changes over
    time overrides the hooks that end in `_at`, which receive episode indices, counted from 0.

    A run raises `Refused` if a hook returns a wrong shape, an action out of range or a non-finite
    observation, or if its result depends on anything but its arguments.

    Args:
        rng: The generator for the world's fixed parameters, derived from the run's seed.
        device: The device on which to create tensors.

    Attributes:
        sensors: The observation dimension, O.
        actions: The number of discrete actions.
        controls: The number of continuous inputs, which require `rules=rollout`.
        raw: Whether frames and the exam receive observations without standardisation.
        data_digest: A hash of any data that the world loads. It is part of the run's id.
        seeded: Whether the constructor uses `rng`. If not, a sweep builds the world once.
        notes: Messages about how the world was built, which are printed for the user to check.
        block: The number of episodes to generate in one call.
    """

    sensors: int
    actions: int
    controls = 0
    raw = False
    data_digest: str | None = None
    seeded = True
    notes: Sequence[str] = ()
    block = 150

    def __init__(self, rng: Generator, device: torch.device) -> None:
        self.device = device

    @abstractmethod
    def stream(self, episodes: int, rng: Generator) -> Stream:
        """Generate episodes under uniformly random actions.

        Args:
            episodes: The exact number of episodes.
            rng: The only source of randomness.

        Returns:
            The concatenated episodes: `readings` [T, O], `actions` [T] and `positions` [T].
        """

    def exam(self, episodes: int, rng: Generator) -> Stream:
        """Generate test episodes. Override this if `stream` draws from a finite data set.

        Args:
            episodes: The number of episodes.
            rng: The only source of randomness.

        Returns:
            Episodes that training never sees, with the shapes that `stream` returns.
        """
        return self.stream(episodes, rng)

    def stream_at(self, episodes: Tensor, rng: Generator) -> Stream:
        """Generate training episodes of a world that changes over time. Defaults to `stream`.

        Args:
            episodes: The episode indices [E].
            rng: The only source of randomness.

        Returns:
            One episode per index, in order, with the shapes that `stream` returns.
        """
        return self.stream(len(episodes), rng)

    def exam_at(self, episodes: Tensor, rng: Generator) -> Stream:
        """Generate test episodes. Defaults to `exam` if that is overridden, else to `stream_at`.

        Args:
            episodes: The index of the run's last episode, repeated [E].
            rng: The only source of randomness.

        Returns:
            One episode per index, with the shapes that `stream` returns.
        """
        if overrides_any_hook(self, "exam"):
            return self.exam(len(episodes), rng)
        return self.stream_at(episodes, rng)

    def stream_under(
        self, steer: ActionSelector | None, episodes: Tensor, rng: Generator
    ) -> Stream:
        """Generate episodes in parallel, with a policy's actions. Requires a `length` attribute.

        Args:
            steer: Call `steer(observations [E, O], random_actions [E], position)` once for each
                position from 1 to `length - 1`. It returns the actions [E] to take.
            episodes: The episode indices [E].
            rng: The only source of randomness.

        Returns:
            One episode per index, in order, with the shapes that `stream` returns.

        Raises:
            NotImplementedError: Unless overridden. Only `policy=random` works without it.
        """
        raise NotImplementedError

    def scale(self, sample: Stream) -> Scale:
        """Compute the standardisation of observations. It is not used if `raw` is true.

        Args:
            sample: The first block of training episodes.

        Returns:
            The mean [O] and the standard deviation [O], which is 1 for a constant sensor.
        """
        readings = sample.get_training_observations().double()
        is_varying = readings.amax(0) > readings.amin(0)
        return Scale(readings.mean(0), torch.where(is_varying, readings.std(0), 1))

    def layout(self) -> dict[str, Tensor]:
        """Return the tensors to store in world.safetensors: by default, all tensor attributes."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def code_digest(self) -> str | None:
        """Return a hash of any user code that the world runs outside its own class."""
        return None

    def find_unused_keys(self) -> dict[str, str]:
        """Map the dotted key of each setting that has no effect to the reason."""
        return {}

    def tensor(self, values: ArrayLike | Tensor) -> Tensor:
        """Convert an array, list, number or tensor to a tensor on `device`, floats to float32."""
        if isinstance(values, Tensor):
            return values.to(self.device, torch.float32 if values.is_floating_point() else None)
        array = np.asarray(values)
        has_negative_stride = min(array.strides, default=0) < 0  # torch rejects these.
        dtype = np.float32 if array.dtype.kind == "f" else array.dtype
        array = array.astype(dtype, copy=has_negative_stride)
        return torch.from_numpy(array).to(self.device, non_blocking=True)

    def repeat_episode_index(self, episode: int, count: int) -> Tensor:
        """Return the index `episode`, repeated [count]."""
        return torch.full((count,), episode, device=self.device)


class Simulated(World):
    """A world defined by three pure functions on batches of states: `start`, `move` and `sense`.

    Such a world can be replayed from any state, which `audit` requires. Hooks may return tensors,
    NumPy arrays or lists. The requirements and the attributes of `World` apply too.

    Args:
        rng: The generator for the world's fixed parameters, derived from the run's seed.
        device: The device on which to create tensors.
        noise: The standard deviation of the Gaussian noise that is added to observations.
        length: The number of observations in an episode.

    Attributes:
        continuous_state: The indices of the state that `world.jitter` perturbs. By default,
            those whose values change within an episode and are not all integers.
    """

    actions = 4
    continuous_state: Sequence[int] | slice | None = None

    def __init__(
        self, rng: Generator, device: torch.device, noise: float = 0.04, length: int = 40
    ) -> None:
        super().__init__(rng, device)
        self.noise, self.length = noise, length

    @abstractmethod
    def start(self, count: int, rng: Generator) -> Tensor:
        """Sample initial states.

        Args:
            count: The number of states, B.
            rng: The only source of randomness.

        Returns:
            The states [B, S].
        """

    @abstractmethod
    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        """Compute one deterministic transition. The arguments may be modified in place.

        Args:
            states: The current states [B, S].
            actions: Integers [B] from 0 to `self.actions - 1`.

        Returns:
            The next states [B, S].
        """

    @abstractmethod
    def sense(self, states: Tensor) -> Tensor:
        """Compute noise-free observations.

        Args:
            states: The states [B, S], which must not be modified.

        Returns:
            The observations [B, O].
        """

    def start_at(self, episodes: Tensor, rng: Generator) -> Tensor:
        """Sample initial states that depend on the episode. Defaults to `start`.

        Args:
            episodes: The episode indices [B].
            rng: The only source of randomness.

        Returns:
            The states [B, S].
        """
        return self.start(len(episodes), rng)

    def move_at(self, states: Tensor, actions: Tensor, episodes: Tensor, rng: Generator) -> Tensor:
        """Compute a transition that is stochastic or depends on the episode. Defaults to `move`.

        Args:
            states: The current states [B, S].
            actions: Integers [B] from 0 to `self.actions - 1`.
            episodes: The episode index [B] of each state.
            rng: The only source of randomness.

        Returns:
            The next states [B, S].
        """
        return self.move(states, actions)

    def sense_at(self, states: Tensor, episodes: Tensor) -> Tensor:
        """Compute noise-free observations that depend on the episode. Defaults to `sense`.

        Args:
            states: The states [B, S], which must not be modified.
            episodes: The episode index [B] of each state.

        Returns:
            The observations [B, O].
        """
        return self.sense(states)

    def is_possible(self, states: Tensor) -> Tensor:
        """Check states that `world.jitter` has perturbed. By default, all are valid.

        Args:
            states: The perturbed states [B, S].

        Returns:
            A Boolean mask [B]. Where it is false, the unperturbed state is used.
        """
        return torch.ones(len(states), dtype=torch.bool, device=self.device)

    def simulate_trajectories(self, states: Tensor, actions: Tensor) -> Tensor:
        """Return the trajectories [B, 1 + steps, S] from states [B, S] under actions [B, steps]."""
        trajectory = [self.as_tensor(states).clone()]
        for action in actions.T.clone():  # Cloning lets `move` work in place.
            trajectory.append(self.as_tensor(self.move(trajectory[-1].clone(), action)).clone())
        return torch.stack(trajectory, 1)

    def add_observation_noise(self, readings: Tensor, rng: Generator) -> Tensor:
        """Add observation noise to `readings` [..., O]."""
        readings = self.as_tensor(readings)
        return readings.add(draw_normal(rng, readings.shape, self.device), alpha=self.noise)

    def stream(self, episodes: int, rng: Generator) -> Stream:
        actions = self.tensor(rng.integers(self.actions, size=(episodes, self.length)))
        states = self.simulate_trajectories(self.start(episodes, rng), actions[:, 1:]).flatten(0, 1)
        readings = self.add_observation_noise(self.sense(states), rng)
        stream = Stream.of(readings.reshape(episodes, self.length, -1), actions)
        return replace(stream, states=states)

    def stream_at(self, episodes: Tensor, rng: Generator) -> Stream:
        if overrides_any_hook(self, "start_at", "move_at", "sense_at"):
            return self.stream_under(None, episodes, rng)
        return self.stream(len(episodes), rng)

    def stream_under(
        self, steer: ActionSelector | None, episodes: Tensor, rng: Generator
    ) -> Stream:
        """Implement `World.stream_under` with the `_at` hooks. Without `steer`, act at random."""

        def observe(states: Tensor, episodes: Tensor) -> Tensor:
            return self.as_tensor(self.add_observation_noise(self.sense_at(states, episodes), rng))

        actions = self.tensor(rng.integers(self.actions, size=(len(episodes), self.length)))
        trajectory, observations = [self.as_tensor(self.start_at(episodes, rng)).clone()], []
        for position in range(1, self.length):
            if steer:
                observations.append(observe(trajectory[-1], episodes))
                actions[:, position] = steer(observations[-1], actions[:, position], position)
            next_states = self.move_at(
                trajectory[-1].clone(), actions[:, position].clone(), episodes, rng
            )
            trajectory.append(self.as_tensor(next_states).clone())
        states = torch.stack(trajectory, 1).flatten(0, 1)
        if steer:
            readings = torch.stack([*observations, observe(trajectory[-1], episodes)], 1)
        else:  # One batched call is much faster than a call per position.
            readings = observe(states, episodes.repeat_interleave(self.length))
        stream = Stream.of(readings.reshape(len(episodes), self.length, -1), actions)
        return replace(stream, states=states)

    def as_tensor(self, values: ArrayLike | Tensor) -> Tensor:
        """Convert a hook's result with `tensor`, unless it is a tensor already."""
        return values if isinstance(values, Tensor) else self.tensor(values)


def overrides_any_hook(world: World, *hooks: str) -> bool:
    """Return whether the world's class overrides any of the methods named in `hooks`."""
    base = Simulated if isinstance(world, Simulated) else World
    world_class = type(world)
    return any(getattr(world_class, hook) is not getattr(base, hook) for hook in hooks)


def is_time_varying(world: World) -> bool:
    """Return whether the world overrides a hook that receives episode indices."""
    hooks = ("start_at", "move_at", "sense_at") if isinstance(world, Simulated) else ()
    return overrides_any_hook(world, "stream_at", "exam_at", *hooks)
