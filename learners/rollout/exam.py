"""The one-step exam of roll-out frames."""

import numpy as np
import torch

from frame_ecology.ecology.rollout_dataset import RolloutDataset
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.series import Series, simulate_series
from frame_ecology.judge import exam
from frame_ecology.judge.error import compute_error
from frame_ecology.randomness import create_rng
from frame_ecology.types import Array, Stream
from frame_ecology.worlds import World
from frame_ecology.worlds.log import Log
from frame_ecology.worlds.validation import validate_stream


def draw_exam(world: World, seed: int) -> Stream:
    """Return the exam's episodes, in the world's own units."""
    if isinstance(world, Log):
        return world.build_contiguous_stream(exam=True)
    return validate_stream(world.exam(exam.EPISODE_COUNT, create_rng(seed, "exam")), world)


def build_exam_series(episodes: RolloutDataset) -> Series:
    """Return the exam's episodes, scaled as in training."""
    return episodes.build_series(draw_exam(episodes.world, episodes.seed))


def compute_one_step_errors(
    frame: RolloutFrame | None, series: Series, row_mask: Array | bool = True
) -> dict[str, float]:
    """Return the errors of "winner" (if `frame` is given), "persistence" and "mean"."""
    is_known = ~np.isnan(series.observations)
    rows = np.flatnonzero(row_mask & (series.positions > 0) & is_known.any(1))
    predictions = {}
    if frame:
        predictions["winner"] = simulate_series(frame, series, rows - 1, 1)[:, 0].cpu().numpy()
    predictions["persistence"] = series.filled_observations[rows - 1]
    predictions["mean"] = np.zeros_like(series.filled_observations[rows])
    targets = torch.from_numpy(np.nan_to_num(series.observations[rows]))
    return {
        name: compute_error(torch.from_numpy(values * is_known[rows]), targets)
        .double()
        .mean()
        .item()
        for name, values in predictions.items()
    }
