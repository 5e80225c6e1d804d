"""A frame for partially observed systems with continuous controls."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from frame_ecology.frames import tracing
from frame_ecology.frames.compiler.rollout_renderer import RolloutProgram, render_rollout_program
from frame_ecology.frames.frame import Frame, flatten_state_dict, load_flat_weights
from frame_ecology.frames.graph import OpGraph
from frame_ecology.frames.initialization import DefaultInitRecorder
from frame_ecology.frames.locks import seed_torch
from frame_ecology.frames.rollouts.net import Net
from frame_ecology.frames.spec import TYPICAL_LATENT_DIM, FrameSpec
from frame_ecology.randomness import draw_normal
from frame_ecology.types import Array

LATENT_LIMIT = 1e3  # Latents have about unit variance. The clamp keeps a divergent roll-out finite.
HIDDEN_BIAS_STD = 0.5


@dataclass(frozen=True)
class RolloutSpec:
    """The specification that all roll-out frames of a run share."""

    frame_spec: FrameSpec  # Its class builds the networks.
    control_dim: int = 0
    look_back: int = 1  # the number of observations in the encoder's window, `stride` rows apart
    stride: int = 1  # the number of rows in one step of the dynamics
    max_latent_dim: int = 1
    # Fits a new frame's affine maps to the training data, in place.
    fit_affine_maps: "Callable[[RolloutFrame], None] | None" = field(default=None, compare=False)
    _graphs: dict[int, OpGraph] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def observation_dim(self) -> int:
        return self.frame_spec.observation_dim

    @property
    def action_count(self) -> int:
        return self.frame_spec.action_count

    @property
    def input_dim(self) -> int:
        """The dynamics' inputs are the controls, and a one-hot action if there are several."""
        return self.control_dim + (self.action_count if self.action_count > 1 else 0)

    @property
    def window_dim(self) -> int:
        """The encoder reads observations, the inputs between them, and the current controls."""
        past_input_dim = (self.look_back - 1) * self.input_dim
        return self.look_back * self.observation_dim + past_input_dim + self.control_dim

    @property
    def uses_weight_std(self) -> bool:
        """Whether `frames.deviation` has an effect, which needs a default hidden layer."""
        frame, custom = self._construct_and_record(TYPICAL_LATENT_DIM, seed=0)
        return any(layer.weight not in custom for net in frame.nets for layer in net.layers[:-1])

    def build_frame(self, latent_dim: int) -> "RolloutFrame":
        """Return a frame in which every `nn.Linear` is zero."""
        frame = self._construct_frame(latent_dim, seed=0)
        for parameter in _list_linear_parameters(frame):
            parameter.detach().zero_()
        return frame

    def build_module(self, latent_dim: int, weights: Array) -> "RolloutFrame":
        """Return a frozen frame with the flat `weights` loaded."""
        frame = self._construct_frame(latent_dim, seed=0).requires_grad_(False)
        load_flat_weights(frame, weights)
        return frame

    def initialize_weights(self, latent_dim: int, rng: np.random.Generator) -> Array:
        """Sample the flat weights of a new frame. The class's custom initialization is kept.

        By default the hidden layers are random and the output weights are zero, so that each
        network is the affine map that `start` fits. Custom output layers are added to that map.
        """
        frame, custom = self._construct_and_record(latent_dim, seed=0)
        if custom or list(frame.buffers()):  # The class may sample them.
            frame, custom = self._construct_and_record(latent_dim, seed=int(rng.integers(2**63)))
        frame.requires_grad_(False)
        output_parameters = {value for net in frame.nets for value in net.layers[-1].parameters()}
        custom_outputs = {parameter: parameter.clone() for parameter in custom & output_parameters}
        for parameter in _list_linear_parameters(frame):
            if parameter not in custom or parameter in custom_outputs:
                parameter.zero_()
        for layer in (layer for net in frame.nets for layer in net.layers[:-1]):
            weight_std = self.frame_spec.weight_std * layer.in_features**-0.5
            for parameter, std in (layer.weight, weight_std), (layer.bias, HIDDEN_BIAS_STD):
                if parameter is not None and parameter not in custom:
                    parameter.add_(draw_normal(rng, parameter.shape), alpha=std)
        matrix = frame.encoder.matrix
        matrix.add_(draw_normal(rng, matrix.shape), alpha=self.window_dim**-0.5)
        if self.fit_affine_maps:
            self.fit_affine_maps(frame)
        for parameter, values in custom_outputs.items():
            parameter.add_(values)
        return frame.flatten_weights()

    def list_networks(self, frame: "RolloutFrame", actions: Tensor) -> list[tuple[Net, int]]:
        """Return the encoder, the decoder and the dynamics, with their input widths."""
        return [(net, net.linear.in_features) for net in frame.nets]

    def trace_graph(self, latent_dim: int) -> OpGraph:
        if latent_dim not in self._graphs:
            frame = self.build_frame(latent_dim)
            networks = [(net, net.linear.in_features) for net in frame.nets]
            self._graphs[latent_dim] = tracing.trace_networks(frame, networks)
        return self._graphs[latent_dim]

    def render_program(self, latent_dim: int) -> RolloutProgram:
        """Return the kernel source and the table of a frame that the kernels support."""
        dims = latent_dim, TYPICAL_LATENT_DIM, TYPICAL_LATENT_DIM + 1
        return render_rollout_program(tuple(map(self.trace_graph, dims)), LATENT_LIMIT)

    def _construct_frame(self, latent_dim: int, seed: int) -> "RolloutFrame":
        factory = self.frame_spec.build_frame(latent_dim)
        with seed_torch(seed):
            return RolloutFrame(self, factory).eval()

    def _construct_and_record(
        self, latent_dim: int, seed: int
    ) -> tuple["RolloutFrame", set[Tensor]]:
        """Return a new frame, and the `nn.Linear` parameters that its class initialized."""
        with DefaultInitRecorder() as recorder:
            frame = self._construct_frame(latent_dim, seed)
        return frame, set(_list_linear_parameters(frame)) - recorder.find_default_parameters(frame)


def _list_linear_parameters(frame: nn.Module) -> list[Tensor]:
    layers = [module for module in frame.modules() if isinstance(module, nn.Linear)]
    return [parameter for layer in layers for parameter in layer.parameters()]


class RolloutFrame(nn.Module):
    """The encoder reads a window of past rows, and the dynamics predict the latent's change."""

    def __init__(self, spec: RolloutSpec, factory: Frame) -> None:
        super().__init__()
        self.spec, self.knobs, self.action_count = spec, factory.knobs, spec.action_count

        def build_net(make: Callable[..., nn.Module], input_dim: int, output_dim: int) -> Net:
            nonlinear = make(input_dim, spec.frame_spec.hidden_dim, output_dim)
            return Net(input_dim, nonlinear, output_dim)

        latent_dim, observation_dim = factory.knobs, spec.observation_dim
        self.encoder = build_net(factory.make_encoder, spec.window_dim, latent_dim)
        self.decoder = build_net(
            factory.make_decoder, latent_dim + spec.control_dim, observation_dim
        )
        self.dynamics = build_net(factory.make_dynamics, latent_dim + spec.input_dim, latent_dim)

    @property
    def nets(self) -> tuple[Net, Net, Net]:
        return self.encoder, self.decoder, self.dynamics

    @property
    def device(self) -> torch.device:
        return self.encoder.matrix.device

    def move(self, latents: Tensor, inputs: Tensor, fraction: Tensor | float = 1.0) -> Tensor:
        """Advance `latents` [..., D] by a `fraction` of a step with mean `inputs` [..., V]."""
        change = self.dynamics(torch.cat([latents, inputs], -1))
        return (latents + fraction * change).clamp(-LATENT_LIMIT, LATENT_LIMIT)

    def decode(self, latents: Tensor, controls: Tensor) -> Tensor:
        """Return the observations [..., O] for `latents` [..., D] and `controls` [..., U]."""
        return self.decoder(torch.cat([latents, controls], -1))

    def roll_out_latents(self, windows: Tensor, inputs: Tensor) -> Tensor:
        """Return the latents [..., 1 + T, D] from `windows` [..., P] and `inputs` [..., T, V]."""
        latents = [self.encoder(windows)]
        for step_inputs in inputs.unbind(-2):
            latents.append(self.move(latents[-1], step_inputs))
        return torch.stack(latents, -2)

    def flatten_weights(self) -> Array:
        return flatten_state_dict(self)
