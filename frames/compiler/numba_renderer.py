"""Renders a `Step` as the source of a numba module, whose kernel is `train_frames`.

Each node has a scratch slot of its own. Adjacent pointwise nodes of one size share a loop.
"""

import itertools
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from frame_ecology.frames.compiler import layout, numba_math, numba_ops, simd
from frame_ecology.frames.compiler.ir import (
    SCALAR,
    Node,
    Parameter,
    Size,
    Statement,
    Update,
    is_fixed,
    list_dependencies,
)
from frame_ecology.frames.compiler.layout import Layout, Program
from frame_ecology.frames.compiler.simd import AVX512, CACHE_LINE_LANES, REGISTER_LANES
from frame_ecology.frames.compiler.source import (
    indent_lines,
    name_parameters,
    render_function,
    render_imports,
    render_number,
)
from frame_ecology.frames.compiler.step import Step
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.optimizers import OptimizerSettings

RUNTIME_MODULES = numba_ops, numba_math, simd, layout
MAX_TILE_WIDTH = 64 if AVX512 else 56  # Wider tiles exceed the registers.
MIN_SLOT_SIZE = 128
MAX_INLINED_NODES = 150  # Inlining the blocks of a larger step slows its compilation.
ZERO_PRESERVING_TEMPLATES = "{0} + {1}", "{0} - {1}", "{0} * {1}", "{0} * {0}", "tanh({0})"
FINITE_TEMPLATES = *ZERO_PRESERVING_TEMPLATES, "1 - {0} * {0}"
KERNEL_SIGNATURE = (
    "(i8[:, ::1], f4[:, ::1], i4[:, ::1], f4[::1], f4[:, :, ::1], f4[:, :, ::1], f4[:, ::1], "
    "b1[:, ::1], f4[:, ::1], f4[:, ::1], i8, i8, f8, b1, b1)"
)
KERNEL_TEMPLATE = '''\
def train_frames(
    jobs, observations, plan, rates, reconstructions, predictions, opinions, mapped,
    scratch, statistics, max_vector_size, action_count, gate, peek, has_norm_cap,
):
    """Train the frame of each row of `jobs` on its batch."""
    size, data = observations.shape[1], as_float_pointer(observations.ctypes.data)
    slots = as_float_pointer(np.int64(scratch[1].ctypes.data) & -64)  # aligned to a cache line
    measured_rows = -1, -1
    for job in jobs:
        row, first, start, end = job[ANSWER_ROW], job[FIRST], job[START], job[END]
        weights, table = as_float_pointer(job[ADDRESS]), as_integer_pointer(job[ADDRESS])
        rate_scale = np.int64(job[RATE_SCALE]).view(np.float64)
        for slot in range(SLOT_COUNT):
            for i in range(0, max_vector_size, CACHE_LINE_LANES):
                store(slots, slot * SLOT_SIZE + i, zeros(CACHE_LINE_LANES))
        if HAS_WINDOWS and (start, end) != measured_rows:  # The frames of a run share these.
            measured_rows = start, end
            for t in range(start, end):
                previous = offset_pointer(data, max(t - 1, first) * size)
                result = as_float_pointer(statistics[t].ctypes.data)
                compute_statistics(result, previous, offset_pointer(data, t * size), size)
        window_start = window_end = start  # The windows hold the products with these rows.
        for t in range(start, end):
            action, output_index = plan[t, 0], plan[t, 1]
            if has_norm_cap and action < 0:
                window_start = window_end = t
                cap_norms(weights, table, action_count)
            if OPTIMIZER.moment_count and (t - first) % FLUSH_INTERVAL == 0:
                flush_moments(weights, table, SIZE_COUNT, TABLE_WIDTH, action_count)
            context = Context(
                weights,
                table,
                offset_pointer(table, max(action, 0) * TABLE_WIDTH),
                slots,
                np.intp(SLOT_SIZE),
                offset_pointer(data, max(t - 1, first) * size),
                offset_pointer(data, t * size),
                offset_pointer(data, (t + 1) * size),
                as_float_pointer(statistics[t].ctypes.data),
                t - first,
                job[NOISE_KEY],
                np.float32(rates[t] * rate_scale),
            )
            latent, reconstruction = reconstruct(context, t < window_end)
            if t >= window_end:
                window_end = t + 2
            answer = row * opinions.shape[1] + output_index
            if output_index >= 0:
                result = as_float_pointer(reconstructions.ctypes.data)
                copy_vector(result, answer * size, reconstruction, size)
            is_mapped = compute_relative_error(reconstruction, context.current, size) < gate
            mapped[row, t - first] = is_mapped
            for is_trained in False, True:  # With `peek`, the prediction follows the training.
                if is_trained == peek and output_index >= 0 and action >= 0:
                    predicted_latent, prediction = predict(context, window_start < t)
                    result = as_float_pointer(predictions.ctypes.data)
                    copy_vector(result, answer * size, prediction, size)
                    error = compute_relative_error(predicted_latent, latent, job[LATENT_DIM])
                    opinions[row, output_index] = error
                if not is_trained and is_mapped and context.rate > 0:
{stages}
'''


class WindowedLayer(NamedTuple):
    """A layer that reads only observations. Its products with three in a row are cached."""

    bias: Parameter
    first_slot: int


def render_program(graph: OpGraph, step: Step, optimizer: OptimizerSettings) -> Program:
    frame_layout = Layout(graph, step, optimizer.moment_count, _get_tile_width)
    return Program(frame_layout, _Renderer(step, frame_layout).render_module(optimizer))


def _get_slot_size(frame_layout: Layout) -> int:
    """A constant slot size saves address arithmetic, and a coarse one lets frames share a kernel.

    The extra cache line leaves room for unaligned copies, and avoids cache set conflicts.
    """
    power_of_two = 1 << (frame_layout.max_vector_size - 1).bit_length()
    return max(MIN_SLOT_SIZE, power_of_two) + CACHE_LINE_LANES


def _get_tile_width(parameter: Parameter) -> int:
    """A tile costs about as much as one more register of padding. A vector must cover any tile."""
    if not is_fixed(parameter.columns):
        return CACHE_LINE_LANES
    widths, length = range(MAX_TILE_WIDTH, 0, -REGISTER_LANES), parameter.columns[0]
    return min(widths, key=lambda width: math.ceil(length / width) * (width + REGISTER_LANES))


class _Renderer:
    def __init__(self, step: Step, frame_layout: Layout) -> None:
        self.step, self.layout = step, frame_layout
        self.parameter_names = name_parameters(frame_layout.storages)
        # Vectors that multiply a matrix's columns are padded to its tiles, and others to 4.
        self.column_sizes = {p.columns: p for p in frame_layout.storages if p.rows}
        nodes = [node for node in step.nodes if node.primitive not in ("literal", "parameter")]
        self.slots = {node: slot for slot, node in enumerate(nodes, start=1)}
        self.users: dict[Node, set[Statement | None]] = defaultdict(set)
        for statement in step.statements:
            for node in statement.inputs:
                self.users[node].add(statement)
        for node in step.outputs:
            self.users[node].add(None)
        self.windows: dict[Parameter, WindowedLayer] = {}
        for matrix, bias in self._find_windowed_layers().items():
            self.windows[matrix] = WindowedLayer(bias, 1 + len(self.slots) + 3 * len(self.windows))
        encoder_nodes = list_dependencies([step.latent]) if self.windows else []
        self.encoder_parameters = {node.parameter for node in encoder_nodes}
        self.definitions: dict[str, str] = {}  # the local names that the current function needs

    def render_module(self, optimizer: OptimizerSettings) -> str:
        step, calls = self.step, []
        functions = [
            self._render_block("reconstruct", step.reconstruct, step.outputs[:2]),
            self._render_block("predict", step.predict, step.outputs[2:]),
        ]
        for index, stage in enumerate(step.stages):
            functions.append(self._render_block(f"train_stage_{index}", stage.statements, ()))
            lines = [f"train_stage_{index}(context, {'True' if index else 'window_start < t'})"]
            lines += [] if index else ["window_start, window_end = t - 1, t + 2"]
            calls += ["if action >= 0:", *indent_lines(lines)] if stage.needs_previous else lines
        constants = (
            f"OPTIMIZER = Optimizer{tuple(optimizer)}\n"
            f"HAS_WINDOWS = {bool(self.windows)}\n"
            f"SIZE_COUNT = {len(self.layout.sizes)}\n"
            f"TABLE_WIDTH = {self.layout.table_width}\n"
            f"SLOT_SIZE = {_get_slot_size(self.layout)}\n"
            f"SLOT_COUNT = {1 + len(self.slots) + 3 * len(self.windows)}\n"
        )
        kernel = KERNEL_TEMPLATE.format(stages=textwrap.indent("\n".join(calls), " " * 20))
        body = "\n\n".join([constants, *functions, self._render_norm_cap(), kernel])
        return f"import numpy as np\n\n{render_imports(body, *RUNTIME_MODULES)}\n{body}"

    def _find_windowed_layers(self) -> dict[Parameter, Parameter]:
        """Return each such matrix with its bias. Only the current observation may train them."""
        step, layers = self.step, {}
        for node in step.reconstruct:
            if node.primitive != "vecmat" or node.inputs[:-1] != (step.observation,):
                continue
            matrix, bias = node.parameter, node.inputs[1].parameter
            if not matrix or not bias or matrix.depends_on_action or bias.depends_on_action:
                continue
            uses = [x for x in step.statements if x.parameter in (matrix, bias)]
            updates = [x for x in uses if isinstance(x, Update)]
            gradient = next((x.gradient for x in updates if x.gradient), None)
            expected = [((step.observation, gradient),), ()]
            if (
                [update.products for update in updates] == expected
                and all(update in step.stages[0].statements for update in updates)
                and all(_is_input_layer(x, bias) for x in uses if isinstance(x, Node))
            ):
                layers[matrix] = bias
        return layers

    def _render_block(
        self, name: str, statements: Sequence[Statement], outputs: Sequence[Node]
    ) -> str:
        """`is_cached` tells whether the windows hold the observation that the block reads first."""
        self.definitions, lines = {}, []
        statements = sorted(statements, key=self._is_window_update)  # Other reads come first.
        fused = {
            update: node
            for node, update in itertools.pairwise(statements)
            if isinstance(node, Node) and isinstance(update, Update) and _can_fuse(node, update)
        }
        for size, group in itertools.groupby(statements, _get_pointwise_size):
            if size is not None:
                lines += self._render_loop(size, [x for x in group if isinstance(x, Node)])
                continue
            for statement in group:
                if isinstance(statement, Update):
                    lines += self._render_update(statement, fused.get(statement))
                elif statement not in fused.values():
                    lines += self._render_node(statement, name)
        if outputs:
            lines.append(f"return {', '.join(map(self._get_pointer, outputs))}")
        setup = [f"{local} = {value}" for local, value in self.definitions.items()]
        observation_size = self.step.observation.size
        if name == "reconstruct" and observation_size in self.column_sizes:  # Pad it to a tile.
            size_text = f"load_invariant(table, {self.layout.sizes.index(observation_size)})"
            setup += [
                f"copy_vector(get_slot(context, {slot}), 0, context.{node.attribute}, {size_text})"
                for node, slot in self.slots.items()
                if node.primitive == "input"
            ]
        header = (
            "weights, table, action_table = context.weights, context.table, context.action_table"
        )
        decorator = "inline" if len(self.slots) <= MAX_INLINED_NODES else "outline"
        return render_function(decorator, f"{name}(context, is_cached)", [header, *setup, *lines])

    def _render_norm_cap(self) -> str:
        self.definitions = {}
        matrices = [parameter for parameter in self.layout.storages if parameter.rows]
        shared, by_action = (
            [f"cap_norm({self._open_matrix(x)})" for x in matrices if x.depends_on_action == flag]
            for flag in (False, True)
        )
        by_action.insert(0, "action_table = offset_pointer(table, action * TABLE_WIDTH)")
        lines = [f"{local} = {value}" for local, value in self.definitions.items()]
        lines += [*shared, "for action in range(action_count):", *indent_lines(by_action)]
        return render_function("inline", "cap_norms(weights, table, action_count)", lines)

    def _render_node(self, node: Node, block: str) -> list[str]:
        result, inputs = self._get_pointer(node), list(map(self._get_pointer, node.inputs))
        match node.primitive:
            case "vecmat" | "matvec":
                return self._render_product(node, block)
            case "sum":
                size = node.inputs[0].size
                zero = f"zeros({self._get_loop_width(size)})"
                return [f"sum_vector({result}, {inputs[0]}, {self._get_size(size)}, {zero})"]
            case "slice":
                offset, size_name = self._get_size(node.attribute), self._get_size(node.size)
                return [f"slice_vector({result}, {inputs[0]}, {offset}, {size_name})"]
            case "concatenate":
                offsets = map(self._get_size, node.attribute)
                sizes = [self._get_size(piece.size) for piece in node.inputs]
                pieces = zip(offsets, inputs, sizes, strict=True)
                return [f"copy_vector({result}, {', '.join(piece)})" for piece in pieces]
        draw_index = f"np.intp({node.attribute})"
        return [f"draw_uniform({result}, context, {draw_index}, {self._get_size(node.size)})"]

    def _render_product(self, node: Node, block: str) -> list[str]:
        assert node.parameter
        result, x, matrix = (
            self._get_pointer(node),
            self._get_pointer(node.inputs[0]),
            self._get_matrix(node.parameter),
        )
        bias = self._get_bias(node)
        if node.primitive == "matvec":
            reverse = "True" if node.attribute else "False"
            if not node.attribute and node.parameter in self.encoder_parameters:
                reverse = "is_cached" if block == "predict" else "True"
            return [f"multiply_matrix_vector({result}, {matrix}, {x}, {bias}, bool({reverse}))"]
        call = f"multiply_vector_matrix({result}, {x}, {matrix}, {bias})"
        if node.parameter not in self.windows:
            return [call]
        if block == "reconstruct":
            call = f"fill_window({self._get_window(node.parameter)}, context, {matrix}, {bias})"
        is_filled = node.inputs[0] is self.step.observation and block != "reconstruct"
        return [] if is_filled else ["if not is_cached:", f"    {call}"]

    def _render_update(self, update: Update, fused_node: Node | None) -> list[str]:
        parameter, state = update.parameter, self._begin_update(update.parameter)
        if update.gradient:
            if self._is_window_update(update):
                return []
            size, gradient = parameter.columns, self._get_pointer(update.gradient)
            arguments = f"{self._get_size(size)}, zeros({self._get_loop_width(size)}), {state}"
            return [f"update_vector({self._get_vector(parameter)}, {gradient}, {arguments})"]
        matrix = self._get_matrix(parameter)
        if parameter in self.windows:
            bias = self.windows[parameter].bias
            gradient = self._get_pointer(update.products[0].column_factors)
            window = self._get_window(parameter)
            arguments = f"{window}, context, {matrix}, {self._get_vector(bias)}, {gradient}"
            return [
                f"state, bias_state = {state}, {self._begin_update(bias)}",
                f"update_window({arguments}, state, bias_state, is_cached)",
            ]
        source = fused_node and fused_node.inputs[0]
        products = sorted(update.products, key=lambda product: product.row_factors is not source)
        pairs = " ".join(f"({', '.join(map(self._get_pointer, pair))})," for pair in products)
        if fused_node:
            result, addend = self._get_pointer(fused_node), self._get_bias(fused_node)
            return [f"multiply_and_update({result}, {addend}, {matrix}, ({pairs}), {state})"]
        return [f"update_matrix({matrix}, ({pairs}), {state})"]

    def _render_loop(self, size: Size, nodes: list[Node]) -> list[str]:
        """Only the nodes that are read outside the loop are stored."""
        width, index = self._get_loop_width(size), "i" if size else "0"
        values: dict[Node, str] = {}
        lines = []
        for node in nodes:
            for x in node.inputs:
                if x.primitive != "literal" and x not in values:
                    values[x], pointer = f"x{x.index}", self._get_pointer(x)
                    loaded = f"load({pointer}, {index}, zeros({width}))"
                    broadcast = f"broadcast({pointer}[0], zeros({width}))"
                    lines.append(f"{values[x]} = {loaded if x.size == size else broadcast}")
            operands = [values.get(x) or render_number(x.attribute) for x in node.inputs]
            if node.inputs[0].primitive == "literal":
                operands[0] = f"broadcast({operands[0]}, zeros({width}))"
            stored = values[node] = f"x{node.index}"
            lines.append(f"{stored} = {node.attribute.format(*operands)}")
            if self.users[node] - set(nodes):
                if size and not _preserves_zero_padding(node, nodes):
                    stored = f"mask_lanes({stored}, {self._get_size(size)} - i)"
                lines.append(f"store({self._get_pointer(node)}, {index}, {stored})")
        names = {f"x{x.index}": f"x{number}" for number, x in enumerate(values)}
        lines = [re.sub(r"\bx\d+\b", lambda name: names[name[0]], line) for line in lines]
        if not size:
            return lines
        if size in self.column_sizes and self._is_single_tile(self.column_sizes[size]):
            tile_width = self.layout.storages[self.column_sizes[size]].tile_width
            return [f"for i in range(0, {tile_width}, {width}):", *indent_lines(lines)]
        loop = f"for i in range(0, {self._get_size(size)}, {width}):"
        return [loop, *indent_lines([*lines, "barrier()"])]

    def _is_single_tile(self, matrix: Parameter) -> bool:
        """If so, loops over its columns have constant bounds, and LLVM unrolls them."""
        return is_fixed(matrix.columns) and self.layout.storages[matrix].tile_count == 1

    def _is_window_update(self, statement: Statement) -> bool:
        return isinstance(statement, Update) and any(
            statement.parameter in (matrix, layer.bias) for matrix, layer in self.windows.items()
        )

    def _get_loop_width(self, size: Size) -> int:
        return REGISTER_LANES if size in self.column_sizes else 4

    def _define(self, name: str, expression: str) -> str:
        self.definitions.setdefault(name, expression)
        return name

    def _get_size(self, size: Size) -> str:
        column = self.layout.sizes.index(size)
        return self._define(f"size_{column}", f"load_invariant(table, {column})")

    def _get_pointer(self, node: Node) -> str:
        if node.primitive == "parameter" and node.parameter:
            return self._get_vector(node.parameter)
        if node.primitive == "input" and node.size not in self.column_sizes:
            return f"context.{node.attribute}"
        if node.parameter in self.windows:
            return f"{self._get_window(node.parameter)}.{node.inputs[0].attribute}"
        return self._define(
            f"v{self.slots[node]}", f"get_slot(context, np.intp({self.slots[node]}))"
        )

    def _get_bias(self, node: Node) -> str:
        return self._get_pointer(node.inputs[1]) if node.inputs[1:] else "context.scratch"

    def _get_window(self, matrix: Parameter) -> str:
        slot = self.windows[matrix].first_slot
        return self._define(f"window_{slot}", f"get_window(context, np.intp({slot}))")

    def _render_location(self, parameter: Parameter) -> str:
        table = "action_table" if parameter.depends_on_action else "table"
        return f"weights, {table}, np.intp({self.layout.storages[parameter].table_column})"

    def _get_vector(self, parameter: Parameter) -> str:
        return self._define(
            self.parameter_names[parameter],
            f"get_vector({self._render_location(parameter)})",
        )

    def _get_matrix(self, matrix: Parameter) -> str:
        return self._define(self.parameter_names[matrix], self._open_matrix(matrix))

    def _open_matrix(self, matrix: Parameter) -> str:
        width, count = self.layout.storages[matrix].tile_width, "np.intp(1)"
        if not self._is_single_tile(matrix):
            count = f"({self._get_size(matrix.columns)} + {width - 1}) // {width}"
        rows = self._get_size(matrix.rows)
        return f"get_matrix({self._render_location(matrix)}, {rows}, {count}, zeros({width}))"

    def _begin_update(self, parameter: Parameter) -> str:
        return f"begin_update({self._render_location(parameter)}, OPTIMIZER, context.rate)"


def _is_input_layer(node: Node, bias: Parameter) -> bool:
    operands = [x.primitive if x.primitive == "input" else x.parameter for x in node.inputs]
    return node.primitive == "vecmat" and operands == ["input", bias]


def _get_pointwise_size(statement: Statement) -> Size | None:
    is_pointwise = isinstance(statement, Node) and statement.primitive == "pointwise"
    return statement.size if isinstance(statement, Node) and is_pointwise else None


def _can_fuse(node: Node, update: Update) -> bool:
    """Whether `node` is a gradient that `multiply_and_update` can compute during `update`."""
    is_gradient = node.primitive == "vecmat" and node.attribute and node not in update.inputs
    row_factors = [product.row_factors for product in update.products]
    return is_gradient and node.parameter == update.parameter and node.inputs[0] in row_factors


def _preserves_zero_padding(node: Node, loop: list[Node]) -> bool:
    """Whether the unmasked value of `node` in `loop` is certain to be zero past its size."""
    if node not in loop:
        return node.size != SCALAR
    is_zero = [_preserves_zero_padding(x, loop) for x in node.inputs]
    if node.attribute == "{0} * {1}" and all(_is_finite_at_zero(x, loop) for x in node.inputs):
        return any(is_zero)
    return node.attribute in ZERO_PRESERVING_TEMPLATES and all(is_zero)


def _is_finite_at_zero(node: Node, loop: list[Node]) -> bool:
    return node not in loop or (
        node.attribute in FINITE_TEMPLATES and all(x not in loop for x in node.inputs)
    )
