"""The judge of `rules=rollout`, which grades open-loop predictions at several horizons."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import PenaltySettings
from frame_ecology.judge.scoring import Judge
from frame_ecology.types import Answers, Array

# The lower bound on errors, in standard deviations. Below it, differences between frames come from
# training noise and not from their latent dimensions.
ERROR_FLOOR = 0.003
# Added to the latent dimension in the rent factor, so that going from 1 to 2 dimensions does not
# double `relative_size`.
LATENT_DIM_OFFSET = 3


class StretchJudge(Judge):
    """Each graded episode is one segment: its first observation, then one at each horizon."""

    settings_models = (PenaltySettings,)
    learner = "rollout"
    rulebook = "s2"
    has_running_averages = False

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return {"judge.rent": 1.5}

    def graded(self, positions: Array) -> Array:
        return positions >= 0

    def errors(self, answers: Answers, readings: Tensor) -> Tensor:
        """Return the mean squared error over the sensors that are not missing; NaN if all are."""
        predictions = answers.prediction.nan_to_num(torch.inf)
        squared_errors = (predictions - readings).square().nanmean(-1)
        return torch.stack([squared_errors, squared_errors], 1)

    def advance(self, averages: Array, errors: Array, follows: Array, mapped: Array) -> Array:
        """Return the RMSE at the segments' start, and its geometric mean over the horizons."""
        squared_errors = errors[:, 1].reshape(len(errors), np.count_nonzero(~follows), -1)
        counts = np.maximum(1, np.count_nonzero(~np.isnan(squared_errors), axis=1))
        rmse = np.sqrt(np.nansum(squared_errors, 1, dtype=float) / counts)
        return np.stack([rmse[:, 0], average_over_horizons(rmse[:, 1:])], 1)

    def scores(self, averages: Array, knobs: Array) -> Array:
        """At the default rent, a third dimension must cut the error by 24%, and a tenth by 11%."""
        relative_size = (knobs + LATENT_DIM_OFFSET) / (1 + LATENT_DIM_OFFSET)
        return compute_error_odds(averages[:, 1]) * relative_size**self.settings.rent


def average_over_horizons(errors: Array) -> Array:
    """Return the geometric mean [...] of `errors` [..., K], with weight k on the kth horizon.

    Long horizons weigh more because a frame with too few dimensions can do well one step ahead.
    """
    weights = np.arange(1, errors.shape[-1] + 1)
    return np.exp(np.log(np.hypot(errors, ERROR_FLOOR)) @ weights / weights.sum())


def compute_error_odds(errors: Array) -> Array:
    """Return the unexplained over the explained standard deviation, given standardised RMSEs."""
    return errors / np.sqrt(np.maximum(1 - np.square(errors), 0.01))
