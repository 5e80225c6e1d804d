"""Scheduling on GPUs. The GPUs are mocked, so these tests run on any machine."""

import mock_gpu
import pytest
from fault_injection import FAULTY_WORLD, SMALL, read_csv_bytes

import frame_ecology as fe
from frame_ecology.sweeps import planning, scheduler
from frame_ecology.sweeps.checkpointer import Checkpointer


@pytest.fixture
def groups(monkeypatch):
    """Collect (device index, *seeds) for each executed group. Each run needs 100 bytes."""
    executed_groups, original = set(), scheduler.run_cohort_cycle

    def record_group(runs, threads):
        executed_groups.add((runs[0].backend.device.index, *(run.settings.seed for run in runs)))
        return original(runs, threads)

    monkeypatch.setattr(planning, "estimate_run_memory", lambda _: 100)
    monkeypatch.setattr(scheduler, "run_cohort_cycle", record_group)
    return executed_groups


def test_runs_are_split_evenly_across_gpus_in_waves_that_fit_free_memory(groups, tmp_path):
    with mock_gpu.mock_gpus(count=2) as gpus:
        gpus.free_bytes = 400
        runs = fe.run(*SMALL, seed=range(8), out=tmp_path)
    assert set(runs.summary.status) == {"done"}
    assert groups == {(0, 0, 2), (1, 1, 3), (0, 4, 6), (1, 5, 7)}


def test_wave_is_halved_after_out_of_memory_error(groups, tmp_path):
    settings = *SMALL, "seed=range(4)", "ecology.cap=4", "checkpoint_seconds=0"
    with mock_gpu.mock_gpus() as gpus:
        fe.run(*settings, out=tmp_path / "unlimited")
        gpus.max_frame_count = 9
        fe.run(*settings, out=tmp_path / "limited")
        gpus.max_frame_count = 0
        [failed_record] = fe.run(*SMALL, out=tmp_path / "no_memory")
    assert {len(group) - 1 for group in groups} >= {4, 2}
    assert read_csv_bytes(tmp_path / "limited") == read_csv_bytes(tmp_path / "unlimited")
    assert "out of memory" in failed_record.info["error"]


def test_system_exit_fails_only_one_run_of_cohort(tmp_path):
    with mock_gpu.mock_gpus():
        runs = fe.run(*FAULTY_WORLD, "+world.mood=exit,fine", out=tmp_path)
    assert list(runs.summary.status) == ["failed", "done"]


def test_save_duration_does_not_count_towards_checkpoint_interval(tmp_path, monkeypatch):
    """On the mock clock, one cycle of the three runs takes 3 s, and saving them takes 30 s."""
    now, saves, save = [0.0], [], Checkpointer.save_run

    def save_slowly(self, status="unfinished", **results):
        now[0] += 10
        saves.append((self.run.population.counters.cycle, status))
        save(self, status, **results)

    def advance_clock(record, row):
        now[0] += 1

    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    monkeypatch.setattr(scheduler, "time", clock)
    monkeypatch.setattr(Checkpointer, "save_run", save_slowly)
    with mock_gpu.mock_gpus():
        fe.run(
            *SMALL,
            seed=range(3),
            cycles=9,
            checkpoint_seconds=10,
            out=tmp_path,
            callbacks=advance_clock,
        )
    assert sorted(set(saves)) == [(4, "unfinished"), (8, "unfinished"), (9, "done")]


def test_components_and_validation_use_device_of_run(tmp_path):
    settings = {"curriculum": ["online", "replay"], "spawner": "inheriting", "validate_every": 1}
    with mock_gpu.mock_gpus():
        runs = fe.run(settings, "world=rover", "frames.hidden=8", cycles=2, out=tmp_path)
    assert set(runs.summary.status) == {"done"}
