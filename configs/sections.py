"""Base classes and field types for the settings models.

A field's description completes "KEY must be ...", for error messages. A setting that is `auto`
gets its value once the world is built; each section lists those keys in `auto_fields`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

AUTO: Any = "auto"


def integer_field(minimum: int, maximum: int, suffix: str = "") -> Any:
    description = f"a whole number from {minimum} to {maximum:,}{suffix}"
    return Field(ge=minimum, le=maximum, description=description)


Positive = Annotated[float, Field(gt=0, description="a number above 0")]
NonNegative = Annotated[float, Field(ge=0, description="a number, 0 or more")]
Fraction = Annotated[float, Field(ge=0, le=1, description="a number from 0 to 1")]
Flag = Annotated[bool, Field(description="true or false")]
Count = Annotated[int, integer_field(1, 100_000)]
Target = Annotated[
    str, Field(pattern=r"^\w+(\.\w+)+$", description="a dotted path such as my_module.MyClass")
]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True
    )
    auto_fields: ClassVar[tuple[str, ...]] = ()

    @field_validator("*", mode="wrap")
    @classmethod
    def _accept_auto(cls, value: Any, validate: Any, info: ValidationInfo) -> Any:
        return value if value == AUTO and info.field_name in cls.auto_fields else validate(value)

    @classmethod
    def get_defaults(cls) -> dict[str, Any]:
        """Return each key's default value, or None for a required key."""
        return {
            field.alias or name: None if field.is_required() else field.default
            for name, field in cls.model_fields.items()
        }

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True, warnings=False)


@dataclass(frozen=True)
class UsedIf:
    """Annotates a field that has an effect only if `condition` holds for the run's settings."""

    condition: Callable[[Any], object]
    reason: str  # explains why the field has no effect when `condition` is false


class ComponentSettings(Section):
    """Settings that a component uses. Their keys are `section.field`."""

    section: ClassVar[str]

    @classmethod
    def explain_keys(cls, settings: Any) -> dict[str, str | None]:
        """Map each key to the reason why it has no effect under `settings`, or to None."""
        reasons = {}
        for name, field in cls.model_fields.items():
            rules = [rule for rule in field.metadata if isinstance(rule, UsedIf)]
            unmet = (rule.reason for rule in rules if not rule.condition(settings))
            reasons[f"{cls.section}.{name}"] = next(unmet, None)
        return reasons


class ClassSettings(Section):
    """Settings that name a class. Undeclared keys are passed to that class's constructor."""

    model_config = ConfigDict(extra="allow")
    target: Target = Field(alias="_target_")

    @property
    def extra_kwargs(self) -> dict[str, Any]:
        return dict(self.model_extra or {})
