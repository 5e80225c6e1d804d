"""Exam errors of the winners under the chapter's rules, compared with persistence."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, results
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, GREY

WORLDS = ("knobs3", "knobs20", "rover")
CLAIMS = [
    Claim(
        f"exam-{world}",
        f"On {world}, the winner under the chapter's rules, frozen, predicts fresh episodes "
        "better than persistence.",
        [Check("median", f"{world}_winner - {world}_persistence", most=0, surely=True)],
        seeds=range(1, 9) if world == "knobs20" else None,
    )
    for world in WORLDS
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    table: dict[str, pd.Series] = {}
    figure, panels = spreads.row(len(WORLDS), 2.4, sharey=True)
    for world, claim, axes in zip(WORLDS, CLAIMS, panels, strict=True):
        runs = lab.runs(
            f"world={world}", cycles=500 if world == "knobs20" else 200, seeds=claim.seeds
        )
        errors = {
            "winner": results(runs, "exam_error"),
            "persistence": results(runs, "persistence_error"),
        }
        table |= {f"{world}_{name}": values for name, values in errors.items()}
        spreads.dots(axes, errors, [BLUE, GREY])
        axes.set_title(world)
    panels[0].set(ylabel="exam error (lower is better)", ylim=(0, None))
    return pd.DataFrame(table), figure


STUDY = Study(
    "The exam: winners against persistence",
    "Each run's winner is frozen and predicts one step ahead on 200 fresh episodes. "
    "Persistence predicts that the last reading repeats. The chapter sets no such exam: its score "
    "ranks frames only against each other and the bar.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=25,
    place=9,
)
