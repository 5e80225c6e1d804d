"""Everything in a module other than the values of its `state_dict`, in a comparable form.

A population stores only those values. The constructor rebuilds the rest, so changes to it are lost.
"""

import functools
from numbers import Number
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

Structure = dict[str, Any]  # Keys are phrases such as "the class of encoder.1".

MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
HOOK_ATTRIBUTES = sorted(name for name in MODULE_ATTRIBUTES if name.endswith("_hooks"))


def get_structure(root: nn.Module) -> Structure:
    """Collect classes, attributes, hooks, shapes and weight sharing, but not `requires_grad`."""
    structure: Structure = {}
    for path, module in root.named_modules(remove_duplicate=False):
        label, prefix = path or "the frame", f"{path}." if path else ""
        structure[f"the class of {label}"] = type(module).__qualname__
        structure[f"the hooks of {label}"] = [
            len(getattr(module, name)) for name in HOOK_ATTRIBUTES
        ]
        for name, value in vars(module).items():
            # A pre-hook such as `weight_norm` recomputes its tensor attribute in every call.
            is_derived = isinstance(value, Tensor) and module._forward_pre_hooks
            if name not in MODULE_ATTRIBUTES and not is_derived:
                structure[f"the attribute {prefix}{name}"] = _summarize_value(value)
    state = root.state_dict(keep_vars=True)
    first_names: dict[int, str] = {}
    for name, tensor in state.items():
        structure[f"the shape of {name}"] = tensor.shape
        structure[f"the sharing of {name}"] = first_names.setdefault(id(tensor), name)
        structure[f"the gradient hooks of {name}"] = has_gradient_hooks(tensor)
    for name, buffer in root.named_buffers():
        if name not in state:
            structure[f"the non-persistent buffer {name}"] = _summarize_value(buffer)
    structure["the order of the state_dict"] = list(state)
    return structure


def find_difference(first: Structure, second: Structure) -> str | None:
    """Return the first key whose values differ, or None."""
    changed_keys = (
        key
        for key in first | second
        if key not in first or key not in second or first[key] != second[key]
    )
    return next(changed_keys, None)


def has_gradient_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks or tensor._post_accumulate_grad_hooks)


def list_trainable_names(module: nn.Module) -> list[str]:
    return [name for name, parameter in module.named_parameters() if parameter.requires_grad]


def _summarize_value(value: Any) -> Any:
    """Return a value that is equal for copies. An unknown object is reduced to its class name."""
    if isinstance(value, Tensor):
        return repr(value.tolist())
    if isinstance(value, dict):
        return _summarize_value(list(value.items()))
    if isinstance(value, list | tuple):
        return [_summarize_value(item) for item in value]
    if isinstance(value, functools.partial):
        return _summarize_value([value.func, value.args, value.keywords])
    if isinstance(value, Number | str | None):
        return repr(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        return repr(value.tolist())
    return getattr(value, "__code__", getattr(value, "__qualname__", type(value).__qualname__))


class FreezeRecorder(TorchFunctionMode):
    """Records `requires_grad = False` on already frozen tensors, which no comparison detects."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: set[Tensor] = set()

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_setter = function == Tensor.requires_grad.__set__  # type: ignore[attr-defined]
        if is_setter or function is Tensor.requires_grad_:
            tensor, requires_grad = args[0], (*args, *kwargs.values(), True)[1]
            if requires_grad:
                self.tensors.discard(tensor)
            elif not tensor.requires_grad:
                self.tensors.add(tensor)
        return function(*args, **kwargs)
