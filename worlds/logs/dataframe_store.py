"""Storage for DataFrame logs. Each is named by a hash of its contents, and saved as Parquet."""

import functools
import hashlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from frame_ecology.configs.logs import TABLE_NAME_PATTERN
from frame_ecology.errors import Refused, format_error
from frame_ecology.worlds.logs.formats import convert_dataframe

TABLES_DIRECTORY = "tables"  # Relative to a sweep's output directory.

_paths: dict[str, Path] = {}  # Maps the table name in `world.path` to the table's Parquet file.


def store_dataframes(value: Any) -> Any:
    """Store each DataFrame nested in `value`, and return `value` with table names instead."""
    if isinstance(value, pd.DataFrame):
        return _store_dataframe(value)
    if isinstance(value, Mapping):
        return {key: store_dataframes(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return [store_dataframes(item) for item in value]
    return value


def resolve_path(path: str) -> Path:
    """Resolve a path or a table name to a file."""
    if not re.fullmatch(TABLE_NAME_PATTERN, path):
        return Path(path)
    if path not in _paths or not _paths[path].is_file():
        raise Refused(
            f"{path} was a DataFrame, and {TABLES_DIRECTORY}/{path}.parquet is not in the sweep's "
            "output directory; restore the file, pass the file's path, or pass the DataFrame again"
        )
    return _paths[path]


def register_copies(world_settings: Mapping[str, Any], output_directory: Path) -> None:
    """Register the copies in `output_directory` for table names that do not resolve yet."""
    for name, path in get_copy_paths(world_settings, output_directory).items():
        if path.is_file() and not (name in _paths and _paths[name].is_file()):
            _paths[name] = path.absolute()


def get_copy_paths(world_settings: Mapping[str, Any], output_directory: Path) -> dict[str, Path]:
    """Map each table name in `world_settings` to the path of its copy in `output_directory`."""
    values = world_settings.get("path"), world_settings.get("test")
    paths = [path for value in values for path in (value if isinstance(value, list) else [value])]
    names = [path for path in map(str, paths) if re.fullmatch(TABLE_NAME_PATTERN, path)]
    return {name: output_directory / TABLES_DIRECTORY / f"{name}.parquet" for name in names}


def _store_dataframe(dataframe: pd.DataFrame) -> str:
    cells = convert_dataframe("the table", dataframe).cells
    # Cast object columns to strings: Parquet has no mixed-type columns, and the log reader parses
    # such columns as strings anyway.
    cells = cells.astype({name: "string" for name in cells if cells[name].dtype.kind == "O"})
    digest = hashlib.sha256(repr(list(cells)).encode())
    digest.update(pd.util.hash_pandas_object(cells, index=False).to_numpy().tobytes())
    name = f"table-{digest.hexdigest()[:16]}"
    path = Path(_get_temporary_directory().name, f"{name}.parquet")
    if not path.is_file():
        try:
            path.write_bytes(cells.to_parquet(index=False))
        except (ValueError, TypeError, NotImplementedError) as error:
            raise Refused(
                f"the DataFrame cannot be saved as Parquet ({format_error(error)}); "
                "use only numeric, string and datetime columns"
            ) from None
    _paths[name] = path
    return name


@functools.cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """The cache keeps the directory until the interpreter exits."""
    return tempfile.TemporaryDirectory(prefix="frame-ecology-")
