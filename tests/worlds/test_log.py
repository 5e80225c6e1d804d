import hashlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import frame_ecology as fe
from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.configs import sources
from frame_ecology.configs.logs import LogSettings
from frame_ecology.worlds.log import Log
from frame_ecology.worlds.logs import dataframe_store
from frame_ecology.worlds.logs.splits import split_rows

ROWS = 600


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "episode": np.arange(ROWS) // 60,
            "action": rng.choice(["None", "down", "up"], ROWS),
            "tag": rng.permutation(ROWS) + 0.5,  # a sensor whose value identifies its row
            "höhe": 1e9 + rng.standard_normal(ROWS).round(3),
        }
    )


@pytest.fixture
def save_csv(tmp_path):
    def save(table, name="log.csv", **options):
        table.to_csv(tmp_path / name, **{"index": False} | options)
        return tmp_path / name

    return save


def build_world(path, seed=0):
    return Log(
        np.random.default_rng(seed),
        torch.device("cpu"),
        **LogSettings(path=path if isinstance(path, list) else str(path)).to_dict(),
    )


@pytest.mark.parametrize("is_one_episode", [False, True])
def test_learned_graded_and_exam_rows_are_disjoint(table, save_csv, is_one_episode):
    table = table.assign(episode=0) if is_one_episode else table
    path, row_by_tag = save_csv(table), np.argsort(table["tag"].to_numpy())
    learned, graded, examined = set(), set(), set()
    for seed in range(12):
        log = build_world(path, seed)
        stream = log.stream(150, np.random.default_rng(seed))
        rows = row_by_tag[stream.readings[:, 0].long()]
        learned |= set(rows[~stream.held_out.numpy()])
        graded |= set(rows[stream.held_out.numpy()])
        examined |= set(
            row_by_tag[log.exam(200, np.random.default_rng(seed)).readings[:, 0].long()]
        )

        is_graded = stream.held_out[stream.positions == 0].tolist()
        assert len(is_graded) == 150 and all(
            len(set(is_graded[i : i + 6])) == 2 for i in range(145)
        )
        before, actions, after = stream.transitions()
        first, second = row_by_tag[before[:, 0].long()], row_by_tag[after[:, 0].long()]
        assert (second == first + 1).all()
        assert [log.log.labels[action] for action in actions] == list(table["action"][first])
    assert len(learned) + len(graded) + len(examined) == len(learned | graded | examined) == ROWS
    whole_episodes = set(np.flatnonzero(table["episode"].isin(table["episode"][list(examined)])))
    assert examined == (set(range(510, ROWS)) if is_one_episode else whole_episodes)

    scale, training_rows = log.scale(stream), table.loc[list(learned), ["tag", "höhe"]]
    np.testing.assert_allclose(scale.mean, training_rows.mean(), rtol=0, atol=1e-5)
    np.testing.assert_allclose(scale.deviation, training_rows.std(), rtol=1e-5)


@given(
    st.lists(st.integers(2, 300), min_size=1, max_size=30), st.integers(3, 50), st.integers(0, 99)
)
def test_splits_consist_of_contiguous_segments(sizes, length, seed):
    episodes = np.arange(len(sizes) + 1).repeat([100, *sizes])
    follows = (np.diff(episodes, prepend=-1) == 0) & (
        np.random.default_rng(seed).random(len(episodes)) > 0.1
    )
    log = SimpleNamespace(
        episodes=episodes, follows=follows, is_contiguous=follows, is_test=episodes < 0
    )
    splits = split_rows(log, length)
    segments = np.concatenate(splits)
    rows = np.concatenate([np.arange(*segment) for segment in segments])
    assert all(map(len, splits)) and len(set(rows)) == len(rows) >= 0.95 * follows.sum()
    assert all(end - first >= 2 and follows[first + 1 : end].all() for first, end in segments)
    assert np.diff(np.concatenate(splits[:2])).max() <= length


def test_file_is_cached_until_it_changes(table, save_csv):
    path = save_csv(table)
    first = build_world(path)
    assert build_world(path).log is first.log
    assert build_world(save_csv(table[:-1])).data_digest != first.data_digest


def test_digest_matches_parsed_bytes_while_logger_appends(table, save_csv, monkeypatch):
    path, read_bytes = save_csv(table[:300]), Path.read_bytes
    before = path.read_bytes()

    def read_then_append(file):
        data = read_bytes(file)
        table[300:].to_csv(file, index=False, header=False, mode="a")
        return data

    monkeypatch.setattr(Path, "read_bytes", read_then_append)
    log = build_world(path)
    assert len(log.log.readings) == 300
    assert log.data_digest == hashlib.sha256(before).hexdigest()[:12]


def test_sentinel_is_reported_and_excluded_from_scale(table, save_csv):
    table.loc[100, "höhe"] = -9999
    log = build_world(save_csv(table))
    assert log.scale(None).deviation[1] == pytest.approx(1, abs=0.1)
    assert log.notes[0] == "read 600 rows of log.csv" and "for the exam" in log.notes[-1]
    assert "1 in höhe, such as -9999" in log.notes[-2]


def test_dataframe_contents_determine_run_id_and_are_stored(table, tmp_path, monkeypatch):
    def run_on(frame, out):
        settings = {"world": "log", "world.path": frame, "cycles": 1, "threads": 1}
        return fe.run(settings, out=tmp_path / out, quiet=True)[0]

    first = run_on(table, "a")
    assert run_on(table.copy(), "b").path.name == first.path.name
    assert run_on(table.assign(tag=table["tag"] + 1), "b").path.name != first.path.name
    assert "sensors: 2 (tag, höhe)" in first.info["notes"]

    moved = (tmp_path / "a").rename(tmp_path / "moved")
    monkeypatch.setattr(dataframe_store, "_paths", {})  # as in a later process
    np.testing.assert_array_equal(load_world(moved).log.readings, table[["tag", "höhe"]])
    next((moved / "tables").iterdir()).unlink()
    with pytest.raises(fe.Refused, match="was a DataFrame"):
        load_world(moved)


def test_discover_accepts_directories_lists_and_dataframes(table, save_csv, tmp_path):
    paths = [save_csv(table[:300], "a.csv"), save_csv(table[300:], "b, too.csv")]
    for source in (
        tmp_path,
        paths,
        dataframe_store.store_dataframes(table),
        dataframe_store.store_dataframes([table[:300], table[300:]]),
    ):
        jobs = sources.compose_discovery_jobs(source, [])
        assert len(jobs) == 5
        log = build_world(jobs[0].settings.world["path"])
        np.testing.assert_allclose(log.log.readings, table[["tag", "höhe"]], rtol=1e-14)


def test_run_command_prints_schema(table, save_csv, cli):
    save_csv(table[:300], "a.csv"), save_csv(table[300:], "b.csv")
    status, output = cli("run", "world=log", "world.path=[a.csv,b.csv]", "cycles=1", "threads=1")
    assert status == 0 and "recordings: 2 (a.csv, b.csv)" in output


def test_profiled_rows_exclude_exam_despite_trailing_missing_values(table, save_csv):
    log = build_world(save_csv(table.drop(columns="episode").assign(höhe=table["höhe"].shift(-40))))
    profiled, examined = log.build_contiguous_stream(exam=False), log.exam(1, None)
    assert not set(profiled.readings[:, 0].tolist()) & set(examined.readings[:, 0].tolist())
