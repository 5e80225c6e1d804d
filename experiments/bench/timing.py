"""Timing helpers that the benchmarks share."""

import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from frame_ecology.configs.composing import compose_grid
from frame_ecology.sweeps.sweep import run_sweep

Clock = Callable[[], float]
MethodGroups = Mapping[str, Sequence[tuple[type, str]]]  # (class, method name) pairs by group.


def time_call(function: Callable[[], object], device: torch.device) -> float:
    """Return the median seconds of at least 3 calls and 1 second, after one warm-up call."""
    durations: list[float] = []
    while len(durations) < 4 or sum(durations[1:]) < 1:
        start_time = time.perf_counter()
        function()
        _synchronize_device(device)
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[1:])


def time_sweep(*overrides: str, clock: Clock = time.perf_counter) -> tuple[float, int]:
    """Return the seconds and the frame-steps of one sweep, including writing its records."""
    with tempfile.TemporaryDirectory() as directory:
        start_time = clock()
        records = run_sweep(compose_grid(overrides), out=directory, quiet=True)
        return clock() - start_time, sum(record.result["frame_steps"] for record in records)


def time_repeated_sweep(*overrides: str, clock: Clock = time.perf_counter) -> tuple[float, int]:
    """Like `time_sweep`, without compilation. Take the median of 5 repeats, or stop after 10 s."""
    compile_kernels(*overrides)
    durations: list[float] = []
    while len(durations) < 5 and sum(durations) < 10:
        seconds, frame_steps = time_sweep(*overrides, clock=clock)
        durations.append(seconds)
    return statistics.median(durations), frame_steps


def compile_kernels(*overrides: str) -> None:
    """Run one cycle on one seed, so that later timings exclude compilation."""
    time_sweep(
        *(text for text in overrides if not text.startswith(("cycles=", "seed="))), "cycles=1"
    )


@contextlib.contextmanager
def profile_methods(groups: MethodGroups, device: torch.device) -> Iterator[dict[str, float]]:
    """Yield a dict that accumulates the seconds spent in each group's methods."""
    seconds = dict.fromkeys(groups, 0.0)

    def wrap_method(group: str, method: Any) -> Any:
        def call_with_timer(*args: Any, **kwargs: Any) -> Any:
            start_time, result = time.perf_counter(), method(*args, **kwargs)
            _synchronize_device(device)
            seconds[group] += time.perf_counter() - start_time
            return result

        return call_with_timer

    with contextlib.ExitStack() as patches:
        for group, methods in groups.items():
            for owner, name in methods:
                wrapper = wrap_method(group, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, wrapper))
        yield seconds


def _synchronize_device(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
