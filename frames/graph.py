"""The computation graph of a frame with one latent dimension, as `tracing` records it."""

import math
from collections.abc import Hashable
from typing import NamedTuple

ROLES = ("encoder", "decoder", "dynamics")


class Op(NamedTuple):
    """One operation on vectors. In a network, value 0 is the input and value i is op i's output.

    `kind` is a key of `compiler.formulas.FORMULAS`, or one of those that `compiler.builder` lowers,
    such as "linear", "layer_norm" or "slice". An unsupported call has the kind "torch.NAME".
    """

    kind: str
    inputs: tuple[int, ...]  # value indices
    width: int  # the output dimension
    weight: str | None = None  # a key of the frame's `state_dict`
    bias: str | None = None
    constants: tuple[float, ...] = ()
    offset: int = 0  # the start of a "slice", or the index of a "noise" draw
    trains_weight: bool = True  # false if it is frozen or detached
    trains_bias: bool = True


class Net(NamedTuple):
    """The ops of one network in topological order. The last op produces the output."""

    input_dim: int
    ops: tuple[Op, ...]

    @property
    def outline(self) -> tuple[Hashable, ...]:
        """The ops without their sizes, their constants and the names of their weights."""
        return tuple(
            (op.kind, op.inputs, bool(op.weight), bool(op.bias), op.trains_weight, op.trains_bias)
            for op in self.ops
        )

    @property
    def sizes(self) -> tuple[tuple[int, int], ...]:
        return tuple((op.width, op.offset) for op in self.ops)

    def enumerate_ops(self) -> list[tuple[int, Op]]:
        """Pair each op with the value index of its output."""
        return list(enumerate(self.ops, start=1))

    def get_width(self, value: int) -> int:
        return self.ops[value - 1].width if value else self.input_dim

    def first_layers(self) -> list[Op]:
        """Return the linear ops that have no linear op upstream."""
        input_layers, downstream = [], set[int]()
        for value, op in self.enumerate_ops():
            if downstream.intersection(op.inputs):
                downstream.add(value)
            elif op.kind == "linear":
                downstream.add(value)
                input_layers.append(op)
        return input_layers

    def find_output_layers(self) -> set[int]:
        """Return the value indices of the linear ops that have no linear op downstream."""
        output_layers, upstream = set(), set[int]()
        for value, op in reversed(self.enumerate_ops()):
            if op.kind == "linear" and value not in upstream:
                output_layers.add(value)
            if op.kind == "linear" or value in upstream:
                upstream.update(op.inputs)
        return output_layers


class OpGraph(NamedTuple):
    encoder: Net
    decoder: Net
    dynamics: tuple[Net, ...]  # the trace of `Frame.move` for each action
    shapes: tuple[tuple[str, tuple[int, ...]], ...]  # the `state_dict` keys and shapes, in order
    unsupported_op: str | None = None  # the first feature that the kernels do not support
    has_backward_hooks: bool = False  # on a module or an activation; `vmap` can skip them
    # The trace of `Frame.compute_loss` for each action, if it replaces the chapter's two updates.
    # Value 0 is the observation, and the op "previous" yields the one before it.
    losses: tuple[Net, ...] = ()

    @property
    def nets(self) -> tuple[Net, ...]:
        return self.encoder, self.decoder, *self.dynamics

    @property
    def sizes(self) -> dict[str, int]:
        """The element count of each `state_dict` entry."""
        return {name: math.prod(shape) for name, shape in self.shapes}

    @property
    def spans(self) -> dict[str, slice]:
        """The slice of the flat weights that each `state_dict` entry occupies."""
        spans, start = {}, 0
        for name, size in self.sizes.items():
            spans[name] = slice(start, start + size)
            start += size
        return spans
