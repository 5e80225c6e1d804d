"""Search with Optuna on validation errors, and promote on exam errors from unused seeds."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import optuna
from optuna.distributions import distribution_to_json

from frame_ecology.analysis.promotion.ledger import (
    LEDGER_FILE,
    Changes,
    Entry,
    Ledger,
    Trial,
    apply_changes,
)
from frame_ecology.analysis.promotion.space import SearchSpace, list_boundary_points
from frame_ecology.configs.composing import compose_jobs
from frame_ecology.configs.overrides import parse_hydra_override
from frame_ecology.configs.settings import RUNTIME_KEYS
from frame_ecology.errors import Refused
from frame_ecology.randomness import create_rng
from frame_ecology.records.directory import create_launch_id, lock_directory
from frame_ecology.records.files import translate_read_errors
from frame_ecology.records.record import Record
from frame_ecology.stats.significance import compare_with_champion
from frame_ecology.sweeps.finished import require_finished
from frame_ecology.sweeps.planning import plan_runs
from frame_ecology.sweeps.sweep import execute_plans, plan_and_lock

# The exam seeds of round r start at `seed + r * SEEDS_PER_ROUND`, and selection seeds at `seed`.
SEEDS_PER_ROUND = 1000


class SearchBudget(NamedTuple):
    """The number of trials and of seeds in each round."""

    trials: int = 6
    selection_seeds: int = 2
    exam_seeds: int = 10


@contextlib.contextmanager
def open_evolution(
    start: Sequence[str], space: SearchSpace, out: Path, budget: SearchBudget, quiet: bool = False
) -> Iterator["Evolution"]:
    """Lock `out`, and resume its ledger or create one. `start` defines the first champion."""
    # Also plan the search space's boundary points, so that a key without effect is rejected before
    # round 1.
    points = [{}, *list_boundary_points(space)]
    jobs = compose_jobs(apply_changes(start, changes) for changes in points)
    settings, start_info = jobs[0].settings, plan_runs(jobs, out)[0].info
    runtime_overrides = [text for text in start if _is_runtime_override(text)]
    stored_overrides = [text for text in start if not _is_runtime_override(text)]
    terms = {
        "starting settings": start_info["setting"],
        "seed": settings.seed,
        "cycles": settings.cycles,
        "search space": {key: distribution_to_json(space[key]) for key in space},
        "count of selection seeds": budget.selection_seeds,
    }
    launch_id = create_launch_id()
    with lock_directory(out, launch_id):
        if (out / LEDGER_FILE).exists():
            ledger = _resume_ledger(out, terms, space)
            ledger.start = stored_overrides
        elif any(out.glob("runs/*")):
            raise Refused(
                f"out={out} has runs but no {LEDGER_FILE}, so those runs may already have used the "
                "exam seeds; choose a new or empty directory"
            )
        else:
            judge = start_info["result"]["judge_version"]
            entry = Entry(round=0, verdict="start", source="human", changes={}, judge_version=judge)
            ledger = Ledger(start=stored_overrides, terms=terms, entries=[entry])
            ledger.save(out)
        runtime_overrides.append(f"launch='{launch_id}'")
        yield Evolution(ledger, space, budget, out, runtime_overrides, quiet)


def _is_runtime_override(override: str) -> bool:
    """Return whether the override cannot affect results, and so is not stored in the ledger."""
    key = parse_hydra_override(override).key_or_group.partition(".")[0]
    return key in RUNTIME_KEYS and key != "cycles"


def _resume_ledger(out: Path, terms: dict[str, object], space: SearchSpace) -> Ledger:
    ledger = Ledger.load(out)
    if mismatches := [name for name, value in terms.items() if ledger.terms.get(name) != value]:
        raise Refused(
            f"this command and the ledger in out={out} have different values of {mismatches[0]!r}; "
            "repeat the original command, or choose a new out"
        )
    # Validate the stored values against the search space with Optuna, so that an edited ledger
    # cannot name code to import.
    with translate_read_errors(out / LEDGER_FILE):
        for entry in ledger.entries:
            for changes in entry.changes, *(trial.changes for trial in entry.trials):
                _build_optuna_trial(changes, 0, space)
    return ledger


def _build_optuna_trial(
    changes: Changes, error: float, space: SearchSpace
) -> optuna.trial.FrozenTrial:
    return optuna.trial.create_trial(
        params=changes, distributions={key: space[key] for key in changes}, value=error
    )


@dataclass
class Evolution:
    ledger: Ledger
    space: SearchSpace
    budget: SearchBudget
    out: Path
    runtime_overrides: Sequence[str]
    quiet: bool
    has_printed_notes: bool = False  # Ensures that the log parser's notes are printed only once.

    def run_rounds(self, round_count: int) -> Iterator[Entry]:
        """Yield each decided round until the ledger has `round_count`, resuming a pending one."""
        ledger = self.ledger
        while ledger.is_pending or len(ledger.rounds) < round_count:
            if not ledger.is_pending:
                ledger.entries.append(self._select_challenger(len(ledger.rounds) + 1))
                # Save the ledger before the exam, so that an interrupted exam resumes with the same
                # challenger and seeds.
                ledger.save(self.out)
            ledger.entries[-1] = self._evaluate_challenger(ledger.entries[-1])
            ledger.save(self.out)
            yield ledger.entries[-1]

    def _select_challenger(self, round_number: int) -> Entry:
        start_time, seed = time.monotonic(), self.ledger.terms["seed"]
        candidates = self._propose_candidates(round_number)
        runs = self.run_candidates(candidates, range(seed, seed + self.budget.selection_seeds))
        errors = [statistics.fmean(_get_errors(records, "validation_error")) for records in runs]
        trials = [
            Trial(changes=changes, validation_error=error)
            for changes, error in zip(candidates, errors, strict=True)
        ]
        best = errors.index(min(errors))
        first_exam_seed = seed + round_number * SEEDS_PER_ROUND
        return Entry(
            round=round_number,
            verdict="pending",
            source="pending",
            changes=candidates[best],
            judge_version=runs[best][0].result["judge_version"],
            frame_steps=_count_frame_steps(runs),
            seconds=time.monotonic() - start_time,
            trials=trials,
            seeds=list(range(first_exam_seed, first_exam_seed + self.budget.exam_seeds)),
        )

    def _propose_candidates(self, round_number: int) -> list[Changes]:
        """Sample the `judge.*` keys once for the round, and the other keys once for each trial."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seed = int(create_rng(self.ledger.terms["seed"], "evolve", round_number).integers(2**32))
        sampler = optuna.samplers.TPESampler(
            seed=seed, n_startup_trials=self.budget.trials, multivariate=False
        )
        study, space = optuna.create_study(sampler=sampler), self.space
        for trial in (trial for entry in self.ledger.rounds for trial in entry.trials):
            study.add_trial(_build_optuna_trial(trial.changes, trial.validation_error, space))
        judge_space = {key: space[key] for key in space if key.lstrip("+").startswith("judge.")}
        trial_space = {key: space[key] for key in space if key not in judge_space}
        judge_changes = study.ask(judge_space).params
        trial_count = self.budget.trials if trial_space else 1
        return [judge_changes | study.ask(trial_space).params for _ in range(trial_count)]

    def _evaluate_challenger(self, entry: Entry) -> Entry:
        start_time = time.monotonic()
        runs = self.run_candidates([self.ledger.champion.changes, entry.changes], entry.seeds)
        champion, challenger = (_get_errors(records, "exam_error") for records in runs)
        difference = compare_with_champion(champion, challenger, entry.round)
        update = {
            "verdict": "promoted" if difference.verdict == "better" else "not promoted",
            "source": "automatic",
            "frame_steps": entry.frame_steps + _count_frame_steps(runs),
            "seconds": entry.seconds + time.monotonic() - start_time,
            "champion_errors": champion,
            "challenger_errors": challenger,
            "test": difference._asdict(),
        }
        return entry.model_copy(update=update)

    def run_candidates(
        self, candidates: Sequence[Changes], seeds: Sequence[int]
    ) -> list[Sequence[Record]]:
        """Run each candidate with each seed, and return the records by candidate."""
        jobs = compose_jobs(
            [*self.ledger.build_overrides(changes), *self.runtime_overrides, f"seed={seed}"]
            for changes in candidates
            for seed in seeds
        )
        with plan_and_lock(jobs, self.out) as (out, plans):
            execute_plans(plans, out, self.quiet, with_notes=not self.has_printed_notes)
        self.has_printed_notes = True
        records = [plan.record for plan in plans]
        # A failed run only penalises its candidate; an error is raised only if every run failed.
        finished = [record for record in records if record.info["status"] == "done"]
        require_finished(finished or records, self.ledger.terms["cycles"])
        return list(itertools.batched(records, len(seeds)))


def _get_errors(records: Sequence[Record], key: str) -> list[float]:
    """A run that failed or diverged has an infinite error."""
    errors = (record.result.get(key, math.inf) for record in records)
    return [error if math.isfinite(error) else math.inf for error in errors]


def _count_frame_steps(runs: Sequence[Sequence[Record]]) -> int:
    """A run that two candidates share counts once."""
    steps = {record.path: record.result.get("frame_steps", 0) for record in itertools.chain(*runs)}
    return sum(steps.values())
