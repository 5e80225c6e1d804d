"""E3: the judge's window K, crossed with the bar factor f.

Column prefixes encode both: `k5f20_size` is the best frame's size at K = 5 and f = 2.0.
"""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import (
    Lab,
    Study,
    get_cycle_values,
    tabulate_results,
)
from frame_ecology.plots import spreads
from frame_ecology.plots.curves import tabulate_by_seed
from frame_ecology.plots.style import BLUE, GREEN, RED
from frame_ecology.records.sweep import Sweep

WINDOW_STYLES = {"all": (RED, "--"), "2": (GREEN, ":"), "5": (BLUE, "-")}
BAR_FACTORS = (1.0, 1.5, 2.0)
CHAPTER_SEEDS, OTHER_SEEDS, FRESH_SEEDS = range(1, 9), range(9, 17), range(17, 25)
# Each entry is (judge.window, ecology.bar_factor, seeds) for runs that the claims use but the
# figure omits.
UNPLOTTED_CONDITIONS = [
    ("5", 1.0, OTHER_SEEDS),
    ("5", 2.0, OTHER_SEEDS),
    *(("all", factor, FRESH_SEEDS) for factor in (1.0, 1.25, 1.5, 2.0)),
]
RESULT_COLUMNS = {
    "size": "best_dim",
    "age": "best_age",
    "peak": "peak_population",
    "mature": "mature",
    "population": "population",
    "anchored": "anchored",
}
CHURN_CHECKS = [
    Check("share", "k5f10_mature == 0", least=7 / 8),
    Check("median", "k5f10_size", 28, 37),
]
PLATEAU_CHECKS = [
    Check("median", "k5f20_size", 7, 11),
    Check("share", "38 <= k5f20_population <= 62", least=1),
]


def _build_range_claim(name: str, quantity: str, column: str, minimum: int, maximum: int) -> Claim:
    checks = [
        Check("median", column, minimum, maximum),
        Check("share", f"{minimum} <= {column} <= {maximum}", least=1),
    ]
    statement = f"At f = 2, {quantity} lies in the printed range on every seed."
    return Claim(name, statement, checks, f"{minimum} to {maximum}", CHAPTER_SEEDS)


CLAIMS = [
    Claim(
        "e3-churn",
        "The fair judge alone (K = 5, f = 1) ends with no mature frame, and a bloated best one.",
        CHURN_CHECKS,
        chapter="0 mature; median 32.5 knobs",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-anchored",
        "With a bar that honest scores can clear (K = 5, f = 2), every run anchors and limits "
        "itself.",
        [Check("share", "k5f20_anchored == 1", least=1), *PLATEAU_CHECKS],
        chapter="8 of 8; 7 to 11 knobs; 44 to 57 frames",
        seeds=CHAPTER_SEEDS,
    ),
    _build_range_claim("e3-sizes", "the anchor's size", "k5f20_size", 7, 11),
    _build_range_claim("e3-ages", "the anchor's age", "k5f20_age", 353, 496),
    _build_range_claim("e3-populations", "the final population", "k5f20_population", 44, 57),
    Claim(
        "e3-under-cap",
        "At f = 2, the population never reaches half of its cap, and the best size stops growing.",
        [Check("share", "k5f20_peak < 100", least=1), Check("median", "k5f20_growth", -1, 1)],
        chapter="far under 200; growth stalled",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-never-matures",
        "At f = 1, no frame outlives its childhood at any time in the run.",
        [Check("share", "k5f10_most_mature == 0", least=1)],
        chapter="no frame ever matured",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-judge-alone-worse",
        "The fair judge alone ends with a larger best frame than neither fix does.",
        [Check("median", "k5f10_size - kallf10_size", least=1, surely=True)],
        chapter="accelerates the disease",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-needs-both",
        "With neither fix, or with one alone, at most half of the seeds are healthy.",
        [
            Check("share", f"{condition}_healthy == 1", most=0.5)
            for condition in ("kallf10", "k5f10", "kallf20")
        ],
        chapter="neither works without the other",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-window-2",
        "K = 2 changes nothing: it churns at f = 1, and anchors at the same size at f = 2.",
        [
            Check("share", "k2f10_mature == 0", least=7 / 8),
            Check("share", "k2f20_anchored == 1", least=7 / 8),
            Check("median", "k2f20_size - k5f20_size", -1, 1),
        ],
        chapter="no change",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-between",
        "At f = 1.5, some seeds anchor and some do not.",
        [Check("share", "k5f15_anchored == 1", 1 / 8, 7 / 8)],
        chapter="5 of 8 (the author's notes)",
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-bar-alone",
        "The bar alone (K = all, f = 2) keeps a larger crowd than both fixes, and a smaller "
        "winner.",
        [
            Check("median", "kallf20_population - k5f20_population", least=1, surely=True),
            Check("median", "k5f20_size - kallf20_size", least=1, surely=True),
        ],
        seeds=CHAPTER_SEEDS,
    ),
    Claim(
        "e3-bar-alone-size",
        "With the bar alone (K = all, f = 2), small frames take over: the median best size is "
        "within a knob of 5. Stated later, so on fresh seeds.",
        [Check("median", "kallf20_size", 4, 6)],
        chapter="median 5 (the author's notes)",
        seeds=FRESH_SEEDS,
    ),
    Claim(
        "e3-bar-alone-crowd",
        "With the bar alone, the median final population lies in the author's range. Stated "
        "later, so on fresh seeds.",
        [Check("median", "kallf20_population", 78, 104)],
        chapter="78 to 104 (the author's notes)",
        seeds=FRESH_SEEDS,
    ),
    Claim(
        "e3-bar-alone-factors",
        "With K = all, the median best size is within 3 knobs of the author's at f = 1, and "
        "within one at f = 1.25 and 1.5. Stated later, so on fresh seeds.",
        [
            Check("median", "kallf10_size", 10, 16),
            Check("median", "kallf12_size", 4.5, 6.5),
            Check("median", "kallf15_size", 3.5, 5.5),
        ],
        chapter="13, 5.5 and 4.5 (the author's notes)",
        seeds=FRESH_SEEDS,
    ),
    Claim(
        "e3-other-seeds",
        "Churn and anchoring recur on eight other seeds, allowing one unanchored.",
        [*CHURN_CHECKS, Check("share", "k5f20_anchored == 1", least=7 / 8), *PLATEAU_CHECKS],
        seeds=OTHER_SEEDS,
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    figure = Figure((8.7, 5))
    grid = figure.subplots(2, len(BAR_FACTORS), sharex=True, sharey="row")
    table = pd.DataFrame()
    for factor, (top, bottom) in zip(BAR_FACTORS, grid.T, strict=True):
        for window, (colour, line_style) in WINDOW_STYLES.items():
            runs = _run_condition(lab, window, factor, CHAPTER_SEEDS)
            table = table.combine_first(_tabulate_runs(runs, window, factor))
            spreads.draw_seed_lines(
                top, tabulate_by_seed(runs, "best_dim"), colour, f"K = {window}", line_style
            )
            spreads.draw_seed_lines(
                bottom, tabulate_by_seed(runs, "population"), colour, style=line_style
            )
        top.set_title(f"f = {factor:g}")
        bottom.set_xlabel("cycle")
    grid[0, 0].set(ylabel="knobs of the best frame", ylim=(0, None))
    grid[1, 0].set(ylabel="population", ylim=(0, None))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)

    for window, factor, seeds in UNPLOTTED_CONDITIONS:
        runs = _run_condition(lab, window, factor, seeds)
        table = table.combine_first(_tabulate_runs(runs, window, factor))
    return table, figure


def _run_condition(lab: Lab, window: str, factor: float, seeds: range) -> Sweep:
    return lab.runs(f"judge.window={window}", f"ecology.bar_factor={factor}", seeds=seeds)


def _tabulate_runs(runs: Sweep, window: str, factor: float) -> pd.DataFrame:
    table = tabulate_results(runs, RESULT_COLUMNS)
    table["most_mature"] = tabulate_by_seed(runs, "mature").max(axis=1)
    table["growth"] = table["size"] - get_cycle_values(runs, "best_dim", 250)
    table["healthy"] = table.eval("anchored & (population <= 100) & (growth <= 2)")
    return table.astype(int).add_prefix(f"k{window}f{int(10 * factor)}_")


STUDY = Study(
    "The fair judge and its bar (E3)",
    "500 cycles on knobs20, seeds 1 to 8: K = all at f = 1 is neither fix, and K = 5 at f = 2 is "
    "both. Every size is the best frame's, also in the claim that says winner; the frame that "
    "takes the exam is often a different one. A run is healthy if it ends anchored, with a "
    "population of at most half the cap of 200, and with a best size at most two above that at "
    "cycle 250. By this definition a run can be healthy without the fair judge. The author's "
    "figures for the bar alone describe another failure, in which small frames dominate, and have "
    "their own claims. Our random streams are not the author's, so a count, minimum or maximum "
    "over eight seeds can differ by chance.",
    CLAIMS,
    measure,
    seeds=range(1, 25),
    seconds=250,
    place=7,
)
