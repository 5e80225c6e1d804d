"""The data that is uploaded to wandb for a run. It excludes observations and file paths."""

import os
from pathlib import Path
from typing import Any

from frame_ecology.configs.settings import hash_json
from frame_ecology.plots.figures import STANDARD_FIGURES
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep

# The figures of `discover` are not uploaded, because they show observations and the log's file
# name.
UPLOADED_FIGURES = (*STANDARD_FIGURES, "gate", "evolve")
PATH_KEYS = ("world.path", "world.test")
# Settings whose values may contain a slash without being a path, such as world.id=ALE/Pong-v5.
NON_PATH_KEYS = ("world.id", "world.separator")


def build_config(record: Record) -> dict[str, Any]:
    identity = {"setting": record.info["setting"], "judge_version": record.result["judge_version"]}
    return {key: _redact_paths(key, value) for key, value in record.settings.items()} | identity


def build_summary(record: Record) -> dict[str, Any]:
    return {
        name: value
        for name, value in record.result.items()
        if isinstance(value, int | float) or name.endswith("_version")
    }


def build_label(record: Record, sweep: Sweep) -> str:
    values = sweep.values[record]
    keys = *sweep.keys, "seed"
    return " ".join(f"{key}={_redact_paths(key, values.get(key))}" for key in keys)


def list_figures(sweep: Sweep, output_directory: Path) -> list[Path]:
    """Return the figures to upload; none if a path is swept, since legends then show it."""
    swept_values = [(key, value) for key in sweep.keys for value in sweep.list_values(key)]
    if any(_redact_paths(key, value) != value for key, value in swept_values):
        return []
    paths = [output_directory / "figures" / f"{name}.png" for name in UPLOADED_FIGURES]
    return [path for path in paths if path.is_file()]


def _redact_paths(key: str, value: Any) -> Any:
    """Replace each path in `value` with its hash, so that runs on different files still differ."""
    if isinstance(value, dict):
        return {name: _redact_paths(f"{key}.{name}", item) for name, item in value.items()}
    if isinstance(value, list):
        return [_redact_paths(key, item) for item in value]
    if not isinstance(value, str) or key in NON_PATH_KEYS:
        return value
    is_path = key in PATH_KEYS or "/" in value or "\\" in value or os.path.isfile(value)
    return f"file-{hash_json(value)[:8]}" if is_path else value
