"""The speed of whole runs with other frame architectures, relative to the default."""

import statistics
import tempfile
import time
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from frame_ecology.configs.composing import compose_grid
from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.kernels import count_multiply_adds
from frame_ecology.frames import Frame
from frame_ecology.sweeps.factory import build_run
from frame_ecology.sweeps.sweep import run_sweep


class SiluFrame(Frame):
    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), nn.Linear(hidden, outputs))


class DeepFrame(Frame):
    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        middle = nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU()
        return nn.Sequential(nn.Linear(inputs, hidden), *middle, nn.Linear(hidden, outputs))


class Sine(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin()


class SineFrame(Frame):
    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, hidden), Sine(), nn.Linear(hidden, outputs))


FRAME_OVERRIDES = {
    "default": "frames.depth=1",
    "`activation=relu`": "frames.activation=relu",
    "SiLU, by subclass": f"frames._target_={__name__}.SiluFrame",
    "`residual=true`": "frames.residual=true",
    "two SiLU layers, by subclass": f"frames._target_={__name__}.DeepFrame",
    "`layer_norm=true`": "frames.layer_norm=true",
    "`optimizer=adam`": "frames.optimizer=adam",
}
WORLD_OVERRIDES = {
    "knobs20": "world=knobs20 cycles=100",
    "rover": "world=rover cycles=200",
    "37 sensors": "world=turning world.knobs=13 world.sensors=37 cycles=60",
    "discover": "world=rover rules=discover cycles=2 search.replay=2000",
}
REPEAT_COUNT = 3


def benchmark_frames(device: torch.device) -> Iterator[Row]:
    """Frame-steps per second, then multiply-adds per second, relative to the default frame."""
    rows: dict[str, Row] = {frame: {"frame": frame} for frame in FRAME_OVERRIDES}
    for world, overrides in WORLD_OVERRIDES.items():
        speeds: dict[str, list[tuple[float, float]]] = {name: [] for name in FRAME_OVERRIDES}
        for name, override in list(FRAME_OVERRIDES.items()) * REPEAT_COUNT:
            speeds[name].append(_measure_speed(*overrides.split(), override, f"device={device}"))
        default = np.median(speeds["default"], axis=0)
        for name, samples in speeds.items():
            step_ratio, multiply_add_ratio = np.median(samples, axis=0) / default
            rows[name][world] = f"{step_ratio:.2f}, {multiply_add_ratio:.2f}"
    yield from rows.values()


def benchmark_untraced(device: torch.device) -> Iterator[Row]:
    """Thousands of frame-steps per second on 8 seeds. The frame with sines runs on torch."""
    for world in "knobs20", "rover":
        overrides = f"world={world}", "cycles=5", "seed=range(1,9)", f"device={device}"
        sines = _measure_speed(*overrides, f"frames._target_={__name__}.SineFrame")[0]
        default = statistics.median(_measure_speed(*overrides)[0] for _ in range(REPEAT_COUNT))
        yield {
            "world": world,
            "sines": sines / 1e3,
            "default": default / 1e3,
            "ratio": default / sines,
        }


def _measure_speed(*overrides: str) -> tuple[float, float]:
    """Return frame-steps and multiply-adds per second on one thread, including the records."""
    jobs = compose_grid([*overrides, "threads=1"])
    on_cpu = jobs[0].settings.device == "cpu"
    clock = time.process_time if on_cpu else time.perf_counter  # CPU time excludes other load.
    with tempfile.TemporaryDirectory() as directory:
        start_time = clock()
        records = run_sweep(jobs, out=directory, quiet=True)
        seconds = clock() - start_time
        frame_steps = sum(record.result["frame_steps"] for record in records)
        frame_table = records[0].frames
    spec = build_run(jobs[0].settings, torch.device("cpu")).backend.spec
    counts = [count_multiply_adds(spec.trace_graph(size)) for size in frame_table["size"]]
    speed = frame_steps / seconds
    return speed, speed * np.average(counts, weights=frame_table["age"] + 1)
