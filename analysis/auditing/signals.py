"""Seven metrics of a frame as a planner's model. Three of them need a simulator."""

import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frame_ecology.analysis.auditing.planner import Model, build_planning_model, evaluate_plans
from frame_ecology.analysis.auditing.simulator import PlanningProblems, Simulator
from frame_ecology.frames import Frame
from frame_ecology.judge.error import compute_error
from frame_ecology.learners.open_loop import roll_out_latents
from frame_ecology.stats import calibration
from frame_ecology.stats.best_of import compute_best_of_k
from frame_ecology.types import Array, Stream

# The signals are listed in the order of their rank in the lesson "Evaluating the thing you
# trained".
SIGNAL_LABELS = {
    "return": "realised return",
    "chosen_error": "error on chosen plans",
    "calibration": "calibration (ECE)",
    "free_running": "free-running error",
    "control": "controllability",
    "one_step": "one-step error",
    "reconstruction": "reconstruction error",
}
HIGHER_IS_BETTER = ("return", "control")
# Maps observations [N, O] and actions [N, steps] to a prediction [N, O] for each step.
OpenLoopPredictor = Callable[[Tensor, Tensor], Iterable[Tensor]]


class FrameMetrics(NamedTuple):
    """The measurements of one frame on one split."""

    signals: dict[str, float]  # Keyed by signal name; an unavailable signal is NaN or absent.
    scores: Array  # The frame-selection score of each problem or episode; higher is better.


@torch.no_grad()
def measure_prediction(
    frame: Frame, stream: Stream, calibration_stream: Stream, step_count: int
) -> FrameMetrics:
    """The standard deviation of the predictive distribution is fitted on `calibration_stream`."""
    previous, actions, targets = calibration_stream.transitions()
    error_std = (frame(previous, actions) - targets).square().mean(0).sqrt()
    previous, actions, targets = stream.transitions()
    predictions = frame(previous, actions)
    errors = _convert_to_numpy(compute_error(predictions, targets))
    probabilities, outcomes = calibration.predict_increases(
        *map(_convert_to_numpy, (previous, predictions, targets, error_std))
    )
    reconstruction = frame.decoder(frame.encoder(stream.readings.clone()))
    signals = {
        "calibration": calibration.compute_calibration_error(probabilities, outcomes),
        "free_running": compute_open_loop_errors(frame, stream, step_count).mean(),
        "one_step": errors.mean(),
        "reconstruction": _convert_to_numpy(compute_error(reconstruction, stream.readings)).mean(),
    }
    positions = _convert_to_numpy(stream.positions[stream.positions > 0])
    episodes = np.cumsum(positions == 1) - 1
    return FrameMetrics(signals, -np.bincount(episodes, errors) / np.bincount(episodes))


@torch.no_grad()
def measure_planning(
    frame: Frame, simulator: Simulator, problems: PlanningProblems
) -> FrameMetrics:
    """Measure a planner that selects the best of all M plans of each problem."""
    model, budgets = build_planning_model(frame), [problems.plans.shape[1]]
    values, errors = evaluate_plans(model, simulator, problems)
    gains, chosen_errors = {}, []
    for objective, (reported, realised) in values.items():
        gains[objective] = compute_best_of_k(budgets, reported, realised)[:, 0] - realised.mean(1)
        chosen_errors.append(compute_best_of_k(budgets, reported, errors))
    scores = np.mean(list(gains.values()), 0)
    signals = {
        "return": scores.mean(),
        **{f"return_{objective}": gain.mean() for objective, gain in gains.items()},
        "chosen_error": np.mean(chosen_errors),
        "random_error": errors.mean(),
        "control": compute_controllability(model, simulator, problems),
    }
    return FrameMetrics(signals, scores)


def compute_controllability(
    model: Model, simulator: Simulator, problems: PlanningProblems
) -> float:
    """Return the R² of the predicted difference between two actions in the same state."""
    even_count = problems.plans.shape[1] // 2 * 2
    pairs = problems._replace(plans=problems.plans[:, :even_count, :1])
    predicted, actual = (
        final[:, ::2] - final[:, 1::2] for final in (model(pairs), simulator(pairs))
    )
    if not actual.any():
        return np.nan
    return 1 - ((predicted - actual).square().sum() / actual.square().sum()).item()


@torch.no_grad()
def compute_open_loop_errors(frame: Frame, stream: Stream, step_count: int) -> Array:
    """Return the mean error at steps 1 to `step_count`, or until every episode has ended."""

    def predict_steps(observations: Tensor, actions: Tensor) -> Iterable[Tensor]:
        latents = frame.encoder(observations.clone())
        return map(frame.decoder, roll_out_latents(frame.move, latents, actions))

    return _compute_errors_by_step(stream, step_count, predict_steps)


def compute_persistence_errors(stream: Stream, step_count: int) -> Array:
    return _compute_errors_by_step(stream, step_count, lambda first, _: itertools.repeat(first))


def _compute_errors_by_step(stream: Stream, step_count: int, predict: OpenLoopPredictor) -> Array:
    # The row index at which each open-loop prediction starts, with shape [starts, 1].
    starts = (stream.positions % step_count == 0).nonzero()
    steps = torch.arange(1, step_count + 1, device=starts.device)
    # The row indices of the prediction targets, with shape [starts, step_count].
    rows = (starts + steps).clamp(max=len(stream.positions) - 1)
    in_episode = stream.positions[rows] == stream.positions[starts] + steps
    in_episode = in_episode.cummin(1).values
    predictions = predict(stream.readings[starts[:, 0]], stream.actions[rows] * in_episode)

    errors = []
    for prediction, step_rows, mask in zip(predictions, rows.T, in_episode.T, strict=False):
        if not mask.any():
            break
        errors.append(compute_error(prediction, stream.readings[step_rows])[mask].mean())
    return _convert_to_numpy(torch.stack(errors))


def _convert_to_numpy(values: Tensor) -> Array:
    return values.cpu().double().numpy()
