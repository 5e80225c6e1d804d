"""Overrides behave as in Hydra, and each hydra.* setting takes effect or is refused."""

import copy
import itertools
import math
import os
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import ClassVar

import hydra
import pytest
import yaml
from fault_injection import FAULTY_WORLD, SMALL
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from omegaconf import OmegaConf

import frame_ecology as fe
from frame_ecology.configs import composing
from frame_ecology.configs.composing import compose_grid
from frame_ecology.configs.hydra_entry import CONFIG_MODULE
from frame_ecology.configs.launch import parse_command
from frame_ecology.configs.validation import validate_settings
from frame_ecology.scripts.integrations import hydra_multirun
from frame_ecology.sweeps import sweep

CALLBACK = """from hydra.experimental.callback import Callback
class MarkerCallback(Callback):
    def on_job_end(self, config, **_): open(f"ended {config.seed}", "w").close()"""


@pytest.fixture(autouse=True)
def disable_figures(monkeypatch):
    monkeypatch.setattr("frame_ecology.scripts.summary.update_figures", lambda *_: [])


def write_experiment(text):
    Path("experiment").mkdir()
    Path("experiment/mine.yaml").write_text(f"# @package _global_\n{text}")
    return "--config-dir=.", "+experiment=mine"


@pytest.mark.parametrize(
    "overrides",
    [
        ["judge.window=2", "judge={window:3,rent:0.5}", "judge.rent=0.1,0.2"],
        ["seed=4", "++seed=5,6", "world=rover,knobs3"],
        ["judge.window=2", "~judge.window=2", "rules=v3", "~judge.rent"],
        ["++world={knobs:4}", "world=turning", "seed=range(1,7,3)"],
        [
            "world=custom",
            "world._target_=a.B",
            "+world.options={a:{b:1}}",
            "++world.options.a.c=1,2",
        ],
    ],
)
def test_a_grid_matches_hydras_own_expansion_and_composition(overrides):
    parsed = OverridesParser.create().parse_overrides(overrides)
    [trials] = BasicSweeper.split_arguments(parsed, max_batch_size=None)
    with hydra.initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        configs = [hydra.compose("config", trial) for trial in trials]
    expected = [
        validate_settings(OmegaConf.to_container(config, resolve=True)) for config in configs
    ]
    assert [job.settings for job in compose_grid(overrides)] == expected


def test_hydra_composes_once_for_each_choice_of_groups(monkeypatch):
    calls, compose_config = [], composing.compose_config
    monkeypatch.setattr(
        composing, "compose_config", lambda texts: calls.append(texts) or compose_config(texts)
    )
    overrides = "+experiment=e3", "world=rover,knobs3", "judge={window:2},{window:3}", "seed=1,2,3"
    assert len(compose_grid(overrides)) == 12
    assert len(calls) == 2


def test_the_grid_sweeper_numbers_jobs_across_batches(cli):
    experiment = write_experiment("hydra: {sweeper: {max_batch_size: 2, params: {seed: '1,2,3'}}}")
    overrides = "hydra/launcher=basic", "wandb.name='job ${hydra:job.num}'", "out=a"
    assert cli("run", "-m", *experiment, *SMALL, *overrides)[0] == 0
    names = {record.settings["seed"]: record.settings["wandb"]["name"] for record in fe.load("a")}
    assert names == {1: "job 0", 2: "job 1", 3: "job 2"}


def test_now_resolves_to_one_timestamp_for_the_whole_sweep(cli, monkeypatch):
    timestamps = (datetime(2030, 1, 1) + timedelta(seconds=n) for n in itertools.count())
    monkeypatch.setattr("hydra.core.utils.datetime", SimpleNamespace(now=lambda: next(timestamps)))
    assert cli("run", "-m", *SMALL, "seed=1,2,3", "out=d/${now:%H-%M-%S}")[0] == 0
    [out] = Path("d").iterdir()
    assert len(fe.load(out)) == 3


def test_a_fused_sweep_is_planned_once(cli, monkeypatch):
    calls, plan = [], sweep.plan_runs
    monkeypatch.setattr(sweep, "plan_runs", lambda *args: calls.append(args) or plan(*args))
    assert cli("run", "-m", *SMALL, "seed=1,2", "out=a")[0] == 0
    assert len(calls) == 1


def test_hydra_env_set_exports_environment_variables(cli, monkeypatch):
    monkeypatch.setenv("COLOUR", "grey")
    assert cli("run", *SMALL, "+hydra.job.env_set.COLOUR=red")[0] == 0
    assert os.environ["COLOUR"] == "red"


@pytest.mark.parametrize("multirun", [[], ["-m"]])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hydra: {sweep: {dir: elsewhere}}", "use out=DIR"),
        ("hydra: {run: {dir: elsewhere}}", "use out=DIR"),
        ("hydra: {job: {chdir: true}}", "hydra.job.chdir"),
        ("hydra: {job: {env_set: {RANK: '${hydra:job.num}'}}}", "hydra/launcher=basic"),
        ("hydra: {callbacks: {mine: {_target_: marker.MarkerCallback}}}", "hydra/launcher=basic"),
    ],
)
def test_unsupported_hydra_settings_are_refused(text, expected, multirun, cli):
    status, output = cli("run", *multirun, *write_experiment(text), *SMALL)
    assert (status, output.count("\n")) == (2, 1)
    assert expected in output


@pytest.mark.parametrize(
    "arguments",
    [
        ["gate", "hydra/launcher=slurm"],
        ["evolve", "+hydra.job.env_set.COLOUR=red"],
        ["discover", "rover", "+experiment=e3"],
    ],
)
def test_commands_other_than_run_refuse_hydra_settings(cli, arguments):
    status, output = cli(*arguments)
    assert (status, output.count("\n"), list(Path().iterdir())) == (2, 1, [])
    assert "only `frame-ecology run`" in output


def test_python_api_applies_experiment_settings_and_rejects_experiment_sweep(cli):
    write_experiment("judge: {window: 3}")
    path = f"hydra.searchpath=['file://{Path.cwd()}']"
    [record] = fe.run(path, "+experiment=mine", *SMALL, quiet=True)
    assert record.settings["judge"]["window"] == 3
    with pytest.raises(fe.Refused, match=r"hydra\.sweeper"):
        fe.run("+experiment=e3")


def test_callbacks_run_under_the_basic_launcher(cli, monkeypatch):
    Path("marker.py").write_text(CALLBACK)
    monkeypatch.syspath_prepend(Path.cwd())
    arguments = write_experiment("hydra: {callbacks: {mine: {_target_: marker.MarkerCallback}}}")
    assert cli("run", "-m", *arguments, *SMALL, "seed=1,2", "hydra/launcher=basic")[0] == 0
    assert sorted(path.name for path in Path().glob("ended *")) == ["ended 1", "ended 2"]


def test_stored_experiments_expand_to_the_equivalent_grids():
    e3 = ["ecology.bar_factor=1,1.5,2", "seed=range(1,9)"]
    stored = parse_command(["+experiment=e3"], is_multirun=False).jobs
    assert [job.settings for job in stored] == [job.settings for job in compose_grid(e3)]
    assert (
        len(parse_command(["+experiment=e3_grid", "seed=1,2"], is_multirun=False).jobs) == 3 * 3 * 2
    )


def test_resolve_replaces_auto_values(cli):
    status, output = cli("run", "--cfg", "job", "--resolve", "world=rover")
    assert status == 0 and "auto" not in output
    assert yaml.safe_load(output)["frames"]["rate"] == 0.03


def test_hydra_interpolations_resolve_for_each_job():
    name = "wandb.project='${hydra:runtime.choices.world}-${hydra:job.num}'"
    jobs = compose_grid(["world=rover,folded", name])
    assert [job.settings.wandb.project for job in jobs] == ["rover-0", "folded-1"]


def test_info_option_prints_the_defaults_list():
    command = [sys.executable, "-m", "frame_ecology", "run", "rules=discover", "--info", "defaults"]
    assert "selection/top" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ru", "run"),
        ("run -m seed=1,2 selection=to", "selection=top selection=tournament"),
        ("run selection=tournament selection.kee", "selection.keep="),
        ("run +experiment=e3_", "+experiment=e3_grid"),
    ],
)
def test_tab_completion_lists_the_matching_words(line, expected, cli, monkeypatch):
    monkeypatch.setenv("COMP_LINE", f"frame-ecology {line}")
    assert cli("-sc", "query=bash") == (0, f"{expected}\n")


class ListSweeper(Sweeper):
    """A minimal adaptive sweeper: each trial takes the next value of every swept key."""

    __module__ = "hydra_plugins.list_sweeper"  # Hydra accepts plugins from this namespace only.
    objectives: ClassVar[list[float]] = []

    def __init__(self, params, search_space):
        self.overrides = [f"{key}={value}" for key, value in {**params, **search_space}.items()]

    def setup(self, **context):
        self.launcher = Plugins.instance().instantiate_launcher(**context)

    def sweep(self, arguments):
        overrides = OverridesParser.create().parse_overrides([*self.overrides, *arguments])
        trials = [[format_trial(override, index) for override in overrides] for index in (0, 1)]
        ListSweeper.objectives = [job.return_value for job in self.launcher.launch(trials, 0)]


def format_trial(override, trial_index):
    if not override.is_sweep_override():
        return override.input_line
    return f"{override.get_key_element()}={list(override.sweep_string_iterator())[trial_index]}"


@pytest.fixture
def adaptive_sweep(monkeypatch):
    """Return the arguments of a sweep under `ListSweeper`."""
    target = f"{ListSweeper.__module__}.ListSweeper"
    monkeypatch.setitem(
        sys.modules, ListSweeper.__module__, SimpleNamespace(ListSweeper=ListSweeper)
    )
    monkeypatch.setitem(Plugins.instance().class_name_to_class, target, ListSweeper)
    config = {"_target_": target, "params": {}, "search_space": {}}
    monkeypatch.setattr(ConfigStore.instance(), "repo", copy.deepcopy(ConfigStore.instance().repo))
    ConfigStore.instance().store("list", config, group="hydra/sweeper")
    monkeypatch.setattr(
        hydra_multirun, "SWEEPER_LOGGING", []
    )  # It would replace pytest's handlers.
    return "run", "-m", "hydra/sweeper=list", "out=a", "threads=1"


@pytest.mark.parametrize(
    ("launcher", "seeds"),
    [("fused", "seed=range(1,4)"), ("basic", "+hydra.sweeper.params.seed='range(1,4)'")],
)
def test_an_adaptive_sweeper_gets_the_mean_over_seeds(launcher, seeds, adaptive_sweep, cli):
    overrides = f"hydra/launcher={launcher}", "frames.rate=0.01,0.03", seeds
    status, output = cli(*adaptive_sweep, *SMALL, *overrides)
    assert status == 0, output
    errors = fe.load("a").summary.pivot(
        index="seed", columns="frames.rate", values="validation_error"
    )
    assert list(errors.index) == [1, 2, 3]
    assert ListSweeper.objectives == pytest.approx(list(errors.mean(skipna=False)))


def test_a_trial_with_a_failed_run_has_an_infinite_objective(adaptive_sweep, cli):
    cli(*adaptive_sweep, *FAULTY_WORLD, "+world.mood=raise,fine", "seed=1,2")
    assert [math.isinf(objective) for objective in ListSweeper.objectives] == [True, False]


@pytest.mark.parametrize("seeds", ["seed=interval(1,4)", "+hydra.sweeper.search_space.seed='1,2'"])
def test_a_search_over_seeds_is_refused(seeds, adaptive_sweep, cli):
    status, output = cli(*adaptive_sweep, *SMALL, seeds)
    assert (status, "'seed=range(1,4)'" in output) == (2, True)
    assert not Path("a/runs").exists()
