"""The Triton back end. One program trains each frame, in registers if the frame fits."""

import functools
from typing import Any

import torch

from frame_ecology.frames.backends.joining import KernelInputs
from frame_ecology.frames.backends.kernel import Kernel, render_cached_program
from frame_ecology.frames.backends.triton_cache import install_cache_manager
from frame_ecology.frames.compiler import triton_renderer
from frame_ecology.frames.compiler.layout import LATENT_DIM, Program, round_up
from frame_ecology.frames.compiler.source import import_source
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.locks import PROCESS_LOCK
from frame_ecology.types import Answers, Array

OPTIONS = {
    "num_stages": 1,  # Prefetching would load values before an earlier op stores them.
    "enable_fp_fusion": True,  # Triton 3.10 changes the default, and 3.9 warns of that.
}


class TritonBackend(Kernel):
    name = "triton"

    def generate_program(self, graphs: tuple[OpGraph, ...]) -> Program:
        renderer = triton_renderer.render_program
        return render_cached_program(renderer, graphs, self.loss, self.optimizer_settings)

    def launch(
        self, source: str, jobs: Array, inputs: KernelInputs, answers: Answers, threads: int
    ) -> None:
        kernel, options = self.prepare_kernel(int(jobs[0, LATENT_DIM]))
        shape = answers.opinion.shape[1], answers.mapped.shape[1]
        with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1):
            kernel[(len(jobs),)](self.upload(jobs), *inputs, *answers, *shape, self.gate, **options)

    def prepare_kernel(self, latent_dim: int) -> tuple[Any, dict[str, Any]]:
        """Return the kernel and its options, which do not depend on other frames in the launch."""
        layout, source = self.get_program(latent_dim)
        with PROCESS_LOCK:
            kernel = import_kernels(source).train_frames
        return kernel, OPTIONS | {
            "ROW_SIZE": round_up(self.spec.observation_dim, 4),
            "ACTION_COUNT": self.spec.action_count,
            "PEEK": self.peek,
            "HAS_NORM_CAP": bool(self.norm_cap),
            "num_warps": triton_renderer.count_warps(layout),
        }


@functools.cache
def import_kernels(source: str) -> Any:
    install_cache_manager()
    return import_source(source)
