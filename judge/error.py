"""The relative error of a prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor

_EPSILON = torch.tensor(1e-6, dtype=torch.float64)


def compute_error(prediction: Tensor, target: Tensor) -> Tensor:
    """Return |prediction - target| / |target| over the last axis: [..., O] -> [...]."""
    return compute_errors([prediction], target)[0]


def compute_errors(predictions: Sequence[Tensor], target: Tensor) -> list[Tensor]:
    target_norm = compute_norm(target).add_(_EPSILON)
    return [compute_norm(prediction - target) / target_norm for prediction in predictions]


def compute_norm(vectors: Tensor) -> Tensor:
    if vectors.is_cuda:
        return compute_pairwise_norm(vectors)
    return torch.linalg.vector_norm(vectors, dim=-1)


def compute_pairwise_norm(vectors: Tensor) -> Tensor:
    """Sum in a fixed order. CUDA's order depends on the batch size, and so on the other runs."""
    squares, count = vectors * vectors, vectors.shape[-1]
    while count > 1:
        half = count // 2
        squares[..., :half] += squares[..., count - half : count]
        count -= half
    return squares[..., 0].sqrt()
