"""Defer termination signals until the runs are checkpointed."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

SIGNAL_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")  # Slurm sends SIGUSR2 before pre-emption.
# A repeated SIGTERM kills the process after this delay, which is needed because the `timeout`
# command sends two SIGTERMs at once.
GRACE_SECONDS = 2


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects received signals, and re-raise them when the block exits."""
    received: list[int] = []
    kill_timer = threading.Timer(GRACE_SECONDS, os.kill, [os.getpid(), signal.SIGTERM])
    kill_timer.daemon = True

    def handle_signal(number: int, _frame: Any) -> None:
        if number == signal.SIGINT:  # A second Ctrl-C terminates the process immediately.
            signal.signal(number, signal.SIG_DFL)
        elif number == signal.SIGTERM and number in received:
            # A second SIGTERM kills the process after `GRACE_SECONDS`, in case a run hangs.
            signal.signal(number, signal.SIG_DFL)
            kill_timer.start()
        received.append(number)

    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, handle_signal)
        for number in signal.Signals
        if is_main_thread and number.name in SIGNAL_NAMES
        if signal.getsignal(number) != signal.SIG_IGN  # SIGHUP stays ignored under nohup.
    }
    try:
        yield received
    finally:
        kill_timer.cancel()
        for number, handler in previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
    for signal_number in dict.fromkeys(received):
        signal.raise_signal(signal_number)
