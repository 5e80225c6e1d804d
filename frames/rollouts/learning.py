"""Trains a frame for one cycle on open-loop roll-outs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frame_ecology.frames.compiler.rollout_renderer import LANES
from frame_ecology.frames.frame import load_flat_weights
from frame_ecology.frames.rollouts import soap
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.series import Segments
from frame_ecology.types import Array, StepBatch

BATCH_SIZE = LANES  # segments per update
SHORT_HORIZON, LONG_HORIZON = 32, 1024  # steps
LONG_HORIZON_INTERVAL = 32  # One update in this many uses `LONG_HORIZON`.
MAX_HORIZON_ERROR = 0.5  # the standardized mean squared error that ends the predictable horizon
REFRESH_INTERVAL = 200  # updates between recomputing the step weights and SOAP's eigenbases
MAX_EPOCHS = 25  # per cycle, which limits overfitting on a short log
WARM_UP_UPDATES = 100
PRIOR_PRECISION = 1.0  # of the Gaussian prior on the nonlinear weights, relative to one data row
WHITENING_EPSILON = 1e-2  # added to each variance


class WhitenedSegments(NamedTuple):
    """Segments with decorrelated windows. Raw consecutive rows make the loss ill-conditioned."""

    segments: Segments
    mean: Array  # [P]
    matrix: Array  # [P, P]; whitened_window = matrix @ (window - mean)

    @classmethod
    def from_segments(cls, segments: Segments) -> "WhitenedSegments":
        mean = segments.windows.mean(0, dtype=float)
        centered = segments.windows - mean
        variances, axes = np.linalg.eigh(centered.T @ centered / len(centered))
        matrix = (axes / np.sqrt(variances + WHITENING_EPSILON)).T
        windows = (centered @ matrix.T).astype(np.float32)
        return cls(segments._replace(windows=windows), mean, matrix)


class TrainingPlan(NamedTuple):
    """The minibatches and learning rates that every frame of a run uses in one cycle."""

    data: WhitenedSegments
    segment_indices: Array  # [updates, BATCH_SIZE]
    rates: Array  # [updates]
    base_horizon: int

    @classmethod
    def sample_plan(
        cls,
        data: WhitenedSegments,
        sample_count: int,
        rate: float,
        decay_fraction: float,
        rng: np.random.Generator,
    ) -> "TrainingPlan":
        """Sample up to `sample_count` segments. `rate` decays to 0 in the last `decay_fraction`.

        If `MAX_EPOCHS` limits the number of samples, the horizon is lengthened instead.
        """
        segment_count = len(data.segments.starts)
        update_count = max(1, min(sample_count, MAX_EPOCHS * segment_count) // BATCH_SIZE)
        indices = rng.integers(segment_count, size=(update_count, BATCH_SIZE))
        horizon_factor = min(4, max(1, sample_count // indices.size))
        remaining = np.linspace(1, 0, update_count, endpoint=False)
        rates = rate * np.minimum(1, remaining / max(decay_fraction, 1e-9)) ** 2
        return cls(data, indices, rates, SHORT_HORIZON * horizon_factor)


class RolloutWork(NamedTuple):
    """One cycle's training plan, and the segments that the trained frame then predicts."""

    plan: TrainingPlan
    graded: Segments
    steps: Array  # [K] the graded steps of each segment


class RolloutBatch(StepBatch):
    """A batch whose observations are only graded. The frames train on `work`."""

    work: RolloutWork


class Updates(NamedTuple):
    """Consecutive optimizer updates. The loss is half of a weighted sum of squared errors."""

    segment_indices: Array  # [updates, BATCH_SIZE] segment indices
    rates: Array  # [updates]
    horizons: Array  # [updates] in steps
    step_weights: Array  # [1 + steps]

    def build_batch_table(self, data: Segments) -> Array:
        """Return each segment's index, first row and length, as [updates, 3, BATCH_SIZE]."""
        return np.stack(
            [
                self.segment_indices,
                data.starts[self.segment_indices],
                data.lengths[self.segment_indices],
            ],
            1,
        )


UpdateFunction = Callable[[RolloutFrame, soap.State, Segments, Updates], Array]


def train_frame(frame: RolloutFrame, plan: TrainingPlan, run_updates: UpdateFunction) -> None:
    """Train `frame` in place. Its parameters must have `requires_grad=False`."""
    (data, mean, matrix), indices, rates, base_horizon = plan
    frame.encoder.fold_input_transform(np.linalg.inv(matrix), mean)
    state = create_optimizer_state(frame, data)
    rates = rates * np.minimum(1, np.arange(1, len(rates) + 1) / WARM_UP_UPDATES)

    # A few updates with learning rate 0 measure the initial error at each step.
    max_horizon, probe_indices = min(LONG_HORIZON, int(data.lengths.max())), indices[:8]
    zero_rates, horizons = np.zeros(len(probe_indices)), np.full(len(probe_indices), max_horizon)
    probe = Updates(probe_indices, zero_rates, horizons, np.zeros(max_horizon + 1, np.float32))
    errors = _compute_mean_errors(run_updates(frame, state, data, probe), np.ones(max_horizon + 1))

    boundaries = [REFRESH_INTERVAL // 8, REFRESH_INTERVAL // 3]
    boundaries += range(REFRESH_INTERVAL, len(rates), REFRESH_INTERVAL)
    for chunk in filter(len, np.split(np.arange(len(rates)), boundaries)):
        limit = _compute_horizon_limit(errors)
        horizons = np.where(chunk % LONG_HORIZON_INTERVAL, base_horizon, LONG_HORIZON)
        step_weights = _compute_step_weights(errors) / (BATCH_SIZE * min(base_horizon, limit))
        updates = Updates(indices[chunk], rates[chunk], np.minimum(horizons, limit), step_weights)
        error_sums = run_updates(frame, state, data, updates)
        errors = np.sqrt(errors * _compute_mean_errors(error_sums, errors))
        for layer in state.layers:
            layer.update_eigenbases()

    load_flat_weights(frame, state.weights)
    frame.encoder.fold_input_transform(matrix, -matrix @ mean)


def _compute_mean_errors(error_sums: Array, defaults: Array) -> Array:
    """Return each step's mean squared error, or its default if it had no targets."""
    squares, counts = error_sums
    return np.where(counts > 0, squares / np.maximum(1, counts), defaults)


def _compute_horizon_limit(errors: Array) -> int:
    """Return twice the predictable horizon, so that roll-outs lengthen as the frame improves."""
    predictable_steps = np.logical_and.accumulate(errors[1:] < MAX_HORIZON_ERROR).sum()
    return int(min(max(4, 2 * predictable_steps), len(errors) - 1))


def _compute_step_weights(errors: Array) -> Array:
    """Weight each step by its inverse error variance, so that late steps do not dominate."""
    errors = np.maximum.accumulate(np.nan_to_num(errors[1:], nan=np.inf)) + 1e-7
    # Step 0 gets step 1's weight, because a redundant latent dimension can make its error 0.
    return (1 / np.append(errors[0], errors)).astype(np.float32)


def create_optimizer_state(frame: RolloutFrame, data: Segments) -> soap.State:
    weights = frame.flatten_weights()
    # Each parameter of this frame holds its own indices in the flat weights.
    index_frame = frame.spec.build_module(frame.knobs, np.arange(len(weights), dtype=np.float32))

    def get_indices(parameter: Tensor) -> Array:
        return parameter.numpy().astype(np.uint32)

    # Errors in a slow latent dimension accumulate over a roll-out, so it gets a lower rate.
    sample = data.select_segments(np.linspace(0, len(data.starts) - 1, 512).astype(int))
    windows = torch.tensor(sample.windows, device=frame.device)
    inputs = torch.tensor(sample.inputs[sample.starts], device=frame.device)
    changes = frame.dynamics(torch.cat([frame.encoder(windows), inputs], -1))
    rms_change = changes.square().mean(0).sqrt().clamp(0.01, 1).cpu().numpy()

    scales, decays, groups = np.ones_like(weights), np.zeros_like(weights), []
    for net in index_frame.nets:
        for layer in net.layers:
            decays[get_indices(layer.weight)] = PRIOR_PRECISION * data.stride / len(data.starts)
            # The skip connection and the output layer form one matrix, since their outputs add.
            parameters = [net.matrix] if layer is net.layers[-1] else []
            parameters += layer.parameters()
            groups.append(np.column_stack(list(map(get_indices, parameters))))
    scales[groups[-1]] *= rms_change[:, None]
    decays[groups[-1]] /= rms_change[:, None] ** 2
    grouped_indices = np.concatenate([group.ravel() for group in groups])
    for indices in map(get_indices, index_frame.parameters()):
        if indices.flat[0] not in grouped_indices:
            groups.append(indices.reshape(-1, 1))
    layers = tuple(map(soap.Layer.from_indices, groups))
    return soap.State(weights, scales, decays, layers, np.zeros(2))
