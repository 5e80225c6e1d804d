"""Require every seed before a verdict, since omitting failed runs would bias it."""

from collections.abc import Sequence

from frame_ecology.errors import Refused
from frame_ecology.records.record import TRACEBACK_FILE, Record


def require_finished(records: Sequence[Record], cycles: int | None = None) -> Sequence[Record]:
    """Return `records`, or refuse if any is not done or has run for more than `cycles` cycles."""
    for record in records:
        status, seed = record.info["status"], record.settings["seed"]
        if status == "failed":
            cause = f"{record.info.get('error')} (see {record.path / TRACEBACK_FILE})"
            raise Refused(f"seed {seed} failed, so there is no verdict: {cause}")
        if status != "done":
            cause = f"a verdict needs every seed, but {record.path} is {status}"
            raise Refused(f"{cause}; rerun the original command to finish the run")
        if cycles and record.result["cycles"] > cycles:
            cause = (
                f"{record.path} has run {record.result['cycles']} cycles, more than "
                f"cycles={cycles}, so its winner may differ from the winner at cycle {cycles}"
            )
            raise Refused(f"{cause}; set out to a new directory")
    return records
