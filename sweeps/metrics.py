"""Add `validate_every` and `metrics` columns to cycles.csv. They cannot affect training."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from frame_ecology.ecology.import_utils import import_object
from frame_ecology.ecology.run import Run
from frame_ecology.errors import Refused
from frame_ecology.records.record import VERSION_KEYS
from frame_ecology.sweeps.evaluation import FINAL_RESULTS, Evaluator

RESERVED_COLUMNS = (*FINAL_RESULTS, *VERSION_KEYS, "cycles", "seed")


def add_metrics(row: dict[str, Any], run: Run, evaluator: Evaluator) -> None:
    if interval := run.settings.validate_every:
        row["validation_error"] = (
            None if row["cycle"] % interval else evaluator.compute_current_validation_error()
        )
    for path in run.settings.metrics:
        output = import_object("metrics", path)(run.build_view())
        columns = output if isinstance(output, Mapping) else {path.split(".")[-1]: output}
        for name, value in columns.items():
            if name in row or name in RESERVED_COLUMNS or not isinstance(name, str):
                cause = f"the metric {path} returned the key {name!r}"
                raise Refused(f"{cause}, which is in use or not a string; choose another name")
            row[name] = _convert_to_number(value, path)


def _convert_to_number(value: Any, path: str) -> float | None:
    if isinstance(value, np.generic | np.ndarray | torch.Tensor) and not value.ndim:
        value = value.item()
    if value is None or isinstance(value, numbers.Real):
        return value  # type: ignore[return-value]
    expected = "a number, None, or a dict of those"
    raise Refused(f"the metric {path} returned a {type(value).__name__}; return {expected}")
