"""The winner of a run that learned from roll-outs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from frame_ecology.errors import Refused
from frame_ecology.frames.rollouts.series import Series, predict_rows, simulate_series
from frame_ecology.learners.table_reader import TableReader, TableRows, is_table
from frame_ecology.learners.winner import Winner
from frame_ecology.types import Array, Scale
from frame_ecology.worlds.names import Names


class RolloutWinner(Winner):
    """A `Winner` that encodes a window of past rows, and takes U continuous controls.

    Rows are a table, or an array [..., T, O + U] of sensors and then controls, in which each T rows
    are consecutive. A table is grouped by episode and sorted by time as in training. A window never
    extends across an episode's start or a time gap: the first row after it is repeated instead.
    A missing sensor value is replaced by the sensor's previous value. `torch.jit.trace` is refused.

    Args:
        frame: The trained `RolloutFrame`.
        scale: The mean and standard deviation [O] of the sensors.
        names: The names of the sensors and controls, and the action labels.
        reader: Reads tables.
        control_scale: The mean and standard deviation [U] of the controls.

    Attributes:
        controls: The names of the U controls.
        look_back: The length of the encoder's window, in rows.
    """

    frame: Any

    def __init__(
        self, frame: Any, scale: Scale, names: Names, reader: TableReader, control_scale: Scale
    ) -> None:
        super().__init__(frame, scale, names, reader)
        self.control_scale = control_scale
        self.controls = list(names.controls)
        self.look_back = 1 + (frame.spec.look_back - 1) * frame.spec.stride

    def encode(self, readings: Any, actions: Any = None) -> Tensor:
        """Encode each row together with the rows before it.

        Args:
            readings: A table, or an array [..., T, O + U].
            actions: The action [..., T] taken after each row. They default to the table's action
                column, or else to the first of `self.actions`.

        Returns:
            Latents [..., T, D].

        Raises:
            Refused: A shape, column or action is wrong, a control is missing, or the table is
                unordered or has another sample period.
        """
        rows = self._read_rows(readings, actions)
        windows = self._build_series(rows).build_windows(self.frame.spec, rows.get_sorted_indices())
        latents = self.frame.encoder(torch.from_numpy(windows).to(self.mean.device))
        return latents.reshape(*rows.shape, -1)

    def decode(self, poses: Any, controls: Any = None) -> Tensor:
        """Decode latents.

        Args:
            poses: Latents [..., D].
            controls: Controls [..., U], or a table of them. They default to the training means.

        Returns:
            Readings [..., O].

        Raises:
            Refused: A shape is wrong, or a control is missing.
        """
        latents = self._to_tensor(poses, self.knobs, "knobs").float()
        inputs = self._scale_controls(self.control_scale.mean if controls is None else controls)
        inputs = inputs.to(latents.device).expand(*latents.shape[:-1], -1)
        return self._scale.invert(self.frame.decode(latents, inputs))

    def predict(self, readings: Any, actions: Any = None) -> Tensor:
        """Predict the reading after each row. An episode's last controls are repeated.

        Args:
            readings: A table, or an array [..., T, O + U].
            actions: The action [..., T] taken after each row. They default to the table's action
                column, or to the only action.

        Returns:
            Readings [..., T, O].

        Raises:
            Refused: As for `encode`, or the actions are missing.
        """
        rows = self._read_rows(readings, actions)
        series = self._build_series(rows, requires_actions=True)
        predictions = simulate_series(self.frame, series, rows.get_sorted_indices(), 1)
        return self._scale.invert(predictions.reshape(*rows.shape, -1))

    forward = predict

    def roll_out(
        self, readings: Any, actions: Any = None, steps: int = 1, controls: Any = None
    ) -> Tensor:
        """Encode each row once, and predict several steps from the latent alone.

        Args:
            readings: A table, or an array [..., T, O + U].
            actions: Actions [..., T, steps], starting with that of the row itself, or one to
                repeat. They default to the only action.
            steps: The number of steps, if neither `actions` nor `controls` is a sequence.
            controls: The controls [..., T, steps, U] of the following rows, or a table of `steps`
                rows. They default to those of the row itself.

        Returns:
            Readings [..., T, steps, O].

        Raises:
            Refused: As for `encode`, or there are no steps.
        """
        rows = self._read_rows(readings)
        series, starts, shape = self._build_series(rows), rows.get_sorted_indices(), rows.shape
        spec, indices = self.frame.spec, self._index_actions(actions).cpu().numpy()
        current = series.controls[starts].reshape(*shape, 1, spec.control_dim)
        future = current if controls is None else self._scale_controls(controls, True).numpy()
        if indices.ndim:
            steps = indices.shape[-1]
        elif controls is not None and future.ndim > 1:
            steps = future.shape[-2]
        self._check_step_count(steps)
        future = _broadcast_input(future, (*shape, steps, spec.control_dim), "controls")
        inputs = np.concatenate([current, future[..., :-1, :]], -2)
        if spec.action_count > 1:
            one_hot = np.eye(spec.action_count)[
                _broadcast_input(indices, (*shape, steps), "actions")
            ]
            inputs = np.concatenate([inputs, one_hot], -1)
        flat = (array.reshape(len(starts), steps, array.shape[-1]) for array in (inputs, future))
        predictions = predict_rows(self.frame, series.build_windows(spec, starts), *flat)
        return self._scale.invert(predictions.reshape(*shape, steps, -1))

    def simulate(self, table: Any, start: int = 50) -> Tensor:
        """See `Winner.simulate`. An array is [R, O + U]."""
        rows = self._read_simulation_rows(table, start)
        series = self._build_series(rows, requires_actions=True)
        predictions = simulate_series(
            self.frame, series, np.array([start - 1]), len(series) - start
        )
        return self._scale.invert(predictions[0])

    def _to_input_tensor(self, values: Any) -> Tensor:
        _refuse_tracing()
        column_count = len(self.sensors) + len(self.controls)
        return self._to_tensor(values, column_count, "sensors and controls")

    def _scale_controls(self, controls: Any, is_sequence: bool = False) -> Tensor:
        """Standardise controls [..., U]. A table that is a sequence is sorted by time."""
        if is_table(controls):
            controls = self._reader.read_controls(controls, is_sequence)
        values = self._to_tensor(controls, len(self.controls), "controls").cpu()
        if not values.isfinite().all():
            name = self.controls[int((~values.isfinite()).nonzero()[0, -1])]
            raise Refused(
                f"the control {name} has a missing value or a sentinel; provide a valid value in "
                "every row"
            )
        return self.control_scale.apply(values)

    def _read_rows(self, readings: Any, actions: Any = None) -> TableRows:
        """Explicit `actions` are in input order, and replace a table's action column."""
        if self._is_table(readings):
            with_actions = actions is None and len(self.actions) > 1
            rows = self._reader.read_rows(readings, is_sequence=True, with_actions=with_actions)
        else:
            rows = self._read_array_rows(readings)
        if actions is None:
            return rows
        indices = _broadcast_input(
            self._index_actions(actions).cpu().numpy(), rows.shape, "actions"
        )
        return rows._replace(actions=indices.ravel()[rows.input_indices])

    def _build_series(self, rows: TableRows, requires_actions: bool = False) -> Series:
        """Standardise the rows. Unless they are required, absent actions are the first action."""
        if not len(rows.values):
            raise Refused("`readings` has 0 rows; pass a table or an array with at least 1 row")
        indices = np.arange(len(rows.values))
        actions = np.zeros_like(indices)
        if requires_actions or rows.actions is not None:
            actions = self._get_table_actions(rows, indices).cpu().numpy()
        readings, controls = np.split(rows.values, [len(self.sensors)], axis=1)
        observations = self._scale.apply(torch.tensor(readings).to(self.mean.device))
        return Series(
            observations=observations.cpu().numpy(),
            controls=self._scale_controls(controls).numpy(),
            actions=actions,
            positions=indices - np.maximum.accumulate(np.where(rows.follows, 0, indices)),
            action_count=len(self.actions),
        )


def _refuse_tracing() -> None:
    if torch.jit.is_tracing():
        raise Refused(
            "a roll-out winner builds its windows with NumPy, so torch.jit.trace would record the "
            "inputs as constants; trace the modules of winner.frame instead"
        )


def _broadcast_input(values: Array, shape: tuple[int, ...], parameter: str) -> Array:
    try:
        return np.broadcast_to(values, shape)
    except ValueError:
        raise Refused(
            f"`{parameter}` has shape {list(values.shape)}, which does not broadcast to "
            f"{list(shape)}; pass {parameter} for each reading"
        ) from None
