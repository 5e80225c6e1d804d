"""Captures and replays torch code on a stack of frames, with results independent of the stack."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from frame_ecology.frames.locks import PROCESS_LOCK

aten = torch.ops.aten
BLOCK_SIZE = 64  # a multiple of the stride of torch's SIMD loops on every processor
# Like views, these ops need not be replayed.
SKIPPED_OPS = {aten._unsafe_view, aten.new_empty, aten.scalar_tensor, aten._local_scalar_dense}
MATMUL_OPS = {aten.mm, aten.bmm}
FLOAT64_OPS = {aten.addmm, aten.baddbmm, aten.mv, aten.addmv}
FLOAT64_OPS |= {aten.convolution, aten.convolution_backward}
# These ops round at most once, so SIMD and scalar instructions give the same result.
EXACT_OPS = {"add", "sub", "mul", "div", "neg", "abs", "sqrt", "clamp", "where", "clone", "relu"}
EXACT_OPS |= {"lt", "le", "gt", "ge", "eq", "ne", "bitwise_and", "threshold_backward"}
# `torch.NAME` takes the same arguments as `aten.NAME` for these, and has less call overhead.
FAST_OPS = {"add", "sub", "mul", "div", "neg", "sqrt", "clamp", "where", "sum", "cat", "lt", "gt"}


class BatchInvariantMode(TorchDispatchMode):
    """Makes a frame's results bitwise independent of its index in a stack and of TF32 settings.

    BLAS libraries choose a matmul algorithm by batch size and precision setting, and torch
    computes the last elements of a tensor with scalar instead of SIMD instructions.
    """

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.overloadpacket in MATMUL_OPS:
            left, right = args
            if left.shape[-1] == 1:  # A weight gradient, which autograd transposes next.
                return (left.mT * right.mT).mT
            return (left.unsqueeze(-1) * right.unsqueeze(-3)).sum(-2)
        if op.overloadpacket in FLOAT64_OPS:
            result = op(*tree_map_only(Tensor, Tensor.double, args), **kwargs)
            return tree_map_only(Tensor, Tensor.float, result)
        is_exact = op.overloadpacket.__name__.rstrip("_") in EXACT_OPS and "alpha" not in kwargs
        if torch.Tag.pointwise in op.tags and not is_exact and any(map(_is_float_tensor, args)):
            return _call_with_padding(op, args, kwargs)
        return op(*args, **kwargs)


def _is_float_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _call_with_padding(op: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
    """Call a pointwise `op` on flat copies that are padded to a multiple of `BLOCK_SIZE`."""
    shapes = [arg.shape for arg in args if isinstance(arg, Tensor)]
    shape = torch.Size(np.broadcast_shapes(*shapes))

    def pad_argument(arg: Any) -> Any:
        if not isinstance(arg, Tensor) or not arg.ndim:
            return arg
        padded = arg.new_empty(shape.numel() // BLOCK_SIZE * BLOCK_SIZE + BLOCK_SIZE)
        padded[: shape.numel()].view(shape).copy_(arg)
        return padded

    result = op(*map(pad_argument, args), **kwargs).view(-1)[: shape.numel()].view(shape)
    return args[0].copy_(result) if op._schema.is_mutable else result


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], Any]] = []

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op._schema.is_mutable:
            if torch.Tag.inplace_view not in op.tags:
                self.calls.append(_bind_call(op, args, kwargs))
        elif not op.is_view and op.overloadpacket not in SKIPPED_OPS:
            self.calls.append(_bind_call_with_output(result, op, args, kwargs))
        return result


def capture_graph(function: Callable[[], object]) -> Callable[[], None]:
    """Call `function`, and return a function that replays its ops on the same tensors.

    Like a CUDA graph, a replay skips Python, autograd and `vmap`, which dominate the time of a
    small step. `function` must have no data-dependent control flow.
    """
    with PROCESS_LOCK, _Recorder() as recorder, BatchInvariantMode():
        function()

    def replay_graph() -> None:
        with torch.inference_mode():
            for call in recorder.calls:
                call()

    return replay_graph


def _bind_call(op: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    name = op.overloadpacket.__name__
    function = getattr(torch, name) if name in FAST_OPS and "out" in kwargs else op
    return functools.partial(function, *args, **kwargs)


def _bind_call_with_output(result: Any, op: Any, args: Any, kwargs: Any) -> Callable[[], Any]:
    """Return a function that repeats the call and writes into the tensors of `result`."""
    if isinstance(result, Tensor) and (out_overload := _find_out_overload(op)):
        return _bind_call(out_overload, args, kwargs | {"out": result})
    call = _bind_call(op, args, kwargs)
    targets = tree_leaves(result)

    def call_and_copy() -> None:
        for target, value in zip(targets, tree_leaves(call()), strict=True):
            if isinstance(target, Tensor):
                target.copy_(value)

    return call_and_copy


@functools.cache
def _find_out_overload(op: Any) -> Any:
    """Return the overload of `op` that has an additional `out` argument, or None."""
    expected = [(arg.name, str(arg.type)) for arg in op._schema.arguments] + [("out", "Tensor")]
    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        if [(arg.name, str(arg.type)) for arg in overload._schema.arguments] == expected:
            return overload
    return None
