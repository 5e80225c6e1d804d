"""The registry of built-in curricula, selections, spawners and policies, and their settings.

They also use the keys in `shared.py`. A user's component accepts its constructor's keywords.
"""

from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from frame_ecology.configs.sections import (
    ComponentSettings,
    Count,
    NonNegative,
    Section,
    UsedIf,
    integer_field,
)
from frame_ecology.configs.shared import BAR_TIGHTENS

COMPONENT_GROUPS = ("curriculum", "selection", "spawner", "policy")


def _validate_schedule(points: list[list[float]]) -> list[list[float]]:
    cycles = [cycle for cycle, _ in points]
    if cycles != sorted(set(cycles)) or any(factor <= 0 for _, factor in points):
        raise ValueError(f"selection.schedule={points} needs increasing cycles and factors above 0")
    return points


Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Schedule = Annotated[list[Point], Field(min_length=1), AfterValidator(_validate_schedule)]


class CrowdedSettings(ComponentSettings):
    section = "selection"
    # The [cycle, bar factor] pairs to interpolate linearly, instead of using `ecology.bar_factor`.
    schedule: Annotated[Schedule | None, BAR_TIGHTENS] = Field(
        None, description="[cycle,bar factor] pairs in order, such as [[1,1],[200,2]], or null"
    )


class TournamentSettings(ComponentSettings):
    section = "selection"
    k: Annotated[int, integer_field(2, 1000)] = 3  # the number of frames in each tournament
    keep: Count = 8  # the number of mature frames that survive each cycle


_IF_SEVERAL_LAYERS = UsedIf(lambda s: s.selection.get("layers") != 1, "there is one layer")
_IF_INHERITING = UsedIf(lambda s: s.search.inherit, "search.inherit is false")


class AgeLayersSettings(ComponentSettings):
    section = "selection"
    # The age span of the first layer, in cycles. The span doubles for each later layer.
    gap: Annotated[Count, _IF_SEVERAL_LAYERS] = 25
    # The number of age layers; frames in the last layer have no maximum age.
    layers: Annotated[int, integer_field(1, 30)] = 5
    keep: Count = 4  # the number of frames that survive in each age layer


class InheritingSettings(ComponentSettings):
    section = "spawner"
    # The scale of the noise on inherited weights, relative to random initial weights.
    mutation: Annotated[NonNegative, _IF_INHERITING] = 0.0


class PolicySettings(ComponentSettings):
    section = "policy"
    # The probability of taking a random action instead of the policy's choice.
    epsilon: float = Field(0.25, ge=0, lt=1, description="a probability, 0 or more and below 1")
    # The number of episodes that are collected in parallel with the same frames.
    batch: Annotated[int, integer_field(1, 1000)] = 90


class MemoryPolicySettings(PolicySettings):
    # The number of past observations that the policy stores.
    memory: Annotated[int, integer_field(4, 4096)] = 256


class DisagreementSettings(PolicySettings):
    # The number of best-scoring frames whose predictions the policy compares.
    frames: Annotated[int, integer_field(2, 32)] = 3


class BuiltInComponent(NamedTuple):
    group: str
    name: str
    # The model of the component's own settings; the default has no fields.
    schema: type[Section] = Section
    takes_controls: bool = False  # whether the component can train on continuous actions


_COMPONENTS = {
    "curricula.Online": BuiltInComponent("curriculum", "online"),
    "curricula.Replay": BuiltInComponent("curriculum", "replay"),
    "rollouts.Rollouts": BuiltInComponent("curriculum", "rollouts", takes_controls=True),
    "selections.Crowded": BuiltInComponent("selection", "crowded", CrowdedSettings),
    "selections.Top": BuiltInComponent("selection", "top"),
    "selections.Tournament": BuiltInComponent("selection", "tournament", TournamentSettings),
    "selections.AgeLayers": BuiltInComponent("selection", "age_layers", AgeLayersSettings),
    "spawners.Fresh": BuiltInComponent("spawner", "fresh"),
    "spawners.Inheriting": BuiltInComponent("spawner", "inheriting", InheritingSettings),
    "rollouts.Resizing": BuiltInComponent("spawner", "resizing"),
    "policies.Random": BuiltInComponent("policy", "random"),
    "policies.Novelty": BuiltInComponent("policy", "novelty", MemoryPolicySettings),
    "policies.Competence": BuiltInComponent("policy", "competence", MemoryPolicySettings),
    "policies.Disagreement": BuiltInComponent("policy", "disagreement", DisagreementSettings),
}
BUILT_IN_COMPONENTS = {f"frame_ecology.ecology.{path}": item for path, item in _COMPONENTS.items()}
_TARGETS = {component.name: target for target, component in BUILT_IN_COMPONENTS.items()}


def get_component_defaults(name: str) -> dict[str, Any]:
    """Return the default settings of the built-in component `name`, or {} if there is none."""
    if name not in _TARGETS:
        return {}
    target = _TARGETS[name]
    return {"name": name, "_target_": target, **BUILT_IN_COMPONENTS[target].schema.get_defaults()}


def get_constructor_kwargs(values: dict[str, Any]) -> dict[str, Any]:
    """Return the keyword arguments in the settings of a world or component."""
    return {key: value for key, value in values.items() if key not in ("name", "_target_")}
