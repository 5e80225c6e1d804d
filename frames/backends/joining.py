"""Concatenates the batches of many runs once per cycle, for reuse by every kernel launch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from frame_ecology.types import Array, StepBatch, WorkItem


class KernelInputs(NamedTuple):
    observations: Tensor  # [T + 1, O padded to a multiple of 4]; a kernel may read one row ahead
    plan: Tensor  # [T, 2] the action and the output index of each row, or -1 for none
    rates: Tensor  # [T]


class Span(NamedTuple):
    """The rows of one batch in the concatenation."""

    batch_index: int
    first: int
    end: int
    graded: int  # the number of graded rows


class JoinedBatches:
    def __init__(self, items: list[WorkItem], upload: Callable[[Array], Tensor]) -> None:
        batches = [item.batch for item in items]
        graded_indices = [batch.graded.nonzero()[0] for batch in batches]
        self._batches, self._upload = batches, upload  # Kept alive, so that no `id` is reused.
        self._spans: dict[int, Span] = {}
        self.max_length = max(len(batch.actions) for batch in batches)
        self.max_graded_count = max(map(len, graded_indices))

        actions = np.concatenate([batch.actions for batch in batches])
        plan = np.full((len(actions), 2), -1, np.int32)
        plan[:, 0] = actions
        graded_rows = np.zeros((len(batches), self.max_graded_count), np.int64)
        start, output_indices = 0, np.arange(self.max_graded_count)
        for index, batch in enumerate(batches):
            rows, end = start + graded_indices[index], start + len(batch.actions)
            graded_rows[index, : len(rows)] = rows
            plan[rows, 1] = output_indices[: len(rows)]
            self._spans[id(batch)] = Span(index, start, end, len(rows))
            start = end

        chunks = [batch.observations for batch in batches]
        observations = torch.cat(chunks) if len(chunks) > 1 else chunks[0]
        observation_dim = observations.shape[1]
        padded = pad(observations, (0, -observation_dim % 4, 0, 1)).contiguous()
        rates = np.concatenate([batch.rates for batch in batches], dtype=np.float32)
        self.kernel_inputs = KernelInputs(padded, upload(plan), upload(rates))
        targets = observations.index_select(0, upload(graded_rows.ravel()))
        self._targets = targets.view(*graded_rows.shape, observation_dim)

    def contains_batches(self, items: list[WorkItem]) -> bool:
        return all(id(item.batch) in self._spans for item in items)

    def get_span(self, batch: StepBatch) -> Span:
        return self._spans[id(batch)]

    def gather_graded_observations(self, items: list[WorkItem]) -> Tensor:
        """Return each frame's targets, [F, `max_graded_count`, O]. With a single batch, F is 1."""
        if len(self._batches) == 1:
            return self._targets.clone()  # A judge may modify its argument in place.
        batch_indices = np.array([self.get_span(item.batch).batch_index for item in items])
        frame_counts = [len(item.frames) for item in items]
        return self._targets.index_select(0, self._upload(batch_indices.repeat(frame_counts)))
