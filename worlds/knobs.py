"""The chapter's world: several objects, whose latent vectors are translated by four actions."""

import math
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import pad

from frame_ecology.worlds.world import Simulated


class Knobs(Simulated):
    """A state is a latent vector of dimension `knobs`, followed by the object's index."""

    raw = True
    continuous_state = slice(-1)

    def __init__(
        self,
        rng: Generator,
        device: torch.device,
        knobs: int,
        sensors: int,
        objects: int,
        stride: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(rng, device, **kwargs)
        self.sensors = sensors
        self.starts = self.tensor(rng.standard_normal((objects, knobs)))
        self.emissions = self.tensor(rng.standard_normal((objects, sensors, knobs)))
        self.moves = self.tensor(stride * rng.standard_normal((self.actions, knobs)))

    def start(self, count: int, rng: Generator) -> Tensor:
        object_indices = self.tensor(rng.integers(len(self.starts), size=count))
        return torch.cat([self.starts[object_indices], object_indices[:, None]], 1)

    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([states[:, :-1] + self.moves[actions], states[:, -1:]], 1)

    def simulate_trajectories(self, states: Tensor, actions: Tensor) -> Tensor:
        """Translations commute, so one cumulative sum replaces a kernel launch per step."""
        # The cumulative sum is invalid if a subclass overrides `move` with non-commuting
        # transitions.
        if type(self).move is not Knobs.move:
            return super().simulate_trajectories(states, actions)
        one_hot_actions = torch.zeros(
            len(states), 1 + actions.shape[1], self.actions, device=self.device
        )
        one_hot_actions[:, 1:].scatter_(2, actions[..., None], 1.0)
        return states[:, None] + pad(one_hot_actions.cumsum_(1) @ self.moves, (0, 1))

    def sense(self, states: Tensor) -> Tensor:
        latents, object_indices = states[:, :-1], states[:, -1].long()
        # Place each latent in its object's slot and leave the other slots zero, so that one matrix
        # product handles all objects.
        slots = latents.new_zeros(len(states), len(self.starts), latents.shape[1])
        slots.scatter_(
            1, object_indices[:, None, None].expand_as(latents[:, None]), latents[:, None]
        )
        emissions = self.emissions.mT.flatten(0, 1) / math.sqrt(latents.shape[1] / 3)
        return (slots.flatten(1) @ emissions).tanh_()
