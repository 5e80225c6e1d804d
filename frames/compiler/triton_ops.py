"""The routines that a rendered GPU kernel calls, on the memory that `layout` defines.

A vector is a tensor whose length is a power of two, and which is zero past its size. A matrix is
read in tiles [rows, tile width].
"""

import triton
import triton.language as tl

from frame_ecology.frames import optimizers
from frame_ecology.frames.compiler import layout

# Triton reads only globals that are `tl.constexpr`.
CORRECTION, NORM_LIMIT = tl.constexpr(layout.CORRECTION), tl.constexpr(layout.NORM_LIMIT)
ANSWER_ROW, ADDRESS = tl.constexpr(layout.ANSWER_ROW), tl.constexpr(layout.ADDRESS)
FIRST, START, END = map(tl.constexpr, (layout.FIRST, layout.START, layout.END))
NOISE_KEY, RATE_SCALE = tl.constexpr(layout.NOISE_KEY), tl.constexpr(layout.RATE_SCALE)
JOB_COLUMN_COUNT = tl.constexpr(layout.JOB_COLUMN_COUNT)
BETA1, BETA2 = tl.constexpr(optimizers.BETA1), tl.constexpr(optimizers.BETA2)
EPSILON = tl.constexpr(optimizers.EPSILON)
INFINITY, NAN = tl.constexpr(float("inf")), tl.constexpr(float("nan"))


@triton.jit
def hash_integer(x: tl.tensor) -> tl.tensor:
    """The same as `noise.hash_integer`."""
    x = x.to(tl.uint32)
    x = (x ^ (x >> 16)) * 0x21F0AAAD
    x = (x ^ (x >> 15)) * 0x735A2D97
    return x ^ (x >> 15)


@triton.jit
def draw_uniform(
    noise_key: tl.tensor, step_index: tl.tensor, draw_index: tl.tensor, indices: tl.tensor
) -> tl.tensor:
    """The same numbers as `noise.draw_uniform`."""
    step_key = hash_integer(noise_key + hash_integer(step_index).to(tl.int64))
    key = hash_integer(step_key.to(tl.int64) + draw_index)
    bits = (hash_integer(key.to(tl.int64) + indices) >> 9).to(tl.int32)
    return (2 * bits - 8388607).to(tl.float32) * (1.0 / 8388608.0)


@triton.jit
def sum_products(a: tl.tensor, b: tl.tensor, axis: tl.constexpr) -> tl.tensor:
    """The result has the same bits in every thread, so all threads take one side of the gate.

    A plain product would be fused into the sum's first addition, where each thread rounds its
    neighbor's product but not its own.
    """
    return tl.sum(tl.fma(a, b, 0.0), axis)


@triton.jit
def compute_relative_error(x: tl.tensor, target: tl.tensor) -> tl.tensor:
    residual = x - target
    error, norm = sum_products(residual, residual, 0), sum_products(target, target, 0)
    return tl.sqrt(error) / (tl.sqrt(norm) + 1e-6)


@triton.jit
def gather_elements(x: tl.tensor, indices: tl.tensor) -> tl.tensor:
    """Return `x[indices]`, with zeros for indices that are out of range."""
    is_selected = indices[:, None] == tl.arange(0, x.shape[0])[None, :]
    return tl.sum(tl.where(is_selected, x[None, :], 0.0), 1)


@triton.jit
def load_offset(table: tl.tensor, column: tl.constexpr) -> tl.tensor:
    return tl.multiple_of(tl.load(table + column), 16)


@triton.jit
def locate_tile(
    data: tl.tensor, index: tl.tensor, row_count: tl.tensor, rows: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    first_row = index * ((row_count + 3) // 4 * 4)
    return data + (first_row + rows[:, None]) * WIDTH + tl.arange(0, WIDTH)[None, :]


@triton.jit
def get_columns(x: tl.tensor, index: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """Return the elements of `x` that multiply the columns of tile `index`."""
    if x.shape[0] == WIDTH:
        columns = x
    else:
        is_selected = tl.arange(0, x.shape[0] // WIDTH)[:, None] == index
        columns = tl.sum(tl.where(is_selected, tl.reshape(x, (x.shape[0] // WIDTH, WIDTH)), 0.0), 0)
    return columns


@triton.jit
def set_columns(x: tl.tensor, index: tl.tensor, columns: tl.tensor) -> tl.tensor:
    if x.shape[0] == columns.shape[0]:
        x = columns
    else:
        tiles = tl.reshape(x, (x.shape[0] // columns.shape[0], columns.shape[0]))
        is_selected = tl.arange(0, tiles.shape[0])[:, None] == index
        x = tl.reshape(tl.where(is_selected, columns[None, :], tiles), x.shape)
    return x


@triton.jit
def store_shared(pointers: tl.tensor, values: tl.tensor, mask: tl.tensor) -> None:
    tl.debug_barrier()  # Other threads read these addresses, both before and after.
    tl.store(pointers, values, mask)
    tl.debug_barrier()


@triton.jit
def compute_norm_scale(data: tl.tensor, squared_norm: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.load(data + NORM_LIMIT) / tl.sqrt(squared_norm), 1.0)


@triton.jit
def advance_corrections(data: tl.tensor, stride: tl.tensor, MOMENTS: tl.constexpr) -> tl.tensor:
    """Return the parameter's bias corrections: the moments of a gradient that is always 1."""
    one = tl.full([], 1.0, tl.float32)
    return advance_moments(data + CORRECTION, one > 0, stride, one, MOMENTS)


@triton.jit
def advance_moments(
    pointers: tl.tensor, mask: tl.tensor, stride: tl.tensor, g: tl.tensor, MOMENTS: tl.constexpr
) -> tl.tensor:
    first, second = g, g
    if MOMENTS == 1:
        first = BETA1 * tl.load(pointers + stride, mask, 0.0) + g
    if MOMENTS == 2:
        first = BETA1 * tl.load(pointers + stride, mask, 0.0) + (1 - BETA1) * g
        second = BETA2 * tl.load(pointers + 2 * stride, mask, 0.0) + (1 - BETA2) * g * g
    if MOMENTS > 0:
        tl.debug_barrier()  # as in `store_shared`
        tl.store(pointers + stride, first, mask)
        if MOMENTS == 2:
            tl.store(pointers + 2 * stride, second, mask)
        tl.debug_barrier()
    return first, second


@triton.jit
def update_weights(
    weights: tl.tensor,
    gradient: tl.tensor,
    pointers: tl.tensor,
    mask: tl.tensor,
    stride: tl.tensor,
    rate: tl.tensor,
    corrections: tl.tensor,
    MOMENTS: tl.constexpr,
    L2_DECAY: tl.constexpr,
    DECOUPLED_DECAY: tl.constexpr,
) -> tl.tensor:
    """Return `weights` after one optimizer step. Their moments are `stride` from `pointers`."""
    gradient = clip(gradient)
    if L2_DECAY > 0:
        gradient += L2_DECAY * weights
    if DECOUPLED_DECAY > 0:
        weights -= (rate * DECOUPLED_DECAY) * weights
    direction, second = advance_moments(pointers, mask, stride, gradient, MOMENTS)
    if MOMENTS == 2:
        denominator = tl.sqrt(second * (1 / corrections[1])) + EPSILON
        direction = direction * (1 / corrections[0]) / denominator
    return weights - rate * direction


# The functions that `formulas` calls.


@triton.jit
def clamp(x: tl.tensor, lower: tl.tensor, upper: tl.tensor) -> tl.tensor:
    return tl.clamp(x, lower, upper, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def clip(x: tl.tensor) -> tl.tensor:
    return clamp(x, -1.0, 1.0)


@triton.jit
def where(condition: tl.tensor, if_true: tl.tensor, if_false: tl.tensor) -> tl.tensor:
    return tl.where(condition, if_true, if_false)


@triton.jit
def absolute(x: tl.tensor) -> tl.tensor:
    return tl.abs(x)


@triton.jit
def sqrt(x: tl.tensor) -> tl.tensor:
    return tl.sqrt(x)


@triton.jit
def log(x: tl.tensor) -> tl.tensor:
    return tl.log(x)


@triton.jit
def exp(x: tl.tensor) -> tl.tensor:
    return tl.exp(clamp(x, -80.0, 80.0))


@triton.jit
def sigmoid(x: tl.tensor) -> tl.tensor:
    return 1 / (1 + exp(-x))


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    return 2 * sigmoid(2 * x) - 1


@triton.jit
def softplus(x: tl.tensor) -> tl.tensor:
    return tl.where(x < 0, 0.0, x) + tl.log(1 + exp(-tl.abs(x)))


@triton.jit
def normal_cdf(x: tl.tensor) -> tl.tensor:
    return 0.5 + 0.5 * tl.erf(0.7071067812 * x)
