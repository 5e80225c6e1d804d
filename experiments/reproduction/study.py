"""A study's definition, the `Lab` that executes its runs, and helpers that tabulate them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.configs.composing import Job, compose_grid
from frame_ecology.experiments.reproduction.claims import Claim
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep
from frame_ecology.sweeps.evaluation import FINAL_RESULTS
from frame_ecology.sweeps.finished import require_finished
from frame_ecology.sweeps.sweep import execute_plans, plan_and_lock

TINY_CYCLES, TINY_SEED_COUNT = 3, 2
TINY_SEARCH = ("search.readings=100", "search.replay=100")


@dataclass
class Lab:
    """The context that a study's `measure` function receives."""

    out: Path
    tiny: bool = False  # If True, run a smoke test with few seeds and cycles and no verdicts.
    runtime: Sequence[str] = ()  # Overrides of `device`, `backend` and `threads`.
    seeds: range = range(1, 9)
    # The judge versions of the study's runs, which are written to `claims.csv`.
    judge_versions: set[str] = field(default_factory=set)

    def size[T](self, full: T, tiny: T) -> T:
        """Return `tiny` under `--tiny`, and `full` otherwise."""
        return tiny if self.tiny else full

    def compose_jobs(self, *overrides: str, seeds: range | None = None) -> list[Job]:
        seeds = (seeds or self.seeds)[: self.size(None, TINY_SEED_COUNT)]
        return compose_grid([*overrides, *self.runtime, f"seed={','.join(map(str, seeds))}"])

    def runs(
        self,
        *overrides: str,
        cycles: int = 500,
        tiny: int = TINY_CYCLES,
        seeds: range | None = None,
    ) -> Sweep:
        """Execute every combination of the overrides on every seed, reusing finished runs.

        Args:
            overrides: Hydra overrides, which may list several values.
            cycles: The number of cycles of each run.
            tiny: The number of cycles under `--tiny`.
            seeds: The seeds; the study's if None.

        Returns:
            The finished runs.

        Raises:
            Refused: If an override is invalid or a run fails.
        """
        cycles = self.size(cycles, tiny)
        jobs = self.compose_jobs(*overrides, f"cycles={cycles}", seeds=seeds)
        # Use one directory per cycle count, because extending a run in place would replace the
        # winner that another study uses.
        with plan_and_lock(jobs, self.out / f"cycles-{cycles}") as (directory, plans):
            execute_plans(plans, directory, self.tiny, required=FINAL_RESULTS)
        records = require_finished([plan.record for plan in plans])
        self.judge_versions.update(record.result["judge_version"] for record in records)
        return Sweep(dict.fromkeys(records))


class Study(NamedTuple):
    """An experiment and its claims. Each module in `studies/` defines one as `STUDY`.

    Attributes:
        title: The heading in the report.
        text: The figure's caption, which contains no measured values.
        claims: The claims that are evaluated on the table.
        measure: A function that returns a table indexed by seed, and a figure.
        seeds: The default seeds of `lab.runs`.
        seconds: The approximate duration on two cores, with no runs reused.
        by_default: Whether `reproduce` runs the study when no study is named.
        place: The sort key in the report.
    """

    title: str
    text: str
    claims: Sequence[Claim]
    measure: Callable[[Lab], tuple[pd.DataFrame, Figure]]
    seeds: range
    seconds: int
    by_default: bool = True
    place: int = 50

    def create_lab(self, base_lab: Lab) -> Lab:
        return replace(base_lab, seeds=self.seeds, judge_versions=set())


def results(runs: Sequence[Record] | Sweep, name: str) -> pd.Series:
    """Return the result `name` of `run.json`, indexed by seed, for runs of one setting."""
    return pd.Series({run.settings["seed"]: run.result[name] for run in runs})


def tabulate_results(runs: Sweep, columns: Mapping[str, str]) -> pd.DataFrame:
    """Return a table indexed by seed. `columns` maps each column to the name of a result."""
    return pd.DataFrame({column: results(runs, name) for column, name in columns.items()})


def get_cycle_values(runs: Sweep, column: str, cycle: int) -> pd.Series:
    """Return a `column` of `cycles.csv` by seed, at `cycle` or at the end of a shorter run."""
    return pd.Series(
        {run.settings["seed"]: run.cycles[column].head(cycle).iloc[-1] for run in runs}
    )


def join_tables(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the tables' columns, each prefixed with its table's key and an underscore."""
    return pd.concat([table.add_prefix(f"{name}_") for name, table in tables.items()], axis=1)
