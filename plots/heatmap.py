"""Final results over a grid of two swept keys."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from frame_ecology.plots.curves import CurveOptions
from frame_ecology.records.labels import format_seed_counts, label_values
from frame_ecology.records.sweep import Sweep

# One panel per result: population metrics in the left column, winner metrics in the right.
RESULT_NAMES = ("population", "winner_dim", "anchored", "exam_error")
MAX_ANNOTATED_CELLS = 8  # A heatmap with more rows or columns than this has no text in its cells.
# Maps a heatmap cell's (row, column) to the result of each of its seeds.
Cells = dict[tuple[int, int], list[dict[str, Any]]]


def draw_heatmap(sweep: Sweep, options: CurveOptions) -> Figure:
    """Draw one cell per setting of a sweep with two keys, from its finished runs."""
    x_key, y_key = sweep.keys
    if options.arrangement.rows == x_key or options.arrangement.columns == y_key:
        x_key, y_key = y_key, x_key
    columns, rows = sweep.list_values(x_key), sweep.list_values(y_key)
    cells: Cells = {}
    for records in sweep.group_by_setting().values():
        values = sweep.values[records[0]]
        if results := [record.result for record in records if record.info["status"] == "done"]:
            cells[rows.index(values.get(y_key)), columns.index(values.get(x_key))] = results

    is_annotated = max(len(rows), len(columns)) <= MAX_ANNOTATED_CELLS
    width, height = (0.9 * len(columns), 0.5 * len(rows)) if is_annotated else (2.8, 2.4)
    figure = Figure(options.size or (2 * max(2.9, width + 1.2), 0.7 + 2 * max(1.6, height + 0.4)))
    grid = figure.subplots(2, 2, sharex=True, sharey=True)
    for axes, name in zip(grid.flat, RESULT_NAMES, strict=True):
        _draw_panel(axes, name, cells, (len(rows), len(columns)), is_annotated)
        title = "proportion anchored" if name == "anchored" else options.get_label(name)
        axes.set_title(title, parse_math=True)
        axes.set_xlabel(options.get_label(x_key), parse_math=True)
        axes.set_ylabel(options.get_label(y_key), parse_math=True)
        for axis, choices in (axes.xaxis, columns), (axes.yaxis, rows):
            tick_indices = range(0, len(choices), math.ceil(len(choices) / MAX_ANNOTATED_CELLS))
            labels = label_values(choices)
            axis.set_ticks(tick_indices, [labels[choices[index]] for index in tick_indices])
        if max(map(len, label_values(columns).values())) > (10 if is_annotated else 4):
            axes.tick_params("x", labelrotation=90)
        axes.label_outer()

    seed_counts = set(map(len, cells.values()))
    if max(seed_counts) > 1:
        statistic = "median (min to max)" if is_annotated else "median"
        figure.supxlabel(f"{statistic}, or proportion, of {format_seed_counts(seed_counts)}")
    if options.title:
        figure.suptitle(options.title, parse_math=True)
    return figure


def _draw_panel(
    axes: Axes, name: str, cells: Cells, shape: tuple[int, int], is_annotated: bool
) -> None:
    is_proportion = name == "anchored"
    statistics = np.full(shape, np.nan)
    cell_values = {cell: [result[name] for result in results] for cell, results in cells.items()}
    for cell, values in cell_values.items():
        statistics[cell] = np.mean(values) if is_proportion else np.median(values)
    mesh: Any = axes.pcolormesh(
        range(shape[1]), range(shape[0]), statistics, cmap="cividis", shading="nearest"
    )
    if is_proportion:
        mesh.set_clim(0, 1)
    axes.figure.colorbar(mesh, ax=axes, format=PercentFormatter(1) if is_proportion else None)
    if not is_annotated:
        return
    for (row, column), values in cell_values.items():
        colour = "white" if mesh.norm(statistics[row, column]) < 0.55 else "black"
        text = f"{sum(values)} of {len(values)}" if is_proportion else _format_cell(name, values)
        axes.text(
            column, row, text, color=colour, ha="center", va="center", size=7, in_layout=False
        )


def _format_cell(name: str, values: list[float]) -> str:
    number_format = ".3g" if name == "exam_error" else "g"
    median = f"{np.median(values):{number_format}}"
    if len(values) == 1:
        return median
    return f"{median}\n({np.min(values):{number_format}} to {np.max(values):{number_format}})"
