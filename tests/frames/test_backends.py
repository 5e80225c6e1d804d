"""The default frame on every back end."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from frame_helpers import (
    BACKENDS,
    HAS_GPU,
    assert_matches_autograd,
    make_backend,
    make_batch,
    make_work_item,
    needs_triton,
)
from hypothesis import given
from hypothesis import strategies as st

from frame_ecology.frames import FrameSpec
from frame_ecology.types import WorkItem


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    ("observation_dim", "hidden_dim", "latent_dims"),
    [(10, 12, [1, 3]), (60, 40, [17]), (131, 75, [5])],
)
def test_backend_matches_autograd_when_all_observations_are_mapped(
    name, observation_dim, hidden_dim, latent_dims
):
    backend = make_backend(name, FrameSpec(observation_dim, hidden_dim, 3), gate=9.0)
    steps = 240 if name != "triton" or HAS_GPU else 8  # Triton's interpreter is slow.
    assert assert_matches_autograd(backend, latent_dims, make_batch(backend, steps)) == 1


@needs_triton
@pytest.mark.long
def test_triton_matches_autograd_over_a_full_cycle():
    backend = make_backend("triton", FrameSpec(60, 40, 3), gate=9.0)
    assert assert_matches_autograd(backend, [17], make_batch(backend, 240)) == 1


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(
    ("gate", "min_fraction", "max_fraction"), [(0.01, 0, 0), (1.1, 0.05, 0.95)]
)
def test_backend_matches_autograd_when_gate_rejects_observations(
    name, gate, min_fraction, max_fraction
):
    backend = make_backend(name, FrameSpec(7, 13, 2), gate=gate)
    assert (
        min_fraction
        <= assert_matches_autograd(backend, [2], make_batch(backend, 32))
        <= max_fraction
    )


@pytest.mark.parametrize("name", BACKENDS)
@pytest.mark.parametrize(("observation_dim", "hidden_dim"), [(9, 14), (70, 90)])
def test_peek_norm_cap_and_start_offset_match_autograd(name, observation_dim, hidden_dim):
    backend = make_backend(
        name, FrameSpec(observation_dim, hidden_dim, 2), gate=9.0, peek=True, norm_cap=0.9
    )
    assert_matches_autograd(backend, [3], make_batch(backend, 10), start=5)


@pytest.mark.parametrize("scale", [0.05, 1, 4])
def test_numba_matches_autograd_at_any_gradient_clipping_frequency(scale):
    backend = make_backend("numba", FrameSpec(60, 40, 3), gate=1e9)
    batch = make_batch(backend, 40, episode_length=20)
    assert_matches_autograd(backend, [9], batch._replace(observations=scale * batch.observations))


@given(
    steps=st.lists(st.tuples(st.booleans(), st.booleans(), st.booleans()), min_size=2, max_size=12),
    start=st.integers(0, 1),
)
def test_numba_matches_autograd_for_any_training_grading_and_episode_masks(steps, start):
    backend = make_backend("numba", FrameSpec(10, 12, 4), gate=1e9)
    is_trained, graded, has_previous = np.array(steps).T
    has_previous[0] = False
    batch = make_batch(backend, len(steps), episode_length=99)
    actions, rates = np.where(has_previous, batch.actions, -1), 0.02 * is_trained
    graded[:start] = False
    batch = batch._replace(actions=actions, graded=graded, rates=rates)
    assert_matches_autograd(backend, [3], batch, start)


@pytest.mark.parametrize("name", BACKENDS)
def test_latent_dim_far_above_observation_dim_matches_autograd(name):
    backend = make_backend(name, FrameSpec(5, 12, 1), gate=99.0)
    assert_matches_autograd(backend, [300], make_batch(backend, 6))


@given(
    observation_dim=st.integers(1, 40),
    hidden_dim=st.sampled_from([1, 7, 16, 33, 48, 130]),
    latent_dim=st.integers(1, 20),
)
def test_numba_matches_autograd_at_any_dimensions(observation_dim, hidden_dim, latent_dim):
    backend = make_backend("numba", FrameSpec(observation_dim, hidden_dim, 2), gate=1e6)
    assert_matches_autograd(backend, [latent_dim], make_batch(backend, 4))


@pytest.mark.parametrize("name", BACKENDS)
def test_results_are_bitwise_independent_of_other_frames_in_launch(name):
    backend = make_backend(name, FrameSpec(10, 12, 4), gate=9.0)
    alone = make_work_item(backend, [3], 3)
    joined_items = [make_work_item(backend, [20, 3], 4, seed=1), make_work_item(backend, [2, 3], 3)]
    expected, answers = backend.train_batch([alone]), backend.train_batch(joined_items, threads=2)
    assert torch.equal(alone.frames[0].weights, joined_items[1].frames[1].weights)
    assert torch.equal(expected.prediction[0, 1:3], answers.prediction[3, 1:3])


def test_item_starting_at_batch_end_does_not_affect_next_item():
    backend = make_backend("numba", FrameSpec(10, 12, 4), gate=9.0)
    alone, second = (make_work_item(backend, [3], 16, seed=2) for _ in range(2))
    backend.train_batch([make_work_item(backend, [3], 5, start=5), second])
    backend.train_batch([alone])
    assert torch.equal(alone.frames[0].weights, second.frames[0].weights)


@pytest.mark.parametrize("name", BACKENDS)
def test_nan_weight_gives_nan_outputs_and_no_mapped_observations(name):
    backend = make_backend(name, FrameSpec(10, 12, 4), gate=9.0)
    weights = backend.spec.initialize_weights(3, np.random.default_rng(0))
    weights[0] = np.nan
    answers = backend.train_batch(
        [WorkItem([backend.pack_weights(3, weights)], make_batch(backend, 3))]
    )
    assert answers.reconstruction.isnan().all() and not answers.mapped.any()


@pytest.mark.long
def test_numba_kernels_compile_for_arm_with_simd_fma(tmp_path):
    command = [sys.executable, Path(__file__).with_name("compile_for_arm.py")]
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert [int(count) > 20 for count in process.stdout.split()] == [True, True], process.stderr
