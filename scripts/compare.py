"""Test whether B's winners beat A's in the exam, with p under 0.05 and an effect size over 0.2.

A and B are two settings of one sweep, or two directories. If one side has all the other's seeds,
runs are paired by seed.

examples:
  frame-ecology run -m world=rover 'seed=range(1,9)' judge.rent=0.04,0.01 out=outputs/rent
  frame-ecology compare outputs/rent --a judge.rent=0.04 --b judge.rent=0.01
  frame-ecology compare outputs/a outputs/b --column population
"""

__lazy_modules__ = [
    "frame_ecology.analysis.promotion.comparison",
    "frame_ecology.plots",
    "frame_ecology.plots.style",
    "frame_ecology.records.labels",
    "frame_ecology.records.sweep",
    "tabulate",
]

import argparse
from pathlib import Path

from tabulate import tabulate

from frame_ecology.analysis.promotion.comparison import (
    Comparison,
    compare_runs,
    require_single_setting,
)
from frame_ecology.errors import Refused
from frame_ecology.plots import promotion, saving
from frame_ecology.plots.style import apply_style
from frame_ecology.records.labels import format_number, get_display_name
from frame_ecology.records.sweep import load
from frame_ecology.scripts.options import filter_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("first", metavar="DIR", type=Path, help="the sweep that contains A")
    add("second", metavar="DIR", type=Path, nargs="?", help="B's sweep (default: A's)")
    add("--a", action="append", default=[], metavar="KEY=VALUE", help="A's setting; repeatable")
    add("--b", action="append", default=[], metavar="KEY=VALUE", help="B's setting; repeatable")
    add("--column", default="exam_error", help="the result to compare (default: exam_error)")
    add("--out", type=Path, help="the figure's directory (default: figures/ in B's directory)")


def main(options: argparse.Namespace) -> None:
    if not (options.second or (options.a and options.b)):
        raise Refused(
            "compare needs both A and B; pass two directories, or --a KEY=VALUE --b KEY=VALUE"
        )
    directory_a, directory_b = options.first, options.second or options.first
    sweeps = {directory: load(directory) for directory in dict.fromkeys([directory_a, directory_b])}
    runs_a = filter_runs(sweeps[directory_a], options.a)
    runs_b = filter_runs(sweeps[directory_b], options.b)
    a, b = require_single_setting(runs_a, "A"), require_single_setting(runs_b, "B")
    comparison = compare_runs(a, b, options.column)
    # Name the figure file after the compared settings, so that comparisons do not overwrite each
    # other's figures.
    name_parts = ["compare", a[0].info["setting"]]
    if options.b or options.out:
        name_parts.append(b[0].info["setting"])
    if options.column != "exam_error":
        name_parts.append(saving.sanitize_file_name(options.column))
    stem = (options.out or directory_b / "figures") / "-".join(name_parts)
    if options.out:
        saving.check_replaceable(saving.list_figure_paths(stem))

    label = get_display_name(options.column)
    print(_format_table(comparison, label), end="\n\n")
    sides = ("A", [directory_a, *options.a], a), ("B", [directory_b, *options.b], b)
    for side, arguments, records in sides:
        name, judge = " ".join(map(str, arguments)), records[0].result["judge_version"]
        print(f"{side}: {name}, {len(records)} seeds, judge {judge}")
    print(_format_difference(comparison))
    with apply_style():
        figure = promotion.draw_comparison(
            *comparison.samples,
            comparison.difference,
            comparison.is_paired,
            label,
            comparison.verdict,
        )
        print(f"figure: {saving.save_figure(figure, stem)}")
    print(f"verdict: {comparison.verdict}")


def _format_table(comparison: Comparison, label: str) -> str:
    a, b = comparison.a, comparison.b
    are_integers = all(value.is_integer() for value in [*a, *b])
    format_value = "{:.0f}".format if are_integers else format_number
    rows = [
        [seed, *(format_value(side[seed]) if seed in side else "-" for side in (a, b))]
        for seed in sorted(a.index.union(b.index))
    ]
    headers = ["seed", f"{label} of A", "of B"]
    return tabulate(rows, headers, disable_numparse=True, stralign="right")


def _format_difference(comparison: Comparison) -> str:
    difference, pair_count = comparison.difference, len(comparison.samples[0])
    mean, low, high = (
        f"{'+' if value > 0 else ''}{format_number(value)}"
        for value in (difference.mean, difference.low, difference.high)
    )
    method = f"{pair_count} seeds in pairs, paired p" if comparison.is_paired else "Welch's p"
    return (
        f"B minus A: {mean}, with a 95% interval from {low} to {high}\n"
        f"{method}: {difference.p:.4g}; effect size: {difference.effect:+.2f}"
    )
