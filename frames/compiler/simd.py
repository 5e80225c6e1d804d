"""Float32 vectors and raw pointers for numba. A vector is an array of register-sized LLVM vectors.

numba unrolls loops as short as a frame's rows instead of vectorizing them, and LLVM splits
vectors of 40 or 48 lanes badly. Whole registers avoid both.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

_, CPU, FEATURES = cpu_target.target_context.codegen().magic_tuple()
AVX512 = {"+avx512dq", "+avx512vl"} <= set(FEATURES.split(","))
# Zen 4 executes 16 lanes as two halves, so it gains from the finer padding of 8. Arm has twice as
# many registers as AVX2, of half as many lanes.
REGISTER_LANES = 16 if AVX512 and CPU != "znver4" else 8
CACHE_LINE_LANES = 16  # a whole number of registers on every processor
I32 = ir.IntType(32)
CONTRACT = ("contract",)  # Not "fast", because a diverged frame's NaN must reach the judge.

OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False}
jit = functools.partial(numba.njit, **OPTIONS)
outline = jit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
inline = jit(no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True)

Emitter = Callable[..., Any]  # (builder, *registers) -> register


class VectorType(types.Type):
    def __init__(self, size: int) -> None:
        self.size, self.register_count = size, max(1, size // REGISTER_LANES)
        self.register = ir.VectorType(ir.FloatType(), min(size, REGISTER_LANES))
        self.llvm_type = ir.ArrayType(self.register, self.register_count)
        super().__init__(f"Vector{size}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def _emit_shuffle(builder: Any, left: Any, right: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(I32, len(indices))(indices))


def _split_registers(context: Any, builder: Any, value: Any, own_type: Any, like: Any) -> list[Any]:
    """A scalar `value` is broadcast to the vector type `like`."""
    if isinstance(own_type, VectorType):
        return [builder.extract_value(value, i) for i in range(like.register_count)]
    scalar = context.cast(builder, value, own_type, types.float32)
    first = builder.insert_element(like.register(None), scalar, I32(0))
    return [_emit_shuffle(builder, first, first, [0] * like.register.count)] * like.register_count


def _map_registers(emit: Emitter) -> Callable[..., Any]:
    """Return a numba code generator that applies `emit` to each register of the operands."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        operands = [
            _split_registers(context, builder, value, own_type, signature.return_type)
            for value, own_type in zip(args, signature.args, strict=True)
        ]
        results = [emit(builder, *registers) for registers in zip(*operands, strict=True)]
        return cgutils.pack_array(builder, results)

    return generate_code


def _define_unary(emit: Emitter) -> Any:
    @intrinsic
    def apply_unary(_typing: Any, x: Any) -> Any:
        return x(x), _map_registers(emit)

    return apply_unary


def _define_binary(emit: Emitter) -> Any:
    """One of the operands may be a scalar."""

    @intrinsic
    def apply_binary(_typing: Any, x: Any, y: Any) -> Any:
        return (x if isinstance(x, VectorType) else y)(x, y), _map_registers(emit)

    return apply_binary


def _define_operator(function: Any, emit: Emitter) -> None:
    def infer_type(x: Any, y: Any) -> Any:
        return next((operand for operand in (x, y) if isinstance(operand, VectorType)), None)

    type_callable(function)(lambda _context: infer_type)
    for operands in (
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
    ):
        lower_builtin(function, *operands)(_map_registers(emit))


def _emit_comparison(comparison: str, builder: Any, x: Any, y: Any) -> Any:
    """The result is 1 or 0 in each lane. In `where`, LLVM turns it back into a mask."""
    return builder.uitofp(builder.fcmp_ordered(comparison, x, y), x.type)


def _emit_extremum(comparison: str, builder: Any, x: Any, y: Any) -> Any:
    """A NaN in `x` reaches the result."""
    return builder.select(builder.fcmp_ordered(comparison, y, x), y, x)


def _emit_call(builder: Any, name: str, *operands: Any) -> Any:
    function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, name), operands
    )


def _emit_math(name: str, builder: Any, x: Any) -> Any:
    return _emit_call(builder, f"llvm.{name}.v{x.type.count}f32", x)


def _emit_rsqrt_estimate(builder: Any, x: Any) -> Any:
    """x86 estimates it to 12 bits or more, several times faster than it takes a square root."""
    lane_count = x.type.count
    if lane_count == 16:
        return _emit_call(builder, "llvm.x86.avx512.rsqrt14.ps.512", x, x, ir.IntType(16)(-1))
    if "+avx2" in FEATURES.split(","):
        symbol = "llvm.x86.avx.rsqrt.ps.256" if lane_count == 8 else "llvm.x86.sse.rsqrt.ps"
        return _emit_call(builder, symbol, x)
    return builder.fdiv(x.type(1.0), _emit_math("sqrt", builder, x))


def _emit_clip(builder: Any, x: Any, limit: Any) -> Any:
    """AVX-512 clips in one instruction, which LLVM does not select by itself."""
    if not AVX512:
        raised = _emit_extremum(">", builder, x, builder.fneg(limit))
        return _emit_extremum("<", builder, raised, limit)
    minimum_magnitude, rounding = I32(0b0010), [I32(4)] * (x.type.count == 16)
    all_lanes = ir.IntType(max(8, x.type.count))(-1)
    symbol = f"llvm.x86.avx512.mask.range.ps.{32 * x.type.count}"
    return _emit_call(builder, symbol, x, limit, minimum_magnitude, limit, all_lanes, *rounding)


def _emit_exp2(builder: Any, x: Any) -> Any:
    """Write the integers `x` into the exponent bits."""
    integers = ir.VectorType(I32, x.type.count)
    biased = builder.fadd(x, x.type(2.0**23 + 127))  # Its low bits now hold the biased exponent.
    return builder.bitcast(builder.shl(builder.bitcast(biased, integers), integers(23)), x.type)


def _emit_exponent(builder: Any, x: Any) -> Any:
    integers = ir.VectorType(I32, x.type.count)
    biased = builder.lshr(builder.bitcast(x, integers), integers(23))
    return builder.sitofp(builder.sub(biased, integers(127)), x.type)


_emit_add = functools.partial(ir.IRBuilder.fadd, flags=CONTRACT)
_define_operator(operator.add, _emit_add)
_define_operator(operator.sub, functools.partial(ir.IRBuilder.fsub, flags=CONTRACT))
_define_operator(operator.mul, functools.partial(ir.IRBuilder.fmul, flags=CONTRACT))
_define_operator(operator.truediv, functools.partial(ir.IRBuilder.fdiv, flags=CONTRACT))
_define_operator(operator.lt, functools.partial(_emit_comparison, "<"))
_define_operator(operator.le, functools.partial(_emit_comparison, "<="))
_define_operator(operator.gt, functools.partial(_emit_comparison, ">"))

minimum = _define_binary(functools.partial(_emit_extremum, "<"))
maximum = _define_binary(functools.partial(_emit_extremum, ">"))
clip_magnitude = _define_binary(_emit_clip)  # (x, limit)
broadcast = _define_binary(lambda _builder, x, _like: x)  # (scalar, like)
# (x, product), for a result that is stored. On Zen 3 a fused multiply-add delays the store.
subtract_product = _define_binary(
    functools.partial(ir.IRBuilder.fsub, flags=() if CPU == "znver3" else CONTRACT)
)
sqrt = _define_unary(functools.partial(_emit_math, "sqrt"))
absolute = _define_unary(functools.partial(_emit_math, "fabs"))
round_nearest = _define_unary(functools.partial(_emit_math, "rint"))
estimate_rsqrt = _define_unary(_emit_rsqrt_estimate)
exp2_integer = _define_unary(_emit_exp2)
get_exponent = _define_unary(_emit_exponent)  # floor(log2(x)), for positive normal x


@intrinsic
def where(_typing: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    def emit_select(builder: Any, flags: Any, x: Any, y: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", flags, flags.type(0.0)), x, y)

    return condition(condition, if_true, if_false), _map_registers(emit_select)


@intrinsic
def mask_lanes(_typing: Any, vector: Any, count: Any) -> Any:
    """Return `vector` with zeros from lane `count` on."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width, results = vector.register.count, []
        limit = _split_registers(context, builder, args[1], signature.args[1], vector)[0]
        for i, register in enumerate(_split_registers(context, builder, args[0], vector, vector)):
            indices = vector.register([float(i * width + lane) for lane in range(width)])
            is_kept = builder.fcmp_ordered("<", indices, limit)
            results.append(builder.select(is_kept, register, vector.register(0.0)))
        return cgutils.pack_array(builder, results)

    return vector(vector, count), generate_code


@intrinsic(prefer_literal=True)
def zeros(_typing: Any, size: Any) -> Any:
    """`size` is a constant: 4, or a multiple of `REGISTER_LANES`."""
    vector = VectorType(size.literal_value)
    return vector(size), lambda *_: vector.llvm_type(None)


@intrinsic
def make_chunk(_typing: Any, vector: Any) -> Any:
    """Return zeros whose size divides that of `vector`: a cache line, or else a register."""
    chunk = VectorType(REGISTER_LANES if vector.size % CACHE_LINE_LANES else CACHE_LINE_LANES)
    return chunk(vector), lambda *_: chunk.llvm_type(None)


@intrinsic
def count_lanes(_typing: Any, vector: Any) -> Any:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.size)


def _define_pointer_cast(element_type: Any) -> Any:
    @intrinsic
    def cast_address(_typing: Any, address: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element_type)(address), generate_code

    return cast_address


as_float_pointer = _define_pointer_cast(types.float32)
as_integer_pointer = _define_pointer_cast(types.int64)


@intrinsic
def offset_pointer(_typing: Any, pointer: Any, count: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.intp), generate_code


@intrinsic
def load_invariant(_typing: Any, pointer: Any, index: Any) -> Any:
    """Return `pointer[index]`, which must never change, so that LLVM may load it once."""

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value = builder.load(builder.gep(args[0], [args[1]]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    return pointer.dtype(pointer, types.intp), generate_code


@intrinsic
def copy_to_stack(_typing: Any, vector: Any) -> Any:
    """Return a pointer to a copy, which LLVM keeps in registers if all offsets are constant."""

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        block = cgutils.alloca_once(builder, args[0].type)
        builder.store(args[0], block)
        return builder.bitcast(block, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(vector), generate_code


@intrinsic
def barrier(_typing: Any) -> Any:
    """It emits no instruction, but LLVM neither hoists a load above it nor unrolls its loop.

    Hoisting would spill registers, and unrolling slows loops that are this short.
    """

    def generate_code(_context: Any, builder: Any, _signature: Any, _args: Any) -> None:
        empty = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        builder.call(empty, [], attrs=("convergent", "nounwind"))

    return types.void(), generate_code


def _list_addresses(builder: Any, pointer: Any, offset: Any, vector: VectorType) -> list[Any]:
    start = builder.bitcast(builder.gep(pointer, [offset]), vector.register.as_pointer())
    return [builder.gep(start, [I32(i)]) for i in range(vector.register_count)]


@intrinsic
def load(_typing: Any, pointer: Any, offset: Any, like: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        addresses = _list_addresses(builder, args[0], args[1], like)
        return cgutils.pack_array(builder, [builder.load(x, align=4) for x in addresses])

    return like(pointer, types.intp, like), generate_code


@intrinsic
def store(_typing: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> None:
        for i, address in enumerate(_list_addresses(builder, args[0], args[1], vector)):
            builder.store(builder.extract_value(args[2], i), address, align=4)

    return types.void(pointer, types.intp, vector), generate_code


def _combine_registers(emit: Emitter, builder: Any, value: Any) -> Any:
    registers = [builder.extract_value(value, i) for i in range(value.type.count)]
    return functools.reduce(functools.partial(emit, builder), registers)


def _combine_halves(emit: Emitter, builder: Any, register: Any, lane_count: int) -> Any:
    """Halve `register` until it has `lane_count` lanes."""
    while (half := register.type.count // 2) >= lane_count:
        halves = (list(range(first, first + half)) for first in (0, half))
        register = emit(builder, *(_emit_shuffle(builder, register, register, x) for x in halves))
    return register


@intrinsic
def add_registers(_typing: Any, vector: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return cgutils.pack_array(builder, [_combine_registers(_emit_add, builder, args[0])])

    return VectorType(vector.register.count)(vector), generate_code


@intrinsic
def reduce_add_four(_typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the sums of four vectors as one vector, with fewer shuffles than four reductions."""

    def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        width = a.register.count

        def add_interleaved(x: Any, y: Any, pattern: tuple[int, ...]) -> Any:
            low = [first + index for first in range(0, width, 4) for index in pattern]
            high = [index + 2 for index in low]
            return _emit_add(builder, *(_emit_shuffle(builder, x, y, half) for half in (low, high)))

        p, q, r, s = (_combine_registers(_emit_add, builder, value) for value in args)
        pq, rs = (add_interleaved(x, y, (0, width, 1, width + 1)) for x, y in ((p, q), (r, s)))
        sums = add_interleaved(pq, rs, (0, 1, width, width + 1))
        return cgutils.pack_array(builder, [_combine_halves(_emit_add, builder, sums, 4)])

    return VectorType(4)(a, b, c, d), generate_code


def _define_reduction(emit: Emitter) -> Any:
    @intrinsic
    def reduce_lanes(_typing: Any, vector: Any) -> Any:
        def generate_code(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            register = _combine_registers(emit, builder, args[0])
            return builder.extract_element(_combine_halves(emit, builder, register, 1), I32(0))

        return types.float32(vector), generate_code

    return reduce_lanes


reduce_add = _define_reduction(ir.IRBuilder.fadd)
reduce_max = _define_reduction(functools.partial(_emit_extremum, ">"))
get_first_lane = _define_reduction(lambda _builder, first, _second: first)
