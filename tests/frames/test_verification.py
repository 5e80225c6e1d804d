"""Injected gradient faults must fail both the pre-run check and the comparison in these tests."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from frame_helpers import (
    MIXED_ARCHITECTURE,
    assert_matches_autograd,
    make_backend,
    make_batch,
    make_chain_spec,
)
from torch import nn

from frame_ecology import Frame, Refused
from frame_ecology.configs.frames import FrameSettings
from frame_ecology.frames import FrameSpec, build_backend, comparison
from frame_ecology.frames.backends import torch_stack, verification
from frame_ecology.frames.backends.on_numba import NumbaBackend
from frame_ecology.frames.backends.on_torch import TorchBackend, UnstackedTorchBackend
from frame_ecology.frames.frame import Architecture
from frame_ecology.frames.rollouts import backend as rollouts
from frame_ecology.frames.rollouts import on_numba as rollout_kernel
from frame_ecology.frames.rollouts import verification as rollout_verification
from frame_ecology.frames.rollouts.frame import RolloutSpec

CPU = torch.device("cpu")
SETTINGS = FrameSettings(hidden=12, rate=0.01, deviation=0.3)
SPEC = FrameSpec(10, 12, 2)
TENSOR_NAMES = list(SPEC.trace_graph(3).spans)
FAULT_FACTORS = [0.0, -1.0, 0.5, 1.05]  # dropped, sign-flipped, and two scales


def inject_gradient_fault(name, factor):
    """Multiply one tensor's gradient in the torch back end, before clipping and the optimizer."""
    initialize = torch_stack.Stack.__init__

    def initialize_with_fault(stack, *args, **kwargs):
        initialize(stack, *args, **kwargs)
        stack.leaves[name].register_hook(lambda gradient: factor * gradient)

    return mock.patch.object(torch_stack.Stack, "__init__", initialize_with_fault)


def list_missed_faults(optimizer, names, factors):
    """Return the faults missed by the pre-run check, and by `assert_matches_autograd`."""
    missed_before_run, missed_in_tests = [], []
    for fault in itertools.product(names, factors):
        backend = UnstackedTorchBackend(SPEC, CPU, gate=1e9, optimizer=optimizer)
        batch = make_batch(backend, 3)._replace(actions=np.array([-1, 0, 1]))
        with inject_gradient_fault(*fault):
            if not verification.compare_with_autograd(backend):
                missed_before_run.append(fault)
            try:
                assert_matches_autograd(backend, [3], batch)
            except AssertionError:
                continue
            missed_in_tests.append(fault)
    return missed_before_run, missed_in_tests


def test_gradient_faults_are_detected():
    names = ["encoder.0.bias", "decoder.2.weight", "dynamics.1.0.weight"]
    assert list_missed_faults("sgd", names, FAULT_FACTORS) == ([], [])


def test_correct_gradient_is_not_reported():
    fault = "encoder.0.bias", 1.0
    assert list_missed_faults("sgd", fault[:1], fault[1:]) == ([fault], [fault])


@pytest.mark.long
@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
def test_gradient_fault_in_any_tensor_is_detected(optimizer):
    missed_before_run, missed_in_tests = list_missed_faults(optimizer, TENSOR_NAMES, FAULT_FACTORS)
    assert not missed_before_run
    # From zero moments, Adam's update does not depend on the scale of the gradient.
    assert all(optimizer == "adam" and factor > 0 for _, factor in missed_in_tests)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam", "loss": "huber"},
        {"optimizer": "momentum", "peek": True, "norm_cap": 0.9},
    ],
)
def test_correct_backend_passes_with_any_training_options(options):
    backend = UnstackedTorchBackend(make_chain_spec(*MIXED_ARCHITECTURE), CPU, **options)
    assert verification.compare_with_autograd(backend) is None


@pytest.mark.long
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(("observation_dim", "hidden_dim"), [(1, 2), (1024, 512)])
def test_deep_relu_frame_passes_at_extreme_sizes(observation_dim, hidden_dim, optimizer):
    spec = FrameSpec(
        observation_dim, hidden_dim, 3, architecture=Architecture("relu", 4, True, True)
    )
    backend = make_backend("torch", spec, optimizer=optimizer)
    assert verification.compare_with_autograd(backend) is None


@pytest.mark.parametrize(("gradient", "expected"), [(0.0, None), (1.0, None), (5.0, "derivative")])
def test_either_one_sided_derivative_of_relu_is_accepted(gradient, expected):
    def compute_relu_derivative(weights):
        return {"derivative": np.array([float(weights.sum() > 0)])}

    weights, actual = np.array([1, -1], np.float32), {"derivative": np.array([gradient])}
    mask = np.ones(2, bool)
    assert comparison.find_mismatch(actual, compute_relu_derivative, weights, mask, {}) == expected


def make_subclass_spec():
    return FrameSpec.from_settings(SETTINGS, type("Subclass", (Frame,), {}), 10, 4)


def test_correct_kernel_is_selected():
    backend = build_backend("auto", make_subclass_spec(), SETTINGS, CPU)
    assert (backend.name, backend.notice) == ("numba", None)


@pytest.mark.parametrize("deviation", [2.0, 10.0])
def test_kernel_passes_with_saturated_tanh(deviation):
    spec = FrameSpec(10, 12, 4, deviation)
    assert verification.compare_with_autograd(NumbaBackend(spec, CPU)) is None


def test_faulty_kernel_falls_back_to_torch_or_is_refused():
    spec = make_subclass_spec()
    with mock.patch.object(NumbaBackend, "launch"):
        backend = build_backend("auto", spec, SETTINGS, CPU)
        assert backend.name == "torch" and "encoder.0.weight disagrees" in backend.notice
        with pytest.raises(Refused, match="disagrees with autograd"):
            build_backend("numba", spec, SETTINGS, CPU)


def test_frame_is_refused_if_no_backend_agrees():
    with inject_gradient_fault("decoder.2.bias", 0.0), pytest.raises(Refused, match="no back end"):
        build_backend("torch", make_subclass_spec(), SETTINGS, CPU)


def test_parameter_captured_by_closure_falls_back_to_unstacked_torch():
    class Captured(Frame):
        def __init__(self, *sizes):
            super().__init__(*sizes)
            bias = self.decoder[2].bias  # `functional_call` cannot replace this reference.
            self.decoder.register_forward_hook(lambda _, __, output: output + bias)

    backend = build_backend("torch", FrameSpec(4, 5, 1, frame_class=Captured), SETTINGS, CPU)
    assert type(backend) is UnstackedTorchBackend
    assert_matches_autograd(replace(backend, gate=1e9), [2], make_batch(backend, 4))


def test_comparison_runs_once_per_frame_and_again_after_an_edit():
    activation_classes = [nn.Tanh]

    class Editable(Frame):
        def net(self, inputs, hidden, outputs):
            return nn.Sequential(nn.Linear(inputs, outputs), activation_classes[0]())

    def verify_frame(frame_class):
        verification.find_training_error(
            TorchBackend(FrameSpec.from_settings(SETTINGS, frame_class, 4, 2), CPU)
        )

    with mock.patch.object(verification, "compare_with_autograd", return_value=None) as compare:
        for frame_class in Frame, Editable, Editable:
            verify_frame(frame_class)
        assert compare.call_count == 1
        activation_classes[0] = nn.ReLU
        verify_frame(Editable)
        assert compare.call_count == 2


@pytest.mark.long
def test_rollout_kernel_is_verified():
    spec = RolloutSpec(make_subclass_spec(), control_dim=1, look_back=2, stride=2)
    run_updates = rollout_kernel.run_updates
    assert rollouts.build_rollout_backend("auto", spec, CPU).name == "numba"
    for (name, span), factor in itertools.product(spec.trace_graph(3).spans.items(), FAULT_FACTORS):

        def run_updates_with_fault(frame, state, data, updates, span=span, factor=factor):
            state.scales[span] = factor  # The optimizer multiplies the gradient by these.
            return run_updates(frame, state, data, updates)

        assert name in rollout_verification.compare_with_autograd(spec, run_updates_with_fault, CPU)
    with mock.patch.object(rollout_kernel, "run_updates", run_updates_with_fault):
        assert rollouts.build_rollout_backend("auto", spec, CPU).name == "torch"
