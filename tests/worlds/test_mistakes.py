"""A user's world with a common mistake gives the reference world's result, or is refused."""

import itertools
import random
import sys
import threading

import gymnasium
import numpy as np
import pytest
import torch
from fault_injection import SHORT

import frame_ecology as fe


class ReferenceWorld(fe.Simulated):
    sensors, actions, block = 3, 3, 4

    def start(self, count, rng):
        return self.tensor(rng.standard_normal((count, 3)))

    def move(self, states, actions):
        return 0.5 * states + actions[:, None]

    def sense(self, states):
        return 2 * states


class MovesInPlace(ReferenceWorld):
    def move(self, states, actions):
        states.mul_(0.5).add_(actions[:, None])
        actions.zero_()
        return states


class InNumPy(ReferenceWorld):
    def start(self, count, rng):
        return rng.standard_normal((count, 3))

    def move(self, states, actions):
        return super().move(states, actions).numpy()

    def sense(self, states):
        return 2 * np.asarray(states)


class StreamsNumPy(ReferenceWorld):
    def stream(self, episodes, rng):
        stream = super().stream(episodes, rng)
        return fe.Stream(stream.readings.numpy(), stream.actions.numpy(), stream.positions.numpy())


class SensesInPlace(ReferenceWorld):
    def sense(self, states):
        return states.mul_(2)


class TorchDraws(ReferenceWorld):
    def start(self, count, rng):
        return torch.randn(count, 3)


class ReseedsNumPy(ReferenceWorld):
    def start(self, count, rng):
        np.random.seed(rng.integers(99))  # Reproducible in one thread only.
        return self.tensor(np.random.normal(size=(count, 3)))


class GlobalLayout(ReferenceWorld):
    def __init__(self, rng, device):
        super().__init__(rng, device, noise=random.random())


class Unseeded(ReferenceWorld):
    def start(self, count, rng):
        return super().start(count, np.random.default_rng())


class FixedSeed(ReferenceWorld):
    def stream(self, episodes, rng):
        return super().stream(episodes, np.random.default_rng(0))


class Stateful(ReferenceWorld):
    stateless_call_count = 0

    def stream(self, episodes, rng):
        self.call_count = getattr(self, "call_count", 0) + 1
        self.noise = 0.01 * max(1, self.call_count - self.stateless_call_count)
        return super().stream(episodes, rng)


class LateStateful(Stateful):
    stateless_call_count = 4


class ExitsInTheExam(ReferenceWorld):
    def exam(self, episodes, rng):
        sys.exit(0)


class ExitsWhenBuilt(ReferenceWorld):
    def __init__(self, rng, device):
        sys.exit(0)


class OneReading(ReferenceWorld):
    def __init__(self, rng, device):
        super().__init__(rng, device, length=1)


def run_world(world, out):
    return fe.run(*SHORT, world=world, device="cpu", out=out, quiet=True)[0]


@pytest.mark.parametrize("world", [MovesInPlace, InNumPy, StreamsNumPy])
def test_in_place_and_numpy_hooks_match_reference_world(world, tmp_path):
    record, reference = run_world(world, tmp_path), run_world(ReferenceWorld, tmp_path)
    assert record.result == reference.result


@pytest.mark.parametrize(
    ("world", "cause"),
    [
        (SensesInPlace, "sense changes the states"),
        (TorchDraws, "draws from a global random generator"),
        (ReseedsNumPy, "draws from a global random generator"),
        (GlobalLayout, "built from a global random generator"),
        (Unseeded, "different episodes for the same rng"),
        (FixedSeed, "same episodes for every rng"),
        (Stateful, "the world is stateful"),
        (ExitsInTheExam, "sys.exit"),
        (ExitsWhenBuilt, "sys.exit"),
        (OneReading, "one reading each"),
    ],
)
def test_invalid_world_is_refused_before_output_is_written(world, cause, tmp_path):
    with pytest.raises(fe.Refused, match=cause):
        run_world(world, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_world_that_becomes_stateful_fails_the_run(tmp_path):
    record = run_world(LateStateful, tmp_path)
    assert record.info["status"] == "failed"
    assert "the world is stateful" in record.info["error"]


def test_torch_global_settings_do_not_affect_run(tmp_path):
    def get_result(name):
        return fe.run(*SHORT, world="turning", out=tmp_path / name, quiet=True)[0].result

    def record_precision(*_):
        precisions.add(torch.backends.cuda.matmul.fp32_precision)

    plain, precisions = get_result("plain"), set()
    torch.set_float32_matmul_precision("medium")
    torch.set_default_dtype(torch.float64)
    try:
        assert get_result("lax") == plain
        fe.run(
            *SHORT, world="knobs3", out=tmp_path / "seen", quiet=True, callbacks=record_precision
        )
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        torch.set_default_dtype(torch.float32)
    assert precisions == {"ieee"}


class ThreadBoundEnv(gymnasium.Env):
    """Like a simulator with a graphics context, it must stay on the thread that created it."""

    numbers, open_ids = itertools.count(), set()
    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(-9, 9, (2,))

    def __init__(self):
        self.thread, self.number = threading.current_thread(), next(self.numbers)
        self.open_ids.add(self.number)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        assert threading.current_thread() is self.thread
        return self.np_random.normal(size=2), 0, False, False, {}

    def close(self):
        assert threading.current_thread() is self.thread
        self.open_ids.remove(self.number)


def test_environment_is_used_only_on_creating_thread_and_is_closed(tmp_path):
    gymnasium.register("ThreadBound-v0", ThreadBoundEnv, max_episode_steps=4)
    runs = fe.run(
        *SHORT, "world=gym", "world.id=ThreadBound-v0", "seed=1,2", out=tmp_path, quiet=True
    )
    assert set(runs.summary.status) == {"done"}
    assert next(ThreadBoundEnv.numbers) > 2 and not ThreadBoundEnv.open_ids
