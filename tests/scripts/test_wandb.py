"""Tests with the real wandb client: offline by reading its files, and online against a mock."""

import functools
import json
import os
import shlex
import shutil
import struct
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import wandb
from fault_injection import SMALL, read_csv_bytes
from matplotlib.image import imsave
from mock_wandb import MockServer
from wandb.proto import wandb_internal_pb2

from frame_ecology import Refused, discover, load, run
from frame_ecology.records.record import Record
from frame_ecology.scripts.integrations import wandb_live, wandb_upload
from frame_ecology.scripts.integrations.wandb_live import LiveTracker

ONLINE_SWEEP = ("run", "-m", *SMALL, "out=a", "wandb.mode=online", "threads=1")


@pytest.fixture
def server():
    server = MockServer()
    yield server
    server.close()


@pytest.fixture(autouse=True)
def isolate_wandb(monkeypatch, tmp_path, server):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in "CACHE", "CONFIG", "DATA":
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    monkeypatch.setattr(
        "frame_ecology.scripts.summary.update_figures", lambda *_: write_figure("population")
    )
    monkeypatch.setattr(wandb_live, "MIN_INTERVAL_SECONDS", 0.01)
    yield
    server.close_event.set()
    wandb.teardown()


def write_figure(name):
    Path("a/figures").mkdir(exist_ok=True)
    imsave(f"a/figures/{name}.png", [[0, 1]])


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def read_messages(path):
    """Parse a single-block `.wandb` file. Each header has a checksum, a length and a type."""
    data, start = path.read_bytes(), 7
    while start < len(data):
        _, length, _ = struct.unpack_from("<IHB", data, start)
        end = start + 7 + length
        yield wandb_internal_pb2.Record.FromString(data[start + 7 : end])
        start = end


def decode_items(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def assert_server_has_the_whole_run(server):
    (run_id,) = server.runs
    assert [row["cycle"] for row in server.get_history(run_id) if "cycle" in row] == [1, 2, 3, 4]
    assert server.get_summary(run_id)["exam_error"] == load("a")[0].result["exam_error"]


def test_each_seed_is_a_wandb_run_grouped_by_setting(cli, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")
    run(*SMALL, "judge.window=2,5", out="a")
    write_figure("population")
    assert "2 sent" in cli("export", "a", "wandb.mode=offline")[1]
    status, output = cli(
        "run", "-m", *SMALL, "judge.window=2,5", "seed=1,2", "out=a", "wandb.mode=offline"
    )
    assert status == 0
    assert "2 sent to a/wandb, 2 sent before" in output
    wandb.teardown()
    shutil.move("a", "moved")

    run_ids, windows_by_group = set(), {}
    for path in Path("moved/wandb").glob("offline-run-*/*.wandb"):
        messages = list(read_messages(path))
        header = next(message.run for message in messages if message.HasField("run"))
        config = decode_items(header.config.update)
        [record] = load("moved").where(
            {"seed": [config["seed"]], "judge.window": [config["judge"]["window"]]}
        )
        history = [
            decode_items(message.history.item)
            for message in messages
            if message.HasField("history")
        ]
        summary = decode_items(item for message in messages for item in message.summary.update)
        assert [(row["_step"], row["population"]) for row in history] == list(
            enumerate(record.cycles.population, 1)
        )
        assert summary["exam_error"] == record.result["exam_error"]
        (figure,) = path.parent.glob("files/media/images/population*.png")
        assert figure.read_bytes().startswith(b"\x89PNG")
        assert not header.host
        run_ids.add(header.run_id)
        windows_by_group.setdefault(header.run_group, []).append(config["judge"]["window"])
    assert len(run_ids) == 4
    assert sorted(windows_by_group.values()) == [[2, 2], [5, 5]]


def test_a_wandb_failure_leaves_the_records_and_exit_status_unchanged(cli, monkeypatch):
    monkeypatch.setattr(wandb, "init", lambda **_: 1 / 0)
    status, output = cli("run", *SMALL, "out=a", "wandb.mode=offline")
    assert status == 0
    assert "frame-ecology export a" in output
    run(*SMALL, out="b")
    assert read_csv_bytes("a") == read_csv_bytes("b")
    assert cli("export", "a", "wandb.mode=offline")[0] == 2


def test_curves_are_uploaded_while_the_sweep_runs(cli, server, monkeypatch):
    buffer_row = LiveTracker.buffer_row

    def buffer_row_and_wait(tracker, record, row):
        """Block the first run after its second cycle, until the server has both rows."""
        buffer_row(tracker, record, row)
        if row["cycle"] == 2 and not statuses:
            wait_until(lambda: 2 in map(len, map(server.get_history, list(server.runs))))
            statuses.append(Record(record.path).info["status"])

    statuses = []
    monkeypatch.setattr(LiveTracker, "buffer_row", buffer_row_and_wait)
    labels = "wandb.name=trial", "wandb.group=mine", "wandb.tags=[paper,v2]"
    status, output = cli(*ONLINE_SWEEP, "seed=1,2", "validate_every=2", *labels)
    assert (status, statuses, "failed" in output) == (0, ["unfinished"], False)

    run_by_name = {wandb_run["displayName"]: wandb_run for wandb_run in server.runs.values()}
    assert len(server.runs) == 2
    for record in load("a"):
        wandb_run = run_by_name[f"trial seed={record.settings['seed']}"]
        assert (wandb_run["groupName"], wandb_run["tags"]) == ("mine", ["paper", "v2"])
        history = pd.DataFrame(server.get_history(wandb_run["name"])).dropna(subset="cycle")
        assert list(history["_step"]) == [1, 2, 3, 4]
        assert np.allclose(history[record.cycles.columns], record.cycles, equal_nan=True)
        assert server.get_summary(wandb_run["name"])["exam_error"] == record.result["exam_error"]
    assert any("population" in path for path in server.upload_paths)
    assert "0 sent to the project frame-ecology, 2 sent before" in cli("export", "a")[1]


def test_a_blocked_upload_does_not_block_the_runs(cli, monkeypatch):
    upload_started, buffer_row = threading.Event(), LiveTracker.buffer_row

    def block_until_the_sweep_ends(*_, **__):
        upload_started.set()
        wait_until(lambda: all(record.info["status"] == "done" for record in load("a")))
        raise TimeoutError("no response")

    def buffer_row_once_blocked(tracker, record, row):
        buffer_row(tracker, record, row)
        wait_until(upload_started.is_set)
        buffer_lengths.append(len(tracker.buffered_rows[record]))

    buffer_lengths = []
    monkeypatch.setattr(wandb_upload.Uploader, "upload_run", block_until_the_sweep_ends)
    monkeypatch.setattr(LiveTracker, "buffer_row", buffer_row_once_blocked)
    status, output = cli(*ONLINE_SWEEP, "seed=1,2", "cycles=30", "checkpoint_seconds=0")
    assert status == 0
    assert "no response); the runs continue" in output and "frame-ecology export a" in output
    assert max(buffer_lengths) < len(buffer_lengths) / 2  # Checkpointed rows leave the buffer.


@pytest.mark.parametrize("endpoint", ["file_stream", "graphql"])
def test_a_timeout_is_reported_and_export_retries(cli, server, monkeypatch, endpoint):
    run(*SMALL, out="a", quiet=True)
    server.hanging_path = endpoint
    with monkeypatch.context() as patch:
        patch.setattr(wandb_upload, "TIMEOUT_SECONDS", 2)
        status, output = cli("export", "a")
    assert (status, "wandb failed" in output) == (2, True)
    server.hanging_path = None
    assert "1 sent" in cli("export", "a")[1]
    assert_server_has_the_whole_run(server)


@pytest.mark.parametrize(
    ("request_text", "http_status"),
    [
        ("/file_stream", 400),
        ("/file_stream", 403),
        ("/file_stream", 404),
        ("/upload/", 403),
        ("createRunFiles", 400),
    ],
)
def test_a_rejected_upload_is_reported_and_export_retries(cli, server, request_text, http_status):
    def reject_request(path, body):
        return http_status if request_text.encode() in path.encode() + body else 200

    run(*SMALL, out="a", quiet=True)
    write_figure("population")
    server.choose_status = reject_request
    status, output = cli("export", "a")
    assert (status, "wandb failed" in output, "1 sent" in output) == (2, True, False)
    assert str(http_status) in output

    server.choose_status = lambda *_: 200
    assert "1 sent" in cli("export", "a")[1]
    assert_server_has_the_whole_run(server)
    assert any("population" in path for path in server.upload_paths)


def test_rows_rejected_during_the_sweep_are_uploaded_at_its_end(cli, server, monkeypatch):
    buffer_row = LiveTracker.buffer_row

    def reject_the_first_file_stream(path, _body):
        if "file_stream" in path and not rejected.is_set():
            rejected.set()
            return 403
        return 200

    def buffer_row_and_wait(tracker, record, row):
        buffer_row(tracker, record, row)
        wait_until(rejected.is_set)

    rejected = threading.Event()
    server.choose_status = reject_the_first_file_stream
    monkeypatch.setattr(LiveTracker, "buffer_row", buffer_row_and_wait)
    status, output = cli(*ONLINE_SWEEP)
    assert (status, "403" in output, "1 sent" in output) == (0, True, True)
    assert_server_has_the_whole_run(server)


def test_paths_and_figures_of_observations_are_not_uploaded(cli, server, tmp_path):
    (tmp_path / "private").mkdir()
    for name, step in ("patient_a", 5), ("patient_b", 7):
        angles = np.arange(1500) / step
        table = pd.DataFrame({"x": np.sin(angles), "y": np.cos(angles)})
        table.to_csv(f"private/{name}.csv", index=False)
    overrides = "world=log", "cycles=1", "schedule.warm_up=1"
    run(*overrides, "world.path=private/patient_a.csv", out="a", quiet=True)
    for name in "population", "predicted_against_true", "holiday":
        write_figure(name)
    assert "1 sent" in cli("export", "a")[1]
    run(*overrides, "world.path=private/patient_b.csv", out="a", quiet=True)
    assert "1 sent" in cli("export", "a")[1]

    # The second run has no figure, because world.path now varies and titles would show it.
    (figure,) = [path for path in server.upload_paths if path.endswith(".png")]
    assert "population" in figure
    assert b"exam_error" in server.received_bytes
    for secret in "patient", "private", tmp_path.name:
        assert secret.encode() not in server.received_bytes


def test_export_keeps_an_offline_sweep_offline_by_default(cli, server):
    cli("run", *SMALL, "wandb.mode=offline", "out=a")
    assert "0 sent to a/wandb, 1 sent before" in cli("export", "a")[1]
    assert not server.received_bytes
    assert cli("export", "a", "wandb.mode=online")[0] == 0
    assert len(server.runs) == 1


@pytest.mark.parametrize("entry_point", [run, functools.partial(discover, "rover")])
@pytest.mark.parametrize(
    "settings",
    [
        {"wandb.mode": "online"},
        {"wandb.mode": "offline"},
        {"wandb": {"project": "frames"}},
        "wandb={tags:[paper]}",
    ],
)
def test_python_api_rejects_wandb_settings(entry_point, settings, tmp_path):
    with pytest.raises(Refused, match=r"frame-ecology export OUT '?wandb\."):
        entry_point(settings, out=tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_export_command_suggested_by_python_api_applies_wandb_settings(cli, server):
    with pytest.raises(Refused) as refusal:
        run(wandb={"mode": "online", "name": "trial 2", "tags": ["a b", "2027"]})
    run(*SMALL, "wandb.mode=disabled", out="OUT", quiet=True)
    assert cli(*shlex.split(str(refusal.value).split("`")[1])[1:])[0] == 0
    (wandb_run,) = server.runs.values()
    assert (wandb_run["displayName"], wandb_run["tags"]) == ("trial 2", ["a b", "2027"])


def test_wandb_keys_override_environment_variables(cli, server, monkeypatch):
    for name, value in {"PROJECT": "p", "NAME": "n", "RUN_GROUP": "g", "TAGS": "s,t"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    cli(*ONLINE_SWEEP)
    cli("export", "a", "wandb.project=q", "wandb.name=m", "wandb.group=h", "wandb.tags=u")
    fields = "project", "displayName", "groupName", "tags"
    assert [[wandb_run[field] for field in fields] for wandb_run in server.runs.values()] == [
        ["p", "n", "g", ["s", "t"]],
        ["q", "m", "h", ["u"]],
    ]


def test_each_seed_has_a_distinct_id_under_wandb_agent(cli, server, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "search")
    monkeypatch.setenv("WANDB_RUN_ID", "trial")
    assert cli(*ONLINE_SWEEP, "seed=1,2,3")[0] == 0
    assert len(server.runs) == 3 and "trial" in server.runs
    assert {wandb_run["sweep"] for wandb_run in server.runs.values()} == {"search"}


def test_export_skips_a_run_with_a_state_file_from_the_first_release(cli, server):
    (record,) = run(*SMALL, out="a", quiet=True)
    state = {"mode": "online", "project": "frame-ecology", "entity": None, "cycles": 4}
    (record.path / "wandb.json").write_text(json.dumps([state]))
    assert "1 sent before" in cli("export", "a")[1]
    assert not server.received_bytes
