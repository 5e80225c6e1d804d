"""E3 with other frame architectures. The column `relu_f2_anchored` is for ReLU at f = 2."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables, results
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, RED
from frame_ecology.records.sweep import Sweep

# Each entry is (result column prefix, description in the claim, Hydra override).
ARCHITECTURES = [
    ("default", "the default frame", "frames.activation=tanh"),
    ("relu", "ReLU", "frames.activation=relu"),
    ("deep", "two hidden layers", "frames.depth=2"),
    ("residual", "residual dynamics", "frames.residual=true"),
    ("adam", "Adam", "frames.optimizer=adam"),
]
FACTOR_COLOURS = {1: RED, 2: BLUE}
ALL_BUT_ONE = 5 / 6

CLAIMS = [
    *(
        Claim(
            f"architectures-{name}",
            f"With {description}, the fair judge ends with no mature frame at f = 1, and anchors "
            "at f = 2, each on all seeds but at most one.",
            [
                Check("share", f"{name}_f1_mature == 0", least=ALL_BUT_ONE),
                Check("share", f"{name}_f2_anchored == 1", least=ALL_BUT_ONE),
            ],
        )
        for name, description, _ in ARCHITECTURES
    ),
    Claim(
        "architectures-persistence",
        "Under the chapter's rules (f = 2), none of these frames beats persistence in the exam on "
        "more than one seed.",
        [Check("share", f"{name}_f2_exam_ratio < 1", most=1 / 6) for name, _, _ in ARCHITECTURES],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    tables = {
        f"{name}_f{factor}": _tabulate_runs(lab.runs(override, f"ecology.bar_factor={factor}"))
        for name, _, override in ARCHITECTURES
        for factor in FACTOR_COLOURS
    }
    figure = Figure((8.7, 6.5))
    panels = figure.subplots(3, sharex=True)
    labels = {
        "mature": "mature frames",
        "size": "knobs of the best frame",
        "exam_ratio": "winner's exam error\n÷ persistence",
    }
    for axes, (column, label) in zip(panels, labels.items(), strict=True):
        columns = {
            condition.replace("_f", "\nf = "): table[column] for condition, table in tables.items()
        }
        spreads.dots(axes, columns, list(FACTOR_COLOURS.values()))
        axes.set_ylabel(label)
    panels[-1].axhline(1, color=BLACK, linestyle=":", linewidth=1)
    return join_tables(tables), figure


def _tabulate_runs(runs: Sweep) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "mature": results(runs, "mature"),
            "anchored": results(runs, "anchored").astype(int),
            "size": results(runs, "best_dim"),
            "exam_ratio": results(runs, "exam_error") / results(runs, "persistence_error"),
        }
    )


STUDY = Study(
    "The fair judge with other frames",
    "500 cycles on knobs20 under the fair judge, with one setting of the frame changed at a time "
    "and frames.rate=auto. The middle panel shows the best frame at the end of each run. The "
    "bottom panel shows the winner, which is often a different frame. A winner under the dotted "
    "line beats persistence.",
    CLAIMS,
    measure,
    seeds=range(1, 7),
    seconds=400,
    by_default=False,
)
