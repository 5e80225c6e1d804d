"""List a sweep's runs as done, running, failed or unfinished, with their latest metrics.

The metrics of a running run are those of its last checkpoint.

example:
  frame-ecology status outputs/e3
"""

__lazy_modules__ = [
    "frame_ecology.records.directory",
    "frame_ecology.records.labels",
    "frame_ecology.records.record",
    "frame_ecology.records.sweep",
    "tabulate",
]

import argparse
from collections import Counter
from pathlib import Path

from tabulate import tabulate

from frame_ecology.records.directory import list_active_launches
from frame_ecology.records.labels import format_number
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep, load

MAX_ROWS = 50
STATUSES = ("done", "running", "failed", "unfinished")
ROW_ORDER = ("failed", "running", "unfinished", "done")
METRIC_HEADERS = {
    "population": "population",
    "mature": "mature",
    "best_dim": "best size",
    "best_score": "best score",
    "winner_dim": "winner size",
    "validation_error": "validation",
    "exam_error": "exam",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", type=Path)


def main(options: argparse.Namespace) -> None:
    sweep = load(options.directory)
    active_launches = list_active_launches(sweep[0].path.parent.parent)
    statuses = {record: _get_status(record, active_launches) for record in sweep}
    records = sorted(sweep, key=lambda record: ROW_ORDER.index(statuses[record]))[:MAX_ROWS]
    rows = [_build_row(record, statuses[record], sweep) for record in records]
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    cells = [[row[header] for header in headers] for row in rows]
    print(tabulate(cells, headers, disable_numparse=True))
    if len(sweep) > MAX_ROWS:
        print(f"... and {len(sweep) - MAX_ROWS} more")
    counts = Counter(statuses.values())
    print(", ".join(f"{counts[status]} {status}" for status in STATUSES))


def _get_status(record: Record, active_launches: set[str]) -> str:
    status = record.info["status"]
    is_running = status == "unfinished" and record.info["launch"] in active_launches
    return "running" if is_running else status


def _build_row(record: Record, status: str, sweep: Sweep) -> dict[str, str]:
    result = dict(record.result)
    if status != "done" and record.settings["validate_every"] and result.get("cycles"):
        errors = record.cycles["validation_error"].dropna()
        result["validation_error"] = errors.iloc[-1] if len(errors) else None
    return {
        "status": status,
        "run": record.path.name,
        **{key: str(sweep.values[record].get(key)) for key in ("seed", *sweep.keys)},
        "cycles saved": f"{result.get('cycles', 0)}/{record.settings['cycles']}",
        **{header: _format_metric(result.get(name)) for name, header in METRIC_HEADERS.items()},
        "error": record.info.get("error", ""),
    }


def _format_metric(value: float | None) -> str:
    if value is None:
        return ""
    return format_number(value) if isinstance(value, float) else str(value)
