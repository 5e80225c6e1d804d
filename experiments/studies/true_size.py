"""The dimension that `rules=discover` estimates, on held-out seeds and world shapes."""

import string
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.analysis.recorded_world import load_world
from frame_ecology.analysis.true_size import get_true_dim
from frame_ecology.configs.composing import compose
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.errors import Refused
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import (
    TINY_SEARCH,
    Lab,
    Study,
    join_tables,
    results,
    tabulate_results,
)
from frame_ecology.plots import true_size as plots
from frame_ecology.records.record import Record
from frame_ecology.records.sweep import Sweep

DEVELOPMENT_SEEDS, REPORT_SEEDS = range(1, 9), range(101, 109)
# Maps a world's name (its type, then its true dimension) to its observation dimension.
TURNING_WORLDS = {
    "turning3": 10,
    "turning10": 30,
    "turning20": 60,
    "turning35": 105,
    "turning50": 150,
}
FOLDED_WORLDS = {"folded3": 32, "folded6": 48, "folded10": 60}
HELD_OUT_WORLDS = {"turning7": 45, "turning16": 34, "turning27": 72, "folded4": 24, "folded7": 70}
OBSERVATION_DIMS = TURNING_WORLDS | FOLDED_WORLDS | HELD_OUT_WORLDS
GYM_IDS = {
    "CartPole": "CartPole-v1",
    "Acrobot": "Acrobot-v1",
    "MountainCar": "MountainCar-v0",
    "Pendulum": "Pendulum-v1",
}


def _build_overrides(name: str) -> list[str]:
    if name in GYM_IDS:
        return ["world=gym", f"world.id={GYM_IDS[name]}"]
    if name not in OBSERVATION_DIMS:
        return [f"world={name}"]
    world_type = name.rstrip(string.digits)
    true_dim = name.removeprefix(world_type)
    return [
        f"world={world_type}",
        f"world.knobs={true_dim}",
        f"world.sensors={OBSERVATION_DIMS[name]}",
    ]


WORLD_OVERRIDES = {
    name: _build_overrides(name)
    for name in (*OBSERVATION_DIMS, *GYM_IDS, "knobs3", "knobs20", "rover")
}
GYM_TRUE_DIMS = {"CartPole": 4, "Acrobot": 4, "MountainCar": 2, "Pendulum": 2}
TRUE_DIMS: dict[str, Any] = {
    name: get_true_dim(compose(WORLD_OVERRIDES[name]).world)
    for name in (*OBSERVATION_DIMS, "rover")
} | GYM_TRUE_DIMS
RESULT_COLUMNS = {"size": "winner_dim", "exam": "exam_error", "persistence": "persistence_error"}
ABLATION_WORLDS = ("turning20", "folded10", "rover")
ABLATIONS = {
    "replay": ["search.replay=0"],
    "inheritance": ["search.inherit=false"],
    "cooling": ["search.cooling=0"],
    "width": ["frames.hidden=40"],
    "leaps": ["search.leaps=0"],
    "diversity": ["search.survivors=1", "search.grace=0"],
    "relative_rent": [
        "judge._target_=frame_ecology.judge.Judge",
        "judge.rent=0.0067",
        "judge.memory=0.998",
    ],
}


def _build_size_claim(name: str) -> Claim:
    if name == "turning50":
        tolerance, seed_count = 2, 6
    elif name.startswith("turning"):
        tolerance, seed_count = 1, 7
    else:
        tolerance, seed_count = 1, 6
    true_dim = TRUE_DIMS[name]
    return Claim(
        f"size-{name}",
        f"With {true_dim} knobs in {OBSERVATION_DIMS[name]} sensors, {seed_count} of 8 seeds "
        f"find a size within {tolerance} of the truth.",
        [Check("share", f"abs({name}_size - {true_dim}) <= {tolerance}", least=seed_count / 8)],
        seeds=REPORT_SEEDS,
    )


def _build_persistence_claim(name: str) -> Claim:
    return Claim(
        f"beats-{name}",
        f"On {name}, every winner beats persistence in the exam.",
        [Check("share", f"{name}_exam < {name}_persistence", least=1)],
        seeds=REPORT_SEEDS,
    )


def _build_ablation_claim(component: str, column: str, effect: str) -> Claim:
    check = Check("mean", f"without_{component}_{column} - whole_{column}", least=0, surely=True)
    return Claim(
        f"needs-{component}".replace("_", "-"),
        f"Without {component.replace('_', ' ')}, {effect}.",
        [check],
        seeds=DEVELOPMENT_SEEDS,
    )


WORSE_SIZE = "the size found is further from the truth"
CLAIMS = [
    *map(_build_size_claim, OBSERVATION_DIMS),
    *map(_build_persistence_claim, ("knobs3", "knobs20", "rover", *TURNING_WORLDS, *GYM_IDS)),
    Claim(
        "exam-knobs20-halved",
        "On knobs20, the median exam error is at most 0.14.",
        [Check("median", "knobs20_exam", most=0.14)],
        seeds=REPORT_SEEDS,
    ),
    *(
        _build_ablation_claim(component, "error", "winners predict worse")
        for component in ("replay", "inheritance", "cooling", "width")
    ),
    _build_ablation_claim("leaps", "cycles", "the size takes longer to reach"),
    _build_ablation_claim("diversity", "miss", f"with one survivor and no grace, {WORSE_SIZE}"),
    _build_ablation_claim("relative_rent", "miss", f"at a flat fee a knob, {WORSE_SIZE}"),
]
VARIANTS = {"whole": [], **{f"without_{name}": values for name, values in ABLATIONS.items()}}


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    if not (find_spec("gymnasium") and find_spec("skdim")):
        raise Refused(
            "true-size needs Gymnasium and scikit-dimension; pip install '.[gym,estimators]'"
        )
    worlds = lab.size(list(WORLD_OVERRIDES), ["turning3", "CartPole"])
    variants = lab.size(list(VARIANTS), ["whole"])
    tables = {name: _measure_world(lab, name) for name in worlds}
    tables |= {variant: _measure_ablation(lab, VARIANTS[variant]) for variant in variants}

    # A tiny run covers few worlds and variants; `reindex` fills the other columns with NaN.
    columns = [f"{name}_{column}" for name in WORLD_OVERRIDES for column in RESULT_COLUMNS]
    columns += [f"{name}_{method}" for name in TRUE_DIMS for method in plots.BASELINE_METHODS]
    columns += [f"{variant}_{column}" for variant in VARIANTS for column in plots.ABLATION_LABELS]
    table = join_tables(tables).sort_index().reindex(columns=columns)
    return table, plots.draw_true_size(table, TRUE_DIMS, list(WORLD_OVERRIDES), list(VARIANTS))


def _measure_world(lab: Lab, name: str) -> pd.DataFrame:
    runs = _run_world(lab, name)
    table = tabulate_results(runs, RESULT_COLUMNS)
    if name not in TRUE_DIMS:
        return table
    estimates = [_estimate_intrinsic_dims(run, lab.size(4000, 200)) for run in runs]
    return table.join(pd.DataFrame(estimates, table.index))


def _measure_ablation(lab: Lab, overrides: list[str]) -> pd.DataFrame:
    """Return each seed's metrics, averaged over ABLATION_WORLDS."""
    tables = [
        _tabulate_metrics(
            _run_world(lab, name, *overrides, seeds=DEVELOPMENT_SEEDS), TRUE_DIMS[name]
        )
        for name in ABLATION_WORLDS
    ]
    return pd.concat(tables).groupby(level=0).mean()


def _run_world(lab: Lab, name: str, *overrides: str, seeds: range | None = None) -> Sweep:
    tiny_overrides = lab.size((), TINY_SEARCH)
    return lab.runs(
        "rules=discover", *WORLD_OVERRIDES[name], *tiny_overrides, *overrides, tiny=1, seeds=seeds
    )


def _tabulate_metrics(runs: Sweep, true_dim: int) -> pd.DataFrame:
    """The rules were tuned on these metrics, so they use the validation error, not the exam's."""
    near_final = [(run.cycles["best_dim"] - run.result["winner_dim"]).abs() <= 1 for run in runs]
    return pd.DataFrame(
        {
            "error": results(runs, "validation_error"),
            "miss": (results(runs, "winner_dim") - true_dim).abs(),
            "cycles": [mask.argmax() + 1 for mask in near_final],
        }
    )


def _estimate_intrinsic_dims(run: Record, episode_count: int) -> dict[str, float]:
    """Use one observation per episode, since temporal correlation biases the estimators."""
    import skdim  # Imported locally, because scikit-dimension is an optional dependency.

    experience = Episodes(load_world(run), run.settings["seed"]).take(0, episode_count)
    boundaries = np.append(np.flatnonzero(experience.positions == 0), len(experience.positions))
    rows = np.random.default_rng(0).integers(boundaries[:-1], boundaries[1:])
    observations = experience.observations[rows].double().numpy()
    singular_values = np.linalg.svd(observations - observations.mean(0), compute_uv=False)
    largest_gap_index = np.argmax(singular_values[:-1] / singular_values[1:])
    return {
        "PCA": float(largest_gap_index + 1),
        "MLE": skdim.id.MLE().fit(observations).dimension_,
        "TwoNN": skdim.id.TwoNN().fit(observations).dimension_,
    }


STUDY = Study(
    "Past the chapter: a world's true size",
    "One set of rules on every world, beside PCA's largest gap and two nearest-neighbour "
    "estimators from scikit-dimension. A dot is a seed. The last row removes one component of the "
    "rules at a time, on development seeds, and averages over turning20, folded10 and the rover.",
    CLAIMS,
    measure,
    seeds=REPORT_SEEDS,
    seconds=1300,
    by_default=False,
    place=90,
)
