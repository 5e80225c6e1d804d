"""Cheat 1: predictions are graded in the frame's latent space."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.fixed_frames import scan
from frame_ecology.experiments.reproduction.study import Lab, Study, join_tables
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLUE, RED

CLAIMS = [
    Claim(
        "own-looks-good",
        "In its own coordinates, on the readings that it maps (as v3 graded it), a one-knob frame "
        "looks strong.",
        [Check("median", "own_mapped_1", 0.26, 0.46)],
        chapter="about 0.36",
    ),
    Claim(
        "sensors-look-bad",
        "Against the sensors, the same frame is no better than guessing.",
        [Check("median", "sensors_1", 0.9, 1.1)],
        chapter="near 1.0",
    ),
    Claim(
        "own-flatters",
        "On the very same readings, a one-knob frame's error is lower in its own coordinates than "
        "against the sensors.",
        [Check("median", "sensors_1 - own_1", least=0.05, surely=True)],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    latent_scan, observation_scan = scan(lab, "judge.own_coordinates=true"), scan(lab)
    errors = {
        "own_mapped": latent_scan.compute_prediction_error(latent_scan.mapped),
        "sensors_mapped": observation_scan.compute_prediction_error(observation_scan.mapped),
        "own": latent_scan.compute_prediction_error(),
        "sensors": observation_scan.compute_prediction_error(),
    }
    figure, (left, right) = spreads.row(2, sharey=True)
    labels = ["own,\nmapped", "sensors,\nmapped", "own,\nall", "sensors,\nall"]
    spreads.dots(
        left,
        {label: table[1] for label, table in zip(labels, errors.values(), strict=True)},
        [RED, BLUE],
    )
    spreads.draw_seed_lines(right, errors["own"], RED, "own coordinates", "--")
    spreads.draw_seed_lines(right, errors["sensors"], BLUE, "sensors")
    left.set(
        title="one knob", xlabel="coordinates, and readings counted", ylabel="prediction error"
    )
    spreads.set_log_y_axis(left)
    right.set(title="every size, on all readings", xlabel="knobs")
    right.legend()
    return join_tables(errors), figure


STUDY = Study(
    "Cheat 1: graded in its own coordinates",
    "Frames of fixed size train on knobs3 for 100 episodes; on 45 more, each prediction is graded "
    "against the frame's own encoding of the next reading, and against the sensors. A one-knob "
    "frame has a low error on the readings that it maps in either coordinates, so cheat 2 causes "
    "most of the chapter's gap, and the error on all readings depends on the share mapped. The "
    "error in own coordinates is divided by the norm of the pose, which is often near zero with "
    "one knob, so it varies widely.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=3,
    place=1,
)
