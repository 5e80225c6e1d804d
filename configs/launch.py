"""Parse a `run` command into its jobs and its choice of launcher and sweeper."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, NamedTuple

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field

from frame_ecology.configs.composing import Job, compose_grid, compose_jobs
from frame_ecology.configs.hydra_entry import compose_config
from frame_ecology.configs.overrides import (
    GROUPS,
    Axis,
    Override,
    parse_hydra_override,
    parse_override,
)
from frame_ecology.configs.sections import Count, Flag, Positive, Section, integer_field
from frame_ecology.configs.validation import validate_section
from frame_ecology.errors import Refused

GRID_SWEEPERS = ("GridSweeper", "BasicSweeper")
# Hydra's directory settings in config.yaml. Overrides are refused, since records go to `out`.
DIRECTORY_SETTINGS = {"run.dir": ".", "sweep.dir": "${out}/.hydra", "sweep.subdir": "."}
# The defaults of settings that Hydra applies per job, which the fused launcher does not support.
PER_JOB_SETTINGS: dict[str, Any] = {
    "callbacks": {},
    "output_subdir": None,
    "verbose": False,
    "job_logging": {"version": 1, "root": None, "disable_existing_loggers": False},
}
LAUNCH_SECTIONS = ("launcher", "sweeper", "job", "run", "sweep", *PER_JOB_SETTINGS)


class SlurmSettings(Section):
    """The `hydra.launcher.*` settings, whose defaults are in `hydra/launcher/slurm.yaml`."""

    shards: Annotated[int, integer_field(1, 1000)]  # the number of tasks in the job array
    detach: Flag  # whether the command returns as soon as the array is submitted
    partition: str | None = Field(description="a name, or null")  # the Slurm partition
    timeout_min: Count  # the time limit of each task, in minutes
    cpus_per_task: Count  # the CPU cores requested for each task
    gpus_per_node: Annotated[int, integer_field(0, 64)]  # the GPUs requested for each task
    # The memory requested for each task, in GB.
    mem_gb: Positive | None = Field(description="a number above 0, or null")
    # The maximum number of times that a task is requeued after a timeout.
    max_num_timeout: Annotated[int, integer_field(0, 10_000)]
    # Further options for the sbatch command.
    sbatch: dict[str, str | int | bool] = Field(
        description="options, as in +hydra.launcher.sbatch.account=lab"
    )


class Command(NamedTuple):
    # An adaptive sweeper gets one job per seed, without the keys that the sweeper searches.
    jobs: list[Job]
    environment: dict[str, str] | None = None  # the environment variables from hydra.job.env_set
    slurm: SlurmSettings | None = None  # None unless hydra/launcher=slurm
    plugins: str | None = None  # the launcher and sweeper names, if they require Hydra's multirun
    overrides: Sequence[str] = ()  # the command-line overrides to pass to Hydra's multirun
    is_adaptive: bool = False  # whether the sweeper chooses trials from earlier results
    is_remote: bool = False  # whether the jobs run on another machine


def parse_command(overrides: Sequence[str], is_multirun: bool) -> Command:
    hydra = _compose_hydra_section(overrides)
    if hydra is None:
        return Command(compose_grid(overrides) if is_multirun else compose_jobs([overrides]))
    launcher, sweeper = hydra["launcher"], hydra["sweeper"]
    choices = {key: hydra["runtime"]["choices"][key] for key in ("hydra/launcher", "hydra/sweeper")}
    is_fused = launcher["_target_"].endswith("FusedLauncher")
    environment = _resolve_shared_environment(hydra) if is_fused else None
    if not is_multirun and "MULTIRUN" not in str(hydra["mode"]):
        if list(choices.values()) != ["fused", "grid"]:
            fix = "use `frame-ecology run -m`"
            selected = " and ".join(f"{group}={name}" for group, name in choices.items())
            raise Refused(f"{selected} take effect only on a sweep; {fix}")
        return Command(compose_jobs([overrides]), environment)

    is_adaptive = not sweeper["_target_"].endswith(GRID_SWEEPERS)
    params = sweeper.get("params") or {}
    if is_adaptive:
        jobs, overrides = _separate_seeds(overrides, params)
    else:
        overrides = _merge_sweeper_params(overrides, params)
        jobs = compose_grid(overrides)
    is_batched = is_adaptive or sweeper.get("max_batch_size") is not None
    slurm = None
    if is_fused and "shards" in launcher:
        values = {key: value for key, value in launcher.items() if not key.startswith("_")}
        slurm = validate_section(SlurmSettings, values, "hydra.launcher.")
        if slurm.detach and is_batched:
            cause = "hydra.launcher.detach=true cannot be used with a sweeper that runs batches"
            raise Refused(f"{cause}; use detach=false")
    plugins = " with ".join(f"{group}={name}" for group, name in choices.items())
    return Command(
        jobs,
        environment,
        slurm,
        plugins if is_batched or not is_fused else None,
        overrides,
        is_adaptive,
        is_remote=bool(slurm) or launcher["_target_"].endswith("SlurmLauncher"),
    )


def refuse_launch_settings(sweep_axes: Sequence[Axis]) -> None:
    """Refuse overrides that change `LAUNCH_SECTIONS`, which only the `run` command reads."""
    texts = _select_hydra_overrides(override for axis in sweep_axes for override in axis.choices[0])
    if not texts:
        return
    actual = compose_config(texts, include_hydra=True)["hydra"]
    default = compose_config([], include_hydra=True)["hydra"]
    # Hydra derives override_dirname from the overrides, so exclude it from the comparison.
    default["job"]["override_dirname"] = actual["job"]["override_dirname"]
    for key in LAUNCH_SECTIONS:
        if actual[key] != default[key]:
            cause = f"{' '.join(texts)} sets hydra.{key}, which only `frame-ecology run` supports"
            raise Refused(f"{cause}; use `frame-ecology run`, or remove the override")


def _select_hydra_overrides(overrides: Iterable[Override]) -> list[str]:
    """Return the overrides that Hydra composes, or none if they only select built-in groups."""
    composed = [override for override in overrides if override.operation == "compose"]
    if all(override.key in GROUPS for override in composed):
        return []
    return [override.text for override in composed if override.text]


def _merge_sweeper_params(overrides: Sequence[str], params: dict[str, Any]) -> list[str]:
    """Prepend `hydra.sweeper.params` as overrides, except for keys that `overrides` sets."""
    keys = {parse_hydra_override(text).key_or_group for text in overrides}
    stored = [f"{key}={values}" for key, values in params.items()]
    return [
        *(text for text in stored if parse_hydra_override(text).key_or_group not in keys),
        *overrides,
    ]


def _separate_seeds(
    overrides: Sequence[str], params: dict[str, Any]
) -> tuple[list[Job], list[str]]:
    """Return a job for each seed, and overrides that hide `seed` from an adaptive sweeper.

    The sweeper would otherwise optimise the seed like any other key.
    """
    seed_params = {"seed": params["seed"]} if "seed" in params else {}
    merged = _merge_sweeper_params(overrides, seed_params)
    seeds = [text for text in merged if parse_hydra_override(text).key_or_group == "seed"]
    if any(parse_hydra_override(text).is_interval_sweep() for text in seeds):
        fix = "list the seeds to average each trial over, as in 'seed=range(1,4)'"
        raise Refused(f"{' '.join(seeds)} is an interval, but seeds cannot be optimised; {fix}")
    others = [text for text in merged if text not in seeds]
    fixed = [text for text in others if not parse_hydra_override(text).is_sweep_override()]
    return compose_grid([*fixed, *seeds]), others + [
        f"~hydra.sweeper.params.{key}" for key in seed_params
    ]


def _compose_hydra_section(overrides: Sequence[str]) -> dict[str, Any] | None:
    """Return the validated `hydra` section, or None if `overrides` cannot have changed it."""
    parsed = [parse_hydra_override(text) for text in overrides]
    keys = {override.key_or_group for override in parsed}
    if "launch" in keys:
        raise Refused(
            "the setting `launch` is reserved for the id of a command; omit the override launch="
        )
    for override in parsed:
        if override.is_hydra_override() and override.is_sweep_override():
            cause = f"{override.input_line} has several values"
            raise Refused(f"{cause}, but hydra.* settings cannot be swept; specify one value")
    configures_launcher = any(key.startswith("hydra.launcher.") for key in keys)
    if configures_launcher and not keys & {"hydra/launcher", "hydra.searchpath"}:
        fix = "add hydra/launcher=slurm, or another launcher"
        raise Refused(f"the default launcher has no hydra.launcher.* settings; {fix}")

    fixed = [text for text in overrides if not parse_hydra_override(text).is_sweep_override()]
    texts = _select_hydra_overrides(map(parse_override, fixed))
    if not texts:
        return None
    hydra = compose_config(texts, include_hydra=True)["hydra"]
    if not isinstance(hydra["launcher"], dict) or not isinstance(hydra["sweeper"], dict):
        raise Refused(
            "a sweep needs both hydra/launcher and hydra/sweeper; remove the override that "
            "deletes either group"
        )
    batch_size = hydra["sweeper"].get("max_batch_size")
    if batch_size is not None and not (isinstance(batch_size, int) and batch_size > 0):
        expected = "a positive integer, or null"
        raise Refused(f"hydra.sweeper.max_batch_size is {batch_size!r}, but must be {expected}")
    for key, expected in DIRECTORY_SETTINGS.items():
        section, name = key.split(".")
        if hydra[section][name] != expected:
            raise Refused(
                f"hydra.{key}={hydra[section][name]} does not set the output directory; use out=DIR"
            )
    if hydra["job"]["chdir"]:
        raise Refused("hydra.job.chdir=true does not set the output directory; use out=DIR")
    return hydra


def _resolve_shared_environment(hydra: dict[str, Any]) -> dict[str, str]:
    """Return `hydra.job.env_set`, and refuse per-job settings, since fused jobs share a process."""
    fix = "use -m hydra/launcher=basic"
    launcher = f"hydra/launcher={hydra['runtime']['choices']['hydra/launcher']}"
    for key, default in PER_JOB_SETTINGS.items():
        if hydra[key] != default:
            raise Refused(f"hydra.{key} applies per job, which {launcher} does not support; {fix}")
    try:
        env_set = OmegaConf.create(hydra["job"]["env_set"])
        variables: Any = OmegaConf.to_container(env_set, resolve=True)
    except OmegaConfBaseException:
        cause = f"hydra.job.env_set may differ between jobs, which share a process under {launcher}"
        raise Refused(f"{cause}; {fix}") from None
    return {name: str(value) for name, value in variables.items()}
