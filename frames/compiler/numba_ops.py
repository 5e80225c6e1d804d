"""The routines that a rendered CPU kernel calls, on the memory that `layout` defines.

A vector is a pointer to floats that are zero past its size. Every routine is inlined, so LLVM
drops the branches on constant fields, such as `Optimizer.moment_count`.
"""

from typing import Any, NamedTuple

import numpy as np

from frame_ecology.frames import noise
from frame_ecology.frames.compiler.layout import CORRECTION, HEADER_SIZE, NORM_LIMIT
from frame_ecology.frames.compiler.simd import (
    CACHE_LINE_LANES,
    REGISTER_LANES,
    absolute,
    add_registers,
    barrier,
    clip_magnitude,
    copy_to_stack,
    count_lanes,
    estimate_rsqrt,
    inline,
    load,
    load_invariant,
    make_chunk,
    mask_lanes,
    maximum,
    offset_pointer,
    reduce_add,
    reduce_add_four,
    reduce_max,
    store,
    subtract_product,
    zeros,
)
from frame_ecology.frames.optimizers import BETA1, BETA2, EPSILON, MOMENT_FLOOR, SQUARE_FLOOR

Pointer = Any
Vector = Any
Products = tuple[tuple[Pointer, Pointer], ...]  # like `ir.OuterProduct`

# The statistics of an observation: its largest magnitude, and two dot products.
MAX_MAGNITUDE, DOT_PREVIOUS, DOT_SELF = range(3)
STATISTIC_COUNT = 3
FLUSH_INTERVAL = 64  # steps between calls of `flush_moments`

hash_integer = inline(noise.hash_integer)


class Context(NamedTuple):
    """The arguments of one step of one frame."""

    weights: Pointer
    table: Pointer  # its first row
    action_table: Pointer  # the row of this step's action
    scratch: Pointer  # a slot for each node; slot 0 stays zero
    slot_size: int
    previous: Pointer
    current: Pointer
    following: Pointer  # the next observation
    statistics: Pointer  # of `current`
    step_index: int  # in the frame's batch
    noise_key: int
    rate: float


class Matrix(NamedTuple):
    data: Pointer
    row_count: int
    padded_row_count: int
    tile_count: int
    zero_row: Vector  # Its type gives the tile width.


class Optimizer(NamedTuple):
    """The fields of `optimizers.OptimizerSettings`."""

    moment_count: int
    l2_decay: float
    decoupled_decay: float


class StepState(NamedTuple):
    """The coefficients of one optimizer step on one parameter."""

    optimizer: Optimizer
    moment_stride: int
    rate: float
    scale: float  # It multiplies one factor of a gradient, which saves a product for each weight.
    step_size: float  # the rate with Adam's bias corrections
    epsilon: np.float32


class Window(NamedTuple):
    """A matrix's products with three consecutive observations."""

    previous: Pointer
    current: Pointer
    following: Pointer


@inline
def get_slot(context: Context, index: int) -> Pointer:
    return offset_pointer(context.scratch, index * context.slot_size)


@inline
def get_window(context: Context, first_slot: int) -> Window:
    """Three slots are a ring buffer, so that one step's `following` is the next one's `current`."""
    phase = np.intp(np.uint32(context.step_index) % np.uint32(3))
    return Window(
        get_slot(context, first_slot + (phase - 1 if phase else 2)),
        get_slot(context, first_slot + phase),
        get_slot(context, first_slot + (phase + 1 if phase < 2 else 0)),
    )


@inline
def get_vector(weights: Pointer, table: Pointer, column: int) -> Pointer:
    return offset_pointer(weights, load_invariant(table, column))


@inline
def get_matrix(
    weights: Pointer, table: Pointer, column: int, row_count: int, tile_count: int, zero_row: Vector
) -> Matrix:
    data = get_vector(weights, table, column)
    return Matrix(data, row_count, (row_count + 3) & -4, tile_count, zero_row)


@inline
def get_tile(matrix: Matrix, index: int) -> Pointer:
    tile_size = matrix.padded_row_count * count_lanes(matrix.zero_row)
    return offset_pointer(matrix.data, index * tile_size)


@inline
def load_four_rows(tile: Pointer, first_row: int, like: Vector) -> Any:
    width = count_lanes(like)
    rows = offset_pointer(tile, first_row * width)
    return (
        load(rows, 0, like),
        load(rows, width, like),
        load(rows, 2 * width, like),
        load(rows, 3 * width, like),
    )


@inline
def multiply_four_rows(tile: Pointer, first_row: int, x: Vector) -> Any:
    a, b, c, d = load_four_rows(tile, first_row, x)
    return add_registers(a * x), add_registers(b * x), add_registers(c * x), add_registers(d * x)


@inline
def multiply_vector_matrix(result: Pointer, x: Pointer, matrix: Matrix, bias: Pointer) -> None:
    width = count_lanes(matrix.zero_row)
    for index in range(matrix.tile_count):
        total = load(bias, index * width, matrix.zero_row)
        for i in range(0, matrix.padded_row_count, 4):
            a, b, c, d = load_four_rows(get_tile(matrix, index), i, total)
            total = total + (x[i] * a + x[i + 1] * b + x[i + 2] * c + x[i + 3] * d)
        store(result, index * width, total)


@inline
def multiply_matrix_vector(
    result: Pointer, matrix: Matrix, x: Pointer, bias: Pointer, reverse: bool
) -> None:
    """`reverse` starts at the last tile, which is the likeliest to be in cache after an update."""
    last_row = matrix.padded_row_count - 4
    for turn in range(matrix.tile_count):
        index = matrix.tile_count - 1 - turn if reverse else turn
        tile = get_tile(matrix, index)
        factors = load(x, index * count_lanes(matrix.zero_row), matrix.zero_row)
        a, b, c, d = multiply_four_rows(tile, 0, factors)
        for i in range(0, last_row, 4):  # Reductions are slow, so they lag by one iteration.
            totals = load(bias, i, zeros(4)) + reduce_add_four(a, b, c, d)
            a, b, c, d = multiply_four_rows(tile, i + 4, factors)
            store(result, i, totals)
        store(result, last_row, load(bias, last_row, zeros(4)) + reduce_add_four(a, b, c, d))
        bias = result


@inline
def copy_vector(result: Pointer, offset: int, x: Pointer, size: int) -> None:
    """It also copies the zeros up to a multiple of 4."""
    for i in range(0, size, 4):
        store(result, offset + i, load(x, i, zeros(4)))
        barrier()


@inline
def slice_vector(result: Pointer, x: Pointer, offset: int, size: int) -> None:
    for i in range(0, size, 4):
        store(result, i, mask_lanes(load(x, offset + i, zeros(4)), size - i))
        barrier()


@inline
def sum_vector(result: Pointer, x: Pointer, size: int, total: Vector) -> None:
    """`total` is a zero vector of the width to load. A scalar fills four lanes."""
    for i in range(0, size, count_lanes(total)):
        total = total + load(x, i, total)
        barrier()
    store(result, 0, reduce_add_four(total, total, total, total))


@inline
def draw_uniform(result: Pointer, context: Context, draw_index: int, size: int) -> None:
    """The same numbers as `noise.draw_uniform`."""
    step_key = hash_integer(context.noise_key + hash_integer(context.step_index))
    key = hash_integer(step_key + draw_index)
    for i in range(size):
        result[i] = np.float32(2 * (hash_integer(key + i) >> 9) + 1 - 2**23) * np.float32(2.0**-23)


@inline
def compute_relative_error(x: Pointer, target: Pointer, size: int) -> float:
    error = norm = zeros(4)
    for i in range(0, size, 4):
        expected = load(target, i, norm)
        residual = load(x, i, norm) - expected
        error, norm = error + residual * residual, norm + expected * expected
        barrier()
    return np.sqrt(reduce_add(error)) / (np.sqrt(reduce_add(norm)) + np.float32(1e-6))


@inline
def cap_norm(matrix: Matrix) -> None:
    squares, width = matrix.zero_row, count_lanes(matrix.zero_row)
    size = matrix.tile_count * matrix.padded_row_count * width
    for i in range(0, size, width):
        row = load(matrix.data, i, squares)
        squares = squares + row * row
    scale = matrix.data[NORM_LIMIT] / np.sqrt(reduce_add(squares))
    if scale < 1:
        for i in range(0, size, width):
            store(matrix.data, i, load(matrix.data, i, squares) * scale)


@inline
def begin_update(
    weights: Pointer, table: Pointer, column: int, optimizer: Optimizer, rate: float
) -> StepState:
    """Advance the parameter's bias corrections: the moments of a gradient that is always 1."""
    data, stride = get_vector(weights, table, column), load_invariant(table, column + 1)
    scale: Any = rate
    step_size, epsilon = rate, np.float32(EPSILON)
    first, second = CORRECTION + stride, CORRECTION + 2 * stride
    if optimizer.moment_count == 1:
        scale = np.float32(1)
        data[first] = np.float32(BETA1) * data[first] + np.float32(1)
    if optimizer.moment_count == 2:
        data[first] = np.float32(BETA1) * data[first] + np.float32(1 - BETA1)
        data[second] = np.float32(BETA2) * data[second] + np.float32(1 - BETA2)
        scale, root = np.float32(1 - BETA1), np.sqrt(data[second])
        step_size, epsilon = rate * root / data[first], epsilon * root
    return StepState(optimizer, stride, rate, scale, step_size, epsilon)


@inline
def flush_moments(
    weights: Pointer, table: Pointer, first_column: int, table_width: int, action_count: int
) -> None:
    """Round tiny first moments to zero. Between calls they cannot decay to subnormal numbers."""
    for action in range(action_count):
        row = offset_pointer(table, action * table_width)
        for column in range(first_column, table_width, 2):
            if action == 0 or row[column] != table[column]:
                stride = row[column + 1]
                moments = offset_pointer(weights, row[column] + stride)
                for i in range(0, stride - HEADER_SIZE, CACHE_LINE_LANES):
                    values = load(moments, i, zeros(CACHE_LINE_LANES))
                    store(moments, i, (values + MOMENT_FLOOR) - MOMENT_FLOOR)


@inline
def update_weights(data: Pointer, i: int, gradient: Vector, state: StepState) -> Any:
    """Take one optimizer step, given the gradient times `state.scale`.

    Returns the old and the new weights.
    """
    optimizer, stride, scale = state.optimizer, state.moment_stride, state.scale
    old = new = load(data, i, gradient)
    gradient = clip_magnitude(gradient, scale)
    if optimizer.l2_decay:
        gradient = gradient + old * (scale * np.float32(optimizer.l2_decay))
    if optimizer.decoupled_decay:
        new = old - old * (state.rate * np.float32(optimizer.decoupled_decay))
    if optimizer.moment_count == 0:
        new = new - gradient
    else:
        direction = load(data, i + stride, old) * BETA1 + gradient
        store(data, i + stride, direction)
        if optimizer.moment_count == 2:
            square = gradient * ((1 - BETA2) / (1 - BETA1) ** 2) * gradient + SQUARE_FLOOR
            second = load(data, i + 2 * stride, old) * BETA2 + square
            store(data, i + 2 * stride, second)
            direction = direction / (second * estimate_rsqrt(second) + state.epsilon)
        new = new - direction * state.step_size
    store(data, i, new)
    barrier()
    return old, new


@inline
def update_vector(
    data: Pointer, gradient: Pointer, size: int, like: Vector, state: StepState
) -> None:
    for i in range(0, size, count_lanes(like)):
        update_weights(data, i, load(gradient, i, like) * state.scale, state)


@inline
def add_other_products(
    gradient: Vector, products: Products, row: int, column: int, state: StepState
) -> Vector:
    """Add the scaled outer products after the first, from `column` on in one `row`."""
    for index in range(1, len(products)):
        row_factors, column_factors = products[index]
        gradient = gradient + (row_factors[row] * state.scale) * load(
            column_factors, column, gradient
        )
    return gradient


@inline
def update_matrix(matrix: Matrix, products: Products, state: StepState) -> None:
    (row_factors, column_factors), width = products[0], count_lanes(matrix.zero_row)
    for index in range(matrix.tile_count - 1, -1, -1):
        tile = get_tile(matrix, index)
        factors = load(column_factors, index * width, matrix.zero_row) * state.scale
        for i in range(matrix.row_count):
            gradient = add_other_products(
                row_factors[i] * factors, products, i, index * width, state
            )
            update_weights(tile, i * width, gradient, state)


@inline
def multiply_and_update(
    result: Pointer, bias: Pointer, matrix: Matrix, products: Products, state: StepState
) -> None:
    """Like `update_matrix`, and multiply the first product's row factors by the old matrix."""
    (row_factors, column_factors), width = products[0], count_lanes(matrix.zero_row)
    for index in range(matrix.tile_count - 1, -1, -1):
        tile, first = get_tile(matrix, index), index * width
        totals = copy_to_stack(load(bias, first, matrix.zero_row))
        factors = copy_to_stack(load(column_factors, first, matrix.zero_row) * state.scale)
        for i in range(matrix.row_count):
            factor = row_factors[i]
            for lane in range(0, width, REGISTER_LANES):  # A whole row would spill registers.
                gradient = factor * load(factors, lane, zeros(REGISTER_LANES))
                gradient = add_other_products(gradient, products, i, first + lane, state)
                old = update_weights(tile, i * width + lane, gradient, state)[0]
                store(totals, lane, load(totals, lane, old) + factor * old)
        store(result, first, load(totals, 0, matrix.zero_row))


@inline
def compute_statistics(result: Pointer, previous: Pointer, current: Pointer, size: int) -> None:
    magnitude = dot_previous = dot_self = zeros(4)
    for i in range(0, size, 4):
        x = load(current, i, magnitude)
        magnitude = maximum(magnitude, absolute(x))
        dot_previous = dot_previous + x * load(previous, i, x)
        dot_self = dot_self + x * x
    result[MAX_MAGNITUDE] = reduce_max(magnitude)
    result[DOT_PREVIOUS], result[DOT_SELF] = reduce_add(dot_previous), reduce_add(dot_self)


@inline
def fill_window(window: Window, context: Context, matrix: Matrix, bias: Pointer) -> None:
    """Multiply by the current and the next observation, which costs little more than one.

    A frame that did not train on the last observation seldom trains on this one.
    """
    width = count_lanes(matrix.zero_row)
    for index in range(matrix.tile_count):
        tile = get_tile(matrix, index)
        current = following = load(bias, index * width, matrix.zero_row)
        for i in range(matrix.row_count):
            factor, next_factor = context.current[i], context.following[i]
            current = current + factor * load(tile, i * width, current)
            barrier()  # Loading the row again frees the registers that would hold it.
            following = following + next_factor * load(tile, i * width, following)
        store(window.current, index * width, current)
        store(window.following, index * width, following)


@inline
def update_window(
    window: Window,
    context: Context,
    matrix: Matrix,
    bias: Pointer,
    gradient: Pointer,
    state: StepState,
    bias_state: StepState,
    is_cached: bool,
) -> None:
    """Update a layer that reads the current observation, and refill its `window` in that pass.

    If plain SGD clips nothing, the matrix changes by an outer product. The cached products then
    change by a multiple of `gradient`, and only the next observation needs the matrix.
    """
    width, statistics = count_lanes(matrix.zero_row), context.statistics
    can_shift = is_cached and state.optimizer.moment_count == 0 and not state.optimizer.l2_decay
    for index in range(matrix.tile_count - 1, -1, -1):
        offset, tile = index * width, get_tile(matrix, index)
        factors = load(gradient, offset, matrix.zero_row)
        old_bias, total = update_weights(bias, offset, factors * state.scale, bias_state)
        if can_shift and statistics[MAX_MAGNITUDE] * reduce_max(absolute(factors)) <= 1:
            bias_change, change = total - old_bias, state.rate * factors
            for product, dot in (
                (window.previous, statistics[DOT_PREVIOUS]),
                (window.current, statistics[DOT_SELF]),
            ):
                store(product, offset, load(product, offset, total) + (bias_change - dot * change))
            for i in range(matrix.row_count):
                row = subtract_product(load(tile, i * width, change), context.current[i] * change)
                total = total + context.following[i] * row
                store(tile, i * width, row)
                barrier()
            store(window.following, offset, total)
        else:
            update_clipped_tile(window, context, matrix, index, bias, gradient, state)


@inline
def update_clipped_tile(
    window: Window,
    context: Context,
    matrix: Matrix,
    index: int,
    bias: Pointer,
    gradient: Pointer,
    state: StepState,
) -> None:
    """It works in chunks of columns, since three sums of a tile's width exceed the registers."""
    previous, current, following = context.previous, context.current, context.following
    width, chunk = count_lanes(matrix.zero_row), make_chunk(matrix.zero_row)
    for lane in range(0, width, count_lanes(chunk)):
        columns, offset = offset_pointer(get_tile(matrix, index), lane), index * width + lane
        factors = load(gradient, offset, chunk) * state.scale
        on_previous = on_current = on_following = load(bias, offset, chunk)
        for i in range(0, matrix.row_count, 2):  # Pairs of rows halve the dependency chains.
            even = update_weights(columns, i * width, current[i] * factors, state)[1]
            odd = update_weights(columns, (i + 1) * width, current[i + 1] * factors, state)[1]
            on_previous = on_previous + (previous[i] * even + previous[i + 1] * odd)
            on_current = on_current + (current[i] * even + current[i + 1] * odd)
            on_following = on_following + (following[i] * even + following[i + 1] * odd)
        store(window.previous, offset, on_previous)
        store(window.current, offset, on_current)
        store(window.following, offset, on_following)
