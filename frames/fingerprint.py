"""A frame's outputs on fixed inputs, used to detect edits to its class after a run."""

from typing import Any

import numpy as np
import torch
from torch import nn

from frame_ecology.randomness import create_rng, draw_normal
from frame_ecology.types import Array

ROW_COUNT = 4  # for each action
TOLERANCE = 1e-3  # relative; far above the rounding differences between processors


@torch.no_grad()
def compute_fingerprint(spec: Any, module: nn.Module) -> Array:
    """Return the root mean square and a random projection of each network's output: [N, 2]."""
    rng, actions = create_rng(0, "fingerprint"), torch.arange(spec.action_count).repeat(ROW_COUNT)
    fingerprint = []
    for network, input_dim in spec.list_networks(module, actions):
        outputs = network(draw_normal(rng, (len(actions), input_dim))).double().flatten()
        direction = draw_normal(rng, outputs.shape).double()
        fingerprint.append(torch.stack([outputs.norm(), outputs @ direction]) / len(outputs) ** 0.5)
    return torch.stack(fingerprint).numpy()


def is_same_fingerprint(actual: Array, expected: Array) -> bool:
    tolerance = TOLERANCE * np.nan_to_num(expected[:, :1], posinf=0)
    return bool(np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True).all())
