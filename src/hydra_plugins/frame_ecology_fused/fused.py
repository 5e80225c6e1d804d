"""The default launcher and sweeper, used when one is paired with a third-party Hydra plugin.

Both delegate to the task function, a `scripts.integrations.hydra_multirun.Task`.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from omegaconf import OmegaConf


class FusedLauncher(Launcher):
    """Runs each batch of jobs as one sweep."""

    def __init__(self, **_slurm_settings: Any) -> None:
        """The task already has the validated `hydra.launcher.*` settings."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.task = task_function
        self.search_path = [
            text for text in config.hydra.overrides.hydra if text.startswith("hydra.searchpath=")
        ]

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        trials = [[*overrides, *self.search_path] for overrides in job_overrides]
        objectives = self.task.run_batch(trials)
        # Mark every job COMPLETED: failed runs have already been reported, and a FAILED status
        # would make Hydra cancel later batches.
        return [
            JobReturn(overrides=list(overrides), status=JobStatus.COMPLETED, _return_value=value)
            for overrides, value in zip(job_overrides, objectives, strict=True)
        ]


class GridSweeper(Sweeper):
    """Launches the grid that the command has validated, without composing each job again."""

    def __init__(self, max_batch_size: int | None, params: Any) -> None:
        """The command has already merged `params` into the arguments of `sweep`."""
        self.max_batch_size = max_batch_size

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.task = task_function
        self.job_launcher = Plugins.instance().instantiate_launcher(
            hydra_context=hydra_context, task_function=task_function, config=config
        )
        OmegaConf.save(config, Path(config.hydra.sweep.dir, "multirun.yaml"))

    def sweep(self, arguments: list[str]) -> None:
        trials = self.task.list_grid_trials(arguments)
        batch_size = self.max_batch_size or len(trials)
        for batch_index, batch in enumerate(itertools.batched(trials, batch_size)):
            for job in self.job_launcher.launch(batch, initial_job_idx=batch_index * batch_size):
                # Reading `return_value` raises the job's exception, if the job failed.
                _ = job.return_value


ConfigStore.instance().store(
    "fused", {"_target_": f"{__name__}.FusedLauncher"}, group="hydra/launcher"
)
ConfigStore.instance().store(
    "grid",
    {"_target_": f"{__name__}.GridSweeper", "max_batch_size": None, "params": None},
    group="hydra/sweeper",
)
