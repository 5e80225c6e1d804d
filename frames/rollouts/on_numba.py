"""The numba kernel for roll-outs, which includes the optimizer."""

import functools
from typing import Any

import numba
import numpy as np

from frame_ecology.compiled import cache_on_disk
from frame_ecology.frames.compiler import numba_batch_ops, numba_math, simd
from frame_ecology.frames.compiler.source import import_source, render_imports
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.frames.rollouts import soap
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.learning import Updates
from frame_ecology.frames.rollouts.series import Segments
from frame_ecology.types import Array

RUNTIME_MODULES = numba_batch_ops, numba_math, simd
ENTRY_POINT = """
@inline
def get_pointer(array):
    return as_float_pointer(array.ctypes.data)


def run_updates(table, memory, state, tables, batches, stride, updates, error_sums):
    gradient = np.empty(len(state.weights) + 3, np.float32)
    windows, inputs, controls, targets = tables
    data = get_pointer(windows), get_pointer(inputs), get_pointer(controls), get_pointer(targets)
    for update in range(len(batches)):
        indices = as_integer_pointer(batches[update].ctypes.data)
        starts, lengths = offset_pointer(indices, LANES), offset_pointer(indices, 2 * LANES)
        gradient[:] = 0
        compute_gradient(
            as_integer_pointer(table.ctypes.data),
            get_pointer(memory),
            get_pointer(state.weights),
            get_pointer(gradient),
            data,
            (indices, starts, lengths, stride, len(targets) - 1),
            updates.horizons[update],
            get_pointer(updates.step_weights),
            get_pointer(error_sums),
        )
        apply_gradient(state, gradient[:-3], updates.rates[update])
"""


def run_updates(frame: RolloutFrame, state: soap.State, data: Segments, updates: Updates) -> Array:
    """See `on_torch.run_updates`."""
    program = frame.spec.render_program(frame.knobs)
    memory = program.create_memory(updates.horizons.max())
    tables = tuple(map(np.ascontiguousarray, data.tables))
    error_sums = np.zeros((len(updates.step_weights), 2), np.float32)
    with PROCESS_LOCK:
        kernel = compile_kernel(program.source)
    batches = updates.build_batch_table(data)
    kernel(program.table, memory, state, tables, batches, data.stride, updates, error_sums)
    return error_sums.T


@functools.cache
def compile_kernel(source: str) -> Any:
    body = f"{source}\n{ENTRY_POINT}"
    header = f"import numpy as np\n\nfrom {soap.__name__} import apply_gradient\n"
    source = f"{header}{render_imports(body, *RUNTIME_MODULES)}\n\n{body}"
    module = import_source(source, soap, *RUNTIME_MODULES)
    options = {"error_model": "numpy", "nogil": True}
    return cache_on_disk(numba.njit, source_file=__file__, **options)(module.run_updates)
