"""Read and write one run's directory, which holds only JSON, CSV and safetensors files."""

# The `status` command does not need pandas, which is slow to import.
__lazy_modules__ = ["pandas", "frame_ecology.records.tables"]

import functools
import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray

from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.configs.settings import RUNTIME_KEYS
from frame_ecology.records.files import (
    encode_csv_rows,
    read_json,
    translate_read_errors,
    unescape_cell,
    write_atomically,
    write_json,
)
from frame_ecology.records.migrations import migrate_checkpoint, migrate_info
from frame_ecology.records.tables import tabulate_run

Rows = list[dict[str, Any]]
Arrays = dict[str, NDArray[Any]]
INFO_FILE = "run.json"
CHECKPOINT_FILE = "population.safetensors"
LAYOUT_FILE = "world.safetensors"
TRACEBACK_FILE = "traceback.txt"
VERSION_KEYS = ("judge_version", "exam_version", "model_version")
_INFO_TYPES = {
    **dict.fromkeys(["status", "launch", "setting"], str),
    **dict.fromkeys(["settings", "sources", "shape", "result"], dict),
    **dict.fromkeys(["keys", "provenance"], list),
}


class Checkpoint(NamedTuple):
    arrays: Arrays
    state: dict[str, Any]


class Record:
    """One run's stored settings, results and tables. Files are read on first access.

    Reading a missing or corrupt file raises `Refused`, and never executes code.

    Args:
        path: The run's directory, `OUT/runs/ID`.
    """

    def __init__(self, path: Path) -> None:
        # Use an absolute path, because the working directory may change.
        self.path = path.absolute()
        # For each table, the byte count and CRC of the prefix that the last checkpoint covers.
        self._committed: dict[str, list[int]] = {}

    def __repr__(self) -> str:
        return f"Record({str(self.path)!r})"

    def _repr_html_(self) -> str:
        return tabulate_run(self).to_html(header=False)

    @functools.cached_property
    def info(self) -> dict[str, Any]:
        """The contents of run.json, including `status`, `settings`, `result` and `provenance`."""
        with translate_read_errors(self.path / INFO_FILE):
            info = dict(read_json(self.path / INFO_FILE))
            for key, value_type in _INFO_TYPES.items():
                if not isinstance(info.get(key), value_type):
                    raise ValueError(
                        f"the key {key!r} is missing or is not a {value_type.__name__}"
                    )
            return migrate_info(info)

    @property
    def settings(self) -> dict[str, Any]:
        """The resolved settings, as nested dictionaries."""
        return self.info["settings"]

    @property
    def result(self) -> dict[str, Any]:
        """The last saved cycle's values and, once the run is done, the winner's errors."""
        return self.info["result"]

    def get_flat_settings(self) -> dict[str, Any]:
        """Return `cycles` and the values in the run id by dotted key, with lists as JSON text."""
        with translate_read_errors(self.path / INFO_FILE):
            values = {
                group: self.settings[group].get("name") for group in ("world", *COMPONENT_GROUPS)
            }
            for name, value in self.settings.items():
                if name in RUNTIME_KEYS and name != "cycles":
                    continue
                if isinstance(value, dict):
                    values |= {f"{name}.{key}": item for key, item in value.items()}
                else:
                    values[name] = value
            values |= {f"source.{key}": digest for key, digest in self.info["sources"].items()}
            values |= {key: self.result[key] for key in VERSION_KEYS}
        return {
            key: json.dumps(value) if isinstance(value, dict | list) else value
            for key, value in values.items()
        }

    @functools.cached_property
    def cycles(self) -> pd.DataFrame:
        """The contents of cycles.csv, with one row per cycle."""
        return self._read_table("cycles", "cycle")

    @functools.cached_property
    def frames(self) -> pd.DataFrame:
        """The contents of frames.csv, with one row per frame, evicted or alive."""
        return self._read_table("frames", "frame")

    def load_layout(self) -> Arrays:
        """Return the arrays that `World.layout` gave, by name."""
        with translate_read_errors(self.path / LAYOUT_FILE):
            return safetensors.numpy.load_file(self.path / LAYOUT_FILE)

    def load_checkpoint(self) -> Checkpoint:
        """Return the arrays and the JSON state of the last checkpoint, after a checksum test."""
        with translate_read_errors(self.path / CHECKPOINT_FILE):
            with safetensors.safe_open(self.path / CHECKPOINT_FILE, "numpy") as file:
                state = json.loads(file.metadata()["state"])
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            if state.pop("crc") != _compute_crc(arrays, state):
                raise ValueError(f"the CRC stored in {CHECKPOINT_FILE} does not match its contents")
            self._committed = state.pop("settled")
        migrate_checkpoint(arrays, state, self.settings)
        return Checkpoint(arrays, state)

    def compute_checksums(self) -> dict[str, int]:
        return {
            name: zlib.crc32((self.path / name).read_bytes())
            for name in ("cycles.csv", "frames.csv", CHECKPOINT_FILE)
        }

    def verify_checksums(self, *names: str) -> None:
        """Refuse if a file in `names` (by default, any) has changed since the run finished."""
        checksums = self.info.get("checksums", {})
        for name in checksums.keys() & (names or checksums):
            with translate_read_errors(self.path / name):
                if zlib.crc32((self.path / name).read_bytes()) != checksums[name]:
                    raise ValueError(
                        f"the CRC of {name} does not match the checksum in {INFO_FILE}"
                    )

    def write_info(self, info: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        write_json(self.path / INFO_FILE, info)
        self.info = info

    def save_layout(self, layout: Arrays) -> None:
        write_atomically(self.path / LAYOUT_FILE, safetensors.numpy.save(layout))

    def save_checkpoint(
        self, checkpoint: Checkpoint, cycle_rows: Rows, death_rows: Rows, alive_rows: Rows
    ) -> None:
        """Append to both tables, and then write the checkpoint with their committed lengths.

        If the process is killed in between, a resumed run discards the uncommitted rows.
        """
        committed = {
            "cycles": self._append_rows("cycles", cycle_rows, []),
            "frames": self._append_rows("frames", death_rows, alive_rows),
        }
        state = checkpoint.state | {"settled": committed}
        metadata = {"state": json.dumps(state | {"crc": _compute_crc(checkpoint.arrays, state)})}
        write_atomically(
            self.path / CHECKPOINT_FILE, safetensors.numpy.save(checkpoint.arrays, metadata)
        )
        self._committed = committed

    def read_committed_bytes(self, name: str) -> bytes:
        """Return the prefix of the table `name` that the last checkpoint covers."""
        if name not in self._committed:
            return b""
        with translate_read_errors(path := self.path / f"{name}.csv"):
            length, crc = self._committed[name]
            if zlib.crc32(content := path.read_bytes()[:length]) != crc:
                raise ValueError(
                    f"the first {length} bytes do not match the CRC in {CHECKPOINT_FILE}"
                )
            return content

    def _append_rows(self, name: str, permanent_rows: Rows, temporary_rows: Rows) -> list[int]:
        """Return the new committed length and CRC. The next save overwrites `temporary_rows`."""
        content = self.read_committed_bytes(name)
        if not content:
            content = encode_csv_rows([(permanent_rows or temporary_rows)[0].keys()])
        content += encode_csv_rows(row.values() for row in permanent_rows)
        suffix = encode_csv_rows(row.values() for row in temporary_rows)
        write_atomically(self.path / f"{name}.csv", content + suffix)
        return [len(content), zlib.crc32(content)]

    def _read_table(self, name: str, first_column: str) -> pd.DataFrame:
        with translate_read_errors(path := self.path / f"{name}.csv"):
            self.verify_checksums(path.name)
            table = pd.read_csv(path, dtype={first_column: int}).rename(columns=unescape_cell)
            row_count = self.result.get("cycles" if name == "cycles" else "born", 0)
            if table.columns[0] != first_column or len(table) < row_count:
                raise ValueError(f"expected {row_count} rows, with first column {first_column!r}")
            return table


def _compute_crc(arrays: Arrays, state: dict[str, Any]) -> int:
    crc = zlib.crc32(json.dumps(state).encode())
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].tobytes(), crc)
    return crc
