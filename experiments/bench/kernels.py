"""The speed of the training step alone, with every frame learning from every observation."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import torch

from frame_ecology.experiments.bench import Row, baseline
from frame_ecology.experiments.bench.timing import time_call
from frame_ecology.frames import FrameSpec, get_backend_class
from frame_ecology.frames.compiler.ir import Update
from frame_ecology.frames.compiler.simd import (
    REGISTER_LANES,
    as_float_pointer,
    jit,
    load,
    reduce_add,
    zeros,
)
from frame_ecology.frames.compiler.step import build_step
from frame_ecology.frames.frame import Architecture
from frame_ecology.frames.graph import OpGraph
from frame_ecology.sweeps import health_check
from frame_ecology.sweeps.torch_settings import use_deterministic_settings
from frame_ecology.types import Array, StepBatch, WorkItem

Shape = tuple[int, int, int]  # observation_dim, hidden_dim, latent_dim
SHAPES = [(10, 12, 3), (37, 23, 7), (60, 40, 10), (150, 100, 10), (150, 100, 50), (600, 400, 10)]
STEP_COUNT, ACTION_COUNT, GATE = 240, 4, 1e9
AVX2_ENVIRONMENT = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}


def benchmark_kernels(device: torch.device) -> Iterator[Row]:
    """Millions of frame-steps per second, on one core or one GPU."""
    with use_deterministic_settings():
        peak = measure_peak_speed(device)
        for shape in SHAPES:
            kernel_speed, torch_speed = compare_speeds(shape, device)
            graph = build_workload(shape, device)[0].trace_graph(shape[2])
            yield {
                "sensors/hidden/knobs": "/".join(map(str, shape)),
                "auto": kernel_speed,
                "torch": measure_speed(shape, "torch", device),
                "compiled torch": torch_speed,
                "auto ÷ compiled": kernel_speed / torch_speed,
                "% of peak multiply-adds": 100 * kernel_speed * count_multiply_adds(graph) / peak,
            }


def compare_speeds(
    shape: Shape, device: torch.device, activation: str = "tanh"
) -> tuple[float, float]:
    """Return millions of frame-steps per second for the device's kernel and compiled torch."""
    spec, batch, frame_count = build_workload(shape, device, activation)
    with use_deterministic_settings():
        train_batch = baseline.compile_training(
            spec.build_frame(shape[2]), frame_count, batch, GATE
        )
        torch_speed = frame_count * STEP_COUNT / time_call(train_batch, device) / 1e6
        return measure_speed(shape, "auto", device, activation), torch_speed


def benchmark_avx2(_device: torch.device) -> Iterator[Row]:
    """Millions of frame-steps per second on one core, with the CPU kernel restricted to AVX2."""
    command = [sys.executable, "-m", __name__]
    native_speeds, avx2_speeds = (
        json.loads(subprocess.check_output(command, env=environment))
        for environment in (os.environ, os.environ | AVX2_ENVIRONMENT)
    )
    for shape, native_speed, avx2_speed in zip(SHAPES, native_speeds, avx2_speeds, strict=True):
        yield {
            "sensors/hidden/knobs": "/".join(map(str, shape)),
            "this CPU": native_speed,
            "AVX2": avx2_speed,
            "ratio": avx2_speed / native_speed,
        }


def measure_speed(
    shape: Shape, backend_name: str, device: torch.device, activation: str = "tanh"
) -> float:
    spec, batch, frame_count = build_workload(shape, device, activation)
    return measure_backend_speed(spec, backend_name, batch, shape[2], frame_count)


def measure_backend_speed(
    spec: FrameSpec, backend_name: str, batch: StepBatch, latent_dim: int, frame_count: int
) -> float:
    device, rng = batch.observations.device, np.random.default_rng(0)
    backend = get_backend_class(backend_name, device)(spec, device, GATE)
    frames = [
        backend.pack_weights(latent_dim, spec.initialize_weights(latent_dim, rng))
        for _ in range(frame_count)
    ]
    items = [WorkItem(frames, batch)]
    return frame_count * STEP_COUNT / time_call(lambda: backend.train_batch(items), device) / 1e6


def measure_peak_speed(device: torch.device) -> float:
    """Return millions of multiply-adds per second: a matmul on a GPU, a register loop on a CPU."""
    if device.type == "cuda":
        matrix = torch.ones(8192, 8192, device=device)
        return len(matrix) ** 3 / time_call(lambda: matrix @ matrix, device) / 1e6
    lane_count, iteration_count = 12 * REGISTER_LANES, 10_000_000

    @jit
    def run_multiply_adds(values: Array) -> float:
        sums = load(as_float_pointer(values.ctypes.data), 0, zeros(lane_count))
        for _ in range(iteration_count):
            sums = sums * 0.999 + 0.5
        return reduce_add(sums)

    seconds = time_call(lambda: run_multiply_adds(np.ones(lane_count, np.float32)), device)
    return lane_count * iteration_count / seconds / 1e6


def count_multiply_adds(graph: OpGraph) -> int:
    """Count the multiply-adds of an ungraded step: its matrix products and its matrix updates."""
    step, count = build_step((graph,), "squared"), 0
    for statement in step.reconstruct + [x for stage in step.stages for x in stage.statements]:
        if (matrix := statement.parameter) and matrix.rows:
            term_count = len(statement.products) if isinstance(statement, Update) else 1
            count += term_count * matrix.rows[0] * matrix.columns[0]
    return count


@functools.cache
def build_workload(
    shape: Shape, device: torch.device, activation: str = "tanh"
) -> tuple[FrameSpec, StepBatch, int]:
    observation_dim, hidden_dim, _ = shape
    rng, positions = np.random.default_rng(0), np.arange(STEP_COUNT) % 40
    values = np.tanh(rng.normal(size=(STEP_COUNT, 3)) @ rng.normal(size=(3, observation_dim)))
    observations = torch.tensor(values, dtype=torch.float32, device=device)
    actions = np.where(positions > 0, rng.integers(ACTION_COUNT, size=STEP_COUNT), -1)
    rates = np.full(STEP_COUNT, 0.03 * (10 / observation_dim) ** 1.5)
    batch = StepBatch(observations, actions, positions < 5, rates)
    cpu_frame_count = 8 if observation_dim > 200 else 48
    spec = FrameSpec(
        observation_dim, hidden_dim, ACTION_COUNT, architecture=Architecture(activation)
    )
    return spec, batch, 1200 if device.type == "cuda" else cpu_frame_count


if __name__ == "__main__":
    torch.set_num_threads(1)
    health_check.check_health("cpu", "numba")
    print(json.dumps([measure_speed(shape, "numba", torch.device("cpu")) for shape in SHAPES]))
