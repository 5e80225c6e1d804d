"""Start one run, or a sweep with -m. Repeat the command with the same out to resume.

examples:
  frame-ecology run world=rover cycles=200 out=outputs/rover
  frame-ecology run +experiment=e3
  frame-ecology run -m ecology.bar_factor=1,1.5,2 judge.window=2,5 'seed=range(1,9)'

choices, with the default first:
  world       knobs20, knobs3, rover, turning, folded, log, gym, custom
  rules       chapter, v3, v4, discover, rollout
  curriculum  online, replay, rollouts
  selection   crowded, top, tournament, age_layers
  spawner     fresh, inheriting, resizing
  policy      random, novelty, competence, disagreement
  device      auto, cpu, cuda, cuda:N
  backend     auto, torch, numba, triton

some other keys (--cfg job shows them all):
  seed  cycles  threads  out  validate_every  metrics
  judge.window  judge.rent  ecology.bar_factor  ecology.cap  ecology.proposal
  frames.hidden  frames.rate  frames.activation  frames.depth  frames.optimizer
  world.knobs  world.sensors  world.shift_at  world.distractors  world.jitter
  wandb.mode=offline|online  hydra/launcher=slurm (with -m)
  a custom class, as in selection._target_=my_file.Mine
"""

__lazy_modules__ = [
    "frame_ecology.configs.launch",
    "frame_ecology.configs.overrides",
    "frame_ecology.scripts.integrations.hydra_multirun",
    "frame_ecology.scripts.integrations.hydra_tools",
    "frame_ecology.scripts.integrations.slurm",
    "frame_ecology.scripts.integrations.slurm_queue",
    "frame_ecology.scripts.integrations.wandb_live",
    "frame_ecology.scripts.summary",
    "frame_ecology.sweeps.sweep",
]

import argparse
import os
import shlex

from frame_ecology.configs.launch import Command, parse_command
from frame_ecology.configs.overrides import format_string_override
from frame_ecology.errors import Refused
from frame_ecology.scripts.integrations.hydra_multirun import run_multirun
from frame_ecology.scripts.integrations.hydra_tools import show_config, show_info
from frame_ecology.scripts.integrations.slurm import move_to_cpu, submit_sweep
from frame_ecology.scripts.integrations.slurm_queue import refuse_if_queued
from frame_ecology.scripts.integrations.wandb_live import execute_with_tracking
from frame_ecology.scripts.summary import report_sweep
from frame_ecology.sweeps.sweep import plan_and_lock

INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument(
        "-m", "--multirun", action="store_true", help="run every combination of the values"
    )
    parser.add_argument(
        "--config-dir", "-cd", metavar="DIR", help="a directory of additional Hydra config groups"
    )
    parser.add_argument(
        "--cfg", "-c", choices=["job", "hydra", "all"], help="print the settings without running"
    )
    parser.add_argument(
        "--resolve", action="store_true", help="with --cfg: resolve interpolations and auto values"
    )
    parser.add_argument(
        "--info",
        "-i",
        nargs="?",
        const="all",
        choices=INFO_TOPICS,
        help="print how Hydra composes the settings",
    )


def main(options: argparse.Namespace) -> int:
    overrides = list(options.overrides)
    if options.config_dir:
        overrides.append(_build_search_path_override(options.config_dir))
    if options.resolve and not options.cfg:
        raise Refused("--resolve applies only to --cfg; add --cfg job")
    if options.cfg:
        show_config(overrides, options.cfg, options.resolve)
        return 0
    if options.info:
        show_info(overrides, options.info)
        return 0
    command = parse_command(overrides, options.multirun)
    # Set the environment variables before importing torch, which reads some of them on import.
    os.environ.update(command.environment or {})
    return _execute_command(command)


def _execute_command(command: Command) -> int:
    local_jobs = move_to_cpu(command.jobs) if command.is_remote else command.jobs
    with plan_and_lock(local_jobs) as (output_directory, plans):
        refuse_if_queued(output_directory)
        settings = plans[0].settings
        try:
            if command.plugins:
                run_multirun(command, output_directory, settings.launch)
            elif command.slurm:
                submit_sweep(command.jobs, plans, output_directory, command.slurm)
            else:
                execute_with_tracking(plans, output_directory)
            if command.slurm and command.slurm.detach:
                return 0
            records = None if command.is_adaptive else [plan.record for plan in plans]
            return report_sweep(output_directory, settings, records)
        except (KeyboardInterrupt, OSError) as error:
            if not hasattr(error, "__notes__"):
                out_override = shlex.quote(f"out={output_directory}")
                error.add_note(f"repeat the command with {out_override} to resume")
            raise


def _build_search_path_override(directory: str) -> str:
    if not os.path.isdir(directory):
        fix = "specify the directory that contains your config groups"
        raise Refused(f"--config-dir {directory} is not a directory; {fix}")
    url = format_string_override("", f"file://{os.path.abspath(directory)}").removeprefix("=")
    return f"hydra.searchpath=[{url}]"
