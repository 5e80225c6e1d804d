"""Renders backpropagation through time for roll-outs, as a numba or a Triton module.

The two differ only in their entry point and their routines, `numba_batch_ops` or
`triton_batch_ops`. A node is stored as [size, LANES], with one segment in each lane. Those that a
later pass reads are on a tape, which has a row for each step. The weights are flat, and an int64
table holds every size and offset, so one kernel serves all frames of one architecture.
"""

import functools
from collections import defaultdict
from itertools import groupby
from typing import NamedTuple

import numpy as np

from frame_ecology.frames.compiler.builder import GraphBuilder, select_matching_graphs
from frame_ecology.frames.compiler.ir import Node, Parameter, Size, Update, list_dependencies
from frame_ecology.frames.compiler.source import indent_lines, render_function, render_number
from frame_ecology.frames.graph import ROLES, OpGraph
from frame_ecology.types import Array

LANES = 16
PARAMETERS = "table, memory, weights, row"
# `data` holds the tables of `Segments`. `batch` holds each lane's segment index, first row and
# length, then the stride and the index of the padding row.
DRIVER_TEMPLATE = """\
@outline
def compute_gradient(
    table, memory, weights, gradient, data, batch, steps, step_weights, error_sums
):
    windows, dynamics_inputs, controls, targets = data
    indices, starts, lengths, stride, padding_row = batch
    rows = starts, lengths, stride, padding_row
    latent_dim, observation_dim, row_size = {latent_dim}, {observation_dim}, {row_size}
    latents, expected = offset_pointer(memory, {latents}), offset_pointer(memory, {expected})
    tape = offset_pointer(memory, {tape})

    window_rows = indices, lengths, stride, padding_row
    gather_rows(offset_pointer(memory, {encoder_input}), windows, {encoder_size}, window_rows, 0)
    copy_values(latents, forward_encoder(table, memory, weights, memory), latent_dim)
    for step in range(steps + 1):
        row = offset_pointer(tape, step * row_size)
        x = offset_pointer(row, {decoder_input})
        copy_values(x, latents, latent_dim)
        size = {decoder_size} - latent_dim
        gather_rows(offset_pointer(x, latent_dim * LANES), controls, size, rows, step)
        predictions = forward_decoder(table, memory, weights, row)
        gather_rows(expected, targets, observation_dim, rows, step)
        squares, counts = make_zeros(), make_zeros()
        for i in range(0, observation_dim, CHUNK):
            target = load_chunk(expected, i, observation_dim)
            is_known = target <= target  # false for NaN
            residual = where(is_known, load_chunk(predictions, i, observation_dim) - target, 0.0)
            squares = squares + residual * residual
            counts = counts + mask_chunk(where(is_known, 1.0, 0.0), i, observation_dim)
            weighted = residual * load_scalar(step_weights, step)
            store_chunk(offset_pointer(row, {decoder_gradient}), i, observation_dim, weighted)
        add_lane_sums(offset_pointer(error_sums, 2 * step), 0, 1, sum_chunk(squares))
        add_lane_sums(offset_pointer(error_sums, 2 * step + 1), 0, 1, sum_chunk(counts))
        if step < steps:
            x = offset_pointer(row, {dynamics_input})
            copy_values(x, latents, latent_dim)
            size = {dynamics_size} - latent_dim
            gather_rows(offset_pointer(x, latent_dim * LANES), dynamics_inputs, size, rows, step)
            changes = forward_dynamics(table, memory, weights, row)
            for i in range(0, latent_dim, CHUNK):
                moved = load_chunk(latents, i, latent_dim) + load_chunk(changes, i, latent_dim)
                store_chunk(latents, i, latent_dim, clamp(moved, -{latent_limit}, {latent_limit}))

    latent_gradient = offset_pointer(memory, {encoder_gradient})
    clear_values(latent_gradient, latent_dim)
    for distance in range(steps + 1):
        row = offset_pointer(tape, (steps - distance) * row_size)
        if distance > 0:
            copy_values(offset_pointer(row, {dynamics_gradient}), latent_gradient, latent_dim)
            add_values(latent_gradient, backward_dynamics(table, memory, weights, row), latent_dim)
        add_values(latent_gradient, backward_decoder(table, memory, weights, row), latent_dim)
    backward_encoder(table, memory, weights, memory)
    accumulate_encoder(table, gradient, memory, 0 * steps + 1, row_size)
    accumulate_dynamics(table, gradient, tape, steps, row_size)
    accumulate_decoder(table, gradient, tape, steps + 1, row_size)
"""


class RolloutProgram(NamedTuple):
    source: str  # It defines `compute_gradient`, which adds to a flat gradient.
    table: Array
    constants: Array  # the initial contents of the memory
    fixed_size: int  # The memory has this many floats, and then the tape.
    row_size: int

    def create_memory(self, max_steps: int) -> Array:
        memory = np.empty(self.fixed_size + (1 + max_steps) * self.row_size, np.float32)
        memory[: len(self.constants)] = self.constants
        return memory


class _Network(NamedTuple):
    input: Node
    output: Node
    output_gradient: Node
    input_gradient: Node | None
    forward: list[Node]
    backward: list[Node]
    updates: list[Update]


@functools.lru_cache(maxsize=256)
def render_rollout_program(graphs: tuple[OpGraph, ...], latent_limit: float) -> RolloutProgram:
    """`graphs` are the frame and its like at other latent dimensions; see `ir.Size`."""
    graph, graphs = graphs[0], select_matching_graphs(graphs)
    networks = {role: _differentiate_network(graphs, index) for index, role in enumerate(ROLES)}
    return _Renderer(graph, networks).render_program(latent_limit)


def _differentiate_network(graphs: tuple[OpGraph, ...], index: int) -> _Network:
    builder, traces = GraphBuilder(), [[graph.nets[index]] for graph in graphs]
    x = builder.add_input("input", tuple(nets[0].input_dim for nets in traces))
    x = builder.require_gradient(x) if index else x
    output = builder.add_net(traces, x)
    seed = builder.add_input("gradient", output.node.size).node
    updates, gradients = builder.differentiate_graph(output, seed)
    updates = [update for update in updates if update.parameter.names]
    roots = [node for update in updates for node in update.inputs]
    input_gradient = None
    if index:
        input_gradient = builder.broadcast_node(
            gradients.get(x, builder.add_literal(0)), x.node.size
        )
        roots.append(input_gradient)
    forward = list_dependencies([output.node])
    backward = list_dependencies(roots, set(forward))
    # A vector parameter is copied to all lanes, unless it is only a bias.
    operands = [x for node in forward + backward for x in node.inputs[: _count_operands(node)]]
    vectors = [x for x in (*operands, *roots, output.node) if x.primitive == "parameter"]
    forward = [*dict.fromkeys(vectors), *forward]
    return _Network(x.node, output.node, seed, input_gradient, forward, backward, updates)


def _count_operands(node: Node) -> int:
    return 1 if node.parameter and not node.attribute else len(node.inputs)


class _Renderer:
    def __init__(self, graph: OpGraph, networks: dict[str, _Network]) -> None:
        self.spans, self.networks = graph.spans, networks
        self.latent_size = networks["encoder"].output.size
        self.table: list[int] = []
        self.constants: list[float] = []
        self.constant_offsets: dict[Parameter, int] = {}
        self.users: dict[Node, set[Node | None]] = defaultdict(set)  # None is any other reader.
        taped: set[Node] = set()
        for role, network in networks.items():
            factors = [x for update in network.updates for x in update.inputs]
            for node in network.forward + network.backward:
                for x in node.inputs:
                    self.users[x].add(node)
                if node.parameter and node.parameter.constants:
                    self.constant_offsets[node.parameter] = len(self.constants)
                    self.constants += node.parameter.constants[0]
            for output in filter(None, (*factors, network.output, network.input_gradient)):
                self.users[output].add(None)
            saved = {x for node in network.backward for x in node.inputs} & {*network.forward}
            if role != "encoder":  # It runs once, so it needs no tape.
                taped |= {network.input, network.output_gradient, *factors, *saved}
        self.ends = {"memory": LANES * (len(self.constants) // LANES + 1), "row": 0}
        self.locations: dict[Node, tuple[str, int]] = {}
        for network in networks.values():
            for node in network.input, network.output_gradient, *network.forward, *network.backward:
                base = "row" if node in taped else "memory"
                self.locations[node] = base, self._allocate(base, node.size)

    def render_program(self, latent_limit: float) -> RolloutProgram:
        functions, observation_size = [], self.networks["decoder"].output.size
        values = {
            "latent_dim": self.latent_size[0],
            "observation_dim": observation_size[0],
            "latents": self._allocate("memory", self.latent_size),
            "expected": self._allocate("memory", observation_size),
            "row_size": self.ends["row"],
        }
        values["tape"] = self.ends["memory"]
        for role, network in self.networks.items():
            values[f"{role}_input"] = self.locations[network.input][1]
            values[f"{role}_size"] = network.input.size[0]
            values[f"{role}_gradient"] = self.locations[network.output_gradient][1]
            functions += [
                self._render_pass(f"forward_{role}", network.forward, network.output, []),
                self._render_pass(
                    f"backward_{role}",
                    network.backward,
                    network.input_gradient,
                    self._list_truncated(network.input_gradient),
                ),
                self._render_accumulation(role, network.updates),
            ]
        fields = {name: self._add_entry(value) for name, value in values.items()}
        source = "\n\n".join(
            [*functions, DRIVER_TEMPLATE.format(latent_limit=latent_limit, **fields)]
        )
        table, constants = np.array(self.table), np.array(self.constants, np.float32)
        return RolloutProgram(source, table, constants, self.ends["memory"], self.ends["row"])

    def _list_truncated(self, node: Node | None) -> list[Node]:
        """Return the products that only sum to the input's gradient. Only its latent is read."""
        if not node or node.primitive not in ("vecmat", "matvec") or len(self.users[node]) > 1:
            return []
        return [node, *self._list_truncated(node.inputs[1] if node.inputs[1:] else None)]

    def _render_pass(
        self, name: str, nodes: list[Node], result: Node | None, truncated: list[Node]
    ) -> str:
        lines = []
        for size, group in groupby(nodes, lambda x: x.size if x.primitive == "pointwise" else None):
            if size is not None:
                lines += self._render_loop(size, list(group))
                continue
            for node in group:
                lines += self._render_node(
                    node, self.latent_size if node in truncated else node.size
                )
        lines += [f"return {self._get_pointer(result)}"] if result else []
        return render_function("inline", f"{name}({PARAMETERS})", lines)

    def _render_node(self, node: Node, size: Size) -> list[str]:
        result, count = self._get_pointer(node), self._get_size(size)
        if node.primitive == "parameter":
            return [f"broadcast_weights({result}, {self._get_weights(node)}, {count})"]
        x, input_count = self._get_pointer(node.inputs[0]), self._get_size(node.inputs[0].size)
        if node.primitive == "sum":
            return [f"sum_values({result}, {x}, {input_count})"]
        if node.primitive == "slice":
            x = self._get_pointer(node.inputs[0], node.attribute)
            return [f"copy_values({result}, {x}, {count})"]
        lines = [f"clear_values({result}, {count})"]
        if node.primitive == "concatenate":
            return lines + [
                f"copy_values({self._get_pointer(node, offset)}, {self._get_pointer(piece)}, "
                f"{self._get_size(piece.size)})"
                for piece, offset in zip(node.inputs, node.attribute, strict=True)
            ]
        if node.inputs[1:] and node.attribute:
            lines = [f"copy_values({result}, {self._get_pointer(node.inputs[1])}, {count})"]
        elif node.inputs[1:]:
            lines = [f"broadcast_weights({result}, {self._get_weights(node.inputs[1])}, {count})"]
        assert node.parameter
        matrix = node.parameter
        strides = (1, matrix.rows[0]) if matrix.is_transposed else (matrix.columns[0], 1)
        result_stride, input_stride = strides if node.primitive == "matvec" else strides[::-1]
        entries = map(self._add_entry, (result_stride, input_stride))
        operand = ", ".join([self._get_weights(node), *entries])
        return [*lines, f"add_product({result}, {count}, {operand}, {x}, {input_count})"]

    def _render_loop(self, size: Size, nodes: list[Node]) -> list[str]:
        """Only the nodes that are read outside the loop are stored."""
        values: dict[Node, str] = {}
        setup, lines = [f"size = {self._get_size(size)}"], []

        def declare(node: Node) -> str:
            values[node] = f"x{len(values)}"
            setup.append(f"{values[node]}_data = {self._get_pointer(node)}")
            return values[node]

        for node in nodes:
            for x in node.inputs:
                if x.primitive != "literal" and x not in values:
                    name = declare(x)
                    loaded = f"load_chunk({name}_data, i, size)"
                    lines.append(
                        f"{name} = {loaded if x.size == size else f'load_first({name}_data)'}"
                    )
            operands = [values.get(x) or render_number(x.attribute) for x in node.inputs]
            if node.inputs[0].primitive == "literal":
                operands[0] = f"(make_zeros() + {operands[0]})"
            lines.append(f"{declare(node)} = {node.attribute.format(*operands)}")
            if self.users[node] - set(nodes):
                lines.append(f"store_chunk({values[node]}_data, i, size, {values[node]})")
        return [*setup, "for i in range(0, size, CHUNK):", *indent_lines(lines)]

    def _render_accumulation(self, role: str, updates: list[Update]) -> str:
        """Add the weights' gradients, summed over the lanes and over `steps` rows of the tape."""
        lines = []
        for parameter, products, gradient in updates:
            result = (
                f"offset_pointer(gradient, {self._add_entry(self.spans[parameter.names[0]].start)})"
            )
            terms = [pair[::-1] if parameter.is_transposed else pair for pair in products]
            for term in [(gradient,)] if gradient else terms:
                offsets = [self._add_entry(self.locations[x][1]) for x in term]
                factors = ", ".join(
                    f"offset_pointer(row, {offset}), {self._get_size(x.size)}"
                    for offset, x in zip(offsets, term, strict=True)
                )
                function = "add_vector_gradient" if gradient else "add_matrix_gradient"
                lines.append(f"{function}({result}, {factors}, steps, row_size)")
        signature = f"accumulate_{role}(table, gradient, row, steps, row_size)"
        return render_function("inline", signature, lines)

    def _allocate(self, base: str, size: Size) -> int:
        offset = self.ends[base]
        self.ends[base] += LANES * (size or (1,))[0]
        return offset

    def _add_entry(self, value: int) -> str:
        """Return the expression that reads `value` from the table."""
        self.table.append(value)
        return f"load_scalar(table, {len(self.table) - 1})"

    def _get_size(self, size: Size) -> str:
        return self._add_entry((size or (1,))[0])

    def _get_pointer(self, node: Node, element: Size = (0,)) -> str:
        base, offset = self.locations[node]
        return f"offset_pointer({base}, {self._add_entry(offset + LANES * element[0])})"

    def _get_weights(self, node: Node) -> str:
        assert node.parameter
        if node.parameter.constants:
            return (
                f"offset_pointer(memory, {self._add_entry(self.constant_offsets[node.parameter])})"
            )
        return (
            f"offset_pointer(weights, {self._add_entry(self.spans[node.parameter.names[0]].start)})"
        )
