"""Cheat 2: a frame is graded only on the observations that it maps."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.fixed_frames import scan
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, GREEN, RED

RENT = 0.04
CLAIMS = [
    Claim(
        "share-mapped",
        "A one-knob frame maps about a quarter of its readings.",
        [Check("median", "share_1", 0.13, 0.33)],
        chapter="23%",
    ),
    Claim(
        "mapped-looks-excellent",
        "Its error on the readings that it chose is far below its error on all of them.",
        [Check("median", "mapped_1 / all_1", most=0.67, surely=True)],
        chapter="looked excellent",
    ),
    Claim(
        "scan-favours-small",
        "By error on mapped readings alone, the best of sizes 1 to 10 has one or two knobs.",
        [Check("median", "best_mapped", 1, 2)],
        chapter="1 and 2 knobs",
    ),
    Claim(
        "right-size-returns",
        "On all readings, the true size of three knobs beats one and two.",
        [
            Check("median", f"all_{latent_dim} - all_3", least=0.02, surely=True)
            for latent_dim in (1, 2)
        ],
        chapter="its advantage comes back",
    ),
    Claim(
        "chosen-moments-shrink",
        "With v4's rent added, the scan picks a smaller frame on mapped readings than on all.",
        [Check("mean", "best_all_rent - best_mapped_rent", least=0.25, surely=True)],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    scan_result = scan(lab)
    mapped_shares = scan_result.compute_mean(scan_result.mapped)
    errors = {
        "mapped": scan_result.compute_error(scan_result.mapped),
        "all": scan_result.compute_error(),
    }
    table = join_tables({"share": mapped_shares, **errors})
    figure, (left, middle, right) = spreads.row(3, 2.9)
    spreads.draw_seed_lines(left, mapped_shares, GREEN)
    for (name, error), colour, line_style in zip(
        errors.items(), (RED, BLUE), ("--", "-"), strict=True
    ):
        score = error + RENT * np.array(scan_result.sizes)
        table[f"best_{name}"] = error.idxmin(axis=1)
        table[f"best_{name}_rent"] = score.idxmin(axis=1)
        spreads.draw_seed_lines(middle, error, colour, f"{name} readings", line_style)
        spreads.draw_seed_lines(right, score, colour, style=line_style)
    for axes, label in (
        (left, "share of readings mapped"),
        (middle, "error"),
        (right, "error + rent"),
    ):
        axes.set(xlabel="knobs", ylabel=label, ylim=(0, None))
    middle.legend()
    return table, figure


STUDY = Study(
    "Cheat 2: graded on the moments that it chose",
    "Frames of fixed size on knobs3 map a reading only if its reconstruction error is under the "
    "gate. Their error, the mean of the reconstruction and prediction errors, is averaged over "
    "the mapped readings and over all readings. Counting only mapped readings flattens the curve "
    "but does not reverse it: the smallest frames score best only once rent is added, as in the "
    "last panel.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=2,
    place=2,
)
