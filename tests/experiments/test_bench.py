"""The benchmarks run and measure the intended quantities. No test asserts a speed."""

import copy

import numpy as np
import pytest
import torch
from reference_model import train_on_observation

from frame_ecology.experiments.bench import (
    baseline,
    frames,
    kernels,
    objectives,
    policies,
    rollouts,
    runs,
)
from frame_ecology.frames import FrameSpec
from frame_ecology.frames.frame import Architecture
from frame_ecology.types import StepBatch

CPU = torch.device("cpu")
TINY_RUN = ("world=knobs3", "cycles=2")


@pytest.mark.parametrize("activation", baseline.ACTIVATIONS)
def test_baseline_step_matches_reference_model(activation):
    spec = FrameSpec(7, 9, 1, architecture=Architecture(activation))
    frame = spec.build_module(3, spec.initialize_weights(3, np.random.default_rng(0)))
    previous, current = torch.linspace(-2, 2, 14).view(2, 7)
    encoder, decoder, dynamics = nets = baseline.stack_parameters(frame, 2, CPU)
    train_step = torch.compile(baseline.train_step, backend="eager", fullgraph=True)
    train_step(activation, [encoder, dynamics, decoder], previous[None], current[None], 0.1, 9.0)
    train_on_observation(frame, previous, 0, current, 0.1, 9.0)
    weights = np.concatenate([weight[1].flatten() for net in nets for weight in net])
    assert weights == pytest.approx(frame.flatten_weights(), abs=1e-5)


def test_compiled_loss_baseline_matches_reference_model(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: traced.append(function) or function)
    spec, traced = FrameSpec(7, 9, 1, architecture=Architecture(objective="end_to_end")), []
    frame = spec.build_module(3, spec.initialize_weights(3, np.random.default_rng(0)))
    observations = torch.linspace(-2, 2, 14).view(2, 7)
    batch = StepBatch(observations, np.array([-1, 0]), np.zeros(2, bool), np.full(2, 0.1))
    objectives.compile_training(copy.deepcopy(frame), 2, batch)
    weights = [torch.stack([weight.detach()] * 2) for weight in frame.parameters()]
    traced[0](weights, *observations)
    train_on_observation(frame, observations[0], 0, observations[1], 0.1, 9.0)
    actual = np.concatenate([weight[1].flatten() for weight in weights])
    assert actual == pytest.approx(frame.flatten_weights(), abs=1e-5)


def test_multiply_add_count_matches_analytic_value():
    # The encoder and decoder have 10 weights each, and the dynamics 8. The backward pass omits
    # the first layers of the encoder and dynamics.
    forward, update, backward = 4 * 10 + 8, 2 * 10 + 8, 10 + 4 + 4
    graph = FrameSpec(3, 2, 1).trace_graph(2)
    assert kernels.count_multiply_adds(graph) == forward + update + backward


@pytest.mark.parametrize(
    ("benchmark", "constants"),
    [
        (runs.benchmark_split, {"PROFILE_CASES": [" ".join(TINY_RUN)]}),
        (runs.benchmark_host, {"SMALL_RUNS": (*TINY_RUN, "seed=1,2")}),
        (runs.benchmark_threads, {"THREAD_CASES": {"tiny": TINY_RUN}}),
        pytest.param(
            policies.benchmark_policies,
            {"CYCLE_COUNT": 1, "REPEAT_COUNT": 1},
            marks=pytest.mark.long,
        ),
        pytest.param(kernels.benchmark_kernels, {"SHAPES": [(10, 12, 3)]}, marks=pytest.mark.long),
        pytest.param(rollouts.benchmark_rollouts, {"SHAPES": [(1, 1, 2)]}, marks=pytest.mark.long),
    ],
)
def test_benchmark_reports_positive_measurements(monkeypatch, benchmark, constants):
    for name, value in constants.items():
        monkeypatch.setattr(f"{benchmark.__module__}.{name}", value)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    values = [value for row in benchmark(CPU) for value in row.values()]
    assert min(value for value in values if not isinstance(value, str)) > 0


def test_default_frame_has_relative_speed_one(monkeypatch):
    monkeypatch.setattr(frames, "FRAME_OVERRIDES", {"default": "frames.depth=1"})
    monkeypatch.setattr(frames, "WORLD_OVERRIDES", {"tiny": " ".join(TINY_RUN)})
    assert list(frames.benchmark_frames(CPU)) == [{"frame": "default", "tiny": "1.00, 1.00"}]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [("kernel", "choose from"), ("original", "pip install poseres"), ("gpu device=cpu", "a GPU")],
)
def test_unknown_or_unavailable_benchmark_is_refused(cli, arguments, advice):
    status, output = cli("bench", *arguments.split())
    assert status == 2 and advice in output
