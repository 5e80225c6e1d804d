"""The effect of the search budget on a planner's reported and realised values.

N counts scenes, M the plans per scene, and B budgets.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from numpy.typing import NDArray

from frame_ecology.stats import best_of, intervals
from frame_ecology.stats.intervals import Estimate


class PlanValues(NamedTuple):
    """The value of every plan [N, M]. Higher is better."""

    reported: NDArray  # The values that the model predicts.
    realised: NDArray  # The values measured by executing the plans in the world.


class BudgetCurves(NamedTuple):
    """The value of the selected plan, for each scene and budget [N, B]."""

    reported: NDArray
    realised: NDArray
    perfect: NDArray  # The realised value when the simulator itself selects the plan.

    @property
    def gap(self) -> NDArray:
        return self.reported - self.realised


@dataclass(frozen=True)
class BestOfKResult:
    """Best-of-K results, with one list entry per budget. The field names are keys of audit.json."""

    budgets: list[int]
    reported: list[Estimate]
    realised: list[Estimate]
    gap: list[Estimate]
    perfect: list[Estimate]
    bound: list[float]  # Upper bound on the expected maximum of K standard normal samples.
    exact: list[float]  # The exact expected maximum of K standard normal samples.
    delta: Estimate  # Standard deviation of the model's value errors.
    enough: Estimate  # K*, the smallest budget that achieves nearly all of the largest gain.
    gain: Estimate  # The realised value at budget `enough` minus a random plan's value.
    beats_random: bool
    peak: int  # The budget with the highest realised value.
    fall: Estimate  # The realised value at budget `peak` minus that at the largest budget.


def compute_budget_curves(values: PlanValues, budgets: Sequence[int]) -> BudgetCurves:
    return BudgetCurves(
        reported=best_of.compute_best_of_k(budgets, values.reported, values.reported),
        realised=best_of.compute_best_of_k(budgets, values.reported, values.realised),
        perfect=best_of.compute_best_of_k(budgets, values.realised, values.realised),
    )


def evaluate_best_of_k(
    selection_values: PlanValues,
    report_values: PlanValues,
    budgets: Sequence[int],
    gain_fraction: float,
) -> BestOfKResult:
    """Select budgets on `selection_values`, and estimate all results on `report_values`."""
    selection_curves = compute_budget_curves(selection_values, budgets).realised
    sufficient_budget = best_of.estimate_sufficient_budget(budgets, selection_curves, gain_fraction)
    peak_index = int(selection_curves.mean(0).argmax())

    report_curves = compute_budget_curves(report_values, budgets)
    realised_at_sufficient_budget = report_curves.realised[
        :, budgets.index(int(sufficient_budget.value))
    ]
    gain = intervals.mean(realised_at_sufficient_budget - report_curves.realised[:, 0])
    return BestOfKResult(
        budgets=list(budgets),
        reported=intervals.estimate_column_means(report_curves.reported),
        realised=intervals.estimate_column_means(report_curves.realised),
        gap=intervals.estimate_column_means(report_curves.gap),
        perfect=intervals.estimate_column_means(report_curves.perfect),
        bound=[best_of.compute_maximum_bound(budget) for budget in budgets],
        exact=[best_of.compute_expected_maximum(budget) for budget in budgets],
        delta=best_of.estimate_error_std(*report_values),
        enough=sufficient_budget,
        gain=gain,
        beats_random=gain.low > best_of.GAIN_TOLERANCE,
        peak=budgets[peak_index],
        fall=intervals.mean(report_curves.realised[:, peak_index] - report_curves.realised[:, -1]),
    )
