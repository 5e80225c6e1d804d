"""Submit a sweep as a Slurm job array. Each task is a shard that executes a subset of the runs."""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from frame_ecology.configs.composing import Job
from frame_ecology.configs.launch import SlurmSettings
from frame_ecology.configs.validation import validate_settings
from frame_ecology.errors import Refused, format_error
from frame_ecology.records import directory
from frame_ecology.records.files import write_json
from frame_ecology.records.sweep import load, write_summary
from frame_ecology.scripts.integrations.slurm_queue import JOB_FILE, JobArray, wait_for_array
from frame_ecology.scripts.integrations.wandb_live import execute_with_tracking
from frame_ecology.scripts.summary import report_sweep
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.sweep import plan_and_lock, register_runs

LOG_DIRECTORY = JOB_FILE.parent
# submitit's `clean_env` unsets every Slurm environment variable, but sbatch needs these three to
# reach the Slurm controller.
CONNECTION_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")
# Maps an sbatch option to its environment variables, in order of precedence. A variable overrides
# the batch script, so it is passed to sbatch only if the script does not set that option.
OPTION_VARIABLES = {
    "account": ("SBATCH_ACCOUNT",),
    "clusters": ("SLURM_CLUSTERS", "SBATCH_CLUSTERS"),
    "partition": ("SBATCH_PARTITION",),
    "qos": ("SBATCH_QOS",),
    "reservation": ("SBATCH_RESERVATION",),
}


class SubmittedRun(NamedTuple):
    """Plain values, so that editing a config file after submission has no effect."""

    settings: dict[str, Any]
    keys: tuple[str, ...]
    name: str  # The name of the run's directory.


class Shard:
    def __init__(self, runs: list[SubmittedRun], detached_run_names: list[str]) -> None:
        self.runs = runs
        # Names every run of a detached sweep, so that the last shard to finish can summarise it.
        self.detached_run_names = detached_run_names

    def __call__(self) -> None:
        """Execute the runs. An exception marks the Slurm task as failed."""
        jobs = [Job(validate_settings(run.settings), run.keys) for run in self.runs]
        with plan_and_lock(jobs) as (output_directory, plans):
            if [plan.record.path.name for plan in plans] != [run.name for run in self.runs]:
                cause = "the code or data of these runs changed after they were submitted"
                raise Refused(f"{cause}; resubmit the runs")
            execute_with_tracking(plans, output_directory)
            if self.detached_run_names:
                paths = [output_directory / "runs" / name for name in self.detached_run_names]
                with directory.create_file_lock(output_directory, "summary"):
                    records = load(*paths)
                    if all(record.info["status"] != "unfinished" for record in records):
                        report_sweep(output_directory, plans[0].settings, records)
        if failed_names := [plan.record.path.name for plan in plans if not plan.is_done]:
            raise RuntimeError(f"these runs failed: {'; '.join(failed_names)}")

    def checkpoint(self) -> Any:
        """Return the task for submitit to requeue. The runs resume from their own checkpoints."""
        # Imported locally, because submitit is an optional dependency.
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def move_to_cpu(jobs: list[Job]) -> list[Job]:
    """Return the same runs with `device=cpu`, so that a login node without a GPU can plan them."""
    return [job.replace_settings(device="cpu", backend="auto") for job in jobs]


def submit_sweep(
    jobs: list[Job], plans: list[Plan], output_directory: Path, settings: SlurmSettings
) -> None:
    """Submit the runs that are not done, and wait for them unless `settings.detach` is set."""
    if not find_spec("submitit"):
        raise Refused("hydra/launcher=slurm needs submitit; pip install 'frame-ecology[slurm]'")
    for program in "sbatch", "srun", "squeue":
        if not shutil.which(program):
            fix = "run the command on the cluster's login node"
            raise Refused(f"hydra/launcher=slurm needs {program}, which is not on PATH; {fix}")
    launch = plans[0].settings.launch
    job_by_plan = {
        plan: job.replace_settings(out=str(output_directory.absolute()), launch=launch)
        for plan, job in zip(plans, jobs, strict=True)
    }
    runs = []
    for plan in register_runs(plans, output_directory):
        job = job_by_plan[plan]
        runs.append(SubmittedRun(job.settings.to_dict(), job.keys, plan.record.path.name))
    if not runs:
        return
    detached_run_names = [plan.record.path.name for plan in plans] if settings.detach else []
    shard_count = min(settings.shards, len(runs))
    shards = [Shard(runs[index::shard_count], detached_run_names) for index in range(shard_count)]
    log_directory = output_directory / LOG_DIRECTORY
    array = _submit_array(shards, settings, log_directory.absolute(), f"frame-ecology-{launch}")
    write_json(output_directory / JOB_FILE, array._asdict())
    summary = f"{len(runs)} runs into {output_directory}, as Slurm job {array.id}"
    print(f"{summary}; logs: {log_directory}", file=sys.stderr)
    if not settings.detach:
        wait_for_array(array, output_directory, [plan.record.path for plan in job_by_plan])
        write_summary(output_directory)


def _submit_array(
    shards: list[Shard], settings: SlurmSettings, log_directory: Path, default_name: str
) -> JobArray:
    import submitit  # Imported locally, because submitit is an optional dependency.

    if "%" in str(log_directory):
        cause = f"Slurm reads the % in {log_directory} as a filename pattern"
        raise Refused(f"{cause}; set out to a path without %")
    options = _build_sbatch_options(settings, default_name)
    environment = _select_inherited_variables(options)
    log_directory.mkdir(exist_ok=True)
    executor = submitit.SlurmExecutor(log_directory, settings.max_num_timeout)
    executor.update_parameters(
        time=settings.timeout_min,
        stderr_to_stdout=True,
        # Since Slurm 22.05, srun does not inherit --cpus-per-task from sbatch.
        srun_args=[f"--cpus-per-task={options['cpus_per_task']}"],
        # Omit options that are False, which submitit would write as `--exclusive=False`.
        additional_parameters={key: value for key, value in options.items() if value is not False},
    )
    try:
        # Discard stderr, because submitit both prints and raises sbatch's error.
        with _isolate_environment(environment), contextlib.redirect_stderr(io.StringIO()):
            job_id = executor.submit_array(shards)[0].job_id.split("_")[0]
    except submitit.core.utils.FailedJobError as error:
        fix = "check the hydra.launcher.* settings"
        raise Refused(f"sbatch rejected the job ({format_error(error)}); {fix}") from None
    clusters = options.get("clusters")
    for name in OPTION_VARIABLES["clusters"]:
        clusters = clusters or environment.get(name)
    return JobArray(job_id, str(options["job_name"]), str(clusters) if clusters else None)


def _build_sbatch_options(settings: SlurmSettings, default_name: str) -> dict[str, Any]:
    """Return the batch script's options, with underscores in their names as in submitit."""
    options: dict[str, Any] = {
        "job_name": default_name,
        "cpus_per_task": settings.cpus_per_task,
        "requeue": True,
    }
    if settings.partition:
        options["partition"] = settings.partition
    if settings.gpus_per_node:
        options["gpus_per_node"] = settings.gpus_per_node
    if settings.mem_gb:
        options["mem"] = f"{round(1024 * settings.mem_gb)}M"
    for key, value in settings.sbatch.items():
        name = key.replace("-", "_")
        # sbatch accepts a unique prefix of an option's name, such as --cluster or --part.
        matches = [option for option in (*OPTION_VARIABLES, "job_name") if option.startswith(name)]
        options[matches[0] if matches and len(name) > 2 else name] = value
    if "," in str(options["job_name"]):
        cause = f"squeue cannot find a job named {options['job_name']!r}"
        raise Refused(f"{cause}; remove the comma from hydra.launcher.sbatch.job-name")
    if options["requeue"] is False:
        options["no_requeue"] = True  # Slurm requeues by default.
    return options


def _select_inherited_variables(options: dict[str, Any]) -> dict[str, str]:
    names = list(CONNECTION_VARIABLES)
    for option, variables in OPTION_VARIABLES.items():
        if option not in options:
            names += [name for name in variables if name in os.environ][:1]
    return {name: os.environ[name] for name in names if name in os.environ}


@contextlib.contextmanager
def _isolate_environment(inherited_variables: dict[str, str]) -> Iterator[None]:
    """Unset all other Slurm variables, which would override options or leak a parent job's."""
    # Imported locally, because submitit is an optional dependency.
    from submitit.helpers import clean_env

    with clean_env():
        os.environ.update(inherited_variables)
        yield
