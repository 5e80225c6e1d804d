"""A world of intrinsic dimension `knobs`, in which each action rotates the whole state."""

import math
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.worlds.world import Simulated


class Turning(Simulated):
    raw = True
    continuous_state = slice(None)

    def __init__(
        self,
        rng: Generator,
        device: torch.device,
        knobs: int,
        sensors: int,
        stride: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(rng, device, **kwargs)
        self.knobs, self.sensors = knobs, sensors
        self.emission = self.tensor(rng.standard_normal((sensors, knobs)))
        gaussians = torch.from_numpy(rng.standard_normal((self.actions, knobs, knobs)))
        self.turns = self.tensor(
            torch.linalg.matrix_exp(
                stride * (gaussians - gaussians.mT) / math.sqrt(2 * knobs)
            ).numpy()
        )

    def start(self, count: int, rng: Generator) -> Tensor:
        return self.tensor(rng.standard_normal((count, self.knobs)))

    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        return (states @ self.turns.mT)[actions, torch.arange(len(states), device=self.device)]

    def sense(self, states: Tensor) -> Tensor:
        return torch.tanh(states @ self.emission.T / math.sqrt(self.knobs / 3))
