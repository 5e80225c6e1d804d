"""Estimates a dataset's stride, look-back, horizons and linear baseline, before any evolution."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from frame_ecology.errors import Refused
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.rollouts.backend import get_update_function
from frame_ecology.frames.rollouts.frame import RolloutFrame, RolloutSpec
from frame_ecology.frames.rollouts.learning import TrainingPlan, WhitenedSegments, train_frame
from frame_ecology.frames.rollouts.series import Segments, Series
from frame_ecology.frames.rollouts.subspace import SUBSPACE_HORIZON, Subspace, fit_regression
from frame_ecology.types import Array

DEFAULT_HIDDEN_DIM = 24
DEFAULT_LEARNING_RATE = 0.005
DEFAULT_WEIGHT_STD = 0.7
LOOK_BACKS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
HORIZONS = 2 ** np.arange(8)
CANDIDATE_DIMS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 24, 32, 48, 64)
MAX_WINDOW_DIM = 256
MAX_TRAINING_SEGMENTS = 100_000
MAX_REGRESSION_ROWS = 6000
RANDOM_FEATURE_COUNT = 64
# `input_mask` is not computed above this sensor count, since the other sensors then make any single
# input redundant.
MAX_INPUT_DETECTION_DIM = 16

# Limits on a channel's change per model step and on prediction errors, in standard deviations.
MAX_SENSOR_CHANGE, MAX_CONTROL_CHANGE = 0.1, 0.3
MAX_HORIZON_ERROR = 0.5
MAX_PREDICTABLE_ERROR = 0.97

# Thresholds on the ratio of the error with look_back=1 to the error with a longer look-back.
WEAK_LOOK_BACK_GAIN, STRONG_LOOK_BACK_GAIN = 1.15, 2
# Thresholds on the ratio of the regression error with given sensors as inputs to the error without
# those sensors.
INFORMATIVE_ERROR_RATIO, UNINFORMATIVE_ERROR_RATIO = 0.7, 0.9


class RegressionData(NamedTuple):
    train_features: Array
    train_targets: Array
    test_features: Array
    test_targets: Array

    def compute_relative_errors(self, feature_mask: Any = ..., sensor: int | None = None) -> Array:
        """Return the test RMSE of each sensor, or of `sensor`, relative to predicting zero."""
        train_targets, targets = self.train_targets, self.test_targets
        if sensor is not None:
            train_targets, targets = train_targets[:, [sensor]], targets[:, [sensor]]
        matrix, offset = fit_regression(self.train_features[:, feature_mask], train_targets)
        residuals = self.test_features[:, feature_mask] @ matrix + offset - targets
        squared_error = np.nansum(np.square(residuals), 0)
        return np.sqrt((squared_error + 1e-12) / (np.nansum(np.square(targets), 0) + 1e-12))


@dataclass(eq=False)
class DatasetProfile:
    """Independent of the run's seed, so all runs on one log get the same estimates."""

    series: Series
    held_out: Array  # [N] True for rows that are only graded, False for training rows
    fixed_look_back: int | None = None

    @functools.cached_property
    def predictable_mask(self) -> Array:
        """The sensors [O] that some regression can predict one row ahead."""
        spec = self._build_base_spec(self._list_look_backs(1)[:4][-1], stride=1)
        data = self._build_one_step_data(spec, nonlinear=True)
        columns = np.arange(data.train_features.shape[1])
        autoregressive_errors = [
            data.compute_relative_errors(columns == sensor, sensor)
            for sensor in range(spec.observation_dim)
        ]
        linear_mask = columns < spec.window_dim + spec.input_dim + spec.control_dim
        errors = [
            np.concatenate(autoregressive_errors),
            data.compute_relative_errors(linear_mask),
            data.compute_relative_errors(),
        ]
        return np.min(errors, 0) < MAX_PREDICTABLE_ERROR

    @property
    def noise_mask(self) -> Array:
        """The sensors [O] that vary but cannot be predicted."""
        return ~self.predictable_mask & (np.ptp(self.series.filled_observations, axis=0) > 0)

    @functools.cached_property
    def target_mask(self) -> Array:
        """The sensors [O] to train and grade on: the predictable ones, or all if there are none."""
        return self.predictable_mask if self.predictable_mask.any() else ~self.predictable_mask

    @functools.cached_property
    def input_mask(self) -> Array:
        """The sensors [O] that resemble inputs: they help to predict others, but not vice versa."""
        observation_dim = self.series.observations.shape[1]
        input_mask = np.zeros(observation_dim, bool)
        if not 2 <= observation_dim <= MAX_INPUT_DETECTION_DIM:
            return input_mask
        spec = self._build_base_spec(self._list_look_backs(self.stride)[:6][-1])
        window_sensors = np.tile(np.arange(observation_dim), spec.look_back)
        column_sensors = np.full(spec.window_dim + spec.input_dim + spec.control_dim, -1)
        column_sensors[: len(window_sensors)] = window_sensors
        data = self._build_one_step_data(spec)
        errors = data.compute_relative_errors()
        for sensor in range(observation_dim):
            errors_without = data.compute_relative_errors(column_sensors != sensor)
            errors_alone = data.compute_relative_errors(np.isin(column_sensors, [sensor, -1]))
            improved = errors < INFORMATIVE_ERROR_RATIO * errors_without
            is_exogenous = errors[sensor] > UNINFORMATIVE_ERROR_RATIO * errors_alone[sensor]
            input_mask[sensor] = is_exogenous and (improved & (errors < errors[sensor])).any()
        return input_mask

    @functools.cached_property
    def stride(self) -> int:
        """The rows per step: as many as `MAX_SENSOR_CHANGE` and `MAX_CONTROL_CHANGE` allow."""
        series, train_rows = self.series, np.flatnonzero(~self.held_out)
        remaining = series.remaining_rows[train_rows]
        max_stride = min(len(train_rows) // 500, int(np.median(remaining)) // 10)
        rows = _subsample_rows(train_rows[remaining >= max_stride], 4 * MAX_REGRESSION_ROWS)
        channels = np.hstack([series.filled_observations[:, self.target_mask], series.inputs])
        is_sensor = np.arange(channels.shape[1]) < self.target_mask.sum()
        limits = np.where(is_sensor, MAX_SENSOR_CHANGE, MAX_CONTROL_CHANGE)

        def compute_variogram(lag: int) -> Array:
            later_rows = rows[~self.held_out[rows + lag]] + lag
            return np.square(channels[later_rows] - channels[later_rows - lag]).mean(0)

        if max_stride < 2:
            return 1
        has_changed = (channels[rows + 1] != channels[rows])[:, is_sensor].any(1)
        rows_per_change = len(rows) / max(1, int(has_changed.sum()))
        # Treat the change between consecutive rows as noise, since no stride can resolve it.
        noise = compute_variogram(1)
        stride = 1
        if noise[is_sensor].max() < MAX_HORIZON_ERROR:
            while stride < max_stride and all(compute_variogram(stride + 1) - noise <= limits**2):
                stride += 1
        return min(max_stride, max(stride if stride > 3 else 1, round(rows_per_change)))

    @functools.cached_property
    def look_back_errors(self) -> dict[int, float]:
        """For each look-back, the error of a linear regression over the next 4 steps at most."""
        look_backs = self._list_look_backs(self.stride)
        longest_spec = self._build_base_spec(look_backs[-1])
        train_starts, test_starts = (
            _subsample_rows(self._find_start_rows(longest_spec, graded), MAX_REGRESSION_ROWS)
            for graded in (False, True)
        )
        steps = np.arange(min(4, self._median_remaining_steps) + 1)

        def build_table(spec: RolloutSpec, starts: Array, graded: bool) -> tuple[Array, Array]:
            data = self._build_segments(spec, starts, graded)
            rows = data.get_row_indices(steps)
            blocks = [data.windows, data.inputs[rows[:, :-1]], data.controls[rows[:, -1]]]
            features = np.hstack([block.reshape(len(starts), -1) for block in blocks])
            return features, data.targets[rows[:, 1:]]

        errors = {}
        for look_back in look_backs:
            spec = self._build_base_spec(look_back)
            features, targets = build_table(spec, train_starts, graded=False)
            matrix, offset = fit_regression(features, targets.reshape(len(features), -1))
            features, targets = build_table(spec, test_starts, graded=True)
            residuals = (features @ matrix + offset).reshape(targets.shape) - targets
            errors[look_back] = _compute_geometric_mean(compute_rmse_by_horizon(residuals))
        return errors

    @functools.cached_property
    def look_back(self) -> int:
        """The linear model's look-back, or 1 if a nonlinear frame does about as well with 1."""
        if self.fixed_look_back:
            return self.fixed_look_back
        look_back = self._linear_look_back
        if look_back == 1 or self.target_mask.sum() == 1:
            return look_back
        # A linear model can benefit from history merely to approximate a nonlinearity, so compare
        # nonlinear frames trained with and without the look-back.
        short, long = (replace(self, fixed_look_back=length) for length in (1, look_back))
        count = len(long.horizons)
        gain = _compute_geometric_mean(short._pilot_errors[:count] / long._pilot_errors[:count])
        # The trial frame's error falls slightly with history even if the state is fully observed,
        # so a weak gain counts only if a nonlinear regression confirms the gain.
        short_error, long_error = map(self._compute_nonlinear_error, (1, look_back))
        is_confirmed = short_error > WEAK_LOOK_BACK_GAIN * long_error
        min_gain = WEAK_LOOK_BACK_GAIN if is_confirmed else STRONG_LOOK_BACK_GAIN
        return look_back if gain > min_gain else 1

    def _compute_nonlinear_error(self, look_back: int) -> float:
        data = self._build_one_step_data(self._build_base_spec(look_back), nonlinear=True)
        return _compute_geometric_mean(data.compute_relative_errors()[self.target_mask])

    @property
    def _linear_look_back(self) -> int:
        """The shortest look-back whose regression error is within 3% of the lowest."""
        errors = self.look_back_errors
        shortest = min(key for key, error in errors.items() if error <= 1.03 * min(errors.values()))
        # A partially observed nonlinear system may need more history than a linear model can use.
        has_hidden_state = shortest > 1 or (self.target_mask.sum() == 1 and errors[1] > 0.05)
        return max(shortest, min(4, max(errors))) if has_hidden_state else 1

    def build_spec(self, frame_spec: FrameSpec) -> RolloutSpec:
        """Return the spec of frames that are initialised from the linear model of their size."""
        max_dim = max(6, self._find_linear_latent_dim(tolerance=1.15) + 2)
        # With look_back=1 an observation is the whole state, so the sensor count bounds `max_dim`.
        if self.look_back == 1:
            max_dim = min(max_dim, int(self.target_mask.sum()))
        spec = self._build_base_spec(self.look_back)
        return replace(
            spec,
            frame_spec=frame_spec,
            max_latent_dim=max_dim,
            fit_affine_maps=self._subspace.fit_affine_maps,
        )

    @functools.cached_property
    def training_data(self) -> WhitenedSegments:
        return WhitenedSegments.from_segments(self.sample_segments(False, MAX_TRAINING_SEGMENTS))

    def sample_segments(self, graded: bool, max_count: int) -> Segments:
        """Return up to `max_count` segments, whose targets are held-out rows if `graded`."""
        spec = self._build_base_spec(self.look_back)
        starts = self._find_start_rows(spec, graded)
        # A held-out block may be shorter than a segment, so also use the segments that start in
        # training rows and reach a held-out row.
        if graded:
            train_starts = self._find_start_rows(spec, graded=False)
            offsets = np.minimum(
                HORIZONS * spec.stride, self.series.remaining_rows[train_starts, None]
            )
            reaches_held_out = self.held_out[train_starts[:, None] + offsets].any(1)
            starts = np.union1d(starts, train_starts[reaches_held_out])
        return self._build_segments(spec, _subsample_rows(starts, max_count), graded)

    @functools.cached_property
    def _subspace(self) -> Subspace:
        segments = self.sample_segments(False, MAX_REGRESSION_ROWS)
        step_count = min(
            SUBSPACE_HORIZON, self._median_remaining_steps, max(2, 128 // self.target_mask.sum())
        )
        last_rows = segments.get_row_indices(np.array([step_count]))[:, 0]
        is_complete = np.append(~self.held_out, False)[last_rows]
        if is_complete.mean() > 0.2:
            segments = segments.select_segments(is_complete)
        spec = self._build_base_spec(self.look_back)
        next_windows = self.series.build_windows(spec, segments.starts + self.stride)
        return Subspace(segments, next_windows, step_count)

    def fit_linear_model(self, latent_dim: int) -> RolloutFrame:
        """Return a linear state-space model, as a frame whose single tanh unit has no effect."""
        frame = self._build_base_spec(self.look_back).build_frame(latent_dim).requires_grad_(False)
        self._subspace.fit_affine_maps(frame)
        return frame

    @functools.cached_property
    def linear_baseline(self) -> RolloutFrame:
        """The linear model of `linear_latent_dim`, fine-tuned on roll-outs if that improves it."""
        if self.look_back < self._linear_look_back:
            return replace(self, fixed_look_back=self._linear_look_back).linear_baseline
        models = [self.fit_linear_model(self.linear_latent_dim) for _ in range(2)]
        self._train_frame(models[1], learning_rate=0.001)
        count = len(self.horizons)
        return min(
            models,
            key=lambda model: _compute_geometric_mean(self.compute_horizon_errors(model)[:count]),
        )

    @functools.cached_property
    def linear_errors(self) -> dict[int, Array]:
        """For each latent dimension, the linear model's RMSE at each of `HORIZONS`."""
        max_dim = max(1, self._subspace.directions.shape[1])
        dims = sorted({min(dim, max_dim) for dim in CANDIDATE_DIMS})
        return {dim: self.compute_horizon_errors(self.fit_linear_model(dim)) for dim in dims}

    @functools.cached_property
    def horizons(self) -> Array:
        """The step counts at which frames are graded: those at which prediction is feasible."""
        return _select_horizons(np.minimum(self._min_linear_errors, self._pilot_errors))

    @functools.cached_property
    def linear_latent_dim(self) -> int:
        """The smallest dimension at which the linear model's error is within 3% of its lowest."""
        return self._find_linear_latent_dim(tolerance=1.03)

    def _find_linear_latent_dim(self, tolerance: float) -> int:
        count = len(_select_horizons(self._min_linear_errors))
        errors = {
            dim: _compute_geometric_mean(rmse[:count]) for dim, rmse in self.linear_errors.items()
        }
        max_error = tolerance * min(errors.values())
        return min(dim for dim, error in errors.items() if error <= max_error)

    @property
    def _min_linear_errors(self) -> Array:
        return np.min(list(self.linear_errors.values()), 0)

    @functools.cached_property
    def _pilot_errors(self) -> Array:
        """The RMSE by horizon of a briefly trained frame, which may beat every linear model."""
        frame_spec = self._build_base_spec(1).frame_spec
        spec = self.build_spec(
            replace(frame_spec, hidden_dim=DEFAULT_HIDDEN_DIM, weight_std=DEFAULT_WEIGHT_STD)
        )
        latent_dim = max(4, min(self.linear_latent_dim, 12))
        weights = spec.initialize_weights(latent_dim, np.random.default_rng(0))
        frame = spec.build_module(latent_dim, weights)
        self._train_frame(frame, DEFAULT_LEARNING_RATE)
        return self.compute_horizon_errors(frame)

    def _train_frame(self, frame: RolloutFrame, learning_rate: float) -> None:
        rng = np.random.default_rng(0)
        plan = TrainingPlan.sample_plan(self.training_data, 50_000, learning_rate, 0.8, rng)
        train_frame(frame, plan, get_update_function("numba"))

    def compute_horizon_errors(self, frame: RolloutFrame) -> Array:
        """Return the RMSE on held-out rows, at each of `HORIZONS` that has enough targets."""
        segments = self._validation_segments
        targets = segments.targets[segments.get_row_indices(HORIZONS)]
        coverage = np.isfinite(targets).any(2).mean(0)
        count = max(1, np.logical_and.accumulate(coverage > coverage[0] / 4).sum())
        predictions = segments.predict_open_loop(frame, HORIZONS[:count]).numpy()
        return compute_rmse_by_horizon(predictions - targets[:, :count])

    @functools.cached_property
    def _validation_segments(self) -> Segments:
        return self.sample_segments(graded=True, max_count=500)

    @functools.cached_property
    def _median_remaining_steps(self) -> int:
        return max(1, int(np.median(self.series.remaining_rows)) // self.stride)

    def _build_base_spec(self, look_back: int, stride: int | None = None) -> RolloutSpec:
        series = self.series
        frame_spec = FrameSpec(series.observations.shape[1], 1, series.action_count)
        return RolloutSpec(frame_spec, series.controls.shape[1], look_back, stride or self.stride)

    def _list_look_backs(self, stride: int) -> list[int]:
        """Return those that leave most of an episode to predict, and 10 steps per regressor."""
        max_window_dim = min(MAX_WINDOW_DIM, (~self.held_out).sum() / stride / 10)
        max_look_back = np.median(self.series.positions) / stride / 2 + 1
        return [
            look_back
            for look_back in LOOK_BACKS
            if look_back <= max_look_back
            and self._build_base_spec(look_back, stride).window_dim <= max_window_dim
        ] or [1]

    def _find_start_rows(self, spec: RolloutSpec, graded: bool) -> Array:
        """Return rows with a full window and a next step. Training spans no held-out row."""
        series, history = self.series, (spec.look_back - 1) * spec.stride
        rows = np.flatnonzero(
            (series.positions >= history) & (series.remaining_rows >= spec.stride)
        )
        held_out_counts = np.append(0, self.held_out.cumsum())
        is_trainable = held_out_counts[rows + spec.stride + 1] == held_out_counts[rows - history]
        rows = rows[self.held_out[rows + spec.stride] if graded else is_trainable]
        if not len(rows):
            raise Refused(
                f"no episode has {history + spec.stride + 1} consecutive observations for "
                f"{'grading' if graded else 'training'} (a look-back of {history} rows and a "
                f"stride of {spec.stride}); use more or longer episodes"
            )
        return rows

    def _build_segments(self, spec: RolloutSpec, starts: Array, graded: bool) -> Segments:
        target_mask = np.outer(self.held_out == graded, self.target_mask)
        return self.series.build_segments(spec, starts, target_mask)

    def _build_one_step_data(self, spec: RolloutSpec, nonlinear: bool = False) -> RegressionData:
        """Return features and next observations, on training rows and on held-out rows.

        `nonlinear` adds random tanh features, since to a linear model a chaotic map can be noise.
        """
        series, arrays = self.series, []
        for graded in False, True:
            rows = _subsample_rows(self._find_start_rows(spec, graded), MAX_REGRESSION_ROWS)
            next_rows = rows + spec.stride
            inputs = series.compute_mean_inputs(rows, spec.stride)
            features = [series.build_windows(spec, rows), inputs, series.controls[next_rows]]
            if nonlinear:
                rng, dim = np.random.default_rng(0), spec.observation_dim
                projection = rng.normal(size=(dim, RANDOM_FEATURE_COUNT)) / dim**0.5
                bias = rng.normal(size=RANDOM_FEATURE_COUNT)
                features.append(np.tanh(series.filled_observations[rows] @ projection + bias))
            arrays += [np.hstack(features), series.observations[next_rows]]
        return RegressionData(*arrays)


def compute_rmse_by_horizon(residuals: Array) -> Array:
    """Return the root mean square [K] of `residuals` [S, K, O], ignoring NaN."""
    counts = np.maximum(1, (~np.isnan(residuals)).sum((0, 2)))
    return np.sqrt(np.nansum(np.square(residuals, dtype=float), (0, 2)) / counts)


def _select_horizons(errors: Array) -> Array:
    return HORIZONS[: max(1, np.logical_and.accumulate(errors < MAX_HORIZON_ERROR).sum())]


def _compute_geometric_mean(errors: Array) -> float:
    return float(np.exp(np.log(np.hypot(errors, 1e-4)).mean()))


def _subsample_rows(rows: Array, max_count: int) -> Array:
    """Use a golden-ratio sequence, which cannot alias with any period of the data."""
    if len(rows) <= max_count:
        return rows
    return rows[np.unique((np.arange(max_count) * 0.6180339887 % 1 * len(rows)).astype(int))]
