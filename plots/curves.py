"""Plot a column of cycles.csv against the cycle, as a median with each seed or a band."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from frame_ecology.errors import Refused
from frame_ecology.plots import panels, spreads
from frame_ecology.plots.panels import Arrangement, CurveGroup, FacetKey
from frame_ecology.plots.style import get_palette, is_default_rc_param
from frame_ecology.records.labels import (
    MAX_LABEL_LENGTH,
    format_seed_counts,
    get_display_name,
    label_values,
)
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep

COUNT_COLUMNS = ("population", "mature", "best_dim")
AXIS_LABELS = {"best_dim": "knobs of the best frame", "score": "score (lower is better)"}
SIZE_RANGE_INCHES = 1, 50
LINE_STYLES = ["-", "--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)), (0, (9, 3))]
COMPACT_LEGEND: dict[Any, Any] = {
    "legend.fontsize": "small",
    "legend.title_fontsize": "x-small",
    "legend.labelspacing": 0.25,
    "legend.columnspacing": 1,
}


@dataclass(frozen=True)
class CurveOptions:
    """How curves are drawn. `labels` and `title` may contain mathtext between dollar signs."""

    arrangement: Arrangement = field(default_factory=Arrangement)
    bands: bool = False  # Draw a confidence band instead of a line per seed.
    # Custom label text, keyed by setting key or column name.
    labels: Mapping[str, str] = field(default_factory=dict)
    title: str | None = None
    size: tuple[float, float] | None = None  # The figure's width and height in inches.

    def __post_init__(self) -> None:
        minimum, maximum = SIZE_RANGE_INCHES
        sides = np.ravel(self.size or SIZE_RANGE_INCHES)
        if len(sides) != 2 or not all(minimum <= side <= maximum for side in sides):
            remedy = (
                f"specify a width and a height from {minimum} to {maximum} inches, as in 3.4,2.4"
            )
            raise Refused(f"size={self.size} is out of range; {remedy}")

    def get_label(self, key: str) -> str:
        return self.labels.get(key, _escape_math(AXIS_LABELS.get(key) or get_display_name(key)))

    def check_labels(self, sweep: Sweep) -> None:
        """Refuse an entry of `labels` that names neither a key nor a column."""
        unknown = set(self.labels) - {"score"}
        for record in sweep:
            if unknown:
                unknown -= {*sweep.values[record], *record.result, *record.cycles}
        if unknown:
            remedy = f"label a column, or one of {', '.join([*sweep.keys, 'seed'])}"
            raise Refused(f"{min(unknown)} is neither a key nor a column of these runs; {remedy}")

    def label_settings(self, sweep: Sweep) -> dict[tuple[str, Any], str]:
        """Map each (key, value) pair that the figure may show to a distinct "key = value" label."""
        labels = {}
        for key in {*sweep.keys, *filter(None, self.arrangement[:3])}:
            for value, text in label_values(sweep.list_values(key)).items():
                wrapped = _escape_math(textwrap.fill(text, MAX_LABEL_LENGTH))
                name = self.get_label(key)
                labels[key, value] = f"no {name}" if value is None else f"{name} = {wrapped}"
        return labels


def tabulate_by_seed(records: Iterable[Record], column: str) -> pd.DataFrame:
    """Return `column` with one row per seed and one column per cycle; NaN after a run's end."""
    by_seed = {record.settings["seed"]: record.cycles[column] for record in records}
    table = pd.DataFrame(by_seed, dtype=float)
    table.index += 1  # Cycles are numbered from 1.
    return table.dropna(how="all").T


def draw_curves(
    sweep: Sweep,
    column: str,
    options: CurveOptions,
    target: Axes | Callable[..., Figure] = Figure,
    second_column: str | None = None,
) -> list[Axes]:
    """Draw into the axes `target`, or into a figure that `target` creates, and return the axes.

    `second_column` is drawn with dashed lines.
    """
    sweep = _filter_by_column(sweep, column)
    options.check_labels(sweep)
    groups = panels.group_records(sweep, options.arrangement)
    labels = options.label_settings(sweep)
    with mpl.rc_context({"text.parse_math": True}):
        if isinstance(target, Axes):
            group_axes = [target] * len(groups)
        else:
            group_axes = panels.create_panels(sweep, groups, target)
        used_colours = {str(line.get_color()) for line in group_axes[0].lines}
        colours = _assign_colours(sweep, groups, len(used_colours))
        line_styles = _assign_line_styles(sweep, groups)
        draw_spread = spreads.draw_median_band if options.bands else spreads.draw_seed_lines
        # Colours that distinguish metric columns; unused if colour encodes a setting.
        column_colours = get_palette(2)

        for group, axes in zip(groups, group_axes, strict=True):
            name = ", ".join(labels[pair] for pair in group.colour + group.line_style) or None
            colour = colours[group.colour]
            line_style = line_styles[group.line_style]
            draw_spread(axes, tabulate_by_seed(group.records, column), colour, name, line_style)
            if second_column:
                second_colour = colour if group.colour else column_colours[1]
                draw_spread(
                    axes, tabulate_by_seed(group.records, second_column), second_colour, None, "--"
                )
            if group.column or group.row:
                axes.set_title("\n".join(labels[pair] for pair in group.column + group.row), y=1)

        handles = _create_handles(labels, colours, line_styles)
        if second_column:
            handle_colours = (None, None) if handles else column_colours
            handles[options.get_label(column)] = _create_handle(handle_colours[0])
            handles[options.get_label(second_column)] = _create_handle(handle_colours[1], "--")
        if column == "population":
            handles |= _mark_caps(groups, group_axes)
        handles |= _mark_shifts(groups, group_axes)
        panel_axes = list(dict.fromkeys(group_axes))
        for axes in panel_axes:
            _label_axes(axes, column, options, "score" if second_column else column)
        _add_title_and_legend(panel_axes, options, handles, _format_caption(groups, options))
    return panel_axes


def _filter_by_column(sweep: Sweep, column: str) -> Sweep:
    """Return the runs that have numeric values in `column`."""
    started = [record for record in sweep if record.result.get("cycles")]
    if not started:
        raise Refused("none of these runs has saved a cycle yet; see `frame-ecology status`")
    matching = [record for record in started if _has_curve(record, column)]
    if not matching:
        columns = {name: None for run in started for name in run.cycles if _has_curve(run, name)}
        raise Refused(f"these runs have no curve of {column}; choose from {', '.join(columns)}")
    return Sweep(matching) if len(matching) < len(sweep) else sweep


def _has_curve(record: Record, column: str) -> bool:
    values = record.cycles.get(column)
    return column != "cycle" and pd.api.types.is_numeric_dtype(values) and values.count() > 0


def _assign_colours(sweep: Sweep, groups: list[CurveGroup], used_count: int) -> dict[FacetKey, Any]:
    facets = panels.sort_facets(sweep, [group.colour for group in groups])
    return dict(zip(facets, get_palette(used_count + len(facets))[used_count:], strict=True))


def _assign_line_styles(sweep: Sweep, groups: list[CurveGroup]) -> dict[FacetKey, Any]:
    facets = panels.sort_facets(sweep, [group.line_style for group in groups])
    if len(facets) > len(LINE_STYLES):
        keys = " and ".join(key for key, _ in facets[0])
        remedy = "pass rows= or columns=, or filter the runs with runs.where"
        raise Refused(f"{keys} would need more than {len(LINE_STYLES)} line styles; {remedy}")
    return dict(zip(facets, LINE_STYLES, strict=False))


def _create_handles(
    labels: dict[tuple[str, Any], str],
    colours: dict[FacetKey, Any],
    line_styles: dict[FacetKey, Any],
) -> dict[str, Line2D]:
    handles = [(facet, _create_handle(colour)) for facet, colour in colours.items()]
    handles += [(facet, _create_handle(line_style=style)) for facet, style in line_styles.items()]
    return {", ".join(labels[pair] for pair in facet): handle for facet, handle in handles if facet}


def _create_handle(colour: Any = None, line_style: Any = None) -> Line2D:
    return Line2D([], [], color=colour or mpl.rcParams["text.color"], linestyle=line_style)


def _mark_caps(groups: list[CurveGroup], group_axes: list[Axes]) -> dict[str, Line2D]:
    """Draw a line at each `ecology.cap` of which a population reaches two thirds."""
    max_population = max(
        record.cycles["population"].max() for group in groups for record in group.records
    )
    handles = {}
    for group, axes in zip(groups, group_axes, strict=True):
        cap = group.records[0].settings["ecology"]["cap"]
        if cap and cap <= 1.5 * max_population:
            handles["cap"] = axes.axhline(cap, color="0.4", linestyle=(0, (8, 4)), linewidth=0.8)
    return handles


def _mark_shifts(groups: list[CurveGroup], group_axes: list[Axes]) -> dict[str, Line2D]:
    """Draw a line at each world shift that a run has reached."""
    marks = {
        (axes, cycle): None
        for group, axes in zip(groups, group_axes, strict=True)
        for record in group.records
        for cycle in record.info.get("shifts", [])
        if cycle <= record.result["cycles"]
    }
    style: dict[str, Any] = {"color": "0.4", "linestyle": ":", "linewidth": 1, "zorder": 0}
    lines = [axes.axvline(cycle, **style) for axes, cycle in marks]
    return {"the world shifts": lines[0]} if lines else {}


def _label_axes(axes: Axes, column: str, options: CurveOptions, quantity: str) -> None:
    axes.set(xlabel=options.get_label("cycle"), ylabel=options.get_label(quantity))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    # Unlike set_ylim, update_datalim leaves autoscaling on for the user's later plots.
    axes.update_datalim([(0, 0), (1, 1)], updatey=column in COUNT_COLUMNS or quantity == "score")
    axes.autoscale_view()
    if column in COUNT_COLUMNS:
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))


def _format_caption(groups: list[CurveGroup], options: CurveOptions) -> str | None:
    seed_counts = {len(group.records) for group in groups}
    if seed_counts == {1}:
        return None
    spread = spreads.describe_bands(seed_counts) if options.bands else "each a thin line"
    return f"median of {format_seed_counts(seed_counts)}, {spread}"


def _add_title_and_legend(
    panel_axes: list[Axes], options: CurveOptions, handles: dict[str, Line2D], caption: str | None
) -> None:
    """Use the axes' title and legend for a single overlay, and otherwise the figure's."""
    first_axes = panel_axes[0]
    figure: Any = first_axes.figure
    if options.size:
        figure.figure.set_size_inches(options.size)
    is_single_overlay = options.arrangement.overlay and len(panel_axes) == 1
    if options.title:
        (first_axes.set_title if is_single_overlay else figure.suptitle)(options.title)
    if not is_single_overlay:
        panels.add_figure_legend(figure, handles, caption)
    elif handles:
        _extend_legend(first_axes, handles, caption)


def _extend_legend(axes: Axes, handles: dict[str, Any], title: str | None) -> None:
    if existing_legend := axes.get_legend():
        labels = [text.get_text() for text in existing_legend.get_texts()]
        handles = dict(zip(labels, existing_legend.legend_handles, strict=True)) | handles
        if existing_legend.get_title().get_text() != title:
            # Drop the legend title, because it would not describe both the existing and the new
            # curves.
            title = None
    compact = {key: value for key, value in COMPACT_LEGEND.items() if is_default_rc_param(key)}
    with mpl.rc_context(compact):
        axes.legend(handles.values(), handles, title=title, ncols=1 + len(handles) // 4)


def _escape_math(text: str) -> str:
    return text.replace("$", r"\$")
