"""Select the settings that are hashed into a run id, so that new keys do not change old ids.

The id includes every key of the first release. It includes a later key only if that differs from
its *neutral* value: its default, which gives the behaviour from before the key existed. The default
of a later key must therefore not change unless `MODEL_VERSION` is incremented.
"""

import functools
from typing import Any

from frame_ecology.configs.components import (
    BUILT_IN_COMPONENTS,
    COMPONENT_GROUPS,
    get_component_defaults,
)
from frame_ecology.configs.settings import RUNTIME_KEYS, Settings
from frame_ecology.configs.worlds import BUILT_IN_WORLDS

# Increment MODEL_VERSION whenever unchanged settings would give different results.
MODEL_VERSION = 1

_FIRST_RELEASE_KEYS = {
    "world": """name _target_ noise length obstacles knobs sensors stride objects fold id bins steps
        path episode action time columns ignore wild separator decimal encoding skip""",
    "schedule": "warm_up episodes",
    "frames": "_target_ hidden rate deviation gate norm_cap norm_limit peek",
    "judge": "_target_ window rent memory prediction_weight own_coordinates mapped_only",
    "ecology": """bar_factor bar crowding allowance nursery cap maturity proposal born_at spawned_at
        loosening_bar evict_one handicap""",
    "search": """readings warm_up grace memory replay cooling survivors leaps inherit progress
        patience""",
}


def select_identity_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that are hashed into the run id. The seed is not among them."""
    neutral = _get_neutral_settings(values)
    selected = {"rules": values["rules"]}
    for key, value in values.items():
        if key in (*RUNTIME_KEYS, "seed", "rules"):
            continue
        if isinstance(value, dict):
            if section := select_identity_keys(key, value, neutral[key]):
                selected[key] = section
        elif value != neutral[key]:
            selected[key] = value
    if values["rules"] != "discover" and values["search"] == neutral["search"]:
        # Keep the run ids of the first release, which stored `search` as null unless
        # rules=discover.
        selected["search"] = None
    return selected


def select_identity_keys(
    name: str, section: dict[str, Any], neutral: dict[str, Any]
) -> dict[str, Any]:
    """Drop the keys of `section` that postdate the first release and have their neutral value."""
    original_keys = _FIRST_RELEASE_KEYS.get(name, "").split()
    return {
        key: value
        for key, value in section.items()
        if key in original_keys or key not in neutral or value != neutral[key]
    }


def add_missing_defaults(stored: dict[str, Any]) -> dict[str, Any]:
    """Complete a record's settings with the neutral value of each key that was added later."""
    values = dict(stored)
    for key, neutral in _get_neutral_settings(stored).items():
        if isinstance(neutral, dict):
            section = stored.get(key) or {}
            values[key] = section | {k: value for k, value in neutral.items() if k not in section}
        elif key not in RUNTIME_KEYS:
            values.setdefault(key, neutral)
    return values


def _get_neutral_settings(values: dict[str, Any]) -> dict[str, Any]:
    neutral = dict(_get_default_settings())
    if values["rules"] == "discover":
        neutral["ecology"] = neutral["ecology"] | {"founders": True, "neighbours": True}
        neutral |= {
            "curriculum": get_component_defaults("replay"),
            "selection": get_component_defaults("top"),
            "spawner": get_component_defaults("inheriting"),
        }
    for group in COMPONENT_GROUPS:
        target = values.get(group, neutral[group])["_target_"]
        if target != neutral[group]["_target_"]:
            built_in = BUILT_IN_COMPONENTS.get(target)
            neutral[group] = built_in.schema.get_defaults() if built_in else {}
    if schema := BUILT_IN_WORLDS.get(values["world"]["_target_"]):
        neutral["world"] = schema.get_defaults()
    return neutral


@functools.cache
def _get_default_settings() -> dict[str, Any]:
    return Settings().to_dict()
