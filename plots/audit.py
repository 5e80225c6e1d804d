"""The audit's figure: planning value against search budget, with the theoretical bounds."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from frame_ecology.plots.style import BLACK, BLUE, GREEN, GREY, PINK, RED
from frame_ecology.stats.intervals import Estimate
from frame_ecology.stats.search_budget import BestOfKResult

TITLES = {"goal": "nearness to a goal", "direction": "progress along a direction"}
BOUND_LABEL = "δ√(2 ln K)"
THEORY_STYLE: dict[str, Any] = {"linestyle": "--", "linewidth": 0.9}
MARKER_LINE_STYLE: dict[str, Any] = {"color": BLACK, "linestyle": ":", "linewidth": 0.9}
Correlations = dict[str, dict[str, Estimate]]  # Keyed by objective name, then by signal name.


def draw_audit(
    search: dict[str, BestOfKResult],
    free_running: dict[str, list[float]],
    horizon: int,
    correlations: Correlations,
    signal_labels: dict[str, str],
) -> Figure:
    """`free_running` holds the winner's errors by step, followed by those of persistence."""
    if not search:
        result_figure = Figure((4.5, 3.6))
        _draw_rollout_errors(result_figure.subplots(), free_running, horizon)
        return result_figure
    result_figure = Figure((11, 7))
    grid = result_figure.subplots(2, 3)
    for (objective, result), value_axes, gap_axes in zip(search.items(), *grid[:, :2], strict=True):
        _draw_plan_values(value_axes, result)
        _draw_value_gaps(gap_axes, result)
        warning = "" if result.beats_random else ": do not plan with this model"
        value_axes.set_title(TITLES[objective] + warning)
        gap_axes.set_title(f"δ = {result.delta.value:.3f}")
    for axes in grid[:, 0]:
        add_legend_below(axes)
    _draw_rollout_errors(grid[0, 2], free_running, horizon)
    _draw_correlations(grid[1, 2], correlations, signal_labels)
    return result_figure


def _draw_plan_values(axes: Axes, result: BestOfKResult) -> None:
    budgets = result.budgets
    perfect = np.array([estimate.value for estimate in result.perfect])
    margin = result.delta.value * np.array(result.bound)
    _draw_estimates(axes, budgets, result.reported, RED, "reported")
    _draw_estimates(axes, budgets, result.realised, BLUE, "realised")
    axes.plot(budgets, perfect, color=GREY, label="g: with a perfect model")
    for sign, symbol, colour in (1, "+", RED), (-1, "\N{MINUS SIGN}", BLUE):
        label = f"g {symbol} {BOUND_LABEL}"
        axes.plot(budgets, perfect + sign * margin, color=colour, label=label, **THEORY_STYLE)
    axes.axvline(result.enough.value, label="K*", **MARKER_LINE_STYLE)
    format_budget_axis(axes, "value (higher is better)")


def _draw_value_gaps(axes: Axes, result: BestOfKResult) -> None:
    budgets, delta = result.budgets, result.delta.value
    margin = delta * np.array(result.bound)
    _draw_estimates(axes, budgets, result.gap, GREEN, "measured")
    axes.plot(budgets, delta * np.array(result.exact), color=GREY, label="δ E[max of K]")
    axes.plot(budgets, margin, color=GREY, label=BOUND_LABEL, **THEORY_STYLE)
    axes.plot(budgets, 2 * margin, color=BLACK, label=f"2{BOUND_LABEL}", **THEORY_STYLE)
    format_budget_axis(axes, "gap: reported minus realised")


def _draw_rollout_errors(axes: Axes, free_running: dict[str, list[float]], horizon: int) -> None:
    for (name, errors), colour in zip(free_running.items(), (BLUE, GREY), strict=True):
        axes.plot(range(1, len(errors) + 1), errors, ".-", color=colour, label=name)
    axes.axvline(horizon, label="horizon", **MARKER_LINE_STYLE)
    axes.set(xlabel="steps since the last observation", ylabel="error", ylim=(0, None))
    axes.set_title("open-loop prediction")
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    add_legend_below(axes)


def _draw_correlations(
    axes: Axes, correlations: Correlations, signal_labels: dict[str, str]
) -> None:
    marker_styles = [(-0.14, PINK, "o"), (0.14, BLACK, "s")]
    for (objective, estimates), style in zip(correlations.items(), marker_styles, strict=True):
        offset, colour, marker = style
        value_estimates, low, high = np.array(list(estimates.values())).T
        y = np.arange(len(estimates)) + offset
        axes.hlines(y, low, high, color=colour, linewidth=0.9)
        axes.plot(value_estimates, y, marker, color=colour, markersize=4, label=objective)
    tick_labels = [signal_labels[name].replace(" ", "\n", 1) for name in estimates]
    axes.set_yticks(range(len(estimates)), tick_labels)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.set(xlim=(-1.05, 1.05), ylim=(len(estimates) - 0.5, -0.5))
    axes.set_xlabel("rank correlation with realised return")
    axes.set_title("signals, the expected best first")
    add_legend_below(axes)


def format_budget_axis(axes: Axes, quantity: str) -> None:
    axes.set_xscale("log", base=4)
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.minorticks_off()
    axes.set(xlabel="plans searched, K", ylabel=quantity)


def add_legend_below(axes: Axes) -> None:
    axes.legend(
        loc="upper left",
        bbox_to_anchor=(0, -0.24),
        ncols=2,
        fontsize=8,
        columnspacing=1,
        borderpad=0,
    )


def _draw_estimates(
    axes: Axes, budgets: list[int], curve: list[Estimate], colour: str, label: str
) -> None:
    value_estimates, low, high = np.array(curve).T
    axes.fill_between(budgets, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(budgets, value_estimates, color=colour, linewidth=1.6, label=label)
