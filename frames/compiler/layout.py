"""The memory of one frame in a kernel.

    frame:      table | parameters | `state_dict` entries that the step does not read
    parameter:  a buffer of weights | a buffer like it for each optimizer moment
    buffer:     header | tile | tile | ...

A tile is a block of a matrix's columns, narrow enough that one of its rows fits in registers. A
vector is a matrix of one row. Padding is zero, and stays zero.

The int64 table has a row for each action, with every size and each parameter's offset. A kernel
reads these at run time, so it serves frames of any latent dimension.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from frame_ecology.frames.compiler.ir import Parameter, Size
from frame_ecology.frames.compiler.step import Step
from frame_ecology.frames.graph import OpGraph
from frame_ecology.types import Array

HEADER_SIZE = 16  # floats: one cache line
# Header fields, relative to the first tile. The correction is in a moment's buffer.
CORRECTION, NORM_LIMIT = -HEADER_SIZE, 1 - HEADER_SIZE

# The columns of the job table, which has one row for each frame. The frame's batch occupies rows
# FIRST to END of the inputs, and its training starts at row START. RATE_SCALE holds a float64.
ANSWER_ROW, ADDRESS, LATENT_DIM, FIRST, START, END, NOISE_KEY, RATE_SCALE = range(8)
JOB_COLUMN_COUNT = 8


class IndexMap(NamedTuple):
    """The indices, in a packed frame, of the P flat weights and of their optimizer state."""

    template: Array  # a packed frame whose weights are all zero
    weights: Array  # [P]
    moments: Array  # [M, P]
    corrections: Array  # [M, P]; the elements of a tensor may share one index


class Storage(NamedTuple):
    """The tiles of one parameter."""

    tile_width: int
    tile_count: int
    row_count: int  # with padding
    table_column: int  # It holds the first tile's offset, and the next column `moment_stride`.

    @property
    def moment_stride(self) -> int:
        return HEADER_SIZE + round_up(self.tile_count * self.row_count * self.tile_width, 16)


class Layout:
    def __init__(
        self,
        graph: OpGraph,
        step: Step,
        moment_count: int,
        get_tile_width: Callable[[Parameter], int],
    ) -> None:
        self.graph, self.moment_count = graph, moment_count
        nodes, parameters = step.nodes, step.parameters
        sizes = [node.size for node in nodes]
        sizes += [size for parameter in parameters for size in (parameter.rows, parameter.columns)]
        sizes += [node.attribute for node in nodes if node.primitive == "slice"]
        sizes += [x for node in nodes if node.primitive == "concatenate" for x in node.attribute]
        self.sizes: list[Size] = list(dict.fromkeys(filter(None, sizes)))  # in table order
        self.table_width = len(self.sizes) + 2 * len(parameters)
        self.storages: dict[Parameter, Storage] = {}
        self.offsets: dict[Parameter, list[int]] = {}  # of the first tile, by action
        self._end = round_up(2 * self.table_width * len(graph.dynamics), 16)
        for index, parameter in enumerate(parameters):
            width = get_tile_width(parameter)
            row_count = round_up(parameter.rows[0], 4) if parameter.rows else 1
            tile_count = math.ceil(parameter.columns[0] / width)
            storage = Storage(width, tile_count, row_count, len(self.sizes) + 2 * index)
            self.storages[parameter], offsets = storage, {}
            copies = parameter.names or parameter.constants
            for copy in dict.fromkeys(copies):
                offsets[copy] = self._end + HEADER_SIZE
                self._end += (1 + moment_count) * storage.moment_stride
            self.offsets[parameter] = [offsets[copy] for copy in copies]
        tiled_sizes = [x.tile_count * x.tile_width for x in self.storages.values()]
        self.max_vector_size = max(tiled_sizes + [size[0] for size in self.sizes])

    def find_norm_limit_indices(self) -> dict[str, int]:
        """Return the index of each matrix's norm limit in a packed frame, by `state_dict` key."""
        return {
            name: offset + NORM_LIMIT
            for parameter, offsets in self.offsets.items()
            for name, offset in zip(parameter.names, offsets, strict=False)
            if parameter.rows
        }

    @functools.lru_cache(maxsize=64)  # noqa: B019 (index maps are large, and layouts are small)
    def build_index_map(self) -> IndexMap:
        spans = self.graph.spans
        weights, corrections, strides = np.full((3, sum(self.graph.sizes.values())), -1)
        for parameter, storage in self.storages.items():
            indices = _compute_element_indices(parameter, storage)
            for name, offset in zip(parameter.names, self.offsets[parameter], strict=False):
                weights[spans[name]] = offset + indices
                corrections[spans[name]] = offset + CORRECTION
                strides[spans[name]] = storage.moment_stride
        unread = np.flatnonzero(weights < 0)
        weights[unread] = corrections[unread] = self._end + np.arange(len(unread))
        strides[unread] = len(unread)
        # A kernel may read up to three floats past the end of a vector.
        template = np.zeros(self._end + (1 + self.moment_count) * len(unread) + 4, np.float32)
        self._fill_template(template)
        shifts = np.arange(1, 1 + self.moment_count)[:, None] * strides
        return IndexMap(template, weights, weights + shifts, corrections + shifts)

    def _fill_template(self, template: Array) -> None:
        table_size = 2 * self.table_width * len(self.graph.dynamics)
        table = template[:table_size].view(np.int64).reshape(-1, self.table_width)
        table[:, : len(self.sizes)] = [size[0] for size in self.sizes]
        for parameter, storage in self.storages.items():
            table[:, storage.table_column] = self.offsets[parameter]
            table[:, storage.table_column + 1] = storage.moment_stride
            for values, offset in zip(parameter.constants, self.offsets[parameter], strict=False):
                template[offset : offset + len(values)] = values


class Program(NamedTuple):
    """A renderer's result. Frames whose sources are equal share one compiled kernel."""

    layout: Layout
    source: str


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def _compute_element_indices(parameter: Parameter, storage: Storage) -> Array:
    """Relative to the first tile, and in the order of the torch tensor's elements."""
    rows, columns = np.indices(((parameter.rows or (1,))[0], parameter.columns[0]), sparse=True)
    tiles, lanes = np.divmod(columns, storage.tile_width)
    indices = (tiles * storage.row_count + rows) * storage.tile_width + lanes
    return (indices.T if parameter.is_transposed else indices).ravel()
