"""The autograd back end for roll-outs, which runs on any device."""

import numpy as np
import torch

from frame_ecology.frames.frame import load_flat_weights
from frame_ecology.frames.rollouts import soap
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.learning import Updates
from frame_ecology.frames.rollouts.series import Segments
from frame_ecology.types import Array


def run_updates(frame: RolloutFrame, state: soap.State, data: Segments, updates: Updates) -> Array:
    """Apply `updates` to `state`. `frame` supplies only the architecture and the device.

    Returns:
        [2, 1 + steps]: each step's sum of squared errors and their count.
    """
    module = frame.spec.build_frame(frame.knobs).to(frame.device)
    error_sums = np.zeros((2, len(updates.step_weights)))
    for indices, rate, horizon in zip(
        updates.segment_indices, updates.rates, updates.horizons, strict=True
    ):
        batch, step_weights = data.select_segments(indices), updates.step_weights[: horizon + 1]
        gradient, sums = compute_gradient(module, state.weights, batch, step_weights)
        error_sums[:, : horizon + 1] += sums
        soap.apply_gradient(state, gradient, rate)
    return error_sums


@torch.enable_grad()
def compute_gradient(
    frame: RolloutFrame, weights: Array, batch: Segments, step_weights: Array
) -> tuple[Array, Array]:
    """Load the flat `weights` into `frame`, and differentiate its loss on `batch`.

    Returns:
        The flat gradient, and [2, steps]: each step's sum of squared errors and their count.
    """
    load_flat_weights(frame, weights)
    steps = np.arange(len(step_weights))
    targets = torch.tensor(batch.targets[batch.get_row_indices(steps)], device=frame.device)
    is_known = ~targets.isnan()
    residuals = is_known * (batch.predict_open_loop(frame, steps) - targets.nan_to_num())
    squares = residuals.square().sum((0, 2))
    frame.zero_grad()
    (squares @ torch.tensor(step_weights, device=frame.device) / 2).backward()
    gradients = [
        (torch.zeros_like(entry) if entry.grad is None else entry.grad).flatten().float()
        for entry in frame.state_dict(keep_vars=True).values()
    ]
    sums = torch.stack([squares.detach(), is_known.sum((0, 2))])
    return torch.cat(gradients).cpu().numpy(), sums.cpu().numpy()
