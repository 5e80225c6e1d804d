"""`frame_ecology.plot`: curves for a notebook or a paper, in the user's own matplotlib style."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from frame_ecology.errors import Refused
from frame_ecology.plots import saving
from frame_ecology.plots.curves import CurveOptions, draw_curves
from frame_ecology.plots.panels import Arrangement
from frame_ecology.plots.style import RC_PARAMS, is_default_rc_param
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep, load

SAVE_RC_KEYS: tuple[Any, ...] = ("pdf.fonttype", "savefig.dpi")


def plot(
    runs: Sweep | Record | Iterable[Record] | str | os.PathLike[str],
    y: str = "population",
    colour: str | None = None,
    bands: bool = False,
    ax: Axes | None = None,
    *,
    color: str | None = None,
    rows: str | None = None,
    columns: str | None = None,
    labels: Mapping[str, str] | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    title: str | None = None,
    size: tuple[float, float] | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Any:
    """Draw a column of `cycles.csv` against the cycle, with a median for each setting.

    Args:
        runs: A sweep, one or more records, or the directory that holds them.
        y: The column to draw, which may be a metric of your own.
        colour: The key whose values select colours. Other varying keys select line styles.
        bands: Whether to draw the median's confidence band instead of a line for each seed.
            The legend states the band's coverage, which is below 95% for under six seeds.
        ax: The axes to draw into. By default, a new pyplot figure is created.
        color: Another spelling of `colour`.
        rows: The key that gets a row of panels for each value.
        columns: The key that gets a column of panels for each value.
        labels: Display names of keys and columns, as in `{"judge.window": "window $K$"}`.
        xlabel: The label of the x axis.
        ylabel: The label of the y axis.
        title: The title of the axes, or of the figure if it has several panels.
        size: The figure's width and height, in inches.
        out: A .pdf, .png or .svg path to save the figure to.

    Returns:
        The axes, or an array [panels] of axes if `rows` or `columns` is given.

    Raises:
        Refused: If a key or column is unknown, `ax` is combined with `rows` or `columns`, the
            figure needs over 48 panels or six line styles, or `out` is another program's file.
    """
    colour = colour or color
    has_panels = bool(rows or columns)
    if ax is not None and has_panels:
        raise Refused(
            f"ax cannot be combined with rows={rows!r} and columns={columns!r}; "
            "omit ax, or both rows and columns"
        )
    path = _validate_output_path(Path(out).expanduser()) if out else None
    axis_labels = {key: text for key, text in (("cycle", xlabel), (y, ylabel)) if text is not None}
    options = CurveOptions(
        arrangement=Arrangement(rows, columns, colour, overlay=True),
        bands=bands,
        labels={**(labels or {}), **axis_labels},
        title=title,
        size=size,
    )

    def create_figure(figsize: tuple[float, float]) -> Figure:
        return pyplot.figure(figsize=figsize if has_panels else None, layout="constrained")

    if ax is None:
        # Load Matplotlib's backend before `rc_context`; loading it inside disables a notebook's
        # inline figures.
        pyplot.draw_if_interactive()
    panel_axes = draw_curves(_convert_to_sweep(runs), y, options, ax or create_figure)
    if path:
        figure: Any = panel_axes[0].figure
        with mpl.rc_context(
            {key: RC_PARAMS[key] for key in SAVE_RC_KEYS if is_default_rc_param(key)}
        ):
            saving.save_figure(figure.figure, path.with_suffix(""), [path.suffix[1:]])
    return np.array(panel_axes) if has_panels else panel_axes[0]


def _validate_output_path(path: Path) -> Path:
    if path.suffix[1:] not in saving.SAVE_OPTIONS:
        raise Refused(
            f"out={path} has an unsupported suffix; use one of .{', .'.join(saving.SAVE_OPTIONS)}"
        )
    saving.check_replaceable([path])
    return path


def _convert_to_sweep(runs: Any) -> Sweep:
    if isinstance(runs, Sweep):
        return runs
    if isinstance(runs, str | os.PathLike):
        return load(runs)
    records = [runs] if isinstance(runs, Record) else list(runs)
    if not all(isinstance(record, Record) for record in records):
        raise Refused(f"runs is a {type(runs).__name__}; pass a sweep, records or a directory")
    return Sweep(records)
