import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import frame_ecology as fe
from frame_ecology.analysis.learner_selection import find_rollout_reason
from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.configs import sources
from frame_ecology.ecology.construction import build_world


class Counter(gymnasium.Env):
    """Never terminates. Observes [step count, last action], reusing one array."""

    def __init__(self, actions, nested=False):
        self.action_space, self.nested, self.observation = actions, nested, np.zeros(2)
        box = spaces.Box(-np.inf, np.inf, (2,), np.float64)
        self.observation_space = spaces.Dict({"a": box, "b": spaces.Discrete(3)}) if nested else box

    def reset(self, seed=None, options=None):
        self.observation[:] = 0
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.observation[:] = self.observation[0] + 1, np.ravel(action)[0]
        return self.observe(), 0.0, False, False, {}

    def observe(self):
        return {"a": self.observation, "b": 1} if self.nested else self.observation


for name, arguments in {
    "Signed": {"actions": spaces.Discrete(3, start=-1)},
    "Smooth": {"actions": spaces.Box(-3, 3, (1,)), "nested": True},
    "Many": {"actions": spaces.Box(-1, 1, (17,))},
    "Scalar": {"actions": spaces.Box(-3, 3, ())},
    "Ternary": {"actions": spaces.Box(-1, 1, (1,), np.int64)},
    "Binary": {"actions": spaces.Box(0, 1, (1,), np.uint8)},
    "Grid": {"actions": spaces.Box(np.array([0, -7]), np.array([10, 2]), dtype=np.int64)},
    "Pair": {"actions": spaces.Box(np.float32([0.1, -7]), np.float32([0.7, 2]))},
    "Switches": {"actions": spaces.MultiBinary(2)},
}.items():
    gymnasium.register(f"{name}-v0", Counter, kwargs=arguments)


class ScalarIntegrator(gymnasium.Env):
    """Observes the sum of its actions. Both spaces have the shape ()."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, ()), spaces.Box(-1, 1, ())

    def reset(self, seed=None, options=None):
        self.total = np.float32(0)
        return self.total, {}

    def step(self, action):
        self.total += action
        return self.total, 0.0, False, False, {}


gymnasium.register("ScalarIntegrator-v0", ScalarIntegrator)


def build_gym_world(name, *overrides):
    return build_world(
        fe.compose(["world=gym", f"world.id={name}", *overrides]).world, 1, torch.device("cpu")
    )


@pytest.mark.parametrize(
    ("name", "sensors", "action_values"),
    [
        ("Signed-v0", 2, [-1, 0, 1]),
        ("Smooth-v0", 5, [-2, 0, 2]),
        ("Scalar-v0", 2, [-2, 0, 2]),
        ("Ternary-v0", 2, [-1, 0, 1]),
        ("Binary-v0", 2, [0, 1]),
    ],
)
def test_episode_is_split_into_segments_with_correct_actions(name, sensors, action_values):
    stream = build_gym_world(name, "world.steps=200").stream(9, np.random.default_rng(0))
    before, actions, after = stream.transitions()
    assert (stream.positions == 0).sum() == 9 and stream.positions.max() < 40
    assert after.shape[1] == sensors
    assert (after[:, 0] == before[:, 0] + 1).all()
    assert after[:, 1].tolist() == [action_values[action] for action in actions]
    # Segments also start late in an episode.
    assert 100 < stream.readings[stream.positions == 0, 0].max() < 200


def test_rollouts_use_box_as_controls_unless_bins_are_set():
    smooth = build_gym_world("Smooth-v0", "rules=rollout", "world.steps=200")
    stream = smooth.stream(9, np.random.default_rng(0))
    transition_indices = stream.positions.nonzero()[:, 0]
    assert (smooth.controls, smooth.actions) == (1, 1)
    assert torch.equal(
        stream.readings[transition_indices, 1].float(), stream.controls[transition_indices - 1, 0]
    )
    assert -3 <= stream.controls.min() < -2.8 and 2.8 < stream.controls.max() <= 3
    assert build_gym_world("Many-v0", "rules=rollout").controls == 17
    binned = build_gym_world("Smooth-v0", "rules=rollout", "world.bins=5")
    assert (binned.controls, binned.actions) == (0, 5)


@pytest.mark.parametrize("name", ["Grid-v0", "Pair-v0"])
def test_distinct_bins_match_gymnasiums_wrapper(name):
    wrapper = gymnasium.wrappers.DiscretizeAction(gymnasium.make(name), 3)
    expected = [wrapper.action(index) for index in range(9)]
    np.testing.assert_array_equal(build_gym_world(name).action_values, expected, strict=True)


def test_scalar_box_is_one_sensor_and_one_control():
    integrator = build_gym_world("ScalarIntegrator-v0", "rules=rollout", "world.steps=50")
    stream = integrator.stream(4, np.random.default_rng(0))
    before, _, after = stream.transitions()
    assert (integrator.sensors, integrator.controls) == (1, 1)
    controls = stream.controls[stream.positions.nonzero()[:, 0] - 1]
    assert torch.allclose((after - before).float(), controls, atol=1e-5)


def test_discover_uses_high_dimensional_box_as_controls():
    assert (
        find_rollout_reason(sources.compose_discovery_jobs("Many-v0", []), [])
        == "the actions are continuous"
    )


def test_cart_pole_follows_its_dynamics_and_depends_only_on_rng():
    used = build_gym_world("CartPole-v1")
    other = used.stream(20, np.random.default_rng(1))
    stream, again = (
        world.stream(20, np.random.default_rng(0))
        for world in (used, build_gym_world("CartPole-v1"))
    )
    assert torch.equal(stream.readings, again.readings) and not torch.equal(
        stream.readings[0], other.readings[0]
    )
    before, actions, after = stream.transitions()
    assert torch.allclose(after[:, 0], before[:, 0] + 0.02 * before[:, 1], atol=1e-6)
    assert torch.equal(after[:, 1] > before[:, 1], actions == 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Nowhere-v3", "check world.id"), ("Many-v0", "world.bins"), ("Switches-v0", "MultiBinary")],
)
def test_unknown_id_and_unsupported_action_spaces_are_refused(name, message):
    with pytest.raises(fe.Refused, match=message):
        build_gym_world(name)


def test_loading_world_imports_module_only_if_trusted(tmp_path):
    name = "gymnasium.envs:Signed-v0"
    (record,) = fe.run({"world": "gym", "world.id": name}, cycles=1, out=tmp_path, quiet=True)
    with pytest.raises(fe.Refused, match=f"--trust {name}"):
        load_world(record, trust=record.settings["world"]["_target_"])
    assert load_world(record, trust=name).actions == 3
    assert fe.load_winner(record).actions == [-1, 0, 1]
