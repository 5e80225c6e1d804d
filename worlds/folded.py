"""The turning world with sinusoidal sensors, which no linear method can invert."""

import math
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.worlds.turning import Turning


class Folded(Turning):
    def __init__(self, rng: Generator, device: torch.device, fold: float, **kwargs: Any) -> None:
        super().__init__(rng, device, **kwargs)
        self.fold = fold
        self.phases = self.tensor(rng.uniform(0, 2 * math.pi, self.sensors))

    def sense(self, states: Tensor) -> Tensor:
        return torch.sin(self.fold * states @ self.emission.T / math.sqrt(self.knobs) + self.phases)
