"""Override the global settings of torch and BLAS that could change a run's results."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

from frame_ecology.ecology.global_generators import preserve_global_generators

_THREAD_POOLS = ThreadpoolController()  # limits the threads of NumPy's BLAS library


@contextlib.contextmanager
def use_deterministic_settings() -> Iterator[None]:
    """Use one thread, float32 and full matmul precision, and restore the caller's settings after.

    The scheduler's threads use every core, and torch's rounding depends on its thread count.
    """
    matmuls: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    precisions = [matmul.fp32_precision for matmul in matmuls]
    thread_count, dtype = torch.get_num_threads(), torch.get_default_dtype()
    try:
        global_precision = torch.get_float32_matmul_precision()
    except RuntimeError:
        # torch raises RuntimeError if the caller has set a backend's own `fp32_precision`.
        global_precision = "highest"
    torch.set_num_threads(1)
    torch.set_default_dtype(torch.float32)
    torch.set_float32_matmul_precision("highest")
    try:
        with _THREAD_POOLS.limit(limits=1, user_api="blas"), preserve_global_generators():
            yield
    finally:
        torch.set_num_threads(thread_count)
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(global_precision)
        for matmul, precision in zip(matmuls, precisions, strict=True):
            matmul.fp32_precision = precision
