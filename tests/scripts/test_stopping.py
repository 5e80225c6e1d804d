"""Tests of processes that are signalled, hung, forked, or whose output is closed."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from fault_injection import FAULTY_WORLD, SMALL

import frame_ecology as fe
from frame_ecology.configs.composing import compose_grid
from frame_ecology.records import directory
from frame_ecology.sweeps.sweep import plan_and_lock, register_runs

TESTS_DIRECTORY = str(Path(__file__).parents[1])


@contextlib.contextmanager
def start_sweep(tmp_path, *overrides):
    """Start a sweep in a subprocess, with periodic checkpoints disabled."""
    defaults = "cycles=1000000", "checkpoint_seconds=9999", "threads=1", f"out={tmp_path / 'out'}"
    command = [
        sys.executable,
        "-m",
        "frame_ecology",
        "run",
        "-m",
        *FAULTY_WORLD,
        *defaults,
        *overrides,
    ]
    environment = os.environ | {"HEARTBEATS": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would ignore it.
    with subprocess.Popen(command, cwd=TESTS_DIRECTORY, env=environment, **pipes) as process:
        signal.signal(signal.SIGHUP, previous_handler)
        try:
            yield process
        finally:
            process.kill()


def wait_for_file(path, process):
    while not path.exists():
        assert process.poll() is None
        time.sleep(0.01)


@pytest.mark.long
def test_sighup_checkpoints_when_stdout_is_closed(tmp_path):
    with start_sweep(tmp_path) as process:
        process.stdout.close()
        wait_for_file(tmp_path / "fine", process)
        process.send_signal(signal.SIGHUP)
        assert process.wait(120) == 129
    assert fe.load(tmp_path / "out")[0].result["cycles"] >= 2


@pytest.mark.long
def test_a_second_sigterm_checkpoints_the_other_runs_and_ends_a_hung_sweep(tmp_path):
    with start_sweep(tmp_path, "+world.mood=fine,hang") as process:
        wait_for_file(tmp_path / "hang", process)
        for _ in range(2):
            process.terminate()
            time.sleep(0.2)
        assert process.wait(120) == -signal.SIGTERM
    assert fe.load(tmp_path / "out")[0].result["cycles"] >= 1


@pytest.mark.long
def test_a_forked_child_process_can_run_a_sweep(tmp_path):
    code = f"""if True:
        import multiprocessing, frame_ecology as fe
        def run_sweep(name): fe.run(*{SMALL}, device="cpu", threads=2, out={str(tmp_path)!r} + name)
        run_sweep("/parent")
        child = multiprocessing.get_context("fork").Process(target=run_sweep, args=["/child"])
        child.start(); child.join(60); child.kill()"""
    subprocess.run([sys.executable, "-c", code], check=True)
    assert fe.load(tmp_path / "child")[0].info["status"] == "done"


def test_a_run_finishes_when_stderr_is_a_broken_pipe(tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    monkeypatch.setattr("frame_ecology.sweeps.progress.LOG_INTERVAL_SECONDS", 0)
    broken_pipe = open(writer, "w", buffering=1)  # noqa: SIM115 (closing it would raise)
    monkeypatch.setattr(sys, "stderr", broken_pipe)
    [record] = fe.run(*SMALL, out=tmp_path)
    assert record.info["status"] == "done"
    os.dup2(os.open(os.devnull, os.O_WRONLY), writer)


def test_status_succeeds_without_write_permission(cli, monkeypatch):
    def raise_permission_error(*_, **__):
        raise PermissionError

    with plan_and_lock(compose_grid(SMALL), "read_only") as (out, plans):
        register_runs(plans, out)
        with monkeypatch.context() as patch:
            patch.setattr(directory.FileLock, "acquire", raise_permission_error)
            assert "1 running" in cli("status", "read_only")[1]
    (out / directory.LOCK_DIRECTORY / "dead.0.worker").touch()
    monkeypatch.setattr(directory.FileLock, "acquire", raise_permission_error)
    assert "0 running" in cli("status", "read_only")[1]


def test_paths_remain_valid_after_chdir_and_expand_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    [record] = fe.run(*SMALL, out="x", callbacks=lambda *_: os.chdir(tmp_path / "elsewhere"))
    assert len(record.cycles) == len(fe.load("~/x")[0].cycles) == 4
    assert fe.load_winner("~/x").knobs == record.result["winner_dim"]
    assert not os.listdir()
