"""Compile the Triton kernel of roll-outs for sm_90, which needs no GPU."""

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from frame_ecology.frames import FrameSpec
from frame_ecology.frames.rollouts import on_triton
from frame_ecology.frames.rollouts.frame import RolloutSpec

FLOATS, INTEGERS = "*fp32", "*i64"
signature = {
    "table": INTEGERS,
    "memory": FLOATS,
    "weights": FLOATS,
    "gradient": FLOATS,
    "data": (FLOATS,) * 4,
    "indices": INTEGERS,
    "sizes": INTEGERS,
    "step_weights": FLOATS,
    "error_sums": FLOATS,
}
kernel = on_triton.compile_kernel(RolloutSpec(FrameSpec(2, 24, 1)).render_program(3).source)
compiled = triton.compile(
    ASTSource(kernel, signature), GPUTarget("cuda", 90, 32), on_triton.OPTIONS
)
print(len(compiled.asm["cubin"]), "bytes of machine code")
