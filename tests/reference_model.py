"""A reference implementation of the training step: one observation at a time, in autograd."""

import math

import torch

from frame_ecology import compose
from frame_ecology.ecology.batching import run_cohort_cycle
from frame_ecology.frames.noise import KeyedNoise
from frame_ecology.sweeps.factory import build_run


def compute_relative_error(prediction, target):
    return ((prediction - target).norm() / (target.norm() + 1e-6)).item()


def apply_gradient_step(loss, frame, learning_rate, optimizer):
    """Update only the parameters on which `loss` depends."""
    frame.zero_grad()
    if learning_rate > 0 and loss.requires_grad:
        loss.backward()
        torch.nn.utils.clip_grad_value_(frame.parameters(), 1)
        optimizer.param_groups[0]["lr"] = learning_rate
        optimizer.step()


def create_optimizer(frame, name="sgd", weight_decay=0.0):
    if name in ("adam", "adamw"):
        optimizer_class = torch.optim.AdamW if name == "adamw" else torch.optim.Adam
        return optimizer_class(frame.parameters(), weight_decay=weight_decay)
    momentum = 0.9 if name == "momentum" else 0
    return torch.optim.SGD(frame.parameters(), momentum=momentum, weight_decay=weight_decay)


def cap_norms(frame, limit):
    """Cap each weight matrix at `limit` times its initial norm. Networks must be sequential."""
    for net in frame.encoder, frame.decoder, *frame.dynamics:
        first, *rest = (layer for layer in net.modules() if isinstance(layer, torch.nn.Linear))
        stds = {layer: 0.3 * math.sqrt(12 / layer.in_features) for layer in rest}
        stds[first] = 0.3 * math.sqrt(10 / first.in_features) if net is frame.encoder else 0.3
        if any(isinstance(layer, torch.nn.LayerNorm) for layer in net.modules()):
            stds[rest[-1]] *= 0.2
        for layer, std in stds.items():
            max_norm = limit * std * math.sqrt(layer.weight.numel())
            layer.weight.data *= min(1, max_norm / layer.weight.norm().item())


def train_on_observation(
    frame,
    previous,
    action,
    observation,
    rate,
    gate=1.0,
    peek=False,
    norm_cap=None,
    optimizer=None,
    loss=None,
    step_key=0,
):
    """Return the reconstruction, the prediction, its latent error, and the `mapped` flag."""
    has_previous, prediction, latent_error = action >= 0, None, None
    optimizer = optimizer or create_optimizer(frame)
    if norm_cap and not has_previous:
        cap_norms(frame, norm_cap)
    previous, observation, action = previous[None], observation[None], torch.tensor([action])
    latent = frame.encoder(observation)

    def compute_loss(output, target):
        if loss == "huber":
            return torch.nn.functional.huber_loss(output, target, reduction="sum")
        return (output - target).square().sum() / 2

    def predict_observation():
        next_latent = frame.move(frame.encoder(previous), action)
        return frame.decoder(next_latent).detach()[0], compute_relative_error(next_latent, latent)

    if has_previous and not peek:
        prediction, latent_error = predict_observation()
    reconstruction = frame.decoder(latent)
    mapped = compute_relative_error(reconstruction, observation) < gate
    if mapped and frame.has_single_loss:
        if has_previous:
            with KeyedNoise(torch.tensor(step_key)):
                total = frame.compute_loss(previous, action, observation).sum()
            apply_gradient_step(total, frame, rate, optimizer)
    elif mapped:
        apply_gradient_step(compute_loss(reconstruction, observation), frame, rate, optimizer)
        if has_previous:
            next_latent = frame.move(frame.encoder(previous).detach(), action)
            dynamics_loss = compute_loss(next_latent, frame.encoder(observation).detach())
            apply_gradient_step(dynamics_loss, frame, rate, optimizer)
    if has_previous and peek:
        prediction, latent_error = predict_observation()
    return reconstruction.detach()[0], prediction, latent_error, mapped


def create_run(*overrides, device="cpu"):
    return build_run(compose(overrides), torch.device(device))


def run_to_completion(*runs, threads=1):
    while unfinished := [run for run in runs if not run.is_finished]:
        for error in run_cohort_cycle(unfinished, threads).values():
            raise error
    return runs[0]
