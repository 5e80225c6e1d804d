"""The graph of primitives that the renderers consume."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# A length or an offset: its value in this frame, then its values at other latent dimensions. Only
# a size whose values are all equal may shape a kernel's source, so one kernel serves all frames.
Size = tuple[int, ...]
SCALAR: Size = ()

Primitive = Literal[
    "input",  # attribute: its name
    "literal",  # attribute: a float
    "parameter",  # reads the vector `parameter`
    "vecmat",  # inputs[0] @ `parameter`, plus the bias inputs[1] if there is one
    "matvec",  # `parameter` @ inputs[0], likewise; attribute: whether it is a gradient
    "pointwise",  # attribute: an expression with a format field for each input; scalars broadcast
    "sum",
    "slice",  # attribute: the offset
    "concatenate",  # attribute: the ascending offset of each input; the gaps are zero
    "uniform",  # keyed noise in (-1, 1); attribute: the index of the draw in its step
]
LEAVES = "input", "literal", "parameter"


@dataclass(frozen=True)
class Parameter:
    """A vector or matrix in a frame's memory. It may be a different one for each action."""

    names: tuple[str, ...]  # `state_dict` keys: one for each action, one for all, or none
    columns: Size
    rows: Size = SCALAR  # SCALAR for a vector
    is_transposed: bool = False  # whether `rows` is the last dimension of the torch tensor
    constants: tuple[tuple[float, ...], ...] = ()  # the values, in place of `names`

    @property
    def depends_on_action(self) -> bool:
        return len(self.names or self.constants) > 1


@dataclass(frozen=True, eq=False)
class Node:
    """One vector or scalar. `GraphBuilder` creates a single node for equal computations."""

    index: int  # in topological order
    primitive: Primitive
    inputs: tuple["Node", ...]
    size: Size
    attribute: Any = None
    parameter: Parameter | None = None


class OuterProduct(NamedTuple):
    """One term of a matrix's gradient. A kernel applies it without storing the matrix."""

    row_factors: Node
    column_factors: Node


class Update(NamedTuple):
    """One optimizer step. The gradient is a sum of `products`, or for a vector `gradient`."""

    parameter: Parameter
    products: tuple[OuterProduct, ...] = ()
    gradient: Node | None = None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.gradient,) if self.gradient else sum(self.products, ())


Statement = Node | Update


def is_fixed(size: Size) -> bool:
    return len(set(size)) == 1


def list_dependencies(roots: Iterable[Node], available: Collection[Any] = ()) -> list[Node]:
    """Return the nodes to compute for `roots`, in topological order, given those `available`."""
    required, pending = set[Node](), list(roots)
    while pending:
        node = pending.pop()
        if node not in required and node not in available and node.primitive not in LEAVES:
            required.add(node)
            pending += node.inputs
    return sorted(required, key=lambda node: node.index)
