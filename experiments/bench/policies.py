"""The CPU time of each exploration policy, relative to random actions."""

import statistics
import time
from collections.abc import Iterator

import torch

from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.timing import compile_kernels, time_sweep

POLICIES = ("novelty", "competence", "disagreement")
CYCLE_COUNT = 500
REPEAT_COUNT = 3  # Repeats are interleaved, so that a change in load affects every policy.


def benchmark_policies(device: torch.device) -> Iterator[Row]:
    """500 cycles on one thread: CPU seconds with random actions, and each policy's multiple."""
    for world in "rover", "knobs20":
        overrides = f"world={world}", f"cycles={CYCLE_COUNT}", f"device={device}", "threads=1"
        compile_kernels(*overrides)
        durations: dict[str, list[float]] = {name: [] for name in ("random", *POLICIES)}
        for name in list(durations) * REPEAT_COUNT:
            seconds, _ = time_sweep(*overrides, f"policy={name}", clock=time.process_time)
            durations[name].append(seconds)
        random_seconds = statistics.median(durations["random"])
        ratios = {name: statistics.median(durations[name]) / random_seconds for name in POLICIES}
        yield {"world": world, "random, seconds": random_seconds, **ratios}
