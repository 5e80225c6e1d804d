"""The base class of the compiled back ends, which train each frame on one core or thread block."""

import functools
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from frame_ecology.errors import Refused
from frame_ecology.frames.backends.base import StepBackend
from frame_ecology.frames.backends.joining import JoinedBatches, KernelInputs
from frame_ecology.frames.compiler import layout
from frame_ecology.frames.compiler.layout import LATENT_DIM, IndexMap, Program, round_up
from frame_ecology.frames.compiler.step import Step, build_step
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.optimizers import OptimizerSettings
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM
from frame_ecology.types import Answers, Array, WorkItem

Renderer = Callable[[OpGraph, Step, OptimizerSettings], Program]


class Kernel(StepBackend):
    @abstractmethod
    def generate_program(self, graphs: tuple[OpGraph, ...]) -> Program:
        """`graphs` are the frame and its like at other latent dimensions; see `ir.Size`."""

    @abstractmethod
    def launch(
        self, source: str, jobs: Array, inputs: KernelInputs, answers: Answers, threads: int
    ) -> None:
        """Run the kernel compiled from `source` on the job table that `layout` defines."""

    def train_joined(self, items: list[WorkItem], joined: JoinedBatches, threads: int) -> Answers:
        observation_dim, jobs = self.spec.observation_dim, self._build_job_table(items, joined)
        answers = self.allocate_answers(items, joined, round_up(observation_dim, 4))
        dims_by_source = defaultdict(list)
        for latent_dim in set(jobs[:, LATENT_DIM].tolist()):
            dims_by_source[self.get_program(latent_dim).source].append(latent_dim)
        for source, dims in dims_by_source.items():
            group = jobs if len(dims_by_source) == 1 else jobs[np.isin(jobs[:, LATENT_DIM], dims)]
            self.launch(source, group, joined.kernel_inputs, answers, threads)
        if observation_dim % 4 == 0:
            return answers
        unpadded = [output.narrow(2, 0, observation_dim) for output in answers[:2]]
        return answers._replace(reconstruction=unpadded[0], prediction=unpadded[1])

    def get_program(self, latent_dim: int) -> Program:
        if latent_dim not in self._programs:
            graph = self.spec.trace_graph(latent_dim)
            if graph.unsupported_op:
                raise Refused(
                    f"at latent dimension {latent_dim}, {self.spec.frame_class.__name__} uses "
                    f"{graph.unsupported_op}, which the kernels do not support; use backend=torch"
                )
            others = map(self.spec.trace_graph, (TYPICAL_LATENT_DIM, TYPICAL_LATENT_DIM + 1))
            self._programs[latent_dim] = self.generate_program((graph, *others))
        return self._programs[latent_dim]

    @functools.cached_property
    def _programs(self) -> dict[int, Program]:
        return {}

    def get_index_map(self, latent_dim: int) -> IndexMap:
        return self.get_program(latent_dim).layout.build_index_map()

    def write_norm_limits(self, latent_dim: int, buffer: Array) -> None:
        if self.norm_cap:
            norms = self.spec.compute_initial_norms(latent_dim)
            for name, index in (
                self.get_program(latent_dim).layout.find_norm_limit_indices().items()
            ):
                buffer[index] = self.norm_cap * norms.get(name, np.inf)

    def _build_job_table(self, items: list[WorkItem], joined: JoinedBatches) -> Array:
        rows = []
        for item in items:
            _, first, end, _ = joined.get_span(item.batch)
            rows.append((0, 0, 0, first, first + item.start, end, 0, 0))
        jobs = np.array(rows, np.int64).repeat([len(item.frames) for item in items], 0)
        frames = [frame for item in items for frame in item.frames]
        jobs[:, layout.ANSWER_ROW] = np.arange(len(frames))
        jobs[:, layout.ADDRESS] = [frame.weights.data_ptr() for frame in frames]
        jobs[:, LATENT_DIM] = [frame.latent_dim for frame in frames]
        jobs[:, layout.NOISE_KEY] = self.compute_noise_keys(items)
        jobs.view(np.float64)[:, layout.RATE_SCALE] = self.compute_rate_scales(items)
        return jobs


@functools.lru_cache(maxsize=4096)
def render_cached_program(
    renderer: Renderer, graphs: tuple[OpGraph, ...], loss: str, optimizer: OptimizerSettings
) -> Program:
    return renderer(graphs[0], build_step(graphs, loss), optimizer)
