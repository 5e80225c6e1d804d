"""Compare one result column between the runs of two settings, A and B."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from frame_ecology.errors import Refused
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep
from frame_ecology.stats.significance import Difference, compare_means
from frame_ecology.sweeps.finished import require_finished

JUDGE_DEPENDENT_COLUMNS = ("best_score", "bar")


@dataclass(frozen=True)
class Comparison:
    column: str
    a: pd.Series  # The compared column's values for side A, indexed by seed.
    b: pd.Series

    @property
    def is_paired(self) -> bool:
        """Whether one side has all the seeds of the other. Runs of one seed share a world."""
        return len(self.a.index.intersection(self.b.index)) == min(len(self.a), len(self.b))

    @property
    def samples(self) -> tuple[pd.Series, pd.Series]:
        return self.a.align(self.b, join="inner") if self.is_paired else (self.a, self.b)

    @property
    def difference(self) -> Difference:
        return compare_means(*self.samples, paired=self.is_paired)

    @property
    def verdict(self) -> str:
        """B relative to A. Only an error column can be "better" or "worse"."""
        if self.difference.is_significant and not _is_error_column(self.column):
            return "lower" if self.difference.mean < 0 else "higher"
        return self.difference.verdict


def require_single_setting(sweep: Sweep, side: str) -> Sequence[Record]:
    """Return the finished runs of `side`, "A" or "B", which must differ only in their seed."""
    records, *other_settings = sweep.group_by_setting().values()
    if other_settings:
        keys = ", ".join(sweep.keys) or "their versions"
        raise Refused(
            f"side {side} has {len(other_settings) + 1} settings, which differ in {keys}; select "
            f"one with --{side.lower()} KEY=VALUE"
        )
    if len(records) < 2:
        raise Refused(
            f"side {side} has one seed, and a t-test needs at least 2; "
            "run with -m 'seed=range(1,9)'"
        )
    return require_finished(records)


def compare_runs(
    a: Sequence[Record], b: Sequence[Record], column: str = "exam_error"
) -> Comparison:
    comparison = Comparison(column, _get_values_by_seed(a, column), _get_values_by_seed(b, column))
    if _is_error_column(column):
        _check_same_exam(a[0], b[0])
    is_same_judge = a[0].result["judge_version"] == b[0].result["judge_version"]
    if column in JUDGE_DEPENDENT_COLUMNS and not is_same_judge:
        raise Refused(
            f"--column {column} is not comparable, because A and B have different judges; "
            "use --column exam_error"
        )
    return comparison


def _is_error_column(column: str) -> bool:
    return column.endswith("_error")


def _get_values_by_seed(records: Sequence[Record], column: str) -> pd.Series:
    for record in records:
        numeric = [name for name, value in record.result.items() if isinstance(value, int | float)]
        if column not in numeric:
            raise Refused(
                f"--column {column} is not a numeric result of {record.path}; "
                f"choose from {', '.join(numeric)}"
            )
        if not math.isfinite(value := record.result[column]):
            raise Refused(f"{record.path} diverged ({column}={value}); lower frames.rate")
    values = {record.settings["seed"]: record.result[column] for record in records}
    return pd.Series(values, dtype=float)


def _check_same_exam(a: Record, b: Record) -> None:
    exam_a, exam_b = _get_exam_settings(a), _get_exam_settings(b)
    for key in exam_a | exam_b:
        if exam_a.get(key) != exam_b.get(key):
            raise Refused(
                f"{key} is {exam_a.get(key)} in sweep A and {exam_b.get(key)} in sweep B, so "
                f"their exam errors are from different exams; run both with the same {key}"
            )


def _get_exam_settings(record: Record) -> dict[str, Any]:
    """Return the values that determine the exam. A log is identified by digest, not by path."""
    sources = record.info["sources"]
    digests = {f"the digest of {key}": sources[key] for key in sources if key.startswith("world")}
    ignored_keys = ("name", "path", "test") if "world.data" in sources else ("name",)
    world = {
        f"world.{key}": value
        for key, value in record.settings["world"].items()
        if key not in ignored_keys
    }
    return {"exam_version": record.result["exam_version"], **world, **digests}
