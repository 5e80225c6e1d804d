"""The settings of the built-in worlds. A user's world accepts its constructor's keywords."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from frame_ecology.configs.logs import LogSettings
from frame_ecology.configs.sections import AUTO, Flag, NonNegative, Positive, Section, integer_field
from frame_ecology.configs.settings import MAX_OBSERVATION_DIM

# The default `world.bins` if the curriculum cannot train on continuous actions.
DEFAULT_BIN_COUNT = 3


def _normalize_cycles(cycles: int | list[int]) -> int | list[int] | None:
    """Convert [n] to n and [] to None, so that equivalent values give the same run id."""
    cycle_list = [cycles] if isinstance(cycles, int) else cycles
    if cycle_list != sorted(set(cycle_list)) or any(cycle < 1 for cycle in cycle_list):
        raise ValueError(f"world.shift_at={cycles} must be positive and increasing")
    return cycle_list if len(cycle_list) > 1 else next(iter(cycle_list), None)


class ChangeSettings(Section):
    """Every simulated world accepts these, unless its constructor has a keyword of that name."""

    # The cycles at whose start the world changes.
    shift_at: Annotated[int | list[int], AfterValidator(_normalize_cycles)] | None = Field(
        None, description="a cycle from 1 up, several in order such as [50,100], or null"
    )
    # Whether a shift changes the observation function, the effects of the actions, or both.
    shift: Literal["both", "readings", "actions"] = "both"
    shift_back: Flag = False  # whether every second shift restores the original world
    # The number of additional sensors that output only noise.
    distractors: Annotated[int, integer_field(0, MAX_OBSERVATION_DIM - 1)] = 0
    distractor_noise: Positive = 1.0  # the distractors' standard deviation, in standardised units
    jitter: NonNegative = 0.0  # the standard deviation of the noise on the state after each step
    # The fraction of the state space in which `jitter` applies.
    jitter_region: float = Field(1.0, gt=0, le=1, description="a fraction above 0, and at most 1")

    @property
    def shift_cycles(self) -> list[int]:
        """`shift_at` as a list."""
        return [self.shift_at] if isinstance(self.shift_at, int) else self.shift_at or []

    def find_unused_keys(self) -> dict[str, str]:
        """Map each dotted key that was set but has no effect to the reason."""
        reasons = {}
        if not self.shift_at:
            reasons["shift"] = "world.shift_at is not set"
        if len(self.shift_cycles) < 2:
            reasons["shift_back"] = "world.shift_at has no second cycle"
        if not self.distractors:
            reasons["distractor_noise"] = "world.distractors is 0"
        if not self.jitter:
            reasons["jitter_region"] = "world.jitter is 0"
        return {f"world.{key}": reasons[key] for key in reasons if key in self.model_fields_set}


class SimulatedSettings(ChangeSettings):
    noise: NonNegative = 0.04  # the standard deviation of the observation noise
    length: Annotated[int, integer_field(2, 10_000)] = 40  # the number of observations per episode


class RoverSettings(SimulatedSettings):
    obstacles: Annotated[int, integer_field(0, 50)] = 5  # the number of obstacles in the arena


class TurningSettings(SimulatedSettings):
    auto_fields = ("sensors",)
    # The true latent dimension of the world's state.
    knobs: Annotated[int, integer_field(1, MAX_OBSERVATION_DIM // 4)]
    # The observation dimension.
    sensors: Annotated[int, integer_field(1, MAX_OBSERVATION_DIM)] = AUTO
    stride: NonNegative = 0.4  # the scale of an action's translation or rotation of the state


class KnobsSettings(TurningSettings):
    # The number of objects, each with its own initial state and observation function.
    objects: Annotated[int, integer_field(1, 64)] = 4


class FoldedSettings(TurningSettings):
    # The frequency of the sine function that maps the state to an observation.
    fold: Positive = 1.5


class GymSettings(Section):
    auto_fields = ("bins",)
    id: str = Field(min_length=1, description="a Gymnasium id, such as CartPole-v1")
    # The number of discrete values per continuous action dimension; null treats them as controls.
    bins: int | None = Field(AUTO, ge=2, le=1024, description="from 2 to 1,024, or null")
    # The maximum number of observations in each segment of an episode.
    length: Annotated[int, integer_field(3, 10_000)] = 40
    # The maximum number of environment steps in each episode.
    steps: Annotated[int, integer_field(1, 100_000)] = 1000


BUILT_IN_WORLDS: dict[str, type[Section]] = {
    "frame_ecology.worlds.knobs.Knobs": KnobsSettings,
    "frame_ecology.worlds.rover.Rover": RoverSettings,
    "frame_ecology.worlds.turning.Turning": TurningSettings,
    "frame_ecology.worlds.folded.Folded": FoldedSettings,
    "frame_ecology.worlds.gym.Gym": GymSettings,
    "frame_ecology.worlds.log.Log": LogSettings,
}


def get_user_code_path(world: dict[str, Any]) -> str | None:
    """Return the import path of the user code that building `world` would import, if any."""
    if world["_target_"] not in BUILT_IN_WORLDS:
        return world["_target_"]
    return world["id"] if ":" in str(world.get("id")) else None
