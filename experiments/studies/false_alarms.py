"""The false-positive rate of `compare`, measured on identical settings."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, results
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, GREY, RED
from frame_ecology.stats.significance import ALPHA, compare_means

SAMPLE_SIZE = 4  # The number of seeds in each of a comparison's two samples.
CLAIMS = [
    Claim(
        "compare-false-alarms",
        "Of 200 comparisons of a setting with itself, no two runs on one seed, the share called "
        "different is consistent with 5%: from 4 to 16 of them, the counts whose exact 95% "
        "interval holds it.",
        [Check("share", "different", 0.02, 0.08)],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    """Return one row per comparison. No two comparisons share a seed."""
    comparison_ids = lab.size(lab.seeds, lab.seeds[:2])
    runs = lab.runs(
        "world=knobs3", cycles=1, tiny=1, seeds=range(1, 1 + 2 * SAMPLE_SIZE * len(comparison_ids))
    )
    # Under `--tiny` there are too few runs, so `np.resize` repeats their errors.
    errors = np.resize(results(runs, "exam_error"), (len(comparison_ids), 2, SAMPLE_SIZE))
    tests = [compare_means(a, b) for a, b in errors]
    table = pd.DataFrame(
        {
            "p": [test.p for test in tests],
            "different": [test.is_significant for test in tests],
        },
        comparison_ids,
    )
    figure, (axes,) = spreads.row(1)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.9, label="an exact test")
    axes.ecdf(table["p"], color=BLUE, label=f"{len(table)} comparisons")
    axes.axvline(ALPHA, color=RED, linestyle="--", linewidth=0.9, label=f"p = {ALPHA}")
    axes.set(xlabel="Welch's p", ylabel="share at or under it", xlim=(0, 1), ylim=(0, 1))
    axes.legend(loc="lower right")
    return table, figure


STUDY = Study(
    "False alarms: a setting against itself",
    "Each comparison tests four one-cycle runs on knobs3 against four others. With no real "
    "difference, an exact test's p-values are uniform, and lie along the diagonal. The claim's "
    "seeds are the indices of the comparisons.",
    CLAIMS,
    measure,
    seeds=range(1, 201),
    seconds=40,
    place=62,
)
