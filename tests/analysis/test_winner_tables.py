"""A winner must give the same results for a table as for the clean array that it represents."""

import copy
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import torch
from scipy import signal
from torch.testing import assert_close

import frame_ecology as fe
from frame_ecology.records.record import LAYOUT_FILE

ROW_COUNT, START = 200, 20
METHODS = {
    "encode": lambda winner, table: winner.encode(table),
    "predict": lambda winner, table: winner.predict(table),
    "roll_out": lambda winner, table: winner.roll_out(table, [5, -5, 5]),
    "simulate": lambda winner, table: winner.simulate(table, START),
}
ROW_METHODS = ["encode", "predict", "roll_out"]


def simulate_device(name, seed):
    """An oscillator whose velocity is hidden, sampled every 2 seconds."""
    rng = np.random.default_rng(seed)
    actions = rng.choice([-5, 5], ROW_COUNT)
    position = signal.lfilter([0, 0.02, 0.01], [1, -1.6, 0.85], actions)
    times = pd.date_range("2026-03-13", periods=ROW_COUNT, freq="2s")
    columns = {"x": 50 + position + rng.normal(0, 0.01, ROW_COUNT), "y": np.tanh(position)}
    return pd.DataFrame({"time": times, "device": name, "action": actions} | columns)


def interleave(*tables):
    return pd.concat(tables, ignore_index=True).sort_values("time", kind="stable")


def train_run(rules, directory):
    log = interleave(simulate_device("a", 0), simulate_device("b", 1))
    log.to_csv(directory / "log.csv", index=False, date_format="%d/%m/%Y %H:%M:%S")
    settings = {"world.path": directory / "log.csv", "frames.hidden": 4}
    settings |= {"search.replay": 200, "search.readings": 200, "cycles": 1, "threads": 1}
    return fe.run(settings, world="log", rules=rules, out=directory / "out", quiet=True)[0]


@pytest.fixture(scope="module", params=["discover", "rollout"])
def trained(request, tmp_path_factory):
    record = train_run(request.param, directory := tmp_path_factory.mktemp(request.param))
    winner = fe.load_winner(record)
    assert request.param == "discover" or winner.look_back > 1
    return SimpleNamespace(record=record, winner=winner, rules=request.param, directory=directory)


@pytest.fixture
def table():
    return simulate_device("c", 2)


def assert_equal(actual, expected):
    assert_close(actual, expected, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_dataframe_and_array_inputs_give_equal_results(trained, table):
    winner, array, actions = trained.winner, table[["x", "y"]].to_numpy(), table["action"]
    expected = winner.predict(array, actions)
    assert_equal(winner.predict(table), expected)
    assert_equal(winner.predict(dict(table[["y", "x"]]), actions), expected)
    assert_equal(winner.simulate(table, START)[0], expected[START - 1])
    assert_equal(winner.predict(table.iloc[0]), expected[0])
    batches = {name: table[name].to_numpy().reshape(4, -1) for name in ("x", "y", "action")}
    assert_equal(
        winner.predict(batches), winner.predict(array.reshape(4, -1, 2), batches["action"])
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.astype({"x": str, "y": "Float64"}),
        lambda table: table.astype(object),
        lambda table: table.rename(columns={"x": " x ", "action": "action "}),
        lambda table: table.set_index("action"),
        lambda table: pd.concat([table, table], axis=1),
    ],
    ids=["text", "objects", "padded names", "named index", "duplicate columns"],
)
def test_table_that_needs_conversion_gives_same_results_as_plain_table(trained, table, convert):
    winner, actions = trained.winner, table["action"]
    assert_equal(winner.predict(convert(table)), winner.predict(table))
    assert_equal(winner.predict(convert(table), actions), winner.predict(table, actions))


@pytest.mark.parametrize("method", METHODS)
def test_descending_table_returns_rows_in_input_order_except_in_simulate(trained, table, method):
    expected = METHODS[method](trained.winner, table)
    actual = METHODS[method](trained.winner, table[::-1])
    assert_equal(actual, expected if method == "simulate" else expected.flip(0))


def test_datetime_index_replaces_time_column(trained, table):
    indexed = table.set_index("time").rename_axis(None)[::-1]
    assert_equal(trained.winner.simulate(indexed, START), trained.winner.simulate(table, START))


def test_explicit_actions_are_in_input_order(trained, table):
    actual = trained.winner.predict(table[::-1].drop(columns="action"), table["action"][::-1])
    assert_equal(actual, trained.winner.predict(table).flip(0))


@pytest.mark.parametrize("method", ROW_METHODS)
def test_interleaved_devices_are_separate_episodes(trained, table, method):
    other = simulate_device("d", 3)
    actual = METHODS[method](trained.winner, interleave(table, other))
    assert_equal(actual[0::2], METHODS[method](trained.winner, table))
    assert_equal(actual[1::2], METHODS[method](trained.winner, other))


@pytest.mark.parametrize("method", ROW_METHODS)
def test_history_restarts_after_time_gap(trained, table, method):
    actual = METHODS[method](trained.winner, table.drop(range(100, 110)))
    assert_equal(actual[100:], METHODS[method](trained.winner, table[110:]))


def test_simulate_refuses_several_episodes_gaps_and_shuffled_rows(trained, table):
    with pytest.raises(fe.Refused, match="another episode"):
        trained.winner.simulate(interleave(table, simulate_device("d", 3)), START)
    with pytest.raises(fe.Refused, match=r"time gap.*data row 101"):
        trained.winner.simulate(table.drop(range(100, 110)), START)
    with pytest.raises(fe.Refused, match="sort the table"):
        trained.winner.simulate(table.sample(frac=1, random_state=0), START)


@pytest.mark.parametrize("value", [-9999, 65535, 9.9e37, 1234.5, np.inf])
@pytest.mark.parametrize("method", METHODS)
def test_sentinel_or_outlier_is_a_missing_value(trained, table, method, value):
    corrupted, missing = table.copy(), table.copy()
    corrupted.loc[START - 2, "x"], missing.loc[START - 2, "x"] = value, np.nan
    assert_equal(*(METHODS[method](trained.winner, rows) for rows in (corrupted, missing)))


def test_other_units_are_refused_unless_they_are_placeholders_after_start(trained, table):
    with pytest.raises(fe.Refused, match="x is far outside its training range"):
        trained.winner.predict(table.assign(x=1000 * table["x"]))
    placeholders = table.assign(x=table["x"].where(table.index < START, 1e6))
    assert_equal(*(trained.winner.simulate(rows, START) for rows in (placeholders, table)))


@pytest.mark.parametrize("period", ["1s", "2500ms", "4s"])
@pytest.mark.parametrize("method", METHODS)
def test_other_sample_period_is_refused_only_where_rows_must_be_consecutive(
    trained, table, method, period
):
    resampled = table.assign(time=pd.date_range("2026-01-01", periods=ROW_COUNT, freq=period))
    expected = METHODS[method](trained.winner, table)
    assert_equal(METHODS[method](trained.winner, resampled.drop(columns="time")), expected)
    if trained.rules == "discover" and method in ROW_METHODS:
        assert_equal(METHODS[method](trained.winner, resampled), expected)
        return
    with pytest.raises(fe.Refused, match=r"sample period is .* trained on 2;"):
        METHODS[method](trained.winner, resampled)


@pytest.mark.parametrize("trained", ["discover"], indirect=True)
@pytest.mark.parametrize("method", ROW_METHODS)
def test_one_step_winner_accepts_any_selection_of_rows(trained, table, method):
    expected, shuffled = METHODS[method](trained.winner, table), table.sample(50, random_state=0)
    for rows in shuffled, table[::10], table[table["action"] > 0], table.iloc[[3, 90]]:
        assert_equal(METHODS[method](trained.winner, rows), expected[list(rows.index)])


@pytest.mark.parametrize("method", METHODS)
def test_path_and_dataframe_inputs_give_equal_results(trained, table, method, tmp_path):
    table.to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    table.to_parquet(tmp_path / "new.parquet")
    for path in tmp_path / "new.csv", str(tmp_path / "new.parquet"):
        assert_equal(METHODS[method](trained.winner, path), METHODS[method](trained.winner, table))


def test_ambiguous_dates_use_day_order_of_training_log(trained, table):
    times = pd.date_range("2026-03-01 23:58", periods=ROW_COUNT, freq="2s")
    ambiguous = table.assign(time=times.strftime("%d/%m/%Y %H:%M:%S"))
    assert_equal(trained.winner.simulate(ambiguous, START), trained.winner.simulate(table, START))


@pytest.mark.parametrize("has_log", [True, False])
def test_schema_is_recovered_for_record_without_stored_schema(trained, table, tmp_path, has_log):
    out = shutil.copytree(trained.directory / "out", tmp_path / "out")
    layout = {
        name: value for name, value in trained.record.load_layout().items() if name != "schema"
    }
    safetensors.numpy.save_file(layout, out / "runs" / trained.record.path.name / LAYOUT_FILE)
    log = trained.directory / "log.csv"
    corrupted = interleave(table, simulate_device("d", 3))[::-1].copy()
    corrupted.loc[[30, 40], "x"] = -9999, 1234.5
    moved = log if has_log else log.rename(tmp_path / "moved.csv")
    try:
        winner = fe.load_winner(out)
        assert_equal(winner.predict(corrupted), trained.winner.predict(corrupted))
    finally:
        moved.rename(log)
    assert_equal(winner.simulate(table[::-1]), trained.winner.simulate(table))
    if has_log:
        with pytest.raises(fe.Refused, match="sample period"):
            winner.simulate(table[::2])


def test_winner_can_be_copied(trained, table):
    assert_equal(copy.deepcopy(trained.winner).predict(table), trained.winner.predict(table))


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no jit.trace")
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit.trace")
@pytest.mark.parametrize("shape", [(), (1,), (3,)])
def test_trace_keeps_actions_as_input_or_is_refused(trained, shape):
    winner, readings = trained.winner, torch.tensor([50.0, 0.1], dtype=torch.float64)
    example = readings.expand(*shape, 2), torch.full(shape, 5)
    if trained.rules == "rollout":
        with pytest.raises(fe.Refused, match="inputs as constants"):
            torch.jit.trace(winner, example)
        return
    traced = torch.jit.trace(winner, example)
    assert not torch.equal(winner(readings, 5), winner(readings, -5))
    assert_equal(traced(example[0], -example[1]), winner(example[0], -example[1]))
    if shape:
        batch = readings.expand(4, 2), torch.tensor([5, -5, -5, 5])
        assert_equal(traced(*batch), winner(*batch))
