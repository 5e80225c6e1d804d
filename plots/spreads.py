"""Plotting helpers that show the distribution over seeds. A table has one row per seed."""

__lazy_modules__ = ["frame_ecology.stats.intervals"]

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator

from frame_ecology.plots.style import BLACK, BLUE
from frame_ecology.stats.intervals import compute_median_band, get_median_band_rank

MAX_BAND_POINTS = 1000


def row(panel_count: int, width: float = 3.3, **options: Any) -> tuple[Figure, list[Axes]]:
    """Create a figure with one row of panels."""
    figure = Figure((max(4.5, width * panel_count), 3.1))
    return figure, list(figure.subplots(1, panel_count, squeeze=False, **options)[0])


def set_log_y_axis(axes: Axes) -> None:
    """Use a logarithmic y axis with decimal tick labels."""
    axes.set_yscale("log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def dots(axes: Axes, columns: dict[str, pd.Series], colours: Sequence[str] = (BLUE,)) -> None:
    """Draw a strip plot of each series, with a bar at its median. `colours` is cycled."""
    for index, values in enumerate(columns.values()):
        x = index + np.linspace(-0.22, 0.22, len(values))
        axes.scatter(x, values, s=9, color=colours[index % len(colours)], alpha=0.65, linewidths=0)
        axes.hlines(values.median(), index - 0.32, index + 0.32, color=BLACK, linewidth=1.2)
    axes.set_xticks(range(len(columns)), list(columns))


def draw_seed_lines(
    axes: Axes, table: pd.DataFrame, colour: Any, label: str | None = None, style: Any = "-"
) -> Line2D:
    """Draw each row as a thin line, and their median. The column labels are the x values."""
    if len(table) > 1:
        x = table.columns.to_numpy(float)
        seed_lines = LineCollection(
            [np.column_stack([x, values]) for values in table.to_numpy(float)],
            colors=colour,
            linewidths=mpl.rcParams["lines.linewidth"] / 3,
            alpha=float(np.clip(5 / len(table), 0.04, 0.4)),
            rasterized=len(table) > 50,
        )
        axes.add_collection(seed_lines)
    return _draw_median(axes, table, colour, label, style)


def draw_median_band(
    axes: Axes, table: pd.DataFrame, colour: Any, label: str | None = None, style: Any = "-"
) -> Line2D:
    """Draw the median of the rows, with its pointwise confidence band."""
    complete = table.dropna(axis=1)
    if len(table) > 1 and not complete.empty:
        indices = np.linspace(0, complete.shape[1] - 1, MAX_BAND_POINTS).round().astype(int)
        points = complete.iloc[:, np.unique(indices)]
        low, high = compute_median_band(points.to_numpy(float))
        x = points.columns.to_numpy(float)
        axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
    return _draw_median(axes, table, colour, label, style)


def describe_bands(seed_counts: Iterable[int]) -> str:
    """Name the coverage of the bands that these numbers of seeds give, as in "87.5% band"."""
    coverages = sorted({get_median_band_rank(count)[1] for count in seed_counts if count > 1})
    lowest, highest = (f"{100 * coverage:.3g}%" for coverage in (coverages[0], coverages[-1]))
    return f"{lowest} band" if lowest == highest else f"bands of {lowest} to {highest}"


def _draw_median(
    axes: Axes, table: pd.DataFrame, colour: Any, label: str | None, style: Any
) -> Line2D:
    """The median is NaN once any run has ended, which avoids survivorship bias."""
    median = np.median(table.to_numpy(float), 0)
    marker = "o" if len(median) == 1 else None
    x = table.columns.to_numpy(float)
    return axes.plot(x, median, color=colour, linestyle=style, marker=marker, label=label)[0]
