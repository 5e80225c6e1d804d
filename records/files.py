"""Atomic file writes, CSV escaping, and read errors that name the file."""

import contextlib
import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from frame_ecology.errors import Refused, format_error

# Matches text that a spreadsheet evaluates as a formula. Leading apostrophes also match, so that
# escaping is reversible.
FORMULA_PATTERN = re.compile(r"'*[=+\-@\t\r\n]")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` atomically, so that a crash or a full disk leaves the old content."""
    try:
        with get_temp_path(path).open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        get_temp_path(path).replace(path)
    except OSError as error:
        get_temp_path(path).unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def get_temp_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=1) + "\n")


def read_json(path: Path) -> Any:
    with translate_read_errors(path):
        return json.loads(path.read_bytes())


def encode_csv_rows(rows: Iterable[Iterable[Any]]) -> bytes:
    text = io.StringIO()
    cells = ([escape_cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    csv.writer(text, lineterminator="\n").writerows(cells)
    return text.getvalue().encode()


def escape_cell(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + cell if FORMULA_PATTERN.match(cell) else cell


def unescape_cell(cell: str) -> str:
    return cell.removeprefix("'") if FORMULA_PATTERN.match(cell) else cell


@contextlib.contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception raised while reading `path` into `Refused`."""
    try:
        yield
    except Refused:
        raise
    except Exception as error:
        remedy = "restore the file, or delete the run's directory to repeat the run"
        raise Refused(f"{path} is missing or corrupt ({format_error(error)}); {remedy}") from None
