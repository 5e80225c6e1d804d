"""Time series of observations and controls, cut into encoder windows and roll-out segments.

In shapes, N counts rows, S segments, O sensors, U controls, V dynamics inputs and P the elements
of a window.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from frame_ecology.frames.rollouts.frame import RolloutFrame, RolloutSpec
from frame_ecology.types import Array


class Segments(NamedTuple):
    """Each table ends with a padding row, which all steps past an episode's end index."""

    windows: Array  # [S, P] the encoder's input at the start of each segment
    starts: Array  # [S] row indices
    lengths: Array  # [S] the number of steps until the episode ends
    stride: int
    inputs: Array  # [N + 1, V] the mean over the step that begins at each row
    controls: Array  # [N + 1, U]
    targets: Array  # [N + 1, O] NaN where there is no target

    @property
    def tables(self) -> tuple[Array, Array, Array, Array]:
        return self.windows, self.inputs, self.controls, self.targets

    def get_row_indices(self, steps: Array) -> Array:
        """Return the row indices [S, K] at `steps` [K] after the start of each segment."""
        rows = self.starts[:, None] + steps * self.stride
        return np.where(steps <= self.lengths[:, None], rows, len(self.targets) - 1)

    def select_segments(self, indices: Array) -> "Segments":
        return self._replace(
            windows=self.windows[indices],
            starts=self.starts[indices],
            lengths=self.lengths[indices],
        )

    def predict_open_loop(self, frame: RolloutFrame, steps: Array) -> Tensor:
        """Predict the observations [S, K, O] at `steps` [K] from the initial windows alone."""
        upload = functools.partial(torch.as_tensor, device=frame.device)
        inputs = self.inputs[self.get_row_indices(np.arange(steps.max()))]
        latents = frame.roll_out_latents(upload(self.windows), upload(inputs))
        return frame.decode(latents[:, steps], upload(self.controls[self.get_row_indices(steps)]))


@dataclass(frozen=True, eq=False)
class Series:
    """Concatenated episodes, in the scaled units that frames are trained on."""

    observations: Array  # [N, O] NaN where a value is missing
    controls: Array  # [N, U] applied from each row until the next
    actions: Array  # [N] taken after each row
    positions: Array  # [N] each row's index within its episode
    action_count: int = 1

    def __len__(self) -> int:
        return len(self.positions)

    @functools.cached_property
    def remaining_rows(self) -> Array:
        """The number of later rows in each row's episode, [N]."""
        lengths = np.diff(np.flatnonzero(self.positions == 0), append=len(self))
        return lengths.repeat(lengths) - 1 - self.positions

    @functools.cached_property
    def filled_observations(self) -> Array:
        """The observations, forward-filled in each episode. Leading NaNs become 0, the mean."""
        is_source = ~np.isnan(self.observations) | (self.positions == 0)[:, None]
        source_rows = np.maximum.accumulate(np.where(is_source, np.arange(len(self))[:, None], 0))
        return np.nan_to_num(np.take_along_axis(self.observations, source_rows, 0))

    @functools.cached_property
    def inputs(self) -> Array:
        if self.action_count == 1:
            return self.controls
        return np.hstack([self.controls, self.actions[:, None] == np.arange(self.action_count)])

    def compute_mean_inputs(self, rows: Array, row_count: Array | int) -> Array:
        """Average `inputs` over `row_count` rows from each of `rows`, up to the episode's end."""
        row_count = np.minimum(row_count, self.remaining_rows[rows] + 1)
        sums = self._cumulative_inputs[rows + row_count] - self._cumulative_inputs[rows]
        return (sums / row_count[..., None]).astype(np.float32)

    def build_windows(self, spec: RolloutSpec, rows: Array) -> Array:
        """Return the encoder's inputs [S, P] at `rows`, padded with the episode's first row."""
        lags = np.arange(spec.look_back) * spec.stride
        past_rows = rows[:, None] - np.minimum(lags, self.positions[rows, None])
        # A step that starts before the episode is truncated, so that no future input leaks in.
        row_counts = np.maximum(1, past_rows[:, :-1] - past_rows[:, 1:])
        inputs = self.compute_mean_inputs(past_rows[:, 1:], row_counts)
        blocks = self.filled_observations[past_rows], inputs, self.controls[rows, None]
        flattened = [block.reshape(len(rows), block.shape[1] * block.shape[2]) for block in blocks]
        return np.hstack(flattened, dtype=np.float32)

    def build_segments(self, spec: RolloutSpec, starts: Array, target_mask: Array) -> Segments:
        """Return segments from the rows `starts`, with targets where `target_mask` [N, O] holds."""
        tables = (
            (self.compute_mean_inputs(np.arange(len(self)), spec.stride), 0),
            (self.controls, 0),
            (np.where(target_mask, self.observations, np.nan), np.nan),
        )
        padded = [
            np.vstack([table, np.full((1, table.shape[1]), fill_value)], dtype=np.float32)
            for table, fill_value in tables
        ]
        lengths = self.remaining_rows[starts] // spec.stride
        return Segments(self.build_windows(spec, starts), starts, lengths, spec.stride, *padded)

    @functools.cached_property
    def _cumulative_inputs(self) -> Array:
        return np.pad(self.inputs.cumsum(0, dtype=float), [(1, 0), (0, 0)])


def simulate_series(frame: RolloutFrame, series: Series, starts: Array, row_count: int) -> Tensor:
    """Predict the observations [S, row_count, O] after the rows `starts`, in open loop.

    Past an episode's end, its last controls and action are repeated.
    """
    rows = starts[:, None] + np.minimum(
        np.arange(row_count + 1), series.remaining_rows[starts, None]
    )
    windows = series.build_windows(frame.spec, starts)
    return predict_rows(frame, windows, series.inputs[rows[:, :-1]], series.controls[rows[:, 1:]])


@torch.no_grad()
def predict_rows(frame: RolloutFrame, windows: Array, inputs: Array, controls: Array) -> Tensor:
    """Predict the observations [S, T, O] of the T rows after `windows` [S, P].

    `inputs` [S, T, V] precede each row, and `controls` [S, T, U] are those at the row. A row in the
    middle of a step gets the corresponding fraction of that step's latent change.
    """
    upload = functools.partial(torch.tensor, dtype=torch.float32, device=frame.device)
    rows, stride = np.arange(inputs.shape[1]), frame.spec.stride
    steps, elapsed_rows = rows // stride, rows[:, None] % stride + 1
    sums = np.pad(inputs.cumsum(1, dtype=float), [(0, 0), (1, 0), (0, 0)])
    mean_inputs = upload((sums[:, rows + 1] - sums[:, steps * stride]) / elapsed_rows)
    latents = frame.roll_out_latents(upload(windows), mean_inputs[:, stride - 1 : -1 : stride])
    latents = frame.move(latents[:, steps], mean_inputs, upload(elapsed_rows / stride))
    return frame.decode(latents, upload(controls))
