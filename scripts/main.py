"""The entry point of the `frame-ecology` command."""

__lazy_modules__ = ["frame_ecology.scripts.integrations.hydra_tools", "importlib.metadata"]

import argparse
import contextlib
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from frame_ecology.errors import Refused
from frame_ecology.scripts.integrations.hydra_tools import print_completions

COMMANDS = {
    "run": "start one run, or a sweep with -m",
    "plot": "redraw figures from records",
    "status": "list runs as done, running, failed or unfinished",
    "export": "upload finished runs to wandb",
    "reproduce": "rerun the chapter's experiments, and check every claim",
    "watch": "render a GIF of a rover run's winner",
    "discover": "estimate the latent dimension of a world, a Gymnasium environment or a log",
    "audit": "measure how well a planner performs with a run's winner",
    "gate": "test whether settings give consistent, correct results across seeds",
    "compare": "test whether one setting's winners outperform another's",
    "evolve": "search for better settings, and promote only significant improvements",
    "rollback": "restore the champion from before the last promotion",
    "bench": "run the speed benchmarks",
}
EXAMPLES = """examples:
  frame-ecology run -m ecology.bar_factor=1,1.5,2 'seed=range(1,9)'
  eval "$(frame-ecology -sc install=bash)"    # tab completion"""


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None) -> None:
        super().__init__(
            prog, description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized") and "KEY=VALUE" in self.format_help():
            message += " (a setting is written KEY=VALUE, with no dashes)"
        raise Refused(f"{message}; see `{self.prog} --help`")


class SignalInterrupt(KeyboardInterrupt):
    """Raised on SIGINT, SIGTERM and SIGHUP, so that all three run the same clean-up."""

    signal_number = signal.SIGINT.value


def _raise_interrupt(signal_number: int, _frame: object) -> NoReturn:
    interrupt = SignalInterrupt()
    interrupt.signal_number = signal_number
    raise interrupt


def main(argv: Sequence[str] | None = None) -> NoReturn:
    signal.signal(signal.SIGINT, _raise_interrupt)
    signal.signal(signal.SIGTERM, _raise_interrupt)
    # Windows has no SIGHUP, and under nohup the signal must stay ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _raise_interrupt)
    # Raise the garbage collector's threshold: by default, collections during imports and at exit
    # take most of a second.
    gc.set_threshold(50_000)
    status = run_command(sys.argv[1:] if argv is None else argv)
    # `gc.freeze` speeds up exit, but Triton's bindings report frozen objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
    for stream in sys.stdout, sys.stderr:
        try:
            stream.flush()
        except OSError:
            # The pipe is closed. Redirect the stream to os.devnull, or Python's flush at exit fails
            # too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    sys.exit(status)


def run_command(argv: Sequence[str]) -> int:
    """Run a command. Return 0, 1 on failure, 2 on invalid input, or 128 plus a signal's number."""
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # `_target_` may name a module in the working directory.
    try:
        return _dispatch_command(argv)
    except Refused as error:
        message, status = str(error), 2
    except BrokenPipeError:
        return 141  # The shell's exit status for a broken pipe: 128 + SIGPIPE (13).
    except OSError as error:
        message, status = f"{error}; fix that, and {_get_recovery_hint(error)}", 1
    except KeyboardInterrupt as error:
        message = f"interrupted; {_get_recovery_hint(error)}"
        status = 128 + getattr(error, "signal_number", signal.SIGINT)
    with contextlib.suppress(OSError):  # stderr may be closed after SIGHUP.
        print(f"frame-ecology: {message}", file=sys.stderr)
    return status


def _get_recovery_hint(error: BaseException) -> str:
    """Return the last note that a command added to `error`, or a generic hint."""
    notes = getattr(error, "__notes__", [])
    return notes[-1] if notes else "repeat the command with the same out to resume"


def _dispatch_command(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        listing = "\n".join(f"  {name:<10} {summary}" for name, summary in COMMANDS.items())
        print(f"usage: frame-ecology COMMAND [--help]\n\n{listing}\n\n{EXAMPLES}")
        return 0
    if argv[0] == "--version":
        print(version("frame-ecology"))
        return 0
    if {"-sc", "--shell-completion"} & set(argv[:2]):
        print_completions([argument for argument in argv if "=" in argument], list(COMMANDS))
        return 0
    if argv[0] not in COMMANDS:
        raise Refused(f"{argv[0]!r} is not a command; begin with one of {', '.join(COMMANDS)}")
    module = importlib.import_module(f"frame_ecology.scripts.{argv[0]}")
    parser = Parser(f"frame-ecology {argv[0]}", module.__doc__)
    module.add_arguments(parser)
    return module.main(parser.parse_intermixed_args(argv[1:])) or 0
