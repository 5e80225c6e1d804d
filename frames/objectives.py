"""The values of `frames.objective`, which `Frame.compute_loss` selects from.

Each takes a frame and the arguments of `Frame.compute_loss`, and returns one loss per transition.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from frame_ecology.frames.frame import Frame

KL_WEIGHT = 0.01  # the observations' variance under the decoder
INITIAL_LOG_STD = -2.0


def compute_squared_error(output: Tensor, target: Tensor) -> Tensor:
    return (output - target).square().sum(-1) / 2


def compute_chapter_loss(
    frame: "Frame", previous: Tensor, action: Tensor, observation: Tensor
) -> Tensor:
    """The chapter's two losses as one, for a subclass that adds a term to them."""
    latent = frame.encoder(observation.clone())  # A network may work in place.
    predicted = frame.move(frame.encoder(previous.clone()).detach(), action)
    reconstruction_error = compute_squared_error(frame.decoder(latent.clone()), observation)
    return reconstruction_error + compute_squared_error(predicted, latent.detach())


def compute_end_to_end_loss(
    frame: "Frame", previous: Tensor, action: Tensor, observation: Tensor
) -> Tensor:
    """Predict through the decoder, and reconstruct so that the frame passes the gate."""
    prediction = frame.decoder(frame.move(frame.encoder(previous.clone()), action))
    reconstruction = frame.decoder(frame.encoder(observation.clone()))
    prediction_error = compute_squared_error(prediction, observation)
    return prediction_error + compute_squared_error(reconstruction, observation)


def compute_latent_consistency_loss(
    frame: "Frame", previous: Tensor, action: Tensor, observation: Tensor
) -> Tensor:
    """Predict the next latent. The decoder is only a probe, so the latents may collapse."""
    target = frame.encoder(observation.clone()).detach()
    predicted = frame.move(frame.encoder(previous.clone()), action)
    probe_error = compute_squared_error(frame.decoder(target.clone()), observation)
    return compute_squared_error(predicted, target) + probe_error


def compute_variational_loss(
    frame: "Frame", previous: Tensor, action: Tensor, observation: Tensor
) -> Tensor:
    """A VAE with a learned deviation for each latent dimension. The dynamics fit its means."""
    mean, log_std = frame.encoder(observation.clone()), frame.latent_log_std
    sample = mean + log_std.exp() * torch.randn_like(mean)
    divergence = ((mean.square() + log_std.exp().square() - 1) / 2 - log_std).sum(-1)
    negative_elbo = (
        compute_squared_error(frame.decoder(sample), observation) + KL_WEIGHT * divergence
    )
    predicted = frame.move(frame.encoder(previous.clone()).detach(), action)
    return negative_elbo + compute_squared_error(predicted, mean.detach())


OBJECTIVES: dict[str, Callable[["Frame", Tensor, Tensor, Tensor], Tensor]] = {
    "chapter": compute_chapter_loss,
    "end_to_end": compute_end_to_end_loss,
    "latent_consistency": compute_latent_consistency_loss,
    "variational": compute_variational_loss,
}
