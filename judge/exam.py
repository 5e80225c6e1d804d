"""The exam: a frozen model's one-step error on test episodes. It has no tunable settings."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from frame_ecology.judge.error import compute_errors
from frame_ecology.types import Stream

VERSION = "v1"
EPISODE_COUNT = 200

# Takes observations and actions, and returns the predicted next observations.
Predictor = Callable[[Tensor, Tensor], Tensor]


class ExamResult(NamedTuple):
    error: float
    persistence: float  # the error of predicting that the observation does not change


def evaluate_predictor(predict: Predictor, stream: Stream) -> ExamResult:
    return ExamResult(*compute_mean_errors([predict, predict_persistence], stream))


@torch.no_grad()
def compute_mean_errors(predictors: Sequence[Predictor], stream: Stream) -> list[float]:
    """Return each predictor's mean relative error over the transitions of `stream`."""
    observations, actions, targets = stream.transitions()
    # Clone the observations, because a frame may modify its input in place.
    predictions = [predict(observations.clone(), actions) for predict in predictors]
    return [errors.double().mean().item() for errors in compute_errors(predictions, targets)]


def predict_persistence(observations: Tensor, _actions: Tensor) -> Tensor:
    return observations
