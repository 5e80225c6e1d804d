"""Frames that are trained on roll-outs: kernels, data, initialization and inheritance."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from frame_helpers import assert_updates_close, make_frame
from torch import nn

from frame_ecology import Frame, Refused
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.frame import Residual
from frame_ecology.frames.rollouts import learning, on_torch
from frame_ecology.frames.rollouts.backend import build_rollout_backend, get_update_function
from frame_ecology.frames.rollouts.frame import RolloutSpec
from frame_ecology.frames.rollouts.inheritance import inherit_from_parent
from frame_ecology.frames.rollouts.series import Series, simulate_series
from frame_ecology.frames.rollouts.subspace import Subspace, fit_regression

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


class MixedLayers(Frame):
    """Has adjacent linear layers, a layer without bias, a residual block and a parametrized ELU."""

    def net(self, inputs, hidden, outputs):
        inner = Residual(nn.LayerNorm(hidden), nn.Linear(hidden, hidden, bias=False), nn.ELU(0.5))
        plain_norm = nn.LayerNorm(hidden, elementwise_affine=False)
        first, second = nn.Linear(inputs, hidden), nn.Linear(hidden, hidden)
        return nn.Sequential(
            first, second, inner, plain_norm, nn.SiLU(), nn.Linear(hidden, outputs)
        )


SPECS = [
    RolloutSpec(FrameSpec(observation_dim=1, hidden_dim=5, action_count=1)),
    RolloutSpec(
        FrameSpec(observation_dim=3, hidden_dim=8, action_count=3),
        control_dim=2,
        look_back=3,
        stride=2,
    ),
    RolloutSpec(
        FrameSpec(observation_dim=34, hidden_dim=2, action_count=1), control_dim=1, look_back=2
    ),
]
MIXED_SPEC = RolloutSpec(
    FrameSpec(observation_dim=2, hidden_dim=35, action_count=2, frame_class=MixedLayers),
    look_back=2,
)
LONG = pytest.mark.long


def make_random_series(spec, rng, missing_fraction=0.2):
    observations = rng.normal(size=(120, spec.observation_dim)).astype("f")
    observations[rng.random(observations.shape) < missing_fraction] = np.nan
    controls = rng.normal(size=(120, spec.control_dim)).astype("f")
    actions = rng.integers(spec.action_count, size=120)
    return Series(observations, controls, actions, np.arange(120) % 30, spec.action_count)


def make_random_frame(spec, latent_dim, rng):
    weight_count = len(spec.build_frame(latent_dim).flatten_weights())
    return spec.build_module(latent_dim, rng.normal(0, 0.2, weight_count).astype("f"))


def build_all_segments(series, spec):
    starts = np.flatnonzero(series.remaining_rows >= spec.stride)
    return series.build_segments(spec, starts, np.ones(series.observations.shape, bool))


@pytest.mark.parametrize(
    ("name", "spec", "latent_dim"),
    [
        *(("numba", spec, latent_dim) for spec, latent_dim in zip(SPECS, [3, 5, 1], strict=True)),
        pytest.param("triton", SPECS[1], 2, marks=LONG),
        pytest.param("triton", SPECS[2], 1, marks=LONG),
        pytest.param("numba", MIXED_SPEC, 3, marks=LONG),
        pytest.param("triton", MIXED_SPEC, 3, marks=LONG),
    ],
)
def test_kernel_matches_autograd_with_missing_values_and_episode_ends(name, spec, latent_dim):
    pytest.importorskip(name)
    rng = np.random.default_rng(latent_dim)
    frame, data = (
        make_random_frame(spec, latent_dim, rng),
        build_all_segments(make_random_series(spec, rng), spec),
    )
    frame.to(DEVICE if name == "triton" else "cpu")
    horizons = np.array([9, 1, 4] if name == "numba" else [3])  # Triton's interpreter is slow.
    indices = rng.integers(len(data.starts), size=(len(horizons), learning.BATCH_SIZE))
    step_weights = rng.random(10).astype("f")
    updates = learning.Updates(indices, np.full(len(indices), 1e-3), horizons, step_weights)
    actual, expected = (learning.create_optimizer_state(frame, data) for _ in range(2))
    error_sums = get_update_function(name)(frame, actual, data, updates)
    assert error_sums == pytest.approx(
        on_torch.run_updates(frame, expected, data, updates), rel=1e-4
    )
    assert_updates_close(
        spec, latent_dim, frame.flatten_weights(), actual.weights, expected.weights, len(indices)
    )
    for actual_layer, expected_layer in zip(actual.layers, expected.layers, strict=True):
        assert np.abs(expected_layer.first_moment).max() > 0.003
        assert actual_layer.first_moment == pytest.approx(
            expected_layer.first_moment, rel=1e-2, abs=1e-3
        )


def test_rollout_kernel_compiles_for_h100(tmp_path):
    pytest.importorskip("triton")
    command = [sys.executable, Path(__file__).with_name("compile_rollouts_for_h100.py")]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "bytes of machine code" in process.stdout, process.stderr


def test_windows_pad_with_first_row_and_forward_fill_missing_values():
    observations = np.array([[1], [2], [np.nan], [4], [np.nan], [6]], "f")
    controls = 10 * np.arange(1, 7, dtype="f")[:, None]
    series = Series(observations, controls, np.zeros(6, int), np.array([0, 1, 2, 3, 0, 1]))
    spec = RolloutSpec(FrameSpec(1, 1, 1), control_dim=1, look_back=2, stride=2)
    # Columns: observation, observation one step earlier, mean control between them, control.
    assert series.build_windows(spec, np.array([0, 2, 3, 5])).tolist() == [
        [1, 1, 10, 10],
        [2, 1, 15, 30],
        [4, 2, 25, 40],
        [6, 0, 50, 60],
    ]


@pytest.mark.parametrize("spec", SPECS)
def test_simulation_matches_training_rollout_and_ignores_future_observations(spec):
    rng = np.random.default_rng(0)
    frame, series = (
        make_random_frame(spec, 2, rng),
        make_random_series(spec, rng, missing_fraction=0),
    )
    start, steps = np.array([40]), np.arange(1, 6)
    by_rows = simulate_series(frame, series, start, 5 * spec.stride)
    by_steps = series.build_segments(spec, start, series.observations > 0).predict_open_loop(
        frame, steps
    )
    assert torch.allclose(by_rows[:, steps * spec.stride - 1], by_steps, atol=1e-5)
    altered = replace(
        series, observations=np.where(np.arange(120)[:, None] > 40, 9, series.observations)
    )
    assert torch.equal(simulate_series(frame, altered, start, 5 * spec.stride), by_rows)


@pytest.mark.parametrize("spec", [SPECS[1], MIXED_SPEC])
def test_growing_then_shrinking_latent_dim_preserves_predictions(spec):
    rng = np.random.default_rng(0)
    data, parent = (
        build_all_segments(make_random_series(spec, rng), spec),
        make_random_frame(spec, 3, rng),
    )
    expected = data.predict_open_loop(parent, np.arange(4))
    for latent_dim, tolerance in (5, 1e-5), (3, 0.1):
        child = spec.build_module(latent_dim, spec.initialize_weights(latent_dim, rng))
        inherit_from_parent(child, parent, torch.from_numpy(data.windows))
        residuals = data.predict_open_loop(child, np.arange(4)) - expected
        assert residuals.std() < tolerance * expected.std()
        parent = child


def test_regression_excludes_nan_targets():
    rng = np.random.default_rng(0)
    features, matrix = rng.normal(size=(200, 3)), rng.normal(size=(3, 4))
    targets = np.where(rng.random((200, 4)) < 0.3, np.nan, features @ matrix + 2)
    coefficients, offset = fit_regression(features, targets)
    assert coefficients == pytest.approx(matrix, abs=1e-5) and offset == pytest.approx(2, abs=1e-5)


class TanhOutput(Frame):
    def make_decoder(self, inputs, hidden, outputs):
        return nn.Sequential(self.net(inputs, hidden, outputs), nn.Tanh())


class ResidualDynamics(Frame):
    def make_dynamics(self, inputs, hidden, outputs):
        return Residual(self.net(inputs, hidden, outputs))


class ReplacedEncoder(Frame):
    def __init__(self, sensors, knobs, hidden, actions):
        super().__init__(sensors, knobs, hidden, actions)
        self.encoder = nn.Linear(sensors, knobs)


class CustomMove(Frame):
    def move(self, poses, actions):
        return poses + super().move(poses, actions)


class InitializedInConstructor(Frame):
    def __init__(self, *args):
        super().__init__(*args)
        self.decoder[0].weight.data.fill_(0.25)


class PReLUFrame(Frame):
    def net(self, inputs, hidden, outputs):
        return nn.Sequential(nn.Linear(inputs, hidden), nn.PReLU(), nn.Linear(hidden, outputs))


@pytest.mark.parametrize(
    ("frame_class", "message"),
    [
        (TanhOutput, "end with another"),
        (ResidualDynamics, "any width"),
        (ReplacedEncoder, "after they are made"),
        (CustomMove, "overrides `move`"),
        (InitializedInConstructor, "initializes `decoder` in `__init__`.*`make_` method"),
    ],
)
def test_frame_incompatible_with_rollouts_is_refused(frame_class, message):
    with pytest.raises(Refused, match=message):
        build_rollout_backend(
            "auto", RolloutSpec(FrameSpec(2, 4, 1, frame_class=frame_class), control_dim=2), DEVICE
        )


def test_untraceable_frame_trains_all_weights_on_torch():
    spec, rng = RolloutSpec(FrameSpec(2, 4, 1, frame_class=PReLUFrame)), np.random.default_rng(0)
    backend = build_rollout_backend("auto", spec, DEVICE)
    assert backend.name == "torch" and "prelu" in backend.notice
    frame, data = (
        make_random_frame(spec, 2, rng),
        build_all_segments(make_random_series(spec, rng), spec),
    )
    before = frame.flatten_weights()
    plan = learning.TrainingPlan.sample_plan(
        learning.WhitenedSegments.from_segments(data), 32, 0.1, 0.5, rng
    )
    learning.train_frame(frame, plan, get_update_function(backend.name))
    assert (frame.flatten_weights() != before).all()


def make_initialized_spec(initialize_net):
    """Return a spec with a subspace fit, whose class calls `initialize_net` on each network."""

    class Initialized(Frame):
        def net(self, inputs, hidden, outputs):
            net = super().net(inputs, hidden, outputs)
            initialize_net(net)
            return net

    spec = RolloutSpec(FrameSpec(2, 6, 1, frame_class=Initialized), control_dim=1, look_back=2)
    series = make_random_series(spec, np.random.default_rng(0), missing_fraction=0)
    segments = build_all_segments(series, spec)
    subspace = Subspace(segments, series.build_windows(spec, segments.starts + 1), 2)
    return replace(spec, fit_affine_maps=subspace.fit_affine_maps)


def test_custom_hidden_layer_initialization_is_kept_and_resampled():
    spec = make_initialized_spec(lambda net: nn.init.orthogonal_(net[0].weight))
    assert build_rollout_backend("torch", spec, DEVICE).name == "torch"
    for net, other in zip(make_frame(spec, 2).nets, make_frame(spec, 2, seed=1).nets, strict=True):
        hidden, output = net.layers
        assert torch.allclose(
            hidden.weight.T @ hidden.weight, torch.eye(hidden.in_features), atol=1e-5
        )
        assert not torch.equal(hidden.weight, other.layers[0].weight)
        assert hidden.bias.all() and not output.weight.any()
    assert not spec.uses_weight_std


def test_custom_output_layer_initialization_is_added_to_linear_fit():
    def initialize_output_layer(net):
        nn.init.constant_(net[2].weight, 0.01)
        nn.init.constant_(net[2].bias, 0.5)

    spec, default_spec = map(make_initialized_spec, (initialize_output_layer, lambda net: None))
    # At this latent dimension the fit overwrites every random row of the encoder.
    for net, default in zip(
        make_frame(spec, 2).nets, make_frame(default_spec, 2).nets, strict=True
    ):
        assert (net.layers[-1].weight == 0.01).all()
        assert torch.allclose(net.offset, default.offset + 0.5)
        assert torch.equal(net.matrix, default.matrix)
    assert spec.uses_weight_std
