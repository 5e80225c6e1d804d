"""The standard figures of a sweep."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from frame_ecology.plots import saving
from frame_ecology.plots.curves import COUNT_COLUMNS, CurveOptions, draw_curves
from frame_ecology.plots.heatmap import draw_heatmap
from frame_ecology.plots.lifetimes import draw_lifetimes
from frame_ecology.plots.panels import TooManyPanels
from frame_ecology.plots.style import apply_style
from frame_ecology.records.labels import get_display_name, label_values
from frame_ecology.records.sweep import Sweep

DEFAULT_FIGURES = (*COUNT_COLUMNS, "heat_map")
STANDARD_FIGURES = (*DEFAULT_FIGURES, "score", "life_lines")


def update_figures(sweep: Sweep, directory: Path) -> list[Path]:
    """Update a sweep's figures/ directory, and return the PNG paths. Each PNG also has a PDF."""
    existing_paths = [path for path in directory.glob("*") if path.stem in STANDARD_FIGURES]
    names = {*DEFAULT_FIGURES, *(path.stem for path in existing_paths)}
    svg_paths = [path for path in existing_paths if path.suffix == ".svg"]
    redraws_svg = svg_paths and all(map(saving.has_signature, svg_paths))
    formats = (*saving.DEFAULT_FORMATS, "svg") if redraws_svg else saving.DEFAULT_FORMATS
    return draw_standard_figures(sweep, directory, CurveOptions(), formats, names)


def draw_standard_figures(
    sweep: Sweep,
    directory: Path,
    options: CurveOptions,
    formats: Sequence[str],
    names: Collection[str] = STANDARD_FIGURES,
) -> list[Path]:
    """Draw the figures in `names` that the runs support, and delete the other standard ones."""
    sweep = Sweep(record for record in sweep if record.result.get("cycles"))
    if not len(sweep):
        return []
    builders, paths = _get_figure_builders(sweep, options), []
    panel_error: TooManyPanels | None = None
    with apply_style():
        for name in STANDARD_FIGURES:
            try:
                figure = builders[name]() if name in names and name in builders else None
            except TooManyPanels as error:
                figure, panel_error = None, error
            if figure:
                paths.append(saving.save_figure(figure, directory / name, formats))
            else:
                _remove_figure(directory / name, formats)
    # Exceeding the panel limit is not an error if a heatmap shows the sweep's settings instead.
    if panel_error and "heat_map" not in builders:
        raise panel_error
    return paths


def draw_column(
    sweep: Sweep, column: str, stem: Path, options: CurveOptions, formats: Sequence[str]
) -> Path:
    with apply_style():
        return saving.save_figure(_build_curves(sweep, column, options), stem, formats)


def _get_figure_builders(sweep: Sweep, options: CurveOptions) -> dict[str, Callable[[], Figure]]:
    builders: dict[str, Callable[[], Figure]] = {
        column: partial(_build_curves, sweep, column, options) for column in COUNT_COLUMNS
    }
    builders["score"] = partial(_build_curves, sweep, "best_score", options, "bar")
    builders["life_lines"] = partial(_build_lifetime_figure, sweep, options)
    if len(sweep.keys) == 2 and any(record.info["status"] == "done" for record in sweep):
        builders["heat_map"] = partial(draw_heatmap, sweep, options)
    return builders


def _build_curves(
    sweep: Sweep, column: str, options: CurveOptions, second_column: str | None = None
) -> Any:
    return draw_curves(sweep, column, options, second_column=second_column)[0].figure


def _build_lifetime_figure(sweep: Sweep, options: CurveOptions) -> Figure:
    values = sweep.values[sweep[0]]
    keys = dict.fromkeys(["world", *sweep.keys, "seed"])
    labels = {key: label_values(sweep.list_values(key))[values.get(key)] for key in keys}
    title = ", ".join(f"{get_display_name(key)} = {label}" for key, label in labels.items())
    figure = draw_lifetimes(sweep[0], options.title or title)
    if options.size:
        figure.set_size_inches(options.size)
    return figure


def _remove_figure(stem: Path, formats: Sequence[str]) -> None:
    """Delete the files in `formats`, and those in other formats that have the signature."""
    for path in saving.list_figure_paths(stem, saving.SAVE_OPTIONS):
        if path.suffix[1:] in formats or saving.has_signature(path):
            path.unlink(missing_ok=True)
