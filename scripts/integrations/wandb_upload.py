"""Upload records to wandb: one wandb run for each seed, grouped by setting.

Only one wandb run is open at a time, so the number of open files is independent of sweep size.
"""

__lazy_modules__ = ["wandb"]

import contextlib
import json
import math
import os
import secrets
import sys
import tempfile
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import Any

import wandb

from frame_ecology.configs.settings import WandbSettings
from frame_ecology.errors import Refused, format_error
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep
from frame_ecology.scripts.integrations import wandb_payload
from frame_ecology.scripts.integrations.wandb_state import (
    Destination,
    UploadState,
    load_state,
    save_state,
)

CycleRow = dict[str, Any]  # A row of `cycles.csv`, keyed by column name.
DEFAULT_PROJECT = "frame-ecology"
ENVIRONMENT_VARIABLES = {
    "project": "WANDB_PROJECT",
    "entity": "WANDB_ENTITY",
    "name": "WANDB_NAME",
    "group": "WANDB_RUN_GROUP",
    "tags": "WANDB_TAGS",
}
# `wandb agent` sets these environment variables, which would give every seed the same run id.
AGENT_VARIABLES = ("WANDB_RUN_ID", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH")
TIMEOUT_SECONDS = 30  # Applies separately to wandb's `init` and `finish` calls.
MAX_NAME_LENGTH = 128
CLIENT_SETTINGS = {
    # Disable the upload of console output, code, command line, packages and machine details.
    "console": "off",
    "silent": True,
    "disable_git": True,
    "disable_code": True,
    "host": "",
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    # `allow_media_symlink=True` with `symlink=False` stores each figure as a hard link, which stays
    # valid if the directory moves.
    "allow_media_symlink": True,
    "symlink": False,
}
# Prefixes of the messages that wandb-core logs when it fails to upload, respectively, the history
# or summary, a config update, and a file.
UPLOAD_ERROR_PREFIXES = ("filestream: fatal error", "runupserter: ", "runfiles: CreateRunFiles")


def upload_sweep(
    sweep: Sweep,
    output_directory: Path,
    settings: WandbSettings,
    run_names: Container[str] | None = None,
) -> str:
    """Upload the finished runs that have not been uploaded, and return a line with the counts.

    `run_names` restricts the upload to the runs with those directory names.
    """
    uploader = Uploader(sweep, output_directory, settings)
    finished = [record for record in sweep if record.info["status"] == "done"]
    finished = [record for record in finished if run_names is None or record.path.name in run_names]
    states = {record: load_state(record, uploader.destination) for record in finished}
    pending = [record for record in finished if states[record].cycles is None]
    sent_count, skipped_count = len(pending), len(finished) - len(pending)

    figures = wandb_payload.list_figures(sweep, output_directory)
    if figures:
        # Live uploads end before the figures exist, so add them to the first run of each setting.
        first_records = {record.info["setting"]: record for record in reversed(finished)}
        for record in first_records.values():
            if states[record].lacks_figures and record not in pending:
                pending.append(record)
    is_online = settings.mode == "online"
    project = uploader.destination.project
    target = f"the project {project}" if is_online else output_directory / "wandb"
    if pending and is_online:
        print(f"wandb: sending to {target}", file=sys.stderr)
    try:
        for record in pending:
            uploader.upload_run(record, figures=figures)
    except Refused:
        raise
    except Exception as error:
        fix = f"the records are intact, and `frame-ecology export {output_directory}` retries"
        raise Refused(f"wandb failed ({format_error(error)}); {fix}") from None
    skipped = f", {skipped_count} sent before" if skipped_count else ""
    return f"wandb: {sent_count} sent to {target}{skipped}"


def upload_if_enabled(sweep: Sweep, output_directory: Path, settings: WandbSettings) -> None:
    """Upload if wandb is enabled. Report on stderr, leaving stdout and exit status unchanged."""
    if settings.mode != "disabled":
        try:
            print(upload_sweep(sweep, output_directory, settings), file=sys.stderr)
        except Refused as error:
            print(f"frame-ecology: {error}", file=sys.stderr)


class Uploader:
    def __init__(self, sweep: Sweep, output_directory: Path, settings: WandbSettings) -> None:
        self.output_directory, self.settings = output_directory.absolute(), settings
        project = self._get_setting("project") or DEFAULT_PROJECT
        self.destination = Destination(settings.mode, project, settings.entity)
        # `sweep` is not retained, because a large one takes tens of megabytes.
        self.run_names = {record.path.name: self._build_run_name(record, sweep) for record in sweep}

    def upload_run(
        self,
        record: Record,
        buffered_rows: Sequence[CycleRow] = (),
        figures: Sequence[Path] | None = None,
    ) -> None:
        """Upload the run's new data. `buffered_rows` are rows that may not be checkpointed yet."""
        # Reload the record, since the caller's may have stale cached values.
        record = Record(record.path)
        is_done = record.info["status"] == "done"
        state = load_state(record, self.destination)
        is_incomplete = state.cycles is None
        rows = _collect_new_rows(record, state.rows, buffered_rows) if is_incomplete else []
        if not (rows or figures or (is_done and is_incomplete)):
            return
        with self._open_run(record, state) as run:
            for row in rows:
                run.log(row, step=row["cycle"])
            if figures:
                run.log({f"{path.stem}_figure": wandb.Image(path) for path in figures})
            summary = wandb_payload.build_summary(record) if is_done else {}
            run.summary.update(summary | {"status": record.info["status"]})
        state.rows += len(rows)
        state.cycles = record.result["cycles"] if is_done else None
        state.lacks_figures = figures is None
        save_state(record, state)

    @contextlib.contextmanager
    def _open_run(self, record: Record, state: UploadState) -> Iterator[Any]:
        """Yield the wandb run. On exit, raise unless the server accepted all of its data."""
        _set_up_wandb()
        is_online, is_resumed = self.settings.mode == "online", state.id is not None
        state.id = state.id or self._acquire_agent_run_id() or secrets.token_hex(6)
        values = record.get_flat_settings()
        default_group = f"{values['world']}-{record.info['setting']}-{values['cycles']}"
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
            run = wandb.init(
                **self.destination._asdict(),
                dir=temporary_directory if is_online else self.output_directory,
                id=state.id,
                resume="allow" if is_resumed and is_online else None,
                reinit="create_new",
                name=self.run_names[record.path.name],
                group=self._get_setting("group") or default_group,
                tags=self.settings.tags or None,
                config=wandb_payload.build_config(record),
                settings=wandb.Settings(
                    **CLIENT_SETTINGS,
                    sweep_id=os.environ.get("WANDB_SWEEP_ID"),
                    init_timeout=os.environ.get("WANDB_INIT_TIMEOUT") or TIMEOUT_SECONDS,
                    finish_timeout=os.environ.get("WANDB_FINISH_TIMEOUT") or TIMEOUT_SECONDS,
                    finish_timeout_raises=True,
                ),
            )
            with run:
                if is_online and (run.offline or run.disabled):
                    raise RuntimeError("no wandb user is logged in; run `wandb login`")
                if is_online and not is_resumed:
                    # Save the wandb run id now, so that a retry reuses it.
                    save_state(record, state)
                yield run
            if is_online:
                _raise_upload_errors(Path(run.settings.log_internal))

    def _get_setting(self, key: str) -> str | None:
        return getattr(self.settings, key) or os.environ.get(ENVIRONMENT_VARIABLES[key])

    def _build_run_name(self, record: Record, sweep: Sweep) -> str:
        name = self._get_setting("name")
        if name and len(sweep) == 1:
            return name
        label = wandb_payload.build_label(record, sweep)[-MAX_NAME_LENGTH:]
        return f"{name} {label}" if name else label

    def _acquire_agent_run_id(self) -> str | None:
        """Return the run id that `wandb agent` waits for, to the first caller in any process."""
        run_id = os.environ.get("WANDB_RUN_ID")
        if not (run_id and os.environ.get("WANDB_SWEEP_ID")):
            return None
        try:
            (self.output_directory / "wandb" / f"trial-{run_id}").mkdir(parents=True)
        except FileExistsError:
            return None
        return run_id


def _set_up_wandb() -> None:
    """Call `wandb.setup`, which reads the environment once, with `AGENT_VARIABLES` unset."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    removed = {name: os.environ.pop(name) for name in AGENT_VARIABLES if name in os.environ}
    # wandb-core, a Go program, closes a run's log file only on garbage collection; a low GOGC makes
    # collections frequent.
    added = {"GOGC": "10"} if "GOGC" not in os.environ else {}
    os.environ.update(added)
    try:
        wandb.setup(wandb.Settings(silent=True, console="off"))
    finally:
        os.environ.update(removed)
        for name in added:
            del os.environ[name]


def _raise_upload_errors(log_path: Path) -> None:
    """Raise if wandb-core's log for a finished run shows that the server rejected any data.

    `Run.finish` raises only on a timeout. After a response that is not retried, such as HTTP 400,
    403 or 404, wandb-core logs an error and discards the data. Querying the server is no
    substitute, because its history and summary can lag behind accepted uploads.
    """
    for line in log_path.read_bytes().splitlines():
        if b'"level":"ERROR' in line:
            entry = json.loads(line)
            # The log entry for a failed file transfer has a "task" field and no fixed prefix.
            if entry["msg"].startswith(UPLOAD_ERROR_PREFIXES) or "task" in entry:
                raise ConnectionError(f"{entry['msg']} {entry.get('error', '')}")


def _collect_new_rows(
    record: Record, uploaded_count: int, buffered_rows: Sequence[CycleRow]
) -> list[CycleRow]:
    """Return the consecutive rows after the first `uploaded_count`, without missing values."""
    has_new_checkpoint = record.result.get("cycles", 0) > uploaded_count
    saved_rows = record.cycles.to_dict("records") if has_new_checkpoint else []
    row_by_cycle = {row["cycle"]: row for row in (*buffered_rows, *saved_rows)}
    rows: list[CycleRow] = []
    while row := row_by_cycle.get(uploaded_count + len(rows) + 1):
        rows.append({name: value for name, value in row.items() if not _is_missing_value(value)})
    return rows


def _is_missing_value(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
