"""A stack of F frames of one latent dimension, whose networks run under `vmap` and autograd."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from frame_ecology.frames.decompositions import compute_gru_cell
from frame_ecology.frames.frame import Frame, copy_saved_tensors
from frame_ecology.frames.noise import KeyedNoise
from frame_ecology.frames.optimizers import (
    BETA1,
    BETA2,
    EPSILON,
    MOMENT_FLOOR,
    SQUARE_FLOOR,
    OptimizerSettings,
)

Function = Callable[..., Tensor]


class Network(NamedTuple):
    call: Function  # Its arguments and its result have a first dimension of F.
    names: list[str]  # the weights that its gradient may reach


class DecomposeGruCell(TorchFunctionMode):
    """`vmap` has no batching rule for `torch.gru_cell`."""

    def __torch_function__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        function = compute_gru_cell if function is torch.gru_cell else function
        return function(*args, **(kwargs or {}))


class _Caller(nn.Module):
    """`functional_call` calls only `forward`, so this `forward` calls any function of a frame."""

    def __init__(self, frame: Frame) -> None:
        super().__init__()
        self.frame = frame

    def forward(self, function: Function, *rows: Tensor) -> Tensor:
        with DecomposeGruCell():  # The clones let `function` work in place.
            return function(*(row[None].clone() for row in rows)).squeeze(0)


class Stack:
    """`state` is [F, 1 + 2 M, P]: the flat weights, M moments and M bias corrections.

    Unless `stacked`, F is 1 and the frame is called directly, with its parameters viewing `state`.
    """

    def __init__(
        self, frame: Frame, state: Tensor, observation_dim: int, action_count: int, stacked: bool
    ) -> None:
        self.frame, self.state, self.stacked = frame, state, stacked
        self.caller = _Caller(frame)
        entries = self.entries = frame.state_dict(keep_vars=True)
        self.spans: dict[str, slice] = {}
        self.weights: dict[str, Tensor] = {}  # each [F, ...]
        last_names, start = {id(entry): name for name, entry in entries.items()}, 0
        for name, entry in entries.items():
            span = self.spans[name] = slice(start, start + entry.numel())
            start = span.stop
            if last_names[id(entry)] == name:  # A shared weight is stored under its last name.
                # With `data`, updating one weight does not invalidate the graphs of the others.
                weight = state[:, 0, span].view(len(state), *entry.shape).data
                self.weights[name] = weight.requires_grad_(entry.requires_grad)
                if not stacked and entry.dtype == state.dtype:
                    entry.data = weight.data[0]
        # The tensors that autograd differentiates with respect to.
        self.leaves = self.weights if stacked else entries

        observation, latent = state.new_ones(1, observation_dim), state.new_ones(1, frame.knobs)
        actions = [torch.tensor([action]).to(state.device) for action in range(action_count)]
        self.encoder = self._build_network(frame.encoder, observation)
        self.decoder = self._build_network(frame.decoder, latent)
        self.moves = [
            self._build_network(functools.partial(frame.move, actions=action), latent)
            for action in actions
        ]
        example = observation, observation, actions[0]
        self.losses = [
            self._build_network(functools.partial(_compute_loss, frame, action), *example)
            for action in (actions if frame.has_single_loss else [])
        ]
        # Which weights each action trains. The last row, for action -1, has none.
        self.usage = state.new_zeros(action_count + 1, state.shape[-1], dtype=torch.bool)
        for action, network in enumerate(self.losses or self.moves):
            for name in network.names:
                self.usage[action, self.spans[name]] = True

    @functools.cached_property
    def blocks(self) -> Tensor | None:
        """The dynamics' state as [F, actions, 1 + 2 M, S], if actions differ only in that."""
        frame, frame_class = self.frame, type(self.frame)
        names = [name for name in self.spans if name.startswith("dynamics.")]
        is_default = (
            frame_class.move is Frame.move and frame_class.compute_loss is Frame.compute_loss
        )
        shares_weights = len(self.weights) < len(self.spans)
        if not (self.stacked and is_default and names) or shares_weights:
            return None
        if not _has_uniform_dynamics(frame):
            return None
        span = slice(self.spans[names[0]].start, self.spans[names[-1]].stop)
        return self.state[..., span].unflatten(-1, (len(self.moves), -1)).transpose(1, 2)

    def select_dynamics(self, branches: Sequence[int], actions: Tensor) -> Network:
        return self._select_branch(self.moves, branches, actions[:, None])

    def select_loss(self, branches: Sequence[int], actions: Tensor) -> Network:
        """Its arguments are the previous observations, the observations and the noise keys."""
        return self._select_branch(self.losses, branches, actions)

    def compute_gradients(
        self, names: list[str], output: Tensor, output_gradient: Tensor
    ) -> dict[str, Tensor]:
        if not names or not output.requires_grad:
            return {}
        leaves = [self.leaves[name] for name in names]
        gradients = torch.autograd.grad(
            output, leaves, output_gradient, allow_unused=True, materialize_grads=self.stacked
        )
        pairs = zip(names, gradients, strict=True)
        return {name: x.to(self.state.dtype) for name, x in pairs if x is not None}

    def apply_gradients(
        self,
        gradients: dict[str, Tensor],
        optimizer: OptimizerSettings,
        rates: Tensor,
        actions: Tensor | None,
    ) -> None:
        """Take one optimizer step. Frames with a rate of 0 keep their bits.

        Given `actions` [F], so do the weights that a frame's action does not train.
        """
        rates = rates[:, None]
        for span, names in self._group_adjacent(list(gradients)):
            gradient = torch.cat([gradients[name].reshape(len(rates), -1) for name in names], 1)
            old_state = self.state[..., span].unbind(1)
            new_state = _compute_optimizer_step(optimizer, gradient.clamp(-1, 1), rates, *old_state)
            is_trained = (
                rates > 0 if actions is None else (rates > 0) & self.usage[:, span][actions]
            )
            for old, new in zip(old_state, new_state, strict=True):
                torch.where(is_trained, new, old, out=old)

    def cap_norms(self, norms: dict[str, float], limit: float, mask: Tensor) -> None:
        """In the frames of `mask` [F], scale each matrix to at most `limit` times its `norms`."""
        for name, norm in norms.items():
            matrix = self.state[:, 0, self.spans[name]]
            scale = (limit * norm / compute_norms(matrix)).clamp(max=1)
            matrix *= torch.where(mask, scale, 1)[:, None]

    def _select_branch(
        self, networks: list[Network], branches: Sequence[int], actions: Tensor
    ) -> Network:
        """Every frame evaluates all of `branches`, and keeps the result of its own action."""

        def call_selected(*inputs: Tensor) -> Tensor:
            result = networks[branches[0]].call(*inputs)
            for action in branches[1:]:
                result = torch.where(actions == action, networks[action].call(*inputs), result)
            return result

        used = {name for action in branches for name in networks[action].names}
        return Network(call_selected, [name for name in self.weights if name in used])

    def _group_adjacent(self, names: Sequence[str]) -> list[tuple[slice, list[str]]]:
        """Return groups that are contiguous in the flat weights, each to be updated at once."""
        groups: list[tuple[slice, list[str]]] = []
        for name in sorted(names, key=lambda name: self.spans[name].start):
            span, members = self.spans[name], [name]
            if groups and groups[-1][0].stop == span.start:
                earlier_span, earlier_members = groups.pop()
                span, members = slice(earlier_span.start, span.stop), earlier_members + members
            groups.append((span, members))
        return groups

    @torch.enable_grad()
    def _build_network(self, function: Function, *example: Tensor) -> Network:
        names = [name for name in self.weights if self.entries[name].requires_grad]
        if self.stacked and names:  # Otherwise Python control flow may select any weight.
            with copy_saved_tensors():
                total = function(*(row.clone() for row in example)).sum()
            total = total + self.state.new_zeros((), requires_grad=True)
            leaves = [self.entries[name] for name in names]
            gradients = torch.autograd.grad(total, leaves, allow_unused=True)
            names = [name for name, x in zip(names, gradients, strict=True) if x is not None]
        return Network(functools.partial(self._call_function, function), names)

    def _call_function(self, function: Function, *inputs: Tensor) -> Tensor:
        def call_one(weights: dict[str, Tensor], *rows: Tensor) -> Tensor:
            named = {f"frame.{name}": x.to(self.entries[name].dtype) for name, x in weights.items()}
            return torch.func.functional_call(self.caller, named, (function, *rows))

        if self.stacked:
            return torch.vmap(call_one)(self.weights, *inputs)
        for name, weight in self.weights.items():
            if self.entries[name].dtype != weight.dtype:  # It cannot be a view of `state`.
                self.entries[name].data.copy_(weight.data[0])
        with copy_saved_tensors():
            return function(*(x.clone() for x in inputs))


def compute_norms(x: Tensor) -> Tensor:
    return (x * x).sum(-1).sqrt()


def _compute_loss(
    frame: Frame, action: Tensor, previous: Tensor, observation: Tensor, step_key: Tensor
) -> Tensor:
    with KeyedNoise(step_key[0]):
        return frame.compute_loss(previous, action, observation)


def _compute_optimizer_step(
    optimizer: OptimizerSettings, gradient: Tensor, rates: Tensor, weights: Tensor, *state: Tensor
) -> tuple[Tensor, ...]:
    """`state` has the moments and then the corrections. Returns the new `weights` and `state`."""
    if optimizer.l2_decay:
        gradient = gradient + optimizer.l2_decay * weights
    if optimizer.decoupled_decay:
        weights = weights - (rates * optimizer.decoupled_decay) * weights
    if optimizer.moment_count == 0:
        return (weights - rates * gradient,)
    if optimizer.moment_count == 1:
        first = (BETA1 * state[0] + gradient + MOMENT_FLOOR) - MOMENT_FLOOR
        return weights - rates * first, first, BETA1 * state[1] + 1
    first = (BETA1 * state[0] + (1 - BETA1) * gradient + MOMENT_FLOOR) - MOMENT_FLOOR
    second = BETA2 * state[1] + ((1 - BETA2) * gradient * gradient + SQUARE_FLOOR)
    corrections = BETA1 * state[2] + (1 - BETA1), BETA2 * state[3] + (1 - BETA2)
    direction = first / corrections[0] / ((second / corrections[1]).sqrt() + EPSILON)
    return weights - rates * direction, first, second, *corrections


def _has_uniform_dynamics(frame: Frame) -> bool:
    """Whether the first dynamics, given the weights of any other, computes what that one does."""
    first = frame.dynamics[0]
    latents = torch.linspace(-2, 2, 8 * frame.knobs).view(8, -1).to(next(frame.parameters()))

    def describe_network(network: nn.Module) -> Any:
        entries = network.state_dict(keep_vars=True).items()
        return repr(network), [(name, entry.shape, entry.requires_grad) for name, entry in entries]

    return all(
        describe_network(other) == describe_network(first)
        and torch.equal(
            torch.func.functional_call(first, other.state_dict(), latents.clone()),
            other(latents.clone()),
        )
        for other in frame.dynamics[1:]
    )
