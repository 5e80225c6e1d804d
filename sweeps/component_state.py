"""Encode a component's state as JSON, preserving its types. Decoding executes no code.

Plain JSON would convert tuples to lists and integer keys to strings, and a resumed run could then
diverge from an uninterrupted one.
"""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any

import numpy as np
import torch

from frame_ecology.ecology.component import Component
from frame_ecology.errors import Refused

_CONTAINERS = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_MAPPINGS = {cls.__name__: cls for cls in (dict, Counter, OrderedDict)}
_FACTORIES = {cls.__name__: cls for cls in (int, float, bool, str, list, set, dict)}


def encode_state(value: Any) -> Any:
    value_type = type(value)
    if value is None or value_type in (bool, int, float, str):
        return value
    if value_type in _CONTAINERS.values():
        return [value_type.__name__, [encode_state(item) for item in value]]
    if value_type in _MAPPINGS.values():
        return [
            value_type.__name__,
            [[encode_state(key), encode_state(item)] for key, item in value.items()],
        ]
    if value_type is defaultdict and value.default_factory in _FACTORIES.values():
        return ["defaultdict", value.default_factory.__name__, encode_state(dict(value))]
    if value_type is deque:
        return ["deque", value.maxlen, encode_state(list(value))]
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        return [tag, value.dtype.name, value.shape, value.ravel().tolist()]
    if value_type in (torch.Tensor, torch.nn.Parameter):
        return ["tensor", encode_state(value.detach().cpu().numpy())]
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        return ["state_dict", encode_state(value.state_dict())]
    cause = f"a component's state contains a {value_type.__name__}, which a checkpoint cannot store"
    fix = "use numbers, strings, arrays and containers, or implement state_dict and load_state_dict"
    raise Refused(f"{cause}; {fix}")


def restore_state(component: Component, encoded: Any) -> None:
    component.load_state_dict(decode_state(encoded, component.state_dict()))


def decode_state(encoded: Any, current: Any = None) -> Any:
    """Invert `encode`. `current` is the same value in a newly constructed component.

    Its modules, optimisers and trainable tensors are updated in place, so that an optimiser
    still refers to its parameters.
    """
    match encoded:
        case [name, items] if name in _CONTAINERS:
            current_items = chain(current if isinstance(current, Sequence) else (), repeat(None))
            return _CONTAINERS[name](map(decode_state, items, current_items))
        case [name, pairs] if name in _MAPPINGS:
            current_dict = current if isinstance(current, dict) else {}
            decoded = ((decode_state(key), item) for key, item in pairs)
            return _MAPPINGS[name](
                {key: decode_state(item, current_dict.get(key)) for key, item in decoded}
            )
        case ["defaultdict", factory, items]:
            return defaultdict(_FACTORIES[factory], decode_state(items, current))
        case ["deque", max_length, items]:
            return deque(decode_state(items, current), max_length)
        case ["state_dict", state]:
            if not hasattr(current, "load_state_dict"):
                cause = "the checkpoint has a module that the component's __init__ does not create"
                raise Refused(
                    f"{cause}; create the module in __init__, or implement load_state_dict"
                )
            current.load_state_dict(decode_state(state))
            return current
        case ["tensor", array] if getattr(current, "requires_grad", False):
            current.data = torch.from_numpy(decode_state(array))
            return current
        case ["array", dtype, shape, values]:
            return np.array(values, dtype).reshape(shape)
        case ["scalar", dtype, _, values]:
            return np.array(values, dtype)[0]
        case ["tensor", array]:
            return torch.from_numpy(decode_state(array))
    return encoded
