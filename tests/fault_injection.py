"""A user world that injects faults, and settings and helpers that the sweep tests share."""

import os
import signal
import time
from pathlib import Path

import torch

from frame_ecology import Simulated

SHORT = ("cycles=4", "schedule.warm_up=2", "schedule.episodes=2")
SMALL = ("world=knobs3", *SHORT)
SMALL_SEARCH = (
    *("world=knobs3", "rules=discover", "cycles=4"),
    *("search.readings=100", "search.replay=50", "frames.hidden=8"),
)
FAULTY_WORLD = ("world=custom", "world._target_=fault_injection.FaultyWorld", *SHORT)


class FaultyWorld(Simulated):
    """Injects the fault that `mood` names: raise_in_init, raise or exit (cycle 2), or hang (3).

    It sends SIGINT to its process in the cycle that the environment variable INTERRUPT_CYCLE gives.
    In cycle 3 it creates a file in the directory that HEARTBEATS gives. Each cycle draws one block
    of episodes, so the block index is the cycle number.
    """

    sensors, block, raw = 4, 2, True

    def __init__(self, rng, device, mood="fine"):
        super().__init__(rng, device, length=10)
        if mood == "raise_in_init":
            raise ValueError("constructor failed")
        self.mood, self.moves = mood, self.tensor(rng.standard_normal((4, 4)))

    def start(self, count, rng):
        cycle = rng.bit_generator.seed_seq.entropy[-1] if count == self.block else None
        if self.mood == "raise" and cycle == 2:
            raise ZeroDivisionError("poisoned")
        if self.mood == "exit" and cycle == 2:
            raise SystemExit(0)
        if cycle == 3 and "HEARTBEATS" in os.environ:
            Path(os.environ["HEARTBEATS"], self.mood).touch()
            time.sleep(1000 if self.mood == "hang" else 0)
        if str(cycle) == os.environ.get("INTERRUPT_CYCLE"):
            os.kill(os.getpid(), signal.SIGINT)
            while signal.getsignal(signal.SIGINT) != signal.SIG_DFL:  # Wait for the handler.
                time.sleep(0.001)
        return self.tensor(rng.standard_normal((count, 4)))

    def move(self, states, actions):
        return states + 0.2 * self.moves[actions]

    def sense(self, states):
        return torch.tanh(states)


def read_csv_bytes(out):
    """Return the contents of every CSV file under `out`, by relative path."""
    contents = {str(path.relative_to(out)): path.read_bytes() for path in Path(out).rglob("*.csv")}
    assert len(contents) >= 3
    return contents
