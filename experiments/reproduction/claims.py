"""Claims as data. A claim is evaluated on a study's table, which has one row per seed."""

import math
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

import pandas as pd

from frame_ecology.stats import intervals

NO_VERDICT = "none (tiny run)"


class CheckResult(NamedTuple):
    passed: bool
    measured: str
    interval: str


class ClaimRow(NamedTuple):
    """A claim's columns of `claims.csv`. Values of its checks are joined in order by semicolons."""

    claim: str
    statement: str
    chapter: str
    measured: str
    interval: str
    verdict: str
    passes_if: str
    passed: str
    seeds: str


class Check(NamedTuple):
    """A statistic across seeds, and the inclusive range in which it passes.

    Attributes:
        statistic: The statistic; "share" is the proportion of seeds on which `of` is true.
        of: A column of the study's table, or an expression such as "exam < persistence".
        least: The lower bound.
        most: The upper bound.
        surely: Whether the whole confidence interval must also lie within the bounds.
    """

    statistic: Literal["median", "mean", "share"]
    of: str
    least: float = -math.inf
    most: float = math.inf
    surely: bool = False

    def __str__(self) -> str:
        if self.least == self.most or (self.statistic == "share" and self.least == 1):
            condition = f"is {self.least:.4g}"
        elif math.isinf(self.least):
            condition = f"is at most {self.most:.4g}"
        elif math.isinf(self.most):
            condition = f"is at least {self.least:.4g}"
        else:
            condition = f"is from {self.least:.4g} to {self.most:.4g}"
        if self.surely:
            condition += ", interval and all"
        return f"{self.statistic}({self.of}) {condition}"

    def find_missing_rows(self, table: pd.DataFrame) -> pd.Series:
        """Return a mask of the rows that have NaN in a column that `of` names."""
        return table[table.columns.intersection(re.findall(r"\w+", self.of))].isna().any(axis=1)

    def evaluate_table(self, table: pd.DataFrame) -> CheckResult:
        # Mask rows with missing values as NaN. A comparison with NaN evaluates to False (0), which
        # would otherwise pass an upper bound.
        values = table.eval(self.of).astype(float).mask(self.find_missing_rows(table))
        if missing_count := values.isna().sum():
            return CheckResult(False, f"no value on {missing_count} of {len(values)} seeds", "-")
        estimate = getattr(intervals, self.statistic)(values)
        tested_values = estimate if self.surely else [estimate.value]
        passed = all(self.least <= value <= self.most for value in tested_values)
        if self.statistic == "share":
            measured = f"{values.sum():g} of {len(values)}"
        else:
            value_range = _format_range(values.min(), values.max())
            measured = f"{_format_number(estimate.value)} (range {value_range})"
        interval = "-" if math.isnan(estimate.low) else _format_range(estimate.low, estimate.high)
        return CheckResult(passed, measured, interval)


class Claim(NamedTuple):
    """A statement, and the checks that must all pass for it to hold.

    Attributes:
        name: The claim's id in `claims.csv`.
        statement: The claim as a sentence.
        checks: The checks on the study's table.
        chapter: The value that the chapter reports; empty if the claim is not the chapter's.
        seeds: The rows of the table to check; all of them if None.
    """

    name: str
    statement: str
    checks: Sequence[Check]
    chapter: str = ""
    seeds: range | None = None

    def evaluate_table(self, table: pd.DataFrame) -> ClaimRow:
        table = table.reindex(self.seeds) if self.seeds else table
        results = [check.evaluate_table(table) for check in self.checks]
        if all(result.passed for result in results):
            verdict = "reproduced" if self.chapter else "holds"
        else:
            verdict = "not reproduced" if self.chapter else "fails"
        return self._build_row(table, results, verdict)

    def summarize_tiny_table(self, table: pd.DataFrame) -> ClaimRow:
        """Return the statistics of the claim's seeds that a tiny run covered, with no verdict."""
        table = table[table.index.isin(self.seeds)] if self.seeds else table
        results, not_run = [], CheckResult(False, "not run", "-")
        for check in self.checks:
            complete_rows = table[~check.find_missing_rows(table)]
            results.append(check.evaluate_table(complete_rows) if len(complete_rows) else not_run)
        row = self._build_row(table, results, NO_VERDICT)
        return row._replace(passed="; ".join("-" for _ in results))

    def _build_row(self, table: pd.DataFrame, results: list[CheckResult], verdict: str) -> ClaimRow:
        return ClaimRow(
            claim=self.name,
            statement=self.statement,
            chapter=self.chapter,
            measured="; ".join(result.measured for result in results),
            interval="; ".join(result.interval for result in results),
            verdict=verdict,
            passes_if="; ".join(map(str, self.checks)),
            passed="; ".join("yes" if result.passed else "no" for result in results),
            seeds=f"{table.index.min()} to {table.index.max()}" if len(table) else "none",
        )


def _format_number(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _format_range(low: float, high: float) -> str:
    return f"{_format_number(low)} to {_format_number(high)}"
