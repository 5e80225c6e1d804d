from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

import frame_ecology as fe
from frame_ecology.analysis.discovery import select_seed
from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.configs import sources
from frame_ecology.configs.composing import compose_grid

SHORT_RUN = [
    "search.readings=500",
    "search.replay=5000",
    "frames.hidden=32",
    "cycles=5",
    "seed=1,2,3",
]
SENSORS = ["pressure", "drift", "sum", "idle"]
UNITS = np.array([1e4, 1e-4, 1, 1])


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """A point in a plane, rotated by each action, and measured in very different units."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("plant")
    turns = rng.choice([-1, 1], (200, 10))
    points = rng.normal(size=(200, 2)).view(complex) * np.exp(0.5j * (turns.cumsum(1) - turns))
    x, y = points.ravel().view(float).reshape(-1, 2).T + rng.normal(0, 0.02, (2, 2000))
    table = pd.DataFrame(np.stack([x + 1e5, y, x + y, 0 * x + 7], 1) * UNITS, columns=SENSORS)
    table = table.assign(
        episode=np.arange(2000) // 10, action=np.where(turns.ravel() > 0, "left", "right")
    )
    table.to_csv(path := directory / "it's a log, 1.csv")
    discovery = fe.discover(path, *SHORT_RUN, out=directory / "out", quiet=True)
    return SimpleNamespace(table=table, path=path, discovery=discovery)


@pytest.fixture
def mock_savefig(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", mock.Mock())


def test_discover_reports_latent_dimension_and_baselines_and_writes_files(plant):
    discovery = plant.discovery
    assert discovery.size == 2 and repr(discovery).endswith("verdict: size 2 (2-2 over 3 seeds)")
    assert (discovery.seeds["winner"] < discovery.seeds["persistence"] / 2).all()
    assert (discovery.seeds["linear"] < 0.06).all() and discovery.seeds["mean"].between(
        0.95, 1.05
    ).all()
    assert list(pd.read_csv(discovery.out / "summary.csv")["exam_error"]) == pytest.approx(
        list(discovery.seeds["winner"])
    )
    pd.testing.assert_frame_equal(pd.read_csv(discovery.out / "baselines.csv"), discovery.seeds)
    assert (
        len([path for path in (discovery.out / "figures").iterdir() if path.stat().st_size > 5000])
        == 6
    )


def test_simulate_refuses_to_cross_episodes(plant):
    winner = plant.discovery.winner
    simulated = winner.simulate(plant.table[:10], start=1)
    assert torch.equal(simulated, winner.roll_out(plant.table.iloc[0], plant.table["action"][:9]))
    with pytest.raises(fe.Refused, match="another episode"):
        winner.simulate(plant.table[:11], start=1)


def test_loaded_winner_uses_log_units_names_and_labels(plant):
    winner, first = fe.load_winner(plant.discovery.out), plant.table[::10]
    assert (winner.sensors, winner.actions, winner.knobs) == (SENSORS, ["left", "right"], 2)
    shuffled = first[first.columns[::-1]]
    predicted = winner.predict(shuffled, first["action"])
    assert torch.equal(predicted, winner.predict(first[SENSORS].to_numpy(), list(first["action"])))
    assert (
        np.median(abs(predicted.numpy() - plant.table[SENSORS][1::10].to_numpy()) / UNITS, 0).max()
        < 0.1
    )
    assert (
        np.median(
            abs(winner.decode(winner.encode(first)).numpy() - first[SENSORS].to_numpy()) / UNITS
        )
        < 0.1
    )

    path = winner.roll_out(first, plant.table["action"].to_numpy().reshape(-1, 10)[:, :3])
    assert path.shape == (200, 3, 4) and torch.equal(path[:, 0], predicted)
    assert (
        np.median(abs(path[:, 2].numpy() - plant.table[SENSORS][3::10].to_numpy()) / UNITS, 0).max()
        < 0.2
    )
    assert torch.equal(
        winner.roll_out(first.iloc[0], "left", steps=2),
        winner.roll_out(dict(first.iloc[0]), ["left"] * 2),
    )

    for message, arguments in {
        "0 is not an action": (first, 0),
        "None is not an action": (first[SENSORS],),
        "lack sum": (first.drop(columns="sum"), "left"),
        "must be 4, the number of sensors": ([1, 2], "left"),
        "one action for each": (first, ["left"] * 3),
    }.items():
        with pytest.raises(fe.Refused, match=message):
            winner.predict(*arguments)


def test_run_with_lowest_validation_error_at_estimated_dimension_is_selected():
    seeds, errors = [mock.Mock(size=size) for size in (2, 2, 2, 3)], [np.nan, 0.5, 0.4, 0.1]
    assert (select_seed(seeds, errors, 2), select_seed(seeds, errors, None)) == (2, 3)


def test_discover_reports_no_latent_dimension_for_noise_and_load_rejects_changed_log(
    cli, mock_savefig
):
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 3)), columns=list("abc"))
    noise.to_csv("noise.csv")
    status, output = cli("discover", "noise.csv", *SHORT_RUN, "out=out")
    assert status == 0 and "verdict: no size found; nothing beats" in output
    assert "sensors: 3 (a, b, c)" in output and "may be noise" in output
    assert fe.load_winner("out").roll_out([0, 0, 0], steps=5).shape == (5, 3)
    noise[1:].to_csv("noise.csv")
    with pytest.raises(fe.Refused, match="has changed"):
        load_world("out")


class FaultyWorld(fe.World):
    sensors = actions = 1

    def stream(self, episodes, rng):
        raise RuntimeError("unplugged")


def test_failed_seed_gives_exit_status_1_and_no_verdict(cli, monkeypatch):
    monkeypatch.setattr(fe, "FaultyWorld", FaultyWorld, raising=False)
    status, output = cli("discover", "custom", "world._target_=frame_ecology.FaultyWorld", "seed=1")
    assert (
        status == 1
        and "no verdict: RuntimeError: unplugged" in output
        and "verdict: size" not in output
    )


def test_source_determines_world_and_default_seeds():
    for source, name in {
        "rover": "rover",
        "CartPole-v1": "gym",
        "my.envs:Arm": "gym",
        __file__: "log",
    }.items():
        actual = [
            (job.settings.world["name"], job.settings.rules, job.settings.seed)
            for job in sources.compose_discovery_jobs(source, [])
        ]
        assert actual == [(name, "discover", seed) for seed in range(1, 6)]
    assert [
        (job.settings.rules, job.settings.seed)
        for job in sources.compose_discovery_jobs("rover", ["rules=v4", "seed=7,7"])
    ] == [("v4", 7)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lost.csv"], "is not a file"),
        (["rover", "judge.window=2,5"], "one setting"),
        (["rover", "world=turning"], "omit the override world="),
    ],
)
def test_invalid_arguments_are_refused_without_writing_files(cli, tmp_path, arguments, message):
    status, output = cli("discover", *arguments)
    assert status == 2 and message in output and output.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_keyword_arguments_define_sweep_whose_results_load_as_tables(tmp_path):
    fe.run(
        {"judge": {"window": [2, "all"]}},
        "cycles=2",
        world="knobs3",
        seed=np.arange(2),
        out=tmp_path,
        quiet=True,
    )
    runs = fe.load(tmp_path)
    assert runs.summary[["judge.window", "seed"]].to_numpy().tolist() == [
        [2, 0],
        [2, 1],
        ["all", 0],
        ["all", 1],
    ]
    assert list(runs[0].cycles["cycle"]) == [1, 2]
    with pytest.raises(fe.Refused, match="contains 4 runs"):
        fe.load_winner(tmp_path)


def test_string_values_are_not_parsed_as_overrides():
    special_names = ["a,b", "it's", "7", "[x]"]
    values = {
        "world": "log",
        "world.path": "/a b.csv",
        "world.ignore": special_names,
        "world.time": None,
    }
    [(settings, _)] = compose_grid([values])
    assert [settings.world[key] for key in ("path", "ignore", "time")] == [
        "/a b.csv",
        special_names,
        None,
    ]
    with pytest.raises(fe.Refused, match="module level"):
        compose_grid([{"ecology.proposal": lambda best, rng: best}])
