"""The speed of the roll-out learner alone, on batches of SHORT_HORIZON-step segments."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from frame_ecology.ecology.dataset_profile import DEFAULT_HIDDEN_DIM, DEFAULT_WEIGHT_STD
from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.timing import time_call
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.rollouts import soap
from frame_ecology.frames.rollouts.backend import get_update_function
from frame_ecology.frames.rollouts.frame import RolloutFrame, RolloutSpec
from frame_ecology.frames.rollouts.learning import (
    BATCH_SIZE,
    SHORT_HORIZON,
    Updates,
    create_optimizer_state,
)
from frame_ecology.frames.rollouts.series import Segments, Series
from frame_ecology.sweeps.torch_settings import use_deterministic_settings

Shape = tuple[int, int, int]  # observation_dim, control_dim, latent_dim
SHAPES = [(1, 1, 2), (8, 2, 6)]
ROW_COUNT, LOOK_BACK, UPDATE_COUNT = 4000, 4, 100


def benchmark_rollouts(device: torch.device) -> Iterator[Row]:
    """Updates per second of one frame. Compiled torch computes only the gradient."""
    for shape in SHAPES:
        kernel_speed, torch_speed = compare_speeds(shape, device)
        yield {
            "sensors/controls/knobs": "/".join(map(str, shape)),
            "kernel": kernel_speed,
            "compiled torch": torch_speed,
            "ratio": kernel_speed / torch_speed,
        }


def compare_speeds(shape: Shape, device: torch.device) -> tuple[float, float]:
    """Return updates per second for the device's kernel and for compiled torch."""
    update_frame = get_update_function("triton" if device.type == "cuda" else "numba")
    with use_deterministic_settings():
        frame, state, segments, plan = build_workload(shape, UPDATE_COUNT)
        frame.to(device)
        kernel_speed = UPDATE_COUNT / time_call(
            lambda: update_frame(frame, state, segments, plan), device
        )
        with torch.enable_grad():
            batch = segments.select_segments(plan.segment_indices[0])
            compute_gradient = _compile_gradient(frame.requires_grad_(), batch)
            return kernel_speed, 1 / time_call(compute_gradient, device)


def build_workload(
    shape: Shape, updates: int
) -> tuple[RolloutFrame, soap.State, Segments, Updates]:
    (observation_dim, control_dim, latent_dim), rng = shape, np.random.default_rng(0)
    observations = rng.standard_normal((ROW_COUNT, observation_dim), np.float32)
    inputs = rng.standard_normal((ROW_COUNT, control_dim), np.float32)
    series = Series(observations, inputs, np.zeros(ROW_COUNT, int), np.arange(ROW_COUNT))
    frame_spec = FrameSpec(observation_dim, DEFAULT_HIDDEN_DIM, 1, DEFAULT_WEIGHT_STD)
    spec = RolloutSpec(frame_spec, control_dim, LOOK_BACK)
    segments = series.build_segments(
        spec, np.arange(ROW_COUNT - SHORT_HORIZON), np.ones(observations.shape, bool)
    )
    frame = spec.build_module(latent_dim, spec.initialize_weights(latent_dim, rng))
    segment_indices = rng.integers(len(segments.starts), size=(updates, BATCH_SIZE))
    step_weights = np.full(1 + SHORT_HORIZON, 1 / SHORT_HORIZON / BATCH_SIZE, np.float32)
    plan = Updates(
        segment_indices, np.full(updates, 1e-4), np.full(updates, SHORT_HORIZON), step_weights
    )
    return frame, create_optimizer_state(frame, segments), segments, plan


def _compile_gradient(frame: RolloutFrame, batch: Segments) -> Callable[[], object]:
    """Compile the loss of a whole segment as one graph, which a GPU replays."""
    rows = batch.get_row_indices(np.arange(1 + SHORT_HORIZON))
    arrays = batch.windows, batch.inputs[rows[:, :-1]], batch.controls[rows], batch.targets[rows]
    tensors = [torch.tensor(array, device=frame.device) for array in arrays]

    def compute_loss(windows: Tensor, inputs: Tensor, controls: Tensor, targets: Tensor) -> Tensor:
        predictions = frame.decode(frame.roll_out_latents(windows, inputs), controls)
        return (predictions - targets).square().mean()

    torch.compiler.reset()
    mode = "reduce-overhead" if frame.device.type == "cuda" else "default"
    compiled_loss = torch.compile(compute_loss, fullgraph=True, dynamic=False, mode=mode)
    return lambda: torch.autograd.grad(compiled_loss(*tensors), list(frame.parameters()))
