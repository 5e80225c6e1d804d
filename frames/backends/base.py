"""The abstract back ends."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from frame_ecology.frames import noise
from frame_ecology.frames.backends.joining import JoinedBatches
from frame_ecology.frames.compiler.layout import IndexMap
from frame_ecology.frames.frame import Frame
from frame_ecology.frames.optimizers import LR_SCHEDULES, MOMENT_COUNTS, OptimizerSettings
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM, FrameSpec
from frame_ecology.types import Answers, Array, PackedWeights, WorkItem


@dataclass(frozen=True)
class Backend(ABC):
    """Trains frames on batches. Runs whose back ends are equal can share a kernel launch."""

    spec: Any  # builds the frames, as `FrameSpec` does
    device: torch.device
    notice: str | None = field(default=None, compare=False, kw_only=True)  # printed before the run

    @property
    @abstractmethod
    def name(self) -> str:
        """The value of the setting `backend` that selects this class."""

    @property
    def fuses_runs(self) -> bool:
        """Whether one launch for many runs is faster than one launch for each run."""
        return False

    @abstractmethod
    def train_joined(self, items: list[WorkItem], joined: JoinedBatches, threads: int) -> Answers:
        """Like `train_batch`, for items whose batches are already in `joined`."""

    def train_batch(self, items: list[WorkItem], threads: int = 1) -> Answers:
        """Train the frames in place. The result has one row for each frame, in item order."""
        return self.train_joined(items, self.join_batches(items), threads)

    def join_batches(self, items: list[WorkItem]) -> JoinedBatches:
        return JoinedBatches(items, self.upload)

    def pack_weights(self, latent_dim: int, weights: Array) -> PackedWeights:
        """Convert flat `weights` to the back end's layout, with an empty optimizer state."""
        return self.restore_frame(latent_dim, {"weights": weights})

    def unpack_weights(self, frame: PackedWeights) -> Array:
        return frame.weights.numpy().copy()

    def build_module(self, frame: PackedWeights) -> Frame:
        """Return a copy of `frame` as an `nn.Module` on the CPU."""
        return self.spec.build_module(frame.latent_dim, self.unpack_weights(frame))

    def state_dict(self, frame: PackedWeights) -> dict[str, Array]:
        """Return the checkpoint arrays of `frame`, which do not depend on the back end's layout."""
        return {"weights": self.unpack_weights(frame)}

    def restore_frame(self, latent_dim: int, state: dict[str, Array]) -> PackedWeights:
        return PackedWeights(latent_dim, torch.from_numpy(np.array(state["weights"])))

    def upload(self, values: Array) -> Tensor:
        return self._move_to_device(torch.from_numpy(values))

    def _move_to_device(self, tensor: Tensor) -> Tensor:
        return tensor if self.device.type == "cpu" else tensor.to(self.device, non_blocking=True)

    def allocate_answers(
        self, items: list[WorkItem], joined: JoinedBatches, observation_dim: int
    ) -> Answers:
        frame_count = sum(len(item.frames) for item in items)
        shape = frame_count, joined.max_graded_count
        return Answers(
            torch.empty(*shape, observation_dim, dtype=torch.float32, device=self.device),
            torch.empty(*shape, observation_dim, dtype=torch.float32, device=self.device),
            torch.empty(*shape, dtype=torch.float32, device=self.device),
            torch.zeros(frame_count, joined.max_length, dtype=torch.bool, device=self.device),
        )


@dataclass(frozen=True)
class StepBackend(Backend):
    """Takes a training step on each observation. Each subclass defines its own memory layout."""

    spec: FrameSpec
    gate: float = 1.0
    peek: bool = False
    norm_cap: float | None = None
    optimizer: str = "sgd"
    loss: str = "squared"
    weight_decay: float = 0.0
    lr_schedule: str = "constant"
    lr_decay_age: float = 100.0

    @abstractmethod
    def get_index_map(self, latent_dim: int) -> IndexMap: ...

    @property
    def fuses_runs(self) -> bool:
        return self.device.type == "cuda"

    @property
    def moment_count(self) -> int:
        return MOMENT_COUNTS[self.optimizer]

    @property
    def optimizer_settings(self) -> OptimizerSettings:
        return OptimizerSettings.from_name(self.optimizer, self.weight_decay)

    def compute_rate_scales(self, items: list[WorkItem]) -> Array | float:
        """Return the factor of each frame's learning rate, [F], or one factor for all."""
        if self.lr_schedule == "constant":
            return 1.0
        ages = [np.zeros(len(item.frames)) if item.ages is None else item.ages for item in items]
        return LR_SCHEDULES[self.lr_schedule](np.concatenate(ages) / self.lr_decay_age)

    def compute_noise_keys(self, items: list[WorkItem]) -> Array | int:
        """Return each frame's noise key, [F], or 0 if there is no loss that could draw noise."""
        if not self.spec.trace_graph(TYPICAL_LATENT_DIM).losses:
            return 0
        keys = []
        for item in items:
            numbers = np.arange(len(item.frames)) if item.numbers is None else item.numbers
            keys.append(noise.compute_noise_keys(numbers, item.batch_key))
        return np.concatenate(keys)

    def unpack_weights(self, frame: PackedWeights) -> Array:
        return frame.weights.cpu().numpy()[self.get_index_map(frame.latent_dim).weights]

    def state_dict(self, frame: PackedWeights) -> dict[str, Array]:
        buffer, index_map = frame.weights.cpu().numpy(), self.get_index_map(frame.latent_dim)
        state = {"weights": buffer[index_map.weights]}
        if self.moment_count:
            starts = [span.start for span in self.spec.trace_graph(frame.latent_dim).spans.values()]
            state["moments"] = np.ascontiguousarray(buffer[index_map.moments])
            state["corrections"] = np.ascontiguousarray(buffer[index_map.corrections[:, starts]])
        return state

    def restore_frame(self, latent_dim: int, state: dict[str, Array]) -> PackedWeights:
        index_map = self.get_index_map(latent_dim)
        packed = torch.from_numpy(index_map.template).clone()  # torch aligns it to a cache line.
        buffer = packed.numpy()
        buffer[index_map.weights] = state["weights"]
        if "moments" in state:
            sizes = list(self.spec.trace_graph(latent_dim).sizes.values())
            buffer[index_map.corrections] = state["corrections"].repeat(sizes, axis=1)
            buffer[index_map.moments] = state["moments"]
        self.write_norm_limits(latent_dim, buffer)
        return PackedWeights(latent_dim, self._move_to_device(packed))

    def write_norm_limits(self, latent_dim: int, buffer: Array) -> None:
        """Override this if the layout stores the limits of `norm_cap` in the packed frame."""
