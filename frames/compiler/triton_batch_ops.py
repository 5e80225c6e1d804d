"""The routines of `numba_batch_ops` in Triton. A chunk is a tile [CHUNK, LANES]."""

import triton
import triton.language as tl

from frame_ecology.frames.compiler import rollout_renderer
from frame_ecology.frames.compiler.triton_ops import store_shared

CHUNK, LANES = tl.constexpr(32), tl.constexpr(rollout_renderer.LANES)
inline = outline = triton.jit  # Triton decides what to inline.


@triton.jit
def load_scalar(pointer: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.load(pointer + index)


@triton.jit
def offset_pointer(pointer: tl.tensor, count: tl.tensor) -> tl.tensor:
    return pointer + count


@triton.jit
def make_zeros() -> tl.tensor:
    return tl.full((CHUNK, LANES), 0.0, tl.float32)


@triton.jit
def get_indices(first: tl.tensor) -> tl.tensor:
    return first + tl.arange(0, CHUNK)[:, None]


@triton.jit
def load_chunk(values: tl.tensor, index: tl.tensor, size: tl.tensor) -> tl.tensor:
    indices = get_indices(index)
    return tl.load(values + indices * LANES + tl.arange(0, LANES), indices < size, 0.0)


@triton.jit
def load_first(values: tl.tensor) -> tl.tensor:
    return make_zeros() + tl.load(values + tl.arange(0, LANES))[None, :]


@triton.jit
def store_chunk(values: tl.tensor, index: tl.tensor, size: tl.tensor, chunk: tl.tensor) -> None:
    indices = get_indices(index)
    store_shared(values + indices * LANES + tl.arange(0, LANES), chunk, indices < size)


@triton.jit
def mask_chunk(chunk: tl.tensor, index: tl.tensor, size: tl.tensor) -> tl.tensor:
    return tl.where(get_indices(index) < size, chunk, 0.0)


@triton.jit
def sum_chunk(chunk: tl.tensor) -> tl.tensor:
    """Every element becomes the sum of the elements in its lane."""
    return make_zeros() + tl.sum(chunk, 0)


@triton.jit
def add_lane_sums(result: tl.tensor, index: tl.tensor, size: tl.tensor, chunk: tl.tensor) -> None:
    pointers, mask = result + get_indices(index), get_indices(index) < size
    store_shared(pointers, tl.load(pointers, mask, 0.0) + tl.sum(chunk, 1)[:, None], mask)


@triton.jit
def clear_values(result: tl.tensor, size: tl.tensor) -> None:
    for i in range(0, size, CHUNK):
        store_chunk(result, i, size, make_zeros())


@triton.jit
def copy_values(result: tl.tensor, x: tl.tensor, size: tl.tensor) -> None:
    for i in range(0, size, CHUNK):
        store_chunk(result, i, size, load_chunk(x, i, size))


@triton.jit
def add_values(result: tl.tensor, x: tl.tensor, size: tl.tensor) -> None:
    for i in range(0, size, CHUNK):
        store_chunk(result, i, size, load_chunk(result, i, size) + load_chunk(x, i, size))


@triton.jit
def sum_values(result: tl.tensor, x: tl.tensor, size: tl.tensor) -> None:
    total = make_zeros()
    for i in range(0, size, CHUNK):
        total += load_chunk(x, i, size)
    store_chunk(result, 0, 1, sum_chunk(total))


@triton.jit
def broadcast_weights(result: tl.tensor, weights: tl.tensor, size: tl.tensor) -> None:
    for i in range(0, size, CHUNK):
        values = tl.load(weights + get_indices(i), get_indices(i) < size, 0.0)
        store_chunk(result, i, size, make_zeros() + values)


@triton.jit
def gather_rows(
    result: tl.tensor, table: tl.tensor, size: tl.tensor, rows: tl.tensor, step: tl.tensor
) -> None:
    starts, lengths, stride, padding_row = rows
    lanes = tl.arange(0, LANES)
    is_inside = step <= tl.load(lengths + lanes)
    row = tl.where(is_inside, tl.load(starts + lanes) + step * stride, padding_row)
    for i in range(0, size, CHUNK):
        values = tl.load(table + row * size + get_indices(i), get_indices(i) < size, 0.0)
        store_chunk(result, i, size, values)


@triton.jit
def add_product(
    result: tl.tensor,
    size: tl.tensor,
    matrix: tl.tensor,
    result_stride: tl.tensor,
    x_stride: tl.tensor,
    x: tl.tensor,
    x_size: tl.tensor,
) -> None:
    for i in range(0, size, CHUNK):
        total = load_chunk(result, i, size)
        for j in range(0, x_size, CHUNK):
            rows, columns = get_indices(i), j + tl.arange(0, CHUNK)
            pointers = matrix + rows * result_stride + columns * x_stride
            tile = tl.load(pointers, (rows < size) & (columns < x_size), 0.0)
            total += tl.dot(tile, load_chunk(x, j, x_size), input_precision="ieee")
        store_chunk(result, i, size, total)


@triton.jit
def add_vector_gradient(
    result: tl.tensor, x: tl.tensor, size: tl.tensor, steps: tl.tensor, row_size: tl.tensor
) -> None:
    for i in range(0, size, CHUNK):
        total = make_zeros()
        for step in range(steps):
            total += load_chunk(x + step * row_size, i, size)
        add_lane_sums(result, i, size, total)


@triton.jit
def add_matrix_gradient(
    result: tl.tensor,
    left: tl.tensor,
    rows: tl.tensor,
    right: tl.tensor,
    columns: tl.tensor,
    steps: tl.tensor,
    row_size: tl.tensor,
) -> None:
    for i in range(0, rows, CHUNK):
        for j in range(0, columns, CHUNK):
            column_indices = j + tl.arange(0, CHUNK)
            pointers = result + get_indices(i) * columns + column_indices
            mask = (get_indices(i) < rows) & (column_indices < columns)
            total = tl.load(pointers, mask, 0.0)
            for step in range(steps):
                factors = load_chunk(left + step * row_size, i, rows)
                values = load_chunk(right + step * row_size, j, columns)
                total += tl.dot(factors, tl.trans(values), input_precision="ieee")
            store_shared(pointers, total, mask)
