"""Write a GIF of a rover run's winner: the arena, and true and predicted range readings.

The run's policy chooses the actions, in the world as it was when the run ended.

example:
  frame-ecology run world=rover cycles=200 out=outputs/rover
  frame-ecology watch outputs/rover
"""

__lazy_modules__ = [
    "frame_ecology.analysis.recorded_run",
    "frame_ecology.analysis.rover_rollout",
    "frame_ecology.plots.arena",
    "frame_ecology.plots.saving",
]

import argparse
from pathlib import Path

from frame_ecology.analysis.recorded_run import load_single_run
from frame_ecology.analysis.rover_rollout import simulate_rover
from frame_ecology.errors import Refused
from frame_ecology.plots.arena import render_gif
from frame_ecology.plots.saving import check_replaceable
from frame_ecology.records.files import write_atomically
from frame_ecology.scripts.options import add_run_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--out", type=Path, metavar="FILE.gif", help="default: figures/watch.gif in RUN"
    )


def main(options: argparse.Namespace) -> None:
    path = options.out or options.run / "figures" / "watch.gif"
    if path.suffix != ".gif":
        raise Refused(f"--out {path} must end with .gif")

    if options.out:
        check_replaceable([path])
    record = load_single_run(options.run)
    rollout = simulate_rover(record, options.trust)
    cycle_count, latent_dim = record.result["cycles"], record.result["winner_dim"]
    gif = render_gif(rollout, f"The winner after {cycle_count} cycles, of size {latent_dim}")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, gif)
    print(path)
