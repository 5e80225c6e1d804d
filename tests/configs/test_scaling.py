"""The default learning rate, initial weights and maturity suit 1 to 4,096 sensors."""

import numpy as np
import pytest
import torch

import frame_ecology as fe
from frame_ecology.ecology.construction import resolve_defaults


class Oscillator(fe.Simulated):
    """A driven, damped oscillator with one sensor for each of `count` mixtures of its state."""

    actions = 3

    def __init__(self, rng, device, count=2):
        super().__init__(rng, device)
        self.sensors = count
        angles = np.linspace(0, np.pi, count, endpoint=False)
        self.mixing = self.tensor(np.stack([np.cos(angles), np.sin(angles)]))

    def start(self, count, rng):
        return self.tensor(rng.standard_normal((count, 2)))

    def move(self, states, actions):
        position, velocity = states.T
        velocity = 0.9 * velocity + 0.5 * (actions - 1 - position)
        return torch.stack([position + 0.5 * velocity, velocity], 1)

    def sense(self, states):
        return torch.tanh(states @ self.mixing / 2)


class Integrator(Oscillator):
    def move(self, states, actions):
        return 0.7 * states + 0.7 * (actions[:, None] - 1)


def build_world_settings(world, sensor_count):
    if world == "turning":
        return {"world": world, "world.knobs": 3, "world.sensors": sensor_count}
    return {"world": world, "world.count": sensor_count}


def run_median_error_ratio(tmp_path, *settings, **keywords):
    summary = fe.run(*settings, out=tmp_path, quiet=True, **keywords).summary
    return (summary.exam_error / summary.persistence_error).median()


@pytest.mark.parametrize(
    ("world", "sensor_count"), [(Integrator, 1), (Oscillator, 2), (Oscillator, 5), ("turning", 7)]
)
def test_winner_beats_persistence_with_few_sensors(world, sensor_count, tmp_path):
    settings = build_world_settings(world, sensor_count)
    assert run_median_error_ratio(tmp_path, settings, seed=range(3), cycles=40) < 1


@pytest.mark.long
@pytest.mark.parametrize(
    ("world", "sensor_count"), [("turning", 200), ("turning", 1024), (Oscillator, 4096)]
)
def test_winner_beats_persistence_with_many_sensors(world, sensor_count, tmp_path):
    settings = build_world_settings(world, sensor_count) | {"ecology.cap": 3}
    assert run_median_error_ratio(tmp_path, settings, cycles=40) < 1


@pytest.mark.parametrize("sensor_count", [1, 3, 61, 400, 4096])
def test_default_maturity_is_clamped_for_extreme_sensor_counts(sensor_count):
    settings = fe.compose(["world=turning", f"world.sensors={sensor_count}"])
    assert resolve_defaults(settings, sensor_count).ecology.maturity == (
        2 if sensor_count < 10 else 29
    )


def test_world_with_50_latent_dims_uses_chapter_default_formulas():
    settings = resolve_defaults(fe.compose(["world=knobs20", "world.knobs=50"]), 150)
    assert (settings.frames.hidden, settings.ecology.maturity) == (100, 116)
    assert settings.frames.rate == pytest.approx(0.03 / 15**1.5)


def test_run_with_fewer_cycles_than_maturity_prints_warning(cli):
    short = "run", "world=knobs3", "ecology.maturity=3", "schedule.warm_up=1", "out=out"
    assert "no frame can mature in cycles=2" in cli(*short, "cycles=2")[1]
    assert "can mature" not in cli(*short, "cycles=3")[1]
    assert fe.load("out")[0].info["notes"] == []
