"""Load the records in output directories, and find the keys in which their settings differ."""

# The `status` command does not need pandas, which is slow to import.
__lazy_modules__ = ["pandas", "frame_ecology.records.tables"]

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.errors import Refused
from frame_ecology.records.directory import MARKER_FILE, check_format, create_file_lock
from frame_ecology.records.files import encode_csv_rows, write_atomically
from frame_ecology.records.record import INFO_FILE, Record
from frame_ecology.records.tables import concatenate_cycles, tabulate_settings

MAX_DISPLAYED_ROWS = 40
SUMMARY_RESULTS = (  # the last columns of summary.csv, in order
    "best_dim",
    "best_age",
    "mature",
    "population",
    "peak_population",
    "exam_error",
    "persistence_error",
    "frame_steps",
    "judge_version",
    "exam_version",
    "anchored",
    "validation_error",
    "winner_dim",
    "mean_error",
)


def load(*directories: str | os.PathLike[str]) -> "Sweep":
    """Load stored runs, without executing any code that they name.

    Args:
        *directories: Output directories of sweeps, or directories of single runs.

    Returns:
        A `Sweep` with one `Record` for each run, whatever its status.

    Raises:
        Refused: If there are no runs, or if a directory has a corrupt run.json or a newer format.
    """
    records: list[Record] = []
    for path in (Path(directory).expanduser() for directory in directories):
        if (path / INFO_FILE).is_file():
            if (path.parent.parent / MARKER_FILE).exists():
                check_format(path.parent.parent)
            records.append(Record(path))
        else:
            check_format(path)
            records += map(Record, sorted({file.parent for file in path.glob("runs/*/[!.]*")}))
    if not records:
        fix = "start one with `frame-ecology run`"
        raise Refused(f"there are no runs in {', '.join(map(str, directories))} yet; {fix}")
    return Sweep(records)


class Sweep:
    """A sequence of `Record`s, sorted by setting and then by seed.

    Args:
        records: The runs, which may come from several output directories.

    Attributes:
        keys: The dotted keys that distinguish the runs' settings, without `seed`.
        values: For each record, its settings by dotted key. If a key has values that Python
            compares as equal although they differ (1, 1.0 and True), each is given as its `repr`.
    """

    def __init__(self, records: Iterable[Record]) -> None:
        self.values = {record: record.get_flat_settings() for record in records}
        self.keys = self._find_varying_keys()
        self.records = sorted(self.values, key=self._get_record_order)
        self._repr_keys = [key for key in self.keys if self._has_equal_distinct_values(key)]
        for values in self.values.values():
            values |= {key: repr(values[key]) for key in self._repr_keys if key in values}

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Record:
        return self.records[index]

    def _find_varying_keys(self) -> list[str]:
        """Return the overridden keys that vary, and further keys until all settings differ."""
        settings = {
            (record.info["setting"], values["cycles"]): values
            for record, values in self.values.items()
        }.values()

        def count_distinct_settings(*keys: str) -> int:
            return len({tuple(repr(values.get(key)) for key in keys) for values in settings})

        # A component is named after its class, so `selection` can stand for `selection._target_`.
        aliases = {f"{group}._target_": group for group in COMPONENT_GROUPS}
        overridden = dict.fromkeys(key for record in self.values for key in record.info["keys"])
        for group in overridden.keys() & {"world", *COMPONENT_GROUPS}:
            # `GROUP.name` always has the same value as `GROUP`, so the two keys share a column.
            aliases[f"{group}.name"] = group
        candidates = dict.fromkeys(aliases.get(key, key) for key in overridden)
        keys = [key for key in candidates if key != "seed" and count_distinct_settings(key) > 1]
        all_keys = dict.fromkeys(key for values in settings for key in values)
        for key in ("world", "rules", *all_keys):
            distinct_count = count_distinct_settings(*keys)
            if distinct_count == len(settings):
                break
            if key != "seed" and count_distinct_settings(*keys, key) > distinct_count:
                keys.append(key)
        return keys

    def _has_equal_distinct_values(self, key: str) -> bool:
        column = [values.get(key) for values in self.values.values()]
        return len(set(column)) < len(set(map(repr, column)))

    def _get_record_order(self, record: Record) -> list[tuple[Any, ...]]:
        return [_get_value_order(self.values[record].get(key)) for key in (*self.keys, "seed")]

    def group_by_setting(self) -> dict[tuple[Any, ...], list[Record]]:
        """Map each setting's values of `keys` to its records, with one record per seed."""
        groups: dict[tuple[Any, ...], dict[int, Record]] = defaultdict(dict)
        for record in self:
            values = self.values[record]
            groups[tuple(values.get(key) for key in self.keys)].setdefault(values["seed"], record)
        return {setting: list(seeds.values()) for setting, seeds in groups.items()}

    def format_run_label(self, record: Record) -> str:
        """Return the overrides that distinguish `record`, such as "judge.window=2 seed=1"."""
        return " ".join(f"{key}={self.values[record].get(key)}" for key in (*self.keys, "seed"))

    def where(self, filters: dict[str, list[Any]]) -> "Sweep":
        """Select runs by their settings.

        Args:
            filters: The accepted values for each dotted key, such as `{"judge.window": [2, 5]}`.

        Returns:
            A `Sweep` of the runs that have an accepted value for every key.

        Raises:
            Refused: If a key is not a setting of these runs, or if no run matches.
        """
        records = self.records
        for key, choices in filters.items():
            accepted = [*choices, *map(repr, choices)] if key in self._repr_keys else choices
            present = self.list_values(key)
            if not any(value in accepted for value in present):
                cause = f"no run has {key}={','.join(map(str, choices))}"
                raise Refused(f"{cause}; the available values are {', '.join(map(str, present))}")
            records = [record for record in records if self.values[record].get(key) in accepted]
        if not records:
            raise Refused(f"no run matches all of the filters {dict(filters)}; remove a filter")
        return Sweep(records)

    def list_values(self, key: str) -> list[Any]:
        """Return the sorted distinct values of `key`. Raises `Refused` if no run has that key."""
        if not any(key in values for values in self.values.values()):
            fix = f"choose from {', '.join([*self.keys, 'seed'])}"
            raise Refused(f"{key} is not a setting of these runs; {fix}")
        return sorted({values.get(key) for values in self.values.values()}, key=_get_value_order)

    def build_summary_rows(self) -> list[dict[str, Any]]:
        """Return the rows of summary.csv, one per run."""
        return [
            {
                "run": f"runs/{record.path.name}",
                **{key: self.values[record].get(key) for key in ("seed", *self.keys)},
                "status": record.info["status"],
                **{name: record.result.get(name) for name in SUMMARY_RESULTS},
            }
            for record in self
        ]

    @property
    def summary(self) -> pd.DataFrame:
        """One row per run, as in summary.csv."""
        return pd.DataFrame(self.build_summary_rows())

    @property
    def cycles(self) -> pd.DataFrame:
        """One row per run and cycle, with `keys`, the seed and the columns of cycles.csv."""
        return concatenate_cycles(self)

    def table(self, *results: str) -> pd.DataFrame:
        """Summarise results across the finished seeds of each setting.

        Args:
            *results: Numeric keys of `Record.result`; by default the main sizes and errors.

        Returns:
            One row per setting, with each result as the text "median (min-max)". Its `to_latex`
            and `to_markdown` methods escape the text.

        Raises:
            Refused: If a name is not a numeric result of these runs.
        """
        return tabulate_settings(self, results)

    def __repr__(self) -> str:
        table = self.table().to_string(index=False, max_rows=MAX_DISPLAYED_ROWS)
        return f"{self._format_heading()}\n{table}"

    def _repr_html_(self) -> str:
        table = self.table().to_html(index=False, max_rows=MAX_DISPLAYED_ROWS)
        return f"<p>{self._format_heading()}</p>{table}"

    def _format_heading(self) -> str:
        return "1 run" if len(self) == 1 else f"{len(self)} runs, median (min-max) across seeds"


def write_summary(output_directory: Path) -> Sweep:
    with create_file_lock(output_directory):
        sweep = load(output_directory)
        rows = sweep.build_summary_rows()
        content = encode_csv_rows([rows[0].keys(), *(row.values() for row in rows)])
        write_atomically(output_directory / "summary.csv", content)
    return sweep


def _get_value_order(value: Any) -> tuple[Any, ...]:
    """Return a sort key that puts numbers first, and orders equal values by their `repr`."""
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else str(value), repr(value)
