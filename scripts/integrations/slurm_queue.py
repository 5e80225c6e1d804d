"""Track a submitted Slurm job array with `squeue`.

submitit polls `sacct` instead, which not every cluster provides.
"""

import os
import shlex
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from frame_ecology.errors import Refused
from frame_ecology.records.files import read_json, translate_read_errors
from frame_ecology.records.record import Record

# Relative to the output directory. The file exists until the Slurm job is known to have ended.
JOB_FILE = Path("slurm", "job.json")
MIN_POLL_SECONDS, MAX_POLL_SECONDS = 1.0, 30.0
SQUEUE_TIMEOUT_SECONDS = 60.0
MAX_CONSECUTIVE_FAILURES = 10


class JobArray(NamedTuple):
    id: str
    name: str
    clusters: str | None  # The value of sbatch's --clusters option.

    @property
    def cancel_command(self) -> str:
        # Job ids are unique only within a cluster, and `clusters` may list several.
        filters = [f"--clusters={self.clusters}", f"--name={self.name}"] if self.clusters else []
        return shlex.join(["scancel", *filters, self.id])

    def is_queued(self) -> bool:
        """Return whether any task is pending or running. Raise `OSError` if squeue fails."""
        command = ["squeue", "--noheader", "--all", f"--name={self.name}", "--format=%F"]
        if self.clusters:
            command.append(f"--clusters={self.clusters}")
        # Remove SQUEUE_* variables, such as SQUEUE_STATES, which would filter squeue's output.
        environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")
        }
        try:
            process = subprocess.run(
                command,
                capture_output=True,
                text=True,
                env=environment,
                timeout=SQUEUE_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"squeue timed out after {SQUEUE_TIMEOUT_SECONDS:g} s") from None
        if process.returncode:
            stderr = " ".join(process.stderr.split())
            raise OSError(f"squeue exited with status {process.returncode} ({stderr})")
        # Match whole lines, because with --clusters squeue also prints "CLUSTER: name" lines.
        return self.id in process.stdout.splitlines()


def refuse_if_queued(output_directory: Path) -> None:
    """Refuse a directory that a job array will write to, since pending shards hold no lock."""
    path = output_directory / JOB_FILE
    if not path.exists() or not shutil.which("squeue"):
        return
    with translate_read_errors(path):
        array = JobArray(**read_json(path))
    try:
        is_queued = array.is_queued()
    except OSError as error:
        cause = f"out={output_directory} may be in use by Slurm job {array.id}: {error}"
        raise Refused(f"{cause}; retry, or delete {path} if the job has ended") from None
    if is_queued:
        cause = f"out={output_directory} is in use by Slurm job {array.id}"
        raise Refused(f"{cause}; wait for the job to finish, or run `{array.cancel_command}`")
    path.unlink()


def wait_for_array(array: JobArray, output_directory: Path, run_paths: list[Path]) -> None:
    """Print the runs' progress until `array` leaves the queue."""
    interval, failure_count, previous_line = MIN_POLL_SECONDS, 0, ""
    status_command = shlex.join(["frame-ecology", "status", str(output_directory)])
    advice = f"check Slurm job {array.id} with `{status_command}`"
    try:
        while True:
            try:
                if not array.is_queued():
                    break
                failure_count = 0
            except OSError:
                failure_count += 1
                if failure_count == MAX_CONSECUTIVE_FAILURES:
                    raise
            interval = min(MAX_POLL_SECONDS, 1.1 * interval)
            time.sleep(interval)
            line = _format_progress(run_paths)
            if line != previous_line:
                print(line, file=sys.stderr)
                previous_line = line
    except (KeyboardInterrupt, OSError) as error:
        error.add_note(f"{advice}; it continues until you run `{array.cancel_command}`")
        raise
    (output_directory / JOB_FILE).unlink(missing_ok=True)


def _format_progress(run_paths: list[Path]) -> str:
    counts = Counter(Record(path).info["status"] for path in run_paths)
    return ", ".join(f"{counts[status]} {status}" for status in ("done", "failed", "unfinished"))
