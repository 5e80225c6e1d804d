"""The time and peak memory of CLI commands, each in its own process."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from frame_ecology.configs.composing import compose
from frame_ecology.ecology.construction import build_world
from frame_ecology.errors import Refused
from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.runs import E3_OVERRIDES

EPISODE_LENGTH = 40
SHORT_RUN = "run world=knobs3 cycles=10"
# A child inherits its parent's `ru_maxrss`, so this small process launches each command.
PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(peak >> (20 if sys.platform == "darwin" else 10))
sys.exit(status)
"""


def benchmark_start(device: torch.device) -> Iterator[Row]:
    """Start-up time. Cold means that the kernel caches are empty."""
    with tempfile.TemporaryDirectory() as directory:
        caches = {f"{name}_CACHE_DIR": f"{directory}/{name}" for name in ("NUMBA", "TRITON")}
        import_row = _measure_python(["-c", "import torch"], directory)
        yield {"command": "python -c 'import torch'", **import_row}
        for state in "cold", "warm":
            row = measure_command(f"{SHORT_RUN} device={device}", directory, **caches)
            yield row | {"command": f"{SHORT_RUN} ({state})"}
        yield measure_command("run --help", directory)


def benchmark_commands(device: torch.device) -> Iterator[Row]:
    """With compiled kernels, on all cores."""
    with tempfile.TemporaryDirectory() as directory:
        for line in (
            f"run -m {' '.join(E3_OVERRIDES)} out=e3",
            "run world=rover out=rover",
            "gate world=rover out=gate",
        ):
            yield measure_command(f"{line} device={device}", directory)
        for line in "plot e3", "status e3", "audit rover", "watch rover", "discover CartPole-v1":
            yield measure_command(line, directory)


def benchmark_growth(device: torch.device) -> Iterator[Row]:
    """Pairs of commands; the second has ten times the cycles, runs or rows."""
    cycle_override = "" if device.type == "cuda" else " cycles=10"
    with tempfile.TemporaryDirectory() as directory:
        for row_count in 100_000, 1_000_000:
            _write_log(Path(directory, f"{row_count}.csv"), row_count)
        for line, size in (
            ("run cycles={}", 500),
            (f"run -m seed=range({{}}){cycle_override}", 100),
            ("discover {}.csv", 100_000),
        ):
            for factor in 1, 10:
                yield measure_command(f"{line.format(size * factor)} device={device}", directory)


def _write_log(path: Path, row_count: int) -> None:
    settings = compose(["world=turning", "world.knobs=6", "world.sensors=20"])
    world = build_world(settings.world, 1, torch.device("cpu"))
    stream = world.stream(row_count // EPISODE_LENGTH, np.random.default_rng(0))
    table = pd.DataFrame(stream.readings.numpy()).add_prefix("sensor")
    table["episode"] = np.arange(row_count) // EPISODE_LENGTH
    table["action"] = stream.actions.roll(-1).numpy()
    table.to_csv(path, index=False)


def measure_command(line: str, directory: str, **environment: str) -> Row:
    arguments = shlex.split(line)
    label = shlex.join(text for text in arguments if not text.startswith(("device=", "out=")))
    measurements = _measure_python(["-m", "frame_ecology", *arguments], directory, **environment)
    return {"command": label, **measurements}


def _measure_python(arguments: list[str], directory: str, **environment: str) -> Row:
    command = [sys.executable, "-S", "-c", PEAK_MEMORY_SCRIPT, sys.executable, *arguments]
    start_time = time.perf_counter()
    process = subprocess.run(
        command, cwd=directory, env=os.environ | environment, capture_output=True, text=True
    )
    if process.returncode:
        last_line = "".join(process.stderr.splitlines()[-1:])
        failure = f"`python {shlex.join(arguments)}` exited with status {process.returncode}"
        raise Refused(f"{failure}: {last_line}")
    return {"seconds": time.perf_counter() - start_time, "peak MB": int(process.stdout)}
