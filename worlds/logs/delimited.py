"""Delimited text: detect the separator and the first data row, then parse with pandas."""

import csv
import io
import itertools
import re
import warnings
from collections.abc import Iterator

import pandas as pd

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused, format_error
from frame_ecology.worlds.logs.header import Row, find_header
from frame_ecology.worlds.logs.table import (
    NA_VALUES,
    Table,
    check_column_count,
    detect_decimal_mark,
)

MAX_HEADER_LINES = 500
WHITESPACE = " "  # This separator value stands for any sequence of spaces and tabs.
# Spreadsheet errors (#N/A, #REF!) and labels such as #3 do not start a comment.
COMMENT_PREFIX = r"[ \t]*[#%]+(?![#%]|N/A|[A-Z/0]+[!?]|\d+[,;\t])"
EMPTY_ROWS = rb"\n(?: *[,;|\t][ ,;|\t]*\n)+"


def parse_delimited(name: str, data: bytes, settings: LogSettings) -> Table:
    """Parse `data`, which must be UTF-8 with Unix line endings."""
    data = data.split(b"\n", settings.skip)[-1]
    separator = settings.separator
    if separator == AUTO:
        separator = _detect_separator(_decode_lines(data, MAX_HEADER_LINES))
    if settings.transpose:
        data, separator = _transpose_text(data, separator), ","
    elif separator == WHITESPACE:
        data = data.replace("\xa0".encode(), b" ")
    rows = list(_split_rows(_decode_lines(data, MAX_HEADER_LINES), separator))
    if sum(not row.is_comment for row in rows) < 3:
        raise Refused(f"{name} has no rows of data; provide at least 100 rows, or check world.skip")
    check_column_count(name, len(rows[-2].cells))
    names, start, notes = find_header(name, rows, separator == WHITESPACE, settings.skip)
    sample = pd.Series([cell for row in rows[-50:] for cell in row.cells[:200]])
    decimal = detect_decimal_mark(sample) if settings.decimal == AUTO else settings.decimal

    # Blank lines replace the header, so that pandas' errors have the file's line numbers.
    data = b"\n" * (settings.skip + start) + data.split(b"\n", start)[-1]
    data, removal_notes = _remove_non_data_lines(data, separator)
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            cells = pd.read_csv(
                io.BytesIO(data),
                sep=r"\s+" if separator == WHITESPACE else separator,
                decimal=decimal or ".",
                names=names,
                index_col=False,
                skipinitialspace=True,
                na_values=NA_VALUES,
                keep_default_na=False,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise Refused(
            f"the rows of {name} do not match the header ({format_error(error)}); fix the file, or "
            "set world.separator, world.decimal or world.skip (lines above the header)"
        ) from None
    if decimal is None and separator != ",":
        _check_thousands_separator(cells)
    # With whitespace separators, a missing cell shifts the rest of its row to the left.
    if separator == WHITESPACE:
        is_short = cells.loc[:, cells.count() > len(cells) / 2].iloc[:, -1].isna()
        if is_short.any():
            cells = cells.mask(is_short, axis=0)
            notes.append(f"rows with too few cells, treated as missing: {is_short.sum():,}")
    return Table(name, cells, (*notes, *removal_notes))


def _decode_lines(data: bytes, max_lines: int | None = None) -> list[str]:
    return [line.decode(errors="replace") for line in itertools.islice(io.BytesIO(data), max_lines)]


def _detect_separator(lines: list[str]) -> str:
    """Return the first candidate in most of the last lines. A comma can be a decimal mark."""
    body = [line.strip() for line in lines if line.strip() and not re.match(COMMENT_PREFIX, line)]
    body = body[-20:]
    common = (mark for mark in "\t;|, \xa0" if 2 * sum(mark in line for line in body) > len(body))
    return next(common, ",").replace("\xa0", WHITESPACE)


def _transpose_text(data: bytes, separator: str) -> bytes:
    """Return the transposed table as comma-separated text."""
    rows = [row.cells for row in _split_rows(_decode_lines(data), separator) if not row.is_comment]
    return pd.DataFrame(itertools.zip_longest(*rows)).to_csv(header=False, index=False).encode()


def _split_rows(lines: list[str], separator: str) -> Iterator[Row]:
    """Yield the non-empty rows. A quoted cell can span several lines."""
    uncommented = [re.sub(f"^{COMMENT_PREFIX}", "", line) for line in lines]
    if separator == WHITESPACE:
        uncommented = [" ".join(line.split()) for line in uncommented]
    reader, line = csv.reader(uncommented, delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        stripped = [cell.strip() for cell in cells]
        if any(stripped):
            yield Row(stripped, line, is_comment=bool(re.match(COMMENT_PREFIX, lines[line])))
        line = reader.line_num


def _remove_non_data_lines(data: bytes, separator: str) -> tuple[bytes, list[str]]:
    """Remove comments, single empty rows and a truncated last line. Return the rest, and notes."""
    notes = []
    if last_line := _find_truncated_line(data, separator):
        data = data.removesuffix(last_line.encode())
        notes.append(f"skipped the truncated last line: {last_line!r:.60}")
    remaining = re.sub(rf"\n{COMMENT_PREFIX}.*".encode(), b"\n", data)
    remaining = re.sub(EMPTY_ROWS, _remove_single_empty_row, remaining)
    if len(remaining) < len(data):
        notes.append("skipped within the data: comments or single empty rows")
    return remaining, notes


def _remove_single_empty_row(rows: re.Match[bytes]) -> bytes:
    """One empty row becomes a blank line, which pandas skips. Two or more are missing data."""
    return rows[0] if rows[0].count(b"\n") > 2 else b"\n\n"


def _find_truncated_line(data: bytes, separator: str) -> str:
    """Return an unterminated last line that has too few cells or too short a last cell, or ""."""
    if data.endswith(b"\n"):
        return ""
    # Decode the file's last 200 lines. The byte slice can start mid-line, so drop its first line.
    lines = _decode_lines(data[-100_000:])[1:][-200:]
    rows = [row.cells for row in _split_rows(lines, separator)]
    if len(rows) < 2:
        return ""
    if len(rows[-1]) < len(rows[-2]):
        return lines[-1]
    *patterns, last_pattern = (_mask_digits(cells[-1]) for cells in rows)
    is_truncated = last_pattern not in patterns and 0 < len(last_pattern) < max(map(len, patterns))
    return lines[-1] if is_truncated else ""


def _mask_digits(cell: str) -> str:
    """Map both 172.5 and 101.3 to 100.0."""
    return cell[:1] + re.sub(r"\d", "0", cell[1:])


def _check_thousands_separator(cells: pd.DataFrame) -> None:
    """Refuse a column with values such as 929 and 1.100, where the point may group thousands."""
    for name, column in cells.select_dtypes("float").items():
        magnitudes = column.abs()
        fractions = magnitudes[magnitudes % 1 > 0]
        hundreds = magnitudes[magnitudes.between(100, 999)]
        if len(fractions) and hundreds.nunique() > 1 and fractions.between(1, 100).all():
            raise Refused(
                f"column {name} has both {fractions.iloc[0]:.3f} and {hundreds.iloc[0]:g}, so '.' "
                "may be a thousands separator; set \"world.decimal=','\" if '.' separates "
                "thousands, or \"world.decimal='.'\" if '.' is the decimal separator"
            )
