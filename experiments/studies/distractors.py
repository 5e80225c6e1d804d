"""The effect of pure-noise sensors on the winner's latent dimension and exam error."""

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.analysis.recorded_world import load_exam
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import TINY_SEARCH, Lab, Study, join_tables
from frame_ecology.judge.error import compute_error
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, GREY
from frame_ecology.records.record import Record
from frame_ecology.worlds.rover import Rover

DISTRACTOR_COUNTS = {"chapter": (0, 2, 5, 10, 20), "discover": (0, 5, 20)}
CYCLES = {"chapter": 200, "discover": 12}

CLAIMS = [
    Claim(
        "distractors-chapter-size",
        "Under the chapter's rules, 20 sensors of strong noise collapse the winner to half its "
        "knobs or fewer.",
        [Check("median", "chapter20_size / chapter0_size", most=0.5)],
        chapter="strong noise collapses the size",
    ),
    Claim(
        "distractors-discover-size",
        "Under rules=discover they collapse it too.",
        [Check("median", "discover20_size / discover0_size", most=0.5)],
    ),
    *(
        Claim(
            f"distractors-{rules}-error",
            f"Under rules={rules}, they make the winner worse at predicting the rover's sensors.",
            [Check("median", f"{rules}20_error - {rules}0_error", least=0, surely=True)],
        )
        for rules in DISTRACTOR_COUNTS
    ),
    Claim(
        "distractors-discover-useful",
        "Among 5 such sensors, the winner of rules=discover still beats persistence on the "
        "rover's own.",
        [Check("median", "discover5_error - discover5_persistence", most=0, surely=True)],
    ),
]


def _evaluate_winner(run: Record) -> dict[str, float]:
    """Compute exam errors on the rover's sensors only, since the distractors are unpredictable."""
    previous, actions, targets = load_exam(run).transitions()

    def compute_rover_error(predictions: Tensor) -> float:
        errors = compute_error(predictions[:, : Rover.sensors], targets[:, : Rover.sensors])
        return errors.mean().item()

    return {
        "size": run.result["winner_dim"],
        "error": compute_rover_error(load_winner(run).predict(previous, actions)),
        "persistence": compute_rover_error(previous),
        "cycles": run.result["cycles"],
    }


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    tables = {}
    for rules, counts in DISTRACTOR_COUNTS.items():
        overrides = ["world=rover", f"rules={rules}"]
        if lab.tiny and rules == "discover":
            overrides += [*TINY_SEARCH, "frames.hidden=8"]
        for count in counts:
            runs = lab.runs(*overrides, f"world.distractors={count}", cycles=CYCLES[rules])
            rows = {run.settings["seed"]: _evaluate_winner(run) for run in runs}
            tables[f"{rules}{count}"] = pd.DataFrame.from_dict(rows, orient="index")
    table = join_tables(tables)

    figure = Figure((8, 5.4))
    panels = figure.subplots(2, len(DISTRACTOR_COUNTS), sharex="col", sharey="row")
    for index, (rules, counts) in enumerate(DISTRACTOR_COUNTS.items()):
        size_axes, error_axes = panels[:, index]
        for axes, column in (size_axes, "size"), (error_axes, "error"):
            columns = {str(count): table[f"{rules}{count}_{column}"] for count in counts}
            spreads.dots(axes, columns, [BLUE])
        persistence = table[f"{rules}0_persistence"].median()
        error_axes.axhline(persistence, color=GREY, linestyle="--", label="persistence (median)")
        size_axes.set_title(f"rules={rules}")
        error_axes.set_xlabel("sensors of noise")
    panels[0, 0].set(ylabel="knobs of the winner", ylim=(0, None))
    panels[0, 0].yaxis.get_major_locator().set_params(integer=True)
    panels[1, 0].set(ylabel="exam error on the rover's sensors", ylim=(0, None))
    panels[1, 0].legend(loc="lower right")
    return table, figure


STUDY = Study(
    "Distractors: sensors that read only noise",
    "Sensors of Gaussian noise are added to the rover's ten. Their standard deviation is 1, which "
    "exceeds that of every rover sensor. All other settings are unchanged. The chapter's rules "
    "run for 200 cycles, and rules=discover until it settles or for 12 cycles.",
    CLAIMS,
    measure,
    seeds=range(301, 325),
    seconds=240,
    by_default=False,
    place=62,
)
