"""The evaluation of a roll-out winner against the baselines."""

import itertools
from typing import Any

import numpy as np
import torch

from frame_ecology.ecology.dataset_profile import compute_rmse_by_horizon
from frame_ecology.ecology.rollout_dataset import RolloutDataset
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.series import simulate_series
from frame_ecology.judge.stretches import average_over_horizons
from frame_ecology.learners.evaluation import (
    LATENT_SAMPLE_COUNT,
    MAX_WARM_UP_ROWS,
    OpenLoopModel,
    RunEvaluation,
    compute_out_of_range_fraction,
    find_open_loop_starts,
    gather_future_rows,
)
from frame_ecology.learners.rollout import exam
from frame_ecology.learners.winner import Winner
from frame_ecology.records.record import Record
from frame_ecology.stats.dimension_estimate import Diagnostics, SeedResult
from frame_ecology.types import Array

MAX_VERDICT_SEGMENTS = 2000
MAX_VALIDATION_STEPS = 3000
# Open-loop errors are clipped to this value, above which they do not distinguish the seeds.
MAX_OPEN_LOOP_ERROR = 0.5


class RolloutEvaluation(RunEvaluation):
    def __init__(self, episodes: RolloutDataset, record: Record, winner: Winner) -> None:
        super().__init__(episodes, record, winner)
        self.profile, self.exam_series = episodes.profile, exam.build_exam_series(episodes)
        self.frame: RolloutFrame = winner.frame  # type: ignore[assignment]
        self.linear_model = linear = self.profile.linear_baseline
        self.warm_up_rows = max(MAX_WARM_UP_ROWS, linear.spec.look_back * self.profile.stride)
        self.models = {
            "winner": _build_open_loop_model(self.frame),
            "linear": _build_open_loop_model(linear),
        }

    def compute_linear_exam_error(self) -> float:
        return exam.compute_one_step_errors(self.linear_model, self.exam_series)["winner"]

    def sample_latents(self) -> tuple[Array, Array, Array]:
        """Sample pairs of consecutive latents."""
        segments = self.profile.sample_segments(graded=False, max_count=LATENT_SAMPLE_COUNT // 2)
        inputs = torch.from_numpy(segments.inputs[segments.starts, None])
        latents = self.frame.roll_out_latents(torch.from_numpy(segments.windows), inputs)
        controls = torch.zeros(*latents.shape[:2], self.frame.spec.control_dim)
        observations = self.frame.decode(latents, controls)
        follows = np.tile([False, True], len(latents))
        return latents.flatten(0, 1).numpy(), observations.flatten(0, 1).numpy(), follows

    def apply_verdict_errors(self, seed: SeedResult) -> SeedResult:
        """Use the exam errors at the graded horizons, on the graded sensors."""
        series, profile = self.exam_series, self.profile
        # Use the linear model's spec, whose look-back is at least as long as the winner's.
        spec = self.linear_model.spec
        rows = np.flatnonzero(series.remaining_rows >= spec.stride)
        rows_with_history = rows[series.positions[rows] >= (spec.look_back - 1) * spec.stride]
        rows = rows_with_history if len(rows_with_history) else rows
        rows = rows[:: len(rows) // MAX_VERDICT_SEGMENTS + 1]
        target_mask = np.broadcast_to(profile.target_mask, series.observations.shape)
        segments = series.build_segments(spec, rows, target_mask)
        horizons = profile.horizons[profile.horizons <= max(1, segments.lengths.max(initial=0))]
        targets = segments.targets[segments.get_row_indices(horizons)]
        winner_segments = segments._replace(windows=series.build_windows(self.frame.spec, rows))
        predictions = {
            "winner": winner_segments.predict_open_loop(self.frame, horizons).numpy(),
            "linear": segments.predict_open_loop(self.linear_model, horizons).numpy(),
            "persistence": series.filled_observations[rows, None],
            "mean": 0,
        }
        errors: dict[str, Any] = {
            name: average_over_horizons(compute_rmse_by_horizon(prediction - targets))
            for name, prediction in predictions.items()
        }
        return seed._replace(**errors)

    def compute_diagnostics(self) -> Diagnostics:
        profile, series = self.profile, self.profile.series
        horizon_errors = self._compute_horizon_errors()
        larger_linear_errors = [
            average_over_horizons(errors[: len(horizon_errors)])
            for latent_dim, errors in profile.linear_errors.items()
            if latent_dim > self.frame.knobs
        ]
        training_rows = np.hstack([series.observations, series.controls])[~profile.held_out]
        exam_rows = np.hstack([self.exam_series.observations, self.exam_series.controls])
        return Diagnostics(
            steps_per_column=len(training_rows) / profile.stride / training_rows.shape[1],
            out_of_range_fraction=compute_out_of_range_fraction(training_rows, exam_rows),
            larger_model_ratio=self._compute_larger_model_ratio(
                average_over_horizons(horizon_errors), *larger_linear_errors
            ),
            one_step_error=float(horizon_errors[0]),
            suspected_inputs=self._get_sensor_names(profile.input_mask),
        )

    def compute_validation_error(self) -> float:
        """Multiply the capped open-loop error by the graded horizons' error, on held-out rows."""
        profile, series = self.profile, self.profile.series
        max_rows = MAX_VALIDATION_STEPS * profile.stride
        starts, row_count = find_open_loop_starts(series, self.warm_up_rows, max_rows)
        graded = np.where(
            np.outer(profile.held_out, profile.target_mask), series.observations, np.nan
        )
        targets = gather_future_rows(series, graded, starts, row_count)
        residuals = self.models["winner"](series, starts, row_count) - targets
        error = min(MAX_OPEN_LOOP_ERROR, compute_rmse_by_horizon(residuals.reshape(-1, 1, 1))[0])
        return float(error * average_over_horizons(self._compute_horizon_errors()))

    def describe_training(self, reason: str | None) -> list[str]:
        profile, suffix = self.profile, f", since {reason}" if reason else ""
        return [
            f"frames learned from roll-outs{suffix} (rows per step: {profile.stride}; look-back: "
            f"{profile.look_back} steps; longest graded horizon: {profile.horizons[-1]} steps)"
        ]

    def list_remarks(self) -> list[str]:
        noise_sensors = self._get_sensor_names(self.profile.noise_mask)
        if not (noise_sensors and self.profile.predictable_mask.any()):
            return []
        return [f"only noise, and so neither graded nor counted: {', '.join(noise_sensors)}"]

    def compute_observation_stds(self) -> Array:
        return np.ones(len(self.winner.sensors))

    def _get_mean_observation(self) -> Array:
        return np.zeros(1)

    def _compute_horizon_errors(self) -> Array:
        return self.profile.compute_horizon_errors(self.frame)[: len(self.profile.horizons)]

    def _get_sensor_names(self, mask: Array) -> list[str]:
        return list(itertools.compress(self.winner.sensors, mask))


def _build_open_loop_model(frame: RolloutFrame) -> OpenLoopModel:
    return lambda series, starts, count: simulate_series(frame, series, starts, count).numpy()
