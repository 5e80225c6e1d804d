"""GPU performance goals, and the values measured on this device."""

import tempfile
from collections.abc import Iterator

import torch

from frame_ecology.experiments.bench import Row, commands, kernels, rollouts
from frame_ecology.experiments.bench.runs import E3_OVERRIDES

RUN_COUNT = 1000


def benchmark_gpu(device: torch.device) -> Iterator[Row]:
    """Kernels are named by sensors/hidden/knobs, and command times exclude compilation."""
    speed, torch_speed = kernels.compare_speeds((60, 40, 10), device)
    yield _build_row("60/40/10, times compiled torch", "10 or more", speed / torch_speed)
    yield _build_row("60/40/10, million frame-steps a second", "100 or more", speed)
    comparisons = {
        "150/100/10": kernels.compare_speeds((150, 100, 10), device),
        "60/40/10 with SiLU": kernels.compare_speeds((60, 40, 10), device, "silu"),
        "the roll-out learner": rollouts.compare_speeds(rollouts.SHAPES[-1], device),
    }
    for name, (speed, torch_speed) in comparisons.items():
        yield _build_row(f"{name}, times compiled torch", "3 or more", speed / torch_speed)

    with tempfile.TemporaryDirectory() as directory:

        def time_run_command(*overrides: str) -> float:
            line = " ".join(["run -m", *overrides, f"device={device}"])
            return commands.measure_command(line, directory)["seconds"]

        time_run_command(*E3_OVERRIDES)  # Compiles the kernels.
        seconds = time_run_command(*E3_OVERRIDES)
        yield _build_row("the README's sweep, seconds", "10 or less", seconds)
        seconds = time_run_command(f"seed=range({RUN_COUNT})")
        yield _build_row(f"{RUN_COUNT:,} runs, seconds", "120 or less", seconds)


def _build_row(metric: str, goal: str, measured: float) -> Row:
    return {"what": metric, "goal": goal, "measured": measured}
