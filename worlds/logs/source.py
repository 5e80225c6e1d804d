"""Read all the files or DataFrames of a log into one table."""

import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from frame_ecology.configs.logs import TABLE_NAME_PATTERN, LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused
from frame_ecology.worlds.logs import dataframe_store, formats
from frame_ecology.worlds.logs.dates import Dates, parse_dates
from frame_ecology.worlds.logs.formats import (
    ARRAY_SUFFIXES,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    WORKBOOK_SUFFIXES,
)
from frame_ecology.worlds.logs.header import strip_footer
from frame_ecology.worlds.logs.table import Array, Table, format_list, parse_labels, parse_numbers

# Matches the names of hidden files, lock files and documentation, which are not read as logs.
NON_LOG_FILE = r"(?i)[.~].*|(read_?me|licen[cs]e|notes?|sources?|info)\.txt"
INPUT_TOKEN = r"(?i)(?<![a-z])(x|u|in|inputs?)(?![a-z])"
OUTPUT_TOKEN = r"(?i)(?<![a-z])(y|out|outputs?)(?![a-z])"
MAX_NOTES = 12
BINARY_SUFFIXES = PARQUET_SUFFIXES + ARRAY_SUFFIXES
SUFFIXES_THAT_IGNORE = {
    "separator": BINARY_SUFFIXES + WORKBOOK_SUFFIXES,
    "encoding": BINARY_SUFFIXES + WORKBOOK_SUFFIXES,
    "skip": BINARY_SUFFIXES,
    "transpose": PARQUET_SUFFIXES,
}


class Source:
    """The concatenated tables of a log, R rows in all.

    Parsed columns are cached, so that `infer_schema` and `load_log` parse each column once.
    """

    def __init__(self, tables: list[Table], settings: LogSettings, digest: str = "") -> None:
        # The index of `cells` restarts at 0 in each file.
        self.name, self.cells, self.notes = _concatenate_tables(tables, settings)
        self.file_names = [table.name for table in tables]
        self.file_indices = np.arange(len(tables)).repeat([len(table.cells) for table in tables])
        self.digest = digest  # The hash of the files' bytes; empty for DataFrames.
        self._settings = settings
        self._cache: dict[tuple[Callable[..., Any], str], Any] = {}

    def parse_numbers(self, name: str) -> Array | None:
        """Return values [R] with NaN for missing and infinite cells, or None for a text column."""
        return self._parse_column(_parse_finite_numbers, name, self._settings.decimal)

    def parse_dates(self, name: str) -> Dates | None:
        return self._parse_column(parse_dates, name, self._settings.day_first)

    def parse_labels(self, name: str) -> tuple[Array, list[Any]]:
        return self._parse_column(parse_labels, name)

    def _parse_column[T](self, parser: Callable[..., T], name: str, *options: Any) -> T:
        if (parser, name) not in self._cache:
            self._cache[parser, name] = parser(self.cells[name], *options)
        return self._cache[parser, name]


def _parse_finite_numbers(column: pd.Series, decimal: str) -> Array | None:
    values = parse_numbers(column, decimal)
    if values is None or not np.isinf(values).any():
        return values
    return np.where(np.isinf(values), np.nan, values)


def list_files(settings: LogSettings) -> list[Path]:
    """Return the files of `settings.path`, with each directory expanded to the logs in it."""
    files: list[Path] = []
    paths = [settings.path] if isinstance(settings.path, str) else settings.path
    for path in map(dataframe_store.resolve_path, paths):
        expanded = _list_directory(path) if path.is_dir() else [path]
        if not expanded or not expanded[0].is_file():
            raise Refused(
                f"{path} is not a file, or a directory of logs; "
                f"pass a log ({formats.SUPPORTED_FORMATS})"
            )
        files += expanded
    formats.check_size(files[0].name, sum(file.stat().st_size for file in files))
    return files


def _list_directory(directory: Path) -> list[Path]:
    is_lerobot = (directory / "meta" / "info.json").is_file()
    files = [
        file
        for file in sorted(directory.glob("data/*/*.parquet" if is_lerobot else "*"))
        if formats.get_suffix(file.name) in TEXT_SUFFIXES + WORKBOOK_SUFFIXES + BINARY_SUFFIXES
        and not re.fullmatch(NON_LOG_FILE, file.name)
    ]
    # Sort by name length, so that run2 precedes run10.
    return sorted(files, key=lambda file: len(file.name))


def read_source(settings: LogSettings) -> Source:
    """Parse the files of `settings.path`.

    Each file is read once, so the digest matches the data even if a logger is appending to it.
    """
    paths, tables, digests = list_files(settings), [], []
    for path in paths:
        try:
            data = path.read_bytes()
        except OSError as error:
            raise Refused(
                f"{path} cannot be opened ({error.strerror}); check the file's path and permissions"
            ) from None
        digests.append(hashlib.sha256(data).hexdigest())
        if digests[-1] in digests[:-1]:
            raise Refused(
                f"{path.name} is in the log twice, so exam data could leak into training; remove "
                "one copy"
            )
        tables.append(strip_footer(formats.parse_file(path.name, data, settings)))
    digest = digests[0] if len(paths) == 1 else hashlib.sha256(str(digests).encode()).hexdigest()
    # The Parquet bytes of a stored DataFrame depend on the version of pyarrow.
    is_dataframe = any(re.fullmatch(TABLE_NAME_PATTERN, path.stem) for path in paths)
    return Source(tables, settings, "" if is_dataframe else digest[:12])


def convert_dataframes(dataframes: list[pd.DataFrame], settings: LogSettings) -> Source:
    tables = [
        strip_footer(formats.convert_dataframe(f"table {number}", dataframe))
        for number, dataframe in enumerate(dataframes, 1)
    ]
    return Source(tables, settings)


def check_format_settings(source: Source, settings: LogSettings, suffixes: set[str]) -> None:
    """Refuse a setting that has no effect on files with these `suffixes`."""
    unused = [key for key, ignoring in SUFFIXES_THAT_IGNORE.items() if suffixes <= set(ignoring)]
    if settings.decimal != AUTO and suffixes <= set(BINARY_SUFFIXES):
        strings = source.cells.select_dtypes(exclude="number").map(str).stack()
        if not strings.astype(str).str.contains(r"\d[.,]\d").any():
            unused.append("decimal")
    for key in unused:
        if getattr(settings, key) != LogSettings.model_fields[key].default:
            raise Refused(f"world.{key} has no effect on {source.name}; remove the setting")


def _concatenate_tables(tables: list[Table], settings: LogSettings) -> Table:
    if len(tables) == 1:
        return tables[0]
    _check_same_columns(tables, settings)
    notes = [f"recordings: {len(tables):,} ({format_list([table.name for table in tables])})"]
    notes += dict.fromkeys(note for table in tables for note in table.notes)
    cells = pd.concat([table.cells for table in tables])
    return Table(f"{tables[0].name} and {len(tables) - 1:,} more", cells, tuple(notes[:MAX_NOTES]))


def _check_same_columns(tables: list[Table], settings: LogSettings) -> None:
    fix = "join the columns of the files into one table, as pd.concat([a, b], axis=1) does"
    input_names = {(re.sub(INPUT_TOKEN, "*", name), len(cells)): name for name, cells, _ in tables}
    for name, cells, _ in tables:
        input_name = input_names.get((re.sub(OUTPUT_TOKEN, "*", name), len(cells)), name)
        if input_name != name:
            raise Refused(
                f"{input_name} and {name} appear to be one recording's input and output; {fix}"
            )
        if cells.columns.equals(tables[0].cells.columns):
            continue
        unshared = tables[0].cells.columns.symmetric_difference(cells.columns)
        unshared = unshared.intersection(settings.columns or unshared)
        unshared = unshared.difference(settings.ignore or [])
        if len(unshared):
            raise Refused(
                f"{tables[0].name} and {name} differ in their columns "
                f"({format_list(list(unshared), 6)}); exclude those columns with world.ignore, or "
                f"{fix}"
            )
