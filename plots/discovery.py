"""The figures of `discover`: error by latent dimension, and predictions against targets."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, COLOURS, GREY, RED
from frame_ecology.records.record import Record

ERROR_COLUMNS = ["reconstruction", "prediction"]
MAX_SCATTER_PANELS, MAX_POINTS = 8, 1000
MAX_TRAJECTORY_PANELS, MAX_CROSSINGS = 4, 60


def draw_error_by_dim(records: Sequence[Record], latent_dim: int | None, title: str) -> Figure:
    figure = Figure((7.2, 3.2))
    for panel, error in zip(figure.subplots(1, 2, sharex=True), ERROR_COLUMNS, strict=True):
        for index, record in enumerate(records):
            graded = record.frames.query("age > 0")
            min_errors = graded.groupby("size")[error].min()
            colour = COLOURS[index % len(COLOURS)]
            label = f"seed {record.settings['seed']}" if index < len(COLOURS) else None
            panel.plot(min_errors.index, min_errors, ".-", color=colour, linewidth=1, label=label)
        if latent_dim:
            panel.axvline(latent_dim, color=BLACK, linestyle=":", linewidth=1, label="size found")
        # Clip the y range, so that a diverged frame does not compress the other errors.
        bottom = np.clip(0.7 * panel.dataLim.y0, 1e-5, 1e5)
        top = np.clip(1.4 * panel.dataLim.y1, 6 * bottom, 6 * max(0.5, bottom))
        spreads.set_log_y_axis(panel)
        panel.set(xlabel="size (knobs)", ylabel=f"lowest {error} error", ylim=(bottom, top))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(*panel.get_legend_handles_labels(), loc="outside right center")
    figure.suptitle(f"{title}: error on graded readings, at each size tried")
    return figure


def draw_open_loop(
    trajectories: dict[str, NDArray[Any]], sensor_names: Sequence[str], title: str
) -> Figure:
    """`trajectories` maps "true", "winner" and "linear" to [rows, sensors], in world units."""
    targets = trajectories["true"][: _get_visible_row_count(trajectories["true"])]
    low, high = np.fmin.reduce(targets), np.fmax.reduce(targets)
    sensor_indices = np.flatnonzero(high > low)[:MAX_TRAJECTORY_PANELS].tolist() or [0]
    figure = Figure((7.2, 1.4 * len(sensor_indices) + 1.2))
    panels = figure.subplots(len(sensor_indices), 1, sharex=True, squeeze=False)[:, 0]
    rows = np.arange(1, len(targets) + 1)
    styles = {"true": (GREY, 3.0), "linear": (RED, 0.8), "winner": (BLUE, 1.0)}
    for panel, sensor in zip(panels, sensor_indices, strict=True):
        is_observed = np.isfinite(targets[:, sensor])
        for name, (colour, width) in styles.items():
            values = trajectories[name][: len(targets), sensor][is_observed]
            panel.plot(rows[is_observed], values, color=colour, linewidth=width, label=name)
        # Base the y limits on the targets' range, because a prediction may diverge.
        if (margin := 0.3 * (high - low)[sensor]) > 0:
            panel.set_ylim(low[sensor] - margin, high[sensor] + margin)
        panel.set_ylabel(f"{sensor_names[sensor]:.16}")
    panel.set_xlabel("rows since the last observation")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.suptitle(f"{title}: a free run, in the exam")
    return figure


def _get_visible_row_count(targets: NDArray[Any]) -> int:
    """Show more rows of a slow system, until a sensor has crossed its midrange often."""
    is_above_midrange = targets > (np.fmin.reduce(targets) + np.fmax.reduce(targets)) / 2
    crossings = np.diff(is_above_midrange, axis=0).cumsum(0).max(1)
    return max(MAX_POINTS, 1 + int(crossings.searchsorted(MAX_CROSSINGS)))


def draw_prediction_scatter(
    previous: NDArray[Any],
    predicted: NDArray[Any],
    current: NDArray[Any],
    sensor_names: Sequence[str],
    title: str,
) -> Figure:
    """Each array is [steps, sensors], in the world's own units."""
    varying = np.flatnonzero(np.ptp(current, axis=0))
    sensor_indices = (varying.tolist() or range(len(sensor_names)))[:MAX_SCATTER_PANELS]
    rows = slice(None, None, math.ceil(len(current) / MAX_POINTS))
    row_count = math.ceil(len(sensor_indices) / 4)
    column_count = math.ceil(len(sensor_indices) / row_count)
    figure = Figure((max(5, 2.1 * column_count), 2.1 * row_count + 0.9))
    for position, sensor in enumerate(sensor_indices, 1):
        panel = figure.add_subplot(row_count, column_count, position)
        targets = current[rows, sensor]
        for values, colour, label in (previous, GREY, "persistence"), (predicted, BLUE, "winner"):
            y = values[rows, sensor]
            panel.plot(targets, y, ".", color=colour, markersize=2, alpha=0.6, label=label)
        limits = [targets.min(), targets.max()]
        panel.plot(limits, limits, color=BLACK, linewidth=0.7, label="perfect")
        panel.set(
            title=f"{sensor_names[sensor]:.28}",
            xlabel="true",
            ylabel="" if (position - 1) % column_count else "predicted",
            box_aspect=1,
        )
        panel.locator_params(nbins=3)
    figure.legend(
        *panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, markerscale=4
    )
    shown_count, sensor_count = len(sensor_indices), len(sensor_names)
    suffix = f" ({shown_count} of {sensor_count} sensors)" if shown_count < sensor_count else ""
    figure.suptitle(f"{title}: the next reading, in the exam{suffix}")
    return figure
