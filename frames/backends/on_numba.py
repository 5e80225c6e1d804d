"""The numba back end. Each frame stays in one core's cache for a whole batch."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from frame_ecology.compiled import cache_on_disk
from frame_ecology.frames import noise, optimizers
from frame_ecology.frames.backends.joining import KernelInputs
from frame_ecology.frames.backends.kernel import Kernel, render_cached_program
from frame_ecology.frames.compiler import numba_renderer, simd
from frame_ecology.frames.compiler.layout import LATENT_DIM, Program
from frame_ecology.frames.compiler.numba_ops import STATISTIC_COUNT
from frame_ecology.frames.compiler.source import import_source
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.types import Answers, Array


class NumbaBackend(Kernel):
    name = "numba"

    def generate_program(self, graphs: tuple[OpGraph, ...]) -> Program:
        renderer = numba_renderer.render_program
        return render_cached_program(renderer, graphs, self.loss, self.optimizer_settings)

    def launch(
        self, source: str, jobs: Array, inputs: KernelInputs, answers: Answers, threads: int
    ) -> None:
        kernel, (slot_count, slot_size) = _get_kernel(source)
        arrays = [tensor.numpy() for tensor in (*inputs, *answers)]
        options = self.spec.action_count, float(self.gate), self.peek, bool(self.norm_cap)
        layouts = [self.get_program(dim).layout for dim in set(jobs[:, LATENT_DIM].tolist())]
        max_vector_size = max(layout.max_vector_size for layout in layouts)

        def run_shard(shard: Array) -> None:
            statistics = np.empty((len(inputs.plan), STATISTIC_COUNT), np.float32)
            scratch = np.empty((1 + slot_count, slot_size), np.float32)
            kernel(shard, *arrays, scratch, statistics, max_vector_size, *options)

        threads = min(threads, len(jobs))
        if threads == 1:
            run_shard(jobs)
            return
        jobs = jobs[np.argsort(jobs[:, LATENT_DIM])]  # Round-robin then balances the shards.
        pool = _get_thread_pool(os.getpid())
        futures = [pool.submit(run_shard, jobs[i::threads].copy()) for i in range(1, threads)]
        try:
            run_shard(jobs[::threads].copy())
        finally:
            for future in futures:
                future.result()


@functools.cache
def _get_thread_pool(_process_id: int) -> ThreadPoolExecutor:
    """Cached by process id, because a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="kernel")


@functools.cache
def _get_kernel(source: str) -> tuple[Any, tuple[int, int]]:
    with PROCESS_LOCK:  # A thread that blocks here then hits the cache of `compile_kernel`.
        return compile_kernel(source)


@functools.cache
def compile_kernel(source: str) -> tuple[Any, tuple[int, int]]:
    """Return the kernel of a rendered module, and the shape of its scratch memory."""
    module = import_source(source, noise, optimizers, *numba_renderer.RUNTIME_MODULES)
    compile_function = cache_on_disk(simd.jit, numba_renderer.KERNEL_SIGNATURE, __file__)
    return compile_function(module.train_frames), (module.SLOT_COUNT, module.SLOT_SIZE)
