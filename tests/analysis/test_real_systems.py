"""Discovery with controls, hidden state and corrupted logs, on systems that SciPy simulates."""

from unittest import mock

import mock_gpu
import numpy as np
import pandas as pd
import pytest
import torch
from scipy import integrate, signal

import frame_ecology as fe
from frame_ecology.analysis.discovery import _plan_runs
from frame_ecology.analysis.learner_selection import find_rollout_reason
from frame_ecology.analysis.recorded_world import load_exam
from frame_ecology.configs import sources
from frame_ecology.ecology.dataset_profile import DatasetProfile
from frame_ecology.ecology.rollouts import Rollouts
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.rollouts.series import Series

SHORT_RUN = ["search.replay=24000", "search.readings=1000", "cycles=2", "seed=1"]


def simulate_spring(seed, rows=2000):
    """Two states, one of them measured by a saturating sensor, and a channel of pure noise."""
    rng = np.random.default_rng(seed)
    force = rng.normal(size=rows // 2).repeat(2)
    position = signal.lfilter([0, 0.1, 0.05], [1, -1.6, 0.85], force)
    measured = 500 + 20 * np.tanh(0.7 * position) + rng.normal(0, 0.05, rows)
    return pd.DataFrame({"force": 3 + force, "position": measured, "spare": rng.normal(size=rows)})


def build_settings(test):
    return {"world.controls": ["force"], "world.test": test}


@pytest.fixture(scope="module")
def discovery(tmp_path_factory):
    out = tmp_path_factory.mktemp("spring")
    with mock.patch("matplotlib.figure.Figure.savefig"):
        return fe.discover(
            simulate_spring(0),
            build_settings(simulate_spring(1, 400)),
            *SHORT_RUN,
            out=out,
            quiet=True,
        )


def build_profile(observations):
    rows = np.arange(len(observations))
    scaled = ((observations - np.nanmean(observations, 0)) / np.nanstd(observations, 0)).astype("f")
    return DatasetProfile(Series(scaled, scaled[:, :0], 0 * rows, rows), rows // 200 % 5 == 2)


def simulate_noise_driven(rows=4000):
    """Three states that are driven by noise and measured by six sensors."""
    rng = np.random.default_rng(0)
    states = signal.lfilter([0.2], [1, -0.97], rng.normal(size=(rows, 3)), axis=0)
    return states @ rng.normal(size=(3, 6)) + rng.normal(0, 0.01, (rows, 6))


def test_hidden_state_is_counted_but_controls_and_noise_are_not(discovery):
    assert discovery.size == 2 and discovery.chosen.settings["rules"] == "rollout"
    assert "neither graded nor counted: spare" in repr(discovery)
    assert (discovery.winner.sensors, discovery.winner.controls) == (
        ["position", "spare"],
        ["force"],
    )


def test_reported_free_run_error_matches_loaded_winner(discovery):
    test, winner = simulate_spring(1, 400), fe.load_winner(discovery.out)
    masked = test.assign(position=test["position"].where(test.index < 50))
    residuals = winner.simulate(masked, start=50)[:, 0].numpy() - test["position"][50:]
    errors = discovery.free_run.query("sensor == 'position'").set_index("model")["rmse"]
    assert errors["winner"] == pytest.approx(np.sqrt(np.mean(residuals**2)), rel=1e-3)
    assert errors["winner"] < errors["linear"] / 2 < errors["mean"] / 4


def test_winner_methods_agree_and_pad_history_with_first_row(discovery):
    test, winner = simulate_spring(1, 400), discovery.winner
    simulated = winner.simulate(test, start=50)
    assert torch.allclose(winner.predict(test)[49], simulated[0])
    rolled = winner.roll_out(test[:50], controls=test[50:60])
    assert rolled.shape == (50, 10, 2) and torch.allclose(rolled[-1], simulated[:10])
    repeated = winner.encode(test.iloc[[0] * 40])
    assert torch.allclose(winner.encode(test.iloc[0]), repeated[-1], atol=1e-5)
    for message, arguments in {
        "lack force": (test[["position", "spare"]],),
        "start": (test, 400),
    }.items():
        with pytest.raises(fe.Refused, match=message):
            winner.simulate(*arguments)


def test_weights_do_not_depend_on_exam_or_resuming(discovery, tmp_path):
    log = {"world": "log", "world.path": simulate_spring(0), "rules": "rollout"}
    for cycles in 1, 2:
        short_run = [*SHORT_RUN[:2], f"cycles={cycles}", "seed=1"]
        runs = fe.run(
            log, build_settings(2 * simulate_spring(2, 200)), *short_run, out=tmp_path, quiet=True
        )
    assert np.array_equal(
        fe.load_winner(runs[0]).frame.flatten_weights(), discovery.winner.frame.flatten_weights()
    )
    assert runs[0].result["exam_error"] != discovery.chosen.result["exam_error"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rules": "discover"}, "use rules=rollout"),
        ({"frames.optimizer": "adam"}, "frames.optimizer would have no effect"),
        ({"search.memory": 2}, "search.memory would have no effect"),
        ({"world.test": simulate_spring(0)}, "leak into training"),
        ({"world.controls": ["forse"]}, "did you mean force"),
    ],
)
def test_invalid_rollout_settings_are_refused(settings, message, tmp_path):
    with pytest.raises(fe.Refused, match=message):
        fe.discover(
            simulate_spring(0), {"world.controls": ["force"]} | settings, out=tmp_path, quiet=True
        )


@pytest.mark.parametrize(
    ("corrupt", "reason"),
    [
        (lambda log: log, None),
        (lambda log: log.assign(spare=np.random.default_rng(1).random(len(log))), "only noise"),
        (lambda log: log.assign(a=log["a"].where(log.index % 5 == 0)), "few rows are complete"),
        (lambda log: log.loc[log.index.repeat(4)], "change little"),
        (lambda log: log.assign(action=log["a"].diff().shift(-1).fillna(0)), "controls"),
    ],
)
def test_rollout_learner_is_selected_only_if_log_requires_it(corrupt, reason, tmp_path):
    corrupt(pd.DataFrame(simulate_noise_driven(), columns=list("abcdef"))).to_csv(
        tmp_path / "a.csv", index=False
    )
    actual = find_rollout_reason(sources.compose_discovery_jobs(tmp_path / "a.csv", []), [])
    assert reason in actual if reason else actual is None


@pytest.mark.parametrize(
    ("source", "overrides", "reason"),
    [
        ("Pendulum-v1", [], "the actions are continuous"),
        ("Pendulum-v1", ["world.bins=3"], None),
        ("rover", ["world.distractors=2"], "some sensors hold only noise"),
    ],
)
def test_rollouts_are_selected_for_box_actions_and_distractors(source, overrides, reason):
    keys = [override.partition("=")[0] for override in overrides]
    assert find_rollout_reason(sources.compose_discovery_jobs(source, overrides), keys) == reason


def test_profile_finds_stride_and_minimal_look_back():
    original, repeated = (
        build_profile(simulate_noise_driven()),
        build_profile(simulate_noise_driven(2000).repeat(4, axis=0)),
    )
    assert (original.stride, original.look_back, original.linear_latent_dim) == (1, 1, 3)
    assert (repeated.stride, repeated.look_back) == (4, 1) and not original.input_mask.any()


def test_hidden_velocity_requires_look_back_but_nonlinearity_does_not():
    def compute_derivative(_, state):
        return state[1], -np.sin(state[0]) - 0.002 * state[1]

    times = np.arange(3000) * 0.3
    states = integrate.solve_ivp(
        compute_derivative, times[[0, -1]], [2.8, 0], t_eval=times, rtol=1e-8
    ).y.T
    states += np.random.default_rng(0).normal(0, 1e-4, states.shape)
    spec = build_profile(states).build_spec(FrameSpec(2, 8, 1))
    assert (spec.look_back, spec.max_latent_dim) == (1, 2)
    assert build_profile(np.column_stack([states[:, 0], np.sin(states[:, 0])])).look_back > 1


def test_profile_distinguishes_inputs_from_sensors_and_chaos_from_noise():
    assert build_profile(simulate_spring(0).to_numpy()).input_mask.tolist() == [True, False, False]
    chaos = [0.3]
    for _ in range(1999):
        chaos.append(4 * chaos[-1] * (1 - chaos[-1]))
    assert build_profile(
        np.column_stack([chaos, simulate_spring(0)["spare"]])
    ).noise_mask.tolist() == [
        False,
        True,
    ]


@pytest.mark.long
@pytest.mark.parametrize("source", ["Pendulum-v1", "log"])
def test_rollouts_do_not_mix_devices_on_gpu_host(source, tmp_path):
    arguments = (
        [simulate_spring(0), build_settings(simulate_spring(1, 400))]
        if source == "log"
        else [source]
    )
    short_run = ["search.replay=800", "search.readings=500", "cycles=2", "seed=1"]
    with mock_gpu.mock_gpus():
        discovery = fe.discover(*arguments, *short_run, out=tmp_path, quiet=True)
    assert discovery.chosen.info["provenance"][0]["device"] == "cuda:0"
    assert discovery.seeds["winner"][0] < discovery.seeds["mean"][0]


class TankWorld(fe.World):
    """A leaky tank, filled through a continuous valve."""

    sensors = actions = controls = 1
    leak = 0.8

    def stream(self, episodes, rng):
        valve = rng.normal(size=(episodes, 30, 1))
        level = signal.lfilter([0, 0.5], [1, -self.leak], valve, axis=1)
        return fe.Stream.of(level, np.zeros((episodes, 30), int), valve)


class CustomRollouts(Rollouts):
    """A subclass, so that its records do not name the built-in curriculum."""


def test_custom_world_and_curriculum_support_controls(tmp_path):
    overrides = {"rules": "rollout", "curriculum": CustomRollouts}
    with mock.patch("matplotlib.figure.Figure.savefig"):
        discovery = fe.discover(TankWorld, overrides, *SHORT_RUN, out=tmp_path, quiet=True)
    assert discovery.size == 1
    assert discovery.winner.predict([1.0, 2.0]).item() == pytest.approx(0.8 + 0.5 * 2, abs=0.3)
    assert load_exam(discovery.out, TankWorld).controls.shape == (200 * 30, 1)
    with (
        mock.patch.object(TankWorld, "leak", 0.1),
        pytest.raises(fe.Refused, match="no longer reproduces"),
    ):
        load_exam(discovery.out, TankWorld)


@pytest.mark.parametrize(
    ("overrides", "rules"),
    [
        ({}, "rollout"),
        ({"frames.rate": 0.005}, "rollout"),
        ({"frames.deviation": 0.5, "judge.rent": 1.0}, "rollout"),
        ({"frames.optimizer": "adam"}, "discover"),
        ({"search.memory": 5}, "discover"),
        ({"world.length": 20}, "discover"),
    ],
)
def test_one_step_learner_is_selected_only_by_setting_that_rollouts_reject(
    overrides, rules, tmp_path
):
    simulate_spring(0, 400)[["position"]].to_csv(path := tmp_path / "log.csv", index=False)
    with _plan_runs(path, [overrides, {"seed": 1}], tmp_path / "out") as (_, [plan], reason):
        assert plan.settings.rules == rules and "there is one sensor" in reason
        assert rules == "rollout" or next(iter(overrides)) in reason
