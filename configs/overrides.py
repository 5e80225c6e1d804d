"""Convert strings in Hydra's grammar, and Python values, to `Override`s, and expand their grid."""

import functools
import itertools
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from hydra.core.override_parser import types as hydra_types
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from frame_ecology.configs.components import COMPONENT_GROUPS
from frame_ecology.errors import Refused

MAX_RUNS = 100_000
GROUPS = ("world", "rules", *COMPONENT_GROUPS)
# The keys that accept a class as their value; the class's import path is stored in `_target_`.
CLASS_KEYS = ("world", "frames", "judge", *COMPONENT_GROUPS)
# The nesting depth of each list-valued setting. A deeper list, or a list for any other key, defines
# a sweep.
LIST_DEPTHS = {
    "world.columns": 1,
    "world.ignore": 1,
    "world.controls": 1,
    "metrics": 1,
    "wandb.tags": 1,
    "selection.schedule": 2,
    "world.shift_at": 1,
}

SettingsInput = str | Mapping[str, Any]


class Override(NamedTuple):
    """One change to the config.

    "compose" overrides select a config group or set `hydra.*`, and are passed to Hydra. All others
    are applied to the config that Hydra returns.
    """

    operation: Literal["compose", "assign", "delete"]
    key: str
    value: Any
    text: str | None = None  # the override in Hydra's syntax; None if it assigns a Python value


CUSTOM_WORLD = Override("compose", "world", "custom", "world=custom")


class Axis(NamedTuple):
    """A key of a sweep, and the overrides for each of its values."""

    key: str
    choices: list[tuple[Override, ...]]


def build_axes(*settings: SettingsInput | Axis) -> list[Axis]:
    """Return an axis for each key. Mappings may be dotted or nested, and may hold callables."""
    sweep_axes = []
    for setting in settings:
        if isinstance(setting, Axis):
            sweep_axes.append(setting)
        elif isinstance(setting, str):
            sweep_axes.append(_parse_axis(setting))
        else:
            sweep_axes += [_build_axis(key, value) for key, value in _flatten_mapping(setting)]
    return sweep_axes


def expand_grid(settings: Sequence[SettingsInput | Axis]) -> Iterator[list[Override]]:
    """Yield the overrides of each job in the Cartesian product of the swept values."""
    sweep_axes = build_axes(*settings)
    last_axes = {axis.key: axis for axis in sweep_axes}
    for axis in sweep_axes:
        if len(axis.choices) > 1 and last_axes[axis.key] != axis:
            fix = f"set {axis.key} once, with all values"
            raise Refused(
                f"{axis.key} is set more than once, and the last override would replace its sweep "
                f"values; {fix}"
            )
    _check_run_count(math.prod(len(axis.choices) for axis in sweep_axes))
    for combination in itertools.product(*(axis.choices for axis in sweep_axes)):
        yield list(itertools.chain(*combination))


@functools.lru_cache(maxsize=4096)
def parse_hydra_override(text: str) -> hydra_types.Override:
    if "=" not in text and not text.startswith("~"):
        raise Refused(f"{text!r} is not a setting; write KEY=VALUE, with no spaces")
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        reason = " ".join(re.split("See https| expecting ", str(error))[0].split())
        fix = "quote a value that has special characters: \"KEY='VALUE'\""
        raise Refused(f"cannot parse the override {text!r} ({reason}); {fix}") from None


def parse_override(text: str) -> Override:
    """Parse an override that has a single value."""
    parsed = parse_hydra_override(text)
    if parsed.is_sweep_override():
        raise Refused(f"{text} has several values; for a sweep, use `frame-ecology run -m`")
    key, value = parsed.key_or_group, parsed.value()
    if _requires_hydra(parsed.get_key_element(), value):
        return Override("compose", key, value, text)
    # Keep a numeric directory name as text, so that out=1.10 does not become 1.1.
    if key == "out" and isinstance(value, int | float):
        value = text.partition("=")[2].strip()
    return Override("delete" if parsed.is_delete() else "assign", key, value, text)


def format_string_override(key: str, value: object) -> str:
    """Return the override that sets `key` to `str(value)`, whatever characters that contains."""
    # In Hydra's grammar, a backslash needs escaping only before a quote, including the closing one.
    escaped = re.sub(r"(\\+)(?='|\Z)", r"\1\1", str(value)).replace("'", "\\'")
    return f"{key}='{escaped}'"


def _requires_hydra(prefixed_key: str, value: Any) -> bool:
    """Return whether the override sets `hydra.*` or may select a config group."""
    key = prefixed_key.lstrip("+~")
    if key.split(".")[0] == "hydra" or "/" in key or "@" in key:
        return True
    # Only Hydra can tell whether an override such as `+experiment=e3` names a config group. A
    # dictionary value never selects a group.
    adds_or_deletes = prefixed_key in (f"+{key}", f"~{key}") and "." not in key
    return (key in GROUPS or adds_or_deletes) and not isinstance(value, dict)


def _check_run_count(run_count: int) -> None:
    if run_count > MAX_RUNS:
        raise Refused(
            f"the sweep has more than {MAX_RUNS:,} runs; split the values across several sweeps"
        )


def _parse_axis(text: str) -> Axis:
    parsed = parse_hydra_override(text)
    if not parsed.is_sweep_override():
        return Axis(parsed.key_or_group, [(parse_override(text),)])
    is_glob = parsed.value_type == hydra_types.ValueType.GLOB_CHOICE_SWEEP
    if is_glob or not parsed.is_discrete_sweep():
        fix = "list the values, or search an interval with hydra/sweeper=optuna"
        raise Refused(f"{text} is not a list or range of values; {fix}")
    try:
        values = list(itertools.islice(parsed.sweep_string_iterator(), MAX_RUNS + 1))
    except ValueError as error:
        fix = "write range(START,STOP) or range(START,STOP,STEP)"
        raise Refused(f"cannot parse the override {text!r} ({error}); {fix}") from None
    if not values:
        raise Refused(f"{text} has no values; a range excludes its end, so range(1,9) is 1 to 8")
    _check_run_count(len(values))
    texts = [f"{parsed.get_key_element()}={value}" for value in values]
    return Axis(parsed.key_or_group, [(override,) for override in map(parse_override, texts)])


def _flatten_mapping(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(settings, Mapping):
        fix = "give keywords, a dictionary, or strings such as 'seed=1'"
        raise Refused(f"{settings!r:.60} is not a setting; {fix}")
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten_mapping(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _build_axis(prefixed_key: str, value: Any) -> Axis:
    key = prefixed_key.lstrip("+")
    values = value if _get_list_depth(value) > LIST_DEPTHS.get(key, 0) else [value]
    if not len(values):
        raise Refused(f"{key} has no values; specify at least one")
    _check_run_count(len(values))
    return Axis(key, [_build_overrides(prefixed_key, item) for item in values])


def _build_overrides(prefixed_key: str, value: Any) -> tuple[Override, ...]:
    if isinstance(value, type) and prefixed_key.lstrip("+") in CLASS_KEYS:
        prefixed_key += "._target_"
    key = prefixed_key.lstrip("+")
    value = _convert_to_json(key, value)
    if _requires_hydra(prefixed_key, value):
        text = f"{prefixed_key}={'null' if value is None else value}"
        return (Override("compose", key, value, text),)
    assignment = Override("assign", key, value)
    return (CUSTOM_WORLD, assignment) if key == "world._target_" else (assignment,)


def _get_list_depth(value: Any) -> int:
    if not isinstance(value, list | tuple | range | np.ndarray) or getattr(value, "ndim", 1) == 0:
        return 0
    return 1 + max(map(_get_list_depth, value[:MAX_RUNS]), default=0)


def _convert_to_json(key: str, value: Any) -> Any:
    """Return `value` as JSON-compatible data. A class or function becomes its import path."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_convert_to_json(key, item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if callable(value):
        return _get_import_path(key, value)
    if value is None or isinstance(value, str | int | float):
        return value
    expected = "a number, a string, a list of those, a class or a function"
    raise Refused(f"{key} is a {type(value).__name__}, but a setting must be {expected}")


def _get_import_path(key: str, target: Any) -> str:
    module, name = getattr(target, "__module__", ""), getattr(target, "__qualname__", "")
    if getattr(sys.modules.get(module), name, None) is not target:
        fix = "define the class or function at module level, and pass the latest definition"
        raise Refused(f"{key} is {target!r}, which cannot be imported by name; {fix}")
    return f"{module}.{name}"
