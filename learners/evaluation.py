"""Evaluate a finished run's winner against baselines, one step ahead and in open loop."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from frame_ecology.ecology.dataset_profile import compute_rmse_by_horizon
from frame_ecology.ecology.episodes import Episodes
from frame_ecology.frames.rollouts.series import Series
from frame_ecology.judge.stretches import compute_error_odds
from frame_ecology.learners.angle_detection import MAX_LATENT_DIM, count_angles
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Record
from frame_ecology.stats.dimension_estimate import Diagnostics, SeedResult
from frame_ecology.types import Array

# The number of rows observed before an open-loop run, limited to a quarter of an episode.
MAX_WARM_UP_ROWS = 50
# The maximum length of an open-loop run; a longer episode is split into several runs.
MAX_OPEN_LOOP_ROWS = 20_000
MAX_OPEN_LOOP_VALUES = 2_000_000  # The limit on open-loop run count * rows per run * sensor count.
LATENT_SAMPLE_COUNT = 3000
# Maps a series, start rows [S] and a row count T to the predictions [S, T, O] after each start.
OpenLoopModel = Callable[[Series, Array, int], Array]


class OpenLoopRuns(NamedTuple):
    """Open-loop predictions of the exam, scaled as in training."""

    targets: Array  # [S, T, O] the true observations; NaN where missing or after an episode's end
    predictions: dict[str, Array]  # maps each model's name to its predictions [S, T, O]

    def compute_errors(self) -> dict[str, Array]:
        """Return each model's RMSE by sensor [O]."""
        return {
            name: compute_rmse_by_horizon((predictions - self.targets).swapaxes(1, 2))
            for name, predictions in self.predictions.items()
        }


class RunEvaluation(ABC):
    """What `discover` needs from one run. Each learner has a subclass."""

    warm_up_rows = MAX_WARM_UP_ROWS
    exam_series: Series
    models: dict[str, OpenLoopModel]  # the open-loop predictors, keyed by "winner" and "linear"

    def __init__(self, episodes: Episodes, record: Record, winner: Winner) -> None:
        self.episodes, self.record, self.winner = episodes, record, winner

    @abstractmethod
    def compute_linear_exam_error(self) -> float: ...

    @abstractmethod
    def sample_latents(self) -> tuple[Array, Array, Array]:
        """Return the arguments of `count_angles`, from data outside the exam."""

    @abstractmethod
    def apply_verdict_errors(self, seed: SeedResult) -> SeedResult:
        """Return `seed` with its errors replaced by those on which the verdict is based."""

    @abstractmethod
    def compute_diagnostics(self) -> Diagnostics: ...

    def compute_validation_error(self) -> float:
        """Return the error by which the best seed is selected."""
        return float(self.record.result["validation_error"])

    def describe_training(self, reason: str | None) -> list[str]:
        """Return remarks on how the frames were trained. `reason` is why `discover` chose that."""
        return []

    def list_remarks(self) -> list[str]:
        return []

    @functools.cached_property
    def angle_count(self) -> int:
        """The number of angles that the winner encodes in two latent dimensions."""
        return count_angles(*self.sample_latents()) if self.winner.knobs <= MAX_LATENT_DIM else 0

    @functools.cached_property
    def has_redundant_dim(self) -> bool:
        return False

    def summarize_seed(self) -> SeedResult:
        result = self.record.result
        return SeedResult(
            seed=self.record.settings["seed"],
            size=result["winner_dim"] - self.angle_count - self.has_redundant_dim,
            winner=result["exam_error"],
            persistence=result["persistence_error"],
            linear=self.compute_linear_exam_error(),
            mean=result["mean_error"],
            cut_short=not result.get("settled", True),
        )

    def run_open_loop(self) -> OpenLoopRuns:
        series = self.exam_series
        starts, row_count = find_open_loop_starts(series, self.warm_up_rows, MAX_OPEN_LOOP_ROWS)
        targets = gather_future_rows(series, series.observations, starts, row_count)
        predictions = {
            name: model(series, starts, row_count) for name, model in self.models.items()
        }
        predictions["persistence"] = np.broadcast_to(
            series.filled_observations[starts, None], targets.shape
        )
        predictions["mean"] = np.broadcast_to(self._get_mean_observation(), targets.shape)
        return OpenLoopRuns(
            targets, {name: np.nan_to_num(rows, nan=np.inf) for name, rows in predictions.items()}
        )

    def compute_observation_stds(self) -> Array:
        """Return the scaled observations' standard deviations [O]: 1 unless `world.raw`."""
        stds = self.exam_series.filled_observations.std(0)
        return np.where(self.episodes.world.raw & (stds > 0), stds, 1)

    def _get_mean_observation(self) -> Array:
        return self.episodes.get_mean_observation().cpu().numpy()

    def _compute_larger_model_ratio(self, winner_error: Any, *other_errors: Any) -> float:
        """Return the lowest error odds of larger frames and `other_errors`, over the winner's."""
        larger = self.record.frames.query(f"age > 0 and size > {self.winner.knobs}")
        min_error = np.min([*larger["prediction"].dropna(), *other_errors], initial=np.inf)
        return float(compute_error_odds(min_error) / compute_error_odds(winner_error))


def compute_out_of_range_fraction(training_rows: Array, exam_rows: Array) -> float:
    """Return the largest fraction of an exam column that is outside its training range by 5%."""
    low, high = np.fmin.reduce(training_rows), np.fmax.reduce(training_rows)
    margin = 0.05 * (high - low) + 1e-6
    is_outside = (exam_rows < low - margin) | (exam_rows > high + margin)
    return float(is_outside.mean(0).max())


def find_open_loop_starts(series: Series, warm_up_rows: int, max_rows: int) -> tuple[Array, int]:
    """Return the last observed row [S] of each open-loop run, and the runs' length in rows."""
    lengths = series.remaining_rows[series.positions == 0] + 1
    median_length = int(np.median(lengths.repeat(lengths)))
    warm_up_rows = min(warm_up_rows, max(1, median_length // 4))
    row_count = min(max_rows, median_length - warm_up_rows)
    offsets = series.positions - (warm_up_rows - 1)
    starts = np.flatnonzero(
        (offsets >= 0) & (offsets % row_count == 0) & (series.remaining_rows > 0)
    )
    max_runs = max(1, MAX_OPEN_LOOP_VALUES // row_count // series.observations.shape[1])
    return starts[:max_runs], row_count


def gather_future_rows(series: Series, table: Array, starts: Array, row_count: int) -> Array:
    """Return the rows [S, row_count, ...] of `table` after each start, NaN after an episode."""
    offsets, rows_left = np.arange(1, row_count + 1), series.remaining_rows[starts, None]
    rows = table[starts[:, None] + np.minimum(offsets, rows_left)]
    return np.where((offsets <= rows_left)[..., None], rows, np.nan)
