"""Cheat 4: eviction is too weak to limit the population."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study, get_cycle_values, results
from frame_ecology.plots import spreads
from frame_ecology.plots.curves import tabulate_by_seed
from frame_ecology.plots.style import BLUE, GREEN, RED

CONDITIONS = {
    "v3": ("v3", RED, ["rules=v3"]),
    "evict_all": ("v3, evicting all\nover the bar", GREEN, ["rules=v3", "ecology.evict_one=false"]),
    "capped": ("v3, with a\ncap of 100", GREEN, ["rules=v3", "ecology.cap=100"]),
    "tightening": (
        "v3, with a bar\nthat tightens",
        GREEN,
        ["rules=v3", "ecology.loosening_bar=false"],
    ),
    "v4": ("v4", BLUE, ["rules=v4"]),
}

CLAIMS = [
    Claim(
        "v3-straight-line",
        "v3's population climbs by one frame a cycle, with no plateau.",
        [Check("median", "v3_slope", 0.9, 1.1)],
        chapter="1 a cycle",
    ),
    Claim(
        "v3-never-shrinks",
        "v3's population never falls from one cycle to the next.",
        [Check("share", "v3_falls == 0", least=1)],
        chapter="+1, minus at most 1",
    ),
    Claim(
        "v4-plateau",
        "v4's population levels off, and never needs its cap of 200.",
        [
            Check("median", "v4_slope", -0.1, 0.1, surely=True),
            Check("share", "v4_peak < 200", least=1),
        ],
        chapter="levels off",
    ),
    Claim(
        "evict-all-alone",
        "Evicting everyone over a bar that still loosens does not stop the climb.",
        [Check("median", "evict_all_slope", least=0.9)],
    ),
    Claim(
        "cap-alone",
        "A cap alone stops the climb only at the cap.",
        [Check("share", "capped_peak == 100", least=1), Check("median", "capped_end", least=98)],
    ),
    Claim(
        "tightening-alone",
        "A bar that tightens with the crowd at least halves the climb, though only one frame a "
        "cycle can go.",
        [Check("median", "tightening_slope", most=0.5, surely=True)],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    table = {}
    figure, panels = spreads.row(len(CONDITIONS), 1.75, sharey=True)
    for (name, (title, colour, overrides)), axes in zip(CONDITIONS.items(), panels, strict=True):
        runs = lab.runs("world=knobs3", *overrides, cycles=200)
        population, final_population = (
            tabulate_by_seed(runs, "population"),
            results(runs, "population"),
        )
        table[f"{name}_end"], table[f"{name}_peak"] = (
            final_population,
            results(runs, "peak_population"),
        )
        table[f"{name}_slope"] = (final_population - get_cycle_values(runs, "population", 150)) / 50
        table[f"{name}_falls"] = (population.diff(axis=1) < 0).sum(axis=1)
        spreads.draw_seed_lines(axes, population, colour)
        axes.set(title=title, xlabel="cycle")
    panels[0].set(ylabel="population", ylim=(0, None))
    return pd.DataFrame(table), figure


STUDY = Study(
    "Cheat 4: toothless eviction",
    "The population on knobs3 under v3, under v3 with each of the three fixes alone, and under "
    "v4, which has all three and also prevents cheats 1 to 3. Where the cap is the only fix it is "
    "100, so that it is reached well within the run. Slopes are in frames per cycle, over cycles "
    "150 to 200.",
    CLAIMS,
    measure,
    seeds=range(1, 33),
    seconds=85,
    place=4,
)
