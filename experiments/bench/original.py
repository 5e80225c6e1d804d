"""Whole runs compared with `poseres`, the chapter's package, both with its settings."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator

from frame_ecology.experiments.bench import Row
from frame_ecology.experiments.bench.kernels import AVX2_ENVIRONMENT
from frame_ecology.experiments.bench.timing import time_repeated_sweep

CYCLE_COUNTS = {3: 500, 20: 500, 27: 150, 50: 60}  # By the world's true dimension.
POSERES_OVERRIDES = ("ecology.proposal=climbing", "ecology.nursery=true", "ecology.bar_factor=1")
SINGLE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
POSERES_SCRIPT = """
import sys, time
from pra.config import Config
from pra.core.engine import Engine
from pra.core.policies import ClimbingProposalPolicy
n, cycles = map(int, sys.argv[1:])
config = Config(true_dim=n, obs_dim=max(10, 3 * n), hidden_size=max(12, 2 * n),
                score_window_steps=5, n_cycles=cycles, horizon_checkpoints=(cycles,))
started = time.process_time()
summary = Engine(config, proposal=ClimbingProposalPolicy(config)).run(1)
print(summary.observation_steps * summary.mean_population / (time.process_time() - started))
"""


def benchmark_original(python: str) -> Iterator[Row]:
    """Thousands of frame-steps per CPU second for `poseres`, and our multiples of that."""

    def measure_speeds(*command: str, **environment: str) -> list[float]:
        arguments = [*command, str(true_dim), str(cycle_count)]
        output = subprocess.check_output(arguments, env=os.environ | SINGLE_THREAD | environment)
        return list(map(float, output.split()))

    for true_dim, cycle_count in CYCLE_COUNTS.items():
        (poseres_speed,) = measure_speeds(python, "-c", POSERES_SCRIPT)
        row: Row = {"knobs": true_dim, "cycles": cycle_count, "poseres": poseres_speed / 1e3}
        for suffix, environment in ("", {}), (", AVX2", AVX2_ENVIRONMENT):
            one_seed, eight_seeds = measure_speeds(sys.executable, "-m", __name__, **environment)
            row |= {
                f"one run{suffix}": one_seed / poseres_speed,
                f"8 seeds{suffix}": eight_seeds / poseres_speed,
            }
        yield row


if __name__ == "__main__":
    overrides = f"world.knobs={sys.argv[1]}", f"cycles={sys.argv[2]}", "device=cpu", "threads=1"
    for seeds in "seed=1", "seed=range(1,9)":
        seconds, frame_steps = time_repeated_sweep(
            *overrides, *POSERES_OVERRIDES, seeds, clock=time.process_time
        )
        print(frame_steps / seconds)
