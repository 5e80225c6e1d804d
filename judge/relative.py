"""The judge of `rules=discover`: its size penalty is relative, so it suits any latent dimension."""

from typing import Any

import numpy as np

from frame_ecology.configs.settings import Settings
from frame_ecology.configs.shared import GradingSettings, PenaltySettings
from frame_ecology.judge.scoring import Judge
from frame_ecology.types import Array


class RelativeJudge(Judge):
    settings_models = (PenaltySettings, GradingSettings)
    rulebook = "r1"
    has_running_averages = False

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        return {"judge.rent": 0.45}

    def advance(self, averages: Array, errors: Array, follows: Array, mapped: Array) -> Array:
        """Return the means of the new errors alone, so that frames are compared on equal data."""
        if not follows.any():
            return averages
        reconstruction = errors[:, 0].mean(1, dtype=float)
        prediction = errors[:, 1].compress(follows, 1).mean(1, dtype=float)
        return np.stack([reconstruction, prediction], 1)

    def scores(self, averages: Array, knobs: Array) -> Array:
        """Return the error, with its odds multiplied by `knobs ** judge.rent`.

        A latent dimension 1% larger must therefore lower the odds by `rent` %. An additive penalty
        would need tuning for each world, since one of 50 dimensions explains less than one of 3.
        """
        error = self.blend(averages)
        penalized = error * knobs**self.settings.rent
        return np.where(error < 1, penalized / (penalized + np.abs(1 - error)), error)
