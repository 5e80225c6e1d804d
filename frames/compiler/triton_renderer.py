"""Renders a `Step` as the source of a Triton module, whose kernel is `train_frames`.

One program trains one frame, and each node is a variable. If the frame is small enough, the
parameters that all actions share stay in registers. The others are read from memory at each use.
"""

import textwrap
from collections.abc import Callable, Sequence

import triton

from frame_ecology.frames.compiler import triton_ops
from frame_ecology.frames.compiler.ir import Node, Parameter, Size, Statement, Update
from frame_ecology.frames.compiler.layout import Layout, Program
from frame_ecology.frames.compiler.source import (
    indent_lines,
    name_parameters,
    render_imports,
    render_number,
)
from frame_ecology.frames.compiler.step import Step
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.optimizers import OptimizerSettings

MAX_TILE_SIZE = 8192  # the most weights of one matrix to have in registers
MAX_RESIDENT_SIZE = 4 * MAX_TILE_SIZE  # and of a whole frame
WEIGHTS_PER_WARP = 3072
KERNEL_TEMPLATE = """\
@triton.jit(do_not_specialize=["output_count", "step_count"])
def train_frames(
    jobs, observations, plan, rates, reconstructions, predictions, opinions, mapped,
    output_count, step_count, gate,
    ROW_SIZE: tl.constexpr, ACTION_COUNT: tl.constexpr,
    PEEK: tl.constexpr, HAS_NORM_CAP: tl.constexpr,
):
    job = jobs + tl.program_id(0) * JOB_COLUMN_COUNT
    row, address = tl.load(job + ANSWER_ROW), tl.load(job + ADDRESS)
    first, start, end = tl.load(job + FIRST), tl.load(job + START), tl.load(job + END)
    noise_key = tl.load(job + NOISE_KEY)
    rate_scale = tl.load(job + RATE_SCALE).to(tl.float64, bitcast=True)
    weights = tl.multiple_of(address.to(tl.pointer_type(tl.float32)), 16)
    table = address.to(tl.pointer_type(tl.int64))
{setup}
    in_row = {columns} < ROW_SIZE
    previous_row = tl.maximum(start - 1, first)
    previous = tl.load(observations + previous_row * ROW_SIZE + {columns}, in_row, 0.0)
    for t in range(start, end):
        action, output_index = tl.load(plan + 2 * t), tl.load(plan + 2 * t + 1)
        rate = (tl.load(rates + t) * rate_scale).to(tl.float32)
        if HAS_NORM_CAP:
            if action < 0:
{norm_cap}
        action_table = table + tl.maximum(action, 0) * TABLE_WIDTH
        current = tl.load(observations + t * ROW_SIZE + {columns}, in_row, 0.0)
        answer = row * output_count + output_index
{reconstruct}
        if output_index >= 0:
            tl.store(reconstructions + answer * ROW_SIZE + {columns}, {reconstruction}, in_row)
        is_mapped = compute_relative_error({reconstruction}, current) < gate
        tl.store(mapped + row * step_count + t - first, is_mapped)
        if not PEEK:
            if (output_index >= 0) & (action >= 0):
{predict}
        if is_mapped & (rate > 0):
{stages}
        if PEEK:
            if (output_index >= 0) & (action >= 0):
{predict}
        previous = current
{write_back}
"""


def render_program(graph: OpGraph, step: Step, optimizer: OptimizerSettings) -> Program:
    layout = Layout(graph, step, optimizer.moment_count, _get_tile_width)
    return Program(layout, _Renderer(step, layout).render_module(optimizer))


def count_warps(layout: Layout) -> int:
    tile_sizes = _list_tile_sizes(layout)
    in_registers = sum(tile_sizes) if _fits_in_registers(layout) else 2 * max(tile_sizes)
    return min(16, triton.next_power_of_2(triton.cdiv(in_registers, WEIGHTS_PER_WARP)))


def _pad_size(size: Size) -> int:
    return max(16, triton.next_power_of_2(size[0]))


def _get_tile_width(parameter: Parameter) -> int:
    width = _pad_size(parameter.columns)
    return (
        min(width, max(4, MAX_TILE_SIZE // _pad_size(parameter.rows))) if parameter.rows else width
    )


def _list_tile_sizes(layout: Layout) -> list[int]:
    return [_pad_size(p.rows) * _get_tile_width(p) for p in layout.storages if p.rows] or [1]


def _fits_in_registers(layout: Layout) -> bool:
    """An optimizer's moments would not fit beside the weights."""
    is_untiled = all(_get_tile_width(p) == _pad_size(p.columns) for p in layout.storages)
    is_small = sum(_list_tile_sizes(layout)) <= MAX_RESIDENT_SIZE
    return is_untiled and is_small and not layout.moment_count


class _Renderer:
    def __init__(self, step: Step, layout: Layout) -> None:
        self.step, self.layout = step, layout
        self.parameter_names = name_parameters(layout.storages)
        self.node_names = {node: f"v{number}" for number, node in enumerate(step.nodes)}
        shared = [parameter for parameter in layout.storages if not parameter.depends_on_action]
        self.resident = shared if _fits_in_registers(layout) else []
        self.temporary_count = 0

    def render_module(self, optimizer: OptimizerSettings) -> str:
        step, setup, write_back = self.step, [], []
        for column, size in enumerate(self.layout.sizes):
            setup.append(f"size_{column} = tl.load(table + {column}).to(tl.int32)")
            if any(node.size == size for node in step.nodes):
                setup.append(f"index_{column} = tl.arange(0, {_pad_size(size)})")
        for parameter in self.resident:
            pointers, mask = self._locate_tile(parameter, "0")
            setup.append(f"{self.parameter_names[parameter]} = tl.load({pointers}, {mask}, 0.0)")
            write_back.append(f"tl.store({pointers}, {self.parameter_names[parameter]}, {mask})")
        stages = []
        for stage in step.stages:
            lines = self._render_block(stage.statements) or ["pass"]
            stages += ["if action >= 0:", *indent_lines(lines)] if stage.needs_previous else lines
        columns = self._get_indices(step.observation.size)
        latent, reconstruction, predicted_latent, prediction = map(self._get_value, step.outputs)
        predict = [
            *self._render_block(step.predict),
            f"tl.store(predictions + answer * ROW_SIZE + {columns}, {prediction}, in_row)",
            f"tl.store(opinions + answer, compute_relative_error({predicted_latent}, {latent}))",
        ]
        blocks = {
            "setup": (setup, 1),
            "norm_cap": (self._render_norm_cap(), 4),
            "reconstruct": (self._render_block(step.reconstruct), 2),
            "predict": (predict, 4),
            "stages": (stages, 3),
            "write_back": (["tl.debug_barrier()", *write_back], 1),
        }
        texts = {
            name: textwrap.indent("\n".join(lines), "    " * depth)
            for name, (lines, depth) in blocks.items()
        }
        constants = optimizer._asdict() | {"table_width": self.layout.table_width}
        body = "".join(f"{key.upper()} = tl.constexpr({x})\n" for key, x in constants.items())
        body += "\n\n" + KERNEL_TEMPLATE.format(
            columns=columns, reconstruction=reconstruction, **texts
        )
        imports = render_imports(body.replace("triton", "").replace("tl.", "."), triton_ops)
        return f"import triton\nimport triton.language as tl\n\n{imports}\n{body}"

    def _render_block(self, statements: Sequence[Statement]) -> list[str]:
        return [
            line
            for x in statements
            for line in (self._render_update(x) if isinstance(x, Update) else self._render_node(x))
        ]

    def _render_node(self, node: Node) -> list[str]:
        name, inputs = self.node_names[node], list(map(self._get_value, node.inputs))
        indices = self._get_indices(node.size) if node.size else ""
        match node.primitive:
            case "vecmat" | "matvec":
                return self._render_product(node)
            case "sum":
                value = f"tl.sum({inputs[0]}, 0)"
            case "slice":
                value = (
                    f"gather_elements({inputs[0]}, {indices} + {self._get_size(node.attribute)})"
                )
            case "concatenate":
                value = " + ".join(
                    f"gather_elements({x}, {indices} - {self._get_size(offset)})"
                    for x, offset in zip(inputs, node.attribute, strict=True)
                )
            case "uniform":
                value = f"draw_uniform(noise_key, t - first, {node.attribute}, {indices})"
            case _:
                if node.inputs[0].primitive == "literal":
                    inputs[0] = f"tl.full([], {inputs[0]}, tl.float32)"
                value = node.attribute.format(*inputs)
        if node.size:
            value = f"tl.where({indices} < {self._get_size(node.size)}, {value}, 0.0)"
        return [f"{name} = {value}"]

    def _render_product(self, node: Node) -> list[str]:
        assert node.parameter
        name, (x, *bias) = self.node_names[node], map(self._get_value, node.inputs)
        width = _get_tile_width(node.parameter)

        def render_tile(tile: str, index: str) -> list[str]:
            if node.primitive == "vecmat":
                return [
                    f"{name} = set_columns({name}, {index}, sum_products({tile}, {x}[:, None], 0))"
                ]
            return [
                f"{name} += sum_products({tile}, get_columns({x}, {index}, {width})[None, :], 1)"
            ]

        lines = [f"{name} = tl.zeros([{_pad_size(node.size)}], tl.float32)"]
        return [*lines, *self._loop_over_tiles(node.parameter, render_tile)] + [
            f"{name} += {value}" for value in bias
        ]

    def _render_update(self, update: Update) -> list[str]:
        parameter, corrections = update.parameter, self._create_name("corrections")
        width, column = _get_tile_width(parameter), self.layout.storages[parameter].table_column
        stride = f"load_offset(table, {column + 1})"

        def render_tile(tile: str, index: str) -> list[str]:
            terms = [self._get_value(update.gradient)] if update.gradient else []
            for rows, columns in (map(self._get_value, product) for product in update.products):
                terms.append(f"{rows}[:, None] * get_columns({columns}, {index}, {width})[None, :]")
            arguments = tile, " + ".join(terms), *self._locate_tile(parameter, index), stride
            settings = f"rate, {corrections}, MOMENT_COUNT, L2_DECAY, DECOUPLED_DECAY"
            value = f"update_weights({', '.join(arguments)}, {settings})"
            return [self._assign_tile(parameter, index, value)]

        data = self._get_data(parameter)
        begin = f"{corrections} = advance_corrections({data}, {stride}, MOMENT_COUNT)"
        return [begin, *self._loop_over_tiles(parameter, render_tile)]

    def _render_norm_cap(self) -> list[str]:
        lines: dict[bool, list[str]] = {False: [], True: []}
        for matrix in (parameter for parameter in self.layout.storages if parameter.rows):
            lines[matrix.depends_on_action] += self._render_matrix_cap(matrix)
        by_action = ["action_table = table + capped_action * TABLE_WIDTH", *lines[True]]
        loop = ["for capped_action in range(ACTION_COUNT):", *indent_lines(by_action)]
        return [line.replace("action_table", "capped_table") for line in lines[False] + loop]

    def _render_matrix_cap(self, matrix: Parameter) -> list[str]:
        total, scale = self._create_name("squared_norm"), self._create_name("scale")
        return [
            f"{total} = tl.full([], 0.0, tl.float32)",
            *self._loop_over_tiles(
                matrix, lambda tile, _: [f"{total} += sum_products({tile}, {tile}, None)"]
            ),
            f"{scale} = compute_norm_scale({self._get_data(matrix)}, {total})",
            *self._loop_over_tiles(
                matrix, lambda tile, index: [self._assign_tile(matrix, index, f"{tile} * {scale}")]
            ),
        ]

    def _loop_over_tiles(
        self, parameter: Parameter, render_tile: Callable[[str, str], list[str]]
    ) -> list[str]:
        """`render_tile` receives the expressions of a tile's values and of its index."""
        if parameter in self.resident:
            return render_tile(self.parameter_names[parameter], "0")
        width, tile = _get_tile_width(parameter), self._create_name("tile")
        index = "0" if width == _pad_size(parameter.columns) else f"{tile}_index"
        pointers, mask = self._locate_tile(parameter, index)
        lines = [f"{tile} = tl.load({pointers}, {mask}, 0.0)", *render_tile(tile, index)]
        if index == "0":
            return lines
        count = f"tl.cdiv({self._get_size(parameter.columns)}, {width})"
        return [f"for {index} in range({count}):", *indent_lines(lines)]

    def _assign_tile(self, parameter: Parameter, index: str, value: str) -> str:
        if parameter in self.resident:
            return f"{self.parameter_names[parameter]} = {value}"
        pointers, mask = self._locate_tile(parameter, index)
        return f"store_shared({pointers}, {value}, {mask})"

    def _locate_tile(self, parameter: Parameter, index: str) -> tuple[str, str]:
        """Return the expressions of a tile's pointers and of its mask."""
        size, data = parameter.rows or parameter.columns, self._get_data(parameter)
        indices, count = self._get_indices(size), self._get_size(size)
        if not parameter.rows:
            return f"{data} + {indices}", f"{indices} < {count}"
        pointers = f"locate_tile({data}, {index}, {count}, {indices}, {_get_tile_width(parameter)})"
        return pointers, f"{indices}[:, None] < {count}"

    def _get_data(self, parameter: Parameter) -> str:
        table = "action_table" if parameter.depends_on_action else "table"
        return f"weights + load_offset({table}, {self.layout.storages[parameter].table_column})"

    def _get_value(self, node: Node) -> str:
        if node.primitive == "literal":
            return render_number(node.attribute)
        if node.primitive == "parameter" and node.parameter:
            if node.parameter in self.resident:
                return self.parameter_names[node.parameter]
            return "tl.load({}, {}, 0.0)".format(*self._locate_tile(node.parameter, "0"))
        return node.attribute if node.primitive == "input" else self.node_names[node]

    def _get_size(self, size: Size) -> str:
        return f"size_{self.layout.sizes.index(size)}"

    def _get_indices(self, size: Size) -> str:
        return f"index_{self.layout.sizes.index(size)}"

    def _create_name(self, prefix: str) -> str:
        """Triton requires a variable to keep its type, so temporaries are never reused."""
        self.temporary_count += 1
        return f"{prefix}_{self.temporary_count}"
