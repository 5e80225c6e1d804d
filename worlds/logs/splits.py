"""Split a log's rows into those to learn from, those to grade on, and the exam."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from frame_ecology.worlds.logs.recording import MIN_TRANSITIONS, Recording
from frame_ecology.worlds.logs.table import Array

EXAM_FRACTION, MAX_EXAM_ROWS = 0.15, 50_000
GRADED_INTERVAL = 4  # One of every GRADED_INTERVAL segments outside the exam is graded.


class Splits(NamedTuple):
    """Each field is [segments, 2]: a start row and an exclusive end row.

    The field names are keys in the stored layout.
    """

    learned: Array
    graded: Array
    exam: Array


def split_rows(log: Recording, max_length: int) -> Splits:
    """The split is independent of the run's seed, so no seed trains on another's exam."""
    rng = np.random.default_rng(0)
    follows = log.is_contiguous if needs_masking(log) else log.follows
    is_usable = follows | np.roll(follows, -1)
    is_exam = _select_exam_rows(log, is_usable, rng)
    max_length = min(max_length, max(5, int((is_usable & ~log.is_test).sum()) // 50))
    segments = _subdivide_segments(_find_segments(follows, ~is_exam), max_length)
    is_graded = rng.permutation(len(segments)) % GRADED_INTERVAL == 0
    return Splits(segments[~is_graded], segments[is_graded], _find_segments(follows, is_exam))


def find_contiguous_segments(log: Recording, exam: bool) -> Array:
    """Return the segments [N, 2] inside or outside the exam. Missing readings split none."""
    # If few values are missing, select the same exam rows as `split_rows`, because `discover`
    # profiles the non-exam rows before it selects a learner.
    is_mostly_complete = log.follows.sum() >= 0.8 * log.is_contiguous.sum()
    follows = log.follows if is_mostly_complete and not needs_masking(log) else log.is_contiguous
    is_exam = _select_exam_rows(log, follows | np.roll(follows, -1), np.random.default_rng(0))
    return _find_segments(log.is_contiguous, is_exam if exam else ~is_exam)


def needs_masking(log: Recording) -> bool:
    """Return whether there are too few complete transitions to train without masking."""
    return bool((log.follows & ~log.is_test).sum() < MIN_TRANSITIONS)


def expand_segments(segments: Array) -> tuple[Array, Array]:
    """Return the index of each row in `segments` [N, 2], and its position in its segment."""
    lengths = np.diff(segments)[:, 0]
    positions = _concatenate_ranges(lengths)
    return segments[:, 0].repeat(lengths) + positions, positions


def _select_exam_rows(log: Recording, is_usable: Array, rng: Generator) -> Array:
    """Select the test log; or else whole episodes; or the last rows, if one episode dominates."""
    if log.is_test.any():
        return log.is_test
    total, sizes = is_usable.sum(), np.bincount(log.episodes[is_usable])
    target = min(EXAM_FRACTION * total, MAX_EXAM_ROWS)
    candidates = rng.permutation(np.flatnonzero(sizes <= total / 2))
    selected = candidates[: np.searchsorted(sizes[candidates].cumsum(), target) + 1]
    if sizes[selected].sum() >= target / 2:
        return np.isin(log.episodes, selected)
    return is_usable.cumsum() > total - target


def _find_segments(follows: Array, mask: Array) -> Array:
    """Return the runs [N, 2] of two or more consecutive rows within `mask`."""
    edges = np.diff((follows & mask & np.roll(mask, 1)).astype(int), append=0)
    return np.stack([np.flatnonzero(edges > 0), np.flatnonzero(edges < 0) + 1], 1)


def _subdivide_segments(segments: Array, max_length: int) -> Array:
    """Divide each segment into equal parts of at most `max_length` rows."""
    part_counts = np.ceil(np.diff(segments)[:, 0] / max_length).astype(int)
    start, end = segments.repeat(part_counts, 0).T
    part, part_count = _concatenate_ranges(part_counts), part_counts.repeat(part_counts)
    starts = start + (end - start) * part // part_count
    ends = start + (end - start) * (part + 1) // part_count
    return np.stack([starts, ends], 1)


def _concatenate_ranges(lengths: Array) -> Array:
    """Map [2, 3] to [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
