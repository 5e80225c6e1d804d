"""The constants of the optimizers, which match `torch.optim`, and the learning rate schedules.

An optimizer keeps up to two moments of each weight's clipped gradient. Its bias corrections are
stored as the moments of a gradient that is always 1.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frame_ecology.types import Array

MOMENT_COUNTS = {"sgd": 0, "momentum": 1, "adam": 2, "adamw": 2}
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
# Decaying moments would become subnormal numbers, which many processors are slow at. Adding and
# subtracting the first floor rounds them to zero, and the second is added to each square.
MOMENT_FLOOR, SQUARE_FLOOR = 1e-25, 1e-30

# The factor of the learning rate at `age / frames.lr_decay_age`. Each falls from 1 to 0.1 at 1.
LR_SCHEDULES: dict[str, Callable[[Array], Array]] = {
    "linear": lambda progress: 1 - 0.9 * np.minimum(progress, 1),
    "cosine": lambda progress: 0.55 + 0.45 * np.cos(np.pi * np.minimum(progress, 1)),
    "exponential": lambda progress: 0.1**progress,
    "inverse_sqrt": lambda progress: (1 + 99 * progress) ** -0.5,
}


class OptimizerSettings(NamedTuple):
    moment_count: int
    l2_decay: float  # times a weight, added to its clipped gradient
    decoupled_decay: float  # times a weight and the rate, subtracted from the weight

    @classmethod
    def from_name(cls, name: str, weight_decay: float) -> "OptimizerSettings":
        decays = (0.0, float(weight_decay)) if name == "adamw" else (float(weight_decay), 0.0)
        return cls(MOMENT_COUNTS[name], *decays)
