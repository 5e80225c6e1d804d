"""Compile the CPU kernels for aarch64, on any processor. Run it with NUMBA_CPU_NAME=generic."""

import re
import sys
from pathlib import Path

import llvmlite.binding as llvm
import numba

TRIPLE = "aarch64-unknown-linux-gnu"


def emit_arm_assembly(kernel):
    (code,) = kernel.inspect_llvm().values()
    # LLVM has already lowered numba's atomic reference counting to x86 intrinsics.
    code = code.replace("llvm.x86.atomic", "count_references").replace(" immarg", "")
    assert "llvm.x86" not in code
    machine = llvm.Target.from_triple(TRIPLE).create_target_machine(cpu="apple-m1", opt=3)
    module = llvm.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", code))
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    module.verify()
    return machine.emit_assembly(module)


if __name__ == "__main__":
    sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parent)]
    import numpy as np
    from frame_helpers import make_backend

    from frame_ecology.experiments.bench.rollouts import build_workload
    from frame_ecology.frames import FrameSpec
    from frame_ecology.frames.backends import on_numba
    from frame_ecology.frames.rollouts import on_numba as rollouts

    assert numba.config.CPU_NAME == "generic"
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    source = make_backend("numba", FrameSpec(60, 40, 4)).get_program(10).source
    frame, *arguments = build_workload((1, 1, 2), updates=1)
    assert np.isfinite(rollouts.run_updates(frame, *arguments)).all()
    kernels = (
        on_numba.compile_kernel(source)[0],
        rollouts.compile_kernel(frame.spec.render_program(2).source),
    )
    for kernel in kernels:
        print(len(re.findall(r"fml[as]\s+v\d+\.4s", emit_arm_assembly(kernel))))
