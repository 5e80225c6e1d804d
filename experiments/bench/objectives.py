"""The kernels of custom frames and objectives: speed, compiled torch, and time to compile."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

from frame_ecology.experiments.bench import Row, custom_frames, kernels
from frame_ecology.experiments.bench.timing import time_call
from frame_ecology.frames import Frame, FrameSpec
from frame_ecology.frames.backends.on_numba import NumbaBackend, compile_kernel
from frame_ecology.frames.backends.torch_stack import DecomposeGruCell
from frame_ecology.frames.frame import Architecture
from frame_ecology.frames.objectives import OBJECTIVES
from frame_ecology.sweeps.torch_settings import use_deterministic_settings
from frame_ecology.types import StepBatch

SHAPE = 60, 40, 10  # that of knobs20
VARIANTS: dict[str, dict[str, Any]] = {  # fields of `FrameSpec`
    **{name: {"architecture": Architecture(objective=name)} for name in OBJECTIVES},
    "SwiGLU": {"frame_class": custom_frames.SwiGluFrame},
    "GRU cell": {"frame_class": custom_frames.GruFrame},
    "action embedding": {"frame_class": custom_frames.EmbeddingFrame},
    "tied weights": {"frame_class": custom_frames.TiedFrame},
}


def benchmark_objectives(device: torch.device) -> Iterator[Row]:
    """Millions of frame-steps per second at 60/40/10, and the CPU kernel's first compilation."""
    default_spec, batch, frame_count = kernels.build_workload(SHAPE, device)
    latent_dim, default_count = (
        SHAPE[2],
        kernels.count_multiply_adds(default_spec.trace_graph(SHAPE[2])),
    )
    for name, fields in VARIANTS.items():
        spec = replace(default_spec, **fields)
        with use_deterministic_settings():
            default_speed, speed = (
                kernels.measure_backend_speed(x, "auto", batch, latent_dim, frame_count)
                for x in (default_spec, spec)
            )
            train_batch = compile_training(spec.build_frame(latent_dim), frame_count, batch)
            torch_speed = frame_count * len(batch.actions) / time_call(train_batch, device) / 1e6
        count = kernels.count_multiply_adds(spec.trace_graph(latent_dim))
        yield {
            "frame": name,
            "auto": speed,
            "multiply-adds ÷ default": speed * count / (default_speed * default_count),
            "auto ÷ compiled torch": speed / torch_speed,
            "seconds to compile": measure_compile_time(name),
        }


class _Loss(nn.Module):
    """The loss of one transition under action 0."""

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame

    def forward(self, previous: Tensor, current: Tensor) -> Tensor:
        with DecomposeGruCell():
            action = torch.tensor([0], device=current.device)
            return self.frame.compute_loss(previous[None], action, current[None]).sum()


def compile_training(frame: Frame, frame_count: int, batch: StepBatch) -> Callable[[], None]:
    """Return a function that trains copies of `frame` by `torch.compile` of `vmap` of `grad`.

    It takes one update on `compute_loss` for each row, and is spared the gate and the grading.
    """
    loss, rows = _Loss(frame).to(batch.observations.device), batch.observations
    loss(rows[0], rows[1]).backward()
    names = [name for name, weight in loss.named_parameters() if weight.grad is not None]
    weights = [torch.stack([loss.get_parameter(name).detach()] * frame_count) for name in names]
    loss.requires_grad_(False)

    def compute_loss(weights: list[Tensor], previous: Tensor, current: Tensor) -> Tensor:
        named = dict(zip(names, weights, strict=True))
        return torch.func.functional_call(loss, named, (previous, current))

    def train_step(weights: list[Tensor], previous: Tensor, current: Tensor) -> None:
        differentiate = torch.vmap(
            torch.func.grad(compute_loss), (0, None, None), randomness="different"
        )
        for weight, gradient in zip(
            weights, differentiate(weights, previous, current), strict=True
        ):
            weight.sub_(float(batch.rates[0]) * gradient.clamp(-1, 1))

    torch.compiler.reset()
    observations = [row.clone() for row in rows]
    graph = make_fx(train_step)(weights, *observations[:2])
    compiled_step = torch.compile(graph, fullgraph=True, dynamic=False)

    def train_batch() -> None:
        for t, current in enumerate(observations):
            compiled_step(weights, observations[t - 1], current)

    return train_batch


def measure_compile_time(name: str) -> float:
    """Return the CPU seconds to trace and compile, in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        return float(
            subprocess.check_output([sys.executable, "-m", __name__, name], env=environment)
        )


if __name__ == "__main__":
    start_time = time.process_time()
    variant = FrameSpec(*SHAPE[:2], kernels.ACTION_COUNT, **VARIANTS[sys.argv[1]])
    compile_kernel(NumbaBackend(variant, torch.device("cpu")).get_program(SHAPE[2]).source)
    print(time.process_time() - start_time)
