"""The settings under `schedule`, `judge`, `ecology` and `search`, grouped by component.

A component lists its groups in `settings_models`. A key in no listed group is refused.
"""

from typing import Annotated, Literal

from pydantic import Field

from frame_ecology.configs.sections import (
    AUTO,
    ComponentSettings,
    Count,
    Flag,
    Fraction,
    NonNegative,
    Positive,
    UsedIf,
    integer_field,
)

MAX_POPULATION = 20_000

BAR_TIGHTENS = UsedIf(lambda s: not s.ecology.loosening_bar, "ecology.loosening_bar is true")
_IF_CROWDING = UsedIf(lambda s: s.ecology.crowding, "ecology.crowding is 0")
_IF_NO_SCHEDULE = UsedIf(lambda s: not s.selection.get("schedule"), "a schedule replaces it")
_IF_EVICT_ONE = UsedIf(lambda s: s.ecology.evict_one, "ecology.evict_one is false")
_IF_PROPOSING = UsedIf(lambda s: s.search.leaps or not s.ecology.neighbours, "search.leaps is 0")
_IF_NEIGHBOURS = UsedIf(lambda s: s.ecology.neighbours, "ecology.neighbours is false")
_IF_REPLAY = UsedIf(lambda s: s.search.replay, "search.replay is 0")


class ScheduleSettings(ComponentSettings):
    section = "schedule"
    warm_up: Count = 25  # the number of episodes before the first cycle
    episodes: Count = 6  # the number of episodes in each cycle


class PenaltySettings(ComponentSettings):
    section = "judge"
    rent: NonNegative = AUTO  # the score penalty per latent dimension; 0 enables cheat 3


class GradingSettings(ComponentSettings):
    section = "judge"
    # The number of observations that are graded at the start of each episode.
    window: Annotated[int, Field(ge=1)] | Literal["all"] = Field(
        5, description="a whole number from 1 up, or all"
    )
    prediction_weight: Fraction = 0.5  # the weight of prediction error against reconstruction error
    own_coordinates: Flag = False  # whether predictions are graded in latent space (cheat 1)


class RunningAverageSettings(ComponentSettings):
    section = "judge"
    memory: Fraction = 0.9  # the decay factor of the running error averages
    mapped_only: Flag = False  # whether only mapped observations are graded (cheat 2)


class PopulationSettings(ComponentSettings):
    section = "ecology"
    # The maximum population size; null removes the limit, as part of cheat 4.
    cap: Annotated[int | None, integer_field(1, MAX_POPULATION, ", or null")] = 200
    maturity: Count = AUTO  # the age in cycles from which a frame can be evicted
    # The initial running error averages of a frame that is created for an unmapped observation.
    born_at: NonNegative = 1.0
    spawned_at: NonNegative = 0.9  # the initial running error averages of a spawned frame


class BarSettings(ComponentSettings):
    section = "ecology"
    # The factor by which `ecology.bar`, the eviction threshold, is multiplied.
    bar_factor: Annotated[Positive, BAR_TIGHTENS, _IF_NO_SCHEDULE] = 2.0
    bar: Positive = 0.8  # the eviction threshold, before `bar_factor` and `crowding` apply
    # The amount added to the eviction threshold's divisor for each frame in excess of `allowance`.
    crowding: NonNegative = 0.04
    # The population size up to which `crowding` does not lower the eviction threshold.
    allowance: Annotated[int, integer_field(0, MAX_POPULATION), _IF_CROWDING] = 4
    # Whether `allowance` is increased by `maturity` - 2, to leave room for immature frames.
    nursery: Annotated[Flag, _IF_CROWDING] = False
    # Whether `crowding` raises the eviction threshold instead of lowering it (part of cheat 4).
    loosening_bar: Flag = False
    evict_one: Flag = False  # whether only the worst mature frame can be evicted (part of cheat 4)
    # The amount that `evict_one` adds to the worst score before comparing it with the bar.
    handicap: Annotated[NonNegative, _IF_EVICT_ONE] = 0.08


class ProposalSettings(ComponentSettings):
    section = "ecology"
    # The rule that proposes the latent dimension of a spawned frame.
    proposal: Annotated[str, _IF_PROPOSING] = Field(
        AUTO,
        pattern=r"^(nearby|climbing|leaping|\w+(\.\w+)+)$",
        description="nearby, climbing, leaping, or my_module.my_rule",
    )
    # Whether the initial population has frames of the maximum latent dimension, half of it, a
    # quarter of it, and so on.
    founders: Flag = False
    # Whether to spawn frames with one latent dimension more and one fewer than the best frame.
    neighbours: Flag = False


class LeapSettings(ComponentSettings):
    section = "search"
    # The number of additional children per cycle, with latent dimensions from `ecology.proposal`.
    leaps: Annotated[int, integer_field(0, 100), _IF_NEIGHBOURS] = 2


class InheritanceSettings(ComponentSettings):
    section = "search"
    inherit: Flag = True  # whether a child is initialised from its parent's weights


class ReplaySettings(ComponentSettings):
    section = "search"
    # The number of new observations that are collected in each cycle.
    readings: Annotated[int, integer_field(100, 1_000_000)] = 5000
    # The number of observations collected before training starts, as a multiple of `readings`.
    warm_up: Annotated[int, integer_field(1, 1000)] = 4
    # The number of training batches before the first cycle.
    grace: Annotated[int, integer_field(0, 100)] = 2
    # The number of replayed transitions per cycle; 0 trains on the new observations instead.
    replay: Annotated[int, integer_field(0, 1_000_000)] = 30_000
    # The final fraction of each batch, during which the learning rate decays to 0.
    cooling: Annotated[Fraction, _IF_REPLAY] = 0.35


class BufferSettings(ComponentSettings):
    section = "search"
    # The number of most recent cycles whose observations the replay buffer keeps.
    memory: Annotated[int, integer_field(1, 1000), _IF_REPLAY] = 20


class TopSettings(ComponentSettings):
    section = "search"
    survivors: Count = 3  # the number of best frames that survive each cycle
    # The minimum relative decrease of the best score that counts as progress.
    progress: Fraction = 0.01
    patience: Count = 4  # the number of cycles without progress after which the run ends
