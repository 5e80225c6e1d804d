"""End-to-end tests of the command line."""

import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from fault_injection import FAULTY_WORLD, SMALL, read_csv_bytes

from frame_ecology import run
from frame_ecology.configs.composing import compose_grid
from frame_ecology.configs.hydra_entry import initialize_hydra
from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.overrides import GROUPS
from frame_ecology.scripts import discover, summary
from frame_ecology.scripts import run as run_command
from frame_ecology.scripts.main import COMMANDS
from frame_ecology.sweeps.sweep import plan_and_lock, register_runs

EXPECTED_ERRORS = {
    "run world.length=10000 schedule.episodes=100000": "the limit is 64 GB",
    "run rules=rollout search.readings=1000000 search.warm_up=1000": "the limit is 64 GB",
    "run frames.hidden=8192 frames.depth=8": "the limit is 64 GB",
    "runn": "'runn' is not a command",
    "world=rover": "begin with one of run",
    "run --seed 3": "--seed (a setting is written KEY=VALUE",
    "run seed 3": "KEY=VALUE",
    "run seeed=3": "did you mean seed",
    "run bar_factor=2": "did you mean ecology.bar_factor",
    "run judge.windw=2": "did you mean judge.window",
    "run +colour=red": "colour is not a setting",
    "run judge=5": "judge is a group",
    "run seed.x=1": "seed has no nested keys",
    "run judge.window=0": "judge.window is 0, but must be a whole number from 1 up",
    "run ecology.bar_factor=-1": "ecology.bar_factor is -1, but must be a number above 0",
    "run ecology.bar_factor=nan": "ecology.bar_factor is nan",
    "run ecology.proposal=far": "nearby, climbing",
    "run seed=1-8": "range(1,9)",
    "run seed=1,2": "run -m",
    "run -m seed=range(3,1)": "has no values",
    "run -m seed=range(1,9,0)": "STEP",
    "run world=null": "cannot compose world=null",
    "run --cfg job seeed=1": "did you mean seed",
    "run -m ~hydra/launcher": "deletes either group",
    "run -m hydra.sweeper.max_batch_size=0": "max_batch_size is 0",
    "run -m seed=range(1,9": "cannot parse",
    "run -m seed=range(1000000)": "more than 100,000 runs",
    "run -m seed=1,2 seed=3": "seed is set more than once",
    "run -m judge.window=2,0": "judge.window is 0",
    "run -m frames.rate=interval(0,1)": "is not a list or range",
    "run -m cycles=1,2": "cycles cannot be swept",
    "run -m out=a,b": "the setting out differs",
    "run cycles=0": "cycles is 0",
    "run cycles=2.5": "whole number",
    "run cycles=": "cycles is ''",
    "run cycles=${nothing}": "nothing",
    "run cycles=???": "cycles",
    "run world=knobs": "choose from",
    "run ~judge.colour": "matches no setting",
    "run ~judge.window=2": "matches no setting",
    "run hydra=5": "hydra",
    "run ~world": "world._target_ is not set",
    "run world=rover world.knobs=3": "world.knobs is not a setting; choose from",
    "run rules=discover judge.window=1": "scores no prediction",
    "run rules=discover ecology.cap=1": "does not exceed search.survivors",
    "run world.sensors=1000000": "from 1 to 4,096",
    "run world.sensors=600 frames.hidden=600 ecology.cap=20000 cycles=20000": "the limit is 64 GB",
    "run world=custom world._target_=nowhere.World": "cannot be imported",
    "run judge._target_=os.system": "must be a subclass",
    "run selection.k=4": "not a setting of selection=crowded",
    "run selection=mine.Rule": "selection._target_=mine.Rule",
    "run rules=v5": "v3, v4",
    "run search.replay=5": "search.replay would have no effect",
    "run rules=discover search.replay=-5": "search.replay is -5",
    "run device=gpu": "auto, cpu, cuda",
    "run device=cuda:99": "device=cuda:99",
    "run device=cpu backend=jax": "numba or triton",
    "run wandb.mode=on": "disabled, offline or online",
    "run wandb=true": "wandb.mode",
    "run hydra.run.dir=a": "use out=DIR",
    "run launch=x": "omit the override launch=",
    "run --config-dir nowhere": "is not a directory",
    "run hydra/launcher=slurm": "run -m",
    "run -m hydra/launcher=slrum": "slurm",
    "run -m hydra/launcher=basic,fused": "cannot be swept",
    "run -m hydra/launcher=slurm hydra.launcher.shards=0": "hydra.launcher.shards is 0",
    "run -m hydra/launcher=slurm hydra.launcher.shard=2": "hydra.launcher.shard",
    "run -m hydra.launcher.shards=2": "hydra/launcher=slurm",
    "status": "DIR",
    "status nowhere": "contains no records",
    "export nowhere": "contains no records",
}


@pytest.fixture(autouse=True)
def disable_figures(monkeypatch):
    monkeypatch.setattr(summary, "update_figures", lambda *_: [])


@pytest.mark.parametrize("line", EXPECTED_ERRORS)
def test_an_invalid_command_prints_one_line_and_writes_no_files(line, cli):
    status, output = cli(*shlex.split(line))
    assert (status, output.count("\n")) == (2, 1), output
    assert EXPECTED_ERRORS[line] in output
    assert not list(Path().iterdir())


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_suggests_the_cpu(cli):
    assert "use device=cpu" in cli("run", "device=cuda")[1]


def test_every_help_page_has_an_example_and_does_not_import_torch():
    code = """if True:
        import contextlib, sys, frame_ecology.scripts.main as m
        for name in m.COMMANDS:
            with contextlib.suppress(SystemExit):
                m.run_command([name, "--help"])
        assert "torch" not in sys.modules"""
    pages = subprocess.check_output([sys.executable, "-c", code], text=True).split("usage: ")[1:]
    assert ["example" in page for page in pages] == [True] * len(COMMANDS)


def test_status_and_an_invalid_setting_import_neither_torch_nor_wandb(tmp_path):
    run(*SMALL, out=tmp_path, quiet=True)
    code = f"""if True:
        import sys, frame_ecology.scripts.main as m
        assert m.run_command(["status", {str(tmp_path)!r}]) == 0
        assert m.run_command(["run", "--cfg", "job", "--resolve", "seeed=1"]) == 2
        assert m.run_command(["run", "-m", "hydra/launcher=slurm", "seeed=1"]) == 2
        assert not {{"torch", "wandb"}} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_help_lists_every_built_in_choice_and_every_log_setting():
    help_lines = {line.split()[0]: line for line in run_command.__doc__.splitlines()[::-1] if line}
    with initialize_hydra() as app:
        for group in GROUPS:
            choices = app.config_loader.get_group_options(group)
            built_in = {choice for choice in choices if not choice.startswith("_")}
            listed = set(re.findall(r"\w+", help_lines[group]))
            assert listed | {"custom"} == {group, "custom", *built_in}
    keys = set(re.findall(r"world\.(\w+)", discover.__doc__))
    assert set(LogSettings.model_fields) - keys == {"path"}


def test_one_failed_run_of_24_is_reported_and_the_others_finish(cli):
    moods = ",".join(["raise", *(f"m{number}" for number in range(23))])
    status, output = cli("run", "-m", *FAULTY_WORLD, f"+world.mood={moods}", "out=a")
    assert status == 1
    assert "failed: world.mood=raise seed=1: ZeroDivisionError: poisoned" in output
    assert "1 of 24 runs failed: world.mood=raise seed=1" in output
    [traceback] = Path("a").rglob("traceback.txt")
    assert "in start" in traceback.read_text()
    assert "23 done, 0 running, 1 failed, 0 unfinished" in cli("status", "a")[1]

    status, output = cli("run", *FAULTY_WORLD, "+world.mood=m3", "out=a")
    assert status == 0
    assert "1/1" in output
    assert "raise" not in output
    assert "23 more from earlier commands" in output


def test_status_distinguishes_running_from_unfinished(cli):
    with plan_and_lock(compose_grid(SMALL), "a") as (out, plans):
        register_runs(plans, out)
        assert "1 running, 0 failed, 0 unfinished" in cli("status", "a")[1]
    assert "0 running, 0 failed, 1 unfinished" in cli("status", "a")[1]


def test_other_launchers_and_stored_sweeps_write_the_same_records(cli):
    run(*SMALL, "seed=1,2", out="fused")
    for overrides in (
        ["hydra/launcher=basic", "hydra/sweeper=basic", "out=basic"],
        ["hydra.sweeper.max_batch_size=1", "out=batched"],
    ):
        assert cli("run", "-m", *SMALL, "seed=1,2", *overrides)[0] == 0
    Path("mine/experiment").mkdir(parents=True)
    stored = "# @package _global_\nhydra: {mode: MULTIRUN, sweeper: {params: {seed: '1,2'}}}"
    Path("mine/experiment/pair.yaml").write_text(stored)
    assert cli("run", "--config-dir=mine", "+experiment=pair", *SMALL, "out=stored")[0] == 0
    assert (
        read_csv_bytes("basic")
        == read_csv_bytes("batched")
        == read_csv_bytes("stored")
        == read_csv_bytes("fused")
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a: [1,", "invalid.yaml"),
        ("# @package _global_\ndefaults: [override /hydra/launcher: slurm]", "only on a sweep"),
    ],
)
def test_an_invalid_experiment_file_is_refused(text, expected, cli):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/invalid.yaml").write_text(text)
    status, output = cli("run", "--config-dir=mine", "+experiment=invalid", *SMALL)
    assert status == 2
    assert expected in output


def test_a_sweep_resumes_after_sigterm_and_sigkill(tmp_path):
    sweep, out = (*SMALL, "cycles=1000000", "seed=1,2"), tmp_path / "stopped"
    command = [
        sys.executable,
        "-m",
        "frame_ecology",
        "run",
        "-m",
        *sweep,
        "checkpoint_seconds=0.02",
        f"out={out}",
    ]

    def count_saved_bytes():
        return sum(path.stat().st_size for path in out.glob("runs/*/cycles.csv"))

    for signal_number, status in (signal.SIGTERM, 143), (signal.SIGKILL, -9):
        initial_bytes = count_saved_bytes()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            while count_saved_bytes() <= initial_bytes and process.poll() is None:
                time.sleep(0.005)
            process.send_signal(signal_number)
            assert process.wait() == status
            has_hint = f"out={out} to resume" in process.stderr.read()
            assert has_hint == (signal_number == signal.SIGTERM)
    max_line_count = max(path.read_text().count("\n") for path in out.glob("runs/*/cycles.csv"))
    cycles_override = f"cycles={max_line_count + 5}"
    run(*sweep, cycles_override, out=out)
    run(*sweep, cycles_override, out=tmp_path / "uninterrupted")
    assert read_csv_bytes(out) == read_csv_bytes(tmp_path / "uninterrupted")
