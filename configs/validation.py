"""Validate nested dictionaries as `Settings`, with errors that name the key and its value."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError

from frame_ecology.configs.components import (
    BUILT_IN_COMPONENTS,
    COMPONENT_GROUPS,
    get_component_defaults,
    get_constructor_kwargs,
)
from frame_ecology.configs.frames import BUILT_IN_FRAME
from frame_ecology.configs.sections import AUTO, Section
from frame_ecology.configs.settings import BUILT_IN_JUDGES, RELATIVE_JUDGE, Settings
from frame_ecology.configs.worlds import BUILT_IN_WORLDS, DEFAULT_BIN_COUNT, ChangeSettings
from frame_ecology.errors import Refused


def validate_settings(values: dict[str, Any]) -> Settings:
    settings = validate_section(Settings, values)
    for name, built_in_targets in ("frames", [BUILT_IN_FRAME]), ("judge", BUILT_IN_JUDGES):
        section = getattr(settings, name)
        if section.extra_kwargs and section.target in built_in_targets:
            raise _create_unknown_key_error(f"{name}.{next(iter(section.extra_kwargs))}", Settings)
    components = {
        group: _validate_component(group, getattr(settings, group)) for group in COMPONENT_GROUPS
    }
    if settings.judge.target == RELATIVE_JUDGE and settings.judge.window == 1:
        cause = "judge.window=1 scores no prediction, but the judge of rules=discover requires one"
        raise Refused(f"{cause}; set judge.window to 2 or more")
    cap, survivors = settings.ecology.cap, settings.search.survivors
    if components["selection"]["name"] == "top" and cap and cap <= survivors:
        cause = (
            f"ecology.cap={cap} does not exceed search.survivors={survivors}, so no new frame can "
            "be added"
        )
        raise Refused(f"{cause}; set ecology.cap above {survivors}")
    curriculum = BUILT_IN_COMPONENTS.get(components["curriculum"]["_target_"])
    world = _validate_world(settings.world, bool(curriculum and curriculum.takes_controls))
    return settings.model_copy(update={"world": world, **components})


def _validate_world(world: dict[str, Any], takes_controls: bool) -> dict[str, Any]:
    changes = ChangeSettings.get_defaults()
    if schema := BUILT_IN_WORLDS.get(_get_target("world", world)):
        if invalid := [key for key in changes if key in world and key not in schema.model_fields]:
            cause = f"world.{invalid[0]} needs a simulated world"
            raise Refused(
                f"{cause}, but world={world['name']} is not simulated; omit world.{invalid[0]}"
            )
        world = world | validate_section(schema, get_constructor_kwargs(world), "world.").to_dict()
    elif world.get("name") != "custom":
        # A user's class overrides a built-in world here, so drop the `ChangeSettings` keys that
        # still have their default values.
        world = {key: v for key, v in world.items() if key not in changes or v != changes[key]}
    if world.get("sensors") == AUTO and "knobs" in world:
        return world | {"sensors": max(10, 3 * world["knobs"])}
    if world.get("bins") == AUTO and "id" in world:
        return world | {"bins": None if takes_controls else DEFAULT_BIN_COUNT}
    return world


def _validate_component(group: str, values: dict[str, Any]) -> dict[str, Any]:
    """Name a component after its `_target_`, and drop the defaults of the one that it replaces."""
    target, replaced = _get_target(group, values), get_component_defaults(values.get("name", ""))
    built_in = BUILT_IN_COMPONENTS.get(target)
    # A user's subclass may accept the replaced component's keys, so drop only the null defaults.
    if not built_in:
        replaced = {key: value for key, value in replaced.items() if value is None}
    kwargs = {
        key: value
        for key, value in get_constructor_kwargs(values).items()
        if key not in replaced or value != replaced[key]
    }
    if not built_in:
        return {"name": target.rpartition(".")[2], "_target_": target, **kwargs}
    name, schema = built_in.name, built_in.schema
    if unknown := [key for key in kwargs if key not in schema.model_fields]:
        valid_keys = ", ".join(_list_keys(schema, f"{group}.")) or "none"
        cause = f"{group}.{unknown[0]} is not a setting of {group}={name}, which has {valid_keys}"
        fix = (
            f"if the key belongs to another {group}, run that {group} separately with the same out"
        )
        raise Refused(f"{cause}; {fix}")
    kwargs = validate_section(schema, kwargs, f"{group}.").to_dict()
    return {"name": name, "_target_": target, **kwargs}


def _get_target(group: str, values: dict[str, Any]) -> str:
    if not isinstance(values.get("_target_"), str):
        fix = f"name your class, as in {group}._target_=my_module.My{group.title()}"
        raise Refused(f"{group}._target_ is not set; {fix}")
    return values["_target_"]


def validate_section[S: Section](schema: type[S], values: dict[str, Any], prefix: str = "") -> S:
    """Return `values` as a `schema`, or refuse the first invalid key, shown after `prefix`."""
    try:
        return schema.model_validate(values)
    except ValidationError as validation_error:
        error = validation_error.errors()[0]
    section: Any = schema
    root_prefix = prefix
    for name in map(str, error["loc"]):
        fields = {field.alias or key: field for key, field in section.model_fields.items()}
        if name not in fields:
            key = prefix + name + _format_key_suffix(error["input"])
            raise _create_unknown_key_error(key, schema, root_prefix)
        field = fields[name]
        if not _is_section(field.annotation):
            break
        section, prefix = field.annotation, f"{prefix}{name}."
    else:
        keys = ", ".join(_list_keys(section, prefix))
        raise Refused(f"{prefix[:-1]} is a group of settings; set one of {keys}")
    expected = field.description or "a string"
    if error["type"] == "literal_error" and not field.description:
        *choices, last_choice = get_args(field.annotation)
        expected = f"{', '.join(choices)} or {last_choice}"
    if name in section.auto_fields:
        expected += ", or auto"
    value = error["input"] if section is not schema else values.get(name)
    actual = "is not set" if error["type"] == "missing" else f"is {value!r}"
    raise Refused(f"{prefix}{name} {actual}, but must be {expected}")


def _create_unknown_key_error(key: str, schema: type[Section], prefix: str = "") -> Refused:
    """Suggest the most similar key of `schema`, or else list the valid keys."""
    valid_keys = list(_list_keys(schema, prefix))
    section, leaf = key.split(".")[0], key.split(".")[-1]
    same_leaf = [name for name in valid_keys if name.endswith(f".{leaf}")]
    if suggestions := same_leaf or difflib.get_close_matches(key, valid_keys, 1, 0.85):
        return Refused(f"{key} is not a setting; did you mean {suggestions[0]}?")
    siblings = [name for name in valid_keys if name.startswith(f"{section}.")]
    top_level = [f"{name.split('.')[0]}.*" if "." in name else name for name in valid_keys]
    choices = siblings or [name for name in dict.fromkeys(top_level) if name != "launch"]
    return Refused(f"{key} is not a setting; choose from {', '.join(choices)}")


def _format_key_suffix(value: Any) -> str:
    """Convert nested dictionaries back to a dotted suffix: {"a": {"b": 1}} gives ".a.b"."""
    if not isinstance(value, dict) or not value:
        return ""
    key, nested_value = next(iter(value.items()))
    return f".{key}{_format_key_suffix(nested_value)}"


def _is_section(annotation: Any) -> bool:
    return Section in getattr(annotation, "__mro__", ())


def _list_keys(schema: Any, prefix: str) -> Iterator[str]:
    for name, field in schema.model_fields.items():
        if _is_section(field.annotation):
            yield from _list_keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + (field.alias or name)
