"""Recovery time after a distribution shift: the ecology, a single frame and a restart."""

import pandas as pd
from matplotlib.figure import Figure

from frame_ecology.ecology.spawners import Spawner
from frame_ecology.ecology.view import PopulationView
from frame_ecology.experiments.reproduction.claims import Check, Claim
from frame_ecology.experiments.reproduction.study import Lab, Study
from frame_ecology.plots import spreads
from frame_ecology.plots.curves import tabulate_by_seed
from frame_ecology.plots.style import BLUE, GREY, RED

# The cycle count of each phase: before the shift, shifted, and after the shift is reverted.
PHASE_CYCLES = 100
BASELINE_CYCLES = 20  # The error before the shift is the median of this many cycles.
THRESHOLD_FACTOR = 1.1  # The recovery threshold, as a multiple of the error before the shift.
SMOOTHING_WINDOW = 5  # Cycles in the rolling median, which suppresses the noise of online learning.
# The single frame's latent dimension, which is usually the best one on the rover under
# rules=chapter.
LONE_KNOBS = 4
CONDITIONS = {
    "ecology": ("ecology", BLUE),
    "lone": ("one frame", RED),
    "fresh": ("fresh start", GREY),
}

CLAIMS = [
    Claim(
        "recovery-happens",
        "After a shift, the ecology regains its earlier error within 100 cycles on most seeds.",
        [Check("share", f"ecology_cycles <= {PHASE_CYCLES}", least=0.5, surely=True)],
    ),
    Claim(
        "recovery-against-fresh",
        "It does so in fewer cycles than a fresh start needs.",
        [Check("median", "ecology_cycles - fresh_cycles", most=-1, surely=True)],
    ),
    Claim(
        "recovery-against-lone",
        "It does so in fewer cycles than one frame that goes on learning.",
        [Check("median", "ecology_cycles - lone_cycles", most=-1, surely=True)],
    ),
    Claim(
        "recovery-kept",
        "When the world changes back, the ecology recovers sooner than it did the first time.",
        [Check("median", "ecology_back_cycles - ecology_cycles", most=-1, surely=True)],
    ),
    Claim(
        "recovery-kept-against-lone",
        "One cycle after the world changes back, the ecology errs less than the one frame.",
        [Check("median", "ecology_back_error - lone_back_error", most=0, surely=True)],
    ),
]


class LoneFounder(Spawner):
    def founders(self, population: PopulationView) -> list[int]:
        return [LONE_KNOBS]


def count_recovery_cycles(errors: pd.DataFrame, threshold: pd.Series) -> pd.Series:
    """Count cycles until the rolling median reaches `threshold`; length + 1 if it never does."""
    smoothed = errors.T.rolling(SMOOTHING_WINDOW).median().T
    reached = smoothed.le(threshold, axis=0)
    return (~reached.cummax(axis=1)).sum(axis=1) + 1


def measure(lab: Lab) -> tuple[pd.DataFrame, Figure]:
    phase_cycles = lab.size(PHASE_CYCLES, 2)
    shift_cycle, revert_cycle = phase_cycles + 1, 2 * phase_cycles + 1

    def measure_errors(*overrides: str, cycles: int) -> pd.DataFrame:
        runs = lab.runs("world=rover", "validate_every=1", *overrides, cycles=cycles, tiny=cycles)
        return tabulate_by_seed(runs, "validation_error")

    shift_overrides = f"world.shift_at=[{shift_cycle},{revert_cycle}]", "world.shift_back=true"
    # `frames.gate=1e9` disables the gate, which could otherwise stop the single frame from learning
    # the shifted observations.
    lone_overrides = f"spawner._target_={__name__}.LoneFounder", "ecology.cap=1", "frames.gate=1e9"
    fresh_errors = measure_errors("world.shift_at=1", "schedule.warm_up=1", cycles=phase_cycles)
    curves = {
        "ecology": measure_errors(*shift_overrides, cycles=3 * phase_cycles),
        "lone": measure_errors(*shift_overrides, *lone_overrides, cycles=3 * phase_cycles),
        "fresh": fresh_errors.rename(columns=lambda cycle: cycle + phase_cycles),
    }
    baseline = curves["ecology"].loc[:, shift_cycle - BASELINE_CYCLES : phase_cycles]
    threshold = THRESHOLD_FACTOR * baseline.median(axis=1)
    table = pd.DataFrame({"level": threshold})
    for name, curve in curves.items():
        shifted = curve.loc[:, shift_cycle : revert_cycle - 1]
        table[f"{name}_cycles"] = count_recovery_cycles(shifted, threshold)
        table[f"{name}_error"] = curve[shift_cycle]
        if name != "fresh":
            table[f"{name}_back_cycles"] = count_recovery_cycles(
                curve.loc[:, revert_cycle:], threshold
            )
            table[f"{name}_back_error"] = curve[revert_cycle]
    return table, _draw_recovery(curves, table, phase_cycles)


def _draw_recovery(
    curves: dict[str, pd.DataFrame], table: pd.DataFrame, phase_cycles: int
) -> Figure:
    figure, (left, right) = spreads.row(2, 4.6)
    for condition, (name, colour) in CONDITIONS.items():
        spreads.draw_median_band(left, curves[condition], colour, name)
    for cycle in phase_cycles + 1, 2 * phase_cycles + 1:
        left.axvline(cycle, color=GREY, linestyle=":", linewidth=1)
    left.set(xlabel="cycle (dotted: the shift, and the shift back)", ylim=(0, None))
    left.set_ylabel(f"validation error (median, {spreads.describe_bands([len(table)])})")
    left.legend(loc="lower left")
    after_shift = {
        name: table[f"{condition}_cycles"] for condition, (name, _) in CONDITIONS.items()
    }
    after_revert = {
        f"{CONDITIONS[condition][0]},\nback": table[f"{condition}_back_cycles"]
        for condition in ("ecology", "lone")
    }
    spreads.dots(right, after_shift | after_revert, [colour for _, colour in CONDITIONS.values()])
    right.set(ylabel=f"cycles to recover ({phase_cycles + 1}: never)", ylim=(0, None))
    return figure


STUDY = Study(
    "Recovery from a shift",
    "After 100 cycles the rover's readings are rotated and its actions permuted, and after 100 "
    "more the shift is reverted. The chapter's ecology is compared with one frame of 4 knobs that "
    "learns from every reading, and with an ecology that begins at the shift. Each has recovered "
    "when its median validation error over 5 cycles is within 10% of the ecology's before the "
    "shift.",
    CLAIMS,
    measure,
    seeds=range(301, 333),
    seconds=130,
    by_default=False,
    place=61,
)
