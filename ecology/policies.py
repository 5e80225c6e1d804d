"""Policies choose actions. E counts episodes, A actions, O sensors and F the acting frames."""

from typing import Any, NamedTuple

import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.configs.components import (
    DisagreementSettings,
    MemoryPolicySettings,
    PolicySettings,
)
from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.component import Component
from frame_ecology.frames import Frame

_DEFAULTS = MemoryPolicySettings.get_defaults()
# The number of nearest stored observations over which `Competence` averages the error.
NEIGHBOR_COUNT = 8


class Steps(NamedTuple):
    """N transitions, on the CPU and in the units that frames receive."""

    before: Tensor  # [N, O] the observation before each action
    actions: Tensor  # [N] the index of each action
    after: Tensor  # [N, O] the observation after each action


class Policy(Component):
    """Chooses actions from the best frames' predictions. Override `values`.

    A policy receives frozen copies of the frames, and never their scores.

    Args:
        settings: The run's settings.
        epsilon: The probability that a random action replaces the policy's.
        batch: The number of episodes that are generated together, with the same frames.

    Attributes:
        frames: The number of best frames that the hooks receive.
    """

    settings_models = (PolicySettings,)
    epsilon: float = PolicySettings.get_defaults()["epsilon"]
    batch: int = PolicySettings.get_defaults()["batch"]
    frames = 1

    def __init__(self, settings: Settings, epsilon: float = epsilon, batch: int = batch) -> None:
        super().__init__(settings)
        self.epsilon, self.batch = epsilon, batch

    def values(
        self, frames: list[Frame], readings: Tensor, predictions: Tensor, rng: Generator
    ) -> Tensor:
        """Assign a value to each of the A actions, in each of E parallel episodes.

        Args:
            frames: The F acting frames, best first. F is at most `self.frames`.
            readings: The current observations, on the CPU, [E, O].
            predictions: Each frame's predicted next observation for each action, [F, E, A, O].
            rng: The generator for any random draws.

        Returns:
            The values, [E, A]. The action with the highest is taken, and ties are broken at random.
        """
        raise NotImplementedError

    def observe(self, frames: list[Frame], steps: Steps, rng: Generator) -> None:
        """Update the policy's state. This is called before the first batch and after each batch.

        Args:
            frames: The acting frames, best first.
            steps: The latest transitions: `before` [N, O], `actions` [N] and `after` [N, O].
            rng: The generator for any random draws.
        """


class Random(Policy):
    """The default: uniformly random actions, which the world samples itself."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)

    def state_dict(self) -> dict[str, Any]:
        return {}


class Remembering(Policy):
    """Stores up to `memory` observations, and replaces half of them after each batch."""

    settings_models = (MemoryPolicySettings,)

    def __init__(
        self,
        settings: Settings,
        epsilon: float = Policy.epsilon,
        batch: int = Policy.batch,
        memory: int = _DEFAULTS["memory"],
    ) -> None:
        super().__init__(settings, epsilon, batch)
        self.memory = memory
        self.seen = torch.empty(0)  # [M, O] the stored observations
        # [M] the best frame's prediction error for each stored observation, at the time of storing.
        self.errors = torch.empty(0)

    def observe(self, frames: list[Frame], steps: Steps, rng: Generator) -> None:
        kept = torch.from_numpy(rng.permutation(len(self.seen))[: self.memory // 2])
        added = torch.from_numpy(rng.permutation(len(steps.actions))[: self.memory - len(kept)])
        before, actions, after = (column[added] for column in steps)
        errors = (frames[0](before, actions) - after).norm(dim=-1)
        self.seen = torch.cat([self.seen[kept], after])
        self.errors = torch.cat([self.errors[kept], errors])

    def compute_squared_distances(self, queries: Tensor) -> Tensor:
        """Return the squared distances [..., M] from `queries` [..., O] to `self.seen`."""
        squared_norms = queries.square().sum(-1, keepdim=True)
        return (self.seen.square().sum(-1) + squared_norms).sub_(queries @ self.seen.T, alpha=2)


class Novelty(Remembering):
    """Prefers the action whose predicted observation is farthest from all stored observations.

    Args:
        memory: The number of observations to store. `Policy` describes the other arguments.
    """

    def values(
        self, frames: list[Frame], readings: Tensor, predictions: Tensor, rng: Generator
    ) -> Tensor:
        return self.compute_squared_distances(predictions[0]).amin(-1)


class Competence(Remembering):
    """Prefers the action that leads to where the best frame's prediction error has been lowest.

    Args:
        memory: The number of observations to store. `Policy` describes the other arguments.
    """

    local_errors = torch.empty(0)  # [M] the mean error around each stored observation

    def observe(self, frames: list[Frame], steps: Steps, rng: Generator) -> None:
        super().observe(frames, steps, rng)
        count = min(NEIGHBOR_COUNT, 1 + len(self.seen) // 4)
        neighbors = self.compute_squared_distances(self.seen).topk(count, largest=False).indices
        self.local_errors = self.errors[neighbors].mean(-1)

    def values(
        self, frames: list[Frame], readings: Tensor, predictions: Tensor, rng: Generator
    ) -> Tensor:
        nearest = self.compute_squared_distances(predictions[0]).numpy().argmin(-1)
        return -self.local_errors[torch.from_numpy(nearest)]


class Disagreement(Policy):
    """Prefers the action for which the best frames' predictions have the highest variance.

    Args:
        frames: The number of frames to compare. `Policy` describes the other arguments.
    """

    settings_models = (DisagreementSettings,)

    def __init__(
        self,
        settings: Settings,
        epsilon: float = Policy.epsilon,
        batch: int = Policy.batch,
        frames: int = 3,
    ) -> None:
        super().__init__(settings, epsilon, batch)
        self.frames = frames

    def values(
        self, frames: list[Frame], readings: Tensor, predictions: Tensor, rng: Generator
    ) -> Tensor:
        return (predictions - predictions.mean(0)).square().sum((0, -1))
