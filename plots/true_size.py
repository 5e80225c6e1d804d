"""The figure of the true-size study: estimated dimensions, exam errors and the ablation."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK

BASELINE_METHODS = ("PCA", "MLE", "TwoNN")
ABLATION_LABELS = {
    "error": "validation error",
    "miss": "knobs from the truth",
    "cycles": "cycles to reach its size",
}


def draw_true_size(
    table: pd.DataFrame, true_dims: dict[str, int], worlds: list[str], variants: list[str]
) -> Figure:
    result_figure = Figure((10, 9))
    panels = result_figure.subplot_mosaic(
        [["size"] * 3, ["exam"] * 3, list(ABLATION_LABELS)], height_ratios=[1.4, 1, 1]
    )

    methods = [
        ("size", "rules=discover", BLUE, "o"),
        *zip(BASELINE_METHODS, BASELINE_METHODS, (ORANGE, GREEN, PINK), "s^v", strict=True),
    ]
    positions = np.arange(len(true_dims))
    panels["size"].hlines(
        list(true_dims.values()),
        positions - 0.45,
        positions + 0.45,
        BLACK,
        linewidth=0.8,
        label="truth",
    )
    _draw_grouped_scatter(panels["size"], table, list(true_dims), methods, "size found")
    spreads.set_log_y_axis(panels["size"])

    predictors = [("exam", "winner", BLUE, "o"), ("persistence", "persistence", GREY, "s")]
    _draw_grouped_scatter(panels["exam"], table, worlds, predictors, "exam error")
    panels["exam"].set_ylim(bottom=0)

    for column, label in ABLATION_LABELS.items():
        columns = {name.replace("_", " "): table[f"{name}_{column}"].dropna() for name in variants}
        spreads.dots(panels[column], columns, [BLUE, *[GREY] * len(variants)])
        panels[column].set_xticks(range(len(columns)), list(columns), rotation=35, ha="right")
        panels[column].set_ylabel(label)
    return result_figure


def _draw_grouped_scatter(
    axes: Axes,
    table: pd.DataFrame,
    worlds: list[str],
    series: list[tuple[str, str, str, str]],
    label: str,
) -> None:
    for index, (column, name, colour, marker) in enumerate(series):
        values = table[[f"{world}_{column}" for world in worlds]].dropna(how="all").to_numpy()
        offsets = 0.8 * ((index + np.linspace(0.15, 0.85, len(values))) / len(series) - 0.5)
        x = np.arange(len(worlds)) + offsets[:, None]
        axes.scatter(
            x, values, s=11, color=colour, marker=marker, alpha=0.75, linewidths=0, label=name
        )
    axes.set_xticks(range(len(worlds)), worlds, rotation=35, ha="right")
    axes.set(ylabel=label, xlim=(-0.6, len(worlds) - 0.4))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5, markerscale=1.6)
