"""The names of a world's sensors, actions and controls, stored in its layout as JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from frame_ecology.types import Array


def encode_text(text: str) -> Tensor:
    """Return UTF-8 bytes [N], because a layout stores only tensors."""
    return torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)


class Names(NamedTuple):
    sensors: Sequence[str] = ()
    actions: Sequence[Any] = ()
    controls: Sequence[str] = ()

    def to_layout(self) -> dict[str, Tensor]:
        # Omit an empty `controls` list, so that the encoded bytes equal those written by version
        # 0.1.
        return {"names": encode_text(json.dumps(self if self.controls else self[:2]))}

    def fill_defaults(self, sensor_count: int, action_count: int, control_count: int) -> "Names":
        """Number the sensors, actions and controls that have no names."""
        return Names(
            self.sensors or [f"sensor {index}" for index in range(sensor_count)],
            self.actions or list(range(action_count)),
            self.controls or [f"control {index}" for index in range(control_count)],
        )

    @classmethod
    def from_layout(cls, layout: Mapping[str, Array]) -> Self:
        return cls(*json.loads(layout["names"].tobytes())) if "names" in layout else cls()
