"""The fastest batched torch version of the step: manual gradients, `torch.compile`, CUDA graph."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from frame_ecology.frames import Frame
from frame_ecology.frames.backends.torch_stack import compute_norms
from frame_ecology.types import StepBatch

Net = list[Tensor]  # Hidden weight and bias, then output weight and bias; each [F, ...].


def _apply_tanh(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the activation and its derivative."""
    y = x.tanh()
    return y, 1 - y * y


def _apply_silu(x: Tensor) -> tuple[Tensor, Tensor]:
    sigmoid = x.sigmoid()
    return x * sigmoid, sigmoid * (1 + x * (1 - sigmoid))


def _forward_net(activation: Any, net: Net, x: Tensor) -> tuple[Any, Tensor]:
    """Use broadcast products and sums, which `torch.compile` can fuse, unlike `bmm`."""
    hidden, derivative = activation((net[0] * x[:, None]).sum(2) + net[1])
    return (hidden, derivative), (net[2] * hidden[:, None]).sum(2) + net[3]


def _backward_and_update(net: Net, x: Tensor, saved: Any, grad_output: Tensor, rate: Tensor) -> Any:
    hidden, derivative = saved
    grad_hidden = (net[2] * grad_output[..., None]).sum(1) * derivative
    gradients = (
        grad_hidden[..., None] * x[:, None],
        grad_hidden,
        grad_output[..., None] * hidden[:, None],
        grad_output,
    )
    rates = rate[:, None, None], rate[:, None], rate[:, None, None], rate[:, None]
    updated = [w - r * g.clamp(-1, 1) for w, r, g in zip(net, rates, gradients, strict=True)]
    return updated, (net[0] * grad_hidden[..., None]).sum(1)


ACTIVATIONS = {"tanh": _apply_tanh, "silu": _apply_silu}


def train_step(
    activation: str, nets: list[Net], previous: Tensor, current: Tensor, rate: float, gate: float
) -> None:
    """Update `nets` (encoder, dynamics, decoder) in place, without computing graded predictions."""
    (encoder, dynamics, decoder), forward = (
        nets,
        functools.partial(_forward_net, ACTIVATIONS[activation]),
    )
    encoder_saved, latent = forward(encoder, current)
    decoder_saved, reconstruction = forward(decoder, latent)
    residual = reconstruction - current
    rates = rate * (compute_norms(residual) / (compute_norms(current) + 1e-6) < gate)
    decoder, latent_gradient = _backward_and_update(decoder, latent, decoder_saved, residual, rates)
    encoder, _ = _backward_and_update(encoder, current, encoder_saved, latent_gradient, rates)
    source, target = forward(encoder, previous)[1], forward(encoder, current)[1]
    dynamics_saved, moved = forward(dynamics, source)
    dynamics, _ = _backward_and_update(dynamics, source, dynamics_saved, moved - target, rates)
    for net, new_weights in zip(nets, (encoder, dynamics, decoder), strict=True):
        for weight, value in zip(net, new_weights, strict=True):
            weight.copy_(value)


def stack_parameters(frame: Frame, frame_count: int, device: torch.device) -> list[Net]:
    modules = frame.encoder, frame.decoder, *frame.dynamics
    return [
        [torch.stack([weight.detach()] * frame_count).to(device) for weight in net.parameters()]
        for net in modules
    ]


def compile_training(
    frame: Frame, frame_count: int, batch: StepBatch, gate: float
) -> Callable[[], None]:
    """Return a function that trains `frame_count` copies of `frame` on `batch`."""
    torch.compiler.reset()
    compiled_step = functools.partial(
        torch.compile(train_step, fullgraph=True, dynamic=False), frame.architecture.activation
    )
    encoder, decoder, *dynamics = stack_parameters(frame, frame_count, batch.observations.device)
    observations = [row[None].clone() for row in batch.observations]
    rate = float(batch.rates[0])

    def train_batch() -> None:
        for t, action in enumerate(batch.actions.tolist()):
            nets = [encoder, dynamics[action], decoder]
            compiled_step(nets, observations[t - 1], observations[t], rate, gate)

    train_batch()
    if not batch.observations.is_cuda:
        return train_batch
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        train_batch()
    # The default argument holds a reference to the tensors, which a CUDA graph does not.
    return lambda _weights=train_batch: graph.replay()  # type: ignore[misc]
