"""The table that every format is parsed into, and its columns as numbers or labels."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from frame_ecology.configs.sections import AUTO
from frame_ecology.errors import Refused

Array = NDArray[Any]  # Defined here, because importing it from `frame_ecology.types` imports torch.

MAX_COLUMNS = 20_000
# "None" is not listed, because it can be an action label.
NA_VALUES = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "-nan", "NULL", "null"]
FRACTION_PATTERN = r"[-+]?\d*[.,]\d+(?:[eE][-+]?\d+)?"
# Matches a number with thousands separators, such as 1,234.5.
THOUSANDS_PATTERN = r"[-+]?[1-9]\d{0,2}(?:[.,' \xa0]\d{3})+(?:[.,]\d+)?"
# Matches a number with an optional unit, such as "12.5 kg".
QUANTITY_PATTERN = r"[^\w#]*\d[\d.,'\s\xa0]*(?:e[-+]?\d+)?\D*"


class Table(NamedTuple):
    """One parsed file or DataFrame. `notes` lists what the parser dropped or added."""

    name: str
    cells: pd.DataFrame
    notes: tuple[str, ...] = ()


def normalize_name(name: object) -> str:
    """Strip a column name, and collapse each run of whitespace to one space."""
    return " ".join(str(name).split())


def make_unique_names(names: Sequence[str]) -> list[str]:
    """Rename empty and duplicate column names as `pandas.read_csv` does."""
    unique_names, counts = [], Counter[str]()
    for index, name in enumerate(names):
        name = normalize_name(name) or f"Unnamed: {index}"
        unique_names.append(f"{name}.{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return unique_names


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise Refused(
            f"{name} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}; if the file "
            "has one row per sensor, set world.transpose=true"
        )


def format_list(items: Sequence[Any], max_items: int = 24) -> str:
    text = ", ".join(map(str, items[:max_items]))
    return f"{text} and {len(items) - max_items:,} more" if len(items) > max_items else text


def to_strings(column: pd.Series) -> pd.Series:
    """Convert to stripped strings, with NA for each of `NA_VALUES`."""
    stripped = column.astype("string[pyarrow]").str.strip()
    return stripped.mask(stripped.isin(NA_VALUES))


def detect_decimal_mark(cells: pd.Series) -> str | None:
    """Return the mark of the first unambiguous fraction. 1,234 and 1.234 are ambiguous."""
    is_fraction = cells.str.fullmatch(FRACTION_PATTERN, na=False)
    unambiguous = cells[is_fraction & ~cells.str.fullmatch(THOUSANDS_PATTERN, na=False)]
    return next(("," if "," in cell else "." for cell in unambiguous), None)


def parse_numbers(column: pd.Series, decimal: str) -> Array | None:
    """Return float64 values [R] with NaN for missing cells, or None for a text column.

    Raises `Refused` if a mostly numeric column has a cell that is not a number.
    """
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    cells = to_strings(column).str.lower().replace({"true": "1", "false": "0", "none": None})
    if decimal != AUTO:  # With an explicit decimal mark, other marks are thousands separators.
        ungrouped = cells.str.replace(rf"[^-+\d{decimal}](\d{{3}})\b", r"\1", regex=True)
        cells = cells.mask(cells.str.fullmatch(THOUSANDS_PATTERN, na=False), ungrouped)
    mark = detect_decimal_mark(cells) if decimal == AUTO else decimal
    if mark == ",":
        cells = cells.str.translate(str.maketrans(",.", ".,"))
    is_ambiguous = cells.str.fullmatch(THOUSANDS_PATTERN, na=False) & (mark is None)
    values = pd.to_numeric(cells.mask(is_ambiguous), errors="coerce")
    unparsed = to_strings(column)[values.isna() & cells.notna()]
    if unparsed.empty:
        return values.to_numpy(float, na_value=np.nan)
    quantity_fraction = cells.str.fullmatch(QUANTITY_PATTERN).mean()
    if quantity_fraction < 0.5 and values.nunique() < max(10, cells.nunique() / 5):
        return None
    fix = "replace the value with a number or an empty cell"
    if re.fullmatch(f"{THOUSANDS_PATTERN}|{FRACTION_PATTERN}", unparsed.iloc[0], re.ASCII):
        fix = "set the decimal separator with \"world.decimal=','\" or \"world.decimal='.'\""
    raise Refused(
        f"{column.name} is {unparsed.iloc[0]!r:.60} in data row {unparsed.index[0] + 1}, which "
        f"cannot be parsed as a number; {fix}, or exclude the column with world.ignore"
    )


def parse_labels(column: pd.Series) -> tuple[Array, list[Any]]:
    """Return each row's index [R] into the sorted unique values (-1 if missing), and the values."""
    raw_codes, raw_labels = pd.factorize(column)
    cells = pd.Series(raw_labels)
    if cells.dtype.kind not in "biuf":
        cells = to_strings(cells).str.normalize("NFC")
        values = pd.to_numeric(cells, errors="coerce")
        if (values.notna() | cells.isna() | cells.isin(["None"])).all():
            cells = values
    codes, labels = pd.factorize(cells, sort=True)
    labels = [int(v) if isinstance(v, float) and v.is_integer() else v for v in labels.tolist()]
    return np.append(codes, -1)[raw_codes], labels


def is_integral(values: Array) -> bool:
    """Return whether every value other than NaN is an integer."""
    return not (np.floor(values) < values).any()
