"""Checks before a run that a roll-out kernel's gradients agree with autograd's."""

from collections.abc import Hashable

import numpy as np
import torch

from frame_ecology.errors import format_error
from frame_ecology.frames import comparison
from frame_ecology.frames.comparison import Results
from frame_ecology.frames.rollouts import learning, on_torch, soap
from frame_ecology.frames.rollouts.frame import RolloutFrame, RolloutSpec
from frame_ecology.frames.rollouts.learning import BATCH_SIZE, UpdateFunction, Updates
from frame_ecology.frames.rollouts.series import Segments, Series
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM
from frame_ecology.types import Array

HORIZON = 3
CACHED_ERRORS: dict[Hashable, str | None] = {}


def find_gradient_error(
    spec: RolloutSpec, run_updates: UpdateFunction, device: torch.device
) -> str | None:
    """Call `compare_with_autograd`, cached by frame and device.

    The test suite covers the built-in frame on the CPU, so that case is skipped.
    """
    if spec.frame_spec.is_built_in and device.type == "cpu":
        return None
    key = run_updates, device, spec.trace_graph(TYPICAL_LATENT_DIM), spec.frame_spec.cache_key
    if key not in CACHED_ERRORS:
        CACHED_ERRORS[key] = compare_with_autograd(spec, run_updates, device)
    return CACHED_ERRORS[key]


@torch.inference_mode(False)
def compare_with_autograd(
    spec: RolloutSpec, run_updates: UpdateFunction, device: torch.device
) -> str | None:
    """Name the first tensor whose gradient differs on one random batch, or return None.

    The optimizer is not compared, because all back ends call the same one.
    """
    rng, module = np.random.default_rng(0), spec.build_frame(TYPICAL_LATENT_DIM)
    weights, trainable_mask = comparison.randomize_zero_parameters(module, module.flatten_weights())
    data = _make_data(spec, rng)
    step_weights = np.ones(1 + HORIZON, np.float32)
    updates = Updates(np.arange(BATCH_SIZE)[None], np.zeros(1), np.array([HORIZON]), step_weights)

    def split_gradient(gradient: Array) -> Results:
        spans = spec.trace_graph(TYPICAL_LATENT_DIM).spans
        return {f"the gradient of {name}": gradient[span] for name, span in spans.items()}

    def compute_expected(weights: Array) -> Results:
        return split_gradient(on_torch.compute_gradient(module, weights, data, step_weights)[0])

    try:
        frame = spec.build_module(TYPICAL_LATENT_DIM, weights).to(device)
        gradient = _compute_kernel_gradient(frame, run_updates, data, updates)
    except Exception as error:  # Compilers raise many types, as when Triton finds no C compiler.
        return format_error(error)
    actual = split_gradient(gradient)
    # A gradient that cancels to zero keeps the rounding errors of its terms.
    rounding = float(np.finfo(np.float32).eps) * comparison.compute_norm(gradient)
    tolerances = dict.fromkeys(actual, rounding)
    key = comparison.find_mismatch(actual, compute_expected, weights, trainable_mask, tolerances)
    return key and f"{key} disagrees with autograd"


def _make_data(spec: RolloutSpec, rng: np.random.Generator) -> Segments:
    row_count = BATCH_SIZE + HORIZON * spec.stride
    observations, controls = (
        rng.standard_normal((row_count, width), np.float32)
        for width in (spec.observation_dim, spec.control_dim)
    )
    actions = rng.integers(spec.action_count, size=row_count)
    series = Series(observations, controls, actions, np.arange(row_count), spec.action_count)
    return series.build_segments(spec, np.arange(BATCH_SIZE), np.ones(observations.shape, bool))


def _compute_kernel_gradient(
    frame: RolloutFrame, run_updates: UpdateFunction, data: Segments, updates: Updates
) -> Array:
    """After one update, the optimizer's first moment is a fixed multiple of the gradient."""
    state = learning.create_optimizer_state(frame, data)
    state.scales[:], state.decays[:] = 1, 0
    run_updates(frame, state, data, updates)
    gradient = np.zeros_like(state.weights)
    for layer in state.layers:
        gradient[layer.indices] = layer.first_moment / (1 - soap.BETA1)
    return gradient
