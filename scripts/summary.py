"""The output at the end of a sweep: a table of results, the figures and the wandb export."""

import sys
from collections.abc import Iterable
from pathlib import Path

from tabulate import tabulate

from frame_ecology.configs.settings import Settings
from frame_ecology.errors import Refused
from frame_ecology.plots.figures import update_figures
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep, load
from frame_ecology.records.tables import format_results
from frame_ecology.scripts.integrations.wandb_upload import upload_sweep

MAX_TABLE_ROWS, MAX_LISTED_RUNS = 40, 3
RESULT_HEADERS = {
    "best_dim": "best size",
    "anchored": "anchored",
    "population": "population",
    "winner_dim": "winner size",
    "exam_error": "exam error",
    "persistence_error": "persistence",
}


def report_sweep(
    output_directory: Path, settings: Settings, requested_records: Iterable[Record] | None = None
) -> int:
    """Print the summary, and return the exit status: 0 if every requested run is done, else 1.

    `requested_records` defaults to the runs of this launch.
    """
    all_runs = load(output_directory)
    requested_records = requested_records or [
        record for record in all_runs if record.info["launch"] == settings.launch
    ]
    names = {record.path.name for record in requested_records}
    requested_runs = Sweep([record for record in all_runs if record.path.name in names] or all_runs)
    print(format_summary_table(requested_runs), flush=True)
    earlier_count = len(all_runs) - len(requested_runs)
    earlier_note = f" (with {earlier_count} more from earlier commands)" if earlier_count else ""
    print(f"records: {output_directory / 'summary.csv'}{earlier_note}")
    try:
        if update_figures(all_runs, output_directory / "figures"):
            print(f"figures: {output_directory / 'figures'}{earlier_note}")
    except Refused as error:  # A failure to draw the figures does not change the exit status.
        print(f"figures: none, since {error}")
    if settings.wandb.mode != "disabled":
        try:
            print(upload_sweep(all_runs, output_directory, settings.wandb, names))
        except Refused as error:
            print(f"frame-ecology: {error}", file=sys.stderr)
    for status in "unfinished", "failed":
        _report_runs_with_status(status, requested_runs, all_runs)
    return 0 if all(record.info["status"] == "done" for record in requested_runs) else 1


def format_summary_table(sweep: Sweep) -> str:
    rows = []
    for setting, records in sweep.group_by_setting().items():
        done_count = sum(record.info["status"] == "done" for record in records)
        results = format_results(records, list(RESULT_HEADERS), "-")
        rows.append([*map(str, setting), f"{done_count}/{len(records)}", *results])
    headers = [*sweep.keys, "done", *RESULT_HEADERS.values()]
    lines = [tabulate(rows[:MAX_TABLE_ROWS], headers, disable_numparse=True)]
    if len(rows) > MAX_TABLE_ROWS:
        lines.append(f"... and {len(rows) - MAX_TABLE_ROWS} more settings")
    if len(sweep) > len(rows):
        lines.append("median (min-max) across seeds")
    return "\n".join(lines)


def _report_runs_with_status(status: str, requested_runs: Sweep, all_runs: Sweep) -> None:
    matching = [record for record in requested_runs if record.info["status"] == status]
    labels = [
        f"{all_runs.format_run_label(record)} ({record.path.name})"
        for record in matching[:MAX_LISTED_RUNS]
    ]
    if len(matching) > MAX_LISTED_RUNS:
        labels.append("...")
    if matching:
        message = f"{len(matching)} of {len(requested_runs)} runs {status}"
        print(f"frame-ecology: {message}: {'; '.join(labels)}", file=sys.stderr)
