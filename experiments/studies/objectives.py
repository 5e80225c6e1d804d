"""The chapter's ecology with each shipped objective, and the fate of collapsed latents."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.analysis.recorded_world import load_exam
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables
from frame_ecology.frames.objectives import OBJECTIVES
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE
from frame_ecology.records.record import Record

CYCLES = 200
COLLAPSED_STD = 0.1
CONDITIONS = {name: [f"frames.objective={name}"] for name in OBJECTIVES}
CONDITIONS["latent_judge"] = [*CONDITIONS["latent_consistency"], "judge.own_coordinates=true"]

CLAIMS = [
    Claim(
        "objectives-persistence",
        "Under the chapter's rules, no shipped objective beats persistence in the exam on more "
        "than an eighth of the seeds.",
        [Check("share", f"{name}_exam_ratio < 1", most=1 / 8) for name in OBJECTIVES],
    ),
    Claim(
        "objectives-end-to-end",
        "Training the prediction through the decoder lowers the winner's exam error.",
        [Check("median", "end_to_end_exam_ratio - chapter_exam_ratio", most=0, surely=True)],
    ),
    Claim(
        "objectives-collapse",
        "Under latent_consistency and a judge that grades predictions in latent space, the "
        f"winner's latents have collapsed (a standard deviation below {COLLAPSED_STD}) on at "
        "least half of the seeds.",
        [Check("share", f"latent_judge_latent_std < {COLLAPSED_STD}", least=1 / 2)],
    ),
    Claim(
        "objectives-fair-judge",
        "Under latent_consistency the fair judge selects against collapse: the winner's latents "
        "have collapsed on at most an eighth of the seeds.",
        [Check("share", f"latent_consistency_latent_std < {COLLAPSED_STD}", most=1 / 8)],
    ),
]


def _evaluate_winner(run: Record) -> dict[str, float]:
    latents = load_winner(run).encode(load_exam(run).readings)
    return {
        "exam_ratio": run.result["exam_error"] / run.result["persistence_error"],
        "latent_std": latents.var(0).mean().sqrt().item(),
    }


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    tables = {}
    for name, overrides in CONDITIONS.items():
        runs = lab.runs(*overrides, cycles=CYCLES)
        rows = {run.settings["seed"]: _evaluate_winner(run) for run in runs}
        tables[name] = pd.DataFrame.from_dict(rows, orient="index")
    figure = Figure((8, 5.4))
    panels = figure.subplots(2, sharex=True)
    labels = "winner's exam error\n÷ persistence", "standard deviation of\nthe winner's latents"
    thresholds = {"exam_ratio": 1, "latent_std": COLLAPSED_STD}
    names = [*OBJECTIVES, "latent_consistency,\njudged in latent space"]
    for axes, label, (column, threshold) in zip(panels, labels, thresholds.items(), strict=True):
        columns = {name: x[column] for name, x in zip(names, tables.values(), strict=True)}
        spreads.dots(axes, columns, [BLUE])
        axes.axhline(threshold, color=BLACK, linestyle=":", linewidth=1)
        axes.set_ylabel(label)
    return join_tables(tables), figure


STUDY = Study(
    "Other training objectives",
    f"{CYCLES} cycles on knobs20 under the chapter's rules, with each value of frames.objective. "
    "The last column replaces the fair judge by one that grades predictions in latent space. A "
    "winner under the upper dotted line beats persistence, and one under the lower line has "
    "collapsed latents. The claim about the fair judge is informative only if latents collapse "
    "under the other judge.",
    CLAIMS,
    measure,
    seeds=range(401, 417),
    seconds=340,
    by_default=False,
)
