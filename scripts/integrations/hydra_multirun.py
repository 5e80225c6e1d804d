"""Run a sweep through Hydra's multirun, as third-party launchers and sweepers require."""

import contextlib
import itertools
import math
import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from frame_ecology.configs.composing import Job, compose_jobs
from frame_ecology.configs.hydra_entry import CONFIG_NAME, initialize_hydra
from frame_ecology.configs.launch import Command, SlurmSettings
from frame_ecology.configs.overrides import (
    expand_grid,
    format_string_override,
    parse_hydra_override,
)
from frame_ecology.configs.validation import validate_settings
from frame_ecology.errors import Refused, format_error
from frame_ecology.records.directory import create_file_lock
from frame_ecology.records.record import Record
from frame_ecology.scripts.integrations import slurm
from frame_ecology.scripts.integrations.wandb_live import execute_with_tracking
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.sweep import plan_and_lock

# Adaptive sweepers report their best trial through Hydra's logger, which is off by default.
SWEEPER_LOGGING = [
    "hydra/hydra_logging=default",
    "++hydra.hydra_logging.root.level=WARNING",
    "++hydra.hydra_logging.loggers.hydra_plugins.level=INFO",
]


def run_multirun(command: Command, output_directory: Path, launch: str | None) -> None:
    overrides = [
        text for text in command.overrides if parse_hydra_override(text).key_or_group != "out"
    ]
    overrides += [
        format_string_override("out", output_directory),
        format_string_override("launch", launch),
    ]
    overrides += ["hydra.job.chdir=false", "hydra.mode=MULTIRUN"]
    seeds = None
    if command.is_adaptive:
        overrides = [*SWEEPER_LOGGING, *overrides]
        seeds = list(dict.fromkeys(job.settings.seed for job in command.jobs))
    # Optuna's sweeper expects the launcher to create hydra.sweep.dir.
    (output_directory / ".hydra").mkdir(exist_ok=True)
    try:
        with initialize_hydra() as app:
            app.multirun(CONFIG_NAME, Task(seeds, command.slurm), overrides)
    except (Refused, OSError):
        raise
    except Exception as error:
        if os.environ.get("HYDRA_FULL_ERROR"):
            raise
        cause = f"{command.plugins} failed ({format_error(error)})"
        raise Refused(f"{cause}; set HYDRA_FULL_ERROR=1 for the traceback") from None


@dataclass
class Task:
    """Hydra's task function. It returns a trial's objective, averaged over `seeds`."""

    seeds: list[int] | None  # None under a grid sweeper, where each trial has its own seed.
    slurm_settings: SlurmSettings | None

    def __call__(self, config: Any) -> float:
        """Run one trial that Hydra has composed. Third-party launchers call this."""
        overrides = HydraConfig.get().overrides.task
        self._refuse_searched_seed(overrides)
        keys = tuple(parse_hydra_override(text).key_or_group for text in overrides)
        jobs = []
        for seed in self.seeds or [config.seed]:
            config.seed = seed
            values: Any = OmegaConf.to_container(config, resolve=True)
            jobs.append(Job(validate_settings(values), keys))
        with plan_and_lock(jobs) as (output_directory, plans), contextlib.ExitStack() as locks:
            # Parallel trials may share a run. Locking in sorted order prevents a deadlock.
            for name in sorted({plan.record.path.name for plan in plans}):
                locks.enter_context(create_file_lock(output_directory, name))
            execute_with_tracking(plans, output_directory)
        return _compute_objective(plans)

    def run_batch(self, trials: Sequence[Sequence[str]]) -> list[float]:
        """Run the trials, each a list of overrides, as one sweep. `FusedLauncher` calls this."""
        for overrides in trials:
            self._refuse_searched_seed(overrides)
        seed_overrides = [[f"seed={seed}"] for seed in self.seeds] if self.seeds else [[]]
        jobs = compose_jobs([*trial, *seed] for trial in trials for seed in seed_overrides)
        if self.slurm_settings:
            with plan_and_lock(slurm.move_to_cpu(jobs)) as (output_directory, plans):
                slurm.submit_sweep(jobs, plans, output_directory, self.slurm_settings)
        else:
            with plan_and_lock(jobs) as (output_directory, plans):
                execute_with_tracking(plans, output_directory)
        return list(map(_compute_objective, itertools.batched(plans, len(seed_overrides))))

    def list_grid_trials(self, overrides: Sequence[str]) -> list[list[str | None]]:
        """Return the overrides of each trial in the grid. `GridSweeper` calls this."""
        return [[override.text for override in trial] for trial in expand_grid(overrides)]

    def _refuse_searched_seed(self, overrides: Sequence[str]) -> None:
        """Catch a seed in a search space that only the sweeper can read."""
        if self.seeds and any(
            parse_hydra_override(text).key_or_group == "seed" for text in overrides
        ):
            cause = (
                "the sweeper's search space includes seed, so the search would overfit to one seed"
            )
            fix = (
                "remove seed from the search space, and pass 'seed=range(1,4)' to average each "
                "trial over seeds"
            )
            raise Refused(f"{cause}; {fix}")


def _compute_objective(plans: Sequence[Plan]) -> float:
    """Return the mean validation error, or infinity if a run failed.

    The exam is the test set, so it must not be used for selection.
    """
    # Reload the records from disk, because a Slurm shard may have updated them.
    records = [Record(plan.record.path) for plan in plans]
    error = statistics.fmean(record.result.get("validation_error", math.inf) for record in records)
    return error if math.isfinite(error) else math.inf
