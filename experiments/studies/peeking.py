"""Cheat 6, which is not in the chapter: a prediction is graded after training on its target."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.fixed_frames import scan
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables, results
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, RED

CLAIMS = [
    Claim(
        "peeking-flatters",
        "Predicting after learning takes at least a tenth off a three-knob frame's prediction "
        "error on knobs3.",
        [Check("median", "1 - peeking_3 / honest_3", least=0.1, surely=True)],
    ),
    Claim(
        "peeking-same-size-knobs3",
        "On knobs3, it moves the winner's size by under half a knob.",
        [Check("mean", "knobs3_peeking - knobs3_honest", -0.5, 0.5, surely=True)],
    ),
    Claim(
        "peeking-same-size-knobs20",
        "On knobs20 (K = 5, f = 2), it moves the winner's size by at most one knob.",
        [Check("mean", "knobs20_peeking - knobs20_honest", -1, 1, surely=True)],
        seeds=range(1, 9),
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    overrides = {"honest": "frames.peek=false", "peeking": "frames.peek=true"}
    errors = {
        name: scan(lab, override).compute_prediction_error() for name, override in overrides.items()
    }
    table = join_tables(errors)
    figure, (left, *panels) = spreads.row(3, 2.9, width_ratios=[3, 2, 2])
    spreads.draw_seed_lines(left, errors["honest"], BLUE, "honest: predict, then learn")
    spreads.draw_seed_lines(left, errors["peeking"], RED, "peeking: learn, then predict", "--")
    left.set(
        title="fixed frames on knobs3", xlabel="knobs", ylabel="prediction error", ylim=(0, None)
    )
    left.legend()
    for axes, world, cycles, claim in zip(
        panels, ("knobs3", "knobs20"), (200, 500), CLAIMS[1:], strict=True
    ):
        sizes = {}
        for name, override in overrides.items():
            runs = lab.runs(f"world={world}", override, cycles=cycles, seeds=claim.seeds)
            sizes[name] = results(runs, "best_dim")
        table = table.join(pd.DataFrame(sizes).add_prefix(f"{world}_"))
        spreads.dots(axes, sizes, [BLUE, RED])
        axes.set(title=f"ecology on {world}", ylabel="knobs of the best frame", ylim=(0, None))
        axes.locator_params("y", integer=True)
    return table, figure


STUDY = Study(
    "Cheat 6: peeking",
    "The author's package grades a prediction after the frame has trained on the same transition; "
    "every other experiment here predicts first. The frames on the left learn the same weights "
    "either way, so the whole gap is optimistic bias. The other panels compare the best frames "
    "under the chapter's rules, seed by seed on the same readings. In these claims, winner means "
    "the best frame; the frame that takes the exam is often a different one.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=35,
    place=8,
)
