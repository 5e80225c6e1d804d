"""The best frame's latent dimension under v3 and v4, at five different cycle counts."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, get_cycle_values
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE, RED
from frame_ecology.stats import intervals

HORIZONS = (18, 30, 50, 100, 200)
MAJORITY = 0.51
CLAIMS = [
    Claim(
        "v3-lucky-horizon",
        "v3 passes at cycle 18, and fails at cycle 200.",
        [
            Check("share", "2 <= v3_18 <= 4", least=MAJORITY),
            Check("share", "2 <= v3_200 <= 4", most=0.5),
        ],
        chapter="a lucky-horizon pass",
    ),
    Claim(
        "v3-fails-by-30",
        "v3 already fails at cycle 30.",
        [Check("share", "2 <= v3_30 <= 4", most=0.5)],
        chapter="3 of 8 (the author's notes)",
    ),
    Claim(
        "v4-every-horizon",
        "v4 passes at every horizon.",
        [Check("share", f"2 <= v4_{cycle} <= 4", least=MAJORITY) for cycle in HORIZONS],
        chapter="short horizons and long",
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    table: dict[str, pd.Series] = {}
    figure, (v3_axes, v4_axes, right) = spreads.row(3, 2.9)
    v4_axes.sharey(v3_axes)
    for rules, axes, colour, line_style, x_offset in (
        ("v3", v3_axes, RED, "--", -0.07),
        ("v4", v4_axes, BLUE, "-", 0.07),
    ):
        runs = lab.runs("world=knobs3", f"rules={rules}", cycles=200)
        sizes = {
            f"{rules}_{cycle}": get_cycle_values(runs, "best_dim", cycle) for cycle in HORIZONS
        }
        table |= sizes
        axes.axhspan(1.5, 4.5, color="0.92")
        spreads.dots(axes, {name.split("_")[1]: values for name, values in sizes.items()}, [colour])
        axes.set(title=rules, xlabel="horizon (cycles)", ylabel="knobs of the best frame")
        share, low, high = np.transpose(
            [intervals.share(values.between(2, 4)) for values in sizes.values()]
        )
        positions = np.arange(len(HORIZONS)) + x_offset
        right.errorbar(
            positions,
            share,
            [share - low, high - share],
            color=colour,
            linestyle=line_style,
            marker="o",
            label=rules,
        )
    right.legend(loc="lower left")
    right.axhline(0.5, color=BLACK, linestyle=":", linewidth=0.8)
    right.set(xlabel="horizon (cycles)", ylabel="share of seeds within a knob of 3", ylim=(0, 1.02))
    right.set_xticks(range(len(HORIZONS)), list(map(str, HORIZONS)))
    return pd.DataFrame(table), figure


STUDY = Study(
    "One snapshot against several horizons",
    "Rules pass at a horizon if most seeds have a best frame within one knob of knobs3's true size "
    "(shaded). The same runs are read at five horizons. On the right, the bars are exact 95% "
    "intervals and the dotted line is the pass mark; where a bar crosses it, the cycle at which v3 "
    "first fails is open to chance.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=35,
    place=5,
)
