"""Initializes a child with another latent dimension so that it approximates its parent."""

import numpy as np
import torch
from torch import Tensor

from frame_ecology.frames.inheritance import copy_overlap
from frame_ecology.frames.rollouts.frame import RolloutFrame
from frame_ecology.frames.rollouts.net import Net
from frame_ecology.frames.rollouts.subspace import SUBSPACE_HORIZON, fit_regression

NEW_LATENT_DECAY = 0.2  # the fraction by which an added latent dimension initially decays per step


def inherit_from_parent(child: RolloutFrame, parent: RolloutFrame, windows: Tensor) -> None:
    """Overwrite `child`. `windows` [S, P] are a sample of the parent's training data.

    A smaller child drops the latent directions that predict future observations least. A larger
    child keeps its own encoder rows for the added dimensions, which no layer reads yet.
    """
    latents, shared_dim = parent.encoder(windows), min(child.knobs, parent.knobs)
    mean = latents.mean(0)
    # child_latent = projection @ (latent - mean), and latent ≈ inverse @ child_latent + mean.
    if child.knobs < parent.knobs:
        projection, centered = _rank_latent_directions(parent, windows)[:shared_dim], latents - mean
        inverse = torch.linalg.lstsq(centered @ projection.T, centered, driver="gelsd").solution.T
    else:
        projection = inverse = torch.eye(shared_dim)

    encoder, identity = child.encoder, torch.eye(parent.spec.observation_dim)
    added_rows = encoder.matrix[shared_dim:].clone(), encoder.offset[shared_dim:].clone()
    _copy_net(encoder, parent.encoder, torch.empty(0, 0), torch.empty(0), projection, 0)
    _copy_net(child.dynamics, parent.dynamics, inverse, mean, projection, child.knobs)
    _copy_net(child.decoder, parent.decoder, inverse, mean, identity, child.knobs)
    encoder.offset[:shared_dim] -= projection @ mean
    encoder.matrix[shared_dim:], encoder.offset[shared_dim:] = added_rows
    for index in range(shared_dim, child.knobs):
        child.dynamics.matrix[index, index] = -NEW_LATENT_DECAY


def _rank_latent_directions(parent: RolloutFrame, windows: Tensor) -> Tensor:
    """Return whitening rows [D, D], by decreasing effect on the predicted observations."""
    spec = parent.spec
    trajectory = parent.roll_out_latents(
        windows, torch.zeros(len(windows), SUBSPACE_HORIZON, spec.input_dim)
    )
    controls = torch.zeros(*trajectory.shape[:2], spec.control_dim)
    predictions = parent.decode(trajectory, controls).flatten(1)
    latents = (trajectory[:, 0] - trajectory[:, 0].mean(0)).double().numpy()
    variances, axes = np.linalg.eigh(latents.T @ latents / len(latents))
    whitening = axes / np.sqrt(variances.clip(0) + 1e-6)
    coefficients = fit_regression(latents @ whitening, predictions.numpy())[0]
    directions = np.linalg.eigh(coefficients @ coefficients.T)[1][:, ::-1]
    return torch.tensor((whitening @ directions).T, dtype=torch.float32)


def _copy_net(
    child: Net, parent: Net, input_map: Tensor, mean: Tensor, output_map: Tensor, latent_dim: int
) -> None:
    """Set child(z, u) = output_map @ parent(input_map @ z + mean, u), with z in `latent_dim`."""
    (parent_dim, shared_dim), output_dim = input_map.shape, len(output_map)
    for parameter, parent_parameter in zip(child.parameters(), parent.parameters(), strict=True):
        copy_overlap(parameter.zero_(), parent_parameter)
    for buffer, parent_buffer in zip(child.buffers(), parent.buffers(), strict=True):
        if buffer.shape == parent_buffer.shape:
            buffer.copy_(parent_buffer)
    last, parent_last = child.layers[-1], parent.layers[-1]
    width = min(last.in_features, parent_last.in_features)
    last.weight.zero_()[:output_dim, :width] = output_map @ parent_last.weight[:, :width]
    first, parent_first = child.layers[0], parent.layers[0]
    width = min(first.out_features, parent_first.out_features)
    for weight, bias, source, source_bias in (
        (first.weight, first.bias, parent_first.weight[:width], parent_first.bias[:width]),
        (child.matrix, child.offset, output_map @ parent.matrix, output_map @ parent.offset),
    ):
        weight.zero_()[: len(source), :shared_dim] = source[:, :parent_dim] @ input_map
        weight[: len(source), latent_dim:] = source[:, parent_dim:]
        bias.zero_()[: len(source)] = source_bias + source[:, :parent_dim] @ mean
