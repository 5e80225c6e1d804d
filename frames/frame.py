"""The `Frame` module, and conversion between a module and its flat weights."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks

from frame_ecology.frames.objectives import INITIAL_LOG_STD, OBJECTIVES
from frame_ecology.types import Array

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}


class Architecture(NamedTuple):
    """The `frames.*` settings that define the default networks and their loss."""

    activation: str = "tanh"
    depth: int = 1
    residual: bool = False
    layer_norm: bool = False
    objective: str = "chapter"


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class Frame(nn.Module):
    """A world model: an encoder, a decoder and one dynamics network for each action.

    For another architecture, override `net`, one of the three `make_` methods, or `move`. For
    another training objective, override `compute_loss`.

    Args:
        sensors: The observation dimension, O.
        knobs: The latent dimension, D.
        hidden: The width of the hidden layers, `frames.hidden`.
        actions: The number of discrete actions.
    """

    architecture = Architecture()  # `FrameSpec.build_frame` sets it before the constructor runs.

    def __init__(self, sensors: int, knobs: int, hidden: int, actions: int) -> None:
        super().__init__()
        self.knobs, self.action_count = knobs, actions
        self.encoder = self.make_encoder(sensors, hidden, knobs)
        self.decoder = self.make_decoder(knobs, hidden, sensors)
        self.dynamics = nn.ModuleList(
            self.make_dynamics(knobs, hidden, knobs) for _ in range(actions)
        )
        if self.architecture.objective == "variational":
            self.latent_log_std = nn.Parameter(torch.full((knobs,), INITIAL_LOG_STD))

    @property
    def has_single_loss(self) -> bool:
        """Whether one update on `compute_loss` replaces the chapter's two updates."""
        is_overridden = getattr(self.compute_loss, "__func__", None) is not Frame.compute_loss
        return is_overridden or self.architecture.objective != "chapter"

    def net(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        """Build a network. By default, the three `make_` methods call this one.

        Args:
            inputs: The input dimension.
            hidden: The width of the hidden layers, `frames.hidden`.
            outputs: The output dimension.

        Returns:
            A new module that maps [..., inputs] to [..., outputs].
        """
        layers: list[nn.Module] = []
        for index in range(self.architecture.depth):
            layers.append(nn.Linear(hidden if index else inputs, hidden))
            if self.architecture.layer_norm:
                layers.append(nn.LayerNorm(hidden))
            layers.append(ACTIVATIONS[self.architecture.activation]())
        return nn.Sequential(*layers, nn.Linear(hidden, outputs))

    def make_encoder(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        """Build the encoder.

        Args:
            inputs: O, or under roll-outs the dimension of a window of past observations.
            hidden: The width of the hidden layers.
            outputs: The latent dimension, D.

        Returns:
            A new module that maps [..., inputs] to latents [..., outputs].
        """
        return self.net(inputs, hidden, outputs)

    def make_decoder(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        """Build the decoder.

        Args:
            inputs: D, plus under roll-outs the number of controls.
            hidden: The width of the hidden layers.
            outputs: The observation dimension, O.

        Returns:
            A new module that maps [..., inputs] to observations [..., outputs].
        """
        return self.net(inputs, hidden, outputs)

    def make_dynamics(self, inputs: int, hidden: int, outputs: int) -> nn.Module:
        """Build the dynamics network of one action, or under roll-outs of all actions.

        Args:
            inputs: D, plus under roll-outs the number of controls and one-hot action inputs.
            hidden: The width of the hidden layers.
            outputs: The latent dimension, D.

        Returns:
            A new module that maps [..., inputs] to the next latents [..., outputs], or under
            roll-outs to their change.
        """
        net = self.net(inputs, hidden, outputs)
        return Residual(net) if self.architecture.residual else net

    def move(self, poses: Tensor, actions: Tensor) -> Tensor:
        """Advance latents by one step.

        Args:
            poses: Latents, [..., D].
            actions: Integer action indices, [...].

        Returns:
            The next latents, [..., D].
        """
        if actions.shape == (1,):  # Training uses this branch, which is traceable.
            return self.dynamics[int(actions)](poses.clone())  # A network may work in place.
        next_latents = torch.full_like(poses, torch.nan)
        for action, dynamics in enumerate(self.dynamics):
            mask = actions == action
            next_latents[mask] = dynamics(poses[mask])
        return next_latents

    def forward(self, readings: Tensor, actions: Tensor) -> Tensor:
        """Predict the next observations.

        Args:
            readings: Observations in the scaled units of training, [..., O].
            actions: Integer action indices, [...].

        Returns:
            The predicted observations in the same units, [..., O].
        """
        return self.decoder(self.move(self.encoder(readings.clone()), actions))

    def compute_loss(
        self, previous_observation: Tensor, action: Tensor, observation: Tensor
    ) -> Tensor:
        """Compute the training loss. By default it is that of `frames.objective`.

        If a subclass overrides this, the frame takes one gradient step on it for each transition
        that it maps. `torch.randn_like` is the only randomness that it may use.

        Args:
            previous_observation: The observations before the transitions, [..., O].
            action: Integer action indices, [...].
            observation: The observations after the transitions, [..., O].

        Returns:
            One loss for each transition, [...].
        """
        objective = OBJECTIVES[self.architecture.objective]
        return objective(self, previous_observation, action, observation)

    def flatten_weights(self) -> Array:
        """Copy the `state_dict` into one vector.

        Returns:
            A float32 array [P] of all parameters and buffers, in `state_dict` order.
        """
        return flatten_state_dict(self)


def flatten_state_dict(module: nn.Module) -> Array:
    """Return the flat weights: the `state_dict` as one float32 vector."""
    tensors = module.state_dict().values()
    return torch.cat([tensor.flatten().float() for tensor in tensors]).cpu().numpy()


def load_flat_weights(module: nn.Module, weights: Array) -> None:
    tensors = module.state_dict().values()
    chunks = torch.tensor(weights).split([tensor.numel() for tensor in tensors])
    for tensor, chunk in zip(tensors, chunks, strict=True):
        tensor.copy_(chunk.view_as(tensor))


def copy_saved_tensors() -> saved_tensors_hooks:
    """Return a context in which autograd can differentiate in-place code such as `x += net(x)`."""
    return saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor)
