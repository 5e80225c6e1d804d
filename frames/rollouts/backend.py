"""The back end of frames that are trained on roll-outs."""

import importlib
from dataclasses import dataclass
from typing import cast

import torch

from frame_ecology.errors import Refused
from frame_ecology.frames.backends.base import Backend
from frame_ecology.frames.backends.joining import JoinedBatches
from frame_ecology.frames.backends.selection import get_backend_class
from frame_ecology.frames.rollouts.frame import RolloutSpec
from frame_ecology.frames.rollouts.learning import RolloutBatch, UpdateFunction, train_frame
from frame_ecology.frames.rollouts.validation import find_frame_error
from frame_ecology.frames.rollouts.verification import find_gradient_error
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM
from frame_ecology.types import Answers, WorkItem


@dataclass(frozen=True)
class RolloutBackend(Backend):
    """The weights stay in host memory, because the optimizer runs on the CPU."""

    spec: RolloutSpec
    kernel: str

    @property
    def name(self) -> str:
        return self.kernel

    def train_joined(self, items: list[WorkItem], joined: JoinedBatches, threads: int) -> Answers:
        answers = self.allocate_answers(items, joined, self.spec.observation_dim)
        frames = [(packed, item.batch) for item in items for packed in item.frames]
        for index, (packed, batch) in enumerate(frames):
            plan, graded_segments, graded_steps = cast(RolloutBatch, batch).work
            frame = self.spec.build_module(packed.latent_dim, self.unpack_weights(packed))
            frame.to("cpu" if self.name == "numba" else self.device)
            train_frame(frame, plan, get_update_function(self.name))
            packed.weights.copy_(torch.from_numpy(frame.flatten_weights()))
            predictions = graded_segments.predict_open_loop(frame, graded_steps).flatten(0, 1)
            answers.prediction[index, : len(predictions)] = predictions
        answers.mapped.fill_(True)
        # The prediction at step 0 of a segment is its reconstruction.
        return answers._replace(reconstruction=answers.prediction)


def get_update_function(name: str) -> UpdateFunction:
    """Import the back end `name` on demand, because Triton is optional and slow to load."""
    return importlib.import_module(f"frame_ecology.frames.rollouts.on_{name}").run_updates


def build_rollout_backend(name: str, spec: RolloutSpec, device: torch.device) -> Backend:
    """`name` is the setting `backend`. One frame cannot saturate a GPU, so `auto` means numba."""
    class_name = spec.frame_spec.frame_class.__name__
    if error := find_frame_error(spec):
        raise Refused(f"the frame {class_name} {error}")
    if name == "torch":
        return RolloutBackend(spec, device, kernel=name)
    if name == "triton":
        get_backend_class(name, device)  # Raises `Refused` if there is no GPU.
    kernel = "numba" if name == "auto" else name
    kernel_device = torch.device("cpu") if kernel == "numba" else device
    if unsupported_op := spec.trace_graph(TYPICAL_LATENT_DIM).unsupported_op:
        cause = f"{class_name} uses {unsupported_op}, which the kernels do not support"
    elif error := find_gradient_error(spec, get_update_function(kernel), kernel_device):
        cause = f"the kernel for {class_name} cannot be used on {kernel_device} ({error})"
    else:
        return RolloutBackend(spec, device, kernel=kernel)
    if name != "auto":
        raise Refused(f"backend={name}, but {cause}; use backend=auto")
    notice = f"{cause}, so it runs on torch, over 100 times slower"
    return RolloutBackend(spec, device, kernel="torch", notice=notice)
