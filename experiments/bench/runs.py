"""Whole runs in this process: scaling with threads, and a profile by stage."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from frame_ecology.configs.composing import compose_grid
from frame_ecology.ecology.batching import run_cohort_cycle
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.timing import (
    MethodGroups,
    compile_kernels,
    profile_methods,
    time_repeated_sweep,
)
from frame_ecology.frames import get_backend_class
from frame_ecology.frames.backends.kernel import Kernel
from frame_ecology.judge import Judge
from frame_ecology.plots.figures import update_figures
from frame_ecology.records.sweep import Sweep
from frame_ecology.sweeps.checkpointer import Checkpointer
from frame_ecology.sweeps.factory import build_run
from frame_ecology.sweeps.sweep import run_sweep
from frame_ecology.sweeps.torch_settings import use_deterministic_settings

E3_OVERRIDES = ("ecology.bar_factor=1,1.5,2", "seed=range(1,9)")
THREAD_CASES = {"E3": E3_OVERRIDES, "one run": ()}
PROFILE_CASES = [
    *(f"world={world} cycles=200" for world in ("knobs3", "rover", "knobs20", "turning", "folded")),
    "world=knobs20 cycles=200 judge.window=all",
    "world=knobs3 cycles=200 rules=v3",
    "world=turning rules=discover",
    "world.knobs=13 world.sensors=37 cycles=200",
    "world.knobs=50 cycles=50",
    "world.knobs=200 cycles=3",
]
SMALL_RUNS = ("world=knobs3", "seed=range(32)", "cycles=500")
STAGES: MethodGroups = {
    "worlds": [(Episodes, "take")],
    "kernel": [(Kernel, "train_joined")],
    "judge": [(Judge, "errors"), (Judge, "advance")],
    "records": [(Checkpointer, "__init__"), (Checkpointer, "finish")],
}


def benchmark_threads(_device: torch.device) -> Iterator[Row]:
    """Seconds on the CPU."""
    for name, overrides in THREAD_CASES.items():
        one, two = (
            time_repeated_sweep(*overrides, "device=cpu", f"threads={count}")[0] for count in (1, 2)
        )
        yield {"sweep": name, "one thread": one, "two threads": two, "ratio": one / two}


def benchmark_split(device: torch.device) -> Iterator[Row]:
    """One run on one thread, and the seconds spent in each stage. The exam counts as records."""
    for case in PROFILE_CASES:
        overrides = *case.split(), f"device={device}", "threads=1"
        compile_kernels(*overrides)
        with tempfile.TemporaryDirectory() as directory, profile_methods(STAGES, device) as seconds:
            start_time = time.perf_counter()
            records = run_sweep(compose_grid(overrides), out=directory, quiet=True)
            run_seconds = time.perf_counter() - start_time
            update_figures(Sweep(records), Path(directory, "figures"))
            yield {
                "run": case,
                "M frame-steps/s": records[0].result["frame_steps"] / run_seconds / 1e6,
                **seconds,
                "population and the rest": run_seconds - sum(seconds.values()),
                "figures": time.perf_counter() - start_time - run_seconds,
            }


def benchmark_host(device: torch.device) -> Iterator[Row]:
    """Many small runs on one thread: microseconds outside the kernel, per run and cycle."""
    overrides = *SMALL_RUNS, f"device={device}", "threads=1"
    jobs, backend_class = compose_grid(overrides), get_backend_class("auto", device)
    cycle_count = jobs[0].settings.cycles

    def measure_overhead(function: Callable[[], object]) -> float:
        with profile_methods({"kernel": [(backend_class, "launch")]}, device) as seconds:
            start_time = time.perf_counter()
            function()
            host_seconds = time.perf_counter() - start_time - seconds["kernel"]
        return host_seconds * 1e6 / len(jobs) / cycle_count

    compile_kernels(*overrides)
    with tempfile.TemporaryDirectory() as directory:
        sweep_overhead = measure_overhead(lambda: run_sweep(jobs, out=directory, quiet=True))
    with use_deterministic_settings():
        runs = [build_run(job.settings, device) for job in jobs]
        fused = measure_overhead(lambda: [run_cohort_cycle(runs) for _ in range(cycle_count)])
    yield {"a sweep, to its records": sweep_overhead, "all in one launch, as on a GPU": fused}
