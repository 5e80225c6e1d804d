"""Detect files with the same rows, which would leak the exam into the training data."""

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from frame_ecology.worlds.logs.table import Array

WINDOW_ROWS = 10
MIN_SHARED_WINDOWS = 50


def find_duplicate_files(readings: Array, file_indices: Array) -> tuple[int, int] | None:
    """Return two of `file_indices` [R], one of which has most of the other's `readings` [R, O].

    Only windows that occur once per file are compared. Quantised sensors repeat windows by chance,
    but the probability that a window occurs exactly once in a file is at most 1/e.
    """
    if file_indices.min() == file_indices.max():
        return None
    with np.errstate(over="ignore"):
        # Compare in float32, because two file formats can store a value with different last digits.
        rounded = readings.astype(np.float32)
    hashes = _hash_rows(sliding_window_view(_hash_rows(rounded), WINDOW_ROWS))
    windows = pd.DataFrame({"file": file_indices[WINDOW_ROWS - 1 :], "hash": hashes})
    windows = windows.drop_duplicates(keep=False)
    windows["first"] = windows.groupby("hash")["file"].transform("min")
    shared = windows[windows["first"] != windows["file"]].value_counts(["first", "file"])
    row_counts = np.bincount(file_indices)
    for (first, second), count in shared[shared >= MIN_SHARED_WINDOWS].items():
        if count > min(row_counts[first], row_counts[second]) / 2:
            return first, second
    return None


def _hash_rows(matrix: Array) -> Array:
    return pd.util.hash_pandas_object(pd.DataFrame(matrix, copy=False), index=False).to_numpy()
