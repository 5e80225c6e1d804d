"""The Python entry points for sweeps and discovery."""

import os
import shlex
from collections.abc import Sequence
from typing import Any

import pandas as pd

from frame_ecology.analysis import discovery
from frame_ecology.configs import sources
from frame_ecology.configs.composing import Job, compose_grid
from frame_ecology.configs.launch import refuse_launch_settings
from frame_ecology.configs.overrides import SettingsInput, build_axes
from frame_ecology.errors import Refused
from frame_ecology.records.sweep import Sweep
from frame_ecology.sweeps.scheduler import Callback
from frame_ecology.sweeps.sweep import PathLike, run_sweep
from frame_ecology.worlds.logs import dataframe_store

type Log = PathLike | pd.DataFrame


def run(
    *settings: SettingsInput,
    out: PathLike | None = None,
    quiet: bool = False,
    callbacks: Callback | Sequence[Callback] = (),
    **keywords: Any,
) -> Sweep:
    """Run every combination of the settings, as in `run({"judge.window": [2, 5]}, seed=range(8))`.

    Args:
        *settings: Dictionaries with dotted or nested keys, or overrides such as `"seed=1,2"`. A
            list or range is swept, unless the key takes a list.
        out: The output directory; by default a new one under `outputs/`. Runs that it already
            holds are skipped, resumed or extended.
        quiet: If true, print nothing.
        callbacks: One or more functions, called after each cycle with the run's `Record` and its
            new row of `cycles.csv`.
        **keywords: Further settings, such as `world="rover"`.

    Returns:
        A `Sweep` with one `Record` for each distinct run. A run that raises an exception has the
        status `failed`, and the other runs continue.

    Raises:
        Refused: If a setting is invalid, if `out` is in use or holds other files, or if a setting
            needs the command line, as `wandb.*` and Hydra's launchers and sweepers do.
    """
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    if not all(map(callable, callbacks)):
        raise Refused(f"callbacks is {callbacks!r:.60}, but must be functions of (record, row)")
    sweep_axes = build_axes(*dataframe_store.store_dataframes([*settings, keywords]))
    refuse_launch_settings(sweep_axes)
    jobs = compose_grid(sweep_axes)
    _refuse_wandb_settings(jobs)
    return Sweep(dict.fromkeys(run_sweep(jobs, out, quiet, callbacks)))


def discover(
    source: Log | Sequence[Log] | type,
    *settings: SettingsInput,
    out: PathLike | None = None,
    quiet: bool = False,
    **keywords: Any,
) -> discovery.Discovery:
    """Estimate a system's latent dimension, and fit a small model that predicts it.

    Args:
        source: A log, a Gymnasium id, the name of a built-in world, or a `World` class. A log is a
            file, a directory, a DataFrame, or a list of those.
        *settings: As for `run`, except that only `seed` may be swept; it defaults to 1 to 5.
        out: The output directory; by default a new one under `outputs/`.
        quiet: If true, print nothing.
        **keywords: Further settings, such as `cycles=50`.

    Returns:
        A `Discovery` with the estimated `size`, the `verdict`, and the selected model as `winner`.

    Raises:
        Refused: If `source` cannot be read, or for any of the reasons that `run` gives.
        RuntimeError: If the run of any seed fails.
    """
    named_source = dataframe_store.store_dataframes(source)  # Each DataFrame is replaced by a name.
    paths = named_source if isinstance(named_source, list) else [named_source]
    are_paths = paths and all(isinstance(path, str | os.PathLike) for path in paths)
    if not isinstance(named_source, type) and not are_paths:
        fix = "specify a file, a directory, a DataFrame, a list of those, or a world"
        raise Refused(f"source has the unsupported type {type(source).__name__}; {fix}")
    overrides = dataframe_store.store_dataframes([*settings, keywords])
    _refuse_wandb_settings(sources.compose_discovery_jobs(named_source, overrides))
    return discovery.discover(named_source, overrides, out, quiet)


def _refuse_wandb_settings(jobs: Sequence[Job]) -> None:
    """Refuse any `wandb.*` value but the default, because only commands upload to wandb."""
    for job in jobs:
        if values := job.settings.wandb.model_dump(exclude_defaults=True):
            keys = ", ".join(f"wandb.{key}" for key in values)
            overrides = [f"wandb.{key}={value}" for key, value in values.items()]
            command = shlex.join(["frame-ecology", "export", "OUT", *overrides])
            cause = f"{keys} would have no effect, since only commands upload to wandb"
            raise Refused(f"{cause}; remove wandb.* here, and afterwards run `{command}`")
