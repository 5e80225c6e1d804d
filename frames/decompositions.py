"""Torch functions that the tracer records as compositions of simpler ones.

Each has the parameters of its namesake. It raises `NotImplementedError` for unsupported values.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _reduce_loss(losses: Tensor, reduction: str, *unsupported_arguments: Any) -> Tensor:
    if any(argument is not None for argument in unsupported_arguments):
        raise NotImplementedError
    return losses if reduction == "none" else getattr(losses, reduction)()


def compute_gru_cell(
    x: Tensor, state: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Any = None, b_hh: Any = None
) -> Tensor:
    x_reset, x_update, x_new = functional.linear(x, w_ih, b_ih).chunk(3, -1)
    h_reset, h_update, h_new = functional.linear(state, w_hh, b_hh).chunk(3, -1)
    candidate = (x_new + (x_reset + h_reset).sigmoid() * h_new).tanh()
    return candidate + (x_update + h_update).sigmoid() * (state - candidate)


def compute_glu(x: Tensor, dim: int = -1) -> Tensor:
    values, gates = x.chunk(2, dim)
    return values * gates.sigmoid()


def compute_mse_loss(
    x: Tensor, target: Tensor, reduction: str = "mean", **deprecated: Any
) -> Tensor:
    return _reduce_loss((x - target).square(), reduction, *deprecated.values())


def compute_l1_loss(
    x: Tensor, target: Tensor, reduction: str = "mean", **deprecated: Any
) -> Tensor:
    return _reduce_loss((x - target).abs(), reduction, *deprecated.values())


def compute_huber_loss(
    x: Tensor, target: Tensor, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Tensor:
    clipped = (x - target).clamp(-delta, delta).detach()
    return _reduce_loss(clipped * (x - target - clipped / 2), reduction, weight)


def compute_smooth_l1_loss(
    x: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0, **deprecated: Any
) -> Tensor:
    losses = compute_huber_loss(x, target, "none", beta) / beta if beta else (x - target).abs()
    return _reduce_loss(losses, reduction, *deprecated.values())


def compute_normalize(
    x: Tensor, p: float = 2.0, dim: int = 1, eps: float = 1e-12, out: Any = None
) -> Tensor:
    if out is not None:
        raise NotImplementedError
    return x / x.norm(p, dim, keepdim=True).clamp(min=eps)


def compute_cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    return (compute_normalize(x1, 2, dim, eps) * compute_normalize(x2, 2, dim, eps)).sum(dim)


def compute_rms_norm(
    x: Tensor, normalized_shape: Any, weight: Any = None, eps: Any = None
) -> Tensor:
    eps = torch.finfo(x.dtype).eps if eps is None else eps
    y = x * (x.square().mean(-1, keepdim=True) + eps).rsqrt()
    return y if weight is None else y * weight


def compute_power(x: Tensor, exponent: Any) -> Tensor:
    if not isinstance(exponent, int | float) or abs(exponent) not in (0.5, 1, 2, 3, 4):
        raise NotImplementedError
    if exponent < 0:
        return compute_power(x, -exponent).reciprocal()
    if exponent in (0.5, 1):
        return x.clone() if exponent == 1 else x.sqrt()
    return x.square() if exponent == 2 else x * compute_power(x, exponent - 1)


DECOMPOSITIONS: dict[str, Callable[..., Tensor]] = {
    "cosine_similarity": compute_cosine_similarity,
    "glu": compute_glu,
    "gru_cell": compute_gru_cell,
    "huber_loss": compute_huber_loss,
    "l1_loss": compute_l1_loss,
    "mse_loss": compute_mse_loss,
    "normalize": compute_normalize,
    "pow": compute_power,
    "rms_norm": compute_rms_norm,
    "smooth_l1_loss": compute_smooth_l1_loss,
}
