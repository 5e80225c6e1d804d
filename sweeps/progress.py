"""Show a progress bar on a terminal, and periodic log lines on any other stderr."""

import contextlib
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

from frame_ecology.records.record import TRACEBACK_FILE
from frame_ecology.records.sweep import Sweep
from frame_ecology.sweeps.planning import Plan

LOG_INTERVAL_SECONDS = 10  # the minimum interval between log lines
LINE_FORMAT = "{percentage:3.0f}% {n}/{total} cycles, {elapsed} elapsed, {remaining} remaining"
# The cycle count assumed for `selection=top`, which usually ends a run long before `cycles`.
TYPICAL_SEARCH_CYCLES = 20


class Progress:
    def __init__(self, plans: list[Plan], quiet: bool = False) -> None:
        self.remaining_cycles = {plan: _estimate_remaining_cycles(plan) for plan in plans}
        self.sweep = Sweep(plan.record for plan in plans)
        self.completed_count, self.quiet = 0, quiet
        self.start_time = self.last_line_time = time.monotonic()
        total = sum(self.remaining_cycles.values())
        self.bar: Any = tqdm(
            total=total, unit="cycle", leave=False, smoothing=0.02, disable=quiet or None
        )
        self.lock = threading.Lock()

    def count_cycle(self, plans: Iterable[Plan]) -> None:
        """Count one completed cycle for each of `plans`."""
        with self.lock:
            if not self.completed_count:  # Exclude kernel compilation from the time estimate.
                self.start_time = self.last_line_time = time.monotonic()
                self.bar.unpause()
            for plan in plans:
                if self.remaining_cycles[plan]:
                    self.remaining_cycles[plan] -= 1
                else:
                    self.bar.total += 1
                self.completed_count += 1
                self.bar.update()
            now = time.monotonic()
            if (
                self.bar.disable
                and not self.quiet
                and now - self.last_line_time > LOG_INTERVAL_SECONDS
            ):
                self.last_line_time = now
                meter = self.completed_count, self.bar.total, now - self.start_time
                print_message(tqdm.format_meter(*meter, bar_format=LINE_FORMAT))

    def remove_run(self, plan: Plan) -> None:
        """Subtract the remaining cycles of a finished or failed run from the total."""
        with self.lock:
            self.bar.total -= self.remaining_cycles.pop(plan, 0)

    def report_failure(self, plan: Plan) -> None:
        self.remove_run(plan)
        record = plan.record
        failure = f"{self.sweep.format_run_label(record)}: {record.info['error']}"
        print_message(f"failed: {failure} (see {record.path / TRACEBACK_FILE})")


def print_message(message: str) -> None:
    """Print to stderr, above any progress bar."""
    with contextlib.suppress(OSError):  # A closed pipe or terminal must not stop the sweep.
        tqdm.write(message, file=sys.stderr)


def _estimate_remaining_cycles(plan: Plan) -> int:
    cycle_count = plan.settings.cycles
    if plan.settings.selection["name"] == "top":
        cycle_count = min(cycle_count, TYPICAL_SEARCH_CYCLES)
    return max(0, cycle_count - plan.saved_cycle_count)
