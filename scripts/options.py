"""Command-line options that several commands share."""

__lazy_modules__ = ["frame_ecology.configs.overrides", "frame_ecology.records.sweep"]

import argparse
from collections.abc import Sequence
from pathlib import Path

from frame_ecology.configs.overrides import parse_hydra_override
from frame_ecology.errors import Refused
from frame_ecology.records.sweep import Sweep


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the RUN and --trust arguments of a command that loads a run's winner."""
    help_text = "a run's directory, or that of a sweep with one run"
    parser.add_argument("run", metavar="RUN", type=Path, help=help_text)
    help_text = "allow this class to be imported, as in my_file.Mine; repeatable"
    parser.add_argument("--trust", action="append", default=[], metavar="TARGET", help=help_text)


def add_health_check_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-pulse", action="store_true", help="skip the initial health check")


def check_limits(options: argparse.Namespace, limits: dict[str, tuple[int, int]]) -> None:
    """Refuse an option that is outside its inclusive `(minimum, maximum)` in `limits`."""
    for name, (minimum, maximum) in limits.items():
        value, flag = getattr(options, name), "--" + name.replace("_", "-")
        if not minimum <= value <= maximum:
            raise Refused(f"{flag} is {value}, but must be from {minimum} to {maximum:,}")


def filter_runs(sweep: Sweep, filters: Sequence[str]) -> Sweep:
    """Return the runs that match every filter, such as `judge.window=2,5`."""
    for text in filters:
        override = parse_hydra_override(text)
        if not override.is_sweep_override():
            values = [override.value()]
        elif override.is_discrete_sweep() and "glob(" not in text:
            values = list(override.sweep_iterator())
        else:
            fix = "list the values, as in seed=1,2 or 'seed=range(1,9)'"
            raise Refused(f"{text} is not a valid filter; {fix}")
        sweep = sweep.where({override.key_or_group: values})
    return sweep
