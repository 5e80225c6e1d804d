"""One setting for each of the gate's four quadrants."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.analysis.promotion import gate
from frame_ecology.analysis.promotion.assertion import BEATS_PERSISTENCE
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study
from frame_ecology.plots import spreads
from frame_ecology.plots.gate import draw_quadrants
from frame_ecology.plots.style import COLOURS
from frame_ecology.stats.agreement import QUORUM

CYCLES = 60
MARKERS = "osD^"
# Maps each verdict of the gate to overrides that produce that verdict, selected on seeds 101
# to 115. The verdict "diverse" means that the seeds' winners are correct but differ in latent
# dimension. They cannot all have the world's true dimension, so for that verdict a winner counts
# as correct if exam_error < persistence_error (BEATS_PERSISTENCE).
OVERRIDES = {
    "solved": "world=turning world.knobs=3",
    "confidently wrong": "world=turning world.knobs=6 judge.rent=0.3",
    "diverse": "world=turning world.knobs=3 judge.rent=0 ecology.proposal=climbing",
    "confused": "world=knobs3 judge.rent=0",
}


def _build_claim(verdict: str, agrees: bool, correct: bool) -> Claim:
    name = verdict.split()[-1]
    criterion = "beating persistence" if verdict == "diverse" else "the true size"
    checks = [
        _build_share_check(f"{name}_agrees", agrees),
        _build_share_check(f"{name}_correct", correct),
    ]
    statement = f"{OVERRIDES[verdict]}, judged by {criterion}, is {verdict}."
    return Claim(f"gate-{name}", statement, checks)


def _build_share_check(column: str, reaches_quorum: bool) -> Check:
    if reaches_quorum:
        return Check("share", column, least=QUORUM)
    return Check("share", column, most=0.79)


CLAIMS = [
    _build_claim("solved", agrees=True, correct=True),
    _build_claim("confidently wrong", agrees=True, correct=False),
    _build_claim("diverse", agrees=False, correct=True),
    _build_claim("confused", agrees=False, correct=False),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    table, sizes = pd.DataFrame(), {}
    figure, (left, right) = spreads.row(2, 4)
    draw_quadrants(right)
    for index, (verdict, overrides) in enumerate(OVERRIDES.items()):
        runs = lab.runs(*overrides.split(), cycles=CYCLES)
        assertion = BEATS_PERSISTENCE if verdict == "diverse" else None
        assessment = gate.assess_runs(runs.records, assertion)
        name = verdict.split()[-1]
        for column in "sizes", "agrees", "learned", "correct":
            table[f"{name}_{column}"] = pd.Series(getattr(assessment, column), assessment.seeds)
        sizes[verdict.replace(" ", "\n")] = table[f"{name}_sizes"]
        point = assessment.convergence.value, assessment.correctness.value
        right.plot(*point, MARKERS[index], color=COLOURS[index], label=overrides)
    spreads.dots(left, sizes, COLOURS)
    left.set(xlabel="the quadrant claimed", ylabel="knobs of the winner", ylim=(0, None))
    figure.set_figheight(3.9)
    figure.legend(loc="outside lower center", ncols=2, fontsize=8)
    return table, figure


STUDY = Study(
    "The gate: agreement is not correctness",
    "Four settings, 15 seeds each. Convergence is the largest share of winners near a common size, "
    "and correctness the share that have learned and meet the criterion. Each must reach 80%.",
    CLAIMS,
    measure,
    seeds=range(1, 16),
    seconds=15,
    place=61,
)
