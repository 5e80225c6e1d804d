"""Cheat 3: the score has no penalty for latent dimensions."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.fixed_frames import scan
from frame_ecology.experiments.reproduction.study import Lab, Study, get_cycle_values
from frame_ecology.plots import spreads
from frame_ecology.plots.curves import tabulate_by_seed
from frame_ecology.plots.style import BLUE, GREEN, RED

RENTS = {"free": 0.0, "quarter": 0.01, "half": 0.02, "v4": 0.04, "double": 0.08}
CLAIMS = [
    Claim(
        "error-never-rises",
        "From 1 to 10 knobs, adding a knob never raises the measured error.",
        [Check("share", "falls == 9", least=1)],
        chapter="never",
    ),
    Claim(
        "error-creeps-down",
        "Most added knobs lower the error, and it goes on falling past the true size of three.",
        [
            Check("median", "falls", least=5),
            Check("median", "error_4 - error_10", least=0, surely=True),
        ],
        chapter="usually",
    ),
    Claim(
        "no-rent-drifts",
        "With no rent, the winner keeps growing between cycles 50 and 200.",
        [Check("mean", "free_200 - free_50", least=0.5, surely=True)],
        chapter="inflates a knob at a time",
    ),
    Claim(
        "rent-settles",
        "With v4's rent the winner stops growing, within a knob of the true size.",
        [Check("mean", "v4_200 - v4_50", -0.5, 0.5), Check("median", "v4_200", 2, 4)],
        chapter="0.04 a knob is enough",
    ),
    Claim(
        "rent-sets-size",
        "The rent sets the winner's size: a quarter of it gives larger winners, and double gives "
        "smaller.",
        [
            Check("mean", difference, least=0, surely=True)
            for difference in ("quarter_200 - v4_200", "v4_200 - double_200")
        ],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    errors = scan(lab).compute_error()
    runs = {
        name: lab.runs("world=knobs3", "rules=v4", f"judge.rent={rent}", cycles=200)
        for name, rent in RENTS.items()
    }
    sizes = {
        f"{name}_{cycle}": get_cycle_values(runs[name], "best_dim", cycle)
        for name in RENTS
        for cycle in (50, 200)
    }
    figure, (left, middle, right) = spreads.row(3, 2.9)
    spreads.draw_seed_lines(left, errors, GREEN)
    left.set(xlabel="knobs of a fixed frame", ylabel="error")
    spreads.set_log_y_axis(left)
    spreads.draw_seed_lines(
        middle, tabulate_by_seed(runs["free"], "best_dim"), RED, "no rent", "--"
    )
    spreads.draw_seed_lines(middle, tabulate_by_seed(runs["v4"], "best_dim"), BLUE, "0.04 per knob")
    middle.set(xlabel="cycle", ylabel="knobs of the best frame", ylim=(0, None))
    middle.legend(loc="upper left")
    spreads.dots(
        right,
        {f"{rent:g}": sizes[f"{name}_200"] for name, rent in RENTS.items()},
        [RED, *[BLUE] * 4],
    )
    right.set(xlabel="rent per knob", ylabel="knobs of the best frame", ylim=middle.get_ylim())
    decrease_counts = (errors.diff(axis=1) <= 0).sum(axis=1)
    return errors.add_prefix("error_").assign(falls=decrease_counts, **sizes), figure


STUDY = Study(
    "Cheat 3: no rent",
    "On the left are frames of fixed size on knobs3, whose true size is three. Each is "
    "initialised independently, so a larger frame can be worse by chance. The other panels are "
    "whole ecologies under v4's rules, for 200 cycles, with only the rent changed. In these "
    "claims, winner means the best frame; the frame that takes the exam is often a different one.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=45,
    place=3,
)
