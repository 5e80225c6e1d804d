"""Cheat 5: a frame is graded on the episode that it is being trained on."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.fixed_frames import Scan, scan
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, RED

LATENT_DIMS, WINDOW = (2, 4, 8, 16, 32), 5
CLAIMS = [
    Claim(
        "cramming-flatters",
        "A frame that learns during an episode looks sharper than a copy frozen at the episode's "
        "start.",
        [Check("median", "flattery_8", least=0.01, surely=True)],
        chapter="a little sharper",
    ),
    Claim(
        "flattery-varies",
        "The flattery depends on size: 4 knobs get more of it than 32.",
        [Check("median", "flattery_4 - flattery_32", least=0.005, surely=True)],
        chapter="stronger for some sizes",
    ),
    Claim(
        "honest-is-higher",
        "Error on an episode's first five readings is higher than on all of them.",
        [Check("median", "window_8 - all_8", least=0.01, surely=True)],
        chapter="naturally higher",
    ),
    Claim(
        "window-stops-cramming",
        "On the first five readings, the flattery is under a third of its average over the "
        "episode.",
        [Check("median", "window_flattery_8 / flattery_8", most=1 / 3, surely=True)],
        chapter="before any cramming",
    ),
    Claim(
        "flattery-varies-16",
        "4 knobs also get more flattery than 16, a size that nearly always learns. Stated later, "
        "so on fresh seeds.",
        [Check("median", "flattery_4 - flattery_16", least=0.005, surely=True)],
        seeds=range(33, 65),
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    learning, frozen = (
        scan(lab, "world=knobs20", sizes=LATENT_DIMS, training=300, frozen=is_frozen)
        for is_frozen in (False, True)
    )
    window_mask = np.arange(learning.mapped.shape[-1]) < WINDOW
    tables = {
        "share": learning.compute_mean(learning.mapped),
        "all": learning.compute_error(),
        "window": learning.compute_error(window_mask),
        "flattery": frozen.compute_error() - learning.compute_error(),
        "window_flattery": frozen.compute_error(window_mask) - learning.compute_error(window_mask),
    }
    figure, panels = spreads.row(len(LATENT_DIMS), 1.75, sharey=True)
    for dim_index, axes in enumerate(panels):
        axes.axvspan(0, WINDOW + 0.5, color="0.92", label="the fair judge's window")
        spreads.draw_seed_lines(
            axes, _compute_step_errors(frozen, dim_index), BLUE, "frozen at the episode's start"
        )
        spreads.draw_seed_lines(
            axes, _compute_step_errors(learning, dim_index), RED, "learning", "--"
        )
        axes.set(
            title=f"{LATENT_DIMS[dim_index]} knobs", xlabel="reading in episode", xlim=(0, None)
        )
    panels[0].set(ylabel="error", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return join_tables(tables), figure


def _compute_step_errors(scan_result: Scan, dim_index: int) -> pd.DataFrame:
    errors = (scan_result.reconstruction + scan_result.prediction)[:, dim_index, :, 1:].mean(1) / 2
    return pd.DataFrame(errors, scan_result.seeds, range(2, errors.shape[1] + 2))


STUDY = Study(
    "Cheat 5: cramming",
    "Frames of fixed size train on knobs20 for 300 episodes, and are graded on 45 more. Late "
    "readings may be easier or harder than early ones, so each episode is also predicted by a "
    "copy that is frozen at its start. The gap between the two lines is the optimistic bias, "
    "which the claims call flattery. Many frames of 32 knobs map almost no readings, so they do "
    "not learn and show no bias.",
    [claim._replace(seeds=claim.seeds or range(1, 33)) for claim in CLAIMS],
    measure,
    seeds=range(1, 65),
    seconds=15,
    place=6,
)
