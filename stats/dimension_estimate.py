"""Estimate a world's state dimension from the results of several seeds."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from frame_ecology.errors import pluralize
from frame_ecology.stats import agreement
from frame_ecology.stats.significance import beats_mean

# No dimension is reported if the median over the seeds reaches one of the next three limits.
MIN_LINEAR_ERROR_RATIO = 0.8  # The linear model's error divided by the winner's error.
MIN_LARGER_MODEL_RATIO = 0.65  # The best larger model's error divided by the winner's error.
MAX_ONE_STEP_ERROR = 0.6  # The winner's one-step prediction error, in standard deviations.
# Violating one of the next two limits adds a remark, but does not reject the estimate.
MIN_STEPS_PER_COLUMN = 200
MAX_OUT_OF_RANGE_FRACTION = 0.2


class SeedResult(NamedTuple):
    """One run's dimension and exam errors. The field names are the columns of `baselines.csv`."""

    seed: int
    size: int
    winner: float
    persistence: float
    linear: float
    mean: float
    # Whether the run reached the `cycles` limit before its stopping rule was met.
    cut_short: bool = False


class Diagnostics(NamedTuple):
    """Measurements of one run that can invalidate an estimate, or explain why there is none."""

    steps_per_column: float = math.inf  # The number of training steps per sensor or control.
    # The fraction of exam rows outside the training data's range.
    out_of_range_fraction: float = 0.0
    larger_model_ratio: float = 1.0  # The best larger model's error divided by the winner's error.
    # The winner's one-step prediction error in standard deviations; 0 if it was not measured.
    one_step_error: float = 0.0
    suspected_inputs: Sequence[str] = ()  # The names of sensors that behave like control inputs.


class DimensionEstimate(NamedTuple):
    """The field names are keys of `discovery.json`."""

    size: int | None
    verdict: str
    remarks: list[str]


def estimate_dimension(
    seeds: Sequence[SeedResult],
    observation_dim: int,
    diagnostics: Sequence[Diagnostics] = (Diagnostics(),),
) -> DimensionEstimate:
    seed_count, sizes = len(seeds), sorted(seed.size for seed in seeds)
    remarks = []
    if truncated_count := sum(seed.cut_short for seed in seeds):
        remarks.append(
            f"{truncated_count} of {seed_count} runs reached the limit on cycles before they "
            "settled; raise cycles"
        )
    data_problems = _list_data_problems(diagnostics[0])
    if reason := _find_rejection_reason(seeds, diagnostics):
        verdict = "; ".join(["no size found", reason, *data_problems])
        return DimensionEstimate(None, verdict, remarks)

    if linear_wins := sum(seed.linear < seed.winner for seed in seeds):
        remarks.append(
            "the linear model predicts better than the winner "
            f"on {linear_wins} of {seed_count} seeds"
        )
    remarks += data_problems
    size = statistics.median_low(sizes)
    if size == observation_dim and diagnostics[0].one_step_error == 0:
        remarks.append("the size equals the number of sensors; rules=rollout can find a larger one")
    if seed_count < 3:
        remarks.append("too few seeds to tell whether this size is reproducible; use 5 or more")
    verdict = f"size {size} ({sizes[0]}-{sizes[-1]} over {pluralize(seed_count, 'seed')})"
    return DimensionEstimate(size, verdict, remarks)


def _find_rejection_reason(
    seeds: Sequence[SeedResult], diagnostics: Sequence[Diagnostics]
) -> str | None:
    """Return why the results do not support an estimate, or None if they do."""
    if not agreement.has_quorum([_beats_baselines(seed.winner, seed) for seed in seeds]):
        return _describe_training_failure(seeds, bool(_list_data_problems(diagnostics[0])))
    ratio = statistics.median(seed.linear / seed.winner for seed in seeds)
    if ratio <= MIN_LINEAR_ERROR_RATIO:
        return f"the linear model predicts better, with {1 - ratio:.0%} less error"
    ratio = statistics.median(run.larger_model_ratio for run in diagnostics)
    if ratio <= MIN_LARGER_MODEL_RATIO:
        return f"the error does not level off with size: more knobs cut it by {1 - ratio:.0%}"
    error = statistics.median(run.one_step_error for run in diagnostics)
    if error >= MAX_ONE_STEP_ERROR:
        return f"noise hides the size: the one-step error is {error:.0%} of a standard deviation"
    sizes = sorted(seed.size for seed in seeds)
    if not agreement.has_quorum(agreement.mark_agreeing_seeds(sizes)):
        return f"the seeds disagree ({', '.join(map(str, sizes))})"
    return None


def _list_data_problems(diagnostics: Diagnostics) -> list[str]:
    problems = []
    if names := ",".join(diagnostics.suspected_inputs):
        problems.append(
            f"{names} may be an input rather than a sensor; if so, set world.controls=[{names}]"
        )
    if (fraction := diagnostics.out_of_range_fraction) >= MAX_OUT_OF_RANGE_FRACTION:
        problems.append(
            f"{fraction:.0%} of the exam lies outside the training range, as after a drift"
        )
    if (steps := diagnostics.steps_per_column) < MIN_STEPS_PER_COLUMN:
        problems.append(f"there may be too little data, with {steps:.0f} training steps per column")
    return problems


def _describe_training_failure(seeds: Sequence[SeedResult], has_data_problem: bool) -> str:
    baselines = "the baselines (persistence and the mean)"
    win_count = sum(_beats_baselines(seed.winner, seed) for seed in seeds)
    summary = f"the winner beats {baselines} on {win_count} of {len(seeds)} seeds"
    if agreement.has_quorum([_beats_baselines(seed.linear, seed) for seed in seeds]):
        return f"{summary}, though the linear model beats them"
    if win_count:
        return summary
    hint = "" if has_data_problem else ": the readings may be noise, or nearly constant"
    return f"nothing beats {baselines}{hint}"


def _beats_baselines(error: float, seed: SeedResult) -> bool:
    return error < seed.persistence and beats_mean(error, seed.mean)
