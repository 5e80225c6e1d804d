"""Compile Triton kernels for sm_90, which needs no GPU, and check the reductions in their PTX.

The argument is a JSON list of [arguments of `make_chain_spec`, back end options, latent_dim].
"""

import json
import re
import sys
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from frame_ecology.frames.backends.on_triton import TritonBackend

OPTION_NAMES = "num_warps", "num_stages", "enable_fp_fusion"
POINTERS = {"jobs": "*i64", "plan": "*i32", "mapped": "*u1"}
ARGUMENT_TYPES = POINTERS | {"gate": "fp32", "output_count": "i32", "step_count": "i32"}


def compile_kernel(spec, options, latent_dim):
    kernel, constants = TritonBackend(spec, torch.device("cpu"), **options).prepare_kernel(
        latent_dim
    )
    compiler_options = {name: constants.pop(name) for name in OPTION_NAMES}
    signature = {
        name: "constexpr" if name in constants else ARGUMENT_TYPES.get(name, "*fp32")
        for name in kernel.arg_names
    }
    aligned = {
        (i,): [["tt.divisibility", 16]]
        for i, argument_type in enumerate(signature.values())
        if argument_type.startswith("*")
    }
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, 32), compiler_options)


def assert_reductions_consistent(ptx):
    """A partial sum from a warp shuffle must not feed an FMA, whose rounding differs by thread."""
    shuffled = set(re.findall(r"shfl\.sync\.bfly\.b32\s+(%\w+)", ptx))
    addends = set(re.findall(r"fma\.rn\.f32\s.*, (%\w+);", ptx))
    assert shuffled and addends
    assert not shuffled & addends, "threads round a reduction differently, so they can diverge"


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    from frame_helpers import make_chain_spec

    for architecture, options, latent_dim in json.loads(sys.argv[1]):
        kernel = compile_kernel(make_chain_spec(*architecture), options, latent_dim)
        assert_reductions_consistent(kernel.asm["ptx"])
        print(len(kernel.asm["cubin"]), "bytes of machine code")
