"""Compares a back end's results with a reference, tensor by tensor, allowing for rounding."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn
from torch.overrides import TorchFunctionMode

from frame_ecology.frames.frame import flatten_state_dict, load_flat_weights
from frame_ecology.types import Array

Results = dict[str, Array]  # Keys are phrases such as "the update of encoder.0.bias".

RELATIVE_TOLERANCE = 2e-3
PERTURBATION = 1e-5  # relative; larger than the rounding error of a long float32 sum
PERTURBATION_COUNT = 2
TANH_DERIVATIVE_ERROR = 1e-4  # absolute; a bound for the CPU kernel's rational approximation


class _PerturbTanhDerivative(TorchFunctionMode):
    """In a saturated network, the error of an approximate tanh is a large part of the gradient."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not args or getattr(function, "__name__", "") not in ("tanh", "tanh_"):
            return function(*args, **(kwargs or {}))
        perturbation = TANH_DERIVATIVE_ERROR * (args[0] - args[0].detach())  # Its value is 0.
        return function(*args, **(kwargs or {})) + perturbation


def find_mismatch(
    actual: Results,
    compute_expected: Callable[[Array], Results],
    weights: Array,
    trainable_mask: Array,
    absolute_tolerances: dict[str, float],
) -> str | None:
    """Return the first key at which `actual` differs from `compute_expected(weights)`, or None.

    At a non-differentiable point, or in an ill-conditioned network, rounding alone can change a
    gradient greatly. So a difference counts only if it exceeds the effect of perturbing the
    trainable weights. Each perturbation is applied with both signs, to cover both one-sided cases.
    """
    expected = compute_expected(weights)
    excess_errors = {}
    for key, values in expected.items():
        tolerance = RELATIVE_TOLERANCE * compute_norm(values) + absolute_tolerances.get(key, 0)
        if (excess := _compute_distance(actual[key], values) - tolerance) > 0:
            excess_errors[key] = excess
    rng = np.random.default_rng(0)
    for _ in range(PERTURBATION_COUNT if excess_errors else 0):
        noise = PERTURBATION * trainable_mask * rng.standard_normal(len(weights), np.float32)
        for sign in 1, -1:
            with _PerturbTanhDerivative():
                perturbed = compute_expected((weights * (1 + sign * noise)).astype(np.float32))
            excess_errors = {
                key: excess
                for key, excess in excess_errors.items()
                if excess > 2 * _compute_distance(perturbed[key], expected[key])
            }
    return next(iter(excess_errors), None)


def randomize_zero_parameters(module: nn.Module, weights: Array) -> tuple[Array, Array]:
    """Fill each trainable tensor that is all zero, since it would zero upstream gradients.

    Returns:
        The new flat weights, and a mask of those that are trainable. `module` is overwritten.
    """
    load_flat_weights(module, weights)
    rng = np.random.default_rng(0)
    for parameter in module.parameters():
        if parameter.requires_grad and not parameter.any():
            std = 0.1 / np.sqrt(max(1, parameter.shape[1:].numel()))
            parameter.detach().copy_(parameter.new_tensor(rng.normal(0, std, parameter.shape)))
    state = module.state_dict(keep_vars=True).values()
    mask = np.repeat([entry.requires_grad for entry in state], [entry.numel() for entry in state])
    return flatten_state_dict(module), mask


def compute_norm(values: Array) -> float:
    """Return the Euclidean norm of the finite elements."""
    return float(np.sqrt(np.square(values[np.isfinite(values)], dtype=float).sum()))


def _compute_distance(actual: Array, expected: Array) -> float:
    """Elements at which `expected` has diverged are skipped."""
    is_finite = np.isfinite(expected)
    errors = actual[is_finite] - expected[is_finite]
    return compute_norm(errors) if np.isfinite(errors).all() else np.inf
