"""A trained frame with frozen weights, as it is loaded from a record."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from frame_ecology.errors import Refused
from frame_ecology.frames import Frame
from frame_ecology.learners.open_loop import roll_out_latents
from frame_ecology.learners.table_reader import TableReader, TableRows, is_path, is_table
from frame_ecology.types import Scale
from frame_ecology.worlds.logs.table import normalize_name
from frame_ecology.worlds.names import Names

# The name that `Names.fill_defaults` gives the first unnamed sensor.
FIRST_DEFAULT_SENSOR = "sensor 0"


class Winner(nn.Module):
    """A frozen frame whose inputs and outputs are in the world's own units.

    Readings are tensors, arrays or lists [..., O]. A log's winner also takes tables: a DataFrame,
    one of its rows, a mapping from column names to values, or the path of a log. A table is read
    with the training log's schema, so sentinels and outliers are missing values; a row with one
    gives NaN. Results are in the order of the input's rows, except those of `simulate`.

    Args:
        frame: The trained module.
        scale: The mean and standard deviation [O] with which it was trained.
        names: The names of the sensors and controls, and the action labels.
        reader: Reads tables.

    Attributes:
        knobs: The latent dimension, D.
        sensors: The names of the O sensors.
        actions: The action labels.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, frame: Frame, scale: Scale, names: Names, reader: TableReader) -> None:
        super().__init__()
        self.frame = frame.requires_grad_(False)
        self.knobs = frame.knobs
        self.sensors, self.actions = list(names.sensors), list(names.actions)
        self.register_buffer("mean", scale.mean)
        self.register_buffer("deviation", scale.deviation)
        self._reader = reader

    def encode(self, readings: Any) -> Tensor:
        """Encode readings.

        Args:
            readings: Readings [..., O], or a table.

        Returns:
            Latents [..., D].

        Raises:
            Refused: The shape or the table's columns are wrong.
        """
        values, _ = self._read_inputs(readings)
        return self._encode_values(values)

    def decode(self, poses: Any) -> Tensor:
        """Decode latents.

        Args:
            poses: Latents [..., D].

        Returns:
            Readings [..., O].

        Raises:
            Refused: The last dimension is not D.
        """
        latents = self._to_tensor(poses, self.knobs, "knobs").float()
        # Clone the latents, because the decoder may modify its input in place.
        return self._scale.invert(self.frame.decoder(latents.clone()))

    def predict(self, readings: Any, actions: Any = None) -> Tensor:
        """Predict one step ahead of each reading. A step is the training log's sample period.

        Args:
            readings: Readings [..., O], or a table.
            actions: Members [...] of `self.actions`. They default to the table's action column,
                or to the only action.

        Returns:
            The next readings [..., O].

        Raises:
            Refused: A shape, column or action is wrong.
        """
        values, indices = self._read_inputs(readings, with_actions=actions is None)
        indices = self._index_actions(actions) if indices is None else indices
        return self.decode(self._move_latents(self._encode_values(values), indices))

    forward = predict

    def roll_out(self, readings: Any, actions: Any = None, steps: int = 1) -> Tensor:
        """Encode each reading once, and predict several steps from the latent alone.

        Args:
            readings: Readings [..., O], or a table.
            actions: Members [..., steps] of `self.actions`, or one to repeat. They default to the
                only action.
            steps: The number of steps, if `actions` is not a sequence.

        Returns:
            Readings [..., steps, O].

        Raises:
            Refused: As for `predict`, or there are no steps.
        """
        values, _ = self._read_inputs(readings)
        indices = self._index_actions(actions)
        self._check_step_count(indices.shape[-1] if indices.ndim else steps)
        if not indices.ndim:
            indices = indices.expand(steps)
        latents = list(roll_out_latents(self._move_latents, self._encode_values(values), indices))
        return self.decode(torch.stack(latents, -2))

    def simulate(self, table: Any, start: int = 50) -> Tensor:
        """Observe a recording's first `start` rows, and predict the rest from its inputs alone.

        Args:
            table: A table of R rows, or an array [R, O]. Sensors may be missing after `start`.
            start: The number of rows to observe, counted from the oldest.

        Returns:
            Readings [R - start, O], oldest first.

        Raises:
            Refused: `start` is out of range, an episode or a time gap begins after it, a required
                value is missing, or the table has another sample period.
        """
        rows = self._read_simulation_rows(table, start)
        if not np.isfinite(rows.values[start - 1]).all():
            raise Refused(
                f"row {start}, the last observed row for start={start}, has a missing value, a "
                "sentinel or an outlier; choose another start"
            )
        latent = self._encode_values(rows.values[start - 1])
        indices = self._get_table_actions(rows, slice(start - 1, -1))
        return self.decode(torch.stack(list(roll_out_latents(self._move_latents, latent, indices))))

    @property
    def _scale(self) -> Scale:
        return Scale(self.mean, self.deviation)

    def _is_table(self, value: Any) -> bool:
        """A DataFrame without the sensors' names is an array, if the world has no such names."""
        if is_table(value) and not is_path(value) and self.sensors[0] == FIRST_DEFAULT_SENSOR:
            return FIRST_DEFAULT_SENSOR in map(normalize_name, value.keys())
        return is_table(value)

    def _read_inputs(self, readings: Any, with_actions: bool = False) -> tuple[Any, Tensor | None]:
        """Return readings [..., O] in input order, and a table's action indices [...] if read."""
        if not self._is_table(readings):
            return readings, None
        with_actions = with_actions and len(self.actions) > 1
        rows = self._reader.read_rows(readings, is_sequence=False, with_actions=with_actions)
        values = rows.values.reshape(*rows.shape, len(self.sensors))
        if rows.actions is None:
            return values, None
        return values, self._get_table_actions(rows, slice(None)).reshape(rows.shape)

    def _read_array_rows(self, array: Any) -> TableRows:
        """In an array [..., T, O], each T rows are consecutive."""
        values = self._to_input_tensor(array).detach().cpu().numpy()
        shape, values = values.shape[:-1], values.reshape(-1, values.shape[-1])
        indices = np.arange(len(values))
        follows = indices % (shape[-1] if shape else 1) > 0
        return TableRows(values, None, follows, indices, shape)

    def _read_simulation_rows(self, table: Any, start: int) -> TableRows:
        if not isinstance(start, int | np.integer):
            raise Refused(f"start={start!r} is not an integer; pass the number of rows to observe")
        if self._is_table(table):
            rows = self._reader.read_rows(
                table, is_sequence=True, with_actions=len(self.actions) > 1, row_limit=start
            )
        else:
            rows = self._read_array_rows(table)
        if len(rows.shape) != 1 or not 0 < start < rows.shape[0]:
            raise Refused(
                f"start={start} leaves no rows to observe or to simulate in an input with "
                f"{list(rows.shape)} rows; pass one table, and a start from 1 to len(table) - 1"
            )
        if not rows.follows[start:].all():
            row = rows.input_indices[start + rows.follows[start:].argmin()] + 1
            raise Refused(
                f"another episode or a time gap begins after start={start}, at data row {row}; "
                "simulate one contiguous episode at a time"
            )
        return rows

    def _get_table_actions(self, rows: TableRows, selection: Any) -> Tensor:
        """Return the action indices of the selected rows."""
        if rows.actions is None and len(self.actions) > 1:
            raise Refused("the actions are missing; pass a table with the log's action column")
        indices = np.zeros(len(rows.values), int) if rows.actions is None else rows.actions
        if (is_missing := indices[selection] < 0).any():
            row = rows.input_indices[selection][is_missing][0] + 1
            raise Refused(
                f"the action is missing in data row {row}; provide the action, or drop the row"
            )
        return torch.from_numpy(indices[selection]).to(self.mean.device)

    def _encode_values(self, values: Any) -> Tensor:
        return self.frame.encoder(self._scale.apply(self._to_input_tensor(values)))

    def _move_latents(self, latents: Tensor, actions: Tensor) -> Tensor:
        try:
            shape = torch.broadcast_tensors(latents[..., 0], actions)[0].shape
        except RuntimeError:
            raise Refused(
                f"the readings have shape {list(latents.shape[:-1])} and the actions "
                f"{list(actions.shape)}; pass one action for each reading"
            ) from None
        latents, actions = latents.expand(*shape, -1), actions.expand(shape)
        if not torch.jit.is_tracing():
            return self.frame.move(latents.clone(), actions)
        # `Frame.move` and masked assignment have a special case for a single row, which
        # torch.jit.trace would hard-code. Duplicating every row avoids that case.
        return self.frame.move(torch.stack([latents] * 2), torch.stack([actions] * 2))[0]

    def _index_actions(self, actions: Any) -> Tensor:
        """Return each action's index in `self.actions`.

        A tensor is compared with torch operations only, so that a trace keeps it as an input.
        """
        if actions is None and len(self.actions) == 1:
            actions = self.actions[0]
        is_numeric = all(isinstance(label, int | float) for label in self.actions)
        labels: Any
        if isinstance(actions, Tensor) and is_numeric:
            labels, indices = actions, torch.full_like(actions, -1, dtype=torch.long)
            for index, label in enumerate(self.actions):
                indices = indices.masked_fill(labels == label, index)
        else:
            labels = np.asarray(actions.cpu() if isinstance(actions, Tensor) else actions)
            array = np.full(labels.shape, -1)
            for index, label in enumerate(self.actions):
                array[labels == label] = index
            indices = torch.from_numpy(array)
        if (indices < 0).any():
            unknown = labels.reshape(-1).tolist()[int(indices.argmin())]
            raise Refused(f"{unknown!r} is not an action; choose from {self.actions!r:.200}")
        return indices.to(self.mean.device)

    def _to_input_tensor(self, values: Any) -> Tensor:
        return self._to_tensor(values, len(self.sensors), "sensors")

    def _to_tensor(self, values: Any, size: int, noun: str) -> Tensor:
        tensor = values if isinstance(values, Tensor) else torch.tensor(np.array(values, float))
        if tensor.shape[-1:] != (size,):
            raise Refused(
                f"the array of {noun} has shape {list(tensor.shape)}, but the last dimension must "
                f"be {size}, the number of {noun}"
            )
        return tensor.to(self.mean.device)

    @staticmethod
    def _check_step_count(steps: int) -> None:
        if steps < 1:
            raise Refused(f"cannot roll out {steps} steps; pass at least one action or step")
