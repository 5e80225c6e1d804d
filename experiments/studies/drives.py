"""Exam errors of the exploration policies and of random actions, with equal amounts of data."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, results
from frame_ecology.plots import spreads
from frame_ecology.plots.style import GREY

CYCLES = 120
POLICIES = ("novelty", "competence", "disagreement")
JITTER_REGION = "world.jitter_region=0.25"
# `world.jitter` is more than twice the displacement that one action causes in the world's state.
WORLDS = {
    "rover": ["world=rover"],
    "rover_region": ["world=rover", "world.jitter=0.3", JITTER_REGION],
    "knobs20": ["world=knobs20"],
    "knobs20_region": ["world=knobs20", "world.jitter=1.0", JITTER_REGION],
}

CLAIMS = [
    Claim(
        "drives-novelty-large",
        "On knobs20, novelty beats random actions on fewer than half of the seeds.",
        [Check("share", "knobs20_novelty < knobs20_random", most=0.5, surely=True)],
        chapter="1 of 8 seeds, on larger worlds",
    ),
    Claim(
        "drives-competence-large",
        "On knobs20, competence beats random actions on more than half of the seeds.",
        [Check("share", "knobs20_competence < knobs20_random", least=0.5, surely=True)],
        chapter="6 of 8 seeds, on larger worlds",
    ),
    *(
        Claim(
            f"drives-{policy}-rover",
            f"On the rover, {policy} does better in the exam than random actions.",
            [Check("median", f"rover_{policy} - rover_random", most=0, surely=True)],
        )
        for policy in POLICIES
    ),
    Claim(
        "drives-disagreement-large",
        "On knobs20, disagreement does better in the exam than random actions.",
        [Check("median", "knobs20_disagreement - knobs20_random", most=0, surely=True)],
    ),
    *(
        Claim(
            f"drives-region-{world}",
            f"On {world} with an unlearnable region, competence does better than novelty.",
            [Check("median", f"{prefix}_competence - {prefix}_novelty", most=0, surely=True)],
        )
        for world, prefix in (("rover", "rover_region"), ("knobs20", "knobs20_region"))
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    table = pd.DataFrame(
        {
            f"{world}_{policy}": _measure_exam_errors(lab, overrides, policy)
            for world, overrides in WORLDS.items()
            for policy in ("random", *POLICIES)
        }
    )
    figure = Figure((8, 5.4))
    panels = figure.subplots(2, 2, sharex=True, sharey="row")
    for axes, world in zip(panels.flat, WORLDS, strict=True):
        random_errors = table[f"{world}_random"]
        axes.axhline(0, color=GREY, linewidth=1)
        spreads.dots(
            axes, {policy: table[f"{world}_{policy}"] - random_errors for policy in POLICIES}
        )
        name = world.replace("_region", ", with the region")
        axes.set_title(f"{name} (random: {random_errors.median():.2f})")
    figure.supylabel("exam error minus that of random actions (lower is better)", size="medium")
    return table, figure


def _measure_exam_errors(lab: Lab, overrides: list[str], policy: str) -> pd.Series:
    tiny_overrides = ["schedule.warm_up=2", "world.length=10"] if lab.tiny else []
    return results(
        lab.runs(*overrides, *tiny_overrides, f"policy={policy}", cycles=CYCLES), "exam_error"
    )


STUDY = Study(
    "Drives: policies against random actions",
    "Under the chapter's rules, each policy chooses the actions after an episode's graded "
    "readings, so every run receives the same number of readings in its 120 cycles. The exam "
    "has random actions, and is the same for all policies on a seed. On the right, strong jitter "
    "makes the moves unpredictable in a region that holds about a quarter of the states.",
    CLAIMS,
    measure,
    seeds=range(301, 325),
    seconds=300,
    by_default=False,
    place=63,
)
