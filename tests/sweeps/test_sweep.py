"""Resuming, locking, failure isolation and scheduling of sweeps."""

import errno
import importlib
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
import torch
from fault_injection import FAULTY_WORLD, SMALL, SMALL_SEARCH, read_csv_bytes

from frame_ecology import Refused, load, load_exam, load_winner, run
from frame_ecology.configs.composing import compose_grid
from frame_ecology.records import files
from frame_ecology.sweeps import checkpointer, scheduler
from frame_ecology.sweeps.progress import Progress
from frame_ecology.sweeps.sweep import plan_and_lock, register_runs, run_sweep

GRID = (*SMALL, "device=cpu", "cycles=12", "ecology.bar_factor=1,2", "seed=1,2")


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return the output directory of an uninterrupted sweep."""
    run(*GRID, "threads=2", out=(out := tmp_path_factory.mktemp("reference")))
    return out


def test_run_is_identical_alone_or_in_sweep_at_any_thread_count(reference, tmp_path):
    [in_sweep] = load(reference).where({"ecology.bar_factor": [2], "seed": [2]})
    assert in_sweep.result["dead"] > 0
    for index, threads in enumerate([1, 2, 2]):
        [alone] = run(
            *SMALL, "device=cpu", "cycles=12", "seed=2", threads=threads, out=tmp_path / str(index)
        )
        assert (alone.path / "cycles.csv").read_bytes() == (
            in_sweep.path / "cycles.csv"
        ).read_bytes()


def test_extended_sweep_matches_uninterrupted_sweep(reference, tmp_path):
    [first] = run(*SMALL, "device=cpu", "cycles=12", "seed=1", "ecology.bar_factor=1", out=tmp_path)
    modified_time = (first.path / "run.json").stat().st_mtime_ns
    run(*SMALL, "device=cpu", "cycles=5", "seed=2", "ecology.bar_factor=1,2", out=tmp_path)
    run(*GRID, out=tmp_path)
    assert read_csv_bytes(tmp_path) == read_csv_bytes(reference)
    assert (first.path / "run.json").stat().st_mtime_ns == modified_time


def test_lower_cycle_count_does_not_truncate_records(reference, tmp_path, capsys):
    shutil.copytree(reference, tmp_path, dirs_exist_ok=True)
    run(*SMALL, out=tmp_path, quiet=True)
    assert "already exceeded cycles=4" in capsys.readouterr().err
    assert read_csv_bytes(tmp_path) == read_csv_bytes(reference)


@pytest.mark.parametrize("rules", ["chapter", "discover"])
def test_sweep_resumes_after_disk_full_error_at_any_write(rules, tmp_path, monkeypatch):
    """Attempt n fails after n writes, so that the attempts fail on every type of file."""
    small = {"chapter": SMALL, "discover": SMALL_SEARCH}[rules]
    jobs, fsync = compose_grid([*small, "cycles=8", "checkpoint_seconds=0", "threads=1"]), os.fsync
    run_sweep(jobs, tmp_path / "reference")
    for write_limit in range(100):
        remaining_writes = iter(range(write_limit))

        def fsync_until_full(file, remaining_writes=remaining_writes):
            if next(remaining_writes, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(files.os, "fsync", fsync_until_full)
        try:
            run_sweep(jobs, tmp_path / "full")
            break
        except OSError:
            monkeypatch.setattr(files.os, "fsync", fsync)
    assert write_limit > 8
    assert read_csv_bytes(tmp_path / "full") == read_csv_bytes(tmp_path / "reference")


def test_sigint_saves_checkpoint_and_run_continues_if_signal_is_handled(tmp_path, monkeypatch):
    jobs = compose_grid([*FAULTY_WORLD, "cycles=8", "threads=1"])
    run_sweep(jobs, tmp_path / "reference")
    monkeypatch.setenv("INTERRUPT_CYCLE", "2")
    cycles_at_signal = []
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run_sweep(jobs, tmp_path / "stopped")
        [record] = load(tmp_path / "stopped")
        assert record.info["status"] == "unfinished"
        assert len(record.cycles) == record.result["cycles"] == 2

        monkeypatch.setenv("INTERRUPT_CYCLE", "3")
        signal.signal(
            signal.SIGINT,
            lambda *_: cycles_at_signal.append(load(tmp_path / "stopped")[0].result["cycles"]),
        )
        run_sweep(jobs, tmp_path / "stopped")
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert cycles_at_signal == [3]
    assert read_csv_bytes(tmp_path / "stopped") == read_csv_bytes(tmp_path / "reference")


def test_editing_judge_code_changes_run_id(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for edit in "", "# A comment.", "UserJudge.offset = 1":
        (tmp_path / "my_judge.py").write_text(
            f"from frame_ecology import Judge\nclass UserJudge(Judge): pass\n{edit}"
        )
        importlib.invalidate_caches()
        monkeypatch.delitem(sys.modules, "my_judge", raising=False)
        run(*SMALL, "judge._target_=my_judge.UserJudge", out=tmp_path / "out")
    sweep = load(tmp_path / "out")
    assert sweep.keys == ["source.judge._target_"]
    assert [len(seeds) for seeds in sweep.group_by_setting().values()] == [1, 1]


def test_backend_change_resumes_run_and_adds_provenance_entry(tmp_path):
    settings = (*SMALL, "world.length=5")
    run(*settings, "cycles=2", "device=cpu", out=tmp_path)
    [record] = run(*settings, "cycles=3", "device=cpu", "backend=torch", out=tmp_path)
    assert [(entry["from_cycle"], entry["backend"]) for entry in record.info["provenance"]] == [
        (1, "numba"),
        (3, "torch"),
    ]


def test_locked_directory_refuses_other_launch_but_accepts_its_workers(tmp_path):
    with plan_and_lock(compose_grid(SMALL), tmp_path) as (_, [plan]):
        with pytest.raises(Refused, match="in use"):
            run(*SMALL, out=tmp_path)
        run(*SMALL, f"launch='{plan.settings.launch}'", out=tmp_path)
    assert len(run(*SMALL, out=tmp_path)) == 1


def test_concurrent_launches_get_distinct_default_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with plan_and_lock(jobs := compose_grid(SMALL)) as (path, _), plan_and_lock(jobs) as (other, _):
        assert path != other


@pytest.mark.parametrize("name", ["notes.txt", ".env", "sweep.json"])
def test_output_directory_with_unrelated_files_is_refused_and_unchanged(name, tmp_path):
    (tmp_path / name).write_text("{}")
    with pytest.raises(Refused, match="not written by frame-ecology"):
        run(*SMALL, out=tmp_path)
    assert os.listdir(tmp_path) == [name]


def test_world_error_fails_one_run_and_sweep_is_refused_if_all_runs_fail_to_build(tmp_path):
    runs = run(*FAULTY_WORLD, "+world.mood=exit,fine,raise_in_init", out=tmp_path / "some")
    assert [record.info["status"] for record in runs] == ["failed", "done", "failed"]
    with pytest.raises(Refused, match="constructor failed"):
        run(*FAULTY_WORLD, "+world.mood=raise_in_init", out=tmp_path / "none")


def test_low_memory_limit_serialises_runs_with_same_results(reference, tmp_path, monkeypatch):
    events, Checkpointer = [], checkpointer.Checkpointer
    initialize, finish = Checkpointer.__init__, Checkpointer.finish
    monkeypatch.setattr(scheduler, "CPU_MEMORY_BYTES", 1)
    monkeypatch.setattr(
        Checkpointer, "__init__", lambda *args: events.append("open") or initialize(*args)
    )
    monkeypatch.setattr(Checkpointer, "finish", lambda self: events.append("close") or finish(self))
    run(*GRID, out=tmp_path)
    assert events == ["open", "close"] * 4
    assert read_csv_bytes(tmp_path) == read_csv_bytes(reference)


def test_progress_total_excludes_remaining_cycles_of_removed_run(tmp_path):
    with plan_and_lock(compose_grid([*SMALL, "seed=1,2"]), tmp_path) as (out, plans):
        progress = Progress(register_runs(plans, out), quiet=True)
        progress.count_cycle(plans)
        progress.remove_run(plans[0])
    assert (progress.completed_count, progress.bar.total) == (2, 5)


def test_loaded_winner_reproduces_exam_error(reference):
    record = load(reference)[0]
    winner = load_winner(Path(record.path))
    previous, actions, targets = load_exam(record).transitions()
    error = ((winner(previous, actions) - targets).norm(dim=1) / targets.norm(dim=1)).mean().item()
    assert isinstance(winner, torch.nn.Module)
    assert winner.encode(previous).shape[1] == record.result["winner_dim"]
    assert error == pytest.approx(record.result["exam_error"], rel=1e-4)
