"""The top-level `Settings` model of one run."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from frame_ecology.configs.components import get_component_defaults
from frame_ecology.configs.frames import FrameSettings
from frame_ecology.configs.sections import (
    AUTO,
    ClassSettings,
    NonNegative,
    Section,
    Target,
    integer_field,
)
from frame_ecology.configs.shared import (
    BarSettings,
    BufferSettings,
    GradingSettings,
    InheritanceSettings,
    LeapSettings,
    PenaltySettings,
    PopulationSettings,
    ProposalSettings,
    ReplaySettings,
    RunningAverageSettings,
    ScheduleSettings,
    TopSettings,
)

MAX_OBSERVATION_DIM = 4096
MAX_ACTION_COUNT = 1024
BUILT_IN_RULES = ("chapter", "v3", "v4", "discover", "rollout")
DEFAULT_JUDGE = "frame_ecology.judge.Judge"
RELATIVE_JUDGE = "frame_ecology.judge.relative.RelativeJudge"
BUILT_IN_JUDGES = (DEFAULT_JUDGE, RELATIVE_JUDGE, "frame_ecology.judge.stretches.StretchJudge")


class JudgeSettings(RunningAverageSettings, GradingSettings, PenaltySettings, ClassSettings):
    auto_fields = ("rent",)
    target: Target = Field(DEFAULT_JUDGE, alias="_target_")  # The import path of the judge class.


class EcologySettings(ProposalSettings, PopulationSettings, BarSettings):
    auto_fields = ("maturity", "proposal")


class SearchSettings(
    TopSettings, InheritanceSettings, LeapSettings, BufferSettings, ReplaySettings
):
    """The settings of the components that `rules=discover` and `rules=rollout` choose."""


def _wrap_scalar_in_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


OptionalName = Annotated[str | None, Field(description="a name, or null")]
Tag = Annotated[str, Field(min_length=1, max_length=64)]


class WandbSettings(Section):
    """A null value falls back to wandb's environment variable, and then to a built-in default."""

    # Whether wandb logging is disabled, saved locally (offline) or uploaded (online).
    mode: Literal["disabled", "offline", "online"] = "disabled"
    project: OptionalName = None  # the wandb project
    entity: OptionalName = None  # the user or team that owns the project
    name: OptionalName = None  # the display name of the wandb runs
    group: OptionalName = None  # the wandb group of the runs
    # The tags of each wandb run.
    tags: Annotated[list[Tag], BeforeValidator(_wrap_scalar_in_list)] = Field(
        [], description="a list of names of up to 64 characters, such as [paper,'2027']"
    )


def _create_component_field(default_name: str, example_name: str) -> Any:
    defaults = get_component_defaults(default_name)
    return Field(defaults, description=f"a choice such as {example_name}")


class Settings(Section):
    """The settings of one run. `worlds.py` and `components.py` define the dict fields' keys."""

    auto_fields = ("threads",)
    world: dict[str, Any] = Field({}, description="a choice such as world=rover")
    rules: str = "chapter"  # the name of the preset in `rules/`
    schedule: ScheduleSettings = Field(default_factory=ScheduleSettings)
    frames: FrameSettings = Field(default_factory=FrameSettings)
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    ecology: EcologySettings = Field(default_factory=EcologySettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    curriculum: dict[str, Any] = _create_component_field("online", "replay")
    selection: dict[str, Any] = _create_component_field("crowded", "crowded")
    spawner: dict[str, Any] = _create_component_field("fresh", "inheriting")
    policy: dict[str, Any] = _create_component_field("random", "novelty")
    # The number of cycles between validation errors in cycles.csv; null omits that column.
    validate_every: Annotated[int | None, integer_field(1, 10_000_000, ", or null")] = None
    # The functions that compute additional columns of cycles.csv.
    metrics: Annotated[list[Target], BeforeValidator(_wrap_scalar_in_list)] = Field(
        [], description="a list of dotted paths, such as [my_module.my_metric]"
    )
    # The seed of every random generator in the run.
    seed: int = Field(
        1, ge=0, lt=2**63, description="a whole number, 0 or more (to sweep: -m 'seed=range(1,9)')"
    )

    cycles: Annotated[int, integer_field(1, 10_000_000)] = 500  # the maximum number of cycles
    # The torch device on which frames train.
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto, cpu, cuda or cuda:N"
    )
    backend: Literal["auto", "torch", "numba", "triton"] = "auto"  # the training implementation
    # The number of CPU threads for the whole sweep.
    threads: Annotated[int, integer_field(1, 256)] = AUTO
    checkpoint_seconds: NonNegative = 30.0  # the interval between a run's checkpoints
    wandb: WandbSettings = Field(default_factory=WandbSettings)
    # The output directory; null creates one under `outputs/`.
    out: str | None = Field(None, min_length=1, description="the path of a directory")
    # The launch id that a command passes to its workers, so that they share its lock on `out`.
    launch: str | None = None


# The keys that control execution, and are excluded from the run id.
RUNTIME_KEYS = (
    "cycles",
    "device",
    "backend",
    "threads",
    "checkpoint_seconds",
    "wandb",
    "out",
    "launch",
)


def hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
