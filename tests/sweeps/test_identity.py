"""Two runs have the same id if and only if their settings, code and data are equivalent."""

import importlib
import subprocess
import sys
import types

import numpy as np
import pandas as pd
import pytest
from fault_injection import SHORT, SMALL

import frame_ecology as fe
from frame_ecology.sweeps import identity
from frame_ecology.user_code import inspect_user_code

CELL = """
import functools, logging, numpy as np, torch, frame_ecology as fe
DAMPING, TABLE, log = 0.11, np.array([1.0, 0.12]), logging.getLogger("cell")
NAMES = {"speed", "position", "force"}

def compute_force(position):
    return 0.13 * position

@functools.cache
def get_cached_value():
    return 0.14

def create_scaler(factor):
    return lambda value: factor * value
closure = create_scaler(0.15)

class Base(fe.Simulated):
    def start(self, count, rng):
        return self.tensor(0.16 * rng.standard_normal((count, 2)))

class Spring(Base):
    sensors, actions, mass, offset = 2, 3, 0.17, torch.tensor([0.18, 0])

    def __init__(self, rng, device, stiffness=0.19, *, step=0.21):
        super().__init__(rng, device)
        self.stiffness, self.step = stiffness, step

    @property
    def gain(self):
        return 0.22

    @torch.no_grad()
    def move(self, states, actions):
        log.debug(NAMES)
        position, speed = states.T
        force = self.stiffness * position + compute_force(position) + closure(position)
        gain = self.mass + get_cached_value() + TABLE[1] + self.gain
        speed = speed + 0.23 * (actions - 1 - force - DAMPING * speed) * gain
        return torch.stack([position + self.step * speed, speed], 1)

    def sense(self, states):
        return states + self.offset
"""
NUMBERS = [f"0.{number}" for number in (*range(11, 20), 21, 22, 23)]


@pytest.fixture
def notebook(monkeypatch):
    """Return a function that executes a cell in a mock `__main__`, and returns that module."""
    module = types.ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", module)
    return lambda cell: exec(cell, vars(module)) or module


@pytest.mark.parametrize("number", NUMBERS)
def test_editing_any_constant_in_notebook_changes_digest(number, notebook):
    assert CELL.count(number) == 1
    first, second = (inspect_user_code(notebook(CELL).Spring).digest for _ in range(2))
    assert first == second != inspect_user_code(notebook(CELL.replace(number, "0.5")).Spring).digest


def test_digest_is_equal_across_processes(notebook):
    code = (
        CELL + "from frame_ecology.user_code import inspect_user_code as f; print(f(Spring).digest)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == inspect_user_code(notebook(CELL).Spring).digest


def test_run_id_changes_only_with_globals_that_code_reads(notebook, tmp_path):
    def run_cell(cell):
        return fe.run(*SHORT, world=notebook(cell).Spring, out=tmp_path, quiet=True)[0]

    first, same, edited = run_cell(CELL), run_cell("unrelated = 1"), run_cell("DAMPING = 0.9")
    assert first.path == same.path != edited.path
    assert first.result["persistence_error"] != edited.result["persistence_error"]


@pytest.mark.parametrize(
    ("module_import", "method_import", "fee"),
    [
        ("import fees", "", "fees.fee()"),
        ("from fees import fee", "", "fee()"),
        ("", "import fees;", "fees.fee()"),
        ("", "from fees import fee;", "fee()"),
    ],
)
def test_judge_digest_covers_imported_modules_as_loaded(
    module_import, method_import, fee, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    judge = f"""import frame_ecology as fe\n{module_import}\nclass FeeJudge(fe.Judge):
    def blend(self, averages): {method_import} return averages.mean(1) + {fee}"""
    (tmp_path / "user_judge.py").write_text(judge)

    def run_with_fee(value, reload):
        (tmp_path / "fees.py").write_text(f"FEE = {value}\ndef fee(): return FEE")
        for name in ("user_judge", "fees") if reload else ():
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return fe.run(
            *SMALL, "judge._target_=user_judge.FeeJudge", out=tmp_path / "out", quiet=True
        )[0]

    first = run_with_fee(0, reload=True)
    before_reload, reloaded = run_with_fee(0.25, reload=False), run_with_fee(0.25, reload=True)
    assert first.path == before_reload.path != reloaded.path
    assert first.result["judge_version"] != reloaded.result["judge_version"]
    assert reloaded.cycles.best_score[0] == pytest.approx(first.cycles.best_score[0] + 0.25)


def test_equivalent_import_paths_give_same_run_id(tmp_path):
    spellings = [
        {},
        {"frames": fe.Frame, "judge": fe.Judge, "selection": fe.Crowded, "spawner": fe.Fresh},
        {"frames._target_": "frame_ecology.Frame", "selection._target_": "frame_ecology.Crowded"},
        {"ecology.proposal": "frame_ecology.ecology.proposals.nearby"},
    ]
    for spelling in spellings:
        fe.run(*SMALL, spelling, out=tmp_path, quiet=True)
    [record] = fe.load(tmp_path)
    assert fe.load_winner(record).knobs == record.result["winner_dim"]


def test_new_model_version_changes_run_id(tmp_path, monkeypatch):
    fe.run(*SMALL, out=tmp_path, quiet=True)
    monkeypatch.setattr(identity, "MODEL_VERSION", 2)
    fe.run(*SMALL, out=tmp_path, quiet=True)
    assert fe.load(tmp_path).keys == ["model_version"]


def test_log_appended_to_during_sweep_is_read_once(tmp_path, monkeypatch):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 3)), columns=list("abc"))
    rows[:300].to_csv(path := tmp_path / "log.csv", index=False)
    monkeypatch.setattr("frame_ecology.sweeps.scheduler.CPU_MEMORY_BYTES", 1)  # one open run

    def append_rows(record, row):
        rows[300:400].to_csv(path, index=False, header=False, mode="a")

    settings = {"world": "log", "world.path": path, "seed": [1, 2], "judge.window": [2, 3]}
    runs = fe.run(*SHORT, settings, out=tmp_path / "out", quiet=True, callbacks=append_rows)
    assert set(runs.summary.status) == {"done"}
    assert runs.summary.persistence_error.nunique() == 1


def test_winner_is_trained_frame_when_untrained_frames_score_best(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 3)), columns=list("abc"))
    rows.to_csv(path := tmp_path / "noise.csv", index=False)
    settings = {"world": "log", "world.path": path, "seed": range(4)}
    settings |= {"ecology.spawned_at": 0.1}  # Every newly spawned frame has the best score.
    fe.run(settings, cycles=3, out=tmp_path / "resumed", quiet=True)
    resumed, uninterrupted = (
        fe.run(settings, cycles=6, out=tmp_path / name, quiet=True) for name in ("resumed", "once")
    )
    assert (resumed.summary.best_age == 0).all()
    assert resumed.summary.equals(uninterrupted.summary)
    for record in resumed:
        winner_row = record.frames.set_index("frame").loc[record.result["winner_frame"]]
        assert record.result["winner_learned"] and winner_row.birth < np.fmin(winner_row.death, 6)
        previous, _, targets = fe.load_exam(record).transitions()
        winner = fe.load_winner(record)
        predictions, targets = (
            (x - winner.mean) / winner.deviation for x in (winner(previous), targets)
        )
        error = ((predictions - targets).norm(dim=1) / targets.norm(dim=1)).mean().item()
        assert error == pytest.approx(record.result["exam_error"], rel=1e-3)
