"""Lowers traced networks to primitives, and differentiates them in reverse mode."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from frame_ecology.frames.compiler.formulas import FORMULAS, OPERAND_PATTERN
from frame_ecology.frames.compiler.ir import (
    SCALAR,
    Node,
    OuterProduct,
    Parameter,
    Primitive,
    Size,
    Update,
    is_fixed,
)
from frame_ecology.frames.graph import Net, Op, OpGraph

# The traces of one network, indexed by latent dimension (this frame's first) and then by action.
Traces = Sequence[Sequence[Net]]
OpTraces = list[list[Op]]


@dataclass(frozen=True, eq=False)
class Variable:
    """A node as autograd sees it. Without edges it is a constant, which is how `detach` works."""

    node: Node
    # Each edge has a differentiable input, and a function from this gradient to that input's.
    edges: tuple[tuple["Variable | Parameter", Callable[[Node], Any]], ...] = ()


class GraphBuilder:
    def __init__(self) -> None:
        self.weight_version = 0  # Nodes that read different versions of a weight are distinct.
        self._nodes: dict[Any, Node] = {}
        self._variables: dict[Any, Variable] = {}  # in topological order
        self._matrices: dict[tuple[str, ...], Parameter] = {}

    def add_input(self, name: str, size: Size) -> Variable:
        return self._record(self._add_node("input", (), size, name))

    def add_net(self, traces: Traces, x: Variable, previous: Variable | None = None) -> Variable:
        """Apply a network to `x`. A loss also reads the `previous` observation."""
        net, values = traces[0][0], [x]
        output_layers = net.find_output_layers()
        for value, op in net.enumerate_ops():
            ops = [[trace.ops[value - 1] for trace in by_action] for by_action in traces]
            inputs = [values[index] for index in op.inputs]
            if op.kind == "previous" and previous:
                values.append(previous)
            elif op.kind in ("linear", "linear_transposed"):
                input_size = tuple(nets[0].get_width(op.inputs[0]) for nets in traces)
                source = self._expand(inputs[0], input_size)
                values.append(self._lower_linear(ops, source, value in output_layers))
            else:
                sizes = [tuple(nets[0].get_width(i) for nets in traces) for i in op.inputs]
                values.append(self._lower_op(ops, inputs, sizes))
        return self._expand(values[-1], tuple(nets[0].ops[-1].width for nets in traces))

    def differentiate_graph(
        self, output: Variable, output_gradient: Node
    ) -> tuple[list[Update], dict[Variable, Node]]:
        """Return the gradients of the parameters, and those of the variables."""
        terms: dict[Any, list[Any]] = defaultdict(list, {output: [output_gradient]})
        gradients = {}
        for variable in reversed(list(self._variables.values())):
            if variable in terms:
                gradients[variable] = self._accumulate(terms.pop(variable))
                for source, compute_term in variable.edges:
                    terms[source].append(compute_term(gradients[variable]))
        updates = []
        for parameter, parameter_terms in terms.items():
            if parameter.rows:
                updates.append(Update(parameter, tuple(parameter_terms)))
                continue
            gradient = self.broadcast_node(self._accumulate(parameter_terms), parameter.columns)
            if gradient.primitive == "parameter":  # Its own update may come first.
                gradient = self._add_node("pointwise", (gradient,), gradient.size, "{0}")
            updates.append(Update(parameter, gradient=gradient))
        return updates, gradients

    def require_gradient(self, variable: Variable) -> Variable:
        """Return `variable` as a leaf whose gradient `differentiate` reports."""
        leaf = Variable(variable.node, ((Parameter((), variable.node.size), lambda g: g),))
        self._variables[leaf] = leaf
        return leaf

    def detach(self, variable: Variable) -> Variable:
        return self._record(variable.node)

    def add_literal(self, value: float) -> Node:
        return self._add_node("literal", (), SCALAR, float(value))

    def evaluate(self, expression: str, **operands: Node) -> Node:
        """Add a pointwise `expression` in the notation of `formulas`, without differentiation."""
        if expression in operands:
            return operands[expression]
        names = list(dict.fromkeys(re.findall(OPERAND_PATTERN, expression)))
        if not names:
            return self.add_literal(float(expression))
        inputs = tuple(operands[name] for name in names)
        template = re.sub(OPERAND_PATTERN, lambda name: f"{{{names.index(name[0])}}}", expression)
        return self._add_node("pointwise", inputs, max(node.size for node in inputs), template)

    def broadcast_node(self, node: Node, size: Size) -> Node:
        return node if node.size == size else self._add_node("pointwise", (node,), size, "{0}")

    def _add_node(
        self,
        primitive: Primitive,
        inputs: tuple[Node, ...],
        size: Size,
        attribute: Any = None,
        parameter: Parameter | None = None,
    ) -> Node:
        fields = primitive, inputs, size, attribute, parameter
        key = *fields, parameter and self.weight_version
        if key not in self._nodes:
            self._nodes[key] = Node(len(self._nodes), *fields)
        return self._nodes[key]

    def _record(self, node: Node, *edges: tuple[Any, Callable[[Node], Any]]) -> Variable:
        """Edges to constants are dropped."""
        is_differentiable = [isinstance(source, Parameter) or source.edges for source, _ in edges]
        edges = tuple(itertools.compress(edges, is_differentiable))
        key = node, bool(edges) and tuple(map(bool, is_differentiable)), *(s for s, _ in edges)
        return self._variables.setdefault(key, Variable(node, edges))

    def _multiply(self, left: Node, right: Node) -> Node:
        if left.primitive == "literal":
            left, right = right, left
        if left.primitive == "literal":
            return self.add_literal(left.attribute * right.attribute)
        return left if right is self.add_literal(1) else self.evaluate("x * a", x=left, a=right)

    def _accumulate(self, terms: list[Node]) -> Node:
        """Disjoint slices become one concatenation, and a partial sum the bias of a product."""
        if len(terms) > 1 and all(term.primitive == "concatenate" for term in terms):
            pieces = [pair for t in terms for pair in zip(t.attribute, t.inputs, strict=True)]
            pieces.sort(key=lambda pair: pair[0])
            if all(a[0] + x.size[0] <= b[0] for (a, x), (b, _) in itertools.pairwise(pieces)):
                offsets, inputs = zip(*pieces, strict=True)
                return self._add_node("concatenate", inputs, terms[0].size, offsets)
        total = terms[0]
        for term in terms[1:]:
            is_product = term.primitive in ("vecmat", "matvec") and term.attribute
            if is_product and len(term.inputs) == 1 and term.size == total.size:
                inputs = *term.inputs, total
                total = self._add_node(term.primitive, inputs, term.size, True, term.parameter)
            else:
                total = self.evaluate("x + a", x=total, a=term)
        return total

    def _apply_formula(self, name: str, *inputs: Variable | float) -> Variable:
        """Apply `FORMULAS[name]` to the operands x, a and b."""
        variables = [
            value if isinstance(value, Variable) else self._record(self.add_literal(value))
            for value in inputs
        ]
        size = max(variable.node.size for variable in variables)
        variables = [v if v.node.size in (size, SCALAR) else self._sum(v) for v in variables]
        operands = {key: variable.node for key, variable in zip("xab", variables, strict=False)}
        formula = FORMULAS[name]
        result = self.evaluate(formula.value, **operands)

        def compute_term(derivative: str, operand: Node, gradient: Node) -> Node:
            term = self._multiply(gradient, self.evaluate(derivative, y=result, **operands))
            if operand.size == size:
                return term
            return self._add_node("sum", (self.broadcast_node(term, size),), SCALAR)

        edges = [
            (variable, functools.partial(compute_term, derivative, variable.node))
            for variable, derivative in zip(variables, formula.derivatives, strict=False)
            if derivative
        ]
        return self._record(result, *edges)

    def _sum(self, x: Variable) -> Variable:
        """Its gradient stays a scalar, which stands for a vector of equal elements."""
        if x.node.size == SCALAR:
            return x
        return self._record(self._add_node("sum", (x.node,), SCALAR), (x, lambda g: g))

    def _expand(self, x: Variable, size: Size) -> Variable:
        if x.node.size == size:
            return x
        scalar = self._sum(x)
        return self._record(
            self.broadcast_node(scalar.node, size),
            (scalar, lambda g: self._add_node("sum", (self.broadcast_node(g, size),), SCALAR)),
        )

    def _compute_mean(self, x: Variable, size: Size) -> Variable:
        return self._apply_formula(
            "mul", self._sum(x), self._add_constant([[(1 / n,)] for n in size])
        )

    def _slice(self, x: Node, offset: Size, size: Size) -> Node:
        return x if x.size == SCALAR else self._add_node("slice", (x,), size, offset)

    def _add_constant(self, values: list[list[tuple[float, ...]]]) -> Variable:
        """`values` are indexed like `Traces`. A number that is equal in all becomes a literal."""
        size = tuple(len(by_action[0]) for by_action in values)
        if max(size) == 1 and len(set(itertools.chain(*values))) == 1:
            return self._record(self.add_literal(values[0][0][0]))
        parameter = Parameter((), size, constants=_collapse(values[0]))
        vector = self._record(self._add_node("parameter", (), size, parameter=parameter))
        return self._sum(vector) if max(size) == 1 else vector

    def _add_vector(self, ops: OpTraces, field: str, is_trained: bool) -> Variable:
        names = _collapse([getattr(op, field) for op in ops[0]])
        parameter = Parameter(names, _get_size(ops))
        node = self._add_node("parameter", (), parameter.columns, parameter=parameter)
        return self._record(node, *[(parameter, lambda g: g)] * is_trained)

    def _lower_linear(self, ops: OpTraces, x: Variable, is_output_layer: bool) -> Variable:
        """The first use of a matrix orients it so that its rows run along the hidden units."""
        op, size = ops[0][0], _get_size(ops)
        names, input_is_last = _collapse([str(op.weight) for op in ops[0]]), op.kind == "linear"
        if is_output_layer and is_fixed(x.node.size):
            oriented = Parameter(names, x.node.size, size, not input_is_last)
        else:
            oriented = Parameter(names, size, x.node.size, input_is_last)
        matrix = self._matrices.setdefault(names, oriented)
        input_is_rows = matrix.is_transposed == input_is_last
        forward: Primitive = "vecmat" if input_is_rows else "matvec"
        backward: Primitive = "matvec" if input_is_rows else "vecmat"

        def compute_input_term(gradient: Node) -> Node:
            inputs = (self.broadcast_node(gradient, size),)
            return self._add_node(backward, inputs, x.node.size, True, matrix)

        def compute_weight_term(gradient: Node) -> OuterProduct:
            factors = x.node, self.broadcast_node(gradient, size)
            return OuterProduct(*factors) if input_is_rows else OuterProduct(*factors[::-1])

        biases = [self._add_vector(ops, "bias", op.trains_bias)] if op.bias else []
        inputs = x.node, *(bias.node for bias in biases)
        return self._record(
            self._add_node(forward, inputs, size, False, matrix),
            (x, compute_input_term),
            *[(bias, lambda g: g) for bias in biases],
            *[(matrix, compute_weight_term)] * op.trains_weight,
        )

    def _lower_op(self, ops: OpTraces, inputs: list[Variable], sizes: list[Size]) -> Variable:
        op, size = ops[0][0], _get_size(ops)
        if op.kind == "constant":
            return self._add_constant([[op.constants for op in by_action] for by_action in ops])
        if op.kind == "parameter":
            return self._add_vector(ops, "weight", op.trains_weight)
        if op.kind == "noise":
            uniform = self._record(self._add_node("uniform", (), size, op.offset))
            return self._apply_formula(
                "normal_quantile", uniform, self._apply_formula("tail_distance", uniform)
            )
        if op.kind == "concatenate":
            return self._lower_concatenate(list(map(self._expand, inputs, sizes)), size)
        x = inputs[0]
        constants = [
            self._add_constant([[op.constants[i : i + 1] for op in row] for row in ops])
            for i in range(len(op.constants))
        ]
        match op.kind:
            case "detach":
                return self.detach(x)
            case "sum":
                return self._sum(x)
            case "mean":
                return self._compute_mean(x, sizes[0])
            case "slice":
                offset = tuple(by_action[0].offset for by_action in ops)
                return self._lower_slice(self._expand(x, sizes[0]), offset, size)
            case "layer_norm":
                return self._lower_layer_norm(ops, x, *constants)
            case "affine":
                scale, shift = constants
                x = x if scale.node is self.add_literal(1) else self._apply_formula("mul", x, scale)
                return (
                    x if shift.node is self.add_literal(0) else self._apply_formula("add", x, shift)
                )
        return self._apply_formula(op.kind, *inputs, *constants)

    def _lower_slice(self, x: Variable, offset: Size, size: Size) -> Variable:
        def compute_term(gradient: Node) -> Node:
            inputs = (self.broadcast_node(gradient, size),)
            return self._add_node("concatenate", inputs, x.node.size, (offset,))

        return self._record(self._slice(x.node, offset, size), (x, compute_term))

    def _lower_concatenate(self, inputs: list[Variable], size: Size) -> Variable:
        nodes = tuple(x.node for x in inputs)
        offsets = [(0,) * len(size)]
        for node in nodes[:-1]:
            offsets.append(tuple(map(sum, zip(offsets[-1], node.size, strict=True))))
        edges = [
            (x, functools.partial(self._slice, offset=offset, size=x.node.size))
            for x, offset in zip(inputs, offsets, strict=True)
        ]
        return self._record(self._add_node("concatenate", nodes, size, tuple(offsets)), *edges)

    def _lower_layer_norm(self, ops: OpTraces, x: Variable, epsilon: Variable) -> Variable:
        op, size = ops[0][0], _get_size(ops)
        centered = self._apply_formula("sub", x, self._compute_mean(x, size))
        variance = self._compute_mean(self._apply_formula("square", centered), size)
        y = self._apply_formula(
            "mul",
            centered,
            self._apply_formula("rsqrt", self._apply_formula("add", variance, epsilon)),
        )
        if op.weight:
            y = self._apply_formula("mul", y, self._add_vector(ops, "weight", op.trains_weight))
        return (
            self._apply_formula("add", y, self._add_vector(ops, "bias", op.trains_bias))
            if op.bias
            else y
        )


def select_matching_graphs(graphs: tuple[OpGraph, ...]) -> tuple[OpGraph, ...]:
    """Drop those whose operations differ from the first's, as a special case in a class causes."""
    outlines = [[net.outline for net in graph.nets + graph.losses] for graph in graphs]
    return tuple(itertools.compress(graphs, (outline == outlines[0] for outline in outlines)))


def _get_size(ops: OpTraces) -> Size:
    return tuple(by_action[0].width for by_action in ops)


def _collapse[T](by_action: list[T]) -> tuple[T, ...]:
    """Return one element if all actions have the same."""
    return tuple(by_action[:1] if len(set(by_action)) == 1 else by_action)
