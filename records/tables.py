"""A sweep's records as DataFrames."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.records.labels import format_spread, label_keys, label_values

if TYPE_CHECKING:
    from frame_ecology.records.record import Record
    from frame_ecology.records.sweep import Sweep

# The default result columns: three for the population, then three for the winner and its exam.
DEFAULT_RESULTS = (
    "best_dim",
    "anchored",
    "population",
    "winner_dim",
    "exam_error",
    "persistence_error",
)
EN_DASH = "\N{EN DASH}"


class Table(pd.DataFrame):
    """A DataFrame whose `to_latex` and `to_markdown` escape text and omit a default index."""

    @property
    def _constructor(self) -> type["Table"]:
        return Table

    def to_latex(self, buf: Any = None, *, encoding: str | None = None, **options: Any) -> Any:
        text = super().to_latex(**{"index": self._has_index, "escape": True, **options})
        # LaTeX reads a row's leading [ or * as an argument of the preceding \\ or rule.
        text = re.sub(r"^(?=\s*[\[*])", "{}", text, flags=re.MULTILINE)
        if buf is None:
            return text
        if hasattr(buf, "write"):
            buf.write(text)
        else:
            Path(buf).expanduser().write_text(text, encoding or "utf-8")
        return None

    def to_markdown(self, *args: Any, **options: Any) -> Any:
        defaults = {"index": self._has_index, "disable_numparse": True}
        escaped = pd.DataFrame(self).replace(r"\|", r"\\|", regex=True)
        escaped = escaped.rename(columns=lambda name: str(name).replace("|", r"\|"))
        return escaped.to_markdown(*args, **defaults | options)

    @property
    def _has_index(self) -> bool:
        """False for an unnamed integer index."""
        return any(self.index.names) or not pd.api.types.is_integer_dtype(self.index)


def concatenate_cycles(sweep: "Sweep") -> pd.DataFrame:
    """Concatenate every run's cycles.csv, preceded by columns that identify the run."""
    tables = []
    for record in sweep:
        if record.result.get("cycles"):
            key_values = {key: sweep.values[record].get(key) for key in (*sweep.keys, "seed")}
            run = f"runs/{record.path.name}"
            key_columns = pd.DataFrame({"run": run, **key_values}, record.cycles.index)
            # Rename any user metric that has the same name as a key column.
            metric_renames = {name: f"{name}_metric" for name in key_columns}
            tables.append(key_columns.join(record.cycles.rename(columns=metric_renames)))
    if not tables:
        return pd.DataFrame(columns=["run", *sweep.keys, "seed", "cycle"])
    return pd.concat(tables, ignore_index=True)


def tabulate_run(record: "Record") -> pd.DataFrame:
    """Return one row for each key that the user set, and for each result."""
    values = record.get_flat_settings()
    keys = [key for key in ("world", *record.info["keys"], "seed") if key in values]
    fields = {"run": record.path.name, "status": record.info["status"]}
    fields |= {key: values[key] for key in keys} | record.result
    return pd.Series(fields, dtype=object).to_frame()


def format_results(records: Sequence["Record"], names: Sequence[str], dash: str) -> list[str]:
    """Format each named result over the finished `records`, skipping missing values."""
    results = [record.result for record in records if record.info["status"] == "done"]
    return [
        format_spread([result[name] for result in results if result.get(name) is not None], dash)
        for name in names
    ]


def tabulate_settings(sweep: "Sweep", results: Sequence[str]) -> Table:
    """Return one row per setting, with the median and range of each result over its seeds."""
    done = [record.result for record in sweep if record.info["status"] == "done"]
    numeric = {key: None for row in done for key in row if isinstance(row[key], int | float)}
    if unknown := [name for name in results if done and name not in numeric]:
        raise Refused(f"these runs have no result {unknown[0]}; choose from {', '.join(numeric)}")

    results = results or DEFAULT_RESULTS
    labels = [label_values(sweep.list_values(key)) for key in sweep.keys]
    rows = []
    for setting, records in sweep.group_by_setting().items():
        done_count = sum(record.info["status"] == "done" for record in records)
        seeds = f"{done_count}" if done_count == len(records) else f"{done_count} of {len(records)}"
        setting_labels = [label[value] for label, value in zip(labels, setting, strict=True)]
        rows.append([*setting_labels, seeds, *format_results(records, results, EN_DASH)])
    return Table(rows, columns=label_keys([*sweep.keys, "seeds", *results]))
