"""Subspace identification: a linear state-space model from a regression of future on past rows."""

import numpy as np
import torch

from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.series import Segments
from frame_ecology.types import Array

SUBSPACE_HORIZON = 16  # the number of steps that the latent is fitted to predict
MIN_RIDGE_PER_ROW = 1e-9


def fit_regression(features: Array, targets: Array) -> tuple[Array, Array]:
    """Return the ridge coefficients [X, Y] and intercept [Y] from [S, X] to [S, Y].

    The penalty is the residual variance of least squares, which corresponds to a unit Gaussian
    prior on the coefficients. A NaN in `targets` excludes that row for that column.
    """
    features = np.pad(features.astype(float), [(0, 0), (0, 1)], constant_values=1)
    is_known = ~np.isnan(targets)
    cross_products, full_gram = features.T @ np.nan_to_num(targets), features.T @ features
    squares, identity = np.nansum(np.square(targets, dtype=float), 0), np.eye(len(full_gram))
    min_ridge = MIN_RIDGE_PER_ROW * max(1, len(features))
    columns_by_mask: dict[bytes, list[int]] = {}
    for column, mask in enumerate(is_known.T):
        columns_by_mask.setdefault(mask.tobytes(), []).append(column)
    solution = np.empty_like(cross_products)
    for columns in columns_by_mask.values():
        excluded, products = features[~is_known[:, columns[0]]], cross_products[:, columns]
        gram = full_gram - excluded.T @ excluded
        explained = (np.linalg.solve(gram + min_ridge * identity, products) * products).sum(0)
        degrees_of_freedom = max(1, len(features) - len(excluded) - len(gram))
        variance = max(0, (squares[columns] - explained).mean()) / degrees_of_freedom
        solution[:, columns] = np.linalg.solve(gram + (min_ridge + variance) * identity, products)
    return solution[:-1], solution[-1]


class Subspace:
    """The directions in window space that predict future observations, most predictive first."""

    def __init__(self, segments: Segments, next_windows: Array, horizon: int) -> None:
        """`next_windows` [S, P] are the windows one step after the start of each segment."""
        self.segments, self.next_windows = segments, next_windows
        (count, window_dim), controls = segments.windows.shape, segments.controls
        rows = segments.get_row_indices(np.arange(horizon + 1))
        future_inputs = [segments.inputs[rows[:, :-1]].reshape(count, -1), controls[rows[:, -1]]]
        if segments.stride > 1:
            future_inputs.append(controls[rows[:, :-1]].reshape(count, -1))
        # A window ends with the current controls, which are a future input and not state.
        self.past_dim = window_dim - controls.shape[1]
        past = segments.windows[:, : self.past_dim]
        targets = segments.targets[rows[:, 1:]].reshape(count, -1)
        matrix = fit_regression(np.hstack([past, *future_inputs]), targets)[0][: self.past_dim]

        self.mean = past.mean(0, dtype=float)
        predictions = (past - self.mean) @ matrix
        variances, axes = np.linalg.eigh(predictions.T @ predictions / count)
        ranked = np.flatnonzero(variances > 1e-12 * max(variances[-1], 1e-12))[::-1]
        self.directions = matrix @ axes[:, ranked] / np.sqrt(variances[ranked])  # [past_dim, rank]

    def fit_affine_maps(self, frame: RolloutFrame) -> None:
        """Fit the affine maps of `frame`. Encoder rows beyond the subspace's rank are unchanged."""
        segments, directions = self.segments, self.directions[:, : frame.knobs]
        rank, starts = directions.shape[1], segments.starts
        frame.encoder.matrix[:rank] = 0
        frame.encoder.matrix[:rank, : self.past_dim] = torch.tensor(directions.T)
        frame.encoder.offset[:rank] = torch.tensor(-self.mean @ directions)
        latents = frame.encoder(torch.from_numpy(segments.windows)).numpy()
        next_latents = frame.encoder(torch.from_numpy(self.next_windows)).numpy()
        inputs, controls = segments.inputs[starts], segments.controls[starts]
        transition = fit_regression(np.hstack([latents, inputs]), next_latents)[0][: frame.knobs]
        transition /= max(1, np.abs(np.linalg.eigvals(transition)).max())  # spectral radius <= 1
        input_matrix, offset = fit_regression(inputs, next_latents - latents @ transition)
        dynamics = np.vstack([transition - np.eye(frame.knobs), input_matrix]), offset
        decoder = fit_regression(np.hstack([latents, controls]), segments.targets[starts])
        for net, (matrix, bias) in (frame.dynamics, dynamics), (frame.decoder, decoder):
            net.matrix.copy_(torch.tensor(matrix.T))
            net.offset.copy_(torch.tensor(bias))
