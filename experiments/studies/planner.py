"""The planner audit, on models with a known error and on rover winners."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

from frame_ecology.analysis.auditing import planner
from frame_ecology.analysis.auditing.audit import BUDGETS
from frame_ecology.analysis.auditing.simulator import PlanningProblems, Simulator
from frame_ecology.analysis.recorded_frames import load_winner
from frame_ecology.configs.composing import compose
from frame_ecology.ecology.construction import build_world
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study
from frame_ecology.plots import spreads
from frame_ecology.plots.audit import BOUND_LABEL, add_legend_below, format_budget_axis
from frame_ecology.plots.style import BLACK, BLUE, GREEN, GREY, RED
from frame_ecology.randomness import create_rng
from frame_ecology.stats import best_of, search_budget
from frame_ecology.types import Array
from frame_ecology.worlds import Simulated

DELTA, HORIZON = 0.3, 5
# With world.stride=0, actions do not change the state.
STATIC_WORLD = ["world=turning", "world.knobs=3", "world.stride=0"]
CLAIMS = [
    Claim(
        "planner-perfect",
        "With the rover's world as its own model, search pays, and the gap is zero at every K for "
        "both values.",
        [
            Check("share", "perfect_largest_gap == 0", least=1),
            Check("share", "perfect_gain > 0", least=1),
        ],
    ),
    Claim(
        "planner-planted",
        "Where all plans are equally good and errors are Gaussian, the audit recovers the planted "
        "delta, and the gap is delta times the exact expected maximum of K, within 2%.",
        [
            Check("mean", f"planted_{name}", 0.98, 1.02)
            for name in ("delta", "gap_4", "gap_64", "gap_4096")
        ],
    ),
    Claim(
        "planner-no-fall",
        "With independent errors planted on the rover, the realised value does not fall from K = "
        "64 to 4,096.",
        [Check("mean", "noisy_late_gain", least=0, surely=True)],
    ),
    Claim(
        "planner-winners",
        "With a rover winner and a direction, search pays and the gap grows with K, yet stays "
        "under delta sqrt(2 ln K).",
        [
            Check("share", "winner_gain > 0", least=1),
            Check("mean", "winner_gap_growth", least=0, surely=True),
            Check("share", "winner_gap_over_bound < 1", least=1),
        ],
    ),
]


class AuditResult(NamedTuple):
    """The audit of one model on one seed. A plan's value is its progress along a direction."""

    gap: Array  # The selected plan's predicted minus realised value, for each budget.
    gain: Array  # The realised value of the selected plan minus a random plan's, for each budget.
    delta: float
    # The maximum gap over all problems and both objectives (goal and direction).
    largest_gap: float


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    budgets = lab.size(BUDGETS, BUDGETS[:7])
    expected_maxima = np.array([best_of.compute_expected_maximum(budget) for budget in budgets])
    bounds = np.array([best_of.compute_maximum_bound(budget) for budget in budgets])
    index_4, index_64 = budgets.index(4), budgets.index(64)
    table, curves = {}, defaultdict[str, list[Array]](list)
    for run in lab.runs("world=rover", cycles=200):
        seed = run.settings["seed"]
        rover = _build_simulator(["world=rover"], seed)
        static = _build_simulator(STATIC_WORLD, seed)
        audit_model = functools.partial(
            _audit_model, budgets=budgets, problem_count=lab.size(64, 4), seed=seed
        )
        perfect = audit_model(rover, rover)
        planted = audit_model(build_noisy_model(static, DELTA, seed), static)
        noisy = audit_model(build_noisy_model(rover, DELTA, seed), rover)
        winner = audit_model(planner.build_planning_model(load_winner(run).frame), rover)
        table[seed] = {
            "perfect_largest_gap": perfect.largest_gap,
            "perfect_gain": perfect.gain[-1],
            "planted_delta": planted.delta / DELTA,
            "planted_gap_4": planted.gap[index_4] / (DELTA * expected_maxima[index_4]),
            "planted_gap_64": planted.gap[index_64] / (DELTA * expected_maxima[index_64]),
            "planted_gap_4096": planted.gap[-1] / (DELTA * expected_maxima[-1]),
            "noisy_late_gain": noisy.gain[-1] - noisy.gain[index_64],
            "winner_gain": winner.gain[-1],
            "winner_gap_growth": winner.gap[-1] - winner.gap[0],
            "winner_gap_over_bound": winner.gap[-1] / (winner.delta * bounds[-1]),
        }
        curves["planted gap"].append(planted.gap / DELTA)
        curves["winner gap"].append(winner.gap / winner.delta)
        curves["perfect"].append(perfect.gain)
        curves["noisy"].append(noisy.gain)
        curves["winner"].append(winner.gain)

    figure, (left, right) = spreads.row(2, 3.8)
    for axes, name, colour, label in [
        (left, "planted gap", RED, "planted errors, equal plans"),
        (left, "winner gap", BLUE, "rover winner"),
        (right, "perfect", GREY, "perfect model"),
        (right, "noisy", GREEN, f"planted errors, δ = {DELTA}"),
        (right, "winner", BLUE, "rover winner"),
    ]:
        spreads.draw_seed_lines(
            axes, pd.DataFrame(curves[name], columns=list(budgets)), colour, label
        )
    left.plot(budgets, expected_maxima, "o", color=BLACK, markersize=2.5, label="δ E[max of K]")
    left.plot(budgets, bounds, "--", color=BLACK, linewidth=0.9, label=BOUND_LABEL)
    for axes, label in (left, "gap, in units of δ"), (right, "realised gain over a random plan"):
        format_budget_axis(axes, label)
        add_legend_below(axes)
    return pd.DataFrame.from_dict(table, orient="index"), figure


def build_noisy_model(simulator: Simulator, delta: float, seed: int) -> planner.Model:
    """Return the simulator plus i.i.d. Gaussian noise of standard deviation `delta` per sensor."""
    rng = create_rng(seed, "planted error")

    def predict_with_noise(problems: PlanningProblems) -> torch.Tensor:
        final_observations = simulator(problems)
        noise = rng.standard_normal(final_observations.shape, np.float32)
        return final_observations + delta * simulator.world.tensor(noise)

    return predict_with_noise


def _audit_model(
    model: planner.Model,
    simulator: Simulator,
    budgets: Sequence[int],
    problem_count: int,
    seed: int,
) -> AuditResult:
    rng = create_rng(seed, "scenes")
    problems = simulator.sample_problems(problem_count, budgets[-1], HORIZON, rng)
    values = planner.evaluate_plans(model, simulator, problems).values
    goal, direction = (
        search_budget.compute_budget_curves(values[name], budgets) for name in ("goal", "direction")
    )
    realised = direction.realised.mean(0)
    return AuditResult(
        gap=direction.gap.mean(0),
        gain=realised - realised[0],
        delta=best_of.estimate_error_std(*values["direction"]).value,
        largest_gap=np.abs([goal.gap, direction.gap]).max(),
    )


def _build_simulator(overrides: list[str], seed: int) -> Simulator:
    world = build_world(compose(overrides).world, seed, torch.device("cpu"))
    assert isinstance(world, Simulated)
    return Simulator(world, Episodes(world, seed).scale)


STUDY = Study(
    "The planner: what searching K plans reports, and what it gets",
    "A planner selects the best of K plans of five actions by progress along a sensor direction, "
    "and the world executes it. The gap is the reported value minus the realised one. Models with "
    "no error and with injected (planted) error validate the audit itself.",
    CLAIMS,
    measure,
    seeds=range(1, 9),
    seconds=20,
    place=60,
)
