"""The Triton kernel for roll-outs. It computes each gradient, and the CPU runs the optimizer."""

import functools
from typing import Any

import numpy as np
import torch

from frame_ecology.frames.backends import on_triton
from frame_ecology.frames.compiler import triton_batch_ops, triton_ops
from frame_ecology.frames.compiler.source import render_imports
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.frames.rollouts import soap
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.learning import Updates
from frame_ecology.frames.rollouts.series import Segments
from frame_ecology.types import Array

OPTIONS = on_triton.OPTIONS | {"num_warps": 4}
# `sizes` holds the number of steps, the stride and the index of the padding row.
ENTRY_POINT = """
@outline
def run_batch(table, memory, weights, gradient, data, indices, sizes, step_weights, error_sums):
    batch = indices, indices + LANES, indices + 2 * LANES, tl.load(sizes + 1), tl.load(sizes + 2)
    steps = tl.load(sizes)
    compute_gradient(table, memory, weights, gradient, data, batch, steps, step_weights, error_sums)
"""


def run_updates(frame: RolloutFrame, state: soap.State, data: Segments, updates: Updates) -> Array:
    """See `on_torch.run_updates`."""
    device, program = frame.device, frame.spec.render_program(frame.knobs)
    upload = functools.partial(torch.tensor, device=device)
    table, memory = upload(program.table), upload(program.create_memory(updates.horizons.max()))
    # The appended element gives an empty array a valid pointer.
    tables = tuple(upload(np.append(array, np.float32(0))) for array in data.tables)
    sizes = [(steps, data.stride, len(data.targets) - 1) for steps in updates.horizons]
    batches, step_weights = upload(updates.build_batch_table(data)), upload(updates.step_weights)
    error_sums = torch.zeros(len(step_weights), 2, device=device)
    with PROCESS_LOCK:
        launch = compile_kernel(program.source)[(1,)]
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        for batch, batch_sizes, rate in zip(batches, upload(sizes), updates.rates, strict=True):
            weights = upload(state.weights)
            gradient = torch.zeros_like(weights)
            pointers = table, memory, weights, gradient
            launch(*pointers, tables, batch, batch_sizes, step_weights, error_sums, **OPTIONS)
            soap.apply_gradient(state, gradient.cpu().numpy(), rate)
    return error_sums.T.cpu().numpy()


@functools.cache
def compile_kernel(source: str) -> Any:
    body = f"{source}\n{ENTRY_POINT}"
    imports = render_imports(body, triton_batch_ops, triton_ops)
    return on_triton.import_kernels(f"{imports}\n\n{body}").run_batch
