"""Search for better settings, and promote one only when it beats the champion on unused seeds.

examples:
  frame-ecology evolve world=rover frames.rate=0.001 cycles=200 out=outputs/evolve
  frame-ecology evolve world=rover 'frames.rate=interval(0.003,0.1)' frames.hidden=12,24,48

Keys with one value define the first champion, and keys with a range or a list are searched.
Repeat the command with the same out to resume it, or with more --rounds to extend it.
"""

__lazy_modules__ = [
    "frame_ecology.configs.composing",
    "frame_ecology.configs.overrides",
    "frame_ecology.records.directory",
    "frame_ecology.records.sweep",
    "frame_ecology.scripts.integrations.wandb_upload",
    "frame_ecology.scripts.ledgers",
    "frame_ecology.sweeps.health_check",
]

import argparse
from importlib.util import find_spec
from pathlib import Path

from frame_ecology.configs.composing import compose
from frame_ecology.configs.overrides import parse_hydra_override
from frame_ecology.errors import Refused
from frame_ecology.records.directory import create_launch_id, resolve_output_directory
from frame_ecology.records.sweep import load
from frame_ecology.scripts.integrations.wandb_upload import upload_if_enabled
from frame_ecology.scripts.ledgers import report_ledger, update_ledger
from frame_ecology.scripts.options import add_health_check_argument, check_limits
from frame_ecology.sweeps.health_check import check_health

LIMITS = {
    "rounds": (1, 1000),
    "trials": (1, 1000),
    "selection_seeds": (1, 100),
    "exam_seeds": (5, 1000),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="KEY=VALUE")
    add("--rounds", type=int, default=3, help="total rounds, including earlier ones (default: 3)")
    add("--trials", type=int, default=6, help="candidate settings per round (default: 6)")
    add("--selection-seeds", type=int, default=2, help="seeds per candidate (default: 2)")
    add("--exam-seeds", type=int, default=10, help="unused seeds per exam (default: 10)")
    add("--promote", type=int, metavar="ROUND", help="promote this round's challenger, and exit")
    add_health_check_argument(parser)


def main(options: argparse.Namespace) -> None:
    if options.promote is not None:
        out = compose(
            [text for text in options.overrides if parse_hydra_override(text).key_or_group == "out"]
        ).out
        if not out:
            raise Refused("--promote needs the output directory of the search; add out=DIR")
        update_ledger(Path(out), lambda ledger: ledger.promote_round(options.promote))
        return
    check_limits(options, LIMITS)
    if not find_spec("optuna"):
        raise Refused("evolve needs Optuna; install it with: pip install 'frame-ecology[evolve]'")
    # Imported locally, because these modules import the optional dependency Optuna, and Python 3.12
    # ignores `__lazy_modules__`.
    from frame_ecology.analysis.promotion.space import parse_search_overrides

    start, space = parse_search_overrides(options.overrides)
    settings = compose(start)

    from frame_ecology.analysis.promotion.evolution import SearchBudget, open_evolution

    if not options.skip_pulse:
        check_health(settings.device, settings.backend)
    directory = resolve_output_directory(settings.out, create_launch_id())
    budget = SearchBudget(options.trials, options.selection_seeds, options.exam_seeds)
    with open_evolution(start, space, directory, budget) as evolution:
        for entry in evolution.run_rounds(options.rounds):
            print(f"round {entry.round}: {entry.verdict}", flush=True)
        report_ledger(evolution.ledger, directory)
    upload_if_enabled(load(directory), directory, settings.wandb)
