"""The data types that packages exchange.

In shapes, T is the number of observations, O the observation dimension, U the control dimension,
F the number of frames, and S the number of graded observations.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]


@dataclass(frozen=True)
class Stream:
    """Concatenated episodes from a world. NumPy arrays are converted to tensors.

    Args:
        readings: The observations, [T, O].
        actions: The action that led to each observation, [T]. It is ignored at position 0.
        positions: Each observation's index within its episode, [T].
        held_out: An optional mask, [T]. Masked observations are only graded, and the others are
            only trained on.
        states: A simulated world's true state at each observation, [T, state_dim].
        controls: The continuous inputs between each observation and the next, [T, U].
    """

    readings: Tensor
    actions: Tensor
    positions: Tensor
    held_out: Tensor | None = None
    states: Tensor | None = None
    controls: Tensor | None = None

    def __post_init__(self) -> None:
        for name, column in vars(self).items():
            if isinstance(column, np.ndarray):
                vars(self)[name] = torch.tensor(np.ascontiguousarray(column))

    @classmethod
    def of(cls, readings: Tensor, actions: Tensor, controls: Tensor | None = None) -> Self:
        """Build a stream from E episodes of length L.

        Args:
            readings: The observations, [E, L, O].
            actions: The action that led to each observation, [E, L].
            controls: Optional continuous inputs, [E, L, U].

        Returns:
            A stream of T = E * L observations.
        """
        readings, actions = torch.as_tensor(readings), torch.as_tensor(actions)
        positions = torch.arange(readings.shape[1], device=readings.device).repeat(len(readings))
        controls = None if controls is None else torch.as_tensor(controls).flatten(0, 1)
        return cls(readings.flatten(0, 1), actions.flatten(), positions, controls=controls)

    def get_training_observations(self) -> Tensor:
        """Return the N observations that are not held out, [N, O]."""
        return self.readings if self.held_out is None else self.readings[~self.held_out]

    def transitions(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return observations [N, O], actions [N] and next observations [N, O] within episodes."""
        indices = self.positions.nonzero()[:, 0]
        return self.readings[indices - 1], self.actions[indices], self.readings[indices]


class Scale(NamedTuple):
    """Converts observations between a world's units and the standardised units of frames."""

    # [O] each sensor's mean, in float64 to keep precision when the mean far exceeds the deviation.
    mean: Tensor
    deviation: Tensor  # [O] each sensor's standard deviation

    def apply(self, observations: Tensor) -> Tensor:
        return ((observations - self.mean) / self.deviation).float()

    def invert(self, observations: Tensor) -> Tensor:
        return observations * self.deviation + self.mean


class StepBatch(NamedTuple):
    """Observations on the run's device, with the grading and learning rate for each."""

    observations: Tensor  # [T, O] T time steps of O sensors, in standardised units
    actions: Array  # [T] the action that led to each observation; -1 at the start of an episode
    # [T] whether frames return a reconstruction and a prediction for each observation.
    graded: Array
    rates: Array  # [T] the learning rate for each observation; 0 disables the weight update
    # The number of leading observations that are replayed, and so are not counted as frame-steps.
    replayed_count: int = 0


class PackedWeights(NamedTuple):
    """A frame's weights in its backend's memory layout."""

    latent_dim: int
    weights: Tensor


class WorkItem(NamedTuple):
    """Frames of one run, and the batch that they process from the index `start`."""

    frames: list[PackedWeights]
    batch: StepBatch
    start: int = 0
    numbers: Array | None = None  # [F] each frame's number in its run; by default its index here
    ages: Array | None = None  # [F] in cycles, for `frames.lr_schedule`; by default 0
    batch_key: tuple[int, ...] = ()  # With a frame's number, it determines the frame's noise.


class Answers(NamedTuple):
    """The frames' outputs, which are all that a judge receives. Unrequested entries are undefined.

    Attributes:
        reconstruction: Each frame's reconstruction of each graded observation, [F, S, O].
        prediction: Its prediction of that observation from the previous one, [F, S, O].
        opinion: Its prediction error in its own latent space, for `judge.own_coordinates`, [F, S].
        mapped: Whether its reconstruction error was below `frames.gate`, [F, T].
    """

    reconstruction: Tensor
    prediction: Tensor
    opinion: Tensor
    mapped: Tensor
