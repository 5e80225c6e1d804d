"""A recorded log as a world. The `logs` package reads its files and splits its rows."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from frame_ecology.configs.logs import LogSettings
from frame_ecology.errors import Refused
from frame_ecology.types import Array, Scale, Stream
from frame_ecology.worlds.logs import splits
from frame_ecology.worlds.logs.recording import Recording, append_test_log, read_recording
from frame_ecology.worlds.logs.source import list_files
from frame_ecology.worlds.names import Names, encode_text
from frame_ecology.worlds.world import World

# For roll-outs, the training rows are split into 20 blocks, and every fifth block is graded.
BLOCK_COUNT, GRADED_BLOCK_INTERVAL = 20, 5
GRADED_SEGMENT_INTERVAL = 3  # Every third segment of a stream is graded.
SCHEMA_KEY = "schema"  # The key of the log's schema in the dict that `layout` returns.


class Log(World):
    """Training revisits a log many times, so graded rows are held out to prevent memorisation."""

    seeded = False

    def __init__(self, rng: Generator, device: torch.device, **settings: Any) -> None:
        super().__init__(rng, device)
        self.log, self.splits = open_log(LogSettings(**settings))
        self.data_digest = self.log.digest
        learned, graded, exam = (np.diff(segments).sum() for segments in self.splits)
        counts = f"rows: {learned:,} to learn from, {graded:,} to grade on, {exam:,} for the exam"
        self.notes = [*self.log.notes, counts]
        self.sensors, self.actions = len(self.log.sensors), max(1, len(self.log.labels))
        self.controls = len(self.log.control_names)

    @property
    def needs_masking(self) -> bool:
        """Whether only roll-outs, which mask missing values, can learn from this log."""
        return splits.needs_masking(self.log)

    def build_contiguous_stream(self, exam: bool) -> Stream:
        """Return the full-length segments inside or outside the exam, on the CPU, with NaNs.

        The held-out rows form a few long blocks, so that a long roll-out fits in one.
        """
        log = self.log
        rows, positions = splits.expand_segments(splits.find_contiguous_segments(log, exam))
        blocks = np.arange(len(rows)) * BLOCK_COUNT // len(rows)
        held_out = blocks % GRADED_BLOCK_INTERVAL == GRADED_BLOCK_INTERVAL // 2
        columns = log.readings[rows], log.actions[rows - 1], positions, held_out
        stream = Stream(*map(torch.from_numpy, columns))
        return replace(stream, controls=torch.tensor(log.controls[rows]))

    def stream(self, episodes: int, rng: Generator) -> Stream:
        if self.needs_masking:
            raise Refused(
                f"the log has only {self.log.follows.sum():,} transitions without missing values, "
                "which is too few for one-step training; use rules=rollout, which masks missing "
                "values, or exclude columns with world.ignore"
            )
        is_graded = np.arange(episodes) % GRADED_SEGMENT_INTERVAL == 1
        segments = np.empty((episodes, 2), int)
        for mask, split in (is_graded, self.splits.graded), (~is_graded, self.splits.learned):
            segments[mask] = rng.choice(split, mask.sum(), replace=mask.sum() > len(split))
        # Randomise the start of each graded segment, because the judge may grade only its first
        # rows.
        segments[is_graded, 0] += rng.integers(np.diff(segments[is_graded])[:, 0] // 2)
        return self._build_stream(segments, is_graded)

    def exam(self, episodes: int, rng: Generator) -> Stream:
        """Return all exam rows, regardless of `episodes`."""
        return self._build_stream(self.splits.exam)

    def scale(self, sample: Stream) -> Scale:
        return super().scale(self._build_stream(self.splits.learned))

    def layout(self) -> dict[str, Tensor]:
        layout = {name: torch.tensor(segments) for name, segments in self.splits._asdict().items()}
        layout[SCHEMA_KEY] = encode_text(self.log.schema.model_dump_json())
        return layout | Names(self.log.sensors, self.log.labels, self.log.control_names).to_layout()

    def _build_stream(self, segments: Array, is_graded: Array | None = None) -> Stream:
        rows, positions = splits.expand_segments(segments)
        columns = [self.log.readings[rows], self.log.actions[rows - 1], positions]
        if is_graded is not None:
            columns.append(is_graded.repeat(np.diff(segments)[:, 0]))
        controls = torch.tensor(self.log.controls[rows]) if self.controls else None
        tensors = (torch.from_numpy(column).to(self.device) for column in columns)
        return replace(Stream(*tensors), controls=controls)


def open_log(settings: LogSettings) -> tuple[Recording, splits.Splits]:
    """Read and split a log. The result is cached until one of its files changes."""
    files = list_files(settings)
    if settings.test:
        files += list_files(settings.model_copy(update={"path": settings.test}))
    stats = {file: file.stat() for file in files}
    versions = [(file, stat.st_ctime_ns, stat.st_size) for file, stat in stats.items()]
    return _read_and_split(settings.model_dump_json(), *versions)


@functools.lru_cache(maxsize=4)
def _read_and_split(settings_json: str, *_versions: object) -> tuple[Recording, splits.Splits]:
    settings = LogSettings.model_validate_json(settings_json)
    log = read_recording(settings)
    if settings.test:
        log = append_test_log(log, settings)
    return log, splits.split_rows(log, settings.length)
