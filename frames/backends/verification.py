"""Checks before a run that a back end trains the user's module as plain autograd does."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np
import torch

from frame_ecology.errors import format_error
from frame_ecology.frames import comparison, noise, reference
from frame_ecology.frames.backends.base import StepBackend
from frame_ecology.frames.comparison import Results
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM, FrameSpec
from frame_ecology.types import Array, StepBatch, WorkItem

MIN_TRANSITION_COUNT, MAX_TRANSITION_COUNT = 3, 16  # one per action, within these limits
CACHED_ERRORS: dict[Hashable, str | None] = {}


def find_training_error(backend: StepBackend) -> str | None:
    """Call `compare_with_autograd`, cached by frame, device and training options.

    The test suite covers the built-in frame on the CPU, so that case is skipped.
    """
    if backend.spec.is_built_in and backend.device.type == "cpu":
        return None
    options = backend.optimizer, backend.loss, backend.peek, backend.norm_cap, backend.weight_decay
    key = type(backend), backend.device, options, backend.spec.cache_key
    if key not in CACHED_ERRORS:
        CACHED_ERRORS[key] = compare_with_autograd(backend)
    return CACHED_ERRORS[key]


@torch.inference_mode(False)
def compare_with_autograd(backend: StepBackend) -> str | None:
    """Train one frame on a short random episode in both ways, and describe any mismatch."""
    spec, rng = backend.spec, np.random.default_rng(0)
    weights, trainable_mask = comparison.randomize_zero_parameters(
        spec.build_frame(TYPICAL_LATENT_DIM), spec.initialize_weights(TYPICAL_LATENT_DIM, rng)
    )
    batch = _make_episode(spec, rng)
    try:
        actual = _train_on_backend(replace(backend, gate=math.inf), weights, batch)
    except Exception as error:  # Compilers raise many types, as when Triton finds no C compiler.
        return format_error(error)
    # An update is a difference of float32 weights, and each step rounds those.
    rounding = len(batch.actions) ** 0.5 * np.finfo(np.float32).eps
    tolerances = {
        key: rounding * comparison.compute_norm(values)
        for key, values in _split_updates(spec, weights).items()
    }
    key = comparison.find_mismatch(
        actual,
        lambda initial_weights: _train_reference(backend, initial_weights, batch),
        weights,
        trainable_mask,
        tolerances,
    )
    return key and f"{key} disagrees with autograd"


def _make_episode(spec: FrameSpec, rng: np.random.Generator) -> StepBatch:
    count = min(MAX_TRANSITION_COUNT, max(MIN_TRANSITION_COUNT, spec.action_count))
    actions = np.array([-1, *np.resize(rng.permutation(spec.action_count), count)])
    observations = rng.uniform(-1, 1, (len(actions), spec.observation_dim)).astype(np.float32)
    rate = 0.1 / max(spec.observation_dim, spec.hidden_dim)  # Training is stable at any width.
    rates = np.full(len(actions), rate)
    return StepBatch(torch.from_numpy(observations), actions, np.ones(len(actions), bool), rates)


def _train_on_backend(backend: StepBackend, weights: Array, batch: StepBatch) -> Results:
    state = backend.state_dict(backend.pack_weights(TYPICAL_LATENT_DIM, weights))
    if backend.moment_count == 2:
        state["moments"][1] = 1
        decays = np.array(reference.ADAM_BETAS) ** reference.ADAM_START_STEP
        state["corrections"][:] = 1 - decays[:, None]
    frame = backend.restore_frame(TYPICAL_LATENT_DIM, state)
    batch = batch._replace(observations=backend.upload(batch.observations.numpy()))
    answers = backend.train_batch([WorkItem([frame], batch)])
    outputs = answers.reconstruction[0], answers.prediction[0, 1:]
    # Loading gives a shared weight the same value under each of its names.
    updates = backend.build_module(frame).flatten_weights() - weights
    return _collect_results(backend.spec, updates, *outputs)


def _train_reference(backend: StepBackend, weights: Array, batch: StepBatch) -> Results:
    spec, norm_cap = backend.spec, backend.norm_cap
    norms = spec.compute_initial_norms(TYPICAL_LATENT_DIM)
    limits = {name: norm_cap * norm for name, norm in norms.items()} if norm_cap else {}
    options = reference.TrainingOptions(
        backend.optimizer, backend.weight_decay, backend.loss, backend.peek, limits
    )
    frame = spec.build_module(TYPICAL_LATENT_DIM, weights)
    initial_weights = frame.flatten_weights()
    noise_key = noise.compute_noise_keys(0, ())  # as for the first frame of a default `WorkItem`
    outputs = reference.train_episode(frame, batch, noise_key, options)
    return _collect_results(spec, frame.flatten_weights() - initial_weights, *outputs)


def _collect_results(
    spec: FrameSpec, updates: Array, reconstruction: torch.Tensor, prediction: torch.Tensor
) -> Results:
    return _split_updates(spec, updates) | {
        "the reconstruction": reconstruction.cpu().numpy(),
        "the prediction": prediction.cpu().numpy(),
    }


def _split_updates(spec: FrameSpec, updates: Array) -> Results:
    spans = spec.trace_graph(TYPICAL_LATENT_DIM).spans
    return {f"the update of {name}": updates[span] for name, span in spans.items()}
