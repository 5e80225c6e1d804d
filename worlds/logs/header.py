"""Header and footer detection: titles, column names, units and totals."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.worlds.logs.table import (
    NA_VALUES,
    Table,
    format_list,
    make_unique_names,
    normalize_name,
    to_strings,
)

# Matches a data cell: a number, date, time or boolean.
VALUE = re.compile(r"[-+\u2212(]?[.,]?\d[\d.,:/\seETZ+-]*\)?|(?i:true|false)")
ROLE_NAME = re.compile(r"(?i)t|time(stamp)?|actions?|episode")
UNIT = re.compile(r"[\[(°].*|\W*|.*/.*|(?i:deg.?|rad|sec|min|utc)|[mkµh]?(s|m|g|V|A|W|N|K|C|Pa|Hz)")
# Matches a column name with an optional unit in brackets, such as "flow (l/s)".
NAME_WITH_UNIT = re.compile(r"[^,;\s]+(?: [(\[][^)\]]*[)\]])?")
TOTAL_LABEL = r"(?i)(grand )?(totals?|sum|average|avg|mean|median|min|max|std|stdev|count)\W*"
MAX_FOOTER_ROWS = 12


class Row(NamedTuple):
    cells: list[str]
    line: int  # The zero-based index of the row's first line.
    is_comment: bool

    def __str__(self) -> str:
        return repr(normalize_name(" ".join(self.cells))[:60])


def find_header(
    name: str, rows: list[Row], is_space_separated: bool, skip: int
) -> tuple[list[str], int, list[str]]:
    """Return the column names, the line number of the first data row, and notes.

    The last of `rows` determine which columns hold values. The header is an earlier row that has
    text in those columns.
    """
    body = [row.cells for row in rows if not row.is_comment][-20:]
    counts = Counter(i for cells in body for i, cell in enumerate(cells) if VALUE.fullmatch(cell))
    value_columns = sorted(index for index in counts if counts[index] > 1)
    if not value_columns:
        raise Refused(f"{name} has no numeric columns; check world.separator and world.skip")
    data_rows = (row for row in rows if _count_values(row, value_columns) > len(value_columns) / 2)
    first = next(data_rows, rows[-1])
    # Accept two column counts, because the first data row may have extra cells with constants.
    widths = {len(first.cells), len(body[len(body) // 2])}
    above = [_split_names(row, widths, is_space_separated) for row in rows if row.line < first.line]

    def is_candidate(row: Row) -> bool:
        needs_exact_width = is_space_separated or row.is_comment
        fits = len(row.cells) in widths if needs_exact_width else len(row.cells) > value_columns[-1]
        words = [cell for cell in _select_cells(row, value_columns) if not VALUE.fullmatch(cell)]
        return fits and len(words) >= len(value_columns) / 2

    header = max(filter(is_candidate, reversed(above)), key=_score_header, default=first)
    if header is first and not _is_numeric_header(first, value_columns):
        _reject_mismatched_header(name, above, max(widths), skip + first.line)
        names = [f"column{number}" for number in range(max(widths))]
        notes = ["header: none, so the columns are numbered from column0"]
    else:
        names = header.cells + [""] * (max(widths) - len(header.cells))
        notes = ["header: in a comment"] if header.is_comment else []
        below = (row for row in rows if row.line > header.line and not row.is_comment)
        first = next(
            row
            for row in below
            if _count_values(row, value_columns) or not _select_cells(row, value_columns)
        )
    if skipped := [row for row in rows if row.line < first.line and row.line != header.line]:
        notes.append(f"skipped above the data: {format_list(skipped, 3)}")
    return make_unique_names(names), first.line, notes


def _count_values(row: Row, indices: list[int]) -> int:
    if row.is_comment:
        return 0
    return sum(bool(VALUE.fullmatch(cell)) for cell in _select_cells(row, indices))


def _select_cells(row: Row, indices: list[int]) -> list[str]:
    """Return the non-missing cells at `indices`."""
    cells = [row.cells[index] for index in indices if index < len(row.cells)]
    return [cell for cell in cells if cell not in NA_VALUES]


def _split_names(row: Row, widths: set[int], is_space_separated: bool) -> Row:
    """Split a row again: a comment may use another separator, and a unit may follow a space."""
    names = NAME_WITH_UNIT.findall(" ".join(row.cells))
    if (is_space_separated or row.is_comment) and len(names) in widths:
        return row._replace(cells=names)
    return row


def _score_header(row: Row) -> tuple[bool, int, bool]:
    """Column names have more distinct words than a title, a row of groups or a row of units."""
    words = {cell for cell in row.cells if not UNIT.fullmatch(cell)}
    return any(map(ROLE_NAME.fullmatch, row.cells)), len(words), not row.is_comment


def _is_numeric_header(row: Row, value_columns: list[int]) -> bool:
    """Detect headers such as `time,400,410`, and pandas' default `0,1,2`."""
    cells = _select_cells(row, value_columns)
    has_word = not all(map(VALUE.fullmatch, cells)) or any(map(ROLE_NAME.fullmatch, row.cells))
    return has_word or cells == [str(number) for number in range(len(cells))]


def _reject_mismatched_header(name: str, above: list[Row], column_count: int, skip: int) -> None:
    """Refuse unless the row above the data is a prose comment: anything else is a bad header."""
    if above and (not above[-1].is_comment or max(map(len, above[-1].cells)) <= 3):
        raise Refused(
            f"the header of {name} ({above[-1]}) does not match the file's {column_count} columns; "
            "name every column once, set world.separator or world.decimal, or skip the header "
            f"with world.skip={skip} and select from the default names (column0, column1, ...) "
            "with world.columns"
        )


def strip_footer(table: Table) -> Table:
    """Drop trailing rows that are empty, hold totals, or have text in a column of numbers."""
    tail = table.cells.loc[: table.cells.last_valid_index()].tail(10 * MAX_FOOTER_ROWS)
    tail = tail.dropna(how="all").dropna(how="all", axis=1)
    if len(tail) < 3 * MAX_FOOTER_ROWS:
        return table
    has_digit = to_strings(tail.iloc[:, 0]).str.contains(r"\d", na=False)
    is_footer = ~has_digit & has_digit[:-MAX_FOOTER_ROWS].all()
    for _, column in tail.select_dtypes(exclude="number").items():
        is_total = to_strings(column).str.fullmatch(TOTAL_LABEL, na=False)
        is_footer |= is_total & (not is_total[:-MAX_FOOTER_ROWS].any())
    numeric = table.cells.select_dtypes("number").loc[: tail.index[-1]]
    is_footer.iloc[-1] |= _ends_with_totals(numeric)
    end = is_footer[~is_footer].index[-1] + 1
    if end == len(table.cells):
        return table
    first_cells = [repr(str(row.dropna().iloc[0])[:40]) for _, row in tail.loc[end:].iterrows()]
    note = f"skipped below the data: {format_list(first_cells) or 'empty rows'}"
    return Table(table.name, table.cells[:end], (*table.notes, note))


def _ends_with_totals(numeric: pd.DataFrame) -> bool:
    """Return whether the last row is the sum or mean of most columns in which it differs."""
    values = numeric.to_numpy(float, na_value=np.nan)
    last, above = values[-1], values[:-1]
    # Suppress floating-point warnings from columns that are all NaN or infinite.
    with np.errstate(all="ignore"):
        sums = np.nansum(above, 0)
        means = sums / np.sum(~np.isnan(above), 0)
        distance = np.fmin(abs(last - means), abs(last - sums))
        change = abs(last - above[-1])
    return bool(np.sum(distance < 1e-6 * change) > max(1, np.sum(change > 0) / 2))
