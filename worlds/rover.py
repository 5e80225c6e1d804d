"""A round rover among round obstacles in the square [-1, 1]^2."""

import math
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.worlds.world import Simulated

RADIUS = 0.06
BEAMS = np.radians([-90, -45, 0, 45, 90])
# Indexed by action: forward, backward, turn left, turn right.
FORWARD_DISTANCES = np.array([0.08, -0.04, 0, 0])
TURN_ANGLES = np.radians([0, 0, 30, -30])


class Rover(Simulated):
    """A state is x, y, heading and bumper.

    The sensors are five ranges, the cosine and sine of the heading, x, y and the bumper.
    """

    sensors = 10
    raw = True
    continuous_state = slice(3)

    def __init__(self, rng: Generator, device: torch.device, obstacles: int, **kwargs: Any) -> None:
        super().__init__(rng, device, **kwargs)
        self.centres = self.tensor(rng.uniform(-0.7, 0.7, (obstacles, 2)))
        self.radii = self.tensor(rng.uniform(0.12, 0.22, obstacles))
        self.beams, self.drives, self.turns = map(
            self.tensor, (BEAMS, FORWARD_DISTANCES, TURN_ANGLES)
        )

    def is_collision_free(self, positions: Tensor) -> Tensor:
        clearances = (positions[:, None] - self.centres).norm(dim=-1) - self.radii
        return (positions.abs() <= 1 - RADIUS).all(1) & (clearances >= RADIUS).all(1)

    def is_possible(self, states: Tensor) -> Tensor:
        return self.is_collision_free(states[:, :2])

    def start(self, count: int, rng: Generator) -> Tensor:
        positions = torch.empty(0, 2, device=self.device)
        while len(positions) < count:
            candidates = self.tensor(rng.uniform(-1, 1, (2 * count, 2)))
            positions = torch.cat([positions, candidates[self.is_collision_free(candidates)]])
        headings = self.tensor(rng.uniform(0, 2 * math.pi, (count, 1)))
        return torch.cat([positions[:count], headings, torch.zeros_like(headings)], 1)

    def move(self, states: Tensor, actions: Tensor) -> Tensor:
        position, heading = states[:, :2], states[:, 2:3]
        target = position + self.drives[actions, None] * torch.cat(
            [heading.cos(), heading.sin()], 1
        )
        is_free = self.is_collision_free(target)[:, None]
        next_position = torch.where(is_free, target, position)
        return torch.cat([next_position, heading + self.turns[actions, None], ~is_free], 1)

    def sense(self, states: Tensor) -> Tensor:
        x, y, heading, bumper = states.T
        angles = heading + self.beams[:, None]
        dx, dy = angles.cos(), angles.sin()  # Beam direction vectors, with shape [beams, batch].
        wall_distances = torch.minimum(
            (1 - x * dx.sign()) / dx.abs(), (1 - y * dy.sign()) / dy.abs()
        )
        # The offset from the rover to each obstacle's centre, with shape [obstacles, 1, batch].
        to_x = self.centres[:, :1, None] - x
        to_y = self.centres[:, 1:, None] - y
        projections = to_x * dx + to_y * dy
        discriminants = self.radii[:, None, None] ** 2 - (to_x * dy - to_y * dx) ** 2
        is_hit = (discriminants >= 0) & (projections > 0)
        hit_distances = torch.where(is_hit, projections - discriminants.clamp(min=1e-20).sqrt(), 1)
        ranges = torch.cat([wall_distances[None], hit_distances]).amin(0).clamp(max=1)
        return torch.stack([*ranges, heading.cos(), heading.sin(), x, y, bumper], 1)
