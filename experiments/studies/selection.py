"""Whether age layers or weight inheritance offset the longer training of older frames."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import (
    Lab,
    Study,
    join_tables,
    results,
    tabulate_results,
)
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, GREY

CONDITIONS = {
    "chapter": [],
    "layers": ["selection=age_layers"],
    "inheriting": ["spawner=inheriting"],
    "both": ["selection=age_layers", "spawner=inheriting"],
}
DESCRIPTIONS = {
    "layers": "age layers",
    "inheriting": "inheriting children",
    "both": "both together",
}
RESULT_COLUMNS = {"size": "winner_dim", "exam": "exam_error"}

CLAIMS = [
    Claim(
        "selection-gap",
        "Under the chapter's rules, winners on knobs20 have fewer than 12 knobs.",
        [Check("median", "chapter_size", most=11, surely=True)],
    ),
    *(
        Claim(
            f"selection-{condition}-size",
            f"With {description}, winners have 12 to 16 knobs, as equally trained frames favour.",
            [Check("median", f"{condition}_size", 12, 16)],
        )
        for condition, description in DESCRIPTIONS.items()
    ),
    *(
        Claim(
            f"selection-{condition}-exam",
            f"With {description}, winners do better in the exam than under the chapter's rules.",
            [Check("median", f"{condition}_exam - chapter_exam", most=0, surely=True)],
        )
        for condition, description in DESCRIPTIONS.items()
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    runs = {condition: lab.runs(*overrides) for condition, overrides in CONDITIONS.items()}
    table = join_tables({name: tabulate_results(runs[name], RESULT_COLUMNS) for name in runs})
    table["persistence"] = results(runs["chapter"], "persistence_error")

    figure, (left, right) = spreads.row(2, 4.2)
    left.axhspan(12, 16, color=GREY, alpha=0.2, linewidth=0)
    spreads.dots(left, {condition: table[f"{condition}_size"] for condition in CONDITIONS})
    left.set(ylabel="knobs of the winner (shaded: 12 to 16)", ylim=(0, None))
    exam_errors = {condition: table[f"{condition}_exam"] for condition in CONDITIONS}
    exam_errors["persistence"] = table["persistence"]
    spreads.dots(right, exam_errors, [BLUE] * len(CONDITIONS) + [GREY])
    right.set(ylabel="exam error (lower is better)", ylim=(0, None))
    return table, figure


STUDY = Study(
    "Selection: elders' head start",
    "The chapter's author reports that the best frames on knobs20 settle at 7 to 11 knobs, though "
    "frames trained equally long do best at 12 to 16, and attributes that to the longer training "
    "of older frames. With age layers young frames do not compete with older ones, and with "
    "inheritance they start from trained weights. Each runs for 500 cycles with its default "
    "settings. Sizes and errors here are the winner's, which is often not the best frame.",
    CLAIMS,
    measure,
    seeds=range(201, 217),
    seconds=240,
    by_default=False,
    place=60,
)
