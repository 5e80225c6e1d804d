"""Draw figures from the records of one or more sweeps.

Without --y it draws the standard ones. The life-lines are of the first run; choose with --where.

examples:
  frame-ecology plot outputs/e3
  frame-ecology plot outputs/a outputs/b --where judge.window=5 --colour ecology.bar_factor
  frame-ecology plot outputs/e3 --y best_score --bands --size 3.4,2.4 --format pdf --out paper
"""

__lazy_modules__ = [
    "frame_ecology.configs.settings",
    "frame_ecology.plots",
    "frame_ecology.plots.curves",
    "frame_ecology.plots.panels",
    "frame_ecology.records.sweep",
]

import argparse
import re
from pathlib import Path

from frame_ecology.configs.settings import hash_json
from frame_ecology.errors import Refused
from frame_ecology.plots import figures, saving
from frame_ecology.plots.curves import CurveOptions
from frame_ecology.plots.panels import Arrangement
from frame_ecology.records.sweep import load
from frame_ecology.scripts.options import filter_runs

MAX_DIRECTORY_NAME_LENGTH = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "directories",
        nargs="+",
        metavar="DIR",
        type=Path,
        help="the directory of a sweep or of a run",
    )
    add("--y", metavar="COLUMN", help="draw only this column of cycles.csv")
    add("--bands", action="store_true", help="the median's confidence band, in place of every seed")
    add("--where", action="append", default=[], metavar="KEY=A,B", help="keep only these runs")
    add("--rows", metavar="KEY", help="a row of panels for each value")
    add("--columns", metavar="KEY", help="a column of panels for each value")
    add("--colour", "--color", metavar="KEY", help="a colour for each value")
    add("--label", action="append", default=[], metavar="KEY=TEXT", help="display name of a key")
    add("--xlabel", metavar="TEXT")
    add("--ylabel", metavar="TEXT", help="needs --y")
    add("--title", metavar="TEXT")
    add("--size", metavar="W,H", help="in inches")
    add("--format", default="png,pdf", help="any of png, pdf and svg (default: png,pdf)")
    add("--out", type=Path, help="output directory (default: figures/ in the first DIR)")


def main(options: argparse.Namespace) -> None:
    sweep = filter_runs(load(*options.directories), options.where)

    formats = options.format.split(",")
    if unknown := set(formats) - set(saving.SAVE_OPTIONS):
        raise Refused(
            f"{min(unknown)!r} is not a --format; choose from {', '.join(saving.SAVE_OPTIONS)}"
        )
    curve_options = CurveOptions(
        arrangement=Arrangement(options.rows, options.columns, options.colour),
        bands=options.bands,
        labels=_parse_labels(options),
        title=options.title,
        size=_parse_size(options.size) if options.size else None,
    )

    directory = options.out or _get_default_directory(options)
    names = [saving.sanitize_file_name(options.y)] if options.y else figures.STANDARD_FIGURES
    for name in names:
        # The standard figures in a sweep's own directory are always overwritten, so their signature
        # is not checked.
        if options.out or name not in figures.STANDARD_FIGURES:
            saving.check_replaceable(saving.list_figure_paths(directory / name, formats))
    if options.y:
        print(figures.draw_column(sweep, options.y, directory / names[0], curve_options, formats))
        return

    paths = figures.draw_standard_figures(sweep, directory, curve_options, formats)
    if not paths:
        raise Refused("none of these runs has saved a cycle yet; see `frame-ecology status`")
    print(*paths, sep="\n")
    if not any(path.stem == "population" for path in paths):
        print("no curves, since they would need too many panels; plot with --where or --colour")


def _get_default_directory(options: argparse.Namespace) -> Path:
    """Return figures/ for a whole sweep, or a subdirectory of it for any other selection."""
    first, *others = options.directories
    selection = [*(f"with_{other.resolve().name}" for other in others), *options.where]
    name = saving.sanitize_file_name(",".join(selection))
    if len(name) > MAX_DIRECTORY_NAME_LENGTH:
        name = f"{name[:MAX_DIRECTORY_NAME_LENGTH]}_{hash_json(selection)[:6]}"
    return first / "figures" / name


def _parse_labels(options: argparse.Namespace) -> dict[str, str]:
    labels = {}
    for argument in options.label:
        key, equals, text = argument.partition("=")
        if not equals:
            raise Refused(
                f"--label {argument} has an invalid format; write KEY=TEXT, as in "
                "judge.window=window"
            )
        labels[key] = text
    if options.xlabel is not None:
        labels["cycle"] = options.xlabel
    if options.ylabel is not None:
        if not options.y:
            raise Refused("--ylabel applies to a single figure; select one with --y COLUMN")
        labels[options.y] = options.ylabel
    return labels


def _parse_size(text: str) -> tuple[float, float]:
    match = re.fullmatch(r"(\d*\.?\d+)[,x](\d*\.?\d+)", text)
    if not match:
        raise Refused(
            f"cannot parse --size {text}; specify a width and a height in inches: 3.4,2.4"
        )
    return float(match[1]), float(match[2])
