"""Upload curves to wandb during a sweep. Runs buffer their rows, and a thread uploads them."""

import functools
import sys
import threading
import time
from collections import deque
from pathlib import Path

from frame_ecology.configs.settings import WandbSettings
from frame_ecology.errors import format_error
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import load
from frame_ecology.scripts.integrations.wandb_upload import CycleRow, Uploader
from frame_ecology.sweeps.planning import Plan
from frame_ecology.sweeps.sweep import execute_plans

MIN_INTERVAL_SECONDS, MAX_INTERVAL_SECONDS = 2.0, 300.0
INTERVAL_FRACTION = 0.1  # The upload interval, as a fraction of the sweep's elapsed time.
RETRY_INTERVAL_SECONDS = 60.0
SILENT_JOIN_SECONDS = 5.0


def execute_with_tracking(plans: list[Plan], output_directory: Path) -> None:
    """Execute `plans`, uploading live if wandb is online. Offline wandb runs cannot be resumed."""
    settings = plans[0].settings.wandb
    if settings.mode != "online":
        execute_plans(plans, output_directory)
        return
    tracker = LiveTracker(output_directory.absolute(), settings)
    thread = threading.Thread(target=tracker.upload_until_stopped, name="wandb", daemon=True)
    thread.start()
    try:
        execute_plans(plans, output_directory, callbacks=[tracker.buffer_row])
    finally:
        tracker.stop_event.set()
    # The upload thread is joined outside `finally`, so that Ctrl-C does not wait for wandb.
    thread.join(SILENT_JOIN_SECONDS)
    if thread.is_alive():
        print("wandb: the runs have ended; waiting for the server", file=sys.stderr)
        thread.join()


class LiveTracker:
    def __init__(self, output_directory: Path, settings: WandbSettings) -> None:
        self.output_directory, self.settings = output_directory, settings
        self.stop_event = threading.Event()
        self.lock = threading.Lock()
        # The runs that remain to be uploaded; the dict serves as an ordered set.
        self.pending_records: dict[Record, None] = {}
        self.buffered_rows: dict[Record, deque[CycleRow]] = {}

    @functools.cached_property
    def uploader(self) -> Uploader:
        """Created on first use, because the runs must be registered in the directory first."""
        return Uploader(load(self.output_directory), self.output_directory, self.settings)

    def buffer_row(self, record: Record, row: CycleRow) -> None:
        """Buffer `row` until it is checkpointed, so that memory stays bounded during an outage."""
        with self.lock:
            if record not in self.buffered_rows:
                self.buffered_rows = {
                    run: rows for run, rows in self.buffered_rows.items() if _is_unfinished(run)
                }
                self.buffered_rows[record] = deque()
                self.pending_records[record] = None
            rows = self.buffered_rows[record]
            while rows and rows[0]["cycle"] <= record.result.get("cycles", 0):
                rows.popleft()
            rows.append(dict(row))

    def upload_until_stopped(self) -> None:
        start_time, interval, has_warned = time.monotonic(), MIN_INTERVAL_SECONDS, False
        while not self.stop_event.wait(interval):
            interval = INTERVAL_FRACTION * (time.monotonic() - start_time)
            interval = min(MAX_INTERVAL_SECONDS, max(MIN_INTERVAL_SECONDS, interval))
            try:
                self._upload_pending_records()
            except Exception as error:
                interval = max(interval, RETRY_INTERVAL_SECONDS)
                if not has_warned:
                    cause = f"wandb failed ({format_error(error)})"
                    print(f"frame-ecology: {cause}; the runs continue", file=sys.stderr)
                has_warned = True

    def _upload_pending_records(self) -> None:
        with self.lock:
            records = list(self.pending_records)
        for record in records:
            if self.stop_event.is_set():
                return
            with self.lock:
                rows = list(self.buffered_rows.get(record, ()))
                was_unfinished = _is_unfinished(record)
            self.uploader.upload_run(record, rows)
            if not was_unfinished:
                with self.lock:
                    del self.pending_records[record]


def _is_unfinished(record: Record) -> bool:
    return record.info["status"] == "unfinished"
