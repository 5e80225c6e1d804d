"""The default judge, and the base class of all others."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numba
import torch
from torch import Tensor

from frame_ecology.compiled import cache_on_disk
from frame_ecology.configs.identity import select_identity_keys
from frame_ecology.configs.sections import ComponentSettings
from frame_ecology.configs.settings import JudgeSettings, Settings, hash_json
from frame_ecology.configs.shared import GradingSettings, PenaltySettings, RunningAverageSettings
from frame_ecology.judge.error import compute_errors
from frame_ecology.types import Answers, Array
from frame_ecology.user_code import inspect_user_code


class Judge:
    """The fitness function, which turns frames' outputs into scores. Lower scores are better.

    The hooks are called in the order `graded`, `errors`, `advance`, `scores`; `scores` calls
    `blend`. A judge must keep no state, because one instance serves many runs. In the shapes,
    F counts frames, T observations, S graded observations and O sensors.

    Args:
        settings: The `judge` section of the run's settings. A subclass also receives each
            `+judge.KEY` as a keyword argument.
    """

    settings_models: ClassVar[Sequence[type[ComponentSettings]]] = (
        PenaltySettings,
        GradingSettings,
        RunningAverageSettings,
    )
    # The name of the learner that the judge requires; None accepts any learner.
    learner: ClassVar[str | None] = None
    # The scoring version; increment it if the same frame outputs would get different scores.
    rulebook = "1"
    has_running_averages = True  # False if `advance` returns plain means over the latest cycle.

    def __init__(self, settings: JudgeSettings) -> None:
        self.settings = settings

    @classmethod
    def get_auto_values(cls, settings: Settings, observation_dim: int) -> dict[str, Any]:
        """Return values, by dotted key, for the entries of `settings` that are `auto`."""
        return {"judge.rent": 0.04 * (10 / observation_dim)}

    @property
    def version(self) -> str:
        """A digest of the judge's code and settings. Scores are comparable only if it is equal."""
        values = select_identity_keys(
            "judge", self.settings.to_dict(), JudgeSettings.get_defaults()
        )
        if code_digest := inspect_user_code(type(self)).digest:
            values["code"] = code_digest
        return f"v{self.rulebook}-{hash_json(values)[:8]}"

    def graded(self, positions: Array) -> Array:
        """Choose the observations on which frames are graded.

        By default these are the first `judge.window` of each episode, before online learning can
        overfit to that episode.

        Args:
            positions: The index of each observation within its episode, [T].

        Returns:
            A boolean mask, [T].
        """
        window = self.settings.window
        return positions >= 0 if window == "all" else positions < window

    def errors(self, answers: Answers, readings: Tensor) -> Tensor:
        """Compute each frame's errors on the graded observations.

        By default they are relative errors in observation space. With `judge.own_coordinates`,
        the prediction error is the one that the frame reports in its latent space.

        Args:
            answers: The frames' outputs. `reconstruction` and `prediction` are [F, S, O].
            readings: The target observations, [F or 1, S, O].

        Returns:
            The reconstruction errors and the prediction errors, [F, 2, S].
        """
        reconstruction, prediction = compute_errors(
            (answers.reconstruction, answers.prediction), readings
        )
        return torch.stack(
            [reconstruction, answers.opinion if self.settings.own_coordinates else prediction], 1
        )

    def advance(self, averages: Array, errors: Array, follows: Array, mapped: Array) -> Array:
        """Update the running averages, by default exponentially with decay `judge.memory`.

        Args:
            averages: The average reconstruction error and prediction error so far, [F, 2].
            errors: The new errors, as `errors` returned them, [F, 2, S].
            follows: False at an episode's first observation, which has no prediction, [S].
            mapped: Whether each frame mapped each observation, [F, S]. By default it is used
                only with `judge.mapped_only`.

        Returns:
            The updated averages, [F, 2].
        """
        mask = mapped if self.settings.mapped_only else None
        averages, errors = averages.astype(float, "C"), errors.astype(float, "C")
        _update_averages(averages, errors, follows, mask, float(self.settings.memory))
        return averages

    def scores(self, averages: Array, knobs: Array) -> Array:
        """Compute the scores: by default, the blended error plus `judge.rent` per dimension.

        Args:
            averages: The average reconstruction error and prediction error, [F, 2].
            knobs: The latent dimension of each frame, [F].

        Returns:
            The scores, [F]. A score that is not finite ranks last.
        """
        return self.blend(averages) + self.settings.rent * knobs

    def blend(self, averages: Array) -> Array:
        """Combine each frame's two errors, by default with `judge.prediction_weight`.

        Args:
            averages: The average reconstruction error and prediction error, [F, 2].

        Returns:
            One error for each frame, [F].
        """
        weight = self.settings.prediction_weight
        return (1 - weight) * averages[:, 0] + weight * averages[:, 1]


# Check array bounds, because a subclass of `Judge` may return errors of the wrong shape.
@cache_on_disk(numba.njit, boundscheck=True)
def _update_averages(
    averages: Array, errors: Array, has_previous: Array, mask: Array | None, decay: float
) -> None:
    for step in range(len(has_previous)):
        for column in range(2 if has_previous[step] else 1):
            for frame in range(len(averages)):
                if mask is None or mask[frame, step]:
                    increment = (1 - decay) * errors[frame, column, step]
                    averages[frame, column] = decay * averages[frame, column] + increment
