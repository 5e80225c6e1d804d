"""File formats: parse a file's bytes, or convert a DataFrame, into a `Table`."""

__lazy_modules__ = ["python_calamine", "scipy.io", "scipy.sparse"]

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet
from pandas.io.common import get_handle, infer_compression
from python_calamine import SheetVisibleEnum
from scipy.io import loadmat
from scipy.sparse import issparse

from frame_ecology.configs.logs import LogSettings
from frame_ecology.errors import Refused, format_error
from frame_ecology.worlds.logs.delimited import parse_delimited
from frame_ecology.worlds.logs.table import (
    Array,
    Table,
    check_column_count,
    format_list,
    make_unique_names,
)

# The limit on a log's size, applied on disk, after decompression, and as float64 arrays.
MAX_BYTES = 2_000_000_000
TEXT_SUFFIXES = (".csv", ".tsv", ".dat", ".txt")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
ARRAY_SUFFIXES = (".npz", ".npy", ".mat")
SUPPORTED_FORMATS = "CSV or other text, Parquet, .xlsx, .mat, .npz or .npy"


def get_suffix(name: str) -> str:
    """Return the format's suffix: `.csv` for both `a.csv` and `a.csv.gz`."""
    return Path(Path(name).stem if infer_compression(name, "infer") else name).suffix.lower()


def parse_file(name: str, data: bytes, settings: LogSettings) -> Table:
    suffix = get_suffix(name)
    try:
        data = _decompress_file(name, data)
        check_size(name, _compute_loaded_size(suffix, data))
        if not data:
            raise Refused(f"{name} is empty; export the file again")
        if suffix in PARQUET_SUFFIXES:
            return convert_dataframe(name, pd.read_parquet(io.BytesIO(data)))
        if suffix == ".mat":
            return _parse_matlab(name, data, settings)
        if suffix in ARRAY_SUFFIXES:
            return _convert_arrays(name, _load_numpy(data), settings)
        if suffix in WORKBOOK_SUFFIXES:
            return _parse_workbook(name, data, settings)
        return parse_delimited(name, _convert_to_utf8(name, data, settings.encoding), settings)
    except Refused:
        raise
    except Exception as error:
        raise Refused(
            f"{name} cannot be parsed ({format_error(error)}); export the file again"
        ) from None


def check_size(name: str, byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise Refused(
            f"{name} has a size of at least {byte_count:,} bytes, which exceeds the limit of "
            f"{MAX_BYTES / 1e9:g} GB; save a subset of the rows or columns"
        )


def _decompress_file(name: str, data: bytes) -> bytes:
    """Decompress at most `MAX_BYTES + 1` bytes, according to the suffix of `name`."""
    compression = infer_compression(name, "infer")
    if compression is None:
        return data
    # Decompress Zstandard here, because pandas would require the `zstandard` package.
    if compression == "zstd":
        return pyarrow.input_stream(io.BytesIO(data), compression).read(MAX_BYTES + 1)
    with get_handle(io.BytesIO(data), "rb", compression=compression, is_text=False) as file:
        return file.handle.read(MAX_BYTES + 1)


def _compute_loaded_size(suffix: str, data: bytes) -> int:
    if suffix in PARQUET_SUFFIXES:
        metadata = pyarrow.parquet.read_metadata(io.BytesIO(data))
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = (group.column(index) for group in groups for index in range(group.num_columns))
        # 8 bytes per float64; `num_values` counts every element of a list column.
        return 8 * sum(chunk.num_values for chunk in chunks)
    if data.startswith(b"PK\3\4"):
        return sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
    return len(data)


def _convert_to_utf8(name: str, data: bytes, encoding: str) -> bytes:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read().removeprefix("\ufeff")
        # NUL characters indicate UTF-16 or a binary format; the prefixes indicate JSON or markup.
        if text[:100].count("\0") < 10 and not text.startswith(("{", "[{", "[\n", "<?", "<!")):
            return text.encode()
    except (UnicodeError, LookupError):
        pass
    raise Refused(
        f"{name} is not {encoding.upper()} delimited text, nor of another known format "
        f"({SUPPORTED_FORMATS}); save it as UTF-8 CSV, or set its encoding, as in "
        "world.encoding=cp1252 or utf-16"
    )


def convert_dataframe(name: str, dataframe: pd.DataFrame) -> Table:
    """Expand list columns, and turn a named or time-like index into a column."""
    index = dataframe.index
    is_sorted = index.is_monotonic_increasing or index.is_monotonic_decreasing
    if any(index.names) or index.dtype.kind in "mM" or (index.dtype.kind == "f" and is_sorted):
        dataframe = dataframe.drop(columns=index.names, errors="ignore").reset_index()
    columns: list[tuple[str, Any]] = []
    notes = []
    for key, column in dataframe.reset_index(drop=True).items():
        first = next(iter(column.dropna()), None) if column.dtype.kind == "O" else None
        if isinstance(first, np.ndarray | list | tuple):
            columns += _split_columns(str(key), _stack_lists(column))
            if column.hasnans:
                notes.append(f"null lists, treated as missing: {column.isna().sum():,} in {key}")
        else:
            # Replace dict and bytes cells, such as images, with a placeholder to avoid converting
            # them to strings.
            columns.append((str(key), "data" if isinstance(first, dict | bytes) else column))
    return _build_table(name, columns)._replace(notes=tuple(notes))


def _stack_lists(column: pd.Series) -> Array:
    """Stack a column of equally long lists into an array [R, ...], with NaN for null rows."""
    lists = column.dropna()
    if len(set(map(np.shape, lists))) > 1:
        raise Refused(
            f"the lists in column {column.name} differ in length (shapes "
            f"{sorted(set(map(np.shape, lists)))[:3]}); pad the lists to equal length, or drop the "
            "column"
        )
    stacked = np.stack(lists.tolist())
    if not column.hasnans:
        return stacked
    check_size(str(column.name), 8 * len(column) * stacked[0].size)
    rows = pd.DataFrame(stacked.reshape(len(lists), -1), index=lists.index)
    return rows.reindex(column.index).to_numpy()


def _parse_workbook(name: str, data: bytes, settings: LogSettings) -> Table:
    """Parse the longest visible sheet via CSV, because it can have titles and totals too."""
    with pd.ExcelFile(io.BytesIO(data), engine="calamine") as workbook:
        metadata = workbook.book.sheets_metadata
        hidden = {sheet.name for sheet in metadata if sheet.visible != SheetVisibleEnum.Visible}
        visible = [sheet for sheet in workbook.sheet_names if sheet not in hidden]
        sheets = pd.read_excel(workbook, visible, header=None, dtype=object, na_filter=False)
    longest, *others = sorted(sheets, key=lambda sheet: -len(sheets[sheet]))
    if others and len(sheets[others[0]]) >= 100:
        raise Refused(
            f"{name} has several sheets with at least 100 rows ({longest} and {others[0]}); save "
            "each sheet as a separate file"
        )
    text = sheets[longest].to_csv(header=False, index=False, lineterminator="\n")
    table = parse_delimited(name, text.encode(), settings.model_copy(update={"separator": ","}))
    return table._replace(notes=(f"sheet: {longest}, of {len(sheets)} visible", *table.notes))


def _load_numpy(data: bytes) -> Mapping[str, Any]:
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    if not isinstance(loaded, np.ndarray):
        return loaded
    return {field: loaded[field] for field in loaded.dtype.names or ()} or {"": loaded}


def _parse_matlab(name: str, data: bytes, settings: LogSettings) -> Table:
    """Struct fields get dotted names, and sparse matrices are converted to dense arrays."""
    try:
        contents = loadmat(io.BytesIO(data), simplify_cells=True, spmatrix=False)
    except NotImplementedError:
        raise Refused(f"{name} is in MATLAB's -v7.3 format; save it with -v7") from None
    fields = pd.json_normalize(contents).iloc[0]
    variables = {str(key): value for key, value in fields.items() if not str(key).startswith("__")}
    ignored = settings.ignore or ()
    sparse = [key for key, value in variables.items() if issparse(value) and key not in ignored]
    check_size(name, 8 * sum(math.prod(variables[key].shape) for key in sparse))
    variables |= {key: variables[key].toarray().squeeze() for key in sparse}
    notes = (f"sparse matrices, converted to dense: {format_list(sparse)}",) if sparse else ()
    return _convert_arrays(name, variables, settings)._replace(notes=notes)


def _convert_arrays(name: str, variables: Mapping[str, Any], settings: LogSettings) -> Table:
    """Scalars are dropped, and arrays in `settings.ignore` are never loaded."""
    ignored = [key for key in variables if key in (settings.ignore or ())]
    loaded = {key: np.asarray(variables[key]) for key in variables if key not in ignored}
    arrays = {key: array for key, array in loaded.items() if array.ndim}
    if settings.transpose:
        arrays = {key: array.T for key, array in arrays.items()}
    if object_arrays := [key for key, array in arrays.items() if array.dtype.hasobject]:
        raise Refused(
            f"{name} contains cell arrays or objects ({format_list(object_arrays)}); save each "
            "recording as a file of numeric arrays and pass their directory, or exclude those "
            "variables with world.ignore"
        )
    row_counts = set(map(len, arrays.values()))
    if len(row_counts) != 1 or any(array.ndim > 2 for array in arrays.values()):
        shapes = format_list([f"{key} {list(array.shape)}" for key, array in arrays.items()])
        raise Refused(
            f"{name} contains {shapes or 'no arrays'}, but each array must have shape [rows] or "
            "[rows, sensors]; exclude the other arrays with world.ignore, or set "
            "world.transpose=true"
        )
    if settings.transpose and all(array.ndim == 1 for array in arrays.values()):
        raise Refused(
            f"world.transpose=true, but {name} contains no matrix to transpose; remove the setting"
        )
    columns = [column for key, array in arrays.items() for column in _split_columns(key, array)]
    return _build_table(name, columns + [(key, np.nan) for key in ignored])


def _split_columns(name: str, array: Array) -> list[tuple[str, Any]]:
    """Split an array [R, ...] into (column name, values [R]) pairs."""
    array = array.astype(str if array.dtype.kind == "S" else array.dtype.newbyteorder("="))
    columns = array.reshape(len(array), -1).T
    check_column_count(name or "the array", len(columns))
    if name and len(columns) == 1:
        return [(name, columns[0])]
    prefix = f"{name}_" if name else "column"
    return [(f"{prefix}{index}", column) for index, column in enumerate(columns)]


def _build_table(name: str, columns: list[tuple[str, Any]]) -> Table:
    names = make_unique_names([key for key, _ in columns])
    cells = dict(zip(names, (column for _, column in columns), strict=True))
    return Table(name, pd.DataFrame(cells, copy=False))
