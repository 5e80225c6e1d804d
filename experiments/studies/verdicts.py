"""The size that `discover` reports, which counts an angle once and omits a redundant dimension."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.analysis.discovery import discover
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import (
    TINY_SEARCH,
    TINY_SEED_COUNT,
    Lab,
    Study,
    join_tables,
)
from frame_ecology.experiments.studies.true_size import (
    GYM_IDS,
    TRUE_DIMS,
    TURNING_WORLDS,
    WORLD_OVERRIDES,
)
from frame_ecology.plots import spreads
from frame_ecology.plots.style import BLACK, BLUE

EXACT_WORLDS = ("Pendulum", "Acrobot", "CartPole", *TURNING_WORLDS)
SIZED_WORLDS = (*EXACT_WORLDS, "folded6", "rover")

CLAIMS = [
    *(
        Claim(
            f"verdict-{name}",
            f"On {name}, the verdict is {TRUE_DIMS[name]}, and so is every seed's size.",
            [
                Check("share", f"{name}_{column} == {TRUE_DIMS[name]}", least=1)
                for column in ("verdict", "size")
            ],
        )
        for name in EXACT_WORLDS
    ),
    Claim(
        "verdict-folded6",
        "On folded6, the size is exact on 6 of 8 seeds.",
        [Check("share", "folded6_size == 6", least=6 / 8)],
    ),
    Claim(
        "verdict-rover",
        "On the rover, the verdict is 3 or 4, and so is every seed's size.",
        [Check("share", f"3 <= rover_{column} <= 4", least=1) for column in ("verdict", "size")],
    ),
    Claim(
        "verdict-knobs20-exam",
        "On knobs20, the median exam error is at most 0.14.",
        [Check("median", "knobs20_exam", most=0.14)],
    ),
]


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    worlds = [*SIZED_WORLDS, "knobs20"]
    tables = {name: _run_discovery(lab, name) for name in lab.size(worlds, ["turning3"])}
    columns = [f"{name}_{column}" for name in worlds for column in ("verdict", "size", "exam")]
    table = join_tables(tables).reindex(columns=columns)

    figure = Figure((8, 3.4))
    axes = figure.subplots()
    labels = {name: f"{name}\n({TRUE_DIMS[name]})" for name in SIZED_WORLDS}
    size_errors = {
        labels[name]: table[f"{name}_size"].dropna() - TRUE_DIMS[name] for name in SIZED_WORLDS
    }
    # Make the y axis span at least -2 to 2; larger dimension errors extend it.
    axes.update_datalim([(0, -2), (0, 2)])
    spreads.dots(axes, size_errors, [BLUE])
    axes.axhline(0, color=BLACK, linewidth=0.8)
    axes.set(ylabel="estimated size minus true size", xlabel="world (true size)")
    return table, figure


def _run_discovery(lab: Lab, name: str) -> pd.DataFrame:
    """The `verdict` column is 0 if `discover` reports no size."""
    world_override, *overrides = WORLD_OVERRIDES[name]
    source = world_override.removeprefix("world=")
    if name in GYM_IDS:
        source, overrides = GYM_IDS[name], []
    tiny_overrides = lab.size([], [*TINY_SEARCH, "cycles=1"])
    seeds = {"seed": lab.seeds[: lab.size(None, TINY_SEED_COUNT)]}
    discovery = discover(
        source, [*overrides, *tiny_overrides, *lab.runtime, seeds], lab.out / name, lab.tiny
    )
    lab.judge_versions.update(run.result["judge_version"] for run in discovery.runs)
    table = discovery.seeds.set_index("seed").rename(columns={"winner": "exam"})
    return table[["size", "exam"]].assign(verdict=discovery.size or 0)


STUDY = Study(
    "Past the chapter: the verdict of discover",
    "The command's defaults; a dot is a seed. An angle counts once, and a redundant knob is not "
    "counted. The rules for both, and for the look-back, were changed after these seeds had "
    "failed on Pendulum, Acrobot and the rover, so those three rows are not held out.",
    CLAIMS,
    measure,
    seeds=range(201, 209),
    seconds=700,
    by_default=False,
    place=89,
)
