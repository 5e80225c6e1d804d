"""Tracing, torch fallback, validation, initialization and inheritance of users' frames."""

import random

import numpy as np
import pytest
import torch
from frame_helpers import (
    MIXED_ARCHITECTURE,
    assert_matches_autograd,
    make_batch,
    make_chain_spec,
    make_frame,
    make_work_item,
)
from torch import nn
from torch.nn import functional

from frame_ecology import Frame, Refused
from frame_ecology.configs.frames import FrameSettings
from frame_ecology.frames import FrameSpec, build_backend, find_unused_frame_keys
from frame_ecology.frames.frame import Architecture
from frame_ecology.frames.inheritance import inherit_from_parent

CPU = torch.device("cpu")


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class CallCounter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x


def make_frame_class(make_hidden_module):
    """Return a frame class whose networks are Linear, `make_hidden_module(hidden)`, Linear."""

    class Custom(Frame):
        def net(self, inputs, hidden, outputs):
            layers = (
                nn.Linear(inputs, hidden),
                make_hidden_module(hidden),
                nn.Linear(hidden, outputs),
            )
            return nn.Sequential(*layers)

    return Custom


def wrap_activation(function):
    return make_frame_class(lambda _: Lambda(function))


class TiedWeights(Frame):
    def __init__(self, sensors, knobs, hidden, actions):
        super().__init__(sensors, knobs, hidden, actions)
        shared = nn.Linear(hidden, hidden)
        for net in self.encoder, self.decoder, *self.dynamics:
            net.insert(2, shared)


class ActionScaled(Frame):
    def move(self, poses, actions):
        return poses + (1 + actions[..., None]) * super().move(poses, actions) / 4


def make_spec_and_settings(frame_class, **overrides):
    settings = FrameSettings(**{"hidden": 9, "rate": 0.01, "deviation": 0.3} | overrides)
    return FrameSpec.from_settings(settings, frame_class, 6, 3), settings


def select_backend(frame_class, name="auto", **overrides):
    return build_backend(name, *make_spec_and_settings(frame_class, **overrides), CPU)


def test_empty_subclass_has_same_initial_weights_as_frame():
    specs = [
        make_spec_and_settings(frame_class, deviation=0.1)[0]
        for frame_class in (Frame, type("Empty", (Frame,), {}))
    ]
    assert np.array_equal(*(make_frame(spec, 4).flatten_weights() for spec in specs))


def test_initial_weights_have_documented_stds():
    stds = [weight.std().item() for weight in make_frame(FrameSpec(90, 48, 1), 100).parameters()]
    expected = [0.1, 0, 0.15, 0, 0.3, 0, 0.15, 0, 0.3, 0, 0.15, 0]
    assert stds == pytest.approx(expected, rel=0.05)


def test_untrained_frame_with_layer_norm_maps_some_observations():
    frame = make_frame(FrameSpec(60, 40, 1, architecture=Architecture(layer_norm=True)), 5)
    observations = torch.tensor(np.random.default_rng(0).choice([-1.0, 1.0], (500, 60))).float()
    residuals = frame.decoder(frame.encoder(observations)) - observations
    assert (residuals.norm(dim=1) < observations.norm(dim=1)).float().mean() > 0.15


def test_custom_initialization_is_kept_and_resampled():
    def make_orthogonal_layer(hidden):
        layer = nn.Linear(hidden, hidden)
        nn.init.orthogonal_(layer.weight)
        return layer

    spec = make_spec_and_settings(make_frame_class(make_orthogonal_layer))[0]
    first, second = (make_frame(spec, 2, seed).encoder[1].weight for seed in (0, 1))
    assert torch.allclose(first @ first.T, torch.eye(9), atol=1e-5) and not torch.equal(
        first, second
    )


@pytest.mark.parametrize(
    ("function", "op_types"),
    [
        (torch.relu_, ["relu"]),
        (lambda x: functional.leaky_relu(x, negative_slope=0.3), ["leaky_relu"]),
        (lambda x: x.sigmoid().reshape(x.shape) / x.shape[-1], ["sigmoid", "affine"]),
        (lambda x: x + functional.layer_norm(x, x.shape[-1:]), ["layer_norm", "add"]),
        (nn.Dropout(0), []),
    ],
)
def test_functional_forms_are_traced(function, op_types):
    spec = make_spec_and_settings(wrap_activation(function))[0]
    assert (spec.validation_error, spec.unsupported_op) == (None, None)
    assert [op.kind for op in spec.trace_graph(2).encoder.ops[1:-1]] == op_types


def overwrite_slice(x):
    x[..., :2].mul_(2)
    return x.tanh()


class BranchOnAction(Frame):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.dynamics[1].append(nn.Tanh())


@pytest.mark.parametrize("frame_class", [TiedWeights, ActionScaled])
@pytest.mark.parametrize("name", ["torch", pytest.param("numba", marks=pytest.mark.long)])
def test_shared_layer_and_action_dependent_factor_match_autograd(name, frame_class):
    backend = select_backend(frame_class, name, gate=1e9, optimizer="momentum")
    assert assert_matches_autograd(backend, [2, 2], make_batch(backend, 6)) == 1


@pytest.mark.parametrize(
    ("frame_class", "cause"),
    [
        (wrap_activation(torch.sin), "`sin`"),
        (wrap_activation(lambda x: x.tanh() + x[..., 1::2].sum(-1, True)), "`getitem`"),
        (wrap_activation(lambda x: x.tanh() if x.abs().max() < 50 else x), "`max`"),
        (make_frame_class(lambda _: nn.PReLU()), "`prelu`"),
        (wrap_activation(overwrite_slice), "`tanh`"),
        (BranchOnAction, "operations that depend on the action"),
    ],
)
def test_unsupported_op_is_reported_and_falls_back_to_torch(frame_class, cause):
    backend = select_backend(frame_class, gate=1e9, optimizer="momentum")
    assert backend.name == "torch" and cause in backend.notice and "slower" in backend.notice
    assert_matches_autograd(backend, [2, 2], make_batch(backend, 6))
    with pytest.raises(Refused, match=cause):
        select_backend(frame_class, "numba")


@pytest.mark.parametrize(
    "frame_class", [wrap_activation(lambda x: x * functional.silu(x).softmax(-1)), ActionScaled]
)
def test_torch_results_are_bitwise_independent_of_stack_and_tf32(frame_class):
    backend, other = (select_backend(frame_class, gate=1e9, optimizer="adam") for _ in range(2))
    alone, in_stack = (make_work_item(backend, [3], 7, start=2) for _ in range(2))
    backend.train_batch([alone])
    torch.set_float32_matmul_precision("medium")
    try:
        other.train_batch(
            [make_work_item(backend, [3] * 18, 9, seed=1, episode_length=3), in_stack]
        )
    finally:
        torch.set_float32_matmul_precision("highest")
    assert torch.equal(alone.frames[0].weights, in_stack.frames[0].weights)


@pytest.mark.parametrize(
    ("frame_class", "cause"),
    [
        (make_frame_class(lambda _: nn.Dropout(1e-9)), "random numbers in Dropout"),
        (make_frame_class(nn.BatchNorm1d), "state in encoder.1.running_mean"),
        (make_frame_class(lambda _: CallCounter()), "state in encoder.1.calls"),
        (
            wrap_activation(lambda x: x * random.uniform(1, 99)),
            "different outputs for the same input",
        ),
        (wrap_activation(lambda x: x - x.mean(0)), "mixes the rows"),
        (wrap_activation(lambda x: x[:, :2]), "cannot be built"),
        (type("Custom", (Frame,), {"forward": lambda _, x, __: x}), "`forward`"),
    ],
)
def test_state_and_randomness_are_refused_with_the_cause(frame_class, cause):
    with pytest.raises(Refused, match=cause):
        select_backend(frame_class)


def test_wrong_output_shape_is_refused_with_both_shapes():
    class WideDecoder(Frame):
        def make_decoder(self, inputs, hidden, outputs):
            return self.net(inputs, hidden, outputs + 1)

    with pytest.raises(Refused, match=r"\(12, 7\) from `decoder`, not \(12, 6\)"):
        select_backend(WideDecoder)


def test_class_edited_between_runs_is_retraced():
    functions = [torch.relu]
    frame_class = wrap_activation(lambda x: functions[0](x))
    before = make_spec_and_settings(frame_class)[0].trace_graph(7)
    functions[0] = torch.tanh
    after = make_spec_and_settings(frame_class)[0].trace_graph(7)
    assert (before.encoder.ops[1].kind, after.encoder.ops[1].kind) == ("relu", "tanh")


def test_unused_frame_settings_are_reported():
    spec, settings = make_spec_and_settings(wrap_activation(torch.relu))
    unused = {key.removeprefix("frames.") for key in find_unused_frame_keys(settings, spec)}
    assert unused == {"activation", "depth", "layer_norm", "norm_limit", "lr_decay_age"}
    spec, settings = make_spec_and_settings(Frame, norm_cap=True, lr_schedule="cosine")
    assert not find_unused_frame_keys(settings, spec)


@pytest.mark.parametrize(
    "spec",
    [
        make_spec_and_settings(Frame, residual=True, depth=2, layer_norm=True)[0],
        make_chain_spec(*MIXED_ARCHITECTURE),
        make_chain_spec(6, 9, [(1, True, None, "ELU", False)], "skip", True),
        make_chain_spec(6, 9, [(1, True, None, "ELU", False)], "tanh"),
        make_spec_and_settings(wrap_activation(torch.sin))[0],
        make_spec_and_settings(TiedWeights)[0],
    ],
)
def test_inheritance_preserves_parent_predictions(spec):
    parent, child, smaller = make_frame(spec, 4), make_frame(spec, 4, 1), make_frame(spec, 3, 1)
    observations = torch.tensor(
        np.random.default_rng(0).normal(1, 1, (50, spec.observation_dim))
    ).float()
    actions = torch.arange(50) % 2
    expected = parent(observations, actions)
    untrained_error = (smaller(observations, actions) - expected).norm()
    inherit_from_parent(child, parent, spec.trace_graph(4), observations)
    inherit_from_parent(smaller, parent, spec.trace_graph(4), observations)
    assert torch.allclose(child(observations, actions), expected, atol=1e-4)
    assert (smaller(observations, actions) - expected).norm() < untrained_error
