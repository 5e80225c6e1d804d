"""The least-squares linear baseline for one-step prediction."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from frame_ecology.ecology.episodes import Episodes

TARGET_TRANSITION_COUNT, MAX_BLOCKS = 30_000, 20
Predictor = Callable[[Tensor, Tensor], Tensor]


def collect_transitions(episodes: Episodes) -> list[Tensor]:
    """Return observations, actions and next observations from the first training episodes."""
    blocks: list[tuple[Tensor, Tensor, Tensor]] = []
    transition_count = 0
    while len(blocks) < MAX_BLOCKS and transition_count < TARGET_TRANSITION_COUNT:
        block = episodes.take(len(blocks) * episodes.world.block, episodes.world.block)
        rows = ((block.actions >= 0) & block.lr_scale).nonzero()[0]
        actions = episodes.world.tensor(block.actions[rows])
        blocks.append((block.observations[rows - 1], actions, block.observations[rows]))
        transition_count += len(rows)
    return [torch.cat(column) for column in zip(*blocks, strict=True)]


def fit_linear_model(previous: Tensor, actions: Tensor, targets: Tensor) -> Predictor:
    """Fit an affine map per action to `targets - previous`. An unseen action predicts no change."""
    matrices = {}
    for action in actions.unique().tolist():
        mask = actions == action
        features = _append_bias_column(previous[mask]).cpu().numpy()
        deltas = (targets - previous)[mask].double().cpu().numpy()
        # NumPy's lstsq handles constant and duplicate sensors, whereas torch's CUDA solver does
        # not.
        matrices[action] = torch.from_numpy(np.linalg.lstsq(features, deltas, rcond=1e-6)[0])

    def predict_next(observations: Tensor, actions: Tensor) -> Tensor:
        predictions = observations.clone()
        for action, matrix in matrices.items():
            mask = actions == action
            deltas = _append_bias_column(observations[mask]) @ matrix.to(predictions.device)
            predictions[mask] += deltas.to(predictions.dtype)
        return predictions

    return predict_next


def _append_bias_column(observations: Tensor) -> Tensor:
    return torch.nn.functional.pad(observations.double(), (0, 1), value=1)
