"""The figures of `compare` and `evolve`, with one marker per seed."""

import math
from collections.abc import Sequence
from typing import Protocol

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, GREY, RED
from frame_ecology.stats.significance import Difference


class Round(Protocol):
    """The fields of a ledger entry that the figures read."""

    round: int
    champion_errors: list[float]
    challenger_errors: list[float]

    @property
    def verdict(self) -> str: ...

    @property
    def trial_errors(self) -> list[float]: ...


def draw_comparison(
    a: pd.Series, b: pd.Series, test: Difference, paired: bool, quantity: str, verdict: str
) -> Figure:
    """`a` and `b` each have one value per seed."""
    figure, (left, right) = spreads.row(2, 2.8)
    if paired:
        left.plot([0, 1], [a, b], "o-", color=BLUE, linewidth=0.6, markersize=3, alpha=0.7)
        left.set_xticks([0, 1], ["A", "B"])
        left.set(xlim=(-0.3, 1.3), title="a line for each seed")
    else:
        spreads.dots(left, {"A": a, "B": b}, [GREY, BLUE])
        left.set_title("each seed, and the median")
    left.set_ylabel(quantity)
    right.axhline(0, color=GREY, linewidth=0.8)
    right.vlines(0, test.low, test.high, color=BLACK)
    right.plot(0, test.mean, "o", color=BLACK)
    right.set(xticks=[], ylabel=f"mean of B minus A, with {100 * (1 - test.alpha):.4g}% interval")
    right.set_title(f"{verdict} (p = {test.p:.2g})")
    return figure


def draw_rounds(entries: Sequence[Round]) -> Figure:
    width = min(10, max(3.3, 1.1 * len(entries)))
    figure, (left, right) = spreads.row(2, width)
    spreads.dots(
        left, {str(entry.round): _drop_non_finite(entry.trial_errors) for entry in entries}, [RED]
    )
    left.set(xlabel="round", ylabel="validation error", title="selection: a dot a setting")
    draw_round_exams(right, entries)
    return figure


def draw_round_exams(axes: Axes, entries: Sequence[Round]) -> None:
    """Draw the champion's and the challenger's exam errors in each round."""
    columns, labels = {}, []
    for entry in entries:
        label = f"{entry.round} {entry.verdict}".replace(" ", "\n")
        errors_by_role = {"champion": entry.champion_errors, "challenger": entry.challenger_errors}
        for role, errors in errors_by_role.items():
            columns[f"{entry.round} {role}"] = _drop_non_finite(errors)
            if math.inf in errors:
                label += f"\n({role}\ndiverged on {errors.count(math.inf)})"
        labels.append(label)
    spreads.dots(axes, columns, [GREY, BLUE])
    axes.set_xticks([2 * index + 0.5 for index in range(len(entries))], labels)
    axes.set(xlabel="round", ylabel="exam error (lower is better)", ylim=(0, None))
    axes.set(xlim=(-0.5, max(2, len(columns)) - 0.5), title="the exam: a dot a fresh seed")
    handles = [
        Line2D([], [], color=GREY, marker="o", markersize=3, linestyle="", label="champion"),
        Line2D([], [], color=BLUE, marker="o", markersize=3, linestyle="", label="challenger"),
        Line2D([], [], color=BLACK, linewidth=1.2, label="median"),
    ]
    axes.figure.legend(handles=handles, loc="outside lower center", ncols=3)


def _drop_non_finite(errors: Sequence[float]) -> pd.Series:
    return pd.Series(list(filter(math.isfinite, errors)), dtype=float)
