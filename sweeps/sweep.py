"""Execute a list of jobs in one output directory. A single run is a sweep with one job."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from frame_ecology.configs.composing import Job
from frame_ecology.errors import Refused, format_error, pluralize
from frame_ecology.records import directory
from frame_ecology.records.files import write_atomically
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import write_summary
from frame_ecology.sweeps.planning import Plan, plan_runs
from frame_ecology.sweeps.progress import Progress, print_message
from frame_ecology.sweeps.scheduler import Callback, Scheduler
from frame_ecology.sweeps.torch_settings import use_deterministic_settings
from frame_ecology.worlds.logs import dataframe_store

PathLike = str | os.PathLike[str]


def run_sweep(
    jobs: Sequence[Job],
    out: PathLike | None = None,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
) -> list[Record]:
    """Execute every job until it finishes or fails, and return a record for each job."""
    with plan_and_lock(jobs, out) as (output_directory, plans):
        execute_plans(plans, output_directory, quiet, callbacks)
    return [plan.record for plan in plans]


@contextlib.contextmanager
def plan_and_lock(
    jobs: Sequence[Job], out: PathLike | None = None
) -> Iterator[tuple[Path, list[Plan]]]:
    """Validate the jobs, lock their output directory, and yield it with a plan for each job."""
    if len(out_values := {job.settings.out for job in jobs}) > 1:
        fix = "specify one directory, in which each run gets a subdirectory"
        values = ", ".join(sorted(map(str, out_values)))
        raise Refused(f"the setting out differs between the runs ({values}); {fix}")
    settings = jobs[0].settings
    is_worker = bool(settings.launch)  # A worker receives only a subset of its launch's jobs.
    launch_id = settings.launch or directory.create_launch_id()
    output_directory = directory.resolve_output_directory(out or settings.out, launch_id)
    for job in jobs:
        dataframe_store.register_copies(job.settings.world, output_directory)
    jobs = [job.replace_settings(launch=launch_id) for job in jobs]
    with use_deterministic_settings():
        plans = plan_runs(jobs, output_directory)
    error = plans[0].error
    if error and not is_worker and all(plan.error for plan in plans):
        cause = f"no run on the world {plans[0].settings.world['_target_']} can be built"
        raise Refused(f"{cause} ({format_error(error)}); check your classes and their settings")
    with directory.lock_directory(output_directory, launch_id):
        _copy_dataframes(jobs, output_directory)
        yield output_directory, plans


def _copy_dataframes(jobs: Sequence[Job], output_directory: Path) -> None:
    """Store each DataFrame that a job reads, so that `load_world` can rebuild its world later."""
    for job in jobs:
        copy_paths = dataframe_store.get_copy_paths(job.settings.world, output_directory)
        for name, path in copy_paths.items():
            if not path.is_file():
                path.parent.mkdir(exist_ok=True)
                write_atomically(path, dataframe_store.resolve_path(name).read_bytes())


def execute_plans(
    plans: list[Plan],
    output_directory: Path,
    quiet: bool = False,
    callbacks: Sequence[Callback] = (),
    required: Sequence[str] = (),
    with_notes: bool = True,
) -> None:
    """Execute unfinished plans, and re-evaluate finished ones that lack a `required` result key."""
    for plan in plans:
        plan.required_results = required
    unfinished = register_runs(plans, output_directory)
    progress = Progress(unfinished, quiet)
    with progress.bar:
        scheduler = Scheduler(unfinished, progress, callbacks) if unfinished else None
        if not quiet:
            for notes in dict.fromkeys(tuple(plan.info["notes"]) for plan in plans):
                if notes and with_notes:
                    print_message("\n  ".join(notes))
            print_message(_format_start_message(len(set(plans)), scheduler, output_directory))
        for notice in dict.fromkeys(plan.notice for plan in unfinished if plan.notice):
            print_message(notice)
        if longer := {plan for plan in plans if plan.saved_cycle_count > plan.settings.cycles}:
            runs, cycle_count = pluralize(len(longer), "run"), plans[0].settings.cycles
            print_message(f"{runs} already exceeded cycles={cycle_count}; no record is truncated")
        if scheduler:
            # Use an absolute path, because user code may call os.chdir.
            output_directory = output_directory.absolute()
            try:
                scheduler.execute_runs()
            finally:
                write_summary(output_directory)


def register_runs(plans: list[Plan], output_directory: Path) -> list[Plan]:
    """Write each plan's run.json and the summary, and return the distinct unfinished plans."""
    distinct_plans = list(dict.fromkeys(plans))
    for plan in distinct_plans:
        if plan.is_registered:
            plan.record.verify_checksums()
    for plan in distinct_plans:
        plan.register_run()
    write_summary(output_directory)
    return [plan for plan in distinct_plans if not plan.is_done]


def _format_start_message(run_count: int, scheduler: Scheduler | None, output_path: Path) -> str:
    runs = pluralize(run_count, "run")
    if not scheduler:
        return f"{runs} in {output_path}: already done"
    queues = scheduler.pending_plans
    if done_count := run_count - sum(map(len, queues.values())):
        runs += f" ({done_count} already done)"
    backends = {
        f"{plan.backend} on {device}"
        for device, plans in queues.items()
        for plan in plans
        if plan.backend
    }
    resources = [*sorted(backends), pluralize(scheduler.thread_count, "thread")]
    return f"{runs} into {output_path}, with {', '.join(resources)}"
