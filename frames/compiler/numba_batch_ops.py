"""The routines of a roll-out kernel on the CPU. A chunk is one element in all `LANES` segments."""

from typing import Any

from frame_ecology.frames.compiler.rollout_renderer import LANES
from frame_ecology.frames.compiler.simd import (
    get_first_lane,
    inline,
    load,
    mask_lanes,
    offset_pointer,
    outline,
    reduce_add_four,
    store,
    zeros,
)

Pointer = Any
Vector = Any

CHUNK = 1


@inline
def load_scalar(pointer: Pointer, index: int) -> Any:
    return pointer[index]


@inline
def make_zeros() -> Vector:
    return zeros(LANES)


@inline
def load_chunk(values: Pointer, index: int, _size: int) -> Vector:
    return load(values, index * LANES, make_zeros())


@inline
def load_first(values: Pointer) -> Vector:
    return load(values, 0, make_zeros())


@inline
def store_chunk(values: Pointer, index: int, _size: int, chunk: Vector) -> None:
    store(values, index * LANES, chunk)


@inline
def mask_chunk(chunk: Vector, _index: int, _size: int) -> Vector:
    return chunk


@inline
def sum_chunk(chunk: Vector) -> Vector:
    return chunk


@inline
def add_lane_sums(result: Pointer, index: int, _size: int, chunk: Vector) -> None:
    result[index] += get_first_lane(reduce_add_four(chunk, chunk, chunk, chunk))


@inline
def clear_values(result: Pointer, size: int) -> None:
    for i in range(size):
        store_chunk(result, i, size, make_zeros())


@inline
def copy_values(result: Pointer, x: Pointer, size: int) -> None:
    for i in range(size):
        store_chunk(result, i, size, load_chunk(x, i, size))


@inline
def add_values(result: Pointer, x: Pointer, size: int) -> None:
    for i in range(size):
        store_chunk(result, i, size, load_chunk(result, i, size) + load_chunk(x, i, size))


@inline
def sum_values(result: Pointer, x: Pointer, size: int) -> None:
    total = make_zeros()
    for i in range(size):
        total = total + load_chunk(x, i, size)
    store(result, 0, total)


@inline
def broadcast_weights(result: Pointer, weights: Pointer, size: int) -> None:
    for i in range(size):
        store_chunk(result, i, size, make_zeros() + weights[i])


@outline
def gather_rows(result: Pointer, table: Pointer, size: int, rows: Any, step: int) -> None:
    """Load into each lane the row of `table` that its segment reaches at `step`."""
    starts, lengths, stride, padding_row = rows
    for lane in range(LANES):
        row = starts[lane] + step * stride if step <= lengths[lane] else padding_row
        source, target = offset_pointer(table, row * size), offset_pointer(result, lane)
        for column in range(size):
            target[column * LANES] = source[column]


@inline
def get_four_indices(first: int, size: int) -> tuple[int, int, int, int]:
    """Four independent sums keep the multipliers busy. Past the end, the last index repeats."""
    last = size - 1
    return first, min(first + 1, last), min(first + 2, last), min(first + 3, last)


@outline
def add_product(
    result: Pointer,
    size: int,
    matrix: Pointer,
    result_stride: int,
    x_stride: int,
    x: Pointer,
    x_size: int,
) -> None:
    """`result += matrix @ x`, for a matrix with these strides."""
    for first in range(0, size, 4):
        i, j, k, m = get_four_indices(first, size)
        a, b = load_chunk(result, i, size), load_chunk(result, j, size)
        c, d = load_chunk(result, k, size), load_chunk(result, m, size)
        for column in range(x_size):
            value, entries = (
                load_chunk(x, column, x_size),
                offset_pointer(matrix, column * x_stride),
            )
            a = a + value * entries[i * result_stride]
            b = b + value * entries[j * result_stride]
            c = c + value * entries[k * result_stride]
            d = d + value * entries[m * result_stride]
        store_chunk(result, i, size, a)
        store_chunk(result, j, size, b)
        store_chunk(result, k, size, c)
        store_chunk(result, m, size, d)


@outline
def add_vector_gradient(result: Pointer, x: Pointer, size: int, steps: int, row_size: int) -> None:
    for i in range(size):
        total = make_zeros()
        for step in range(steps):
            total = total + load_chunk(offset_pointer(x, step * row_size), i, size)
        add_lane_sums(result, i, size, total)


@outline
def add_matrix_gradient(
    result: Pointer,
    left: Pointer,
    rows: int,
    right: Pointer,
    columns: int,
    steps: int,
    row_size: int,
) -> None:
    """`result += left @ right.T`. It adds zeros to up to three floats past the end of `result`."""
    for first in range(0, columns, 4):
        i, j, k, m = get_four_indices(first, columns)
        for row in range(rows):
            a = b = c = d = make_zeros()
            for step in range(steps):
                factor = load_chunk(offset_pointer(left, step * row_size), row, rows)
                values = offset_pointer(right, step * row_size)
                a = a + factor * load_chunk(values, i, columns)
                b = b + factor * load_chunk(values, j, columns)
                c = c + factor * load_chunk(values, k, columns)
                d = d + factor * load_chunk(values, m, columns)
            offset, totals = row * columns + first, reduce_add_four(a, b, c, d)
            store(
                result, offset, load(result, offset, totals) + mask_lanes(totals, columns - first)
            )
