"""Assign each setting a panel, a colour and a line style, so that only seeds are aggregated."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from frame_ecology.errors import Refused
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep

MAX_PANELS = 48
FacetKey = tuple[tuple[str, Any], ...]  # The (setting key, value) pairs that identify a facet.


class TooManyPanels(Refused):
    pass


class Arrangement(NamedTuple):
    """The setting keys that select a run's row, column and colour."""

    rows: str | None = None
    columns: str | None = None
    colour: str | None = None
    # If True, varying keys without an assigned role select colours and line styles, not panels.
    overlay: bool = False


class CurveGroup(NamedTuple):
    """The records of one setting, and the values that select its panel and style."""

    records: list[Record]
    row: FacetKey
    column: FacetKey
    colour: FacetKey
    line_style: FacetKey


def group_records(sweep: Sweep, arrangement: Arrangement) -> list[CurveGroup]:
    keys_by_facet = _assign_keys(sweep, arrangement)
    groups: dict[tuple[FacetKey, ...], list[Record]] = {}
    for records in sweep.group_by_setting().values():
        for record in records:
            values = sweep.values[record]
            facets = tuple(tuple((key, values.get(key)) for key in keys) for keys in keys_by_facet)
            groups.setdefault(facets, []).append(record)
    return [CurveGroup(records, *facets) for facets, records in groups.items()]


def sort_facets(sweep: Sweep, facets: Sequence[FacetKey]) -> list[FacetKey]:
    """Return the distinct facet keys, in the order of `Sweep.choices`."""
    choices = {key: sweep.list_values(key) for key, _ in facets[0]}
    return sorted(set(facets), key=lambda facet: [choices[k].index(value) for k, value in facet])


def create_panels(
    sweep: Sweep, groups: Sequence[CurveGroup], create_figure: Callable[..., Figure]
) -> list[Axes]:
    """Return the axes of each group, in a grid on `create_figure(figsize=...)`."""
    rows = sort_facets(sweep, [group.row for group in groups])
    columns = sort_facets(sweep, [group.column for group in groups])
    panel_count = len(rows) * len(columns)
    if panel_count > MAX_PANELS:
        raise TooManyPanels(
            f"{panel_count} panels exceed the limit of {MAX_PANELS}; plot with --where or --colour"
        )

    wraps = len(rows) == 1 and len(columns) > 5
    column_count = 4 if wraps else len(columns)
    row_count = math.ceil(panel_count / column_count)
    figure = create_figure(figsize=(max(4.5, 0.6 + 2.5 * column_count), 0.9 + 2.1 * row_count))
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False).ravel()
    group_axes = [
        grid[rows.index(group.row) * len(columns) + columns.index(group.column)] for group in groups
    ]
    for index, axes in enumerate(grid):
        axes.set_visible(axes in group_axes)
        index_below = index + column_count
        is_bottom = index_below >= len(grid) or grid[index_below] not in group_axes
        axes.tick_params(labelbottom=is_bottom)
        axes.xaxis.label.set_visible(is_bottom)
        axes.yaxis.label.set_visible(index % column_count == 0)
    return group_axes


def add_figure_legend(figure: Figure, handles: dict[str, Any], title: str | None = None) -> None:
    """Add a legend below the panels, with as many columns as fit the figure's width."""
    if handles:
        column_inches = 0.6 + 0.065 * max(map(len, handles))
        column_count = max(1, int(figure.get_figwidth() / column_inches))
        location: Any = "outside lower center"
        figure.legend(handles.values(), handles, loc=location, ncols=column_count, title=title)
    elif title:
        figure.supxlabel(title, fontsize="medium")


def _assign_keys(sweep: Sweep, arrangement: Arrangement) -> list[list[str]]:
    """Return the setting keys that select rows, columns, colours and line styles."""
    named_keys = arrangement.rows, arrangement.columns, arrangement.colour
    for key in filter(None, named_keys):
        sweep.list_values(key)  # Raises Refused for an unknown key.
    rows, columns, colours = ([key] if key else [] for key in named_keys)
    if rows and rows == columns:
        raise Refused(f"the key {rows[0]} is given for both rows and columns; omit rows or columns")

    remaining_keys = [key for key in sweep.keys if key not in named_keys]
    default_facet = colours if arrangement.overlay else columns
    if remaining_keys and not default_facet:
        default_facet.append(remaining_keys.pop(0))
    if arrangement.overlay:
        return [rows, columns, colours, remaining_keys]
    return [rows + remaining_keys, columns, colours, []]
