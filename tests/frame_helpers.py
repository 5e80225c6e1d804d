"""Frames of configurable architecture, and comparisons of a back end with float64 autograd."""

from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from reference_model import create_optimizer, train_on_observation
from torch import nn

from frame_ecology.frames import Frame, FrameSpec, get_backend_class, noise
from frame_ecology.types import StepBatch, WorkItem

needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
BACKENDS = ["torch", "numba", pytest.param("triton", marks=needs_triton)]
HAS_GPU = torch.cuda.is_available()

ACTIVATIONS = {
    "CELU": [0.7],
    "ELU": [1.3],
    "GELU": [],
    "GELU tanh": ["tanh"],
    "Hardshrink": [0.2],
    "Hardsigmoid": [],
    "Hardswish": [],
    "Hardtanh": [0.1, 0.9],
    "LeakyReLU": [0.2],
    "LogSigmoid": [],
    "Mish": [],
    "ReLU": [],
    "ReLU6": [],
    "SELU": [],
    "Sigmoid": [],
    "SiLU": [],
    "Softplus": [2.0, 5.0],
    "Softshrink": [0.1],
    "Softsign": [],
    "Tanh": [],
    "Tanhshrink": [],
    "Threshold": [0.1, -0.3],
}


def make_activation(name):
    return getattr(nn, name.split()[0])(*ACTIVATIONS[name])


class ConfigurableNet(nn.Module):
    """Each of `layers` is (width as a multiple of `hidden`, bias, norm, activation, residual)."""

    def __init__(self, inputs, hidden, outputs, layers, head):
        super().__init__()
        self.head, self.blocks = head, nn.ModuleList()
        self.residual = [layer[4] for layer in layers]
        width = inputs
        for multiple, bias, norm, name, residual in layers:
            fan_in, width = width, width if residual else max(3, int(multiple * hidden))
            block = nn.Sequential(nn.Linear(fan_in, width, bias=bias), make_activation(name))
            if norm and not residual:
                block.insert(1, nn.LayerNorm(width, elementwise_affine=norm == "learned"))
            self.blocks.append(block)
        self.output_layer = nn.Linear(width, outputs)
        self.skip = nn.Linear(inputs, outputs, bias=False) if head == "skip" else None

    def forward(self, x):
        hidden = x
        for block, residual in zip(self.blocks, self.residual, strict=True):
            hidden = hidden + 0.5 * block(hidden) if residual else block(hidden)
        y = self.output_layer(hidden)
        if self.skip:
            return y - self.skip(x) / 4
        return 2 * torch.tanh(y) if self.head == "tanh" else y


class ConfigurableFrame(Frame):
    def __init__(self, *args, layers, head, residual):
        self.net_config, self.residual = (layers, head), residual
        super().__init__(*args)

    def net(self, inputs, hidden, outputs):
        return ConfigurableNet(inputs, hidden, outputs, *self.net_config)

    def move(self, poses, actions):
        next_latents = super().move(poses, actions)
        return poses + 0.3 * next_latents if self.residual else next_latents


def make_chain_spec(observation_dim, hidden_dim, layers, head="plain", residual=False):
    kwargs = {"layers": layers, "head": head, "residual": residual}
    return FrameSpec(
        observation_dim, hidden_dim, 2, frame_class=ConfigurableFrame, extra_kwargs=kwargs
    )


# Every op type, with widths that give adjacent layers different tile sizes.
MIXED_ARCHITECTURE = (
    9,
    33,
    [(1, False, "learned", "Sigmoid", False), (1, True, None, "SiLU", True)],
    "skip",
    True,
)
layer_strategy = st.tuples(
    st.sampled_from([1, 0.5, 2]),
    st.booleans(),
    st.sampled_from([None, "learned", "fixed"]),
    st.sampled_from(list(ACTIVATIONS)),
    st.booleans(),
)
architecture_strategy = st.tuples(
    st.integers(2, 40),
    st.sampled_from([7, 16, 33, 70]),
    st.lists(layer_strategy, max_size=3),
    st.sampled_from(["plain", "skip", "tanh"]),
    st.booleans(),
)
options_strategy = st.fixed_dictionaries(
    {
        "optimizer": st.sampled_from(["adam", "momentum", "sgd"]),
        "loss": st.sampled_from(["huber", "squared"]),
    }
)


def make_backend(name, spec, **options):
    device = torch.device("cuda:0" if HAS_GPU and name != "numba" else "cpu")
    return get_backend_class(name, device)(spec, device, **options)


def make_batch(backend, step_count, episode_length=8, rate=0.004, seed=0):
    rng, observation_dim = np.random.default_rng(seed), backend.spec.observation_dim
    observations = np.tanh(rng.normal(size=(step_count, 2)) @ rng.normal(size=(2, observation_dim)))
    positions = np.arange(step_count) % episode_length
    actions = np.where(positions > 0, rng.integers(backend.spec.action_count, size=step_count), -1)
    rates = np.where(positions == 6, 0, rate)
    return StepBatch(backend.upload(observations.astype(np.float32)), actions, positions < 5, rates)


def slice_batch(batch, start, end):
    return StepBatch(*(column[start:end] for column in batch[:4]))


def make_packed_frame(backend, latent_dim):
    weights = backend.spec.initialize_weights(latent_dim, np.random.default_rng(0))
    return backend.pack_weights(latent_dim, weights)


def make_frame(spec, latent_dim, seed=0):
    weights = spec.initialize_weights(latent_dim, np.random.default_rng(seed))
    return spec.build_module(latent_dim, weights)


def make_work_item(backend, latent_dims, step_count, start=0, **options):
    packed = [make_packed_frame(backend, latent_dim) for latent_dim in latent_dims]
    return WorkItem(packed, make_batch(backend, step_count, **options), start)


def assert_close(actual, expected):
    actual, expected = torch.as_tensor(actual).cpu().double(), torch.as_tensor(expected).double()
    assert (actual - expected).norm() <= 1e-4 * expected.norm() + 1e-7


def assert_updates_close(spec, latent_dim, initial, actual, expected, step_count=1):
    """Compare the update of each tensor, given flat weights before and after training."""
    actual, expected = (
        spec.build_module(latent_dim, weights).flatten_weights() for weights in (actual, expected)
    )
    for name, span in spec.trace_graph(latent_dim).spans.items():
        error = np.linalg.norm(actual[span] - expected[span])
        update_norm = np.linalg.norm(expected[span] - initial[span])
        # Each step rounds the weights to float32.
        rounding = step_count**0.5 * np.finfo(np.float32).eps * np.linalg.norm(expected[span])
        assert error <= 1e-3 * update_norm + rounding + 1e-9, f"the update of {name} differs"


def assert_step_matches(backend, frame, optimizer, batch, t, answers, row):
    """Train the float64 `frame` on observation `t`, and compare its outputs with `answers`."""
    observations, output_index = batch.observations.cpu().double(), batch.graded[:t].sum()
    transition = observations[t - 1], batch.actions[t], observations[t], batch.rates[t]
    options = backend.gate, backend.peek, backend.norm_cap, optimizer, backend.loss
    options += (noise.compute_step_keys(noise.compute_noise_keys(row, ()), t),)
    reconstruction, prediction, opinion, mapped = train_on_observation(frame, *transition, *options)
    assert answers.mapped[row, t] == mapped
    if batch.graded[t]:
        assert_close(answers.reconstruction[row, output_index], reconstruction)
    if batch.graded[t] and prediction is not None:
        assert_close(answers.prediction[row, output_index], prediction)
        # `opinion` is relative to the latent's norm, which may be near 0. 1 / (1 + x) is stable.
        actual = answers.opinion[row, output_index].item()
        assert 1 / (1 + actual) == pytest.approx(1 / (1 + opinion), abs=1e-4)


def assert_matches_autograd(backend, latent_dims, batch, start=0):
    """Compare one launch on `batch`, and return the fraction of mapped observations."""
    rng, spec = np.random.default_rng(1), backend.spec
    packed = [
        backend.pack_weights(latent_dim, spec.initialize_weights(latent_dim, rng))
        for latent_dim in latent_dims
    ]
    frames = [backend.build_module(entry).double() for entry in packed]
    answers = backend.train_batch([WorkItem(packed, batch, start)], threads=2)
    for row, frame in enumerate(frames):
        initial, optimizer = (
            frame.flatten_weights(),
            create_optimizer(frame, backend.optimizer, backend.weight_decay),
        )
        for t in range(start, len(batch.observations)):
            assert_step_matches(backend, frame, optimizer, batch, t, answers, row)
        actual, step_count = backend.unpack_weights(packed[row]), len(batch.observations) - start
        assert_updates_close(
            spec, frame.knobs, initial, actual, frame.flatten_weights(), step_count
        )
    return answers.mapped[:, start:].float().mean()


def assert_each_step_matches_autograd(backend, latent_dim, step_count=4):
    """Compare single steps from equal weights. The back end reloads its state before each."""
    (packed,), batch, *_ = make_work_item(backend, [latent_dim], step_count, rate=0.02)
    frame = backend.build_module(packed).double()
    optimizer = create_optimizer(frame, backend.optimizer, backend.weight_decay)
    for t in range(step_count):
        frame.load_state_dict(backend.build_module(packed).state_dict())
        initial = frame.flatten_weights()
        packed = backend.restore_frame(latent_dim, backend.state_dict(packed))
        answers = backend.train_batch([WorkItem([packed], slice_batch(batch, 0, t + 1), t)])
        assert_step_matches(backend, frame, optimizer, batch, t, answers, 0)
        assert_updates_close(
            backend.spec,
            latent_dim,
            initial,
            backend.unpack_weights(packed),
            frame.flatten_weights(),
        )
