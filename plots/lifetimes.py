"""The lifetime of each frame of one run, as a line from birth to eviction."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from frame_ecology.plots.panels import add_figure_legend
from frame_ecology.plots.style import BLACK, BLUE, RED
from frame_ecology.records.record import Record


def draw_lifetimes(record: Record, title: str = "") -> Figure:
    lifetimes, last_cycle = _build_lifetime_table(record), record.result["cycles"]
    figure = Figure((7.5, 4.4))
    axes = figure.subplots()
    for size in {size for size in lifetimes["size"] if size % 2}:
        axes.axhspan(size - 0.5, size + 0.5, color="0.95", linewidth=0)

    matured = lifetimes[lifetimes["matures"] < lifetimes["end"]]
    immature_ends = lifetimes[["matures", "end"]].min(axis=1)
    young = axes.hlines(lifetimes["y"], lifetimes["birth"], immature_ends, RED, linewidth=0.5)
    mature = axes.hlines(matured["y"], matured["matures"], matured["end"], BLUE, linewidth=1.1)
    best = lifetimes[lifetimes["frame"] == record.result["best_frame"]]
    is_anchored = (best["matures"] <= last_cycle).all()
    label = "anchor" if is_anchored else "best frame (young, so no anchor)"
    x, y = best[["birth", "end"]].T, best[["y", "y"]].T
    (best_line,) = axes.plot(x, y, "-*", color=BLACK, markevery=[1], markersize=10)
    axes.set(xlabel="cycle", ylabel="knobs", xlim=(0, None), ylim=(0, None), title=title)
    axes.locator_params(integer=True)
    add_figure_legend(figure, {"young": young, "mature": mature, label: best_line})
    return figure


def _build_lifetime_table(record: Record) -> pd.DataFrame:
    """Return frames.csv with each line's y position and its cycles of maturity and eviction."""
    table = record.frames.sort_values("frame")
    table["end"] = table["death"].fillna(record.result["cycles"])
    table["matures"] = table["end"] - table["age"] + record.settings["ecology"]["maturity"]
    by_size = table.groupby("size")["frame"]
    offsets = by_size.transform(lambda group: _compute_offsets(table.loc[group.index]))
    return table.assign(y=table["size"] + offsets)


def _compute_offsets(lifetimes: pd.DataFrame) -> NDArray[np.float64]:
    """Return y offsets that separate overlapping lifetimes, given in order of birth."""
    track_ends: list[float] = []
    tracks = []
    for birth, end in zip(lifetimes["birth"], lifetimes["end"], strict=True):
        free_tracks = (index for index, last_end in enumerate(track_ends) if last_end < birth)
        track = next(free_tracks, len(track_ends))
        track_ends[track : track + 1] = [end]
        tracks.append(track)
    return 0.8 * ((np.array(tracks) + 0.5) / len(track_ends) - 0.5)
