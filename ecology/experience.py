"""The data that a curriculum passes to the frames."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frame_ecology.errors import Refused
from frame_ecology.types import Array, StepBatch, Stream


class Experience(NamedTuple):
    """Concatenated episodes, with T observations of O sensors in all.

    Attributes:
        observations: A tensor on the run's device, [T, O]. The other columns are NumPy arrays.
        actions: The action that led to each observation, or -1 at an episode's start, [T].
        positions: The index of each observation within its episode, [T].
        eval_mask: Whether the judge may grade each observation, [T].
        lr_scale: The multiplier of the learning rate, [T]. 0 or False disables learning.
        replayed_count: The number of leading rows that are replayed, and are not frame-steps.
    """

    observations: Tensor
    actions: Array
    positions: Array
    eval_mask: Array
    lr_scale: Array
    replayed_count: int = 0

    def build_batch(self, graded: Array, learning_rate: float) -> StepBatch:
        """Return the back end's input, given the mask [T] of the observations that are graded."""
        rates = self.lr_scale * learning_rate
        return StepBatch(self.observations, self.actions, graded, rates, self.replayed_count)

    @staticmethod
    def join(pieces: "list[Experience]") -> "Experience":
        """Return the rows of all `pieces`, in order. Those with replayed rows must come first."""
        if len(pieces) == 1:
            return pieces[0]
        observations, *columns, replayed_counts = zip(*pieces, strict=True)
        actions, positions, eval_mask, lr_scale = map(np.concatenate, columns)
        return Experience(
            torch.cat(observations), actions, positions, eval_mask, lr_scale, sum(replayed_counts)
        )

    def slice_rows(self, start: int, end: int) -> "Experience":
        """Return a view of the rows `start:end`, with a `replayed_count` of 0."""
        rows = slice(start, end)
        return Experience(
            self.observations[rows],
            self.actions[rows],
            self.positions[rows],
            self.eval_mask[rows],
            self.lr_scale[rows],
        )

    def find_training_rows(self) -> Array:
        """Return the indices of the rows that end a transition from which frames may learn."""
        return np.flatnonzero((self.actions >= 0) & (self.lr_scale > 0))


class EpisodeBlock(NamedTuple):
    """Consecutive episodes that the world generated in one call."""

    first_episode: int
    experience: Experience
    row_offsets: Array  # the first row of each episode, followed by the row count

    @staticmethod
    def from_stream(stream: Stream, first_episode: int, episode_count: int) -> "EpisodeBlock":
        positions = stream.positions.numpy()
        row_offsets = np.append(np.flatnonzero(positions == 0), len(positions))
        if len(row_offsets) != episode_count + 1:
            raise Refused(
                f"the world's stream has {len(row_offsets) - 1} episodes, but {episode_count} were "
                "requested; return exactly that many, each starting at position 0"
            )
        if stream.held_out is None:
            eval_mask = lr_scale = np.ones(len(positions), bool)
        else:
            eval_mask, lr_scale = stream.held_out.numpy(), ~stream.held_out.numpy()
        actions = np.where(positions > 0, stream.actions.numpy(), -1)
        experience = Experience(stream.readings, actions, positions, eval_mask, lr_scale)
        return EpisodeBlock(first_episode, experience, row_offsets)

    @property
    def end_episode(self) -> int:
        return self.first_episode + len(self.row_offsets) - 1
