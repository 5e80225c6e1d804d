"""Checks that a frame's tensors can be stored losslessly as one float32 vector."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from frame_ecology.frames.structure import has_gradient_hooks


def find_tensor_error(frame: nn.Module) -> str | None:
    """Return the cause and the fix as a predicate of "the frame", or None."""
    for name, entry in frame.state_dict(keep_vars=True).items():
        if not isinstance(entry, Tensor) or entry.is_complex() or entry.layout != torch.strided:
            return f"has {name} in its state_dict, which is not a dense real tensor; use one"
        if not entry.is_floating_point() and not torch.equal(entry.float().to(entry.dtype), entry):
            return f"has integers in {name} that float32 cannot store; keep them within ±2**24"
        if has_gradient_hooks(entry):
            fix = "use requires_grad_(False), a mask buffer or a torch.autograd.Function instead"
            return f"has a gradient hook on the parameter {name}, which no back end calls; {fix}"
    if names := _find_overlap(frame):
        cause = f"has two tensors that share memory, {names[0]} and {names[1]}"
        fix = "assign the same nn.Parameter to both, or take the view inside `forward`"
        return f"{cause}, and training would untie them; {fix}"
    return None


def iterate_attributes(root: nn.Module) -> Iterator[tuple[str, Any]]:
    """Yield every attribute, parameter and buffer of every submodule, with its dotted name."""
    for path, module in root.named_modules():
        for name, value in (module._parameters | module._buffers | vars(module)).items():
            yield f"{path}.{name}".lstrip("."), value


def _find_overlap(frame: nn.Module) -> tuple[str, str] | None:
    """Return the names of a parameter and of another tensor whose memory overlaps it."""
    by_storage: dict[int, dict[Tensor, str]] = {}
    for name, value in iterate_attributes(frame):
        if isinstance(value, Tensor) and value.layout == torch.strided:
            by_storage.setdefault(value.untyped_storage().data_ptr(), {}).setdefault(value, name)
    for names in by_storage.values():
        for first, second in itertools.combinations(names, 2):
            is_trained = isinstance(first, nn.Parameter) or isinstance(second, nn.Parameter)
            if is_trained and torch.isin(_get_offsets(first), _get_offsets(second)).any():
                return names[first], names[second]
    return None


def _get_offsets(tensor: Tensor) -> Tensor:
    """Return the index of each element in the tensor's storage."""
    offsets = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return offsets.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
