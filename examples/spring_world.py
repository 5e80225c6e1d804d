"""A custom world: a mass on a spring, with two latent dimensions and five sensors.

Run this file as a script, or run this command in its directory:

    frame-ecology discover custom world._target_=spring_world.Spring +world.stiffness=2
"""

import sys

import torch
from numpy.random import Generator
from torch import Tensor

import frame_ecology as fe


class Spring(fe.Simulated):
    sensors = 5
    actions = 3  # push left, no force, push right

    def __init__(self, rng: Generator, device: torch.device, stiffness: float = 1.0) -> None:
        super().__init__(rng, device, noise=0.02)
        self.stiffness = stiffness

    def start(self, count: int, rng: Generator) -> Tensor:
        return self.tensor(rng.standard_normal((count, 2)))

    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        position, velocity = states.T
        velocity = velocity + 0.3 * (actions - 1 - self.stiffness * position - 0.1 * velocity)
        return torch.stack([position + 0.3 * velocity, velocity], 1)

    def sense(self, states: Tensor) -> Tensor:
        position, velocity = states.T
        nonlinear = [position.tanh(), (position + velocity).sin(), (position - velocity).tanh()]
        return torch.stack([position, velocity, *nonlinear], 1)


if __name__ == "__main__":
    print(fe.discover(Spring, {"world.stiffness": 2}, *sys.argv[1:]))
