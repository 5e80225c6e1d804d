"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each layer's gradient covariances.

The hidden units of a small network are strongly correlated, which makes plain Adam converge slowly.
All back ends call `apply_gradient`.
"""

from typing import NamedTuple

import numba
import numpy as np

from frame_ecology.types import Array

BETA1, BETA2, NORM_MOMENTUM = 0.9, 0.99, 0.98
CLIP_FACTOR = 2.0  # the maximum gradient norm, as a multiple of its running mean
EPSILON = 1e-12
COVARIANCE_INTERVAL = 4  # One gradient in this many is added to the covariances.
COVARIANCE_DECAY = 0.7  # at each update of the eigenbases


class Layer(NamedTuple):
    """The optimizer state of one weight matrix [M, N], whose last column is the bias."""

    indices: Array  # [M, N] into the flat weights
    first_moment: Array  # [M, N] in the eigenbases
    second_moment: Array  # [M, N] in the eigenbases
    left: Array  # [M, M] eigenvectors in columns
    right: Array  # [N, N]
    left_covariance: Array
    right_covariance: Array

    @classmethod
    def from_indices(cls, indices: Array) -> "Layer":
        left, right = (np.eye(size, dtype=np.float32) for size in indices.shape)
        first_moment, second_moment = np.zeros((2, *indices.shape), np.float32)
        return cls(indices, first_moment, second_moment, left, right, 0 * left, 0 * right)

    def update_eigenbases(self) -> None:
        """Recompute the eigenbases from the covariances, and rotate the moments into them."""
        first_moment = self.left @ self.first_moment @ self.right.T
        overlaps = []
        for basis, covariance in (
            (self.left, self.left_covariance),
            (self.right, self.right_covariance),
        ):
            new_basis = np.linalg.eigh(covariance)[1]
            overlaps.append(np.square(basis.T @ new_basis))
            basis[:] = new_basis
            covariance *= COVARIANCE_DECAY
        self.first_moment[:] = self.left.T @ first_moment @ self.right
        self.second_moment[:] = overlaps[0].T @ self.second_moment @ overlaps[1]


class State(NamedTuple):
    weights: Array  # flat
    scales: Array  # each weight's learning rate multiplier
    decays: Array  # each weight's L2 coefficient
    layers: tuple[Layer, ...]
    statistics: Array  # [2] the update count, and the running mean of the gradient norm


@numba.njit(error_model="numpy", nogil=True, fastmath={"reassoc", "contract"})
def apply_gradient(state: State, gradient: Array, rate: float) -> None:
    """Update `state` in place. A zero or non-finite `gradient` is skipped."""
    weights, scales, decays, layers, statistics = state
    norm = np.float32(0)
    for i in range(len(gradient)):
        norm += gradient[i] * gradient[i]
    norm = np.sqrt(norm)
    if not 0 < norm < np.inf:
        return
    update_count = statistics[0] + 1
    mean_norm = statistics[1] if statistics[0] else norm
    clipped_norm = min(norm, CLIP_FACTOR * mean_norm)
    statistics[0] = update_count
    statistics[1] = mean_norm + (1 - NORM_MOMENTUM) * (clipped_norm - mean_norm)
    clip_scale = np.float32(clipped_norm / norm)
    step_size = np.float32(rate * np.sqrt(1 - BETA2**update_count) / (1 - BETA1**update_count))
    for i in range(len(gradient)):
        gradient[i] = scales[i] * (gradient[i] * clip_scale + decays[i] * weights[i])

    for layer in layers:
        matrix = np.empty_like(layer.first_moment)
        indices, elements = layer.indices.ravel(), matrix.ravel()
        for i in range(len(indices)):
            elements[i] = gradient[indices[i]]
        if update_count % COVARIANCE_INTERVAL == 0:
            _add_in_place(layer.left_covariance.ravel(), np.dot(matrix, matrix.T).ravel())
            _add_in_place(layer.right_covariance.ravel(), np.dot(matrix.T, matrix).ravel())
        rotated = np.dot(np.dot(layer.left.T, matrix), layer.right)
        _apply_adam(rotated.ravel(), layer.first_moment.ravel(), layer.second_moment.ravel())
        direction = np.dot(np.dot(layer.left, rotated), layer.right.T).ravel()
        for i in range(len(indices)):
            weights[indices[i]] -= step_size * scales[indices[i]] * direction[i]


@numba.njit(error_model="numpy")
def _add_in_place(total: Array, addend: Array) -> None:
    for i in range(len(total)):
        total[i] += addend[i]


@numba.njit(error_model="numpy")
def _apply_adam(gradient: Array, first_moment: Array, second_moment: Array) -> None:
    """Update the moments, and overwrite `gradient` with Adam's update direction."""
    for i in range(len(gradient)):
        square = gradient[i] * gradient[i] + np.float32(EPSILON)
        first_moment[i] += np.float32(1 - BETA1) * (gradient[i] - first_moment[i])
        second_moment[i] += np.float32(1 - BETA2) * (square - second_moment[i])
        gradient[i] = first_moment[i] / np.sqrt(second_moment[i])
