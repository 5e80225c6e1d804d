"""Time a short run with a known score, to detect a machine that is slow or computes wrongly."""

import math
import sys
import time
from typing import NamedTuple

import torch

from frame_ecology.configs.composing import compose
from frame_ecology.configs.settings import Settings
from frame_ecology.ecology.batching import run_cohort_cycle
from frame_ecology.errors import Refused, format_error
from frame_ecology.frames import select_devices
from frame_ecology.sweeps.factory import build_run
from frame_ecology.sweeps.torch_settings import use_deterministic_settings

OVERRIDES = (
    "world=knobs3",
    "seed=1",
    "cycles=3",
    "schedule.warm_up=2",
    "schedule.episodes=1",
    "judge.window=all",
)
EXPECTED_SCORE = 0.31865  # the best score after the last cycle, on every backend
RELATIVE_TOLERANCE = 1e-3
WARN_SECONDS, REFUSE_SECONDS = 2, 5


class HealthCheck(NamedTuple):
    seconds: float
    score: float


def check_health(device: str = "auto", backend: str = "auto") -> None:
    """Refuse a wrong score or a time above REFUSE_SECONDS, and warn from WARN_SECONDS."""
    seconds, score = measure_health(device, backend)
    if not math.isclose(score, EXPECTED_SCORE, rel_tol=RELATIVE_TOLERANCE):
        cause = (
            f"the health check scored {score:.4f}, but the expected score is {EXPECTED_SCORE:.4f}"
        )
        fix = "try another backend or device, reinstall torch and numba, or add --skip-pulse"
        raise Refused(f"{cause}; {fix}")
    duration = f"the health check took {seconds:.1f} s"
    if seconds > REFUSE_SECONDS:
        fix = "stop other processes on this machine and retry, or add --skip-pulse"
        raise Refused(f"{duration}, and the limit is {REFUSE_SECONDS} s; {fix}")
    if seconds >= WARN_SECONDS:
        warning = f"{duration}, but should take under {WARN_SECONDS} s"
        print(f"frame-ecology: warning: {warning}; this machine is busy or slow", file=sys.stderr)


def measure_health(device: str = "auto", backend: str = "auto", stall: float = 0) -> HealthCheck:
    """Return the run's duration and best score. Tests can add a delay of `stall` seconds."""
    settings = compose([*OVERRIDES, f"backend={backend}"])
    selected_device = select_devices(device, backend)[0]
    with use_deterministic_settings():
        _compute_best_score(settings, selected_device)  # Compile the kernels before timing.
        start_time = time.perf_counter()
        time.sleep(stall)
        score = _compute_best_score(settings, selected_device)
    return HealthCheck(time.perf_counter() - start_time, score)


def _compute_best_score(settings: Settings, device: torch.device) -> float:
    run = build_run(settings, device)
    while not run.is_finished:
        if error := run_cohort_cycle([run], 1).get(run):
            cause = f"the health check failed on device={device} ({format_error(error)})"
            raise Refused(f"{cause}; try another backend or device")
    return float(run.population.get_scores().min())
